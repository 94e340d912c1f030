//! What a server does unasked: it opens tables at the start, sees whether those in trouble have recovered, lets go of
//! dropped ones, and frees the space of expired rows. Each table's work is a task of its own, so none waits for another.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use keyfold_log::Batch;
use keyfold_store::{Cost, LocalTable, Request, TableBackend};
use keyfold_table::{ErrorKind, Result};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::health::Side;
use super::served_table::ServedTable;
use super::state::ServerState;

const PERIOD: Duration = Duration::from_secs(1);
/// With many tables, a round of sweeps is put off by this much for each.
const PERIOD_PER_TABLE: Duration = Duration::from_millis(4);
/// Tables take turns, so that clients are not crowded out. One that takes longer than this goes on beside the next.
const TURN: Duration = Duration::from_millis(200);
/// The time between attempts to open a table that cannot be read, each of which may fold its whole log.
const RETRY_PERIOD: Duration = Duration::from_secs(15);
/// A topic that cannot be read may be another program's. It is forgotten once no client has asked for this long.
const TOPIC_MEMORY: Duration = Duration::from_secs(300);
/// How often the brokers are asked whether they are there.
const PROBE_PERIOD: Duration = Duration::from_secs(5);

pub(super) fn start(server: &Arc<ServerState>) {
    tokio::spawn(Arc::clone(&server.cursors).reclaim());
    tokio::spawn(look_after_tables(Arc::clone(server)));
    if server.options.http.is_some() {
        tokio::spawn(warm_up(Arc::clone(server)));
    }
    if server.options.writable && server.store.logs().abilities().conditional_appends {
        tokio::spawn(sweep(Arc::clone(server)));
    }
}

/// A directory's tables are all opened. A topic is opened only when a client asks for it.
async fn warm_up(server: Arc<ServerState>) {
    let names = loop {
        match server.table_names().await {
            Ok(names) => break names,
            Err(_) => sleep(PERIOD).await,
        }
    };
    let mut opening = JoinSet::new();
    for table in names.iter().filter(|_| !server.shares_tables()).filter_map(|name| server.table(name).ok()) {
        opening.spawn(async move { table.catch_up().await });
        let _ = timeout(TURN, opening.join_next()).await;
    }
    opening.join_all().await;
    server.is_warm.store(true, Relaxed);
    while server.shares_tables() || server.health.failure().is_some() {
        sleep(PROBE_PERIOD).await;
        let _ = server.table_names().await;
    }
}

async fn look_after_tables(server: Arc<ServerState>) {
    loop {
        sleep(PERIOD).await;
        server.forget_unused_tables();
        if server.health.failure().is_some() {
            let _ = timeout(TURN, server.table_names()).await;
        }
        for table in server.tables() {
            table.note_reach();
            let is_due = match table.health.failure() {
                Some((_, error)) if error.kind() == ErrorKind::Unavailable => true,
                Some((age, _)) if server.shares_tables() => {
                    (age >= TOPIC_MEMORY).then(|| table.health.forget_failure());
                    false
                }
                Some((age, _)) => age >= RETRY_PERIOD,
                None => table.local.stopped_by().is_some(),
            };
            if is_due || table.health.wait(Side::Writes).is_some() {
                tokio::spawn(probe(table, is_due));
            }
            tokio::task::consume_budget().await;
        }
    }
}

/// Tries what a client would, since the one that found the trouble may have left.
async fn probe(table: Arc<ServedTable>, must_reopen: bool) {
    let Ok(_only_one) = table.upkeep.try_lock() else { return };
    if must_reopen {
        let _ = table.catch_up().await;
    }
    // A commit that is under way knows better: on Kafka an empty write waits for nothing.
    if table.health.wait(Side::Writes).is_some() && !table.local.is_committing() {
        let write_and_read_back = |table: &LocalTable| {
            let live = table.live()?;
            live.write(&Batch::new(), &[])?;
            live.catch_up()
        };
        let _ = table.run_check(Side::Writes, write_and_read_back).await;
    }
}

async fn sweep(server: Arc<ServerState>) {
    // A failure is told once, until its table has been swept again.
    let failing = Arc::new(Mutex::new(HashSet::new()));
    let mut pause = PERIOD;
    loop {
        sleep(pause).await;
        let names = server.table_names().await.unwrap_or_default();
        pause = PERIOD.max(PERIOD_PER_TABLE * names.len() as u32);
        for table in names.iter().filter_map(|name| server.table(name).ok()) {
            let (server, failing) = (Arc::clone(&server), Arc::clone(&failing));
            let sweeping = tokio::spawn(async move {
                match expire(&table).await {
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    Err(error) if failing.lock().insert(Arc::clone(&table.name)) => {
                        let notice = format!("cannot expire the rows of {:?}: {error}", table.name);
                        server.options.on_notice.tell(notice);
                    }
                    Err(_) => {}
                    Ok(()) => _ = failing.lock().remove(&table.name),
                }
            });
            let _ = timeout(TURN, sweeping).await;
        }
    }
}

async fn expire(table: &ServedTable) -> Result<()> {
    let Ok(_only_one) = table.upkeep.try_lock() else { return Ok(()) };
    let can_expire = match table.local.opened() {
        Some(_) => table.local.can_expire()?,
        None => table.run(Cost::Brief, LocalTable::can_expire).await?,
    };
    if can_expire {
        table.run_watched(Side::Writes, Cost::Partial, |table| table.call(Request::Expire)).await?;
    }
    Ok(())
}
