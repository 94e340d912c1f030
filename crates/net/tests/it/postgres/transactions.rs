//! Transactions that BEGIN opens, and those that are only statements sent together.

use std::time::Duration;

use keyfold_net::{Limits, ServerOptions};
use keyfold_runtime::Share;

use super::fixture::{Fixture, MANY};
use super::messages::*;
use crate::harness::{eventually, writable};

#[test]
fn the_statements_of_one_query_are_all_or_nothing() {
    let cases: [(_, _, &[i32]); 12] = [
        ("DROP TABLE t; SELEC", "ERROR 42601; idle", &[1, 2]),
        ("DELETE FROM t; COMMIT TRAN", "DELETE 2; COMMIT; idle", &[]),
        (
            "WITH x AS (SELECT 1 AS update) SELECT x.update FROM x",
            "(update int4); 1; SELECT 1; idle",
            &[1, 2],
        ),
        ("INSERT INTO t VALUES (3); INSERT INTO t VALUES (4)", "INSERT 0 1; INSERT 0 1; idle", &[1, 2, 3, 4]),
        ("INSERT INTO t VALUES (3); INSERT INTO t VALUES (3)", "INSERT 0 1; ERROR 23505; idle", &[1, 2]),
        ("TRUNCATE t; SELECT 1 / 0", "TRUNCATE TABLE; ERROR 22012; idle", &[1, 2]),
        ("DELETE FROM t; SELECT count(*) FROM t", "DELETE 2; (count int8); 0; SELECT 1; idle", &[]),
        ("DELETE FROM t; SET no_such = 1", "DELETE 2; ERROR 42704; idle", &[1, 2]),
        ("DELETE FROM t; BEGIN; ROLLBACK", "DELETE 2; BEGIN; ROLLBACK; idle", &[1, 2]),
        ("DELETE FROM t; BEGIN", "DELETE 2; BEGIN; open", &[1, 2]),
        ("DELETE FROM t; SAVEPOINT a", "DELETE 2; ERROR 25P01; idle", &[1, 2]),
        (
            "BEGIN; DELETE FROM t; COMMIT; INSERT INTO t VALUES (3); SELECT 1 / 0",
            "BEGIN; DELETE 2; COMMIT; INSERT 0 1; ERROR 22012; idle",
            &[],
        ),
    ];
    for (sql, answers, ids) in cases {
        let fixture = Fixture::new();
        assert_eq!((&*fixture.connect().run(sql), &*fixture.ids()), (answers, ids), "{sql}");
    }
}

#[test]
fn an_error_undoes_the_settings_that_came_with_it() {
    let fixture = Fixture::new();
    let mut pg = fixture.connect();
    assert_eq!(pg.run("SET statement_timeout = 9000; SELECT 1 / 0"), "SET; ERROR 22012; idle");
    assert_eq!(pg.run("SHOW statement_timeout"), "(statement_timeout text); 0; SHOW; idle");
}

#[test]
fn a_copy_that_waits_for_data_runs_out_of_time() {
    let fixture = Fixture::new();
    let mut pg = fixture.connect();
    pg.must("SET statement_timeout = 1000");
    assert_eq!(pg.run("COPY t FROM STDIN"), "copy in");
    assert_eq!(pg.ask(&copy_data("3\tc\n")), "ERROR 57014; idle");
    assert_eq!(fixture.ids(), [1, 2]);
}

#[test]
fn a_late_error_in_the_last_result_undoes_the_writes_before_it() {
    let fixture = Fixture::new().with_many();
    let late = format!("SELECT pad, 1 / (n - {}) FROM many", MANY - 1);
    let mut pg = fixture.connect();
    assert!(pg.run(&format!("DELETE FROM t; {late}")).ends_with("ERROR 22012; idle"));
    assert_eq!(fixture.ids(), [1, 2]);
    assert!(pg.sync(&[extended("DELETE FROM t", &[]), extended(&late, &[])]).ends_with("ERROR 22012; idle"));
    assert_eq!(fixture.ids(), [1, 2]);
}

#[test]
fn a_write_whose_returning_fails_is_not_stored() {
    let fixture = Fixture::new();
    assert_eq!(fixture.connect().run("DELETE FROM t RETURNING 1 / (id - 2)"), "ERROR 22012; idle");
    assert_eq!(fixture.ids(), [1, 2]);
}

#[test]
fn the_statements_before_one_sync_are_all_or_nothing() {
    let fixture = Fixture::new();
    let (mut pg, insert) = (fixture.connect(), |id| [bind("", "s", &[id]), execute("", 0)].concat());
    pg.exchanges(&[
        (&[parse("s", "INSERT INTO t VALUES ($1)")], "parsed; idle"),
        (&[insert("3"), insert("1"), insert("4")], "bound; INSERT 0 1; bound; ERROR 23505; idle"),
        (&[insert("3"), bind("", "missing", &[])], "bound; INSERT 0 1; ERROR 26000; idle"),
        (&[insert("5"), insert("6")], "bound; INSERT 0 1; bound; INSERT 0 1; idle"),
    ]);
    pg.send(&[&insert("7"), FLUSH].concat());
    assert_eq!([pg.next(), pg.next()], ["bound", "INSERT 0 1"]);
    assert_eq!(fixture.ids(), [1, 2, 5, 6]);
    assert_eq!(pg.sync(&[]), "idle");
    pg.send(&insert("8"));
    assert!(pg.ask(&message(b'X', b"")).ends_with("end"));
    assert_eq!(fixture.ids(), [1, 2, 5, 6, 7]);
}

#[test]
fn a_failed_transaction_takes_only_its_end() {
    let fixture = Fixture::new();
    fixture.connect().script(&[
        ("COMMIT", "WARNING; COMMIT; idle"),
        ("ROLLBACK", "WARNING; ROLLBACK; idle"),
        ("BEGIN; DELETE FROM t", "BEGIN; DELETE 2; open"),
        ("SELECT 1 / 0", "ERROR 22012; failed"),
        ("SELECT 1", "ERROR 25P02; failed"),
        ("BEGIN", "ERROR 25P02; failed"),
        ("SHOW timezone", "ERROR 25P02; failed"),
        ("", "empty; failed"),
        ("COMMIT", "ROLLBACK; idle"),
        ("BEGIN READ ONLY; DELETE FROM t", "BEGIN; ERROR 25006; failed"),
        ("ABORT", "ROLLBACK; idle"),
        ("BEGIN; SET TRANSACTION READ ONLY; DELETE FROM t", "BEGIN; SET; ERROR 25006; failed"),
        ("END", "ROLLBACK; idle"),
        ("BEGIN; DELETE FROM t; COMMIT AND CHAIN", "BEGIN; DELETE 2; ERROR 0A000; failed"),
        ("ROLLBACK", "ROLLBACK; idle"),
        ("BEGIN ISOLATION LEVEL SERIALIZABLE", "ERROR 0A000; idle"),
    ]);
    assert_eq!(fixture.ids(), [1, 2]);
}

#[test]
fn a_transaction_reads_one_snapshot_and_the_later_commit_loses() {
    let fixture = Fixture::new();
    let (mut first, mut second) = (fixture.connect(), fixture.connect());
    first.must("BEGIN; UPDATE t SET name = 'first' WHERE id = 1; INSERT INTO t VALUES (3)");
    assert_eq!(second.rows("SELECT * FROM t ORDER BY id"), "1|a; 2|b");
    second.must("UPDATE t SET name = 'second'");
    assert_eq!(first.rows("SELECT * FROM t ORDER BY id"), "1|first; 2|b; 3|-");
    assert_eq!(first.run("COMMIT"), "ERROR 40001; idle");

    first.send(&[&extended("DELETE FROM t", &[]), FLUSH].concat());
    assert_eq!([(); 3].map(|()| first.next()), ["parsed", "bound", "DELETE 2"]);
    second.must("UPDATE t SET name = 'again' WHERE id = 2");
    assert_eq!(first.sync(&[]), "ERROR 40001; idle");
    assert_eq!(first.rows("SELECT * FROM t ORDER BY id"), "1|second; 2|again");
}

#[test]
fn lone_statements_that_race_lose_no_update() {
    let fixture = Fixture::new();
    fixture.connect().must("CREATE TABLE c (id integer PRIMARY KEY, n integer); INSERT INTO c VALUES (1, 0)");
    let sql = "UPDATE c SET n = n + 1 RETURNING id";
    std::thread::scope(|scope| {
        for sent in [query(sql), query(sql), [&extended(sql, &[]), SYNC].concat()] {
            let mut pg = fixture.connect();
            scope.spawn(move || (0..30).for_each(|_| assert!(pg.ask(&sent).ends_with("UPDATE 1; idle"))));
        }
    });
    assert_eq!(fixture.connect().rows("SELECT n FROM c"), "90");
}

#[test]
fn a_transaction_that_the_server_has_ended_commits_nothing() {
    let limits = Limits { idle_snapshot: Duration::from_millis(500), ..Limits::default() };
    let fixture = Fixture::with(ServerOptions { limits, ..writable() });
    let [mut writing, mut committing] = [(); 2].map(|()| fixture.connect());
    writing.must("BEGIN; DELETE FROM t");
    committing.must("BEGIN; DELETE FROM t");
    eventually(|| fixture.budget.used(Share::Queries) == 0);
    writing.script(&[("INSERT INTO t VALUES (3)", "ERROR 53200; failed"), ("COMMIT", "ROLLBACK; idle")]);
    assert_eq!(committing.run("COMMIT"), "ERROR 53200; idle");
    assert_eq!(fixture.ids(), [1, 2]);
}
