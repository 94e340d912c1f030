//! The merging cursor.

use std::cmp::Ordering;

use crate::key::Buffer;
use crate::map::MapWalk;
use crate::pairs::PairsWalk;
use crate::run::{Damage, RunWalk};
use crate::{Direction, Entry, KeyRange, Map, Result, Row, Run, key};

enum Walk {
    Map(MapWalk),
    Run(RunWalk),
    Pairs(PairsWalk),
}

/// One sorted input of a merge. Its key is kept apart, so that comparing keys need not ask its kind.
struct MergeInput {
    key: Buffer,
    walk: Walk,
}

impl MergeInput {
    fn map(map: Map, range: &KeyRange, direction: Direction) -> Self {
        let mut key = Buffer::default();
        Self { walk: Walk::Map(MapWalk::new(map, range, direction, &mut key)), key }
    }

    fn run(run: Run, range: &KeyRange, direction: Direction) -> Self {
        Self { key: Buffer::default(), walk: Walk::Run(RunWalk::new(run, range, direction)) }
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<bool, Damage> {
        match &mut self.walk {
            Walk::Map(walk) => Ok(walk.advance(&mut self.key)),
            Walk::Run(walk) => walk.advance(&mut self.key),
            Walk::Pairs(walk) => Ok(walk.advance(&mut self.key)),
        }
    }

    #[inline(always)]
    fn key(&self) -> &[u8] {
        &self.key
    }

    #[inline(always)]
    fn value(&self) -> Option<&[u8]> {
        match &self.walk {
            Walk::Map(walk) => walk.value(),
            Walk::Run(walk) => walk.value(),
            Walk::Pairs(walk) => Some(walk.value()),
        }
    }
}

/// Lends the entries of several sorted sources, in order, with no allocation for each.
///
/// It owns what it reads, so it can outlive its maps and runs and move to another thread. Once
/// it has reported damage, it reports it at every later step.
pub struct Cursor {
    sources: Vec<MergeInput>,
    /// The sources that stand on an entry, in the reverse of the order in which they are due.
    queue: Vec<usize>,
    direction: Direction,
    /// Whether a key is shown from every source that has it, or from the first alone.
    repeats: bool,
    started: bool,
    damage: Option<(Run, Damage)>,
}

impl Run {
    /// A cursor over `range`.
    pub fn cursor(&self, range: &KeyRange, direction: Direction) -> Cursor {
        Cursor::newest(&[], std::slice::from_ref(self), range, direction)
    }

    /// The lowest key that has a value, and that value.
    pub fn first(&self) -> Result<Option<Row>> {
        self.cursor(&KeyRange::all(), Direction::Forward).into_first()
    }

    /// The highest key that has a value, and that value.
    pub fn last(&self) -> Result<Option<Row>> {
        self.cursor(&KeyRange::all(), Direction::Reverse).into_first()
    }
}

impl Cursor {
    /// Every entry of `runs`, ascending. A key that several have is shown for each, in the order
    /// of `runs`. They are [read once](Self::read_once).
    pub fn merge_all(runs: impl IntoIterator<Item = Run>) -> Self {
        Self::merge_all_with(runs, None)
    }

    pub(crate) fn merge_all_with(runs: impl IntoIterator<Item = Run>, last: Option<PairsWalk>) -> Self {
        let last = last.map(|pairs| MergeInput { key: Buffer::default(), walk: Walk::Pairs(pairs) });
        let source = |run| MergeInput::run(run, &KeyRange::all(), Direction::Forward);
        Self {
            repeats: true,
            ..Self::new(runs.into_iter().map(source).chain(last).collect(), Direction::Forward)
        }
        .read_once()
    }

    /// Keeps the process's resident memory small, by unmapping the pages of runs as it passes
    /// them. That suits a long walk of runs that nobody is about to read again.
    #[must_use]
    pub fn read_once(mut self) -> Self {
        for source in &mut self.sources {
            if let Walk::Run(walk) = &mut source.walk {
                walk.reads_once = true;
            }
        }
        self
    }

    /// Each key of `range` once, from the first of the maps or else of the runs that has it.
    pub(crate) fn newest(maps: &[Map], runs: &[Run], range: &KeyRange, direction: Direction) -> Self {
        let maps = maps.iter().map(|map| MergeInput::map(map.clone(), range, direction));
        let runs = runs.iter().map(|run| MergeInput::run(run.clone(), range, direction));
        Self::new(maps.chain(runs).collect(), direction)
    }

    fn new(sources: Vec<MergeInput>, direction: Direction) -> Self {
        let queue = Vec::with_capacity(sources.len());
        Self { sources, queue, direction, repeats: false, started: false, damage: None }
    }

    /// The next key that has a value, and that value.
    #[inline]
    pub fn next_row(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        while self.advance()? {
            if self.value().is_some() {
                return Ok(self.value().map(|value| (self.key(), value)));
            }
        }
        Ok(None)
    }

    /// The next key, and its value or `None` for a marker.
    #[inline]
    pub fn next_entry(&mut self) -> Result<Option<Entry<'_>>> {
        Ok(self.advance()?.then(|| (self.key(), self.value())))
    }

    /// Moves to the next entry, which may be a marker, and says whether there is one.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        match self.queue[..] {
            [only] => {
                if !self.step(only)? {
                    self.queue.clear();
                }
            }
            [.., due] => {
                self.queue.pop();
                self.requeue(due)?;
            }
            [] => self.start()?,
        }
        Ok(!self.queue.is_empty())
    }

    /// The key that [`advance`](Self::advance) moved to; empty if it found none.
    #[inline]
    pub fn key(&self) -> &[u8] {
        self.queue.last().map_or(&[], |&due| self.sources[due].key())
    }

    /// The value that [`advance`](Self::advance) moved to; `None` for a marker, or if it found none.
    #[inline(always)]
    pub fn value(&self) -> Option<&[u8]> {
        self.queue.last().and_then(|&due| self.sources[due].value())
    }

    pub(crate) fn into_first(mut self) -> Result<Option<Row>> {
        Ok(self.next_row()?.map(|(key, value)| (key.to_vec(), value.to_vec())))
    }

    #[cold]
    fn start(&mut self) -> Result<()> {
        if let Some((run, damage)) = &self.damage {
            return Err(run.error(*damage));
        }
        if std::mem::replace(&mut self.started, true) {
            return Ok(());
        }
        (0..self.sources.len()).try_for_each(|source| self.requeue(source))
    }

    #[inline(always)]
    fn step(&mut self, source: usize) -> Result<bool> {
        self.sources[source].advance().or_else(|damage| self.fail(source, damage))
    }

    #[cold]
    fn fail(&mut self, source: usize, damage: Damage) -> Result<bool> {
        if let Walk::Run(walk) = &self.sources[source].walk {
            self.damage = Some((walk.run.clone(), damage));
        }
        self.queue.clear();
        self.start().map(|()| false)
    }

    /// Advances a source that is not in the queue, and puts it in its place there.
    fn requeue(&mut self, mut source: usize) -> Result<()> {
        while self.step(source)? {
            match self.place_of(source) {
                Err(at) => {
                    self.queue.insert(at, source);
                    break;
                }
                // Of two sources on one key, the earlier stays and the later moves on.
                Ok(at) => (self.queue[at], source) = (self.queue[at].min(source), self.queue[at].max(source)),
            }
        }
        Ok(())
    }

    /// Where `source` belongs in the queue, or else which source there hides it or is hidden by it.
    #[inline(always)]
    fn place_of(&self, source: usize) -> Result<usize, usize> {
        let key = self.sources[source].key();
        let against = |&other: &usize| {
            let order = key::compare(key, self.sources[other].key());
            let order = if self.direction == Direction::Forward { order } else { order.reverse() };
            if self.repeats { order.then(source.cmp(&other)) } else { order }
        };
        // One source is usually much the largest, and is due again.
        let Some((due, rest)) = self.queue.split_last() else { return Err(0) };
        match against(due) {
            Ordering::Less => Err(self.queue.len()),
            Ordering::Equal => Ok(rest.len()),
            Ordering::Greater => rest.binary_search_by(against),
        }
    }
}
