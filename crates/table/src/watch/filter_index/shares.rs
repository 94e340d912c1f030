//! Turns the rows that a filter matches into its share of a batch.

use hashbrown::HashMap;
use keyfold_notify::ChangeKind;

use super::row_set::RowSet;
use crate::watch::{Change, Changes};

/// One change with no more bytes than this costs less to copy than to look up.
const SMALL_CHANGE: usize = 512;

/// Rows of a batch: where each chunk starts among the changes, and which of its rows.
pub(super) type Selection = Vec<(usize, RowSet)>;

/// The shares of one batch. Filters that match the same rows get the same bytes.
pub(super) struct Shares<'a> {
    batch: &'a Changes,
    /// How many old and new values the whole batch has.
    rows: usize,
    /// The changes that a selection counts among.
    changes: Vec<Change<'a>>,
    made: HashMap<(Selection, bool), Changes>,
}

impl<'a> Shares<'a> {
    pub(super) fn new(batch: &'a Changes, rows: usize, changes: Vec<Change<'a>>) -> Self {
        Self { batch, rows, changes, made: HashMap::new() }
    }

    /// What the batch is to a filter that matches these rows. A row that starts to match is an insert, and one that
    /// ceases to is a remove.
    pub(super) fn of(&mut self, matched: Selection, keys_only: bool) -> Changes {
        if !keys_only && matched.iter().map(|(_, rows)| rows.len()).sum::<usize>() == self.rows {
            return self.batch.clone();
        }
        let mut changes = seen(&self.changes, &matched, keys_only);
        if let (Some(only), None) = (changes.next(), changes.next())
            && only.key.len() + value_bytes(&only) <= SMALL_CHANGE
        {
            return Changes::from_iter([only]);
        }
        drop(changes);
        let share = self.made.entry((matched, keys_only));
        share.or_insert_with_key(|(matched, _)| seen(&self.changes, matched, keys_only).collect()).clone()
    }
}

fn seen<'a>(
    changes: &[Change<'a>],
    matched: &Selection,
    keys_only: bool,
) -> impl Iterator<Item = Change<'a>> {
    let seen = matched.iter().flat_map(move |(start, rows)| {
        rows.changes().filter_map(move |(index, before, after)| {
            Some(Change { kind: ChangeKind::between(before, after)?, ..changes[start + index] })
        })
    });
    seen.map(move |change| change.without_values_if(keys_only))
}

#[inline]
pub(super) fn value_bytes(change: &Change<'_>) -> usize {
    change.old.map_or(0, <[u8]>::len) + change.new.map_or(0, <[u8]>::len)
}
