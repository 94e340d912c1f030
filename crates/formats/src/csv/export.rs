//! Rows as CSV that is safe to open in a spreadsheet, and that imports back to the same rows.

use std::fmt;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use keyfold_rows::{Raw, is_object};
use keyfold_wire::{DecodeError, Reader, varint};
use tempfile::SpooledTempFile;

use super::header::MAX_COLUMNS;
use super::line::{CsvLine, cell_text};
use super::number::{Form, is_missing};
use super::typing::{ColumnKind, Convention, Evidence};
use crate::key;
use crate::names::Names;
use crate::problem::in_temp_file;
use crate::{FieldType, quoted};

const SPOOL_IN_MEMORY: usize = 8 << 20;
const BUFFER_LEN: usize = 256 << 10;

/// Writes rows as CSV, with one column for each field.
///
/// The columns are known only after the last row, so rows are held until then, in an unnamed temporary file
/// if they are many. A column `key` comes first unless the fields hold the key, and a column `value` last if
/// some value is not a JSON object.
///
/// Null is an empty cell, and empty text is `""`. Text gets a leading `'` if a spreadsheet would run it as a
/// formula, or an import would take it for a number. An import drops that again.
///
/// ```
/// let mut export = keyfold_formats::CsvExport::new(true);
/// export.push(b"a", br#"{"id":"a","note":"=1+1","change":-5}"#)?;
/// let mut lines = Vec::new();
/// export.finish(|line| Ok(lines.push(line.to_vec())))?;
/// assert_eq!(lines, [&b"id,note,change"[..], b"a,'=1+1,-5"]);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct CsvExport {
    spool: BufWriter<SpooledTempFile>,
    /// One row of the spool.
    record: Vec<u8>,
    rows: u64,
    names: Names,
    columns: Vec<ColumnFacts>,
    /// `None` if keys are not wanted.
    key_sources: Option<KeySources>,
    has_plain_values: bool,
}

/// A row as the spool holds it, already cut into cells.
struct Spooled<'a> {
    key: &'a [u8],
    plain_value: Option<&'a [u8]>,
    cells: Vec<Raw<'a>>,
}

impl<'a> Spooled<'a> {
    fn read(record: &'a [u8], columns: usize) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(record);
        let (key, plain_value, mut cells) =
            (reader.bytes()?, reader.optional_bytes()?, vec![Raw::NULL; columns]);
        while !reader.is_empty() {
            let column: usize = reader.varint_as()?;
            cells[column] = Raw::from_valid(reader.bytes()?);
        }
        Ok(Self { key, plain_value, cells })
    }
}

#[derive(Default)]
struct ColumnFacts {
    /// Whether it is declared to hold any JSON, so that its text must be told from its other values.
    is_json: bool,
    has_numbers: bool,
    /// What an import would make of its text.
    texts: Evidence,
}

/// The columns that have held the key, or each part of it, in every row so far.
#[derive(Default)]
struct KeySources {
    whole: Vec<usize>,
    parts: Vec<Vec<usize>>,
    spelled: Vec<u8>,
}

impl KeySources {
    fn narrow(&mut self, key: &[u8], cells: &[Raw<'_>], is_first: bool) {
        let parts = || key.split(|&byte| byte == b'/');
        if is_first {
            self.whole = (0..cells.len()).collect();
            self.parts = vec![
                self.whole.clone();
                Some(parts().count()).filter(|count| (2..=64).contains(count)).unwrap_or(0)
            ];
        } else if !self.parts.is_empty() && parts().count() != self.parts.len() {
            self.parts.clear();
        }
        let spelled = &mut self.spelled;
        let mut holds = |column: usize, part: &[u8], parts| {
            spelled.clear();
            key::push_part(spelled, &cell_text(cells[column]), 0, parts);
            if cells[column].is_null() { is_missing(&unescape(part)) } else { spelled == part }
        };
        self.whole.retain(|&column| !key.is_empty() && holds(column, key, 1));
        for (columns, part) in self.parts.iter_mut().zip(parts()) {
            columns.retain(|&column| holds(column, part, 2));
        }
    }

    /// The column of each part of the key.
    fn columns(&self) -> Option<Vec<usize>> {
        let parts = || self.parts.iter().map(|columns| columns.first().copied()).collect::<Option<Vec<_>>>();
        self.whole.first().map(|&column| vec![column]).or_else(parts).filter(|columns| !columns.is_empty())
    }
}

/// A part of a key that marks a missing value, as its cell had it.
fn unescape(part: &[u8]) -> Vec<u8> {
    String::from_utf8_lossy(part).replace("%2F", "/").into_bytes()
}

impl CsvExport {
    /// With `keyed`, the keys can be told from the output. Without it they are ignored.
    pub fn new(keyed: bool) -> Self {
        Self {
            spool: BufWriter::with_capacity(BUFFER_LEN, SpooledTempFile::new(SPOOL_IN_MEMORY)),
            record: Vec::new(),
            rows: 0,
            names: Names::default(),
            columns: Vec::new(),
            key_sources: keyed.then(KeySources::default),
            has_plain_values: false,
        }
    }

    /// Gives it a column whether or not any row has that field. If `is_json`, text in it is written as JSON, in quotes.
    /// Call it before the first row, once for each name.
    pub fn declare(&mut self, name: &str, is_json: bool) {
        self.names.push(name.into());
        self.columns.push(ColumnFacts { is_json, ..ColumnFacts::default() });
    }

    /// Adds a row. One that CSV cannot hold, such as bytes that are not UTF-8, is refused as
    /// [`InvalidData`](io::ErrorKind::InvalidData).
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        let refuse = |cause: String| Err(io::Error::new(io::ErrorKind::InvalidData, cause));
        let key = if self.key_sources.is_some() { key } else { &[] };
        let has_fields = is_object(value);
        if str::from_utf8(key).is_err() || (!has_fields && str::from_utf8(value).is_err()) {
            return refuse(format!("the row {} is not UTF-8, which CSV cannot hold", quoted(key)));
        }
        let cells = self.cells(value, has_fields);
        if cells.len() > MAX_COLUMNS {
            return refuse(format!("the rows have more than the limit of {MAX_COLUMNS} different fields"));
        }
        self.columns.resize_with(cells.len(), ColumnFacts::default);
        for (ColumnFacts { has_numbers, texts, .. }, &cell) in self.columns.iter_mut().zip(&cells) {
            match FieldType::of(cell) {
                Some(FieldType::Number) => *has_numbers = true,
                Some(FieldType::Text) if !texts.has(Form::Text) => texts.add(&cell_text(cell), 0),
                _ => {}
            }
        }
        if let Some(sources) = &mut self.key_sources {
            sources.narrow(key, &cells, self.rows == 0);
        }
        self.has_plain_values |= !has_fields;
        self.rows += 1;
        self.record.clear();
        varint::put_bytes(&mut self.record, key);
        varint::put_optional_bytes(&mut self.record, (!has_fields).then_some(value));
        for (column, cell) in cells.iter().enumerate().filter(|(_, cell)| !cell.is_null()) {
            varint::put(&mut self.record, column as u64);
            varint::put_bytes(&mut self.record, cell.as_bytes());
        }
        self.spool.write_all(&(self.record.len() as u64).to_le_bytes()).map_err(in_temp_file)?;
        self.spool.write_all(&self.record).map_err(in_temp_file)
    }

    /// The value of every column so far.
    fn cells<'a>(&mut self, value: &'a [u8], has_fields: bool) -> Vec<Raw<'a>> {
        let mut cells = vec![None; self.names.as_slice().len()];
        if has_fields {
            self.names.each_field(value, MAX_COLUMNS + 1, |column, raw| match cells.get_mut(column) {
                Some(cell) => _ = cell.get_or_insert(raw),
                None => cells.push(Some(raw)),
            });
        }
        cells.into_iter().map(Option::unwrap_or_default).collect()
    }

    /// Gives `emit` the header and then each row, without line ends. With no rows there is no header.
    pub fn finish(mut self, mut emit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let spool = std::mem::replace(&mut self.spool, BufWriter::new(SpooledTempFile::new(0)));
        let mut spool = spool.into_inner().map_err(|error| in_temp_file(error.into_error()))?;
        spool.rewind()?;
        let mut spool = BufReader::with_capacity(BUFFER_LEN, spool);
        let key_columns = self.key_sources.as_ref().map_or(Some(Vec::new()), KeySources::columns);
        let reads_as_number = |facts: &ColumnFacts| {
            !facts.has_numbers && !matches!(facts.texts.kind("", Convention::default()), Ok(ColumnKind::Text))
        };
        let guards_numbers: Vec<_> = self.columns.iter().map(reads_as_number).collect();

        let mut line = CsvLine::default();
        let own_name = |name: &str| {
            let names = std::iter::successors(Some(name.to_owned()), |name| Some(format!("_{name}")));
            names.map(String::into_bytes).find(|name| !self.names.as_slice().contains(name))
        };
        let (key_name, value_name) = (own_name("key").filter(|_| key_columns.is_none()), own_name("value"));
        let names = key_name
            .iter()
            .chain(self.names.as_slice())
            .chain(value_name.iter().filter(|_| self.has_plain_values));
        names.for_each(|name| line.text(name, false));
        // With no rows, only a result without keys knows its columns.
        if self.rows > 0 || (self.key_sources.is_none() && !self.columns.is_empty()) {
            line.emit(&mut emit)?;
        }

        for _ in 0..self.rows {
            let mut len = [0; 8];
            spool.read_exact(&mut len)?;
            self.record.resize(u64::from_le_bytes(len) as usize, 0);
            spool.read_exact(&mut self.record)?;
            let Spooled { key, plain_value, cells } =
                Spooled::read(&self.record, self.columns.len()).map_err(io::Error::other)?;
            if key_columns.is_none() {
                line.untyped(key);
            }
            let key_columns = key_columns.as_deref().unwrap_or_default();
            for (column, cell) in cells.into_iter().enumerate() {
                match FieldType::of(cell) {
                    Some(FieldType::Number) => line.bare(cell.as_bytes()),
                    _ if !cell.is_null() && self.columns[column].is_json => line.text(cell.as_bytes(), false),
                    _ if !cell.is_null() => line.text(&cell_text(cell), guards_numbers[column]),
                    // A key such as `NA` left null in its numeric column, and is needed for the way back.
                    _ => match key_columns.iter().position(|&source| source == column) {
                        Some(part) => line.bare(&unescape(
                            key.splitn(key_columns.len(), |&byte| byte == b'/').nth(part).unwrap_or_default(),
                        )),
                        None => line.bare(b""),
                    },
                }
            }
            match plain_value {
                Some(value) => line.untyped(value),
                None if self.has_plain_values => line.bare(b""),
                None => {}
            }
            line.emit(&mut emit)?;
        }
        Ok(())
    }
}

impl fmt::Debug for CsvExport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("CsvExport").field("rows", &self.rows).finish_non_exhaustive()
    }
}
