//! Live queries. Many of these are faults that users of other incremental systems have met.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use keyfold_runtime::{Budget, CancelToken, Share};
use keyfold_table::{Event, Subscription};

use super::*;

const PATIENCE: Duration = Duration::from_secs(60);

/// A subscription, and the rows that its events have given.
struct Watcher<'a> {
    store: &'a Store,
    events: Subscription,
    /// The cells of each row as a JSON array, by its key.
    rows: BTreeMap<String, String>,
    errors: u64,
}

fn cells(row: &[u8]) -> String {
    let members = keyfold_rows::members(row).unwrap();
    format!("[{}]", Vec::from_iter(members.iter().map(|(_, cell)| cell.value().to_string())).join(","))
}

impl<'a> Watcher<'a> {
    #[track_caller]
    fn new(store: &'a Store, sql: &str, first_rows: &str) -> Self {
        let mut watcher =
            Self { store, events: store.watch(sql, ()).unwrap(), rows: BTreeMap::new(), errors: 0 };
        assert_eq!(watcher.read(true).replace('+', ""), first_rows);
        watcher
    }

    /// The events up to the next commit that changes something: `+` inserts, `~` updates and `-` removes.
    #[track_caller]
    fn read(&mut self, is_snapshot: bool) -> String {
        let (mut seen, name) = (Vec::new(), |key: &[u8]| String::from_utf8(key.into()).unwrap());
        loop {
            match self.events.recv_timeout(PATIENCE).unwrap().expect("a commit should have come") {
                Event::Insert { key, value } => {
                    assert_eq!(self.rows.insert(name(&key), cells(&value)), None);
                    seen.push(format!("+{}", cells(&value)));
                }
                Event::Update { key, old, value } => {
                    assert_eq!(self.rows.insert(name(&key), cells(&value)), old.as_deref().map(cells));
                    seen.push(format!("~{}", cells(&value)));
                }
                Event::Remove { key, .. } => {
                    seen.push(format!("-{}", self.rows.remove(&name(&key)).unwrap()))
                }
                Event::Reset => {
                    self.rows.clear();
                    seen.push("reset".into());
                }
                Event::Commit(token) if seen.is_empty() && token.errors() == self.errors => {}
                Event::Ready(token) | Event::Commit(token) => {
                    self.errors = token.errors();
                    if !is_snapshot {
                        seen.sort();
                    }
                    return seen.join(" ");
                }
            }
        }
    }

    /// Runs `sql`, which must be what the next commit comes of.
    #[track_caller]
    fn expect(&mut self, sql: &str, events: &str) {
        run(self.store, sql);
        assert_eq!(self.read(false), events, "after {sql}");
    }
}

fn shop(store: &Store) {
    run(
        store,
        "CREATE TABLE customers (id integer PRIMARY KEY, name text);
         CREATE TABLE orders (id integer PRIMARY KEY, customer integer, total numeric);
         INSERT INTO customers VALUES (1, 'Ada'), (2, 'Bo')",
    );
}

/// Undeclared tables `a`, `b` and `c`, each of whose rows has a field `n`.
fn put(store: &Store, table: &str, key: &str, n: &str) {
    store.table(table).unwrap().put(key, format!(r#"{{"n":{n}}}"#)).unwrap();
}

#[test]
fn nulls_do_not_join_and_equal_numbers_do() {
    on_each_store(|store| {
        ["a", "b"].into_iter().for_each(|table| put(store, table, "1", "null"));
        put(store, "a", "2", "10");
        let mut joined = Watcher::new(store, "SELECT a._key AS l, b._key AS r FROM a JOIN b USING (n)", "");
        put(store, "b", "3", "10.0");
        assert_eq!(joined.read(false), r#"+["2","3"]"#);
    });
}

#[test]
fn a_row_follows_its_join_field_into_and_out_of_an_inner_join() {
    on_each_store(|store| {
        shop(store);
        run(store, "INSERT INTO orders VALUES (7, NULL, 5)");
        let mut joined =
            Watcher::new(store, "SELECT o.id, name FROM orders o JOIN customers c ON customer = c.id", "");
        joined.expect("UPDATE orders SET customer = 1", r#"+[7,"Ada"]"#);
        joined.expect("UPDATE orders SET customer = NULL", r#"-[7,"Ada"]"#);
        joined.expect("UPDATE orders SET customer = 2", r#"+[7,"Bo"]"#);
        joined.expect("UPDATE orders SET customer = 99", r#"-[7,"Bo"]"#);
    });
}

#[test]
fn a_left_join_keeps_a_row_under_one_key_until_it_is_deleted() {
    on_each_store(|store| {
        shop(store);
        run(store, "INSERT INTO orders VALUES (7, 1, 5)");
        let sql = "SELECT o.id, name FROM orders o LEFT JOIN customers c ON customer = c.id";
        let mut joined = Watcher::new(store, sql, r#"[7,"Ada"]"#);
        assert!(joined.rows.contains_key(r#"["7"]"#));
        joined.expect("UPDATE orders SET customer = 2", r#"~[7,"Bo"]"#);
        joined.expect("UPDATE customers SET name = 'Cy'", r#"~[7,"Cy"]"#);
        joined.expect("UPDATE orders SET customer = NULL", "~[7,null]");
        joined.expect("DELETE FROM orders", "-[7,null]");
    });
}

#[test]
fn outer_joins_pad_only_what_has_no_match() {
    on_each_store(|store| {
        ["a", "b", "c"]
            .into_iter()
            .for_each(|table| _ = run(store, &format!("CREATE TABLE {table} (n integer)")));
        let mut full = Watcher::new(store, "SELECT a.n AS l, b.n AS r FROM a FULL JOIN b ON a.n = b.n", "");
        full.expect("INSERT INTO b VALUES (1)", "+[null,1]");
        full.expect("DELETE FROM b", "-[null,1]");
        full.expect("INSERT INTO a VALUES (1)", "+[1,null]");

        run(store, "CREATE INDEX ON c (n)");
        let sql = "SELECT a.n, c._key IS NULL FROM a LEFT JOIN b ON a.n = b.n LEFT JOIN c ON b.n = c.n";
        let mut chain = Watcher::new(store, sql, "[1,true]");
        chain.expect("INSERT INTO c VALUES (NULL); INSERT INTO a VALUES (2)", "+[2,true]");
    });
}

#[test]
fn an_update_ends_a_match_in_a_self_join() {
    on_each_store(|store| {
        shop(store);
        run(store, "INSERT INTO orders VALUES (7, 1, 5), (8, 1, 6)");
        let sql = "SELECT l.id AS l, r.id AS r FROM orders l JOIN orders r ON l.customer = r.customer AND l.id < r.id";
        Watcher::new(store, sql, "[7,8]").expect("UPDATE orders SET customer = 2 WHERE id = 8", "-[7,8]");
    });
}

#[test]
fn a_transaction_on_both_sides_of_a_join_is_one_commit() {
    on_each_store(|store| {
        shop(store);
        run(store, "INSERT INTO orders VALUES (7, 1, 5), (8, 2, 6)");
        let sql = "SELECT o.id, name FROM orders o JOIN customers c ON customer = c.id ORDER BY 1 DESC";
        Watcher::new(store, sql, r#"[8,"Bo"] [7,"Ada"]"#).expect(
            "BEGIN; DELETE FROM orders WHERE id = 7; INSERT INTO orders VALUES (9, 3, 1), (10, 2, 1);
             DELETE FROM customers WHERE id = 2; INSERT INTO customers VALUES (3, 'Cy'); COMMIT",
            r#"+[9,"Cy"] -[7,"Ada"] -[8,"Bo"]"#,
        );
    });
}

#[test]
fn transfers_never_change_a_live_total_of_two_tables() {
    on_each_store(|store| {
        run(
            store,
            "CREATE TABLE a (n integer); CREATE TABLE b (n integer); INSERT INTO a VALUES (300); INSERT INTO b VALUES (0)",
        );
        let transfer = "BEGIN; UPDATE a SET n = n - 1; UPDATE b SET n = n + 1; COMMIT";
        std::thread::scope(|threads| {
            threads.spawn(|| (0..300).for_each(|_| _ = run(store, transfer)));
            // Each starts while the transfers go on.
            for least in [50, 100, 200, 300] {
                let sql = format!("SELECT a.n + b.n, b.n >= {least} FROM a, b");
                for event in store.watch(&sql, ()).unwrap() {
                    if let Event::Insert { value, .. } | Event::Update { value, .. } = event.unwrap() {
                        match &*cells(&value) {
                            "[300,true]" => break,
                            cells => assert_eq!(cells, "[300,false]"),
                        }
                    }
                }
            }
        });
    });
}

#[test]
fn equal_rows_are_counted_one_by_one() {
    on_each_store(|store| {
        put(store, "a", "1", "5");
        ["1", "2"].into_iter().for_each(|key| put(store, "b", key, "5"));
        let mut joined = Watcher::new(store, "SELECT n FROM a JOIN b USING (n)", "[5] [5]");
        joined.expect("DELETE FROM b WHERE _key = '2'", "-[5]");

        ["2", "3", "4"].into_iter().for_each(|key| put(store, "a", key, "6"));
        let mut waiting =
            Watcher::new(store, "SELECT n FROM a WHERE EXISTS (SELECT 1 FROM b WHERE b.n = a.n)", "[5]");
        ["3", "4"].into_iter().for_each(|key| put(store, "b", key, "6"));
        assert_eq!(waiting.read(false), "+[6] +[6] +[6]");
        waiting.expect("DELETE FROM b WHERE _key < '4'", "-[5]");
    });
}

#[test]
fn a_group_leaves_with_its_last_row_and_an_ungrouped_result_stays() {
    on_each_store(|store| {
        shop(store);
        run(store, "INSERT INTO orders VALUES (7, 1, 5), (8, 1, 6)");
        let mut groups =
            Watcher::new(store, "SELECT customer, count(*), max(total) FROM orders GROUP BY 1", "[1,2,6]");
        groups.expect("DELETE FROM orders WHERE id = 8", "~[1,1,5]");
        let mut all = Watcher::new(store, "SELECT count(*), sum(total) FROM orders", "[1,5]");
        groups.expect("DELETE FROM orders", "-[1,1,5]");
        assert_eq!(all.read(false), "~[0,null]");
        groups.expect("INSERT INTO orders VALUES (9, 1, 2)", "+[1,1,2]");
    });
}

#[test]
fn having_and_distinct_follow_their_groups() {
    on_each_store(|store| {
        run(store, "CREATE TABLE a (n integer)");
        let mut positive = Watcher::new(store, "SELECT sum(n) FROM a HAVING sum(n) > 0", "");
        positive.expect("INSERT INTO a VALUES (-5); INSERT INTO a VALUES (6)", "+[1]");
        positive.expect("INSERT INTO a VALUES (-2); INSERT INTO a VALUES (-1)", "-[1]");
        run(store, "CREATE TABLE b (n integer); INSERT INTO b VALUES (10), (20), (30)");
        Watcher::new(store, "SELECT count(DISTINCT n) FROM b", "[3]")
            .expect("INSERT INTO b VALUES (10), (40)", "~[4]");
    });
}

#[test]
fn each_row_is_on_exactly_one_page() {
    on_each_store(|store| {
        ["a", "b", "c", "d", "e", "f"]
            .into_iter()
            .zip(["1", "2", "3", "3", "3", "4"])
            .for_each(|(key, n)| put(store, "a", key, n));
        let page = |offset| format!("SELECT _key FROM a ORDER BY n LIMIT 3 OFFSET {offset}");
        let mut first = Watcher::new(store, &page(0), r#"["a"] ["b"] ["c"]"#);
        let mut second = Watcher::new(store, &page(3), r#"["d"] ["e"] ["f"]"#);
        first.expect("DELETE FROM a WHERE n = 1", r#"+["d"] -["a"]"#);
        assert_eq!(second.read(false), r#"-["d"]"#);
    });
}

#[test]
fn the_hour_that_a_zone_repeats_is_two_buckets() {
    on_each_store(|store| {
        run(store, "CREATE TABLE a (at timestamptz); INSERT INTO a VALUES ('2026-11-01 01:30-04'), (NULL)");
        let sql = "SELECT date_trunc('hour', at, 'America/New_York'), count(*) FROM a GROUP BY 1 ORDER BY 1";
        Watcher::new(store, sql, r#"["2026-11-01T05:00:0000:00",1] [null,1]"#)
            .expect("INSERT INTO a VALUES ('2026-11-01 01:30-05')", r#"+["2026-11-01T06:00:00+00:00",1]"#);
    });
}

#[test]
fn rows_enter_and_leave_a_window_on_the_clock_with_no_write() {
    on_each_store(|store| {
        run(store, "CREATE TABLE a (n integer, at timestamptz)");
        run(
            store,
            "CREATE VIEW recent AS SELECT n FROM a WHERE at BETWEEN now() - interval '1 hour' AND now()",
        );
        let mut count = Watcher::new(store, "SELECT count(*) FROM recent", "[0]");
        count.expect(
            "INSERT INTO a VALUES (1, now() + interval '0.3 seconds'), (2, NULL), (3, '2001-01-01')",
            "~[1]",
        );
        count.expect("UPDATE a SET at = now() - interval '3599.7 seconds' WHERE n = 1", "~[0]");
    });
}

#[test]
fn a_write_that_changes_no_value_renews_its_version_and_timestamp() {
    on_each_store(|store| {
        put(store, "a", "1", "5");
        let sql = "SELECT _version FROM a WHERE _timestamp < now() - interval '0.2 seconds'";
        let mut silent = store.watch(sql, ()).unwrap();
        let mut wait_for = |wanted: &str| {
            let mut events = std::iter::from_fn(|| silent.recv_timeout(PATIENCE).unwrap());
            events.any(|event| matches!(event, Event::Insert { value, .. } | Event::Update { value, .. } if cells(&value) == wanted))
        };
        assert!(wait_for("[0]"));
        put(store, "a", "1", "5");
        assert!(wait_for("[1]"));
    });
}

#[test]
fn a_column_of_the_clock_moves_by_itself() {
    let store = &Store::in_memory();
    put(store, "a", "1", "5");
    let mut ages = store.watch("SELECT now() - _timestamp AS age FROM a", ()).unwrap();
    assert!(ages.any(|event| matches!(event.unwrap(), Event::Update { .. })));
}

#[test]
fn an_expired_row_leaves_a_join() {
    on_each_store(|store| {
        shop(store);
        run(store, "CREATE TABLE online (id integer PRIMARY KEY) WITH (ttl = '1h')");
        let mut names = Watcher::new(store, "SELECT name FROM customers JOIN online USING (id)", "");
        names.expect("INSERT INTO online VALUES (2)", r#"+["Bo"]"#);
        names.expect("ALTER TABLE online SET (ttl = '1s')", r#"-["Bo"]"#);
    });
}

#[test]
fn a_view_is_never_ahead_of_its_own_source() {
    on_each_store(|store| {
        shop(store);
        run(store, "CREATE VIEW sums AS SELECT customer, sum(total) FROM orders GROUP BY 1");
        let sql = "SELECT (SELECT sum(sum) FROM sums) - sum(total), count(*) FROM orders";
        let mut gap = Watcher::new(store, sql, "[null,0]");
        gap.expect("INSERT INTO orders VALUES (7, 1, 5), (8, 2, 6)", "~[0,2]");
        gap.expect("DELETE FROM orders WHERE id = 7", "~[0,1]");
    });
}

#[test]
fn an_index_whose_name_is_reused_leaves_a_running_query_right() {
    on_each_store(|store| {
        shop(store);
        run(store, "CREATE INDEX i ON orders (customer); INSERT INTO orders VALUES (7, 1, 2)");
        Watcher::new(store, "SELECT id FROM orders WHERE customer = 1", "[7]").expect(
            "DROP INDEX i; CREATE INDEX i ON orders (total); INSERT INTO orders VALUES (8, 2, 1), (9, 1, 3)",
            "+[9]",
        );
    });
}

#[test]
fn a_row_that_cannot_be_evaluated_spoils_only_itself_until_it_is_mended() {
    on_each_store(|store| {
        shop(store);
        run(store, "INSERT INTO orders VALUES (7, 1, 5)");
        let mut shares = Watcher::new(store, "SELECT id, 10 / total FROM orders", "[7,2]");
        let mut large = Watcher::new(store, "SELECT id FROM orders WHERE 10 / total > 1", "[7]");
        let mut total = Watcher::new(store, "SELECT sum(10 / total), count(*) FROM orders", "[2,1]");
        shares.expect("INSERT INTO orders VALUES (8, 1, 0)", r#"+[8,{"error":"division by zero"}]"#);
        assert_eq!((large.read(false).as_str(), large.errors), ("", 1));
        assert_eq!(total.read(false), r#"~[{"error":"division by zero"},2]"#);
        shares.expect("UPDATE orders SET total = 2 WHERE id = 8", "~[8,5]");
        assert_eq!((large.read(false).as_str(), large.errors), ("+[8]", 0));
        assert_eq!(total.read(false), "~[7,2]");
    });
}

#[test]
fn a_scalar_subquery_with_two_rows_is_an_error_of_its_cell() {
    on_each_store(|store| {
        shop(store);
        let sql = "SELECT (SELECT total FROM orders WHERE customer = c.id) FROM customers c WHERE id = 1";
        let mut totals = Watcher::new(store, sql, "[null]");
        totals.expect("INSERT INTO orders VALUES (7, 1, 5)", "~[5]");
        let failure = r#"~[{"error":"a subquery that is used as a value gave more than one row"}]"#;
        totals.expect("INSERT INTO orders VALUES (8, 1, 6)", failure);
        totals.expect("DELETE FROM orders WHERE id = 7", "~[6]");
    });
}

#[test]
fn replacing_a_view_resets_its_watchers_and_dropping_a_table_ends_them() {
    on_each_store(|store| {
        shop(store);
        run(store, "CREATE VIEW chosen AS SELECT name FROM customers WHERE id = 1");
        let mut chosen = Watcher::new(store, "SELECT * FROM chosen", r#"["Ada"]"#);
        run(store, "CREATE OR REPLACE VIEW chosen AS SELECT name FROM customers WHERE id = 2");
        assert_eq!(chosen.read(true), r#"reset +["Bo"]"#);
        run(store, "DROP VIEW chosen");
        assert_eq!(chosen.events.find_map(Result::err).unwrap().kind(), ErrorKind::Dropped);

        let mut joined = store.watch("SELECT name FROM orders JOIN customers USING (id)", ()).unwrap();
        run(store, "DROP TABLE orders; CREATE TABLE orders (id text)");
        assert_eq!(joined.find_map(Result::err).unwrap().kind(), ErrorKind::Dropped);
    });
}

#[test]
fn rows_with_binary_keys_and_long_cells_stay_apart_and_in_order() {
    on_each_store(|store| {
        let (table, long) = (store.table("a").unwrap(), "x".repeat(70_000));
        for (key, end) in [(255, "b"), (254, "c"), (253, "a")] {
            table.put([key], format!(r#"{{"s":"{long}{end}"}}"#)).unwrap();
        }
        let mut top =
            Watcher::new(store, "SELECT right(s, 1) FROM a ORDER BY s DESC LIMIT 2", r#"["c"] ["b"]"#);
        assert!(top.rows.contains_key(r#"[{"base64":"/w=="}]"#), "{:?}", top.rows);
        table.delete([254]).unwrap();
        assert_eq!(top.read(false), r#"+["a"] -["c"]"#);
    });
}

#[test]
fn only_one_query_on_tables_can_be_watched() {
    on_each_store(|store| {
        shop(store);
        store.open_or_create("empty").unwrap();
        fails(store.watch("DELETE FROM customers", ()), ErrorKind::Invalid, "only a query");
        fails(store.watch("SELECT 1; SELECT 2", ()), ErrorKind::Invalid, "one statement");
        fails(store.watch("SELECT * FROM 'a.csv'", ()), ErrorKind::Unsupported, "live");
        fails(store.watch("SELECT * FROM empty", ()), ErrorKind::Invalid, "name the columns");
        fails(store.watch("SELECT nam FROM customers", ()), ErrorKind::Invalid, "name");
        assert_eq!(rows(store, "SELECT count(*) FROM customers"), "[2]");
    });
}

fn with_budget(bytes: usize) -> (Store, Budget) {
    let (budget, logs) = (Budget::new(bytes), Arc::new(keyfold_log::MemoryStore::new()));
    (
        Store::new(LocalStore::new(logs, TableOptions { budget: budget.clone(), ..TableOptions::default() })),
        budget,
    )
}

fn wait_until(is_done: impl Fn() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < PATIENCE);
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn a_row_with_many_partners_changes_within_the_budget() {
    let (store, budget) = with_budget(2 << 20);
    let mut batch = keyfold_log::Batch::new();
    (0..40_000).for_each(|key| _ = batch.put(key.to_string(), r#"{"n":1}"#));
    store.table("a").unwrap().write(&batch).unwrap();
    store.table("b").unwrap().put("1", r#"{"n":1,"name":"Ada"}"#).unwrap();
    let mut events = store.watch("SELECT a._key, name FROM a JOIN b USING (n)", ()).unwrap();
    let mut count = |is_wanted: fn(&Event) -> bool| {
        let batch = events.by_ref().map(Result::unwrap).skip_while(|event| !is_wanted(event));
        batch.take_while(is_wanted).inspect(|_| assert!(!budget.is_exceeded(Share::Queries))).count()
    };
    assert_eq!(count(|event| matches!(event, Event::Insert { .. })), 40_000);
    run(&store, "UPDATE b SET name = 'Bo'");
    assert_eq!(count(|event| matches!(event, Event::Update { .. })), 40_000);
}

#[test]
fn identical_queries_share_their_state_and_the_last_to_leave_frees_it() {
    let (store, budget) = with_budget(64 << 20);
    shop(&store);
    let watch = |id: i32| store.watch("SELECT name FROM customers WHERE id = $1", (id,)).unwrap();
    let mut all = vec![watch(1)];
    let used = budget.used(Share::Queries);
    all.extend((0..20).map(|_| watch(1)));
    assert!(used > 0 && budget.used(Share::Queries) == used);
    assert!(matches!(watch(2).recv(), Ok(Event::Insert { value, .. }) if value == r#"{"name":"Bo"}"#));
    drop(all);
    wait_until(|| budget.used(Share::Queries) == 0);
}

#[test]
fn a_query_stops_when_its_only_caller_gives_up() {
    let (store, budget) = with_budget(64 << 20);
    let numbers = Vec::from_iter((0..500).map(|n| format!("({n})"))).join(",");
    let sql = format!(
        "WITH t(n) AS (VALUES {numbers}) SELECT count(*) FROM t a, t b, t c, t d WHERE a.n + b.n + c.n <> d.n"
    );
    let patience = CancelToken::new().timeout(Duration::from_millis(500));
    assert_eq!(patience.run(|| store.watch(&sql, ())).unwrap_err().kind(), ErrorKind::TimedOut);
    wait_until(|| budget.used(Share::Queries) == 0);
}

#[test]
fn queries_that_differ_in_a_parameter_keep_one_copy_of_the_table_that_they_join_to() {
    let (store, budget) = with_budget(256 << 20);
    shop(&store);
    let many = Vec::from_iter((3..5000).map(|id| format!("({id}, 'customer {id}')"))).join(",");
    run(&store, &format!("INSERT INTO customers VALUES {many}"));
    let sql = "SELECT count(*), max(name) FROM orders JOIN customers c ON customer = c.id WHERE total = $1 AND 5 / customer > 0";
    let watch = |total: i32| {
        let mut watcher = Watcher {
            store: &store,
            events: store.watch(sql, (total,)).unwrap(),
            rows: BTreeMap::new(),
            errors: 0,
        };
        watcher.read(true);
        watcher
    };
    let mut all = vec![watch(0)];
    let one = budget.used(Share::Queries);
    all.extend((1..100).map(watch));
    assert!(
        budget.used(Share::Queries) < 12 * one,
        "{} for 100 and {one} for one",
        budget.used(Share::Queries)
    );

    all[7].expect("INSERT INTO orders VALUES (1, 1, 7), (2, 2, 8), (3, 0, 9), (4, 1, 100)", r#"~[1,"Ada"]"#);
    assert_eq!(all[8].read(false), r#"~[1,"Bo"]"#);
    assert_eq!((all[9].read(false).as_str(), [7, 8, 9].map(|at| all[at].errors)), ("", [0, 0, 1]));
    all.truncate(8);
    let mut late = watch(100);
    assert_eq!(Vec::from_iter(late.rows.values()), [r#"[1,"Ada"]"#]);
    late.expect("UPDATE customers SET name = 'Cy' WHERE id = 1", r#"~[1,"Cy"]"#);
    assert_eq!(all[7].read(false), r#"~[1,"Cy"]"#);

    run(&store, "ALTER TABLE orders ADD COLUMN note text");
    assert_eq!([late.read(true), all[7].read(true)], [r#"reset +[1,"Cy"]"#; 2]);
}

#[test]
fn a_bad_time_is_no_error_in_a_row_that_another_condition_leaves_out() {
    let store = &Store::in_memory();
    run(store, "CREATE TABLE a (kind text, at text); INSERT INTO a VALUES ('2', 'soon')");
    let sql = "SELECT kind FROM a WHERE kind::int = 1 AND at::timestamptz > now() - interval '1 hour'";
    let mut recent = Watcher::new(store, sql, "");
    assert_eq!(recent.errors, 0);
    recent.expect("UPDATE a SET kind = '1'", "");
    assert_eq!(recent.errors, 1);
}

#[test]
fn endless_steps_of_many_queries_do_not_hold_up_another() {
    let store = &Store::in_memory();
    run(store, "CREATE TABLE a (n integer); CREATE TABLE b (n integer)");
    let endless = |at| {
        format!("SELECT count(*) + {at} FROM a p, a q, a r, a s, a t WHERE p.n + q.n + r.n + s.n <> t.n")
    };
    let _busy =
        Vec::from_iter((0..4 * keyfold_runtime::cores()).map(|at| store.watch(&endless(at), ()).unwrap()));
    run(
        store,
        &format!("INSERT INTO a VALUES {}", Vec::from_iter((0..500).map(|n| format!("({n})"))).join(",")),
    );
    let patience = CancelToken::new().timeout(PATIENCE);
    patience.run(|| Watcher::new(store, "SELECT n FROM b", "")).expect("INSERT INTO b VALUES (1)", "+[1]");
}

#[test]
fn members_stay_right_through_gaps_in_their_journals() {
    // A journal has room for about one batch.
    let (store, _) = with_budget(1 << 20);
    shop(&store);
    let sql = "SELECT count(*), sum(total) FROM orders JOIN customers c ON customer = c.id WHERE total % 4 = 0 AND customer = $1";
    let watch = |customer: i32| store.watch(sql, (customer,)).unwrap();
    let all = [0, 1, 2].map(watch);
    for round in 0..30 {
        let rows = Vec::from_iter((0..200).map(|at| format!("({}, {}, 4)", round * 200 + at, 1 + at % 2)));
        run(&store, &format!("INSERT INTO orders VALUES {}", rows.join(",")));
    }
    for events in all.into_iter().skip(1) {
        let mut watcher = Watcher { store: &store, events, rows: BTreeMap::new(), errors: 0 };
        while watcher.rows.values().ne(["[3000,12000]"]) {
            watcher.read(false);
        }
    }
}

#[test]
fn a_query_on_an_empty_table_learns_the_spelling_and_the_kinds_of_its_first_rows() {
    on_each_store(|store| {
        let table = store.open_or_create("a").unwrap();
        let mut all = [41, 42, 43]
            .map(|id| store.watch("SELECT qty FROM a WHERE customerid = $1 AND qty > '3'", (id,)).unwrap());
        table.put("1", r#"{"customerId":"42","Qty":5}"#).unwrap();
        assert!(matches!(all[1].recv(), Ok(Event::Ready(_))));
        let first = all[1].find(|event| !matches!(event, Ok(Event::Commit(_))));
        assert!(
            matches!(&first, Some(Ok(Event::Insert { value, .. })) if value == r#"{"qty":5}"#),
            "{first:?}"
        );
    });
}

#[test]
fn a_guess_is_settled_though_a_star_would_now_stand_for_more() {
    let store = &Store::in_memory();
    put(store, "a", "1", "5");
    let empty = store.open_or_create("b").unwrap();
    let mut joined = Watcher::new(store, "SELECT a.* FROM a JOIN b ON n = b.aid", "");
    store.table("a").unwrap().put("1", r#"{"n":5,"later":1}"#).unwrap();
    empty.put("1", r#"{"AID":5}"#).unwrap();
    assert_eq!(joined.read(false), "+[5]");
}

#[test]
fn a_parameter_that_no_longer_fits_leaves_the_other_queries_to_settle_their_guesses() {
    let store = &Store::in_memory();
    store.open_or_create("a").unwrap();
    let [_first, _misfit, mut last] =
        ["5", "abc", "7"].map(|n| store.watch("SELECT _key FROM a WHERE n = $1", (n,)).unwrap());
    put(store, "a", "1", "7");
    assert!(
        std::iter::from_fn(|| last.recv_timeout(PATIENCE).unwrap())
            .any(|event| matches!(event, Event::Insert { .. }))
    );
}
