//! PUT and DELETE of a row, and their conditions.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{io, thread};

use keyfold_disk::{DiskStore, Options};
use keyfold_log::{Files, Interceptor, Operation, Settings};
use keyfold_net::Server;
use keyfold_table::TableOptions;
use serde_json::json;

use crate::harness::{eventually, writable};
use crate::http::{get, with_http};
use crate::http_client::{Answer, open, send, start};
use crate::isolation::troubled;
use crate::served::Served;

const ROW: &str = "/tables/t/rows/k";

fn on_row(server: &Server, method: &str, condition: &str, value: &str) -> Answer {
    send(server, &format!("{method} {ROW}"), &Vec::from_iter(condition.lines()), value)
}

fn tag_of(answer: &Answer) -> String {
    answer.header("etag").unwrap().into()
}

#[test]
fn the_body_of_a_put_is_stored_as_it_is() {
    let scene = with_http(writable());
    for value in [&b"{ \"a\": 1.0 }\n"[..], b"", b"\xff\0", &vec![b'x'; 3 << 20]] {
        let put = send(&scene.server, "PUT /tables/new/rows/a/%FF", &[], value);
        assert_eq!((put.status, tag_of(&put)), (204, tag_of(&get(&scene, "/tables/new/rows/a/%FF"))));
        let table = scene.store.table("new").unwrap();
        table.catch_up().unwrap();
        assert!(table.get(b"a/\xff").unwrap().unwrap() == value);
    }
    let chunks = format!("1\r\na\r\n100000\r\n{}\r\n0\r\n\r\n", "b".repeat(1 << 20));
    let chunked =
        open(&scene.server, format!("PUT {ROW} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n{chunks}"));
    assert_eq!(Answer::on(chunked).status, 204);
    assert_eq!(get(&scene, ROW).json().1["value"].as_str().unwrap().len(), (1 << 20) + 1);
    assert_eq!(get(&scene, "/sql?q=SELECT+_key+FROM+t+WHERE+_key='k'").lines().len(), 1);

    assert_eq!([(); 2].map(|()| on_row(&scene.server, "DELETE", "", "").status), [204; 2]);
    assert_eq!(get(&scene, ROW).status, 404);
}

#[test]
fn a_write_that_is_refused_says_so_and_makes_nothing() {
    let scene = with_http(writable());
    scene.store.execute("CREATE TABLE d (id integer PRIMARY KEY)", ()).unwrap();
    for (line, condition, status) in [
        ("PUT /tables/d/rows/1", "Accept: */*", 400),
        ("PUT /tables/u/rows/k?meta", "Accept: */*", 400),
        ("PUT /tables/u/rows/k", "If-Match: *", 412),
        ("PUT /tables/u/rows/k", "If-Match: unquoted", 400),
        ("PUT /tables/u/rows/k", "Content-Range: bytes 4-7/8", 400),
        ("DELETE /tables/u/rows/k", "Accept: */*", 404),
    ] {
        let (found, refusal) = send(&scene.server, line, &[condition], "text").json();
        assert_eq!((found, &refusal["committed"]), (status, &json!(false)), "{line} {condition}");
    }
    assert_eq!(scene.store.table_names().unwrap(), ["d", "t"]);
}

#[test]
fn conditions_mean_what_rfc_9110_says() {
    let scene = with_http(writable());
    let ask = |method, condition: &str| on_row(&scene.server, method, condition, "v");
    assert_eq!([ask("PUT", "If-Match: *").status, ask("DELETE", "If-Match: *").status], [412; 2]);
    let created = ask("PUT", "If-None-Match: *");
    assert_eq!(created.status, 201);
    let old = tag_of(&created);
    for (condition, read, write) in [
        ("If-Match: NOW", 200, 204),
        ("If-Match: OLD", 412, 412),
        ("If-Match: *", 200, 204),
        ("If-Match: W/NOW", 412, 412),
        ("If-Match: OLD, \"a,b\",NOW", 200, 204),
        ("If-Match: OLD\nIf-Match: NOW", 200, 204),
        ("If-None-Match: *", 304, 412),
        ("If-None-Match: OLD, W/NOW", 304, 412),
        ("If-None-Match: OLD", 200, 204),
        ("If-Match: NOW\nIf-None-Match: NOW", 304, 412),
        ("If-Match: OLD\nIf-None-Match: NOW", 412, 412),
    ] {
        for (method, status) in [("GET", read), ("PUT", write), ("DELETE", write)] {
            let now = tag_of(&ask("PUT", ""));
            let answer = ask(method, &condition.replace("NOW", &now).replace("OLD", &old));
            assert_eq!(answer.status, status, "{method} {condition}");
            assert_eq!(ask("GET", "").header("etag") != Some(&now), status == 204, "{method} {condition}");
        }
    }
}

#[test]
fn a_tag_does_not_match_in_a_table_that_was_made_again() {
    let scene = with_http(writable());
    let remake = || {
        scene.store.drop_table("t").unwrap();
        scene.store.table("t").unwrap().put("k", "same").unwrap();
    };
    remake();
    let first = get(&scene, &format!("{ROW}?meta"));
    remake();
    let condition = format!("If-Match: {}", tag_of(&first));
    assert_eq!(
        ["PUT", "DELETE"].map(|method| on_row(&scene.server, method, &condition, "").status),
        [412; 2]
    );
    let second = get(&scene, &format!("{ROW}?meta"));
    assert_ne!(tag_of(&first), tag_of(&second));
    assert_eq!(first.json().1["version"], second.json().1["version"]);
}

#[test]
fn a_put_is_not_given_the_tag_of_a_later_write_of_the_same_bytes() {
    let (served, troubles, store) = troubled(false, |_| {});
    let (line, table) = ("PUT /tables/a/rows/k", store.table("a").unwrap());
    for value in ["short".into(), "x".repeat(1 << 20)] {
        assert!(send(&served.server, line, &[], "before").header("etag").is_some());
        troubles.held.lock().insert("a".into());
        let put = start(&served.server, line, &[], &value);
        eventually(|| table.catch_up().is_ok() && table.get("k").unwrap().unwrap() == value);
        table.put("k", &value).unwrap();
        troubles.held.lock().clear();
        let put = Answer::on(put);
        assert_eq!((put.status, put.header("etag")), (204, None));
    }
}

#[test]
fn a_put_is_given_its_tag_in_any_partition() {
    let scene = with_http(writable());
    scene.store.create("p", &Settings { partitions: Some(5), ..Settings::default() }).unwrap();
    for key in 0..20 {
        let path = format!("/tables/p/rows/{key}");
        let put = send(&scene.server, &format!("PUT {path}"), &[], "v");
        assert_eq!(tag_of(&put), tag_of(&get(&scene, &path)));
    }
}

#[test]
fn conditional_increments_through_two_servers_lose_none() {
    let scene = with_http(writable());
    let other = scene.another_server();
    on_row(&other, "PUT", "", r#"{"n":0}"#);
    let increment = |server: &Server| {
        let row = on_row(server, "GET", "", "");
        let condition = format!("If-Match: {}", tag_of(&row));
        let next = json!({"n": row.json().1["value"]["n"].as_u64().unwrap() + 1});
        let status = on_row(server, "PUT", &condition, &next.to_string()).status;
        assert!(matches!(status, 204 | 412), "{status}");
        status == 204
    };
    thread::scope(|scope| {
        for server in [&scene.server, &other].repeat(4) {
            scope.spawn(|| (0..10).for_each(|_| while !increment(server) {}));
        }
    });
    assert_eq!(get(&scene, ROW).json().1["value"]["n"], 80);

    let racers = Vec::from_iter((0..20).map(|_| start(&other, &format!("PUT {ROW}"), &["If-Match: *"], "v")));
    assert!(racers.into_iter().all(|racer| Answer::on(racer).status == 204));
}

/// Counts syncs, and makes each slow enough for other writes to arrive meanwhile.
#[derive(Default)]
struct SlowSyncs(AtomicUsize);

impl Interceptor for SlowSyncs {
    fn intercept(&self, operation: Operation<'_>) -> io::Result<()> {
        if matches!(operation, Operation::Sync(_) | Operation::SyncPath(_)) {
            self.0.fetch_add(1, SeqCst);
            thread::sleep(Duration::from_millis(50));
        }
        operation.perform()
    }
}

#[test]
fn concurrent_puts_share_syncs() {
    const PUTS: usize = 100;
    let (folder, syncs) = (tempfile::tempdir().unwrap(), Arc::<SlowSyncs>::default());
    let options = Options { files: Files::intercepted(syncs.clone()), ..Options::default() };
    let logs = DiskStore::open_with(folder.path().join("store"), options).unwrap();
    let server = Served::new(Arc::new(logs), TableOptions::default()).server;
    on_row(&server, "PUT", "", "first");
    for (condition, status) in [("If-None-Match: *", 201), ("Accept: */*", 204)] {
        let before = syncs.0.load(SeqCst);
        let puts = Vec::from_iter(
            (0..PUTS).map(|key| start(&server, &format!("PUT {ROW}{key}"), &[condition], "v")),
        );
        assert!(puts.into_iter().all(|put| Answer::on(put).status == status));
        assert!((1..=PUTS / 4).contains(&(syncs.0.load(SeqCst) - before)), "{condition}");
    }
}
