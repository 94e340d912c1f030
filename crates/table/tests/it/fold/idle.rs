//! What a table costs while nothing happens, and how it closes.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use keyfold_log::{Batch, Log, LogStore, MemoryStore, Settings};
use keyfold_rows::Filter;
use keyfold_table::{Cause, Event, Feed, LiveTable, TableOptions, WatchOptions};
use parking_lot::Mutex;

use super::{PATIENCE, World, rows, wait_until};

fn has_checkpoint(world: &World) -> bool {
    world.checkpoint_files().iter().any(|path| path.ends_with("manifest"))
}

#[test]
#[cfg(target_os = "linux")]
fn watched_tables_have_no_thread_each() {
    let (logs, tables) = (MemoryStore::new(), 200 * keyfold_runtime::cores());
    let watch = |number: usize| {
        let log = logs.create(&format!("t{number}"), &Settings::default()).unwrap();
        let table = LiveTable::open(&logs, log.clone(), &TableOptions::default()).unwrap();
        let events = table.watch(&WatchOptions::default()).unwrap();
        log.writer().unwrap().append(Batch::new().put("a", "1")).unwrap();
        events
    };
    let mut subscriptions: Vec<_> = (0..tables).map(watch).collect();
    for events in &mut subscriptions {
        assert!(events.any(|event| matches!(event.unwrap(), Event::Commit(_))));
    }
    let threads = std::fs::read_dir("/proc/self/task").unwrap().count();
    assert!(threads < tables / 4, "{threads} threads");
}

#[test]
fn an_idle_table_polls_ever_less_and_a_write_brings_back_tokens_and_checkpoints() {
    let world = World::new(&Settings::default());
    let table = world.open();
    let mut events = table.watch(&Filter::all().key("other").unwrap().into()).unwrap();
    assert!(matches!(events.recv(), Ok(Event::Ready(_))));
    assert_eq!(events.recv_timeout(Duration::from_secs(5)), Ok(None));
    let polls = world.log.script.polls.load(SeqCst);
    assert_eq!(events.recv_timeout(Duration::from_secs(6)), Ok(None));
    assert!(world.log.script.polls.load(SeqCst) - polls <= 3);

    let end = table.write(&rows(100, 1000, 1), &[]).unwrap();
    let fresh = events.recv_timeout(PATIENCE);
    assert!(matches!(fresh, Ok(Some(Event::Commit(token))) if token.position().covers(&end)));
    wait_until(|| has_checkpoint(&world));
}

#[test]
fn a_row_that_is_written_to_a_quiet_table_expires_for_its_watcher() {
    let logs = MemoryStore::new();
    let settings = Settings { ttl: Some(Duration::from_secs(1)), ..Settings::default() };
    let table =
        LiveTable::open(&logs, logs.create("t", &settings).unwrap(), &TableOptions::default()).unwrap();
    let mut events = table.watch(&WatchOptions::default()).unwrap();
    table.write(Batch::new().put("a", "1"), &[]).unwrap();
    let mut events = std::iter::from_fn(|| events.recv_timeout(PATIENCE / 2).unwrap());
    assert!(events.any(|event| matches!(event, Event::Remove { cause: Some(Cause::Expired), .. })));
}

#[test]
fn the_last_handle_leaves_a_checkpoint_even_if_a_subscription_outlives_it() {
    let world = World::new(&Settings::default());
    let table = world.open();
    let mut events = table.watch(&WatchOptions::default().changes_only()).unwrap();
    table.write(&rows(100, 1000, 1), &[]).unwrap();
    drop(table);
    assert!(has_checkpoint(&world));
    world.log.writer().unwrap().append(Batch::new().put("later", "1")).unwrap();
    assert!(events.any(|event| matches!(event.unwrap(), Event::Insert { key, .. } if key == "later")));
}

#[test]
fn a_table_that_is_dropped_by_the_subscriber_that_it_wakes_leaves_a_checkpoint() {
    struct Dropper(Mutex<Option<Box<dyn Send>>>);
    impl Wake for Dropper {
        fn wake(self: Arc<Self>) {
            self.0.lock().take();
        }
    }
    let world = World::new(&Settings::default());
    let (table, dropper) = (world.open(), Arc::new(Dropper(Mutex::default())));
    let mut events = table.watch(&WatchOptions::default().changes_only()).unwrap();
    while events.poll_update(&mut Context::from_waker(&Waker::from(dropper.clone()))).is_ready() {}
    *dropper.0.lock() = Some(Box::new((events, table)));
    world.log.writer().unwrap().append(&rows(100, 1000, 1)).unwrap();
    wait_until(|| has_checkpoint(&world));
}

#[test]
fn replays_that_wait_out_an_outage_delay_no_checkpoint() {
    let world = World::new(&Settings::default());
    let table = world.open();
    let resume = WatchOptions::default().resume(table.snapshot().unwrap().token());
    table.write(&rows(100, 1000, 1), &[]).unwrap();
    world.log.script.is_down.store(true, SeqCst);
    let crowd: Vec<_> = (0..50).map(|_| table.watch(&resume).unwrap()).collect();
    wait_until(|| has_checkpoint(&world) && table.status().outage.is_some());
    world.log.script.is_down.store(false, SeqCst);
    for events in crowd {
        assert_eq!(events.take_while(|event| matches!(event, Ok(Event::Update { .. }))).count(), 100);
    }
    wait_until(|| table.status().outage.is_none());
}
