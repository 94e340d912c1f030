//! Reads and compares the texts of a vector where they lie.

use std::cmp::Ordering;

use keyfold_scalar::Vector;

use super::selection::retain;

const HEAD_LEN: usize = 16;

/// For each length, the bits of a head that hold text.
const MASKS: [u128; HEAD_LEN + 1] = {
    let (mut masks, mut len) = ([u128::MAX; HEAD_LEN + 1], 0);
    while len < HEAD_LEN {
        masks[len] = !(u128::MAX >> (8 * len));
        len += 1;
    }
    masks
};

/// Text whose first bytes are also a number, so that short texts, and most unlike ones, compare with no call.
#[derive(Clone, Copy)]
pub(super) struct Text<'a> {
    head: u128,
    bytes: &'a [u8],
}

impl<'a> Text<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        let (mut head, len) = ([0; HEAD_LEN], bytes.len().min(HEAD_LEN));
        head[..len].copy_from_slice(&bytes[..len]);
        Self { head: u128::from_be_bytes(head), bytes }
    }

    #[inline(always)]
    fn within(all: &'a [u8], [start, end]: [u32; 2]) -> Self {
        let bytes = &all[start as usize..end as usize];
        match all[start as usize..].first_chunk() {
            Some(head) => Self { head: u128::from_be_bytes(*head) & MASKS[bytes.len().min(HEAD_LEN)], bytes },
            None => Self::new(bytes),
        }
    }

    #[inline(always)]
    pub(super) fn as_bytes(self) -> &'a [u8] {
        self.bytes
    }

    #[inline(always)]
    pub(super) fn order(self, other: Self) -> Ordering {
        if self.bytes.len().min(other.bytes.len()) > HEAD_LEN && self.head == other.head {
            return self.bytes.cmp(other.bytes);
        }
        // The heads outweigh the lengths, with no branch.
        (2 * self.head.cmp(&other.head) as i8 + self.bytes.len().cmp(&other.bytes.len()) as i8).cmp(&0)
    }

    #[inline(always)]
    pub(super) fn equals(self, other: Self) -> bool {
        let starts_alike = (self.head == other.head) & (self.bytes.len() == other.bytes.len());
        if other.bytes.len() > HEAD_LEN { starts_alike && self.bytes == other.bytes } else { starts_alike }
    }
}

/// A vector of texts, coded or not.
#[derive(Clone, Copy)]
pub(super) struct Texts<'a> {
    bytes: &'a [u8],
    spans: &'a [[u32; 2]],
    codes: Option<&'a [u16]>,
}

impl<'a> Texts<'a> {
    #[inline]
    pub(super) fn of(vector: &'a Vector<'_>) -> Option<Self> {
        match vector {
            Vector::Texts { bytes, spans, .. } => Some(Self { bytes, spans, codes: None }),
            Vector::CodedTexts { bytes, spans, codes, .. } => Some(Self { bytes, spans, codes: Some(codes) }),
            _ => None,
        }
    }

    /// The text of a row that is not null.
    #[inline(always)]
    pub(super) fn get(self, row: usize) -> Text<'a> {
        Text::within(self.bytes, self.spans[self.codes.map_or(row, |codes| codes[row].into())])
    }

    /// Keeps those of `rows`, none of them null, whose text passes.
    #[inline(always)]
    pub(super) fn keep(self, rows: &mut Vec<usize>, keeps: impl Fn(Text<'a>) -> bool) {
        let keeps = |span: [u32; 2]| keeps(Text::within(self.bytes, span));
        match self.codes {
            None => retain(rows, |row| keeps(self.spans[row])),
            Some(codes) if self.spans.len() < rows.len() => {
                let verdicts = Vec::from_iter(self.spans.iter().map(|&span| keeps(span)));
                retain(rows, |row| verdicts[usize::from(codes[row])]);
            }
            Some(codes) => retain(rows, |row| keeps(self.spans[usize::from(codes[row])])),
        }
    }
}
