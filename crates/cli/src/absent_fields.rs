//! Notes on fields that a table does not seem to have.

use std::collections::BTreeSet;

use keyfold::rows::{self, FieldTest};
use keyfold::{Filter, Scan, Table};

use crate::output;

/// How many rows are looked at.
const SAMPLE_ROWS: u64 = 2000;

/// A query refuses a field that is like a real one. Any other may yet be written, and is null until then: this
/// points those out, among the fields of `filter` and `others`, and lists the real ones.
pub(crate) fn note<'a>(
    table: &Table,
    filter: &'a Filter,
    others: impl IntoIterator<Item = &'a str>,
) -> anyhow::Result<()> {
    let mut unknown: Vec<&str> = filter.fields().iter().map(String::as_str).chain(others).collect();
    if unknown.is_empty() {
        return Ok(());
    }
    let (mut known, mut seen) = (BTreeSet::new(), 0);
    let mut sample = table.scan(Scan::all().at_most(SAMPLE_ROWS))?;
    while !unknown.is_empty()
        && let Some((_, value)) = sample.next_row()?
    {
        seen += 1;
        known.extend(rows::members(value).into_iter().flatten().map(|(name, _)| name.into_owned()));
        unknown.retain(|name| !known.contains(*name) && rows::field(value, name).is_null());
    }
    for text in
        filter.comparisons().into_iter().filter_map(FieldTest::bare_text).filter(|text| known.contains(*text))
    {
        output::note(format_args!(
            "note: {text} is compared as text, and not as the field of that name; write {text:?} to say so"
        ));
    }
    let scope = if seen < SAMPLE_ROWS { "no row".into() } else { format!("none of the first {seen} rows") };
    let known = known.into_iter().take(100).collect::<Vec<_>>().join(", ");
    for name in unknown.into_iter().filter(|_| seen > 0) {
        let hint = if known.is_empty() { "the values are not JSON objects" } else { "the fields are: " };
        output::note(format_args!("note: {scope} has a field {name:?}, so it counts as null; {hint}{known}"));
    }
    Ok(())
}
