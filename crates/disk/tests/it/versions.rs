//! Stores that each format version wrote. One of version 1 is read as it is, and upgraded by the first write.

use std::fs;
use std::path::Path;
use std::time::Duration;

use keyfold_disk::{DiskStore, Options, salvage};
use keyfold_log::conformance::{Tail, batch};
use keyfold_log::{LogStore, Operation, Settings, Step};

use crate::support::*;

/// The version of the file at `path`, as version 1 finds it: in a whole frame within the first 113 bytes.
fn version(path: &Path) -> u8 {
    let bytes = fs::read(path).unwrap();
    keyfold_wire::frame::read(&mut keyfold_wire::Reader::new(&bytes[..bytes.len().min(113)])).unwrap()[8]
}

#[test]
fn reading_and_copying_change_nothing() {
    let dir = write_tree(&version_1());
    let (log, copy, rescued) = (log(dir.path()), scratch(), scratch());
    log.verify().unwrap();
    DiskStore::open(dir.path()).unwrap().backup(copy.path()).unwrap();
    salvage(dir.path(), rescued.path(), &Options::default()).unwrap();
    for copied in [copy, rescued] {
        assert!(read(copied.path()).unwrap().records().eq(read(dir.path()).unwrap().records()));
    }
    // A `head` ends in process ids, which serve only for messages.
    let without_notes = |mut tree: Tree| {
        tree.get_mut(Path::new("tables/t/head")).unwrap().as_mut().unwrap().truncate(113);
        tree
    };
    assert!(!log.is_upgraded());
    assert_eq!(without_notes(read_tree(dir.path())), without_notes(version_1()));
}

#[test]
fn any_write_upgrades_every_table_and_keeps_their_records_and_positions() {
    let writes: [fn(&DiskStore); 6] = [
        |store| append(&*LogStore::open(store, "u").unwrap(), &["a=1"]),
        |store| LogStore::open(store, "u").unwrap().compact().unwrap(),
        |store| LogStore::open(store, "u").unwrap().set_history(Some(Duration::from_secs(1))).unwrap(),
        |store| drop(store.create("new", &Settings::default()).unwrap()),
        |store| store.remove("u").unwrap(),
        |store| drop(store.acquire("role", Duration::ZERO).unwrap()),
    ];
    for write in writes {
        let dir = write_tree(&version_1());
        copy_table(dir.path(), dir.path(), "u");
        let (log, mut before) = (log(dir.path()), read(dir.path()).unwrap());
        write(&DiskStore::open(dir.path()).unwrap());
        assert!(log.is_upgraded());
        assert_eq!([version(&dir.path().join("keyfold-store")), version(&head(dir.path()))], [2, 2]);
        assert_eq!(read(dir.path()).unwrap().commits, before.commits);
        let position = before.position();
        append(&*log, &["fig=5"]);
        before.catch_up().unwrap();
        assert!(before.resets.is_empty() && before.text().ends_with(" fig=5"));
        assert_eq!(Tail::read(&*log, Some(&position)).unwrap().text(), "fig=5");
    }
}

#[test]
fn a_damaged_table_does_not_keep_the_others_from_being_upgraded() {
    let dir = write_tree(&version_1());
    copy_table(dir.path(), dir.path(), "damaged");
    fs::write(dir.path().join("tables/damaged/head"), "nonsense").unwrap();
    append(&*log(dir.path()), &["fig=5"]);
    assert_eq!(version(&head(dir.path())), 2);
}

#[test]
fn an_old_table_that_is_copied_into_a_new_store_is_upgraded_by_its_first_write() {
    let (old, new) = (write_tree(&version_1()), scratch());
    let store = DiskStore::open(new.path()).unwrap();
    store.create("other", &Settings::default()).unwrap();
    copy_table(old.path(), new.path(), "t");
    append(&*log(new.path()), &["fig=5"]);
    assert_eq!(version(&head(new.path())), 2);
    assert!(read(new.path()).unwrap().text().ends_with("plum fig=5"));
}

#[test]
fn a_reader_keeps_the_batches_that_it_adopted_when_the_table_is_upgraded() {
    let (dir, ahead) = (write_tree(&version_1()), write_tree(&version_1()));
    append(&*log(ahead.path()), &["fig=5"]);
    let segment = "tables/t/00000000000000000005.log";
    fs::copy(ahead.path().join(segment), dir.path().join(segment)).unwrap();
    let mut tail = read(dir.path()).unwrap();
    DiskStore::open(dir.path()).unwrap().create("other", &Settings::default()).unwrap();
    assert!(matches!(tail.follower.poll(&mut |_| ()), Ok(Step::Idle)));
    tail.catch_up().unwrap();
    assert!(tail.resets.is_empty() && tail.text().ends_with(" fig=5"));
}

#[test]
fn a_table_that_cannot_be_upgraded_fails_only_its_own_writes_and_can_be_dropped() {
    let dir = write_tree(&version_1());
    copy_table(dir.path(), dir.path(), "bad");
    let store = DiskStore::open_with(dir.path(), failing(|it| writes_to(it, "bad/head"))).unwrap();
    append(&*LogStore::open(&store, "t").unwrap(), &["fig=5"]);
    store.create("new", &Settings::default()).unwrap();
    assert!(LogStore::open(&store, "bad").unwrap().writer().unwrap().append(&batch("a=1")).is_err());
    store.remove("bad").unwrap();
    assert_eq!(store.list().unwrap(), ["new", "t"]);
}

#[test]
fn a_table_is_dropped_from_a_disk_that_is_too_full_for_the_upgrade() {
    let dir = write_tree(&version_1());
    let full = failing(|it| matches!(it, Operation::Create(_) | Operation::Write { .. }));
    DiskStore::open_with(dir.path(), full).unwrap().remove("t").unwrap();
    assert!(DiskStore::open(dir.path()).unwrap().list().unwrap().is_empty());
}

#[test]
fn a_table_that_an_old_process_is_writing_holds_up_no_other_and_is_upgraded_later() {
    let dir = write_tree(&version_1());
    copy_table(dir.path(), dir.path(), "busy");
    let import = hold(dir.path().join("tables/busy/head"));
    patiently(|| append(&*log(dir.path()), &["fig=5"]));
    assert!(!open(dir.path(), "busy").is_upgraded());
    import.unlock().unwrap();
    eventually(|| {
        append(&*log(dir.path()), &["fig=6"]);
        open(dir.path(), "busy").is_upgraded()
    });
}

/// The fixture is never written again.
#[test]
fn a_store_of_the_second_format_opens() {
    let dir = write_tree(&version_2());
    let (log, long) = (log(dir.path()), "ab".repeat(100));
    log.verify().unwrap();
    assert_eq!(log.settings().keep_history, Some(Duration::from_secs(60)));
    let tail = read(dir.path()).unwrap();
    assert_eq!(tail.text(), format!("plum={long} apple=2 pear={long} kiwi=1 plum fig=5"));
    let spans: Vec<_> = tail.follower.transaction().iter().map(|span| span.offsets.clone()).collect();
    assert_eq!(spans, [6..7, 1..2]);
}

/// Copies the table `t` of one store to `name` in another.
fn copy_table(from: &Path, to: &Path, name: &str) {
    let dir = to.join("tables").join(name);
    fs::create_dir(&dir).unwrap();
    for (path, bytes) in read_tree(&from.join("tables/t")) {
        fs::write(dir.join(path), bytes.unwrap()).unwrap();
    }
}
