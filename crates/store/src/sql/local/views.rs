//! CREATE VIEW, and which views use a column.

use std::collections::BTreeSet;

use keyfold_formats::{listed, quoted};
use keyfold_log::{CATALOGUE_LOG, COORDINATION_LOG, random_id};
use keyfold_rows::sql::Span;
use keyfold_rows::sql::ast::{CreateTableOptions, CreateView, Ident, ViewColumnDef};
use keyfold_table::{Error, Result};

use super::materialized;
use super::names::{self, Named};
use super::relations::{Relations, topmost_materialized};
use super::run::Run;
use super::syntax::table_name;
use super::transaction::Transaction;
use crate::catalogue::View;
use crate::sql::script::query_of_view;
use crate::views::{all, dependents};

/// `reads` are the names in its query.
pub(super) fn create(
    run: &Run<'_>,
    create: CreateView,
    reads: &[Ident],
    transaction: Option<&mut Transaction>,
) -> Result<Vec<String>> {
    let CreateView {
        or_alter,
        or_replace,
        materialized: is_materialized,
        secure,
        name,
        name_before_not_exists: _,
        columns,
        query,
        options,
        cluster_by,
        comment,
        with_no_schema_binding,
        if_not_exists,
        temporary,
        copy_grants,
        to,
        params,
    } = create;
    run.refuse_any(&[
        (or_alter, "CREATE OR ALTER"),
        (or_replace && if_not_exists, "OR REPLACE with IF NOT EXISTS"),
        (secure, "SECURE"),
        (temporary, "TEMPORARY"),
        (options != CreateTableOptions::None || params.is_some(), "an option for a view"),
        (!cluster_by.is_empty(), "CLUSTER BY"),
        (comment.is_some(), "COMMENT"),
        (with_no_schema_binding, "WITH NO SCHEMA BINDING"),
        (copy_grants, "COPY GRANTS"),
        (to.is_some(), "CREATE VIEW … TO"),
    ])?;
    run.store.refuse_fence("a change to a view")?;
    let wanted = table_name(run, &name)?;
    let (name, is_replaced) = match names::find(run, &wanted)? {
        None => (wanted.value.clone(), false),
        Some(Named { name, is_view: true }) if or_replace => (name, true),
        Some(other) if if_not_exists => {
            return Ok(vec![format!("there is a {} {:?} already", other.kind(), other.name)]);
        }
        Some(other) => return Err(names::taken(run, &other, &wanted)),
    };
    keyfold_log::check_name(&name)?;
    if [CATALOGUE_LOG, COORDINATION_LOG].contains(&&*name) {
        return Err(run.invalid(format_args!("the name {name:?} is reserved"), wanted.span));
    }

    let mut relations = Relations::load(&Run { parameters: &[], files: None, ..*run }, reads, transaction)?;
    topmost_materialized(reads, &relations.views, is_materialized.into())?;
    let planned = relations.plan(&query)?;
    let mut view = View {
        query: query_of_view(run.text)
            .ok_or_else(|| run.invalid("the view has no query", Span::empty()))?
            .into(),
        columns: planned.columns.iter().map(|(name, _)| name.clone()).collect(),
        binding: planned.binding.clone(),
        dependencies: planned.dependencies.clone(),
        stored_id: is_materialized.then(|| u128::from(random_id()) << 64 | u128::from(random_id())),
    };
    relations.bind_beneath_stored(&query, &mut view.binding);
    rename_columns(run, &mut view.columns, columns)?;
    if is_materialized {
        materialized::check_storable(planned, &view.columns)?;
    }
    if is_replaced {
        check_replacement(run, &name, &mut view)?;
    }
    match run.store.catalogue().put_view(&name, &view, or_replace)? {
        true if is_materialized => materialized::build(run, &name).map(|()| Vec::new()),
        true => Ok(Vec::new()),
        false if if_not_exists => Ok(vec![format!("there is a view {name:?} already")]),
        false => Err(names::taken(run, &Named { name, is_view: true }, &wanted)),
    }
}

fn rename_columns(run: &Run<'_>, columns: &mut [String], names: Vec<ViewColumnDef>) -> Result<()> {
    for (place, ViewColumnDef { name, data_type, options }) in names.into_iter().enumerate() {
        run.refuse_any(&[(
            data_type.is_some() || options.is_some(),
            "a type or an option for a view's column",
        )])?;
        let too_many = || run.invalid("the view names more columns than its query has", name.span);
        *columns.get_mut(place).ok_or_else(too_many)? = name.value.clone();
    }
    let mut seen = BTreeSet::new();
    match columns.iter().find(|name| !seen.insert(*name)) {
        Some(name) => Err(Error::invalid(format!("the view has two columns called {}", quoted(name)))),
        None => Ok(()),
    }
}

/// A new definition must not lead back to the view, or take a column from another. It inherits the old one's indexes.
fn check_replacement(run: &Run<'_>, name: &str, view: &mut View) -> Result<()> {
    let built_on_it = dependents(run.store.catalogue(), run.asked, &[name.into()])?;
    if let Some(through) = view.dependencies.iter().find(|it| *it == name || built_on_it.contains(it)) {
        return Err(Error::invalid(format!("the view {name:?} would depend on itself, through {through:?}")));
    }
    let Some(old) = run.store.catalogue().view(name, run.asked).ok().flatten() else { return Ok(()) };
    if old.stored_id.is_some() != view.stored_id.is_some() {
        let (is, words) =
            if old.stored_id.is_some() { ("is", "MATERIALIZED VIEW") } else { ("is not", "VIEW") };
        return Err(Error::invalid(format!(
            "the view {name:?} {is} materialized: use CREATE OR REPLACE {words}, or drop it first"
        )));
    }
    view.stored_id = old.stored_id;
    let indexes = old.stored_id.map(|id| run.store.catalogue().entry_of(name, id)).transpose()?;
    for column in old.columns.iter().filter(|column| !view.columns.contains(column)) {
        let reads = |field: &String| {
            field.strip_prefix(column).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let mut indexes = indexes.iter().flat_map(|entry| &entry.definition.indexes);
        if let Some(index) = indexes.find(|index| index.fields().iter().any(reads)) {
            let (column, index) = (quoted(column), index.name());
            return Err(Error::invalid(format!(
                "the view {name:?} must keep its column {column}: drop the index {index:?} first"
            )));
        }
        if let users @ [_, ..] = &users_of_column(run, name, column)?[..] {
            let (column, users) = (quoted(column), listed(users));
            return Err(Error::invalid(format!(
                "the view {name:?} must keep its column {column}: these views use it: {users}"
            )));
        }
    }
    Ok(())
}

/// The views that name `column` of the table or view `name`.
pub(super) fn users_of_column(run: &Run<'_>, name: &str, column: &str) -> Result<Vec<String>> {
    let uses = |view: &View| {
        view.binding
            .get(name)
            .is_some_and(|table| table.star.iter().chain(&table.named).any(|used| used == column))
    };
    Ok(all(run.store.catalogue(), run.asked)?
        .into_iter()
        .filter(|(_, view)| uses(view))
        .map(|(name, _)| name)
        .collect())
}
