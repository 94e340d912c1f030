//! How a table's rows become those of a scan.

use base64::prelude::{BASE64_STANDARD, Engine};
use keyfold_rows::{Column, Filter, Value};
use keyfold_table::{ParsedRows, Result, RowParser, ScanColumn, Snapshot};
use keyfold_view::Source;

use crate::operator::{MemberId, Step};
use crate::row::Row;

pub(crate) struct TableColumns {
    /// It has no snapshot.
    source: Source,
    columns: Vec<ScanColumn>,
    /// Whether the last column is the row's identity: its key as text, or else as `{"base64":"…"}`.
    has_identity: bool,
}

impl TableColumns {
    pub(crate) fn new(source: Source, mut columns: Vec<ScanColumn>, has_identity: bool) -> Self {
        columns.extend(has_identity.then_some(ScanColumn::Key));
        Self { source, columns, has_identity }
    }

    pub(super) fn width(&self) -> usize {
        self.columns.len()
    }

    pub(super) fn parser(&self) -> ParsedRows {
        ParsedRows::new(&self.columns)
    }

    pub(super) fn row_parser(&self, filter: &Filter) -> RowParser {
        RowParser::new(&self.columns, filter)
    }

    /// Gives `visit` each row of `snapshot` that passes `filter`, and a way to get its key.
    pub(super) fn load(
        &self,
        snapshot: &Snapshot,
        filter: &Filter,
        member: Option<MemberId>,
        step: &Step<'_>,
        mut visit: impl FnMut(&[Value<'_>], &dyn Fn() -> Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        self.source.clone().at(Some(snapshot.clone())).scan_table(filter, &self.columns, &mut |batch| {
            for at in 0..batch.len {
                step.check_cancelled()?;
                let key = || (batch.key)(at);
                visit(&self.row(batch.columns, at, key, member), &key)?;
            }
            Ok(())
        })
    }

    #[inline]
    pub(super) fn row<'a>(
        &self,
        columns: &[Column<'a>],
        at: usize,
        key: impl FnOnce() -> Vec<u8>,
        member: Option<MemberId>,
    ) -> Row<'a> {
        let mut row = Row::from_iter(columns.iter().map(|column| column.value(at)));
        self.mend_identity(&mut row, key);
        row.extend(member.map(Value::from));
        row
    }

    /// Gives `row` an identity if its key is not text.
    #[inline]
    pub(super) fn mend_identity(&self, row: &mut [Value<'_>], key: impl FnOnce() -> Vec<u8>) {
        if let Some(identity) = row.last_mut().filter(|last| self.has_identity && last.is_null()) {
            *identity = Value::Json(format!(r#"{{"base64":"{}"}}"#, BASE64_STANDARD.encode(key())).into());
        }
    }
}
