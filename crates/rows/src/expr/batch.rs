//! Evaluates an expression on a batch of rows, column by column.
//!
//! A selection is a rising list of rows. A condition narrows one, and a value is computed only for the rows in one.
//! A row that fails is noted and carried along, since an operand of an AND or an OR may yet decide it.

use keyfold_scalar::{Column, ColumnBuffer, Function, RowError, Vector};
use keyfold_wire::Value;
use smallvec::SmallVec;

use super::Expr;
use super::branches::Branches;
use super::held_text::HeldText;
use super::kernels;
use super::leaf::SqlCondition;
use super::selection::{self, places, retain, without};
use crate::whole_value;

/// A batch of rows, as an expression reads it.
pub trait RowBatch {
    /// The values of the field `name`, or `None` if the batch has no such column. The field is then null.
    fn field(&self, name: &str) -> Option<Column<'_>>;

    /// A row's key. A batch needs this only for an expression that [reads it](Expr::reads_key).
    fn key(&self, _row: usize) -> &[u8] {
        &[]
    }

    /// A row's value, which may be made in `buffer`. A batch needs this only for an expression that
    /// [reads it](Expr::reads_value).
    fn value<'a>(&'a self, _row: usize, _buffer: &'a mut Vec<u8>) -> &'a [u8] {
        &[]
    }
}

struct NoFields;

impl RowBatch for NoFields {
    fn field(&self, _: &str) -> Option<Column<'_>> {
        None
    }
}

impl Expr {
    /// Its value in each of `len` rows. [`Expr::Column`] is a place in `columns`.
    pub fn compute<'a>(&self, columns: &[Column<'a>], len: usize) -> Result<Vector<'a>, RowError> {
        Evaluator::new(columns, &NoFields).compute(self, len)
    }

    /// The same for an expression that reads fields.
    pub fn compute_fields<'a>(&self, batch: &'a impl RowBatch, len: usize) -> Result<Vector<'a>, RowError> {
        Evaluator::new(&[], batch).compute(self, len)
    }

    /// Keeps those of `rows`, which must rise, for which it is true. No other row can make it fail.
    ///
    /// A row fails only if the part that failed could decide whether it is kept, so `b <> 0 AND a / b > 1` never fails,
    /// in either order. The error is that of the first such row, and all of them are left out of `rows`.
    pub fn filter(&self, columns: &[Column<'_>], rows: &mut Vec<usize>) -> Result<(), RowError> {
        Evaluator::new(columns, &NoFields).filter(self, rows)
    }

    /// The same for an expression that reads fields.
    pub fn try_select(&self, batch: &impl RowBatch, rows: &mut Vec<usize>) -> Result<(), RowError> {
        Evaluator::new(&[], batch).filter(self, rows)
    }

    /// The same, but a row that fails is only left out.
    pub fn select(&self, batch: &impl RowBatch, rows: &mut Vec<usize>) {
        _ = self.try_select(batch, rows);
    }

    /// Operands are tried in rising order of this, so that few rows reach those that are slow or may fail.
    fn cost(&self) -> u8 {
        if self.contains(|node| matches!(node, Self::Value | Self::Call(..))) {
            1 + u8::from(self.can_fail())
        } else {
            0
        }
    }
}

struct Evaluator<'a, 'c> {
    columns: &'c [Column<'a>],
    batch: &'a dyn RowBatch,
    /// Such a row's value is arbitrary.
    failures: Vec<RowError>,
    /// The arguments of the calls that are under way.
    held: HeldText,
}

impl<'a, 'c> Evaluator<'a, 'c> {
    fn new(columns: &'c [Column<'a>], batch: &'a dyn RowBatch) -> Self {
        Self { columns, batch, failures: Vec::new(), held: HeldText::default() }
    }

    fn compute(mut self, expr: &Expr, len: usize) -> Result<Vector<'a>, RowError> {
        if let Some(whole) = self.lend(expr) {
            return Ok(selection::first(whole, len));
        }
        let values = self.values(expr, &Vec::from_iter(0..len));
        self.finish().map(|()| values)
    }

    fn filter(mut self, expr: &Expr, rows: &mut Vec<usize>) -> Result<(), RowError> {
        self.keep_where(expr, true, rows);
        without(rows, &self.failed_since(0));
        self.finish()
    }

    fn finish(self) -> Result<(), RowError> {
        self.failures.into_iter().min_by_key(|failure| failure.row).map_or(Ok(()), Err)
    }

    /// The selection of the rows that have failed since there were `mark` failures.
    fn failed_since(&self, mark: usize) -> Vec<usize> {
        let mut rows = Vec::from_iter(self.failures[mark..].iter().map(|failure| failure.row));
        rows.sort_unstable();
        rows.dedup();
        rows
    }

    /// Of the failures since `mark`, keeps one for each row that is among `rows`.
    fn forgive_all_but(&mut self, rows: &[usize], mark: usize) {
        if self.failures.len() > mark {
            let mut recent = self.failures.split_off(mark);
            recent.retain(|failure| rows.binary_search(&failure.row).is_ok());
            recent.sort_by_key(|failure| failure.row);
            recent.dedup_by_key(|failure| failure.row);
            self.failures.append(&mut recent);
        }
    }

    /// Its value in every row of the batch, if that takes no work.
    #[inline]
    fn lend(&self, expr: &Expr) -> Option<Vector<'a>> {
        let column = match expr {
            Expr::Literal(literal) => return Some(Vector::Constant(literal.value.clone())),
            Expr::Column(place) => self.columns.get(*place).copied(),
            Expr::Field(field) => self.batch.field(field.name()),
            _ => return None,
        };
        Some(column.map_or(Vector::Constant(Value::Null), Vector::from))
    }

    /// Keeps the rows for which it is `wanted`, and those that fail.
    fn keep_where(&mut self, expr: &Expr, wanted: bool, rows: &mut Vec<usize>) {
        match expr {
            _ if rows.is_empty() => {}
            Expr::Not(operand) => self.keep_where(operand, !wanted, rows),
            Expr::Match(subject, pattern) if matches!(**subject, Expr::Key) => {
                retain(rows, |row| pattern.matches(self.batch.key(row)) == wanted);
            }
            Expr::Match(subject, pattern) if matches!(**subject, Expr::Value) => {
                let mut buffer = Vec::new();
                retain(rows, |row| pattern.matches(self.batch.value(row, &mut buffer)) == wanted);
            }
            _ => match expr.as_connective() {
                Some((operands, decisive)) if wanted == decisive => self.keep_any(operands, wanted, rows),
                Some((operands, _)) => self.keep_all(operands, wanted, rows),
                None => self.keep_tested(expr, wanted, rows),
            },
        }
    }

    fn keep_all(&mut self, operands: &[Expr], wanted: bool, rows: &mut Vec<usize>) {
        let mark = self.failures.len();
        for operand in cheapest_first(operands) {
            self.keep_where(operand, wanted, rows);
            self.forgive_all_but(rows, mark);
        }
    }

    /// Each operand sees only the rows that no earlier one has decided.
    fn keep_any(&mut self, operands: &[Expr], wanted: bool, rows: &mut Vec<usize>) {
        let (mark, mut undecided, mut decided) = (self.failures.len(), rows.clone(), Vec::new());
        for operand in cheapest_first(operands) {
            let own_mark = self.failures.len();
            decided.clone_from(&undecided);
            self.keep_where(operand, wanted, &mut decided);
            without(&mut decided, &self.failed_since(own_mark));
            without(&mut undecided, &decided);
            self.forgive_all_but(&undecided, mark);
        }
        without(&mut undecided, &self.failed_since(mark));
        without(rows, &undecided);
    }

    fn keep_tested(&mut self, expr: &Expr, wanted: bool, rows: &mut Vec<usize>) {
        let (left, right) = kernels::subjects(expr);
        if let Some(left) = self.lend(left)
            && let Some(right) = self.lend(right)
        {
            return kernels::keep(expr, [&left, &right], wanted, rows);
        }
        let mark = self.failures.len();
        let (left, right) = (self.values(left, rows), self.values(right, rows));
        let mut kept = Vec::from_iter(0..rows.len());
        kernels::keep(expr, [&left, &right], wanted, &mut kept);
        kept.iter_mut().for_each(|place| *place = rows[*place]);
        if self.failures.len() > mark {
            kept.extend(self.failed_since(mark));
            kept.sort_unstable();
            kept.dedup();
        }
        *rows = kept;
    }

    /// A value for each of `rows`, and for no other.
    fn values(&mut self, expr: &Expr, rows: &[usize]) -> Vector<'a> {
        match expr {
            _ if rows.is_empty() => Vector::Constant(Value::Null),
            Expr::Literal(_) | Expr::Column(_) | Expr::Field(_) => self.gather(expr, rows),
            Expr::Key => self.keys(rows),
            Expr::Value => self.whole_values(rows),
            Expr::Call(function, arguments) => self.call(*function, arguments, rows),
            Expr::Sql(_) => self.fail(rows, SqlCondition::UNBOUND),
            Expr::Case(operands) => self.case(operands, rows),
            Expr::Coalesce(operands) => self.coalesce(operands, rows),
            Expr::And(operands) => self.connective(operands, false, rows),
            Expr::Or(operands) => self.connective(operands, true, rows),
            Expr::Match(..)
            | Expr::Compare(..)
            | Expr::IsNull(_)
            | Expr::Not(_)
            | Expr::In(..)
            | Expr::Same(..) => self.truths(expr, rows),
        }
    }

    fn gather(&self, leaf: &Expr, rows: &[usize]) -> Vector<'a> {
        let whole = self.lend(leaf).unwrap_or(Vector::Constant(Value::Null));
        if selection::is_dense(rows) { selection::first(whole, rows.len()) } else { whole.into_taken(rows) }
    }

    fn keys(&self, rows: &[usize]) -> Vector<'a> {
        let keys = rows.iter().map(|&row| str::from_utf8(self.batch.key(row)));
        Vector::from_iter(keys.map(|key| key.map_or(Value::Null, Value::from)))
    }

    fn whole_values(&self, rows: &[usize]) -> Vector<'a> {
        let (mut values, mut buffer) = (ColumnBuffer::default(), Vec::new());
        rows.iter().for_each(|&row| values.push(whole_value(self.batch.value(row, &mut buffer))));
        values.into_vector()
    }

    fn truths(&mut self, test: &Expr, rows: &[usize]) -> Vector<'a> {
        if let Expr::Match(subject, _) = test
            && matches!(**subject, Expr::Key | Expr::Value)
        {
            let (mut matched, mut truths) = (rows.to_vec(), vec![false; rows.len()]);
            self.keep_where(test, true, &mut matched);
            places(matched, rows).into_iter().for_each(|place| truths[place] = true);
            return Vector::Booleans { truths: truths.into(), nulls: None };
        }
        let (left, right) = kernels::subjects(test);
        let (left, right) = (self.values(left, rows), self.values(right, rows));
        kernels::truths(test, [&left, &right], rows.len())
    }

    fn connective(&mut self, operands: &[Expr], decisive: bool, rows: &[usize]) -> Vector<'a> {
        let (mark, mut undecided) = (self.failures.len(), rows.to_vec());
        let mut is_null = vec![false; rows.last().map_or(0, |last| last + 1)];
        for operand in cheapest_first(operands) {
            let own_mark = self.failures.len();
            let values = self.values(operand, &undecided);
            let (failed, mut place) = (self.failed_since(own_mark), 0);
            retain(&mut undecided, |row| {
                let truth = kernels::truth(&values, place);
                place += 1;
                is_null[row] |= truth.is_none();
                truth != Some(decisive) || failed.binary_search(&row).is_ok()
            });
            self.forgive_all_but(&undecided, mark);
        }
        let (mut truths, mut nulls) = (vec![decisive; rows.len()], vec![false; rows.len()]);
        for place in places(undecided, rows) {
            nulls[place] = is_null[rows[place]];
            truths[place] = !decisive && !nulls[place];
        }
        Vector::Booleans { truths: truths.into(), nulls: nulls.contains(&true).then_some(nulls.into()) }
    }

    #[cold]
    fn fail(&mut self, rows: &[usize], message: &str) -> Vector<'a> {
        self.failures.extend(rows.iter().map(|&row| RowError { row, message: message.into() }));
        Vector::Constant(Value::Null)
    }

    fn call(&mut self, function: Function, arguments: &[Expr], rows: &[usize]) -> Vector<'a> {
        let around = self.held;
        let arguments = self.arguments(arguments, rows);
        self.held = around;
        let Some(arguments) = arguments else { return Vector::Constant(Value::Null) };
        function.call(&arguments, rows.len()).unwrap_or_else(|_| self.call_each(function, &arguments, rows))
    }

    /// `None` as soon as every row has failed, since each later argument may take as long to fail again.
    fn arguments(&mut self, arguments: &[Expr], rows: &[usize]) -> Option<Vec<Vector<'a>>> {
        let (mark, mut all) = (self.failures.len(), Vec::with_capacity(arguments.len()));
        for argument in arguments {
            let values = self.values(argument, rows);
            if let Err(message) = self.held.add_vector(&values, rows.len()) {
                self.fail(rows, message);
            }
            if self.failures.len() - mark >= rows.len() && self.failed_since(mark).len() == rows.len() {
                return None;
            }
            all.push(values);
        }
        Some(all)
    }

    /// A function stops at its first failure, so finding all of them takes a call for each row.
    #[cold]
    fn call_each(&mut self, function: Function, arguments: &[Vector<'_>], rows: &[usize]) -> Vector<'a> {
        let (mut values, mut made) = (ColumnBuffer::default(), HeldText::default());
        for (place, &row) in rows.iter().enumerate() {
            let own = arguments.iter().map(|argument| Ok(argument.value(place)));
            let value = super::row::call(function, own).unwrap_or_else(|message| {
                self.failures.push(RowError { row, message: message.into() });
                Value::Null
            });
            if let Err(message) = made.add_one_of(&value, rows.len()) {
                return self.fail(rows, message);
            }
            values.push(value);
        }
        values.into_vector()
    }

    fn case(&mut self, operands: &[Expr], rows: &[usize]) -> Vector<'a> {
        let (mut branches, mut left) = (Branches::default(), rows.to_vec());
        for branch in operands.chunks(2) {
            let mut chosen = left.clone();
            if let [condition, _] = branch {
                self.keep_where(condition, true, &mut chosen);
            }
            without(&mut left, &chosen);
            let values = self.values(&branch[branch.len() - 1], &chosen);
            branches.add(places(chosen, rows), values);
        }
        branches.merge(rows.len())
    }

    fn coalesce(&mut self, operands: &[Expr], rows: &[usize]) -> Vector<'a> {
        let (mut branches, mut left) = (Branches::default(), rows.to_vec());
        for operand in operands {
            let values = self.values(operand, &left);
            if left.len() == rows.len() && !(0..left.len()).any(|place| values.is_null(place)) {
                return values;
            }
            let mut present = Vec::from_iter(0..left.len());
            retain(&mut present, |place| !values.is_null(place));
            let chosen = Vec::from_iter(present.iter().map(|&place| left[place]));
            let values = if chosen.len() == left.len() { values } else { values.into_taken(&present) };
            without(&mut left, &chosen);
            branches.add(places(chosen, rows), values);
        }
        branches.merge(rows.len())
    }
}

fn cheapest_first(operands: &[Expr]) -> impl Iterator<Item = &Expr> {
    let mut ranked: SmallVec<[_; 8]> = operands.iter().map(|operand| (operand.cost(), operand)).collect();
    ranked.sort_by_key(|(cost, _)| *cost);
    ranked.into_iter().map(|(_, operand)| operand)
}
