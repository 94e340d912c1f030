//! `/healthz` and `/metrics`.

use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;

use keyfold_runtime::Share;
use keyfold_table::{Error, ErrorKind, Result};

use crate::server::health::Side;
use crate::server::state::ServerState;

/// So many troubles are named in one answer.
const MOST_NAMED: usize = 10;

/// Fails, with the reasons, unless every table can be read and written without a long wait.
pub(super) fn check_health(server: &ServerState) -> Result<()> {
    let tables = server.tables();
    let mut troubles = Vec::from_iter(server.health.complaint());
    troubles.extend(tables.iter().filter_map(|table| table.complaint()));
    troubles.sort();
    if !server.is_warm.load(Relaxed) {
        troubles.insert(0, "the tables have not caught up yet".into());
    }
    if troubles.len() > MOST_NAMED {
        let unnamed = troubles.split_off(MOST_NAMED).len();
        troubles.push(format!("and {unnamed} more"));
    }
    if troubles.is_empty() { Ok(()) } else { Err(Error::new(ErrorKind::Unavailable, troubles.join("; "))) }
}

/// Prometheus's text format. No character of a table's name needs escaping there.
pub(super) fn render(server: &ServerState) -> String {
    let (stats, mut out) = (server.stats(), String::new());
    let mut family = |name: &str, help: &str, samples: &[(String, u64)]| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(out, "# HELP keyfold_{name} {help}\n# TYPE keyfold_{name} {kind}");
        samples.iter().for_each(|(labels, value)| _ = writeln!(out, "keyfold_{name}{labels} {value}"));
    };
    for (name, help, value) in [
        ("connections", "Admitted connections.", stats.connections as u64),
        ("streams", "Open subscriptions, scans and waits.", stats.streams as u64),
        ("queued_bytes", "Bytes that wait for a socket.", stats.queued_bytes as u64),
        ("requests_total", "Requests received.", stats.requests),
        ("sent_bytes_total", "Bytes sent, HTTP's aside.", stats.sent_bytes),
    ] {
        family(name, help, &[(String::new(), value)]);
    }
    let of_shares = |bytes: &dyn Fn(Share) -> usize| {
        Share::ALL.map(|share| (format!("{{share=\"{}\"}}", share.name()), bytes(share) as u64))
    };
    let budget = server.budget();
    family("memory_bytes", "Memory that counts against the budget.", &of_shares(&|share| budget.used(share)));
    family("memory_limit_bytes", "The budget's shares.", &of_shares(&|share| budget.limit(share)));
    let mut tables = server.tables();
    tables.retain(|table| table.local.has_fold() || table.health.is_troubled());
    tables.sort_by(|one, other| one.name.cmp(&other.name));
    let [mut lags, mut outages, mut waits, mut stopped] = Default::default();
    for table in tables {
        let status = table.local.opened().map(|live| live.status()).unwrap_or_default();
        let failure = table.health.failure().map(|(_, error)| error.kind());
        let is_unreachable = failure == Some(ErrorKind::Unavailable);
        let waited =
            [Side::Reads, Side::Writes].map(|side| table.health.wait(side).map(|(waited, _)| waited));
        for (samples, value) in [
            (&mut lags, status.lag),
            (&mut outages, status.outage.map_or(is_unreachable.into(), |(span, _)| span.as_secs().max(1))),
            (&mut waits, waited.into_iter().flatten().max().map_or(0, |waited| waited.as_secs() + 1)),
            (&mut stopped, (table.stopped_by().is_some() || (failure.is_some() && !is_unreachable)).into()),
        ] {
            Vec::push(samples, (format!("{{table=\"{}\"}}", table.name), value));
        }
    }
    family("table_lag", "Offsets that the table is known to be behind its log.", &lags);
    family("table_outage_seconds", "How long the table's log has been out of reach.", &outages);
    family("table_wait_seconds", "How long the table's reads or writes have been held up.", &waits);
    family(
        "table_stopped",
        "1 if the table cannot be opened, or has met a record that it cannot read.",
        &stopped,
    );
    out
}
