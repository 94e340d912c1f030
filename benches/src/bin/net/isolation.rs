//! The latency of one table while another is stuck, or is keeping the server busy.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use keyfold::disk::DiskStore;
use keyfold::log::LogStore;
use keyfold::net::RemoteTable;
use keyfold::{Batch, Client, ClientOptions, Event, Filter, Query, Scan, WatchOptions};
use keyfold_benches::{Line, Report, seconds};

use crate::round_trips::percentiles;
use crate::servers::Keyfold;

const UNIT: &str = "µs";
const CALLS: [&str; 3] = ["get", "put", "count"];

pub async fn run(report: &mut Report) -> Result<()> {
    let (count, rows) = if report.options.quick { (500, 100_000) } else { (3000, 1_000_000) };
    let server = Keyfold::start(&report.options).await?;
    let other = async || Client::connect(&server.url, &ClientOptions::default()).await?.table("other");
    let table = server.table().await?;
    table.put("k", "v").await?;
    other().await?.put("k", "v").await?;
    let usual = latencies(&table, count).await?;

    let writer = DiskStore::open(server.store())?.open("other")?.writer()?;
    let transaction = writer.begin()?;
    let mut waiting = Vec::new();
    for _ in 0..300 {
        let stuck = other().await?;
        waiting.push((stuck.put("k", "w"), stuck.compact()));
    }
    tokio::time::sleep(Duration::from_secs(2)).await;
    let beside_stuck = latencies(&table, count).await?;
    for ((call, [median, _]), [usual, _]) in CALLS.iter().zip(beside_stuck).zip(usual) {
        let work = format!("One {call}, while 300 clients wait for a stuck table: median");
        report.add(Line::cost(work, UNIT, median).beside("none stuck", usual).target(0.5));
    }
    drop(transaction);
    for (put, compact) in waiting {
        put.await.and(compact.await)?;
    }

    let busy = other().await?;
    let fill = async |round: u32| {
        let mut batch = Batch::new();
        (0..rows)
            .for_each(|id| _ = batch.put(format!("{id:08}"), format!(r#"{{"id":{id},"round":{round}}}"#)));
        busy.write(&batch).await
    };
    fill(0).await?;
    let mut groups = Vec::new();
    for aggregate in ["sum:round", "max:round"] {
        groups.push(busy.watch_groups(&Query::new("id", aggregate)?).await?);
    }
    // The batch is too large for their queues, so both are reset. The gets have a thread of their own.
    let ((stop, stopped), url) = (mpsc::channel::<()>(), server.url.clone());
    let getter = std::thread::spawn(move || {
        let (table, mut times) = (keyfold::open(url)?.table("t")?, Vec::new());
        while stopped.recv_timeout(Duration::from_millis(1)) == Err(mpsc::RecvTimeoutError::Timeout) {
            let (took, found) = seconds(|| table.get("k"));
            times.push(found.map(|_| took * 1e6)?);
        }
        times.sort_by(f64::total_cmp);
        anyhow::Ok([("99th percentile", times[times.len() * 99 / 100]), ("slowest", times[times.len() - 1])])
    });
    fill(1).await?;
    let is_new = |event| matches!(event, Event::Insert { value, .. } | Event::Update { value, .. } if value.ends_with(b":1}"));
    for group in &mut groups {
        while !is_new(group.recv_async().await?) {}
    }
    drop((stop, groups));
    for (rank, time) in getter.join().expect("it does not panic")? {
        report.add(Line::cost(
            format!("One get, while two live groups of {rows} rows are reset: {rank}"),
            UNIT,
            time,
        ));
    }

    let (watcher, mut watches) = (other().await?, Vec::new());
    for id in 0..20_000 {
        let filter = Filter::all().field(&format!("id != {id}"))?.unchecked();
        watches.push(watcher.watch(WatchOptions::from(filter).changes_only()).await?);
    }
    for (name, written) in [("their", &busy), ("another", &table)] {
        let put = async |number: usize| {
            let row = format!(r#"{{"id":{number}}}"#);
            // Their table is written either way.
            let (start, _also) = (Instant::now(), busy.put("also", &row));
            written.put("k", &row).await?;
            Ok(start.elapsed())
        };
        let [median, _] = percentiles(count / 30, put).await?;
        report.add(Line::cost(
            format!("One put to {name} table, beside 20,000 `!=` watches: median"),
            UNIT,
            median,
        ));
    }
    Ok(())
}

/// The median and the 99th percentile of each of [`CALLS`].
async fn latencies(table: &RemoteTable, count: usize) -> Result<Vec<[f64; 2]>> {
    let mut all = Vec::new();
    for call in CALLS {
        let once = async |_| {
            let start = Instant::now();
            match call {
                "get" => ensure!(table.get("k").await?.is_some()),
                "put" => _ = table.put("k", "v").await?,
                _ => ensure!(table.count(Scan::all()).await? == 1),
            }
            Ok(start.elapsed())
        };
        all.push(percentiles(count, once).await?);
    }
    Ok(all)
}
