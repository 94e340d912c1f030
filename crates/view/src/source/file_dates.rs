//! Refuses a query that would compare a file's dates as text, where that is not the order of time.
//!
//! To SQL `15/01/2024` is text, so `day > '2024-01-01'` and `max(day)` would answer wrongly and in silence.

use keyfold_formats::{DataFile, quoted};
use keyfold_group::{Aggregator, Function};
use keyfold_rows::parse::is_date;
use keyfold_rows::{Expr, Op, Value, field};
use keyfold_table::{Error, Result, Scan};

use super::file::file_error;
use super::value_origins::{ValueOrigin, origins_of, origins_of_column};
use super::{FileSource, TableSource};
use crate::{Node, Plan};

/// A field is judged by so many of the first records.
const SAMPLE_RECORDS: usize = 1000;
const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// How a date is written. The later ones are fit for less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Spelling {
    /// `2024-01-15`
    Iso,
    /// `2024/01/15`, which sorts among its like.
    Sortable,
    /// `15/01/2024`, `1.15.2024` or `15 Jan 2024`
    Unsortable,
}

impl Spelling {
    /// `None` if `text` is no date. A time may follow one.
    fn of(text: &str) -> Option<Self> {
        if starts_with_iso_date(text) {
            return Some(Self::Iso);
        }
        let mut parts = text.split(['/', '.', '-', ',', ' ']).filter(|part| !part.is_empty());
        let [first, second, third] = [parts.next()?, parts.next()?, parts.next()?];
        if parts.next().is_some_and(|time| !time.contains(':')) {
            return None;
        }
        let is_within =
            |part: &str, least, most| part.parse().is_ok_and(|n: u16| (least..=most).contains(&n));
        let is_name = |part: &str| {
            part.get(..3).is_some_and(|start| MONTHS.iter().any(|month| month.eq_ignore_ascii_case(start)))
        };
        let is_day_and_month =
            |day: &str, month: &str| is_within(day, 1, 31) && (is_within(month, 1, 12) || is_name(month));
        // A version such as 1.2.10 is no date.
        let may_be_short = text.contains('/') || is_name(first) || is_name(second);
        if is_within(first, 1900, 2199) && is_day_and_month(third, second) {
            Some(if second.len() == 2 && third.len() == 2 { Self::Sortable } else { Self::Unsortable })
        } else {
            let is_year =
                is_within(third, 1900, 2199) || (may_be_short && third.len() == 2 && is_within(third, 0, 99));
            (is_year && (is_day_and_month(first, second) || is_day_and_month(second, first)))
                .then_some(Self::Unsortable)
        }
    }
}

fn starts_with_iso_date(text: &str) -> bool {
    text.as_bytes().get(..10).is_some_and(is_date)
}

/// The least fit spelling of a field, and a date that has it.
pub(super) type Dates = (Spelling, String);

/// Judges a column by its first values.
#[derive(Default)]
struct Sample {
    /// `None` unless they are all dates.
    worst: Option<Dates>,
    values: usize,
}

impl Sample {
    /// Returns whether it wants more.
    fn add(&mut self, value: &Value<'_>) -> bool {
        match value.as_str().and_then(|text| Some((Spelling::of(text)?, text))) {
            Some((spelling, _)) if self.worst.as_ref().is_some_and(|(known, _)| *known >= spelling) => {}
            Some((spelling, text)) => self.worst = Some((spelling, text.into())),
            None if value.is_null() => {}
            None if value.as_str().is_some_and(|text| keyfold_formats::is_missing_cell(text.as_bytes())) => {}
            None => *self = Self { worst: None, values: SAMPLE_RECORDS },
        }
        self.values += 1;
        self.values < SAMPLE_RECORDS
    }

    fn of<'a>(values: impl IntoIterator<Item = &'a Value<'a>>) -> Option<Dates> {
        let mut sample = Self::default();
        _ = values.into_iter().all(|value| sample.add(value));
        sample.worst
    }
}

/// `None` unless the first values of the field `name` are all dates.
pub(super) fn sample_dates(file: &DataFile, name: &str) -> Result<Option<Dates>> {
    let mut sample = Sample::default();
    // `None` ends the reading early.
    let read =
        file.each_record(&[], |record| sample.add(&field(record.value, name)).then_some(()).ok_or(None));
    read.err().flatten().map_or(Ok(sample.worst), |error| Err(file_error(error)))
}

/// The same for a field of a table, or else its keys.
fn sample_table(table: &TableSource, name: Option<&str>) -> Result<Option<Dates>> {
    let mut sample = Sample::default();
    let mut add =
        |key: &[u8], row: &[u8]| {
            sample.add(&name.map_or_else(
                || str::from_utf8(key).map_or(Value::Null, Value::from),
                |name| field(row, name),
            ))
        };
    if table.rows.writes().iter().all(|(key, row)| row.as_ref().is_none_or(|row| add(key, row)))
        && let Some(snapshot) = table.rows.snapshot()
    {
        let mut rows = snapshot.scan(&Scan::all().at_most(SAMPLE_RECORDS as u64));
        while rows.next_row()?.is_some_and(|(key, row)| add(key, row)) {}
    }
    Ok(sample.worst)
}

/// Checks what the top operator of `plan` compares. Orders are left to the planner, which alone can tell the terms that
/// were asked for from those that break ties.
pub(crate) fn check(plan: &Plan) -> Result<()> {
    if !reads_file(plan) {
        return Ok(());
    }
    match &plan.node {
        Node::Scan { filter, .. } => check_comparisons(plan, filter.expr()),
        Node::Select { condition, values } => {
            values.iter().chain([condition]).try_for_each(|value| check_comparisons(plan, value))
        }
        Node::Join(join) => {
            for key in &join.keys {
                let places = [key.left, plan.inputs[0].columns.len() + key.right];
                check_pair(places.map(|place| origins_of_column(plan, place)))?;
            }
            check_comparisons(plan, &join.residual)
        }
        Node::Aggregate { aggregators, .. } => {
            aggregators.iter().try_for_each(|aggregator| match aggregator {
                Aggregator::Of(Function::Min | Function::Max, place) => {
                    check_order(&origins_of_column(plan, *place))
                }
                _ => Ok(()),
            })
        }
        _ => Ok(()),
    }
}

fn reads_file(plan: &Plan) -> bool {
    let mut unvisited = vec![plan];
    while let Some(plan) = unvisited.pop() {
        if matches!(&plan.node, Node::Scan { source, .. } if source.is_file()) {
            return true;
        }
        unvisited.extend(&plan.inputs);
    }
    false
}

fn check_comparisons(plan: &Plan, expr: &Expr) -> Result<()> {
    let mut unvisited = vec![expr];
    while let Some(expr) = unvisited.pop() {
        match expr {
            Expr::In(subject, set) => {
                let iso = set.values().iter().find(|value| value.as_str().is_some_and(starts_with_iso_date));
                check_pair([origins_of(plan, subject), Vec::from_iter(iso.map(ValueOrigin::Constant))])?;
            }
            Expr::Compare(left, _, right) | Expr::Same(left, right) => {
                let sides = [left, right].map(|side| origins_of(plan, side));
                if matches!(expr, Expr::Compare(_, op, _) if !matches!(op, Op::Eq | Op::Ne)) {
                    sides.iter().try_for_each(|side| check_order(side))?;
                }
                check_pair(sides)?;
            }
            _ => {}
        }
        unvisited.extend(expr.operands());
    }
    Ok(())
}

fn files_among<'a>(origins: &[ValueOrigin<'a>]) -> impl Iterator<Item = (&'a FileSource, &'a str)> {
    origins.iter().filter_map(|origin| match *origin {
        ValueOrigin::File(file, name) => Some((file, name)),
        _ => None,
    })
}

fn check_order(origins: &[ValueOrigin<'_>]) -> Result<()> {
    files_among(origins).try_for_each(|(file, name)| check_field(file, name, Spelling::Sortable))
}

/// Refuses a file's dates if those that they meet have a fitter spelling, since equal days would then differ.
fn check_pair([left, right]: [Vec<ValueOrigin<'_>>; 2]) -> Result<()> {
    for (own, others) in [(&left, &right), (&right, &left)] {
        for (file, name) in files_among(own).filter(|_| !others.is_empty()) {
            if file.dates(name)?.is_none_or(|(spelling, _)| spelling == Spelling::Iso) {
                continue;
            }
            for other in others {
                let dates = match *other {
                    ValueOrigin::File(file, name) => file.dates(name)?,
                    ValueOrigin::Table(table, name) => sample_table(table, name)?,
                    ValueOrigin::Listed(rows, place) => Sample::of(rows.iter().map(|row| &row[place])),
                    ValueOrigin::Constant(value) => {
                        Sample::of([value]).filter(|(fit, _)| *fit == Spelling::Iso)
                    }
                };
                dates.map_or(Ok(()), |(fit, _)| check_field(file, name, fit))?;
            }
        }
    }
    Ok(())
}

pub(super) fn check_field(file: &FileSource, name: &str, fit: Spelling) -> Result<()> {
    let Some((_, date)) = file.dates(name)?.filter(|(spelling, _)| *spelling > fit) else { return Ok(()) };
    let (column, date) = (quoted(name), quoted(date));
    Err(Error::invalid(format!(
        "{}: the column {column} has dates such as {date}, which are not ISO 8601 and would be compared as text. Read \
         them with their template, as in to_date({column}, 'DD/MM/YYYY'), or write {column}::text to compare the text",
        file.file.read().name()
    )))
}

#[test]
fn dates_are_told_from_other_text() {
    let cases: [(_, &[&str]); 4] = [
        (Some(Spelling::Iso), &["2024-01-15", "2024-01-15 10:00 UTC"]),
        (Some(Spelling::Sortable), &["2024/01/15", "2024.01.15 10:00"]),
        (
            Some(Spelling::Unsortable),
            &["15/01/2024", "1/15/24 9:30 AM", "15.01.2024", "2024-1-5", "5-Jan-24", "May 5, 2024"],
        ),
        (None, &["1.2.10", "10.0.0.1", "13/13/2024", "555-12-2024", "1 2 2024 x", "é é é", "May", ""]),
    ];
    for (expected, texts) in cases {
        texts.iter().for_each(|text| assert_eq!(Spelling::of(text), expected, "{text}"));
    }
}
