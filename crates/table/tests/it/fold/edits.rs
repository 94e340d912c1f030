//! Waiting, replacing and expiry.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use keyfold_log::{Batch, Log, Settings};
use keyfold_table::{ErrorKind, ReplaceOptions, ReplaceSummary, Rows, WatchOptions};
use quickcheck::{Gen, QuickCheck};

use super::{Contents, World, caught_up};

const TTL_MS: i64 = 1000;

fn expiring() -> World {
    World::new(&Settings { ttl: Some(Duration::from_millis(TTL_MS as u64)), ..Settings::default() })
}

#[test]
fn waiting_for_a_position_ends_only_when_its_rows_can_be_read() {
    let world = World::new(&Settings::default());
    let reader = world.open();
    let mut next = world.open().write(Batch::new().put("k", "1"), &[]).unwrap();
    next.set_offset(0, 2);
    assert_eq!(reader.wait_for(&next, Duration::from_millis(20)).unwrap_err().kind(), ErrorKind::TimedOut);
    std::thread::scope(|scope| {
        scope.spawn(|| world.log.writer().unwrap().append(Batch::new().put("k", "2")).unwrap());
        reader.wait_for(&next, Duration::from_secs(60)).unwrap();
        assert_eq!(&*reader.snapshot().unwrap().get("k").unwrap().unwrap().value, b"2");
    });
    next.log_id ^= 1;
    assert_eq!(reader.wait_for(&next, Duration::from_secs(60)).unwrap_err().kind(), ErrorKind::Invalid);
}

#[test]
fn replacing_writes_exactly_the_difference() {
    fn holds(old: BTreeMap<u8, bool>, new: BTreeMap<u8, bool>) {
        let rows = |map: &BTreeMap<u8, bool>| -> Contents {
            map.iter().map(|(key, value)| (vec![key % 16], vec![u8::from(*value)])).collect()
        };
        let (old, new, table) = (rows(&old), rows(&new), World::new(&Settings::default()));
        let table = table.open();
        let forced = ReplaceOptions { allow_mass_removal: true, ..ReplaceOptions::default() };
        table.replace(Rows::from_pairs(old.clone()), forced).unwrap();
        let kept = new.keys().filter(|key| old.contains_key(*key)).count() as u64;
        let unchanged = new.iter().filter(|(key, value)| old.get(*key) == Some(value)).count() as u64;
        let (added, removed) = (new.len() as u64 - kept, old.len() as u64 - kept);
        let expected = ReplaceSummary { added, changed: kept - unchanged, removed, unchanged };

        let dry = ReplaceOptions { dry_run: true, ..ReplaceOptions::default() };
        assert_eq!(table.replace(Rows::from_pairs(new.clone()), dry), Ok(expected));
        if new.is_empty() || removed > kept {
            assert!(table.replace(Rows::from_pairs(new.clone()), ReplaceOptions::default()).is_err());
        }
        assert_eq!(caught_up(&table), old);
        assert_eq!(table.replace(Rows::from_pairs(new.clone()), forced), Ok(expected));
        assert_eq!(caught_up(&table), new);
        let written = table.snapshot().unwrap().position().offset(0) - old.len() as u64;
        assert_eq!(written, added + removed + expected.changed);
    }
    QuickCheck::new().rng(Gen::from_size_and_seed(20, 3)).tests(60).quickcheck(holds as fn(_, _));
}

#[test]
fn a_replacement_out_of_order_writes_nothing() {
    let world = World::new(&Settings::default());
    let table = world.open();
    let rows = Rows::from_pairs([("a", "1"), ("b", "2"), ("b", "3")]);
    assert!(table.replace(rows, ReplaceOptions::default()).unwrap_err().to_string().contains("must rise"));
    assert_eq!(caught_up(&table), Contents::new());
}

#[test]
fn a_sweep_removes_exactly_the_rows_that_are_due() {
    fn holds(steps: Vec<(u8, u8, u16)>) {
        let world = expiring();
        let (writer, mut sweeper) = (world.open(), world.open());
        let mut written_at = BTreeMap::new();
        for (action, key, wait) in steps {
            let (key, now) = (vec![key % 6], world.pass(i64::from(wait % 5) * TTL_MS / 8));
            match action % 8 {
                0 => sweeper = world.open(),
                1 => world.log.compact().unwrap(),
                2..=4 => {
                    let before = written_at.len();
                    written_at.retain(|_, time| now - *time < TTL_MS);
                    assert_eq!(sweeper.expire().unwrap(), (before - written_at.len()) as u64);
                }
                // The same bytes each time, which still counts as a write.
                _ => {
                    writer.write(Batch::new().put(&key, "up"), &[]).unwrap();
                    written_at.insert(key, now);
                }
            }
            let unexpired = written_at.iter().filter(|(_, time)| now - **time < TTL_MS);
            assert!(caught_up(&writer).keys().eq(unexpired.map(|(key, _)| key)));
        }
    }
    QuickCheck::new().rng(Gen::from_size_and_seed(80, 4)).tests(60).quickcheck(holds as fn(_));
}

#[test]
fn sweeps_read_a_large_compacted_log_once() {
    let world = expiring();
    let table = world.open();
    for key in 0..40u8 {
        table.write(Batch::new().put([key], [key; 100_000]), &[]).unwrap();
        world.pass(1);
    }
    world.log.compact().unwrap();
    world.pass(TTL_MS - 41);
    let followers = world.log.starts.lock().len();
    for _ in 0..40 {
        world.pass(1);
        assert_eq!(table.expire(), Ok(1));
    }
    assert_eq!(world.log.starts.lock().len(), followers + 1);
}

#[test]
fn a_replacement_renews_the_rows_that_it_leaves_unchanged() {
    let world = expiring();
    let table = world.open();
    for _ in 0..2 {
        table.replace(Rows::from_pairs([("a", "1")]), ReplaceOptions::default()).unwrap();
        world.pass(TTL_MS - 1);
    }
    assert_eq!(table.expire(), Ok(0));
    world.pass(1);
    assert_eq!(table.expire(), Ok(1));
}

#[test]
fn a_write_that_races_the_sweeper_survives() {
    let world = expiring();
    let (device, sweeper, is_done) = (world.open(), world.open(), AtomicBool::new(false));
    let _following = device.watch(&WatchOptions::default()).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::SeqCst) {
                sweeper.expire().unwrap();
            }
        });
        let lost = (0..300).filter(|round| {
            world.pass(TTL_MS);
            (0..round % 30).for_each(|_| std::thread::yield_now());
            device.write(Batch::new().put("sensor", "up"), &[]).unwrap();
            // This sweep waits for the racing one to finish.
            sweeper.expire().unwrap();
            caught_up(&device).is_empty()
        });
        let lost = lost.count();
        is_done.store(true, Ordering::SeqCst);
        assert_eq!(lost, 0);
    });
}

#[test]
fn batches_that_are_folded_together_end_in_a_snapshot_of_whole_batches() {
    let world = World::new(&Settings::default());
    let (reader, writer) = (world.open(), world.open());
    let write = |number: u32| {
        let value = number.to_be_bytes();
        writer.write(Batch::new().put("a", value).put("b", value), &[]).unwrap()
    };
    let ends = Vec::from_iter((0..1000).map(write));
    for end in ends.iter().step_by(37) {
        reader.wait_for(end, Duration::from_secs(60)).unwrap();
        let snapshot = reader.snapshot().unwrap();
        let number = ends.iter().position(|end| end == snapshot.position()).unwrap() as u32;
        assert!(snapshot.position().covers(end));
        assert!(super::contents(&snapshot).unwrap().into_values().eq([number.to_be_bytes(); 2]));
    }
}
