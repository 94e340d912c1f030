//! A filter means what its writer meant, or is refused.

use serde_json::{Value, json};

use crate::harness::{Cli, FLIGHTS};

fn flights(cli: &Cli) -> String {
    let table = cli.name("flights");
    cli.ok(&["import", &table, FLIGHTS, "--key", "time_hour,carrier,flight"]);
    table
}

#[test]
fn a_filter_that_would_answer_wrongly_is_refused_by_every_query() {
    let cli = Cli::on_any_store();
    let table = flights(&cli);
    std::fs::write(cli.folder().join("flights.rows"), cli.ok(&["scan", &table])).unwrap();
    let cases = [
        ("origin = JFK or LGA", "more than one value"),
        ("dep_delay != arr_delay", "write (dep_delay != arr_delay)"),
        ("t.origin = JFK", r#"the nearest is "origin""#),
        ("orgin = JFK", r#"the nearest is "origin""#),
        ("dep_delay = NULL", "JSON's word is null"),
        ("carrier > 5", "holds text"),
    ];
    let queries: [&[&str]; 8] = [
        &["scan", &table],
        &["scan", &table, "--count"],
        &["watch", &table],
        &["group", &table],
        &["group", &table, "--watch"],
        &["group", "--file", FLIGHTS],
        &["group", "--file", "flights.rows", "--format", "rows"],
        &["scan", &table, "--limit", "1", "--reverse"],
    ];
    for (comparison, cause) in cases {
        for query in queries {
            let message = cli.refuses(&[query, &["--where", comparison]].concat());
            assert!(message.contains(cause), "{query:?} {comparison}: {message}");
        }
        // The refusal ends with a spelling that is taken as it stands.
        let message = cli.refuses(&["scan", &table, "--where", comparison]);
        cli.ok(&["scan", &table, "--count", "--where", message.rsplit('`').nth(1).unwrap()]);
    }
}

#[test]
fn a_name_in_the_wrong_case_is_refused_on_a_table_and_finds_a_csv_column() {
    let cli = Cli::on_any_store();
    let table = flights(&cli);
    assert!(cli.refuses(&["scan", &table, "--where", "Origin = JFK"]).contains(r#"the nearest is "origin""#));
    let expected = cli.json(&["group", &table, "--where", "origin = JFK"]);
    assert_eq!(expected, [json!({"count": 618})]);
    assert_eq!(cli.json(&["group", "--file", FLIGHTS, "--where", "Origin = JFK"]), expected);
}

#[test]
fn a_watch_can_wait_for_a_field_and_is_not_refused_when_it_resumes() {
    let cli = Cli::on_any_store();
    let table = cli.name("jobs");
    cli.ok(&["create", &table]);
    let (_, position) = cli.start(&["watch", &table, "--where", "error != null"]).batch();
    cli.ok(&["put", &table, "a", r#"{"state":"new"}"#]);
    assert!(cli.start(&["watch", &table, "--where", "error != null"]).batch().0.is_empty());

    cli.ok(&["put", &table, "b", r#"{"Error":0}"#]);
    cli.refuses(&["watch", &table, "--where", "error != null"]);
    let resumed = cli.start(&["watch", &table, "--where", "error != null", "--resume", &position]);
    let quoted = cli.start(&["watch", &table, "--where", r#""error" != null"#]);
    for watch in [&resumed, &quoted] {
        watch.batch();
    }
    cli.ok(&["put", &table, "c", r#"{"error":"disk full"}"#]);
    for watch in [resumed, quoted] {
        assert_eq!(watch.changes()[0]["key"], "c");
    }
}

#[test]
fn a_value_that_is_also_the_name_of_a_field_is_text_and_is_pointed_out() {
    let cli = Cli::on_directory();
    cli.ok(&["put", "jobs", "a", r#"{"status":"ok","error":"none so far"}"#]);
    let ran = cli.run(&["scan", "jobs", "--count", "--where", "status != error"]);
    assert!(ran.stdout.trim() == "1" && ran.stderr.contains("compared as text"), "{ran:?}");
}

#[test]
fn a_group_asks_for_a_quoted_field_whatever_the_rows_hold() {
    let cli = Cli::on_any_store();
    let table = cli.name("t");
    cli.ok(&["put", &table, "a", r#"{"tag":"x","a,b":2}"#]);
    std::fs::write(cli.folder().join("t.csv"), "tag,\"a,b\"\nx,2\n").unwrap();
    for source in [&["group", &table][..], &["group", "--file", "t.csv"]] {
        assert!(cli.refuses(&[source, &["--by", "tags"]].concat()).contains("double quotes"));
        assert!(cli.refuses(&[source, &["--by", "\"tags"]].concat()).contains("one JSON string"));
        let query =
            ["--by", r#""tags", "tag""#, "--agg", r#"sum:"a,b",max:"tags""#, "--order-by", r#""tag":desc"#];
        let expected = json!({"tags": null, "tag": "x", "sum_a,b": 2, "max_tags": null});
        assert_eq!(cli.json(&[source, &query].concat()), [expected]);
    }
}

#[test]
fn every_query_takes_a_condition_in_sql() {
    let cli = Cli::on_any_store();
    let table = flights(&cli);
    let rows = cli.json(&["scan", &table]);
    let count = |holds: fn(&Value) -> bool| rows.iter().filter(|row| holds(&row["value"])).count();
    let later = |row: &Value| {
        row["dep_delay"].as_i64().zip(row["arr_delay"].as_i64()).is_some_and(|(dep, arr)| dep > arr)
    };
    let cases = [
        ("origin = 'JFK'", 618),
        (
            "ORIGIN = 'JFK' OR dest IN ('ORD', 'ATL')",
            count(|row| row["origin"] == "JFK" || row["dest"] == "ORD" || row["dest"] == "ATL"),
        ),
        ("dep_delay > arr_delay", count(later)),
        ("dep_delay - arr_delay > 0", count(later)),
    ];
    for (condition, expected) in cases {
        assert_eq!(cli.json(&["scan", &table, "--where", condition]).len(), expected, "{condition}");
        assert_eq!(cli.json(&["scan", &table, "--count", "--where", condition]), [json!(expected)]);
        assert_eq!(cli.start(&["watch", &table, "--where", condition]).batch().0.len(), expected);
        for source in [&["group", &table][..], &["group", "--file", FLIGHTS]] {
            assert_eq!(cli.json(&[source, &["--where", condition]].concat()), [json!({"count": expected})]);
        }
    }
    for source in [&["scan", &table, "--count"][..], &["group", &table], &["group", "--file", FLIGHTS]] {
        for (condition, cause) in
            [("orgin IN ('JFK')", r#""origin""#), ("1 / dep_delay > 0", "division by zero")]
        {
            assert!(cli.refuses(&[source, &["--where", condition]].concat()).contains(cause), "{source:?}");
        }
    }
}

#[test]
fn only_the_chosen_fields_are_printed_and_only_their_changes() {
    let cli = Cli::on_any_store();
    let table = cli.name("stock");
    cli.ok(&["put", &table, "a", r#"{"price":3,"qty":9,"from":{"farm":"Hill"}}"#]);
    cli.ok(&["put", &table, "b", r#"{"price":1,"qty":2}"#]);
    let scan = |more: &[&str]| cli.ok(&[&["scan", &table, "--fields", "from.farm,qty"], more].concat());
    let first = r#"{"key":"a","value":{"from.farm":"Hill","qty":9}}"#;
    assert_eq!(scan(&["--limit", "1"]).trim(), first);
    assert_eq!(Vec::from_iter(scan(&["--output", "csv"]).lines()), ["key,from.farm,qty", "a,Hill,9", "b,,2"]);
    assert!(scan(&["--output", "table"]).starts_with("KEY  from.farm  qty\n"));
    let cheapest: Value =
        serde_json::from_str(&scan(&["--order-by", "price", "--limit", "1", "--cursors"])).unwrap();
    assert_eq!(scan(&["--order-by", "price", "--after", cheapest["cursor"].as_str().unwrap()]).trim(), first);
    for command in ["scan", "watch"] {
        assert!(
            cli.refuses(&[command, &table, "--fields", "qty,prise"]).contains(r#"the nearest is "price""#)
        );
    }

    let watch = cli.start(&["watch", &table, "--fields", "qty", "--where", "price > 2"]);
    assert_eq!(watch.batch().0, [json!({"event": "insert", "key": "a", "value": {"qty": 9}})]);
    cli.ok(&["put", &table, "a", r#"{"price":4,"qty":9}"#]);
    cli.ok(&["put", &table, "a", r#"{"price":4,"qty":8}"#]);
    assert_eq!(
        watch.changes(),
        [json!({"event": "update", "key": "a", "old": {"qty": 9}, "value": {"qty": 8}})]
    );
    cli.ok(&["put", &table, "a", r#"{"price":1,"qty":8}"#]);
    assert_eq!(watch.changes(), [json!({"event": "remove", "key": "a", "old": {"qty": 8}})]);
}

#[test]
fn an_absent_field_is_pointed_out_unless_the_condition_ran_as_sql() {
    let cli = Cli::on_any_store();
    let table = cli.name("orders");
    cli.ok(&["put", &table, "a", r#"{"qty":9,"price":2}"#]);
    let cases = [
        ("first-name = Ann", "0\n", true),
        ("town > Oslo", "0\n", true),
        ("qty-price > 5", "1\n", false),
        ("QTY > price", "1\n", false),
    ];
    for (condition, count, is_noted) in cases {
        let ran = cli.run(&["scan", &table, "--count", "--where", condition]);
        assert_eq!((&*ran.stdout, ran.stderr.contains("counts as null")), (count, is_noted), "{ran:?}");
    }
    assert!(cli.refuses(&["scan", &table, "--fields", "*"]).contains("leave it out"));
}
