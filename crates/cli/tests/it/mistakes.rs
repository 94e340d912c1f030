//! A mistake is refused or pointed out. It never passes for an empty result or for success.

use crate::harness::{Cli, Ran};

#[test]
fn a_mistyped_store_is_not_taken_for_an_empty_one() {
    let cli = Cli::on_directory();
    for command in [&["verify"][..], &["scan", "t"], &["delete", "t", "k"]] {
        assert!(cli.fails(2, command).contains("there is no store at keyfold-data"));
    }
    for command in ["tables", "roles"] {
        assert!(cli.fails(0, &[command]).contains("there is no store at keyfold-data"));
    }
    assert!(cli.fails(2, &["put", "t", "k", "1", "--store", "localhost:7171"]).contains("tcp://HOST:PORT"));
    for option in [&["-X", "a=b"][..], &["--cache", "c"], &["--allow-partial"], &["--ca-file", "c"]] {
        assert!(cli.fails(2, &[&["put", "t", "k", "1"], option].concat()).contains("name one with --store"));
        assert!(cli.fails(2, &[option, &["put", "t", "k", "1"]].concat()).contains("name one with --store"));
    }
    assert_eq!(cli.folder().read_dir().unwrap().count(), 0);
}

#[test]
fn a_file_in_the_wrong_place_is_named_as_one() {
    let cli = Cli::on_directory();
    std::fs::write(cli.folder().join("a.csv"), "id\n1\n").unwrap();
    assert!(cli.fails(2, &["tables", "--store", "a.csv"]).contains("a store is a folder"));
    assert!(cli.fails(2, &["group", "a.csv"]).contains("--file"));
    assert!(cli.fails(2, &["import", "a.csv", "t", "--key", "id"]).contains("comes first"));
}

#[test]
fn a_delete_does_not_make_a_mistyped_table() {
    let cli = Cli::on_directory();
    cli.ok(&["put", "stock", "fig", "1"]);
    assert!(cli.fails(2, &["delete", "stok", "fig"]).contains("the tables are: stock"));
    assert_eq!(cli.json(&["tables"]).len(), 1);
}

#[test]
fn a_value_that_is_nearly_an_object_is_pointed_out() {
    let cli = Cli::on_directory();
    assert!(cli.fails(0, &["put", "t", "b", "{qty:9}"]).contains("not a valid JSON object"));
}

#[test]
fn a_missing_temporary_folder_is_named() {
    let cli = Cli::on_directory();
    std::fs::write(cli.folder().join("a.json"), r#"[{"k":1}]"#).unwrap();
    let mut import = cli.command(&["import", "t", "a.json", "--key", "k"]);
    let ran = Ran::from(import.env("TMPDIR", "no-such-folder").output().unwrap());
    assert!(ran.code == Some(2) && ran.stderr.contains("no-such-folder"), "{ran:?}");
}

#[test]
fn a_url_in_place_of_a_file_is_named_as_one_and_not_repeated() {
    let (cli, url) = (Cli::on_directory(), "https://user:secret@example.invalid/a.csv");
    for command in [&["import", "t", url, "--key", "id"][..], &["group", "--file", url]] {
        let message = cli.fails(2, command);
        assert!(message.contains("pipe it in") && !message.contains("secret"), "{message}");
    }
}

#[test]
fn a_field_of_an_index_or_an_order_is_checked_like_that_of_a_filter() {
    let cli = Cli::on_directory();
    cli.ok(&["put", "t", "a", r#"{"placed":1}"#]);
    for command in [&["index", "create", "t", "i"][..], &["scan", "t", "--order-by"]] {
        let with = |fields| [command, &[fields]].concat();
        assert!(cli.fails(2, &with("placed,plcaed")).contains(r#"the nearest is "placed""#));
        assert!(cli.fails(0, &with("placed,total")).contains(r#"no row has a field "total""#));
    }
    assert!(cli.fails(2, &["index", "create", "t", "j", "placed:desc"]).contains("write placed in place of"));
    cli.ok(&["index", "create", "t", "j", r#""a,b:desc",placed"#]);
    assert_eq!(cli.json(&["index", "list", "t"])[1]["fields"], serde_json::json!(["a,b:desc", "placed"]));
}

#[test]
fn on_a_declared_table_the_declaration_says_which_fields_there_are() {
    let cli = Cli::on_directory();
    cli.ok(&["create", "t", "--column", "note text", "--column", "notes text", "--column", "extra json"]);
    let uses = |index: &'static str, field: &'static str, test: &'static str| {
        [
            vec!["index", "create", "t", index, field],
            vec!["scan", "t", "--order-by", field],
            vec!["scan", "t", "--where", test],
            vec!["group", "t", "--by", field],
        ]
    };
    for (field, test, advice) in [
        ("Extra", "Extra = null", r#"the nearest is "extra""#),
        ("extar.a", "extar.a = 1", r#"the nearest is "extra""#),
        ("total", "total > 1", "the columns are: note, notes, extra"),
    ] {
        for command in uses("i", field, test) {
            let message = cli.fails(2, &command);
            assert!(message.contains("is declared") && message.contains(advice), "{message}");
        }
    }
    cli.ok(&["put", "t", "a", r#"{"note":"x"}"#]);
    for command in uses("i", "notes", "notes = y") {
        assert_eq!(cli.run(&command).stderr, "", "{command:?}");
    }
    for command in uses("j", "extra.a", "extra.a = 1") {
        assert!(cli.fails(0, &command).contains("the fields are: extra, note, notes"), "{command:?}");
    }
}
