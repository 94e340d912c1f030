//! A query for one row by its key, planned once and then answered with no plan and no waiting.
//!
//! The planner still decides what the query's columns are. Only its condition is read from the syntax, since a plan has the
//! values of the parameters in it and not their places.

use std::sync::Arc;

use keyfold_formats::push_key_part;
use keyfold_rows::sql::ast::{self, BinaryOperator, Expr, Ident, SetExpr};
use keyfold_rows::sql::{Tokens, is_named, parameter_number, unbracketed};
use keyfold_rows::{DeclaredFields, Filter, SqlType};
use keyfold_table::{Result, RowParser, ScanColumn};
use keyfold_view::{Node, Plan};

use super::names::pick;
use super::pinned::PinnedTable;
use super::relations::Relations;
use super::run::Run;
use super::syntax::written_table;
use crate::sql::statement::Parameters;
use crate::{ColumnType, LocalTable};

/// A longer value is left to a thread that may take its time, and is counted against the budget there.
const LONGEST_VALUE: usize = 8 << 10;

/// A query such as `SELECT a, b FROM t WHERE id = $1`, whose parameters give a whole key.
pub struct KeyLookup {
    table: Arc<LocalTable>,
    /// The declaration that it was planned with.
    declared: Arc<DeclaredFields>,
    generation: u64,
    key: Vec<KeyPart>,
    parser: RowParser,
    /// For each column, its place among those that `parser` reads.
    places: Vec<usize>,
    columns: Arc<[(String, SqlType)]>,
}

struct KeyPart {
    parameter: usize,
    is_integer: bool,
}

/// What a [`KeyLookup`] has come to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Looked {
    /// The row, as a JSON object whose fields are the columns, though without their names.
    Found(Vec<u8>),
    /// There is no such row.
    Absent,
    /// This time the query must be run, as when the table has yet to take in a commit.
    Undecided,
    /// The table has changed its columns, or is another one by now.
    Outdated,
}

impl KeyLookup {
    pub(super) fn plan(run: &Run<'_>, query: &ast::Query) -> Result<Option<Self>> {
        let (SetExpr::Select(select), None) = (&*query.body, &query.with) else { return Ok(None) };
        let ([from], Some(condition)) = (&select.from[..], &select.selection) else { return Ok(None) };
        let (name, alias) = written_table(run, from.clone())?;
        let local = run.store.table(&name.value)?;
        // On Kafka only a broker knows whether the table is current.
        let Some(live) = local.live_if_any()?.filter(|_| !run.store.logs().abilities().shared_logs) else {
            return Ok(None);
        };
        // From here on, the table takes up changes to its declaration unasked.
        live.follow()?;
        let (generation, declared) = (live.generation(), live.snapshot()?.declared());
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
        Ok(Some(Self { table: local, declared, generation, key, parser, places, columns }))
    }

    /// The columns of the query.
    pub fn columns(&self) -> &Arc<[(String, SqlType)]> {
        &self.columns
    }

    /// What the query would give for these `parameters`, outside a transaction. It never blocks.
    pub fn get(&self, parameters: &Parameters) -> Looked {
        let Some((live, rows)) =
            self.table.opened().and_then(|live| live.snapshot().ok().map(|rows| (live, rows)))
        else {
            return Looked::Outdated;
        };
        if live.generation() != self.generation || !Arc::ptr_eq(&rows.declared(), &self.declared) {
            return Looked::Outdated;
        }
        let Some(key) = self.key_for(parameters).filter(|_| live.log().surely_ends_at(rows.position()))
        else {
            return Looked::Undecided;
        };
        match rows.get(&key) {
            Ok(None) => Looked::Absent,
            Ok(Some(row)) if row.value.len() <= LONGEST_VALUE => {
                let (mut cells, mut json) =
                    (Vec::with_capacity(self.places.len()), Vec::with_capacity(row.value.len()));
                self.parser.parse(&key, row.lend(), &mut cells);
                for &place in &self.places {
                    json.extend_from_slice(if json.is_empty() { br#"{"":"# } else { br#","":"# });
                    cells[place].write_json(&mut json);
                }
                json.push(b'}');
                Looked::Found(json)
            }
            _ => Looked::Undecided,
        }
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

impl std::fmt::Debug for KeyLookup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("KeyLookup").field("columns", &self.columns).finish_non_exhaustive()
    }
}
