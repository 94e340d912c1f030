//! SQLite, with a database file of its own.

use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader};

use anyhow::Result;
use keyfold_benches::{Sample, disk_mib, kept_folder};
use rusqlite::{Connection, params_from_iter};
use tempfile::TempDir;

use crate::dataset::{Column, Dataset};
use crate::duckdb::joined;

/// One way for SQLite to store a table.
#[derive(Clone, Copy)]
pub struct Form {
    has_rowid: bool,
    /// Whether documents are in SQLite's binary JSON, which is smaller but must be turned into text to be read.
    is_jsonb: bool,
}

impl Form {
    /// The forms that give rows back as they were put.
    pub const PLAIN: [Self; 2] =
        [Self { has_rowid: true, is_jsonb: false }, Self { has_rowid: false, is_jsonb: false }];

    /// Every form that `dataset` can take.
    pub fn all(dataset: &Dataset) -> Vec<Self> {
        let binary = Self::PLAIN.map(|form| Self { is_jsonb: true, ..form });
        Self::PLAIN.into_iter().chain(binary.into_iter().filter(|_| dataset.is_json())).collect()
    }

    /// The figures of the [`PLAIN`](Self::PLAIN) forms, each with its name.
    pub fn named(figures: [Sample; 2]) -> impl Iterator<Item = (String, Sample)> {
        Self::PLAIN.map(|form| form.to_string()).into_iter().zip(figures)
    }

    /// What follows the columns in `CREATE TABLE`.
    pub fn suffix(self) -> &'static str {
        if self.has_rowid { "" } else { " WITHOUT ROWID" }
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SQLite{}{}", self.suffix(), if self.is_jsonb { ", JSONB" } else { "" })
    }
}

pub struct Sqlite {
    pub connection: Connection,
    folder: TempDir,
}

impl Sqlite {
    /// An empty database. It keeps its file locked, which spares each statement the system calls of locking.
    pub fn new(settings: &str) -> Result<Self> {
        let folder = TempDir::new_in(kept_folder()?)?;
        let connection = Connection::open(folder.path().join("sqlite"))?;
        connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA cache_size = -2000000")?;
        connection.execute_batch(settings)?;
        Ok(Self { connection, folder })
    }

    /// Loads the dataset as the table `t`, and packs it. A CSV file's columns become the table's, and a JSON
    /// document goes whole into the column `body`.
    pub fn load(dataset: &Dataset, form: Form) -> Result<Self> {
        let sqlite = Self::new("PRAGMA journal_mode = OFF; PRAGMA mmap_size = 2000000000")?;
        let (connection, key) = (&sqlite.connection, dataset.key.join(", "));
        let declared = |column: &Column| format!("{} {}", column.0, affinity(column));
        let columns = match dataset.is_json() {
            true => format!("{}, body", joined(&dataset.key_columns(), declared)),
            false => joined(&dataset.columns, declared),
        };
        connection.execute_batch(&format!(
            "BEGIN; CREATE TABLE t ({columns}, PRIMARY KEY ({key})){}",
            form.suffix()
        ))?;
        if dataset.is_json() {
            let key = joined(dataset.key, |name| format!("?1 ->> '$.{name}'"));
            let body = if form.is_jsonb { "jsonb(?1)" } else { "?1" };
            let mut insert = connection.prepare(&format!("INSERT INTO t VALUES ({key}, {body})"))?;
            for line in BufReader::new(File::open(&dataset.path)?).lines() {
                insert.execute([line?])?;
            }
        } else {
            let cells = joined(&dataset.columns, |_| "?".into());
            let mut insert = connection.prepare(&format!("INSERT INTO t VALUES ({cells})"))?;
            for record in csv::Reader::from_path(&dataset.path)?.records() {
                insert.execute(params_from_iter(
                    record?.iter().map(|cell| (Some(cell) != dataset.null).then_some(cell)),
                ))?;
            }
        }
        connection.execute_batch("COMMIT; VACUUM")?;
        Ok(sqlite)
    }

    pub fn disk_mib(&self) -> Result<f64> {
        disk_mib(self.folder.path())
    }
}

/// How a query or an index names `field`.
pub fn expression(dataset: &Dataset, field: &str) -> String {
    if dataset.is_json() && !dataset.key.contains(&field) {
        format!("(body ->> '$.{field}')")
    } else {
        field.into()
    }
}

/// A WHERE clause with one parameter for each of `fields`.
pub fn all_equal(dataset: &Dataset, fields: &[&str]) -> String {
    let tests = fields.iter().map(|field| format!("{} = ?", expression(dataset, field)));
    format!("WHERE {}", Vec::from_iter(tests).join(" AND "))
}

/// SQLite turns a cell's text into a number where its column has a numeric type.
fn affinity((_, kind): &Column) -> &'static str {
    match *kind {
        "INTEGER" => "INTEGER",
        _ if kind.starts_with("DECIMAL") => "REAL",
        _ => "TEXT",
    }
}
