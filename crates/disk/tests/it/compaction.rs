//! Compaction that nobody asks for.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use keyfold_disk::{DiskStore, Options, Tuning};
use keyfold_log::conformance::Tail;
use keyfold_log::{
    Batch, Clock, Headers, LogStore, MAX_HEADERS_LEN, MAX_KEY_LEN, MAX_VALUE_LEN, Operation, Settings, Write,
};

use crate::support::*;

const SEGMENT_BYTES: u64 = 16 << 10;

fn in_background() -> Options {
    let tuning = Tuning { segment_bytes: SEGMENT_BYTES, compaction_keys: 300, ..Tuning::default() };
    Options { tuning, ..Options::default() }
}

fn disk_usage(dir: &Path) -> u64 {
    let files = dir.join("tables/t").read_dir().unwrap();
    files.filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len())).sum()
}

/// Sets 100 of 1,000 keys to `round`.
fn overwrite(round: u32) -> Batch {
    let mut batch = Batch::new();
    (0..100)
        .for_each(|index| _ = batch.put(((round * 100 + index) % 1000).to_be_bytes(), round.to_be_bytes()));
    batch
}

fn assert_flat(dir: &Path, mut append: impl FnMut(&Batch)) {
    let usage = (0..2000).map(|round| {
        append(&overwrite(round));
        disk_usage(dir)
    });
    let peak = usage.max().unwrap();
    println!("at most {peak} bytes");
    // About 130 segments are written.
    assert!(peak < 16 * SEGMENT_BYTES);
    let rows = rows(&read(dir).unwrap());
    assert!(rows.len() == 1000 && rows.values().all(|round| **round >= 1990_u32.to_be_bytes()[..]));
}

#[test]
fn overwriting_the_same_keys_leaves_the_disk_flat() {
    let dir = scratch();
    let writer = log_with(dir.path(), in_background()).writer().unwrap();
    assert_flat(dir.path(), |batch| _ = writer.append(batch).unwrap());
}

#[test]
fn a_writer_does_not_outrun_a_slow_compaction() {
    let steps: [fn(&Operation<'_>) -> bool; 2] = [
        |operation| matches!(operation, Operation::Rename { .. }),
        |operation| matches!(operation, Operation::Remove(path) if path.extension() == Some("log".as_ref())),
    ];
    for is_slow in steps {
        let (dir, is_writing) = (scratch(), AtomicBool::new(false));
        let files = intercepted(move |operation| {
            if std::thread::current().name() != Some("keyfold-upkeep") {
                is_writing.store(true, SeqCst);
            } else if is_slow(&operation) {
                // As slow as can be: it goes on only when the writer has stopped for it.
                while is_writing.swap(false, SeqCst) {
                    std::thread::sleep(std::time::Duration::from_millis(10));
                }
            }
            operation.perform()
        })
        .files;
        let writer = log_with(dir.path(), Options { files, ..in_background() }).writer().unwrap();
        assert_flat(dir.path(), |batch| _ = writer.append(batch).unwrap());
    }
}

#[test]
fn processes_that_write_once_leave_the_disk_flat() {
    let dir = scratch();
    assert_flat(dir.path(), |batch| {
        _ = log_with(dir.path(), in_background()).writer().unwrap().append(batch).unwrap()
    });
}

#[test]
fn processes_whose_threads_never_get_to_finish_leave_the_disk_flat() {
    let dir = scratch();
    let only_this_thread = std::thread::current().id();
    let files = intercepted(move |operation| match std::thread::current().id() == only_this_thread {
        true => operation.perform(),
        false => Err(std::io::Error::other("the process has exited")),
    })
    .files;
    let options = Options { files, ..in_background() };
    assert_flat(dir.path(), |batch| {
        _ = log_with(dir.path(), options.clone()).writer().unwrap().append(batch).unwrap()
    });
}

#[test]
fn a_log_with_nothing_to_drop_is_not_rewritten() {
    let dir = scratch();
    let writer = log_with(dir.path(), in_background()).writer().unwrap();
    for round in 0..200_u8 {
        let mut batch = Batch::new();
        (0..100).for_each(|index| _ = batch.put([round, index], [0; 50]));
        writer.append(&batch).unwrap();
    }
    drop(writer);
    assert!(disk_usage(dir.path()) > 50 * SEGMENT_BYTES && first_segment(dir.path()).exists());
}

#[test]
fn readers_and_writers_go_on_beside_compaction() {
    let (dir, done) = (scratch(), AtomicBool::new(false));
    let open = || log_with(dir.path(), in_background());
    // Each writer sets all its keys at once, so in any commit they agree.
    let check = |tail: &Tail| {
        let rows = rows(tail);
        assert!(tail.resets.is_empty() && rows.iter().all(|(key, value)| rows[&vec![key[0], 0]] == *value));
        rows
    };
    std::thread::scope(|scope| {
        let follower = scope.spawn(|| {
            let mut tail = Tail::read(&*open(), None).unwrap();
            while !done.load(SeqCst) {
                tail.catch_up().unwrap();
                check(&tail);
                check(&Tail::read(&*open(), None).unwrap());
                open().compact().unwrap();
            }
            tail.catch_up().unwrap();
            check(&tail)
        });
        let writers = [0, 1].map(|id| {
            scope.spawn(move || {
                let writer = open().writer().unwrap();
                for round in 1..=400_u32 {
                    let mut batch = Batch::new();
                    (0..20).for_each(|key| _ = batch.put([id, key], round.to_be_bytes().repeat(10)));
                    writer.append(&batch).unwrap();
                }
            })
        });
        let outcomes = writers.map(|writer| writer.join());
        done.store(true, SeqCst);
        assert!(outcomes.iter().all(Result::is_ok));
        let rows = follower.join().unwrap();
        assert!(rows.len() == 40 && rows.values().all(|value| value.starts_with(&400_u32.to_be_bytes())));
    });
}

#[test]
fn the_largest_record_is_stored_and_compacted() {
    let dir = scratch();
    let log = log(dir.path());
    let (key, value, headers) = (vec![1; MAX_KEY_LEN], vec![2; MAX_VALUE_LEN], vec![0; MAX_HEADERS_LEN]);
    let mut batch = Batch::new();
    batch.put("before", vec![3; 200_000]);
    batch.push(Write { key: &key, value: Some(&value), headers: Headers(&headers), partition: Some(0) });
    log.writer().unwrap().append(batch.put("after", "")).unwrap();
    log.compact().unwrap();
    let rows = rows(&read(dir.path()).unwrap());
    assert!(rows.len() == 3 && rows[&key] == value);
}

/// Earlier versions gave every later record the timestamp of one that was written under a clock set ahead.
#[test]
fn a_log_whose_last_records_are_all_stamped_in_the_future_compacts_once_its_file_is_old() {
    let (dir, hour) = (scratch(), Duration::from_secs(3600));
    let next_year = Clock::default().now_ms() + 365 * 24 * 3_600_000;
    let ahead = Options { clock: Clock::from_fn(move || next_year), ..Options::default() };
    let settings = Settings { keep_history: Some(hour), ..Settings::default() };
    let created = DiskStore::open_with(dir.path(), ahead).unwrap().create("t", &settings).unwrap();
    append(&*created, &["a=1 b=1", "a=2 b", "a=3"]);
    drop(created);
    for (hours, left) in [(0, "a=1 b=1 a=2 b a=3"), (25, "a=3")] {
        let segment = std::fs::File::open(first_segment(dir.path())).unwrap();
        segment.set_modified(SystemTime::now() - hour * hours).unwrap();
        log(dir.path()).compact().unwrap();
        assert_eq!(read(dir.path()).unwrap().text(), left);
    }
}
