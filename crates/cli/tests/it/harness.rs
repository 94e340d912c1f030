//! Runs the binary in a folder of its own.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

/// Long enough that only a hang reaches it.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) const FLIGHTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/flights-two-days.csv");

pub(crate) struct Cli {
    folder: TempDir,
    /// `None` is the default store, in the folder.
    store: Option<String>,
    suffix: String,
}

/// How a command ended.
#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
        Self { code: output.status.code(), stdout, stderr }
    }
}

impl Cli {
    /// On a new directory.
    pub(crate) fn on_directory() -> Self {
        Self { folder: TempDir::new().unwrap(), store: None, suffix: String::new() }
    }

    /// On the store at `KEYFOLD_TEST_STORE`, or else on a new directory. Tests share that store, so they take
    /// their names from [`name`](Self::name).
    pub(crate) fn on_any_store() -> Self {
        let store = std::env::var("KEYFOLD_TEST_STORE").ok();
        Self { store, suffix: format!("-{:08x}", fastrand::u32(..)), ..Self::on_directory() }
    }

    /// On the store at `address`.
    #[cfg(feature = "broker-tests")]
    pub(crate) fn on_store(address: String) -> Self {
        Self { store: Some(address), ..Self::on_any_store() }
    }

    /// The same, but on a new directory in place of Kafka, where a write with conditions needs a role.
    pub(crate) fn on_store_with_conditions() -> Self {
        let mut cli = Self::on_any_store();
        cli.store.take_if(|store| store.starts_with("kafka://"));
        cli
    }

    /// A name for a table or role that no other test has.
    pub(crate) fn name(&self, stem: &str) -> String {
        format!("{stem}{}", self.suffix)
    }

    /// The folder that commands run in.
    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_keyfold"));
        command.args(args).current_dir(self.folder()).stdin(Stdio::null());
        command.env("XDG_CACHE_HOME", self.folder().join("cache")).env_remove("KEYFOLD_STORE");
        command.envs(self.store.iter().map(|store| ("KEYFOLD_STORE", store)));
        command
    }

    pub(crate) fn run(&self, args: &[&str]) -> Ran {
        self.command(args).output().unwrap().into()
    }

    /// Runs a command with `input` on a pipe.
    pub(crate) fn pipe(&self, input: &str, args: &[&str]) -> Ran {
        let mut command = self.command(args);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // A command that refuses its input need not read it all.
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        child.wait_with_output().unwrap().into()
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub(crate) fn ok(&self, args: &[&str]) -> String {
        let ran = self.run(args);
        assert_eq!(ran.code, Some(0), "{args:?}: {}", ran.stderr);
        ran.stdout
    }

    /// The JSON lines of a command that must succeed.
    #[track_caller]
    pub(crate) fn json(&self, args: &[&str]) -> Vec<Value> {
        self.ok(args).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The standard error of a command that must exit with `code`.
    #[track_caller]
    pub(crate) fn fails(&self, code: i32, args: &[&str]) -> String {
        let ran = self.run(args);
        assert_eq!(ran.code, Some(code), "{args:?}: {ran:?}");
        ran.stderr
    }

    /// The standard error of a command that must exit with 2 and print nothing, though it might run for ever.
    #[track_caller]
    pub(crate) fn refuses(&self, args: &[&str]) -> String {
        let mut command = self.command(args);
        command.stderr(Stdio::piped());
        let mut running = Running::start(command);
        assert_eq!(
            running.lines.recv_timeout(PATIENCE),
            Err(mpsc::RecvTimeoutError::Disconnected),
            "{args:?}"
        );
        let message = std::io::read_to_string(running.child.stderr.take().unwrap()).unwrap();
        assert_eq!(running.child.wait().unwrap().code(), Some(2), "{args:?}: {message}");
        message
    }

    /// Starts a command that goes on printing lines.
    pub(crate) fn start(&self, args: &[&str]) -> Running {
        Running::start(self.command(args))
    }
}

/// A command in the background. It is killed when this is dropped.
pub(crate) struct Running {
    pub(crate) child: Child,
    lines: Receiver<String>,
}

impl Running {
    pub(crate) fn start(mut command: Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        Self::reading(child.stdout.take().unwrap(), child)
    }

    /// The same, but its lines are those of standard error.
    pub(crate) fn noting(mut command: Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        Self::reading(child.stderr.take().unwrap(), child)
    }

    fn reading(output: impl Read + Send + 'static, child: Child) -> Self {
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            BufReader::new(output).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { child, lines }
    }

    #[track_caller]
    pub(crate) fn line(&self) -> String {
        self.lines.recv_timeout(PATIENCE).expect("the command prints another line")
    }

    #[track_caller]
    pub(crate) fn event(&self) -> Value {
        serde_json::from_str(&self.line()).unwrap()
    }

    /// The row events before the next `ready` or `commit`, and that event's position.
    #[track_caller]
    pub(crate) fn batch(&self) -> (Vec<Value>, String) {
        let mut events = Vec::new();
        loop {
            let event = self.event();
            match event["position"].as_str() {
                Some(position) => return (events, position.into()),
                None => events.push(event),
            }
        }
    }

    /// The next batch that is more than a bare commit.
    #[track_caller]
    pub(crate) fn changes(&self) -> Vec<Value> {
        std::iter::repeat_with(|| self.batch().0).find(|events| !events.is_empty()).unwrap()
    }

    /// Applies events until they have built exactly `rows`, which are lines of `scan`.
    #[track_caller]
    pub(crate) fn follow_until(&self, cache: &mut BTreeMap<String, Value>, rows: &[Value]) {
        let wanted = rows.iter().map(|row| (row["key"].to_string(), row["value"].clone())).collect();
        while *cache != wanted {
            for event in self.batch().0 {
                let key = event["key"].to_string();
                match event["event"].as_str().unwrap() {
                    "reset" => cache.clear(),
                    "remove" => assert_eq!(cache.remove(&key).as_ref(), event.get("old")),
                    _ => assert_eq!(cache.insert(key, event["value"].clone()).as_ref(), event.get("old")),
                }
            }
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
