//! What a log's mark remembers in order to tell when compaction is due, without reading the log.
//!
//! A log is measured by its *weight*, which is its size on disk unless it is compressed more than eightfold. So the
//! weight bounds both the disk that a log takes and the time to read it.

use keyfold_wire::{DecodeError, Reader};

use crate::header;

const MAX_RATIO: u64 = 8;

/// How much a frame's weight exceeds its `stored` size, when its records take `decoded` bytes.
pub(crate) fn extra_weight(stored: usize, decoded: usize) -> u64 {
    (decoded as u64 / MAX_RATIO).saturating_sub(stored as u64)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Forecast {
    /// About the weight that the last survey left.
    pub(crate) surveyed: u64,
    /// The log's weight less its size.
    pub(crate) extra_weight: u64,
    /// The tombstones whose rows may still take space.
    pub(crate) deletes: u64,
    /// The weight that each of them is expected to free.
    pub(crate) row_weight: u64,
    /// When the tombstones and history that the last survey had to keep will have aged out.
    pub(crate) review_at: i64,
}

impl Forecast {
    pub(crate) const EMPTY: Self =
        Self { surveyed: 0, extra_weight: 0, deletes: 0, row_weight: 0, review_at: i64::MAX };

    fn deleted_weight(&self) -> u64 {
        self.deletes.saturating_mul(self.row_weight)
    }

    /// True if half of a log of this `weight` may be garbage at `now`.
    pub(crate) fn expects_garbage(&self, weight: u64, now: i64) -> bool {
        weight / 2 >= self.surveyed.saturating_sub(self.deleted_weight()) || now >= self.review_at
    }

    /// True if more has been deleted than added since the last survey.
    pub(crate) fn is_draining(&self, weight: u64) -> bool {
        self.deleted_weight() > weight.saturating_sub(self.surveyed)
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        let Self { surveyed, extra_weight, deletes, row_weight, review_at } = *self;
        header::put_words(out, &[surveyed, extra_weight, deletes, row_weight, review_at as u64]);
    }

    pub(crate) fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let [surveyed, extra_weight, deletes, row_weight, review_at] = header::words(reader)?;
        Ok(Self { surveyed, extra_weight, deletes, row_weight, review_at: review_at as i64 })
    }
}
