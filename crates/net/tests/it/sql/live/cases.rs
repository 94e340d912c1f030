//! Many of these are faults that users of other incremental systems have met.

use super::*;

#[test]
fn nulls_do_not_join_and_equal_numbers_do() {
    live_and_stored(|store| {
        ["a", "b"].into_iter().for_each(|table| put(store, table, "1", "null"));
        put(store, "a", "2", "10");
        let mut joined = Watcher::new(store, "SELECT a._key AS l, b._key AS r FROM a JOIN b USING (n)", "");
        put(store, "b", "3", "10.0");
        assert_eq!(joined.read(false), r#"+["2","3"]"#);
    });
}

#[test]
fn a_row_follows_its_join_field_into_and_out_of_an_inner_join() {
    live_and_stored(|store| {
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
    live_and_stored(|store| {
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
    live_and_stored(|store| {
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
    live_and_stored(|store| {
        shop(store);
        run(store, "INSERT INTO orders VALUES (7, 1, 5), (8, 1, 6)");
        let sql = "SELECT l.id AS l, r.id AS r FROM orders l JOIN orders r ON l.customer = r.customer AND l.id < r.id";
        Watcher::new(store, sql, "[7,8]").expect("UPDATE orders SET customer = 2 WHERE id = 8", "-[7,8]");
    });
}

#[test]
fn a_transaction_on_both_sides_of_a_join_is_one_commit() {
    live_and_stored(|store| {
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
    live_and_stored(|store| {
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
    live_and_stored(|store| {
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
    live_and_stored(|store| {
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
    live_and_stored(|store| {
        ["a", "b", "c", "d", "e", "f"]
            .into_iter()
            .zip(["1", "2", "3", "3", "3", "4"])
            .for_each(|(key, n)| put(store, "a", key, n));
        let page = |offset| format!("SELECT _key AS id FROM a ORDER BY n LIMIT 3 OFFSET {offset}");
        let mut first = Watcher::new(store, &page(0), r#"["a"] ["b"] ["c"]"#);
        let mut second = Watcher::new(store, &page(3), r#"["d"] ["e"] ["f"]"#);
        first.expect("DELETE FROM a WHERE n = 1", r#"+["d"] -["a"]"#);
        assert_eq!(second.read(false), r#"-["d"]"#);
    });
}

#[test]
fn the_hour_that_a_zone_repeats_is_two_buckets() {
    live_and_stored(|store| {
        run(store, "CREATE TABLE a (at timestamptz); INSERT INTO a VALUES ('2026-11-01 01:30-04'), (NULL)");
        let sql = "SELECT date_trunc('hour', at, 'America/New_York'), count(*) FROM a GROUP BY 1 ORDER BY 1";
        Watcher::new(store, sql, r#"["2026-11-01T05:00:0000:00",1] [null,1]"#)
            .expect("INSERT INTO a VALUES ('2026-11-01 01:30-05')", r#"+["2026-11-01T06:00:00+00:00",1]"#);
    });
}

#[test]
fn rows_enter_and_leave_a_window_on_the_clock_with_no_write() {
    live_and_stored(|store| {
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
    live_and_stored(|store| {
        shop(store);
        run(store, "CREATE TABLE online (id integer PRIMARY KEY) WITH (ttl = '1h')");
        let mut names = Watcher::new(store, "SELECT name FROM customers JOIN online USING (id)", "");
        names.expect("INSERT INTO online VALUES (2)", r#"+["Bo"]"#);
        names.expect("ALTER TABLE online SET (ttl = '1s')", r#"-["Bo"]"#);
    });
}

#[test]
fn a_view_is_never_ahead_of_its_own_source() {
    live_and_stored(|store| {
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
    live_and_stored(|store| {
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
    live_and_stored(|store| {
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
    live_and_stored(|store| {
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
