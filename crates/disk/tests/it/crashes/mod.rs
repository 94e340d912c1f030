//! The crash simulation.
//!
//! A seed gives a schedule of work. It runs once with a loss of power at every operation on a file. Then it runs
//! again for each operation and each fault, with losses of power afterwards.
//!
//! Every third schedule starts on a store of format version 1. Frames are so small that many are compressed.
//!
//! `KEYFOLD_CRASH_SEEDS=100..200` picks the schedules, and `--nocapture` shows the counts. Without it, each fault strikes
//! every third operation of one schedule, and every operation of an upgrade.

mod disk;
mod ledger;
mod machine;
mod work;

use std::ops::Range;

use keyfold_log::{Operation, WritableFile};

use self::ledger::Violation;
use self::machine::{Fault, Machine, Sabotage};
use crate::support::{has_extension, is_segment_sync};

/// About how many it takes to upgrade the store that a schedule may start on.
const UPGRADE_OPERATIONS: u64 = 20;

/// Returns how many operations the schedule took, and how many crashes were checked.
fn simulate(seed: u64, fault: Option<(Fault, u64)>, sabotage: Sabotage) -> Result<(u64, u64), Violation> {
    let machine = Machine::new(seed, fault, sabotage);
    let outcome = work::run(&machine, seed);
    let mut state = machine.state();
    match state.violation.take().or(outcome.err()) {
        Some(violation) => Err(format!("seed {seed}, fault {fault:?}: {violation}").into()),
        None => Ok((state.operations, state.crashes)),
    }
}

fn seeds(default: Range<u64>) -> Range<u64> {
    let parse = |seeds: String| {
        let (start, end) = seeds.split_once("..")?;
        Some(start.parse().ok()?..end.parse().ok()?)
    };
    std::env::var("KEYFOLD_CRASH_SEEDS")
        .map_or(Some(default), parse)
        .expect("KEYFOLD_CRASH_SEEDS is like 0..100")
}

#[test]
fn a_loss_of_power_at_any_operation_keeps_every_promise() {
    let counts: Vec<_> = seeds(0..6).map(|seed| simulate(seed, None, |_| false).unwrap().1).collect();
    println!("loss of power: {} schedules, {} crash points", counts.len(), counts.iter().sum::<u64>());
}

fn strike_every_operation(fault: Fault) {
    let is_quick = std::env::var_os("KEYFOLD_CRASH_SEEDS").is_none();
    let (mut schedules, mut faults, mut crashes) = (0, 0, 0);
    for seed in seeds(0..3).step_by(if is_quick { 2 } else { 1 }) {
        let (operations, _) = simulate(seed, Some((fault, u64::MAX / 2)), |_| false).unwrap();
        let is_struck =
            |at: &u64| !is_quick || if seed == 0 { at % 3 == fault as u64 } else { *at < UPGRADE_OPERATIONS };
        for at in (0..operations).filter(is_struck) {
            crashes += simulate(seed, Some((fault, at)), |_| false).unwrap().1;
            faults += 1;
        }
        schedules += 1;
    }
    println!("{fault:?}: {schedules} schedules, {faults} fault points, {crashes} crash points");
}

#[test]
fn an_error_at_any_operation_keeps_every_promise() {
    strike_every_operation(Fault::Error);
}

#[test]
fn a_disk_that_fills_at_any_operation_keeps_every_promise() {
    strike_every_operation(Fault::NoSpace);
}

#[test]
fn a_kill_at_any_operation_keeps_every_promise() {
    strike_every_operation(Fault::Kill);
}

#[test]
fn the_simulation_fails_when_a_sync_is_removed() {
    fn syncs_file(operation: Operation<'_>, chosen: fn(&std::path::Path) -> bool) -> bool {
        matches!(operation, Operation::Sync(file) if chosen(file.path()))
    }
    fn syncs_folder(operation: Operation<'_>, name: &str) -> bool {
        matches!(operation, Operation::SyncPath(path) if path.ends_with(name))
    }
    let sabotages: [(&str, Sabotage); 7] = [
        ("a segment", is_segment_sync),
        ("the mark", |operation| syncs_file(operation, |path| path.ends_with("a/head"))),
        ("a compacted part", |operation| {
            syncs_file(operation, |path| {
                has_extension(path, "draft") && path.parent().unwrap().ends_with("a")
            })
        }),
        ("a checkpoint", |operation| syncs_file(operation, |path| path.iter().any(|part| part == "cache"))),
        ("a table's folder", |operation| syncs_folder(operation, "a")),
        ("the folder of tables", |operation| syncs_folder(operation, "tables")),
        ("the store's folder", |operation| syncs_folder(operation, "store")),
    ];
    for (what, sabotage) in sabotages {
        let caught = (0..20).find_map(|seed| simulate(seed, None, sabotage).err());
        println!("without the sync of {what}: {}", caught.unwrap_or_else(|| panic!("{what} went unnoticed")));
    }
}

#[test]
fn the_simulation_fails_when_the_commit_of_a_transaction_is_broken() {
    fn writes_journal(operation: Operation<'_>, chosen: fn(u64, &[u8]) -> bool) -> bool {
        matches!(operation, Operation::Write { file, offset, bytes }
            if has_extension(file.path(), "journal") && chosen(offset, bytes))
    }
    fn has_records(journal: &WritableFile) -> bool {
        journal.as_file().metadata().unwrap().len() > 25
    }
    let sabotages: [(&str, Sabotage); 3] = [
        (
            "the sync",
            |operation| matches!(operation, Operation::Sync(file) if has_extension(file.path(), "journal") && has_records(file)),
        ),
        ("the record", |operation| writes_journal(operation, |offset, bytes| offset > 0 && bytes.len() > 8)),
        ("the seal", |operation| writes_journal(operation, |_, bytes| bytes.len() == 8)),
    ];
    for (what, sabotage) in sabotages {
        let caught = (0..20).find_map(|seed| simulate(seed, None, sabotage).err());
        println!("without {what}: {}", caught.unwrap_or_else(|| panic!("{what} went unnoticed")));
    }
}

#[test]
fn the_simulation_fails_when_a_reader_adopts_a_batch_without_syncing_it() {
    let sabotages: [Sabotage; 2] = [
        |operation| matches!(operation, Operation::SyncPath(path) if has_extension(path, "log")),
        |operation| matches!(operation, Operation::SyncPath(path) if has_extension(path, "journal")),
    ];
    for sabotage in sabotages {
        let mut strikes = (0..20).flat_map(|seed| (20..120).map(move |at| (seed, at)));
        assert!(strikes.any(|(seed, at)| simulate(seed, Some((Fault::Kill, at)), sabotage).is_err()));
    }
}
