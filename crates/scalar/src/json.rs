//! Functions of JSON.

use std::borrow::Cow;
use std::fmt;

use keyfold_wire::{Number, Value, write_json_string};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::Type::{self, Any, Json, Text};
use crate::arguments::{Arguments, Outcome, expected};
use crate::overload::Overloads;

pub(crate) fn add(all: &mut Overloads) {
    all.add("->", &[Json, Any], Json, reach).infallible();
    all.add("->>", &[Json, Any], Text, |a| {
        Ok(match reach(a)? {
            Value::Json(json) => Value::Text(json),
            found @ (Value::Null | Value::Text(_)) => found,
            other => other.to_string().into(),
        })
    })
    .infallible();
    for name in ["json_typeof", "jsonb_typeof"] {
        all.add(name, &[Json], Text, |a| Ok(type_name(&a.values[0]).into())).infallible();
    }
    for name in ["json_array_length", "jsonb_array_length"] {
        all.add(name, &[Json], Type::Number, |a| {
            let elements = elements(&a.values[0]).ok_or_else(|| expected("an array", &a.values[0]))?;
            Ok((elements.len() as i64).into())
        });
    }
    all.add("json_text", &[Json], Text, |a| Ok(a.values[0].to_string().into())).infallible().internal();
    all.add("cast_json", &[Any], Json, |a| match &a.values[0] {
        Value::Text(text) => {
            serde_json::from_str(text).map(value_of).map_err(|_| expected("JSON", &a.values[0]))
        }
        other => Ok(other.lend()),
    });
}

fn type_name(value: &Value<'_>) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::Json(json) if json.starts_with('{') => "object",
        Value::Json(json) if json.starts_with('[') => "array",
        Value::Text(_) | Value::Json(_) => "string",
    }
}

/// The member that text names, or the element at a position, which counts from the end if it is negative.
fn reach(arguments: Arguments<'_>) -> Outcome<Value<'_>> {
    let found = match (&arguments.values[0], &arguments.values[1]) {
        (Value::Json(json), Value::Text(name)) if json.starts_with('{') => {
            serde_json::Deserializer::from_str(json).deserialize_map(Member(name)).ok().flatten()
        }
        (array, Value::Number(position)) => elements(array).and_then(|elements| {
            let position = position.as_i64()?;
            let index = if position < 0 { position + elements.len() as i64 } else { position };
            elements.get(usize::try_from(index).ok()?).copied()
        }),
        _ => None,
    };
    Ok(found.map_or(Value::Null, value_of))
}

fn elements<'v>(value: &'v Value<'_>) -> Option<Vec<&'v RawValue>> {
    if let Value::Json(json) = value { serde_json::from_str(json).ok() } else { None }
}

/// Finds the first member with this name.
struct Member<'n>(&'n str);

impl<'v> Visitor<'v> for Member<'_> {
    type Value = Option<&'v RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'v>>(self, mut members: M) -> Result<Self::Value, M::Error> {
        let mut found = None;
        while let Some((name, value)) = members.next_entry::<&RawValue, &RawValue>()? {
            if found.is_none() && unquoted(name.get()).is_some_and(|name| name == self.0) {
                found = Some(value);
            }
        }
        Ok(found)
    }
}

/// The text of a JSON string, unless it has half a surrogate pair.
fn unquoted(string: &str) -> Option<Cow<'_, str>> {
    let inner = string.strip_prefix('"')?.strip_suffix('"')?;
    if inner.contains('\\') { serde_json::from_str(string).ok().map(Cow::Owned) } else { Some(inner.into()) }
}

fn value_of(raw: &RawValue) -> Value<'_> {
    let json = raw.get();
    let scalar = match json.as_bytes() {
        b"null" => Some(Value::Null),
        b"true" | b"false" => Some((json == "true").into()),
        [b'"', ..] => unquoted(json).map(Value::Text),
        _ => Number::parse(json).map(Value::Number),
    };
    scalar.unwrap_or_else(|| Value::Json(compact(json)))
}

/// Valid `json` as a field's value has it: with no space between tokens, and no escapes that it can do without.
fn compact(json: &str) -> Cow<'_, str> {
    if !json.bytes().any(|byte| byte.is_ascii_whitespace() || byte == b'\\') {
        return json.into();
    }
    let (bytes, mut out, mut at) = (json.as_bytes(), Vec::with_capacity(json.len()), 0);
    while let Some(&byte) = bytes.get(at) {
        let start = at;
        at += 1;
        if byte == b'"' {
            while bytes[at] != b'"' {
                at += 1 + usize::from(bytes[at] == b'\\');
            }
            at += 1;
            match unquoted(&json[start..at]) {
                Some(text) => write_json_string(&mut out, text.as_bytes()),
                None => out.extend_from_slice(&bytes[start..at]),
            }
        } else if !byte.is_ascii_whitespace() {
            out.push(byte);
        }
    }
    String::from_utf8_lossy(&out).into_owned().into()
}
