//! Prints the notes on fields that a table does not seem to have.

use keyfold::rows::FieldNotes;
use keyfold::{Filter, Scan, Table};

use crate::output;

/// Notes on the fields of `filter`, and on `others`.
pub(crate) fn note<'a>(
    table: &Table,
    filter: &'a Filter,
    others: impl IntoIterator<Item = &'a str>,
) -> anyhow::Result<()> {
    let mut notes = FieldNotes::new(filter, others);
    if notes.rows_wanted() > 0 {
        let mut sample = table.scan(Scan::all().at_most(notes.rows_wanted()))?;
        while notes.rows_wanted() > 0
            && let Some((_, row)) = sample.next_row()?
        {
            notes.see(row);
        }
    }
    notes.finish().iter().for_each(|note| output::note(format_args!("note: {note}")));
    Ok(())
}
