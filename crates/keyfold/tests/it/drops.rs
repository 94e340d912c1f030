//! A store runs one fold for each table, so whoever holds a fold reads what the store wrote, or is told why not.

use keyfold::{ErrorKind, OpenOptions, Settings, Store};

fn unfollowing() -> OpenOptions {
    let mut options = OpenOptions::default();
    options.tables.follow = false;
    options
}

#[test]
fn a_fold_that_was_behind_at_a_drop_never_gives_the_dropped_rows_after_a_write() {
    let folder = tempfile::tempdir().unwrap();
    let [ours, theirs] = [(); 2].map(|()| unfollowing().open(folder.path()).unwrap());
    let table = ours.table("t").unwrap();
    table.put("k", "oldest").unwrap();
    let held = table.live().unwrap();
    for value in ["older", "old"] {
        theirs.table("t").unwrap().put("k", value).unwrap();
    }
    theirs.drop_table("t").unwrap();

    table.put("k", "new").unwrap();
    assert_eq!(table.get("k").unwrap().unwrap(), "new");
    assert_eq!(held.snapshot().unwrap_err().kind(), ErrorKind::Dropped);
}

#[test]
fn a_fold_that_is_opened_while_its_table_is_created_reads_later_writes() {
    let folder = tempfile::tempdir().unwrap();
    let store: Store = unfollowing().open(folder.path()).unwrap();
    for name in (0..50).map(|round| format!("t{round}")) {
        let table = store.table(&name).unwrap();
        let held = std::thread::scope(|scope| {
            scope.spawn(|| store.create(&name, &Settings::default()).unwrap());
            std::iter::repeat_with(|| table.live()).find_map(Result::ok).unwrap()
        });
        table.put("k", "v").unwrap();
        assert_eq!(&*held.snapshot().unwrap().get("k").unwrap().unwrap().value, b"v");
    }
}
