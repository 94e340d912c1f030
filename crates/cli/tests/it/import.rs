//! `keyfold import`, and the ways back out.

use std::fmt::Write as _;
use std::fs;
use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::harness::{Cli, FLIGHTS, Running};

/// A table, and a file to import into it.
pub(crate) struct Import {
    pub(crate) cli: Cli,
    pub(crate) table: String,
}

impl Import {
    pub(crate) fn on(cli: Cli) -> Self {
        Self { table: cli.name("t"), cli }
    }

    /// Writes the file, and gives the command that imports it.
    pub(crate) fn args<'a>(&'a self, text: &str, options: &'a str) -> Vec<&'a str> {
        fs::write(self.cli.folder().join("file"), text).unwrap();
        ["import", &self.table, "file"].into_iter().chain(options.split_whitespace()).collect()
    }

    /// The notes of an import that must succeed.
    #[track_caller]
    pub(crate) fn ok(&self, text: &str, options: &str) -> String {
        self.cli.fails(0, &self.args(text, options))
    }

    /// The error of an import that must fail, and change nothing.
    #[track_caller]
    pub(crate) fn refused(&self, text: &str, options: &str) -> String {
        let scan = || Some(self.cli.run(&["scan", &self.table])).map(|ran| (ran.code, ran.stdout));
        let (before, error) = (scan(), self.cli.fails(2, &self.args(text, options)));
        assert_eq!(scan(), before);
        error
    }

    pub(crate) fn values(&self) -> Vec<Value> {
        self.cli.json(&["scan", &self.table]).into_iter().map(|row| row["value"].clone()).collect()
    }
}

#[track_caller]
pub(crate) fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} in:\n{text}");
}

/// A header, and a row of about 100 bytes for each of `ids`.
pub(crate) fn numbered(ids: impl Iterator<Item = usize>, price: impl Fn(usize) -> usize) -> String {
    ids.fold("id,price,note\n".into(), |mut text, id| {
        writeln!(text, "k{id:07},{},{:x<80}", price(id), "").unwrap();
        text
    })
}

#[test]
fn the_last_record_of_a_key_wins_and_the_summary_counts_the_others() {
    let t = Import::on(Cli::on_any_store());
    let notes = t.ok("sku;qty;bin\na;1;7\nb;NA;TBC\na;3;8\n", "--key SKU");
    assert_has(
        &notes,
        &["delimiter ';'", r#""bin" is text because line 3 has "TBC""#, "2 rows from 3 records; 1 replaced"],
    );
    assert_eq!(
        t.values(),
        [json!({"sku": "a", "qty": 3, "bin": "8"}), json!({"sku": "b", "qty": null, "bin": "TBC"})]
    );
}

#[test]
fn a_file_that_is_refused_at_its_last_line_commits_nothing() {
    let t = Import::on(Cli::on_any_store());
    let text = numbered(0..30_000, |_| 1) + "short,1\n";
    assert_has(&t.refused(&text, "--key id"), &["line 30002", "2 fields", "has 3"]);
    assert_has(&t.ok(&text, "--key id --skip-bad-rows"), &["skipped 1 bad row", "30,000 rows"]);
    assert_eq!(t.cli.ok(&["scan", &t.table, "--count"]), "30000\n");
}

#[test]
fn a_missing_or_mistyped_column_lists_the_real_ones() {
    let t = Import::on(Cli::on_any_store());
    for options in ["", "--key skew", "--key sku --text skew"] {
        assert_has(&t.refused("sku,qty\na,1\n", options), &[r#"the columns are "sku", "qty""#]);
    }
    assert_has(
        &t.cli.fails(2, &["import", &t.table, "absent.csv", "--key", "k"]),
        &["absent.csv", "No such file"],
    );
}

#[test]
fn a_header_alone_makes_an_empty_table_and_a_dry_run_makes_none() {
    let t = Import::on(Cli::on_any_store());
    assert_has(&t.ok("sku\na\n", "--key sku --dry-run"), &["would import 1 row"]);
    t.cli.fails(2, &["scan", &t.table]);
    t.ok("sku\n", "--key sku");
    assert!(t.values().is_empty());
}

#[test]
fn a_change_of_type_needs_retype() {
    let t = Import::on(Cli::on_any_store());
    // The field shows its type only far into the table.
    let blanks: String = (0..300).map(|id| format!("a{id},,\n")).collect();
    t.ok(&format!("id,zip,qty\n{blanks}y,00501,5\n"), "--key id");
    assert_has(
        &t.refused("id,zip\nz,10001\n", "--key id"),
        &["\"zip\"", "text to numbers", "--text", "--retype"],
    );
    assert_has(&t.refused("id,qty\nz,1\nx,TBC\n", "--key id"), &["numbers to text", "line 3 has \"TBC\""]);
    assert_has(&t.refused(r#"{"id":"z","qty":"1"}"#, "--key id"), &["numbers to text"]);
    t.ok("id,ZIP,qty,new\nz,10001,,1\n", "--key id --text zip");
    assert_eq!(t.values().pop(), Some(json!({"id": "z", "zip": "10001", "qty": null, "new": 1})));
    t.ok("id,zip\nz,10001\n", "--key id --retype");
    assert_eq!(t.values().pop(), Some(json!({"id": "z", "zip": 10001})));
}

#[test]
fn json_lines_on_standard_input_are_committed_as_they_come() {
    let Import { cli, table } = Import::on(Cli::on_any_store());
    cli.ok(&["create", &table]);
    let watch = cli.start(&["watch", &table]);
    watch.batch();
    let mut import = cli.command(&["import", &table, "-", "--key", "id"]);
    let mut import = import.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut input = import.stdin.take().unwrap();
    input.write_all(b"{\"id\": 1}\n").unwrap();
    assert_eq!(watch.changes(), [json!({"event": "insert", "key": "1", "value": {"id": 1}})]);
    input.write_all(b"{\"id\":2}\n{oops\n{\"id\":4}\n").unwrap();
    let ended = import.wait_with_output().unwrap();
    assert_eq!(ended.status.code(), Some(2));
    assert_has(
        &String::from_utf8_lossy(&ended.stderr),
        &["standard input, line 3", "2 records were committed"],
    );
    assert_eq!(cli.ok(&["scan", &table, "--count"]), "2\n");
}

#[test]
fn an_import_that_is_killed_leaves_whole_batches_and_finishes_when_run_again() {
    const ROWS: usize = 60_000;
    let t = Import::on(Cli::on_directory());
    t.cli.ok(&["create", &t.table]);
    let watch = t.cli.start(&["watch", &t.table, "--key", "k0000000"]);
    watch.batch();
    let args = t.args(&numbered(0..ROWS, |id| id), "--key id");
    let import = Running::start(t.cli.command(&args));
    watch.changes();
    drop(import);
    let kept = t.values();
    assert!(!kept.is_empty() && kept.iter().enumerate().all(|(id, row)| row["price"] == id));
    t.cli.ok(&["verify"]);
    t.cli.ok(&args);
    assert_eq!(t.cli.ok(&["scan", &t.table, "--count"]), format!("{ROWS}\n"));
}

#[test]
fn a_table_from_csv_imports_back_from_its_csv() {
    let flights = fs::read_to_string(FLIGHTS).unwrap();
    let hazards =
        "id,zip,note,n\n=a,10001,\"\",-1.50\nb,10002,,NA\nc,,\"NULL\",2\nd,1,\"+1, \"\"x\"\"\ny\",3\n";
    for (text, key, more) in [(&flights[..], "time_hour,carrier,flight", ""), (hazards, "id", "--text zip")] {
        let [first, second] = [(); 2].map(|()| Import::on(Cli::on_any_store()));
        first.ok(text, &format!("--key {key} {more}"));
        let exported = first.cli.ok(&["scan", &first.table, "--output", "csv"]);
        assert_eq!(exported.lines().next(), text.lines().next());
        assert!(!exported.contains("\n=") && !exported.contains("\"+"));
        second.ok(&exported, &format!("--key {key}"));
        assert_eq!(second.cli.ok(&["scan", &second.table]), first.cli.ok(&["scan", &first.table]));
    }
}

#[test]
fn any_table_imports_back_from_its_json_lines() {
    let t = Import::on(Cli::on_directory());
    let store = || keyfold::open(t.cli.folder().join("keyfold-data")).unwrap();
    let deep = format!("{}1{}", "{\"a\":".repeat(128), "}".repeat(128));
    let values: [&[u8]; 9] = [
        b"",
        b"5",
        b"null",
        b"\xff\0",
        b"{ \"a\": 1.0 }",
        b" {}",
        b"{\n}",
        b"\"quoted\"\x1b",
        deep.as_bytes(),
    ];
    let mut batch = keyfold::Batch::new();
    for (key, value) in
        [&b""[..], b" ", b"\xfe", b"a\n", b"b", b"c", b"d", b"e", b"f"].into_iter().zip(values)
    {
        batch.put(key, value);
    }
    store().table("source").unwrap().write(&batch).unwrap();
    t.ok(&t.cli.ok(&["scan", "source"]), "--format rows");
    let rows = |name| {
        store()
            .table(name)
            .unwrap()
            .scan(keyfold::Scan::all())
            .unwrap()
            .map(Result::unwrap)
            .collect::<Vec<_>>()
    };
    assert_eq!(rows(&t.table), rows("source"));
}

#[test]
fn change_events_are_read_as_rows_and_a_bad_one_names_its_offset() {
    let Import { cli, table } = Import::on(Cli::on_directory());
    let put =
        |id: u32, event: Value| cli.ok(&["put", &table, &json!({"id": id}).to_string(), &event.to_string()]);
    put(1, json!({"op": "c", "after": {"id": 1}}));
    put(2, json!({"op": "r", "after": {"id": 2}}));
    put(1, json!({"op": "d", "after": null}));
    let scan = ["scan", &table, "--envelope", "debezium"];
    assert_eq!(cli.json(&scan), [json!({"key": "2", "value": {"id": 2}})]);
    put(3, json!({"id": 3}));
    assert_has(&cli.fails(2, &scan), &["partition 0, offset 3", "no Debezium change event"]);
}

#[test]
fn errors_and_notes_name_flags_and_leave_the_users_text_alone() {
    let t = Import::on(Cli::on_any_store());
    let error = t.refused("id,`ReadOptions::text`\na,\"1,234\"\n", "--key id");
    assert_has(&error, &["--decimal point", "--decimal comma", "--text \"`ReadOptions::text`\" to keep"]);

    let (text, notes) =
        ("id,n\na,5\nb,\"1,5\"\nc,\"open\n", ["; --decimal comma reads it", "use --no-quotes"]);
    assert_has(&t.ok(text, "--key id --skip-bad-rows"), &notes);
    let group = ["group", "--file", "file", "--skip-bad-rows"];
    assert_has(&t.cli.fails(0, &[&group[..], &["--by", "n"]].concat()), &notes);
    assert_has(&t.cli.fails(2, &[&group[..], &["--agg", "sum:n"]].concat()), &notes[..1]);
    assert_has(&t.cli.fails(2, &[&group[..], &["--where", "n > 1"]].concat()), &[notes[0], "with --null"]);
}
