//! Declared columns, indexes, ttl and history, changed by one process and obeyed by others.

use keyfold::{Alteration, ErrorKind, Schema, Server, ServerOptions, Settings};
use serde_json::{Value, json};

use crate::harness::Cli;

const STORE: &str = "keyfold-data";

fn listing(cli: &Cli, store: &str) -> Value {
    let [table] = &cli.json(&["--store", store, "tables"])[..] else { panic!("there is one table") };
    table.clone()
}

#[test]
fn racing_commands_each_change_the_definition() {
    let cli = Cli::on_any_store();
    let table = &*cli.name("t");
    cli.ok(&["create", table, "--column", "id integer", "--key", "id"]);
    std::thread::scope(|scope| {
        for name in ["a", "b", "c"] {
            let cli = &cli;
            // In quotes, since the column may not be declared yet.
            scope.spawn(move || cli.ok(&["index", "create", table, name, &format!("{name:?},id")]));
            scope.spawn(move || cli.ok(&["alter", table, "--add-column", &format!("{name} text")]));
        }
    });
    cli.ok(&["put", table, "1", r#"{"id":1,"a":"","b":"","c":""}"#]);
    assert!(cli.fails(2, &["put", table, "2", r#"{"id":2,"b":2}"#]).contains(r#"column "b""#));
    cli.ok(&["index", "drop", table, "b"]);
    let mut names =
        Vec::from_iter(cli.json(&["index", "list", table]).iter().map(|it| it["index"].to_string()));
    names.sort();
    assert_eq!(names, [r#""a""#, r#""c""#]);

    cli.ok(&["drop", table, "--yes"]);
    cli.ok(&["put", table, "2", "anything"]);
    assert_eq!(cli.ok(&["index", "list", table]), "");
    assert!(cli.fails(2, &["alter", table, "--column", "id integer"]).contains(r#"row "2""#));
}

#[test]
fn an_open_store_and_a_server_obey_a_change_as_soon_as_it_has_returned() {
    let cli = Cli::on_directory();
    let open = || keyfold::open(cli.folder().join(STORE)).unwrap();
    let options =
        ServerOptions { listen: "127.0.0.1:0".parse().unwrap(), writable: true, ..Default::default() };
    let server = Server::start(open(), options).unwrap();
    let address = &*format!("tcp://{}", server.address());
    let tables = [open(), keyfold::open(address).unwrap()].map(|store| store.table("t").unwrap());
    for store in [STORE, address] {
        tables.iter().for_each(|table| _ = table.put("k", r#"{"n":1.5}"#).unwrap());
        tables[0].put("k", r#"{"n":1}"#).unwrap();
        cli.ok(&["--store", store, "alter", "t", "--column", "n integer"]);
        for table in &tables {
            let error = table.put("k", r#"{"n":1.5}"#).unwrap_err();
            assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("whole"), "{error}");
        }
        cli.ok(&["--store", store, "alter", "t", "--no-columns"]);
    }

    let (remote, schema) =
        (keyfold::open(address).unwrap(), Schema::parse(["id text", "n int"], ["id"]).unwrap());
    remote.drop_table("t").unwrap();
    let table = remote.create_declared("t", &Settings::default(), &schema).unwrap();
    let imported = cli.pipe("id,n\n007,1\n", &["--store", address, "import", "t", "-"]);
    assert_eq!(table.get("007").unwrap().unwrap(), r#"{"id":"007","n":1}"#, "{imported:?}");
    cli.ok(&["--store", address, "alter", "t", "--add-column", "spare text"]);
    cli.ok(&["--store", address, "alter", "t", "--drop-column", "spare"]);
    // With no --key, the primary key stays.
    cli.ok(&["--store", address, "alter", "t", "--column", "id text", "--column", "n int"]);
    assert_eq!(table.definition().unwrap().schema, Some(schema));
    table.create_index("by_n", ["n"]).unwrap();
    assert_eq!(table.drop_index("by_m").unwrap_err().kind(), ErrorKind::NotFound);
    table.alter(Alteration::Ttl(Some(std::time::Duration::from_secs(3600)))).unwrap();
    assert_eq!(cli.json(&["--store", address, "index", "list", "t"])[0]["state"], "ready");
    for listed in [listing(&cli, STORE), listing(&cli, address)] {
        assert_eq!((&listed["indexes"], &listed["key"]), (&json!(["by_n (n)"]), &json!(["id"])));
        assert_eq!(listed["ttl_ms"], 3_600_000);
    }
}

#[test]
fn a_watcher_hears_of_a_shorter_ttl_and_nothing_revives_its_rows() {
    let cli = Cli::on_directory();
    cli.ok(&["put", "t", "old", "1"]);
    let watch = cli.start(&["watch", "t"]);
    assert_eq!(watch.batch().0.len(), 1);
    cli.ok(&["alter", "t", "--ttl", "1ms"]);
    assert_eq!(watch.changes(), [json!({"event": "remove", "key": "old", "old": "1", "cause": "expired"})]);
    cli.ok(&["alter", "t", "--ttl", "none"]);
    cli.ok(&["put", "t", "new", "1"]);
    assert_eq!(watch.changes(), [json!({"event": "insert", "key": "new", "value": "1"})]);

    cli.ok(&["compact", "t"]);
    let marks = ["old", "new"].map(|key| cli.json(&["history", "t", key])[0].get("expired").cloned());
    assert_eq!(marks, [Some(json!(true)), None]);
    cli.ok(&["backup", "copy"]);
    cli.ok(&["verify", "--salvage", "salvaged"]);
    for store in [STORE, "copy", "salvaged"] {
        assert_eq!(cli.json(&["--store", store, "scan", "t"]), [json!({"key": "new", "value": "1"})]);
    }
}

#[test]
fn a_store_that_is_open_compacts_by_a_changed_history() {
    let cli = Cli::on_directory();
    let table = keyfold::open(cli.folder().join(STORE)).unwrap().table("t").unwrap();
    table.put("k", "1").unwrap();
    table.put("k", "2").unwrap();
    for (history, writes) in [("1h", 2), ("none", 1)] {
        cli.ok(&["alter", "t", "--keep-history", history]);
        table.compact().unwrap();
        assert_eq!(table.history("k").unwrap().len(), writes);
    }
}

#[test]
fn copies_keep_a_definition_and_damage_to_it_is_never_passed_over() {
    let cli = Cli::on_directory();
    cli.ok(&["create", "t", "--column", "n integer"]);
    cli.ok(&["alter", "t", "--keep-history", "1h"]);
    cli.ok(&["index", "create", "t", "by_n", "n"]);
    assert!(cli.run(&["backup", "copy"]).stderr.contains("copied 1 table"));
    cli.ok(&["verify", "--salvage", "salvaged"]);
    for store in ["copy", "salvaged"] {
        let listed = listing(&cli, store);
        assert_eq!(
            (&listed["indexes"], &listed["keep_history_ms"]),
            (&json!(["by_n (n)"]), &json!(3_600_000))
        );
        cli.fails(2, &["--store", store, "put", "t", "k", "text"]);
    }

    let segment = cli.folder().join(STORE).join("tables/__catalogue/00000000000000000000.log");
    let mut bytes = std::fs::read(&segment).unwrap();
    let place = bytes.windows(4).position(|window| window == b"by_n").unwrap();
    bytes[place] ^= 1;
    std::fs::write(&segment, bytes).unwrap();
    for command in [&["verify"][..], &["put", "t", "k", "{}"], &["put", "u", "k", "1"], &["scan", "t"]] {
        let error = cli.fails(2, command);
        assert!(error.contains("__catalogue") && error.contains("damaged"), "{error}");
    }
    cli.fails(2, &["verify", "--salvage", "rescued"]);
    assert_eq!(listing(&cli, "rescued")["columns"], json!(["n integer"]));
}

#[test]
fn salvage_removes_each_ttl_if_the_catalogue_has_lost_records() {
    let cli = Cli::on_directory();
    cli.ok(&["create", "t", "--ttl", "1h"]);
    cli.ok(&["put", "t", "a", "1"]);
    cli.ok(&["alter", "t", "--ttl", "none"]);
    let segment = cli.folder().join(STORE).join("tables/__catalogue/00000000000000000000.log");
    let mut bytes = std::fs::read(&segment).unwrap();
    for place in 0..bytes.len() {
        if bytes[place..].starts_with(b"t/table/") {
            bytes[place] = b'?';
        }
    }
    std::fs::write(&segment, bytes).unwrap();
    let report = cli.fails(2, &["verify", "--salvage", "new"]);
    assert!(report.contains("t: its ttl of 1h is removed"), "{report}");
    assert_eq!(listing(&cli, "new").get("ttl_ms"), None);
    assert_eq!(cli.ok(&["--store", "new", "get", "t", "a"]).trim(), "1");
}

#[test]
fn a_declared_table_comes_back_from_csv() {
    let columns = ["id text", "doc json", "note text", "ok boolean", "n numeric", "never integer default 5"];
    let columns = columns.map(|column| ["--column", column]).concat();
    let docs = json!(["123", 123, -5, "true", true, "null", null, "", "NA", " a ", "=1", "[1]", [1], {"a": "b,\"c"}]);
    let notes = json!(["007", "", "NA", null, "-1", "'1", " "]);
    for (declared_key, imported_key) in [(&["--key", "id"][..], &[][..]), (&[], &["--key", "key"])] {
        let cli = Cli::on_directory();
        for table in ["t", "copy"] {
            cli.ok(&[&["create", table], &columns[..], declared_key].concat());
        }
        let table = keyfold::open(cli.folder().join(STORE)).unwrap().table("t").unwrap();
        for (n, doc) in docs.as_array().unwrap().iter().enumerate() {
            let id = if declared_key.is_empty() { "same".into() } else { n.to_string() };
            let row =
                json!({"id": id, "doc": doc, "note": notes[n % 7], "ok": n % 2 == 0, "n": n as f64 / 4.0});
            table.put(n.to_string(), row.to_string()).unwrap();
        }
        let csv = cli.ok(&["scan", "t", "--output", "csv"]);
        let imported = cli.pipe(&csv, &[&["import", "copy", "-"], imported_key].concat());
        let mut expected = cli.json(&["scan", "t"]);
        expected.iter_mut().for_each(|row| row["value"]["never"] = Value::Null);
        assert_eq!(cli.json(&["scan", "copy"]), expected, "{csv}{imported:?}");
    }
}

#[test]
fn options_that_cannot_be_obeyed_are_refused_with_advice() {
    let cli = Cli::on_directory();
    cli.ok(&["put", "t", "a", "1"]);
    assert!(cli.fails(2, &["scan", "t", "--cursors", "--output", "csv"]).contains("leave out --output"));
    assert!(cli.ok(&["scan", "t", "--cursors", "--output", "jsonl"]).contains("cursor"));
    let refusal = cli.fails(2, &["alter", "t", "--ttl", "0s"]);
    assert!(refusal.contains("it must be 1ms or more. To remove the setting, write none"), "{refusal}");
}
