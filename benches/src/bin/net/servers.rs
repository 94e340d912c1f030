//! The two servers, each on a new directory, and killed when dropped.

use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};
use keyfold::net::RemoteTable;
use keyfold::{Client, ClientOptions, Settings};
use keyfold_benches::Options;
use tempfile::TempDir;

use crate::redis::Connection;

struct Process(Child, TempDir);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// It has one table, `t`.
pub struct Keyfold {
    process: Process,
    pub url: String,
    pub http: String,
}

impl Keyfold {
    pub async fn start(options: &Options) -> Result<Self> {
        let folder = TempDir::new()?;
        let mut command = Command::new(&options.keyfold);
        command
            .args(["serve", "--writable", "--listen", "0", "--http", "0", "--store"])
            .arg(folder.path().join("data"));
        let mut process =
            Process(command.stdout(Stdio::piped()).spawn().context("cannot run keyfold")?, folder);
        let mut line = String::new();
        BufReader::new(process.0.stdout.take().context("no output")?).read_line(&mut line)?;
        let line: serde_json::Value = serde_json::from_str(&line)?;
        let field = |name: &str| line[name].as_str().context("serve names no address");
        let server =
            Self { process, url: field("address")?.into(), http: field("http")?.replace("http://", "") };
        Client::connect(&server.url, &ClientOptions::default())
            .await?
            .create("t", &Settings::default())
            .await?;
        Ok(server)
    }

    /// Its store's directory.
    pub fn store(&self) -> std::path::PathBuf {
        self.process.1.path().join("data")
    }

    /// The table, on a new connection.
    pub async fn table(&self) -> Result<RemoteTable> {
        Ok(Client::connect(&self.url, &ClientOptions::default()).await?.table("t")?)
    }

    /// Its resident memory, without mapped files.
    pub fn mebibytes(&self) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.0.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).context("no RssAnon")?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }
}

/// It syncs before it answers a write, and neither rewrites its log nor drops a slow subscriber.
pub struct Redis {
    _process: Process,
    address: SocketAddr,
}

impl Redis {
    pub fn start() -> Result<Self> {
        let (folder, address) = (TempDir::new()?, TcpListener::bind("127.0.0.1:0")?.local_addr()?);
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""]);
        command.args([
            "--appendonly",
            "yes",
            "--appendfsync",
            "always",
            "--auto-aof-rewrite-percentage",
            "0",
        ]);
        command.args(["--client-output-buffer-limit", "pubsub 0 0 0"]).current_dir(folder.path());
        let child =
            command.stdout(Stdio::piped()).spawn().context("cannot run redis-server: install Redis")?;
        let mut process = Process(child, folder);
        // It says so only if the port was still free, so nothing is ever sent to another program.
        let mut lines =
            BufReader::new(process.0.stdout.take().context("no output")?).lines().map_while(Result::ok);
        if !lines.any(|line| line.contains("Ready to accept connections")) {
            bail!("redis-server did not start");
        }
        std::thread::spawn(move || lines.count());
        Ok(Self { _process: process, address })
    }

    pub async fn connect(&self) -> Result<Connection> {
        Connection::open(self.address).await
    }
}
