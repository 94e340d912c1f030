//! A query for one row by its key.
//!
//! The planner still decides what the query's columns are. Only its condition is read from the syntax, since a plan has the
//! values of the parameters in it and not their places.

use std::sync::Arc;
use std::time::Instant;

use keyfold_formats::push_key_part;
use keyfold_rows::sql::ast::{self, BinaryOperator, Expr, Ident, SetExpr};
use keyfold_rows::sql::{Tokens, is_named, parameter_number, unbracketed};
use keyfold_rows::{Filter, SqlType};
use keyfold_table::{Result, RowParser, ScanColumn, Snapshot};
use keyfold_view::{Node, Plan};
use parking_lot::Mutex;

use super::planned_table::{Missed, PlannedTable};
use crate::ColumnType;
use crate::sql::Parameters;
use crate::sql::local::names::pick;
use crate::sql::local::pinned::PinnedTable;
use crate::sql::local::relations::Relations;
use crate::sql::local::run::Run;
use crate::sql::local::syntax::written_table;
use crate::sql::local::transaction::Transaction;

/// A longer value is left to a thread that may take its time, and is counted against the budget there.
const LONGEST_VALUE: usize = 8 << 10;

/// A query such as `SELECT a, b FROM t WHERE id = $1`, whose parameters give a whole key.
#[derive(Debug)]
pub struct KeyLookup {
    table: PlannedTable,
    /// When the table was last found to have all that had been committed.
    current_at: Mutex<Option<Instant>>,
    key: Vec<KeyPart>,
    parser: RowParser,
    /// For each column, its place among those that `parser` reads.
    places: Vec<usize>,
    columns: Arc<[(String, SqlType)]>,
}

#[derive(Debug)]
struct KeyPart {
    parameter: usize,
    is_integer: bool,
}

impl KeyLookup {
    pub(super) fn plan(run: &Run<'_>, query: &ast::Query) -> Result<Option<Self>> {
        let (SetExpr::Select(select), None) = (&*query.body, &query.with) else { return Ok(None) };
        let ([from], Some(condition)) = (&select.from[..], &select.selection) else { return Ok(None) };
        let (name, alias) = written_table(run, from.clone())?;
        let Some(planned_table) = PlannedTable::find(run, &name)? else { return Ok(None) };
        let mut relations = Relations::load(run, std::slice::from_ref(&name), None)?;
        let (table, planned) = (relations.table(&name)?, relations.plan(query)?);
        let columns = run.typing.map(|typing| typing.columns(&planned)).unwrap_or_default();
        let columns = planned.columns.iter().map(|(name, _)| name.clone()).zip(columns).collect();
        let (Some(key), Some((read, places))) =
            (key_of(&table, &alias, condition), columns_of(&planned.into_plan()?, &table.name))
        else {
            return Ok(None);
        };
        let count =
            |wanted: fn(&str) -> bool| Tokens::of(run.text).filter(|(_, token)| wanted(token)).count();
        // The fields of an undeclared table, and their types, change with its rows.
        let reads_fields = count(|token| token == "*") > 0 || read.iter().any(|it| it.as_field().is_some());
        if count(|token| token.starts_with('$')) != key.len() || (table.schema.is_none() && reads_fields) {
            return Ok(None);
        }
        let parser = RowParser::new(&read, &Filter::all());
        Ok(Some(Self { table: planned_table, current_at: None.into(), key, parser, places, columns }))
    }

    /// The columns of the query.
    pub fn columns(&self) -> &Arc<[(String, SqlType)]> {
        &self.columns
    }

    /// The row, if there is one, as a JSON object whose fields are the columns, though without their names.
    pub(in crate::sql::local) fn run(
        &self,
        parameters: &Parameters,
        transaction: Option<&Transaction>,
        asked: Instant,
    ) -> Result<Option<Vec<u8>>, Missed> {
        let key = self.key_for(parameters).ok_or(Missed::Once)?;
        let rows = match transaction {
            None => self.rows_as_of(asked)?,
            Some(transaction) => {
                self.table.latest()?;
                let table =
                    transaction.in_use(&self.table.name).filter(|table| !table.writes.contains_key(&key[..]));
                table
                    .and_then(|table| table.rows.clone())
                    .filter(|rows| self.table.declares(rows))
                    .ok_or(Missed::Once)?
            }
        };
        let row = match rows.get(&key) {
            Ok(None) => return Ok(None),
            Ok(Some(row)) if row.value.len() <= LONGEST_VALUE => row,
            _ => return Err(Missed::Once),
        };
        let (mut cells, mut json) =
            (Vec::with_capacity(self.places.len()), Vec::with_capacity(row.value.len()));
        self.parser.parse(&key, row.lend(), &mut cells);
        for &place in &self.places {
            json.extend_from_slice(if json.is_empty() { br#"{"":"# } else { br#","":"# });
            cells[place].write_json(&mut json);
        }
        json.push(b'}');
        Ok(Some(json))
    }

    /// Rows that hold all that was committed before `asked`. Queries that came together share one look at the log.
    fn rows_as_of(&self, asked: Instant) -> Result<Snapshot, Missed> {
        let mut current_at = self.current_at.lock();
        let (live, rows) = self.table.latest()?;
        if current_at.is_none_or(|current_at| current_at <= asked) {
            let began = Instant::now();
            *current_at =
                Some(live.log().surely_ends_at(rows.position()).then_some(began).ok_or(Missed::Once)?);
        }
        Ok(rows)
    }

    /// `None` unless each value is plainly one of its column's.
    fn key_for(&self, parameters: &Parameters) -> Option<Vec<u8>> {
        let (texts, mut key) = (parameters.texts()?, Vec::new());
        for (place, part) in self.key.iter().enumerate() {
            let (text, ty) = texts.get(part.parameter.checked_sub(1)?)?;
            let is_plain = match (part.is_integer, ty) {
                (
                    true,
                    None | Some(SqlType::SmallInt | SqlType::Integer | SqlType::BigInt | SqlType::Numeric),
                ) => text.parse::<i64>().is_ok_and(|whole| whole.to_string() == *text),
                (false, None) => true,
                _ => false,
            };
            is_plain.then(|| push_key_part(&mut key, text.as_bytes(), place, self.key.len()))?;
        }
        Some(key)
    }
}

/// The parameters that make a key of `table`, if `condition` is just that each column of the key equals one.
fn key_of(table: &PinnedTable, alias: &Ident, condition: &Expr) -> Option<Vec<KeyPart>> {
    let declared = table.schema.as_ref().map_or(&[][..], |schema| schema.columns());
    let (mut tests, mut unvisited) = (Vec::new(), vec![condition]);
    while let Some(node) = unvisited.pop() {
        let Expr::BinaryOp { left, op, right } = unbracketed(node) else { return None };
        let (column, parameter) = match (op, parameter_number(left), parameter_number(right)) {
            (BinaryOperator::And, ..) => {
                unvisited.extend([&**left, right]);
                continue;
            }
            (BinaryOperator::Eq, None, Some(number)) => (left, number),
            (BinaryOperator::Eq, Some(number), None) => (right, number),
            _ => return None,
        };
        let column = match unbracketed(column) {
            Expr::Identifier(name) => name,
            Expr::CompoundIdentifier(path)
                if let [table, name] = &path[..]
                    && is_named(table, &alias.value) =>
            {
                name
            }
            _ => return None,
        };
        let names = declared.iter().map(|column| &*column.name);
        tests.push((if is_named(column, "_key") { "_key" } else { pick(column, names).ok()?? }, parameter));
    }
    if let [("_key", parameter)] = tests[..] {
        return Some(vec![KeyPart { parameter, is_integer: false }]);
    }
    let part = |name| {
        let kind = declared.iter().find(|column| column.name == name)?.kind;
        let (is_integer, &(_, parameter)) =
            (kind.integer_bits().is_some(), tests.iter().find(|it| it.0 == name)?);
        (is_integer || matches!(kind, ColumnType::Text(_))).then_some(KeyPart { parameter, is_integer })
    };
    table.schema.as_ref()?.key().map(part).collect::<Option<Vec<_>>>().filter(|key| key.len() == tests.len())
}

/// What `plan` reads of `table`, and which of those it gives, if it only passes on the one row that it finds there.
fn columns_of(plan: &Plan, table: &str) -> Option<(Vec<ScanColumn>, Vec<usize>)> {
    let picked: Vec<usize> = match &plan.node {
        Node::Scan { source, columns, .. } if source.name() == table && !columns.is_empty() => {
            return Some((columns.clone(), (0..columns.len()).collect()));
        }
        Node::Select { condition: keyfold_rows::Expr::And(tests), values } if tests.is_empty() => {
            let place =
                |value: &_| if let keyfold_rows::Expr::Column(place) = value { Some(*place) } else { None };
            values.iter().map(place).collect::<Option<_>>()?
        }
        Node::Order { offset: 0, limit: None | Some(1..), width, .. } => (0..*width).collect(),
        _ => return None,
    };
    let (read, places) = columns_of(plan.inputs.first()?, table).filter(|_| !picked.is_empty())?;
    Some((read, picked.into_iter().map(|place| places.get(place).copied()).collect::<Option<_>>()?))
}
