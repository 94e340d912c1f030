//! Prints the notes on fields that a table does not seem to have.

use std::time::SystemTime;

use keyfold::rows::{DeclaredFields, FieldNotes, KnownRows};
use keyfold::view::sample_for_notes;
use keyfold::{Filter, Scan, Table};

use crate::output;

/// Notes on the fields of `filter`, and on `others`.
pub(crate) fn note<'a>(
    table: &Table,
    filter: &Filter,
    others: impl IntoIterator<Item = &'a str>,
) -> anyhow::Result<()> {
    let others = Vec::from_iter(others);
    // `first-name = Ann` may be SQL or the short form. Only the rows can tell, so they are asked only if it matters.
    let mut notes = notes_on(table, &Filter::from_expr(filter.expr().clone()), &others)?;
    if !notes.is_empty() && filter.has_sql() {
        let bound = filter.bind_sql(&declared_fields(table), &TableRows(table), Some(SystemTime::now()));
        notes = notes_on(table, bound.as_ref().unwrap_or(filter), &others)?;
    }
    notes.iter().for_each(|note| output::note(format_args!("note: {note}")));
    Ok(())
}

fn notes_on(table: &Table, filter: &Filter, others: &[&str]) -> anyhow::Result<Vec<String>> {
    let mut notes = FieldNotes::new(filter, others.iter().copied());
    sample_for_notes(&mut notes, |rows| table.scan(Scan::all().at_most(rows)))?;
    if notes.lacks_fields() {
        notes.declare(&declared_fields(table));
    }
    Ok(notes.finish())
}

/// A table can be read though its definition cannot, and then it has none.
pub(crate) fn declared_fields(table: &Table) -> DeclaredFields {
    let schema = table.definition().ok().and_then(|definition| definition.schema);
    schema.map_or_else(DeclaredFields::default, |schema| schema.fields())
}

struct TableRows<'a>(&'a Table);

impl KnownRows for TableRows<'_> {
    type Error = keyfold::Error;

    fn show(&self, filter: &Filter, see: &mut dyn FnMut(&[u8]) -> bool) -> keyfold::Result<()> {
        let mut rows = self.0.scan(Scan::from(filter.clone().unchecked()))?;
        while rows.next_row()?.is_some_and(|(_, value)| see(value)) {}
        Ok(())
    }
}
