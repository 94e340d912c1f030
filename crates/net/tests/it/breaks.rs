//! Connections that break, and servers that stop.

use std::time::Duration;

use keyfold_log::Batch;
use keyfold_net::{Client, ClientOptions};
use keyfold_rows::Filter;
use keyfold_table::{ErrorKind, Event, ReplaceOptions, Rows, Scan};

use crate::harness::{Listener, PATIENCE, Scene, collect, connect, eventually};

/// Each batch also moves an amount between two rows, so that a part of a batch would show in their sum.
fn random_batch(random: &mut fastrand::Rng) -> Batch {
    let (mut batch, amount) = (Batch::new(), random.u8(..=10));
    batch.put("in/0", format!("keep {amount}"));
    for _ in 0..random.usize(..6) {
        let key = format!("{}/{}", ["in", "out"][random.usize(..2)], random.u8(1..30));
        let padding = if random.u8(..60) == 0 { 600_000 } else { random.usize(..40) };
        match random.u8(..4) {
            0 => batch.delete(key),
            1 => batch.put(key, "leave"),
            _ => batch.put(key, format!("keep {} {}", random.u16(..), ".".repeat(padding))),
        };
    }
    batch.put("in/z", format!("keep {}", 10 - amount));
    batch
}

fn total<'a>(get: impl Fn(&str) -> Option<&'a [u8]>) -> u8 {
    ["in/0", "in/z"]
        .map(|key| str::from_utf8(&get(key).unwrap()[5..]).unwrap().parse::<u8>().unwrap())
        .iter()
        .sum()
}

/// Set `KEYFOLD_SEEDS` for a longer run.
#[test]
fn a_cache_ends_equal_to_a_scan_whatever_breaks() {
    for seed in 0..std::env::var("KEYFOLD_SEEDS").map_or(6, |count| count.parse().unwrap()) {
        let (mut scene, mut random) = (Scene::new(), fastrand::Rng::with_seed(seed));
        let filter = Filter::all().prefix("in/").unwrap().contains("keep").unwrap();
        scene.table.write(&random_batch(&mut random)).unwrap();
        let remote = scene.remote();
        let cache = remote.cache(filter.clone()).wait().unwrap();
        let mut listener = Listener::new(remote.watch(filter.clone()).wait().unwrap());
        let mut cutter = random.fork();
        scene.relay.ration(move || [cutter.u64(10..600), 10 + (cutter.u64(..2_000_000) >> cutter.u32(..13))]);
        scene.reconnect();
        for _ in 0..150 {
            scene.table.write(&random_batch(&mut random)).unwrap();
            match random.u8(..60) {
                0 => scene.restart(),
                1 => scene.compact_away_deletes(),
                2 => scene.table.compact().unwrap(),
                3..20 => std::thread::sleep(Duration::from_millis(10)),
                _ => {}
            }
            let snapshot = cache.snapshot();
            assert_eq!(total(|key| snapshot.get(key)), 10, "seed {seed}");
        }
        scene.relay.ration(|| [u64::MAX; 2]);
        let end = scene.table.put("in/end", "keep").unwrap();
        let rows = scene.rows(&filter);
        assert!(collect(cache.reaching(&end).wait_timeout(PATIENCE).unwrap().rows()) == rows, "seed {seed}");
        while listener.rows != rows {
            listener.batch();
            assert_eq!(
                total(|key| listener.rows.get(key.as_bytes()).map(|value| &value[..])),
                10,
                "seed {seed}"
            );
        }
    }
}

#[test]
fn clients_move_to_another_server_with_no_new_snapshot() {
    let scene = Scene::new();
    let (first, second) = (scene.another_server(), scene.another_server());
    scene.table.put("before", "1").unwrap();
    let remote = connect(&format!("{},{}", first.url(), second.address())).table("t").unwrap();
    let mut listener = Listener::new(remote.watch(Filter::all()).wait().unwrap());
    assert_eq!(listener.batch(), ["insert before"]);
    first.stop();
    remote.put("after", "2").wait().unwrap();
    assert_eq!(listener.until(&scene.rows(&Filter::all())).len(), 1);
    assert_eq!((listener.resets, second.stats().streams), (0, 1));
}

#[test]
fn a_live_query_starts_again_on_a_new_connection_with_the_same_columns() {
    let scene = Scene::new();
    scene.table.put("a", r#"{"n":1,"gone":2}"#).unwrap();
    let mut star = connect(&scene.relay.url()).store().watch("SELECT * FROM t", ()).unwrap();
    assert!(matches!(star.nth(1), Some(Ok(Event::Ready(_)))));
    scene.table.put("a", r#"{"new":0,"n":1}"#).unwrap();
    scene.reconnect();
    assert!(star.any(|event| event.unwrap() == Event::Reset));
    assert!(matches!(star.recv(), Ok(Event::Insert { value, .. }) if value == r#"{"n":1,"gone":null}"#));
}

#[test]
fn a_write_whose_answer_was_lost_is_of_unknown_outcome_and_not_repeated() {
    let scene = Scene::new();
    let mut allowances = [[u64::MAX, 20]].into_iter();
    scene.relay.ration(move || allowances.next().unwrap_or([u64::MAX; 2]));
    let remote = scene.remote();
    assert_eq!(remote.put("k", "1").wait().unwrap_err().kind(), ErrorKind::UnknownOutcome);
    assert_eq!(remote.history("k").wait().unwrap().len(), 1);
}

#[test]
fn a_read_whose_answer_was_lost_is_asked_again() {
    let scene = Scene::new();
    scene.table.put("k", "a value that is cut short").unwrap();
    let mut allowances = [[u64::MAX, 20]; 3].into_iter();
    scene.relay.ration(move || allowances.next().unwrap_or([u64::MAX; 2]));
    assert_eq!(scene.remote().get("k").wait().unwrap().unwrap(), "a value that is cut short");
}

#[test]
fn a_scan_that_breaks_ends_in_an_error() {
    let scene = Scene::new();
    (0..8u8).for_each(|key| drop(scene.table.put([key], vec![0; 1 << 20]).unwrap()));
    let mut rows = scene.remote().scan(Scan::all()).wait().unwrap().into_blocking();
    rows.next().unwrap().unwrap();
    scene.reconnect();
    assert_eq!(rows.find_map(Result::err).unwrap().kind(), ErrorKind::Unavailable);
}

#[test]
fn an_upload_that_breaks_writes_nothing() {
    let scene = Scene::new();
    let mut allowances = [[2_500_000, u64::MAX]].into_iter();
    scene.relay.ration(move || allowances.next().unwrap_or([u64::MAX; 2]));
    let rows = Rows::from_pairs((0..30u8).map(|key| ([key], vec![0; 100_000])));
    let refusal = scene.remote().replace(rows, ReplaceOptions::default()).wait().unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Unavailable);
    assert!(scene.rows(&Filter::all()).is_empty());
}

#[test]
fn a_server_that_stops_leaves_no_write_in_doubt() {
    let scene = Scene::new();
    let first = scene.another_server();
    let remote = connect(&format!("{},{}", first.url(), scene.server.address())).table("t").unwrap();
    let put = |number: u32| remote.put("k", number.to_string());
    let mut replies: Vec<_> = (0..500).map(put).collect();
    std::thread::scope(|scope| {
        scope.spawn(|| first.stop());
        replies.extend((500..2000).map(put));
    });
    replies.into_iter().for_each(|reply| drop(reply.wait().unwrap()));
    let values = remote.history("k").wait().unwrap().into_iter().map(|write| write.value.unwrap());
    assert!(values.eq((0..2000).map(|number| number.to_string())));
}

#[test]
fn requests_give_up_on_a_server_that_stays_away() {
    let scene = Scene::new();
    let options = ClientOptions { patience: Duration::from_millis(50), ..ClientOptions::default() };
    let client = Client::connect_blocking(&scene.relay.url(), &options).unwrap();
    scene.relay.switch(None);
    eventually(|| !client.is_connected());
    assert_eq!(client.table("t").unwrap().put("k", "1").wait().unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(
        Client::connect_blocking(&scene.relay.url(), &options).unwrap_err().kind(),
        ErrorKind::Unavailable
    );
    scene.reconnect();
    eventually(|| client.is_connected());
    assert_eq!(client.table("t").unwrap().get("k").wait(), Ok(None));
}
