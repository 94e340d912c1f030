//! Decides what a condition means when it reads both as `FIELD OP VALUE` and as SQL, as `city = 'Oslo'` and `a + b > 3` do.
//!
//! It is the short form unless the table shows that to be a mistake, and the SQL to be none.

use std::time::SystemTime;

use super::known_rows::{self, KnownRows, NoRows};
use super::scope::{Refusal, TableScope};
use super::{Comparison, Filter, FilterError};
use crate::expr::{Expr, Op, SqlCondition};
use crate::lints::syntax::is_word;
use crate::{DeclaredFields, Lints};

/// False if it is the short form whatever the rows hold: a plain name, and then JSON, a date, NULL or a word to be equal to.
pub(super) fn may_be_sql(short: &Comparison) -> bool {
    let is_plain = |text: &str| {
        if text.starts_with(|first: char| first.is_ascii_digit()) {
            !text.contains([' ', '*', '(']) && !text.contains("::")
        } else if text.eq_ignore_ascii_case("null") {
            true
        } else {
            short.op().is_equality()
                && text.chars().all(|character| is_word(character) || ".-".contains(character))
        }
    };
    has_odd_name(short) || !short.as_test().bare_text().is_none_or(is_plain)
}

fn has_odd_name(short: &Comparison) -> bool {
    let (name, is_quoted) = (short.field(), short.as_test().has_unchecked_field());
    let is_hidden = ["_key", "_value"].iter().any(|hidden| name.eq_ignore_ascii_case(hidden));
    !is_quoted && (is_hidden || !name.chars().all(|character| is_word(character) || character == '.'))
}

/// Whether it would be SQL even in a table with no rows to tell by.
pub(super) fn looks_like_sql(short: &Comparison) -> bool {
    let is_joined = |text: &str| {
        let mut words = text.split(|character| !is_word(character));
        text.starts_with(|first: char| first.is_ascii_digit() || first == '-')
            && words.any(|word| word.eq_ignore_ascii_case("and") || word.eq_ignore_ascii_case("or"))
    };
    let has_sql_name = short.field().contains([' ', '(', '*', '+'])
        || short.field().contains("::")
        || short.field().starts_with('_');
    (has_odd_name(short) && has_sql_name)
        || short.as_test().bare_text().is_some_and(|text| is_joined(text) || text.ends_with('\''))
}

/// The condition, or the mistake that it is either way.
pub(super) fn choose<R: KnownRows>(
    condition: &SqlCondition,
    short: &Comparison,
    declared: &DeclaredFields,
    rows: &R,
    as_sql: impl FnOnce() -> Result<Expr, Refusal<R::Error>>,
) -> Result<Result<Expr, FilterError>, R::Error> {
    let filter = Filter::from(short.clone());
    filter.fields().iter().try_for_each(|name| rows.prepare(name))?;
    let bound = filter.bind(declared).map(|bound| bound.written().clone());
    let mut lints = Lints::new(&filter, []).and_then(|mut lints| lints.declare(declared).map(|()| lints));
    if let Ok(lints) = &mut lints {
        lints.respell(|name| rows.spelling(name));
        show(lints, rows, Lints::SAMPLE_ROWS)?;
        lints.end_sample();
    }
    let is_suspect = bound.is_err() || lints.as_ref().map_or(true, Lints::wants_rows);
    let mut sql_error = None;
    if is_suspect || looks_like_sql(short) || lacks_odd_name(short, declared, rows)? {
        match as_sql() {
            Ok(expr) if !is_borne_out(short, rows)? => return Ok(Ok(expr)),
            Ok(_) => {}
            Err(Refusal::Sql(error)) => sql_error = Some(FilterError::sql(&error, &condition.text)),
            Err(Refusal::Rows(error)) => return Err(error),
        }
    }
    if let Ok(lints) = &mut lints {
        show(lints, rows, u64::MAX)?;
    }
    let sql_error = sql_error.filter(|_| looks_like_sql(short));
    Ok(match (lints.and_then(Lints::finish).and(bound), sql_error) {
        (Err(_), Some(error)) => Err(error),
        // `length(cty) > 3` has a misspelt column, and is no test of a field that is yet to be written.
        (Ok(_), Some(error))
            if is_sql_but_for_columns(condition) && lacks_odd_name(short, declared, rows)? =>
        {
            Err(error)
        }
        (outcome, _) => outcome,
    })
}

fn is_sql_but_for_columns(condition: &SqlCondition) -> bool {
    TableScope::new(condition, &DeclaredFields::default(), &NoRows, Some(SystemTime::now())).bind().is_ok()
}

fn show<R: KnownRows>(lints: &mut Lints<'_>, rows: &R, mut most: u64) -> Result<(), R::Error> {
    if !lints.wants_rows() {
        return Ok(());
    }
    rows.show(&Filter::all(), &mut |row| {
        lints.see(row);
        most -= 1;
        most > 0 && lints.wants_rows()
    })
}

fn lacks_odd_name<R: KnownRows>(
    short: &Comparison,
    declared: &DeclaredFields,
    rows: &R,
) -> Result<bool, R::Error> {
    let may_lack = has_odd_name(short) && !declared.has(short.field());
    Ok(may_lack
        && known_rows::any(rows, Expr::TRUE)?
        && !known_rows::has_value(rows, rows.spelling(short.field()))?)
}

/// Whether a row has that very name, if it is odd, or else that very text.
fn is_borne_out<R: KnownRows>(short: &Comparison, rows: &R) -> Result<bool, R::Error> {
    let name = rows.spelling(short.field());
    if has_odd_name(short) {
        return known_rows::has_value(rows, name);
    }
    let (field, text) = (Expr::field(name), Expr::literal(short.value().clone()));
    known_rows::any(rows, Expr::Compare(field.into(), Op::Eq, text.into()))
}
