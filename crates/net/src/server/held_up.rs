//! Which of a connection's requests wait for a table that is stuck.
//!
//! Writes to a healthy table do too, if they follow a commit on both. They count against the stuck table, so that they
//! take no room from other tables or other connections.

use std::sync::{Arc, Weak};

use keyfold_store::Effect;
use parking_lot::Mutex;

use super::health::Side;
use super::order::Ticket;
use super::pending_writes::WritePermit;
use super::served_table::ServedTable;

/// For each table whose requests wait, the table that is stuck.
pub(super) type Causes = foldhash::HashMap<Arc<str>, Arc<ServedTable>>;

/// The unfinished commits and snapshots, by their tables and whether they are commits.
#[derive(Default)]
pub(super) struct SharedRequests(foldhash::HashMap<(Vec<Arc<str>>, bool), Requests>);

#[derive(Default)]
struct Requests {
    weight: usize,
    permits: Vec<Weak<Mutex<WritePermit>>>,
}

fn key(tickets: &[Ticket]) -> Option<(Vec<Arc<str>>, bool)> {
    let is_commit = tickets[0].effect == Effect::Commit;
    (is_commit || tickets.len() > 1)
        .then(|| (tickets.iter().map(|ticket| Arc::clone(&ticket.table)).collect(), is_commit))
}

impl SharedRequests {
    pub(super) fn add(&mut self, tickets: &[Ticket], permit: Option<Weak<Mutex<WritePermit>>>) {
        let Some(key) = key(tickets) else { return };
        let Requests { weight, permits } = self.0.entry(key).or_default();
        *weight += tickets[0].weight;
        if permits.len() == permits.capacity() {
            permits.retain(|permit| permit.strong_count() > 0);
        }
        permits.extend(permit);
    }

    pub(super) fn finish(&mut self, tickets: &[Ticket]) {
        let Some(key) = key(tickets) else { return };
        let Some(requests) = self.0.get_mut(&key) else { return };
        requests.weight -= tickets[0].weight;
        if requests.weight == 0 {
            self.0.remove(&key);
        }
    }

    /// Adds the tables that share a commit with one whose writes are held up, and so on.
    pub(super) fn spread(&self, causes: &mut Causes) {
        let mut known = 0;
        while std::mem::replace(&mut known, causes.len()) < causes.len() {
            for (tables, _) in self.0.keys().filter(|(_, is_commit)| *is_commit) {
                let Some(cause) = cause_of_writes(tables, causes).cloned() else { continue };
                for table in tables {
                    causes.entry(Arc::clone(table)).or_insert_with(|| Arc::clone(&cause));
                }
            }
        }
    }

    /// Makes each commit that is held up count against the cause.
    pub(super) fn charge(&self, causes: &Causes) {
        for ((tables, _), requests) in &self.0 {
            let Some(cause) = cause_of_writes(tables, causes) else { continue };
            let permits = requests.permits.iter().filter_map(Weak::upgrade);
            permits.for_each(|permit| permit.lock().charge_to(&cause.pending_writes));
        }
    }

    /// How much the sum of the weights of the tables in `causes` counts more than once.
    pub(super) fn repeated_weight(&self, causes: &Causes) -> usize {
        let repeats =
            |tables: &[Arc<str>]| tables.iter().filter(|table| causes.contains_key(*table)).skip(1).count();
        self.0.iter().map(|((tables, _), requests)| repeats(tables) * requests.weight).sum()
    }
}

/// The stuck table for which writes to any of `tables` wait.
pub(super) fn cause_of_writes<'a>(tables: &[Arc<str>], causes: &'a Causes) -> Option<&'a Arc<ServedTable>> {
    tables
        .iter()
        .filter_map(|table| causes.get(table))
        .find(|cause| cause.health.wait(Side::Writes).is_some())
}
