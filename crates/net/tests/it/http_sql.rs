//! `/sql`, by GET and by POST.

use std::process::Command;
use std::sync::Arc;
use std::{env, thread};

use keyfold_log::{Batch, MemoryStore};
use keyfold_runtime::cores;
use keyfold_table::TableOptions;
use serde_json::{Value, json};

use crate::harness::{Scene, connect, eventually, writable};
use crate::http::{get, request, with_http};
use crate::http_client::{SQL, send, sql_path, start};
use crate::served::Served;
use crate::sql::served::Topics;

const ENDLESS: &str = include_str!("../../../../clients/drivers/endless.sql");

fn with_stock() -> Scene {
    let scene = with_http(writable());
    let script =
        "CREATE TABLE stock (sku text PRIMARY KEY, qty integer); INSERT INTO stock VALUES ('figs', 9)";
    assert_eq!(post(&scene, script).0, 200);
    scene
}

fn post(scene: &Scene, body: impl ToString) -> (u16, Value) {
    send(&scene.server, "POST /sql", &[SQL], body.to_string()).json()
}

fn stock(scene: &Scene) -> Vec<(String, i32)> {
    scene.store.query_as("SELECT * FROM stock ORDER BY sku", ()).unwrap()
}

#[test]
fn a_get_runs_a_query_with_parameters_that_are_only_values() {
    let scene = with_stock();
    let path = sql_path("SELECT sku, $2 AS more FROM stock WHERE sku = $1");
    assert_eq!(
        get(&scene, &format!("{path}&param=figs&param=[1]")).lines(),
        [json!({"sku": "figs", "more": [1]})]
    );
    assert_eq!(get(&scene, &format!("{path}&param='+OR+true+--&param=1")).text(), "");
    for (path, status) in
        [(&*path, 400), ("/sql", 400), ("/sql?q=SELECT+1&wach", 400), ("/sql?q=SELECT+*+FROM+u", 404)]
    {
        assert_eq!(get(&scene, path).status, status, "{path}");
    }
}

#[test]
fn a_get_changes_nothing() {
    let scene = with_stock();
    for statement in [
        "DELETE FROM stock",
        "WITH a AS (SELECT 1) DELETE FROM stock",
        "WITH a AS (DELETE FROM stock RETURNING sku) SELECT * FROM a",
        "EXPLAIN ANALYZE DELETE FROM stock",
        "SELECT 1; DELETE FROM stock",
        "SELECT * INTO copy FROM stock",
        "TRUNCATE stock",
        "DROP TABLE stock",
        "BEGIN",
    ] {
        for more in ["", "&watch"] {
            let status = get(&scene, &(sql_path(statement) + more)).status;
            assert!(matches!(status, 400 | 403), "{statement}{more}: {status}");
        }
    }
    assert_eq!((stock(&scene).len(), scene.store.table_names().unwrap().len()), (1, 2));
}

#[test]
fn no_statement_reads_a_file() {
    let (scene, file) = (with_stock(), tempfile::Builder::new().suffix(".csv").tempfile().unwrap());
    std::fs::write(&file, "sku,qty\nsecret,1\n").unwrap();
    let query = format!("SELECT * FROM '{}'", file.path().display());
    for more in ["", "&watch"] {
        assert_ne!(get(&scene, &(sql_path(&query) + more)).status, 200);
    }
    for statement in ["", "SELECT 1; ", "INSERT INTO stock ", "CREATE VIEW v AS "] {
        let (status, refusal) = post(&scene, format!("{statement}{query}"));
        assert!(status != 200 && refusal["error"].as_str().unwrap().contains("file"), "{refusal}");
    }
}

#[test]
fn a_live_query_is_events_and_starts_again_for_a_client_that_comes_back() {
    let scene = with_stock();
    let path = sql_path("SELECT sku, sum(qty) FROM stock WHERE qty > $1 GROUP BY sku") + "&param=5&watch";
    let mut live = get(&scene, &path);
    let (rows, id) = live.batch();
    assert_eq!(rows, ["insert [figs]"]);
    post(&scene, "INSERT INTO stock VALUES ('limes', 6); INSERT INTO stock VALUES ('pears', 7), ('yams', 1)");
    assert_eq!(live.changes(), ["insert [limes]", "insert [pears]"]);
    let again = request(&scene, "GET", &path, &[&format!("Last-Event-ID: {id}")]).batch().0;
    assert_eq!((&*again[0], again.len()), ("reset null", 4));
    drop(live);
    eventually(|| scene.server.stats().streams == 0);
}

#[test]
fn a_post_gives_each_statements_rows_or_count() {
    let scene = with_stock();
    let body = json!([
        {"sql": "UPDATE stock SET qty = qty - $1; SELECT qty FROM stock", "params": [2]},
        {"sql": "INSERT INTO stock VALUES ($1, 1) RETURNING sku", "params": ["a;'b"]},
    ]);
    let results = json!([
        {"changed": 1, "columns": [], "rows": []},
        {"columns": ["qty"], "rows": [{"qty": 7}]},
        {"changed": 1, "columns": ["sku"], "rows": [{"sku": "a;'b"}]},
    ]);
    assert_eq!(post(&scene, body), (200, json!({"committed": true, "results": results})));
    assert_eq!(stock(&scene), [("a;'b".into(), 1), ("figs".into(), 7)]);

    let exact = send(
        &scene.server,
        "POST /sql",
        &[SQL],
        r#"{"sql":"SELECT $1 + 0 AS n","params":[12345678901234567890.5]}"#,
    );
    assert!(exact.text().contains(r#"{"n":12345678901234567890.5}"#));
    let (_, bare) = send(&scene.server, "POST /sql?param=3", &[SQL], "SELECT $1 AS n").json();
    assert_eq!(bare["results"][0]["rows"], json!([{"n": 3}]));
}

#[test]
fn a_post_that_fails_writes_nothing_and_names_its_statement() {
    let scene = with_stock();
    for (second, status) in [
        ("INSERT INTO stock VALUES ('figs', 1)", 409),
        ("SELECT 1 / qty FROM stock", 400),
        ("SELECT * FROM missing", 404),
        ("COMMIT; SELECT * FROM missing", 400),
        ("/* */ end", 400),
        ("ROLLBACK", 400),
        ("BEGIN", 400),
    ] {
        let (found, reply) = post(&scene, format!("UPDATE stock SET qty = 0; {second}"));
        assert_eq!(
            (found, &reply["committed"], &reply["statement"]),
            (status, &json!(false), &json!(1)),
            "{reply}"
        );
    }
    let too_many = "SELECT 1;".repeat(10_001);
    for body in [
        "",
        ";",
        "[]",
        "{",
        r#"{"sql":"SELECT 1","param":[]}"#,
        r#"{"sql":"SELECT 1","params":1}"#,
        &too_many,
    ] {
        let (status, reply) = post(&scene, body);
        assert_eq!((status, &reply["committed"]), (400, &json!(false)), "{reply}");
    }
    assert_eq!(stock(&scene), [("figs".into(), 9)]);
}

#[test]
fn a_post_that_fails_lists_the_definitions_that_stay() {
    let scene = with_stock();
    let (status, reply) =
        post(&scene, "DELETE FROM stock; CREATE TABLE u (n integer); INSERT INTO u VALUES ('x')");
    assert_eq!((status, &reply["committed"], &reply["applied"]), (400, &json!(false), &json!([1])));
    assert_eq!((stock(&scene).len(), get(&scene, "/tables/u/rows").status), (1, 200));
}

#[test]
fn transactions_that_conflict_are_run_again() {
    let scene = with_stock();
    let transfer = "UPDATE stock SET qty = qty + 2; UPDATE stock SET qty = qty - 1";
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..10).for_each(|_| assert_eq!(post(&scene, transfer).0, 200)));
        }
    });
    assert_eq!(stock(&scene), [("figs".into(), 49)]);
}

#[test]
fn a_large_result_streams_by_get_and_is_bounded_by_post() {
    let scene = with_http(writable());
    let mut batch = Batch::new();
    (0..70).for_each(|key| _ = batch.put(key.to_string(), r#"{"n":1}"#));
    scene.store.table("many").unwrap().write(&batch).unwrap();
    let large = "repeat('x', 1000000 * n) AS large";
    assert_eq!(get(&scene, &sql_path(&format!("SELECT {large} FROM many"))).text().lines().count(), 70);

    let (status, reply) = post(&scene, format!("DELETE FROM t WHERE qty > 0; SELECT {large} FROM many"));
    assert!(status == 400 && reply["error"].as_str().unwrap().contains("GET /sql"), "{reply}");
    assert_eq!(get(&scene, "/tables/t/rows?count").lines(), [3]);

    let (status, reply) = post(&scene, format!("DELETE FROM many RETURNING {large}"));
    let result = &reply["results"][0];
    assert!(status == 200 && result["changed"] == 70 && result["error"].is_string(), "{reply}");
    assert_eq!(get(&scene, "/tables/many/rows?count").lines(), [0]);
}

/// Runs the calling test in a process of its own, and is true only there. Two tests that each took half of the threads
/// for statements would wait for each other.
fn has_own_process() -> bool {
    const MARK: &str = "KEYFOLD_TEST_ALONE";
    if env::var_os(MARK).is_some() {
        return true;
    }
    let mut child = Command::new(env::current_exe().unwrap());
    let output = child.args(["--exact", thread::current().name().unwrap()]).env(MARK, "1").output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
    false
}

#[test]
fn endless_statements_hold_up_none_on_another_table() {
    if !has_own_process() {
        return;
    }
    // A POST's queue is chosen by its first 4 KiB, and this one names no table there.
    let padding = " ".repeat(20_000);
    for (line, body) in [
        ("POST /sql".into(), format!("{padding}{ENDLESS}")),
        (format!("GET {}", sql_path(ENDLESS)), String::new()),
    ] {
        let (scene, count) = (with_stock(), 8 * cores());
        let before = scene.server.stats().requests;
        let _running = Vec::from_iter((0..count).map(|_| start(&scene.server, &line, &[SQL], &body)));
        eventually(|| scene.server.stats().requests == before + count as u64);
        for padding in ["", &padding].repeat(3) {
            assert_eq!(get(&scene, &sql_path("SELECT * FROM stock")).lines().len(), 1);
            assert_eq!(post(&scene, format!("SELECT * FROM stock{padding}")).0, 200);
        }
    }
}

#[test]
fn endless_results_of_the_native_protocol_hold_up_none_on_another_table() {
    if !has_own_process() {
        return;
    }
    let (scene, long) = (with_stock(), "repeat('x', 200000)");
    let store = || connect(&scene.server.url()).store();
    // Each name has a queue of its own.
    let queries = ["one", "other"].map(|name| {
        format!("WITH {name} (n) AS ({ENDLESS}) SELECT {long} UNION ALL SELECT n::text FROM {name}")
    });
    let stores = Vec::from_iter((0..8 * cores()).map(|_| store()));
    let started =
        stores.iter().zip(queries.iter().cycle()).map(|(store, query)| store.query(query, ()).unwrap());
    let _running = Vec::from_iter(started);
    let several_parts = format!("SELECT {long} FROM stock, (VALUES (1), (2), (3)) AS three");
    for _ in 0..3 {
        assert_eq!(store().query_as::<String>(&several_parts, ()).unwrap().len(), 3);
    }
}

#[test]
fn where_a_transaction_needs_a_role_one_statement_and_a_plain_put_do_not() {
    let served = Served::new(Arc::new(Topics(MemoryStore::new())), TableOptions::default());
    let ask = |line, header, body| send(&served.server, line, &[header], body);
    for alone in ["CREATE TABLE log (n integer)", "INSERT INTO log VALUES (1);", "SELECT * FROM log"] {
        assert_eq!(ask("POST /sql", SQL, alone).status, 200, "{alone}");
    }
    assert_eq!(ask("PUT /tables/t/rows/k", "Accept: */*", "v").status, 204);
    for refused in [
        ask("POST /sql", SQL, "INSERT INTO log VALUES (2); INSERT INTO log VALUES (3)"),
        ask("PUT /tables/t/rows/k", "If-Match: *", "v"),
    ] {
        assert!(refused.status == 400 && refused.text().contains("needs a role"));
    }
    assert_eq!(served.get("/tables/log/rows?count").1, "1\n");
}
