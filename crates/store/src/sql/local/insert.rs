//! INSERT, and what it does about a key that is taken.

use std::borrow::Cow;
use std::io::Write;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use keyfold_formats::{listed, quoted};
use keyfold_rows::sql::ast::{
    self, BinaryOperator, ConflictTarget, DoUpdate, Expr, Ident, InTarget, OnConflict, OnConflictAction,
    OnInsert, Query, SelectItem, SetExpr, With,
};
use keyfold_rows::sql::{Span, Typed, cast_to, place_of};
use keyfold_rows::{SqlType, Type, Value};
use keyfold_runtime::check_cancelled;
use keyfold_table::{Error, Result};
use keyfold_view::PendingWrites;

use super::assign::{Given, assign_default, constant};
use super::changes::Changes;
use super::lineage::Surroundings;
use super::literals::{Literals, expect_for_slot};
use super::names::pick;
use super::pinned::PinnedTable;
use super::relations::Relations;
use super::run::{CopiedRows, Run};
use super::syntax::{self, is_default};
use super::target::{HIDDEN_COLUMNS, Slot, each_row, find_field, misfit, open_field, slots};
use super::transaction::pending_len;
use super::update::{Assigned, Selection, parse_assignments, update};
use crate::schema::{Now, generated_key_prefix};
use crate::{Column, ColumnDefault};

/// Up to this many rows that conflict are looked up by key. More are joined to the whole table.
const MOST_LOOKED_UP: usize = 1000;

pub(super) struct Insert {
    with: Option<With>,
    alias: Ident,
    /// Empty if none are named.
    pub(super) columns: Vec<Ident>,
    rows: NewRows,
    /// The columns after ON CONFLICT.
    arbiter: Option<Vec<Ident>>,
    on_conflict: Resolution,
}

enum NewRows {
    Values(Vec<Vec<Expr>>),
    Query(Box<Query>),
}

enum Resolution {
    Fail,
    Skip,
    Update(Vec<Assigned>, Option<Box<Expr>>),
}

impl Insert {
    pub(super) fn parse(
        run: &Run<'_>,
        with: Option<With>,
        alias: Ident,
        columns: Vec<Ident>,
        source: Option<Box<Query>>,
        on: Option<OnInsert>,
    ) -> Result<Self> {
        let rows = match source {
            None => NewRows::Values(vec![Vec::new()]),
            Some(query) if query.with.is_none() && syntax::is_bare(&query) => match *query.body {
                SetExpr::Values(values) => {
                    NewRows::Values(values.rows.into_iter().map(|row| row.content).collect())
                }
                body => NewRows::Query(syntax::query(with.clone(), body).into()),
            },
            Some(query) if with.is_none() => NewRows::Query(query),
            Some(query) => NewRows::Query(syntax::query(with.clone(), SetExpr::Query(query)).into()),
        };
        let (target, action) = match on {
            None => (None, None),
            Some(OnInsert::OnConflict(OnConflict { conflict_target, action })) => {
                (conflict_target, Some(action))
            }
            Some(_) => return Err(run.unsupported("ON DUPLICATE KEY UPDATE", Span::empty())),
        };
        let arbiter = match target {
            None => None,
            Some(ConflictTarget::Columns { columns, predicate: None }) => Some(columns),
            Some(ConflictTarget::Columns { .. }) => {
                return Err(run.unsupported("ON CONFLICT … WHERE", Span::empty()));
            }
            Some(ConflictTarget::OnConstraint(_)) => {
                return Err(run.unsupported("ON CONSTRAINT", Span::empty()));
            }
        };
        let on_conflict = match action {
            None => Resolution::Fail,
            Some(OnConflictAction::DoNothing) => Resolution::Skip,
            Some(OnConflictAction::DoUpdate(DoUpdate { assignments, selection })) => {
                Resolution::Update(parse_assignments(run, assignments)?, selection.map(Box::new))
            }
        };
        Ok(Self { with, alias, columns, rows, arbiter, on_conflict })
    }

    /// Whether its rows take next to no work, and a key that is taken is an error.
    pub(super) fn is_plain(&self) -> bool {
        let is_plain = |node: &Expr| match node {
            Expr::Cast { expr, .. } | Expr::UnaryOp { expr, .. } => matches!(**expr, Expr::Value(_)),
            Expr::Function(call) => {
                ["now()", "current_timestamp"].contains(&&*call.to_string().to_lowercase())
            }
            _ => matches!(node, Expr::Value(_)) || is_default(node),
        };
        matches!((&self.rows, &self.on_conflict, &self.with), (NewRows::Values(rows), Resolution::Fail, None)
            if rows.iter().flatten().all(is_plain))
    }

    /// Whether its rows get new keys, which no other writer can have used.
    pub(super) fn generates_keys(&self, table: &PinnedTable) -> bool {
        table.schema.as_ref().is_some_and(|schema| schema.key().len() == 0)
            && !self.columns.iter().any(|column| column.value.eq_ignore_ascii_case("_key"))
    }

    /// The lines of the plan that gives its rows.
    pub(super) fn explain(&self, relations: &mut Relations<'_>) -> Result<Vec<String>> {
        match &self.rows {
            NewRows::Values(rows) => Ok(vec![format!("Values: {}", rows.len())]),
            NewRows::Query(query) => relations.plan(query)?.explain(),
        }
    }

    pub(super) fn run(&self, relations: &mut Relations<'_>, changes: &mut Changes) -> Result<()> {
        let (run, table) = (relations.run, changes.table.clone());
        self.check_arbiter(&run, &table)?;
        let mut excluded = PendingWrites::new();
        let mut literals = Literals::new(run.parameters, &table);
        let maker = match &self.rows {
            _ if let Some(CopiedRows { types, cells, numbers }) = run.copied => {
                let mut maker = self.row_maker(&run, &table, types.len(), changes)?;
                for (row, number) in cells.chunks(types.len().max(1)).zip(numbers) {
                    let mut add = || {
                        for (place, (cell, &ty)) in row.iter().zip(types).enumerate() {
                            maker
                                .set(place, Some(copied_value(cell.as_deref(), ty, &maker.slots[place])?))?;
                        }
                        self.add(&mut maker, changes, &mut excluded)
                    };
                    add().map_err(|error| error.followed_by(format!(", in row {number} of the data")))?;
                }
                maker
            }
            NewRows::Values(rows) if run.describing().is_some() => {
                let width = rows.first().map_or(0, Vec::len);
                let maker = self.row_maker(&run, &table, width, changes)?;
                for (node, slot) in rows.iter().flat_map(|row| row.iter().zip(&maker.slots)) {
                    expect_for_slot(relations, &table, node, slot)?;
                    if !is_default(node) && !matches!(node, Expr::Value(_)) {
                        relations.plan(&self.query_for(node))?;
                    }
                }
                maker
            }
            NewRows::Values(rows) => {
                let width = rows.first().map_or(0, Vec::len);
                let mut maker = self.row_maker(&run, &table, width, changes)?;
                let around = Surroundings::default();
                for row in rows {
                    if row.len() != width {
                        let at = row.first().map_or(Span::empty(), place_of);
                        return Err(run.invalid("the lists of VALUES must all have the same length", at));
                    }
                    for (place, node) in row.iter().enumerate() {
                        literals.fit_value(node, &around, &maker.slots[place])?;
                        let typed = literals.replaced(node);
                        let given =
                            (!is_default(node)).then(|| self.value_of(relations, &typed)).transpose()?;
                        maker.set(place, given).map_err(|error| run.invalid(error, place_of(node)))?;
                    }
                    self.add(&mut maker, changes, &mut excluded)?;
                }
                maker
            }
            NewRows::Query(query) => {
                // Only a plan can tell how many columns a `*` has.
                let mut planned = relations.plan(query)?;
                let width = planned.columns.len();
                let mut maker = self.row_maker(&run, &table, width, changes)?;
                if let (SetExpr::Select(select), Some(_)) = (&*query.body, run.describing()) {
                    for (item, slot) in select.projection.iter().zip(&maker.slots) {
                        let (SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) = item
                        else {
                            break;
                        };
                        expect_for_slot(relations, &table, expr, slot)?;
                    }
                }
                literals.fit_query(query, &maker.slots[..width])?;
                if let Cow::Owned(typed) = literals.replaced(&**query) {
                    planned = relations.plan(&typed)?;
                }
                each_row(&run, planned, |cells| {
                    cells.enumerate().try_for_each(|(place, given)| maker.set(place, Some(given)))?;
                    self.add(&mut maker, changes, &mut excluded)
                })?;
                maker
            }
        };
        self.update_conflicts(relations, changes, excluded, &maker.slots)
    }

    /// The only thing that two rows can conflict on is their key.
    fn check_arbiter(&self, run: &Run<'_>, table: &PinnedTable) -> Result<()> {
        let Some(arbiter) = &self.arbiter else { return Ok(()) };
        let mut key = table.schema.as_ref().map_or(Vec::new(), |schema| schema.key().collect());
        if key.is_empty() {
            key.push("_key");
        }
        let is_named = |column: &&str| {
            arbiter.iter().any(|name| pick(name, [*column].into_iter()).is_ok_and(|it| it.is_some()))
        };
        if arbiter.len() == key.len() && key.iter().all(is_named) {
            return Ok(());
        }
        let message = format!("ON CONFLICT must name the key of {:?}, which is {}", table.name, listed(&key));
        Err(run.invalid(message, arbiter.first().map_or(Span::empty(), |name| name.span)))
    }

    /// The columns that it names, or else all that are declared.
    fn slots(&self, run: &Run<'_>, table: &PinnedTable, notes: &mut Vec<String>) -> Result<Vec<Slot>> {
        match &table.schema {
            Some(schema) if self.columns.is_empty() => Ok(schema
                .columns()
                .iter()
                .cloned()
                .enumerate()
                .map(|(at, it)| Slot::Column(at, it))
                .collect()),
            _ => slots(run, table, &self.columns, notes),
        }
    }

    fn row_maker<'a>(
        &self,
        run: &Run<'a>,
        table: &'a PinnedTable,
        width: usize,
        changes: &mut Changes,
    ) -> Result<RowMaker<'a>> {
        let mut slots = self.slots(run, table, &mut changes.notes)?;
        if self.columns.is_empty() {
            // Those that are left over get their defaults.
            slots.truncate(width);
        }
        if table.schema.is_none() && !slots.contains(&Slot::Key) {
            return Err(Error::invalid(format!(
                "the table {:?} has no declared columns, so an INSERT must name _key, and then fields or _value",
                table.name
            )));
        }
        if slots.len() != width {
            return Err(Error::invalid(format!("the INSERT has {width} values for {} columns", slots.len())));
        }
        if let Some(schema) = &table.schema {
            let is_now = |(_, column): &(usize, &Column)| column.default == Some(ColumnDefault::Now);
            let timed = schema
                .columns()
                .iter()
                .enumerate()
                .filter(is_now)
                .map(|(at, it)| Slot::Column(at, it.clone()));
            slots.extend(Vec::from_iter(timed.filter(|slot| !slots.contains(slot))));
        }
        let mut order = Vec::from_iter(0..slots.len());
        order.sort_by_key(|&place| if let Slot::Column(declared, _) = slots[place] { declared } else { 0 });
        let cells = vec![(false, Vec::new()); slots.len()];
        let mut maker = RowMaker { run: *run, table, slots, order, cells, record: Vec::new() };
        (width..maker.slots.len()).try_for_each(|place| maker.set(place, None))?;
        Ok(maker)
    }

    fn value_of<'a>(&self, relations: &mut Relations<'_>, node: &'a Expr) -> Result<Given<'a>> {
        let run = relations.run;
        if let Ok(Some(given)) = constant(node, run.parameters, Some(run.now)) {
            return Ok(given);
        }
        run.check_per_row(node, "VALUES")?;
        // It has a subquery, or an error that the planner will report.
        let mut found = (Value::Null, Type::Any);
        each_row(&run, relations.plan(&self.query_for(node))?, |cells| {
            cells.for_each(|(value, ty)| found = (value.into_owned(), ty));
            Ok(())
        })?;
        Ok(found)
    }

    fn query_for(&self, value: &Expr) -> Query {
        syntax::select(&self.with, vec![SelectItem::UnnamedExpr(value.clone())], Vec::new(), None)
    }

    fn add(
        &self,
        maker: &mut RowMaker<'_>,
        changes: &mut Changes,
        excluded: &mut PendingWrites,
    ) -> Result<()> {
        let (key, row, is_new) = maker.make()?;
        if is_new || !changes.has(&key)? {
            return changes.put(key, row);
        }
        match self.on_conflict {
            Resolution::Fail => Err(changes.duplicate(&key)),
            Resolution::Skip => Ok(check_cancelled()?),
            Resolution::Update(..) if changes.writes.contains_key(&key) || excluded.contains_key(&key) => {
                Err(Error::invalid(format!(
                    "ON CONFLICT DO UPDATE cannot write the row {} twice",
                    quoted(&key)
                )))
            }
            Resolution::Update(..) => {
                changes.keep(pending_len(key.len(), Some(&row)))?;
                excluded.insert(key, Some(row));
                Ok(())
            }
        }
    }

    /// Updates the rows whose keys `excluded` has. With none, this still reports a mistake in the SET.
    fn update_conflicts(
        &self,
        relations: &mut Relations<'_>,
        changes: &mut Changes,
        excluded: PendingWrites,
        slots: &[Slot],
    ) -> Result<()> {
        let Resolution::Update(assigned, condition) = &self.on_conflict else { return Ok(()) };
        let (own_key, alias) = (syntax::key_of(&self.alias), Ident::new("excluded"));
        let key_text = |key: &Bytes| syntax::text(&String::from_utf8_lossy(key));
        let among_keys = match Vec::from_iter(excluded.keys().take(MOST_LOOKED_UP + 1).map(key_text)) {
            list if list.is_empty() => Some(Expr::value(ast::Value::Boolean(false))),
            list if list.len() > MOST_LOOKED_UP => None,
            list => Some(Expr::In {
                expr: own_key.clone().into(),
                target: InTarget::List(list),
                negated: false,
                global: false,
            }),
        };
        let is_by_key = among_keys.is_some();
        let conditions = among_keys.into_iter().chain(condition.clone().map(Expr::Nested));
        let same_key = syntax::binary(own_key, BinaryOperator::Eq, syntax::key_of(&alias));
        let condition = conditions.fold(same_key, |all, next| syntax::binary(all, BinaryOperator::And, next));

        let name = format!("{} (excluded)", changes.table.name);
        let rows = match changes.table.schema.is_some() || slots.contains(&Slot::Value) {
            true => changes.table.relation_of(&name, excluded),
            false => {
                let nodes = assigned.iter().filter_map(|it| it.value.as_ref()).chain([&condition]);
                PinnedTable::relation_with(&name, excluded, excluded_fields(&changes.table, slots, nodes)?)
            }
        };
        let others = vec![syntax::aliased(relations.add(&name, rows), &alias)];
        let selection = Selection {
            with: self.with.clone(),
            alias: self.alias.clone(),
            others,
            condition: Some(condition),
            is_by_key,
        };
        update(relations, &selection, assigned, changes)
    }
}

/// What `slot` is given for a cell of COPY. A declared column reads text by itself.
fn copied_value<'a>(cell: Option<&'a str>, ty: SqlType, slot: &Slot) -> Result<Given<'a>> {
    match (cell, slot) {
        (None, _) => Ok((Value::Null, Type::Any)),
        (Some(text), Slot::Field(name)) if ty != SqlType::Text => {
            let read = cast_to(Typed::constant(text.to_owned()), ty);
            let read =
                read.map_err(|cause| Error::invalid(format!("{cause}, in the field {}", quoted(name))))?;
            Ok((read.expr.as_literal().cloned().unwrap_or(Value::Null), read.ty))
        }
        (Some(text), _) => Ok((text.into(), Type::Text)),
    }
}

/// The fields of `excluded` for an undeclared table: those that the INSERT gives, and those of the table that `nodes`
/// ask it for. They must not depend on which rows conflict, or a statement would be a mistake only on some days.
fn excluded_fields<'a>(
    table: &PinnedTable,
    slots: &[Slot],
    nodes: impl Iterator<Item = &'a Expr>,
) -> Result<Vec<String>> {
    let (mut fields, mut asked) =
        (Vec::from_iter(slots.iter().filter_map(Slot::field).map(String::from)), Vec::new());
    for node in nodes {
        syntax::each_path(node, |path| match path {
            [first, name, ..] if first.value.eq_ignore_ascii_case("excluded") => asked.push(name.clone()),
            _ => {}
        });
    }
    for name in asked {
        if pick(&name, fields.iter().map(String::as_str).chain(HIDDEN_COLUMNS))?.is_none() {
            let source = table.source();
            let found = if source.is_empty()? { Some(name.value) } else { find_field(&source, &name)? };
            fields.extend(found);
        }
    }
    Ok(fields)
}

/// Makes rows from the values of an INSERT.
struct RowMaker<'a> {
    run: Run<'a>,
    table: &'a PinnedTable,
    slots: Vec<Slot>,
    /// The places of the slots, as a row should have them.
    order: Vec<usize>,
    /// For each slot, whether the row has it, and what it stores.
    cells: Vec<(bool, Vec<u8>)>,
    record: Vec<u8>,
}

impl RowMaker<'_> {
    fn set(&mut self, place: usize, given: Option<Given<'_>>) -> Result<()> {
        let (slot, (is_given, cell)) = (&self.slots[place], &mut self.cells[place]);
        cell.clear();
        *is_given = true;
        match (given, slot) {
            (None, Slot::Column(_, column)) if column.default.is_none() => *is_given = false,
            (None, Slot::Column(_, column)) => assign_default(column, self.run.now, cell)?,
            (given, _) => slot.write(given.unwrap_or((Value::Null, Type::Any)), cell)?,
        }
        Ok(())
    }

    /// The key and value of the row, and whether that key was generated.
    fn make(&mut self) -> Result<(Bytes, Bytes, bool)> {
        let (mut given_key, mut whole) = (None, None);
        self.record.clear();
        self.record.push(b'{');
        for &place in self.order.iter().filter(|&&place| self.cells[place].0) {
            match (&self.slots[place], &self.cells[place].1) {
                (slot, cell) if let Some(name) = slot.field() => {
                    open_field(&mut self.record, name);
                    self.record.extend_from_slice(cell);
                }
                (Slot::Key, cell) => given_key = Some(cell.clone()),
                (_, cell) => whole = Some(cell),
            }
        }
        self.record.push(b'}');
        let Some(schema) = &self.table.schema else {
            let row = whole.unwrap_or(&self.record).clone();
            return Ok((given_key.unwrap_or_default().into(), row.into(), false));
        };
        let (mut key, mut row, now) = (Vec::new(), Vec::new(), Now { time: self.run.now, stored: None });
        let has_key = schema.write_row(&self.record, false, now, &mut key, &mut row);
        let has_key =
            has_key.map_err(|cause| misfit(self.table, given_key.as_ref().unwrap_or(&key), &cause))?;
        Ok(match given_key.or(has_key.then_some(key)) {
            Some(key) => (key.into(), row.into(), false),
            None => (generated_key(&self.run).into(), row.into(), true),
        })
    }
}

/// A key such as an import makes. Those of one process sort in the order of their statements and rows.
fn generated_key(run: &Run<'_>) -> Vec<u8> {
    static NONCE: LazyLock<u32> = LazyLock::new(|| keyfold_log::random_id() as u32);
    static MADE: AtomicU64 = AtomicU64::new(0);
    let mut key = generated_key_prefix(run.now, *NONCE).into_bytes();
    write!(key, "{:012x}", MADE.fetch_add(1, Ordering::Relaxed)).expect("memory takes any write");
    key
}
