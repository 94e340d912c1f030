//! Torn tails, failed writes and syncs, and full disks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::{fs, io};

use keyfold_disk::{DiskStore, Notice, Options};
use keyfold_log::conformance::{Tail, batch};
use keyfold_log::{AppendError, Batch, Error, LogStore, Operation, Settings};

use crate::support::*;

/// A store whose mark is still after `a` and `b`, the length of its segment there, and the segment after `rest`.
fn with_batches_past_the_mark(rest: &[&str]) -> (tempfile::TempDir, usize, Vec<u8>) {
    let dir = scratch();
    append(&*log(dir.path()), &["a=1", "b=2"]);
    let (mark, committed) =
        (fs::read(head(dir.path())).unwrap(), fs::read(first_segment(dir.path())).unwrap().len());
    append(&*log(dir.path()), rest);
    fs::write(head(dir.path()), mark).unwrap();
    let segment = fs::read(first_segment(dir.path())).unwrap();
    (dir, committed, segment)
}

#[test]
fn a_torn_tail_does_not_block_opening() {
    let (original, committed, segment) = with_batches_past_the_mark(&["c=3"]);
    for (len, padding) in (committed..segment.len()).flat_map(|len| [(len, 0), (len, 500)]) {
        let dir = write_tree(&read_tree(original.path()));
        fs::write(first_segment(dir.path()), [&segment[..len], &vec![0; padding]].concat()).unwrap();
        assert_eq!(read(dir.path()).unwrap().text(), "a=1 b=2");
        append(&*log(dir.path()), &["d=4"]);
        assert_eq!(read(dir.path()).unwrap().text(), "a=1 b=2 d=4");
    }
}

#[test]
fn junk_at_the_end_is_cut_without_a_panic_or_a_huge_allocation() {
    for junk in [&[0xff; 100][..], b"\xfe\xff\xff\x03\xc3\x28\xa0\xa1", b"\x29\0\0\0 and no more"] {
        let (dir, committed, segment) = with_batches_past_the_mark(&[]);
        fs::write(first_segment(dir.path()), [&segment[..committed], junk].concat()).unwrap();
        assert_eq!(read(dir.path()).unwrap().text(), "a=1 b=2");
        append(&*log(dir.path()), &["d=4"]);
        assert_eq!(read(dir.path()).unwrap().text(), "a=1 b=2 d=4");
    }
}

#[test]
fn a_reader_adopts_whole_batches_past_the_mark_and_writes_nothing() {
    let (dir, ..) = with_batches_past_the_mark(&["c=3", "d=4"]);
    let before = read_tree(dir.path());
    let read_only = intercepted(|_| Err(io::ErrorKind::ReadOnlyFilesystem.into()));
    let mut tail = Tail::read(&*log_with(dir.path(), read_only), None).unwrap();
    assert_eq!((tail.text().as_str(), read_tree(dir.path())), ("a=1 b=2 c=3 d=4", before));
    append(&*log(dir.path()), &["e=5"]);
    tail.catch_up().unwrap();
    assert_eq!((tail.text().as_str(), tail.resets.len()), ("a=1 b=2 c=3 d=4 e=5", 0));
}

#[test]
fn damage_in_mid_log_is_not_taken_for_a_torn_tail() {
    for mark_is_stale in [false, true] {
        let (dir, committed, mut segment) = with_batches_past_the_mark(&["c=needle", "d=4"]);
        if !mark_is_stale {
            drop(log(dir.path()).writer().unwrap().begin().unwrap());
        }
        let needle = segment.windows(6).position(|bytes| bytes == b"needle").unwrap();
        segment[needle] ^= 1;
        fs::write(first_segment(dir.path()), segment).unwrap();
        let before = read_tree(dir.path());
        let mut errors =
            vec![log(dir.path()).verify().err(), read(dir.path()).err(), log(dir.path()).compact().err()];
        errors.extend(mark_is_stale.then(|| log(dir.path()).writer().unwrap().begin().err()));
        for error in errors {
            let Some(Error::Damaged { file, offset, .. }) = error else { panic!("{error:?}") };
            assert_eq!((file, offset), (first_segment(dir.path()), committed as u64));
        }
        let logs =
            |tree: Tree| tree.into_iter().filter(|(path, _)| !path.ends_with("head")).collect::<Vec<_>>();
        assert_eq!(logs(read_tree(dir.path())), logs(before));
    }
}

#[test]
fn an_append_after_a_failed_write_is_kept() {
    let dir = scratch();
    let options = intercepted(|operation| match operation {
        Operation::Write { file, offset, bytes } if bytes.ends_with(b"doomed") => {
            Operation::Write { file, offset, bytes: &bytes[..bytes.len() / 2] }.perform()?;
            Err(io::ErrorKind::StorageFull.into())
        }
        _ => operation.perform(),
    });
    let writer = log_with(dir.path(), options).writer().unwrap();
    writer.append(&batch("a=1")).unwrap();
    assert!(matches!(writer.append(&batch("b=doomed")), Err(AppendError::Refused(_))));
    writer.append(&batch("c=3")).unwrap();
    assert_eq!(read(dir.path()).unwrap().text(), "a=1 c=3");
}

#[test]
fn a_failed_sync_is_not_forgotten() {
    static FAIL: AtomicBool = AtomicBool::new(false);
    let dir = scratch();
    let options = intercepted(|operation| match is_segment_sync(operation) && FAIL.swap(false, SeqCst) {
        true => Err(io::Error::other("the disk failed")),
        false => operation.perform(),
    });
    let store = DiskStore::open_with(dir.path(), options).unwrap();
    let writer = store.create("t", &Settings::default()).unwrap().writer().unwrap();
    writer.append(&batch("a=1")).unwrap();
    let mut subscriber = read(dir.path()).unwrap();
    FAIL.store(true, SeqCst);
    assert!(matches!(writer.append(&batch("b=2")), Err(AppendError::Unknown(_))));
    let refusal = writer.append(&batch("c=3")).unwrap_err();
    assert!(matches!(refusal, AppendError::Refused(_)) && refusal.to_string().contains("opened again"));
    append(&*LogStore::open(&store, "t").unwrap(), &["d=4"]);
    subscriber.catch_up().unwrap();
    assert_eq!(subscriber.text(), "a=1 d=4");
}

#[test]
fn a_full_disk_is_read_and_takes_writes_once_there_is_room() {
    static FULL: AtomicBool = AtomicBool::new(false);
    let dir = scratch();
    let options = intercepted(|operation| match operation {
        Operation::Write { .. } | Operation::Create(_) if FULL.load(SeqCst) => {
            Err(io::ErrorKind::StorageFull.into())
        }
        _ => operation.perform(),
    });
    let log = log_with(dir.path(), options.clone());
    append(&*log, &["a=1", "a=2"]);
    FULL.store(true, SeqCst);
    assert!(matches!(log.writer().unwrap().append(&batch("b=1")), Err(AppendError::Refused(_))));
    assert!(log.compact().is_err());
    assert_eq!(Tail::read(&*log_with(dir.path(), options), None).unwrap().text(), "a=1 a=2");
    FULL.store(false, SeqCst);
    append(&*log, &["c=1"]);
    log.compact().unwrap();
    assert_eq!(read(dir.path()).unwrap().text(), "a=2 c=1");
}

#[test]
fn a_compaction_that_keeps_failing_is_reported_and_tried_ever_less_often() {
    let dir = scratch();
    drop(log(dir.path()));
    let options = intercepted(|operation| match operation {
        Operation::Create(path) if has_extension(path, "draft") => Err(io::ErrorKind::StorageFull.into()),
        _ => operation.perform(),
    });
    let failures = Arc::new(AtomicUsize::new(0));
    let count = failures.clone();
    let on_notice =
        move |notice| _ = count.fetch_add(matches!(notice, Notice::CompactionFailed { .. }).into(), SeqCst);
    let log =
        log_with(dir.path(), Options { tuning: SMALL, on_notice: Some(Arc::new(on_notice)), ..options });
    append(&*log, &["k=value"; 500]);
    assert!((1..20).contains(&failures.load(SeqCst)), "{failures:?}");
}

#[test]
fn a_transaction_whose_write_failed_cannot_commit() {
    let dir = scratch();
    let options = intercepted(|operation| match operation {
        Operation::Write { bytes, .. } if bytes.len() > 100_000 => Err(io::ErrorKind::StorageFull.into()),
        _ => operation.perform(),
    });
    let writer = log_with(dir.path(), options).writer().unwrap();
    let mut transaction = writer.begin().unwrap();
    transaction.write(&batch("a=1")).unwrap();
    assert!(transaction.write(Batch::new().put("large", noise(0, 1 << 20))).is_err());
    assert!(matches!(transaction.commit(), Err(AppendError::Refused(_))));
    assert_eq!(read(dir.path()).unwrap().text(), "");
}
