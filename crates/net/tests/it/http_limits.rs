//! HTTP clients and tables in trouble, and what the others notice.

use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use keyfold_disk::DiskStore;
use keyfold_log::{LogStore, MemoryStore, Settings};
use keyfold_net::{Limits, Server, ServerOptions};
use keyfold_runtime::{Budget, Share};
use keyfold_store::{LocalStore, Store};
use keyfold_table::TableOptions;

use crate::harness::{eventually, writable};
use crate::http::{get, request, with_http};
use crate::http_client::{Answer, SQL, open, send, start};
use crate::isolation::troubled;
use crate::served::Served;

const EVENT_SOURCE: &str = "Accept: text/event-stream";

/// A server whose store has a `budget`, and the store.
pub(crate) fn within(budget: &Budget, limits: Limits) -> (Server, Store) {
    let tables = TableOptions { budget: budget.clone(), ..TableOptions::default() };
    let store = Store::new(LocalStore::new(Arc::new(MemoryStore::new()), tables));
    let options = ServerOptions { http: Some(writable().listen), limits, ..writable() };
    (Server::start(store.clone(), options).unwrap(), store)
}

pub(crate) fn impatient() -> Limits {
    Limits { stall: Duration::from_secs(2), ..Limits::default() }
}

fn head(line: &str, len: usize) -> String {
    format!("{line} HTTP/1.1\r\n{SQL}\r\nContent-Length: {len}\r\n\r\n")
}

#[test]
fn a_body_past_its_limit_is_refused_before_it_is_sent() {
    let scene = with_http(writable());
    for (line, limit) in [("PUT /tables/t/rows/k", 64 << 20), ("POST /sql", 16 << 20)] {
        assert_eq!(Answer::on(open(&scene.server, head(line, limit + 1))).status, 413);
    }
    let chunk = format!("100000\r\n{}\r\n", " ".repeat(1 << 20));
    let endless = format!("POST /sql HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n{}", chunk.repeat(17));
    assert_eq!(Answer::on(open(&scene.server, endless)).status, 413);
}

#[test]
fn a_body_that_stalls_or_breaks_off_writes_nothing_and_gives_its_room_back() {
    let budget = Budget::new(256 << 20);
    let (server, store) = within(&budget, impatient());
    let partial = |line, sent: usize| open(&server, head(line, 1 << 20) + &" ".repeat(sent));
    let lines = ["PUT /tables/t/rows/k", "POST /sql"];
    let stalled = lines.map(|line| [10, 500_000].map(|sent| partial(line, sent)));
    drop(lines.map(|line| partial(line, 500_000)));
    for answer in stalled.into_iter().flatten().map(Answer::on) {
        assert!(answer.status == 408 && answer.text().contains(r#""committed":false"#));
    }
    eventually(|| budget.used(Share::Commits) + budget.used(Share::Requests) == 0);
    assert_eq!(store.table_names().unwrap(), [""; 0]);
}

#[test]
fn a_slow_put_holds_up_no_other_large_write() {
    let budget = Budget::new(256 << 20);
    let (server, _) = within(&budget, Limits::default());
    let (line, sent) = ("PUT /tables/t/rows/slow", "x".repeat(1 << 20));
    let chunked = format!("{line} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n100000\r\n{sent}\r\n");
    let slow = [(chunked, "0\r\n\r\n".into()), (head(line, 8 << 20) + &sent, sent.repeat(7))];
    let slow = slow.map(|(first, rest)| (open(&server, first), rest));
    eventually(|| budget.used(Share::Requests) > 2 << 20);
    assert!(budget.used(Share::Commits) == 0 && budget.used(Share::Requests) < 3 << 20);
    for line in ["PUT /tables/t/rows/k", "PUT /tables/u/rows/k"] {
        assert_eq!(send(&server, line, &[], &sent[..400_000]).status, 204);
    }
    for (mut stream, rest) in slow {
        stream.write_all(rest.as_bytes()).unwrap();
        assert_eq!(Answer::on(stream).status, 204);
    }
}

#[test]
fn a_body_may_take_half_of_the_share_for_requests() {
    let (server, _) = within(&Budget::new(40 << 20), Limits::default());
    let line = "PUT /tables/t/rows/k";
    for (len, status) in [(2 << 20, 204), ((2 << 20) + 1, 413)] {
        let value = "x".repeat(len);
        let chunked =
            format!("{line} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n{len:x}\r\n{value}\r\n0\r\n\r\n");
        assert_eq!(Answer::on(open(&server, chunked)).status, status);
        assert_eq!(send(&server, line, &[], value).status, status);
    }
}

#[test]
fn a_body_that_trickles_is_ended() {
    let (server, _) = within(&Budget::new(256 << 20), impatient());
    let mut stream = open(&server, head("PUT /tables/t/rows/k", 64 << 20));
    eventually(|| {
        std::thread::sleep(Duration::from_millis(50));
        stream.write_all(b"x").is_err()
    });
}

#[test]
fn bodies_that_do_not_fit_the_budget_are_refused_and_leave_room_for_reads() {
    let budget = Budget::new(40 << 20);
    let (server, _) = within(&budget, Limits::default());
    let (status, refusal) = send(&server, "POST /sql", &[SQL], " ".repeat(5 << 20)).json();
    assert!(status == 413 && refusal["error"].as_str().unwrap().contains("budget"), "{refusal}");

    let _unfinished = [(); 40].map(|()| open(&server, head("POST /sql", 1 << 20) + &" ".repeat(100_000)));
    eventually(|| budget.used(Share::Requests) > budget.limit(Share::Requests) / 2);
    assert_eq!(send(&server, "PUT /tables/t/rows/k", &[], "v").status, 204);
    assert_eq!(send(&server, "GET /tables/t/rows", &[], "").lines().len(), 1);
}

#[test]
fn a_client_that_does_not_take_a_large_row_is_closed() {
    let budget = Budget::new(1 << 30);
    let (server, store) = within(&budget, impatient());
    store.table("t").unwrap().put("k", vec![b'x'; 32 << 20]).unwrap();
    let mut stream = start(&server, "GET /tables/t/rows/k", &[], "");
    stream.read_exact(&mut [0]).unwrap();
    eventually(|| server.stats().connections == 0 && budget.used(Share::Readers) < 1 << 20);
}

#[test]
fn writes_that_wait_for_a_stopped_process_hold_up_no_other_table_and_end_with_client_or_server() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Arc::new(DiskStore::open(folder.path().join("store")).unwrap());
    let log = open().create("a", &Settings::default()).unwrap();
    let writer = log.writer().unwrap();
    let transaction = writer.begin().unwrap();

    let served = Served::new(open(), TableOptions::default());
    let put =
        |table, condition| start(&served.server, &format!("PUT /tables/{table}/rows/k"), &[condition], "v");
    let conditions = ["If-None-Match: *", "Accept: */*"];
    let waiting = Vec::from_iter(conditions.repeat(100).into_iter().map(|condition| put("a", condition)));
    served.expect_health(503, r#"writes to the table \"a\" are waiting"#);
    assert_eq!(conditions.map(|condition| Answer::on(put("b", condition)).status), [201, 204]);

    drop(waiting);
    eventually(|| served.metric(r#"memory_bytes{share="commits"}"#) == Some(0));
    drop(transaction);
    assert_eq!(Answer::on(put("a", "If-None-Match: *")).status, 201);
    served.expect_health(200, "ok");

    let _transaction = writer.begin().unwrap();
    let held_up = ["If-Match: *", "Accept: */*"].map(|condition| put("a", condition));
    served.expect_health(503, "are waiting");
    served.server.stop();
    for (status, refusal) in held_up.map(|put| Answer::on(put).json()) {
        assert_eq!((status, &refusal["committed"]), (503, &false.into()));
    }
}

#[test]
fn an_event_source_is_told_to_come_back_after_an_outage() {
    let (served, troubles, _store) = troubled(true, |troubles| troubles.is_down.store(true, SeqCst));
    let watch = |path, header| send(&served.server, &format!("GET {path}"), &[header], "");
    let paths = ["/tables/a/watch", "/tables/a/groups?watch", "/sql?q=SELECT+n+FROM+a&watch"];
    for path in paths {
        assert_eq!(watch(path, "Accept: */*").status, 503);
        let answer = watch(path, EVENT_SOURCE);
        assert_eq!((answer.status, answer.header("content-type")), (200, Some("text/event-stream")));
        assert!(answer.text().starts_with("retry: 2000\ndata: {\"event\":\"error\","));
    }
    for (accept, status) in
        [("Accept: application/json, Text/Event-Stream;q=0.9", 200), ("Accept: text/event-stream; q=0", 503)]
    {
        assert_eq!(watch(paths[0], accept).status, status, "{accept}");
    }
    for once in [
        "/healthz",
        "/tables/a/rows/watch",
        "/tables/a/rows",
        "/tables/a/groups?watch=0",
        "/sql?q=SELECT+n+FROM+a",
    ] {
        assert_eq!(watch(once, EVENT_SOURCE).status, 503, "{once}");
    }
    troubles.is_down.store(false, SeqCst);
    paths.into_iter().for_each(|path| assert_eq!(watch(path, EVENT_SOURCE).batch().0.len(), 1));
    assert_eq!(watch("/tables/missing/watch", EVENT_SOURCE).status, 404);
}

#[test]
fn an_event_source_is_told_to_come_back_to_a_server_that_is_full() {
    for limits in [Limits { streams: 1, ..Limits::default() }, Limits { connections: 1, ..Limits::default() }]
    {
        let scene = with_http(ServerOptions { limits, ..writable() });
        let _first = get(&scene, "/tables/t/watch");
        let second = request(&scene, "GET", "/tables/t/watch", &[EVENT_SOURCE]);
        assert!(second.status == 200 && second.text().contains("at its limit of 1"));
    }
}
