//! The journal that tables share: who is harmed by damage to it, and when a table leaves it.

use std::fs;
use std::path::Path;

use keyfold_disk::{Options, salvage};
use keyfold_log::conformance::{Tail, batch};
use keyfold_log::{Error, Operation};

use crate::support::*;

fn write(dir: &Path, names: &[&str], writes: &str) {
    commit(&*set_with(dir, names, Options::default()), &vec![writes; names.len()]).unwrap();
}

/// Where the padding of the store's one journal starts.
fn records_end(dir: &Path) -> usize {
    fs::read(&links(dir)[0]).unwrap().iter().rposition(|&byte| byte != 0).unwrap() + 1
}

/// Flips a bit of the first copy of `value` in the journal.
fn damage_value(dir: &Path, value: &str) {
    let path = links(dir).remove(0);
    let mut bytes = fs::read(&path).unwrap();
    let at = bytes.windows(value.len()).position(|window| window == value.as_bytes()).unwrap();
    bytes[at] ^= 1;
    fs::write(path, bytes).unwrap();
}

#[test]
fn damage_to_a_committed_record_is_never_taken_for_a_torn_write() {
    for later in 0..2 {
        let dir = scratch();
        write(dir.path(), &["t", "u"], "k=1");
        let (old_mark, start) = (fs::read(head(dir.path())).unwrap(), records_end(dir.path()));
        write(dir.path(), &["t", "u"], "k=2");
        let end = records_end(dir.path());
        (0..later).for_each(|_| write(dir.path(), &["t", "u"], "k=3"));
        let (path, whole) = (links(dir.path()).remove(0), text(dir.path(), "t"));
        let (bytes, segment) = (fs::read(&path).unwrap(), fs::read(first_segment(dir.path())).unwrap());
        let changed = |change: &dyn Fn(&mut [u8])| {
            let mut bytes = bytes.clone();
            change(&mut bytes);
            bytes
        };
        let flips = (start..end).map(|at| changed(&|bytes| bytes[at] ^= 1 << (at % 8)));
        for (case, damaged) in flips.chain([changed(&|bytes| bytes[start..start + 32].fill(0))]).enumerate() {
            fs::write(&path, damaged).unwrap();
            fs::write(head(dir.path()), &old_mark).unwrap();
            let _ = log(dir.path()).writer().unwrap().append(&batch(""));
            match read(dir.path()) {
                Ok(tail) => assert_eq!(tail.text(), whole, "case {case}"),
                Err(error) => assert!(matches!(error, Error::Damaged { .. }), "case {case}"),
            }
            assert!(fs::read(first_segment(dir.path())).unwrap().starts_with(&segment), "case {case}");
        }
    }
}

#[test]
fn damage_to_one_tables_batch_stops_no_other_table() {
    let dir = scratch();
    write(dir.path(), &["t", "u", "v"], "k=1");
    let set = set_with(dir.path(), &["u", "v"], Options::default());
    ["k=precious", "k=3"].iter().for_each(|&writes| commit(&*set, &[writes; 2]).unwrap());
    damage_value(dir.path(), "precious");
    assert!(matches!(open(dir.path(), "u").verify(), Err(Error::Damaged { .. })));
    write(dir.path(), &["t", "v"], "k=4");
    assert_eq!([text(dir.path(), "t"), text(dir.path(), "v")], ["k=1 k=4", "k=1 k=precious k=3 k=4"]);
}

#[test]
fn a_table_that_takes_only_plain_writes_leaves_its_journal() {
    let dir = scratch();
    let is_member = |name| links(dir.path()).iter().any(|link| link.parent().unwrap().ends_with(name));
    write(dir.path(), &["busy", "t", "u", "v"], "k=1");
    append(&*open(dir.path(), "busy"), &["k=2"; 100]);
    append(&*log(dir.path()), &["k=2"]);
    assert!(!is_member("busy") && is_member("t"));
    write(dir.path(), &["u", "v"], &format!("k={}", "x".repeat(100_000)));
    append(&*log(dir.path()), &["k=3"]);
    assert!(!is_member("t"));
    write(dir.path(), &["t", "u"], "k=4");
    assert_eq!(text(dir.path(), "t"), "k=1 k=2 k=3 k=4");
}

#[test]
fn commits_that_are_refused_again_and_again_leave_no_pile_of_journals() {
    let failures: [fn(Operation<'_>) -> bool; 4] = [
        |it| matches!(it, Operation::Write { file, .. } if has_extension(file.path(), "journal")),
        |it| matches!(it, Operation::Link { to, .. } if to.parent().unwrap().ends_with("u")),
        |it| matches!(it, Operation::SyncPath(path) if path.ends_with("t")),
        |it| writes_to(it, "t/head"),
    ];
    for fails in failures {
        let dir = scratch();
        set_with(dir.path(), &["t", "u"], Options::default());
        ["t", "u"].iter().for_each(|name| append(&*open(dir.path(), name), &["k=1"]));
        let set = set_with(dir.path(), &["t", "u"], failing(fails));
        (0..5).for_each(|_| _ = commit(&*set, &["k=2"; 2]).unwrap_err());
        assert!(links(dir.path()).len() <= 1, "{:?}", links(dir.path()));
    }
}

#[test]
fn salvage_keeps_the_batches_on_both_sides_of_a_damaged_record() {
    for is_header in [false, true] {
        let (dir, to, mut start) = (scratch(), scratch(), 0);
        write(dir.path(), &["t", "u"], "a=1");
        let files =
            [head(dir.path()), first_segment(dir.path())].map(|path| (fs::read(&path).unwrap(), path));
        let set = set_with(dir.path(), &["t", "u"], Options::default());
        for writes in ["b=2", "c=precious", "d=4"] {
            if writes.starts_with('c') {
                start = records_end(dir.path());
            }
            commit(&*set, &[writes; 2]).unwrap();
        }
        // A loss of power leaves the last three only in the journal.
        files.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
        let path = links(dir.path()).remove(0);
        let mut bytes = fs::read(&path).unwrap();
        bytes[start..][..16].fill(0);
        if is_header {
            fs::write(path, bytes).unwrap()
        } else {
            damage_value(dir.path(), "precious")
        }
        let tables = salvage(dir.path(), to.path(), &Options::default()).unwrap();
        assert_eq!(text(to.path(), "t"), "a=1 b=2 d=4");
        assert!(tables[0].losses.iter().any(|loss| loss.offsets == Some(2..3)), "{tables:?}");
    }
}

#[test]
fn an_old_journal_that_is_copied_over_a_shared_one_is_reported_and_salvage_loses_no_row() {
    let (dir, to) = (scratch(), scratch());
    write(dir.path(), &["t", "u"], "a=1");
    let copy = read_tree(&dir.path().join("tables/t"));
    write(dir.path(), &["t", "u"], "b=2");
    for (name, bytes) in copy {
        fs::write(dir.path().join("tables/t").join(name), bytes.unwrap()).unwrap();
    }
    assert!(matches!(Tail::read(&*open(dir.path(), "u"), None), Err(Error::Damaged { .. })));
    salvage(dir.path(), to.path(), &Options::default()).unwrap();
    assert_eq!([text(to.path(), "t"), text(to.path(), "u")], ["a=1", "a=1 b=2"]);
}
