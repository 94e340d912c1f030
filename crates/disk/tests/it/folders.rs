//! What a store does, and does not do, to the folder that it is given.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use keyfold_disk::{DiskStore, Options, salvage};
use keyfold_log::conformance::batch;
use keyfold_log::{AppendError, Error, Headers, LogStore, Operation, Settings};

use crate::support::*;

#[test]
fn reads_create_nothing() {
    let dir = scratch();
    for path in [dir.path().join("absent"), dir.path().into()] {
        let store = DiskStore::open(path).unwrap();
        assert!(store.list().unwrap().is_empty());
        assert!(LogStore::open(&store, "t").is_err() && store.remove("t").is_err());
        assert!(store.backup(scratch().path()).is_err());
    }
    assert!(read_tree(dir.path()).is_empty());
}

#[test]
fn a_folder_that_is_not_a_store_is_never_written_into_or_emptied() {
    let (source, dir) = (scratch(), scratch());
    append(&*log(source.path()), &["a=1"]);
    let opened_while_empty = DiskStore::open(dir.path()).unwrap();
    fs::create_dir_all(dir.path().join("tables/t")).unwrap();
    fs::write(dir.path().join("tables/t/thesis.txt"), "years of work").unwrap();
    let before = read_tree(dir.path());
    assert!(DiskStore::open(dir.path()).err().unwrap().to_string().contains("is not a keyfold store"));
    assert!(opened_while_empty.create("u", &Settings::default()).is_err());
    assert!(opened_while_empty.remove("t").is_err());
    assert!(opened_while_empty.acquire("role", Duration::ZERO).is_err());
    assert!(DiskStore::open(source.path()).unwrap().backup(dir.path()).is_err());
    assert!(salvage(source.path(), dir.path(), &Options::default()).is_err());
    let roundabout = source.path().join("missing/../..").join(dir.path().file_name().unwrap());
    assert!(DiskStore::open(&roundabout).is_err());
    assert!(DiskStore::open(source.path()).unwrap().backup(&roundabout).is_err());
    assert!(DiskStore::open(dir.path().join("tables/t/thesis.txt")).is_err());
    assert_eq!(read_tree(dir.path()), before);
}

#[test]
fn a_backup_that_is_refused_or_loses_a_race_removes_nothing() {
    let (dir, copy) = (scratch(), scratch());
    append(&*log(dir.path()), &["a=1"]);
    let (store, before) = (DiskStore::open(dir.path()).unwrap(), read_tree(dir.path()));
    assert!(store.backup(dir.path().join("missing/..")).is_err());
    assert_eq!(read_tree(dir.path()), before);

    let target = copy.path().to_owned();
    let options = intercepted(move |operation| {
        if matches!(operation, Operation::CreateDir(path) if path.ends_with("tables")) {
            store.backup(&target).unwrap();
        }
        operation.perform()
    });
    let error = DiskStore::open_with(dir.path(), options).unwrap().backup(copy.path()).unwrap_err();
    assert!(error.to_string().contains("name a new or empty folder"), "{error}");
    assert_eq!(read(copy.path()).unwrap().commits.len(), 1);
}

#[test]
fn files_are_private_to_their_owner() {
    let dir = scratch();
    let store = DiskStore::open(dir.path().join("new/store")).unwrap();
    let log = store.create("t", &Settings::default()).unwrap();
    append(&*log, &["a=1"]);
    log.compact().unwrap();
    store.acquire("role", Duration::ZERO).unwrap();
    store.backup(dir.path().join("backup")).unwrap();
    salvage(dir.path().join("backup"), dir.path().join("salvaged"), &Options::default()).unwrap();
    for path in read_tree(dir.path()).keys() {
        assert_eq!(dir.path().join(path).metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

#[test]
fn dropping_a_table_takes_its_cache_along() {
    let dir = scratch();
    let log = log(dir.path());
    let cache = log.cache_dir().unwrap();
    log.files().create_dir(&cache).unwrap();
    log.files().replace(&cache.join("checkpoint"), b"rows").unwrap();
    DiskStore::open(dir.path()).unwrap().remove("t").unwrap();
    assert!(log.files().create_dir(&cache).is_err());
    assert_eq!(dir.path().join("tables").read_dir().unwrap().count(), 0);
}

#[test]
fn a_store_looks_for_leftovers_with_its_first_new_table_and_not_with_each() {
    let dir = scratch();
    drop(log(dir.path()));
    let (store, leftover) = (DiskStore::open(dir.path()).unwrap(), dir.path().join("tables/~dropped-1"));
    for (name, stays) in [("first", false), ("second", true)] {
        fs::create_dir(&leftover).unwrap();
        store.create(name, &Settings::default()).unwrap();
        assert_eq!(leftover.exists(), stays);
    }
}

/// A folder under another case of its table's name is what a disk that ignores case shows.
#[test]
fn a_name_in_another_case_neither_opens_makes_nor_drops_a_table() {
    let dir = scratch();
    let store = DiskStore::open(dir.path()).unwrap();
    append(&*log(dir.path()), &["a=1"]);
    let [lower, upper] = ["tables/t", "tables/T"].map(|name| dir.path().join(name));
    fs::rename(&lower, &upper).unwrap();
    let outcomes = [
        store.remove("T"),
        LogStore::open(&store, "T").map(drop),
        store.create("T", &Settings::default()).map(drop),
    ];
    for outcome in outcomes {
        assert!(outcome.unwrap_err().to_string().contains(r#"cannot tell the name "T" from the table "t""#));
    }
    fs::rename(&upper, &lower).unwrap();
    assert_eq!(read(dir.path()).unwrap().text(), "a=1");
}

#[test]
fn a_url_is_not_taken_for_a_folder() {
    let dir = scratch();
    append(&*log(dir.path()), &["a=1"]);
    let options = intercepted(|operation| panic!("{operation:?}"));
    let store = DiskStore::open_with(dir.path(), options.clone()).unwrap();
    for url in ["s3://bucket/x", "s3:/bucket/x", "file:///srv/x", "me:secret@host:/srv/x"] {
        let outcomes = [
            store.backup(url).map(drop),
            salvage(dir.path(), url, &options).map(drop),
            DiskStore::open(url).map(drop),
        ];
        for message in outcomes.map(|outcome| outcome.unwrap_err().to_string()) {
            assert!(message.contains("URL") && !message.contains("secret"), "{message}");
        }
    }
    for folder in ["./s3://bucket", "2027-01-02T10:30:00/x", "/srv/s3:/x"] {
        DiskStore::open(folder).unwrap();
    }
}

#[test]
fn a_store_is_made_in_a_folder_whose_parent_cannot_be_read() {
    for is_there in [true, false] {
        let parent = scratch();
        let (unreadable, dir) = (parent.path().to_owned(), parent.path().join("store"));
        if is_there {
            fs::create_dir(&dir).unwrap();
        }
        let options = intercepted(move |operation| match operation {
            Operation::SyncPath(path) if path == unreadable => {
                Err(std::io::ErrorKind::PermissionDenied.into())
            }
            _ => operation.perform(),
        });
        append(&*log_with(&dir, options), &["a=1"]);
        assert_eq!(read(&dir).unwrap().text(), "a=1");
    }
}

#[test]
fn a_store_that_was_moved_away_takes_no_more_writes() {
    let dir = scratch();
    let writer = log(&dir.path().join("store")).writer().unwrap();
    writer.append(&batch("a=1")).unwrap();
    fs::rename(dir.path().join("store"), dir.path().join("moved")).unwrap();
    assert!(matches!(writer.append(&batch("b=2")), Err(AppendError::Refused(Error::Dropped { .. }))));
}

#[test]
fn settings_that_a_directory_cannot_honour_are_refused_by_name() {
    let dir = scratch();
    let store = DiskStore::open(dir.path()).unwrap();
    let refusal = |settings| store.create("t", &settings).err().unwrap().to_string();
    assert!(refusal(Settings { partitions: Some(3), ..Settings::default() }).contains("3 partitions"));
    assert!(refusal(Settings { replicas: Some(2), ..Settings::default() }).contains("2 replicas"));
    assert!(read_tree(dir.path()).is_empty());
    let longest = "n".repeat(249);
    store.create(&longest, &Settings { ttl: Some(Duration::MAX), ..Settings::default() }).unwrap();
    assert_eq!(
        LogStore::open(&DiskStore::open(dir.path()).unwrap(), &longest).unwrap().settings().ttl,
        Some(Duration::MAX)
    );
}

/// The fixture was written by format version 1, and is never written again.
#[test]
fn a_store_of_the_first_format_opens() {
    let dir = write_tree(&version_1());
    let log = log(dir.path());
    log.verify().unwrap();
    assert_eq!(log.settings().ttl, Some(Duration::from_secs(300)));
    append(&*log, &["fig=5"]);
    let tail = read(dir.path()).unwrap();
    assert_eq!(tail.text(), "plum=2 apple=3 lime pear= apple=4 kiwi=1 plum fig=5");
    assert_eq!(tail.records().map(|record| record.offset).collect::<Vec<_>>(), [1, 3, 4, 5, 6, 7, 8, 9]);
    let plum = tail.records().nth(6).unwrap();
    assert_eq!(
        (plum.timestamp, Headers(&plum.headers).get("cause")),
        (1_700_000_000_000, Some(&b"expired"[..]))
    );
}

#[test]
#[ignore = "needs root"]
fn what_root_makes_in_anothers_folder_is_theirs_as_soon_as_it_has_its_name() {
    use std::os::unix::fs::{MetadataExt, chown};

    const OWNER: u32 = 54_321;
    let dir = scratch();
    chown(dir.path(), Some(OWNER), Some(OWNER)).unwrap();
    let options = intercepted(|operation| {
        operation.perform()?;
        // Another process may come by now, or this one be killed.
        if let Operation::Create(path) | Operation::CreateDir(path) = operation {
            assert_eq!(path.metadata()?.uid(), OWNER, "{path:?}");
        }
        Ok(())
    });
    let store = DiskStore::open_with(dir.path(), options).unwrap();
    store.create("t", &Settings::default()).unwrap();
    store.acquire("role", std::time::Duration::ZERO).unwrap();
}
