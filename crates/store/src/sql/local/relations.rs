//! The tables and views of one statement, as the planner asks for them.

use std::collections::{BTreeMap, BTreeSet};

use keyfold_rows::sql::ast::{Ident, Query};
use keyfold_runtime::check_cancelled;
use keyfold_sql::{Binding, Catalog, Context, Planned, Relation};
use keyfold_table::{Error, ErrorKind, Result};
use keyfold_view::Source;

use super::files::OpenFiles;
use super::names::{self, Named, pick};
use super::pinned::{PinnedTable, PinnedTables, pin};
use super::run::Run;
use super::transaction::Transaction;
use crate::catalogue::View;

pub(super) struct Relations<'a> {
    pub(super) run: Run<'a>,
    pub(super) tables: PinnedTables,
    pub(super) views: BTreeMap<String, View>,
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
        let tables = match transaction {
            Some(transaction) => transaction.tables(run, &tables)?,
            None => pin(run, &tables)?,
        };
        Ok(Self { run: *run, tables, views, known: BTreeMap::new() })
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
        files.map_or(Ok(()), OpenFiles::check_text_columns).map(|()| planned)
    }
}

impl Catalog for Relations<'_> {
    fn relation(&mut self, wanted: &Ident) -> Result<Option<Relation>> {
        let name = self.name_of(wanted)?.unwrap_or(&wanted.value).to_owned();
        if let Some(View { query, columns, binding, .. }) = self.views.get(&name).cloned() {
            return Ok(Some(Relation::View { name, query, columns, binding }));
        }
        if let Some(table) = self.tables.get(&name).filter(|_| !self.known.contains_key(&name)) {
            self.known.insert(name.clone(), table.relation(self.run.store));
        }
        Ok(self.known.get(&name).cloned())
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
}
