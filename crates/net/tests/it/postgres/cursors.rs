//! DECLARE, FETCH and CLOSE.

use super::fixture::{Fixture, MANY};

#[test]
fn a_cursor_lasts_until_it_is_closed_or_its_transaction_ends() {
    Fixture::new().connect().script(&[
        ("DECLARE c CURSOR FOR SELECT 1", "ERROR 25P01; idle"),
        ("BEGIN; DECLARE c CURSOR FOR SELECT name FROM t ORDER BY id", "BEGIN; DECLARE CURSOR; open"),
        ("FETCH c", "(name text); a; FETCH 1; open"),
        ("FETCH 5 FROM c", "(name text); b; FETCH 1; open"),
        ("FETCH ALL c", "(name text); FETCH 0; open"),
        ("CLOSE c; DECLARE c CURSOR FOR SELECT 1; COMMIT", "CLOSE CURSOR; DECLARE CURSOR; COMMIT; idle"),
        ("FETCH c", "ERROR 34000; idle"),
        ("BEGIN; DECLARE c CURSOR FOR SELECT 1", "BEGIN; DECLARE CURSOR; open"),
        ("DECLARE c CURSOR FOR SELECT 2", "ERROR 42P03; failed"),
        ("FETCH c", "ERROR 25P02; failed"),
        ("ROLLBACK; BEGIN; DECLARE c SCROLL CURSOR FOR SELECT 1", "ROLLBACK; BEGIN; ERROR 0A000; failed"),
    ]);
}

#[test]
fn a_cursor_has_the_rows_that_there_were_when_it_was_declared() {
    let fixture = Fixture::new().with_many();
    let mut pg = fixture.connect();
    pg.must("BEGIN; UPDATE many SET n = -1 WHERE n = 5998; DECLARE c CURSOR FOR SELECT pad, n FROM many ORDER BY _key");
    pg.must("FETCH 10 c; DELETE FROM many WHERE n > 5000");
    fixture.put("many", "later", r#"{"n":0}"#);
    let rest = pg.run("FETCH ALL c");
    assert!(
        rest.ends_with(&format!("|-1; {:0100}|5999; FETCH {}; open", 5999, MANY - 10)),
        "{}",
        &rest[rest.len() - 50..]
    );
    pg.must("ROLLBACK");
    fixture.expect_nothing_held();
}

#[test]
fn a_cursor_shows_no_write_that_was_rolled_back() {
    Fixture::new().connect().script(&[
        ("BEGIN; SAVEPOINT a; INSERT INTO t VALUES (3)", "BEGIN; SAVEPOINT; INSERT 0 1; open"),
        (
            "DECLARE c CURSOR FOR SELECT id FROM t WHERE id = 3; ROLLBACK TO a",
            "DECLARE CURSOR; ROLLBACK; open",
        ),
        ("FETCH c", "ERROR 34000; failed"),
    ]);
}
