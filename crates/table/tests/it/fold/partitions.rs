//! A key that writers have put in more than one partition.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use keyfold_log::{
    AppendError, Batch, Fence, FenceToken, Log, LogStore, Receipt, Result, Settings, Transaction, Write,
    Writer, partition_of,
};
use keyfold_table::{ErrorKind, LiveTable, ReplaceOptions, Scan, TableOptions};
use quickcheck::{Gen, QuickCheck};

use super::{Contents, World, caught_up};

fn world() -> World {
    World::new(&Settings { partitions: Some(3), ..Settings::default() })
}

fn write_elsewhere(world: &World, partition: u32, key: &[u8], value: Option<&[u8]>) {
    let write = Write { key, value, partition: Some(partition), ..Write::default() };
    world.log.writer().unwrap().append(Batch::new().push(write)).unwrap();
}

#[test]
fn the_newest_of_each_partitions_last_record_wins_live_and_afresh() {
    fn holds(writes: Vec<(u8, u8, Option<u8>, bool)>) {
        let world = world();
        let live = world.open_with(TableOptions { memory: 256, ..TableOptions::default() }).unwrap();
        let mut last = BTreeMap::new();
        for (partition, key, value, is_later) in writes {
            let (partition, key, time) = (u32::from(partition % 3), [key % 4], world.pass(is_later.into()));
            write_elsewhere(&world, partition, &key, value.as_ref().map(std::slice::from_ref));
            last.insert((key, partition), (time, partition, value));
            live.catch_up().unwrap();
        }
        let winner = |key| last.range(([key], 0)..([key], 3)).map(|(_, record)| *record).max()?.2;
        let expected: Contents = (0..4).filter_map(|key| Some((vec![key], vec![winner(key)?]))).collect();
        assert_eq!(caught_up(&live), expected);
        let afresh = LiveTable::open(&world.store, world.log.inner.clone(), &TableOptions::default());
        assert_eq!(caught_up(&afresh.unwrap()), expected);
    }
    QuickCheck::new().rng(Gen::from_size_and_seed(40, 2)).tests(60).quickcheck(holds as fn(_));
}

#[test]
fn a_write_beats_a_record_elsewhere_that_is_stamped_in_the_future() {
    for value in [Some(&b"ours"[..]), None] {
        let world = world();
        let elsewhere = (partition_of(b"apple", 3) + 1) % 3;
        world.pass(5_000);
        write_elsewhere(&world, elsewhere, b"apple", Some(b"theirs"));
        world.pass(-5_000);
        let table = world.open();
        table.write(Batch::new().push(Write { key: b"apple", value, ..Write::default() }), &[]).unwrap();
        let expected: Contents = value.map(|value| (b"apple".to_vec(), value.to_vec())).into_iter().collect();
        assert_eq!(caught_up(&table), expected);
        let part = TableOptions { partitions: Some(vec![elsewhere]), ..TableOptions::default() };
        assert_eq!(caught_up(&world.open_with(part).unwrap()), Contents::new());
    }
}

/// Two days on, the log has no tombstones. Asserts that a fresh fold then has `expected`, as `live` does.
#[track_caller]
fn assert_agree_after_compaction(world: &World, live: &LiveTable, expected: &Contents) {
    for _ in 0..2 {
        world.pass(2 * 24 * 3_600_000);
        world.log.compact().unwrap();
    }
    assert_eq!(&caught_up(live), expected);
    let afresh = LiveTable::open(&world.store, world.log.inner.clone(), &TableOptions::default()).unwrap();
    assert_eq!(&caught_up(&afresh), expected);
}

#[test]
fn a_delete_outlasts_a_record_elsewhere_that_its_writer_had_not_read() {
    let world = world();
    let table = world.open();
    write_elsewhere(&world, (partition_of(b"apple", 3) + 1) % 3, b"apple", Some(b"theirs"));
    world.pass(1);
    table.write(Batch::new().delete("apple"), &[]).unwrap();
    assert_agree_after_compaction(&world, &table, &Contents::new());
}

#[test]
fn a_replace_clears_the_records_that_other_partitions_hide() {
    let world = world();
    for (partition, key, value) in [
        (0, "deleted", Some("old")),
        (1, "deleted", None),
        (0, "kept", Some("old")),
        (1, "kept", Some("new")),
    ] {
        world.pass(1);
        write_elsewhere(&world, partition, key.as_bytes(), value.map(str::as_bytes));
    }
    let table = world.open();
    let (rows, expected) = (table.snapshot().unwrap().scan(&Scan::all()), caught_up(&table));
    assert_eq!(table.replace(rows, ReplaceOptions::default()).unwrap().unchanged, 1);
    assert_agree_after_compaction(&world, &table, &expected);
    write_elsewhere(&world, partition_of(b"kept", 3), b"kept", None);
    table.catch_up().unwrap();
    assert_agree_after_compaction(&world, &table, &Contents::new());
}

/// A table that writes as the leader of "role", and calls `interrupt` before each plain append.
fn open_interrupted(world: &World, interrupt: impl Fn(&Batch) + Send + Sync + 'static) -> LiveTable {
    struct Interrupted<T: ?Sized>(Arc<T>, Arc<dyn Fn(&Batch) + Send + Sync>);

    impl Writer for Interrupted<dyn Writer> {
        fn append(&self, batch: &Batch) -> Result<Receipt, AppendError> {
            self.1(batch);
            self.0.append(batch)
        }

        fn begin(&self) -> Result<Box<dyn Transaction + '_>> {
            self.0.begin()
        }
    }

    impl Fence for Interrupted<dyn Fence> {
        fn token(&self) -> FenceToken {
            self.0.token()
        }

        fn writer(&self, log: &dyn Log) -> Result<Arc<dyn Writer>> {
            Ok(Arc::new(Interrupted(self.0.writer(log)?, self.1.clone())))
        }

        fn create(&self, name: &str, settings: &Settings) -> Result<Arc<dyn Log>> {
            self.0.create(name, settings)
        }
    }

    let fence = Interrupted(world.store.acquire("role", Duration::ZERO).unwrap(), Arc::new(interrupt));
    world.open().fenced(&fence).unwrap()
}

#[test]
fn a_put_that_lands_just_before_the_evictions_of_a_replace_survives_them() {
    let world = world();
    let home = partition_of(b"apple", 3);
    for (partition, value) in [(home, b"hidden"), ((home + 1) % 3, b"winner")] {
        write_elsewhere(&world, partition, b"apple", Some(value));
        world.pass(1);
    }
    let other = world.open();
    let table = open_interrupted(&world, move |_| {
        other.write(Batch::new().put("apple", "newest"), &[]).unwrap();
    });
    table.replace(table.snapshot().unwrap().scan(&Scan::all()), ReplaceOptions::default()).unwrap();
    assert_agree_after_compaction(&world, &table, &[(b"apple".to_vec(), b"newest".to_vec())].into());
}

#[test]
fn a_stored_write_is_not_called_refused_when_its_eviction_is() {
    let world = world();
    write_elsewhere(&world, (partition_of(b"apple", 3) + 1) % 3, b"apple", Some(b"theirs"));
    world.pass(1);
    let store = world.store.clone();
    let table = open_interrupted(&world, move |batch| {
        if batch.iter().any(|write| write.value.is_none()) {
            store.acquire("role", Duration::ZERO).unwrap();
        }
    });
    let error = table.write(Batch::new().put("apple", "ours"), &[]).unwrap_err();
    assert_eq!(caught_up(&table)[&b"apple"[..]], b"ours");
    assert!(error.kind() == ErrorKind::UnknownOutcome && !error.to_string().contains("refused"), "{error}");
}

#[test]
fn a_table_of_some_partitions_holds_their_keys_and_can_write_any() {
    let world = world();
    let table =
        world.open_with(TableOptions { partitions: Some(vec![1]), ..TableOptions::default() }).unwrap();
    let keys = || (0..30).map(|number| vec![number]);
    keys().for_each(|key| drop(table.write(Batch::new().put(key, "v"), &[]).unwrap()));
    assert!(caught_up(&table).into_keys().eq(keys().filter(|key| partition_of(key, 3) == 1)));
}
