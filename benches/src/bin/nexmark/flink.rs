//! Flink's side, which `java/flink/Nexmark.java` runs.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use keyfold_benches::{PeerProcess, kept_folder};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::events::Record;
use crate::outcome::{Digest, Outcome, Row};
use crate::queries::{Query, Table};

/// Checkpoints are off, as they are by default.
const SETTINGS: [(&str, &str); 6] = [
    ("execution.runtime-mode", "streaming"),
    ("pipeline.object-reuse", "true"),
    ("state.backend.type", "hashmap"),
    ("table.exec.mini-batch.allow-latency", "1 s"),
    ("table.exec.mini-batch.size", "10000"),
    ("table.exec.rank.topn-cache-size", "1000000"),
];

/// The settings whose best value depends on the query.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    parallelism: usize,
    mini_batch: bool,
}

const TUNINGS: [Tuning; 4] = [
    Tuning { parallelism: 2, mini_batch: true },
    Tuning { parallelism: 2, mini_batch: false },
    Tuning { parallelism: 1, mini_batch: true },
    Tuning { parallelism: 1, mini_batch: false },
];

/// What Flink has in memory when the clock starts.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Json,
    Rows,
}

/// A query, and files of its events.
pub struct Job<'a> {
    query: &'a Query,
    tables: Vec<Value>,
    folder: TempDir,
}

impl<'a> Job<'a> {
    pub fn new(query: &'a Query, events: &[Vec<Record>]) -> Result<Self> {
        let (folder, mut tables) = (TempDir::new_in(kept_folder()?)?, Vec::new());
        for (table, records) in query.tables.iter().zip(events) {
            let file = folder.path().join(table.name);
            let mut out = BufWriter::new(File::create(&file)?);
            records.iter().try_for_each(|record| writeln!(out, "{}", record.json))?;
            // Or it would be written back during a run.
            out.into_inner()?.sync_all()?;
            tables.push(json!({ "name": table.name, "type": row_type(table, query.sql), "file": file }));
        }
        Ok(Self { query, tables, folder })
    }

    /// Runs it once to warm the JVM, and then with each tuning. It gives the fastest.
    pub fn tune(&self, flink: &mut PeerProcess) -> Result<Tuning> {
        self.time(flink, Form::Json, TUNINGS[0], None)?;
        let mut best = (f64::INFINITY, TUNINGS[0]);
        for tuning in TUNINGS {
            let seconds = self.time(flink, Form::Json, tuning, None)?;
            if seconds < best.0 {
                best = (seconds, tuning);
            }
        }
        Ok(best.1)
    }

    pub fn run(&self, flink: &mut PeerProcess, form: Form, tuning: Tuning) -> Result<Outcome> {
        let output = self.folder.path().join("changes");
        let seconds = self.time(flink, form, tuning, Some(&output))?;
        let (mut result, mut latest) = (Digest::default(), HashMap::new());
        for line in BufReader::new(File::open(&output)?).lines() {
            let (weight, row): (i64, Row) = serde_json::from_str(&line?)?;
            result.add(&row, weight);
            if let Some(key) = self.query.upsert_key {
                latest.insert(row[key].clone(), row).inspect(|old| result.add(old, -1));
            }
        }
        std::fs::remove_file(output)?;
        Ok(Outcome { seconds, result })
    }

    fn time(
        &self,
        flink: &mut PeerProcess,
        form: Form,
        tuning: Tuning,
        output: Option<&Path>,
    ) -> Result<f64> {
        let mut settings = BTreeMap::from(SETTINGS.map(|(name, value)| (name, value.to_owned())));
        settings.insert("parallelism.default", tuning.parallelism.to_string());
        settings.insert("table.exec.mini-batch.enabled", tuning.mini_batch.to_string());
        flink.ask(&json!({
            "sql": self.query.sql,
            "tables": self.tables,
            "parseFirst": form == Form::Rows,
            "settings": settings,
            "output": output,
        }))
    }
}

/// Only the columns that `sql` reads, as a connector with projection push-down would parse.
fn row_type(table: &Table, sql: &str) -> String {
    let integers = table.integers.iter().map(|name| (name, "BIGINT"));
    let columns = integers.chain(table.texts.iter().map(|name| (name, "STRING")));
    let read = columns.filter(|(name, _)| sql.contains(&format!("{}.{name}", &table.name[..1])));
    let fields = Vec::from_iter(read.map(|(name, kind)| format!("`{name}` {kind} NOT NULL")));
    format!("ROW<{}>", fields.join(", "))
}
