//! A table used as a queue: a pop must cost the same however many rows have been deleted before it.

use anyhow::{Result, ensure};
use keyfold::{Batch, Scan, Table};
use keyfold_benches::{Line, Report, Sample, disk_mib, kept_folder, seconds, settle};
use tempfile::TempDir;

/// Each pop is a sync, so only some are timed: this many at the end of each tenth of the backlog.
const TIMED_POPS: u64 = 500;
/// The other rows are written and popped this many at a time.
const BATCH: u64 = 1000;

/// What draining one backlog took.
struct Drain {
    /// The mean microseconds of a pop in each tenth.
    pops: Vec<f64>,
    /// The same for its scan alone, which a sync could hide.
    scans: Vec<f64>,
    full_mib: f64,
    drained_mib: f64,
}

pub fn run(report: &mut Report) -> Result<()> {
    let backlogs = if report.options.quick { [20_000, 200_000] } else { [100_000, 1_000_000] };
    let (short, long) = (drain(backlogs[0])?, drain(backlogs[1])?);
    let (work, other) = (format!("queue of {} rows", backlogs[1]), format!("a queue of {}", backlogs[0]));
    let flat = |line: Line| line.target(0.5);
    let [ours, theirs] = [&long, &short].map(|drain| Sample::of(drain.pops.clone()));
    report.add(flat(Line::cost(format!("{work}: pop"), "µs", ours).beside(&other, theirs)));
    let [ours, theirs] = [&long, &short].map(|drain| Sample::of(drain.scans.clone()));
    report.add(Line::cost(format!("{work}: a pop's scan"), "µs", ours).beside(&other, theirs));
    let slowest = long.pops.iter().copied().fold(0.0, f64::max);
    let line = Line::cost(format!("{work}: pop in the slowest tenth"), "µs", slowest);
    report.add(flat(line.beside("the first tenth", long.pops[0])));
    for (rows, drain) in backlogs.into_iter().zip([short, long]) {
        let line = Line::cost(format!("queue of {rows} rows: disk once drained"), "MiB", drain.drained_mib);
        report.add(line.beside("when full", drain.full_mib));
    }
    Ok(())
}

fn key(number: u64) -> String {
    format!("job-{number:09}")
}

fn drain(backlog: u64) -> Result<Drain> {
    let folder = TempDir::new_in(kept_folder()?)?;
    let table = keyfold::open(folder.path())?.open_or_create("jobs")?;
    let mut random = fastrand::Rng::with_seed(5);
    for first in (0..backlog).step_by(BATCH as usize) {
        let mut batch = Batch::new();
        for number in first..first + BATCH {
            let (to, token) = (random.u32(..100_000), random.u128(..));
            batch.put(
                key(number),
                format!(r#"{{"task":"email","to":"user{to}@shop.example","token":"{token:032x}"}}"#),
            );
        }
        table.write(&batch)?;
    }
    settle();
    let full_mib = disk_mib(folder.path())?;

    let (mut pops, mut scans, mut next) = (Vec::new(), Vec::new(), 0);
    for end in (1..=10).map(|tenth| backlog * tenth / 10) {
        while next < end - TIMED_POPS {
            let rows = BATCH.min(end - TIMED_POPS - next);
            pop(&table, &mut next, rows)?;
        }
        let (time, scanning) =
            seconds(|| (0..TIMED_POPS).map(|_| pop(&table, &mut next, 1)).sum::<Result<f64>>());
        pops.push(time * 1e6 / TIMED_POPS as f64);
        scans.push(scanning? * 1e6 / TIMED_POPS as f64);
    }
    ensure!(table.count(Scan::all())? == 0, "the queue is not empty");
    settle();
    Ok(Drain { pops, scans, full_mib, drained_mib: disk_mib(folder.path())? })
}

/// Reads the first `rows` rows, which must be those from `next` on, and deletes them. Returns the seconds of the read.
fn pop(table: &Table, next: &mut u64, rows: u64) -> Result<f64> {
    let (mut batch, end) = (Batch::new(), *next + rows);
    let (time, outcome) = seconds(|| {
        let mut head = table.scan(Scan::all().at_most(rows))?;
        while let Some((found, _)) = head.next_row()? {
            ensure!(found == key(*next).as_bytes(), "the queue is out of order");
            batch.delete(found);
            *next += 1;
        }
        Ok(())
    });
    outcome?;
    ensure!(*next == end, "the queue gave too few rows");
    table.write(&batch)?;
    Ok(time)
}
