//! Refuses a query that would compare a file's dates as text, where that is not the order of time.
//!
//! To SQL `15/01/2024` is text, so `day > '2024-01-01'` and `max(day)` would answer wrongly and in silence.

use keyfold_formats::{DataFile, quoted};
use keyfold_group::{Aggregator, Function};
use keyfold_rows::parse::is_date;
use keyfold_rows::{Expr, Op, Value, field};
use keyfold_table::{Error, Result};

use super::file::file_error;
use super::file_order::{file_column, input_at, is_place};
use super::{FileSource, SourceKind};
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

/// `None` unless the first values of the field `name` are all dates.
pub(super) fn sample_dates(file: &DataFile, name: &str) -> Result<Option<Dates>> {
    let (mut worst, mut records) = (None::<Dates>, 0);
    // `None` ends the reading early.
    let read = file.each_record(&[], |record| {
        let value = field(record.value, name);
        match value.as_str().and_then(|text| Some((Spelling::of(text)?, text))) {
            Some((spelling, _)) if worst.as_ref().is_some_and(|(known, _)| *known >= spelling) => {}
            Some((spelling, text)) => worst = Some((spelling, text.into())),
            None if value.is_null() => {}
            None if value.as_str().is_some_and(|text| keyfold_formats::is_missing_cell(text.as_bytes())) => {}
            None => (worst, records) = (None, SAMPLE_RECORDS),
        }
        records += 1;
        if records < SAMPLE_RECORDS { Ok(()) } else { Err(None) }
    });
    read.err().flatten().map_or(Ok(worst), |error| Err(file_error(error)))
}

/// Checks what the top operator of `plan` compares.
pub(crate) fn check(plan: &Plan) -> Result<()> {
    let check_column = |place: usize, fit: Spelling| {
        let column = input_at(plan, place).and_then(|(input, place)| file_column(input, place));
        match column.and_then(|(file, column)| Some((file, column.as_field()?))) {
            // The advice is SQL, which a group takes only in its filter.
            Some((file, name)) if file.checked.is_none() => check_field(file, name, fit),
            _ => Ok(()),
        }
    };
    let check_operand = |operand: &Expr, fit: Spelling| match (operand, &plan.node) {
        (Expr::Column(place), _) => check_column(*place, fit),
        (Expr::Field(field), Node::Scan { source, filter, .. })
            if let SourceKind::File(file) = &source.kind =>
        {
            let is_short_form = file.checked.is_some()
                && filter.comparisons().iter().any(|test| test.field() == field.name());
            if is_short_form { Ok(()) } else { check_field(file, field.name(), fit) }
        }
        _ => Ok(()),
    };
    let check_sorted = |place: usize| check_column(place, Spelling::Sortable);
    match &plan.node {
        Node::Scan { source, filter, .. } if source.is_file() => each_compared(filter.expr(), check_operand),
        Node::Select { condition, values } => {
            values.iter().chain([condition]).try_for_each(|value| each_compared(value, check_operand))
        }
        Node::Join(join) => each_compared(&join.residual, check_operand),
        Node::Aggregate { aggregators, .. } => {
            aggregators.iter().try_for_each(|aggregator| match aggregator {
                Aggregator::Of(Function::Min | Function::Max, place) => check_sorted(*place),
                _ => Ok(()),
            })
        }
        Node::Rank { terms, .. } => terms.iter().try_for_each(|term| check_sorted(term.column)),
        Node::Order { terms, offset, limit, .. } => {
            // The planner breaks ties by a key or else by ascending terms, for which any order will do.
            let ends_in_key = terms.last().is_some_and(|last| is_place(&plan.inputs[0], last));
            let is_whole = *offset == 0 && limit.is_none();
            let terms = terms.iter().enumerate();
            let mut asked =
                terms.filter(|(at, term)| ends_in_key || term.descending || (is_whole && *at == 0));
            asked.try_for_each(|(_, term)| check_sorted(term.column))
        }
        _ => Ok(()),
    }
}

/// Shows `visit` each operand in `expr` that is compared as a date would be, with the last spelling that is fit for that.
fn each_compared(expr: &Expr, visit: impl Fn(&Expr, Spelling) -> Result<()>) -> Result<()> {
    let is_iso = |value: &Value<'_>| value.as_str().is_some_and(starts_with_iso_date);
    let mut unvisited = vec![expr];
    while let Some(expr) = unvisited.pop() {
        match expr {
            Expr::In(subject, set) if set.values().iter().any(is_iso) => visit(subject, Spelling::Iso)?,
            Expr::Compare(left, _, right) if right.as_literal().is_some_and(is_iso) => {
                visit(left, Spelling::Iso)?
            }
            Expr::Compare(left, op, right) if !matches!(op, Op::Eq | Op::Ne) => {
                [left, right].into_iter().try_for_each(|side| visit(side, Spelling::Sortable))?;
            }
            _ => {}
        }
        unvisited.extend(expr.operands());
    }
    Ok(())
}

fn check_field(file: &FileSource, name: &str, fit: Spelling) -> Result<()> {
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
