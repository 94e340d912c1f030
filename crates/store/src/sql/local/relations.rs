//! The tables and views of one statement, as the planner asks for them.

use std::collections::{BTreeMap, BTreeSet};

use keyfold_rows::SqlType;
use keyfold_rows::sql::ast::{Ident, Query};
use keyfold_runtime::check_cancelled;
use keyfold_sql::{Binding, Catalog, Context, Inference, Planned, Relation};
use keyfold_table::{Error, ErrorKind, Result};
use keyfold_view::Source;

use super::files::OpenFiles;
use super::names::{self, Named, pick};
use super::pinned::{PinnedTable, PinnedTables, pin_with_views};
use super::run::Run;
use super::transaction::Transaction;
use super::typing::Occasion;
use crate::catalogue::View;
use crate::field_types::scan_type;
use crate::materialized::ViewRows;

/// Opening a view opens those beneath it, on the same stack.
const MOST_STACKED: usize = 16;

pub(super) struct Relations<'a> {
    pub(super) run: Run<'a>,
    pub(super) tables: PinnedTables,
    pub(super) views: BTreeMap<String, View>,
    /// The rows of the materialized views that are scanned. Any other view is computed from its query.
    pub(super) stored: BTreeMap<String, ViewRows>,
    /// Whether the plan must be the same whatever rows the tables have.
    pub(super) assumes_statistics: bool,
    /// Those that have been asked for, so that what is learnt of one is learnt once, and those that were added.
    known: BTreeMap<String, Relation>,
}

impl<'a> Relations<'a> {
    /// Whatever `wanted` stand for, and all that those depend on, at one state.
    pub(super) fn load(
        run: &Run<'a>,
        wanted: &[Ident],
        transaction: Option<&mut Transaction>,
    ) -> Result<Self> {
        let (mut tables, mut views, mut rest) = (BTreeSet::new(), BTreeMap::new(), wanted.to_vec());
        while let Some(next) = rest.pop() {
            check_cancelled()?;
            match names::find_quickly(run, &next)? {
                Some(Named { name, is_view: false }) => _ = tables.insert(name),
                Some(Named { name, .. }) if !views.contains_key(&name) => {
                    let Some(view) = run.store.catalogue().view(&name, run.asked)? else { continue };
                    rest.extend(view.dependencies.iter().map(|name| Ident::with_quote('"', name)));
                    views.insert(name, view);
                }
                _ => {}
            }
        }
        let stored =
            if run.store.stores_views() { topmost_materialized(wanted, &views, 0)? } else { BTreeSet::new() };
        let (tables, stored) = match transaction {
            Some(transaction) => {
                let tables = transaction.tables(run, &tables)?;
                let stored = Transaction::views(run, &tables, &stored)?;
                (tables, stored)
            }
            None => pin_with_views(run, &tables, &stored)?,
        };
        Ok(Self { tables, views, stored, ..Self::none(run) })
    }

    /// For a statement that reads no table.
    pub(super) fn none(run: &Run<'a>) -> Self {
        let (tables, views, stored, known) = Default::default();
        Self { run: *run, tables, views, stored, assumes_statistics: false, known }
    }

    /// Adds to the `binding` of `query` what it needs when the materialized views are computed from their queries.
    pub(super) fn bind_beneath_stored(mut self, query: &Query, binding: &mut Binding) {
        if std::mem::take(&mut self.stored).is_empty() {
            return;
        }
        self.known.clear();
        for (name, table) in self.plan(query).into_iter().flat_map(|planned| planned.binding) {
            for (field, kinds) in table.kinds {
                let known = binding.entry(name.clone()).or_default().kinds.entry(field).or_default();
                *known = *known | kinds;
            }
        }
    }

    /// What a reader should be told of the materialized views.
    pub(super) fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for (name, ViewRows { errors, .. }) in &self.stored {
            let kinds = [
                (errors.left_out, "leaves out", "whose condition cannot be evaluated"),
                (errors.with_cells, "rests on", "with an error in a cell, which compares as null"),
            ];
            for (count, verb, kind) in kinds.into_iter().filter(|&(count, ..)| count > 0) {
                let rows = if count == 1 { "row" } else { "rows" };
                notes.push(format!(
                    "the view {name:?} {verb} {count} {rows} {kind}: run its query to see why"
                ));
            }
        }
        notes
    }

    fn name_of(&self, wanted: &Ident) -> Result<Option<&str>> {
        pick(wanted, self.tables.keys().chain(self.views.keys()).map(String::as_str))
    }

    /// The table that a statement writes.
    pub(super) fn table(&self, wanted: &Ident) -> Result<PinnedTable> {
        let name = self.name_of(wanted)?.ok_or_else(|| names::missing(&self.run, "table", wanted))?;
        self.tables.get(name).cloned().ok_or_else(|| names::not_a_table(&self.run, name, wanted))
    }

    /// Lets queries read `relation` by the name that this returns, which no table or view can have.
    pub(super) fn add(&mut self, name: &str, relation: Relation) -> Ident {
        debug_assert!(keyfold_log::check_name(name).is_err());
        self.known.insert(name.into(), relation);
        Ident::with_quote('"', name)
    }

    pub(super) fn plan(&mut self, query: &Query) -> Result<Planned> {
        self.plan_with(query, None)
    }

    /// Plans a query over some rows of an undeclared `table`, which were added as `name`. It may name a field that
    /// only the table's other rows have.
    pub(super) fn plan_over_part(
        &mut self,
        query: &Query,
        name: &str,
        table: &PinnedTable,
    ) -> Result<Planned> {
        let refusal = match self.plan(query) {
            Err(error) if error.kind() == ErrorKind::Invalid && table.schema.is_none() => error,
            planned => return planned,
        };
        let part = self.known.insert(name.into(), table.relation(self.run.store));
        let whole = self.plan(query);
        self.known.extend(part.map(|part| (name.into(), part)));
        let Ok(Planned { mut binding, .. }) = whole else { return Err(refusal) };
        binding.insert(name.into(), binding.get(&table.name).cloned().unwrap_or_default());
        self.plan_with(query, Some(&binding))
    }

    fn plan_with(&mut self, query: &Query, binding: Option<&Binding>) -> Result<Planned> {
        let Run { text, parameters, now, files, .. } = self.run;
        let planned = keyfold_sql::plan(query, self, Context { text, parameters, now: Some(now), binding })?;
        if let Some(typing) = self.run.describing() {
            planned.types.parameters.iter().for_each(|(&number, &ty)| typing.expect(number, ty));
        }
        files.map_or(Ok(()), OpenFiles::check_text_columns).map(|()| planned)
    }
}

/// The materialized ones of `views` that `wanted` reach through no other such. It fails if they are stacked too high, with
/// `above` more on top.
pub(super) fn topmost_materialized(
    wanted: &[Ident],
    views: &BTreeMap<String, View>,
    above: usize,
) -> Result<BTreeSet<String>> {
    let (mut found, mut level) = (BTreeSet::new(), BTreeSet::new());
    if views.values().all(|view| view.stored_id.is_none()) {
        return Ok(found);
    }
    for wanted in wanted {
        level.extend(pick(wanted, views.keys().map(String::as_str))?.map(|name| (name, above)));
    }
    // Each name goes with how many materialized views lie above it. Going deeper than there are views means a circle.
    for _ in 0..=views.len() {
        for (name, over) in std::mem::take(&mut level) {
            let Some(view) = views.get(name) else { continue };
            let depth = over + usize::from(view.stored_id.is_some());
            found.extend((over == above && depth > over).then(|| name.to_owned()));
            if depth > MOST_STACKED {
                let message =
                    format!("at most {MOST_STACKED} materialized views may be built on one another");
                return Err(Error::new(ErrorKind::Limit, message));
            }
            level.extend(view.dependencies.iter().map(|name| (name.as_str(), depth)));
        }
    }
    level
        .first()
        .map_or(Ok(found), |(name, _)| Err(Error::invalid(format!("the view {name:?} depends on itself"))))
}

impl Catalog for Relations<'_> {
    fn relation(&mut self, wanted: &Ident) -> Result<Option<Relation>> {
        let name = self.name_of(wanted)?.unwrap_or(&wanted.value).to_owned();
        if let Some(known) = self.known.get(&name) {
            return Ok(Some(known.clone()));
        }
        let mut relation =
            match (self.stored.get(&name), self.views.get(&name).cloned(), self.tables.get(&name)) {
                (Some(view), ..) => Relation::Table {
                    source: Source::table(&name, Some(view.rows.clone()), Default::default()),
                    declared: Some(view.plan.columns.clone()),
                },
                (_, Some(View { query, columns, binding, .. }), _) => {
                    Relation::View { name: name.clone(), query, columns, binding }
                }
                (.., Some(table)) => table.relation(self.run.store),
                _ => return Ok(None),
            };
        if let (Relation::Table { source, .. }, true) = (&mut relation, self.assumes_statistics) {
            *source = source.clone().assuming_statistics();
        }
        Ok(Some(self.known.entry(name).or_insert(relation).clone()))
    }

    fn names(&mut self) -> Result<Vec<String>> {
        Ok(names::all(&self.run)?.into_iter().map(|named| named.name).collect())
    }

    fn file(&mut self, path: &str) -> Result<Source> {
        let Some(files) = self.run.files else {
            let message = format!(
                "cannot read the file {path:?}: only a session that allows files can, and never through a server, in \
                 a view or in a live query. For those, import it. If it is a table's name, put it in double quotes"
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        };
        files.open(path)
    }

    fn inference(&self) -> Inference {
        match self.run.describing() {
            Some(_) => Inference::ColumnsAndParameters,
            None if self.run.typing.is_some() || self.assumes_statistics => Inference::Columns,
            None => Inference::Nothing,
        }
    }

    fn field_type(&mut self, source: &Source, field: &str) -> Result<Option<SqlType>> {
        let Some(typing) = self.run.typing else { return Ok(Some(SqlType::Json)) };
        let (table, known) = (self.tables.get(source.name()), self.run.store.field_types());
        let rows = table
            .and_then(|table| table.rows.as_ref())
            .or(self.stored.get(source.name()).map(|view| &view.rows));
        let is_as_stored = table.is_none_or(|table| table.writes.is_empty());
        let ty = match rows.and_then(|rows| known.get(rows.position(), field)) {
            Some((ty, true)) if is_as_stored => ty,
            Some((ty, _)) if typing.occasion == Occasion::Running => {
                typing.is_stale.set(true);
                ty
            }
            _ => {
                let ty = scan_type(source, field)?;
                rows.filter(|_| is_as_stored).inspect(|rows| known.keep(rows.position(), field, ty));
                ty
            }
        };
        Ok(match (ty, typing.occasion) {
            (Some(SqlType::BigInt), Occasion::DescribingLive) => Some(SqlType::Numeric),
            (None, Occasion::DescribingLive) => Some(SqlType::Json),
            _ => ty,
        })
    }
}
