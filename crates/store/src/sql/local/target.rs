//! The table that a statement writes: what its column names stand for, and how values become its rows.

use std::borrow::Cow;

use keyfold_formats::quoted;
use keyfold_rows::parse::each_member;
use keyfold_rows::sql::ast::Ident;
use keyfold_rows::{Raw, Type, Value};
use keyfold_runtime::check_cancelled;
use keyfold_sql::Planned;
use keyfold_table::{Error, Result};
use keyfold_view::Source;
use keyfold_wire::write_json_string;

use super::assign::{Given, assign};
use super::names::{pick, suggestion};
use super::pinned::PinnedTable;
use super::run::Run;
use crate::Column;

pub(super) const HIDDEN_COLUMNS: [&str; 4] = ["_key", "_value", "_version", "_timestamp"];

/// A part of a row that a statement gives a value to.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Slot {
    Key,
    /// The whole value of a row of an undeclared table.
    Value,
    /// A field of such a row.
    Field(String),
    /// A declared column, after its place.
    Column(usize, Column),
}

impl Slot {
    /// The name of its field, if it is one.
    pub(super) fn field(&self) -> Option<&str> {
        match self {
            Self::Field(name) | Self::Column(_, Column { name, .. }) => Some(name),
            Self::Key | Self::Value => None,
        }
    }

    /// Appends what it stores for `given`: JSON for a field, and else the bytes themselves.
    pub(super) fn write(&self, given: Given<'_>, out: &mut Vec<u8>) -> Result<()> {
        match (self, &given) {
            (Self::Column(_, column), _) => return assign(given, column, out),
            (Self::Key, (Value::Null, _)) => return Err(Error::invalid("_key cannot be null")),
            (Self::Value, (Value::Null, _)) => {
                return Err(Error::invalid("_value cannot be null: delete the row"));
            }
            // Without its quotes, the JSON string "7" would read back as a number.
            (Self::Value, (Value::Text(text), Type::Json)) if Raw::parse(text.as_bytes()).is_some() => {
                write_json_string(out, text.as_bytes());
            }
            (Self::Key | Self::Value, (Value::Text(text), _)) => out.extend_from_slice(text.as_bytes()),
            (_, (value, _)) => value.write_json(out),
        }
        Ok(())
    }
}

/// The field of an undeclared table that `name` stands for, if any row has one.
pub(super) fn find_field(source: &Source, name: &Ident) -> Result<Option<String>> {
    if source.has_field(&name.value)? {
        return Ok(Some(name.value.clone()));
    }
    Ok(pick(name, source.fields()?.iter().map(String::as_str))?.map(String::from))
}

/// The place of the declared column that `name` stands for.
pub(super) fn find_column(run: &Run<'_>, columns: &[Column], name: &Ident) -> Result<usize> {
    find_name(run, columns.iter().map(|column| &*column.name), name)
}

/// The same, given the columns' `names`.
pub(super) fn find_name<'a>(
    run: &Run<'_>,
    names: impl Iterator<Item = &'a str> + Clone,
    name: &Ident,
) -> Result<usize> {
    let found = pick(name, names.clone())?;
    names.clone().position(|name| Some(name) == found).ok_or_else(|| {
        run.invalid(
            format_args!("there is no column {}{}", quoted(&name.value), suggestion(name, names)),
            name.span,
        )
    })
}

/// What each of `names` stands for in `table`. A field that no row has yet gets a note.
pub(super) fn slots<'a>(
    run: &Run<'_>,
    table: &PinnedTable,
    names: impl IntoIterator<Item = &'a Ident>,
    notes: &mut Vec<String>,
) -> Result<Vec<Slot>> {
    let (mut slots, source) = (Vec::new(), table.source());
    for name in names {
        check_cancelled()?;
        let refusal = |cause: &str| {
            Err(run.invalid(format_args!("{} cannot be written{cause}", name.value), name.span))
        };
        let slot = match (pick(name, HIDDEN_COLUMNS.into_iter())?, &table.schema) {
            (Some("_key"), Some(schema)) if schema.key().len() > 0 => {
                return refusal(": the primary key makes it");
            }
            (Some("_key"), _) => Slot::Key,
            (Some("_value"), Some(_)) => return refusal(" in a declared table: name its columns"),
            (Some("_value"), None) => Slot::Value,
            (Some(_), _) => return refusal(": each write sets it"),
            (None, Some(schema)) => {
                let place = find_column(run, schema.columns(), name)?;
                Slot::Column(place, schema.columns()[place].clone())
            }
            (None, None) if name.quote_style.is_some() || source.is_empty()? => {
                Slot::Field(name.value.clone())
            }
            (None, None) => Slot::Field(find_field(&source, name)?.unwrap_or_else(|| {
                notes.push(format!("no row of {:?} had a field {} before", table.name, quoted(&name.value)));
                name.value.clone()
            })),
        };
        if slots.contains(&slot) {
            return refusal(" twice");
        }
        slots.push(slot);
        if slots.contains(&Slot::Value) && slots.iter().any(|slot| slot.field().is_some()) {
            return refusal(": give either _value or fields");
        }
    }
    Ok(slots)
}

/// Runs `planned`, and gives `take` the cells of each row with their types.
pub(super) fn each_row(
    run: &Run<'_>,
    planned: Planned,
    mut take: impl FnMut(&mut dyn Iterator<Item = Given<'_>>) -> Result<()>,
) -> Result<()> {
    let mut rows = run.result(planned)?;
    let types = Vec::from_iter(rows.columns().iter().map(|column| column.ty));
    while let Some(row) = rows.next_row()? {
        let mut cells = smallvec::SmallVec::<[Raw<'_>; 24]>::new();
        each_member(row, |_, cell| cells.push(cell))
            .map_err(|_| Error::invalid("a value is nested too deeply to be written"))?;
        take(&mut cells.into_iter().map(Raw::value).zip(types.iter().copied()))?;
    }
    Ok(())
}

/// Appends a field to the text of an object that has been opened. Its value comes next.
pub(super) fn open_field(object: &mut Vec<u8>, name: &str) {
    if object.trim_ascii_end().last() != Some(&b'{') {
        object.push(b',');
    }
    write_json_string(object, name.as_bytes());
    object.push(b':');
}

/// `row` with other JSON in some fields, and all else byte for byte. A field whose JSON is empty is left out. `None`
/// if it is not an object.
pub(super) fn with_fields(row: &[u8], fields: &[(&str, &[u8])]) -> Option<Vec<u8>> {
    let mut removed = fields.iter().filter(|(_, json)| json.is_empty());
    let row =
        &*removed.try_fold(Cow::Borrowed(row), |row, (name, _)| without_field(&row, name).map(Cow::Owned))?;
    let (mut changed, mut copied) = (Vec::with_capacity(row.len() + 16), 0);
    let mut is_found = smallvec::SmallVec::<[bool; 32]>::from_elem(false, fields.len());
    let visited = each_member(row, |name, old| {
        let (name, old) = (name.bytes(), old.as_bytes());
        if let Some(place) = fields.iter().position(|(field, _)| field.as_bytes() == &*name) {
            let start = old.as_ptr().addr() - row.as_ptr().addr();
            changed.extend_from_slice(&row[copied..start]);
            changed.extend_from_slice(fields[place].1);
            (copied, is_found[place]) = (start + old.len(), true);
        }
    });
    let end = visited.ok().and_then(|()| memchr::memrchr(b'}', row))?;
    changed.extend_from_slice(&row[copied..end]);
    for ((name, value), _) in
        fields.iter().zip(is_found).filter(|((_, json), is_found)| !is_found && !json.is_empty())
    {
        open_field(&mut changed, name);
        changed.extend_from_slice(value);
    }
    changed.extend_from_slice(&row[end..]);
    Some(changed)
}

/// The object `row` without the field `name`, which it has at most once.
fn without_field(row: &[u8], name: &str) -> Option<Vec<u8>> {
    let opened = memchr::memchr(b'{', row)? + 1;
    let (mut last_end, mut cut) = (opened, 0..0);
    let visited = each_member(row, |field, value| {
        let end = value.as_bytes().as_ptr_range().end.addr() - row.as_ptr().addr();
        if *field.bytes() == *name.as_bytes() {
            cut = last_end..end;
        }
        last_end = end;
    });
    visited.ok()?;
    // The first field has no comma before it, so it takes the one after it.
    if cut.start == opened {
        cut.end += memchr::memchr(b',', &row[cut.end..]).map_or(0, |comma| comma + 1);
    }
    Some([&row[..cut.start], &row[cut.end..]].concat())
}

pub(super) fn misfit(table: &PinnedTable, key: &[u8], cause: &str) -> Error {
    let row = if key.is_empty() { "a row".into() } else { format!("the row {}", quoted(key)) };
    Error::invalid(format!("cannot write to the table {:?}: {row} does not fit: {cause}", table.name))
}
