//! Strings of bytes, and a dictionary for those that repeat.
//!
//! ```text
//! strings  [varint: id of the symbols, or 0] [varint: their length] [integers: where each starts, then the end] [bytes]
//! texts    [varint: count of distinct strings, or 0] [integers: each one's code, unless 0] [strings, sorted if distinct]
//! ```

use std::cmp::Ordering;
use std::ops::Range;

use hashbrown::HashMap;
use keyfold_index::{Run, prefetch};
use keyfold_wire::{Reader, varint};

use super::symbols::Symbols;
use super::{Integers, Trainer};
use crate::parts::{PartError, PartId, at_most, take_padded};
use crate::text_buffer::TextBuffer;
use crate::{BLOCK_BYTES, LONGEST_ENTRY};

/// If nearly all of so many strings differ, no dictionary is made.
const DICTIONARY_TRIAL: usize = 512;

/// The start and end of a string in a buffer.
pub(crate) type Span = [u32; 2];

#[derive(Clone, Copy, Debug)]
pub(crate) struct Strings<'a> {
    starts: Integers<'a>,
    bytes: &'a [u8],
    symbols: Option<Symbols<'a>>,
    /// The length of them all, once expanded.
    text_len: usize,
}

impl<'a> Strings<'a> {
    pub(crate) fn encode(strings: &[&[u8]], column: u64, trainer: &mut Trainer, out: &mut Vec<u8>) {
        let (mut bytes, mut ends) = (Vec::new(), Vec::new());
        let symbols = trainer.compress(column, strings, &mut bytes, &mut ends);
        if symbols.is_none() {
            bytes.clear();
            ends.clear();
            for string in strings {
                bytes.extend_from_slice(string);
                ends.push(bytes.len() as u64);
            }
        }
        varint::put(out, symbols.unwrap_or(0));
        varint::put(out, strings.iter().map(|string| string.len() as u64).sum());
        Integers::encode(&Vec::from_iter([0].into_iter().chain(ends).map(|end| end as i64)), out);
        out.extend_from_slice(&bytes);
    }

    pub(crate) fn decode(reader: &mut Reader<'a>, len: usize, file: &'a Run) -> Result<Self, PartError> {
        let symbols = match reader.varint()? {
            0 => None,
            id => Some(Symbols::new(PartId::Symbols(id).bytes(file)?).ok_or(PartError::Malformed)?),
        };
        let text_len = at_most(reader, BLOCK_BYTES + LONGEST_ENTRY)?;
        let starts = Integers::decode(reader, len + 1)?;
        Ok(Self { starts, bytes: take_padded(reader, starts.index(len))?, symbols, text_len })
    }

    #[inline(always)]
    pub(crate) fn put(&self, at: usize, out: &mut TextBuffer<'_>) {
        self.put_stored(self.starts.index(at), self.starts.index(at + 1), out);
    }

    #[inline(always)]
    fn put_stored(&self, start: usize, end: usize, out: &mut TextBuffer<'_>) {
        let (bytes, len) = (self.bytes.get(start..).unwrap_or_default(), end.saturating_sub(start));
        match self.symbols {
            Some(symbols) => symbols.expand(bytes.get(..len).unwrap_or_default(), out),
            None => out.put(bytes, len),
        }
    }

    /// Starts to load where a string is, or in stage 1 the string.
    #[inline(always)]
    pub(crate) fn prefetch(&self, at: usize, stage: usize) {
        if stage == 0 {
            return self.starts.prefetch(at);
        }
        let [start, end] = [at, at + 1].map(|at| self.starts.index(at));
        let first = self.bytes.as_ptr().wrapping_add(start);
        prefetch(first, first.addr() % 64 + end.wrapping_sub(start).min(512));
    }

    fn most_len(&self, at: usize) -> usize {
        let stored = self.starts.index(at + 1).saturating_sub(self.starts.index(at));
        (if self.symbols.is_some() { 8 * stored } else { stored }).min(LONGEST_ENTRY)
    }

    /// Appends all of them to `out`, and their places there to `spans`.
    fn put_all(&self, out: &mut Vec<u8>, spans: &mut Vec<Span>) {
        let (mut starts, first) = (Vec::new(), out.len());
        self.starts.unpack(&mut starts);
        let stored = &self.bytes[..self.starts.index(self.starts.len() - 1).min(self.text_len)];
        let mut places = Vec::new();
        if let Some(symbols) = self.symbols {
            places.resize(stored.len() + 1, 0);
            TextBuffer::append(out, self.text_len, |out| symbols.expand_noting(stored, out, &mut places));
        } else {
            out.extend_from_slice(stored);
        }
        let mut last = first as u32;
        spans.extend(starts[1..].iter().map(|&end| {
            let end = places.get(end as usize).copied().unwrap_or((first as u32).wrapping_add(end as u32));
            let start = std::mem::replace(&mut last, end.clamp(first as u32, out.len() as u32));
            [start.min(last), last]
        }));
    }
}

/// Strings, each stored once if that is the smaller.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Texts<'a> {
    codes: Option<Integers<'a>>,
    strings: Strings<'a>,
}

impl<'a> Texts<'a> {
    /// Returns the strings that it has stored, among which is each of `texts`.
    pub(crate) fn encode<'t>(
        texts: Vec<&'t [u8]>,
        column: u64,
        trainer: &mut Trainer,
        out: &mut Vec<u8>,
    ) -> Vec<&'t [u8]> {
        let stored = if let Some((distinct, codes)) = dictionary(&texts) {
            varint::put(out, distinct.len() as u64);
            Integers::encode(&codes, out);
            distinct
        } else {
            varint::put(out, 0);
            texts
        };
        Strings::encode(&stored, column, trainer, out);
        stored
    }

    pub(crate) fn decode(reader: &mut Reader<'a>, len: usize, file: &'a Run) -> Result<Self, PartError> {
        let distinct = at_most(reader, len)?;
        let codes = (distinct > 0).then(|| Integers::decode(reader, len)).transpose()?;
        Ok(Self { codes, strings: Strings::decode(reader, if distinct > 0 { distinct } else { len }, file)? })
    }

    #[inline(always)]
    pub(crate) fn put(&self, at: usize, out: &mut TextBuffer<'_>) {
        self.strings.put(self.code(at), out);
    }

    #[inline(always)]
    fn code(&self, at: usize) -> usize {
        self.codes.as_ref().map_or(at, |codes| codes.index(at))
    }

    /// Whether its strings are so few and short that any may be copied for each row.
    pub(crate) fn is_small_dictionary(&self) -> bool {
        self.codes.is_some() && self.strings.text_len <= 1024
    }

    /// No less than the length of what [`put`](Self::put) writes.
    pub(crate) fn most_len(&self, at: usize) -> usize {
        self.strings.most_len(self.code(at))
    }

    /// Starts to load one of the three things that [`put`](Self::put) reads in turn.
    #[inline(always)]
    pub(crate) fn prefetch(&self, at: usize, stage: usize) {
        match stage.checked_sub(1) {
            None => self.codes.iter().for_each(|codes| codes.prefetch(at)),
            Some(stage) => self.strings.prefetch(self.code(at), stage),
        }
    }

    /// Which of the stored strings each one is.
    pub(crate) fn codes(&self) -> Integers<'a> {
        self.codes.unwrap_or_else(|| Integers::counting(self.stored()))
    }

    /// How many strings are stored.
    pub(crate) fn stored(&self) -> usize {
        self.strings.starts.len() - 1
    }

    /// Appends the stored strings to `out`, and their places there to `spans`.
    pub(crate) fn put_all_stored(&self, out: &mut Vec<u8>, spans: &mut Vec<Span>) {
        self.strings.put_all(out, spans);
    }

    /// The same for those with `codes`. `None` stands for no text.
    pub(crate) fn put_some_stored(
        &self,
        codes: impl Iterator<Item = Option<usize>> + Clone,
        out: &mut Vec<u8>,
        spans: &mut Vec<Span>,
    ) {
        let most = codes.clone().flatten().map(|code| self.strings.most_len(code)).sum();
        TextBuffer::append(out, most, |out| {
            spans.extend(codes.map(|code| {
                let start = out.len() as u32;
                code.into_iter().for_each(|code| self.strings.put(code, out));
                [start, out.len() as u32]
            }));
        });
        // Only a forged file has more than it said.
        spans.iter_mut().flatten().for_each(|end| *end = (*end).min(out.len() as u32));
    }

    fn put_stored(&self, code: usize, out: &mut Vec<u8>) {
        TextBuffer::append(out, self.strings.most_len(code), |out| self.strings.put(code, out));
    }

    /// If there is a dictionary, the codes of the strings that equal `text`. Those of lesser strings are lower.
    pub(crate) fn codes_of(&self, text: &[u8], buffer: &mut Vec<u8>) -> Option<Range<i64>> {
        self.codes?;
        Some(equal_range(self.stored() as i64, |code| {
            buffer.clear();
            self.put_stored(code as usize, buffer);
            buffer[..].cmp(text)
        }))
    }
}

/// Of `count` distinct items in order, the one that is equal, or else none at the place where it would be.
pub(super) fn equal_range(count: i64, mut compare: impl FnMut(i64) -> Ordering) -> Range<i64> {
    let (mut low, mut high) = (0_i64, count);
    while low < high {
        let middle = low.midpoint(high);
        match compare(middle) {
            Ordering::Less => low = middle + 1,
            Ordering::Equal => return middle..middle + 1,
            Ordering::Greater => high = middle,
        }
    }
    low..low
}

/// The distinct strings in order, and the code of each of `texts`, unless too few repeat.
fn dictionary<'t>(texts: &[&'t [u8]]) -> Option<(Vec<&'t [u8]>, Vec<i64>)> {
    let (mut known, mut distinct, mut codes) = (HashMap::new(), Vec::new(), Vec::with_capacity(texts.len()));
    for &text in texts {
        codes.push(*known.entry(text).or_insert_with(|| {
            distinct.push(text);
            distinct.len() as i64 - 1
        }));
        if codes.len() == DICTIONARY_TRIAL && distinct.len() * 100 > DICTIONARY_TRIAL * 97 {
            return None;
        }
    }
    if distinct.len() * 4 > texts.len() * 3 {
        return None;
    }
    // Most comparisons are settled by the first bytes, read as a number.
    let first_bytes =
        |text: &[u8]| u128::from_be_bytes(std::array::from_fn(|at| text.get(at).copied().unwrap_or(0)));
    let mut sorted =
        Vec::from_iter(distinct.iter().zip(0_usize..).map(|(&text, code)| (first_bytes(text), text, code)));
    sorted.sort_unstable();
    let mut ranks = vec![0; sorted.len()];
    sorted.iter().zip(0..).for_each(|(&(.., code), rank)| ranks[code] = rank);
    codes.iter_mut().for_each(|code| *code = ranks[*code as usize]);
    Some((sorted.into_iter().map(|(_, text, _)| text).collect(), codes))
}
