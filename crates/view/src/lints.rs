//! Checks a query against the table that it is about to be run on.

use keyfold_rows::{FieldNotes, Filter, Lints};
use keyfold_table::{Error, IndexDefinition, Purpose, Result, Rows, Scan, Snapshot, WatchOptions};

use crate::Query;

/// The sample for a query that may read next to nothing itself.
const SMALL_SAMPLE_ROWS: u64 = 16;
/// So many rows are searched for a query that reads fewer than its sample asks for.
const SHORT_SEARCH_ROWS: u64 = 2000;

/// The rows of `scan`, unless the table shows its filter to be a [mistake](Lints).
pub fn checked_scan(snapshot: &Snapshot, scan: &Scan) -> Result<Rows> {
    let plan = snapshot.plan(scan, Purpose::Rows)?;
    let (mut lints, index) = (Lints::new(&scan.filter, []).map_err(Error::invalid)?, plan.index());
    // A row that matches nearly always clears the filter.
    let rows = plan.rows_after_showing(|row| lints.see(row))?;
    finish(lints, snapshot, || Ok(index.map_or_else(|| scan_sample(scan), index_sample))).map(|()| rows)
}

/// Refuses a count whose filter the table shows to be a [mistake](Lints).
pub fn lint_scan(snapshot: &Snapshot, scan: &Scan) -> Result<()> {
    lint(snapshot, scan, Purpose::Count, [], || scan_sample(scan))
}

/// The same for a watch. One that resumes was checked when it began, and must not start to fail now.
pub fn lint_watch(snapshot: &Snapshot, options: &WatchOptions) -> Result<()> {
    if options.resume.is_some() {
        return Ok(());
    }
    let rows = if options.changes_only { SMALL_SAMPLE_ROWS } else { Lints::SAMPLE_ROWS };
    let sample = || Scan::from(options.filter.on_keys()).at_most(rows);
    lint(snapshot, &options.filter.clone().into(), Purpose::Rows, [], sample)
}

/// The same for a group's filter and fields.
pub fn lint_query(snapshot: &Snapshot, query: &Query) -> Result<()> {
    let sample = || Scan::from(query.filter.on_keys()).at_most(Lints::SAMPLE_ROWS);
    lint(snapshot, &query.filter.clone().into(), Purpose::Fields, query.checked_fields(), sample)
}

/// The first rows of the keys that `scan` reads.
fn scan_sample(scan: &Scan) -> Scan {
    // Otherwise it passes over the rows that lack the field, as the sample does.
    let may_end_at_once = scan.limit.is_some() && scan.filter.finds_missing_fields();
    let limit = Some(if may_end_at_once { SMALL_SAMPLE_ROWS } else { Lints::SAMPLE_ROWS });
    let (from, to) = (scan.from.clone(), scan.to.clone());
    Scan { from, to, limit, reverse: scan.reverse, ..scan.filter.on_keys().into() }
}

/// One row, which costs as little as a look-up. Nulls sort first, so the last row has the field if any does.
fn index_sample(index: &IndexDefinition) -> Scan {
    Scan { order_by: index.fields().into(), ..Scan::all().reversed().at_most(1) }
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

/// `sample` is used unless `scan` reads an index.
fn lint<'a>(
    snapshot: &Snapshot,
    scan: &'a Scan,
    purpose: Purpose,
    fields: impl IntoIterator<Item = &'a str>,
    sample: impl FnOnce() -> Scan,
) -> Result<()> {
    let lints = Lints::new(&scan.filter, fields).map_err(Error::invalid)?;
    finish(lints, snapshot, || Ok(snapshot.plan(scan, purpose)?.index().map_or_else(sample, index_sample)))
}

/// Only a doubt that the `sample` raises costs a look at the other rows.
fn finish(mut lints: Lints<'_>, snapshot: &Snapshot, sample: impl FnOnce() -> Result<Scan>) -> Result<()> {
    if lints.wants_rows() {
        let sample = sample()?;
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
