//! One thread's candidates for the first N rows.

use std::sync::Arc;

use keyfold_rows::Column;
use keyfold_runtime::{Reservation, Share};
use keyfold_table::Result;

use crate::OrderTerm;
use crate::cutoff::Cutoff;
use crate::execution::Execution;
use crate::operators::sorting::{Abbreviation, RowSorter, abbreviate, grant, put_key};
use crate::packed::pack_row;

/// So many more than N are gathered, at least, before the last are dropped.
const LEAST_SURPLUS: usize = 64;

/// It gathers up to twice N rows, keeps the first N, and from then on turns away any row that comes after those.
pub(super) struct FirstRows {
    count: usize,
    candidates: Vec<Candidate>,
    bytes: Vec<u8>,
    /// The abbreviation and key of a row that N rows come before or tie with.
    cutoff: Option<(Abbreviation, Vec<u8>)>,
    shared: Arc<Cutoff>,
    abbreviations: Vec<Abbreviation>,
    reservation: Reservation,
}

struct Candidate {
    abbreviation: Abbreviation,
    /// Its key and then its packed row.
    start: usize,
    key_end: usize,
    end: usize,
}

impl FirstRows {
    pub(super) fn new(count: usize, shared: Arc<Cutoff>, execution: &Execution) -> Self {
        let (candidates, bytes, cutoff, abbreviations) = Default::default();
        let reservation = execution.budget.reservation(Share::Queries);
        Self { count, candidates, bytes, cutoff, shared, abbreviations, reservation }
    }

    /// Takes the first `width` columns of so many `rows`. What it has no room for goes to `overflow`.
    pub(super) fn add(
        &mut self,
        terms: &[OrderTerm],
        columns: &[Column<'_>],
        rows: usize,
        width: usize,
        overflow: &mut RowSorter,
    ) -> Result<()> {
        let mut abbreviations = std::mem::take(&mut self.abbreviations);
        abbreviate(terms[0], columns, rows, &mut abbreviations);
        let mut bound = self.cutoff.as_ref().map_or(Abbreviation::LAST, |cutoff| cutoff.0);
        // Input that is in the reverse order beats any earlier cut-off, so the batch must give its own.
        if self.count <= rows / 4
            && abbreviations.iter().filter(|short| !short.is_after(bound)).count() > 4 * self.count
        {
            bound = bound.min(*abbreviations.clone().select_nth_unstable(self.count - 1).1);
        }
        self.shared.advance(bound);
        for (row, &abbreviation) in abbreviations.iter().enumerate() {
            if abbreviation.is_after(bound) {
                continue;
            }
            let start = self.bytes.len();
            put_key(terms, columns, row, &mut self.bytes);
            if self.cutoff.as_ref().is_some_and(|(_, key)| self.bytes[start..] >= key[..]) {
                self.bytes.truncate(start);
                continue;
            }
            let key_end = self.bytes.len();
            pack_row(&columns[..width], row, &mut self.bytes);
            self.candidates.push(Candidate { abbreviation, start, key_end, end: self.bytes.len() });
            if self.candidates.len().saturating_sub(self.count) >= self.count.max(LEAST_SURPLUS) {
                self.cut();
            }
        }
        self.abbreviations = abbreviations;
        let bytes = 2 * self.bytes.capacity() + self.candidates.capacity() * size_of::<Candidate>();
        if !grant(&mut self.reservation, bytes) {
            self.empty_into(overflow)?;
        }
        Ok(())
    }

    fn cut(&mut self) {
        let key = |candidate: &Candidate| &self.bytes[candidate.start..candidate.key_end];
        let (_, last, _) = self.candidates.select_nth_unstable_by_key(self.count - 1, key);
        self.cutoff = Some((last.abbreviation, key(last).to_vec()));
        self.shared.advance(last.abbreviation);
        self.candidates.truncate(self.count);
        let mut bytes = Vec::with_capacity(self.bytes.len());
        for Candidate { start, key_end, end, .. } in &mut self.candidates {
            let moved = bytes.len();
            bytes.extend_from_slice(&self.bytes[*start..*end]);
            (*start, *key_end, *end) = (moved, moved + *key_end - *start, bytes.len());
        }
        self.bytes = bytes;
    }

    /// The cut-off still holds afterwards.
    pub(super) fn empty_into(&mut self, sorter: &mut RowSorter) -> Result<()> {
        if self.candidates.len() > self.count {
            self.cut();
        }
        let bytes = std::mem::take(&mut self.bytes);
        self.reservation.resize(0);
        std::mem::take(&mut self.candidates)
            .into_iter()
            .try_for_each(|row| sorter.push(&bytes[row.start..row.key_end], &bytes[row.key_end..row.end]))
    }
}
