//! SELECT, INSERT and UPDATE of one row by its primary key, beside SQLite. Each write is durable.

use anyhow::{Context, Result, ensure};
use keyfold::Batch;
use keyfold_benches::{Line, Report, Sample, in_turns, kept_folder, seconds};
use rusqlite::Connection;
use tempfile::TempDir;

const ROWS: i64 = 100_000;
const CREATE: &str = "CREATE TABLE accounts (id integer PRIMARY KEY, owner text, balance integer)";
const SELECT: &str = "SELECT owner, balance FROM accounts WHERE id = $1";
const INSERT: &str = "INSERT INTO accounts VALUES ($1, 'owner', 0)";
const UPDATE: &str = "UPDATE accounts SET balance = balance + 1 WHERE id = $1";

pub fn run(report: &mut Report) -> Result<()> {
    let folder = TempDir::new_in(kept_folder()?)?;
    let store = keyfold::open(folder.path().join("keyfold"))?;
    store.execute(CREATE, ())?;
    let mut batch = Batch::new();
    for id in 0..ROWS {
        batch.put(id.to_string(), format!(r#"{{"id":{id},"owner":"owner","balance":{id}}}"#));
    }
    store.table("accounts")?.write(&batch)?;
    store.table("accounts")?.compact()?;

    let sqlite = Connection::open(folder.path().join("sqlite"))?;
    sqlite.execute_batch(&format!(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; {CREATE}; \
         WITH RECURSIVE ids (id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM ids LIMIT {ROWS}) \
         INSERT INTO accounts SELECT id, 'owner', id FROM ids"
    ))?;

    let runs = report.options.runs(5);
    let mut add = |work: &str, [ours, theirs]: [Sample; 2]| {
        report.add(Line::cost(format!("{work} of a row by its key"), "µs", ours).beside("SQLite", theirs));
    };
    let scattered = |call: i64| call * 7919 % ROWS;
    let mut select = sqlite.prepare(SELECT)?;
    let times = time(runs, 20_000, |side, call| {
        let id = scattered(call);
        let (_, balance): (String, i64) = if side == 0 {
            let mut rows = store.query(SELECT, (id,))?;
            let account: Account = serde_json::from_slice(rows.next_row()?.context("a row is missing")?)?;
            (account.owner, account.balance)
        } else {
            select.query_row([id], |row| Ok((row.get(0)?, row.get(1)?)))?
        };
        ensure!(balance == id, "account {id} has {balance}");
        Ok(())
    })?;
    add("SELECT", times);

    for (work, text) in [("INSERT", INSERT), ("UPDATE", UPDATE)] {
        let mut statement = sqlite.prepare(text)?;
        let times = time(runs, 300, |side, call| {
            let id = if text == INSERT { ROWS + call } else { scattered(call) };
            let count = if side == 0 { store.execute(text, (id,))? } else { statement.execute([id])? as u64 };
            ensure!(count == 1, "{text} wrote {count} rows");
            Ok(())
        })?;
        add(&format!("Durable {work}"), times);
    }
    Ok(())
}

#[derive(serde::Deserialize)]
struct Account {
    owner: String,
    balance: i64,
}

/// Each side's microseconds for a call. `call` is given the side, and how many calls that side has made.
fn time(runs: usize, calls: i64, mut call: impl FnMut(usize, i64) -> Result<()>) -> Result<[Sample; 2]> {
    let mut made = [0; 2];
    in_turns(runs, |side| {
        let (time, outcome) = seconds(|| (0..calls).try_for_each(|index| call(side, made[side] + index)));
        made[side] += calls;
        outcome.map(|()| time * 1e6 / calls as f64)
    })
}
