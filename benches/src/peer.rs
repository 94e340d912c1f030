//! A peer in another language, which answers each line of JSON with one.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// A running peer. It must exit when its input ends.
pub struct PeerProcess {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl PeerProcess {
    pub(crate) fn start(mut command: Command) -> Result<Self> {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let answers = BufReader::new(process.stdout.take().context("the output is piped")?);
        Ok(Self { process, answers })
    }

    /// Its answer to `request`.
    pub fn ask<T: DeserializeOwned>(&mut self, request: &Value) -> Result<T> {
        writeln!(self.process.stdin.as_mut().context("the input is piped")?, "{request}")?;
        let mut line = String::new();
        self.answers.read_line(&mut line)?;
        serde_json::from_str(&line).with_context(|| format!("the peer did not answer {request}"))
    }
}

impl Drop for PeerProcess {
    fn drop(&mut self) {
        // This closes its input, which ends it.
        let _ = self.process.wait();
    }
}
