//! PostgreSQL's protocol: any messages, sent in one flight to a server.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use keyfold::net::Limits;
use keyfold::wire::{Reader, varint};
use keyfold::{Server, ServerOptions, Store};

use super::{Target, bytes_of};

const SET_UP: &str = r#"CREATE TABLE t (id integer PRIMARY KEY, name text, price numeric, at timestamptz);
    INSERT INTO t VALUES (1, 'a', 1.5, '2024-01-01'), (2, NULL, NULL, NULL)"#;
const STARTUP: &[u8] = b"\0\x03\0\0user\0u\0options\0-c statement_timeout=9s\0\0";
/// A server that is silent for so long may be in a SUBSCRIBE, which only a cancel ends.
const QUIET: Duration = Duration::from_millis(50);
const MOST_REPLIED: usize = 8 << 20;

const SYNC: &[u8] = b"S";
const EXECUTE: &[u8] = b"E\0\0\0\0\0";
const BIND: &[u8] = b"B\0\0\0\0\0\0\0\0";
/// Each message is a type and a body.
const TALKS: [&[&[u8]]; 12] = [
    &[
        b"QSELECT * FROM t; SELECT n, _key FROM u; SHOW ALL\0",
        b"Q\0",
        b"QSET application_name = 'x'; DISCARD ALL\0",
    ],
    &[
        b"QBEGIN; DELETE FROM t; SAVEPOINT a\0",
        b"QINSERT INTO t VALUES (1), (1)\0",
        b"QROLLBACK TO a; RELEASE a; COMMIT\0",
    ],
    &[b"QCREATE TABLE v (n date); CREATE INDEX i ON t (name); TRUNCATE u; DROP TABLE t\0"],
    &[
        b"QBEGIN; DECLARE c CURSOR FOR SELECT * FROM u; FETCH 1 c\0",
        b"DPc\0",
        b"Ec\0\0\0\0\x01",
        SYNC,
        b"QCLOSE c\0",
    ],
    &[
        b"Ps\0SELECT * FROM t WHERE id >= $1\0\0\0",
        b"DSs\0",
        b"Bp\0s\0\0\0\0\x01\0\0\0\x011\0\x01\0\x01",
        b"DPp\0",
        b"Ep\0\0\0\0\x01",
        b"H",
        b"Ep\0\0\0\0\0",
        b"CPp\0",
        b"CSs\0",
        SYNC,
    ],
    &[b"P\0UPDATE u SET n = n + 1 RETURNING *\0\0\0", BIND, b"DP\0", EXECUTE, BIND, EXECUTE, SYNC],
    &[
        b"QCOPY t FROM STDIN\0",
        b"d3\tc\\n\\x41\t1e3\t\\N\n4\t",
        b"d\t-0.5\t2024-02-29 13:05:00+01\n\\.\n",
        b"c",
    ],
    &[
        b"QCOPY t (id, name) FROM STDIN (FORMAT csv, HEADER match, ESCAPE '\\')\0",
        b"did,name\r\n3,\"a\\\"\n\"\r\n4,\n",
        b"c",
    ],
    &[
        b"P\0COPY t (id, price) FROM STDIN BINARY\0\0\0",
        BIND,
        EXECUTE,
        SYNC,
        b"dPGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0",
        b"d\0\x02\0\0\0\x04\0\0\0\x03\0\0\0\x0a\0\x01\0\0\0\0\0\0\0\x07\xff\xff",
        b"c",
        SYNC,
    ],
    &[
        b"QCOPY u (_key, _value) FROM STDIN\0",
        b"db\t{}\n",
        b"fno\0",
        b"QCOPY t TO STDOUT BINARY; COPY (SELECT * FROM u) TO STDOUT CSV\0",
    ],
    &[
        b"QBEGIN; DECLARE c CURSOR FOR SUBSCRIBE t; FETCH 9 c; COMMIT\0",
        b"QCOPY (SUBSCRIBE SELECT sum(n) FROM u) TO STDOUT\0",
    ],
    &[b"QSELECT relname FROM pg_class WHERE oid > 0\0"],
];
/// The oid of a type, and a binary value of it.
const VALUES: [(u32, &[u8]); 13] = [
    (16, b"\x01"),
    (20, b"\0\0\0\0\0\0\0\x01"),
    (21, b"\0\x01"),
    (25, b"text"),
    (700, b"\x3f\xc0\0\0"),
    (701, b"\x3f\xf8\0\0\0\0\0\0"),
    (1007, b"\0\0\0\x01\0\0\0\0\0\0\0\x17\0\0\0\x02\0\0\0\x01\0\0\0\x04\0\0\0\x01\xff\xff\xff\xff"),
    (1082, b"\0\0\x01\0"),
    (1184, b"\0\0\x01\0\0\0\0\0"),
    (1186, b"\0\0\0\0\0\0\x01\0\0\0\0\x02\0\0\0\x03"),
    (1700, b"\0\x02\0\0\x40\0\0\x02\0\x0c\x0d\x48"),
    (2950, b"sixteen-byte-id-"),
    (3802, b"\x01{\"a\":[1]}"),
];

/// The first byte says whether the server is writable. The start-up message and the others follow, each after its length.
pub(super) const POSTGRES: Target = Target { name: "postgres", check: serve, samples };

fn samples() -> Vec<Vec<u8>> {
    let sample = |writable: u8, startup: &[u8], talk: &[&[u8]]| {
        bytes_of(|out| {
            out.push(writable);
            [startup].iter().chain(talk).for_each(|message| varint::put_bytes(out, message));
        })
    };
    let mut samples =
        Vec::from_iter(TALKS.iter().flat_map(|talk| [0, 1].map(|writable| sample(writable, STARTUP, talk))));
    for (oid, value) in VALUES {
        let sql: &[u8] = if oid == 1007 { b"SELECT id FROM t WHERE id = ANY($1)" } else { b"SELECT $1" };
        let parse = [b"P\0", sql, b"\0\0\x01", &oid.to_be_bytes()].concat();
        let bind = |format| {
            [b"B\0\0\0\x01\0\x01\0\x01", &(value.len() as u32).to_be_bytes()[..], value, &[0, 1, 0, format]]
                .concat()
        };
        // By its third run a statement may have a shortcut.
        samples.push(sample(
            1,
            b"\0\x03\0\0\0",
            &[&parse, &bind(0), EXECUTE, &bind(1), EXECUTE, &bind(1), EXECUTE],
        ));
    }
    let openings: [&[u8]; 3] =
        [b"\x04\xd2\x16\x2f", b"\x04\xd2\x16\x2epid-key-", b"\0\x03\0\x02_pq_.a\0b\0TimeZone\0CET\0\0"];
    samples.extend(openings.map(|opening| sample(0, opening, &[])));
    samples
}

fn sized(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

/// Every message is answered in its turn unless a FATAL error ends the connection, and a read-only server changes nothing.
fn serve(input: &[u8]) {
    let mut reader = Reader::new(input);
    let writable = reader.byte().is_ok_and(|byte| byte % 2 == 1);
    let startup = reader.bytes().unwrap_or(STARTUP);
    let messages =
        std::iter::from_fn(|| reader.bytes().ok()).filter(|message| !matches!(message, [] | [b'X', ..]));
    // These lead out of any state.
    let messages = Vec::from_iter(messages.take(64).chain([&b"f\0"[..], SYNC, b"X"]));

    let store = Store::in_memory();
    store.execute(SET_UP, ()).unwrap();
    store.table("u").unwrap().put("a", r#"{"n":1}"#).unwrap();
    let before = (!writable).then(|| contents(&store));
    let (listen, limits) =
        ("127.0.0.1:0".parse().unwrap(), Limits { drain: Duration::ZERO, ..Limits::default() });
    let options = ServerOptions { listen, pg: Some(listen), writable, limits, ..Default::default() };
    let server = Server::start(store.clone(), options).unwrap();

    // A request for encryption is declined with one byte, and a start-up message follows. A cancel gets no answer.
    let asks_for_secrecy = matches!(startup, [0x04, 0xd2, 0x16, 0x2f | 0x30]);
    let mut sent = [sized(startup), if asks_for_secrecy { sized(STARTUP) } else { Vec::new() }].concat();
    messages.iter().for_each(|message| sent.extend([&message[..1], &sized(&message[1..])].concat()));
    if let Some(reply) = converse(server.pg_address().unwrap(), &sent, asks_for_secrecy.into()) {
        let (answers, rest) = split(&reply);
        assert!(rest.is_empty(), "the reply ends inside a message: {}", reply.escape_ascii());
        answers.iter().for_each(|answer| check_form(answer));
        let is_fatal = |answer: &&[u8]| answer[0] == b'E' && answer[5..].starts_with(b"SFATAL");
        let is_whole = follow(&messages, &answers).is_some();
        let is_cancel = reply.is_empty() && startup.starts_with(b"\x04\xd2\x16\x2e");
        assert!(
            is_whole || is_cancel || answers.last().is_some_and(is_fatal),
            "unanswered: {}",
            reply.escape_ascii()
        );
        assert!(!answers.iter().rev().skip(1).any(is_fatal), "it goes on: {}", reply.escape_ascii());
    }
    drop(server);
    assert_eq!((!writable).then(|| contents(&store)), before);
}

fn contents(store: &Store) -> [Vec<serde_json::Value>; 5] {
    let rows =
        ["SELECT _value, _version FROM t ORDER BY _key", "SELECT _value, _version FROM u ORDER BY _key"];
    ["SHOW TABLES", "SHOW VIEWS", "DESCRIBE t", rows[0], rows[1]].map(|sql| {
        let mut rows = store.query(sql, ()).unwrap();
        std::iter::from_fn(|| rows.next_row().unwrap().map(|row| serde_json::from_slice(row).unwrap()))
            .collect()
    })
}

fn connect(address: SocketAddr) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    // Closed connections would otherwise linger until the machine had no ports left.
    rustix::net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO)).unwrap();
    socket
}

/// All that the server sends after the first `skipped` bytes, unless that is too much to keep.
fn converse(address: SocketAddr, sent: &[u8], skipped: usize) -> Option<Vec<u8>> {
    let (mut socket, mut reply, mut piece) = (connect(address), Vec::new(), [0; 8192]);
    socket.set_read_timeout(Some(QUIET)).unwrap();
    socket.write_all(sent).unwrap();
    while reply.len() < MOST_REPLIED {
        match socket.read(&mut piece) {
            Ok(len @ 1..) => reply.extend_from_slice(&piece[..len]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let answers = split(reply.get(skipped..).unwrap_or_default()).0;
                if let Some(key) = answers.iter().find(|answer| answer[0] == b'K') {
                    let mut other = connect(address);
                    other.write_all(&sized(&[b"\x04\xd2\x16\x2e", &key[5..]].concat())).unwrap();
                    assert_eq!(other.read(&mut piece).unwrap(), 0);
                }
            }
            _ => return Some(reply.split_off(skipped)),
        }
    }
    None
}

/// The whole messages, and what is left.
fn split(mut reply: &[u8]) -> (Vec<&[u8]>, &[u8]) {
    let next = || {
        let len = u32::from_be_bytes(*reply.get(1..)?.first_chunk()?) as usize;
        assert!(len >= 4);
        reply.split_off(..1 + len)
    };
    (std::iter::from_fn(next).collect(), reply)
}

fn check_form(answer: &[u8]) {
    let mut body = &answer[5..];
    let is_good = match answer[0] {
        b'E' | b'N' => {
            let fields = body.strip_suffix(b"\0\0").and_then(|fields| str::from_utf8(fields).ok()).unwrap();
            fields.split('\0').all(|field| field.starts_with(['S', 'V', 'C', 'M', 'P']))
                && !fields.contains("panicked")
        }
        b'D' => {
            for _ in 0..u16::from_be_bytes(body.split_off(..2).unwrap().try_into().unwrap()) {
                let len = i32::from_be_bytes(body.split_off(..4).unwrap().try_into().unwrap());
                body = &body[len.max(0) as usize..];
            }
            body.is_empty()
        }
        kind => b"123CGHIKRSTZcdnstv".contains(&kind),
    };
    assert!(is_good, "{}", answer.escape_ascii());
}

/// Checks that each of `answers` is one that its message may get. `None` if they end before the messages do.
fn follow(messages: &[&[u8]], answers: &[&[u8]]) -> Option<()> {
    let mut sent = messages.iter().map(|message| message[0]);
    let mut answers = answers.iter().filter(|answer| !matches!(answer[0], b'N' | b'S')).peekable();
    answers.find(|answer| answer[0] == b'Z')?;
    let mut is_skipping = false;
    while let Some(kind) = sent.next() {
        // What may come on the way, and what ends the answer.
        let (passing, ending): (&[u8], &[u8]) = match kind {
            b'S' => (b"E", b"Z"),
            _ if is_skipping => continue,
            b'Q' => (b"CDEGHITcd", b"Z"),
            b'P' => (b"", b"1E"),
            b'B' => (b"", b"2E"),
            b'C' => (b"", b"3E"),
            b'D' => (b"t", b"TnE"),
            b'E' => (b"DGHcd", b"CIsE"),
            _ => continue,
        };
        loop {
            let answer =
                answers.next().filter(|answer| !answer[5..].starts_with(b"SFATAL") || answer[0] != b'E')?;
            if ending.contains(&answer[0]) {
                is_skipping = answer[0] == b'E';
                break;
            }
            assert!(passing.contains(&answer[0]), "{} got {}", kind as char, answer.escape_ascii());
            if answer[0] == b'G' {
                let has_syncs = sent
                    .by_ref()
                    .take_while(|kind| b"dHS".contains(kind))
                    .filter(|&kind| kind == b'S')
                    .count()
                    > 0;
                // A COPY passes over Syncs until it fails, and there is no telling when it was cancelled.
                if has_syncs && answers.peek()?.windows(9).any(|word| word == b"cancelled") {
                    return Some(());
                }
            }
        }
    }
    answers.next().is_none().then_some(())
}
