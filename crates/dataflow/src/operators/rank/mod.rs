//! Each row, followed by its rank among the rows of its partition.
//!
//! It keeps every row in order, with the rank that it was last given. At the end of a step it numbers the rows again from
//! each place that changed, until it meets one whose rank stands. If only the first few ranks are wanted, the rows
//! beyond them have none, so that a change costs no more than those few.

mod key;

use keyfold_index::{Direction, KeyRange};
use keyfold_rows::Value;
use keyfold_runtime::Budget;
use keyfold_table::Result;
use keyfold_view::{OrderTerm, RankFunction};

use self::key::{Base, KeyLayout};
use crate::operator::{Emit, Input, Operator, Step, inconsistent};
use crate::row::Row;
use crate::state::{State, numbers};

/// The rank of a row that has come in this step.
const UNRANKED: i64 = 0;
/// That of a row past the last rank that is wanted. Only such rows follow it in its partition.
const BEYOND: i64 = i64::MAX;

/// The fields of [`Node::Rank`](keyfold_view::Node::Rank).
pub(crate) struct Ranking {
    pub(crate) function: RankFunction,
    pub(crate) partition: Vec<usize>,
    pub(crate) terms: Vec<OrderTerm>,
    pub(crate) ties: Vec<OrderTerm>,
    pub(crate) most: Option<u64>,
}

pub(crate) struct Rank {
    /// No two of its rows are alike.
    input: Input,
    ranks: Ranks,
    budget: Budget,
}

struct Ranks {
    function: RankFunction,
    most: Option<u64>,
    layout: KeyLayout,
    /// Values are [`Place`]s.
    rows: State,
    /// The [`Base`] of each partition.
    bases: State,
    /// For a partition that has had a row [`BEYOND`]: a key that all such rows reach, and no other.
    cutoffs: State,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Place {
    /// Where the terms end in the key.
    terms_end: usize,
    /// The row's number, if later ranks depend on that.
    number: i64,
    rank: i64,
}

impl Place {
    fn read(value: &[u8]) -> Result<Self> {
        let [terms_end, number, rank] = numbers(value)?;
        let rank = if rank == 1 { BEYOND } else { (rank - 1).max(UNRANKED) };
        Ok(Self { terms_end: terms_end as usize, number, rank })
    }

    /// The commonest ranks take one byte.
    fn store(self, rows: &mut State, key: &[u8]) -> Result<()> {
        let rank = match self.rank {
            UNRANKED => 0,
            BEYOND => 1,
            rank => rank + 1,
        };
        rows.put_numbers(key, [self.terms_end as i64, self.number, rank])
    }

    fn is_ranked(self) -> bool {
        !matches!(self.rank, UNRANKED | BEYOND)
    }
}

impl Rank {
    /// `width` is that of its input.
    pub(crate) fn new(input: Input, width: usize, ranking: Ranking, budget: &Budget) -> Self {
        let Ranking { function, partition, terms, ties, most } = ranking;
        let (layout, [rows, bases, cutoffs]) =
            (KeyLayout::new(partition, terms, ties, width), [budget; 3].map(State::new));
        Self { input, ranks: Ranks { function, most, layout, rows, bases, cutoffs }, budget: budget.clone() }
    }
}

impl Ranks {
    /// Adds or removes `row`, and puts its key in `key`. It gives the length of its partition there, if ranks may change.
    fn change(
        &mut self,
        row: &[Value<'_>],
        weight: i64,
        key: &mut Vec<u8>,
        emit: Emit<'_>,
    ) -> Result<Option<usize>> {
        key.clear();
        self.layout.put_partition(key, row);
        let partition_len = key.len();
        let new_base;
        let base = match self.bases.get(key)? {
            Some(base) => base,
            None => {
                new_base = Base::encode(row);
                self.bases.put(key, &new_base).map(|()| &new_base)?
            }
        };
        let mut place =
            Place { terms_end: self.layout.put_order(key, row, &Base::decode(base)?), ..Place::default() };
        if weight < 0 {
            place = Place::read(self.rows.get(key)?.ok_or_else(inconsistent)?)?;
            self.rows.remove(key)?;
            if place.is_ranked() {
                emit(&Row::from_iter(row.iter().map(Value::lend).chain([place.rank.into()])), -1)?;
            }
        } else {
            if self.cutoffs.get(&key[..partition_len])?.is_some_and(|cutoff| **key >= *cutoff) {
                place.rank = BEYOND;
            }
            place.store(&mut self.rows, key)?;
        }
        // With no rank wanted, nothing else would find that a partition is empty.
        Ok((place.rank != BEYOND || self.most == Some(0)).then_some(partition_len))
    }

    /// Numbers the rows from `start` on. It gives the key of the last that it looked at.
    fn renumber(
        &mut self,
        start: &[u8],
        partition_len: usize,
        step: &Step<'_>,
        emit: Emit<'_>,
    ) -> Result<Vec<u8>> {
        let partition = &start[..partition_len];
        let before = self.rows.first(&KeyRange::new(partition, Some(start)), Direction::Reverse)?;
        let before = before.map(|(key, value)| Place::read(&value).map(|place| (key, place))).transpose()?;
        let (mut last_key, mut last) = before.unwrap_or_default();
        let base = Base::decode(self.bases.get(partition)?.unwrap_or_default())?;
        let rest = KeyRange::prefix(partition).intersect(&KeyRange::new(start, None));
        let mut cursor = self.rows.cursor(&rest, Direction::Forward);
        while cursor.advance()? {
            step.check_cancelled()?;
            let (key, old) = (cursor.key(), Place::read(cursor.value())?);
            let is_tied = last.rank != 0 && key[..old.terms_end] == last_key[..last.terms_end];
            let (number, rank) = match self.function {
                _ if last.rank == BEYOND => (0, BEYOND),
                RankFunction::RowNumber => (0, last.rank + 1),
                RankFunction::Rank => (last.number + 1, if is_tied { last.rank } else { last.number + 1 }),
                RankFunction::DenseRank => (0, last.rank + i64::from(!is_tied)),
            };
            let is_beyond = self.most.is_some_and(|most| rank as u64 > most);
            if is_beyond && last.rank != BEYOND {
                self.cutoffs.put(partition, key)?;
            }
            last = if is_beyond {
                Place { number: 0, rank: BEYOND, ..old }
            } else {
                Place { number, rank, ..old }
            };
            key.clone_into(&mut last_key);
            if last == old {
                return Ok(last_key);
            }
            last.store(&mut self.rows, key)?;
            let mut changes =
                [(old, -1), (last, 1)].into_iter().filter(|(place, _)| place.is_ranked()).peekable();
            if last.rank != old.rank && changes.peek().is_some() {
                let mut row = self.layout.row(key, &base)?;
                for (place, weight) in changes {
                    row.push(place.rank.into());
                    emit(&row, weight)?;
                    row.pop();
                }
            }
        }
        drop(base);
        if last.rank != BEYOND && self.most.is_some() {
            self.cutoffs.remove(partition)?;
        }
        if last_key.is_empty() {
            self.bases.remove(partition)?;
        }
        Ok(last_key)
    }
}

impl Operator for Rank {
    fn step(&mut self, step: &Step<'_>, emit: Emit<'_>) -> Result<()> {
        let (mut changed, mut key) = (None, Vec::new());
        self.input.step(step, &mut |row, weight| {
            let Some(partition_len) = self.ranks.change(row, weight, &mut key, emit)? else { return Ok(()) };
            changed.get_or_insert_with(|| State::new(&self.budget)).put_numbers(&key, [partition_len as i64])
        })?;
        let Some(changed) = changed else { return Ok(()) };
        let (mut places, mut done) = (changed.cursor(&KeyRange::all(), Direction::Forward), None::<Vec<u8>>);
        while places.advance()? {
            if Some(places.key()) > done.as_deref() {
                let [partition_len] = numbers(places.value())?;
                done = Some(self.ranks.renumber(places.key(), partition_len as usize, step, emit)?);
            }
        }
        Ok(())
    }

    fn parts(&mut self) -> (Vec<&mut Input>, Vec<&mut State>) {
        let Ranks { rows, bases, cutoffs, .. } = &mut self.ranks;
        (vec![&mut self.input], vec![rows, bases, cutoffs])
    }
}
