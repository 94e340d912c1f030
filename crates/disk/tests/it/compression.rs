//! Large batches and the compacted part are compressed, and read as if they were not.

use keyfold_disk::{DiskStore, Options, Tuning, salvage};
use keyfold_log::Batch;
use keyfold_log::conformance::Tail;

use crate::support::*;

fn orders(numbers: std::ops::Range<u32>) -> Batch {
    let mut batch = Batch::new();
    for number in numbers {
        let value = format!(r#"{{"customer":{},"status":"open","warehouse":"Rotterdam"}}"#, number % 97);
        batch.put(format!("order/{number:08}"), value);
    }
    batch
}

fn holds(tail: &Tail, batches: &[&Batch]) -> bool {
    let written = batches.iter().flat_map(|batch| batch.iter()).map(|write| (write.key, write.value));
    tail.records().map(|record| (&record.key[..], record.value.as_deref())).eq(written)
}

#[test]
fn a_large_batch_is_compressed_and_is_resumed_copied_and_salvaged() {
    let (dir, copy, rescued) = (scratch(), scratch(), scratch());
    let (log, first, second) = (log(dir.path()), orders(0..30_000), orders(30_000..40_000));
    let between = log.writer().unwrap().append(&first).unwrap().end;
    log.writer().unwrap().append(&second).unwrap();
    assert!(log.size().unwrap().unwrap() < first.as_bytes().len() as u64 / 8);
    assert!(holds(&Tail::read(&*log, Some(&between)).unwrap(), &[&second]));
    DiskStore::open(dir.path()).unwrap().backup(copy.path()).unwrap();
    assert!(salvage(dir.path(), rescued.path(), &Options::default()).unwrap()[0].losses.is_empty());
    for store in [dir, copy, rescued] {
        assert!(holds(&read(store.path()).unwrap(), &[&first, &second]));
    }
}

#[test]
fn small_batches_are_plain_until_they_are_compacted() {
    let dir = scratch();
    let (log, batch) = (log(dir.path()), orders(0..1000));
    log.writer().unwrap().append(&batch).unwrap();
    let len = batch.as_bytes().len() as u64;
    assert!(log.size().unwrap().unwrap() > len);
    log.compact().unwrap();
    assert!(log.size().unwrap().unwrap() < len / 8);
    assert!(holds(&read(dir.path()).unwrap(), &[&batch]));
}

#[test]
fn overwrites_that_compress_to_almost_nothing_are_still_compacted() {
    let dir = scratch();
    let log =
        log_with(dir.path(), Options { tuning: Tuning { segment_bytes: 16 << 10, ..SMALL }, ..small() });
    let writer = log.writer().unwrap();
    (0..300).for_each(|_| _ = writer.append(Batch::new().put("blank", vec![0; 50_000])).unwrap());
    assert!(read(dir.path()).unwrap().records().count() < 20);
}
