//! Tables and materialized views at one state.
//!
//! The views are locked, the tables give snapshots, and each view is advanced to those after the views beneath it.

use std::any::Any;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use keyfold_dataflow::RowErrors;
use keyfold_table::{Error, ErrorKind, LiveTable, Result, Snapshot};

use super::view::{MaterializedView, ViewPlan};
use crate::LocalStore;

/// How many times a read starts again, because a view or a table was being repaired or replaced.
const MOST_RETRIES: usize = 3;

/// A materialized view at one state.
#[derive(Clone)]
pub(crate) struct ViewRows {
    pub(crate) rows: Snapshot,
    pub(crate) plan: Arc<ViewPlan>,
    /// Its own, and those of the views beneath it.
    pub(crate) errors: RowErrors,
    /// Whether it, or a view beneath it, reads `now()`.
    pub(crate) reads_clock: bool,
}

#[derive(Default)]
pub(crate) struct Snapshots {
    pub(crate) tables: BTreeMap<String, Snapshot>,
    pub(crate) views: BTreeMap<String, ViewRows>,
    /// How often the view that was [caught up](catch_up) should be advanced for its clock.
    pub(super) tick: Option<Duration>,
}

/// The materialized view `name`, which is built if need be, and its table.
pub(crate) fn find(store: &LocalStore, name: &str) -> Result<(Arc<MaterializedView>, LiveTable)> {
    let found = store.unfenced().table(name)?.view()?;
    let found =
        found.and_then(|(view, table)| Some(((view as Arc<dyn Any + Send + Sync>).downcast().ok()?, table)));
    found.ok_or_else(|| Error::dropped(name))
}

/// Those of `tables` that exist, `views`, and all that lies beneath those.
pub(crate) fn snapshots(
    store: &LocalStore,
    tables: &BTreeSet<String>,
    views: &BTreeSet<String>,
) -> Result<Snapshots> {
    if views.is_empty() {
        return Ok(Snapshots { tables: store.latest_snapshots(tables)?, ..Snapshots::default() });
    }
    retry(|| advance(store, tables.clone(), views.iter().cloned().collect(), None))
}

/// Advances `view`, but does not wait for its table.
pub(super) fn catch_up(view: &MaterializedView) -> Result<Snapshots> {
    retry(|| advance(&view.store, BTreeSet::new(), Vec::new(), Some(view)))
}

fn retry(attempt: impl Fn() -> Result<Option<Snapshots>>) -> Result<Snapshots> {
    let mut retries = 0;
    loop {
        match attempt() {
            Ok(Some(snapshots)) => return Ok(snapshots),
            Err(error)
                if retries == MOST_RETRIES
                    || !matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Dropped) =>
            {
                return Err(error);
            }
            Err(_) => retries += 1,
            Ok(None) => keyfold_runtime::check_cancelled()?,
        }
    }
}

/// `None` if a view's table was not where the view is.
fn advance(
    store: &LocalStore,
    mut tables: BTreeSet<String>,
    mut wanted: Vec<String>,
    own: Option<&MaterializedView>,
) -> Result<Option<Snapshots>> {
    let (asked, mut others) = (Instant::now(), BTreeMap::new());
    let own = own.map(|view| view.plan(asked).map(|plan| (view, None, plan))).transpose()?;
    wanted.extend(own.iter().flat_map(|(.., plan)| plan.views.clone()));
    while let Some(name) = wanted.pop() {
        if own.as_ref().is_some_and(|(view, ..)| view.name == name) {
            return Err(circle(&name));
        } else if let Entry::Vacant(place) = others.entry(name) {
            let (view, table) = find(store, place.key())?;
            let plan = view.plan(asked)?;
            wanted.extend(plan.views.iter().cloned());
            place.insert((view, table, plan));
        }
    }
    let others = others.values().map(|(view, table, plan)| (&**view, Some(table), Arc::clone(plan)));
    let mut views = Vec::from_iter(others.chain(own));
    views.sort_by_key(|(view, ..)| &view.name);
    // Slow work is done first, so that no view is locked while it waits for what is not beneath it.
    if !matches!(&views[..], [(_, _, plan)] if tables.iter().all(|name| plan.tables.contains(name))) {
        for (view, _, plan) in views.iter().filter(|(_, table, _)| table.is_some()) {
            if !view.stored.lock()?.is_running(&plan.stored) {
                catch_up(view)?;
            }
        }
        store.latest_snapshots(&tables)?;
    }
    let mut waiting = Vec::new();
    for (view, table, plan) in views {
        let (mut locked, find) = (view.stored.lock()?, |name: &str| view.store.table(name)?.live());
        locked.prepare(&plan.stored, view.is_followed.load(Ordering::Acquire).then_some(find))?;
        tables.extend(plan.tables.iter().cloned());
        waiting.push((view, table, plan, locked));
    }

    let mut state = Snapshots { tables: store.latest_snapshots(&tables)?, ..Snapshots::default() };
    let (mut sources, now) = (state.tables.clone(), SystemTime::now());
    while let Some((first, ..)) = waiting.first() {
        let is_ready = |plan: &ViewPlan| plan.views.iter().all(|name| state.views.contains_key(name));
        let next =
            waiting.iter().position(|(_, _, plan, _)| is_ready(plan)).ok_or_else(|| circle(&first.name))?;
        let (view, table, plan, mut locked) = waiting.remove(next);
        let advanced = locked.advance(&sources, now)?;
        let beneath = plan.views.iter().map(|name| &state.views[name]);
        let errors = beneath.clone().fold(advanced.errors, |all, view| all + view.errors);
        let reads_clock = advanced.tick.is_some() || beneath.clone().any(|view| view.reads_clock);
        view.set_errors(errors.left_out);
        let Some(table) = table else {
            state.tick = advanced.tick;
            continue;
        };
        match table.wait_for(&advanced.position, Duration::MAX) {
            // Its log is damaged, and is replaced when the view is next advanced.
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                return Err(Error::new(ErrorKind::Damaged, error));
            }
            outcome => outcome?,
        }
        let rows = table.snapshot()?;
        if *rows.position() != advanced.position {
            return Ok(None);
        }
        sources.insert(view.name.clone(), rows.clone());
        state.views.insert(view.name.clone(), ViewRows { rows, plan, errors, reads_clock });
    }
    Ok(Some(state))
}

fn circle(view: &str) -> Error {
    Error::invalid(format!("the view {view:?} depends on itself: replace it or drop it"))
}
