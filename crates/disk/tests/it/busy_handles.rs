//! A handle that is in steady use keeps files open and skips some looks. It must still see all that others do.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use keyfold_disk::{DiskStore, Options};
use keyfold_log::conformance::{Tail, batch};
use keyfold_log::{Batch, LogStore, Operation, Settings};

use crate::support::*;

/// More uses than it takes for a handle to keep its segment open, and to pad it.
const MANY: u64 = 20;

#[test]
fn it_sees_a_transaction_whose_writer_published_no_mark() {
    let dir = scratch();
    let store = DiskStore::open(dir.path()).unwrap();
    let logs = ["t", "u"].map(|name| store.create(name, &Settings::default()).unwrap());
    let set = store.log_set(&[&*logs[0], &*logs[1]]).unwrap();
    let mut tail = Tail::read(&*logs[0], None).unwrap();
    let mut expect = |end: u64, text: &str| {
        assert!(set.ends().unwrap().iter().all(|position| position.offset(0) == end));
        tail.catch_up().unwrap();
        assert_eq!(rows(&tail)[&b"k"[..]], text.as_bytes());
    };
    for end in 1..=MANY {
        commit(&*set, &["k=own"; 2]).unwrap();
        expect(end, "own");
    }
    // What it knew under the locks ends with them.
    drop(set.begin().unwrap());
    let has_sealed = AtomicBool::new(false);
    let dying =
        set_with(dir.path(), &["t", "u"], failing(move |it| has_sealed.fetch_or(is_seal(it), SeqCst)));
    commit(&*dying, &["k=other"; 2]).unwrap_err();
    expect(MANY + 1, "other");
    let locked = set.begin().unwrap();
    expect(MANY + 1, "other");
    drop(locked);
    commit(&*set, &["k=last"; 2]).unwrap();
    expect(MANY + 2, "last");
}

#[test]
fn it_finishes_a_roll_that_another_left() {
    let dir = scratch();
    let busy = log(dir.path());
    let writer = busy.writer().unwrap();
    (0..MANY).for_each(|key| _ = writer.append(Batch::new().put(key.to_string(), [0; 1000])).unwrap());
    let is_folder_sync =
        |operation: Operation<'_>| matches!(operation, Operation::SyncPath(path) if path.ends_with("t"));
    let dying = log_with(dir.path(), Options { tuning: small().tuning, ..failing(is_folder_sync) });
    dying.writer().unwrap().append(&batch("lost=1")).unwrap_err();
    append(&*busy, &["a=1"]);
    let next = dir.path().join(format!("tables/t/{MANY:020}.log"));
    assert!(std::fs::read(next).unwrap().windows(3).any(|record| record == b"a\x021"));
    assert_eq!(rows(&read(dir.path()).unwrap()).len() as u64, MANY + 1);
}
