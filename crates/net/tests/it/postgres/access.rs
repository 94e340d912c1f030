//! The read-only default, tokens, TLS, and the server's files.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use keyfold_net::{Limits, Server, ServerOptions};
use keyfold_store::Store;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::client::{Pg, socket};
use super::fixture::Fixture;
use super::messages::*;
use crate::access::{READ, WRITE, certify, with_tokens};
use crate::harness::{eventually, writable};

const WRITES: [&str; 20] = [
    "INSERT INTO t VALUES (3, 'c')",
    "INSERT INTO t VALUES (3, 'c') RETURNING id",
    "INSERT INTO t VALUES (1, 'c') ON CONFLICT (id) DO UPDATE SET name = 'c'",
    "WITH new AS (SELECT 3 AS id) INSERT INTO t (id) SELECT id FROM new",
    "UPDATE t SET name = 'c' RETURNING *",
    "DELETE FROM t",
    "/* SELECT */ DELETE FROM t RETURNING id",
    "EXPLAIN ANALYZE DELETE FROM t",
    "TRUNCATE t",
    "COPY t FROM STDIN",
    "COPY t FROM STDIN (FORMAT binary)",
    "CREATE TABLE u (id integer)",
    "CREATE INDEX j ON t (id, name)",
    "CREATE VIEW w AS SELECT 1",
    "CREATE MATERIALIZED VIEW w AS SELECT id FROM t",
    "ALTER TABLE t ADD COLUMN more text",
    "ALTER TABLE t SET (ttl = '1ms')",
    "DROP INDEX i",
    "DROP VIEW v",
    "DROP TABLE t CASCADE",
];

/// These are refused whoever sends them.
const HIDDEN_WRITES: [&str; 5] = [
    "COPY (DELETE FROM t RETURNING id) TO STDOUT",
    "BEGIN; DECLARE c CURSOR FOR DELETE FROM t RETURNING id",
    "SUBSCRIBE DELETE FROM t RETURNING id",
    "WITH gone AS (DELETE FROM t RETURNING id) SELECT * FROM gone",
    "SELECT * INTO u FROM t",
];

fn assert_cannot_write(fixture: &Fixture, pg: &mut Pg, code: &str) {
    fixture.store.execute("CREATE INDEX i ON t (name); CREATE VIEW v AS SELECT id FROM t", ()).unwrap();
    let mut wrong = Vec::new();
    for sql in WRITES {
        let ways = [query(sql), query(&format!("BEGIN; {sql}")), [&extended(sql, &[]), SYNC].concat()];
        for sent in ways {
            let mut answers = pg.ask(&sent);
            if answers.ends_with("copy in") {
                answers += &pg.ask(&[COPY_DONE, if sent[0] == b'P' { SYNC } else { b"" }].concat());
            }
            if !answers.contains(&format!("ERROR {code}")) || answers.contains("copy in") {
                wrong.push(format!("{sql}: {answers}: {}", pg.complaint(b'M')));
            }
            pg.must("COMMIT");
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    for sql in HIDDEN_WRITES {
        assert!(pg.run(sql).contains("ERROR"), "{sql}");
        pg.must("COMMIT");
    }
    assert_eq!(pg.rows("SELECT * FROM t JOIN v USING (id) ORDER BY id"), "1|a; 2|b");
    assert_eq!(fixture.store.table_names().unwrap(), ["t"]);
}

fn stranger(fixture: &Fixture) -> Pg {
    Pg::over(socket(fixture.server.pg_address().unwrap()))
}

#[test]
fn a_server_is_read_only_unless_told_otherwise() {
    let fixture = Fixture::with(ServerOptions { listen: writable().listen, ..ServerOptions::default() });
    let mut pg = fixture.connect();
    pg.must("SET default_transaction_read_only = off");
    assert_cannot_write(&fixture, &mut pg, "25006");
}

#[test]
fn a_client_can_ask_to_be_kept_from_writing() {
    let fixture = Fixture::new();
    let mut pg = fixture.connect();
    pg.must("SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY");
    assert_cannot_write(&fixture, &mut pg, "25006");
}

#[test]
fn the_password_is_a_token_and_only_one_of_them_writes() {
    let fixture = Fixture::with(with_tokens());
    for wrong in ["", "a-token-of-another-server", &READ[1..]] {
        assert_eq!(stranger(&fixture).log_in(wrong), "password?; FATAL 28P01; end");
    }
    let [mut reader, mut writer] = [READ, WRITE].map(|token| {
        let mut pg = stranger(&fixture);
        assert_eq!(pg.log_in(token), "password?; admitted; key; idle");
        pg
    });
    assert_cannot_write(&fixture, &mut reader, "42501");
    assert_eq!(writer.run("DELETE FROM t"), "DELETE 2; idle");
}

#[test]
fn nothing_is_served_before_the_password() {
    let fixture = Fixture::with(with_tokens());
    for sent in [query("DELETE FROM t"), parse("", "SELECT 1"), b"p\x7f\0\0\0".into(), startup()] {
        let mut pg = stranger(&fixture);
        assert_eq!(pg.ask(&startup()), "password?");
        assert_eq!(pg.ask(&sent), "FATAL 08P01; end");
    }
    assert_eq!(stranger(&fixture).ask(&query("DELETE FROM t")), "FATAL 08P01; end");
    assert_eq!(fixture.server.stats().requests, 0);
}

#[allow(deprecated, reason = "the server uses ring too")]
fn secured(socket: TcpStream, authority: &Path) -> Pg<StreamOwned<ClientConnection, TcpStream>> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(authority).unwrap()).unwrap();
    let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let tls = ClientConnection::new(Arc::new(config), "127.0.0.1".try_into().unwrap()).unwrap();
    Pg::over(StreamOwned::new(tls, socket))
}

fn ask_for_tls(fixture: &Fixture, then: &[u8]) -> (TcpStream, u8) {
    let (mut socket, mut answer) = (socket(fixture.server.pg_address().unwrap()), [0]);
    socket.write_all(&[SSL_REQUEST, then].concat()).unwrap();
    socket.read_exact(&mut answer).unwrap();
    (socket, answer[0])
}

#[test]
fn a_server_with_tls_asks_for_no_password_in_the_clear() {
    let folder = tempfile::tempdir().unwrap();
    let tls = Some(certify(folder.path(), "own", "127.0.0.1"));
    let fixture = Fixture::with(ServerOptions { tls, ..with_tokens() });
    assert_eq!(stranger(&fixture).log_in(WRITE), "FATAL 28000; end");

    let (asked, answer) = ask_for_tls(&fixture, b"");
    assert_eq!(answer, b'S');
    for socket in [asked, socket(fixture.server.pg_address().unwrap())] {
        let mut pg = secured(socket, &folder.path().join("own.pem"));
        assert_eq!(pg.log_in(READ), "password?; admitted; key; idle");
        assert_eq!(pg.rows("SELECT repeat('x', 1000000)"), "1000000 bytes");
    }

    // What came in the clear must not pass for the start of the secure connection.
    let (mut socket, mut rest) = (ask_for_tls(&fixture, &startup()).0, Vec::new());
    let _ = socket.read_to_end(&mut rest);
    assert!(matches!(rest[..], [] | [0x15, ..]), "only TLS's alert may come, not {rest:?}");
}

#[test]
fn a_server_without_tls_says_so_and_goes_on() {
    let fixture = Fixture::new();
    let (socket, answer) = ask_for_tls(&fixture, b"");
    assert_eq!((answer, &*Pg::over(socket).log_in("")), (b'N', "admitted; key; idle"));
}

#[test]
fn an_address_that_others_can_reach_needs_tls_and_tokens() {
    // No machine has this address, so nothing would listen even if the check were gone.
    let pg = "192.0.2.1:0".parse().ok();
    let refusal = |options| Server::start(Store::in_memory(), options).unwrap_err().to_string();
    let bare = refusal(ServerOptions { pg, ..writable() });
    assert!(["a read token", "a write token", "TLS"].iter().all(|need| bare.contains(need)), "{bare}");
    assert!(refusal(ServerOptions { pg, ..with_tokens() }).contains("needs TLS"));
}

#[test]
fn no_statement_reaches_the_servers_files() {
    let folder = tempfile::tempdir().unwrap();
    let [old, new] = ["old.csv", "new.csv"].map(|name| folder.path().join(name).display().to_string());
    std::fs::write(&old, "id,name\n7,secret\n").unwrap();
    let fixture = Fixture::new();
    let mut pg = fixture.connect();
    let cases = [
        (format!("COPY t FROM '{old}' CSV HEADER"), "42501"),
        (format!("COPY t TO '{new}'"), "42501"),
        (format!("COPY (SELECT 1) TO PROGRAM 'touch {new}'"), "42501"),
        (format!("SELECT * FROM '{old}'"), "0A000"),
        (format!("SELECT * FROM pg_class, '{old}'"), "0A000"),
        (format!("INSERT INTO t SELECT * FROM '{old}'"), "0A000"),
        (format!("COPY (SELECT * FROM '{old}') TO STDOUT"), "0A000"),
        (format!("SUBSCRIBE SELECT * FROM '{old}'"), "0A000"),
        (format!("CREATE VIEW v AS SELECT * FROM '{old}'"), "0A000"),
        (format!("SELECT pg_read_file('{old}')"), "42883"),
    ];
    for (sql, code) in cases {
        assert_eq!(pg.run(&sql), format!("ERROR {code}; idle"), "{sql}: {}", pg.complaint(b'M'));
        let described = pg.sync(&[parse("", &sql), describe('S', "")]);
        assert!(!described.contains("name"), "{sql}: {described}");
    }
    assert_eq!((fixture.ids(), Path::new(&new).exists()), (vec![1, 2], false));
}

#[test]
fn connections_are_limited_in_number_and_in_the_time_to_log_in() {
    let limits = Limits { connections: 1, ..Limits::default() };
    let fixture = Fixture::with(ServerOptions { limits, ..writable() });
    let first = fixture.connect();
    assert_eq!(stranger(&fixture).log_in(""), "FATAL 53300; end");
    drop(first);
    eventually(|| stranger(&fixture).log_in("").ends_with("idle"));

    let limits = Limits { admission: Duration::from_millis(50), ..Limits::default() };
    let hasty = Fixture::with(ServerOptions { limits, ..writable() });
    assert_eq!(stranger(&hasty).answers(), "end");
}
