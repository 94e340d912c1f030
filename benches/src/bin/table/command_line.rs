//! The `keyfold` binary on a small table and a large one.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use keyfold_benches::{Line, Report, Sample, seconds};
use tempfile::TempDir;
use wait4::Wait4;

const MIB: f64 = (1 << 20) as f64;

struct Bench<'a> {
    program: &'a Path,
    folder: TempDir,
}

impl Bench<'_> {
    fn keyfold(&self, args: &[&str]) -> Command {
        let mut command = Command::new(self.program);
        command.args(args).current_dir(self.folder.path()).env_remove("KEYFOLD_STORE").stderr(Stdio::null());
        command
    }

    /// Writes `rows` rows in a scattered order and imports them. Returns the seconds and the peak heap in MiB.
    fn import(&self, table: &str, rows: u64) -> Result<(f64, f64)> {
        let mut file = BufWriter::new(File::create(self.folder.path().join("rows.csv"))?);
        writeln!(file, "id,region,level,price,state")?;
        for row in (0..rows).map(|row| row * 6_700_417 % rows) {
            writeln!(
                file,
                "device-{row:08},eu-west-{},{},{}.{:02},online",
                row % 3,
                row % 100,
                row % 977,
                row % 97
            )?;
        }
        file.into_inner()?.sync_all()?;
        let (time, peak) = seconds(|| {
            let (mut child, mut peak) =
                (self.keyfold(&["import", table, "rows.csv", "--key", "id"]).spawn()?, 0.0_f64);
            while child.try_wait()?.is_none() {
                peak = peak.max(anonymous_bytes(child.id()).unwrap_or(0.0));
                std::thread::sleep(Duration::from_millis(10));
            }
            ensure!(child.wait()?.success(), "the import failed");
            Ok(peak)
        });
        Ok((time, peak? / MIB))
    }
}

/// A process's memory that no file backs: its heap and stacks.
fn anonymous_bytes(process: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    Some(kibibytes.trim_end_matches("kB").trim().parse::<f64>().ok()? * 1024.0)
}

/// Milliseconds to run `command`, whose output must satisfy `is_right`.
fn time(mut command: Command, runs: usize, is_right: impl Fn(&str) -> bool) -> Result<Sample> {
    let mut once = || {
        let (time, output) = seconds(|| command.output());
        let output = output?;
        ensure!(
            output.status.success() && is_right(&String::from_utf8_lossy(&output.stdout)),
            "{command:?} is wrong"
        );
        Ok(time * 1e3)
    };
    once()?;
    Ok(Sample::of((0..runs).map(|_| once()).collect::<Result<Vec<_>>>()?))
}

pub(crate) fn run(report: &mut Report) -> Result<()> {
    let options = report.options.clone();
    let bench = Bench { program: &options.keyfold, folder: TempDir::new()? };
    let rows: u64 = if options.quick { 1_000_000 } else { 10_000_000 };
    let size = format!("{} million rows", rows / 1_000_000);
    bench.import("small", 1000)?;
    let (import_seconds, heap) = bench.import("large", rows)?;
    report
        .add(Line::cost(format!("`import`, {size}, heap"), "MiB", heap).beside("allowed", 512.0).target(1.0));

    let get =
        |table| time(bench.keyfold(&["get", table, "device-00000777"]), 41, |row| row.contains("777.01"));
    let (small, large) = (get("small")?, get("large")?);
    let mut child = bench.keyfold(&["get", "large", "device-00000777"]).stdout(Stdio::null()).spawn()?;
    let resident = child.wait4()?.rusage.maxrss as f64 / MIB;
    report
        .add(Line::cost(format!("`get`, {size}"), "ms", large).beside("1,000 rows", small).target(1.0 / 3.0));
    report.add(
        Line::cost(format!("`get`, {size}, resident"), "MiB", resident).beside("allowed", 64.0).target(1.0),
    );
    let nothing = time(Command::new("true"), 41, str::is_empty)?;
    report.add(Line::cost("`get`, 1,000 rows", "ms", small).beside("starting `true`", nothing));
    let put = time(bench.keyfold(&["put", "large", "device-00000001", "{}"]), 41, str::is_empty)?;
    report.add(Line::cost(format!("`put`, {size}"), "ms", put).beside("starting `true`", nothing));

    let piped = |script: &str, expected: u64| {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", script])
            .arg(bench.program)
            .current_dir(bench.folder.path())
            .env_remove("KEYFOLD_STORE");
        time(shell, options.runs(3), |count| count.trim().parse() == Ok(expected))
    };
    ensure!(
        bench
            .keyfold(&["scan", "large"])
            .stdout(File::create(bench.folder.path().join("rows.jsonl"))?)
            .status()?
            .success()
    );
    let copy = piped("cp rows.jsonl copy && sync copy && rm copy && echo 0", 0)?.scaled(1e-3);
    report.add(
        Line::cost(format!("`import`, {size}"), "s", import_seconds)
            .beside("copying the JSON Lines, synced", copy),
    );
    let copy = piped("cat rows.jsonl | wc -l", rows)?;
    for (format, lines) in [("jsonl", rows), ("csv", rows + 1)] {
        let scan = piped(&format!(r#""$0" scan large --output {format} | wc -l"#), lines)?;
        report.add(
            Line::cost(format!("`scan` as {format}, {size}"), "ms", scan)
                .beside("`cat` of the JSON Lines", copy),
        );
    }
    let grep = piped(r#"LC_ALL=C grep -cF '"level":7,' rows.jsonl"#, rows / 100)?;
    for (flag, operand) in [("--where", "level = 7"), ("--contains", r#""level":7,"#)] {
        let count = piped(&format!(r#""$0" scan large --count {flag} '{operand}'"#), rows / 100)?;
        report.add(
            Line::cost(format!("`scan --count {flag}`, {size}"), "ms", count).beside("`grep -cF`", grep),
        );
    }
    if let Some(flights) = &options.flights {
        import_flights(report, &bench, flights)?;
    }
    wake_up(report, &bench)
}

/// Real rows, in each form that an import reads.
fn import_flights(report: &mut Report, bench: &Bench<'_>, flights: &Path) -> Result<()> {
    let (plain, folder) = (fs::read_to_string(flights)?, bench.folder.path());
    let quoted = plain.lines().map(|line| format!("\"{}\"\n", line.replace(',', "\",\"")));
    fs::write(folder.join("quoted.csv"), quoted.collect::<String>())?;
    fs::write(folder.join("plain.csv"), &plain)?;
    let key = ["--key", "time_hour,carrier,flight", "--null", "NA"];
    let mut expected = None;
    for (form, file, options) in [
        ("CSV", "plain.csv", &key[..]),
        ("CSV with every cell quoted", "quoted.csv", &key),
        ("JSON Lines", "scanned.jsonl", &["--format", "rows"]),
    ] {
        let (mut imports, mut copies) = (Vec::new(), Vec::new());
        for _ in 0..report.options.runs(3) {
            let (time, status) =
                seconds(|| bench.keyfold(&["import", "flights", file]).args(options).status());
            let rows = bench.keyfold(&["scan", "flights"]).output()?.stdout;
            ensure!(status?.success() && !rows.is_empty() && *expected.get_or_insert(rows.clone()) == rows);
            ensure!(bench.keyfold(&["drop", "flights", "--yes"]).status()?.success());
            let mut scanned = File::create(folder.join("scanned.jsonl"))?;
            let (copy, written) = seconds(|| scanned.write_all(&rows).and_then(|()| scanned.sync_all()));
            written?;
            imports.push(time * 1e3);
            copies.push(copy * 1e3);
        }
        let line = Line::cost(format!("`import`, the flights as {form}"), "ms", Sample::of(imports));
        report.add(line.beside("writing the JSON Lines, synced", Sample::of(copies)));
    }
    Ok(())
}

/// From the start of a put in this process to its event from `keyfold watch`.
fn wake_up(report: &mut Report, bench: &Bench<'_>) -> Result<()> {
    let table = keyfold::open(bench.folder.path().join("keyfold-data"))?.open_or_create("watched")?;
    let mut watch = bench.keyfold(&["watch", "watched"]).stdout(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(watch.stdout.take().context("no output")?).lines().map_while(Result::ok);
    lines.next();
    let (mut puts, mut events) = (Vec::new(), Vec::new());
    for round in 0..200 {
        std::thread::sleep(Duration::from_millis(3));
        let (put, written) = seconds(|| table.put("key", format!("v{round}")));
        let (wait, is_seen) =
            seconds(|| written.is_ok() && lines.any(|line| line.contains(&format!("v{round}"))));
        puts.push(put * 1e6);
        events.push(if is_seen { (put + wait) * 1e6 } else { f64::INFINITY });
    }
    watch.kill()?;
    watch.wait()?;
    ensure!(events.iter().all(|time| time.is_finite()), "an event was lost");
    let [events, puts] = [events, puts].map(|times| Sample::of(times).median);
    report.add(Line::cost("put to event in another process", "µs", events).beside("the put alone", puts));
    Ok(())
}
