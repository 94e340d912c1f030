//! Scans and sources, against rows in a plain map.

mod estimates;
mod files;
mod tables;

use std::path::PathBuf;
use std::sync::Arc;

use keyfold_log::{Follower, Log, LogStore, MemoryStore, Position, Result, Settings, Writer};
use keyfold_rows::{Filter, Value, field};
use keyfold_runtime::Budget;
use keyfold_table::{LiveTable, TableOptions};
use keyfold_view::{Node, Plan, Progress, ScanColumn, Source};
use tempfile::TempDir;

type Row = Vec<Value<'static>>;

/// A log in memory with a folder for checkpoints, so that rows come to be stored by column.
struct LogWithFolder(Arc<dyn Log>, TempDir);

impl Log for LogWithFolder {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn settings(&self) -> Settings {
        self.0.settings()
    }

    fn size(&self) -> Result<Option<u64>> {
        self.0.size()
    }

    fn writer(&self) -> Result<Arc<dyn Writer>> {
        self.0.writer()
    }

    fn follow(&self, from: Option<&Position>, partitions: Option<&[u32]>) -> Result<Box<dyn Follower>> {
        self.0.follow(from, partitions)
    }

    fn compact(&self) -> Result<()> {
        self.0.compact()
    }

    fn verify(&self) -> Result<()> {
        self.0.verify()
    }

    fn cache_dir(&self) -> Option<PathBuf> {
        Some(self.1.path().into())
    }
}

fn table(store: &MemoryStore, settings: &Settings, options: &TableOptions) -> LiveTable {
    let log = LogWithFolder(store.create("t", settings).unwrap(), TempDir::new().unwrap());
    LiveTable::open(store, Arc::new(log), options).unwrap()
}

fn plan(node: Node, inputs: impl IntoIterator<Item = Plan>, width: usize) -> Plan {
    let columns = (0..width).map(|column| format!("c{column}")).collect();
    Plan { node, inputs: inputs.into_iter().collect(), columns, estimate: None, origins: Vec::new() }
}

fn scan(source: &Source, filter: &Filter, columns: &[ScanColumn]) -> Plan {
    plan(
        Node::Scan { source: source.clone(), filter: filter.clone(), columns: columns.into() },
        [],
        columns.len(),
    )
}

fn named(name: &str) -> ScanColumn {
    ScanColumn::Field(name.into())
}

fn run(plan: Plan) -> Vec<Row> {
    let (names, progress) = (plan.columns.clone(), Arc::<Progress>::default());
    let values = |row: &[u8]| names.iter().map(|name| field(row, name).into_owned()).collect();
    let rows = plan.run(&Budget::default(), Arc::clone(&progress)).unwrap();
    let rows = rows.map(|row| values(&row.unwrap().1)).collect();
    assert!(progress.rows().0 <= progress.rows().1);
    rows
}

fn sorted(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort();
    rows
}

/// How many rows the scan at the bottom of `plan` gives.
fn rows_scanned(plan: Plan) -> u64 {
    let lines = plan.analyze(&Budget::default(), Arc::default()).unwrap();
    let line = lines.iter().find(|line| line.trim_start().starts_with("Scan")).unwrap();
    line.split_once("(gave ").unwrap().1.split(' ').next().unwrap().parse().expect(line)
}
