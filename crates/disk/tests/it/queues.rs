//! A table whose rows are deleted keeps its disk in proportion to its rows and its last day of deletes.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::SeqCst};

use keyfold_disk::{Options, Tuning};
use keyfold_log::{Batch, Clock, Log, Operation};

use crate::support::*;

const SEGMENT_BYTES: u64 = 16 << 10;
const TUNING: Tuning =
    Tuning { frame_bytes: 8 << 10, segment_bytes: SEGMENT_BYTES, compaction_keys: 100_000, ..SMALL };

/// Jobs of `len` random bytes, in batches of 50.
fn push(log: &dyn Log, jobs: Range<u32>, len: usize) {
    write(log, jobs, |batch, job| _ = batch.put(job.to_be_bytes(), noise(job.into(), len)));
}

fn pop(log: &dyn Log, jobs: Range<u32>) {
    write(log, jobs, |batch, job| _ = batch.delete(job.to_be_bytes()));
}

fn write(log: &dyn Log, jobs: Range<u32>, add: impl Fn(&mut Batch, u32)) {
    for first in jobs.clone().step_by(50) {
        let mut batch = Batch::new();
        (first..jobs.end.min(first + 50)).for_each(|job| add(&mut batch, job));
        log.writer().unwrap().append(&batch).unwrap();
    }
}

fn size(log: &dyn Log) -> u64 {
    log.size().unwrap().unwrap()
}

#[test]
fn a_backlog_that_is_drained_frees_its_disk() {
    for (jobs, len) in [(20_000, 200), (500, 8000)] {
        let dir = scratch();
        let log = log_with(dir.path(), Options { tuning: TUNING, ..Options::default() });
        push(&*log, 0..jobs, len);
        assert!(size(&*log) > 4_000_000);
        pop(&*log, 0..jobs);
        assert!(size(&*log) < 200_000, "{} bytes after {jobs} jobs", size(&*log));
        assert!(rows(&read(dir.path()).unwrap()).is_empty());
    }
}

#[test]
fn a_burst_of_deletes_is_forgotten_by_the_first_write_after_a_day() {
    let (dir, now) = (scratch(), Arc::new(AtomicI64::new(0)));
    let time = now.clone();
    let clock = Clock::from_fn(move || time.load(SeqCst));
    let log = log_with(dir.path(), Options { tuning: TUNING, clock, ..Options::default() });
    write(&*log, 0..20_000, |batch, job| _ = batch.delete(noise(job.into(), 16)));
    assert!(size(&*log) > 20_000 * 16);
    now.store(25 * 3_600_000, SeqCst);
    push(&*log, 0..1, 10);
    assert!(size(&*log) < 4 * SEGMENT_BYTES, "{} bytes", size(&*log));
}

#[test]
fn deletes_of_absent_keys_do_not_have_large_rows_surveyed_again_and_again() {
    let (dir, surveys) = (scratch(), Arc::new(AtomicUsize::new(0)));
    let count = surveys.clone();
    // Each survey ends with a durable mark, and so does each new segment.
    let options = intercepted(move |operation| {
        count.fetch_add(
            matches!(operation, Operation::Sync(file) if file.path().ends_with("head")).into(),
            SeqCst,
        );
        operation.perform()
    });
    let log = log_with(dir.path(), Options { tuning: TUNING, ..options });
    push(&*log, 0..100, 20_000);
    surveys.store(0, SeqCst);
    pop(&*log, 1000..6000);
    assert!(surveys.load(SeqCst) < 10, "{surveys:?} surveys for 100 batches");
}

#[test]
#[ignore = "writes 400 MB, and needs a release build"]
fn a_drained_backlog_of_millions_takes_only_the_room_of_its_last_day_of_deletes() {
    for jobs in [300_000, 1_000_000, 3_000_000] {
        let (dir, now) = (tempfile::tempdir().unwrap(), Arc::new(AtomicI64::new(0)));
        let time = now.clone();
        let clock = Clock::from_fn(move || time.load(SeqCst));
        // Each step closes the log, which finishes its compaction.
        let size_after = |step: &dyn Fn(&dyn Log)| {
            step(&*log_with(dir.path(), Options { clock: clock.clone(), ..Options::default() }));
            let files = dir.path().join("tables/t").read_dir().unwrap();
            files.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>()
        };
        let each_job = |log: &dyn Log, add: &dyn Fn(&mut Batch, String, u32)| {
            for first in (0..jobs).step_by(1000) {
                let mut batch = Batch::new();
                (first..first + 1000).for_each(|job| add(&mut batch, format!("job-{job:012}"), job));
                log.writer().unwrap().append(&batch).unwrap();
            }
        };
        let full =
            size_after(&|log| each_job(log, &|batch, key, job| _ = batch.put(key, noise(job.into(), 100))));
        let drained = size_after(&|log| each_job(log, &|batch, key, _| _ = batch.delete(key)));
        now.store(25 * 3_600_000, SeqCst);
        let next_day = size_after(&|log| push(log, 0..1, 10));
        println!("{jobs} jobs: {full} bytes, {drained} once drained, {next_day} a day later");
        assert!(drained < (30 << 20).max(u64::from(jobs) * 18) && next_day < 30 << 20);
    }
}
