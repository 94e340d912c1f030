//! Matches one batch of probe rows with the held rows, in rounds that each try one batch of pairs.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use keyfold_rows::{Column, RowError};
use keyfold_runtime::check_cancelled;
use keyfold_table::{Error, Result};

use super::held::HeldRows;
use super::index::END;
use super::keys::{KeyCoder, is_same};
use super::shape::{Alone, JoinShape, Joined, Picked};
use super::stored::{row_bytes, widest_row};
use crate::JoinKind;
use crate::operator::Sink;
use crate::operators::columnar::BATCH_ROWS;

/// A round ends once its pairs take so many bytes.
const ROUND_BYTES: usize = 1 << 20;

/// A batch of probe rows, and what they are matched with.
#[derive(Clone, Copy)]
pub(super) struct Probe<'a> {
    pub(super) shape: &'a JoinShape,
    pub(super) held: &'a HeldRows,
    pub(super) held_columns: &'a [Column<'a>],
    pub(super) columns: &'a [Column<'a>],
    pub(super) len: usize,
}

/// How far a batch has come. It borrows nothing, so it can wait for a later step.
#[derive(Default)]
pub(super) struct Matcher {
    /// The pairs of this round.
    probe_rows: Vec<usize>,
    held_rows: Vec<usize>,
    /// The probe rows that have more pairs to try, each with the next held row.
    waiting: VecDeque<(u32, u32)>,
    /// Whether each probe row has a match. It is empty if that does not matter.
    matched: Vec<bool>,
    /// Whether a round must count its bytes.
    is_wide: bool,
    /// The most pairs that a round tries for a row that needs only one match. It doubles with each round.
    stride: usize,
    words: Vec<u64>,
    passing: Vec<usize>,
}

impl Matcher {
    /// Looks up the rows of a new batch.
    pub(super) fn start(&mut self, probe: Probe<'_>) {
        let Probe { shape, held, columns, len, .. } = probe;
        held.coder.code(columns, &shape.nulls_match, 0..len, &mut self.words);
        held.index.find(&self.words, &mut self.probe_rows, &mut self.held_rows);
        self.matched.clear();
        match &held.piece {
            _ if shape.probe_alone == Alone::None => {}
            None => self.matched.resize(len, false),
            Some(piece) => {
                let is_set =
                    |number: usize| piece.matched[number / 64].load(Relaxed) >> (number % 64) & 1 == 1;
                self.matched.extend(probe.numbers().map(is_set));
            }
        }
        let is_first_enough = probe.needs_one_match() && probe.is_exact() && !shape.has_residual();
        let is_single_round = is_first_enough || held.index.is_unique();
        // Rows that are given at most once take no more than they did in their batch.
        let widest = held.rows.widest_row() + if is_single_round { 0 } else { widest_row(columns, len) };
        self.is_wide = !is_first_enough && widest * len.max(BATCH_ROWS) > ROUND_BYTES;
        self.stride = if probe.needs_one_match() { 1 } else { usize::MAX };
        if self.is_wide || !is_single_round {
            let firsts = self.probe_rows.drain(..).zip(self.held_rows.drain(..));
            self.waiting.extend(firsts.map(|(row, first)| (row as u32, first as u32)));
        }
    }

    /// Goes on while it has `credit`, of which each pair takes one. True if the batch is finished.
    pub(super) fn resume(&mut self, probe: Probe<'_>, credit: &mut isize, sink: Sink<'_>) -> Result<bool> {
        while !(self.waiting.is_empty() && self.probe_rows.is_empty()) {
            if *credit <= 0 {
                return Ok(false);
            }
            check_cancelled()?;
            let is_lookup = !self.probe_rows.is_empty();
            let bytes = if is_lookup { 0 } else { self.pair_up(probe) };
            *credit -= self.probe_rows.len().max(bytes / (ROUND_BYTES / BATCH_ROWS)) as isize;
            self.keep_matches(probe)?;
            self.note_matches(probe)?;
            if probe.shape.gives_pairs() {
                let pairs = self.pairs(probe);
                let is_whole = is_lookup && pairs.len == probe.len;
                let rows = if is_whole { Picked::All(probe.columns) } else { pairs.probe };
                probe.shape.give(Joined { probe: rows, ..pairs }, sink)?;
            }
            self.probe_rows.clear();
            self.held_rows.clear();
        }
        self.give_alone(probe, sink).map(|()| true)
    }

    /// Takes the pairs of a round from the chains of the waiting rows. Returns their bytes, if it counted them.
    fn pair_up(&mut self, probe: Probe<'_>) -> usize {
        let Probe { shape, held, .. } = probe;
        let (most, needs_one_match) = (probe.len.max(BATCH_ROWS), probe.needs_one_match());
        let skips_matched = shape.holds_left && !shape.gives_pairs();
        let stride = if needs_one_match { self.stride.min(most / self.waiting.len()) } else { most };
        self.stride = self.stride.saturating_mul(2);
        let mut bytes = 0;
        for _ in 0..self.waiting.len() {
            let room = most - self.probe_rows.len();
            let Some((row, mut next)) = self.waiting.pop_front_if(|_| room > 0 && bytes < ROUND_BYTES) else {
                break;
            };
            if needs_one_match && self.matched[row as usize] {
                continue;
            }
            for _ in 0..stride.min(room) {
                if skips_matched {
                    next = held.index.skip(next, &held.matched);
                }
                if next == END || bytes >= ROUND_BYTES {
                    break;
                }
                self.probe_rows.push(row as usize);
                self.held_rows.push(next as usize);
                if self.is_wide {
                    bytes +=
                        row_bytes(probe.columns, row as usize) + row_bytes(probe.held_columns, next as usize);
                }
                next = held.index.after(next);
            }
            if next != END {
                self.waiting.push_back((row, next));
            }
        }
        bytes
    }

    fn pairs<'a>(&'a self, probe: Probe<'a>) -> Joined<'a> {
        Joined {
            len: self.probe_rows.len(),
            held: Picked::Rows(probe.held_columns, &self.held_rows),
            probe: Picked::Rows(probe.columns, &self.probe_rows),
            marks: &[],
        }
    }

    /// Keeps the pairs that agree in their keys and pass the residual.
    fn keep_matches(&mut self, probe: Probe<'_>) -> Result<()> {
        let mut passing = std::mem::take(&mut self.passing);
        if !probe.is_exact() {
            passing.clear();
            passing.extend(0..self.probe_rows.len());
            for (&key, &held) in probe.columns.iter().zip(probe.held_columns).take(probe.shape.keys()) {
                passing.retain(|&pair| is_same(key, self.probe_rows[pair], held, self.held_rows[pair]));
            }
            self.keep(&passing);
        }
        if probe.shape.has_residual() && !self.probe_rows.is_empty() {
            probe.shape.test(self.pairs(probe), &mut passing)?;
            self.keep(&passing);
        }
        self.passing = passing;
        Ok(())
    }

    fn keep(&mut self, pairs: &[usize]) {
        for rows in [&mut self.probe_rows, &mut self.held_rows] {
            if pairs.len() < rows.len() {
                pairs.iter().enumerate().for_each(|(to, &from)| rows[to] = rows[from]);
                rows.truncate(pairs.len());
            }
        }
    }

    fn note_matches(&mut self, probe: Probe<'_>) -> Result<()> {
        let held = &probe.held.matched[..];
        if probe.shape.kind == JoinKind::Single {
            let second = if probe.shape.holds_left {
                self.held_rows.iter().position(|&row| held[row].swap(true, Relaxed))
            } else {
                self.probe_rows.iter().position(|&row| std::mem::replace(&mut self.matched[row], true))
            };
            return second.map_or(Ok(()), |pair| Err(self.second_match(probe, pair)));
        }
        if !held.is_empty() {
            // Reading first leaves the line in the caches of the other threads.
            let unmatched = self.held_rows.iter().map(|&row| &held[row]).filter(|flag| !flag.load(Relaxed));
            unmatched.for_each(|flag| flag.store(true, Relaxed));
        }
        if !self.matched.is_empty() {
            self.probe_rows.iter().for_each(|&row| self.matched[row] = true);
        }
        Ok(())
    }

    fn second_match(&self, probe: Probe<'_>, row: usize) -> Error {
        let mut left = self.pairs(probe);
        *(if probe.shape.holds_left { &mut left.probe } else { &mut left.held }) = Picked::Nulls;
        let message = "a subquery that is used as a value gave more than one row".into();
        probe.shape.row_error(&RowError { row, message }, left)
    }

    /// Gives the probe rows that are given alone, or leaves that to the last piece.
    fn give_alone(&mut self, probe: Probe<'_>, sink: Sink<'_>) -> Result<()> {
        if let Some(piece) = probe.held.piece.as_ref().filter(|piece| !piece.is_last) {
            for (number, _) in probe.numbers().zip(&self.matched).filter(|(_, matched)| **matched) {
                piece.matched[number / 64].fetch_or(1 << (number % 64), Relaxed);
            }
            return Ok(());
        }
        let (rows, mut len) = (&mut self.passing, 0);
        rows.resize(self.matched.len(), 0);
        for (row, &matched) in self.matched.iter().enumerate() {
            rows[len] = row;
            len += usize::from(probe.shape.probe_alone.includes(matched));
        }
        let rows = if len == probe.len {
            Picked::All(probe.columns)
        } else {
            Picked::Rows(probe.columns, &rows[..len])
        };
        probe.shape.give(Joined { len, held: Picked::Nulls, probe: rows, marks: &self.matched }, sink)
    }
}

impl Probe<'_> {
    fn is_exact(&self) -> bool {
        matches!(self.held.coder, KeyCoder::Packed { .. })
    }

    fn needs_one_match(&self) -> bool {
        !self.shape.holds_left && !self.shape.gives_pairs()
    }

    /// The number of each row within its partition, when that is held in pieces.
    fn numbers(&self) -> impl Iterator<Item = usize> {
        let Some(Column::Numbers { mantissas, .. }) = self.columns.last() else {
            unreachable!("the rows that probe a piece are numbered")
        };
        mantissas.iter().map(|&number| number as usize)
    }
}
