//! Real writer processes, killed at random moments. `KEYFOLD_KILLS` says how many.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use keyfold_disk::{DiskStore, Options, Tuning};
use keyfold_log::conformance::Tail;
use keyfold_log::{Batch, LogStore, Settings};
use keyfold_table::{LiveTable, TableOptions};

use crate::support::*;

const KEYS: u8 = 12;
const ACKNOWLEDGED: &str = "acknowledged ";

/// Sets all of one writer's keys in `t` to ever higher counts, and prints each that is acknowledged. It sets them in `u`
/// too, in the same transaction, when the count is odd.
#[test]
#[ignore = "it is the process that the test below starts and kills"]
fn writer_process() {
    let job = std::env::var("KEYFOLD_TEST_WRITER").expect("only the test below starts this");
    let (id, dir) = job.split_once(' ').unwrap();
    let id: u8 = id.parse().unwrap();
    let tuning =
        Tuning { frame_bytes: 30_000, segment_bytes: 200_000, compaction_keys: 20, ..Tuning::default() };
    let store = DiskStore::open_with(dir, Options { tuning, ..Options::default() }).unwrap();
    let log = LogStore::open(&store, "t").unwrap();
    let fence = store.acquire(&format!("writer-{id}"), Duration::ZERO).unwrap();
    let (writer, other) = (fence.writer(&*log).unwrap(), LogStore::open(&store, "u").unwrap());
    let set = fence.log_set(&[&*log, &*other]).unwrap();
    let table =
        LiveTable::open(&store, log.clone(), &TableOptions { memory: 1, ..TableOptions::default() }).unwrap();
    for count in count_of(&rows(&Tail::read(&*log, None).unwrap()), id) + 1.. {
        let mut value = count.to_be_bytes().repeat(if count % 15 == 0 { 4000 } else { 10 });
        value.extend(noise(count, if count % 17 == 0 { 32_000 } else { 0 }));
        let mut batch = Batch::new();
        (0..KEYS).for_each(|key| _ = batch.put([id, key], &value));
        if count % 2 == 1 {
            let mut transaction = set.begin().unwrap();
            (0..2).for_each(|log| transaction.write(log, &batch).unwrap());
            transaction.commit().unwrap();
        } else if count % 3 == 0 {
            let mut transaction = writer.begin().unwrap();
            batch.iter().for_each(|write| transaction.write(Batch::new().push(write)).unwrap());
            transaction.commit().unwrap();
        } else {
            writer.append(&batch).unwrap();
        }
        // This fails, and so ends the process, if the test has gone.
        println!("{ACKNOWLEDGED}{count}");
        if count % 40 == 0 {
            table.compact().unwrap();
        }
    }
}

/// The count that all of a writer's keys hold.
fn count_of(rows: &Rows, id: u8) -> u64 {
    let count =
        |key| rows.get(&[id, key][..]).map_or(0, |value| u64::from_be_bytes(*value.first_chunk().unwrap()));
    assert!((0..KEYS).all(|key| count(key) == count(0)), "a batch of writer {id} is partial");
    count(0)
}

struct Writer(Child, BufReader<ChildStdout>);

impl Writer {
    fn start(dir: &Path, id: u8) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "kills::writer_process", "--ignored", "--nocapture"]);
        command.env("KEYFOLD_TEST_WRITER", format!("{id} {}", dir.display())).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self(child, output)
    }

    /// Lets it write at least once, kills it, and returns the last count that it acknowledged.
    fn kill_after(mut self, delay: Duration) -> u64 {
        let lines = (&mut self.1).lines().map(Result::unwrap);
        let mut counts = lines.filter_map(|line| line.split_once(ACKNOWLEDGED)?.1.parse().ok());
        let first = counts.next().expect("a killed writer blocks nobody");
        std::thread::sleep(delay);
        assert!(self.0.try_wait().unwrap().is_none(), "the writer failed");
        self.0.kill().unwrap();
        counts.last().unwrap_or(first)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn killed_writers_lose_nothing_and_leave_whole_batches() {
    let kills: u32 = std::env::var("KEYFOLD_KILLS").map_or(24, |kills| kills.parse().unwrap());
    let dir = tempfile::tempdir().unwrap();
    let log = log(dir.path());
    let other = DiskStore::open(dir.path()).unwrap().create("u", &Settings::default()).unwrap();
    let mut follower = Tail::read(&*log, None).unwrap();
    let (mut random, mut followed) = (fastrand::Rng::with_seed(1), Rows::new());
    let mut writers: std::collections::VecDeque<_> =
        (0..3).map(|id| (id, Writer::start(dir.path(), id))).collect();
    for _ in 0..kills {
        let (id, writer) = writers.pop_front().unwrap();
        let acknowledged = writer.kill_after(Duration::from_micros(random.u64(..20_000)));
        let stored = count_of(&rows(&read(dir.path()).unwrap()), id);
        assert!(
            stored == acknowledged || stored == acknowledged + 1,
            "{stored} is stored, of {acknowledged}"
        );
        let last_odd = stored - (stored + 1) % 2;
        assert_eq!(
            count_of(&rows(&Tail::read(&*other, None).unwrap()), id),
            last_odd,
            "a transaction is partial"
        );
        follower.catch_up().unwrap();
        followed.extend(rows(&follower));
        follower.commits.clear();
        assert_eq!((count_of(&followed, id), follower.resets.len()), (stored, 0));
        writers.push_back((id, Writer::start(dir.path(), id)));
    }
    drop(writers);
    let store = DiskStore::open(dir.path()).unwrap();
    LiveTable::verify(&store, log.clone(), &TableOptions::default()).unwrap();
    let snapshot = LiveTable::open(&store, log, &TableOptions::default()).unwrap().snapshot().unwrap();
    let rows = rows(&read(dir.path()).unwrap());
    assert!(rows.iter().all(|(key, value)| snapshot.get(key).unwrap().unwrap().value == &value[..]));
    println!("{kills} kills, {} batches", (0..3).map(|id| count_of(&rows, id)).sum::<u64>());
}
