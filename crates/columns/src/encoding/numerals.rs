//! Strings that differ only in some digits, as dates, times and serial numbers do. Each is stored as the integer that
//! those digits spell, so integers are in the order of their strings.
//!
//! ```text
//! [length: u8] [template, with 0 at each place] [count: u8] [the places, rising: u8] [integers]
//! ```

use std::ops::Range;

use hashbrown::HashSet;
use keyfold_rows::parse::POWERS_OF_TEN;
use keyfold_wire::{DecodeError, Reader};

use super::strings::equal_range;
use super::{Integers, Span};
use crate::parts::{MALFORMED, PADDING, take_padded};

const LONGEST: usize = PADDING;
const MOST_PLACES: usize = 17;
/// Strings that come up so often on average are left to a dictionary, which groups them faster.
const REPEATS: usize = 8;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Numerals<'a> {
    /// It goes on past `len`.
    template: &'a [u8; LONGEST],
    len: usize,
    places: &'a [u8],
    pub(crate) integers: Integers<'a>,
}

/// Strings that can be stored as [`Numerals`].
pub(crate) struct NumeralsBuilder<'a> {
    first: &'a [u8],
    places: Vec<u8>,
    integers: Vec<i64>,
}

impl<'a> NumeralsBuilder<'a> {
    /// `None` unless that suits `strings`.
    pub(crate) fn new(strings: &[&'a [u8]]) -> Option<Self> {
        let first = *strings.first().filter(|first| first.len() <= LONGEST)?;
        // For each place, whether strings differ there, and whether any has something other than a digit.
        let (mut differs, mut is_other) = ([false; LONGEST], [false; LONGEST]);
        for (row, string) in strings.iter().enumerate() {
            if string.len() != first.len() {
                return None;
            }
            for (((byte, usual), differs), is_other) in
                string.iter().zip(first).zip(&mut differs).zip(&mut is_other)
            {
                *differs |= byte != usual;
                *is_other |= !byte.is_ascii_digit();
            }
            if (row % 64 == 8 || row + 1 == strings.len())
                && differs.iter().zip(is_other).any(|(&a, b)| a && b)
            {
                return None;
            }
        }
        let places = Vec::from_iter((0..first.len() as u8).filter(|&place| differs[usize::from(place)]));
        if !(1..=MOST_PLACES).contains(&places.len()) {
            return None;
        }
        let spelled = |string: &&[u8]| {
            places
                .iter()
                .fold(0, |integer, &place| integer * 10 + i64::from(string[usize::from(place)] - b'0'))
        };
        let (integers, mut seen) = (Vec::from_iter(strings.iter().map(spelled)), HashSet::new());
        let are_varied = integers.iter().any(|&it| seen.insert(it) && seen.len() * REPEATS > strings.len());
        are_varied.then_some(Self { first, places, integers })
    }

    /// Returns where the least string is among them, and the greatest.
    pub(crate) fn encode(self, out: &mut Vec<u8>) -> [usize; 2] {
        let mut template = self.first.to_vec();
        self.places.iter().for_each(|&place| template[usize::from(place)] = b'0');
        for bytes in [&template, &self.places] {
            out.push(bytes.len() as u8);
            out.extend_from_slice(bytes);
        }
        Integers::encode(&self.integers, out);
        let (all, integer) = (0..self.integers.len(), |at: &usize| self.integers[*at]);
        [all.clone().min_by_key(integer), all.max_by_key(integer)].map(Option::unwrap_or_default)
    }
}

impl<'a> Numerals<'a> {
    pub(crate) fn decode(reader: &mut Reader<'a>, count: usize) -> Result<Self, DecodeError> {
        let len = usize::from(reader.byte()?);
        let template = take_padded(reader, len)?.first_chunk().filter(|_| len <= LONGEST).ok_or(MALFORMED)?;
        let places = reader.byte()?;
        let places =
            Some(reader.take(places.into())?).filter(|it| it.len() <= MOST_PLACES).ok_or(MALFORMED)?;
        Ok(Self { template, len, places, integers: Integers::decode(reader, count)? })
    }

    /// Writes the string for `integer`, and returns its length.
    #[inline(always)]
    pub(crate) fn write(&self, integer: i64, text: &mut [u8; LONGEST]) -> usize {
        let mut rest = integer as u64;
        *text = *self.template;
        for &place in self.places.iter().rev() {
            text[usize::from(place) % LONGEST] = b'0' + (rest % 10) as u8;
            rest /= 10;
        }
        self.len
    }

    /// Fills `out`, which must be empty, with the strings for `integers`, and `spans` with their places there.
    pub(crate) fn put_all(&self, integers: &[i64], out: &mut Vec<u8>, spans: &mut Vec<Span>) {
        out.resize(integers.len() * self.len + LONGEST, 0);
        for (at, &integer) in integers.iter().enumerate() {
            self.write(integer, out[at * self.len..].first_chunk_mut().expect("there is room past the last"));
        }
        out.truncate(integers.len() * self.len);
        let len = self.len as u32;
        spans.extend((0..integers.len() as u32).map(|at| [at * len, (at + 1) * len]));
    }

    /// The integers whose string equals `text`. Those of lesser strings are lower.
    pub(crate) fn integers_of(&self, text: &[u8]) -> Range<i64> {
        equal_range(POWERS_OF_TEN[self.places.len()], |integer| {
            let mut own = [0; LONGEST];
            let len = self.write(integer, &mut own);
            own[..len].cmp(text)
        })
    }

    /// Whether equal integers mean equal strings in both.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.template[..self.len] == other.template[..other.len] && self.places == other.places
    }
}

#[test]
fn strings_come_back_and_keep_their_order() {
    let mut random = fastrand::Rng::with_seed(1);
    let shapes = ["#", "19##-0#-1#", "é#é##", "20##-##-##T##:##:##.###Z", "an id of thirty-two bytes: #####"];
    for shape in shapes {
        let mut string = || {
            Vec::from_iter(shape.bytes().map(|byte| if byte == b'#' { random.u8(b'0'..=b'9') } else { byte }))
        };
        let strings = Vec::from_iter((0..50).map(|_| string()));
        let mut others = Vec::from_iter((0..50).map(|_| string()));
        others.extend([vec![], vec![255], strings[0][1..].to_vec(), [&strings[0][..], b"0"].concat()]);
        let (mut bytes, lent) = (Vec::new(), Vec::from_iter(strings.iter().map(Vec::as_slice)));
        let ends = NumeralsBuilder::new(&lent).unwrap().encode(&mut bytes).map(|at| &strings[at]);
        assert_eq!(ends.map(Some), [strings.iter().min(), strings.iter().max()]);
        bytes.extend([0; PADDING]);
        let numerals = Numerals::decode(&mut Reader::new(&bytes), strings.len()).unwrap();
        let (mut integers, mut text, mut spans) = Default::default();
        numerals.integers.unpack(&mut integers);
        numerals.put_all(&integers, &mut text, &mut spans);
        assert_eq!(
            Vec::from_iter(spans.iter().map(|&[start, end]| &text[start as usize..end as usize])),
            lent
        );
        for other in others.iter().chain(&strings) {
            let equal = numerals.integers_of(other);
            for (string, &integer) in strings.iter().zip(&integers) {
                assert_eq!(
                    (integer < equal.start, equal.contains(&integer)),
                    (string < other, string == other)
                );
            }
        }
    }
    for unsuited in [
        &["a1", "b2"][..],
        &["1", "22"],
        &["1", "x"],
        &["7", "7"],
        &["111111111111111111", "222222222222222222"],
    ] {
        assert!(NumeralsBuilder::new(&Vec::from_iter(unsuited.iter().map(|it| it.as_bytes()))).is_none());
    }
}
