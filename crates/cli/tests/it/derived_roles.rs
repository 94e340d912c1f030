//! `sql --watch --into --role`, with real processes and signals.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::derived::{note_with, start_job};
use crate::harness::Cli;
use crate::roles::eventually;

pub(crate) const ORDERS: u64 = 12;
pub(crate) const LAST_ROUND: u64 = 5;

/// Each round rewrites the orders, and removes one more.
fn write_round(cli: &Cli, round: u64) {
    let (orders, order) = (cli.name("orders"), |id| json!({"id": id, "customer": id % 3, "round": round}));
    let lines = String::from_iter((round..ORDERS).map(|id| format!("{}\n", order(id))));
    let ran = cli.pipe(&lines, &["import", &orders, "-", "--format", "jsonl", "--key", "id", "--replace"]);
    assert_eq!(ran.code, Some(0), "{ran:?}");
}

/// The joined table after `round`, as `scan` prints it.
pub(crate) fn joined_rows(round: u64) -> Vec<Value> {
    let row = |id| json!({"key": format!("{id}"), "value": {"id": id, "name": format!("c{}", id % 3), "round": round}});
    let mut rows = Vec::from_iter((round..ORDERS).map(row));
    rows.sort_by_key(|row| row["key"].to_string());
    rows
}

/// Has two members join "orders" and "customers" into "joined", while the leader is killed and then frozen.
pub(crate) fn join_through_a_kill_and_a_freeze(cli: &Cli) {
    let [orders, customers, joined, role] =
        ["orders", "customers", "joined", "role"].map(|stem| cli.name(stem));
    for id in 0..3 {
        cli.ok(&[
            "put",
            &customers,
            &id.to_string(),
            &json!({"id": id, "name": format!("c{id}")}).to_string(),
        ]);
    }
    let query =
        format!("SELECT o.id, name, round FROM \"{orders}\" o JOIN \"{customers}\" c ON customer = c.id");
    let member = |name| {
        start_job(
            cli,
            &[&query, "--into", &joined, "--key", "id", "--role", &role, "--member", name, "--lease", "6s"],
        )
    };
    let play = |round| {
        write_round(cli, round);
        eventually(|| cli.json(&["scan", &joined]) == joined_rows(round));
    };
    write_round(cli, 0);
    let first = member("a");
    note_with(&first, "12 added");
    let mut second = member("b");
    note_with(&second, r#"waiting for the role, which "a" holds"#);
    play(1);

    drop(first);
    play(2);
    let first = member("a");
    note_with(&first, r#"waiting for the role, which "b" holds"#);

    second.freeze(cli);
    play(3);
    play(4);
    second.signal(Signal::CONT);
    note_with(&second, "lost its lease");
    assert_eq!(second.exit_code(), Some(2));
    play(LAST_ROUND);
}

#[test]
fn a_standby_takes_over_after_a_kill_and_a_freeze_and_no_row_goes_back() {
    let cli = Cli::on_directory();
    cli.ok(&["create", &cli.name("joined"), "--keep-history", "1h"]);
    join_through_a_kill_and_a_freeze(&cli);
    for id in 0..ORDERS {
        let history = cli.json(&["history", &cli.name("joined"), &id.to_string()]);
        let rounds = Vec::from_iter(history.iter().map(|write| write["value"]["round"].as_u64()));
        let tombstone = (id < LAST_ROUND).then_some(None);
        assert_eq!(rounds, Vec::from_iter((0..=id.min(LAST_ROUND)).map(Some).chain(tombstone)));
    }
}

#[test]
fn other_statements_are_refused_under_a_role() {
    let cli = Cli::on_directory();
    let script = "CREATE TABLE t (id integer); SELECT id FROM t";
    let message = cli
        .refuses(&["sql", "--watch", script, "--into", "u", "--key", "id", "--role", "r", "--member", "m"]);
    assert!(message.contains("give only the query"), "{message}");
    assert_eq!(cli.ok(&["tables"]), "");
}
