//! Materialized views, as tables and beside their sources.

use keyfold_table::{Scan, WatchOptions};

use super::*;

fn shop_with_sums(store: &Store) {
    shop(store);
    run(
        store,
        "INSERT INTO orders VALUES (7, 1, 5), (8, 2, 6);
         CREATE MATERIALIZED VIEW sums AS
           SELECT name, sum(total) FROM orders JOIN customers c ON customer = c.id GROUP BY name",
    );
}

fn watch<'a>(store: &'a Store, view: &str, first_rows: &str) -> Watcher<'a> {
    Watcher::of(store, store.table(view).unwrap().watch(Filter::all()).unwrap(), first_rows)
}

#[test]
fn every_kind_of_read_has_every_commit_before_it() {
    on_each_store(|store| {
        shop_with_sums(store);
        let sums = store.table("sums").unwrap();
        for total in 1..20 {
            run(store, &format!("UPDATE orders SET total = {total} WHERE id = 7"));
            let (row, filter) = (format!(r#"{{"name":"Ada","sum":{total}}}"#), format!("sum = {total}"));
            let scan = Scan::from(
                Filter::all().field(&filter).unwrap().and(Filter::all().field("name = Ada").unwrap()),
            );
            match total % 3 {
                0 => assert_eq!(sums.get(r#"["Ada"]"#).unwrap().unwrap(), row),
                1 => assert_eq!(sums.count(scan).unwrap(), 1),
                _ => assert_eq!(rows(store, "SELECT sum FROM sums WHERE name = 'Ada'"), format!("[{total}]")),
            }
        }
    });
}

#[test]
fn a_view_is_indexed_through_a_replacement_and_cannot_be_written() {
    on_each_store(|store| {
        shop_with_sums(store);
        run(store, "CREATE INDEX by_sum ON sums (SUM); INSERT INTO orders VALUES (9, 1, 4)");
        run(store, "CREATE OR REPLACE MATERIALIZED VIEW sums AS SELECT id, total AS sum FROM orders");
        let sums = store.table("sums").unwrap();
        assert_eq!(sums.indexes().unwrap()[0].definition.fields(), ["sum"]);
        assert_eq!(rows(store, "SELECT id FROM sums WHERE sum = 4"), "[9]");
        fails(store.execute("CREATE INDEX ON sums (total)", ()), ErrorKind::Invalid, "no column");

        let narrower = "CREATE OR REPLACE MATERIALIZED VIEW sums AS SELECT id FROM orders";
        fails(store.execute(narrower, ()), ErrorKind::Invalid, "drop the index");
        fails(store.table("sum").unwrap().get("a"), ErrorKind::NotFound, "orders, sums");

        fails(sums.put("a", "{}"), ErrorKind::Invalid, "is a view");
        fails(store.execute("DELETE FROM sums", ()), ErrorKind::Invalid, "is a view");
        fails(store.execute("ALTER TABLE sums SET (ttl = '1h')", ()), ErrorKind::Invalid, "is a view");
        fails(store.snapshot(&["sums", "orders"]), ErrorKind::Invalid, "is a view");
        fails(store.execute("DROP TABLE orders", ()), ErrorKind::Invalid, "sums");
        assert!(rows(store, "SHOW TABLES").contains(r#"["sums","materialized view"]"#));

        run(store, "DROP MATERIALIZED VIEW sums; CREATE MATERIALIZED VIEW sums AS SELECT 1 AS sum");
        assert!(sums.indexes().unwrap().is_empty());
        run(store, "DROP VIEW sums");
        sums.put("a", "{}").unwrap();
        assert_eq!(sums.count(Scan::all()).unwrap(), 1);
    });
}

#[test]
fn what_a_table_cannot_hold_is_refused() {
    on_each_store(|store| {
        shop_with_sums(store);
        store.open_or_create("empty").unwrap();
        let create = |query| store.execute(&format!("CREATE MATERIALIZED VIEW v AS {query}"), ());
        fails(create("SELECT _key FROM orders"), ErrorKind::Invalid, "rename that column");
        fails(create("SELECT now() - _timestamp AS age FROM orders"), ErrorKind::Unsupported, "interval");
        fails(create("SELECT * FROM empty"), ErrorKind::Invalid, "name the columns");
        fails(
            store.execute("CREATE OR REPLACE VIEW sums AS SELECT 1", ()),
            ErrorKind::Invalid,
            "is materialized",
        );
        fails(store.query("SELECT * FROM v", ()), ErrorKind::NotFound, "no table");
    });
}

#[test]
fn no_commit_shows_a_view_ahead_of_its_source_or_behind_it() {
    on_each_store(|store| {
        shop_with_sums(store);
        let gap =
            "SELECT (SELECT sum(sum) FROM sums) - sum(total) AS gap, max(total) >= 200 AS done FROM orders";
        run(store, &format!("CREATE MATERIALIZED VIEW gaps AS {gap}"));
        let mut watchers = [Watcher::new(store, gap, "[0,false]"), watch(store, "gaps", "[0,false]")];
        std::thread::scope(|threads| {
            let writer = threads.spawn(|| {
                (7..=200).for_each(|total| {
                    _ = run(store, &format!("UPDATE orders SET total = {total} WHERE id = 8"))
                });
            });
            while !writer.is_finished() {
                assert!(rows(store, gap).starts_with("[0,"));
            }
        });
        watchers.iter_mut().for_each(|watcher| assert_eq!(watcher.read(false), "~[0,true]"));
    });
}

#[test]
fn a_transaction_reads_a_view_at_its_snapshot_and_with_its_own_writes() {
    on_each_store(|store| {
        shop_with_sums(store);
        let (mut session, sql) = (store.session(), "SELECT sum FROM sums ORDER BY name");
        session.execute("BEGIN", ()).unwrap();
        assert!(shown(session.query(&format!("EXPLAIN {sql}"), ())).contains("Scan sums"));
        run(store, "UPDATE orders SET total = 1 WHERE id = 8");
        assert_eq!(shown(session.query(sql, ())), "[5] [6]");
        session.execute("INSERT INTO orders VALUES (9, 1, 2)", ()).unwrap();
        assert_eq!((shown(session.query(sql, ())), rows(store, sql)), ("[7] [6]".into(), "[5] [1]".into()));
    });
}

#[test]
fn a_replacement_resets_the_watchers_of_a_view_and_of_those_on_it_and_a_drop_ends_them() {
    on_each_store(|store| {
        shop(store);
        run(
            store,
            "CREATE MATERIALIZED VIEW chosen AS SELECT name FROM customers WHERE id = 1;
             CREATE MATERIALIZED VIEW loud AS SELECT upper(name) FROM chosen",
        );
        let joined = "SELECT id FROM chosen JOIN customers USING (name)";
        let mut all = [
            watch(store, "chosen", r#"["Ada"]"#),
            watch(store, "loud", r#"["ADA"]"#),
            Watcher::new(store, joined, "[1]"),
        ];
        run(store, "CREATE OR REPLACE MATERIALIZED VIEW chosen AS SELECT name FROM customers WHERE id = 2");
        assert_eq!(
            all.each_mut().map(|it| it.read(true)),
            [r#"reset +["Bo"]"#, r#"reset +["BO"]"#, "reset +[2]"]
        );
        run(store, "DROP VIEW chosen CASCADE");
        for mut watcher in all {
            assert_eq!(watcher.events.find_map(Result::err).unwrap().kind(), ErrorKind::Dropped);
        }
    });
}

#[test]
fn a_view_says_that_a_row_cannot_be_evaluated_serves_the_rest_and_recovers() {
    on_each_store(|store| {
        shop(store);
        run(
            store,
            "INSERT INTO orders VALUES (7, 1, 5);
             CREATE MATERIALIZED VIEW shares AS SELECT id, 10 / total AS share FROM orders WHERE 4 / customer > 0;
             CREATE MATERIALIZED VIEW copy AS SELECT * FROM shares",
        );
        let sql = "SELECT * FROM copy ORDER BY id";
        let mut watcher = Watcher::new(store, sql, "[7,2]");
        watcher.expect("INSERT INTO orders VALUES (8, 1, 0)", r#"+[8,{"error":"division by zero"}]"#);
        watcher.expect("INSERT INTO orders VALUES (9, 0, 1)", "");
        assert_eq!(watcher.errors, 1);
        let notes = store.query(sql, ()).unwrap().notes().join("\n");
        assert!(
            notes.contains("leaves out 1 row ") && notes.contains("1 row with an error in a cell"),
            "{notes}"
        );
        assert_eq!(rows(store, sql), r#"[7,2] [8,{"error":"division by zero"}]"#);
        run(store, "UPDATE orders SET total = 1, customer = 1");
        assert!(store.query(sql, ()).unwrap().notes().is_empty());
        assert_eq!(rows(store, sql), "[7,10] [8,10] [9,10]");
    });
}

#[test]
fn a_row_that_ages_out_of_a_view_leaves_the_views_that_are_built_on_it() {
    on_each_store(|store| {
        run(
            store,
            "CREATE TABLE a (at timestamptz); INSERT INTO a VALUES (now());
             CREATE MATERIALIZED VIEW recent AS SELECT at FROM a WHERE at > now() - interval '1 hour';
             CREATE MATERIALIZED VIEW tally AS SELECT count(*) FROM recent",
        );
        watch(store, "tally", "[1]").expect("UPDATE a SET at = now() - interval '3599.7 seconds'", "~[0]");
    });
}

#[test]
fn a_subscriber_resumes_with_only_what_changed_while_it_was_away() {
    on_each_store(|store| {
        shop_with_sums(store);
        let sums = store.table("sums").unwrap();
        let ready = |event| if let Ok(Event::Ready(token)) = event { Some(token) } else { None };
        let resume = sums.watch(Filter::all()).unwrap().find_map(ready);
        run(store, "UPDATE orders SET total = 9 WHERE id = 8");
        let mut events = sums.watch(WatchOptions { resume, ..WatchOptions::default() }).unwrap();
        assert!(matches!(events.recv(), Ok(Event::Update { value, .. }) if cells(&value) == r#"["Bo",9]"#));
        assert!(matches!(events.recv(), Ok(Event::Ready(_))));
    });
}

#[test]
fn an_old_transaction_does_not_turn_the_clock_of_a_view_back() {
    let store = &Store::in_memory();
    let recent =
        "CREATE MATERIALIZED VIEW recent AS SELECT n FROM a WHERE _timestamp > now() - interval '2 seconds'";
    put(store, "a", "1", "5");
    let mut session = store.session();
    session.execute(&format!("BEGIN; {recent}"), ()).unwrap();
    std::thread::sleep(Duration::from_millis(2500));
    assert_eq!(rows(store, "SELECT * FROM recent"), "");
    let writes = || store.table("recent").unwrap().history(r#"["1"]"#).unwrap().len();
    let before = writes();
    session.execute("SELECT * FROM recent", ()).unwrap();
    assert_eq!(writes(), before);
}

#[test]
fn a_view_on_a_view_keeps_its_meaning_when_a_transaction_computes_both() {
    on_each_store(|store| {
        put(store, "a", "1", "10");
        run(
            store,
            "CREATE MATERIALIZED VIEW lower AS SELECT n, n + 1 AS m FROM a;
             CREATE MATERIALIZED VIEW upper AS SELECT m FROM lower WHERE n > '9'",
        );
        let mut session = store.session();
        session.execute("BEGIN; INSERT INTO a (_key, n) VALUES ('2', 20), ('3', 3)", ()).unwrap();
        assert_eq!(shown(session.query("SELECT * FROM upper ORDER BY 1", ())), "[11] [21]");
    });
}

#[test]
fn sixteen_views_can_be_stacked_and_no_more() {
    let store = &Store::in_memory();
    put(store, "v0", "1", "0");
    let stack = |at: i32| {
        store.execute(&format!("CREATE MATERIALIZED VIEW v{at} AS SELECT n + 1 AS n FROM v{}", at - 1), ())
    };
    (1..=16).for_each(|at| _ = stack(at).unwrap());
    fails(stack(17), ErrorKind::Limit, "at most 16");
    put(store, "v0", "1", "100");
    assert_eq!(rows(store, "SELECT n FROM v16"), "[116]");
}

#[test]
fn a_snapshot_of_a_view_is_current() {
    let store = &Store::in_memory();
    shop_with_sums(store);
    run(store, "DELETE FROM orders");
    assert_eq!(store.table("sums").unwrap().snapshot().unwrap().count(&Scan::all()).unwrap(), 0);
}

#[test]
fn a_group_whose_key_is_too_long_for_a_table_is_stored() {
    let store = &Store::in_memory();
    ["a", "b"].into_iter().for_each(|end| put(store, "a", end, &format!(r#""{}{end}""#, "x".repeat(70_000))));
    run(store, "CREATE MATERIALIZED VIEW groups AS SELECT right(n, 1) AS last, count(*) FROM a GROUP BY n");
    run(store, "DELETE FROM a WHERE _key = 'a'");
    assert_eq!(rows(store, "SELECT * FROM groups"), r#"["b",1]"#);
}
