//! Changes that are worked out from versions as a subscriber pulls them, and so need no queue.

use std::cmp::Ordering;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use keyfold_rows::Filter;
use keyfold_runtime::{Budget, Reservation, Share};

use super::{Change, Changes, ChangesBuilder, Version};
use crate::{Result, Rows};

/// A chunk ends at this many bytes, or after this long, so that one poll is short.
const CHUNK_BYTES: usize = 64 << 10;
const CHUNK_TIME: Duration = Duration::from_millis(1);
/// The clock is read after this many steps.
const STEPS_BETWEEN_CHECKS: usize = 32;

/// Gives changes a step at a time.
pub(super) trait Steps: Send {
    /// Looks at one key, and says whether there may be another. It is pending after a long stretch of keys
    /// that hold no row.
    fn step(&mut self, filter: &Filter, emit: &mut dyn FnMut(Change<'_>)) -> Result<Poll<bool>>;

    /// As [`Version::cost`], for what it holds beside the version that it leads to.
    fn cost(&self) -> (usize, u64) {
        (0, 0)
    }
}

/// The changes that bring a subscriber to `version`.
pub(super) struct Backfill {
    pub(super) version: Arc<dyn Version>,
    /// `None` once they have run out.
    steps: Option<Box<dyn Steps>>,
}

impl Backfill {
    pub(super) fn new(version: Arc<dyn Version>, steps: impl Steps + 'static) -> Self {
        Self { version, steps: Some(Box::new(steps)) }
    }

    /// For a subscriber that holds nothing.
    pub(super) fn listing(version: Arc<dyn Version>, filter: &Filter) -> Result<Self> {
        let rows = version.rows(filter)?;
        Ok(Self::new(version, Listing(rows)))
    }

    /// For a subscriber that holds `held`.
    pub(super) fn difference(
        held: Arc<dyn Version>,
        version: Arc<dyn Version>,
        filter: &Filter,
        budget: &Budget,
    ) -> Result<Self> {
        let peek = |version: &dyn Version| version.rows_by_key(filter).map(|rows| Peeked::new(rows, budget));
        let (old, new) = (peek(&*held)?, peek(&*version)?);
        Ok(Self::new(version, Difference { old, new, held }))
    }

    /// As [`Version::cost`], for all that it holds.
    pub(super) fn cost(&self) -> (usize, u64) {
        self.version.cost().max(self.steps.as_ref().map_or((0, 0), |steps| steps.cost()))
    }

    pub(super) fn is_done(&self) -> bool {
        self.steps.is_none()
    }

    /// Some more changes, or none if this stretch of keys had none.
    pub(super) fn next_chunk(&mut self, filter: &Filter, keys_only: bool) -> Result<Changes> {
        let mut chunk = ChangesBuilder::default();
        let start = Instant::now();
        for taken in 1.. {
            let Some(steps) = self.steps.as_mut().filter(|_| chunk.byte_len() < CHUNK_BYTES) else { break };
            match steps.step(filter, &mut |change| chunk.push(change.without_values_if(keys_only)))? {
                Poll::Ready(false) => self.steps = None,
                Poll::Ready(true) if taken % STEPS_BETWEEN_CHECKS != 0 => {}
                _ if start.elapsed() >= CHUNK_TIME => break,
                _ => {}
            }
        }
        Ok(chunk.finish())
    }
}

struct Listing(Rows);

impl Steps for Listing {
    fn step(&mut self, filter: &Filter, emit: &mut dyn FnMut(Change<'_>)) -> Result<Poll<bool>> {
        let Poll::Ready(row) = self.0.next_row_or_pause()? else { return Ok(Poll::Pending) };
        let Some((key, value)) = row else { return Ok(Poll::Ready(false)) };
        if filter.matches(key, value) {
            emit(Change::insert(key, value));
        }
        Ok(Poll::Ready(true))
    }
}

/// All that happened between two versions, merged per key.
struct Difference {
    old: Peeked,
    new: Peeked,
    held: Arc<dyn Version>,
}

impl Steps for Difference {
    fn step(&mut self, filter: &Filter, emit: &mut dyn FnMut(Change<'_>)) -> Result<Poll<bool>> {
        if !self.old.refill()? || !self.new.refill()? {
            return Ok(Poll::Pending);
        }
        let order = match (self.old.has_row, self.new.has_row) {
            (true, true) => self.old.key.cmp(&self.new.key),
            (true, false) => Ordering::Less,
            (false, true) => Ordering::Greater,
            (false, false) => return Ok(Poll::Ready(false)),
        };
        let key = if order.is_le() { &self.old.key } else { &self.new.key };
        let (old, new) =
            (order.is_le().then_some(&*self.old.value), order.is_ge().then_some(&*self.new.value));
        let matches = |value: &&[u8]| filter.matches(key, value);
        if old != new
            && let Some(change) = Change::between(key, old.filter(matches), new.filter(matches))
        {
            emit(change);
        }
        (self.old.is_used, self.new.is_used) = (order.is_le(), order.is_ge());
        Ok(Poll::Ready(true))
    }

    fn cost(&self) -> (usize, u64) {
        self.held.cost()
    }
}

/// Rows, with a copy of the next.
struct Peeked {
    rows: Rows,
    /// Whether the copy has been dealt with, and the next row is wanted.
    is_used: bool,
    has_row: bool,
    key: Vec<u8>,
    value: Vec<u8>,
    /// For a value that is larger than a chunk.
    memory: Reservation,
}

impl Peeked {
    fn new(rows: Rows, budget: &Budget) -> Self {
        let memory = budget.reservation(Share::Readers);
        Self { rows, is_used: true, has_row: false, key: Vec::new(), value: Vec::new(), memory }
    }

    /// Moves on if the copy is used. Returns false if the rows paused first.
    fn refill(&mut self) -> Result<bool> {
        if self.is_used {
            let Poll::Ready(row) = self.rows.next_row_or_pause()? else { return Ok(false) };
            (self.is_used, self.has_row) = (false, row.is_some());
            if let Some((key, value)) = row {
                if value.len().max(self.value.len()) > CHUNK_BYTES {
                    self.value = Vec::new();
                    let large = if value.len() > CHUNK_BYTES { value.len() } else { 0 };
                    self.memory.try_resize(large, "merging the subscriber's changes")?;
                }
                key.clone_into(&mut self.key);
                value.clone_into(&mut self.value);
            }
        }
        Ok(true)
    }
}
