//! The protocol's frames alone, and its requests and HTTP's against a server.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use keyfold::net::Limits;
use keyfold::wire::{Reader, varint};
use keyfold::{Query, Scan, Server, ServerOptions, Store};

use super::{Target, bytes_of};

const CREDIT: u8 = 0x02;
const CANCEL: u8 = 0x03;
/// It is answered only when the time that it names is up.
const WAIT_FOR: u8 = 0x1b;
const DONE: u8 = 0x81;
const FAILED: u8 = 0x82;
const READY: u8 = 0x86;

const HELLO: &[u8] = b"\x01keyfold\x01\0";
const SNAPSHOT_5: &[u8] = b"\x28\x02\x01t\x01u\0\0\0\0\0\0\x05";
/// Each is a kind and a body.
const REQUESTS: [&[u8]; 33] = [
    b"\x04\x01\0\x01a\x011\x01b\x012",
    b"\x1e\x01t\x01\x08\0\x01",
    b"\x05\x01",
    b"\x06",
    b"\x07",
    b"\x10\x01ta",
    b"\x11\x01t\x01a\x01z",
    b"\x12\x01t\x01\x01z\0\x02z\x08{\"n\":2}\x02a\0",
    b"\x13\x01t\x01\x04\0\0\0\x01a\0\x01\x01a\0\x01\x01\x05",
    b"\x14\x01t\0\x01\x01n\x04\x010\0\0\0\0",
    b"\x15\x01t\0\0\0\0\0\x80\x80\x40",
    b"\x15\x01t\0\0\0\x01\x01\x01scope---the log's id----\x07\x01\x02\x01",
    b"\x28\x02\x01t\x01u\0\x01\x01a\x01\0\0\0\0\0\x07",
    b"\x28\x01\x01t\x01the log's id----\x07\x01\x02\0\x01\0\0\0\0\0\0sixteen-byte-sum\x06",
    b"\x2a\x05\x10\x01ta",
    b"\x2a\x05\x13\x01t\0\0\0\0\0\0",
    b"\x2b\x05",
    b"\x29\x02\x01t\x01v\0\x01\x01y\0\0\x04\x02y\x021\0\0\0\x04\x02k\x021",
    b"\x29\x01\x01t\0\0\x01\0\0\0\0\0\0sixteen-byte-sum\x03\x02a\0",
    b"\x18\x01ta",
    b"\x19\x01t",
    b"\x1a\x01t",
    b"\x1c\x01u\x01\x01\0\x01\x09\x01\x09",
    b"\x1f\x01u",
    b"\x20\x01t",
    b"\x21\x01t",
    b"\x22\x01t",
    b"\x23\x01t\x01i\x01\x01n",
    b"\x25\x01t",
    b"\x24\x01t\x01i",
    b"\x26\x01t\x00\x01\x09",
    b"\x27\x01v\0\0\0\0\x01\x01n\x03int\0\x01\x011\x01\x01n",
    b"\x1d\x01t",
];
const ANSWERS: [&[u8]; 9] = [
    b"\x80\x02\x80\x80\x80\x08",
    b"\x81\x01\x01v\x07\x09",
    b"\x81\x01\x01r\x01\x01a\x02\x46\x01\x01a\0",
    b"\x81\x03\x01\x63\x01scope---the log's id----\x07\x01\x02\0\x01\x01\0\0\x01\x09",
    b"\x81\x01\x01tthe log's id----\x07\x01\x02",
    b"\x82\x08\x03why",
    b"\x83\x01\x04note",
    b"\x84\x01a\x011\x01b\x012",
    b"\x87\x01scope---the log's id----\x07\x01\x02",
];

fn requests() -> Vec<Vec<u8>> {
    let query = bytes_of(|out| Query::new("n", "count,sum:n").unwrap().limit(5).encode(out));
    let groups = [0x16, 0x17].map(|kind| [&[kind, 1, b't'], &query[..]].concat());
    groups.into_iter().chain(REQUESTS.map(Vec::from)).collect()
}

fn frame(id: u8, message: &[u8]) -> Vec<u8> {
    [&(message.len() as u32 + 1).to_le_bytes()[..], &[message[0], id], &message[1..]].concat()
}

pub(super) const FRAME: Target = Target {
    name: "frame",
    check: keyfold::net::check_frames,
    samples: || {
        let wait = b"\x1b\x01tthe log's id----\x07\x01\x02\x09";
        let messages = [requests(), super::samples_of(ANSWERS), super::samples_of([HELLO, wait])].concat();
        messages.iter().map(|message| frame(1, message).repeat(2)).collect()
    },
};

/// The first byte says whether the server is writable. Requests follow, each after its length.
pub(super) const SERVER: Target = Target {
    name: "server",
    check: serve,
    samples: || {
        let sample = |writable, requests: &[Vec<u8>]| {
            [
                vec![writable],
                bytes_of(|out| requests.iter().for_each(|request| varint::put_bytes(out, request))),
            ]
            .concat()
        };
        let requests = requests();
        requests
            .chunks(4)
            .map(|some| sample(1, some))
            .chain([sample(0, &requests), sample(1, &requests)])
            .collect()
    },
};

fn receive(socket: &mut TcpStream) -> Vec<u8> {
    let mut len = [0; 4];
    socket.read_exact(&mut len).unwrap();
    let mut answer = vec![0; u32::from_le_bytes(len) as usize];
    socket.read_exact(&mut answer).unwrap();
    assert!(answer[..2] != [FAILED, 0], "{}", answer.escape_ascii());
    answer
}

/// Every request ends exactly once, and a read-only server changes nothing.
fn serve(input: &[u8]) {
    let mut reader = Reader::new(input);
    let writable = reader.byte().is_ok_and(|byte| byte % 2 == 1);
    let (store, server) = start(writable);
    let mut socket = connect(server.address());

    // A snapshot can be read only once it has been answered.
    socket.write_all(&[frame(0, HELLO), frame(1, SNAPSHOT_5)].concat()).unwrap();
    let snapshot = std::iter::repeat_with(|| receive(&mut socket)).find(|answer| answer[1] == 1);
    assert_eq!(snapshot.unwrap()[0], DONE);

    let (mut sent, mut open) = (Vec::new(), BTreeSet::new());
    let requests = std::iter::from_fn(|| reader.bytes().ok());
    let requests = requests.filter(|request| !matches!(request, [] | [CREDIT | CANCEL | WAIT_FOR, ..]));
    for (id, request) in (1..64).zip(requests) {
        sent.extend([frame(id, request), frame(id, &[CREDIT, 0x80, 0x80, 0x40])].concat());
        open.insert(id);
    }
    socket.write_all(&sent).unwrap();
    while !open.is_empty() {
        let answer = receive(&mut socket);
        let (kind, id) = (answer[0], answer[1]);
        assert!(open.contains(&id) || id == 0, "{}", answer.escape_ascii());
        match kind {
            DONE | FAILED => _ = open.remove(&id),
            READY => socket.write_all(&frame(id, &[CANCEL])).unwrap(),
            _ => {}
        }
    }
    drop((socket, server));
    if !writable {
        assert_unchanged(&store);
    }
}

/// The first byte says whether the server is writable. The rest is sent as it is.
pub(super) const HTTP: Target = Target {
    name: "http",
    check: serve_http,
    samples: || {
        let request = |(line, header, body): (&str, &str, &str)| {
            format!("{line} HTTP/1.1\r\n{header}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
        };
        let samples = HTTP_REQUESTS.map(request).into_iter();
        samples
            .flat_map(|request| [0, 1].map(|writable| [&[writable], request.as_bytes()].concat()))
            .collect()
    },
};

/// Each is a method and a path, a header and a body.
const HTTP_REQUESTS: [(&str, &str, &str); 15] = [
    ("GET /tables", "Host: localhost", ""),
    ("GET /tables/t/rows/a?meta", r#"If-None-Match: W/"1-0", "2""#, ""),
    ("GET /tables/t/rows?where=n%3E0&order-by=n&limit=1&cursors", "Sec-Fetch-Site: none", ""),
    ("GET /tables/t/groups?by=n&agg=sum:n", "Cookie: a=b; keyfold-0=9999999999.00", ""),
    ("GET /tables/t/watch?prefix=a", "Last-Event-ID: snapshot", ""),
    ("PUT /tables/t/rows/b%FF", "If-None-Match: *", r#"{"n":2}"#),
    ("PUT /tables/u/rows/a", "Expect: 100-continue", "text"),
    ("DELETE /tables/t/rows/a", r#"If-Match: "1-0""#, ""),
    ("GET /sql?q=SELECT+n,$2+FROM+t+WHERE+n=$1&param=1&param=a", "Accept: */*", ""),
    ("GET /sql?q=SELECT+count(*)+FROM+t&watch", "Accept: text/event-stream", ""),
    ("GET /sql?q=DELETE+FROM+t", "Accept: */*", ""),
    ("POST /sql?param=2", "Content-Type: application/sql", "UPDATE t SET n = $1; CREATE TABLE u (n int)"),
    (
        "POST /sql",
        "Content-Type: application/json",
        r#"[{"sql":"DELETE FROM t WHERE n = $1 RETURNING n","params":[1]}]"#,
    ),
    ("POST /ticket?seconds=5", "Authorization: Bearer a-token-for-reading", ""),
    ("OPTIONS /sql", "Origin: https://example.com", ""),
];

/// No request is an error of the server's, and only a writable one is changed, by a method that may write.
fn serve_http(input: &[u8]) {
    let Some((first, sent)) = input.split_first() else { return };
    let (store, server) = start(first % 2 == 1);
    let mut socket = connect(server.http_address().unwrap());
    // These end a head or a body that has been cut short, which the server would otherwise wait for.
    let _ = socket.write_all(&[sent, &b"\r\n".repeat(128)].concat());
    socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    let mut status = [0; 12];
    let _ = socket.read_exact(&mut status);
    assert!(!status.ends_with(b" 500"));
    drop((socket, server));
    let may_write =
        ["PUT ", "POST ", "DELETE "].iter().any(|method| String::from_utf8_lossy(sent).contains(method));
    if first % 2 == 0 || !may_write {
        assert_unchanged(&store);
    }
}

/// A store with one row, and its server.
fn start(writable: bool) -> (Store, Server) {
    let store = Store::in_memory();
    store.table("t").unwrap().put("a", r#"{"n":1}"#).unwrap();
    let (listen, limits) =
        ("127.0.0.1:0".parse().unwrap(), Limits { drain: Duration::ZERO, ..Limits::default() });
    let options = ServerOptions { listen, http: Some(listen), writable, limits, ..Default::default() };
    (store.clone(), Server::start(store, options).unwrap())
}

fn connect(address: SocketAddr) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_nodelay(true).unwrap();
    // Closed connections would otherwise linger until the machine had no ports left.
    rustix::net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO)).unwrap();
    socket
}

fn assert_unchanged(store: &Store) {
    assert_eq!(store.table_names().unwrap(), ["t"]);
    let rows: Vec<_> = store.table("t").unwrap().scan(Scan::all()).unwrap().collect();
    assert_eq!(rows, [Ok(("a".into(), r#"{"n":1}"#.into()))]);
}
