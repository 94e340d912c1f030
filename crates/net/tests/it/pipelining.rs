//! Requests that one connection sends without waiting.

use std::time::Duration;

use keyfold_log::Settings;
use keyfold_rows::Filter;
use keyfold_table::{ErrorKind, Scan};

use crate::harness::{Listener, Scene, collect, connect};
use crate::raw::{DONE, Raw};

const ROUNDS: usize = 100;

#[test]
fn writes_keep_their_side_of_a_drop() {
    let scene = Scene::new();
    let client = connect(&scene.server.url());
    let table = client.table("t").unwrap();
    for _ in 0..ROUNDS {
        let (before, dropped, after) = (table.put("old", "1"), client.drop_table("t"), table.put("new", "1"));
        before.wait().and(dropped.wait()).and(after.wait()).unwrap();
        assert_eq!(Vec::from_iter(scene.rows(&Filter::all()).into_keys()), ["new"]);
    }
}

#[test]
fn what_follows_a_create_finds_the_table_with_its_settings() {
    let scene = Scene::new();
    let client = connect(&scene.server.url());
    let table = client.table("t").unwrap();
    let settings = Settings { ttl: Some(Duration::from_secs(60)), ..Settings::default() };
    for _ in 0..ROUNDS {
        table.put("old", "1").wait().and(table.get("old").wait()).unwrap();
        let (dropped, created) = (client.drop_table("t"), client.create("t", &settings));
        let (got, many, watch) = (table.get("old"), table.get_many(&["old"]), table.watch(Filter::all()));
        let (info, written) = (table.info(), table.put("new", "1"));
        dropped.wait().and(created.wait()).and(written.wait()).unwrap();
        assert_eq!((got.wait(), many.wait()), (Ok(None), Ok(vec![None])));
        assert_eq!(info.wait().unwrap().settings.ttl, settings.ttl);
        assert_eq!(Listener::new(watch.wait().unwrap()).until(&scene.rows(&Filter::all())), ["insert new"]);
    }
}

#[test]
fn reads_keep_their_side_of_a_drop() {
    let scene = Scene::new();
    let client = connect(&scene.server.url());
    let table = client.table("t").unwrap();
    for _ in 0..ROUNDS {
        table.put("a", "1").wait().unwrap();
        let (count, scan) = (table.count(Scan::all()), table.scan(Scan::all()));
        let (dropped, after) = (client.drop_table("t"), table.get("a"));
        assert_eq!((count.wait(), collect(scan.wait().unwrap().into_blocking()).len()), (Ok(1), 1));
        assert_eq!((dropped.wait(), after.wait().unwrap_err().kind()), (Ok(()), ErrorKind::NotFound));
    }
}

#[test]
fn writes_keep_their_side_of_a_replacement_that_follows_its_upload_at_once() {
    let scene = Scene::new();
    let mut raw = Raw::admitted(scene.server.address());
    for _ in 0..ROUNDS {
        raw.send(0x12, 1, b"\x01t\0\x02a\x021");
        raw.send(0x04, 2, b"\x07\0\x01b\x011");
        raw.send(0x1e, 3, b"\x01t\x07\x04\0\x01");
        raw.send(0x12, 4, b"\x01t\0\x02c\x021");
        assert_eq!([(); 4].map(|()| raw.receive().0), [DONE; 4]);
        assert_eq!(Vec::from_iter(scene.rows(&Filter::all()).into_keys()), ["b", "c"]);
    }
}
