//! Compares a value that has no declared type with a quoted date or timestamp, as instants.
//!
//! A value that is no time compares as the text that it is. So the meaning does not depend on what other rows hold.

use keyfold_scalar::{Function, Type, Vector, is_date};
use keyfold_wire::Value;
use sqlparser::tokenizer::Span;

use super::binder::terms_in;
use super::dates::is_iso_time;
use super::error::SqlError;
use super::scope::{Scope, Typed};
use super::typing::{call, converted, internal};
use crate::{Expr, Op};

/// The instant that `literal` names, if `value` is to be compared with it [as one](as_instant).
pub(super) fn instant_beside<S: Scope>(
    scope: &mut S,
    value: &Typed,
    literal: &Typed,
) -> Result<Option<Value<'static>>, S::Error> {
    let is_quoted_beside_field = value.ty == Type::Any && literal.ty == Type::Unknown;
    let Some(text) = literal.expr.as_literal().filter(|text| is_quoted_beside_field && is_iso_time(text))
    else {
        return Ok(None);
    };
    // Among plain dates, text gives the same answer sooner.
    if text.as_str().is_some_and(|text| is_date(text.as_bytes())) && scope.has_plain_dates(&value.expr)? {
        return Ok(None);
    }
    let instant = internal("cast_timestamptz").call(&[Vector::Constant(text.clone())], 1);
    Ok(instant.ok().map(|instant| instant.value(0).into_owned()))
}

fn lenient_cast() -> Function {
    internal("instant_in")
}

/// `value` in the one spelling of an instant, or as it is if it names none.
pub(super) fn as_instant<S: Scope>(scope: &mut S, value: Expr, at: Span) -> Result<Expr, S::Error> {
    /// The value is repeated, so each level of nesting would double the tree.
    const MOST_TERMS: usize = 10_000;
    let terms = terms_in(&value);
    scope.count_terms(terms, at)?;
    if terms > MOST_TERMS {
        let message = "the expression is too large to compare with a quoted time; cast it to timestamptz";
        return Err(SqlError::limit(message, at).into());
    }
    Ok(Expr::Coalesce(vec![Expr::Call(lenient_cast(), vec![value.clone()]), value]))
}

/// Bounds on a column's own text that follow from `test` of its [instant](as_instant). With them a scan can use an
/// index and skip blocks. An offset moves a date by at most a day.
pub(super) fn day_bounds(test: &Expr) -> Vec<Expr> {
    let (subject, least, most) = match test {
        Expr::Compare(subject, op, other) => {
            let instant = other.as_literal();
            let least = instant.filter(|_| matches!(op, Op::Eq | Op::Gt | Op::Ge));
            (subject, least, instant.filter(|_| matches!(op, Op::Eq | Op::Lt | Op::Le)))
        }
        Expr::In(subject, set) if set.values().iter().all(is_iso_time) => {
            (subject, set.values().iter().min(), set.values().iter().max())
        }
        _ => return Vec::new(),
    };
    let Expr::Coalesce(choices) = &**subject else { return Vec::new() };
    let [Expr::Call(cast, read), column @ (Expr::Column(_) | Expr::Field(_))] = &choices[..] else {
        return Vec::new();
    };
    if *cast != lenient_cast() || read[0] != *column {
        return Vec::new();
    }
    let bound = |instant: Option<&Value<'static>>, op, days: i64| {
        let (at, date) = (Span::empty(), instant?.as_str()?.get(..10)?.to_owned());
        let date = converted(Expr::literal(date), [internal("cast_date")], at).ok()?;
        let moved =
            call("+", vec![Typed { expr: date, ty: Type::Date }, Typed::constant(days)], at).ok()?.expr;
        moved.as_literal().is_some().then(|| Expr::Compare(column.clone().into(), op, moved.into()))
    };
    [bound(least, Op::Ge, -1), bound(most, Op::Lt, 2)].into_iter().flatten().collect()
}
