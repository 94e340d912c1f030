//! Snapshots of several tables at one state.
//!
//! The logs say where they all ended at one instant, and each fold takes a snapshot as it passes that end. The folds
//! are held still while the logs are asked, since one that had gone past its end could not go back.

use std::cell::Cell;
use std::time::Instant;

use keyfold_log::{LogSet, Position};
use keyfold_runtime::{Spin, check_cancelled};

use super::patience::persist;
use crate::fold::Capture;
use crate::{LiveTable, Result, Snapshot};

pub(super) fn caught_up(tables: &[LiveTable]) -> Result<Vec<Snapshot>> {
    tables.iter().try_for_each(LiveTable::catch_up)?;
    latest(tables)
}

fn latest(tables: &[LiveTable]) -> Result<Vec<Snapshot>> {
    tables.iter().map(|table| table.read(|snapshot| Ok(snapshot.clone()))).collect()
}

/// Where the logs ended at one instant, if the tables show just that, as they usually do.
pub(super) fn shown_ends(tables: &[LiveTable], logs: &dyn LogSet) -> Result<Option<Vec<Position>>> {
    let asked = Instant::now();
    tables.iter().try_for_each(|table| table.refresh_rules(asked))?;
    let ends = logs.ends()?;
    Ok(tables.iter().zip(&ends).all(|(table, end)| comes_to_show(table, end)).then_some(ends))
}

fn is_at(shown: &Snapshot, end: &Position) -> bool {
    shown.position().covers(end) && end.covers(shown.position())
}

pub(super) fn at_one_instant(tables: &[LiveTable], logs: &dyn LogSet) -> Result<Vec<Snapshot>> {
    if let Some(ends) = shown_ends(tables, logs)? {
        let shown = latest(tables)?;
        if shown.iter().zip(&ends).all(|(shown, end)| is_at(shown, end)) {
            return Ok(shown);
        }
    }
    loop {
        let captures = persist(|| capture_ends(tables, logs), || wait_for_each(tables, logs))?;
        for (table, _) in tables.iter().zip(&captures).filter(|(_, capture)| capture.get().is_none()) {
            table.driver().catch_up()?;
        }
        let at_present = |capture: &Capture| {
            let snapshot = capture.get().filter(|snapshot| !snapshot.predates_rebuild())?;
            Some(snapshot.with_horizon(snapshot.source().horizon()))
        };
        if let Some(snapshots) = captures.iter().map(at_present).collect() {
            return Ok(snapshots);
        }
        check_cancelled()?;
        tables.iter().try_for_each(LiveTable::catch_up)?;
    }
}

/// It spins for a moment, since a writer may be folding up to `end` just now, and a capture would hold that up.
fn comes_to_show(table: &LiveTable, end: &Position) -> bool {
    thread_local!(static SPIN: Cell<Spin> = Cell::default());
    let driver = table.driver();
    let poll = || match &**driver.shown.load() {
        Ok(shown) if !driver.source.is_damaged() => shown.position().covers(end).then(|| is_at(shown, end)),
        _ => Some(false),
    };
    poll().unwrap_or_else(|| {
        let mut spin = SPIN.get();
        let is_shown = driver.is_following() && spin.until(poll) == Some(true);
        SPIN.set(spin);
        is_shown
    })
}

fn wait_for_each(tables: &[LiveTable], logs: &dyn LogSet) -> Result<()> {
    tables.iter().try_for_each(|table| table.driver().lock(None).map(drop))?;
    Ok(logs.ends().map(drop)?)
}

fn capture_ends(tables: &[LiveTable], logs: &dyn LogSet) -> Result<Vec<Capture>> {
    let mut folds = Vec::with_capacity(tables.len());
    for table in keyfold_log::lock_order(&tables.iter().map(LiveTable::log).collect::<Vec<_>>())? {
        folds.push((table, tables[table].driver().lock(None)?));
    }
    let ends = logs.ends()?;
    folds.sort_by_key(|(table, _)| *table);
    Ok(folds.iter_mut().zip(ends).map(|((_, fold), end)| fold.capture(end)).collect())
}
