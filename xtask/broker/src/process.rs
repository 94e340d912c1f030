//! One broker in a temporary folder.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::jars::{java, java_with};

const START_LIMIT: Duration = Duration::from_secs(180);

/// How to start a broker. The default is a small one on a free port.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    /// The loopback port for clients.
    pub port: Option<u16>,
    /// Gives the JVM its optimising compiler and a larger heap, for measuring.
    pub full_speed: bool,
    /// A further listener, such as `SASL_SSL://127.0.0.1:9093`.
    pub listener: Option<String>,
    /// Further lines of `server.properties`.
    pub properties: String,
}

/// A running broker. Dropping it kills the broker and deletes its data.
pub struct Broker {
    process: Child,
    port: u16,
    controller: u16,
    full_speed: bool,
    folder: TempDir,
}

/// A loopback port that was free a moment ago.
pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

impl Broker {
    /// Starts an empty broker and waits until it answers.
    pub fn start(setup: &Setup) -> Result<Self> {
        Self::start_node(setup, 1, free_port()?)
    }

    /// Starts another broker of this one's cluster, with node id `id`. This one stays the only controller.
    pub fn add_node(&self, id: u32) -> Result<Self> {
        Self::start_node(&Setup::default(), id, self.controller)
    }

    fn start_node(setup: &Setup, id: u32, controller: u16) -> Result<Self> {
        let port = setup.port.map_or_else(free_port, Ok)?;
        TcpListener::bind(("127.0.0.1", port)).with_context(|| format!("port {port} is taken"))?;
        let folder = tempfile::Builder::new().prefix("keyfold-broker-").tempdir()?;
        fs::write(folder.path().join("server.properties"), properties(setup, id, port, controller))?;
        let formatted = java("kafka.tools.StorageTool")?
            .args(["format", "--config", "server.properties", "--cluster-id"])
            .arg(format!("keyfoldTestBroker{controller:05}"))
            .current_dir(&folder)
            .output()
            .context("cannot run java: install Java 17 or later")?;
        ensure!(formatted.status.success(), "cannot format: {}", String::from_utf8_lossy(&formatted.stderr));
        let process = spawn(&folder, setup.full_speed)?;
        let mut broker = Self { process, port, controller, full_speed: setup.full_speed, folder };
        broker.wait_until_ready()?;
        Ok(broker)
    }

    /// Its `HOST:PORT`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// The folder that holds its partitions.
    pub fn data(&self) -> std::path::PathBuf {
        self.folder.path().join("data")
    }

    /// Ends it as a crash would, and keeps its data.
    pub fn kill(&mut self) -> Result<()> {
        self.process.kill()?;
        self.process.wait()?;
        Ok(())
    }

    /// Starts it again after [`kill`](Self::kill), and waits until it answers.
    pub fn restart(&mut self) -> Result<()> {
        self.process = spawn(&self.folder, self.full_speed)?;
        self.wait_until_ready()
    }

    /// Fails, with the broker's log, if it has ended.
    pub fn check_running(&mut self) -> Result<()> {
        match self.process.try_wait()? {
            Some(status) => bail!("the broker ended ({status}):\n{}", self.log()),
            None => Ok(()),
        }
    }

    fn wait_until_ready(&mut self) -> Result<()> {
        let started = Instant::now();
        while self.ask_versions().is_err() {
            self.check_running()?;
            ensure!(started.elapsed() < START_LIMIT, "the broker did not start:\n{}", self.log());
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }

    /// The port opens before the broker serves, so readiness is an answer to ApiVersions.
    fn ask_versions(&self) -> std::io::Result<()> {
        let mut stream = TcpStream::connect(self.address())?;
        stream.set_read_timeout(Some(Duration::from_secs(1)))?;
        stream.write_all(&[0, 0, 0, 10, 0, 18, 0, 0, 0, 0, 0, 1, 0, 0])?;
        stream.read_exact(&mut [0; 4])
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("broker.log")).unwrap_or_default()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}

fn spawn(folder: &TempDir, full_speed: bool) -> Result<Child> {
    let flags: &[&str] =
        if full_speed { &["-Xms1g", "-Xmx1g"] } else { &["-Xmx512m", "-XX:TieredStopAtLevel=1"] };
    let log = File::create(folder.path().join("broker.log"))?;
    let mut command = java_with(flags, "kafka.Kafka")?;
    command.arg("server.properties").current_dir(folder);
    Ok(command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?)
}

fn properties(setup: &Setup, id: u32, port: u16, controller: u16) -> String {
    let (roles, control) = match id {
        1 => ("broker,controller", format!(",CONTROLLER://127.0.0.1:{controller}")),
        _ => ("broker", String::new()),
    };
    let further = setup.listener.as_ref().map(|listener| format!(",{listener}")).unwrap_or_default();
    format!(
        "process.roles={roles}
node.id={id}
controller.quorum.voters=1@127.0.0.1:{controller}
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL
listeners=PLAINTEXT://127.0.0.1:{port}{control}{further}
advertised.listeners=PLAINTEXT://127.0.0.1:{port}{further}
log.dirs=data
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
log.cleaner.backoff.ms=200
log.cleaner.dedupe.buffer.size=16777216
log.index.size.max.bytes=1048576
log.initial.task.delay.ms=0
{}",
        setup.properties
    )
}
