//! Transactions in SQL are whole or absent, whenever their process dies.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use crate::harness::{Cli, PATIENCE};

const ACCOUNTS: u64 = 40;
const OPENING_BALANCE: u64 = 1000;
const WRITERS: u64 = 3;

/// The run goes on until it has had this many of each.
const TRANSFERS: u64 = 100;
const KILLS: u64 = 20;
const READS: u64 = 10;

#[derive(Debug, Default)]
struct Counts {
    /// Transfers whose COMMIT returned.
    acknowledged: AtomicU64,
    kills: AtomicU64,
    reads: AtomicU64,
}

#[test]
fn killed_transfers_never_change_the_total() {
    let cli = Cli::on_directory();
    let rows = Vec::from_iter((0..ACCOUNTS).map(|id| format!("({id}, {OPENING_BALANCE}, 0)"))).join(",");
    for table in ["a", "b"] {
        let create = format!("CREATE TABLE {table} (id integer PRIMARY KEY, balance bigint, moves bigint)");
        cli.ok(&["sql", &format!("{create}; INSERT INTO {table} VALUES {rows}")]);
    }
    let (counts, start) = (Counts::default(), Instant::now());
    let has_enough = || {
        counts.acknowledged.load(SeqCst) >= TRANSFERS
            && counts.kills.load(SeqCst) >= KILLS
            && counts.reads.load(SeqCst) >= READS
    };
    let goes_on = || !has_enough() && start.elapsed() < PATIENCE;
    thread::scope(|scope| {
        for seed in 0..WRITERS {
            let (cli, counts, mut random) = (&cli, &counts, fastrand::Rng::with_seed(seed));
            scope.spawn(move || {
                while goes_on() {
                    transfer_until_killed(cli, &mut random, counts);
                }
            });
        }
        while goes_on() {
            let acknowledged = counts.acknowledged.load(SeqCst);
            assert!(audit(&cli) >= acknowledged, "a read has every transfer that came before it");
            counts.reads.fetch_add(1, SeqCst);
        }
    });
    assert!(has_enough(), "{counts:?}");
    // A kill may fall between a commit and its acknowledgement.
    let (stored, acknowledged) = (audit(&cli), counts.acknowledged.load(SeqCst));
    assert!(
        (acknowledged..=acknowledged + counts.kills.load(SeqCst)).contains(&stored),
        "{stored}, {counts:?}"
    );
    cli.ok(&["verify"]);
}

/// Checks the total with one query, and returns how many transfers are stored.
fn audit(cli: &Cli) -> u64 {
    let query = "SELECT sum(a.balance + b.balance) AS total, sum(a.moves) AS debits, sum(b.moves) AS credits \
                 FROM a JOIN b USING (id)";
    let sums = cli.json(&["sql", query]).remove(0);
    assert_eq!(sums["total"], 2 * ACCOUNTS * OPENING_BALANCE, "{sums}");
    assert_eq!(sums["debits"], sums["credits"]);
    sums["debits"].as_u64().unwrap()
}

fn transfer_until_killed(cli: &Cli, random: &mut fastrand::Rng, counts: &Counts) {
    let script = String::from_iter((0..200).map(|_| {
        let (from, to, amount) = (random.u64(..ACCOUNTS), random.u64(..ACCOUNTS), random.u64(1..100));
        format!(
            "BEGIN; UPDATE a SET balance = balance - {amount}, moves = moves + 1 WHERE id = {from}; \
             UPDATE b SET balance = balance + {amount}, moves = moves + 1 WHERE id = {to}; COMMIT; SELECT 1;\n"
        )
    }));
    let mut child =
        cli.command(&["sql", &script]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    // Once it has made a transfer, it is busy with the next however slow the machine is.
    let first = lines.next();
    thread::sleep(Duration::from_micros(random.u64(..60_000)));
    child.kill().unwrap();
    counts.acknowledged.fetch_add(first.into_iter().chain(lines).count() as u64, SeqCst);
    let output = child.wait_with_output().unwrap();
    match output.status.signal() {
        Some(9) => _ = counts.kills.fetch_add(1, SeqCst),
        // It finished, or lost a conflict.
        _ => assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}"),
    }
}
