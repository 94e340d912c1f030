//! A slice of the rows in some order.
//!
//! It keeps every row in that order, and a pointer to each end of the slice. A change moves each by at most one row.

use std::ops::Range;

use foldhash::HashMap;
use keyfold_index::{Direction, KeyRange};
use keyfold_runtime::Budget;
use keyfold_table::Result;
use keyfold_view::OrderTerm;
use keyfold_wire::{Reader, varint};
use smallvec::SmallVec;

use crate::operator::{Emit, Input, MemberId, Operator, Step, inconsistent, member_of};
use crate::row::{put_cells, put_sort_key, take_cells};
use crate::state::{State, after, numbers};

pub(crate) struct Limit {
    /// No two of its rows are alike.
    input: Input,
    terms: Vec<OrderTerm>,
    slice: Range<u64>,
    /// The place of the member, each of whom has a slice.
    member: Option<usize>,
    /// Keys are a member, a sort key and a row. Values say where the row starts.
    rows: State,
    /// For each member that has rows, the two whose difference is its slice.
    prefixes: HashMap<Option<MemberId>, [Prefix; 2]>,
}

/// The first so many rows.
struct Prefix {
    most: u64,
    len: u64,
    /// The key of its last row, while it is full.
    last: Vec<u8>,
}

/// A key of [`Limit::rows`], and where the row starts in it.
type Entry = (Vec<u8>, usize);

impl Limit {
    pub(crate) fn new(
        input: Input,
        member: Option<usize>,
        terms: Vec<OrderTerm>,
        slice: Range<u64>,
        budget: &Budget,
    ) -> Self {
        Self { input, terms, slice, member, rows: State::new(budget), prefixes: HashMap::default() }
    }
}

impl Prefix {
    /// The two whose difference is `slice`, with no rows.
    fn pair(slice: &Range<u64>) -> [Self; 2] {
        [slice.start, slice.end].map(|most| Self { most, len: 0, last: Vec::new() })
    }

    /// Takes note that `key` has been added to `rows` or removed, among those in `all`. `None` if it was not in the prefix. Otherwise it gives
    /// the row, if any, that has left to make room or has come in to fill it.
    fn change(
        &mut self,
        rows: &State,
        all: &KeyRange,
        key: &[u8],
        is_added: bool,
    ) -> Result<Option<Option<Entry>>> {
        let last_of = |range: &KeyRange| rows.first(range, Direction::Reverse)?.ok_or_else(inconsistent);
        if self.len < self.most {
            self.len = if is_added { self.len + 1 } else { self.len - 1 };
            if self.len == self.most {
                self.last = last_of(all)?.0;
            }
            return Ok(Some(None));
        }
        if self.most == 0 || *key > *self.last {
            return Ok(None);
        }
        if is_added {
            let [start] = rows.get_numbers(&self.last)?.ok_or_else(inconsistent)?;
            let previous = last_of(&KeyRange::new(all.start(), Some(&self.last)))?.0;
            return Ok(Some(Some((std::mem::replace(&mut self.last, previous), start as usize))));
        }
        let Some((next, value)) =
            rows.first(&KeyRange::new(after(&self.last), all.end()), Direction::Forward)?
        else {
            self.len -= 1;
            return Ok(Some(None));
        };
        self.last.clone_from(&next);
        Ok(Some(Some((next, numbers::<1>(&value)?[0] as usize))))
    }
}

impl Operator for Limit {
    fn step(&mut self, step: &Step<'_>, emit: Emit<'_>) -> Result<()> {
        let Self { input, terms, slice, member, rows, prefixes: by_member } = self;
        let mut key = Vec::new();
        input.step(step, &mut |row, weight| {
            key.clear();
            member.iter().for_each(|&place| row[place].encode(&mut key));
            let (all, member) = (KeyRange::prefix(&key), member_of(row, *member));
            let prefixes = by_member.entry(member).or_insert_with(|| Prefix::pair(slice));
            put_sort_key(&mut key, terms, row);
            let start = key.len();
            put_cells(&mut key, row);
            if weight > 0 { rows.put_numbers(&key, [start as i64]) } else { rows.remove(&key) }?;
            let (mut own_weight, mut others) = (0, SmallVec::<[(i64, Entry); 2]>::new());
            for (prefix, sign) in prefixes.iter_mut().zip([-1, 1]) {
                if let Some(other) = prefix.change(rows, &all, &key, weight > 0)? {
                    own_weight += sign * weight;
                    others.extend(other.map(|other| (-sign * weight, other)));
                }
            }
            if prefixes[1].len == 0 {
                by_member.remove(&member);
            }
            // An empty slice has the same row at both its ends.
            if let [(_, first), (_, second)] = &others[..]
                && first == second
            {
                return Ok(());
            }
            for sign in [-1, 1] {
                if own_weight == sign {
                    emit(row, sign)?;
                }
                for (_, (key, start)) in others.iter().filter(|(weight, _)| *weight == sign) {
                    emit(&take_cells(&key[*start..])?, sign)?;
                }
            }
            Ok(())
        })
    }

    fn parts(&mut self) -> (Vec<&mut Input>, Vec<&mut State>) {
        (vec![&mut self.input], vec![&mut self.rows])
    }

    /// A dataflow that has members is never saved.
    fn save(&self, out: &mut Vec<u8>) {
        let empty = Prefix::pair(&self.slice);
        for Prefix { len, last, .. } in self.prefixes.get(&None).unwrap_or(&empty) {
            varint::put(out, *len);
            varint::put_bytes(out, last);
        }
    }

    fn restore(&mut self, saved: &mut Reader<'_>) -> Result<()> {
        for Prefix { len, last, .. } in self.prefixes.entry(None).or_insert(Prefix::pair(&self.slice)) {
            (*len, *last) = (saved.varint()?, saved.bytes()?.into());
        }
        Ok(())
    }
}
