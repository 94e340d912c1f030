//! The Python process that runs DuckDB and Polars.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{PeerProcess, kept_folder};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/python");

/// A running `python/peers.py`.
pub struct Python(PeerProcess);

impl Python {
    /// Starts it, from a virtual environment that is made if need be.
    pub fn start() -> Result<Self> {
        let folder = kept_folder()?;
        let (environment, requirements) = (folder.join("python"), format!("{SOURCES}/requirements.txt"));
        let (python, installed) = (environment.join("bin/python"), environment.join("requirements.txt"));
        if std::fs::read(&installed).ok() != Some(std::fs::read(&requirements)?) {
            let made = Command::new("python3").args(["-m", "venv"]).arg(&environment).status();
            ensure!(made.context("the peers need python3")?.success(), "cannot make a virtual environment");
            let pip = Command::new(&python).args(["-m", "pip", "install", "-qr", &requirements]).status()?;
            ensure!(pip.success(), "cannot install DuckDB and Polars");
            std::fs::copy(&requirements, &installed)?;
        }
        let mut command = Command::new(python);
        command.arg(format!("{SOURCES}/peers.py")).current_dir(folder);
        PeerProcess::start(command).map(Self)
    }

    /// The script's answer to `request`.
    pub fn ask<T: DeserializeOwned>(&mut self, request: &Value) -> Result<T> {
        self.0.ask(request)
    }

    /// The rows that DuckDB gives for `sql`.
    pub fn sql(&mut self, sql: &str) -> Result<Vec<Vec<Value>>> {
        Ok(self.timed_sql(sql)?.1)
    }

    /// The seconds that DuckDB takes over `sql`, measured inside Python, and its rows.
    pub fn timed_sql(&mut self, sql: &str) -> Result<(f64, Vec<Vec<Value>>)> {
        self.ask(&json!({ "sql": sql }))
    }
}
