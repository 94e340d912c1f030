//! Scan: some fields of the rows of a source that pass a filter.
//!
//! It is linear, `scan(a + b) = scan(a) + scan(b)`, and so keeps nothing. Each source applies the filter itself,
//! where it can skip the most.

mod changes;
mod file;
mod pace;
mod table;

use std::sync::Arc;

use keyfold_rows::{Fields, Filter};
use keyfold_table::{Result, ScanColumn};

use self::changes::ChangeScan;
use self::file::FileScan;
use self::table::TableScan;
use crate::operator::Operator;
use crate::source::SourceKind;
use crate::{Progress, Source};

pub(crate) fn open_scan(
    source: Source,
    filter: Filter,
    columns: Vec<ScanColumn>,
    progress: &Arc<Progress>,
) -> Result<Box<dyn Operator>> {
    if source.is_live {
        return Ok(Box::new(ChangeScan::new(Fields::new(columns.iter().filter_map(ScanColumn::as_field)))));
    }
    let progress = Arc::clone(progress);
    Ok(match source.kind {
        SourceKind::Table(table) => Box::new(TableScan::new(table, filter, columns, progress)?),
        SourceKind::File(file) => Box::new(FileScan::new(file, &filter, columns, progress)),
    })
}
