//! All of TPC-H's queries live at once in a directory, while one order, customer or part changes at a time.
//!
//! A result that does not change sends nothing, and is current all along. So all are current at the last event, and that is
//! known to be the last once keyfold's threads sleep. Their processor time shows the work of the unchanged queries too.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use crossbeam_channel::Select;
use keyfold::Store;
use keyfold_benches::{Line, Options, Python, Report, seconds};
use serde_json::{Map, Value};

use crate::cells::{self, Row};
use crate::dbgen::Script;
use crate::memory::{MIB, steady_heap};
use crate::refresh::Refresh;
use crate::replica::Replica;
use crate::sides::{self, Sides};
use crate::threads::Threads;

const TARGET_MS: f64 = 10.0;
/// How long to listen for an event before looking at the threads.
const QUIET: Duration = Duration::from_millis(10);

/// What one scale gives.
struct Figures {
    start_seconds: f64,
    heap_bytes: f64,
    confirm_seconds: f64,
    orders: Times,
    customers: Times,
    parts: Times,
}

/// The milliseconds of each transaction of one kind, sorted.
#[derive(Default)]
struct Times {
    until_current: Vec<f64>,
    processor: Vec<f64>,
}

pub fn run(report: &mut Report) -> Result<()> {
    let scale = report.options.scale.unwrap_or(if report.options.quick { 0.1 } else { 1.0 });
    let (large, small) = (measure(&report.options, scale)?, measure(&report.options, scale / 10.0)?);
    let line = |work: &str, unit, ours: f64| Line::cost(format!("TPC-H live at {scale}: {work}"), unit, ours);
    report.add(line("start the queries", "s", large.start_seconds));
    report.add(line("their heap", "MiB", large.heap_bytes / MIB));
    report.add(line("watch them all again", "ms", large.confirm_seconds * 1e3));
    for (work, times, has_target) in [
        ("an order", &large.orders, true),
        ("a customer", &large.customers, false),
        ("a part", &large.parts, false),
    ] {
        let median =
            line(&format!("{work}, until current, median"), "ms", percentile(&times.until_current, 50));
        report.add(if has_target { median.beside("the target", TARGET_MS).target(1.0) } else { median });
        report.add(line(&format!("{work}, until current, p99"), "ms", percentile(&times.until_current, 99)));
        report.add(line(&format!("{work}, processor time, median"), "ms", percentile(&times.processor, 50)));
    }
    for (what, large, small) in [
        ("until current", &large.orders.until_current, &small.orders.until_current),
        ("processor time", &large.orders.processor, &small.orders.processor),
    ] {
        let line = line(&format!("an order on ten times the data, {what}"), "ms", percentile(large, 50));
        report.add(line.beside("a tenth of the scale", percentile(small, 50)).target(0.5));
    }
    Ok(())
}

fn percentile(sorted: &[f64], percent: usize) -> f64 {
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}

/// Changes a copy of keyfold's tables, and DuckDB's in a transaction that is rolled back, so `--reuse` finds both as loaded.
fn measure(options: &Options, scale: f64) -> Result<Figures> {
    let mut sides = Sides::load(options, &format!("tpch-{scale}"), || sides::tpch_sources(scale))?;
    let folder = tempfile::tempdir_in(keyfold_benches::kept_folder()?)?;
    copy_folder(&sides.keyfold_folder(), folder.path())?;
    let (store, duckdb) = (keyfold::open(folder.path())?, &mut sides.duckdb);
    duckdb.sql("BEGIN")?;
    let numbers = (1..=22).filter(|&number| options.wants_query(number));
    let scripts = Vec::from_iter(numbers.map(|number| (number, Script::new(number, scale))));
    for view in scripts.iter().filter_map(|(_, script)| script.before.as_ref()) {
        let view = view.replacen("create view", "create or replace view", 1);
        store.execute(&view, ())?;
        duckdb.sql(&view)?;
    }
    let mut refresh = Refresh::new(&store)?;

    let before = steady_heap();
    let start = |(number, script): &(usize, Script)| {
        store.watch(&script.select, ()).with_context(|| format!("starting TPC-H {number}"))
    };
    let (start_seconds, started) = seconds(|| scripts.iter().map(start).collect::<Result<Vec<_>>>());
    let heap_bytes = steady_heap() - before;
    let replicas = started?.into_iter().map(Replica::new).collect::<Result<_>>()?;
    let mut live = LiveSet { store, scripts, replicas, history: Vec::new() };

    let count = if options.quick { 100 } else { 500 };
    let figures = Figures {
        start_seconds,
        heap_bytes,
        orders: live.time(count, || refresh.order())?,
        customers: live.time(count, || refresh.customer())?,
        parts: live.time(count, || refresh.part())?,
        confirm_seconds: live.confirm()?,
    };
    live.check(duckdb).with_context(|| format!("at scale {scale}"))?;
    duckdb.sql("ROLLBACK")?;
    Ok(figures)
}

fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    std::fs::create_dir_all(to)?;
    for entry in std::fs::read_dir(from)? {
        let entry = entry?;
        let copy = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_folder(&entry.path(), &copy)?;
        } else {
            std::fs::copy(entry.path(), &copy)?;
            // Or the first commits would wait for these pages.
            std::fs::File::open(copy)?.sync_all()?;
        }
    }
    Ok(())
}

struct LiveSet {
    store: Store,
    scripts: Vec<(usize, Script)>,
    replicas: Vec<Replica>,
    /// The statements that have been committed.
    history: Vec<String>,
}

impl LiveSet {
    fn time(&mut self, count: usize, mut transaction: impl FnMut() -> Result<Vec<String>>) -> Result<Times> {
        let (mut session, mut times) = (self.store.session(), Times::default());
        for _ in 0..count {
            session.execute("BEGIN", ())?;
            for statement in transaction()? {
                ensure!(session.execute(&statement, ())? > 0, "{statement} changed no row");
                self.history.push(statement);
            }
            let before = Threads::read()?;
            session.execute("COMMIT", ())?;
            let (until_current, after) = self.listen()?;
            times.until_current.push(until_current.as_secs_f64() * 1e3);
            times.processor.push(after.seconds_since(&before) * 1e3);
        }
        self.confirm()?;
        times.until_current.sort_by(f64::total_cmp);
        times.processor.sort_by(f64::total_cmp);
        Ok(times)
    }

    /// Reads events until the other threads sleep. Gives the time until the last change, or zero if there was none.
    fn listen(&mut self) -> Result<(Duration, Threads)> {
        let (start, mut last) = (Instant::now(), Duration::ZERO);
        loop {
            let threads = if self.wait_for_event()? { None } else { Some(Threads::read()?) };
            if self.drain()? {
                last = start.elapsed();
            } else if let Some(threads) = threads.filter(|threads| threads.are_asleep) {
                return Ok((last, threads));
            }
        }
    }

    /// Returns false if no query has news in time.
    fn wait_for_event(&mut self) -> Result<bool> {
        let channels = Vec::from_iter(self.replicas.iter_mut().map(|replica| replica.events.ready()));
        let mut select = Select::new();
        for channel in &channels {
            select.recv(channel);
        }
        let Ok(operation) = select.select_timeout(QUIET) else { return Ok(false) };
        let channel = &channels[operation.index()];
        operation.recv(channel)?;
        Ok(true)
    }

    /// Fails if `listen` missed a change, since `watch` returns once a query is current. Gives the seconds that this takes.
    fn confirm(&mut self) -> Result<f64> {
        let watch = |(_, script): &(usize, Script)| self.store.watch(&script.select, ()).map(drop);
        let (time, outcome) = seconds(|| self.scripts.iter().try_for_each(watch));
        outcome?;
        ensure!(!self.drain()?, "a result changed after it was taken to be current");
        Ok(time)
    }

    fn drain(&mut self) -> Result<bool> {
        self.replicas.iter_mut().try_fold(false, |has_changed, replica| Ok(has_changed | replica.drain()?))
    }

    /// Fails unless each replica equals DuckDB's result after the same statements.
    fn check(&self, duckdb: &mut Python) -> Result<()> {
        self.history.iter().try_for_each(|statement| duckdb.sql(statement).map(drop))?;
        for ((number, script), replica) in self.scripts.iter().zip(&self.replicas) {
            let columns = self.store.watch_described(&script.select, (), false)?.head.columns;
            let cells_of = |row| {
                let mut row: Map<String, Value> = serde_json::from_slice(row)?;
                columns
                    .iter()
                    .map(|column| row.remove(&*column.name).context("a row lacks a column"))
                    .collect()
            };
            let ours = replica.rows().map(cells_of).collect::<Result<Vec<Row>>>()?;
            cells::ensure_same(&ours, &duckdb.sql(&script.select_for_peer())?)
                .with_context(|| format!("TPC-H {number} is wrong"))?;
        }
        Ok(())
    }
}
