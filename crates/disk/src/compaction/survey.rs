//! A quick read of a log, which finds how far compaction may go and about how much it would free.

use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::HashMap;
use keyfold_log::{Result, TOMBSTONE_LIFE};
use keyfold_runtime::check_cancelled;

use crate::base::{Base, Lineage};
use crate::cursor::Cursor;
use crate::folder::{self, BASE, Folder};
use crate::forecast::{Forecast, extra_weight};
use crate::frame::{COMPACTED, ENDS_BATCH};
use crate::mark::{Mark, Point};

/// What a record of the compacted part takes beside its key and value.
const RECORD_OVERHEAD: usize = 5;
/// A record is weighed in these parts of a byte, since a compressed one may take less than two.
const PARTS: u64 = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effort {
    /// All that the settings allow.
    Full,
    /// Spares the latest records, and does nothing unless that frees enough.
    Thrifty,
    /// As `Thrifty`, but spares nothing, since the latest records are the deletes that make it worthwhile.
    Draining,
}

pub(super) struct Survey {
    /// The end of the last batch that may be compacted.
    pub(super) end: Point,
    /// How many records come before that.
    pub(super) records: u64,
    /// The tombstones before this offset are old enough to purge.
    pub(super) purge_end: u64,
    pub(super) lineage: Lineage,
    pub(super) bytes: u64,
    /// The weight less the size of the frames before `end`.
    pub(super) extra_weight: u64,
    /// The tombstones that it has read in segments.
    pub(super) deletes: u64,
    weights: Weights,
    /// When the records that had to be kept for their age will be old, if they are many.
    review_at: i64,
}

/// Of the records that a survey has read, in [`PARTS`].
#[derive(Default)]
struct Weights {
    all: u64,
    live: u64,
    puts: u64,
    put_count: u64,
    young_tombstones: u64,
}

impl Survey {
    pub(super) fn take(folder: &Folder, mark: &Mark, effort: Effort, now: i64) -> Result<Self> {
        let lineage =
            if mark.generation > 0 { Base::open(folder, mark)?.summary.lineage } else { Lineage::default() };
        let mut survey = Self {
            end: Point::ORIGIN,
            records: 0,
            purge_end: 0,
            lineage,
            bytes: 0,
            extra_weight: 0,
            deletes: 0,
            weights: Weights::default(),
            review_at: i64::MAX,
        };
        // Live followers are mostly in these last bytes, and so go on seeing each batch by itself.
        let spared = if effort == Effort::Thrifty { folder.options.tuning.segment_bytes } else { 0 };
        let spared = spared / (mark.weight() / mark.size());
        let spared_from = spared_from(folder, mark, spared)?;
        let (mut cursor, mut sample, mut records) =
            (Cursor::at_start(folder, mark)?, KeySample::new(mark.weight().saturating_mul(PARTS)), 0);
        let settings = folder.settings()?;
        let (mut history, mut tombstones) =
            (settings.history_retention(now), settings.tombstone_retention(now));
        // The epochs since `survey.end`, which count only if a later batch turns out to be old.
        let (mut epochs, mut batch_start) = (Vec::new(), Point::ORIGIN);
        let (mut file, mut least_age) = (None, Duration::ZERO);
        let (mut extra, mut keeps_history) = (0, false);
        while let Some((frame, after)) = cursor.next(folder, mark)? {
            check_cancelled()?;
            let head = frame.head;
            let segment = (!head.has(COMPACTED)).then_some(after.segment);
            if file.replace(segment) != Some(segment) {
                least_age = file_age(folder, mark, segment);
            }
            let is_old = history.has_passed(after.timestamp, least_age) || head.has(COMPACTED);
            if !is_old && history.retains_the_rest() {
                keeps_history = true;
                break;
            }
            let frame_extra = extra_weight(frame.bytes.len(), frame.decoded_len());
            let weight = (frame.bytes.len() as u64 + frame_extra) * PARTS;
            let (weight_of_byte, weights) = (weight / frame.decoded_len() as u64, &mut survey.weights);
            weights.all += weight;
            frame.for_each(|record| {
                let is_purgeable = tombstones.has_passed(record.timestamp, least_age);
                if is_purgeable {
                    survey.purge_end = record.offset + 1;
                }
                let key = record.key.unwrap_or_default();
                let size = RECORD_OVERHEAD
                    + key.len()
                    + record.value.map_or(0, <[u8]>::len)
                    + record.headers.0.len();
                let weight = size as u64 * weight_of_byte;
                survey.deletes += u64::from(record.value.is_none() && segment.is_some());
                match record.value {
                    Some(_) => {
                        (weights.puts, weights.put_count) = (weights.puts + weight, weights.put_count + 1)
                    }
                    None if is_purgeable => {}
                    None => weights.young_tombstones += weight,
                }
                sample.set(key, if is_purgeable && record.value.is_none() { 0 } else { weight });
                records += 1;
            })?;
            survey.bytes += frame.bytes.len() as u64;
            extra += frame_extra;
            if !head.has(ENDS_BATCH) {
                continue;
            }
            if !head.has(COMPACTED) && after.epoch != batch_start.epoch {
                epochs.push((batch_start.offset, after.epoch));
            }
            batch_start = after;
            if is_old {
                epochs.drain(..).for_each(|(offset, epoch)| survey.lineage.push(offset, epoch));
                (survey.end, survey.records, survey.extra_weight) = (after, records, extra);
                if (after.segment, after.byte) >= spared_from {
                    break;
                }
            }
        }
        survey.weights.live = sample.total();
        if keeps_history || survey.weights.young_tombstones > survey.weights.live / 4 {
            let window = settings.keep_history.unwrap_or_default().max(TOMBSTONE_LIFE).as_millis();
            survey.review_at =
                now.max(mark.end.timestamp).saturating_add(window.try_into().unwrap_or(i64::MAX));
        }
        Ok(survey)
    }

    /// Whether rewriting would free a third or more.
    pub(super) fn is_worthwhile(&self) -> bool {
        self.weights.live <= self.weights.all / 3 * 2
    }

    /// `forecast`, with what this survey has learnt. `futile_deletes` came before it, and made no rewrite worthwhile.
    pub(super) fn revise(&self, forecast: Forecast, futile_deletes: u64) -> Forecast {
        let Weights { all, live, puts, put_count, .. } = self.weights;
        // Deletes of small or absent rows must not set off survey after survey.
        let freed_by_each = all.saturating_sub(live).checked_div(futile_deletes).unwrap_or(u64::MAX);
        let row_weight = (puts / put_count.max(1)).min(freed_by_each) / PARTS;
        Forecast { row_weight, review_at: self.review_at, ..forecast }
    }
}

/// How long ago a segment, or else the compacted part, was last written. Its records are at least that old.
fn file_age(folder: &Folder, mark: &Mark, segment: Option<u64>) -> Duration {
    let base = || folder::numbered(&folder.dir, mark.generation, BASE);
    folder::age(&segment.map_or_else(base, |segment| folder.segment_path(segment))).unwrap_or_default()
}

/// The segment and byte at which the last `len` bytes start.
fn spared_from(folder: &Folder, mark: &Mark, mut len: u64) -> Result<(u64, u64)> {
    for (segment, segment_len) in folder.segments_of(mark)?.into_iter().rev() {
        if len <= segment_len {
            return Ok((segment, segment_len - len));
        }
        len -= segment_len;
    }
    Ok((0, 0))
}

/// Estimates the sum of each key's last size, to within a few percent of all sizes, in a fixed amount of memory.
///
/// A key is sampled with a chance in proportion to its size, so neither a hot key nor a huge value misleads it.
struct KeySample {
    /// A size from here up is always sampled, and a smaller one that is sampled counts as this.
    unit: u64,
    hasher: foldhash::quality::RandomState,
    sizes: HashMap<u64, u64>,
}

impl KeySample {
    const KEYS: u64 = 4096;

    fn new(all_bytes: u64) -> Self {
        Self { unit: all_bytes / Self::KEYS + 1, hasher: Default::default(), sizes: HashMap::default() }
    }

    #[inline]
    fn set(&mut self, key: &[u8], size: u64) {
        let hash = self.hasher.hash_one(key);
        if size > ((u128::from(hash) * u128::from(self.unit)) >> 64) as u64 {
            self.sizes.insert(hash, size.max(self.unit));
        } else {
            self.sizes.remove(&hash);
        }
    }

    fn total(&self) -> u64 {
        self.sizes.values().sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_is_near_the_exact_sum_whatever_the_skew() {
        let shapes: [fn(u64) -> (u64, u64); 4] = [
            |index| (index, 100),
            |index| (index % 1000, 100),
            |index| if index % 1000 == 0 { (0, 1 << 20) } else { (index, 20) },
            |index| (index % 30_000, if index < 30_000 { 5000 } else { 10 }),
        ];
        for shape in shapes {
            let writes = || (0..50_000).map(shape);
            let all_bytes = writes().map(|(_, size)| size).sum();
            let mut sample = KeySample::new(all_bytes);
            writes().for_each(|(key, size)| sample.set(&key.to_le_bytes(), size));
            let exact: u64 = writes().collect::<HashMap<_, _>>().values().sum();
            assert!(sample.total().abs_diff(exact) < all_bytes / 8, "{} against {exact}", sample.total());
            assert!(sample.sizes.len() < 2 * KeySample::KEYS as usize);
        }
    }
}
