//! Each row, followed by its rank among the rows of its partition.
//!
//! It keeps every row in order, with the rank that it was last given. At the end of a step it numbers the rows again from
//! each place that changed, until it meets one whose rank stands. If only the first few ranks are wanted, the rows
//! beyond them have none, so that a change costs no more than those few.

use keyfold_index::{Direction, KeyRange};
use keyfold_rows::Value;
use keyfold_runtime::Budget;
use keyfold_table::Result;
use keyfold_view::{OrderTerm, RankFunction};

use crate::operator::{Emit, Input, Operator, Step, inconsistent};
use crate::row::{Row, put_cells, put_sort_key, take_cells};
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
    ranking: Ranking,
    /// Keys are a partition, terms, ties and a row. Values are [`Place`]s.
    rows: State,
}

#[derive(Clone, Copy, PartialEq)]
struct Place {
    /// Where the terms end in the key.
    terms_end: usize,
    row_start: usize,
    /// The row's number, if later ranks depend on that.
    number: i64,
    rank: i64,
}

impl Place {
    fn read(value: &[u8]) -> Result<Self> {
        let [terms_end, row_start, number, rank] = numbers(value)?;
        let rank = if rank == 1 { BEYOND } else { (rank - 1).max(UNRANKED) };
        Ok(Self { terms_end: terms_end as usize, row_start: row_start as usize, number, rank })
    }

    /// The commonest ranks take one byte.
    fn store(self, rows: &mut State, key: &[u8]) -> Result<()> {
        let rank = match self.rank {
            UNRANKED => 0,
            BEYOND => 1,
            rank => rank + 1,
        };
        rows.put_numbers(key, [self.terms_end as i64, self.row_start as i64, self.number, rank])
    }

    /// Gives or retracts its row, if that has a rank.
    fn emit(self, key: &[u8], weight: i64, emit: Emit<'_>) -> Result<()> {
        if matches!(self.rank, UNRANKED | BEYOND) {
            return Ok(());
        }
        let mut row: Row<'_> = take_cells(&key[self.row_start..])?;
        row.push(self.rank.into());
        emit(&row, weight)
    }
}

impl Rank {
    pub(crate) fn new(input: Input, ranking: Ranking, budget: &Budget) -> Self {
        Self { input, ranks: Ranks { ranking, rows: State::new(budget) }, budget: budget.clone() }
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
        let Ranking { partition, terms, ties, most, .. } = &self.ranking;
        key.clear();
        partition.iter().for_each(|&column| row[column].encode(key));
        let partition_len = key.len();
        put_sort_key(key, terms, row);
        let terms_end = key.len();
        put_sort_key(key, ties, row);
        let mut place = Place { terms_end, row_start: key.len(), number: 0, rank: UNRANKED };
        put_cells(key, row);
        if weight < 0 {
            place = Place::read(self.rows.get(key)?.ok_or_else(inconsistent)?)?;
            self.rows.remove(key)?;
            place.emit(key, -1, emit)?;
        } else {
            if most.is_some() && self.before(key, partition_len)?.is_some_and(|(_, it)| it.rank == BEYOND) {
                place.rank = BEYOND;
            }
            place.store(&mut self.rows, key)?;
        }
        Ok((place.rank != BEYOND).then_some(partition_len))
    }

    /// The row before `key` in its partition.
    fn before(&self, key: &[u8], partition_len: usize) -> Result<Option<(Vec<u8>, Place)>> {
        let found = self.rows.first(&KeyRange::new(&key[..partition_len], Some(key)), Direction::Reverse)?;
        found.map(|(key, value)| Ok((key, Place::read(&value)?))).transpose()
    }

    /// Numbers the rows from `start` on. It gives the key of the last that it looked at.
    fn renumber(
        &mut self,
        start: &[u8],
        partition_len: usize,
        step: &Step<'_>,
        emit: Emit<'_>,
    ) -> Result<Vec<u8>> {
        let none = Place { terms_end: 0, row_start: 0, number: 0, rank: 0 };
        let (mut last_key, mut last) = self.before(start, partition_len)?.unwrap_or((Vec::new(), none));
        let rest = KeyRange::prefix(&start[..partition_len]).intersect(&KeyRange::new(start, None));
        let mut cursor = self.rows.cursor(&rest, Direction::Forward);
        while cursor.advance()? {
            step.check_cancelled()?;
            let (key, old) = (cursor.key(), Place::read(cursor.value())?);
            let is_tied = last.rank != 0 && key[..old.terms_end] == last_key[..last.terms_end];
            let (number, rank) = match self.ranking.function {
                _ if last.rank == BEYOND => (0, BEYOND),
                RankFunction::RowNumber => (0, last.rank + 1),
                RankFunction::Rank => (last.number + 1, if is_tied { last.rank } else { last.number + 1 }),
                RankFunction::DenseRank => (0, last.rank + i64::from(!is_tied)),
            };
            last = match self.ranking.most.is_some_and(|most| rank as u64 > most) {
                true => Place { number: 0, rank: BEYOND, ..old },
                false => Place { number, rank, ..old },
            };
            key.clone_into(&mut last_key);
            if last == old {
                break;
            }
            last.store(&mut self.rows, key)?;
            if last.rank != old.rank {
                old.emit(key, -1, emit)?;
                last.emit(key, 1, emit)?;
            }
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
        (vec![&mut self.input], vec![&mut self.ranks.rows])
    }
}
