//! `keyfold serve --pg` beside PostgreSQL, through the same pgbench scripts and psql commands. PostgreSQL's server and
//! clients must be installed.

mod servers;

use std::fmt::Write;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use keyfold_benches::{Line, Report, in_turns, seconds, settle};

use servers::Server;

const PEER: &str = "PostgreSQL";
const COLUMNS: &str = "id bigint PRIMARY KEY, owner text, balance bigint, opened date, rate numeric(5,2)";
const PIPELINED: usize = 64;

/// Each of these ends pgbench with an error if the answer is wrong.
const GET: &str = "\\set id random(1, ROWS)
    SELECT owner, balance, opened FROM accounts WHERE id = :id \\gset
    \\set check 1 / case when :balance = 7 * :id then 1 else 0 end\n";
const BY_INDEX: &str = "\\set wanted random(1, ROWS)
    \\set balance 7 * :wanted
    SELECT id, owner FROM accounts WHERE balance = :balance \\gset
    \\set check 1 / case when :id = :wanted then 1 else 0 end\n";
/// Each of these adds a row, and the rows are counted afterwards.
const INSERT: &str = "\\set id random(1, 9000000000000000000)
    INSERT INTO events VALUES (:id, 'a customer of the bank', 25, '2024-02-29', 1.5);\n";
const TRANSFER: &str = "\\set id random(1, 9000000000000000000)
    \\set account random(1, ROWS)
    BEGIN ISOLATION LEVEL REPEATABLE READ;
    UPDATE accounts SET rate = 2.5 WHERE id = :account;
    INSERT INTO events VALUES (:id, 'a customer of the bank', 25, '2024-02-29', 1.5);
    COMMIT;\n";

fn main() -> Result<ExitCode> {
    let mut report = Report::start();
    let (rows, span) = if report.options.quick { (100_000, 2) } else { (1_000_000, 4) };
    let (servers, runs) = ([Server::keyfold(&report.options)?, Server::postgres()?], report.options.runs(3));
    load(&mut report, &servers, rows)?;

    let one_get = "\\set id random(1, ROWS)\nSELECT owner, balance, opened FROM accounts WHERE id = :id;\n";
    let pipeline = format!("\\startpipeline\n{}\\endpipeline\n", one_get.repeat(PIPELINED));
    let works = [
        ("Prepared get", GET, "prepared", &[1, 8][..], Some(2.0)),
        ("Prepared gets, 64 in a pipeline", &pipeline, "prepared", &[1], None),
        ("Get with no parameter", GET, "simple", &[8], None),
        ("Prepared look-up by an index", BY_INDEX, "prepared", &[8], None),
        ("Prepared insert", INSERT, "prepared", &[1, 8, 64], Some(2.0)),
        ("Transaction of an update and an insert", TRANSFER, "prepared", &[8], None),
    ];
    for (work, script, mode, crowds, target) in works {
        let statements = if script == pipeline { PIPELINED } else { 1 };
        let script = script.replace("ROWS", &rows.to_string());
        for &clients in if report.options.wants(work) { crowds } else { &[] } {
            let [ours, theirs] = in_turns(runs, |side| {
                let server = &servers[side];
                server.psql(&format!("DROP TABLE IF EXISTS events; CREATE TABLE events ({COLUMNS})"))?;
                let (count, rate) = server.pgbench(&script, mode, clients, span)?;
                let inserted = if script.contains("INSERT") { count } else { 0 };
                ensure!(
                    server.psql("SELECT count(*) FROM events")?.parse() == Ok(inserted),
                    "{work}: rows are missing"
                );
                Ok(rate * statements as f64 / 1e3)
            })?;
            let clients = if clients == 1 { "1 client".into() } else { format!("{clients} clients") };
            let line = Line::rate(format!("{work}, {clients}"), "k/s", ours).beside(PEER, theirs);
            report.add(match target {
                Some(ratio) => line.target(ratio),
                None => line,
            });
        }
    }
    Ok(report.finish())
}

/// Leaves each server with a table of so many `rows`, which has one index.
fn load(report: &mut Report, servers: &[Server; 2], rows: u64) -> Result<()> {
    let (folder, mut text) = (tempfile::tempdir()?, String::new());
    for id in 1..=rows {
        let (owner, month, day) = (id * 7919 % 100_003, 1 + id % 12, 1 + id % 28);
        writeln!(text, "{id},customer {owner},{},2024-{month:02}-{day:02},{}.25", 7 * id, id % 9)?;
    }
    let [input, output] = ["in.csv", "out.csv"].map(|name| folder.path().join(name).display().to_string());
    std::fs::write(&input, &text)?;
    let runs = if report.options.wants("COPY") { report.options.runs(3) } else { 1 };
    let [ours, theirs] = in_turns(runs, |side| {
        servers[side].psql(&format!("DROP TABLE IF EXISTS accounts; CREATE TABLE accounts ({COLUMNS})"))?;
        let (time, copied) = seconds(|| servers[side].psql(&format!("\\copy accounts FROM '{input}' csv")));
        copied.map(|_| time)
    })?;
    report.add(Line::cost(format!("COPY in, {rows} rows"), "s", ours).beside(PEER, theirs));
    servers
        .iter()
        .try_for_each(|server| server.psql("CREATE INDEX by_balance ON accounts (balance)").map(drop))?;
    servers[1].psql("VACUUM ANALYZE accounts")?;
    settle();

    let mut expected = Vec::from_iter(text.lines());
    expected.sort_unstable();
    let [ours, theirs] = in_turns(runs, |side| {
        let (time, copied) = seconds(|| servers[side].psql(&format!("\\copy accounts TO '{output}' csv")));
        let written = copied.and_then(|_| Ok(std::fs::read_to_string(&output)?))?;
        let mut lines = Vec::from_iter(written.lines());
        lines.sort_unstable();
        ensure!(lines == expected, "COPY gave other rows");
        Ok(time)
    })?;
    report.add(Line::cost(format!("COPY out, {rows} rows"), "s", ours).beside(PEER, theirs));
    Ok(())
}
