//! BEGIN, COMMIT and ROLLBACK, and statements that race.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use keyfold_log::MemoryStore;
use keyfold_runtime::{Budget, CancelToken, Share};
use keyfold_store::{LocalStore, Store};
use keyfold_table::ErrorKind::*;
use keyfold_table::TableOptions;

use super::{fails, on_each_store, rows, run, shown};
use crate::harness::PATIENCE;

const TWO_TABLES: &str = "CREATE TABLE a (id int PRIMARY KEY, n int); INSERT INTO a VALUES (1, 0), (2, 0);
                          CREATE TABLE b (id int PRIMARY KEY, n int); INSERT INTO b VALUES (1, 0)";

#[test]
fn a_transaction_reads_one_snapshot_and_its_own_writes() {
    on_each_store(|store| {
        run(store, TWO_TABLES);
        let mut session = store.session();
        session.execute("BEGIN; UPDATE a SET n = 5 WHERE id = 2", ()).unwrap();
        run(store, "BEGIN; UPDATE a SET n = 1 WHERE id = 1; UPDATE b SET n = 1; COMMIT");
        run(store, "CREATE TABLE later (n int); INSERT INTO later VALUES (1)");
        assert_eq!(shown(session.query("SELECT sum(n) FROM b", ())), "[0]");
        assert_eq!(
            shown(session.query("SELECT n FROM a UNION ALL SELECT n FROM later ORDER BY 1", ())),
            "[0] [5]"
        );
        assert_eq!(rows(store, "SELECT sum(n) FROM a"), "[1]");
        assert!(session.in_transaction());
        session.execute("COMMIT", ()).unwrap();
        assert!(!session.in_transaction());
        assert_eq!(rows(store, "SELECT sum(n) FROM a"), "[6]");
    });
}

#[test]
fn the_second_of_two_that_write_a_row_fails_whole() {
    on_each_store(|store| {
        run(store, TWO_TABLES);
        let mut session = store.session();
        for (write, key) in [
            ("UPDATE a SET n = n + 1 WHERE id = 1", 1),
            ("INSERT INTO a VALUES (3, 1)", 3),
            ("DELETE FROM a WHERE id = 2", 2),
        ] {
            session.execute(&format!("BEGIN; UPDATE b SET n = 9; {write}"), ()).unwrap();
            run(store, write);
            let message = format!(
                "nothing was written: another writer changed the row \"{key}\" of the table \"a\" first. Run the \
                 transaction again"
            );
            fails(session.execute("COMMIT", ()), ConditionFailed, &message);
            assert!(!session.in_transaction());
        }
        session.execute("BEGIN; UPDATE b SET n = 9; INSERT INTO a VALUES (4, 4)", ()).unwrap();
        run(store, "DROP TABLE a");
        fails(session.execute("COMMIT", ()), ConditionFailed, "dropped");
        assert_eq!(rows(store, "SELECT n FROM b") + &rows(store, "SHOW TABLES"), r#"[0]["b","table"]"#);
    });
}

#[test]
fn after_an_error_a_transaction_takes_only_its_end() {
    on_each_store(|store| {
        run(store, TWO_TABLES);
        let mut session = store.session();
        for mistake in [
            "SELEC",
            "SELECT 1 / n FROM a",
            "INSERT INTO a VALUES (1, 1)",
            "ROLLBACK TO x",
            "COMMIT AND CHAIN",
        ] {
            session.execute("BEGIN; DELETE FROM b", ()).unwrap();
            session.execute(mistake, ()).unwrap_err();
            fails(session.query("SELECT 1", ()), Invalid, "aborted");
            fails(session.query("COMMIT", ()), Invalid, "rolled back");
        }
        session.execute("BEGIN; DELETE FROM b; ROLLBACK; BEGIN READ ONLY", ()).unwrap();
        fails(session.execute("DELETE FROM b", ()), Invalid, "READ ONLY");
        session.execute("ROLLBACK; BEGIN ISOLATION LEVEL REPEATABLE READ; DELETE FROM b", ()).unwrap();
        drop(session);
        fails(store.execute("DELETE FROM b; BEGIN", ()), Invalid, "open");
        fails(store.session().execute("BEGIN ISOLATION LEVEL SERIALIZABLE", ()), Unsupported, "SERIALIZABLE");
        assert_eq!(rows(store, "SELECT count(*) FROM b"), "[1]");
    });
}

#[test]
fn definitions_work_in_a_transaction_and_outlast_its_rollback() {
    on_each_store(|store| {
        run(store, TWO_TABLES);
        let script = "BEGIN; DELETE FROM a; DROP TABLE a; CREATE TABLE a (x text PRIMARY KEY); INSERT INTO a VALUES ('k');
                      ALTER TABLE a ADD y int; UPDATE a SET y = 1; CREATE INDEX ON a (y); CREATE VIEW v AS SELECT * FROM a;
                      ALTER TABLE b ADD z int; UPDATE b SET z = (SELECT y FROM v); COMMIT";
        run(store, script);
        assert_eq!(rows(store, "SELECT * FROM v, b"), r#"["k",1,1,0,1]"#);
        let mut session = store.session();
        session.execute("BEGIN", ()).unwrap();
        assert!(session.query("CREATE TABLE c (n int)", ()).unwrap().notes()[0].contains("ROLLBACK"));
        session.execute("INSERT INTO c VALUES (1); ROLLBACK", ()).unwrap();
        assert_eq!(rows(store, "SELECT count(*) FROM c"), "[0]");
    });
}

#[test]
fn a_table_past_the_snapshot_joins_it_only_if_nothing_seen_has_changed() {
    let (store, all) = (Store::in_memory(), 0..70);
    all.for_each(|n| {
        _ = run(&store, &format!("CREATE TABLE t{n:02} (n int); INSERT INTO t{n:02} VALUES (0)"))
    });
    let mut session = store.session();
    session.execute("BEGIN; SELECT * FROM t00", ()).unwrap();
    run(&store, "UPDATE t69 SET n = 1");
    assert_eq!(shown(session.query("SELECT n FROM t69", ())), "[1]");
    run(&store, "BEGIN; UPDATE t00 SET n = 2 + (SELECT n FROM t68); UPDATE t68 SET n = 2; COMMIT");
    fails(session.query("SELECT n FROM t68", ()), ConditionFailed, "t00");
}

#[test]
fn statements_that_race_lose_no_update() {
    on_each_store(|store| {
        run(store, TWO_TABLES);
        let count = || {
            for _ in 0..15 {
                assert_eq!(run(store, "UPDATE a SET n = n + 1"), 2);
                run(store, "INSERT INTO b VALUES (7, 1) ON CONFLICT (id) DO UPDATE SET n = b.n + 1");
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(count)));
        assert_eq!(rows(store, "SELECT a.n, b.n FROM a, b WHERE b.id = 7"), "[60,60] [60,60]");
    });
}

#[test]
fn a_long_statement_does_not_lose_to_short_ones_for_ever() {
    on_each_store(|store| {
        let values = Vec::from_iter((3..3000).map(|id| format!("({id}, 0)"))).join(",");
        run(store, &format!("{TWO_TABLES}; INSERT INTO a VALUES {values}"));
        let is_done = AtomicBool::new(false);
        let (changed, short_ones) = std::thread::scope(|scope| {
            let short = scope.spawn(|| {
                let goes_on =
                    std::iter::repeat_with(|| !is_done.load(Ordering::Relaxed)).take_while(|&it| it);
                goes_on.map(|_| run(store, "UPDATE a SET n = n + 1 WHERE id = 1")).sum::<u64>()
            });
            let long = "UPDATE a SET n = n + 1 WHERE n >= (SELECT n FROM b)";
            let changed = CancelToken::new().timeout(PATIENCE).run(|| store.execute(long, ()));
            is_done.store(true, Ordering::Relaxed);
            (changed, short.join().unwrap())
        });
        assert_eq!(changed, Ok(2999));
        assert_eq!(store.query_as("SELECT sum(n) FROM a", ()), Ok(vec![2999 + short_ones]));
    });
}

#[test]
fn pending_writes_count_against_the_budget() {
    let budget = Budget::new(16 << 20);
    let options = TableOptions { budget: budget.clone(), ..TableOptions::default() };
    let store = Store::new(LocalStore::new(Arc::new(MemoryStore::new()), options));
    let (mut session, text) = (store.session(), ["x".repeat(100_000)]);
    session
        .execute("CREATE TABLE t (id int PRIMARY KEY, s text); BEGIN; INSERT INTO t VALUES (0, $1)", &text)
        .unwrap();
    for _ in 0..60 {
        session.execute("UPDATE t SET s = $1", &text).unwrap();
    }
    let mut inserts = (1..100).map(|id| session.execute(&format!("INSERT INTO t VALUES ({id}, $1)"), &text));
    fails(inserts.find(Result::is_err).unwrap(), Limit, "uncommitted writes");
    assert_eq!(budget.used(Share::Queries), 0);
}
