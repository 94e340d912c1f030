//! Writing, reading and looking after tables.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::harness::Cli;

fn stock(cli: &Cli) -> String {
    let table = cli.name("stock");
    for (key, value) in [("fruit/apple", r#"{"qty":9}"#), ("fruit/fig", r#"{"qty":2}"#), ("nut", "loose")] {
        cli.ok(&["put", &table, key, value]);
    }
    table
}

#[test]
fn a_put_is_read_by_the_next_process_until_it_is_deleted() {
    let cli = Cli::on_any_store();
    let table = stock(&cli);
    assert_eq!(cli.ok(&["get", &table, "nut"]), "loose\n");
    cli.ok(&["put", &table, "-1", ""]);
    assert_eq!(cli.ok(&["get", &table, "-1"]), "\n");
    cli.ok(&["delete", &table, "nut", "-1", "never-there"]);
    assert!(cli.fails(1, &["get", &table, "nut"]).contains("no row"));
    assert_eq!(cli.ok(&["scan", &table, "--count"]), "2\n");
}

#[test]
fn scan_selects_by_range_filter_and_limit() {
    let cli = Cli::on_any_store();
    let table = stock(&cli);
    let keys = |options: &[&str]| {
        let rows = cli.json(&[&["scan", &table], options].concat());
        rows.iter().map(|row| row["key"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(keys(&[]), "fruit/apple fruit/fig nut");
    assert_eq!(keys(&["--from", "fruit/fig", "--to", "nut"]), "fruit/fig");
    assert_eq!(keys(&["--reverse", "--to", "nut", "--limit", "1"]), "fruit/fig");
    assert_eq!(keys(&["--prefix", "fruit/", "--where", "qty > 5"]), "fruit/apple");
    assert_eq!(keys(&["--contains", "oos"]), "nut");
    assert_eq!(keys(&["--key", "nut", "--value", "tight"]), "");
    assert_eq!(keys(&["--from", "z", "--to", "a"]), "");
}

#[test]
fn values_print_as_objects_strings_or_base64() {
    let cli = Cli::on_any_store();
    let table = cli.name("odd");
    for (key, value) in
        [(&b"a"[..], &br#"{"n": 1.50}"#[..]), (b"b", b"{\n}"), (b"c", b"[1]"), (b"\xff", b"\xfe")]
    {
        let arguments = [key, value].map(OsStr::from_bytes);
        assert!(cli.command(&["put", &table]).args(arguments).status().unwrap().success());
    }
    let expected = r#"{"key":"a","value":{"n": 1.50}}
{"key":"b","value":"{\n}"}
{"key":"c","value":"[1]"}
{"key_base64":"/w==","value_base64":"/g=="}
"#;
    assert_eq!(cli.ok(&["scan", &table]), expected);
}

#[test]
fn the_aligned_table_spells_out_control_characters() {
    let cli = Cli::on_any_store();
    let table = cli.name("odd");
    cli.ok(&["put", &table, "a\x1b[2J", r#"{"n":100,"note":"x\ny"}"#]);
    cli.ok(&["put", &table, "日本", r#"{"n":null,"note":""}"#]);
    let expected = "KEY            n  note\na\\u001b[2J   100  x\\ny\n日本        null  \"\"\n";
    assert_eq!(cli.ok(&["scan", &table, "--output", "table"]), expected);
}

#[test]
fn a_mistyped_table_or_field_lists_the_real_ones() {
    let cli = Cli::on_directory();
    stock(&cli);
    assert!(cli.fails(2, &["get", "stok", "nut"]).contains("the tables are: stock"));
    let ran = cli.run(&["scan", "stock", "--where", "amount > 5"]);
    assert!(ran.stdout.is_empty() && ran.stderr.contains("the fields are: qty"), "{ran:?}");
}

#[test]
fn reads_create_nothing() {
    let cli = Cli::on_directory();
    assert_eq!(cli.ok(&["tables"]), "");
    for command in ["scan", "watch", "compact", "verify", "drop", "expire"] {
        assert!(cli.fails(2, &[command, "stock"]).contains("no tables yet"), "{command}");
    }
    assert!(cli.fails(2, &["put", "../stock", "k", "v"]).contains("not a table name"));
    assert!(cli.fails(2, &["put", "stock", &"k".repeat(65_536), "v"]).contains("65535"));
    assert_eq!(cli.folder().read_dir().unwrap().count(), 0);
}

#[test]
fn tables_are_created_listed_compacted_and_dropped() {
    let cli = Cli::on_directory();
    cli.ok(&["create", "empty"]);
    assert!(cli.fails(2, &["create", "empty"]).contains("exists already"));
    stock(&cli);
    cli.ok(&["put", "stock", "nut", "packed"]);
    cli.ok(&["compact", "stock"]);
    cli.ok(&["verify"]);
    assert_eq!(cli.json(&["history", "stock", "nut"]).len(), 1);
    let listed: Vec<_> =
        cli.json(&["tables"]).iter().map(|table| json!([table["table"], table["rows"]])).collect();
    assert_eq!(listed, [json!(["empty", 0]), json!(["stock", 3])]);
    cli.ok(&["drop", "stock"]);
    cli.ok(&["put", "stock", "new", "1"]);
    assert_eq!(cli.json(&["scan", "stock"]), [json!({"key": "new", "value": "1"})]);
}

#[test]
fn more_tables_than_open_files_are_listed_and_verified() {
    let cli = Cli::on_directory();
    let store = keyfold::open(cli.folder().join("many")).unwrap();
    for table in 0..100 {
        store.table(&format!("t{table}")).unwrap().put("k", "1").unwrap();
    }
    for command in ["tables", "verify"] {
        let script = ["-c", r#"ulimit -n 64 && exec "$@""#, "sh", env!("CARGO_BIN_EXE_keyfold"), command];
        let output =
            Command::new("sh").args(script).env("KEYFOLD_STORE", cli.folder().join("many")).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.success() && said.lines().count() == 100, "{command}: {said}");
    }
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let cli = Cli::on_any_store();
    let table = stock(&cli);
    for args in [&["scan", &table][..], &["watch", &table], &["get", &table, "nut"], &["completions", "bash"]]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = cli.command(args).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{args:?}: {output:?}");
    }
}
