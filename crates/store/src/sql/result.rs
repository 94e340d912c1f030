//! What a statement gives.

use std::sync::{Arc, OnceLock};

use keyfold_message::{Message, message};
use keyfold_rows::{SqlType, Type};
use keyfold_table::{Error, Result, Rows};
use keyfold_view::Source;
use keyfold_wire::{DecodeError, Reader};
use serde::de::DeserializeOwned;

use super::row_decoder::decode_row;
use crate::codec::{Decode, Encode};

/// A column of a result.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResultColumn {
    /// The name of its field in each row. No two columns share one.
    pub name: String,
    /// What it holds, unless that is null.
    pub ty: Type,
}

/// All of a result but its rows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResultHead {
    /// See [`QueryRows::notes`].
    pub notes: Vec<String>,
    /// See [`QueryRows::columns`].
    pub columns: Vec<ResultColumn>,
    /// See [`QueryRows::changed`].
    pub changed: Option<u64>,
    /// Whether the statement left a transaction open.
    pub in_transaction: bool,
    /// Of its columns, if its session [infers them](super::LocalSession::infer_types).
    pub(crate) types: Vec<SqlType>,
    /// Whether the type of an undeclared field is that of an earlier state of its table, and may not fit these rows.
    pub has_stale_types: bool,
}

impl ResultHead {
    /// Its columns, with types that are as narrow as its session has inferred.
    pub fn typed_columns(&self) -> Vec<(String, SqlType)> {
        let typed = |(place, column): (usize, &ResultColumn)| {
            (column.name.clone(), self.types.get(place).copied().unwrap_or(column.ty.into()))
        };
        self.columns.iter().enumerate().map(typed).collect()
    }

    /// Whether the statement has done all its work, so that a failure to deliver its rows is no failure of its own.
    pub fn is_done(&self) -> bool {
        self.changed.is_some() || self.columns.is_empty()
    }
}

/// Lets a result that fails while it is read abort its transaction. The default belongs to none.
#[derive(Clone, Debug, Default)]
pub struct AbortHandle(pub(super) Arc<OnceLock<Error>>);

impl AbortHandle {
    /// Aborts the transaction, unless an earlier error has.
    pub fn abort(&self, cause: &Error) {
        self.0.get_or_init(|| cause.clone());
    }
}

/// What the user should be told of the files that a statement reads, such as what was guessed and which rows were
/// skipped. Some of that is learnt only as the statement's rows are read.
#[derive(Clone, Debug, Default)]
pub struct FileNotes(pub(super) Vec<Source>);

impl FileNotes {
    /// The notes so far. Each starts with the name of its file.
    pub fn messages(&self) -> Vec<Message> {
        let of_file = |file: &Source| {
            let name = file.name().to_owned();
            file.notes().into_iter().map(move |note| message!("{name}: ", note))
        };
        self.0.iter().flat_map(of_file).collect()
    }
}

/// The result of a statement. A query's rows are computed as they are read, and all come from one snapshot.
#[derive(Debug)]
pub struct QueryRows {
    pub(super) head: ResultHead,
    rows: Rows,
    pub(super) transaction: Option<AbortHandle>,
    pub(super) files: FileNotes,
}

impl QueryRows {
    /// The result whose rows are the values of `rows`.
    pub fn new(head: ResultHead, rows: Rows) -> Self {
        Self { head, rows, transaction: None, files: FileNotes::default() }
    }

    /// One with no columns or rows.
    pub(super) fn of(head: ResultHead) -> Self {
        Self::new(head, Rows::from_pairs([("", ""); 0]))
    }

    /// Its columns, in order. A statement that gives no rows, such as CREATE TABLE, has none.
    pub fn columns(&self) -> &[ResultColumn] {
        &self.head.columns
    }

    /// How many rows were written, if the statement was an INSERT, an UPDATE or a DELETE. Outside a transaction they
    /// are stored by now, whatever becomes of the rows of its RETURNING.
    pub fn changed(&self) -> Option<u64> {
        self.head.changed
    }

    /// What the user should be told, such as that a table was there already.
    pub fn notes(&self) -> &[String] {
        &self.head.notes
    }

    /// The notes on its files. Keep this, and ask it after the last row.
    pub fn file_notes(&self) -> FileNotes {
        self.files.clone()
    }

    /// The next row: a JSON object with a field for each column, in order.
    #[inline]
    pub fn next_row(&mut self) -> Result<Option<&[u8]>> {
        let row =
            self.rows.next_row().inspect_err(|error| self.transaction.iter().for_each(|it| it.abort(error)));
        Ok(row?.map(|(_, value)| value))
    }

    /// The remaining rows as Rust values. A struct or a map takes columns by name, a tuple takes them by place, and
    /// any other type takes the only column. It ends after an error.
    pub fn typed<T: DeserializeOwned>(self) -> impl Iterator<Item = Result<T>> {
        let mut rows = Some(self);
        std::iter::from_fn(move || {
            let next = rows.as_mut()?.next_row().transpose()?.and_then(decode_row);
            Some(next.inspect_err(|_| rows = None))
        })
    }

    /// Runs the statement to its end, and gives how many rows were written.
    pub(super) fn finish(mut self) -> Result<u64> {
        while !self.head.is_done() && self.next_row()?.is_some() {}
        Ok(self.changed().unwrap_or(0))
    }

    /// Its head, and its rows as values with empty keys.
    pub fn into_parts(self) -> (ResultHead, Rows) {
        (self.head, self.rows)
    }
}

impl Encode for ResultHead {
    fn put(&self, out: &mut Vec<u8>) {
        let Self { notes, columns, changed, in_transaction, types: _, has_stale_types: _ } = self;
        notes.put(out);
        columns.put(out);
        (*changed, *in_transaction).put(out);
    }
}

impl Decode for ResultHead {
    fn take(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let (notes, columns) = (Decode::take(reader)?, Decode::take(reader)?);
        let (changed, in_transaction) = (Decode::take(reader)?, Decode::take(reader)?);
        Ok(Self { notes, columns, changed, in_transaction, ..Self::default() })
    }
}

impl Encode for ResultColumn {
    fn put(&self, out: &mut Vec<u8>) {
        self.name.put(out);
        self.ty.to_string().put(out);
    }
}

impl Decode for ResultColumn {
    /// A type that only a newer server has reads as [`Type::Any`], since its values are JSON like all others.
    fn take(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        use Type::*;
        let (name, ty) = (Decode::take(reader)?, reader.text()?);
        let known = [Number, Text, Boolean, Date, Timestamp, TimestampTz, Interval, Json];
        Ok(Self { name, ty: known.into_iter().find(|known| known.to_string() == ty).unwrap_or(Any) })
    }
}
