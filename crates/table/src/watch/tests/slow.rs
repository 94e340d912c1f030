//! Subscribers that fall behind.

use keyfold_log::{LogStore, MemoryStore};

use super::{Rig, many, open, write};
use crate::{ErrorKind, WatchOptions};

const STALL_SECONDS: u32 = 12;

fn limited(bytes: usize) -> WatchOptions {
    WatchOptions::default().queue_limit(bytes)
}

#[test]
fn a_slow_subscriber_gets_changes_merged_per_key_while_another_gets_all() {
    let mut rig = Rig::new();
    let (mut slow, mut quick) = (rig.watch(limited(200_000)), rig.watch(limited(200_000)));
    assert_eq!([slow.drain(), quick.drain()], ["ready"; 2]);
    let filler = "x".repeat(64 << 10);
    for round in 0..300 {
        rig.write(&format!("k={round}{filler}"));
        assert!(quick.drain().replace(&filler, "").ends_with(&format!("k={round}, commit")));
    }
    assert_eq!(
        slow.drain().replace(&filler, ""),
        "insert k=0, commit, update k=1, commit, update k=299, commit"
    );
}

#[test]
fn one_batch_always_fits() {
    let mut rig = Rig::new();
    let mut cache = rig.watch(limited(1));
    cache.drain();
    rig.write("a=1 b=2");
    rig.wait_seconds(STALL_SECONDS);
    assert_eq!(cache.drain(), "insert a=1, insert b=2, commit");
}

#[test]
fn a_stalled_subscriber_is_reset_and_misses_no_delete() {
    let mut rig = Rig::new();
    let mut cache = rig.watch(limited(1));
    cache.drain();
    rig.write("x=1 y=1");
    rig.write("-x");
    rig.wait_seconds(STALL_SECONDS);
    assert_eq!(cache.drain(), "reset, insert y=1, ready");
}

#[test]
fn a_snapshot_that_outlasts_the_queue_reaches_ready_and_keeps_up() {
    let mut rig = Rig::new();
    rig.write(&many("k", 4000, "x".repeat(100)));
    let (mut cache, mut commits) = (rig.watch(limited(1000)), 0);
    // The table is written faster than the subscriber reads.
    for round in 0..60 {
        rig.write(&many("k", 300, round));
        rig.wait_seconds(1);
        commits += (0..250).filter(|_| cache.step().as_deref() == Some("commit")).count();
    }
    assert!(commits > 20, "{commits} commits");
    rig.assert_current(&mut cache);
    assert_eq!(cache.resets, 0);
}

#[test]
fn a_subscriber_that_takes_an_event_a_second_has_not_stalled() {
    let mut rig = Rig::new();
    rig.write(&many("k", 20_000, 0));
    let mut cache = rig.watch(limited(1000));
    for round in 0..5 * STALL_SECONDS {
        cache.step();
        rig.write(&format!("a={round}"));
        rig.wait_seconds(1);
    }
    rig.assert_current(&mut cache);
    assert_eq!(cache.resets, 0);
}

#[test]
fn a_paused_snapshot_is_kept_while_it_pins_little() {
    let mut rig = Rig::new();
    rig.write("a=1 b=1");
    let mut cache = rig.watch(WatchOptions::default());
    rig.write("c=1");
    rig.wait_seconds(100);
    assert_eq!(cache.drain(), "insert a=1, insert b=1, ready, insert c=1, commit");
}

#[test]
fn a_subscriber_that_stalls_in_every_snapshot_ends_with_a_named_error() {
    let mut rig = Rig::new();
    let large = "x".repeat(70_000);
    rig.write(&format!("a={large} b={large}"));
    let mut cache = rig.watch(limited(1000));
    for round in 0..6 {
        assert_eq!((round > 0).then(|| cache.step().unwrap()).as_deref(), (round > 0).then_some("reset"));
        assert!(cache.step().unwrap().starts_with("insert a="));
        rig.write(&format!("c={round}"));
        rig.wait_seconds(STALL_SECONDS);
    }
    assert_eq!(cache.subscription.try_recv().unwrap_err().kind(), ErrorKind::TooSlow);
    assert!(!rig.hub.is_listening());
}

#[test]
fn only_a_few_versions_are_kept_for_overflowed_subscribers() {
    let mut rig = Rig::new();
    let mut caches = Vec::new();
    for round in 0..20 {
        caches.push(rig.watch(limited(1)));
        caches[round].drain();
        rig.write(&format!("a={round}"));
        rig.write(&format!("b={round}"));
    }
    caches.iter_mut().for_each(|cache| rig.assert_current(cache));
    assert_eq!(caches.iter().filter(|cache| cache.resets == 0).count(), 8);
}

#[test]
fn a_batch_too_large_to_publish_arrives_as_a_difference() {
    let mut rig = Rig::new();
    rig.write("a=1 b=1 c=1");
    let mut cache = rig.watch(WatchOptions::default());
    cache.drain();
    rig.wait_seconds(100);
    rig.write_unpublished("-a b=2 d=1");
    assert_eq!(cache.drain(), "remove a, update b=2, insert d=1, commit");
}

#[test]
fn another_history_is_a_reset() {
    let mut rig = Rig::new();
    rig.write("a=1");
    let mut cache = rig.watch(WatchOptions::default());
    cache.drain();
    rig.store.remove("t").unwrap();
    let recreated = open(&MemoryStore::new());
    write(&recreated, "b=1 c=1");
    rig.hub.reset(&recreated.snapshot().unwrap());
    assert_eq!(cache.drain(), "reset, insert b=1, insert c=1, ready");
}

#[test]
fn polling_and_leaving_do_not_wait_for_a_batch_to_be_dealt_out() {
    let mut rig = Rig::new();
    let (mut behind, leaving) = (rig.watch(WatchOptions::default()), rig.watch(super::prefix("a")));
    behind.drain();
    rig.write_unpublished("a=1");
    let mut woken = None;
    rig.hub.while_dealing(|| {
        assert_eq!(behind.step(), None);
        woken = Some(behind.subscription.ready()).filter(|ready| ready.is_empty());
        drop(leaving);
    });
    assert!(woken.unwrap().try_recv().is_ok());
    assert_eq!((behind.drain().as_str(), rig.hub.subscription_count()), ("insert a=1, commit", 1));
    rig.write("a=2");
    assert_eq!(behind.drain(), "update a=2, commit");
}
