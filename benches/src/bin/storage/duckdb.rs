//! DuckDB, with one table in a database file of its own.

use std::fs::File;
use std::io::{BufWriter, Write};

use anyhow::{Context, Result, ensure};
use keyfold::Rows;
use keyfold_benches::{Python, disk_mib, kept_folder};
use serde_json::Value;
use tempfile::TempDir;

use crate::dataset::{Dataset, Question};

/// A larger result is left in a temporary table, since turning it into Python's objects would take longer.
const MOST_FETCHED_GROUPS: f64 = 200.0;

/// When a load builds the primary key's index.
#[derive(Clone, Copy)]
pub enum KeyBuilt {
    WithRows,
    Afterwards,
}

pub struct DuckDb<'a> {
    dataset: &'a Dataset,
    // Before the folder, so that it ends before its files go.
    python: Python,
    folder: TempDir,
    /// How long the table took to load.
    pub load_seconds: f64,
}

/// The number of groups; then, for each aggregate, its sum with a weight made from each group's key.
#[derive(Debug)]
pub struct Digest(Vec<f64>);

impl Digest {
    /// DuckDB rounds as it goes, so a small difference is allowed.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|(ours, theirs)| (ours - theirs).abs() <= ours.abs() * 1e-10)
    }
}

impl<'a> DuckDb<'a> {
    /// Loads the file, with a primary key, and writes a checkpoint.
    pub fn load(dataset: &'a Dataset, key_built: KeyBuilt) -> Result<Self> {
        let (python, folder) = (Python::start()?, TempDir::new_in(kept_folder()?)?);
        let mut duckdb = Self { dataset, python, folder, load_seconds: 0.0 };
        duckdb.python.sql(&format!("ATTACH {} AS stored; USE stored", literal(&duckdb.path("duckdb"))))?;
        let (path, types) = (literal(&dataset.path), column_types(dataset.columns.iter().copied()));
        let file = if dataset.is_json() {
            format!("read_json({path}, format='newline_delimited', columns={types})")
        } else {
            let null = literal(dataset.null.unwrap_or_default());
            format!("read_csv({path}, auto_detect=false, header=true, nullstr={null}, columns={types})")
        };
        let key = format!("PRIMARY KEY ({})", dataset.key.join(", "));
        let load = match key_built {
            KeyBuilt::WithRows => {
                let columns = joined(&dataset.columns, |(name, kind)| format!("\"{name}\" {kind}"));
                format!("CREATE TABLE t ({columns}, {key}); INSERT INTO t FROM {file}")
            }
            KeyBuilt::Afterwards => format!("CREATE TABLE t AS FROM {file}; ALTER TABLE t ADD {key}"),
        };
        duckdb.load_seconds = duckdb.python.timed_sql(&format!("{load}; CHECKPOINT stored"))?.0;
        Ok(duckdb)
    }

    fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    pub fn disk_mib(&self) -> Result<f64> {
        disk_mib(self.folder.path())
    }

    pub fn count(&mut self) -> Result<u64> {
        self.python.sql("SELECT count(*) FROM t")?[0][0].as_u64().context("a count is a number")
    }

    /// Adds one to the dataset's updated field in the rows of `keys`, whose parts are joined by `/`.
    pub fn update(&mut self, keys: &[&[u8]]) -> Result<()> {
        let (path, field) = (self.path("keys.csv"), self.dataset.updated);
        std::fs::write(&path, keys.join(&b'\n'))?;
        let (path, types) = (literal(&path), column_types(self.dataset.key_columns()));
        let file = format!("read_csv({path}, auto_detect=false, header=false, delim='/', columns={types})");
        let same = Vec::from_iter(self.dataset.key.iter().map(|name| format!("t.{name} = k.{name}")));
        let update = format!("UPDATE t SET {field} = {field} + 1 FROM {file} k WHERE {}", same.join(" AND "));
        ensure!(self.python.sql(&update)?[0][0] == keys.len(), "{update} missed some rows");
        Ok(())
    }

    /// The seconds that `question` takes. Its answer must agree with `expected`.
    pub fn time_group(&mut self, question: &Question, expected: &Digest) -> Result<f64> {
        let select = select(question);
        let (time, found) = if expected.0[0] <= MOST_FETCHED_GROUPS {
            let (time, rows) = self.python.timed_sql(&select)?;
            let names = column_names(question);
            let lines =
                rows.into_iter().map(|row| Value::from_iter(names.iter().cloned().zip(row)).to_string());
            (time, self.digest(question, Rows::from_pairs(Vec::from_iter(lines.map(|line| ("", line)))))?)
        } else {
            let (time, _) = self.python.timed_sql(&format!("CREATE TEMP TABLE answer AS {select}"))?;
            let found = self.digest_of(question, "answer")?;
            self.python.sql("DROP TABLE answer")?;
            (time, found)
        };
        ensure!(expected.agrees_with(&found), "{select}: DuckDB has {found:?}, and keyfold {expected:?}");
        Ok(time)
    }

    /// Sums up an answer to `question`, given as one JSON object for each group.
    pub fn digest(&mut self, question: &Question, mut groups: Rows) -> Result<Digest> {
        let path = self.path("groups.jsonl");
        let mut out = BufWriter::new(File::create(&path)?);
        while let Some((_, group)) = groups.next_row()? {
            out.write_all(group)?;
            out.write_all(b"\n")?;
        }
        out.flush()?;
        let described = self.python.sql(&format!("DESCRIBE {}", select(question)))?;
        let types =
            column_types(described.iter().flat_map(|column| column[0].as_str().zip(column[1].as_str())));
        let file = format!("read_json({}, format='newline_delimited', columns={types})", literal(&path));
        let digest = self.digest_of(question, &file);
        // Or else it is written to disk while something is being timed.
        std::fs::remove_file(path)?;
        digest
    }

    fn digest_of(&mut self, question: &Question, source: &str) -> Result<Digest> {
        let names = column_names(question);
        let (keys, cells) = names.split_at(question.by.split(',').count());
        let weight = format!("(1 + hash({}) % 1000)", joined(keys, |key| format!("\"{key}\"")));
        let sums = joined(cells, |cell| format!("fsum({weight} * \"{cell}\"::DOUBLE)"));
        let rows = self.python.sql(&format!("SELECT count(*), {sums} FROM {source}"))?;
        Ok(Digest(
            rows[0]
                .iter()
                .map(|sum| sum.as_f64().context("an aggregate is all null"))
                .collect::<Result<_>>()?,
        ))
    }
}

/// The names that keyfold gives the columns of the result.
fn column_names(question: &Question) -> Vec<String> {
    let terms = question.by.split(',').chain(question.aggregates.split(','));
    terms.map(|term| term.replace(':', "_")).collect()
}

fn select(question: &Question) -> String {
    let field = |path: &str| format!("t.\"{}\"", path.replace('.', "\".\""));
    let cells = question.aggregates.split(',').map(|aggregate| match aggregate.split_once(':') {
        Some((function, path)) => format!("{function}({})", field(path)),
        None => "count(*)".into(),
    });
    let columns = question.by.split(',').map(field).chain(cells).zip(column_names(question));
    let columns = joined(columns, |(column, name)| format!("{column} AS \"{name}\""));
    let tests = question
        .filter
        .iter()
        .map(|[path, op, value]| format!(" AND {} {op} {}", field(path), value.replace('"', "'")));
    format!("SELECT {columns} FROM t WHERE true{} GROUP BY ALL", String::from_iter(tests))
}

fn column_types<'a>(columns: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    format!("{{{}}}", joined(columns, |(name, kind)| format!("{}: {}", literal(name), literal(kind))))
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// A list in SQL.
pub fn joined<T>(items: impl IntoIterator<Item = T>, show: impl Fn(T) -> String) -> String {
    Vec::from_iter(items.into_iter().map(show)).join(", ")
}
