//! The serde for rows of values.
//!
//! Each column is one little-endian word, whose top byte says what the rest holds:
//!
//! ```text
//! 0..=7     text of that length, in the low bytes
//! 8         null (0), false (1) or true (2)
//! 9         the dictionary's number for longer text
//! 10        the dictionary's number for the JSON of a long number
//! 11        the dictionary's number for nested JSON
//! 16 + s    units + 2^55, for the number units / 10^s with no needless zero
//! ```

use std::cmp::Ordering;

use keyfold_wire::{Number, Value};

use crate::column::BATCH_ROWS;
use crate::column::{Data, span_of, text_value};
use crate::cpu::{prefetch_all, vectorized};
use crate::dictionary::{BYTES_PER_ENTRY, Dictionary, Probe, padded};
use crate::direct::DirectIndex;
use crate::hash::WordHasher;
use crate::{Column, KeySerde, NoRoom, short_texts};

const TAG_SHIFT: u32 = 56;
const MAX_INLINE_TEXT: u8 = 7;
const CONSTANT: u8 = 8;
const LONG_TEXT: u8 = 9;
const LONG_NUMBER: u8 = 10;
const JSON: u8 = 11;
const DECIMAL: u8 = 16;

const NULL: u64 = tagged(CONSTANT, 0);
const BIAS: u64 = 1 << (TAG_SHIFT - 1);

/// The [`KeySerde`] for rows of nullable text, integer, decimal, float and boolean columns.
///
/// A column takes eight bytes and may mix types. Equal numbers are one key, so 1 is 1.0 and 0.0 is -0.0.
/// Text of up to seven bytes, and numbers of up to sixteen digits, need no dictionary.
///
/// ```
/// use keyfold_group::{KeySerde, RowSerde};
///
/// let mut serde = RowSerde::new(2, 1 << 20);
/// let mut buffer = vec![0; serde.key_size()];
/// serde.serialize(&vec!["Reykjavík".into(), 1.5.into()], &mut buffer)?;
/// let mut key = serde.create_key();
/// serde.read(&mut key, &buffer, 0);
/// assert_eq!(key, ["Reykjavík".into(), 1.5.into()]);
/// assert_eq!(serde.dictionary(), ["Reykjavík"]);
/// # Ok::<(), keyfold_group::NoRoom>(())
/// ```
#[derive(Debug)]
pub struct RowSerde {
    columns: usize,
    budget: usize,
    dictionary: Dictionary,
    hasher: WordHasher,
    probes: Vec<Probe>,
    /// For each column, the dictionary's numbers for codes such as `device-0000042`, which differ in few bits.
    codes: Vec<DirectIndex>,
    /// For each column of coded texts, the word of each code. It is empty until that is needed.
    coded_words: Vec<Vec<u64>>,
}

const fn tagged(tag: u8, payload: u64) -> u64 {
    (tag as u64) << TAG_SHIFT | payload
}

#[inline(always)]
fn tag_of(word: u64) -> u8 {
    (word >> TAG_SHIFT) as u8
}

#[inline(always)]
fn words_of(buffer: &[u8], columns: usize) -> impl Iterator<Item = u64> {
    buffer.as_chunks().0[..columns].iter().map(|word| u64::from_le_bytes(*word))
}

/// The word for the first `len` of `bytes`, which are at most seven.
#[inline(always)]
fn short_text(bytes: &[u8], len: usize) -> u64 {
    short_texts::cut(u64::from_le_bytes(padded(bytes, len)), len)
}

#[inline]
fn short_number(number: &Number<'_>) -> Option<u64> {
    let (mut units, mut scale) = number.as_scaled()?;
    while scale > 0 && units % 10 == 0 {
        (units, scale) = (units / 10, scale - 1);
    }
    let biased = (units as u64).wrapping_add(BIAS);
    (tag_of(biased) == 0).then_some(tagged(DECIMAL + scale, biased))
}

impl RowSerde {
    /// A serde for keys of so many `columns`, whose dictionary may hold `dictionary_budget` bytes. An
    /// empty dictionary takes any one key.
    pub fn new(columns: usize, dictionary_budget: usize) -> Self {
        let (dictionary, hasher) = Default::default();
        Self {
            columns,
            budget: dictionary_budget,
            dictionary,
            hasher,
            probes: Vec::new(),
            codes: Vec::new(),
            coded_words: vec![Vec::new(); columns],
        }
    }

    #[inline]
    fn pack(&mut self, value: &Value<'_>, budget: usize) -> Result<u64, NoRoom> {
        match value {
            Value::Null => Ok(NULL),
            Value::Bool(truth) => Ok(NULL + 1 + u64::from(*truth)),
            Value::Number(number) => short_number(number)
                .map_or_else(|| self.intern(LONG_NUMBER, number.to_string().as_bytes(), budget), Ok),
            Value::Text(text) if text.len() <= MAX_INLINE_TEXT.into() => {
                Ok(short_text(text.as_bytes(), text.len()))
            }
            Value::Text(text) => self.intern(LONG_TEXT, text.as_bytes(), budget),
            Value::Json(json) => self.intern(JSON, json.as_bytes(), budget),
        }
    }

    fn intern(&mut self, tag: u8, text: &[u8], budget: usize) -> Result<u64, NoRoom> {
        let probe = self.dictionary.probe(text, text.len());
        let id = match self.dictionary.find(&probe, text) {
            Some(id) => id,
            None if self.heap_bytes() + BYTES_PER_ENTRY + text.len() > budget => return Err(NoRoom),
            None => self.dictionary.insert(&probe, text),
        };
        Ok(tagged(tag, id.into()))
    }

    /// Must be called before a column of coded texts whose dictionary is not the last one's.
    pub(crate) fn forget_codes(&mut self) {
        self.coded_words.iter_mut().for_each(Vec::clear);
    }

    /// Packs column `index` of a batch, a word for each row. The dictionary takes all that it is given, so
    /// the caller must look at its size between batches. Short cuts to it take at most `spare_bytes` in all.
    pub(crate) fn pack_column(
        &mut self,
        index: usize,
        column: &Column<'_>,
        spare_bytes: usize,
        out: &mut [u64],
    ) {
        self.codes.resize_with(self.columns, || DirectIndex::new(spare_bytes / self.columns));
        let packed = match column.data {
            Data::Decimals { units, scale: 0 } => pack_integers(units, out),
            Data::Texts { bytes, spans } => {
                prefetch_following(bytes, spans);
                match short_texts::lengths(spans) {
                    (_, ..8) => short_texts::load_last(bytes, spans, 0, out),
                    (8.., ..16) if column.nulls.is_none() && self.pack_codes(index, bytes, spans, out) => {}
                    _ => self.pack_texts(bytes, spans, column.nulls, out),
                }
                true
            }
            // Taking in all its texts at once could fill the budget again after each spill.
            Data::CodedTexts { bytes, spans, codes }
                if bytes.len() + spans.len() * BYTES_PER_ENTRY > spare_bytes =>
            {
                let spans = Vec::from_iter(codes.iter().map(|&code| spans[usize::from(code)]));
                return self.pack_column(
                    index,
                    &Column::texts(bytes, &spans).with_nulls(column.nulls),
                    spare_bytes,
                    out,
                );
            }
            Data::CodedTexts { bytes, spans, codes } => {
                let mut words = std::mem::take(&mut self.coded_words[index]);
                if words.is_empty() {
                    words.resize(spans.len(), 0);
                    for (spans, words) in spans.chunks(BATCH_ROWS).zip(words.chunks_mut(BATCH_ROWS)) {
                        self.pack_column(index, &Column::texts(bytes, spans), spare_bytes, words);
                    }
                }
                out.iter_mut()
                    .zip(codes)
                    .for_each(|(out, &code)| *out = u64::from_le(words[usize::from(code)]));
                self.coded_words[index] = words;
                true
            }
            _ => false,
        };
        if !packed {
            for (row, out) in out.iter_mut().enumerate() {
                *out = column.datum(row).with_value(|value| self.pack(value, usize::MAX)).unwrap_or(NULL);
            }
        }
        for (out, &null) in out.iter_mut().zip(column.nulls.unwrap_or_default()) {
            *out = if null { NULL } else { *out };
        }
        if cfg!(target_endian = "big") {
            out.iter_mut().for_each(|word| *word = word.to_le());
        }
    }

    /// Packs texts of 8 to 15 bytes, unless the column's have differed in too many bits.
    #[inline(never)]
    fn pack_codes(&mut self, index: usize, bytes: &[u8], spans: &[[u32; 2]], out: &mut [u64]) -> bool {
        let (dictionary, codes) = (&mut self.dictionary, &mut self.codes[index]);
        if codes.has_given_up() {
            return false;
        }
        let (mut words, mut ids) = ([[0; BATCH_ROWS]; 2], [0; BATCH_ROWS]);
        short_texts::load(bytes, spans, 0, &mut words[0]);
        short_texts::load_last(bytes, spans, 8, &mut words[1]);
        if !codes.locate(&words, spans.len()) {
            return false;
        }
        codes.fill(&mut ids[..spans.len()], |row| {
            let [start, end] = spans[row].map(|at| at as usize);
            dictionary.intern(&dictionary.probe(&bytes[start..], end - start), &bytes[start..end])
        });
        out.iter_mut().zip(ids).for_each(|(out, id)| *out = tagged(LONG_TEXT, id.into()));
        true
    }

    #[inline(never)]
    fn pack_texts(&mut self, bytes: &[u8], spans: &[[u32; 2]], nulls: Option<&[bool]>, out: &mut [u64]) {
        let Self { dictionary, probes, .. } = self;
        probes.resize(spans.len(), Probe::default());
        // Text that needs no dictionary has a stale probe, which is never looked up.
        let mut row = 0;
        while row < spans.len() {
            row += dictionary.probe_run(
                bytes,
                &spans[row..],
                usize::from(MAX_INLINE_TEXT) + 1,
                &mut probes[row..],
            );
            if let Some(&[start, end]) =
                spans.get(row).filter(|[start, end]| end - start > MAX_INLINE_TEXT.into())
            {
                probes[row] = dictionary.probe(&bytes[start as usize..], (end - start) as usize);
            }
            row += 1;
        }
        dictionary.guess(probes);
        for (row, ((&[start, end], probe), out)) in spans.iter().zip(&*probes).zip(out).enumerate() {
            let text = || span_of(bytes, [start, end]);
            *out = if end - start <= MAX_INLINE_TEXT.into() {
                short_text(&bytes[start as usize..], (end - start) as usize)
            } else if let Some(id) = dictionary.confirm(probe, text) {
                tagged(LONG_TEXT, id.into())
            } else if nulls.is_some_and(|nulls| nulls[row]) {
                NULL
            } else {
                tagged(LONG_TEXT, dictionary.intern(probe, text()).into())
            };
        }
    }

    /// Each arm builds its value in `out`, since copying one that was just built stalls the processor.
    #[inline(always)]
    fn unpack_into<'a>(&'a self, bytes: &'a [u8; 8], out: &mut Value<'a>) {
        let word = u64::from_le_bytes(*bytes);
        let text = match tag_of(word) {
            DECIMAL => return *out = units_of(word).into(),
            len @ ..=MAX_INLINE_TEXT => &bytes[..len.into()],
            LONG_TEXT => self.dictionary.get(word as u32),
            _ => return *out = self.unpack_rare(word),
        };
        match str::from_utf8(text) {
            Ok(text) => *out = text.into(),
            Err(_) => *out = text_value(text),
        }
    }

    #[inline(never)]
    fn unpack_rare(&self, word: u64) -> Value<'_> {
        match tag_of(word) {
            tag @ DECIMAL.. => Number::from_scaled(units_of(word).into(), (tag - DECIMAL).into()).into(),
            LONG_NUMBER => {
                Number::parse_bytes(self.dictionary.get(word as u32)).map_or(Value::Null, Value::from)
            }
            JSON => Value::Json(String::from_utf8_lossy(self.dictionary.get(word as u32))),
            _ if word == NULL => Value::Null,
            _ => Value::Bool(word != NULL + 1),
        }
    }

    #[inline(never)]
    fn compare_unlike(&self, left: u64, right: u64) -> Ordering {
        self.value(&left.to_le_bytes(), 0).cmp(&self.value(&right.to_le_bytes(), 0))
    }
}

/// Text that lies end to end is likely to go on with the next batch.
fn prefetch_following(bytes: &[u8], spans: &[[u32; 2]]) {
    if let (Some(&[start, _]), Some(&[_, end])) = (spans.first(), spans.last())
        && let Some(next) =
            bytes.get(end as usize..).and_then(|rest| rest.get(..end.checked_sub(start)? as usize))
        && next.len() <= 16 * spans.len()
    {
        prefetch_all(next);
    }
}

#[inline(always)]
fn units_of(word: u64) -> i64 {
    (word ^ tagged(tag_of(word), 0)).wrapping_sub(BIAS) as i64
}

/// Fails if an integer is too long for a word.
fn pack_integers(integers: &[i64], out: &mut [u64]) -> bool {
    vectorized(
        #[inline(always)]
        move || {
            let mut all = 0;
            for (&integer, out) in integers.iter().zip(out) {
                let biased = (integer as u64).wrapping_add(BIAS);
                all |= biased;
                *out = tagged(DECIMAL, biased);
            }
            tag_of(all) == 0
        },
    )
}

impl KeySerde for RowSerde {
    /// Columns that it lacks are null. One with too many is refused.
    type Key = Vec<Value<'static>>;

    fn key_size(&self) -> usize {
        self.columns * size_of::<u64>()
    }

    fn dictionary(&self) -> Vec<&str> {
        (0..self.dictionary.len() as u32)
            .map(|id| str::from_utf8(self.dictionary.get(id)).unwrap_or_default())
            .collect()
    }

    fn serialize(&mut self, key: &Self::Key, out: &mut [u8]) -> Result<(), NoRoom> {
        if !self.fits(key) {
            return Err(NoRoom);
        }
        let budget = if self.dictionary.len() == 0 { usize::MAX } else { self.budget };
        for (column, out) in out.as_chunks_mut().0[..self.columns].iter_mut().enumerate() {
            *out = self.pack(key.get(column).unwrap_or(&Value::Null), budget)?.to_le_bytes();
        }
        Ok(())
    }

    fn fits(&self, key: &Self::Key) -> bool {
        key.len() <= self.columns
    }

    fn create_key(&self) -> Self::Key {
        vec![Value::Null; self.columns]
    }

    fn read(&self, key: &mut Self::Key, buffer: &[u8], position: usize) {
        key.clear();
        key.extend((0..self.columns).map(|column| self.value(&buffer[position..], column).into_owned()));
    }

    fn reset(&mut self) {
        (self.dictionary, self.codes) = Default::default();
        self.forget_codes();
    }

    fn columns(&self) -> usize {
        self.columns
    }

    #[inline]
    fn value<'a>(&'a self, buffer: &'a [u8], column: usize) -> Value<'a> {
        let mut value = Value::Null;
        self.unpack_into(&buffer.as_chunks().0[column], &mut value);
        value
    }

    #[inline]
    fn values<'a>(&'a self, buffer: &'a [u8], values: &mut [Value<'a>]) {
        buffer.as_chunks().0.iter().zip(values).for_each(|(word, value)| self.unpack_into(word, value));
    }

    #[inline]
    fn prefetch(&self, buffer: &[u8]) {
        let long = words_of(buffer, self.columns).filter(|&word| tag_of(word) == LONG_TEXT);
        long.for_each(|word| self.dictionary.prefetch(word as u32));
    }

    fn heap_bytes(&self) -> usize {
        self.dictionary.heap_bytes() + self.codes.iter().map(DirectIndex::heap_bytes).sum::<usize>()
    }

    fn comparator(&self) -> impl Fn(&[u8], &[u8]) -> Ordering {
        let ranks = self.dictionary.ranks();
        move |left, right| {
            let mut pairs = words_of(left, self.columns).zip(words_of(right, self.columns));
            let Some((left, right)) = pairs.find(|(left, right)| left != right) else {
                return Ordering::Equal;
            };
            match (tag_of(left), tag_of(right)) {
                (..=MAX_INLINE_TEXT, ..=MAX_INLINE_TEXT) => left.swap_bytes().cmp(&right.swap_bytes()),
                (LONG_TEXT, LONG_TEXT) => ranks[left as u32 as usize].cmp(&ranks[right as u32 as usize]),
                (tag @ DECIMAL.., other) if tag == other => left.cmp(&right),
                _ => self.compare_unlike(left, right),
            }
        }
    }

    #[inline]
    fn is_same_key(&self, buffer: &[u8], other: &Self, theirs: &[u8]) -> bool {
        words_of(buffer, self.columns).zip(words_of(theirs, self.columns)).all(|(ours, theirs)| match tag_of(
            ours,
        ) {
            tag @ LONG_TEXT..=JSON if tag == tag_of(theirs) => {
                self.dictionary.get(ours as u32) == other.dictionary.get(theirs as u32)
            }
            _ => ours == theirs,
        })
    }

    #[inline]
    fn portable_hash(&self, buffer: &[u8]) -> u64 {
        self.hasher.hash_each(words_of(buffer, self.columns).map(|word| match tag_of(word) {
            tag @ LONG_TEXT..=JSON => tagged(tag, self.dictionary.hash(word as u32).into()),
            _ => word,
        }))
    }
}
