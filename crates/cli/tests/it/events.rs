//! Importing the events of a watch.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::harness::{Cli, Running};

/// The events for words such as `+a` (insert), `~a` (update), `-a` (remove) and `ready`.
fn stream(words: &str) -> String {
    let event = |word: &str| match word.split_at(1) {
        ("+", key) => format!(r#"{{"event":"insert","key":"{key}","value":"1"}}"#),
        ("~", key) => format!(r#"{{"event":"update","key":"{key}","value":"2"}}"#),
        ("-", key) => format!(r#"{{"event":"remove","key":"{key}"}}"#),
        _ if word == "reset" => r#"{"event":"reset"}"#.to_owned(),
        _ => format!(r#"{{"event":"{word}","position":"AQ"}}"#),
    };
    words.split(' ').map(|word| event(word) + "\n").collect()
}

/// Imports `words` into a table that holds the keys `before`. Gives the keys after, and any error.
fn import(before: &str, words: &str, options: &[&str]) -> (String, Option<String>) {
    let cli = Cli::on_any_store();
    let table = cli.name("copy");
    cli.ok(&["create", &table]);
    before.split_whitespace().for_each(|key| drop(cli.ok(&["put", &table, key, "0"])));
    let ran = cli.pipe(&stream(words), &[&["import", &table, "-"], options].concat());
    let rows = cli.json(&["scan", &table]);
    let keys: Vec<_> = rows.iter().map(|row| row["key"].as_str().unwrap()).collect();
    (keys.join(" "), (ran.code != Some(0)).then_some(ran.stderr))
}

#[track_caller]
fn assert_refused((keys, error): (String, Option<String>), kept: &str, cause: &str) {
    assert_eq!(keys, kept);
    let error = error.unwrap();
    assert!(error.contains(cause) && !error.contains("leaves such rows out"), "{error}");
}

#[test]
fn a_live_group_is_kept_in_a_table_commit_by_commit() {
    let cli = Cli::on_any_store();
    let (orders, totals) = (cli.name("orders"), cli.name("totals"));
    cli.ok(&["put", &orders, "1", r#"{"city":"Oslo"}"#]);
    cli.ok(&["create", &totals]);
    let copy = cli.start(&["watch", &totals]);
    copy.batch();
    let groups = cli.start(&["group", &orders, "--by", "city", "--watch"]);
    let mut command = cli.command(&["import", &totals, "-", "--format", "rows"]);
    command.stdin(Stdio::piped());
    let import = Running::start(command);
    let relay = |events: Vec<Value>, mark: &str| {
        let lines: String = events.iter().map(|event| format!("{event}\n")).chain([stream(mark)]).collect();
        import.child.stdin.as_ref().unwrap().write_all(lines.as_bytes()).unwrap();
    };
    relay(groups.batch().0, "ready");
    let oslo = json!({"city": "Oslo", "count": 1});
    assert_eq!(copy.changes(), [json!({"event": "insert", "key": r#"["Oslo"]"#, "value": oslo})]);

    cli.ok(&["put", &orders, "1", r#"{"city":"Lima"}"#]);
    relay(groups.changes(), "commit");
    assert_eq!(copy.changes().len(), 2);
    let lima = json!({"key": r#"["Lima"]"#, "value": {"city": "Lima", "count": 1}});
    assert_eq!(cli.json(&["scan", &totals]), [lima]);
}

#[test]
fn events_are_applied_with_or_without_a_format() {
    for options in [&[][..], &["--format", "rows"]] {
        assert_eq!(
            import("z", "+a +b ready -a +c commit commit ~d commit", options),
            ("b c d z".into(), None)
        );
    }
    assert_eq!(import("z", "+a ready -z commit", &["--dry-run"]), ("z".into(), None));
}

#[test]
fn a_reset_removes_the_streams_rows_that_the_new_snapshot_lacks() {
    assert_eq!(import("z", "+a +b ready +c commit +d reset +b +e ready", &[]), ("b e z".into(), None));
    assert_eq!(import("", "ready +a commit reset ready", &[]), (String::new(), None));
    // A resumed stream has not named all its rows.
    assert_refused(import("a b", "reset +b ready", &[]), "a b", "--replace");
    assert_eq!(import("a b", "reset +b ready", &["--replace"]), ("b".into(), None));
}

#[test]
fn with_replace_a_snapshot_becomes_the_table_and_mere_changes_do_not() {
    assert_eq!(import("a z", "+a +b ready -b +c commit", &["--replace"]), ("a c".into(), None));
    assert_eq!(import("a y z", "~a -y ready", &["--replace"]), ("a z".into(), None));
    assert_eq!(import("", "ready +a commit", &["--replace"]), ("a".into(), None));
    assert_refused(import("a z", "ready +b commit", &["--replace"]), "a z", "--changes-only");
    assert_eq!(import("a z", "ready +b commit", &["--replace", "--yes"]), ("b".into(), None));
}

#[test]
fn a_reset_may_remove_any_share_of_a_table_that_the_stream_has_replaced() {
    let cli = Cli::on_directory();
    cli.ok(&["create", "t"]);
    let watch = cli.start(&["watch", "t"]);
    watch.batch();
    let mut import = cli.command(&["import", "t", "-", "--replace"]).stdin(Stdio::piped()).spawn().unwrap();
    for (words, changes) in [("+a +b +c ready", 3), ("reset +z ready", 4)] {
        import.stdin.as_mut().unwrap().write_all(stream(words).as_bytes()).unwrap();
        assert_eq!(watch.changes().len(), changes);
    }
    assert!(import.wait().unwrap().success());
}

#[test]
fn a_commit_that_is_cut_short_is_not_written() {
    assert_refused(import("", "+a ready -a +b", &[]), "a", "no ready or commit");
    // A file is checked whole first.
    let cli = Cli::on_directory();
    std::fs::write(cli.folder().join("cut.jsonl"), stream("+a ready -a +b")).unwrap();
    assert!(cli.fails(2, &["import", "t", "cut.jsonl"]).contains("No record was committed"));
    assert_eq!(cli.ok(&["tables"]), "");
}

#[test]
fn no_option_and_no_advice_turns_events_into_wrong_rows() {
    assert_refused(import("", "+a ready", &["--key", "key"]), "", "leave out --key");
    assert_refused(import("", "+a ready", &["--format=rows", "--skip-bad-rows"]), "", "leave out --skip");
    assert_eq!(import("", "+a -b", &["--key", "key", "--format", "jsonl"]), ("a b".into(), None));

    let cli = Cli::on_directory();
    let row = r#"{"key":"a","value":"1"}"#;
    let cases = [
        (r#"{"event":"insert","key":"a"}"#.to_owned(), "import t - --format rows", "--keys-only"),
        ("event,key,old,value,position\nremove,a,1,,\n".into(), "import t - --key key", "--output jsonl"),
        (format!("{row}\n{}", stream("-a")), "import t - --format rows --skip-bad-rows", "an event"),
        (stream("+a ready"), "group --file - --format rows", "an event"),
        ("event,city,count,position\nremove,Oslo,1,\n".into(), "import t -", "--output jsonl"),
        (String::new(), "import t - --replace", "is empty"),
        (row.into(), "import t -", "--format rows"),
        ("k,v\na\nb,1\n".into(), "import t - --key k --replace", "line 2"),
    ];
    for (input, command, cause) in cases {
        let ran = cli.pipe(&input, &Vec::from_iter(command.split(' ')));
        assert_eq!(ran.code, Some(2), "{command}");
        assert!(ran.stderr.contains(cause) && !ran.stderr.contains("--skip-bad-rows"), "{ran:?}");
    }
    let own = r#"{"event":"update","key":"a","by":"me"}"#;
    assert_eq!(cli.pipe(own, &["import", "log", "-", "--key", "key"]).code, Some(0));
}
