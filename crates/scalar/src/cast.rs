//! Which types convert to which, and the functions that convert them.
//!
//! A function named `as_…` checks an argument whose kind is not known beforehand. One named `cast_…` serves CAST, and
//! has a twin named `try_cast_…`.

use keyfold_wire::Value;

use crate::arguments::{Arguments, Outcome, expected};
use crate::number::parse_number;
use crate::overload::Overloads;
use crate::{Kinds, Type};

/// How much an overload is disfavoured for taking a `from` as a `to`. `None` if it cannot.
pub(crate) fn implicit_cost(from: Type, to: Type) -> Option<usize> {
    use Type::*;
    Some(match (from, to) {
        _ if from == to => 0,
        (Unknown, Text) | (Any, Json) => 1,
        (Unknown, Number) | (Unknown | Boolean | Number | Text | Json, Any) => 2,
        (Date | Timestamp, TimestampTz) => 3,
        (Date, Timestamp) => 4,
        (Unknown, TimestampTz) => 5,
        (Unknown, _) => 6,
        (Any | Json, Number) => 10,
        (Any | Json, Text | Boolean) => 11,
        (Any | Json | Text, TimestampTz) => 12,
        (Any | Json | Text, Date) => 14,
        (Any | Json | Text, Timestamp) => 16,
        (Any | Json, Interval) | (Text, Json) => 17,
        _ => return None,
    })
}

/// The function for a conversion that has a [cost](implicit_cost), if it needs one.
pub(crate) fn implicit_name(from: Type, to: Type) -> Option<&'static str> {
    match (from, to) {
        (Type::Any | Type::Json, Type::Boolean) => Some("as_boolean"),
        (Type::Any | Type::Json, Type::Number) => Some("as_numeric"),
        (Type::Any | Type::Json, Type::Text) => Some("as_text"),
        (Type::Any | Type::Json | Type::Text, Type::Date) => Some("as_date"),
        (Type::Any, Type::Json) | (_, Type::Any) => None,
        _ => explicit_name(from, to)?,
    }
}

/// The function for a cast, if it needs one. `None` if there is no such cast.
pub(crate) fn explicit_name(from: Type, to: Type) -> Option<Option<&'static str>> {
    use Type::*;
    let is_open = matches!(from, Unknown | Any | Text | Json);
    Some(Some(match (from, to) {
        _ if from == to => return Some(None),
        (Unknown | Date | Timestamp | TimestampTz, Text) | (Boolean | Number, Json) => return Some(None),
        (Json, Text) => "json_text",
        (Interval, Text) => "interval_text",
        (_, Text) => "cast_text",
        (_, Boolean) if is_open || from == Number => "cast_boolean",
        (_, Number) if is_open || from == Boolean => "cast_numeric",
        (_, Date) if is_open || from.is_time() => "cast_date",
        (_, Timestamp) if is_open || from.is_time() => "cast_timestamp",
        (_, TimestampTz) if is_open || from.is_time() => "cast_timestamptz",
        (_, Interval) if is_open => "cast_interval",
        (_, Json) if is_open => "cast_json",
        _ => return None,
    }))
}

/// Adds the conversions among booleans, numbers and text, and then the twin of every cast and shift in time.
pub(crate) fn add(all: &mut Overloads) {
    use Type::{Any, Boolean, Number, Text};
    all.add("as_boolean", &[Any], Boolean, |a| match &a.values[0] {
        Value::Bool(truth) => Ok((*truth).into()),
        other => Err(expected("a boolean", other)),
    })
    .keeps(Kinds::BOOLEAN)
    .internal();
    all.add("as_numeric", &[Any], Number, |a| Ok(a.number(0)?.clone().into()))
        .keeps(Kinds::NUMBER)
        .internal();
    all.add("as_text", &[Any], Text, |a| Ok(a.text(0)?.into())).keeps(Kinds::TEXT).internal();
    all.add("cast_boolean", &[Any], Boolean, to_boolean).keeps(Kinds::BOOLEAN);
    all.add("cast_numeric", &[Any], Number, to_number).keeps(Kinds::NUMBER);
    all.add("cast_text", &[Any], Text, |a| {
        Ok(a.values[0].as_str().map_or_else(|| a.values[0].to_string().into(), Value::from))
    })
    .keeps(Kinds::TEXT)
    .infallible();
    all.add("greatest", &[Any], Any, |a| extreme(a, Ord::max)).variadic();
    all.add("least", &[Any], Any, |a| extreme(a, Ord::min)).variadic();

    let casts = all.0.iter_mut().filter(|overload| overload.name.starts_with("cast_"));
    let twins = Vec::from_iter(casts.map(|cast| cast.internal().lenient()));
    all.0.extend(twins);
    let shifts =
        all.0.iter().filter(|overload| matches!(overload.name, "+" | "-") && overload.result.is_time());
    let twins = Vec::from_iter(shifts.map(|shift| shift.lenient().internal().clone()));
    all.0.extend(twins);
}

fn to_boolean(arguments: Arguments<'_>) -> Outcome<Value<'_>> {
    let value = &arguments.values[0];
    let truth = match value {
        Value::Bool(truth) => Some(*truth),
        Value::Number(number) => number.as_i64().map(|integer| integer != 0),
        Value::Text(text) => match &*text.trim_ascii().to_ascii_lowercase() {
            "t" | "tr" | "tru" | "true" | "y" | "ye" | "yes" | "on" | "1" => Some(true),
            "f" | "fa" | "fal" | "fals" | "false" | "n" | "no" | "of" | "off" | "0" => Some(false),
            _ => None,
        },
        _ => None,
    };
    truth.map(Value::from).ok_or_else(|| expected("a boolean", value))
}

fn to_number(arguments: Arguments<'_>) -> Outcome<Value<'_>> {
    match &arguments.values[0] {
        Value::Bool(truth) => Ok(i64::from(*truth).into()),
        Value::Text(text) if let Some(number) = parse_number(text) => Ok(number.into()),
        _ => Ok(arguments.number(0)?.clone().into()),
    }
}

/// The argument that `pick` prefers, of those that are not null.
fn extreme<'v>(
    arguments: Arguments<'v>,
    pick: fn(&'v Value<'v>, &'v Value<'v>) -> &'v Value<'v>,
) -> Outcome<Value<'v>> {
    let mut values = arguments.values.iter().filter(|value| !value.is_null());
    let Some(first) = values.next() else { return Ok(Value::Null) };
    let best = values.try_fold(first, |best, value| match Kinds::of(best) == Kinds::of(value) {
        true => Ok(pick(best, value)),
        false => Err(expected("values of one kind", value)),
    });
    best.map(Value::lend)
}
