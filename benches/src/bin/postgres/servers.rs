//! keyfold and PostgreSQL, each on a new directory and on loopback, and the clients that are run against them.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use keyfold_benches::Options;
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;
/// Its data fits its cache, and no checkpoint falls inside a run. It syncs each commit, as keyfold does.
const SETTINGS: [&str; 4] = ["shared_buffers=2GB", "max_wal_size=16GB", "checkpoint_timeout=1h", "jit=off"];

pub struct Server {
    process: Child,
    folder: TempDir,
    url: String,
}

fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}: install PostgreSQL"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

impl Server {
    pub fn keyfold(options: &Options) -> Result<Self> {
        let (folder, mut command) = (TempDir::new()?, Command::new(&options.keyfold));
        command
            .args(["serve", "--writable", "--listen", "0", "--pg", "0", "--store"])
            .arg(folder.path().join("data"));
        let (mut process, mut line) = (command.stdout(Stdio::piped()).spawn()?, String::new());
        BufReader::new(process.stdout.take().context("no output")?).read_line(&mut line)?;
        let url =
            serde_json::from_str::<serde_json::Value>(&line)?["pg"].as_str().context("no address")?.into();
        Ok(Self { process, folder, url })
    }

    pub fn postgres() -> Result<Self> {
        let programs = PathBuf::from(output_of(Command::new("pg_config").arg("--bindir"))?.trim());
        let (folder, port) = (TempDir::new()?, TcpListener::bind("127.0.0.1:0")?.local_addr()?.port());
        let owner = geteuid().is_root().then_some(NOBODY);
        std::os::unix::fs::chown(folder.path(), owner, owner)?;
        let program = |name| {
            let mut command = Command::new(programs.join(name));
            owner.map(|owner| command.uid(owner).gid(owner));
            command.current_dir(folder.path()).args(["-D", "data"]);
            command
        };
        output_of(program("initdb").args([
            "--username=bench",
            "--auth=trust",
            "--encoding=UTF8",
            "--locale=C",
        ]))?;
        let mut command = program("postgres");
        command
            .args(["-h", "127.0.0.1", "-k", "", "-p", &port.to_string()])
            .args(SETTINGS.map(|it| format!("--{it}")));
        let mut process = command.stderr(Stdio::piped()).spawn()?;
        let mut log =
            BufReader::new(process.stderr.take().context("no output")?).lines().map_while(Result::ok);
        let server = Self { process, folder, url: format!("postgresql://bench@127.0.0.1:{port}/postgres") };
        // It says so only if the port was still free, so nothing is ever sent to another program.
        ensure!(log.any(|line| line.contains("ready to accept connections")), "PostgreSQL did not start");
        std::thread::spawn(move || log.count());
        Ok(server)
    }

    /// What psql prints for `command`, with no header.
    pub fn psql(&self, command: &str) -> Result<String> {
        Ok(output_of(Command::new("psql").args(["-XAtq", "-d", &self.url, "-c", command]))?.trim().into())
    }

    /// Runs `script` from so many `clients` for some `seconds`. Gives how often it ran, and how often a second.
    pub fn pgbench(&self, script: &str, mode: &str, clients: usize, seconds: u32) -> Result<(u64, f64)> {
        let file = self.folder.path().join("script.sql");
        std::fs::write(&file, script)?;
        let options = format!("-n -M {mode} -c {clients} -T {seconds} --max-tries=100 --random-seed=rand -f");
        let report = output_of(Command::new("pgbench").args(options.split(' ')).arg(file).arg(&self.url))?;
        let after = |words| report.split_once(words)?.1.split_whitespace().next();
        let figures =
            after("actually processed: ").zip(after("tps = ")).context("pgbench gave no figures")?;
        Ok((figures.0.parse()?, figures.1.parse()?))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Killed outright, PostgreSQL would leave its other processes behind.
        let _ = (kill_process(Pid::from_child(&self.process), Signal::INT), self.process.wait());
    }
}
