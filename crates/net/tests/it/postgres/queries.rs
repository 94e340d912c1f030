//! The order of messages in simple and extended queries, and how a connection recovers from an error.

use super::client::{Pg, socket};
use super::fixture::{Fixture, MANY};
use super::messages::*;

#[test]
fn a_simple_query_answers_each_statement_up_to_the_first_error() {
    Fixture::new().connect().script(&[
        ("", "empty; idle"),
        (" ; -- nothing", "empty; idle"),
        ("SELECT * FROM t ORDER BY id", "(id int4, name text); 1|a; 2|b; SELECT 2; idle"),
        ("SELECT id FROM t WHERE false;;", "(id int4); SELECT 0; idle"),
        (
            "SELECT ';' AS a; SELECT '' AS b, NULL AS c",
            "(a text); ;; SELECT 1; (b text, c text); |-; SELECT 1; idle",
        ),
        ("SELECT true AS a; SELECT * FROM missing; SELECT 2", "(a bool); t; SELECT 1; ERROR 42P01; idle"),
        ("INSERT INTO t VALUES (3, 'c') RETURNING name", "(name text); c; INSERT 0 1; idle"),
        ("UPDATE t SET name = 'z'; DELETE FROM t WHERE id > 1", "UPDATE 3; DELETE 2; idle"),
        ("DELETE FROM t WHERE false RETURNING id", "(id int4); DELETE 0; idle"),
        (
            "CREATE TABLE u (n integer); TRUNCATE u; DROP TABLE u",
            "CREATE TABLE; TRUNCATE TABLE; NOTICE; DROP TABLE; idle",
        ),
        ("SELECT 'open", "ERROR 42601; idle"),
        ("SELECT $1", "ERROR 42P02; idle"),
        ("SET application_name = 'x'", "SET; application_name=x; idle"),
        ("SHOW application_name", "(application_name text); x; SHOW; idle"),
        ("BEGIN; SET application_name = 'y'; ROLLBACK", "BEGIN; SET; ROLLBACK; idle"),
        ("SET no_such = 1", "ERROR 42704; idle"),
    ]);
}

#[test]
fn an_error_has_its_place_in_characters_of_the_whole_message() {
    let fixture = Fixture::new();
    let mut pg = fixture.connect();
    assert!(pg.run("SELECT 'é';\nSELECT\n  nme FROM t").ends_with("ERROR 42703; idle"));
    assert_eq!(pg.complaint(b'P'), "22");
}

#[test]
fn statements_and_portals_are_made_described_run_and_closed() {
    Fixture::new().connect().exchanges(&[
        (&[], "idle"),
        (
            &[parse("s", "SELECT name FROM t WHERE id = $1"), describe('S', "s")],
            "parsed; takes(int4); (name text); idle",
        ),
        (&[bind("", "s", &["1"]), execute("", 0)], "bound; a; SELECT 1; idle"),
        (
            &[bind("", "s", &["2"]), describe('P', ""), execute("", 0)],
            "bound; (name text); b; SELECT 1; idle",
        ),
        (
            &[bind("p", "s", &["1"]), bind("q", "s", &["2"]), execute("q", 0), execute("p", 0)],
            "bound; bound; b; SELECT 1; a; SELECT 1; idle",
        ),
        (&[execute("p", 0)], "ERROR 34000; idle"),
        (&[bind("p", "s", &["1"]), bind("p", "s", &["1"])], "bound; ERROR 42P03; idle"),
        (&[bind("p", "s", &["1"]), close('P', "p"), describe('P', "p")], "bound; closed; ERROR 34000; idle"),
        (&[bind("", "s", &[])], "ERROR 08P01; idle"),
        (&[parse("s", "SELECT 1")], "ERROR 42P05; idle"),
        (&[close('S', "s"), close('S', "s"), bind("", "s", &["1"])], "closed; closed; ERROR 26000; idle"),
        (&[parse("", "SELECT 1; SELECT 2")], "ERROR 42601; idle"),
        (
            &[parse("", ""), describe('S', ""), bind("", "", &[]), describe('P', ""), execute("", 0)],
            "parsed; takes(); no data; bound; no data; empty; idle",
        ),
        (
            &[parse("w", "DELETE FROM t WHERE id = $1"), describe('S', "w")],
            "parsed; takes(int4); no data; idle",
        ),
        (&[bind("", "w", &["1"]), describe('P', "")], "bound; no data; idle"),
        (&[bind("", "w", &["1"]), describe('P', ""), execute("", 0)], "bound; no data; DELETE 1; idle"),
        (&[bind("", "w", &["2"]), execute("", 0), execute("", 0)], "bound; DELETE 1; ERROR 55000; idle"),
        (
            &[extended("DEALLOCATE w", &[]), describe('S', "w")],
            "parsed; bound; DEALLOCATE; ERROR 26000; idle",
        ),
        (&[extended("SELECT id FROM t", &[])], "parsed; bound; 2; SELECT 1; idle"),
    ]);
}

#[test]
fn after_an_error_everything_is_passed_over_up_to_the_sync() {
    let fixture = Fixture::new();
    let mut pg = fixture.connect();
    let passed_over =
        [extended("DELETE FROM t", &[]), query("DELETE FROM t"), parse("s", "SELECT 1")].concat();
    pg.exchanges(&[
        (&[execute("missing", 0), passed_over.clone()], "ERROR 34000; idle"),
        (&[message(b'P', b"\0SELECT '\xff'\0\0\0"), passed_over], "ERROR 22021; idle"),
        (&[describe('S', "s")], "ERROR 26000; idle"),
        (&[copy_data("stray"), COPY_DONE.into()], "idle"),
    ]);
    assert_eq!(pg.ask(&message(b'Q', b"INSERT INTO t VALUES (3, '\xff')\0")), "ERROR 22021; idle");
    assert_eq!(fixture.ids(), [1, 2]);
}

#[test]
fn a_flush_brings_the_answers_so_far() {
    let fixture = Fixture::new();
    let mut pg = fixture.connect();
    pg.send(&[&extended("SELECT 7", &[]), FLUSH].concat());
    assert_eq!([(); 4].map(|()| pg.next()), ["parsed", "bound", "7", "SELECT 1"]);
    pg.send(&[&execute("missing", 0), FLUSH].concat());
    assert_eq!([pg.next(), pg.sync(&[])], ["ERROR 34000", "idle"]);
}

#[test]
fn a_pipeline_is_answered_in_order_however_it_is_cut() {
    let fixture = Fixture::new();
    let mut pg = fixture.connect();
    for step in [1, 7, usize::MAX] {
        let group = |n: usize| [&extended("SELECT 6 / $1::integer", &[&(n % 4).to_string()]), SYNC].concat();
        Vec::from_iter((0..20).flat_map(group)).chunks(step).for_each(|piece| pg.send(piece));
        for n in 0..20 {
            let wanted =
                6_usize.checked_div(n % 4).map_or("ERROR 22012".into(), |it| format!("{it}; SELECT 1"));
            assert_eq!(pg.answers(), format!("parsed; bound; {wanted}; idle"));
        }
    }
}

#[test]
fn a_portal_gives_as_many_rows_as_are_asked_for() {
    let fixture = Fixture::new().with_many();
    let mut pg = fixture.connect();
    pg.exchanges(&[
        (&[parse("s", "VALUES (1), (2), (3)"), bind("p", "s", &[])], "parsed; bound; idle"),
        (
            &[bind("p", "s", &[]), execute("p", 2), execute("p", 2), execute("p", 2)],
            "bound; 1; 2; suspended; 3; SELECT 1; SELECT 0; idle",
        ),
        (&[bind("p", "s", &[]), execute("p", 1)], "bound; 1; suspended; idle"),
        (&[execute("p", 1)], "ERROR 34000; idle"),
        (
            &[parse("", "INSERT INTO t VALUES (3), (4) RETURNING 0"), bind("", "", &[]), execute("", 1)],
            "parsed; bound; 0; suspended; idle",
        ),
    ]);
    assert_eq!(fixture.ids(), [1, 2, 3, 4]);

    pg.must("BEGIN");
    assert_eq!(
        pg.sync(&[parse("", "SELECT n, pad FROM many ORDER BY n"), bind("p", "", &[])]),
        "parsed; bound; open"
    );
    for start in (0..MANY).step_by(1700) {
        let end = MANY.min(start + 1700);
        let rows = String::from_iter((start..end).map(|n| format!("{n}|{n:0100}; ")));
        let ending = if end < MANY { "suspended".into() } else { format!("SELECT {}", end - start) };
        assert!(pg.sync(&[execute("p", 1700)]) == format!("{rows}{ending}; open"), "from {start}");
    }
}

#[test]
fn a_malformed_message_ends_the_connection_and_its_transaction() {
    let fixture = Fixture::new();
    let cases = [
        message(b'?', b""),
        b"Q\0\0\0\x03".into(),
        message(b'B', b"\0\0\xff\xff"),
        describe('X', ""),
        message(b'p', b"late\0"),
    ];
    for sent in cases {
        let mut pg = fixture.connect();
        pg.must("BEGIN; DELETE FROM t");
        assert_eq!(pg.ask(&sent), "FATAL 08P01; end", "{}", sent.escape_ascii());
    }
    assert_eq!(fixture.ids(), [1, 2]);
    fixture.expect_nothing_held();
}

#[test]
fn a_start_up_message_settles_the_version_and_the_settings() {
    let fixture = Fixture::new();
    let cases: [(&[u8], _); 5] = [
        (b"\0\x03\0\x02user\0ada\0\0", "older version; admitted"),
        (b"\0\x03\0\0_pq_.new\0on\0\0", "older version; admitted"),
        (b"\0\x03\0\0options\0-c application_name=x\0\0", "admitted; application_name=x"),
        (b"\0\x03\0\0no_such\0on\0\0", "FATAL 42704; end"),
        (b"\0\x02\0\0user\0ada\0\0", "FATAL"),
    ];
    for (body, wanted) in cases {
        let answers = Pg::over(socket(fixture.server.pg_address().unwrap())).ask(&sized(body));
        assert!(answers.starts_with(wanted), "{}: {answers}", body.escape_ascii());
    }
}
