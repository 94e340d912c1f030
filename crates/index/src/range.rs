//! Which keys a cursor visits, and in which order.

use std::ops::{Bound, Range, RangeBounds};

/// The order in which a cursor visits keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Direction {
    /// Ascending.
    #[default]
    Forward,
    /// Descending.
    Reverse,
}

impl Direction {
    /// Takes the next place from `ahead`, which is not empty.
    #[inline(always)]
    pub(crate) fn take(self, ahead: &mut Range<usize>) -> usize {
        match self {
            Self::Forward => {
                ahead.start += 1;
                ahead.start - 1
            }
            Self::Reverse => {
                ahead.end -= 1;
                ahead.end
            }
        }
    }
}

/// The keys from a start (inclusive) to an end (exclusive, or none). The default is every key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct KeyRange {
    start: Vec<u8>,
    end: Option<Vec<u8>>,
}

impl KeyRange {
    /// Every key.
    pub fn all() -> Self {
        Self::default()
    }

    /// From `start` up to, but without, `end`.
    pub fn new(start: impl AsRef<[u8]>, end: Option<&[u8]>) -> Self {
        Self { start: start.as_ref().to_vec(), end: end.map(<[u8]>::to_vec) }
    }

    /// The keys within any of Rust's ranges, such as `"a"..="m"`.
    pub fn bounds<K: AsRef<[u8]>>(range: impl RangeBounds<K>) -> Self {
        let successor = |key: &K| [key.as_ref(), &[0]].concat();
        Self {
            start: match range.start_bound() {
                Bound::Included(key) => key.as_ref().to_vec(),
                Bound::Excluded(key) => successor(key),
                Bound::Unbounded => Vec::new(),
            },
            end: match range.end_bound() {
                Bound::Included(key) => Some(successor(key)),
                Bound::Excluded(key) => Some(key.as_ref().to_vec()),
                Bound::Unbounded => None,
            },
        }
    }

    /// Just `key`.
    pub fn only(key: impl AsRef<[u8]>) -> Self {
        Self::bounds(key.as_ref()..=key.as_ref())
    }

    /// The keys that start with `prefix`.
    pub fn prefix(prefix: impl AsRef<[u8]>) -> Self {
        let prefix = prefix.as_ref();
        let last = prefix.iter().rposition(|&byte| byte < u8::MAX);
        let successor = |at: usize| {
            let mut end = prefix[..=at].to_vec();
            end[at] += 1;
            end
        };
        Self { start: prefix.to_vec(), end: last.map(successor) }
    }

    /// The keys that are in both ranges.
    #[must_use]
    pub fn intersect(&self, other: &Self) -> Self {
        Self::new(self.start().max(other.start()), self.end().into_iter().chain(other.end()).min())
    }

    /// The lowest key of the range, which is empty if there is no lower bound.
    #[inline]
    pub fn start(&self) -> &[u8] {
        &self.start
    }

    /// The lowest key above the range, if there is one.
    #[inline]
    pub fn end(&self) -> Option<&[u8]> {
        self.end.as_deref()
    }

    /// Whether `key` is in the range.
    #[inline]
    pub fn contains(&self, key: impl AsRef<[u8]>) -> bool {
        // With AVX-512, comparing with an empty vector reads its dangling pointer, which takes a hundred times as long.
        let key = key.as_ref();
        (self.start.is_empty() || self.start() <= key) && self.end().is_none_or(|end| key < end)
    }

    /// Whether no key can be in the range.
    pub fn is_empty(&self) -> bool {
        self.end().is_some_and(|end| end <= self.start())
    }
}
