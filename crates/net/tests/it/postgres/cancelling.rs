//! Cancel requests, statement_timeout, and clients that leave.

use std::time::Duration;

use super::fixture::{ENDLESS, Fixture};
use super::messages::*;

#[test]
fn a_cancel_ends_the_statement_and_undoes_its_transaction() {
    let fixture = Fixture::new().with_many();
    let mut pg = fixture.connect();
    let cases = [
        (query(ENDLESS), "ERROR 57014; idle"),
        (query(&format!("INSERT INTO t (id) {ENDLESS}")), "ERROR 57014; idle"),
        (query(&format!("COPY ({ENDLESS}) TO STDOUT")), "ERROR 57014; idle"),
        (query(&format!("DELETE FROM t; {ENDLESS}")), "ERROR 57014; idle"),
        ([&extended(ENDLESS, &[]), &extended("DELETE FROM t", &[]), SYNC].concat(), "ERROR 57014; idle"),
    ];
    for (sent, wanted) in cases {
        fixture.start(&mut pg, &sent);
        pg.cancel();
        let answers = pg.answers();
        assert!(answers.ends_with(wanted), "{answers}");
    }
    pg.must("BEGIN; DELETE FROM t");
    fixture.start(&mut pg, &query(ENDLESS));
    pg.cancel();
    assert_eq!([pg.answers(), pg.run("COMMIT")], ["ERROR 57014; failed", "ROLLBACK; idle"]);
    assert_eq!(fixture.ids(), [1, 2]);
    fixture.expect_nothing_held();
}

#[test]
fn a_cancel_ends_a_result_that_is_being_sent() {
    let fixture = Fixture::new().with_many();
    let mut pg = fixture.connect();
    pg.send(&query("SELECT a.pad FROM many a, many b"));
    assert_eq!(pg.next(), "(pad text)");
    pg.cancel();
    assert!(pg.answers().ends_with("ERROR 57014; idle"));
    fixture.expect_nothing_held();
}

#[test]
fn a_cancel_is_not_lost_among_short_statements() {
    let fixture = Fixture::new();
    let mut pg = fixture.connect();
    for _ in 0..10 {
        fixture.start(&mut pg, &query(&format!("{} SUBSCRIBE t", "SELECT 1;".repeat(200))));
        pg.cancel();
        while pg.next() != "ERROR 57014" {}
        assert_eq!(pg.answers(), "idle");
    }
}

#[test]
fn a_copy_that_is_cancelled_stores_nothing() {
    let fixture = Fixture::new();
    let mut pg = fixture.connect();
    assert_eq!(pg.run("COPY t FROM STDIN"), "copy in");
    pg.cancel();
    assert_eq!(pg.ask(&[&copy_data("3\tc\n"), COPY_DONE].concat()), "ERROR 57014; idle");
    assert_eq!(fixture.ids(), [1, 2]);
}

#[test]
fn a_cancel_that_is_late_or_has_the_wrong_secret_does_nothing() {
    let fixture = Fixture::new();
    let mut pg = fixture.connect();
    pg.cancel();
    assert_eq!(pg.run("DELETE FROM t"), "DELETE 2; idle");
    pg.send(&query("SUBSCRIBE t"));
    assert!([pg.next(), pg.next()][1].starts_with("ready"));
    pg.cancel_with_wrong_secret();
    fixture.connect().must("INSERT INTO t VALUES (3)");
    assert!(pg.next().starts_with("insert"));
}

#[test]
fn statement_timeout_ends_a_statement() {
    let fixture = Fixture::new().with_many();
    fixture.connect().script(&[
        ("SET statement_timeout = 'soon'", "ERROR 22023; idle"),
        ("SET statement_timeout = 20", "SET; idle"),
        (ENDLESS, "ERROR 57014; idle"),
        ("RESET statement_timeout", "SET; idle"),
        ("BEGIN; SET LOCAL statement_timeout = '20ms'", "BEGIN; SET; open"),
        (ENDLESS, "ERROR 57014; failed"),
        ("ROLLBACK; SHOW statement_timeout", "ROLLBACK; (statement_timeout text); 0; SHOW; idle"),
    ]);
    fixture.expect_nothing_held();
}

#[test]
fn the_wait_for_a_sync_is_no_part_of_a_statements_time() {
    let fixture = Fixture::new();
    let mut pg = fixture.connect();
    pg.must("SET statement_timeout = '3s'");
    pg.send(&[&extended("DELETE FROM t", &[]), FLUSH].concat());
    assert_eq!([(); 3].map(|()| pg.next()), ["parsed", "bound", "DELETE 2"]);
    std::thread::sleep(Duration::from_secs(3));
    assert_eq!((&*pg.sync(&[]), fixture.ids()), ("idle", vec![]));
}

#[test]
fn a_statement_ends_when_its_client_leaves() {
    let fixture = Fixture::new().with_many();
    let mut pg = fixture.connect();
    pg.must("BEGIN; DELETE FROM t");
    fixture.start(&mut pg, &query(ENDLESS));
    drop(pg);
    fixture.expect_nothing_held();
    assert_eq!(fixture.ids(), [1, 2]);
}
