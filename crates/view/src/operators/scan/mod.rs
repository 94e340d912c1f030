//! Scan: some fields of the rows of a source that pass a filter.
//!
//! It is linear, `scan(a + b) = scan(a) + scan(b)`, and so keeps nothing. Each source applies the filter itself,
//! where it can skip the most.

mod changes;
mod file;
mod pace;
mod table;

use std::fmt;
use std::sync::Arc;

use keyfold_formats::{Input, ReadOptions};
use keyfold_rows::{Fields, Filter};
use keyfold_table::{Result, ScanColumn, Snapshot};

use self::changes::ChangeScan;
use self::file::FileScan;
use self::table::TableScan;
use crate::operator::Operator;
use crate::source::SourceKind;
use crate::{Progress, Source};

/// Starts a scan that runs once.
pub(crate) fn open_scan(
    source: Source,
    filter: Filter,
    columns: Vec<ScanColumn>,
    progress: &Arc<Progress>,
) -> Result<Box<dyn Operator>> {
    let progress = Arc::clone(progress);
    Ok(match source.kind {
        SourceKind::Table(table) => Box::new(TableScan::new(table, filter, columns, progress)?),
        SourceKind::File(file) => Box::new(FileScan::new(file, &filter, columns, progress)),
    })
}

/// Where rows come from.
pub(crate) enum ScanSource<'a> {
    Table(&'a Snapshot),
    File(Input, &'a ReadOptions),
    /// The [arrivals](crate::operator::Arrival) from a subscription that has the scan's filter.
    Changes,
}

#[derive(Debug)]
pub(crate) struct ScanNode {
    pub(crate) filter: Filter,
    /// The projection: one column for each.
    pub(crate) fields: Fields,
    /// Those of the fields that a file must have.
    pub(crate) checked: Vec<String>,
}

impl ScanNode {
    pub(crate) fn open(self, source: ScanSource<'_>) -> Result<Box<dyn Operator>> {
        let Self { filter, fields, checked } = self;
        let source = match source {
            ScanSource::Table(snapshot) => Source::table("", Some(snapshot.clone()), Arc::default()),
            ScanSource::File(input, options) => {
                Source::checked_file(input, options, fields.names(), checked)?
            }
            ScanSource::Changes => return Ok(Box::new(ChangeScan::new(fields))),
        };
        open_scan(
            source,
            filter,
            fields.names().iter().cloned().map(ScanColumn::Field).collect(),
            &Arc::default(),
        )
    }
}

impl fmt::Display for ScanNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Scan [{}]", self.fields.names().join(", "))?;
        if self.filter.is_all() { Ok(()) } else { write!(f, " where {}", self.filter.expr()) }
    }
}
