//! Builds and runs the suites in benches/.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use xshell::{Shell, cmd};

const SUITES: [&str; 15] = [
    "index", "log", "table", "storage", "notify", "group", "sql", "live", "watch", "nexmark", "roles",
    "kafka", "join", "net", "postgres",
];

/// The bundled SQLite would otherwise sync with `fsync`, and take a lock to count each allocation.
const SQLITE_FLAGS: &str = "-DHAVE_FDATASYNC=1 -DSQLITE_DEFAULT_MEMSTATUS=0";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The suites to run; all of them if none is named
    #[arg(value_parser = SUITES)]
    suites: Vec<String>,
    /// Exit with an error if a target is missed
    #[arg(long)]
    check: bool,
    /// Put the results in docs/benchmarks.md; `cargo xtask chart` then draws them
    #[arg(long, conflicts_with = "check")]
    record: bool,
    /// Options for the suites: --quick, --large, --only NAME, --flights FILE; for those that run SQL, --scale N, --queries N,N and --reuse
    #[arg(last = true)]
    options: Vec<String>,
}

pub(crate) fn run(shell: &Shell, args: &Args) -> anyhow::Result<()> {
    let is_wanted = |suite: &&str| args.suites.is_empty() || args.suites.iter().any(|named| named == suite);
    let suites: Vec<&str> = SUITES.into_iter().filter(is_wanted).collect();
    let kafka = suites.contains(&"kafka").then_some("--features=kafka");
    cmd!(shell, "cargo build --release --package keyfold-cli {kafka...} --target-dir target").run()?;
    let (manifest, features) = ("benches/Cargo.toml", suites.join(","));
    cmd!(shell, "cargo build --release --manifest-path {manifest} --target-dir target --features {features}")
        .env("LIBSQLITE3_FLAGS", SQLITE_FLAGS)
        .run()?;

    let release = shell.current_dir().join("target/release");
    let (mut failed, mut rows) = (Vec::new(), Vec::new());
    for suite in suites {
        println!("\n## {suite}\n");
        let mut command = Command::new(release.join(suite));
        command.args(args.check.then_some("--check")).args(&args.options).current_dir(shell.current_dir());
        let mut child = command.env("KEYFOLD_BIN", release.join("keyfold")).stdout(Stdio::piped()).spawn()?;
        let lines = BufReader::new(child.stdout.take().context("the suite has no output")?).lines();
        let table = lines
            .inspect(|line| line.iter().for_each(|line| println!("{line}")))
            .collect::<Result<Vec<_>, _>>()?;
        if !child.wait()?.success() {
            failed.push(suite);
        } else if args.record {
            crate::results::record(shell, suite, &table)?;
        }
        rows.extend(table);
    }
    crate::results::print_gaps(&rows);
    ensure!(failed.is_empty(), "these suites failed or missed a target: {}", failed.join(", "));
    Ok(())
}
