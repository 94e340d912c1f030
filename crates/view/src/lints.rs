//! Checks a query against the table that it is about to be run on.

use keyfold_rows::{FieldNotes, Filter, Lints};
use keyfold_table::{Error, Result, Scan, Snapshot, WatchOptions};

use crate::Query;

/// The sample for a query that may read next to nothing itself.
const SMALL_SAMPLE_ROWS: u64 = 16;
/// So many rows are searched for a query that reads fewer than its sample asks for.
const SHORT_SEARCH_ROWS: u64 = 2000;

/// Refuses a scan whose filter the table shows to be a [mistake](Lints).
pub fn lint_scan(snapshot: &Snapshot, scan: &Scan) -> Result<()> {
    // Otherwise it passes over the rows that lack the field, as the sample does.
    let may_end_at_once = scan.limit.is_some() && scan.filter.finds_missing_fields();
    let rows = if may_end_at_once { SMALL_SAMPLE_ROWS } else { Lints::SAMPLE_ROWS };
    lint(snapshot, &scan.filter, [], || Scan { limit: Some(rows), ..scan.clone() })
}

/// The same for a watch. One that resumes was checked when it began, and must not start to fail now.
pub fn lint_watch(snapshot: &Snapshot, options: &WatchOptions) -> Result<()> {
    if options.resume.is_some() {
        return Ok(());
    }
    let rows = if options.changes_only { SMALL_SAMPLE_ROWS } else { Lints::SAMPLE_ROWS };
    lint(snapshot, &options.filter, [], || Scan::all().at_most(rows))
}

/// The same for a group's filter and fields.
pub fn lint_query(snapshot: &Snapshot, query: &Query) -> Result<()> {
    lint(snapshot, &query.filter, query.checked_fields(), || Scan::all().at_most(Lints::SAMPLE_ROWS))
}

/// A note on each of `names`, which none of the rows that match `filter` has.
pub(crate) fn note_absent<'a>(
    snapshot: &Snapshot,
    filter: &Filter,
    names: impl IntoIterator<Item = &'a str>,
) -> Result<Vec<String>> {
    let (all, names) = (Filter::all(), Vec::from_iter(names));
    let mut notes = FieldNotes::new(&all, names);
    let mut sample = snapshot.scan(&Scan::from(filter.clone()).at_most(notes.rows_wanted()));
    while let Some((_, row)) = sample.next_row()? {
        notes.see(row);
    }
    Ok(notes.finish_for(if filter.is_all() { "no row" } else { "no matching row" }))
}

/// The `sample` is taken from the keys that the query reads. Only a doubt that it raises costs a look at the rest.
fn lint<'a>(
    snapshot: &Snapshot,
    filter: &'a Filter,
    fields: impl IntoIterator<Item = &'a str>,
    sample: impl FnOnce() -> Scan,
) -> Result<()> {
    let mut lints = Lints::new(filter, fields).map_err(Error::invalid)?;
    if lints.wants_rows() {
        let sample = Scan { filter: filter.on_keys(), ..sample() };
        let reads_few = Some(show(&mut lints, snapshot, &sample)?) < sample.limit;
        lints.end_sample();
        let search = Scan { limit: reads_few.then_some(SHORT_SEARCH_ROWS), ..Scan::all() };
        if lints.wants_rows() && Some(show(&mut lints, snapshot, &search)?) == search.limit {
            lints.cut_short();
        }
    }
    lints.finish().map_err(Error::invalid)
}

/// Returns how many rows were shown.
fn show(lints: &mut Lints<'_>, snapshot: &Snapshot, scan: &Scan) -> Result<u64> {
    let (mut rows, mut shown) = (snapshot.scan(scan), 0);
    while lints.wants_rows()
        && let Some((_, row)) = rows.next_row()?
    {
        lints.see(row);
        shown += 1;
    }
    Ok(shown)
}
