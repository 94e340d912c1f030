//! A result's rows, from JSON objects to the messages that carry them.

use std::sync::Arc;

use keyfold_rows::parse::each_member;
use keyfold_rows::{Raw, SqlType, Type, Value};
use keyfold_store::sql::ResultColumn;
use keyfold_table::{Error, ErrorKind, Result};
use smallvec::SmallVec;

use crate::copy::{CopyFormat, CopyOptions};
use crate::error::{PgError, PgResult};
use crate::values;

pub(crate) type Cells<'a> = SmallVec<[Raw<'a>; 24]>;

/// Whether the value at `place` is in binary, by the format codes of a Bind message: none, one for all, or one each.
pub fn is_binary(formats: &[i16], place: usize) -> bool {
    formats.get(if formats.len() == 1 { 0 } else { place }) == Some(&1)
}

/// The message that each row goes in.
#[derive(Clone, Debug)]
pub enum Framing {
    /// That of a query.
    DataRow,
    /// That of COPY.
    Copy(CopyOptions),
}

/// The name and type of each column of a result.
pub type Columns = Arc<[(String, SqlType)]>;

#[derive(Clone, Copy, Debug)]
struct Output {
    ty: SqlType,
    is_binary: bool,
    /// Which of a row's fields it shows.
    field: usize,
}

/// Whether a result with these `columns` may come from the `*` of an undeclared table, whose fields come and go.
pub fn has_fields(columns: &[ResultColumn]) -> bool {
    columns.is_empty() || columns.iter().any(|column| column.ty == Type::Any)
}

/// Writes rows with the columns and types that their client was told of.
#[derive(Clone, Debug)]
pub struct RowEncoder {
    columns: Columns,
    outputs: Vec<Output>,
    framing: Framing,
    /// Whether the rows have other columns, which cannot be matched to these.
    is_outdated: bool,
}

impl RowEncoder {
    /// For rows that have just these `columns`, to be sent in the `formats` of a Bind message.
    pub fn new(columns: Columns, formats: &[i16], framing: Framing) -> PgResult<Self> {
        if formats.len() > 1 && formats.len() != columns.len() {
            let message =
                format!("the result has {} columns, and got {} formats", columns.len(), formats.len());
            return Err(PgError::protocol(message));
        }
        let is_binary = |place| match &framing {
            Framing::DataRow => is_binary(formats, place),
            Framing::Copy(options) => options.format == CopyFormat::Binary,
        };
        let output = |(field, &(_, ty)): (usize, &(_, _))| Output { ty, is_binary: is_binary(field), field };
        let outputs = columns.iter().enumerate().map(output).collect();
        Ok(Self { outputs, columns, framing, is_outdated: false })
    }

    /// The same for rows that have the columns `names`, since `*` may have changed after a statement was described. If
    /// it `has_fields` of an undeclared table, one that has gone is null. After any other change, each row is refused.
    #[must_use]
    pub fn reading<'a>(mut self, names: impl Iterator<Item = &'a str> + Clone, has_fields: bool) -> Self {
        let told = self.columns.iter().map(|(name, _)| &**name);
        if !names.clone().eq(told.clone()) {
            self.is_outdated = !has_fields || has_twins(names.clone()) || has_twins(told);
            for (output, (wanted, _)) in self.outputs.iter_mut().zip(&*self.columns) {
                output.field = names.clone().position(|name| name == wanted).unwrap_or(usize::MAX);
            }
        }
        self
    }

    /// Appends the message for `row`. It fails, and appends nothing, if a value is not of its column's type.
    #[inline]
    pub fn put(&self, out: &mut Vec<u8>, row: &[u8]) -> Result<()> {
        self.put_cells(out, &cells_of(row)?)
    }

    /// The same for a row of `texts`.
    pub fn put_texts(&self, out: &mut Vec<u8>, texts: &[&str]) -> Result<()> {
        let json = Vec::from_iter(texts.iter().map(|text| Value::from(*text).to_string()));
        self.put_cells(out, &Cells::from_iter(json.iter().map(|text| Raw::from_valid(text.as_bytes()))))
    }

    /// The same for the `cells` of a row. Any that are missing at the end are null.
    pub(crate) fn put_cells(&self, out: &mut Vec<u8>, cells: &[Raw<'_>]) -> Result<()> {
        if self.is_outdated {
            return Err(changed_result(
                "its columns are not those that were announced. Prepare the statement again",
            ));
        }
        let start = out.len();
        out.extend_from_slice(if matches!(self.framing, Framing::DataRow) {
            b"D\0\0\0\0"
        } else {
            b"d\0\0\0\0"
        });
        let delimited = match &self.framing {
            Framing::Copy(options) if options.format != CopyFormat::Binary => Some(options),
            _ => None,
        };
        if delimited.is_none() {
            out.extend((self.outputs.len() as u16).to_be_bytes());
        }
        for (place, output) in self.outputs.iter().enumerate() {
            let cell = cells.get(output.field).filter(|cell| !cell.is_null());
            match delimited {
                None => out.extend((-1_i32).to_be_bytes()),
                Some(options) => out.extend((place > 0).then_some(options.delimiter)),
            }
            let begun = out.len();
            if let Some(&cell) =
                cell.filter(|&&cell| values::put(out, cell, output.ty, output.is_binary).is_none())
            {
                out.truncate(start);
                return Err(misfit(&self.columns[place], cell));
            }
            match (delimited, cell) {
                (None, None) => {}
                (None, Some(_)) => put_len(out, begun - 4, begun),
                (Some(options), None) => out.extend_from_slice(options.null.as_bytes()),
                (Some(options), Some(_)) => options.escape(out, begun),
            }
        }
        out.extend(delimited.map(|_| b'\n'));
        put_len(out, start + 1, start + 1);
        Ok(())
    }
}

/// Whether two columns had one name, so that the second was numbered. Which is which then depends on the others.
fn has_twins<'a>(names: impl Iterator<Item = &'a str> + Clone) -> bool {
    let numbered = names.clone().filter_map(|name| name.rsplit_once('_'));
    numbered
        .filter(|(_, number)| number.parse::<u16>().is_ok())
        .any(|(stem, _)| names.clone().any(|name| name == stem))
}

/// Writes at `place` how many bytes there are from `start` on.
fn put_len(out: &mut [u8], place: usize, start: usize) {
    let len = (out.len() - start) as u32;
    out[place..place + 4].copy_from_slice(&len.to_be_bytes());
}

#[inline]
pub(crate) fn cells_of(row: &[u8]) -> Result<Cells<'_>> {
    let mut cells = Cells::new();
    each_member(row, |_, cell| cells.push(cell))
        .map_err(|_| Error::new(ErrorKind::Limit, "a value is nested too deeply to be sent"))?;
    Ok(cells)
}

/// Widens the types of `columns` until they hold `row`.
pub fn widen_to_fit(columns: &mut [(String, SqlType)], row: &[u8]) -> Result<()> {
    for ((_, ty), cell) in columns.iter_mut().zip(cells_of(row)?) {
        let holds = |ty: &SqlType| cell.is_null() || values::put(&mut Vec::new(), cell, *ty, true).is_some();
        let wider =
            [SqlType::Integer, SqlType::BigInt, SqlType::Numeric].into_iter().filter(|_| ty.is_integer());
        *ty = [*ty].into_iter().chain(wider).find(holds).unwrap_or(SqlType::Json);
    }
    Ok(())
}

#[cold]
fn misfit((name, ty): &(String, SqlType), cell: Raw<'_>) -> Error {
    let shown = String::from_iter(String::from_utf8_lossy(cell.as_bytes()).chars().take(40));
    let found = format!("the column {name:?} was announced as {ty}, and a row has {shown} there");
    let advice = "Prepare or run the statement again, or cast the column to numeric, text or json";
    changed_result(&format!("{found}. {advice}"))
}

/// Drivers prepare a statement again when they meet this code and these first words.
#[cold]
fn changed_result(how: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format_args!("cached plan must not change result type: {how}"))
}
