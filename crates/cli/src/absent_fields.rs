//! Prints the notes on fields that a table does not seem to have.

use keyfold::rows::FieldNotes;
use keyfold::view::sample_for_notes;
use keyfold::{Definition, Filter, Scan, Table};

use crate::output;

/// Notes on the fields of `filter`, and on `others`.
pub(crate) fn note<'a>(
    table: &Table,
    filter: &'a Filter,
    others: impl IntoIterator<Item = &'a str>,
) -> anyhow::Result<()> {
    let mut notes = FieldNotes::new(filter, others);
    sample_for_notes(&mut notes, |rows| table.scan(Scan::all().at_most(rows)))?;
    // A table can be read though its definition cannot.
    if notes.lacks_fields()
        && let Ok(Definition { schema: Some(schema), .. }) = table.definition()
    {
        notes.declare(&schema.fields());
    }
    notes.finish().iter().for_each(|note| output::note(format_args!("note: {note}")));
    Ok(())
}
