//! Builds and runs the fuzz targets in xtask/checks, and the crash simulation beside them.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use xshell::{Shell, cmd};

/// The crash simulation needs the embedded log's own test support, so it is not among the others.
const CRASHES: &str = "crashes";
const BUILD: &str = "build --quiet --profile fuzz --package keyfold-checks --target-dir target";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The targets to run; all of them if none is named
    targets: Vec<String>,
    /// Where the random choices start
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    seed: u32,
    /// How long to run each target
    #[arg(long, default_value_t = 10)]
    seconds: u64,
    /// Steer by coverage, with libFuzzer. This needs a C++ compiler
    #[arg(long)]
    guided: bool,
    /// Run one saved input of the one target, and shrink it if it fails
    #[arg(long, value_name = "FILE", requires = "targets", conflicts_with = "guided")]
    replay: Option<PathBuf>,
}

pub(crate) fn run(shell: &Shell, args: &Args) -> anyhow::Result<()> {
    let build = BUILD.split(' ');
    cmd!(shell, "cargo {build...} --bin fuzz").run()?;
    if let Some(file) = &args.replay {
        let (target, file) = (&args.targets[0], std::path::absolute(file)?);
        return Ok(cmd!(shell, "target/fuzz/fuzz {target} --replay {file}").run()?);
    }
    if args.guided {
        let build = BUILD.split(' ');
        cmd!(shell, "cargo {build...} --bin guided --features guided")
            .env("RUSTC_WORKSPACE_WRAPPER", shell.current_dir().join("xtask/instrument"))
            // A caching wrapper would not take the script for a compiler.
            .env("RUSTC_WRAPPER", "")
            .run()?;
    }
    let listed = cmd!(shell, "target/fuzz/fuzz --list").read()?;
    let mut targets: Vec<_> = listed.lines().chain([CRASHES]).collect();
    for named in &args.targets {
        ensure!(targets.contains(&&**named), "there is no target {named:?}; use {}", targets.join(", "));
    }
    targets.retain(|target| args.targets.is_empty() || args.targets.iter().any(|named| named == target));
    let (seed, seconds) = (args.seed.to_string(), args.seconds.to_string());
    targets.retain(|&target| {
        let outcome = match target {
            CRASHES => simulate_crashes(shell, args),
            _ if args.guided => guide(shell, target, &seed, &seconds),
            _ => {
                let command = cmd!(shell, "target/fuzz/fuzz {target} --seed {seed} --seconds {seconds}");
                command.quiet().run().map_err(Into::into)
            }
        };
        outcome.inspect_err(|error| eprintln!("{error}")).is_err()
    });
    ensure!(targets.is_empty(), "these targets failed: {}", targets.join(", "));
    Ok(())
}

/// The inputs that reached new code stay in a folder, so each run goes on from the last.
fn guide(shell: &Shell, target: &str, seed: &str, seconds: &str) -> anyhow::Result<()> {
    let corpus = shell.create_dir(format!("target/fuzz/corpus/{target}"))?;
    let failure = shell.create_dir("target/fuzz/failures")?.join(target);
    cmd!(shell, "target/fuzz/fuzz {target} --write-samples {corpus}").quiet().run()?;
    let output = cmd!(shell, "target/fuzz/guided {corpus} -seed={seed} -max_total_time={seconds}")
        .args(["-timeout=60", "-len_control=10"])
        .arg(format!("-exact_artifact_path={}", failure.display()))
        .env("KEYFOLD_FUZZ_TARGET", target)
        .ignore_status()
        .output()?;
    let log = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() {
        log.lines().filter(|line| !line.starts_with('#')).for_each(|line| eprintln!("{line}"));
        cmd!(shell, "target/fuzz/fuzz {target} --replay {failure}").run()?;
        anyhow::bail!("{target} failed on {}, though not when it was tried again", failure.display());
    }
    let last: Vec<_> =
        log.lines().rfind(|line| line.contains("DONE")).unwrap_or("").split_whitespace().collect();
    let (inputs, edges) = last.first().zip(last.get(3)).context("libFuzzer printed no totals")?;
    println!("{target}: {} inputs in {seconds} s, {edges} edges", inputs.trim_start_matches('#'));
    Ok(())
}

fn simulate_crashes(shell: &Shell, args: &Args) -> anyhow::Result<()> {
    crate::crashes::disk_tests(shell).arg("--list").quiet().ignore_stdout().run()?;
    let (start, first) = (Instant::now(), u64::from(args.seed));
    let mut seed = first;
    while seed == first || start.elapsed() < Duration::from_secs(args.seconds) {
        let command = crate::crashes::disk_tests(shell).arg("_at_any_operation_").ignore_status();
        let output = command.env("KEYFOLD_CRASH_SEEDS", format!("{seed}..{}", seed + 1)).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
        seed += 1;
    }
    println!("{CRASHES}: {} schedules in {} s", seed - first, start.elapsed().as_secs());
    Ok(())
}
