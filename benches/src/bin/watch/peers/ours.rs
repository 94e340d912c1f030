//! keyfold's side: each batch is one commit to the in-memory log, timed until the subscriber has the result's changes.

use anyhow::Result;
use keyfold::table::Changes;
use keyfold::{Commit, Store};
use keyfold_benches::seconds;

use super::workload::{Change, Data, Record, Workload};
use super::{Outcome, digest};
use crate::dbgen::TABLES;
use crate::memory::steady_heap;
use crate::replica::next_commit;

pub fn run(workload: &Workload) -> Result<Outcome> {
    let store = load(workload)?;
    let commits = Vec::from_iter(workload.batches.iter().map(|batch| commit_of(&workload.data, batch)));
    let mut events = store.watch(&workload.select, ())?;
    let mut outputs = vec![next_commit(&mut events)?];
    let (seconds, outcome) = seconds(|| {
        commits.iter().try_for_each(|commit| {
            store.commit(commit)?;
            next_commit(&mut events).map(|changes| outputs.push(changes))
        })
    });
    outcome?;
    let digests = outputs.into_iter().map(|parts| digest_of(&parts)).collect::<Result<_>>()?;
    let with_query = steady_heap();
    drop(events);
    Ok(Outcome { seconds, heap_bytes: with_query - steady_heap(), digests })
}

/// The seconds that the same commits take with no query.
pub fn write_alone(workload: &Workload) -> Result<f64> {
    let store = load(workload)?;
    let commits = Vec::from_iter(workload.batches.iter().map(|batch| commit_of(&workload.data, batch)));
    let (seconds, outcome) = seconds(|| commits.iter().try_for_each(|commit| store.commit(commit).map(drop)));
    Ok(outcome.map(|()| seconds)?)
}

fn load(Workload { data, load, .. }: &Workload) -> Result<Store> {
    let store = Store::in_memory();
    for (name, definition) in TABLES {
        store.execute(&format!("CREATE TABLE {name} ({definition})"), ())?;
    }
    let mut commit = Commit::new();
    write(&mut commit, "region", &data.regions, 1);
    write(&mut commit, "nation", &data.nations, 1);
    write(&mut commit, "supplier", &data.suppliers, 1);
    write(&mut commit, "customer", &data.customers, 1);
    store.commit(&commit)?;
    for orders in load.chunks(10_000) {
        store.commit(&commit_of(data, orders))?;
    }
    Ok(store)
}

fn commit_of(data: &Data, batch: &[Change]) -> Commit {
    let mut commit = Commit::new();
    for &(place, weight) in batch {
        write(&mut commit, "orders", std::slice::from_ref(&data.sales[place].order), weight);
        write(&mut commit, "lineitem", &data.sales[place].items, weight);
    }
    commit
}

fn write<T>(commit: &mut Commit, table: &str, records: &[Record<T>], weight: i64) {
    for Record { key, json, .. } in records {
        if weight > 0 {
            commit.put(table, key, json)
        } else {
            commit.delete(table, key)
        };
    }
}

fn digest_of(parts: &[Changes]) -> Result<u64> {
    let rows = parts.iter().flat_map(Changes::iter).flat_map(|change| [(change.old, -1), (change.new, 1)]);
    rows.filter_map(|(row, weight)| Some(digest(row?, weight)))
        .try_fold(0_u64, |sum, row| Ok(sum.wrapping_add(row?)))
}
