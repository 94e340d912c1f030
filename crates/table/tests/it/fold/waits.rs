//! Every wait can be cancelled, says what it is for, and harms nothing when it is given up.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use keyfold_log::{Batch, Log, Settings};
use keyfold_rows::Filter;
use keyfold_runtime::CancelToken;
use keyfold_table::{ErrorKind, Event, LiveTable, ReplaceOptions, Result, Scan, TableOptions, WatchOptions};

use super::{PATIENCE, World, caught_up, rows, wait_until};

#[track_caller]
fn assert_waits_for<T>(awaited: &str, call: impl FnOnce() -> Result<T>) {
    let error = CancelToken::new().timeout(Duration::from_millis(300)).run(call).err().expect("it waits");
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    assert!(error.to_string().contains(awaited), "{error}");
}

fn cancelled() -> CancelToken {
    let token = CancelToken::new();
    token.cancel();
    token
}

#[test]
fn waits_for_a_log_that_is_held_up_name_the_obstacle() {
    let world = World::new(&Settings::default());
    let (table, script) = (world.open(), &world.log.script);
    let end = world.log.writer().unwrap().append(Batch::new().put("a", "1")).unwrap().end;
    script.is_held_up.store(true, SeqCst);
    assert_waits_for("an open transaction", || table.catch_up());
    assert_waits_for("an open transaction", || table.wait_for(&end, PATIENCE));
    assert_waits_for("an open transaction", || table.history(b"a"));
    assert_waits_for("an open transaction", || world.open_with(TableOptions::default()));
    let (report, reports) = std::sync::mpsc::channel();
    let token = CancelToken::new().on_wait(move |awaited| report.send(awaited.to_owned()).unwrap());
    thread::scope(|scope| {
        scope.spawn(|| token.run(|| table.catch_up()).unwrap());
        assert_eq!(reports.recv_timeout(PATIENCE).unwrap(), "an open transaction");
        script.is_held_up.store(false, SeqCst);
    });
    assert_eq!(caught_up(&table).len(), 1);
}

#[test]
fn callers_behind_a_failing_catch_up_fail_together_and_readers_do_not_wait() {
    let world = World::new(&Settings::default());
    let (table, script) = (world.open(), &world.log.script);
    let mut events = table.watch(&WatchOptions::default()).unwrap();
    let (gate, waiting) = (script.gate.lock(), std::sync::Arc::new(std::sync::Barrier::new(13)));
    script.is_down.store(true, SeqCst);
    thread::scope(|scope| {
        let fail = || assert_eq!(table.catch_up().unwrap_err().kind(), ErrorKind::Unavailable);
        scope.spawn(fail);
        wait_until(|| script.catch_ups.load(SeqCst) == 1);
        for waiting in vec![waiting.clone(); 12] {
            scope.spawn(move || CancelToken::new().on_wait(move |_| _ = waiting.wait()).run(fail));
        }
        assert_waits_for("to say where it ends", || table.watch(&WatchOptions::default()));
        assert!(table.snapshot().is_ok() && !table.has_stopped() && table.status().outage.is_some());
        assert!(matches!(events.try_recv(), Ok(Some(Event::Ready(_)))));
        drop(events);
        waiting.wait();
        drop(gate);
    });
    assert_eq!(script.catch_ups.load(SeqCst), 1);
}

#[test]
fn an_interrupted_poll_is_no_outage_and_a_stored_write_is_not_called_cancelled() {
    let world = World::new(&Settings::default());
    let (table, script) = (world.open(), &world.log.script);
    script.heeds_tokens.store(true, SeqCst);
    assert_eq!(cancelled().run(|| table.catch_up()).unwrap_err().kind(), ErrorKind::Cancelled);
    assert!(!table.has_stopped() && table.status().outage.is_none());

    cancelled().run(|| table.write(Batch::new().put("a", "1"), &[])).unwrap();
    script.is_held_up.store(true, SeqCst);
    let error = cancelled().run(|| table.write(Batch::new().put("b", "1"), &[])).unwrap_err();
    assert!(error.kind() == ErrorKind::UnknownOutcome && error.to_string().contains("was stored"), "{error}");
    script.is_held_up.store(false, SeqCst);
    assert_eq!(caught_up(&table).len(), 2);
}

#[test]
fn a_compaction_that_waits_for_another_process_can_be_given_up() {
    let world = World::new(&Settings::default());
    world.open().write(&rows(100, 1000, 1), &[]).unwrap();
    let lock = std::fs::File::open(world.checkpoint_files()[0].parent().unwrap()).unwrap();
    lock.lock().unwrap();
    let table = world.open();
    assert_waits_for("writing a checkpoint", || table.compact());
    drop(lock);
    table.compact().unwrap();
}

#[test]
fn long_reads_are_cancelled_even_where_no_row_matches() {
    let world = World::new(&Settings::default());
    let table = world.open();
    table.write(&rows(60_000, 1, 1), &[]).unwrap();
    table.compact().unwrap();
    let (snapshot, none) = (table.snapshot().unwrap(), Scan::from(Filter::all().value("absent").unwrap()));
    let dry_run = ReplaceOptions { dry_run: true, ..ReplaceOptions::default() };
    let calls: [&dyn Fn() -> Result<()>; 5] = [
        &|| snapshot.scan(&none).next_row().map(drop),
        &|| snapshot.count(&none).map(drop),
        &|| table.history(b"a").map(drop),
        &|| table.replace(snapshot.scan(&Scan::all()), dry_run).map(drop),
        &|| LiveTable::verify(&world.store, world.log.clone(), &TableOptions::default()),
    ];
    for call in calls {
        assert_eq!(cancelled().run(call).unwrap_err().kind(), ErrorKind::Cancelled);
    }
    assert!(world.checkpoint_files().iter().any(|path| path.ends_with("manifest")));
}

#[test]
fn a_cancelled_read_of_a_subscription_loses_nothing() {
    let world = World::new(&Settings::default());
    let table = world.open();
    table.write(&rows(10_000, 1, 1), &[]).unwrap();
    let mut events = table.watch(&WatchOptions::default()).unwrap();
    let mut inserts = 0;
    loop {
        match cancelled().run(|| events.recv()) {
            Ok(Event::Ready(_)) => break,
            Ok(_) => inserts += 1,
            Err(error) => assert_eq!(error.kind(), ErrorKind::Cancelled),
        }
    }
    assert_eq!(inserts, 10_000);
    assert_waits_for("the next event", || events.recv());
    table.write(Batch::new().put("new", "1"), &[]).unwrap();
    assert!(matches!(events.recv(), Ok(Event::Insert { .. })));
}

#[test]
fn a_long_batch_can_be_left_half_folded_and_is_shown_only_whole() {
    let world = World::new(&Settings::default());
    let table = world.open();
    world.log.writer().unwrap().append(Batch::new().put("first", "1")).unwrap();
    let end = world.log.writer().unwrap().append(&rows(200_000, 40, 1)).unwrap().end;
    assert_eq!(cancelled().run(|| table.wait_for(&end, PATIENCE)).unwrap_err().kind(), ErrorKind::Cancelled);
    assert!(table.snapshot().unwrap().count(&Scan::all()).unwrap() <= 1);

    let mut inserts = 0;
    for event in table.watch(&WatchOptions::default()).unwrap() {
        match event.unwrap() {
            Event::Ready(token) | Event::Commit(token) if token.position().covers(&end) => break,
            Event::Ready(_) | Event::Commit(_) => assert!(inserts <= 1),
            event => inserts += usize::from(matches!(event, Event::Insert { .. })),
        }
    }
    assert_eq!(inserts, 200_001);
}

#[test]
fn later_callers_do_not_put_off_a_catch_up_and_share_the_next() {
    let world = World::new(&Settings::default());
    let (table, script) = (world.open(), &world.log.script);
    let waiting = std::sync::Arc::new(std::sync::Barrier::new(7));
    script.is_held_up.store(true, SeqCst);
    thread::scope(|scope| {
        for waiting in vec![waiting.clone(); 6] {
            let once = std::sync::Once::new();
            let token = CancelToken::new().on_wait(move |_| once.call_once(|| _ = waiting.wait()));
            let table = &table;
            scope.spawn(move || token.run(|| table.catch_up()).unwrap());
        }
        waiting.wait();
        let asked = script.catch_ups.load(SeqCst);
        script.is_held_up.store(false, SeqCst);
        assert_eq!(asked, 1);
    });
    assert!(script.catch_ups.load(SeqCst) <= 2);
}
