//! Materialized views in a directory, through restarts and damage.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use keyfold::{Batch, Budget, Event, Filter, OpenOptions, Store};
use keyfold_log::{Clock, Files, Interceptor, Operation};

const QUERY: &str = "SELECT n % 1000 AS bucket, count(*), max(n) FROM numbers GROUP BY 1";

/// A store with a view whose state is too large for its manifest.
fn make(path: &Path) {
    let (store, mut batch) = (keyfold::open(path).unwrap(), Batch::new());
    (0..5000).for_each(|n| _ = batch.put(n.to_string(), format!(r#"{{"n":{n}}}"#)));
    store.table("numbers").unwrap().write(&batch).unwrap();
    store.execute(&format!("CREATE MATERIALIZED VIEW buckets AS {QUERY}"), ()).unwrap();
}

#[track_caller]
fn assert_right(store: &Store) {
    let rows = |from: &str| {
        store.query_as::<(i64, i64, i64)>(&format!("SELECT * FROM {from} v ORDER BY 1"), ()).unwrap()
    };
    assert_eq!(rows("buckets"), rows(&format!("({QUERY})")));
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files =
        Vec::from_iter(paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }));
    files.sort();
    files
}

#[test]
fn a_view_reopens_from_its_files_and_a_drop_deletes_them() {
    let folder = tempfile::tempdir().unwrap();
    make(folder.path());
    let state = folder.path().join("views/buckets/state");
    let before = files_in(&state);
    assert!(before.len() > 2);
    keyfold::open(folder.path()).unwrap().execute("DELETE FROM numbers WHERE n > 4990", ()).unwrap();

    // The handle outlives its store.
    let buckets = keyfold::open(folder.path()).unwrap().table("buckets").unwrap();
    assert_eq!(buckets.get("[999]").unwrap().unwrap(), r#"{"bucket":999,"count":4,"max":3999}"#);
    let store = keyfold::open(folder.path()).unwrap();
    store.execute("DELETE FROM numbers WHERE n = 3999", ()).unwrap();
    assert_eq!(buckets.get("[999]").unwrap().unwrap(), r#"{"bucket":999,"count":3,"max":2999}"#);
    assert!(before.iter().all(|file| file.exists()), "it was built again");

    drop(buckets);
    store.execute("DROP VIEW buckets", ()).unwrap();
    assert!(!state.exists());
}

#[test]
fn damage_to_any_file_of_a_view_is_repaired() {
    let spoilers: [fn(&Path); 3] = [
        |file| fs::remove_file(file).unwrap(),
        |file| {
            fs::write(file, fs::read(file).map(|bytes| bytes[..bytes.len() / 2].to_vec()).unwrap()).unwrap()
        },
        |file| {
            let mut bytes = fs::read(file).unwrap();
            bytes.iter_mut().skip(60).step_by(200).for_each(|byte| *byte ^= 0x10);
            fs::write(file, bytes).unwrap();
        },
    ];
    for spoil in spoilers {
        for place in 0.. {
            let folder = tempfile::tempdir().unwrap();
            make(folder.path());
            let Some(file) = files_in(&folder.path().join("views")).into_iter().nth(place) else { break };
            spoil(&file);
            for change in
                ["UPDATE numbers SET n = n + 1 WHERE n % 7 = 0", "DELETE FROM numbers WHERE n % 3 = 0"]
            {
                println!("{} before {change}", file.display());
                let store = keyfold::open(folder.path()).unwrap();
                store.execute(change, ()).unwrap();
                assert_right(&store);
            }
        }
    }
}

struct ReadOnly;

impl Interceptor for ReadOnly {
    fn intercept(&self, _: Operation<'_>) -> std::io::Result<()> {
        Err(std::io::ErrorKind::ReadOnlyFilesystem.into())
    }
}

#[test]
fn a_reader_who_cannot_write_catches_a_view_up_privately() {
    let folder = tempfile::tempdir().unwrap();
    make(folder.path());
    let mut options = OpenOptions::default();
    options.disk.files = Files::intercepted(Arc::new(ReadOnly));
    let (reader, writer) = (options.open(folder.path()).unwrap(), keyfold::open(folder.path()).unwrap());
    let contents =
        || Vec::from_iter(files_in(&folder.path().join("views")).iter().map(|it| fs::read(it).unwrap()));
    let before = contents();
    for least in [5000, 4000, 3000] {
        writer.execute("DELETE FROM numbers WHERE n >= $1", (least,)).unwrap();
        assert_right(&reader);
    }
    assert!(contents() == before);
}

#[test]
fn a_view_is_right_though_its_table_has_forgotten_the_deletes_since_its_checkpoint() {
    let (folder, shift) = (tempfile::tempdir().unwrap(), Arc::new(AtomicI64::new(0)));
    make(folder.path());
    let (mut options, own) = (OpenOptions::default(), Arc::clone(&shift));
    options.disk.clock = Clock::from_fn(move || Clock::default().now_ms() + own.load(Ordering::SeqCst));
    let store = options.open(folder.path()).unwrap();
    store.execute("DELETE FROM numbers WHERE n > 2500", ()).unwrap();
    shift.store(3 * 24 * 60 * 60 * 1000, Ordering::SeqCst);
    store.table("numbers").unwrap().compact().unwrap();
    assert_right(&store);
}

#[test]
fn rows_that_expired_while_nothing_ran_have_left_a_view() {
    let (folder, hours) = (tempfile::tempdir().unwrap(), Arc::new(AtomicI64::new(0)));
    let (mut options, own) = (OpenOptions::default(), Arc::clone(&hours));
    let start = Clock::default().now_ms();
    options.disk.clock = Clock::from_fn(move || start + own.load(Ordering::SeqCst) * 3_600_000);
    let at = |hour, sql: &str| {
        hours.store(hour, Ordering::SeqCst);
        let store = options.open(folder.path()).unwrap();
        store.execute(sql, ()).unwrap();
        store.table("ids").unwrap().compact().unwrap();
        store.query_as::<i64>("SELECT id FROM ids ORDER BY 1", ()).unwrap()
    };
    let define = "CREATE TABLE online (id integer PRIMARY KEY) WITH (ttl = '150m'); INSERT INTO online VALUES (1), (2);
                  CREATE MATERIALIZED VIEW ids AS SELECT id FROM online";
    assert_eq!(at(0, define), [1, 2]);
    assert_eq!(at(2, "UPDATE online SET id = id WHERE id = 2; INSERT INTO online VALUES (3)"), [1, 2, 3]);
    assert_eq!(at(3, "SELECT 1"), [2, 3]);
    assert_eq!(at(5, "INSERT INTO online VALUES (1)"), [1]);
}

#[test]
fn a_view_may_be_far_larger_than_the_budget() {
    let (folder, mut options) = (tempfile::tempdir().unwrap(), OpenOptions::default());
    make(folder.path());
    options.tables.budget = Budget::new(2 << 20);
    let pairs =
        "SELECT a.n, repeat('x', 200) AS filler FROM numbers a JOIN numbers b ON a.n % 500 = b.n % 500";
    options
        .open(folder.path())
        .unwrap()
        .execute(&format!("CREATE MATERIALIZED VIEW pairs AS {pairs}"), ())
        .unwrap();
    let store = options.open(folder.path()).unwrap();
    store.execute("DELETE FROM numbers WHERE n < 500", ()).unwrap();
    assert_eq!(store.query_as::<i64>("SELECT count(*) FROM pairs", ()).unwrap(), [500 * 9 * 9]);
}

#[test]
fn a_subscriber_never_goes_back_while_other_processes_write_the_same_view() {
    let folder = tempfile::tempdir().unwrap();
    let open = || keyfold::open(folder.path()).unwrap();
    let define = "CREATE TABLE counter (n integer); INSERT INTO counter VALUES (0);
                  CREATE MATERIALIZED VIEW latest AS SELECT max(n) FROM counter";
    open().execute(define, ()).unwrap();
    std::thread::scope(|threads| {
        for events in [0; 3].map(|_| open().table("latest").unwrap().watch(Filter::all()).unwrap()) {
            threads.spawn(move || {
                let mut last = 0;
                for event in events {
                    let Event::Update { value, .. } = event.unwrap() else { continue };
                    let next =
                        serde_json::from_slice::<serde_json::Value>(&value).unwrap()["max"].as_i64().unwrap();
                    assert!(next > std::mem::replace(&mut last, next));
                    if last == 200 {
                        break;
                    }
                }
            });
        }
        let writer = open();
        (0..200).for_each(|_| _ = writer.execute("UPDATE counter SET n = n + 1", ()).unwrap());
    });
}
