//! Times one kind of read in keyfold and in both of SQLite's forms, and checks that they give the same rows.

use std::hash::{BuildHasher, Hash};

use anyhow::{Result, ensure};
use foldhash::fast::FixedState;
use keyfold::group::Value as Field;
use keyfold::rows::Fields;
use keyfold::{Rows, Table};
use keyfold_benches::{Sample, in_turns, seconds};
use rusqlite::types::{Value, ValueRef};
use rusqlite::{Row, params_from_iter};

use crate::dataset::Dataset;
use crate::sqlite::{Form, Sqlite};

/// The parameters of one read.
pub type Probe = Vec<Value>;
/// Is shown each row that keyfold gives.
pub type Visit<'a> = &'a mut dyn FnMut(&[u8]);

/// One dataset in keyfold, and in each of [`Form::PLAIN`].
pub struct Readers<'a> {
    dataset: &'a Dataset,
    pub table: Table,
    pub peers: [Sqlite; 2],
    runs: usize,
}

impl<'a> Readers<'a> {
    pub fn new(dataset: &'a Dataset, table: Table, runs: usize) -> Result<Self> {
        let [first, second] = Form::PLAIN.map(|form| Sqlite::load(dataset, form));
        Ok(Self { dataset, table, peers: [first?, second?], runs })
    }

    /// The rows that SQLite gives for `sql`.
    pub fn select(&self, sql: &str) -> Result<Vec<Probe>> {
        let mut statement = self.peers[0].connection.prepare(sql)?;
        let columns = statement.column_count();
        let rows = statement.query_map([], |row| (0..columns).map(|column| row.get(column)).collect())?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// The seconds that all of `probes` take: in keyfold, where `read` is given each one's number, and then in each
    /// SQLite, where `clauses` follow `FROM t`.
    ///
    /// Rows may come in any order, unless `in_order` has clauses that give exactly keyfold's.
    pub fn compare(
        &self,
        clauses: &str,
        in_order: Option<&str>,
        probes: &[Probe],
        read: impl Fn(usize, Visit<'_>) -> Result<()>,
    ) -> Result<[Sample; 3]> {
        let select = |clauses| {
            format!("SELECT {} FROM t {clauses}", if self.dataset.is_json() { "body" } else { "*" })
        };
        self.check(&select(in_order.unwrap_or(clauses)), in_order.is_some(), probes, &read)?;
        let sql = select(clauses);
        // Each timed run adds up a little of every cell, which is cheap, and must get the same sum as an untimed one.
        let weigh = |side: usize| {
            let mut weight = 0;
            match side {
                0 => (0..probes.len())
                    .try_for_each(|probe| read(probe, &mut |row| weight += weigh_bytes(row)))?,
                _ => each_row(&self.peers[side - 1], &sql, probes, |_, row| weight += weigh_row(row))?,
            }
            anyhow::Ok(weight)
        };
        let weights = [weigh(0)?, weigh(1)?, weigh(2)?];
        in_turns(self.runs, |side| {
            let (time, weight) = seconds(|| weigh(side));
            ensure!(weight? == weights[side], "{sql} gave two answers");
            Ok(time)
        })
    }

    /// Compares every cell of every row.
    fn check(
        &self,
        sql: &str,
        is_ordered: bool,
        probes: &[Probe],
        read: impl Fn(usize, Visit<'_>) -> Result<()>,
    ) -> Result<()> {
        let fields = Fields::new(self.dataset.columns.iter().map(|column| column.0));
        let mut ours = Vec::new();
        for probe in 0..probes.len() {
            read(probe, &mut |row| ours.push((probe, self.fingerprint(&fields, row))))?;
        }
        for peer in &self.peers {
            let mut theirs = Vec::new();
            each_row(peer, sql, probes, |probe, row| {
                theirs.push((probe, hash(Vec::from_iter(cells(row).map(Cell::from)))))
            })?;
            if !is_ordered {
                ours.sort_unstable();
                theirs.sort_unstable();
            }
            ensure!(!ours.is_empty() && ours == theirs, "keyfold and SQLite differ on {sql}");
        }
        Ok(())
    }

    /// A hash of the cells that SQLite should have for `row`.
    fn fingerprint(&self, fields: &Fields, row: &[u8]) -> u64 {
        if self.dataset.is_json() {
            return hash(vec![Cell::Text(row)]);
        }
        let mut values = vec![Field::Null; fields.names().len()];
        fields.extract(row, &mut values);
        hash(Vec::from_iter(values.iter().map(|value| match value {
            Field::Number(number) => Cell::Number(number.to_f64().to_bits()),
            Field::Text(text) => Cell::Text(text.as_bytes()),
            _ => Cell::Null,
        })))
    }
}

/// A value as both engines can give it.
#[derive(Hash)]
enum Cell<'a> {
    Null,
    Number(u64),
    Text(&'a [u8]),
}

impl<'a> From<ValueRef<'a>> for Cell<'a> {
    fn from(value: ValueRef<'a>) -> Self {
        match value {
            ValueRef::Null => Self::Null,
            ValueRef::Integer(integer) => Self::Number((integer as f64).to_bits()),
            ValueRef::Real(real) => Self::Number(real.to_bits()),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Self::Text(bytes),
        }
    }
}

/// At most `count` of `probes`, in a random order.
pub fn sample(mut probes: Vec<Probe>, count: usize) -> Vec<Probe> {
    fastrand::Rng::with_seed(4).shuffle(&mut probes);
    // Copied, so that they lie in memory in the order that they are asked for.
    probes[..count.min(probes.len())].to_vec()
}

pub fn read_all(mut rows: Rows, visit: Visit<'_>) -> Result<()> {
    while let Some((_, row)) = rows.next_row()? {
        visit(row);
    }
    Ok(())
}

/// Runs one prepared statement for each probe, and shows `visit` the probe's number with each row.
fn each_row(
    sqlite: &Sqlite,
    sql: &str,
    probes: &[Probe],
    mut visit: impl FnMut(usize, &Row<'_>),
) -> Result<()> {
    let mut statement = sqlite.connection.prepare_cached(sql)?;
    for (number, probe) in probes.iter().enumerate() {
        let mut rows = statement.query(params_from_iter(probe))?;
        while let Some(row) = rows.next()? {
            visit(number, row);
        }
    }
    Ok(())
}

fn cells<'a>(row: &'a Row<'_>) -> impl Iterator<Item = ValueRef<'a>> {
    (0..row.as_ref().column_count()).map(|column| row.get_ref_unwrap(column))
}

fn weigh_row(row: &Row<'_>) -> u64 {
    let weights = cells(row).map(|cell| match Cell::from(cell) {
        Cell::Null => 0,
        Cell::Number(bits) => bits >> 40,
        Cell::Text(bytes) => weigh_bytes(bytes),
    });
    weights.sum()
}

fn weigh_bytes(bytes: &[u8]) -> u64 {
    bytes.len() as u64 + u64::from(bytes.get(bytes.len() / 2).copied().unwrap_or(0))
}

fn hash(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}
