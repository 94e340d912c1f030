//! Every kind of join.
//!
//! It keeps a copy of each input by its join keys, and takes the right's changes before the left's:
//! `Δ(L ⋈ R) = L ⋈ ΔR + ΔL ⋈ (R + ΔR)`. A row whose output depends on having a match is kept with a count of its matches.

mod pending;

use keyfold_index::{Direction, KeyRange};
use keyfold_rows::{Expr, Value};
use keyfold_runtime::Budget;
use keyfold_table::Result;
use keyfold_view::{JoinKey, JoinKind};
use keyfold_wire::Reader;

use self::pending::{PendingRows, SideChange};
use crate::operator::{Emit, Input, Operator, Step, inconsistent, member_of};
use crate::row::{Row, failed, failure, test};
use crate::state::{FewEntries, State, numbers};

const LEFT: usize = 0;
const RIGHT: usize = 1;
const ONE_UNMATCHED: [i64; 2] = [1, 0];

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
}

/// The other side's rows that have some join keys, which are used again for as long as those keys repeat.
#[derive(Default)]
struct Partners {
    few: FewEntries,
    /// Whether `few` has them all, once they have been looked for.
    are_few: Option<bool>,
}

struct Side {
    /// The places of its keys, and then of its other columns.
    stored: Vec<usize>,
    /// Where its columns lie in a pair.
    start: usize,
    width: usize,
    /// Keys are the `stored` columns of a row. Values are its [`counts`].
    rows: State,
}

/// How many copies of a row there are, and how many matches each has. The commonest pair takes no room.
#[inline]
fn counts(stored: &[u8]) -> Result<[i64; 2]> {
    if stored.is_empty() { Ok(ONE_UNMATCHED) } else { numbers(stored) }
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
        Self { inputs, matcher: Matcher { kind, nulls_match, sides, residual, output, members } }
    }
}

impl Operator for Join {
    fn step(&mut self, step: &Step<'_>, emit: Emit<'_>) -> Result<()> {
        let Self { inputs, matcher } = self;
        let (mut pending, mut partners) = (PendingRows::default(), Partners::default());
        for side in [RIGHT, LEFT] {
            inputs[side].step(step, &mut |row, weight| {
                if !matcher.can_match(side, row, weight, step) {
                    matcher.flush(side, &mut pending, &mut partners, step, emit)?;
                    return matcher.emit_alone(side, row, 0, weight, &[], emit);
                }
                let (keys, others) = matcher.sides[side].stored.split_at(matcher.nulls_match.len());
                pending.push(row, [keys, others], weight);
                if pending.is_full() {
                    matcher.flush(side, &mut pending, &mut partners, step, emit)
                } else {
                    Ok(())
                }
            })?;
            matcher.flush(side, &mut pending, &mut partners, step, emit)?;
        }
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

    /// Fills `pair` with the row of `change`, and nulls elsewhere.
    #[inline]
    fn decode<'a>(&self, change: &SideChange<'a>, pair: &mut Row<'a>) -> Result<()> {
        pair.resize(self.sides[LEFT].width + self.sides[RIGHT].width + 1, Value::Null);
        self.sides[change.side].read(change.stored, pair)
    }

    /// False if a join key of `row` is null, or has failed, which counts as an error.
    #[inline]
    fn can_match(&self, side: usize, row: &[Value<'_>], weight: i64, step: &Step<'_>) -> bool {
        let mut keys = self.sides[side].stored.iter().map(|&place| &row[place]).zip(&self.nulls_match);
        if keys.clone().any(|(key, _)| failure(key).is_some()) {
            step.count_errors(member_of(row, self.members[side]), weight);
            return false;
        }
        keys.all(|(key, &nulls_match)| nulls_match || !key.is_null())
    }

    fn flush(
        &mut self,
        side: usize,
        pending: &mut PendingRows,
        partners: &mut Partners,
        step: &Step<'_>,
        emit: Emit<'_>,
    ) -> Result<()> {
        if pending.is_empty() {
            return Ok(());
        }
        {
            let [rows, keys] = pending.leaders();
            self.sides[side].rows.prefetch(&rows);
            self.sides[1 - side].rows.prefetch(&keys);
        }
        let mut last_keys = None;
        for change in pending.iter(side) {
            if last_keys.replace(change.keys) != Some(change.keys) || self.counts_matches(1 - side) {
                partners.are_few = None;
            }
            self.change(change, partners, step, emit)?;
        }
        pending.clear();
        Ok(())
    }

    fn change(
        &mut self,
        change: SideChange<'_>,
        partners: &mut Partners,
        step: &Step<'_>,
        emit: Emit<'_>,
    ) -> Result<()> {
        let SideChange { side, stored: key, keys, mut weight } = change;
        let [before, old_matches] = self.sides[side].rows.get(key)?.map_or(Ok([0, 0]), counts)?;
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
            if weight == 0 { 0 } else { self.probe(&SideChange { weight, ..change }, partners, step, emit)? };
        if after > before {
            self.store(side, key, [after, if self.counts_matches(side) { matches } else { 0 }])?;
        }
        if !self.is_given_alone(side, matches) {
            return Ok(());
        }
        let (mut pair, Side { start, width, .. }) = (Row::new(), &self.sides[side]);
        self.decode(&change, &mut pair)?;
        self.emit_alone(side, &pair[*start..start + width], matches, weight, keys, emit)
    }

    fn store(&mut self, side: usize, key: &[u8], counts: [i64; 2]) -> Result<()> {
        let rows = &mut self.sides[side].rows;
        match counts {
            [0, _] => rows.remove(key),
            ONE_UNMATCHED => rows.put(key, &[]),
            _ => rows.put_numbers(key, counts),
        }
    }

    /// Gives what `change` does to the other side's rows, and counts those that it matches.
    fn probe(
        &mut self,
        change: &SideChange<'_>,
        partners: &mut Partners,
        step: &Step<'_>,
        emit: Emit<'_>,
    ) -> Result<i64> {
        let (rows, mut matches) = (&self.sides[1 - change.side].rows, 0);
        if *partners.are_few.get_or_insert_with(|| rows.copy_few(change.keys, &mut partners.few)) {
            for entry in partners.few.iter() {
                matches += self.meet(change, entry, step, emit)?;
            }
        } else {
            let mut cursor = rows.cursor(&KeyRange::prefix(change.keys), Direction::Forward);
            while cursor.advance()? {
                matches += self.meet(change, (cursor.key(), cursor.value()), step, emit)?;
            }
        }
        Ok(matches)
    }

    /// Gives what `change` does to one entry of the other side, and says how many matches that is.
    #[inline]
    fn meet(
        &mut self,
        change: &SideChange<'_>,
        (key, value): (&[u8], &[u8]),
        step: &Step<'_>,
        emit: Emit<'_>,
    ) -> Result<i64> {
        step.check_cancelled()?;
        let &SideChange { side, keys, weight, .. } = change;
        let (other, mut pair) = (1 - side, Row::new());
        self.decode(change, &mut pair)?;
        self.sides[other].read(key, &mut pair)?;
        let [stored_copies, before] = counts(value)?;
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

    /// Whether a row that has so many `matches` has any output beside its pairs.
    #[inline]
    fn is_given_alone(&self, side: usize, matches: i64) -> bool {
        match self.kind {
            _ if !self.counts_matches(side) => false,
            JoinKind::Semi => matches > 0,
            JoinKind::Single | JoinKind::Mark => true,
            _ => matches == 0,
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
        if !self.is_given_alone(side, matches) {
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
