//! What a subscriber does: waits for commits, and builds a result from the events alone.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use keyfold::table::Changes;
use keyfold::{Subscription, Update};

/// A commit that takes longer is taken to be lost.
const PATIENCE: Duration = Duration::from_secs(60);

/// Waits for the first rows, or else for the next commit that changes any.
pub fn next_commit(events: &mut Subscription) -> Result<Vec<Changes>> {
    let mut parts = Vec::new();
    loop {
        match events.recv_update_timeout(PATIENCE)?.context("a live query sent no commit")? {
            Update::Changes(changes) => parts.push(changes),
            Update::Commit(_) if parts.is_empty() => {}
            Update::Ready(_) | Update::Commit(_) => return Ok(parts),
            Update::Reset => bail!("a live query was reset"),
        }
    }
}

/// A copy of a live query's result.
pub struct Replica {
    pub events: Subscription,
    rows: HashMap<Vec<u8>, Vec<u8>>,
}

impl Replica {
    /// Reads the first rows.
    pub fn new(events: Subscription) -> Result<Self> {
        let mut replica = Self { events, rows: HashMap::new() };
        replica.wait()?;
        Ok(replica)
    }

    /// Waits for a commit that changes it.
    pub fn wait(&mut self) -> Result<()> {
        next_commit(&mut self.events)?.iter().try_for_each(|changes| self.apply(changes))
    }

    /// Takes the events that have come, and returns true if any changed it.
    pub fn drain(&mut self) -> Result<bool> {
        let mut has_changed = false;
        while let Some(update) = self.events.try_recv_update()? {
            ensure!(!matches!(update, Update::Reset), "a live query was reset");
            if let Update::Changes(changes) = update {
                self.apply(&changes)?;
                has_changed = true;
            }
        }
        Ok(has_changed)
    }

    /// Its rows as JSON, in no order.
    pub fn rows(&self) -> impl Iterator<Item = &[u8]> {
        self.rows.values().map(Vec::as_slice)
    }

    /// Fails if an event's old row is not the one that it holds.
    pub fn apply(&mut self, changes: &Changes) -> Result<()> {
        for change in changes.iter() {
            let held = match change.new {
                Some(row) => self.rows.insert(change.key.into(), row.into()),
                None => self.rows.remove(change.key),
            };
            ensure!(held.as_deref() == change.old, "the old row of {} is wrong", change.key.escape_ascii());
        }
        Ok(())
    }
}
