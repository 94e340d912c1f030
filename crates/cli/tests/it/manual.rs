//! Runs the `console` blocks of the README and docs/, and compares what they print.
//!
//! A page runs from top to bottom in one folder. `…` stands for any text, or on its own for any lines. A command that
//! ends in `&` is waited for until its first line, and the rest of its output is checked at the page's end.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::harness::{Cli, Running};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The files of a clone that the pages read.
const INPUTS: [&str; 3] = ["docs/airlines.csv", "docs/flights-two-days.csv", "docs/flights.sql"];

/// Pages that need more than Rust.
const KAFKA_PAGE: &str = "docs/kafka.md";
const CURL_PAGE: &str = "docs/http.md";
const OPENSSL_PAGE: &str = "docs/server.md";
const PSQL_PAGE: &str = "docs/postgres.md";

#[test]
fn every_command_prints_what_the_manual_says() {
    let docs = fs::read_dir(format!("{ROOT}/docs")).unwrap().map(|entry| entry.unwrap().file_name());
    let pages = docs.map(|name| format!("docs/{}", name.display())).chain(["README.md".into()]);
    let pages = pages.filter(|page| {
        page.ends_with(".md") && ![KAFKA_PAGE, CURL_PAGE, OPENSSL_PAGE, PSQL_PAGE].contains(&&page[..])
    });
    assert!(pages.map(|page| run_page(&page)).sum::<usize>() > 0);
}

#[test]
#[ignore = "needs curl, openssl and psql"]
fn the_server_pages_run() {
    assert!(run_page(OPENSSL_PAGE) > 0);
    assert!(run_page(CURL_PAGE) > 0);
    assert!(run_page(PSQL_PAGE) > 0);
}

#[test]
#[cfg(feature = "broker-tests")]
fn the_kafka_page_runs() {
    assert!(run_page(KAFKA_PAGE) > 0);
}

/// Returns how many commands there were.
fn run_page(page: &str) -> usize {
    let cli = Cli::on_directory();
    fs::create_dir(cli.folder().join("docs")).unwrap();
    for input in INPUTS {
        fs::copy(format!("{ROOT}/{input}"), cli.folder().join(input)).unwrap();
    }
    let text = fs::read_to_string(format!("{ROOT}/{page}")).unwrap();
    #[cfg(feature = "broker-tests")]
    let text = text.replace("127.0.0.1:19092", &keyfold_broker::shared_address());
    let steps = steps(&text);
    let mut background = Vec::new();
    for (script, expected) in &steps {
        if let Some(script) = script.strip_suffix(" &") {
            let job = Job(Running::start(shell(&cli, script)));
            expected.iter().take(1).for_each(|line| job.expect(line, page));
            background.push((job, expected.get(1..).unwrap_or_default()));
            continue;
        }
        let output = shell(&cli, script).output().unwrap();
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        let is_right = output.status.success() && lines_match(expected, &stdout.lines().collect::<Vec<_>>());
        assert!(is_right, "{page}: $ {script}\n{}, and printed:\n{stdout}{stderr}", output.status);
    }
    for (job, expected) in &background {
        expected.iter().for_each(|line| job.expect(line, page));
    }
    steps.len()
}

/// Each command, and the lines that it should print.
fn steps(page: &str) -> Vec<(String, Vec<&str>)> {
    let blocks = page.split("\n```console\n").skip(1).flat_map(|rest| rest.split("\n```").next());
    let mut steps: Vec<(String, Vec<&str>)> = Vec::new();
    for line in blocks.flat_map(str::lines) {
        match (line.strip_prefix("$ "), steps.last_mut()) {
            (_, Some((script, _))) if script.ends_with('\\') => script.extend(["\n", line]),
            (None, Some((_, expected))) => expected.push(line),
            (script, _) => steps.push((script.expect("a block starts with a command").into(), Vec::new())),
        }
    }
    steps
}

fn shell(cli: &Cli, script: &str) -> Command {
    let programs = Path::new(env!("CARGO_BIN_EXE_keyfold")).parent().unwrap();
    let mut shell = Command::new("bash");
    shell.args(["-c", script]).current_dir(cli.folder()).stdin(Stdio::null()).process_group(0);
    shell.env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()));
    shell.env("XDG_CACHE_HOME", cli.folder().join("cache")).env_remove("KEYFOLD_STORE");
    shell
}

/// A command in the background, which ends with all that it started.
struct Job(Running);

impl Job {
    /// Passes over other lines, since heartbeats come when they will.
    fn expect(&self, expected: &str, page: &str) {
        println!("{page}: waiting for {expected}");
        while expected != "…" && !line_matches(expected, &self.0.line()) {}
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        use rustix::process::{Pid, Signal, kill_process_group};
        let _ = kill_process_group(Pid::from_child(&self.0.child), Signal::KILL);
    }
}

fn lines_match(expected: &[&str], found: &[&str]) -> bool {
    match (expected, found) {
        (["…", rest @ ..], _) => (0..=found.len()).any(|skipped| lines_match(rest, &found[skipped..])),
        ([wanted, expected @ ..], [line, found @ ..]) => {
            line_matches(wanted, line) && lines_match(expected, found)
        }
        _ => expected.is_empty() && found.is_empty(),
    }
}

fn line_matches(expected: &str, line: &str) -> bool {
    let Some((start, expected)) = expected.split_once('…') else { return expected == line };
    line.strip_prefix(start).is_some_and(|rest| {
        (0..=rest.len()).filter_map(|skipped| rest.get(skipped..)).any(|rest| line_matches(expected, rest))
    })
}
