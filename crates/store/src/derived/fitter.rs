//! Makes a row of the result into a row of the table, as an import would.

use std::sync::LazyLock;

use keyfold_formats::{LineDecoder, Problem, Record, listed, quoted};
use keyfold_message::{Setting, message};
use keyfold_rows::members;
use keyfold_table::{Error, ErrorKind, Pair, Result};
use memchr::memmem::Finder;

use super::report::LeftOut;
use super::target::Target;
use crate::import::RowMaker;
use crate::{ColumnDefault, ResultColumn, Schema};

/// How a cell that could not be evaluated starts.
const FAILED_CELL: &[u8] = br#"{"error":"#;

/// Its verdict depends on the row alone, so a row that goes undoes just what it did when it came.
pub(super) struct RowFitter {
    decoder: LineDecoder,
    maker: Option<RowMaker>,
    /// For each column, whether it can hold JSON, and so data that looks like a failed cell.
    holds_json: Vec<bool>,
    record_limit: Option<usize>,
}

/// Why a row cannot be in the table.
pub(super) struct Misfit {
    /// Picks the count that it belongs to.
    pub(super) count: fn(&mut LeftOut) -> &mut u64,
    pub(super) cause: String,
}

impl RowFitter {
    /// It fails if no row with these `columns` could be stored.
    pub(super) fn new(
        table: &str,
        target: &Target,
        columns: &[ResultColumn],
        key: &[String],
    ) -> Result<Self> {
        let names = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
        let maker = |schema| RowMaker::new(table, schema, key, Setting::DeriveKey, None);
        let maker = target.schema.clone().map(maker).transpose()?;
        if key.is_empty() && maker.as_ref().is_none_or(RowMaker::generates_keys) {
            let message = message!(
                "name the key's columns with ",
                Setting::DeriveKey,
                "; the query's columns are ",
                listed(&names)
            );
            return Err(Error::with_message(ErrorKind::Invalid, message));
        }
        target.schema.iter().try_for_each(|schema| check_columns(table, schema, &names))?;
        let decoder = LineDecoder::for_columns(key, &names).map_err(|missing| {
            Error::invalid(format!(
                "the query has no column {} for the key; it has {}",
                quoted(missing),
                listed(&names)
            ))
        })?;
        let holds_json = columns.iter().map(|column| column.ty.is_dynamic()).collect();
        Ok(Self { decoder, maker, holds_json, record_limit: target.record_limit })
    }

    /// The key and value to store for `row`.
    pub(super) fn fit<'a>(&'a mut self, row: &'a [u8]) -> Result<Pair<'a>, Misfit> {
        if let Some(column) = self.failed_column(row) {
            let cause = format!("the column {} could not be evaluated in {}", quoted(column), excerpt(row));
            return Err(Misfit { count: |all| &mut all.failed_cell, cause });
        }
        let refused = |cause| Misfit { count: |all| &mut all.refused, cause };
        let (key, value) = self.decoder.decode(row).map_err(|problem| {
            let cause = format!("{} in {}", problem.message(), excerpt(row));
            match problem {
                Problem::EmptyKey
                | Problem::MissingKey { .. }
                | Problem::NestedKey(_)
                | Problem::KeyTooLong(_) => Misfit { count: |all| &mut all.bad_key, cause },
                _ => refused(cause),
            }
        })?;
        let record = Record { key, value, offset: 0 };
        let Record { key, value, .. } =
            self.maker.as_mut().map_or(Ok(record), |maker| maker.make(record)).map_err(refused)?;
        match (key.len() + value.len(), self.record_limit) {
            (len, Some(limit)) if len > limit => Err(refused(format!(
                "the row {} has {len} bytes, and the table's limit is {limit}",
                quoted(key)
            ))),
            _ => Ok((key, value)),
        }
    }

    fn failed_column(&self, row: &[u8]) -> Option<String> {
        static FINDER: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(FAILED_CELL));
        FINDER.find(row)?;
        let mut cells = members(row)?.into_iter().zip(&self.holds_json);
        let failed =
            cells.find(|((_, cell), holds_json)| !**holds_json && cell.as_bytes().starts_with(FAILED_CELL));
        failed.map(|((name, _), _)| name.into_owned())
    }
}

/// Refuses a query that the declaration could take no row of, or whose rows would depend on when they were written.
fn check_columns(table: &str, schema: &Schema, names: &[String]) -> Result<()> {
    let declared = Vec::from_iter(schema.columns().iter().map(|column| &column.name));
    if let Some(name) = names.iter().find(|name| !declared.contains(name)) {
        let (name, declared) = (quoted(name), listed(&declared));
        return Err(Error::invalid(format!(
            "the table {table:?} has no column {name}; its columns are {declared}"
        )));
    }
    for column in schema.columns().iter().filter(|column| !names.contains(&column.name)) {
        let cause = match column.default {
            Some(ColumnDefault::Now) => {
                "its default is the time, which would change each time that the row is compared"
            }
            None if !column.is_nullable => "it is declared not null",
            _ => continue,
        };
        let name = quoted(&column.name);
        return Err(Error::invalid(format!("the query must give the column {name} of {table:?}: {cause}")));
    }
    Ok(())
}

/// Enough of `row` to find it by.
fn excerpt(row: &[u8]) -> String {
    const MOST_BYTES: usize = 200;
    let start = String::from_utf8_lossy(&row[..row.len().min(MOST_BYTES)]);
    format!("{start}{}", if row.len() > MOST_BYTES { "…" } else { "" })
}
