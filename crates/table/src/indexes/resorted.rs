//! Puts keys in an order that their source does not have.

use std::task::Poll;

use keyfold_index::{Direction, KeyRange};
use keyfold_rows::{Fields, Value};
use keyfold_runtime::Budget;
use keyfold_wire::Reader;

use super::key::put_values;
use super::sort::{Sort, Sorted};
use super::stream::{Advance, ITEMS_BETWEEN_PAUSES, Keys, Positions};
use crate::{Result, Rows};

/// Which keys are sorted together, and by what.
#[derive(Clone, Copy)]
pub(super) enum Ties {
    /// The input is in order by this many values. Each run of keys that have the same ones is sorted by key.
    InFirst(usize),
    /// The input is in no order, and all of it is sorted by position.
    All,
}

/// How a [`Resorted`] sorts.
pub(super) struct Ordering {
    pub(super) ties: Ties,
    pub(super) direction: Direction,
    /// The new positions that are wanted.
    pub(super) bounds: KeyRange,
    /// The most keys that will be taken.
    pub(super) limit: Option<u64>,
}

pub(super) struct Resorted<P> {
    input: P,
    ordering: Ordering,
    budget: Budget,
    /// Whether `input` stands on the first key of the next ties.
    is_input_ahead: bool,
    is_input_ended: bool,
    /// The values that the keys in `sort` share.
    shared: Vec<u8>,
    position: Vec<u8>,
    sort: Option<Sort>,
    sorted: Option<Sorted>,
    gathered: u32,
}

impl<P: Positions> Resorted<P> {
    pub(super) fn new(input: P, ordering: Ordering, budget: &Budget) -> Self {
        let (shared, position, sort, sorted) = Default::default();
        let (budget, is_input_ahead, is_input_ended) = (budget.clone(), false, false);
        Self {
            input,
            ordering,
            budget,
            is_input_ahead,
            is_input_ended,
            shared,
            position,
            sort,
            sorted,
            gathered: 0,
        }
    }

    /// Adds the input's key to the sort, unless it is the first of the next ties.
    fn gather(&mut self) -> Result<bool> {
        let (position, key) = (self.input.position(), self.input.key());
        let shared = match self.ordering.ties {
            Ties::InFirst(values) => first_values(position, values),
            Ties::All => &[],
        };
        if self.sort.is_none() {
            shared.clone_into(&mut self.shared);
        } else if *shared != *self.shared {
            return Ok(false);
        }
        let position = match self.ordering.ties {
            Ties::InFirst(_) => {
                shared.clone_into(&mut self.position);
                self.position.extend_from_slice(key);
                &self.position
            }
            Ties::All => position,
        };
        let Ordering { direction, limit, bounds, .. } = &self.ordering;
        let sort = self.sort.get_or_insert_with(|| Sort::new(&self.budget, *direction, *limit));
        if bounds.contains(position) {
            sort.push(position, key)?;
        }
        Ok(true)
    }
}

fn first_values(position: &[u8], count: usize) -> &[u8] {
    let mut reader = Reader::new(position);
    (0..count).for_each(|_| drop(Value::decode(&mut reader)));
    &position[..position.len() - reader.rest().len()]
}

impl<P: Positions> Keys for Resorted<P> {
    fn advance(&mut self) -> Result<Advance> {
        loop {
            if let Some(sorted) = &mut self.sorted
                && sorted.advance()?
            {
                return Ok(Advance::Found);
            }
            self.sorted = None;
            if self.is_input_ended {
                return Ok(Advance::Ended);
            }
            loop {
                match if std::mem::take(&mut self.is_input_ahead) {
                    Advance::Found
                } else {
                    self.input.advance()?
                } {
                    Advance::Found => self.is_input_ahead = !self.gather()?,
                    Advance::Paused => return Ok(Advance::Paused),
                    Advance::Ended => self.is_input_ended = true,
                }
                if self.is_input_ahead || self.is_input_ended {
                    break;
                }
                self.gathered = self.gathered.wrapping_add(1);
                if self.gathered.is_multiple_of(ITEMS_BETWEEN_PAUSES) {
                    return Ok(Advance::Paused);
                }
            }
            self.sorted = self.sort.take().map(Sort::finish).transpose()?;
        }
    }

    fn key(&self) -> &[u8] {
        self.sorted.as_ref().map_or(&[], Sorted::payload)
    }
}

/// The positions of any rows, in an order that no index has.
pub(super) struct Scanned {
    rows: Rows,
    fields: Fields,
    position: Vec<u8>,
    key_start: usize,
}

impl Scanned {
    pub(super) fn new(rows: Rows, order_by: &[String]) -> Self {
        Self { rows, fields: Fields::new(order_by), position: Vec::new(), key_start: 0 }
    }
}

impl Keys for Scanned {
    fn advance(&mut self) -> Result<Advance> {
        let Poll::Ready(row) = self.rows.next_row_or_pause()? else { return Ok(Advance::Paused) };
        let Some((key, value)) = row else { return Ok(Advance::Ended) };
        self.position.clear();
        put_values(&mut self.position, &self.fields, value);
        self.key_start = self.position.len();
        self.position.extend_from_slice(key);
        Ok(Advance::Found)
    }

    fn key(&self) -> &[u8] {
        &self.position[self.key_start..]
    }
}

impl Positions for Scanned {
    fn position(&self) -> &[u8] {
        &self.position
    }
}
