//! Backups.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use keyfold_disk::{DiskStore, Options, salvage};
use keyfold_log::conformance::Tail;
use keyfold_log::{Batch, Error, LogStore, Operation, Settings};
use keyfold_table::{LiveTable, Scan, TableOptions};

use crate::support::*;

#[test]
fn a_backup_during_writes_holds_all_tables_at_one_instant() {
    let (dir, done) = (scratch(), AtomicBool::new(false));
    let store = DiskStore::open_with(dir.path(), small()).unwrap();
    let writers = ["a", "b"].map(|name| store.create(name, &Settings::default()).unwrap().writer().unwrap());
    let write = |count: u32| {
        let mut batch = Batch::new();
        batch.put("first", count.to_be_bytes()).put("filler", [0; 60]).put("last", count.to_be_bytes());
        writers.iter().for_each(|writer| _ = writer.append(&batch).unwrap());
    };
    write(0);
    let copies: Vec<_> = std::thread::scope(|scope| {
        scope.spawn(|| (1..).take_while(|_| !done.load(SeqCst)).for_each(write));
        let copies = (0..20).map(|_| scratch()).map(|copy| (store.backup(copy.path()), copy)).collect();
        done.store(true, SeqCst);
        copies
    });
    for (names, copy) in copies {
        assert_eq!(names.unwrap(), ["a", "b"]);
        let [a, b] = ["a", "b"].map(|name| {
            let log = LogStore::open(&DiskStore::open(copy.path()).unwrap(), name).unwrap();
            log.verify().unwrap();
            let rows = rows(&Tail::read(&*log, None).unwrap());
            assert_eq!(rows[&b"first"[..]], rows[&b"last"[..]]);
            u32::from_be_bytes(rows[&b"last"[..]][..].try_into().unwrap())
        });
        assert!(a == b || a == b + 1, "a is at {a} and b at {b}");
    }
}

#[test]
fn a_backup_finds_one_instant_among_many_tables_that_are_never_at_rest() {
    const TABLES: usize = 15;
    let (dir, done) = (scratch(), AtomicBool::new(false));
    let store = DiskStore::open(dir.path()).unwrap();
    let name = |ring: usize, table: usize| format!("{table:02}-{ring}");
    let copies: Vec<_> = std::thread::scope(|scope| {
        for ring in 0..3 {
            let create = |table| store.create(&name(ring, table), &Settings::default()).unwrap();
            let writers: Vec<_> = (0..TABLES).map(|table| create(table).writer().unwrap()).collect();
            let done = &done;
            scope.spawn(move || {
                for writer in writers.iter().cycle().take_while(|_| !done.load(SeqCst)) {
                    writer.append(Batch::new().put("key", "")).unwrap();
                }
            });
        }
        let copies = (0..3).map(|_| scratch()).map(|copy| (store.backup(copy.path()), copy)).collect();
        done.store(true, SeqCst);
        copies
    });
    for (names, copy) in copies {
        assert_eq!(names.unwrap().len(), 3 * TABLES);
        let copy = DiskStore::open(copy.path()).unwrap();
        for ring in 0..3 {
            let count = |table| {
                Tail::read(&*LogStore::open(&copy, &name(ring, table)).unwrap(), None)
                    .unwrap()
                    .records()
                    .count()
            };
            let counts: Vec<_> = (0..TABLES).map(count).collect();
            assert!(counts.iter().rev().is_sorted() && counts[0] <= counts[TABLES - 1] + 1, "{counts:?}");
        }
    }
}

#[test]
fn a_backup_holds_a_table_that_was_made_while_it_waited() {
    let (dir, copy, (tell, notices)) = (scratch(), scratch(), mpsc::channel());
    let on_notice = Arc::new(move |notice| _ = tell.send(notice));
    let store = DiskStore::open_with(dir.path(), Options { on_notice: Some(on_notice), ..small() }).unwrap();
    let old = log(dir.path());
    let compactor = fs::File::open(dir.path().join("tables/t/settings")).unwrap();
    compactor.lock().unwrap();
    std::thread::scope(|scope| {
        let backup = scope.spawn(|| store.backup(copy.path()));
        notices.recv().unwrap();
        append(&*store.create("new", &Settings::default()).unwrap(), &["first=1"]);
        append(&*old, &["second=1"]);
        compactor.unlock().unwrap();
        assert_eq!(backup.join().unwrap().unwrap(), ["new", "t"]);
    });
    assert_eq!(read(copy.path()).unwrap().text(), "second=1");
}

#[test]
fn a_backup_gives_up_after_sixty_attempts_and_leaves_nothing() {
    let (dir, copy) = (scratch(), scratch());
    append(&*log(dir.path()), &["a=1"]);
    let stale_mark = fs::read(head(dir.path())).unwrap();
    append(&*log(dir.path()), &["b=2"]);
    fs::write(head(dir.path()), stale_mark).unwrap();
    // Each attempt syncs the batch past the mark, and finds a new table afterwards.
    let (store, segment) = (DiskStore::open(dir.path()).unwrap(), first_segment(dir.path()));
    let options = intercepted(move |operation| {
        if matches!(operation, Operation::SyncPath(path) if path == segment) {
            store.create(&format!("new-{}", store.list().unwrap().len()), &Settings::default()).unwrap();
        }
        operation.perform()
    });
    let store = DiskStore::open_with(dir.path(), options).unwrap();
    let error = store.backup(copy.path()).unwrap_err();
    assert!(matches!(&error, Error::Unavailable(why) if why.contains("try again")), "{error}");
    assert_eq!(store.list().unwrap().len(), 1 + 60);
    assert!(read_tree(copy.path()).is_empty());
}

#[test]
fn tables_that_differ_only_in_case_are_not_copied_into_one_folder() {
    let (dir, copy) = (scratch(), scratch());
    // Only a disk that heeds case can hold the source.
    DiskStore::open(dir.path()).unwrap().create("T", &Settings::default()).unwrap();
    if let Err(refusal) = DiskStore::open(dir.path()).unwrap().create("t", &Settings::default()) {
        return assert!(refusal.to_string().contains("cannot tell the name"));
    }
    let ignoring_case = intercepted(|operation| match operation {
        Operation::CreateDir(path) if path.ends_with("T") => {
            operation.perform().and_then(|()| std::os::unix::fs::symlink(path, path.with_file_name("t")))
        }
        _ => operation.perform(),
    });
    let store = DiskStore::open_with(dir.path(), ignoring_case.clone()).unwrap();
    for outcome in
        [store.backup(copy.path()).map(drop), salvage(dir.path(), copy.path(), &ignoring_case).map(drop)]
    {
        assert!(outcome.unwrap_err().to_string().contains("differ only in case"));
        assert!(read_tree(copy.path()).is_empty());
    }
}

#[test]
fn a_backup_of_a_damaged_store_fails_and_leaves_no_store() {
    let (dir, copy) = (scratch(), scratch());
    append(&*log(dir.path()), &["a=1"]);
    let mut segment = fs::read(first_segment(dir.path())).unwrap();
    *segment.last_mut().unwrap() ^= 1;
    fs::write(first_segment(dir.path()), segment).unwrap();
    let error = DiskStore::open(dir.path()).unwrap().backup(copy.path()).unwrap_err();
    assert!(matches!(error, Error::Damaged { file, .. } if file == first_segment(dir.path())));
    assert!(read_tree(copy.path()).is_empty());
}

#[test]
fn a_backup_goes_neither_over_a_store_nor_into_its_own() {
    let (dir, other) = (scratch(), scratch());
    append(&*log(dir.path()), &["a=1"]);
    append(&*log(other.path()), &["b=1"]);
    let store = DiskStore::open(dir.path()).unwrap();
    let elsewhere = scratch();
    std::os::unix::fs::symlink(dir.path(), elsewhere.path().join("link")).unwrap();
    let inside = ["tables/copy", "tables/../tables/copy"].map(|path| dir.path().join(path));
    let linked = elsewhere.path().join("link/tables/copy");
    for target in [other.path().into(), dir.path().into(), linked].into_iter().chain(inside) {
        assert!(matches!(store.backup(target), Err(Error::Invalid(_))));
    }
    assert_eq!((store.list().unwrap().len(), read(other.path()).unwrap().text().as_str()), (1, "b=1"));
}

#[test]
fn a_checkpoint_from_before_a_restore_is_not_built_on() {
    let dir = scratch();
    let open = || {
        let store = DiskStore::open(dir.path()).unwrap();
        let log = store.open_or_create("t", &Settings::default()).unwrap();
        LiveTable::open(&store, log, &TableOptions { follow: false, ..TableOptions::default() }).unwrap()
    };
    let write = |table: &LiveTable, prefix: &str, count: u32| {
        let mut batch = Batch::new();
        (0..count).for_each(|number| _ = batch.put(format!("{prefix}-{number}"), [0; 100]));
        table.write(&batch, &[]).unwrap();
    };
    write(&open(), "kept", 1);
    let files = dir.path().join("tables/t").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let saved: Vec<_> =
        files.filter(|path| path.is_file()).map(|path| (fs::read(&path).unwrap(), path)).collect();
    let outdated = open();
    write(&outdated, "undone", 1000);
    saved.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());

    let restored = open();
    restored.compact().unwrap();
    drop(outdated);
    write(&restored, "new", 1100);
    drop(restored);
    assert_eq!(open().snapshot().unwrap().count(&Scan::all()).unwrap(), 1101);
}
