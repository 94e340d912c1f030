//! Watching from another process.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use serde_json::json;

use crate::harness::{Cli, FLIGHTS};

#[test]
fn a_row_enters_changes_and_leaves_a_filter() {
    let cli = Cli::on_any_store();
    let table = cli.name("stock");
    cli.ok(&["put", &table, "a", r#"{"qty":9}"#]);
    let watch = cli.start(&["watch", &table, "--where", "qty > 5"]);
    assert_eq!(watch.batch().0, [json!({"event": "insert", "key": "a", "value": {"qty": 9}})]);
    cli.ok(&["put", &table, "never-matches", r#"{"qty":1}"#]);
    cli.ok(&["put", &table, "a", r#"{"qty":9}"#]);
    cli.ok(&["put", &table, "a", r#"{"qty":7}"#]);
    assert_eq!(
        watch.changes(),
        [json!({"event": "update", "key": "a", "old": {"qty": 9}, "value": {"qty": 7}})]
    );
    cli.ok(&["put", &table, "a", r#"{"qty":2}"#]);
    assert_eq!(watch.changes(), [json!({"event": "remove", "key": "a", "old": {"qty": 7}})]);
}

#[test]
fn a_resumed_watch_gets_the_net_changes_or_a_reset() {
    let cli = Cli::on_any_store();
    let table = cli.name("flags");
    cli.ok(&["put", &table, "gone", "1"]);
    cli.ok(&["put", &table, "same", "1"]);
    let (rows, position) = cli.start(&["watch", &table, "--changes-only"]).batch();
    assert!(rows.is_empty());
    cli.ok(&["delete", &table, "gone"]);
    let (events, _) = cli.start(&["watch", &table, "--resume", &position]).batch();
    assert_eq!(events, [json!({"event": "remove", "key": "gone"})]);
    let (events, _) =
        cli.start(&["watch", &table, "--resume", &position, "--prefix", "s", "--keys-only"]).batch();
    assert_eq!(events, [json!({"event": "reset"}), json!({"event": "insert", "key": "same"})]);
    assert!(cli.fails(2, &["watch", &table, "--resume", "17"]).contains("not a position"));
}

#[test]
fn dropping_the_table_ends_its_watch() {
    let cli = Cli::on_directory();
    cli.ok(&["create", "flags"]);
    let mut watch = cli.start(&["watch", "flags"]);
    watch.batch();
    cli.ok(&["drop", "flags"]);
    assert_eq!(watch.child.wait().unwrap().code(), Some(2));
}

#[test]
fn events_during_imports_add_up_to_a_scan() {
    let cli = Cli::on_any_store();
    let table = cli.name("planes");
    cli.ok(&["create", &table]);
    let watch = cli.start(&["watch", &table, "--where", "dep_delay > 60"]);
    watch.batch();
    cli.ok(&["import", &table, FLIGHTS, "--key", "tailnum"]);
    cli.ok(&["import", &table, FLIGHTS, "--key", "time_hour,carrier,flight"]);
    let late = cli.json(&["scan", &table, "--where", "dep_delay > 60"]);
    assert!(late.len() > 100);
    watch.follow_until(&mut BTreeMap::new(), &late);
}

#[test]
fn events_have_a_csv_form() {
    let cli = Cli::on_directory();
    cli.ok(&["put", "t", "=a", r#"{"event":"@x","n":-1}"#]);
    assert_eq!(cli.ok(&["get", "t", "=a", "-o", "csv"]), "key,event,n\n'=a,'@x,-1\n");
    let rows = cli.start(&["watch", "t", "-o", "csv"]);
    let groups = cli.start(&["group", "t", "--by", "event", "--agg", "sum:n", "--watch", "-o", "csv"]);
    let old = r#""{""event"":""@x"",""n"":-1}""#;
    assert_eq!([rows.line(), rows.line()], ["event,key,old,value,position", &format!("insert,'=a,,{old},")]);
    assert_eq!([groups.line(), groups.line()], ["_event,event,sum_n,position", "insert,'@x,-1,"]);
    assert!(rows.line().starts_with("ready,,,,") && groups.line().starts_with("ready,,,"));
    cli.ok(&["delete", "t", "=a"]);
    for (watch, wanted) in [(rows, &*format!("remove,'=a,{old},,")), (groups, "remove,'@x,-1,")] {
        assert_eq!(
            std::iter::repeat_with(|| watch.line()).find(|line| !line.starts_with("commit")).unwrap(),
            wanted
        );
    }
}

#[test]
fn a_pipe_that_is_read_slowly_and_steadily_gets_no_reset() {
    const ROWS: usize = 60_000;
    let cli = Cli::on_any_store();
    let table = cli.name("steady");
    let import = |value: &str| {
        let rows: String = (0..ROWS).map(|number| format!("{number},{value}\n")).collect();
        std::fs::write(cli.folder().join("rows.csv"), "id,v\n".to_owned() + &rows).unwrap();
        cli.ok(&["import", &table, "rows.csv", "--key", "id"]);
    };
    import("old");
    let mut watch = cli.command(&["watch", &table, "--keys-only"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut inserts = lines.by_ref().take(1).count();
    // So many writes make the snapshot costly to keep, for a subscriber that stalls for ten seconds.
    import("new");
    for _ in 0..150 {
        inserts += lines.by_ref().take(30).count();
        std::thread::sleep(Duration::from_millis(100));
    }
    inserts += lines.take_while(|line| !line.contains("ready")).count();
    watch.kill().and_then(|()| watch.wait()).unwrap();
    assert_eq!(inserts, ROWS);
}
