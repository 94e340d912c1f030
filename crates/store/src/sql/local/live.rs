//! Plans a live query, and tells its dataflow what it needs to know of the store.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use keyfold_dataflow::{PlanContext, PlannedQuery, StoredPlan, Watched};
use keyfold_log::Position;
use keyfold_rows::sql::{ast, parse};
use keyfold_rows::{SqlType, Type};
use keyfold_sql::{Context, DeclaredColumn, Planned, sql_error};
use keyfold_table::{Error, ErrorKind, LiveTable, Result, TableSet, Token};
use keyfold_view::Plan;
use parking_lot::Mutex;

use super::relations::Relations;
use super::run::Run;
use super::survey::Survey;
use super::syntax;
use crate::catalogue::{ChangeAlarm, View};
use crate::codec::Encode;
use crate::materialized::{self, MaterializedView, ViewPlan, ViewRows};
use crate::sql::live_binding::LiveBinding;
use crate::sql::{DescribedWatch, LiveStatement, QueryProgress, ResultColumn, WatchHead};
use crate::{LocalStore, Schema};

/// A plan on guessed fields is made again after each of so many commits, and then after ever more.
const EAGER_TRIES: u64 = 16;

/// What a plan was made with.
struct Definitions {
    store: LocalStore,
    statement: Arc<LiveStatement>,
    binding: LiveBinding,
    /// Each table's log and columns.
    tables: BTreeMap<String, (u128, Option<Arc<Schema>>)>,
    views: BTreeMap<String, View>,
    /// The materialized views that it scans.
    stored: BTreeMap<String, ScannedView>,
    alarm: Option<Arc<ChangeAlarm>>,
    /// Where the tables with guessed fields last were, and how often they have moved.
    guessed_at: (Vec<Position>, u64),
    /// The tables of the dataflow, which always asks about them in one order.
    set: Option<TableSet>,
}

struct ScannedView {
    view: Arc<MaterializedView>,
    table: LiveTable,
    /// The id of the log that it had.
    log_id: u128,
    _watching: Option<Arc<Waker>>,
}

pub(crate) fn watch(store: &LocalStore, mut statement: LiveStatement) -> Result<DescribedWatch> {
    let (known, statement) = (statement.binding.take(), Arc::new(statement));
    let (planned, relied_on) = match &known {
        Some(known) => plan_again(store, &statement, known)?,
        None => plan(store, &statement, None)?,
    };
    if planned.columns.is_empty() {
        let message = "the query would never have a column, since * is bound now and its table has no rows: name the \
                       columns, or declare them with CREATE TABLE";
        return Err(Error::invalid(message));
    }
    let (binding, tables) = (relied_on.binding.clone(), relied_on.tables.keys().cloned().collect());
    let columns = binding.columns.iter().zip(&planned.columns);
    let columns = columns.map(|(name, (_, ty))| ResultColumn { name: name.clone(), ty: *ty }).collect();
    // The same text is another query over other tables, or once its names mean something else.
    let mut description = Vec::new();
    binding.put(&mut description);
    if description.len() > LiveBinding::MAX_LEN {
        return Err(Error::new(
            ErrorKind::Limit,
            "the names of a live query's columns may take at most 256 KiB",
        ));
    }
    statement.text.put(&mut description);
    relied_on.tables.values().for_each(|(log_id, _)| log_id.put(&mut description));
    let planned = with_tables(planned, relied_on)?;
    if known.is_none() {
        planned.plan.check_dates()?;
    }
    planned.tables.values().try_for_each(LiveTable::publish_expiries)?;

    let (own_store, own_statement, latest) =
        (store.clone(), Arc::clone(&statement), Mutex::new(binding.clone()));
    let replan = move || {
        let mut latest = latest.lock();
        let (planned, relied_on) = plan_again(&own_store, &own_statement, &latest)?;
        latest.clone_from(&relied_on.binding);
        with_tables(planned, relied_on)
    };
    let identity = [&description[..], &statement.parameters.identity()];
    let Watched { events, order } =
        store.live_queries().watch(identity, statement.shows_order, planned, replan)?;
    let head = WatchHead { columns, tables, order, binding, is_partial: store.is_partial() };
    Ok(DescribedWatch { head, events })
}

/// Plans a query that has run, with the same columns. What was guessed of a table gives way to what its rows now say.
fn plan_again(
    store: &LocalStore,
    statement: &Arc<LiveStatement>,
    known: &LiveBinding,
) -> Result<(Planned, Definitions)> {
    let (planned, relied_on) = match settle_guesses(store, statement, known) {
        Ok(Some(settled)) => settled,
        _ => plan(store, statement, Some(known)).map_err(outlived)?,
    };
    if planned.columns.len() != known.columns.len() {
        return Err(outlived(Error::invalid("it would have other columns")));
    }
    Ok((planned, relied_on))
}

/// A plan with fewer guesses than `known` has, if the tables now allow one.
fn settle_guesses(
    store: &LocalStore,
    statement: &Arc<LiveStatement>,
    known: &LiveBinding,
) -> Result<Option<(Planned, Definitions)>> {
    if known.guessed.is_empty() {
        return Ok(None);
    }
    let (_, fresh) = plan(store, statement, None)?;
    known.settled_by(&fresh.binding).map(|settled| plan(store, statement, Some(&settled))).transpose()
}

fn plan(
    store: &LocalStore,
    statement: &Arc<LiveStatement>,
    known: Option<&LiveBinding>,
) -> Result<(Planned, Definitions)> {
    plan_with(store, statement, known, false)
}

/// Plans the materialized view `name`. The plan is the same in every process.
pub(super) fn plan_view(
    store: &LocalStore,
    name: &str,
    view: View,
) -> Result<(Arc<ViewPlan>, Box<dyn PlanContext>)> {
    let statement = Arc::new(LiveStatement::new(&view.query, ())?);
    let known =
        LiveBinding { names: view.binding.clone(), columns: view.columns.clone(), guessed: Vec::new() };
    let (planned, mut relied_on) = plan_with(store, &statement, Some(&known), true)?;
    let column = |((name, &(_, ty)), &found): ((&String, _), &Option<_>)| {
        // What comes from an undeclared field gets its type from the view's own rows.
        let sql_type = found.filter(|&found| ty != Type::Any || found != SqlType::Json);
        DeclaredColumn { name: name.clone(), ty, sql_type, is_key: false }
    };
    let columns =
        known.columns.iter().zip(&planned.columns).zip(&planned.types.columns).map(column).collect();
    relied_on.views.insert(name.into(), view);
    let definition = Vec::from_iter(relied_on.views.values().flat_map(View::encode));
    let stored = StoredPlan::new(Plan { columns: known.columns, ..planned.into_plan()? }, &definition).into();
    let (tables, views) =
        (relied_on.tables.keys().cloned().collect(), relied_on.stored.keys().cloned().collect());
    Ok((Arc::new(ViewPlan { stored, columns, tables, views }), Box::new(relied_on)))
}

fn plan_with(
    store: &LocalStore,
    statement: &Arc<LiveStatement>,
    known: Option<&LiveBinding>,
    assumes_statistics: bool,
) -> Result<(Planned, Definitions)> {
    let (text, parameters) = (&statement.text, &statement.parameters.values()?);
    let progress = &QueryProgress::default();
    let run = Run::new(store, text, parameters, progress);
    let outcome = parse(text, |parsed| {
        let (query, survey) = sole_query(&parsed)?;
        let mut relations = Relations::load(&run, &survey.names, None)?;
        relations.assumes_statistics = assumes_statistics;
        let context = Context { text, parameters, now: None, binding: known.map(|known| &known.names) };
        Result::<_>::Ok((
            keyfold_sql::plan(query, &mut relations, context)?,
            relations.tables,
            relations.views,
            relations.stored,
        ))
    });
    let (planned, pinned, views, scanned) = outcome.map_err(|error| sql_error(&error, text))??;
    let mut binding = known.cloned().unwrap_or_default();
    binding.guessed.sort();
    binding.guessed.dedup();
    binding.guessed.retain(|name| pinned.contains_key(name));
    if known.is_none() {
        (binding.names, binding.columns) =
            (planned.binding.clone(), planned.columns.iter().map(|(name, _)| name.clone()).collect());
        // A view keeps a binding of its own.
        for table in pinned
            .values()
            .filter(|table| table.schema.is_none() && planned.binding.contains_key(&table.name))
        {
            binding.guessed.extend(table.source().is_empty()?.then(|| table.name.clone()));
        }
    }
    let tables =
        pinned.into_iter().map(|(name, table)| (name, (table.position.log_id, table.schema))).collect();
    let mut stored = BTreeMap::new();
    for (name, ViewRows { rows, .. }) in scanned {
        let (view, table) = materialized::find(store, &name)?;
        stored.insert(name, ScannedView { view, table, log_id: rows.position().log_id, _watching: None });
    }
    let (store, statement, alarm, guessed_at) =
        (store.clone(), Arc::clone(statement), None, Default::default());
    Ok((
        planned,
        Definitions { store, statement, binding, tables, views, stored, alarm, guessed_at, set: None },
    ))
}

fn sole_query(parsed: &[ast::Statement]) -> Result<(&ast::Query, Survey)> {
    let [statement] = parsed else { return Err(Error::invalid("a live query is one statement")) };
    let what = match (statement, Survey::of(statement)) {
        (ast::Statement::Query(query), survey) if survey.only_reads => return Ok((query, survey)),
        (ast::Statement::Query(_), _) => "a write".into(),
        _ => syntax::opening(statement),
    };
    Err(Error::invalid(format!("only a query can be watched, and this is {what}")))
}

fn with_tables(planned: Planned, relied_on: Definitions) -> Result<PlannedQuery> {
    let tables = relied_on.tables.keys().map(|name| Ok((name.clone(), relied_on.store.table(name)?.live()?)));
    let views = relied_on.stored.iter().map(|(name, scanned)| Ok((name.clone(), scanned.table.clone())));
    let mut assumptions = Vec::new();
    relied_on.stored.values().for_each(|scanned| scanned.log_id.put(&mut assumptions));
    for (log_id, schema) in relied_on.tables.values() {
        (*log_id, schema.as_deref().cloned()).put(&mut assumptions);
    }
    relied_on.views.values().for_each(|view| view.encode().put(&mut assumptions));
    let epoch = Token::scope_of(&assumptions);
    relied_on.binding.put(&mut assumptions);
    // Whether a guess can be settled depends on the parameters.
    if !relied_on.binding.guessed.is_empty() {
        relied_on.statement.parameters.identity().put(&mut assumptions);
    }
    Ok(PlannedQuery {
        plan: Plan { columns: relied_on.binding.columns.clone(), ..planned.into_plan()? },
        tables: tables.chain(views).collect::<Result<_>>()?,
        epoch,
        assumptions,
        context: Box::new(relied_on),
    })
}

impl Definitions {
    fn shown_positions(&mut self, names: &[&str]) -> Result<Option<Vec<Position>>> {
        if self.set.is_none() {
            let tables =
                names.iter().map(|name| self.store.table(name)?.live()).collect::<Result<Vec<_>>>()?;
            let logs = self.store.logs().log_set(&Vec::from_iter(tables.iter().map(LiveTable::log)))?;
            self.set = Some(TableSet::new(tables, logs));
        }
        self.set.as_ref().map_or(Ok(None), TableSet::shown_positions)
    }

    /// Whether a table whose fields were guessed has rows by now that settle them.
    fn can_stop_guessing(&mut self) -> bool {
        let position =
            |name: &String| Some(self.store.table(name).ok()?.opened()?.snapshot().ok()?.position().clone());
        let positions = Vec::from_iter(self.binding.guessed.iter().filter_map(position));
        if positions == self.guessed_at.0 {
            return false;
        }
        let moves = self.guessed_at.1 + 1;
        self.guessed_at = (positions, moves);
        // To learn that no row has a field takes a scan.
        if moves > EAGER_TRIES && !moves.is_power_of_two() {
            return false;
        }
        let settled = settle_guesses(&self.store, &self.statement, &self.binding);
        if settled.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable) {
            self.guessed_at = (Vec::new(), moves - 1);
        }
        matches!(settled, Ok(Some(_)))
    }
}

impl PlanContext for Definitions {
    fn set_waker(&mut self, waker: Waker) {
        for scanned in self.stored.values_mut() {
            scanned._watching = Some(scanned.view.error_watchers.register(waker.clone()));
        }
        self.alarm = Some(self.store.catalogue().alarm(self.tables.keys().chain(self.views.keys()), waker));
    }

    fn is_outdated(&mut self) -> Result<bool> {
        let has_other_log =
            |it: &ScannedView| !it.table.snapshot().is_ok_and(|rows| rows.position().log_id == it.log_id);
        if self.can_stop_guessing() || self.stored.values().any(has_other_log) {
            return Ok(true);
        } else if !self.alarm.as_ref().is_some_and(|alarm| alarm.take()) {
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
                    Ok(id) if id != *log_id => Err(Error::dropped(name)),
                    Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Dropped) => {
                        Err(Error::dropped(name))
                    }
                    _ => Ok(true),
                };
            }
        }
        Ok(false)
    }

    fn errors(&self) -> u64 {
        self.stored.values().map(|scanned| scanned.view.errors()).sum()
    }

    fn consistent_ends(&mut self, tables: &[&str]) -> Result<Option<Vec<Position>>> {
        // Topics share no instant, but a view must still be at one state with its own sources.
        if !self.store.logs().abilities().consistent_ends && self.stored.is_empty() {
            return Ok(None);
        }
        // Whatever makes this fail, the snapshots meet too.
        if self.stored.is_empty()
            && let Ok(Some(ends)) = self.shown_positions(tables)
        {
            return Ok(Some(ends));
        }
        let (views, others) =
            tables.iter().map(|&name| name.to_owned()).partition(|name| self.stored.contains_key(name));
        let state = materialized::snapshots(&self.store, &others, &views)?;
        let mut snapshots = state.tables;
        snapshots.extend(state.views.into_iter().map(|(name, view)| (name, view.rows)));
        let end = |&name| {
            snapshots.get(name).map(|rows| rows.position().clone()).ok_or_else(|| Error::dropped(name))
        };
        tables.iter().map(end).collect::<Result<_>>().map(Some)
    }
}

/// Why a query that was running cannot be planned again.
fn outlived(cause: Error) -> Error {
    let kind = match cause.kind() {
        ErrorKind::NotFound => ErrorKind::Dropped,
        ErrorKind::Invalid => ErrorKind::Invalid,
        _ => return cause,
    };
    Error::new(kind, format!("the live query no longer fits its tables and views: {cause}"))
}
