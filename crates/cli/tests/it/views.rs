//! Materialized views, which no process keeps running.

use std::process::Stdio;
use std::time::Duration;

use serde_json::json;

use crate::harness::Cli;

#[test]
fn each_command_catches_a_view_up_and_a_watch_resumes_after_a_kill() {
    let cli = Cli::on_any_store();
    let [orders, cities, totals] = ["orders", "cities", "totals"].map(|stem| cli.name(stem));
    cli.ok(&["put", &cities, "1", r#"{"id":1,"name":"Oslo"}"#]);
    cli.ok(&["put", &cities, "2", r#"{"id":2,"name":"Lima"}"#]);
    cli.ok(&["put", &orders, "a", r#"{"city":1,"total":5}"#]);
    let query = format!(
        r#"SELECT name, sum(total) FROM "{orders}" JOIN "{cities}" ON city = id
           WHERE name LIKE '%m%' OR name ~ '^O' OR name IN ('Bern', 'Rome', 'Riga') GROUP BY name"#
    );
    cli.ok(&["sql", &format!(r#"CREATE MATERIALIZED VIEW "{totals}" AS {query}"#)]);

    let watch = cli.start(&["watch", &totals]);
    assert_eq!(watch.batch().0.len(), 1);
    cli.ok(&["put", &orders, "b", r#"{"city":2,"total":2}"#]);
    let (changes, position) = watch.batch();
    assert_eq!(changes[0]["value"], json!({"name": "Lima", "sum": 2}));
    drop(watch);

    cli.ok(&["put", &orders, "b", r#"{"city":2,"total":3}"#]);
    assert_eq!(cli.json(&["get", &totals, r#"["Lima"]"#]), [json!({"name": "Lima", "sum": 3})]);
    cli.ok(&["delete", &orders, "b"]);
    let (changes, _) = cli.start(&["watch", &totals, "--resume", &position]).batch();
    assert_eq!(changes, [json!({"event": "remove", "key": r#"["Lima"]"#})]);
    assert!(cli.refuses(&["put", &totals, "x", "{}"]).contains("is a view"));
    cli.ok(&["sql", &format!(r#"DROP VIEW "{totals}""#)]);
}

#[test]
fn killed_readers_leave_a_view_right() {
    let (cli, mut random) = (Cli::on_directory(), fastrand::Rng::with_seed(1));
    let rows = Vec::from_iter((0..2000).map(|id| format!("({id}, {id})"))).join(",");
    let query = "SELECT n % 300 AS bucket, count(*), min(n) FROM numbers GROUP BY 1";
    cli.ok(&[
        "sql",
        &format!(
            "CREATE TABLE numbers (id integer PRIMARY KEY, n integer); INSERT INTO numbers VALUES {rows}"
        ),
    ]);
    cli.ok(&["sql", &format!("CREATE MATERIALIZED VIEW buckets AS {query}")]);
    for round in 0..20 {
        cli.ok(&["sql", &format!("UPDATE numbers SET n = n + {round} WHERE id % 3 = {}", round % 3)]);
        let readers = ["compact", "scan"]
            .map(|command| cli.command(&[command, "buckets"]).stdout(Stdio::null()).spawn());
        std::thread::sleep(Duration::from_micros(random.u64(..150_000)));
        for mut reader in readers.map(Result::unwrap) {
            reader.kill().and_then(|()| reader.wait()).unwrap();
        }
        let rows = |from: &str| cli.json(&["sql", &format!("SELECT * FROM {from} v ORDER BY 1")]);
        assert_eq!(rows("buckets"), rows(&format!("({query})")), "round {round}");
    }
}
