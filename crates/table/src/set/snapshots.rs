//! Snapshots of several tables at one state.
//!
//! The logs say where they all ended at one instant, and each fold takes a snapshot as it passes that end. The folds
//! are held still while the logs are asked, since one that had gone past its end could not go back.

use std::time::Instant;

use keyfold_log::{LogSet, Position};
use keyfold_runtime::check_cancelled;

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

pub(super) fn at_one_instant(tables: &[LiveTable], logs: &dyn LogSet) -> Result<Vec<Snapshot>> {
    let asked = Instant::now();
    tables.iter().try_for_each(|table| table.refresh_rules(asked))?;
    // Usually the folds are at the ends already.
    let (shown, ends) = (latest(tables)?, logs.ends()?);
    let is_at =
        |(shown, end): (&Snapshot, &Position)| shown.position().covers(end) && end.covers(shown.position());
    if shown.iter().zip(&ends).all(is_at) {
        return Ok(shown);
    }
    drop(shown);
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
