//! A table whose rows are taken from the front and deleted.

use std::task::Poll;

use keyfold_log::{Batch, Settings};
use keyfold_table::{LiveTable, Scan};

use super::{World, rows};

fn delete(table: &LiveTable, keys: std::ops::Range<usize>) {
    let mut batch = Batch::new();
    keys.for_each(|number| _ = batch.delete(format!("{number:06}")));
    table.write(&batch, &[]).unwrap();
}

/// A scan pauses once it has passed some two thousand keys, so this shows that it passes fewer.
#[track_caller]
fn first_key_at_once(table: &LiveTable, scan: &Scan) -> String {
    match table.snapshot().unwrap().scan(scan).next_row_or_pause().unwrap() {
        Poll::Ready(Some((key, _))) => String::from_utf8(key.into()).unwrap(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_scan_jumps_over_the_rows_that_were_taken_in_any_process() {
    let world = World::new(&Settings::default());
    world.open().write(&rows(200_000, 10, b'x'), &[]).unwrap();
    let table = world.open();
    for taken in (0..20_000).step_by(100) {
        assert_eq!(first_key_at_once(&table, &Scan::all()), format!("{taken:06}"));
        delete(&table, taken..taken + 100);
    }
    delete(&table, 190_000..200_000);
    table.write(Batch::new().put("009000", "again"), &[]).unwrap();
    drop(table);

    let table = world.open();
    assert_eq!(first_key_at_once(&table, &Scan::all()), "009000");
    assert_eq!(first_key_at_once(&table, &Scan::all().starting_at("009001")), "020000");
    assert_eq!(first_key_at_once(&table, &Scan::all().reversed()), "189999");
    assert_eq!(table.snapshot().unwrap().count(&Scan::all()).unwrap(), 170_001);
}

#[test]
fn deleted_rows_leave_the_checkpoint() {
    let world = World::new(&Settings::default());
    let disk = || world.checkpoint_files().iter().map(|file| file.metadata().unwrap().len()).sum::<u64>();
    world.open().write(&rows(20_000, 500, b'x'), &[]).unwrap();
    let full = disk();
    delete(&world.open(), 0..19_900);
    assert!(disk() < full / 10, "{} of {full}", disk());
}

#[test]
fn a_merge_follows_the_bytes_that_are_deleted_and_not_the_count_of_writes() {
    let world = World::new(&Settings::default());
    let largest =
        || world.checkpoint_files().into_iter().max_by_key(|file| file.metadata().unwrap().len()).unwrap();
    let small_rows = |value: Option<&[u8]>| {
        let mut batch = Batch::new();
        for key in (0..8000).map(|number| format!("small/{number}")) {
            batch.push(keyfold_log::Write { key: key.as_bytes(), value, ..Default::default() });
        }
        world.open().write(&batch, &[]).unwrap();
    };
    world.open().write(&rows(100, 100_000, b'x'), &[]).unwrap();
    let first = largest();
    small_rows(Some(b"1"));
    small_rows(None);
    assert_eq!(largest(), first, "the large rows are not written again");
}
