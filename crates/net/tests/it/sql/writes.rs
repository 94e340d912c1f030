//! Queries, parameters, INSERT, UPDATE and DELETE.

use std::collections::BTreeMap;

use keyfold_rows::Type;
use keyfold_store::Store;
use keyfold_table::ErrorKind::*;

use super::{fails, on_each_store, rows, run, shown};

fn stored(store: &Store, table: &str, key: &str) -> String {
    String::from_utf8(store.table(table).unwrap().get(key).unwrap().unwrap().into()).unwrap()
}

#[test]
fn rows_become_structs_by_name_and_tuples_by_place() {
    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct Item {
        qty: Option<u8>,
        sku: String,
    }
    on_each_store(|store| {
        run(store, "CREATE TABLE Stock (sku text PRIMARY KEY, qty int)");
        let hostile = "'); DROP TABLE stock; --";
        assert_eq!(
            store.execute("INSERT INTO stock VALUES ($1, $2), ('b', $3)", (hostile, 5, None::<u8>)),
            Ok(2)
        );
        let all = "SELECT * FROM STOCK ORDER BY qty";
        assert_eq!(store.query_as::<Item>(all, ()).unwrap()[0], Item { qty: Some(5), sku: hostile.into() });
        assert_eq!(store.query_as::<(String, Option<u8>)>(all, ()).unwrap()[1], ("b".into(), None));
        assert_eq!(store.query_as("SELECT qty FROM stock WHERE sku = $1", ["b"]), Ok(vec![None::<u8>]));
        assert_eq!(store.query_as("SELECT $1 + $2", &[1, 2][..]), Ok(vec![3]));
        fails(store.query_as::<u8>(all, ()), Invalid, "2 columns, not 1");
        fails(store.query("SELECT $1", 5), Invalid, "(value,)");
        fails(store.query("SELECT $1", [f64::NAN]), Invalid, "NaN");
        fails(store.query("SELECT 1; SELECT 2", ()), Invalid, "one statement");
        fails(store.query("SELECT * FROM \"stock\"", ()), NotFound, "Stock");
        fails(store.query("SELECT * FROM 'Cargo.toml'", ()), Unsupported, "file");

        let mut result = store.query(all, ()).unwrap();
        let columns = Vec::from_iter(result.columns().iter().map(|column| (&*column.name, column.ty)));
        assert_eq!((columns, result.changed()), (vec![("sku", Type::Text), ("qty", Type::Number)], None));
        result.next_row().unwrap();
        assert_eq!(result.next_row(), Ok(Some(&br#"{"sku":"b","qty":null}"#[..])));
        assert_eq!(
            rows(store, "WITH stock AS (SELECT qty + 1 AS n FROM stock) SELECT max(n) FROM stock"),
            "[6]"
        );
    });
}

#[test]
fn a_script_stops_at_its_first_error_and_gives_the_line() {
    on_each_store(|store| {
        let script =
            "CREATE TABLE t (n int);\nINSERT INTO t VALUES (1); SELECT m FROM t;\nINSERT INTO t VALUES (2)";
        fails(store.execute(script, ()), Invalid, "at line 2, column 34");
        fails(store.execute("SELECT 1;\n\nSELECT 1 / (n - 1) FROM t", ()), Invalid, "line 3");
        fails(
            store.execute("SELECT 1;\n SELECT nam FROM (SELECT 1 AS name) x", ()),
            Invalid,
            "? At line 2, column 9",
        );
        assert_eq!(shown(store.query("-- old Macs end lines so\rSELECT n FROM t", ())), "[1]");
    });
}

#[test]
fn written_values_take_the_types_and_defaults_of_their_columns() {
    on_each_store(|store| {
        run(
            store,
            "CREATE TABLE t (id int PRIMARY KEY, price numeric(5,2) DEFAULT 1.005, ok bool, name varchar(3), day date, \
             at timestamptz, doc json)",
        );
        run(
            store,
            "INSERT INTO t VALUES ('7', 2.345, 'yes', 12, timestamp '2024-02-29 10:00', '2024-02-29 10:00+02', '[1, 2]')",
        );
        assert_eq!(
            stored(store, "t", "7"),
            r#"{"id":7,"price":2.35,"ok":true,"name":"12","day":"2024-02-29","at":"2024-02-29T08:00:00+00:00","doc":[1,2]}"#
        );
        run(store, "INSERT INTO t (price, id) VALUES (DEFAULT, 1.5), (NULL, (SELECT max(id) + 1 FROM t))");
        assert_eq!(rows(store, "SELECT id, price FROM t ORDER BY id"), "[2,1.01] [7,2.35] [8,null]");
        assert_eq!(
            rows(store, "UPDATE t SET price = DEFAULT, day = '2025-01-01' WHERE id = 8 RETURNING price, day"),
            r#"[1.01,"2025-01-01"]"#
        );
        for (column, value) in
            [("price", "1000"), ("name", "'long'"), ("ok", "1"), ("day", "'soon'"), ("doc", "'{'")]
        {
            fails(
                store.execute(
                    &format!("INSERT INTO t (id, {column}) VALUES (8 + 1, NULL), (10, {value})"),
                    (),
                ),
                Invalid,
                column,
            );
            fails(store.execute(&format!("UPDATE t SET {column} = {value}"), ()), Invalid, column);
        }
        fails(store.execute("INSERT INTO t (price) VALUES (1)", ()), Invalid, "\"id\": it is missing");
        fails(store.execute("INSERT INTO t (id, prize) VALUES (1, 1)", ()), Invalid, "\"price\"?");
        fails(store.execute("INSERT INTO t (id) VALUES (1, 1)", ()), Invalid, "2 values for 1");
        fails(store.execute("INSERT INTO t (id) VALUES (1) RETURNING 1 / (id - 1)", ()), Invalid, "zero");
        assert_eq!(rows(store, "SELECT count(*) FROM t"), "[3]");

        run(store, "CREATE TABLE log (n int, at timestamptz DEFAULT now()); INSERT INTO log DEFAULT VALUES");
        assert_eq!(rows(store, "INSERT INTO log (n) VALUES (3), (3) RETURNING at = now()"), "[true] [true]");
        run(store, "INSERT INTO log (n) SELECT min(id) FROM t");
        assert_eq!(rows(store, "SELECT n FROM log ORDER BY _key"), "[null] [3] [3] [2]");
    });
}

#[test]
fn a_key_is_never_taken_twice() {
    on_each_store(|store| {
        run(store, "CREATE TABLE t (id int PRIMARY KEY, n int)");
        assert_eq!(rows(store, "INSERT INTO t VALUES (9, 1), (10, 2) RETURNING id"), "[9] [10]");
        fails(store.execute("INSERT INTO t VALUES (1, 0), (9, 0)", ()), AlreadyExists, "duplicate key");
        fails(store.execute("INSERT INTO t VALUES (1, 0), (1, 0)", ()), AlreadyExists, "duplicate key");
        fails(store.execute("UPDATE t SET id = 10 WHERE id = 9", ()), AlreadyExists, "duplicate key");
        fails(store.execute("UPDATE t SET id = 1", ()), AlreadyExists, "duplicate key");
        assert_eq!(run(store, "UPDATE t SET id = 19 - id"), 2);
        assert_eq!(run(store, "INSERT INTO t VALUES (9, 0), (1, 3), (1, 4) ON CONFLICT DO NOTHING"), 1);
        let upsert = "ON CONFLICT (id) DO UPDATE SET n = old.n + excluded.n WHERE old.n > 1 OR old.id = 0";
        assert_eq!(
            run(store, &format!("INSERT INTO t AS old VALUES (9, 10), (10, 10), (2, 10) {upsert}")),
            2
        );
        assert_eq!(
            rows(store, "SELECT _key, * FROM t ORDER BY id"),
            r#"["1",1,3] ["2",2,10] ["9",9,12] ["10",10,1]"#
        );
        fails(
            store.execute(&format!("INSERT INTO t AS old VALUES (9, 1), (9, 1) {upsert}"), ()),
            Invalid,
            "twice",
        );
        fails(
            store.execute("INSERT INTO t VALUES (9, 1) ON CONFLICT (n) DO NOTHING", ()),
            Invalid,
            "must name the key",
        );
    });
}

#[test]
fn writes_join_and_explain() {
    on_each_store(|store| {
        run(
            store,
            "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (2, 0), (3, 0);
             CREATE TABLE u (id int, n int); INSERT INTO u VALUES (1, 5), (1, 5), (2, 6), (2, 7)",
        );
        fails(
            store.execute("UPDATE t SET n = u.n FROM u WHERE u.id = t.id", ()),
            Invalid,
            "two different values",
        );
        assert_eq!(run(store, "UPDATE t SET n = u.n FROM u WHERE u.id = t.id AND u.n < 7"), 2);
        assert_eq!(
            run(store, "WITH t AS (SELECT 3 AS id) UPDATE t SET n = 9 WHERE id IN (SELECT id FROM t)"),
            1
        );
        assert!(rows(store, "EXPLAIN DELETE FROM t").starts_with(r#"["Delete from t"] ["  "#));
        assert_eq!(
            rows(store, "DELETE FROM t x USING u WHERE u.id = x.id RETURNING x.n, (SELECT count(*) FROM t)"),
            "[5,3] [6,3]"
        );
        assert!(rows(store, "EXPLAIN ANALYZE INSERT INTO t SELECT id + 1, n FROM t").contains("rows: 1"));
        assert_eq!(
            rows(store, "TRUNCATE u") + &rows(store, "SELECT * FROM t UNION ALL SELECT * FROM u ORDER BY 1"),
            "[3,9] [4,9]"
        );
        fails(
            store.execute("WITH x AS (DELETE FROM t RETURNING id) SELECT * FROM x", ()),
            Unsupported,
            "inside WITH",
        );
        fails(store.execute("DELETE FROM t LIMIT 1", ()), Unsupported, "LIMIT");
    });
}

#[test]
fn an_undeclared_table_needs_keys_and_keeps_its_other_bytes() {
    on_each_store(|store| {
        let table = store.table("raw-rows").unwrap();
        table.put("a", "{ \"Qty\" : 1 , \"x\": 1.50e0, \"s\":\"\\u0041\" } ").unwrap();
        fails(store.execute("INSERT INTO \"raw-rows\" (qty) VALUES (1)", ()), Invalid, "_key");
        run(
            store,
            r#"INSERT INTO "raw-rows" (_key, qty) VALUES ('b', 2); INSERT INTO "raw-rows" (_key, _value) VALUES (3, 'on')"#,
        );
        assert_eq!(
            (stored(store, "raw-rows", "b"), stored(store, "raw-rows", "3")),
            (r#"{"Qty":2}"#.into(), "on".into())
        );
        fails(store.execute(r#"UPDATE "raw-rows" SET qty = 0"#, ()), Invalid, "not a JSON object");
        let update =
            store.query(r#"UPDATE "raw-rows" SET qty = qty + 1, tag = 'new' WHERE qty = 1"#, ()).unwrap();
        assert_eq!((update.changed(), update.notes().len()), (Some(1), 1));
        assert_eq!(
            stored(store, "raw-rows", "a"),
            "{ \"Qty\" : 2 , \"x\": 1.50e0, \"s\":\"\\u0041\" ,\"tag\":\"new\"} "
        );
        run(
            store,
            r#"INSERT INTO "raw-rows" AS r (_key, qty) VALUES ('b', 5) ON CONFLICT (_key) DO UPDATE SET _key = 'c', qty = r.qty * excluded.qty"#,
        );
        assert_eq!(rows(store, r#"DELETE FROM "raw-rows" WHERE _key = 'c' RETURNING qty, tag"#), "[10,null]");
        run(
            store,
            r#"CREATE TABLE copy (); INSERT INTO copy (_key, _value) SELECT _key, _value FROM "raw-rows""#,
        );
        assert_eq!(stored(store, "copy", "3"), "on");
        assert_eq!(rows(store, "SELECT tag FROM copy WHERE qty = 2"), r#"["new"]"#);
    });
}

#[test]
fn an_insert_returns_its_rows_in_the_order_given() {
    let store = Store::in_memory();
    run(&store, "CREATE TABLE t (id int PRIMARY KEY, api_key text)");
    let insert = "INSERT INTO t (id, api_key) VALUES (9, '_key'), (10, 'b') RETURNING id, api_key";
    assert_eq!(rows(&store, insert), r#"[9,"_key"] [10,"b"]"#);
    assert_eq!(rows(&store, "INSERT INTO t VALUES (3) RETURNING t._KEY"), r#"["3"]"#);
}

#[test]
fn a_time_makes_the_same_key_as_a_default_and_as_a_value() {
    let store = Store::in_memory();
    run(&store, "CREATE TABLE t (n int, at timestamptz DEFAULT now(), PRIMARY KEY (n, at))");
    run(&store, "INSERT INTO t VALUES (1); INSERT INTO t VALUES (2, DEFAULT), (3, now())");
    run(&store, "UPDATE t SET at = DEFAULT WHERE n = 3");
    assert_eq!(run(&store, "INSERT INTO t SELECT * FROM t ON CONFLICT DO NOTHING"), 0);
}

#[test]
fn a_copied_value_reads_back_the_same() {
    let store = Store::in_memory();
    for (key, value) in [("a", r#""7""#), ("b", r#""null""#), ("c", r#""{}""#), ("d", "7"), ("e", "on")] {
        store.table("t").unwrap().put(key, value).unwrap();
    }
    run(&store, "CREATE TABLE u (); INSERT INTO u (_key, _value) SELECT _key, _value FROM t");
    assert_eq!(rows(&store, "SELECT _value FROM u ORDER BY _key"), r#"["7"] ["null"] ["{}"] [7] ["on"]"#);
    run(&store, r#"UPDATE u SET _value = '{"n":1}' WHERE _key = 'a'"#);
    assert_eq!(stored(&store, "u", "a"), r#"{"n":1}"#);
}

#[test]
fn names_in_on_conflict_do_not_depend_on_which_rows_conflict() {
    let store = Store::in_memory();
    store.table("t").unwrap().put("k", r#"{"a":1,"b":2}"#).unwrap();
    for key in ["k", "new"] {
        let upsert = |set: &str| {
            let insert = "INSERT INTO t (_key, a) VALUES ($1, 5) ON CONFLICT (_key) DO UPDATE SET";
            store.execute(&format!("{insert} {set}"), [key])
        };
        fails(upsert("a = exclude.a"), Invalid, "exclude");
        fails(upsert("a = excluded.c"), Invalid, "\"c\"");
        fails(upsert("a = a + 1"), Invalid, "a");
        assert_eq!(upsert("a = excluded.A, b = coalesce(excluded.b, t.b + 1) WHERE excluded.a > t.a"), Ok(1));
    }
    assert_eq!(rows(&store, "SELECT a, b FROM t ORDER BY _key"), "[5,3] [5,null]");
}

#[test]
fn random_writes_and_transactions_match_a_map() {
    let (store, mut random) = (Store::in_memory(), fastrand::Rng::with_seed(1));
    run(&store, "CREATE TABLE t (id int PRIMARY KEY, n int); CREATE INDEX ON t (n)");
    let (mut session, mut committed, mut model) =
        (store.session(), BTreeMap::<i32, i32>::new(), BTreeMap::new());
    for _ in 0..400 {
        let (id, n, mut next) = (random.i32(0..12), random.i32(0..4), model.clone());
        let (sql, succeeds) = match random.u8(..7) {
            0 => ("INSERT INTO t VALUES ($1, $2)", next.insert(id, n).is_none()),
            1 | 2 => {
                *next.entry(id).or_insert(0) += n;
                ("INSERT INTO t VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET n = t.n + excluded.n", true)
            }
            3 => {
                next = model.iter().map(|(&key, &value)| (key + i32::from(value == n), value)).collect();
                ("UPDATE t SET id = id + 1 WHERE n = $2", next.len() == model.len())
            }
            4 => {
                next.retain(|&key, value| key != id && *value <= n + 4);
                ("DELETE FROM t WHERE id = $1 OR n > $2 + 4", true)
            }
            5 => (if session.in_transaction() { "COMMIT" } else { "BEGIN" }, true),
            _ => ("SELECT 1 / $2", n != 0),
        };
        assert_eq!(session.execute(sql, (id, n)).is_ok(), succeeds, "{sql}");
        model = if succeeds { next } else { committed.clone() };
        if !succeeds {
            session.execute("ROLLBACK", ()).unwrap();
        }
        if !session.in_transaction() {
            committed = model.clone();
        }
        let all = "SELECT id, n FROM t ORDER BY id";
        assert_eq!(session.query_as::<(i32, i32)>(all, ()).unwrap(), Vec::from_iter(model.clone()));
        assert_eq!(store.query_as::<(i32, i32)>(all, ()).unwrap(), Vec::from_iter(committed.clone()));
    }
    assert_ne!(shown(session.query("SELECT * FROM t", ())), "");
}

#[test]
fn a_write_has_aggregates_and_windows_only_in_subqueries() {
    on_each_store(|store| {
        run(store, "CREATE TABLE t (id int PRIMARY KEY, x int); INSERT INTO t VALUES (1, 5)");
        let statements = [
            ("INSERT INTO t VALUES (2, 1 + CALL)", "VALUES"),
            ("INSERT INTO t VALUES (2, 2) RETURNING CALL", "RETURNING"),
            ("INSERT INTO t VALUES (1, 2) ON CONFLICT (id) DO UPDATE SET x = CALL", "SET"),
            ("UPDATE t SET x = (SELECT 1) + CALL", "SET"),
            ("DELETE FROM t RETURNING CALL IN (SELECT 1)", "RETURNING"),
        ];
        for (statement, clause) in statements {
            for (call, what) in [("COUNT(*)", "an aggregate"), ("row_number() OVER ()", "a window function")]
            {
                let outcome = store.execute(&statement.replace("CALL", call), ());
                fails(outcome, Invalid, &format!("{clause} cannot have {what}"));
            }
        }
        run(store, "INSERT INTO t VALUES (2, (SELECT count(*) FROM t))");
        let update =
            "UPDATE t SET x = (SELECT sum(x) FROM t) WHERE id = 2 RETURNING x, (SELECT min(id) FROM t)";
        assert_eq!(rows(store, update), "[6,1]");
    });
}

#[test]
fn a_plan_shows_an_interval_in_iso_8601() {
    let store = &Store::in_memory();
    run(store, "CREATE TABLE t (d date, s text)");
    let plan = rows(store, "EXPLAIN SELECT s || 'P2D' FROM t WHERE d + interval '1 day' > now()");
    assert!(plan.contains("d + interval 'P1D'") && plan.contains("s || 'P2D'"), "{plan}");
}

#[test]
fn the_text_of_all_columns_has_a_limit() {
    let store = &Store::in_memory();
    for column in ["long", "long || 'y'"] {
        let columns = vec![column; 400].join(", ");
        let query = format!("SELECT {columns} FROM (SELECT repeat('x', 1000000) AS long LIMIT 1) AS t");
        fails(store.execute(&query, ()), Limit, "128 MiB of text for a row");
    }
}
