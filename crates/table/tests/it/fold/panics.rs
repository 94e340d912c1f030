//! A panic in a table's background work leaves nobody waiting.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Wake, Waker};

use keyfold_log::{Batch, Log, Settings};
use keyfold_table::{Event, Feed, Subscription, WatchOptions};

use super::{PATIENCE, World, caught_up};

fn next(events: &mut Subscription) -> keyfold_table::Result<Event> {
    events.recv_timeout(PATIENCE).map(|event| event.expect("it is left waiting"))
}

#[test]
fn a_panic_in_a_fold_or_a_replay_ends_its_subscriptions_and_shows_no_part_of_a_batch() {
    let world = World::new(&Settings::default());
    let table = world.open();
    let mut events = table.watch(&WatchOptions::default()).unwrap();
    let Ok(Event::Ready(start)) = next(&mut events) else { panic!("the table is empty") };

    world.log.script.panics.store(true, Ordering::SeqCst);
    world.log.writer().unwrap().append(Batch::new().put("a", "1").put("b", "1")).unwrap();
    assert!(next(&mut events).unwrap_err().to_string().contains("a broken follower"));
    assert!(table.has_stopped() && table.catch_up().is_err());

    world.log.script.panics.store(false, Ordering::SeqCst);
    let table = world.open();
    assert_eq!(caught_up(&table).len(), 2);
    world.log.script.panics.store(true, Ordering::SeqCst);
    let mut resumed = table.watch(&WatchOptions::default().resume(start)).unwrap();
    assert!(next(&mut resumed).unwrap_err().to_string().contains("a broken follower"));
}

#[test]
fn a_subscriber_whose_waker_panics_harms_no_other() {
    struct Broken;
    impl Wake for Broken {
        fn wake(self: Arc<Self>) {
            panic!("a broken executor");
        }
    }
    let world = World::new(&Settings::default());
    let table = world.open();
    let [mut culprit, mut other] = [(); 2].map(|()| table.watch(&WatchOptions::default()).unwrap());
    let waker = Waker::from(Arc::new(Broken));
    while culprit.poll_update(&mut Context::from_waker(&waker)).is_ready() {}
    while other.try_recv().unwrap().is_some() {}

    for key in ["a", "b"] {
        world.log.writer().unwrap().append(Batch::new().put(key, "1")).unwrap();
        assert!(matches!(next(&mut other), Ok(Event::Insert { key: found, .. }) if found == key));
        assert!(matches!(next(&mut other), Ok(Event::Commit(_))));
    }
}
