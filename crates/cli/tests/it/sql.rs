//! `keyfold sql` with statements to run. Most of these tests also run through a server.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::harness::{Cli, FLIGHTS, Ran, Running};

/// A query that gives its one row after hours.
pub(crate) fn endless_query() -> String {
    let numbers = Vec::from_iter((0..500).map(|n| format!("({n})"))).join(",");
    format!(
        "WITH t(n) AS (VALUES {numbers}) SELECT count(*) FROM t a, t b, t c, t d, t e WHERE a.n + b.n + c.n + d.n <> e.n"
    )
}

/// A store with a table of stock, and the table's name in quotes.
fn stock() -> (Cli, String) {
    let cli = Cli::on_store_with_conditions();
    let table = format!("{:?}", cli.name("stock"));
    let script = format!(
        "CREATE TABLE {table} (sku text PRIMARY KEY, qty integer); INSERT INTO {table} VALUES ('figs', 9), ('limes', 0)"
    );
    let ran = cli.run(&["sql", &script]);
    assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (Some(0), "", ""));
    (cli, table)
}

#[test]
fn rows_print_in_each_format() {
    let (cli, table) = stock();
    let all = format!("SELECT sku, qty FROM {table} ORDER BY qty");
    assert_eq!(cli.ok(&["sql", &all]), "{\"sku\":\"limes\",\"qty\":0}\n{\"sku\":\"figs\",\"qty\":9}\n");
    assert_eq!(cli.ok(&["sql", &all, "-o", "csv"]), "sku,qty\nlimes,0\nfigs,9\n");
    assert_eq!(cli.ok(&["sql", &all, "-o", "table"]), "sku    qty\nlimes    0\nfigs     9\n");
    assert_eq!(cli.ok(&["sql", &format!("{all} LIMIT 0"), "-o", "csv"]), "sku,qty\n");
    assert_eq!(cli.ok(&["sql", &format!("{all} LIMIT 0")]), "");
    assert_eq!(cli.ok(&["sql", "SELECT '=1+1' AS a", "-o", "csv"]), "a\n'=1+1\n");
    let plan = cli.ok(&["sql", &format!("explain {all}")]);
    assert!(plan.contains(&cli.name("stock")) && !plan.contains("\"plan\""), "{plan}");
    let update = format!("UPDATE {table} SET qty = qty + 1 WHERE sku = 'figs' RETURNING qty");
    assert_eq!(cli.json(&["sql", &update]), [json!({"qty": 10})]);
}

#[test]
fn a_declared_table_joins_an_undeclared_one_on_any_store() {
    let cli = Cli::on_any_store();
    let (stock, sales) = (cli.name("stock"), cli.name("sales"));
    cli.ok(&["sql", &format!("CREATE TABLE {stock:?} (sku text PRIMARY KEY, price numeric)")]);
    cli.ok(&["put", &stock, "figs", r#"{"sku":"figs","price":0.1}"#]);
    for sale in ["1", "2"] {
        cli.ok(&["put", &sales, sale, &format!(r#"{{"sku":"figs","qty":{sale}}}"#)]);
    }
    let query =
        format!("SELECT sku, sum(qty * price) FROM {sales:?} JOIN {stock:?} USING (sku) GROUP BY sku");
    assert_eq!(cli.json(&["sql", &query]), [json!({"sku": "figs", "sum": 0.3})]);
}

#[test]
fn a_parameter_is_json_or_else_text() {
    let query = "SELECT $1 AS a, $2 AS b, $3 AS c, $4 AS d, $5 AS e, $6 AS f";
    let values = ["-12345678901234567890.123", "007", "\"7\"", "'; DROP TABLE t", "null", "[1]"];
    let args = [&["sql", query][..], &values.map(|value| ["--param", value]).concat()].concat();
    let cli = Cli::on_any_store();
    let expected =
        r#"{"a":-12345678901234567890.123,"b":"007","c":"7","d":"'; DROP TABLE t","e":null,"f":[1]}"#;
    assert_eq!(cli.ok(&args).trim_end(), expected);
    let as_typed =
        ["sql", "SELECT $1 || $2 AS a LIMIT $3", "--param", "12E3", "--param", " 1.10", "--param", "2"];
    assert_eq!(cli.ok(&as_typed).trim_end(), r#"{"a":"12E3 1.10"}"#);
    assert!(cli.fails(2, &["sql", "SELECT $2", "--param", "1"]).contains("$2"));
}

#[test]
fn a_script_stops_at_its_first_error_and_gives_the_line() {
    let (cli, table) = stock();
    for mistake in ["SELEC 1".into(), format!("SELECT 1 / qty FROM {table} WHERE sku = 'limes'")] {
        let ran = cli.pipe(&format!("SELECT 1 AS a;\n-- Next\n\n{mistake};\nDELETE FROM {table}"), &["sql"]);
        assert_eq!((ran.code, &*ran.stdout), (Some(2), "{\"a\":1}\n"));
        assert!(ran.stderr.contains("line 4"), "{}", ran.stderr);
    }
    let open = cli.fails(2, &["sql", &format!("SELECT 1;\nBEGIN;\nDELETE FROM {table};")]);
    assert!(open.contains("began at line 2 was rolled back"), "{open}");
    assert_eq!(cli.json(&["sql", &format!("SELECT count(*) FROM {table}")]), [json!({"count": 2})]);
}

#[test]
fn a_script_is_read_as_editors_save_it() {
    let cli = Cli::on_any_store();
    let script = "\u{feff}-- one; two\r\nSELECT 'é;' AS a; /* ; */\r\nSELECT\r\n2 AS b -- the end";
    let utf16 = |bytes: fn(u16) -> [u8; 2]| Vec::from_iter(script.encode_utf16().flat_map(bytes));
    let run = |bytes: &[u8]| {
        fs::write(cli.folder().join("q.sql"), bytes).unwrap();
        cli.run(&["sql", "-f", "q.sql"])
    };
    for bytes in [script.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        assert_eq!(run(&bytes).stdout, "{\"a\":\"é;\"}\n{\"b\":2}\n");
    }
    assert_eq!(cli.json(&["sql", &script[3..]]).len(), 2);
    let latin = run(b"SELECT 1;\nSELECT '\xe9'");
    assert!(latin.stdout.is_empty() && latin.stderr.contains("line 2 of q.sql is not UTF-8"), "{latin:?}");
    assert!(cli.fails(2, &["sql", "q.sql"]).contains("put -f before it"));
    assert!(cli.fails(2, &["sql", "-f", "absent.sql"]).contains("absent.sql"));
}

#[test]
fn options_that_would_do_nothing_are_refused() {
    let cli = Cli::on_any_store();
    assert!(cli.refuses(&["sql", "--wach"]).contains("neither an option nor a statement"));
    assert!(cli.refuses(&["sql", "--memory", "512", "SELECT 1"]).contains("give a unit"));
}

#[test]
fn files_are_read_with_options_and_need_no_store() {
    let cli = Cli::on_directory();
    fs::write(cli.folder().join("p.csv"), "zip;price\n10001;1,5\n10002;none\n").unwrap();
    let query = "SELECT min(zip), sum(price) FROM 'p.csv'";
    let ran = cli.run(&[
        "sql",
        query,
        "--text",
        "zip",
        "--null",
        "none",
        "--decimal",
        "comma",
        "--memory",
        "64MiB",
    ]);
    assert_eq!(
        (&*ran.stdout, &*ran.stderr),
        ("{\"min\":\"10001\",\"sum\":1.5}\n", "note: p.csv: guessed: delimiter ';'\n")
    );
    assert_eq!(cli.pipe("n\n1\n2\n", &["sql", "SELECT sum(n) FROM '-'"]).stdout, "{\"sum\":3}\n");
    let twice = cli.pipe("n,m\n1,5\n2,6\n", &["sql", "SELECT n FROM '-' LIMIT 1; SELECT sum(m) FROM '-'"]);
    assert_eq!(twice.stdout, "{\"n\":1}\n{\"sum\":11}\n");
    assert!(cli.pipe("SELECT count(*) FROM '-'", &["sql"]).stderr.contains("holds the statements"));
    assert_eq!(cli.json(&["sql", "SELECT 1 AS a"]), [json!({"a": 1})]);
    assert!(cli.fails(2, &["sql", "SELECT * FROM absent"]).contains("there is no store at"));
    assert!(!cli.folder().join("keyfold-data").exists());
}

#[test]
fn a_statement_that_runs_again_after_a_conflict_still_has_its_input() {
    let cli = Cli::on_directory();
    cli.ok(&["sql", "CREATE TABLE t (id integer PRIMARY KEY, s text); INSERT INTO t VALUES (0, 'old')"]);
    let upsert = "INSERT INTO t SELECT * FROM '-' ON CONFLICT (id) DO UPDATE SET s = excluded.s";
    let mut child = cli.command(&["sql", upsert]).stdin(Stdio::piped()).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    // This is more than a pipe holds, so by its end the statement has taken its snapshot.
    let rows = String::from_iter((0..100).map(|id| format!("{id},{}\n", "x".repeat(20_000))));
    write!(input, "id,s\n{rows}").unwrap();
    cli.ok(&["sql", "UPDATE t SET s = 'rival'"]);
    drop(input);
    assert!(child.wait().unwrap().success());
    assert_eq!(cli.json(&["sql", "SELECT count(*) FROM t WHERE s LIKE 'x%'"]), [json!({"count": 100})]);
}

#[test]
fn a_server_keeps_its_files_its_memory_and_its_rights() {
    let cli = Cli::on_directory();
    cli.ok(&["put", "t", "a", r#"{"n":1}"#]);
    let server = cli.start(&["serve", "--listen", "0"]);
    let address = server.event()["address"].as_str().unwrap().to_owned();
    let refusal = |args: &[&str]| cli.refuses(&[&["--store", &address, "sql"], args].concat());
    assert!(refusal(&[&format!("SELECT * FROM '{FLIGHTS}'")]).contains("file"));
    assert!(refusal(&["SELECT 1", "--memory", "1GiB"]).contains("keyfold serve"));
    refusal(&["DELETE FROM t"]);
    assert_eq!(cli.json(&["--store", &address, "sql", "SELECT * FROM t"]), [json!({"n": 1})]);
}

/// Runs `script`, and closes its output after the first byte.
fn run_until_closed(cli: &Cli, script: &str) -> Ran {
    let mut child =
        cli.command(&["sql", script]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    child.wait_with_output().unwrap().into()
}

#[test]
fn a_closed_pipe_stops_a_query_that_is_printing_nothing() {
    let (cli, table) = stock();
    let script = format!("SELECT 1; {}", endless_query());
    let ran = run_until_closed(&cli, &script);
    assert_eq!((ran.code, &*ran.stderr), (Some(0), ""));

    let ran = run_until_closed(&cli, &format!("{script}; DELETE FROM {table}"));
    assert!(ran.code == Some(2) && ran.stderr.contains("standard output was closed"), "{ran:?}");
    assert_eq!(cli.json(&["sql", &format!("SELECT count(*) FROM {table}")]), [json!({"count": 2})]);
}

#[test]
fn an_interrupt_ends_a_script_and_its_transaction() {
    let (cli, table) = stock();
    let script = format!("BEGIN; DELETE FROM {table}; SELECT 1; {}; COMMIT", endless_query());
    let mut running = Running::start(cli.command(&["sql", &script]));
    running.line();
    kill_process(Pid::from_child(&running.child), Signal::INT).unwrap();
    assert_eq!(running.child.wait().unwrap().signal(), Some(Signal::INT.as_raw()));
    assert_eq!(cli.json(&["sql", &format!("SELECT count(*) FROM {table}")]), [json!({"count": 2})]);
}

#[test]
fn a_watched_join_follows_both_its_tables_on_any_store() {
    let cli = Cli::on_any_store();
    let (stock, sales) = (cli.name("stock"), cli.name("sales"));
    cli.ok(&["put", &stock, "figs", r#"{"price":2}"#]);
    cli.ok(&["put", &sales, "1", r#"{"sku":"figs","qty":3}"#]);
    let query = format!(
        "SELECT qty * price AS total FROM {sales:?} JOIN {stock:?} s ON sku = s._key WHERE 6 / qty > $1"
    );
    let watch = Running::start(cli.command(&["sql", "--watch", &query, "--param", "0"]));
    let next =
        |wanted: &str| std::iter::repeat_with(|| watch.line()).find(|line| line.contains(wanted)).unwrap();
    assert_eq!(next("key"), r#"{"event":"insert","key":["1"],"value":{"total":6}}"#);
    cli.ok(&["put", &stock, "figs", r#"{"price":5}"#]);
    assert_eq!(next("key"), r#"{"event":"update","key":["1"],"old":{"total":6},"value":{"total":15}}"#);
    cli.ok(&["put", &sales, "1", r#"{"sku":"figs","qty":0}"#]);
    assert_eq!(next("key"), r#"{"event":"remove","key":["1"],"old":{"total":15}}"#);
    assert!(next("commit").ends_with(r#","errors":1}"#));
}

#[test]
fn a_watch_runs_nothing_unless_its_last_statement_is_a_query() {
    let (cli, table) = stock();
    let script = format!("DELETE FROM {table}; DELETE FROM {table}");
    assert!(cli.refuses(&["sql", "--watch", &script]).contains("nothing was run"));
    let script = format!("DELETE FROM {table} WHERE qty = 0; SELECT sku FROM {table}");
    let watch = Running::start(cli.command(&["sql", "--watch", &script, "-o", "csv"]));
    assert_eq!([watch.line(), watch.line()], ["event,sku,position", "insert,figs,"]);
}
