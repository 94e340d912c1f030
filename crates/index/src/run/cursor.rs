//! Walking a run, a restart's entries at a time.

use std::ops::Range;

use super::{Damage, Entry, RESTART_INTERVAL, Run};
use crate::key::Buffer;
use crate::{Direction, KeyRange, key};

/// The most bytes to ask for ahead of the walk.
const MAX_READ_AHEAD: usize = 4096;
/// How much a walk that reads once unmaps at a time.
const RELEASE_STEP: usize = 256 * 1024;

/// A place in a run. Its key is in a buffer that the caller keeps, and passes to every step.
pub(crate) struct RunWalk {
    pub run: Run,
    pub reads_once: bool,
    /// The last offset read, in units of [`RELEASE_STEP`].
    window: Option<usize>,
    range: KeyRange,
    direction: Direction,
    /// The section and restart that `ahead` was read from, once one has been sought.
    place: Option<(usize, usize)>,
    /// The checked entries of that restart.
    entries: Vec<Entry>,
    /// Those of `entries` that are still to visit.
    ahead: Range<usize>,
    finished: bool,
    /// How much of the restart's key the buffer starts with.
    shared: usize,
    value: Option<Range<usize>>,
}

impl RunWalk {
    pub(crate) fn new(run: Run, range: &KeyRange, direction: Direction) -> Self {
        let finished = !run.may_have(range);
        let (range, entries) = (range.clone(), Vec::with_capacity(RESTART_INTERVAL));
        Self {
            run,
            reads_once: false,
            window: None,
            range,
            direction,
            place: None,
            entries,
            ahead: 0..0,
            finished,
            shared: 0,
            value: None,
        }
    }

    #[inline(always)]
    pub(crate) fn advance(&mut self, key: &mut Buffer) -> Result<bool, Damage> {
        while self.ahead.is_empty() {
            if self.finished {
                return Ok(false);
            }
            self.read_restart()?;
        }
        let (entry, file) =
            (&self.entries[self.direction.take(&mut self.ahead)], self.run.blocks().unchecked());
        if entry.shared > self.shared {
            key.set_tail(0, &file[entry.restart_key..][..entry.shared]);
        }
        key.set_tail(entry.shared, &file[entry.suffix..entry.value]);
        // A restart shares nothing, but is all of its own key.
        self.shared = if entry.restart_key == entry.suffix { key.len() } else { entry.shared };
        self.value = (!entry.is_marker).then_some(entry.value..entry.end);
        Ok(true)
    }

    #[inline(always)]
    pub(crate) fn value(&self) -> Option<&[u8]> {
        self.value.clone().map(|value| &self.run.blocks().unchecked()[value])
    }

    /// The section and restart at which the walk begins.
    fn seek(&self) -> Result<(usize, usize), Damage> {
        let (run, sections) = (&self.run, self.run.sections());
        let key = match (self.direction, self.range.end()) {
            (Direction::Forward, _) => self.range.start(),
            (Direction::Reverse, Some(end)) => end,
            (Direction::Reverse, None) => {
                return Ok((sections.len() - 1, sections[sections.len() - 1].restarts - 1));
            }
        };
        let section = sections[1..].partition_point(|section| &section.first_key[..] < key);
        Ok((section, run.restarts_below(&sections[section], key)?.saturating_sub(1)))
    }

    fn step(&self, (section, restart): (usize, usize)) -> Option<(usize, usize)> {
        let sections = self.run.sections();
        match self.direction {
            Direction::Forward if restart + 1 < sections[section].restarts => Some((section, restart + 1)),
            Direction::Forward => (section + 1 < sections.len()).then_some((section + 1, 0)),
            Direction::Reverse if restart > 0 => Some((section, restart - 1)),
            Direction::Reverse => {
                section.checked_sub(1).map(|section| (section, sections[section].restarts - 1))
            }
        }
    }

    /// Fills `ahead` with what the next restart has of the range.
    #[inline(never)]
    fn read_restart(&mut self) -> Result<(), Damage> {
        let place = match self.place {
            None => Some(self.seek()?),
            Some(place) => self.step(place),
        };
        let Some((section, restart)) = place else {
            self.finished = true;
            return Ok(());
        };
        let (blocks, section) = (self.run.blocks(), &self.run.sections()[section]);
        let (start, end) =
            (section.restart_offset(blocks, restart)?, section.restart_offset(blocks, restart + 1)?);
        let forward = self.direction == Direction::Forward;
        let len = end.wrapping_sub(start).min(MAX_READ_AHEAD);
        self.run.prefetch(if forward { end } else { start.wrapping_sub(len) }, len);
        Entry::read_restart(blocks, start..end, &mut self.entries)?;
        if self.reads_once {
            let window = if forward { start } else { end } / RELEASE_STEP;
            let last = self.window.replace(window).unwrap_or(window);
            let passed = if forward { last..window } else { window + 1..last + 1 };
            self.run.release(passed.start * RELEASE_STEP..passed.end * RELEASE_STEP);
        }

        let (entries, file) = (&self.entries[..], blocks.unchecked());
        let is_below = |entry: &Entry, bound: &[u8]| {
            let (front, back) = bound.split_at(entry.shared.min(bound.len()));
            let order = key::compare(&file[entry.restart_key..][..entry.shared], front);
            order.then_with(|| key::compare(&file[entry.suffix..entry.value], back)).is_lt()
        };
        self.ahead = 0..entries.len();
        if let Some(end) = self.range.end().filter(|end| !is_below(&entries[entries.len() - 1], end)) {
            self.ahead.end = entries.partition_point(|entry| is_below(entry, end));
            self.finished |= forward;
        }
        let start = self.range.start();
        if !start.is_empty() && is_below(&entries[0], start) {
            self.ahead.start = entries.partition_point(|entry| is_below(entry, start));
            self.finished |= !forward;
        }
        (self.place, self.shared) = (place, 0);
        Ok(())
    }
}
