//! How far a follower has read, and what that proves. No I/O: the driver brings surveys, offsets and the time.
//!
//! A position's `proof` is the time of its last proven catch-up: all that was committed before then has been
//! read. Any tombstone still unread is younger, so the broker keeps it until that time plus the topic's
//! `delete.retention.ms`.

use std::time::Duration;

use keyfold_log::{Position, Reset};

/// A shorter tombstone life is treated as this, since a follower renews its proof only at each survey. That is safe:
/// the broker needs two passes of its cleaner, 15 s apart by default, to remove a tombstone.
const LEAST_LIFE: Duration = Duration::from_secs(2);

/// The offsets that one partition holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub(crate) partition: u32,
    pub(crate) start: u64,
    /// Past every record, those of open transactions included.
    pub(crate) end: u64,
}

/// What the brokers said of the followed partitions.
#[derive(Clone, Debug)]
pub(crate) struct Survey {
    /// Just before they were asked, in milliseconds since 1970.
    pub(crate) asked_at: i64,
    pub(crate) spans: Vec<Span>,
    /// `None` if tombstones stay for ever.
    pub(crate) tombstone_life: Option<Duration>,
}

impl Survey {
    /// Why reading cannot go on from `position`, if it cannot.
    pub(crate) fn objection_to(&self, position: &Position, log_id: u128, partitions: u32) -> Option<Reset> {
        let any =
            |test: fn(u64, &Span) -> bool| self.spans.iter().any(|s| test(position.offset(s.partition), s));
        let past_partitions = position.offsets.iter().skip(partitions as usize).any(|&offset| offset > 0);
        if position.log_id != log_id || past_partitions || any(|offset, span| offset > span.end) {
            return Some(Reset::OtherHistory);
        }
        let too_old = outlives(position.proof as i64, self.asked_at, self.tombstone_life);
        let missed =
            any(|offset, span| offset < span.start) || too_old && any(|offset, span| offset < span.end);
        (missed && any(|offset, _| offset > 0)).then_some(Reset::MissedRecords)
    }
}

/// Whether a proof is older than `life`. One that far in the future also counts, since the clock must be wrong.
fn outlives(proven_at: i64, now: i64, life: Option<Duration>) -> bool {
    life.is_some_and(|life| u128::from(now.abs_diff(proven_at)) >= life.as_millis())
}

#[derive(Clone, Copy, Debug, Default)]
struct Partition {
    next: u64,
    /// Whether a record of it may have been read. Until then, no missing tombstone matters.
    touched: bool,
}

/// One reading of a topic, from its start or from a position.
#[derive(Debug)]
pub(crate) struct Progress {
    partitions: Vec<Partition>,
    proven_at: i64,
    /// The oldest survey whose ends have not been reached. Reaching them renews the proof.
    goal: Option<Survey>,
    /// The survey whose ends the caller waits for.
    asked: Option<Survey>,
    latest: Survey,
    /// Whether any goal has been reached. Until then all records count as one batch, since compaction may have
    /// removed the states in between.
    settled: bool,
}

impl Progress {
    /// Starts at `from`, to which `survey` has no objection, or else at the start of each partition.
    pub(crate) fn new(survey: Survey, from: Option<&Position>) -> Self {
        let from = from.filter(|from| survey.spans.iter().any(|span| from.offset(span.partition) > 0));
        let mut progress = Self {
            partitions: Vec::new(),
            proven_at: from.map_or(survey.asked_at, |from| from.proof as i64),
            goal: None,
            asked: Some(survey.clone()),
            latest: survey.clone(),
            settled: false,
        };
        progress.adopt(&survey);
        for span in &survey.spans {
            let offset = from.map_or(0, |from| from.offset(span.partition));
            progress.partitions[span.partition as usize] =
                Partition { next: offset.max(span.start), touched: offset > 0 };
        }
        progress
    }

    /// Takes in a newer survey, which may show added partitions. They are read from offset 0.
    pub(crate) fn adopt(&mut self, survey: &Survey) {
        let count = survey.spans.iter().map(|span| span.partition as usize + 1).max().unwrap_or(0);
        self.partitions.resize(count.max(self.partitions.len()), Partition::default());
        self.goal.get_or_insert_with(|| survey.clone());
        self.latest = survey.clone();
    }

    /// Has [`take_caught_up`](Self::take_caught_up) wait for the ends in the latest survey.
    pub(crate) fn ask(&mut self) {
        self.asked = Some(self.latest.clone());
    }

    /// Each followed partition, with the offset of its next record.
    pub(crate) fn places(&self) -> impl Iterator<Item = (u32, u64)> {
        self.latest.spans.iter().map(|span| (span.partition, self.partitions[span.partition as usize].next))
    }

    /// Those of the [`places`](Self::places) that the catch-up that was asked for waits on.
    pub(crate) fn awaited(&self) -> impl Iterator<Item = (u32, u64)> {
        self.asked.iter().flat_map(|asked| &asked.spans).filter_map(|span| {
            let next = self.partitions[span.partition as usize].next;
            (next < span.end).then_some((span.partition, next))
        })
    }

    /// Whether reading `partition` has yet to reach `offset`.
    pub(crate) fn is_before(&self, partition: u32, offset: u64) -> bool {
        self.partitions.get(partition as usize).is_some_and(|partition| partition.next < offset)
    }

    /// Whether tombstones that have not been read may be gone by `now`.
    pub(crate) fn is_overdue(&self, now: i64) -> bool {
        outlives(self.proven_at, now, self.latest.tombstone_life.map(|life| life.max(LEAST_LIFE)))
    }

    /// Notes that `partition` has no record for us before `offset`. Lateness alone loses nothing, but an
    /// `overdue` reader cannot tell that the offsets it skips held no tombstone.
    #[inline]
    pub(crate) fn skip_to(&mut self, partition: u32, offset: u64, overdue: bool) -> Result<(), Reset> {
        let Some(partition) = self.partitions.get_mut(partition as usize) else { return Ok(()) };
        if offset > partition.next {
            if overdue && partition.touched {
                return Err(Reset::MissedRecords);
            }
            partition.next = offset;
        }
        Ok(())
    }

    /// Notes a record, and says whether it is new.
    #[inline]
    pub(crate) fn read(&mut self, partition: u32, offset: u64, overdue: bool) -> Result<bool, Reset> {
        self.skip_to(partition, offset, overdue)?;
        let Some(partition) = self.partitions.get_mut(partition as usize).filter(|p| p.next == offset) else {
            return Ok(false);
        };
        *partition = Partition { next: offset + 1, touched: true };
        Ok(true)
    }

    /// Renews the proof by every survey whose ends have been reached, and says whether any ever was.
    pub(crate) fn settle(&mut self) -> bool {
        let surveys = [self.goal.as_ref(), self.asked.as_ref(), Some(&self.latest)];
        let reached = surveys.into_iter().flatten().filter(|survey| self.behind(survey) == 0);
        if let Some(asked_at) = reached.map(|survey| survey.asked_at).max() {
            (self.proven_at, self.settled, self.goal) = (asked_at, true, None);
        }
        self.settled
    }

    /// Whether the catch-up that was asked for is proven. It says so once.
    pub(crate) fn take_caught_up(&mut self) -> bool {
        let reached = self.asked.as_ref().is_some_and(|asked| self.behind(asked) == 0);
        self.asked.take_if(|_| reached).is_some()
    }

    /// Whether readers of `published` should hear of a newer position. A quiet topic's is renewed well
    /// before it grows too old to resume.
    pub(crate) fn has_left(&self, published: &Position) -> bool {
        let renewal = self.latest.tombstone_life.map(|life| life.max(LEAST_LIFE) / 16);
        self.places().any(|(partition, next)| published.offset(partition) != next)
            || outlives(published.proof as i64, self.proven_at, renewal)
    }

    pub(crate) fn position(&self, log_id: u128) -> Position {
        let offsets = self.partitions.iter().map(|partition| partition.next).collect();
        Position { log_id, offsets, proof: self.proven_at as u64 }
    }

    pub(crate) fn lag(&self) -> u64 {
        self.behind(&self.latest)
    }

    /// Each followed partition, with the offset of its next record and how far that is behind its known end.
    pub(crate) fn lags(&self) -> impl Iterator<Item = (u32, u64, u64)> {
        let ends = self.latest.spans.iter().map(|span| span.end);
        self.places().zip(ends).map(|((partition, next), end)| (partition, next, end.saturating_sub(next)))
    }

    fn behind(&self, survey: &Survey) -> u64 {
        survey.spans.iter().map(|s| s.end.saturating_sub(self.partitions[s.partition as usize].next)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIFE: i64 = 60_000;

    fn survey(asked_at: i64, spans: &[(u64, u64)]) -> Survey {
        let spans = (0..).zip(spans).map(|(partition, &(start, end))| Span { partition, start, end });
        Survey { asked_at, spans: spans.collect(), tombstone_life: Some(Duration::from_millis(LIFE as u64)) }
    }

    fn at(offsets: &[u64]) -> Position {
        Position { log_id: 7, offsets: offsets.into(), proof: 0 }
    }

    #[test]
    fn resuming_inside_a_thinned_batch_skips_what_was_read() {
        let mut progress = Progress::new(survey(0, &[(0, 41)]), Some(&at(&[2])));
        assert_eq!(
            [0, 1, 40].map(|offset| progress.read(0, offset, false)),
            [Ok(false), Ok(false), Ok(true)]
        );
        assert!(progress.take_caught_up() && !progress.take_caught_up());
    }

    #[test]
    fn an_empty_batch_is_not_the_end() {
        let mut progress = Progress::new(survey(0, &[(0, 11)]), None);
        progress.read(0, 0, false).unwrap();
        progress.skip_to(0, 10, false).unwrap();
        assert!(!progress.settle() && !progress.take_caught_up());
        progress.read(0, 10, false).unwrap();
        assert!(progress.settle() && progress.take_caught_up());
    }

    #[test]
    fn a_busy_topic_settles_at_the_ends_that_it_had_when_asked() {
        let mut progress = Progress::new(survey(5, &[(0, 1)]), None);
        progress.adopt(&survey(9, &[(0, 8), (0, 2)]));
        progress.read(0, 0, false).unwrap();
        assert!(progress.settle() && progress.take_caught_up());
        assert_eq!((progress.position(7), progress.lag()), (Position { proof: 5, ..at(&[1, 0]) }, 9));
    }

    #[test]
    fn a_late_reader_starts_again_only_if_it_skips_an_offset() {
        let mut progress = Progress::new(survey(0, &[(0, 9)]), None);
        assert!(!progress.is_overdue(LIFE - 1) && progress.is_overdue(LIFE));
        let read = [3, 4, 6].map(|offset| progress.read(0, offset, true));
        assert_eq!(read, [Ok(true), Ok(true), Err(Reset::MissedRecords)]);
    }

    #[test]
    fn judges_a_position_by_its_history_offsets_and_age() {
        let (other, missed) = (Some(Reset::OtherHistory), Some(Reset::MissedRecords));
        for (position, now, span, objection) in [
            (at(&[5]), LIFE - 1, (0, 9), None),
            (at(&[5]), LIFE, (0, 9), missed),
            (at(&[5]), -LIFE, (0, 9), missed),
            (at(&[9]), LIFE, (0, 9), None),
            (at(&[]), LIFE, (3, 9), None),
            (at(&[5]), 0, (6, 9), missed),
            (at(&[10]), 0, (0, 9), other),
            (at(&[5, 1]), 0, (0, 9), other),
            (Position { log_id: 8, ..at(&[5]) }, 0, (0, 9), other),
        ] {
            assert_eq!(
                survey(now, &[span]).objection_to(&position, 7, 1),
                objection,
                "{position:?} at {now}"
            );
        }
    }

    #[test]
    fn a_quiet_position_is_renewed_before_it_expires() {
        let mut progress = Progress::new(survey(0, &[(0, 5)]), Some(&at(&[5])));
        for (now, renewed) in [(1_000, false), (LIFE / 2, true)] {
            progress.adopt(&survey(now, &[(0, 5)]));
            progress.settle();
            assert_eq!(progress.has_left(&at(&[5])), renewed);
        }
    }
}
