//! Brings the two sides of a comparison, or the branches of a choice, to one form.

use keyfold_scalar::{Function, Kinds, Type, Vector};
use keyfold_wire::Value;
use sqlparser::tokenizer::Span;

use super::error::SqlError;
use super::instants::{as_instant, instant_beside};
use super::scope::{Scope, Typed};
use super::typing::{coerce, converted, folded, internal};
use crate::{Expr, Op};

/// The conversions that one side needs, in order.
pub(super) type Steps = Vec<Function>;

/// Converts two sides of a comparison, so that [`Expr::Compare`] and a join may compare their values as they are.
pub fn comparable<S: Scope>(scope: &mut S, sides: [Typed; 2], at: Span) -> Result<[Expr; 2], S::Error> {
    let [left, right] = sides;
    let right = right.beside(&left, scope)?;
    let left = left.beside(&right, scope)?;
    let [left_steps, right_steps] = conversions(scope, &left, &right, at)?;
    if let Some(instant) = instant_beside(scope, &left, &right)? {
        return Ok([as_instant(scope, left.expr, at)?, Expr::literal(instant)]);
    } else if let Some(instant) = instant_beside(scope, &right, &left)? {
        return Ok([Expr::literal(instant), as_instant(scope, right.expr, at)?]);
    }
    Ok([converted(left.expr, left_steps, at)?, converted(right.expr, right_steps, at)?])
}

/// Converts the branches of a CASE, a UNION or VALUES to one type. If all are unknown, that is text.
pub fn unify<S: Scope>(
    scope: &mut S,
    mut branches: Vec<Typed>,
    at: Span,
) -> Result<(Vec<Expr>, Type), S::Error> {
    use Type::*;
    if branches.iter().any(|branch| branch.parameter_text().is_some()) {
        let others = branches.iter().filter(|branch| branch.parameter_text().is_none());
        let others = others.filter(|branch| branch.expr.as_literal() != Some(&Value::Null));
        if let Some(other) = others.min_by_key(|branch| branch.ty == Unknown).cloned() {
            branches = branches.into_iter().map(|it| it.beside(&other, scope)).collect::<Result<_, _>>()?;
        }
    }
    // Each type can stand for some of those after it.
    let widest_first = [Interval, TimestampTz, Timestamp, Date, Json, Any, Boolean, Number, Text];
    let ty =
        widest_first.into_iter().find(|&ty| branches.iter().any(|branch| branch.ty == ty)).unwrap_or(Text);
    if ty == Any {
        read_literals_beside_fields(scope, &mut branches, at)?;
    }
    let convert = |branch: Typed| match branch.ty {
        Any | Boolean | Number | Text if ty.is_dynamic() => Ok(branch.expr),
        from if Function::coercion(from, ty).is_some() => coerce(branch, ty, at),
        from => Err(SqlError::invalid(format!("the types {ty} and {from} cannot be matched"), at)),
    };
    let exprs = branches.into_iter().map(convert).collect::<Result<_, _>>()?;
    Ok((exprs, ty))
}

/// Makes a number of the literal in `coalesce(qty, '0')`. Literals stay text unless all fit a kind of the fields.
fn read_literals_beside_fields<S: Scope>(
    scope: &mut S,
    branches: &mut [Typed],
    at: Span,
) -> Result<(), S::Error> {
    let is_quoted =
        |branch: &Typed| branch.ty == Type::Unknown && branch.expr.as_literal() != Some(&Value::Null);
    let all_read_as = |kinds| {
        branches.iter().filter(|branch| is_quoted(branch)).all(|quoted| reading_as(quoted, kinds).is_some())
    };
    if !branches.iter().any(is_quoted) || !all_read_as(Kinds::BOOLEAN | Kinds::NUMBER | Kinds::JSON) {
        return Ok(());
    }
    let mut kinds = Kinds::NONE;
    for branch in branches.iter().filter(|branch| matches!(branch.ty, Type::Any | Type::Text)) {
        match scope.kinds(&branch.expr, Kinds::TEXT)? {
            Some(more) if !more.intersects(Kinds::TEXT) => kinds = kinds | more,
            _ => return Ok(()),
        }
    }
    if all_read_as(kinds) {
        for quoted in branches.iter_mut().filter(|branch| is_quoted(branch)) {
            *quoted =
                Typed { expr: converted(quoted.expr.clone(), reading_as(quoted, kinds), at)?, ty: Type::Any };
        }
    }
    Ok(())
}

/// Compares sides that are [comparable], with any constant on the right.
pub(super) fn compare([left, right]: [Expr; 2], op: Op) -> Expr {
    if left.as_literal().is_none() || right.as_literal().is_some() {
        return folded(Expr::Compare(left.into(), op, right.into()));
    }
    Expr::Compare(right.into(), op.flipped(), left.into())
}

/// What makes two sides comparable. Where it can, it leaves a column as it is, so that a scan can test it.
pub(super) fn conversions<S: Scope>(
    scope: &mut S,
    left: &Typed,
    right: &Typed,
    at: Span,
) -> Result<[Steps; 2], S::Error> {
    use Type::*;
    let order = [Date, Timestamp, TimestampTz, Interval, Any, Json, Boolean, Number, Text, Unknown];
    let rank = |side: &Typed| order.iter().position(|&ty| ty == side.ty);
    let is_swapped = rank(right) < rank(left);
    let (first, second) = if is_swapped { (right, left) } else { (left, right) };
    let mismatch = || SqlError::invalid(format!("{} cannot be compared with {}", left.ty, right.ty), at);
    let coercion = |from, to| Function::coercion(from, to).map(Vec::from_iter).ok_or_else(mismatch);
    if second.ty == Any && first.ty != Any {
        require_kind(scope, second, Kinds::TEXT, first.ty, at)?;
    }
    let is_null = |side: &Typed| side.ty == Unknown && side.expr.as_literal().is_some_and(Value::is_null);
    let mut steps = match (first.ty, second.ty) {
        _ if is_null(second) => Default::default(),
        (Interval, other) => [vec![], coercion(other, Interval)?].map(|mut steps| {
            steps.push(internal("interval_length"));
            steps
        }),
        (Date, Timestamp | TimestampTz) if first.expr.as_literal().is_some() => {
            [coercion(Date, second.ty)?, vec![]]
        }
        (Date, Timestamp | TimestampTz | Any | Json | Text) => [vec![], vec![internal("beside_date")]],
        (Timestamp, TimestampTz) if first.expr.as_literal().is_none() => {
            [vec![], vec![internal("cast_timestamp")]]
        }
        (Timestamp, TimestampTz) => [coercion(Timestamp, TimestampTz)?, vec![]],
        (Timestamp | TimestampTz, Any | Json | Text) => {
            [coercion(first.ty, TimestampTz)?, vec![internal("beside_timestamptz")]]
        }
        (Any, Any) => {
            require_shared_kind(scope, left, right, at)?;
            Default::default()
        }
        (Any, Boolean | Number | Text) => {
            let kind = [(Boolean, Kinds::BOOLEAN), (Number, Kinds::NUMBER)]
                .into_iter()
                .find(|(ty, _)| *ty == second.ty);
            require_kind(scope, first, kind.map_or(Kinds::TEXT, |(_, kind)| kind), second.ty, at)?;
            Default::default()
        }
        (Any, Unknown) => [vec![], literal_beside_field(scope, first, second, at)?],
        // What is no JSON stays text, so that `doc -> 'name' = 'Ann'` needs no second pair of quotes.
        (Json, Unknown) => [vec![], Vec::from_iter(reading(second, "cast_json").map(|(step, _)| step))],
        (Any | Json, _) => Default::default(),
        (ty, other) => [vec![], coercion(other, ty)?],
    };
    if is_swapped {
        steps.reverse();
    }
    Ok(steps)
}

/// The cast `name` and the kind that it makes of `literal`, if it succeeds.
fn reading(literal: &Typed, name: &str) -> Option<(Function, Kinds)> {
    let cast = internal(name);
    let result = cast.call(&[Vector::Constant(literal.expr.as_literal()?.clone())], 1).ok()?;
    Some((cast, Kinds::of(&result.value(0))))
}

/// The cast that makes one of `kinds` of `literal`, if there is one.
pub(super) fn reading_as(literal: &Typed, kinds: Kinds) -> Option<Function> {
    let mut readings =
        ["cast_numeric", "cast_boolean", "cast_json"].into_iter().filter_map(|name| reading(literal, name));
    readings.find(|(_, kind)| kinds.intersects(*kind)).map(|(step, _)| step)
}

/// A quoted literal is text, unless the field has no text and the literal reads as a kind that it has.
fn literal_beside_field<S: Scope>(
    scope: &mut S,
    field: &Typed,
    literal: &Typed,
    at: Span,
) -> Result<Steps, S::Error> {
    let Some(kinds) = scope.kinds(&field.expr, Kinds::TEXT)?.filter(|kinds| !kinds.intersects(Kinds::TEXT))
    else {
        return Ok(vec![]);
    };
    Ok(vec![reading_as(literal, kinds).ok_or_else(|| never_alike(kinds, "text", at))?])
}

fn require_kind<S: Scope>(
    scope: &mut S,
    field: &Typed,
    wanted: Kinds,
    other: Type,
    at: Span,
) -> Result<(), S::Error> {
    match scope.kinds(&field.expr, wanted)? {
        Some(kinds) if !kinds.intersects(wanted) => Err(never_alike(kinds, &other.to_string(), at).into()),
        _ => Ok(()),
    }
}

/// Asks so that fields which are alike are found to be so in their first rows.
fn require_shared_kind<S: Scope>(
    scope: &mut S,
    left: &Typed,
    right: &Typed,
    at: Span,
) -> Result<(), S::Error> {
    if let Some(some_left) = scope.kinds(&left.expr, Kinds::ALL)?
        && let Some(all_right) =
            scope.kinds(&right.expr, some_left)?.filter(|kinds| !kinds.intersects(some_left))
        && let Some(all_left) =
            scope.kinds(&left.expr, all_right)?.filter(|kinds| !kinds.intersects(all_right))
    {
        return Err(never_alike(all_left, &format!("one that holds only {}", spelled(all_right)), at).into());
    }
    Ok(())
}

fn never_alike(kinds: Kinds, other: &str, at: Span) -> SqlError {
    let message =
        format!("a column that holds only {} cannot be compared with {other}; cast one side", spelled(kinds));
    SqlError::invalid(message, at)
}

fn spelled(kinds: Kinds) -> String {
    let names = [
        (Kinds::BOOLEAN, "booleans"),
        (Kinds::NUMBER, "numbers"),
        (Kinds::TEXT, "text"),
        (Kinds::JSON, "JSON"),
    ];
    Vec::from_iter(names.into_iter().filter(|(kind, _)| kinds.intersects(*kind)).map(|(_, name)| name))
        .join(" and ")
}
