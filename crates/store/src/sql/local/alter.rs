//! ALTER TABLE. Adding columns to a table that has none declares it.

use keyfold_formats::{listed, quoted};
use keyfold_rows::Value;
use keyfold_rows::sql::Span;
use keyfold_rows::sql::ast::{AlterColumnOperation, AlterTable, AlterTableOperation, DropBehavior};
use keyfold_runtime::check_cancelled;
use keyfold_table::{Error, ErrorKind, Result, Scan};

use super::columns::{Declaration, Setting, default};
use super::names::{self, pick};
use super::run::Run;
use super::syntax::{column_name, opening, table_name};
use super::target::find_column;
use super::transaction::Transaction;
use super::views;
use crate::{Alteration, Schema, Store, Table};

pub(super) fn run(
    run: &Run<'_>,
    alter: AlterTable,
    mut transaction: Option<&mut Transaction>,
) -> Result<Vec<String>> {
    let AlterTable { name, if_exists, only: _, operations, location, on_cluster, table_type, end_token: _ } =
        alter;
    run.refuse_any(&[
        (location.is_some(), "LOCATION"),
        (on_cluster.is_some(), "ON CLUSTER"),
        (table_type.is_some(), "ALTER of that kind of table"),
    ])?;
    let wanted = table_name(run, &name)?;
    let Some(name) = names::table(run, &wanted, if_exists)? else {
        return Ok(vec![format!("there is no table {}", quoted(&wanted.value))]);
    };
    let table = Store::new(run.store.clone()).table(&name)?;
    loop {
        let old = table.definition()?.schema;
        match apply(run, &table, old.as_ref(), &operations, transaction.as_deref()) {
            // Another ALTER came first.
            Err(error)
                if matches!(error.kind(), ErrorKind::ConditionFailed | ErrorKind::Invalid)
                    && table.definition()?.schema != old =>
            {
                check_cancelled()?
            }
            outcome => {
                let has_written =
                    transaction.as_ref().and_then(|it| it.pending(&name)).is_some_and(|it| !it.is_empty());
                let (notes, changes_columns) = outcome.map_err(|error| match has_written {
                    true => error.followed_by(". ALTER checks the rows both with and without this transaction's writes, so commit those first"),
                    false => error,
                })?;
                if let Some(transaction) = transaction.take().filter(|_| changes_columns) {
                    transaction.redeclare(run, &name)?;
                }
                return Ok(notes);
            }
        }
    }
}

/// Makes `operations` on a table that has the columns `old`. It gives its notes, and whether it changed those.
fn apply(
    run: &Run<'_>,
    table: &Table,
    old: Option<&Schema>,
    operations: &[AlterTableOperation],
    transaction: Option<&Transaction>,
) -> Result<(Vec<String>, bool)> {
    let name = table.name();
    let mut edit = Edit { declaration: old.map(Declaration::of).unwrap_or_default(), ..Edit::default() };
    operations.iter().try_for_each(|operation| edit.add(run, name, operation.clone()))?;
    let Edit { declaration, mut settings, notes, changes_columns } = edit;
    if !changes_columns {
        // A ttl is the likelier to be refused, so it goes first.
        settings.sort_by_key(|setting| !matches!(setting, Alteration::Ttl(_)));
        return settings.into_iter().try_for_each(|setting| table.alter(setting)).map(|()| (notes, false));
    }
    run.refuse_any(&[(!settings.is_empty(), "changing columns and settings in one ALTER TABLE")])?;
    let new = declaration.schema(run)?;
    let pending = transaction.and_then(|transaction| transaction.pending(name));
    let mut pending = pending.into_iter().flatten().filter_map(|(key, value)| Some((key, value.as_ref()?)));
    if let Some(old) = old {
        let is_new = |name: &str| old.columns().iter().all(|column| column.name != name);
        if let Some(column) =
            new.columns().iter().find(|column| column.default.is_some() && is_new(&column.name))
            && (pending.clone().next().is_some()
                || table.catch_up().and(table.count(Scan::all().at_most(1)))? > 0)
        {
            return Err(Error::invalid(format!(
                "the rows of {name:?} would lack the default of {}, since no ALTER rewrites a row. Add the column with \
                 no default, UPDATE the rows, and then ALTER COLUMN … SET DEFAULT",
                quoted(&column.name)
            )));
        }
    }
    pending.try_for_each(|(key, value)| new.check(key, value))?;
    match old.and_then(|old| single_change(old, &new)) {
        Some(change) => table.alter(change),
        None => run.store.table(name)?.redeclare(old, &new),
    }?;
    Ok((notes, true))
}

/// The one column whose adding or dropping makes `new` of `old`, if there is one. Adding a column reads no row.
fn single_change(old: &Schema, new: &Schema) -> Option<Alteration> {
    let gives_new = |changed: Result<Schema>| changed.is_ok_and(|changed| changed == *new);
    let added = new.columns().last().filter(|last| gives_new(old.with_column((*last).clone())));
    let dropped = old.columns().iter().find(|column| !new.columns().contains(column));
    match (added, dropped.filter(|column| gives_new(old.without_column(&column.name)))) {
        (Some(column), _) => Some(Alteration::AddColumn(column.clone())),
        (_, Some(column)) => Some(Alteration::DropColumn(column.name.clone())),
        _ => None,
    }
}

#[derive(Default)]
struct Edit {
    declaration: Declaration,
    changes_columns: bool,
    settings: Vec<Alteration>,
    notes: Vec<String>,
}

impl Edit {
    fn add(&mut self, run: &Run<'_>, table: &str, operation: AlterTableOperation) -> Result<()> {
        let columns = &mut self.declaration.columns;
        let has = |columns: &[crate::Column], name| {
            pick(name, columns.iter().map(|column| &*column.name)).map(|found| found.is_some())
        };
        match operation {
            AlterTableOperation::SetOptionsParens { options } => {
                return options.iter().try_for_each(|option| self.set(run, Setting::parse(run, option)?));
            }
            AlterTableOperation::ResetOptions { options } => {
                let reset = |name| Setting::new(run, &column_name(run, name)?, Value::Null);
                return options.iter().try_for_each(|name| self.set(run, reset(name)?));
            }
            AlterTableOperation::AddColumn {
                column_keyword: _,
                if_not_exists,
                column_def,
                column_position,
            } => {
                run.refuse_some(column_position)?;
                if if_not_exists && has(columns, &column_def.name.clone())? {
                    self.notes.push(format!("there is a column {} already", quoted(&column_def.name.value)));
                    return Ok(());
                }
                self.declaration.add_column(run, column_def)?;
            }
            AlterTableOperation::AddConstraint { constraint, not_valid } => {
                run.refuse_any(&[(not_valid, "NOT VALID")])?;
                self.declaration.add_constraint(run, constraint)?;
            }
            AlterTableOperation::DropColumn {
                has_column_keyword: _,
                column_names,
                if_exists,
                drop_behavior,
            } => {
                run.refuse_any(&[(drop_behavior == Some(DropBehavior::Cascade), "DROP COLUMN … CASCADE")])?;
                for name in &column_names {
                    if if_exists && pick(name, columns.iter().map(|column| &*column.name))?.is_none() {
                        self.notes.push(format!("there is no column {}", quoted(&name.value)));
                        continue;
                    }
                    let column = columns.remove(find_column(run, columns, name)?).name;
                    if let users @ [_, ..] = &views::users_of_column(run, table, &column)?[..] {
                        let message =
                            format!("cannot drop the column {name}: these views use it: {}", listed(users));
                        return Err(run.invalid(message, name.span));
                    }
                    self.changes_columns = true;
                }
                return Ok(());
            }
            AlterTableOperation::AlterColumn { column_name, op } => {
                let place = find_column(run, columns, &column_name)?;
                let is_in_key = self.declaration.is_in_key(place);
                let column = &mut self.declaration.columns[place];
                match op {
                    AlterColumnOperation::SetNotNull => column.is_nullable = false,
                    AlterColumnOperation::DropNotNull if is_in_key => {
                        let message =
                            format!("the column {column_name} is in the primary key, so it cannot be null");
                        return Err(run.invalid(message, column_name.span));
                    }
                    AlterColumnOperation::DropNotNull => column.is_nullable = true,
                    AlterColumnOperation::SetDefault { value } => {
                        column.default = default(run, column, &value)?
                    }
                    AlterColumnOperation::DropDefault => column.default = None,
                    other => {
                        return Err(run.unsupported(
                            format_args!("ALTER COLUMN … {}", opening(&other)),
                            column_name.span,
                        ));
                    }
                }
            }
            other => {
                return Err(run.unsupported(format_args!("ALTER TABLE … {}", opening(&other)), Span::empty()));
            }
        }
        self.changes_columns = true;
        Ok(())
    }

    fn set(&mut self, run: &Run<'_>, setting: Setting) -> Result<()> {
        self.settings.push(match setting {
            Setting::Ttl(ttl) => Alteration::Ttl(ttl),
            Setting::History(history) => Alteration::History(history),
            Setting::Partitions(_) | Setting::Replicas(_) => {
                return Err(run.unsupported("changing a table's partitions or replicas", Span::empty()));
            }
        });
        Ok(())
    }
}
