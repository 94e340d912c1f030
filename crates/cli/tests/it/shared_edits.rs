//! Conditions, history and expiry.

use serde_json::json;

use crate::harness::Cli;

#[test]
fn the_second_of_two_edits_is_refused_and_can_be_rolled_back() {
    let cli = Cli::on_directory();
    cli.ok(&["create", "flags", "--keep-history", "7d"]);
    cli.ok(&["put", "flags", "beta", "off", "--if-absent"]);
    assert!(cli.fails(1, &["put", "flags", "beta", "on", "--if-absent"]).contains("nothing was written"));
    let version = cli.json(&["get", "flags", "beta", "--meta"])[0]["version"].to_string();
    cli.ok(&["put", "flags", "beta", "on", "--if-version", &version]);
    cli.fails(1, &["put", "flags", "beta", "half", "--if-version", &version]);
    cli.fails(1, &["delete", "flags", "beta", "--if-version", &version]);
    cli.ok(&["delete", "flags", "beta"]);
    cli.ok(&["compact", "flags"]);
    let history = cli.json(&["history", "flags", "beta"]);
    let writes: Vec<_> = history.iter().map(|write| json!([write["value"], write["deleted"]])).collect();
    assert_eq!(writes, [json!(["off", null]), json!(["on", null]), json!([null, true])]);
}

#[test]
fn a_silent_device_expires_with_its_cause() {
    let cli = Cli::on_directory();
    cli.ok(&["create", "devices", "--ttl", "3s"]);
    let watch = cli.start(&["watch", "devices"]);
    watch.batch();
    cli.ok(&["put", "devices", "a", "up"]);
    assert_eq!(watch.changes().len(), 1);
    assert_eq!(watch.changes(), [json!({"event": "remove", "key": "a", "old": "up", "cause": "expired"})]);
    cli.fails(1, &["get", "devices", "a"]);
    assert!(cli.run(&["expire", "devices"]).stderr.contains("rows expired: 1"));
    cli.ok(&["put", "devices", "a", "up"]);
    let _sweeper = cli.start(&["expire", "devices", "--watch"]);
    assert_eq!([watch.changes().len(), watch.changes().len()], [1, 1]);
    let start = std::time::Instant::now();
    while cli.json(&["history", "devices", "a"]).len() < 4 {
        assert!(start.elapsed() < crate::harness::PATIENCE, "the sweeper never deleted it");
    }
    cli.ok(&["create", "lasting", "--keep-history", "1m"]);
    let spans =
        cli.json(&["tables"]).into_iter().map(|table| json!([table["ttl_ms"], table["keep_history_ms"]]));
    assert_eq!(Vec::from_iter(spans), [json!([3000, null]), json!([null, 60_000])]);
    assert!(cli.fails(2, &["expire", "lasting"]).contains("without a ttl"));
}
