//! CREATE TABLE, CREATE INDEX and DROP. Each gives the notes for its result.

use keyfold_formats::{listed, quoted};
use keyfold_log::Settings;
use keyfold_rows::sql::ast::helpers::stmt_create_table::CreateTableBuilder;
use keyfold_rows::sql::ast::{
    self, CreateIndex, CreateTable, CreateTableOptions, Expr, Ident, IndexColumn, IndexType, ObjectName,
    ObjectType, OrderByExpr, OrderBySort,
};
use keyfold_rows::sql::{Span, place_of};
use keyfold_sql::{Catalog, DeclaredColumn, Relation};
use keyfold_table::{Error, ErrorKind, Result};
use keyfold_view::Source;

use super::columns::{Declaration, Setting};
use super::materialized;
use super::names::{self, Named, pick, suggestion};
use super::pinned::{PinnedTable, pin};
use super::relations::Relations;
use super::run::Run;
use super::syntax::{column_name, table_name};
use super::target::{HIDDEN_COLUMNS, find_field, find_name};
use super::transaction::Transaction;
use crate::{Schema, Store, views};

/// Is asked before a topic is deleted.
pub(super) type ConfirmDrop = dyn Fn(&str) -> Result<()> + Send;

pub(super) fn create_table(
    run: &Run<'_>,
    mut create: CreateTable,
    transaction: Option<&mut Transaction>,
) -> Result<Vec<String>> {
    use std::mem::take;
    let (columns, constraints) = (take(&mut create.columns), take(&mut create.constraints));
    let (options, if_not_exists) = (take(&mut create.table_options), take(&mut create.if_not_exists));
    run.refuse_any(&[(create.query.is_some(), "CREATE TABLE … AS"), (create.temporary, "TEMPORARY")])?;
    // It has dozens of other clauses, and whatever is left of it now spells out those that it uses.
    if create != CreateTableBuilder::new(create.name.clone()).build() {
        return Err(run.unsupported(create.to_string().replace(" ()", " (…)"), Span::empty()));
    }
    let (mut declaration, mut settings) = (Declaration::default(), Settings::default());
    let is_declared = !columns.is_empty() || !constraints.is_empty();
    columns.into_iter().try_for_each(|column| declaration.add_column(run, column))?;
    constraints.into_iter().try_for_each(|constraint| declaration.add_constraint(run, constraint))?;
    let schema = is_declared.then(|| declaration.schema(run)).transpose()?;
    let options = match options {
        CreateTableOptions::None => Vec::new(),
        CreateTableOptions::With(options) => options,
        other => return Err(run.unsupported(other, Span::empty())),
    };
    for option in &options {
        match Setting::parse(run, option)? {
            Setting::Ttl(ttl) => settings.ttl = ttl,
            Setting::History(history) => settings.keep_history = history,
            Setting::Partitions(count) => settings.partitions = Some(count),
            Setting::Replicas(count) => settings.replicas = Some(count),
        }
    }

    let (wanted, store) = (table_name(run, &create.name)?, Store::new(run.store.clone()));
    let create = || match &schema {
        Some(schema) => store.create_declared(&wanted.value, &settings, schema),
        None => store.create(&wanted.value, &settings),
    };
    let other = match names::find(run, &wanted)? {
        Some(other) if if_not_exists => other,
        Some(other) => return Err(names::taken(run, &other, &wanted)),
        None => match create() {
            Err(error) if if_not_exists && error.kind() == ErrorKind::AlreadyExists => {
                Named { name: wanted.value.clone(), is_view: false }
            }
            created => {
                created?;
                transaction.into_iter().for_each(|transaction| transaction.forget(&wanted.value));
                return Ok(Vec::new());
            }
        },
    };
    let mut note = format!("there is a {} {:?} already", other.kind(), other.name);
    if let Some(schema) = schema.filter(|_| !other.is_view)
        && declare_if_unused(run, &other.name, &schema)?
    {
        transaction.map_or(Ok(()), |transaction| transaction.redeclare(run, &other.name))?;
        note += ", which had no columns and had never been written, so it was given these";
    }
    Ok(vec![note])
}

/// A table is made first and declared second, so its maker may be between the two, or have died there.
fn declare_if_unused(run: &Run<'_>, name: &str, schema: &Schema) -> Result<bool> {
    if run.store.catalogue().revision(name, run.asked)? != 0 {
        return Ok(false);
    }
    let is_unused =
        |table: PinnedTable| table.schema.is_none() && table.position.offsets.iter().all(|&end| end == 0);
    if !pin(run, &[name.into()].into())?.remove(name).is_some_and(is_unused) {
        return Ok(false);
    }
    match run.store.table(name)?.redeclare(None, schema) {
        Err(error) if error.kind() == ErrorKind::ConditionFailed => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

pub(super) fn create_index(run: &Run<'_>, create: CreateIndex) -> Result<Vec<String>> {
    let CreateIndex {
        name,
        table_name: on,
        using,
        columns,
        unique,
        // Every index is built while writes go on.
        concurrently: _,
        r#async,
        if_not_exists,
        include,
        nulls_distinct,
        with,
        predicate,
        index_options,
        alter_options,
    } = create;
    run.refuse_some(using.filter(|kind| *kind != IndexType::BTree).map(|kind| format!("USING {kind}")))?;
    run.refuse_any(&[
        (unique, "CREATE UNIQUE INDEX"),
        (r#async, "ASYNC"),
        (!include.is_empty(), "INCLUDE"),
        (nulls_distinct.is_some(), "NULLS DISTINCT"),
        (predicate.is_some(), "an index with WHERE"),
        (
            !with.is_empty() || !index_options.is_empty() || !alter_options.is_empty(),
            "an option for an index",
        ),
    ])?;
    let wanted = table_name(run, &on)?;
    let on = names::indexable(run, &wanted, false)?.unwrap_or_default();
    let mut relations = Relations::load(run, std::slice::from_ref(&wanted), None)?;
    let Some(Relation::Table { source, declared }) = relations.relation(&wanted)? else {
        return Err(names::missing(run, "table", &wanted));
    };
    let field = |part| indexed_field(run, &source, declared.as_deref(), part);
    let fields = columns.iter().map(field).collect::<Result<Vec<_>>>()?;
    std::mem::drop((relations, source));

    let table = Store::new(run.store.clone()).table(&on)?;
    let indexes = table.definition()?.indexes;
    let known = indexes.iter().map(|index| index.name());
    let name = match name {
        Some(name) => {
            let name = column_name(run, &name)?;
            pick(&name, known)?.unwrap_or(&name.value).to_owned()
        }
        None => {
            let words =
                fields.iter().flat_map(|field| field.split(|letter: char| !letter.is_ascii_alphanumeric()));
            let stem = format!("{on}_{}", Vec::from_iter(words.filter(|word| !word.is_empty())).join("_"));
            let numbered =
                (0..).map(|n| format!("{stem:.60}_idx{}", if n > 0 { n.to_string() } else { String::new() }));
            numbered.into_iter().find(|name| known.clone().all(|taken| taken != name)).unwrap_or_default()
        }
    };
    match table.create_index(&name, fields) {
        Err(error) if if_not_exists && error.kind() == ErrorKind::AlreadyExists => {
            Ok(vec![error.to_string()])
        }
        created => created.map(|()| Vec::new()),
    }
}

/// A column of an index, as [`Table::create_index`](crate::Table::create_index) takes it.
fn indexed_field(
    run: &Run<'_>,
    source: &Source,
    declared: Option<&[DeclaredColumn]>,
    part: &IndexColumn,
) -> Result<String> {
    let IndexColumn { column: OrderByExpr { expr, options, with_fill }, operator_class } = part;
    let refusal = || run.unsupported(format_args!("an index on {part}"), place_of(expr));
    let path = match if let Expr::Nested(inner) = expr { inner } else { expr } {
        Expr::Identifier(name) => std::slice::from_ref(name),
        Expr::CompoundIdentifier(path) => path,
        _ => &[],
    };
    // ASC, DESC and the place of nulls change no result, since a query sorts what an index does not give in order.
    let is_plain = !matches!(options.sort, Some(OrderBySort::Using(_)))
        && with_fill.is_none()
        && operator_class.is_none();
    let (first, inner) = path.split_first().filter(|_| is_plain).ok_or_else(refusal)?;
    if pick(first, HIDDEN_COLUMNS.into_iter())?.is_some() {
        return Err(refusal());
    }
    let found = match declared {
        Some(columns) => {
            Some(columns[find_name(run, columns.iter().map(|it| &*it.name), first)?].name.clone())
        }
        None => find_field(source, first)?,
    };
    if found.is_none() && first.quote_style.is_none() && !source.is_empty()? {
        let hint = suggestion(first, source.fields()?.iter().map(String::as_str));
        let message = format!(
            "no row has a field {} (in double quotes it is indexed anyway){hint}",
            quoted(&first.value)
        );
        return Err(run.invalid(message, first.span));
    }
    let is_sure = (found.is_some() && inner.is_empty()) || path.iter().any(|part| part.quote_style.is_some());
    let field =
        inner.iter().fold(found.unwrap_or_else(|| first.value.clone()), |all, part| all + "." + &part.value);
    Ok(if is_sure { serde_json::Value::from(field).to_string() } else { field })
}

pub(super) fn drop(
    run: &Run<'_>,
    statement: ast::Statement,
    confirm: &ConfirmDrop,
    mut transaction: Option<&mut Transaction>,
) -> Result<Vec<String>> {
    let ast::Statement::Drop { object_type, if_exists, names, cascade, restrict: _, purge, temporary, table } =
        statement
    else {
        return Err(run.unsupported(statement, Span::empty()));
    };
    run.refuse_any(&[(purge, "PURGE"), (temporary, "TEMPORARY")])?;
    let (kind, mut notes) = match object_type {
        ObjectType::Index => return drop_indexes(run, &names, table.as_ref(), if_exists),
        ObjectType::Table if table.is_none() => ("table", Vec::new()),
        ObjectType::View | ObjectType::MaterializedView if table.is_none() => ("view", Vec::new()),
        _ => return Err(run.unsupported(format_args!("DROP {object_type}"), Span::empty())),
    };
    run.store.refuse_fence("a drop")?;
    let (all, mut dropped) = (names::all(run)?, Vec::new());
    for wanted in &names {
        let wanted = table_name(run, wanted)?;
        let of_kind = all.iter().filter(|named| named.kind() == kind).map(|named| &*named.name);
        match (pick(&wanted, of_kind)?, names::find(run, &wanted)) {
            (Some(name), _) if dropped.iter().any(|known| known == name) => {}
            (Some(name), _) => dropped.push(name.to_owned()),
            (None, Ok(Some(other))) => {
                let (name, kind) = (&other.name, other.kind());
                return Err(run.invalid(
                    format_args!("{name:?} is a {kind}: use DROP {}", kind.to_uppercase()),
                    wanted.span,
                ));
            }
            (None, _) if if_exists => notes.push(format!("there is no {kind} {}", quoted(&wanted.value))),
            (None, _) => return Err(names::missing(run, kind, &wanted)),
        }
    }
    let dependents = views::dependents(run.store.catalogue(), run.asked, &dropped)?;
    if !dependents.is_empty() {
        if !cascade {
            return Err(views::still_in_use(&dropped, &dependents, "add CASCADE"));
        }
        notes.push(format!("these views were dropped too: {}", listed(&dependents)));
    }
    if kind == "table" && run.store.logs().abilities().shared_logs {
        dropped.iter().try_for_each(|name| confirm(name))?;
    }
    let dependents = dependents.into_iter().rev().map(|name| Named { name, is_view: true });
    for Named { name, is_view } in
        dependents.chain(dropped.into_iter().map(|name| Named { name, is_view: kind == "view" }))
    {
        let outcome = match is_view {
            true => run.store.catalogue().drop_view(&name).and_then(|()| materialized::clean_up(run, &name)),
            false => Store::new(run.store.clone()).drop_table(&name),
        };
        match outcome {
            Err(error) if if_exists && error.kind() == ErrorKind::NotFound => {}
            outcome => outcome?,
        }
        transaction.iter_mut().for_each(|transaction| transaction.forget(&name));
    }
    Ok(notes)
}

/// Each table names its own indexes, so a name that several have needs its table: `DROP INDEX name ON table`.
fn drop_indexes(
    run: &Run<'_>,
    wanted: &[ObjectName],
    on: Option<&ObjectName>,
    if_exists: bool,
) -> Result<Vec<String>> {
    let tables = match on {
        Some(on) => Vec::from_iter(names::indexable(run, &table_name(run, on)?, if_exists)?),
        None => names::all(run)?.into_iter().map(|named| named.name).collect(),
    };
    let (store, mut indexes) = (Store::new(run.store.clone()), Vec::new());
    for table in tables {
        if run.store.catalogue().revision(&table, run.asked)? != 0 {
            indexes.push((store.table(&table)?.definition()?.indexes, table));
        }
    }
    let (mut dropped, mut notes) = (Vec::new(), Vec::new());
    for wanted in wanted {
        let wanted: Ident = table_name(run, wanted)?;
        let mut found = Vec::new();
        for (indexes, table) in &indexes {
            found.extend(pick(&wanted, indexes.iter().map(|index| index.name()))?.map(|name| (table, name)));
        }
        let absence = format!("there is no index {}", quoted(&wanted.value));
        match found[..] {
            [only] => dropped.extend(Some(only).filter(|only| !dropped.contains(only))),
            [] if if_exists => notes.push(absence),
            [] => return Err(Error::new(ErrorKind::NotFound, run.invalid(absence, wanted.span))),
            _ => {
                let tables = listed(&Vec::from_iter(found.iter().map(|(table, _)| table)));
                let message =
                    format!("each of {tables} has such an index: write DROP INDEX {wanted} ON and the table");
                return Err(run.invalid(message, wanted.span));
            }
        }
    }
    dropped.into_iter().try_for_each(|(table, name)| store.table(table)?.drop_index(name))?;
    Ok(notes)
}
