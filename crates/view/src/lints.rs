//! Checks a query against the table that it is about to be run on.

use keyfold_rows::{Cast, FieldNotes, Filter, Lints};
use keyfold_table::{Error, IndexDefinition, Purpose, Result, Rows, Scan, Snapshot, WatchOptions};

use crate::Query;

/// The sample for a query that may read next to nothing itself.
const SMALL_SAMPLE_ROWS: u64 = 16;
/// So many rows are searched for a query that reads fewer than its sample asks for.
const SHORT_SEARCH_ROWS: u64 = 2000;

/// The rows of `scan`, unless the table shows its filter or its order to be a [mistake](Lints).
pub fn checked_scan(snapshot: &Snapshot, scan: &Scan) -> Result<Rows> {
    let (mut lints, bound) = (start(snapshot, &scan.filter, checked_order(scan))?, snapshot.bind(scan)?);
    let plan = snapshot.plan(&bound, Purpose::Rows)?;
    let index = plan.index();
    // A row that matches nearly always clears the filter.
    let rows = plan.rows_after_showing(|row| lints.see(row))?;
    finish(lints, snapshot, || Ok(index.map_or_else(|| scan_sample(scan), index_sample))).map(|()| rows)
}

/// Refuses a count that the table shows to be a [mistake](Lints).
pub fn lint_scan(snapshot: &Snapshot, scan: &Scan) -> Result<()> {
    lint(snapshot, scan, Purpose::Count, checked_order(scan), || scan_sample(scan))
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

/// The same for the fields of a new index.
pub fn lint_fields<'a>(snapshot: &Snapshot, fields: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let (all, fields) = (Scan::all(), Vec::from_iter(fields));
    lint(snapshot, &all, Purpose::Rows, fields, || Scan::all().at_most(Lints::SAMPLE_ROWS))
}

/// An order was checked on its first page, and must not start to fail on a later one.
fn checked_order(scan: &Scan) -> impl Iterator<Item = &str> {
    scan.unchecked_fields.others(scan.order_by.iter().filter(|_| scan.after.is_none()).map(String::as_str))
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
    let (all, names) = (Filter::all(), Vec::from_iter(names.into_iter().map(|name| Cast::split(name).0)));
    let notes = sampled(FieldNotes::new(&all, names), snapshot, filter)?;
    Ok(notes.finish_for(if filter.is_all() { "no row" } else { "no matching row" }))
}

/// A note on each field of the order of `scan` that the table does not seem to have. Later pages get none.
pub fn note_order(snapshot: &Snapshot, scan: &Scan) -> Result<Vec<String>> {
    if scan.order_by.is_empty() || scan.after.is_some() {
        return Ok(Vec::new());
    }
    let all = Filter::all();
    Ok(sampled(FieldNotes::new(&all, scan.order_by.iter().map(String::as_str)), snapshot, &all)?.finish())
}

fn sampled<'a>(mut notes: FieldNotes<'a>, snapshot: &Snapshot, filter: &Filter) -> Result<FieldNotes<'a>> {
    notes.declare(&snapshot.declared());
    sample_for_notes(&mut notes, |rows| Ok(snapshot.scan(&Scan::from(filter.clone()).at_most(rows))))?;
    Ok(notes)
}

/// Shows `notes` the rows that it wants. `first` gives so many of a table's first rows.
pub fn sample_for_notes(notes: &mut FieldNotes<'_>, first: impl FnOnce(u64) -> Result<Rows>) -> Result<()> {
    if notes.rows_wanted() > 0 {
        let mut sample = first(notes.rows_wanted())?;
        while notes.rows_wanted() > 0
            && let Some((_, row)) = sample.next_row()?
        {
            notes.see(row);
        }
    }
    Ok(())
}

/// `sample` is used unless `scan` reads an index.
fn lint<'a>(
    snapshot: &Snapshot,
    scan: &'a Scan,
    purpose: Purpose,
    fields: impl IntoIterator<Item = &'a str>,
    sample: impl FnOnce() -> Scan,
) -> Result<()> {
    let lints = start(snapshot, &scan.filter, fields)?;
    // Whoever runs it binds its SQL, which may take a look at the rows.
    if scan.filter.has_sql() && !lints.wants_rows() {
        return Ok(());
    }
    let bound = snapshot.bind(scan)?;
    finish(lints, snapshot, || Ok(snapshot.plan(&bound, purpose)?.index().map_or_else(sample, index_sample)))
}

/// The lints that the table's declaration leaves to its rows.
fn start<'a>(
    snapshot: &Snapshot,
    filter: &'a Filter,
    fields: impl IntoIterator<Item = &'a str>,
) -> Result<Lints<'a>> {
    let mut lints = Lints::new(filter, fields).map_err(Error::invalid)?;
    if lints.wants_rows() {
        lints.declare(&snapshot.declared()).map_err(Error::invalid)?;
    }
    Ok(lints)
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
