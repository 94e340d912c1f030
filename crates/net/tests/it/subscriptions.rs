//! Faults that subscribers of other systems have met, over TCP.

use std::time::Duration;

use keyfold_log::Batch;
use keyfold_net::Freshness;
use keyfold_rows::Filter;
use keyfold_table::{ErrorKind, Event, WatchOptions};
use keyfold_view::Query;

use crate::harness::{Listener, PATIENCE, Scene, collect, connect, eventually};
use crate::raw::Raw;

fn listen(scene: &Scene, options: impl Into<WatchOptions>) -> Listener {
    Listener::new(scene.remote().watch(options).wait().unwrap())
}

fn ready(scene: &Scene, options: impl Into<WatchOptions>) -> Listener {
    let mut listener = listen(scene, options);
    listener.batch();
    listener
}

fn over_five() -> Filter {
    Filter::all().field("qty > 5").unwrap()
}

fn qty(number: u32) -> String {
    format!(r#"{{"qty":{number}}}"#)
}

#[test]
fn a_row_that_leaves_the_filter_is_removed() {
    let scene = Scene::new();
    let (mut listener, remote) = (ready(&scene, over_five()), scene.remote());
    // They are pipelined, and so share a sync.
    let replies = [9, 2, 7].map(|number| remote.put("a", qty(number)));
    replies.into_iter().for_each(|reply| drop(reply.wait().unwrap()));
    assert_eq!(listener.until(&scene.rows(&over_five())), ["insert a", "remove a", "insert a"]);
}

#[test]
fn or_and_not_reach_the_server() {
    let scene = Scene::new();
    let filter = over_five().not().unwrap().or(Filter::all().prefix("vip/").unwrap()).unwrap();
    let mut listener = ready(&scene, filter.clone());
    for (key, row) in [("many", qty(9)), ("none", "{}".into()), ("few", qty(1)), ("vip/1", qty(9))] {
        scene.table.put(key, row).unwrap();
    }
    assert_eq!(listener.until(&scene.rows(&filter)), ["insert few", "insert vip/1"]);
    assert_eq!(scene.remote().count(filter).wait(), Ok(2));
}

#[test]
fn a_row_that_never_matched_is_not_mentioned() {
    let scene = Scene::new();
    let mut listener = ready(&scene, over_five());
    scene.table.put("b", qty(1)).unwrap();
    scene.table.put("b", qty(3)).unwrap();
    scene.table.delete("b").unwrap();
    scene.table.put("last", qty(6)).unwrap();
    assert_eq!(listener.until(&scene.rows(&over_five())), ["insert last"]);
}

#[test]
fn nothing_falls_between_a_held_snapshot_and_the_stream() {
    let scene = Scene::new();
    // Each is larger than the stream's window, so the server cannot run ahead.
    for key in ["a", "b", "c"] {
        scene.table.put(key, vec![0; 2 << 20]).unwrap();
    }
    let mut listener = listen(&scene, Filter::all());
    assert!(matches!(listener.next(), Event::Insert { key, .. } if key == "a"));
    scene.table.write(Batch::new().delete("a").put("c", "new").put("d", "1")).unwrap();
    let events = listener.until(&scene.rows(&Filter::all()));
    assert_eq!(events, ["insert b", "insert c", "remove a", "update c", "insert d"]);
}

#[test]
fn a_delete_is_not_lost_in_a_new_snapshot() {
    let scene = Scene::new();
    // The position of an empty table would still resume, should the cut come before x has reached the listener.
    scene.table.put("w", "1").unwrap();
    let (mut listener, cache) =
        (ready(&scene, Filter::all()), scene.remote().cache(Filter::all()).wait().unwrap());
    cache.reaching(&scene.table.put("x", "1").unwrap()).wait_timeout(PATIENCE).unwrap();
    scene.relay.switch(None);
    scene.table.write(Batch::new().delete("x").put("y", "1")).unwrap();
    scene.compact_away_deletes();
    scene.reconnect();
    let rows = scene.rows(&Filter::all());
    listener.until(&rows);
    assert_eq!(listener.resets, 1);
    let snapshot = cache.until(|rows| rows.get("y").is_some()).wait_timeout(PATIENCE).unwrap();
    assert_eq!(collect(snapshot.rows()), rows);
}

#[test]
fn a_delete_that_compaction_took_is_not_resumed_over() {
    let scene = Scene::new();
    scene.table.put("k", "1").unwrap();
    let token = scene.remote().info().wait().unwrap().position;
    scene.table.delete("k").unwrap();
    let resume = || listen(&scene, WatchOptions::default().resume(token.clone())).batch();
    assert_eq!(resume(), ["remove k"]);
    scene.compact_away_deletes();
    assert_eq!(resume(), ["reset"]);
}

#[test]
fn a_quiet_watcher_keeps_a_fresh_position() {
    let scene = Scene::new();
    scene.table.put("a/1", "1").unwrap();
    let filter = Filter::all().prefix("a/").unwrap();
    let mut listener = ready(&scene, filter.clone());
    let ends: Vec<_> =
        (0..1000).map(|number| scene.table.put(format!("b/{}", number % 10), "x").unwrap()).collect();
    while !matches!(listener.next(), Event::Commit(token) if token.position().covers(&ends[999])) {}
    scene.relay.switch(None);
    scene.table.compact().unwrap();
    scene.table.put("a/2", "2").unwrap();
    scene.reconnect();
    assert_eq!(listener.until(&scene.rows(&filter)).len(), 1);
    assert_eq!(listener.resets, 0);
}

#[test]
fn each_position_follows_all_that_precedes_it() {
    let scene = Scene::new();
    let (mut stalled, mut pacer) =
        (ready(&scene, Filter::all()), ready(&scene, Filter::all().key("none").unwrap()));
    let mut ends = Vec::new();
    for number in 0..50 {
        ends.push(scene.table.put(format!("{number:02}"), vec![0; 64 << 10]).unwrap());
        if number % 25 == 24 {
            assert!(matches!(pacer.next(), Event::Commit(_)), "a heartbeat has passed");
        }
    }
    let mut covered = 0;
    while covered < ends.len() {
        if let Event::Commit(token) = stalled.next() {
            let now_covered = ends.iter().filter(|end| token.position().covers(end)).count();
            assert!(now_covered >= covered);
            assert_eq!(stalled.rows.len(), now_covered);
            covered = now_covered;
        }
    }
}

#[test]
fn a_subscriber_that_never_reads_does_not_block_its_own_connection() {
    let scene = Scene::new();
    let remote = scene.remote();
    let mut listener = Listener::new(remote.watch(WatchOptions::default().queue_limit(8)).wait().unwrap());
    let replies: Vec<_> = (0..10_000).map(|number| remote.put(format!("{number}"), [b'x'; 300])).collect();
    replies.into_iter().for_each(|reply| drop(reply.wait_timeout(PATIENCE).unwrap()));
    listener.until(&scene.rows(&Filter::all()));
    assert_eq!(listener.rows.len(), 10_000);
}

#[test]
fn stalled_subscribers_hold_little_and_delay_nobody() {
    let scene = Scene::new();
    let mut deaf = Raw::admitted(scene.server.address());
    deaf.watch_all(1);
    let remote = connect(&scene.server.url()).table("t").unwrap();
    let mut stalled = Listener::new(remote.watch(Filter::all()).wait().unwrap());
    let cache = remote.cache(Filter::all()).wait().unwrap();
    let mut value = vec![0; 64 << 10];
    for number in 0..5000u32 {
        value[..4].copy_from_slice(&number.to_le_bytes());
        let written = scene.table.put("k", &value).unwrap();
        if number % 100 == 99 {
            assert_eq!(cache.reaching(&written).wait_timeout(PATIENCE).unwrap().get("k"), Some(&value[..]));
            assert!(scene.server.stats().queued_bytes < 2 << 20);
            scene.table.compact().unwrap();
        }
    }
    // Both ends together kept a window and a queue of changes, and merged the rest.
    assert!(stalled.until(&scene.rows(&Filter::all())).len() < 100);
}

#[test]
fn a_watch_that_nobody_polls_outlives_a_restart() {
    let mut scene = Scene::new();
    let mut listener = ready(&scene, Filter::all());
    scene.restart();
    scene.table.put("z", "1").unwrap();
    assert_eq!(listener.until(&scene.rows(&Filter::all())).len(), 1);
    assert_eq!(listener.resets, 0);
}

#[test]
fn a_cache_never_shows_part_of_a_batch() {
    let scene = Scene::new();
    // The padding puts the two rows in different frames.
    let write =
        |a: u8| scene.table.write(Batch::new().put("a", vec![a; 200_000]).put("b", vec![10 - a; 200_000]));
    write(10).unwrap();
    let cache = scene.remote().cache(Filter::all()).wait().unwrap();
    for a in [6, 3, 9, 0, 5, 7] {
        let written = write(a).unwrap();
        eventually(|| {
            let mut snapshots = std::iter::repeat_with(|| cache.snapshot()).take(1000);
            assert!(snapshots.all(|rows| rows.get("a").unwrap()[0] + rows.get("b").unwrap()[0] == 10));
            cache.snapshot().token().position().covers(&written)
        });
    }
}

#[test]
fn a_cache_does_not_wait_for_another_tables_position() {
    let scene = Scene::new();
    let cache = scene.remote().cache(Filter::all()).wait().unwrap();
    let foreign = scene.store.table("other").unwrap().put("a", "1").unwrap();
    assert_eq!(cache.reaching(&foreign).wait_timeout(PATIENCE).unwrap_err().kind(), ErrorKind::Invalid);
}

#[test]
fn a_wait_ends_only_when_the_row_can_be_read() {
    let scene = Scene::new();
    let remote = scene.remote();
    let mut next = scene.table.put("k", "1").unwrap();
    next.set_offset(0, next.offset(0) + 1);
    assert_eq!(
        remote.wait_for(&next, Duration::from_millis(20)).wait().unwrap_err().kind(),
        ErrorKind::TimedOut
    );
    let waiting = remote.wait_for(&next, PATIENCE);
    assert_eq!(remote.get("k").wait().unwrap().unwrap(), "1");
    scene.table.put("k", "2").unwrap();
    waiting.wait().unwrap();
    assert_eq!(remote.get("k").wait().unwrap().unwrap(), "2");
}

#[test]
fn abandoned_subscriptions_and_connections_are_let_go() {
    let scene = Scene::new();
    let remote = scene.remote();
    let replies: Vec<_> = (0..1000).map(|_| remote.watch(Filter::all())).collect();
    let subscriptions: Vec<_> = replies.into_iter().map(|reply| reply.wait().unwrap()).collect();
    let cache = remote.cache(Filter::all()).wait().unwrap();
    assert_eq!(scene.server.stats().streams, 1001);
    drop((subscriptions, cache, remote.watch(Filter::all()), remote.cache(Filter::all())));
    eventually(|| scene.server.stats().streams == 0);
    drop(remote);
    eventually(|| scene.server.stats().connections == 0);
}

#[test]
fn changes_only_gives_the_very_next_write() {
    let scene = Scene::new();
    scene.table.put("before", "1").unwrap();
    let mut listener = listen(&scene, WatchOptions::default().changes_only());
    scene.relay.switch(None);
    scene.table.put("after", "1").unwrap();
    scene.reconnect();
    listener.until(&scene.rows(&Filter::all().key("after").unwrap()));
    assert_eq!(listener.resets, 0);
}

#[test]
fn a_cache_says_when_it_is_stale_and_when_it_has_ended() {
    let scene = Scene::new();
    scene.table.put("k", "1").unwrap();
    let cache = scene.remote().cache(Filter::all()).wait().unwrap();
    assert_eq!(cache.freshness(), Freshness::Current);
    scene.relay.switch(None);
    eventually(|| matches!(cache.freshness(), Freshness::Stale(_)));
    assert_eq!(cache.get("k").unwrap(), "1");
    scene.reconnect();
    eventually(|| !cache.is_stale());
    scene.store.drop_table("t").unwrap();
    assert_eq!(cache.until(|_| false).wait_timeout(PATIENCE).unwrap_err().kind(), ErrorKind::Dropped);
}

#[test]
fn a_table_dropped_while_the_server_was_away_ends_its_subscriptions() {
    let scene = Scene::new();
    let mut listener = ready(&scene, Filter::all());
    scene.relay.switch(None);
    scene.store.drop_table("t").unwrap();
    scene.reconnect();
    assert_eq!(listener.subscription.find_map(Result::err).unwrap().kind(), ErrorKind::Dropped);
}

#[test]
fn a_live_group_starts_afresh_after_a_restart() {
    let mut scene = Scene::new();
    let query = Query::new("qty", "count").unwrap();
    scene.table.put("a", qty(1)).unwrap();
    let mut listener = Listener::new(scene.remote().watch_groups(&query).wait().unwrap());
    assert_eq!(listener.batch(), ["insert [1]"]);
    scene.relay.switch(None);
    scene.table.put("a", qty(2)).unwrap();
    scene.restart();
    assert_eq!(listener.until(&collect(scene.table.group(&query).unwrap().rows)), ["reset", "insert [2]"]);
}

#[test]
fn a_filter_is_checked_when_a_subscription_begins_and_not_after_a_break() {
    let scene = Scene::new();
    let filter = Filter::all().field("error != null").unwrap();
    let query = Query::new("error", "max:error").unwrap().filter(filter.clone());
    let cache = scene.remote().cache(filter.clone()).wait().unwrap();
    let mut groups = Listener::new(scene.remote().watch_groups(&query).wait().unwrap());
    groups.batch();
    scene.relay.switch(None);
    scene.table.put("a", r#"{"Error":0}"#).unwrap();
    scene.reconnect();
    while groups.resets == 0 {
        groups.batch();
    }
    assert_eq!(scene.remote().cache(filter).wait().unwrap_err().kind(), ErrorKind::Invalid);
    let written = scene.table.put("b", r#"{"error":1}"#).unwrap();
    assert!(cache.reaching(&written).wait_timeout(PATIENCE).unwrap().get("b").is_some());
}
