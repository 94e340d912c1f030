//! Plans a live query, and tells its dataflow what it needs to know of the store.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use keyfold_dataflow::{PlanContext, PlannedQuery, Watched};
use keyfold_log::Position;
use keyfold_rows::sql::{ast, parse};
use keyfold_sql::{Binding, Context, Planned, sql_error};
use keyfold_table::{Error, ErrorKind, LiveTable, Reads, Result};

use super::relations::Relations;
use super::run::{Run, present};
use super::survey::Survey;
use super::syntax;
use crate::catalogue::{ChangeAlarm, View};
use crate::codec::Encode;
use crate::sql::{DescribedWatch, LiveStatement, QueryProgress, ResultColumn, WatchHead};
use crate::{LocalStore, Schema};

/// The views, and each table's log and columns, that a plan was made with.
struct Definitions {
    store: LocalStore,
    tables: BTreeMap<String, (u128, Option<Arc<Schema>>)>,
    views: BTreeMap<String, View>,
    alarm: Option<Arc<ChangeAlarm>>,
}

pub(crate) fn watch(store: &LocalStore, statement: LiveStatement) -> Result<DescribedWatch> {
    let (planned, relied_on) = plan(store, &statement, None)?;
    if planned.columns.is_empty() {
        let message = "the query would never have a column, since * is bound now and its table has no rows: name the \
                       columns, or declare them with CREATE TABLE";
        return Err(Error::invalid(message));
    }
    let columns =
        planned.columns.iter().map(|(name, ty)| ResultColumn { name: name.clone(), ty: *ty }).collect();
    let (binding, tables) = (planned.binding.clone(), relied_on.tables.keys().cloned().collect());
    // The same text is another query over other tables, or once its names mean something else.
    let mut description = Vec::new();
    format!("{:?} {binding:?} {columns:?}", statement.text).put(&mut description);
    relied_on.tables.values().for_each(|(log_id, _)| log_id.put(&mut description));
    let planned = with_tables(planned, relied_on)?;
    planned.plan.check_dates()?;
    planned.tables.values().try_for_each(LiveTable::publish_expiries)?;

    let (parameters, shows_order, own_store) =
        (statement.parameters.0.clone(), statement.shows_order, store.clone());
    let plan_again = move || {
        let (planned, relied_on) = plan(&own_store, &statement, Some(&binding)).map_err(outlived)?;
        with_tables(planned, relied_on)
    };
    let Watched { events, order } =
        store.live_queries().watch([&description, &parameters], shows_order, planned, plan_again)?;
    Ok(DescribedWatch { head: WatchHead { columns, tables, order }, events })
}

fn plan(
    store: &LocalStore,
    statement: &LiveStatement,
    binding: Option<&Binding>,
) -> Result<(Planned, Definitions)> {
    let (text, parameters) = (&statement.text, &statement.parameters.values()?);
    let progress = &QueryProgress::default();
    let run = Run { store, text, parameters, now: present(), asked: Instant::now(), files: None, progress };
    let outcome = parse(text, |parsed| {
        let [statement] = &parsed[..] else { return Err(Error::invalid("a live query is one statement")) };
        let survey = Survey::of(statement);
        let (ast::Statement::Query(query), true) = (statement, survey.only_reads) else {
            let what = if matches!(statement, ast::Statement::Query(_)) {
                "a write".into()
            } else {
                syntax::opening(statement)
            };
            return Err(Error::invalid(format!("only a query can be watched, and this is {what}")));
        };
        let mut relations = Relations::load(&run, &survey.names, None)?;
        let planned =
            keyfold_sql::plan(query, &mut relations, Context { text, parameters, now: None, binding })?;
        let tables =
            relations.tables.into_iter().map(|(name, table)| (name, (table.position.log_id, table.schema)));
        Ok((
            planned,
            Definitions {
                store: store.clone(),
                tables: tables.collect(),
                views: relations.views,
                alarm: None,
            },
        ))
    });
    outcome.map_err(|error| sql_error(&error, text))?
}

fn with_tables(planned: Planned, relied_on: Definitions) -> Result<PlannedQuery> {
    let tables = relied_on.tables.keys().map(|name| Ok((name.clone(), relied_on.store.table(name)?.live()?)));
    Ok(PlannedQuery {
        plan: planned.into_plan()?,
        tables: tables.collect::<Result<_>>()?,
        context: Box::new(relied_on),
    })
}

impl PlanContext for Definitions {
    fn definitions(&self) -> String {
        format!("{:?} {:?}", self.tables, self.views)
    }

    fn set_waker(&mut self, waker: Waker) {
        self.alarm = Some(self.store.catalogue().alarm(self.tables.keys().chain(self.views.keys()), waker));
    }

    fn is_outdated(&mut self) -> Result<bool> {
        if !self.alarm.as_ref().is_some_and(|alarm| alarm.take()) {
            return Ok(false);
        }
        let (catalogue, asked) = (self.store.catalogue(), Instant::now());
        for (name, view) in &self.views {
            if catalogue.view(name, asked)?.as_ref() != Some(view) {
                return Ok(true);
            }
        }
        for (name, (log_id, schema)) in self.tables.iter().filter(|_| !self.store.is_mapped()) {
            if catalogue.schema(name, *log_id, asked)?.0.as_ref() != schema.as_deref() {
                // A table that is dropped loses its columns too, and another may have its name by now.
                return match self.store.logs().open(name).and_then(|log| log.id()).map_err(Error::from) {
                    Ok(id) if id != *log_id => Err(dropped(name)),
                    Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Dropped) => {
                        Err(dropped(name))
                    }
                    _ => Ok(true),
                };
            }
        }
        Ok(false)
    }

    fn consistent_ends(&mut self, tables: &[&str]) -> Result<Option<Vec<Position>>> {
        if !self.store.logs().abilities().consistent_ends {
            return Ok(None);
        }
        let snapshots =
            self.store.snapshots(&tables.iter().map(|&name| (name.into(), Reads::default())).collect())?;
        let end =
            |&name| snapshots.get(name).map(|rows| rows.position().clone()).ok_or_else(|| dropped(name));
        tables.iter().map(end).collect::<Result<_>>().map(Some)
    }
}

fn dropped(table: &str) -> Error {
    Error::new(ErrorKind::Dropped, format!("the table {table:?} was dropped"))
}

/// Why a query that was running cannot be planned again.
fn outlived(cause: Error) -> Error {
    let kind = if cause.kind() == ErrorKind::NotFound { ErrorKind::Dropped } else { cause.kind() };
    Error::new(kind, format!("the live query no longer fits its tables and views: {cause}"))
}
