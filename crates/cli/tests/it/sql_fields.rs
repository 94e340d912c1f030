//! SQL on fields that have no declared type, which must mean the same in a table, a file and `--where`.

use std::fs;

use crate::harness::Cli;

/// A store whose table `t` has the rows of the file `t.jsonl`.
fn with_rows(rows: &[&str]) -> Cli {
    let cli = Cli::on_directory();
    let lines = rows.iter().zip(1..).map(|(fields, id)| format!("{{\"id\":{id},{fields}}}\n"));
    fs::write(cli.folder().join("t.jsonl"), String::from_iter(lines)).unwrap();
    assert_eq!(cli.run(&["import", "t", "t.jsonl", "--key", "id"]).code, Some(0));
    cli
}

/// The values of the result, run together.
fn values(cli: &Cli, query: &str) -> String {
    cli.ok(&["sql", query, "-o", "csv"]).lines().skip(1).collect()
}

#[track_caller]
fn assert_passes(cli: &Cli, condition: &str, ids: &str) {
    for source in ["t", "'t.jsonl'"] {
        let query = format!("SELECT id FROM {source} WHERE {condition} ORDER BY id");
        assert_eq!(values(cli, &query), ids, "{query}");
    }
    let rows = cli.json(&["scan", "t", "--where", condition]);
    assert_eq!(String::from_iter(rows.iter().map(|row| row["value"]["id"].to_string())), ids, "{condition}");
}

#[track_caller]
fn assert_refused(cli: &Cli, condition: &str, cause: &str) {
    let queries = ["t", "'t.jsonl'"].map(|source| format!("SELECT id FROM {source} WHERE {condition}"));
    for args in [&["sql", &queries[0]][..], &["sql", &queries[1]], &["scan", "t", "--where", condition]] {
        let error = cli.fails(2, args);
        assert!(error.contains(cause), "{args:?}: {error}");
    }
}

#[test]
fn timestamps_compare_with_quoted_times_as_instants() {
    let cli = with_rows(&[
        r#""ts":"2024-04-01T10:00:00Z","day":"2024-04-01""#,
        r#""ts":"2024-04-02 00:30:00.000+14:30","day":"2024-04-02""#,
        r#""ts":"2024-03-31T19:00-05:00""#,
        r#""ts":"never""#,
        r#""ts":7"#,
    ]);
    let cases = [
        ("ts BETWEEN '2024-04-01 09:00' AND '2024-04-01 17:00'", "12"),
        ("ts NOT BETWEEN '2024-04-01 09:00' AND '2024-04-01 17:00'", "34"),
        ("ts = '2024-04-01 12:00+02'", "12"),
        ("ts <> '2024-04-01 10:00'", "34"),
        ("'2024-04-01 09:00' > ts", "3"),
        ("ts = '2024-04-01'", "3"),
        ("ts < '2024-04-02'", "123"),
        ("ts IN ('2024-04-01', '2024-05-01 10:00', 'never')", "34"),
        ("ts IS NOT DISTINCT FROM '2024-04-01 10:00'", "12"),
        ("ts BETWEEN '0001-01-01' AND '9999-12-31 23:59'", "123"),
        ("ts::text < '2024-04-01'", "3"),
        ("day >= '2024-04-02T00:00:00Z'", "2"),
    ];
    cases.into_iter().for_each(|(condition, ids)| assert_passes(&cli, condition, ids));
    cli.ok(&["sql", "CREATE INDEX ON t (ts); CREATE INDEX ON t (day)"]);
    cases.into_iter().for_each(|(condition, ids)| assert_passes(&cli, condition, ids));

    let plan = |condition| cli.ok(&["sql", &format!("EXPLAIN SELECT id FROM t WHERE {condition}")]);
    let (of_dates, of_times) = (plan("day = '2024-04-01'"), plan("ts > '2024-04-01 09:00'"));
    assert!(of_dates.contains("where day = '2024-04-01'") && !of_dates.contains("AND"), "{of_dates}");
    assert!(of_times.contains("ts >= '2024-03-31'") && !of_times.contains("Filter"), "{of_times}");
}

#[test]
fn a_view_keeps_its_meaning_as_rows_come() {
    let cli = with_rows(&[r#""day":"2024-04-01","props":{"loadMs":5}"#]);
    cli.ok(&["sql", "CREATE VIEW v AS SELECT props.loadms AS ms FROM t WHERE day <= '2024-04-01'"]);
    cli.ok(&["put", "t", "2", r#"{"day":"2024-04-01T00:00Z","props":{"loadMs":6,"loadms":9}}"#]);
    assert_eq!(values(&cli, "SELECT ms FROM v ORDER BY 1"), "56");
}

#[test]
fn dates_that_would_be_compared_as_text_are_refused() {
    let cli = with_rows(&[
        r#""long":"11.09.2023","short":"31.12.23","version":"1.10.12""#,
        r#""long":"08.02.2024","short":"08.02.24","version":"2.3.14""#,
    ]);
    for column in ["long", "short"] {
        for test in [">= '2024-01-01'", "= '2024-02-08 00:00'", "IN ('2024-02-08')", "< '01.01.2024'"] {
            assert_refused(&cli, &format!("{column} {test}"), "to_date");
        }
        for query in [format!("SELECT min({column}) FROM t"), format!("SELECT id FROM t ORDER BY {column}")] {
            assert!(cli.refuses(&["sql", &query]).contains("to_date"), "{query}");
        }
    }
    for condition in ["long = '08.02.2024'", "to_date(short, 'DD.MM.YY') > '2024-01-01'", "version > '2'"] {
        assert_passes(&cli, condition, "2");
    }
    assert_eq!(cli.ok(&["scan", "t", "--where", r#"long < "1""#, "--count"]), "1\n");
    cli.ok(&["sql", "CREATE TABLE declared (d text); INSERT INTO declared SELECT long FROM t"]);
    assert_eq!(values(&cli, "SELECT min(d) FROM declared"), "08.02.2024");
}

#[test]
fn a_member_matches_in_any_letter_case() {
    let cli = with_rows(&[
        r#""props":{"aB":1,"noValue":null}"#,
        r#""props":{"loadMs":5,"Ab":2,"Page":{"topUrl":"x"}}"#,
    ]);
    assert_passes(&cli, "(props.loadms = 5 AND PROPS.page.TOPURL = 'x')", "2");
    assert_passes(&cli, "(props.aB = 1)", "1");
    assert_refused(&cli, "(props.ab = 1)", "is ambiguous");
    assert_refused(&cli, r#"(props."loadms" = 5)"#, r#"did you mean "loadMs"?"#);
    assert_refused(&cli, "(props.lodms = 5)", r#"did you mean "loadMs"?"#);
    assert_refused(&cli, "(props.novalue = 5)", "write props->'noValue'");
}

#[test]
fn text_in_double_quotes_is_pointed_out() {
    let cli = with_rows(&[r#""status":"paid","notes":"x""#]);
    assert_refused(&cli, r#"(status = "paid")"#, r#"no column "paid". Text goes in single quotes, at"#);
    assert_refused(&cli, r#"(status = "note")"#, r#"Text goes in single quotes. Or did you mean "notes"?"#);
}

#[test]
fn an_index_on_a_member_serves_its_text() {
    let skus = [r#""A""#.into(), r#""7""#.into(), "true".into(), "[1]".into()].into_iter();
    let skus = skus.chain((0..3000).map(|number| number.to_string()));
    let rows = Vec::from_iter(skus.map(|sku: String| format!(r#""props":{{"sku":{sku}}}"#)));
    let cli = with_rows(&Vec::from_iter(rows.iter().map(String::as_str)));
    cli.ok(&["sql", r#"CREATE INDEX ON t ("props.sku")"#]);
    let query = |test| format!("SELECT id FROM t WHERE props->>'sku' {test} ORDER BY id");
    for (test, ids) in [("= 'A'", "1"), ("= '7'", "212"), ("= '7.0'", ""), ("IN ('A', 'true')", "13")] {
        assert_eq!(values(&cli, &query(test)), ids, "{test}");
        assert!(cli.ok(&["sql", &format!("EXPLAIN {}", query(test))]).contains("by index"), "{test}");
    }
    assert_eq!(values(&cli, &query("= '[1]'")), "4");
    cli.ok(&["put", "t", "x", r#"{"id":9,"props":{"sku":"A"},"props.sku":"B"}"#]);
    assert_eq!(values(&cli, &query("= 'A'")), "19");
}

#[test]
fn a_padded_time_passes_a_comparison_or_its_opposite() {
    let cli = with_rows(&[r#""ts":" 2024-01-15T10:00:00Z""#, r#""ts":"2024-01-15T10:00:00Z""#]);
    assert_passes(&cli, "ts > '2024-01-01T00:00'", "2");
    assert_passes(&cli, "ts <= '2024-01-01T00:00'", "1");
    assert_passes(&cli, "ts::timestamptz > '2024-01-01T00:00'", "12");
}
