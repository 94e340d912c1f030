//! `sql --watch --into`, on any store.

use serde_json::{Value, json};

use crate::harness::{Cli, Running};
use crate::roles::eventually;

/// Starts a command whose lines are its notes.
pub(crate) fn start_job(cli: &Cli, args: &[&str]) -> Running {
    Running::noting(cli.command(&[&["sql", "--watch"], args].concat()))
}

/// Waits for the note that holds `text`.
#[track_caller]
pub(crate) fn note_with(job: &Running, text: &str) {
    loop {
        let note = job.line();
        assert!(note.contains(text) || !note.starts_with("error"), "{note}");
        if note.contains(text) {
            return;
        }
    }
}

fn put(cli: &Cli, table: &str, key: &str, value: Value) {
    cli.ok(&["put", table, key, &value.to_string()]);
}

#[test]
fn a_table_follows_a_query_with_tombstones_and_a_restart_writes_only_the_difference() {
    let cli = Cli::on_any_store();
    let (orders, totals) = (cli.name("orders"), cli.name("totals"));
    put(&cli, &orders, "1", json!({"city": "Oslo", "total": 5}));
    put(&cli, &orders, "2", json!({"city": "Lima", "total": 2}));
    let query = format!("SELECT city, sum(total) FROM \"{orders}\" WHERE total > $1 GROUP BY city");
    let args = [&query, "--param", "0", "--into", &totals, "--key", "city"];
    let job = start_job(&cli, &args);
    note_with(&job, "2 added, 0 changed, 0 removed, 0 unchanged");
    let watch = cli.start(&["watch", &totals]);
    watch.batch();

    cli.ok(&["delete", &orders, "2"]);
    let lima = json!({"city": "Lima", "sum": 2});
    assert_eq!(watch.changes(), [json!({"event": "remove", "key": "Lima", "old": lima})]);
    drop(job);
    put(&cli, &orders, "3", json!({"city": "Rome", "total": 1}));
    note_with(&start_job(&cli, &args), "1 added, 0 changed, 0 removed, 1 unchanged");
    assert_eq!(cli.json(&["history", &totals, "Oslo"]).len(), 1);
}

#[test]
fn null_and_repeated_keys_are_told_and_the_job_goes_on() {
    let cli = Cli::on_any_store();
    let (people, by_mail) = (cli.name("people"), cli.name("by-mail"));
    put(&cli, &people, "1", json!({"name": "Ada", "mail": "a@x"}));
    let job = start_job(
        &cli,
        &[&format!("SELECT name, mail FROM \"{people}\""), "--into", &by_mail, "--key", "mail"],
    );
    note_with(&job, "1 added");

    put(&cli, &people, "2", json!({"name": "Bo", "mail": "a@x"}));
    note_with(&job, r#"2 rows are left out: 2 with a repeated key. For example, 2 rows have the key "a@x""#);
    assert_eq!(cli.ok(&["scan", &by_mail]), "");
    put(&cli, &people, "1", json!({"name": "Ada"}));
    note_with(&job, r#"1 with no usable key. For example, the key is empty in {"name":"Ada","mail":null}"#);
    assert_eq!(cli.json(&["get", &by_mail, "a@x"]), [json!({"name": "Bo", "mail": "a@x"})]);
    cli.ok(&["delete", &people, "1"]);
    note_with(&job, "no row is left out");
}

#[test]
fn a_mass_removal_needs_yes_and_a_cycle_is_refused() {
    let cli = Cli::on_any_store();
    let (source, copy) = (cli.name("source"), cli.name("copy"));
    put(&cli, &source, "a", json!({"id": "a"}));
    put(&cli, &copy, "b", json!({"id": "b"}));
    let query = format!("SELECT id FROM \"{source}\"");
    let refusal = |rest: &[&str]| cli.refuses(&[&["sql", "--watch", &query], rest].concat());
    let message = refusal(&["--into", &copy, "--key", "id"]);
    assert!(message.contains("would remove 1 of 1") && message.contains("--yes"), "{message}");
    assert!(refusal(&["--into", &source, "--key", "id"]).contains("cycle"));
    assert!(refusal(&["--into", &copy]).contains("with --key"));
    assert!(refusal(&["--role", "r", "--member", "m"]).contains("--into"));
    note_with(
        &start_job(&cli, &[&query, "--into", &copy, "--key", "id", "--yes"]),
        "1 added, 0 changed, 1 removed",
    );
}

#[test]
fn dropping_a_field_of_the_table_needs_yes() {
    let cli = Cli::on_any_store();
    let (orders, customers) = (cli.name("orders"), cli.name("customers"));
    put(&cli, &orders, "1", json!({"id": 1}));
    put(&cli, &customers, "1", json!({"id": 1, "name": "Ada"}));
    let args = [&format!("SELECT id FROM \"{orders}\""), "--into", &customers, "--key", "id"];
    let message = cli.refuses(&[&["sql", "--watch"], &args[..]].concat());
    assert!(message.contains(r#"drop the field "name""#) && message.contains("--yes"), "{message}");
    assert_eq!(cli.json(&["get", &customers, "1"]), [json!({"id": 1, "name": "Ada"})]);
    note_with(&start_job(&cli, &[&args[..], &["--yes"]].concat()), "1 changed");
}

#[test]
fn a_dropped_table_with_a_primary_key_is_made_again_whole() {
    let cli = Cli::on_any_store();
    let (source, copy) = (cli.name("source"), cli.name("copy"));
    put(&cli, &source, "a", json!({"id": "a"}));
    cli.ok(&["sql", &format!("CREATE TABLE \"{copy}\" (id text PRIMARY KEY)")]);
    let job = start_job(&cli, &[&format!("SELECT id FROM \"{source}\""), "--into", &copy]);
    note_with(&job, "1 added");
    cli.ok(&["drop", &copy, "--yes"]);
    put(&cli, &source, "b", json!({"id": "b"}));
    eventually(|| cli.run(&["scan", &copy]).stdout.lines().count() == 2);
    assert_eq!(cli.json(&["get", &copy, "a"]), [json!({"id": "a"})]);
}
