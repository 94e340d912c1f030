//! keyfold's side: one thread commits the events to the in-memory log, and another takes the result's changes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use keyfold::table::Changes;
use keyfold::{Commit, Store, Subscription, Update};
use keyfold_benches::seconds;

use crate::events::Record;
use crate::outcome::{Digest, Outcome};
use crate::queries::Query;

const COMMIT_EVENTS: usize = 10_000;
/// Once the query is current, an event is taken to be the last if none follows for this long.
const QUIET: Duration = Duration::from_millis(500);

/// Each holds the next stretch of every table.
pub fn commits(query: &Query, events: &[Vec<Record>]) -> Vec<Commit> {
    let count = events.iter().map(Vec::len).sum::<usize>().div_ceil(COMMIT_EVENTS);
    let mut commits = vec![Commit::new(); count];
    for (table, records) in query.tables.iter().zip(events) {
        for (number, Record { key, json }) in records.iter().enumerate() {
            commits[number * count / records.len()].put(table.name, key, json);
        }
    }
    commits
}

pub fn run(query: &Query, commits: &[Commit]) -> Result<Outcome> {
    let store = empty_store(query)?;
    let (events, is_current) = (store.watch(query.sql, ())?, AtomicBool::new(false));
    let started = Instant::now();
    let (current, received) = thread::scope(|scope| {
        let subscriber = scope.spawn(|| receive(events, &is_current));
        // Watching a query that is running returns once it is current.
        let current =
            write(&store, commits).and_then(|()| store.watch(query.sql, ())).map(|_| Instant::now());
        is_current.store(true, Ordering::Release);
        (current, subscriber.join().expect("the subscriber does not panic"))
    });
    let (current, (last_event, changes)) = (current?, received?);
    let seconds = (current.max(last_event) - started).as_secs_f64();
    let mut result = Digest::default();
    for change in changes.iter().flat_map(Changes::iter) {
        for (row, weight) in [(change.old, -1), (change.new, 1)] {
            row.map(serde_json::from_slice).transpose()?.inspect(|row| result.add(row, weight));
        }
    }
    Ok(Outcome { seconds, result })
}

/// The seconds that the same commits take with no query.
pub fn write_alone(query: &Query, commits: &[Commit]) -> Result<f64> {
    let store = empty_store(query)?;
    let (seconds, written) = seconds(|| write(&store, commits));
    Ok(written.map(|()| seconds)?)
}

fn empty_store(query: &Query) -> Result<Store> {
    let store = Store::in_memory();
    for table in &query.tables {
        let integers = table.integers.iter().map(|name| format!("{name} bigint, "));
        let columns =
            String::from_iter(integers.chain(table.texts.iter().map(|name| format!("{name} text, "))));
        store.execute(&format!("CREATE TABLE {} ({columns}PRIMARY KEY (id))", table.name), ())?;
    }
    Ok(store)
}

fn write(store: &Store, commits: &[Commit]) -> keyfold::Result<()> {
    commits.iter().try_for_each(|commit| store.commit(commit).map(drop))
}

/// When the last change came, and all of them.
fn receive(mut events: Subscription, is_current: &AtomicBool) -> Result<(Instant, Vec<Changes>)> {
    let (mut last, mut all) = (Instant::now(), Vec::new());
    loop {
        let was_current = is_current.load(Ordering::Acquire);
        match events.recv_update_timeout(QUIET)? {
            Some(Update::Changes(changes)) => {
                all.push(changes);
                last = Instant::now();
            }
            Some(Update::Reset) => bail!("the live query was reset"),
            None if was_current => return Ok((last, all)),
            _ => {}
        }
    }
}
