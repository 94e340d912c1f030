//! The embedded log alone, beside a plain file that is appended to and synced.

use std::fs::File;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::{Arc, Mutex, mpsc};
use std::task::Wake;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use keyfold_benches::{CountingAllocator, Line, Report, Sample, peak_heap_during, seconds, shapes};
use keyfold_disk::{DiskStore, Options};
use keyfold_log::{Batch, Files, Follower, Interceptor, Log, LogStore, Operation, Settings, Step};
use tempfile::TempDir;

#[global_allocator]
static HEAP: CountingAllocator = CountingAllocator;

const PEER: &str = "write and sync alone";
const VALUE: [u8; 100] = [7; 100];
const BATCH_LEN: usize = 1000;

fn main() -> Result<ExitCode> {
    let mut report = Report::start();
    let options = report.options.clone();
    let keys = shapes::paths(if options.large { 10_000_000 } else { 1_000_000 });
    let runs = options.runs(5);
    if options.wants("batches") {
        bulk(&mut report, &keys, runs)?;
    }
    if options.wants("single") {
        let singles = batches(&keys[..4800], 1);
        let rate = |time: f64| singles.len() as f64 / time;
        let plain = sample(runs, || plain_file(&singles).map(rate))?;
        let ours = sample(runs, || append(&*open(&TempDir::new()?)?, &singles).map(rate))?;
        report.add(Line::rate("Single synced puts", "a second", ours).beside(PEER, plain));
    }
    if options.wants("wake") {
        let line =
            Line::cost("From a commit to a follower that shares only its files", "µs", wake()?.scaled(1e6));
        report.add(line.beside("allowance", 1000.0).target(1.0));
    }
    Ok(report.finish())
}

fn bulk(report: &mut Report, keys: &[Vec<u8>], runs: usize) -> Result<()> {
    let (batches, per_record) = (batches(keys, BATCH_LEN), 1e9 / keys.len() as f64);
    let ours = sample(runs, || append(&*open(&TempDir::new()?)?, &batches))?.scaled(per_record);
    let plain = sample(runs, || plain_file(&batches))?.scaled(per_record);
    report.add(Line::cost("Append, a sync every 1,000 records", "ns", ours).beside(PEER, plain));

    let folder = TempDir::new()?;
    let log = open(&folder)?;
    let (last, earlier) = batches.split_last().expect("there are keys");
    append(&*log, earlier)?;
    let mut follower = log.follow(None, None)?;
    catch_up(&mut *follower)?;
    log.writer()?.append(last)?;
    let read = |from, expected| {
        let (time, count) = seconds(|| catch_up(&mut *open(&folder)?.follow(from, None)?));
        ensure!(count? == expected, "the log gave other records than were written");
        Ok(time)
    };
    report.add(Line::cost(
        "Follow from the start",
        "ns",
        sample(runs, || read(None, keys.len()))?.scaled(per_record),
    ));
    let resume = sample(runs, || read(Some(follower.position()), last.len()))?;
    report.add(Line::cost("Open, and follow the last 1,000 records", "µs", resume.scaled(1e6)));

    append(&*log, &batches[..batches.len() / 4])?;
    let (heap, (time, outcome)) = peak_heap_during(|| seconds(|| log.compact()));
    outcome?;
    read(None, keys.len())?;
    report.add(Line::cost("Compact, for each record kept", "ns", time * per_record));
    report.add(Line::cost("Compact, peak heap", "MiB", heap as f64 / f64::from(1 << 20)));
    Ok(())
}

fn sample(runs: usize, mut run: impl FnMut() -> Result<f64>) -> Result<Sample> {
    Ok(Sample::of((0..runs).map(|_| run()).collect::<Result<Vec<_>>>()?))
}

fn batches(keys: &[Vec<u8>], len: usize) -> Vec<Batch> {
    let batch = |keys: &[Vec<u8>]| {
        let mut batch = Batch::new();
        keys.iter().for_each(|key| _ = batch.put(key, VALUE));
        batch
    };
    keys.chunks(len).map(batch).collect()
}

fn open(folder: &TempDir) -> Result<Arc<dyn Log>> {
    Ok(DiskStore::open(folder.path())?.open_or_create("t", &Settings::default())?)
}

fn append(log: &dyn Log, batches: &[Batch]) -> Result<f64> {
    let (writer, mut follower) = (log.writer()?, log.follow(None, None)?);
    catch_up(&mut *follower)?;
    let (time, outcome) = seconds(|| batches.iter().try_for_each(|batch| writer.append(batch).map(drop)));
    outcome?;
    ensure!(
        catch_up(&mut *follower)? == batches.iter().map(Batch::len).sum::<usize>(),
        "records are missing"
    );
    Ok(time)
}

fn plain_file(batches: &[Batch]) -> Result<f64> {
    let folder = TempDir::new()?;
    let mut file = File::create(folder.path().join("plain"))?;
    let (time, outcome) = seconds(|| {
        batches.iter().try_for_each(|batch| file.write_all(batch.as_bytes()).and_then(|()| file.sync_data()))
    });
    Ok(outcome.map(|()| time)?)
}

/// How many records there were.
fn catch_up(follower: &mut dyn Follower) -> Result<usize> {
    let mut count = 0;
    follower.catch_up()?;
    while follower.poll(&mut |_| count += 1)? != Step::CaughtUp {}
    Ok(count)
}

/// Notes when the last sync returned.
struct LastSync(Mutex<Instant>);

impl Interceptor for LastSync {
    fn intercept(&self, operation: Operation<'_>) -> io::Result<()> {
        operation.perform()?;
        if matches!(operation, Operation::Sync(_)) {
            *self.0.lock().expect("nothing panics") = Instant::now();
        }
        Ok(())
    }
}

/// The follower has a store of its own, so it hears of the write as another process would.
fn wake() -> Result<Sample> {
    const PUTS: usize = 200;
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let folder = TempDir::new()?;
    let (mut follower, synced) =
        (open(&folder)?.follow(None, None)?, Arc::new(LastSync(Mutex::new(Instant::now()))));
    let options = Options { files: Files::intercepted(synced.clone()), ..Options::default() };
    let writer = LogStore::open(&DiskStore::open_with(folder.path(), options)?, "t")?.writer()?;
    let (arrive, arrivals) = mpsc::channel();
    thread::spawn(move || -> Result<()> {
        follower.set_waker(Arc::new(Unpark(thread::current())).into())?;
        while follower.position().offset(0) < PUTS as u64 {
            match follower.poll(&mut |_| ())? {
                Step::Commit => arrive.send(Instant::now())?,
                Step::Idle => thread::park(),
                _ => {}
            }
        }
        Ok(())
    });
    sample(PUTS, || {
        thread::sleep(Duration::from_millis(2));
        writer.append(Batch::new().put("key", VALUE))?;
        let arrival = arrivals.recv_timeout(Duration::from_secs(10))?;
        Ok((arrival - *synced.0.lock().expect("nothing panics")).as_secs_f64())
    })
}
