//! How far a stored view has read one of its tables, and which keys it must look at again.

use keyfold_index::{Direction, KeyRange};
use keyfold_log::Position;
use keyfold_runtime::Budget;
use keyfold_table::{Journal, JournalBatch, LiveTable, Result, Snapshot};
use keyfold_wire::{Reader, varint};

use crate::operator::TableInput;
use crate::state::State;

const TIME_LEN: usize = size_of::<i64>();

pub(super) struct Input {
    position: Position,
    /// See [`Snapshot::expired_until`].
    expired_until: Option<i64>,
    /// If rows can expire: each row's timestamp and key, and earlier timestamps of those that were written again.
    pub(super) by_time: State,
}

/// A table's journal, for a process that follows the view. It spares reading the log again, and wakes the view.
pub(super) struct Feed {
    pub(super) table: LiveTable,
    pub(super) journal: Journal,
}

impl Feed {
    /// The batches up to `snapshot`, after the position that they start at. `None` if the journal is of no more use.
    pub(super) fn take(&mut self, snapshot: &Snapshot) -> Option<(Position, Vec<JournalBatch>)> {
        let start = self.journal.position().clone();
        let batches = self.journal.take(Some(snapshot.position())).ok().flatten()?;
        self.table.has_taken(snapshot).then_some((start, batches))
    }
}

impl Input {
    pub(super) fn new(budget: &Budget) -> Self {
        Self { position: Position::default(), expired_until: None, by_time: State::new(budget) }
    }

    /// The input of a first step.
    pub(super) fn load(&mut self, snapshot: &Snapshot) -> Result<TableInput> {
        if snapshot.expired_until().is_some() {
            snapshot.for_each_timestamp(&keyfold_rows::Filter::all(), |key, timestamp| {
                self.note(key, timestamp)
            })?;
        }
        self.move_to(snapshot);
        Ok(TableInput::Snapshot(snapshot.clone()))
    }

    /// The input of a later step, or `None` if it cannot be told what has changed.
    pub(super) fn follow(
        &mut self,
        snapshot: &Snapshot,
        journaled: Option<&(Position, Vec<JournalBatch>)>,
    ) -> Result<Option<TableInput>> {
        let expired_until = snapshot.expired_until();
        if expired_until < self.expired_until || expired_until.is_some() != self.expired_until.is_some() {
            return Ok(None);
        }
        let mut keys = State::new(snapshot.budget());
        match journaled
            .filter(|(start, _)| self.position.covers(start) && snapshot.position().covers(&self.position))
        {
            Some((_, batches)) => {
                batches.iter().flat_map(JournalBatch::iter).try_for_each(|(key, _)| keys.put(key, &[]))?;
            }
            None if snapshot.keys_written_since(&self.position, |key| keys.put(key, &[]))? => {}
            None => return Ok(None),
        }
        if let Some(expired_until) = expired_until {
            self.take_expired(expired_until, &mut keys)?;
            let mut touched = keys.cursor(&KeyRange::all(), Direction::Forward);
            while touched.advance()? {
                if let Some(row) = snapshot.get(touched.key())? {
                    self.note(touched.key(), row.timestamp)?;
                }
            }
        }
        self.move_to(snapshot);
        Ok(Some(TableInput::Keys(snapshot.clone(), keys)))
    }

    pub(super) fn is_at(&self, snapshot: &Snapshot) -> bool {
        self.position.offsets == snapshot.position().offsets
    }

    fn move_to(&mut self, snapshot: &Snapshot) {
        (self.position, self.expired_until) = (snapshot.position().clone(), snapshot.expired_until());
    }

    fn note(&mut self, key: &[u8], timestamp: i64) -> Result<()> {
        self.by_time.put(&[&sortable(timestamp), key].concat(), &[])
    }

    fn take_expired(&mut self, until: i64, keys: &mut State) -> Result<()> {
        // Starting at the last horizon passes over no markers of the rows that expired before it.
        let [start, end] =
            [self.expired_until.unwrap_or(until), until].map(|time| sortable(time.saturating_add(1)));
        let mut due = self.by_time.cursor(&KeyRange::new(start, Some(&end)), Direction::Forward);
        while due.advance()? {
            keys.put(&due.key()[TIME_LEN..], &[])?;
            self.by_time.remove(due.key())?;
        }
        Ok(())
    }

    pub(super) fn save(&self, out: &mut Vec<u8>) {
        self.position.encode(out);
        varint::put_signed(out, self.expired_until.unwrap_or(i64::MIN));
    }

    pub(super) fn restore(&mut self, saved: &mut Reader<'_>) -> Result<()> {
        self.position = Position::decode(saved)?;
        self.expired_until = Some(saved.signed_varint()?).filter(|&time| time != i64::MIN);
        Ok(())
    }
}

fn sortable(timestamp: i64) -> [u8; TIME_LEN] {
    (timestamp ^ i64::MIN).to_be_bytes()
}
