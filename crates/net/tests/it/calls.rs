//! Each call gives through a server what it gives on the store itself.

use std::sync::Arc;
use std::time::Duration;

use keyfold_disk::DiskStore;
use keyfold_log::{Batch, MAX_KEY_LEN, MAX_VALUE_LEN, Settings};
use keyfold_net::{Client, ClientOptions, Server};
use keyfold_rows::Filter;
use keyfold_runtime::CancelToken;
use keyfold_store::{LocalStore, Store, Table};
use keyfold_table::{Cause, Condition, ErrorKind, Event, ReplaceOptions, Rows, Scan, TableOptions};
use keyfold_view::Query;

use crate::harness::{Listener, PATIENCE, Scene, collect, connect, eventually, writable};

fn orders(count: u32) -> impl Iterator<Item = (String, String)> + Send {
    (0..count).map(|number| (format!("{number:05}"), format!(r#"{{"shop":{},"qty":{number}}}"#, number % 7)))
}

#[test]
fn reads_agree_with_the_store() {
    let scene = Scene::new();
    scene.table.replace(Rows::from_pairs(orders(9000)), ReplaceOptions::default()).unwrap();
    scene.table.write(Batch::new().delete("00003").put(b"\xff\0", "").put("", "no key")).unwrap();
    let keys: Vec<_> = orders(9100).map(|(key, _)| key).chain([String::new()]).collect();
    let scan =
        Scan::from(Filter::all().field("shop = 2").unwrap()).starting_at("001").before("08").reversed();
    let read_all = |table: &Table| {
        let groups = |aggregates| {
            let groups = table.group(&Query::new("shop", aggregates).unwrap()).unwrap();
            (groups.notes, groups.rows.collect::<Vec<_>>())
        };
        let scans = [Scan::all(), scan.clone(), scan.clone().at_most(3)];
        (
            ["00001", "00003", ""].map(|key| (table.get_row(key), table.history(key))),
            (table.get_many(&keys), table.get_many(&keys[..0]), table.info()),
            scans.map(|scan| (table.count(scan.clone()), table.scan(scan).unwrap().collect::<Vec<_>>())),
            ["count,sum:qty", "max:missing"].map(groups),
            (table.verify(), table.expire()),
        )
    };
    let remote = connect(&scene.server.url()).store();
    assert!(read_all(&remote.table("t").unwrap()) == read_all(&scene.table));
    assert_eq!((remote.table_names(), remote.roles()), (scene.store.table_names(), scene.store.roles()));
}

#[test]
fn tables_are_made_by_writes_and_never_by_reads() {
    let scene = Scene::new();
    let store = connect(&scene.server.url()).store();
    let table = store.table("new").unwrap();
    let refusals = [table.get("k").err(), table.scan(Scan::all()).err(), table.watch(Filter::all()).err()];
    assert_eq!(refusals.map(|refusal| refusal.unwrap().kind()), [ErrorKind::NotFound; 3]);
    for value in ["1", "2"] {
        table.put("k", value).unwrap();
        assert_eq!(table.get("k").unwrap().unwrap(), value);
        table.compact().unwrap();
        assert_eq!(store.create("new", &Settings::default()).unwrap_err().kind(), ErrorKind::AlreadyExists);
        store.drop_table("new").unwrap();
        assert_eq!(table.get("k").unwrap_err().kind(), ErrorKind::NotFound);
    }
    assert_eq!(store.table_names().unwrap(), ["t"]);
}

#[test]
fn pipelined_writes_keep_their_order_and_fail_alone() {
    let scene = Scene::new();
    let remote = scene.remote();
    let replies = [
        remote.put("a", "1"),
        remote.write_if(Batch::new().put("a", "2"), &[Condition::absent("a")]),
        remote.put(vec![0; MAX_KEY_LEN + 1], "3"),
        remote.delete("a"),
        remote.write_if(Batch::new().put("a", "4"), &[Condition::absent("a")]),
    ];
    let refusals = replies.map(|reply| reply.wait().err().map(|refusal| refusal.kind()));
    assert_eq!(refusals, [None, Some(ErrorKind::ConditionFailed), Some(ErrorKind::Limit), None, None]);
    assert_eq!(remote.get("a").wait().unwrap().unwrap(), "4");
}

#[test]
fn every_connection_reads_a_write_that_has_been_answered() {
    // Only a log with no partitions answers before it folds.
    let folder = tempfile::tempdir().unwrap();
    let logs = DiskStore::open(folder.path().join("store")).unwrap();
    let server =
        Server::start(Store::new(LocalStore::new(Arc::new(logs), TableOptions::default())), writable())
            .unwrap();
    let [writer, reader] = [(); 2].map(|()| connect(&server.url()).table("t").unwrap());
    let mut batch = Batch::new();
    for round in 1..=30 {
        // It takes longer to fold than to answer.
        batch.clear();
        (0..1000).for_each(|key| _ = batch.put(format!("{round}/{key}"), "x"));
        writer.write(&batch).wait().unwrap();
        let key = format!("{round}/999");
        match round % 3 {
            0 => assert!(reader.get(&key).wait().unwrap().is_some()),
            1 => assert!(reader.get_many(&[&key]).wait().unwrap()[0].is_some()),
            _ => assert_eq!(reader.count(Scan::all()).wait(), Ok(round * 1000)),
        }
    }
}

#[test]
fn pipelined_gets_each_get_their_own_row() {
    let scene = Scene::new();
    let client = connect(&scene.server.url());
    let tables = ["t", "u"].map(|name| client.table(name).unwrap());
    let value =
        |table: usize, key: usize| (!key.is_multiple_of(5)).then(|| vec![(table + key) as u8; key * key]);
    for (table, key) in (0..2).flat_map(|table| (0..200).map(move |key| (table, key))) {
        value(table, key).map(|value| tables[table].put(key.to_string(), value).wait().unwrap());
    }
    let asked = (0..3000).map(|number| (number / 50 % 2, number * 7 % 200));
    let replies: Vec<_> =
        asked.map(|(table, key)| (value(table, key), tables[table].get(key.to_string()))).collect();
    assert!(replies.into_iter().all(|(value, reply)| reply.wait().unwrap().as_deref() == value.as_deref()));
}

#[test]
fn pipelined_scans_all_finish_though_some_are_dropped() {
    let scene = Scene::new();
    scene.table.put("k", "1").unwrap();
    let (remote, mut random) = (scene.remote(), fastrand::Rng::with_seed(1));
    let mut scans: Vec<_> = (0..2000).map(|_| remote.scan(Scan::all())).collect();
    scans.retain(|_| random.bool());
    for scan in scans {
        let rows = scan.wait_timeout(PATIENCE).unwrap().into_blocking();
        assert_eq!(CancelToken::new().timeout(PATIENCE).run(|| collect(rows)).len(), 1);
    }
}

#[test]
fn the_largest_value_is_written_read_and_watched() {
    let scene = Scene::new();
    let remote = connect(&scene.server.url()).table("t").unwrap();
    remote.put("k", vec![1; MAX_VALUE_LEN]).wait().unwrap();
    let mut listener = Listener::new(remote.watch(Filter::all()).wait().unwrap());
    listener.batch();
    remote.put("k", vec![2; MAX_VALUE_LEN]).wait().unwrap();
    let value = remote.get("k").wait().unwrap().unwrap();
    assert!(value == vec![2; MAX_VALUE_LEN]);
    assert_eq!(listener.until(&[("k".into(), value)].into()), ["update k"]);
}

#[test]
fn a_replacement_is_one_batch_of_the_difference() {
    let scene = Scene::new();
    let remote = scene.remote();
    let replace = |rows, options| remote.replace(rows, options).wait();
    assert_eq!(replace(Rows::from_pairs(orders(20_000)), ReplaceOptions::default()).unwrap().added, 20_000);
    let mut listener = Listener::new(remote.watch(Filter::all()).wait().unwrap());
    listener.batch();
    let next = || Rows::from_pairs(orders(20_001).skip(1));
    let planned = replace(next(), ReplaceOptions { dry_run: true, ..ReplaceOptions::default() }).unwrap();
    assert_eq!(replace(next(), ReplaceOptions::default()), Ok(planned));
    assert_eq!(listener.until(&collect(next())), ["remove 00000", "insert 20000"]);
    let refusal = replace(Rows::from_pairs(orders(0)), ReplaceOptions::default()).unwrap_err();
    assert!(refusal.to_string().contains("no rows"), "{refusal}");
}

#[test]
fn a_writable_server_hides_and_sweeps_silent_rows() {
    let scene = Scene::new();
    let store = connect(&scene.server.url()).store();
    let ttl = Duration::from_secs(300);
    let devices = store.create("devices", &Settings { ttl: Some(ttl), ..Settings::default() }).unwrap();
    devices.put("a", "up").unwrap();
    let mut listener = Listener::new(devices.watch(Filter::all()).unwrap());
    assert!(devices.get("a").unwrap().is_some());
    scene.pass(2 * ttl);
    assert_eq!((devices.get("a"), devices.get_many(&["a"])), (Ok(None), Ok(vec![None])));
    eventually(|| matches!(listener.next(), Event::Remove { cause: Some(Cause::Expired), .. }));
    eventually(|| devices.history("a").unwrap().last().unwrap().value.is_none());
}

#[tokio::test]
async fn async_code_uses_the_same_client() {
    let scene = Scene::new();
    let table =
        Client::connect(&scene.server.url(), &ClientOptions::default()).await.unwrap().table("t").unwrap();
    let cache = table.cache(Filter::all()).await.unwrap();
    let mut subscription = table.watch(Filter::all()).await.unwrap();
    let written = table.write(Batch::new().put("a/1", "1").put("b/1", "2")).await.unwrap();
    assert!(matches!(subscription.recv_async().await, Ok(Event::Ready(_))));
    assert!(matches!(subscription.recv_async().await, Ok(Event::Insert { key, .. }) if key == "a/1"));
    let snapshot = cache.reaching(&written).await.unwrap();
    assert_eq!(collect(snapshot.with_prefix("b/")), collect(snapshot.range("b"..)));
    let mut rows = table.scan(Scan::all().starting_at("b")).await.unwrap();
    assert_eq!(rows.next().await, Ok(Some(("b/1".into(), "2".into()))));
    assert_eq!(rows.next().await, Ok(None));
}
