//! Every kind of join.
//!
//! It keeps a copy of each input by its join keys, and takes the right's changes before the left's:
//! `Δ(L ⋈ R) = L ⋈ ΔR + ΔL ⋈ (R + ΔR)`. A row whose output depends on having a match is kept with a count of its matches.

use keyfold_index::{Direction, KeyRange};
use keyfold_rows::{Expr, Value};
use keyfold_runtime::Budget;
use keyfold_table::Result;
use keyfold_view::{JoinKey, JoinKind};
use keyfold_wire::Reader;

use crate::operator::{Emit, Input, Operator, Step, inconsistent, member_of};
use crate::row::{Row, failed, failure, test};
use crate::state::{FewEntries, State, numbers};

const LEFT: usize = 0;
const RIGHT: usize = 1;

pub(crate) struct Join {
    inputs: [Input; 2],
    matcher: Matcher,
}

struct Matcher {
    kind: JoinKind,
    nulls_match: Vec<bool>,
    sides: [Side; 2],
    residual: Expr,
    /// Places among the left's columns, the right's and the mark.
    output: Vec<usize>,
    /// The place of the member in each input.
    members: [Option<usize>; 2],
    few: FewEntries,
}

/// A row that comes or goes on one side, with its encoded join keys.
struct RowChange<'a> {
    side: usize,
    row: &'a [Value<'a>],
    weight: i64,
    keys: &'a [u8],
}

struct Side {
    /// The places of its keys, and then of its other columns.
    stored: Vec<usize>,
    /// Where its columns lie in a pair.
    start: usize,
    width: usize,
    /// Keys are the `stored` columns of a row. Values are how many such rows there are, and how many matches each has.
    rows: State,
}

impl Side {
    fn new(keys: Vec<usize>, start: usize, width: usize, budget: &Budget) -> Self {
        let others = Vec::from_iter((0..width).filter(|place| !keys.contains(place)));
        Self { stored: [keys, others].concat(), start, width, rows: State::new(budget) }
    }

    /// Puts a stored row in its place in `pair`.
    #[inline]
    fn read<'a>(&self, key: &'a [u8], pair: &mut Row<'a>) -> Result<()> {
        let mut reader = Reader::new(key);
        for place in &self.stored {
            pair[self.start + place] = Value::decode(&mut reader)?;
        }
        Ok(())
    }
}

impl Join {
    /// `widths` are those of its inputs, and `join.holds_left` means nothing here.
    pub(crate) fn new(
        inputs: [Input; 2],
        widths: [usize; 2],
        members: [Option<usize>; 2],
        join: keyfold_view::Join,
        budget: &Budget,
    ) -> Self {
        let keyfold_view::Join { kind, keys, residual, output, .. } = join;
        let places = |place: fn(&JoinKey) -> usize| keys.iter().map(place).collect();
        let sides = [
            Side::new(places(|key| key.left), 0, widths[LEFT], budget),
            Side::new(places(|key| key.right), widths[LEFT], widths[RIGHT], budget),
        ];
        let nulls_match = keys.iter().map(|key| key.nulls_match).collect();
        Self {
            inputs,
            matcher: Matcher {
                kind,
                nulls_match,
                sides,
                residual,
                output,
                members,
                few: FewEntries::default(),
            },
        }
    }
}

impl Operator for Join {
    fn step(&mut self, step: &Step<'_>, emit: Emit<'_>) -> Result<()> {
        let mut key = Vec::new();
        [RIGHT, LEFT].into_iter().try_for_each(|side| {
            self.inputs[side]
                .step(step, &mut |row, weight| self.matcher.change(side, row, weight, &mut key, step, emit))
        })?;
        // An idle query keeps no buffers.
        self.matcher.few = FewEntries::default();
        Ok(())
    }

    fn parts(&mut self) -> (Vec<&mut Input>, Vec<&mut State>) {
        (self.inputs.iter_mut().collect(), self.matcher.sides.iter_mut().map(|side| &mut side.rows).collect())
    }
}

impl Matcher {
    fn gives_pairs(&self) -> bool {
        matches!(self.kind, JoinKind::Inner | JoinKind::Left | JoinKind::Full)
    }

    fn counts_matches(&self, side: usize) -> bool {
        self.kind == JoinKind::Full || side == LEFT && self.kind != JoinKind::Inner
    }

    /// True if all that matters of a right row is that there is one. Its copies then count as one.
    fn tests_existence(&self) -> bool {
        matches!(self.kind, JoinKind::Semi | JoinKind::Anti | JoinKind::Mark)
    }

    /// A pair that has `row` on `side`, and nulls elsewhere.
    #[inline]
    fn padded<'a>(&self, side: usize, row: &'a [Value<'_>]) -> Row<'a> {
        let mut pair = Row::new();
        pair.resize(self.sides[side].start, Value::Null);
        pair.extend(row.iter().map(Value::lend));
        pair.resize(self.sides[LEFT].width + self.sides[RIGHT].width + 1, Value::Null);
        pair
    }

    #[inline]
    fn emit(&self, pair: &[Value<'_>], weight: i64, emit: Emit<'_>) -> Result<()> {
        emit(&Row::from_iter(self.output.iter().map(|&place| pair[place].lend())), weight)
    }

    fn change(
        &mut self,
        side: usize,
        row: &[Value<'_>],
        mut weight: i64,
        key: &mut Vec<u8>,
        step: &Step<'_>,
        emit: Emit<'_>,
    ) -> Result<()> {
        let (keys, others) = self.sides[side].stored.split_at(self.nulls_match.len());
        let is_failed = keys.iter().any(|&place| failure(&row[place]).is_some());
        if is_failed
            || keys.iter().zip(&self.nulls_match).any(|(&place, matches)| !matches && row[place].is_null())
        {
            if is_failed {
                step.count_errors(member_of(row, self.members[side]), weight);
            }
            return self.emit_alone(side, row, 0, weight, &[], emit);
        }
        key.clear();
        keys.iter().for_each(|&place| row[place].encode(key));
        let keys_len = key.len();
        others.iter().for_each(|&place| row[place].encode(key));

        let [before, old_matches] = self.sides[side].rows.get_numbers(key)?.unwrap_or_default();
        let after = before + weight;
        if after < 0 {
            return Err(inconsistent());
        }
        if side == RIGHT && self.tests_existence() {
            weight = after.min(1) - before.min(1);
        }
        // While it is matched, the state has only the copies of this row that are not changing.
        if after < before {
            self.store(side, key, [after, old_matches])?;
        }
        let matches =
            if weight == 0 { 0 } else { self.probe(side, row, weight, &key[..keys_len], step, emit)? };
        if after > before {
            self.store(side, key, [after, if self.counts_matches(side) { matches } else { 0 }])?;
        }
        self.emit_alone(side, row, matches, weight, &key[..keys_len], emit)
    }

    fn store(&mut self, side: usize, key: &[u8], counts: [i64; 2]) -> Result<()> {
        let rows = &mut self.sides[side].rows;
        if counts[0] == 0 { rows.remove(key) } else { rows.put_numbers(key, counts) }
    }

    /// Gives what a change of `row` does to the other side's rows, and counts those that it matches.
    fn probe(
        &mut self,
        side: usize,
        row: &[Value<'_>],
        weight: i64,
        keys: &[u8],
        step: &Step<'_>,
        emit: Emit<'_>,
    ) -> Result<i64> {
        let (other, mut matches) = (1 - side, 0);
        if self.sides[other].rows.is_empty() {
            return Ok(0);
        }
        let mut few = std::mem::take(&mut self.few);
        let (is_few, change) =
            (self.sides[other].rows.copy_few(keys, &mut few), RowChange { side, row, weight, keys });
        if is_few {
            for entry in few.iter() {
                matches += self.meet(&change, entry, step, emit)?;
            }
        } else {
            let mut cursor = self.sides[other].rows.cursor(&KeyRange::prefix(keys), Direction::Forward);
            while cursor.advance()? {
                matches += self.meet(&change, (cursor.key(), cursor.value()), step, emit)?;
            }
        }
        self.few = few;
        Ok(matches)
    }

    /// Gives what `change` does to one entry of the other side, and says how many matches that is.
    #[inline]
    fn meet(
        &mut self,
        change: &RowChange<'_>,
        (key, value): (&[u8], &[u8]),
        step: &Step<'_>,
        emit: Emit<'_>,
    ) -> Result<i64> {
        step.check_cancelled()?;
        let &RowChange { side, row, weight, keys } = change;
        let (other, mut pair) = (1 - side, self.padded(side, row));
        self.sides[other].read(key, &mut pair)?;
        let [stored_copies, before] = numbers(value)?;
        let copies = if other == RIGHT && self.tests_existence() { 1 } else { stored_copies };
        match test(&self.residual, &pair) {
            Some(true) => {}
            Some(false) => return Ok(0),
            None => {
                let member =
                    self.members[LEFT].or(self.members[RIGHT].map(|place| self.sides[RIGHT].start + place));
                step.count_errors(member_of(&pair, member), weight * copies);
                return Ok(0);
            }
        }
        if self.counts_matches(other) {
            self.recount(other, &pair, [before, before + weight], copies, keys, emit)?;
            self.store(other, key, [copies, before + weight])?;
        } else if self.gives_pairs() {
            self.emit(&pair, weight * copies, emit)?;
        }
        Ok(copies)
    }

    /// Gives what follows when the `copies` of a row on `side` of `pair` gain or lose the other row there as a match.
    fn recount(
        &self,
        side: usize,
        pair: &[Value<'_>],
        [before, after]: [i64; 2],
        copies: i64,
        keys: &[u8],
        emit: Emit<'_>,
    ) -> Result<()> {
        let Side { start, width, .. } = self.sides[side];
        let row = &pair[start..start + width];
        // Past this count, more matches change nothing but the pairs.
        let most = if self.kind == JoinKind::Single { 2 } else { 1 };
        let is_changed = before.min(most) != after.min(most);
        let is_sole = |count, others| self.kind == JoinKind::Single && count == 1 && others == 0;
        if is_sole(before, after) {
            self.emit(pair, -copies, emit)?;
        } else if is_changed {
            self.emit_alone(side, row, before, -copies, keys, emit)?;
        }
        if self.gives_pairs() {
            self.emit(pair, (after - before) * copies, emit)?;
        }
        if is_sole(after, before) {
            self.emit(pair, copies, emit)
        } else if is_changed {
            self.emit_alone(side, row, after, copies, keys, emit)
        } else {
            Ok(())
        }
    }

    /// Gives the output, beside its pairs, of a row that has so many `matches`.
    fn emit_alone(
        &self,
        side: usize,
        row: &[Value<'_>],
        matches: i64,
        weight: i64,
        keys: &[u8],
        emit: Emit<'_>,
    ) -> Result<()> {
        let is_given = match self.kind {
            _ if !self.counts_matches(side) => false,
            JoinKind::Semi => matches > 0,
            JoinKind::Single | JoinKind::Mark => true,
            _ => matches == 0,
        };
        if !is_given {
            return Ok(());
        }
        if self.kind == JoinKind::Single && matches == 1 {
            return self.emit_with_sole_match(row, weight, keys, emit);
        }
        let (mut pair, right) = (self.padded(side, row), &self.sides[RIGHT]);
        pair[right.start + right.width] = (matches > 0).into();
        if self.kind == JoinKind::Single && matches > 1 {
            pair[right.start..].fill(failed("a subquery that is used as a value gave more than one row"));
        }
        self.emit(&pair, weight, emit)
    }

    fn emit_with_sole_match(
        &self,
        left: &[Value<'_>],
        weight: i64,
        keys: &[u8],
        emit: Emit<'_>,
    ) -> Result<()> {
        let mut cursor = self.sides[RIGHT].rows.cursor(&KeyRange::prefix(keys), Direction::Forward);
        while cursor.advance()? {
            let mut pair = self.padded(LEFT, left);
            self.sides[RIGHT].read(cursor.key(), &mut pair)?;
            if test(&self.residual, &pair) == Some(true) {
                return self.emit(&pair, weight, emit);
            }
        }
        Err(inconsistent())
    }
}
