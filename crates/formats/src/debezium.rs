//! Debezium's change events, as Kafka Connect's JSON converter writes them, with or without schemas.
//!
//! ```
//! use keyfold_formats::debezium::change;
//! use keyfold_rows::Mapped;
//!
//! let event = br#"{"op":"c","before":null,"after":{"id":7,"status":"open"}}"#;
//! let row = Mapped::Row { key: b"7".into(), value: br#"{"id":7,"status":"open"}"#.into() };
//! assert_eq!(change(br#"{"id":7}"#, Some(event)), Ok(row));
//! ```

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use keyfold_rows::parse::{Scanner, raw_field};
use keyfold_rows::{Mapped, Raw, members};
use keyfold_wire::write_json_string;
use memchr::memmem;

use crate::key;

const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
const VARIABLE_DECIMAL: &str = "io.debezium.data.VariableScaleDecimal";
/// Stands for a large value that an update left alone and the database did not log; and the same in base64.
const PLACEHOLDERS: [&str; 2] =
    [r#""__debezium_unavailable_value""#, r#""X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==""#];
/// About 10,000 digits. Conversion takes quadratic time.
const MAX_DECIMAL_BYTES: usize = 4096;

/// Why a record cannot be read as a change.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum EventError {
    #[error("its {0} is not JSON; the connector must use Kafka Connect's JSON converter")]
    NotJson(&'static str),
    #[error("it has no key; give the source table a primary key, or set message.key.columns")]
    NoKey,
    #[error("its value has no \"op\", so it is no Debezium change event")]
    NoOperation,
    #[error("its \"op\" is {0}, which is none of c, r, u, d and m")]
    UnknownOperation(String),
    #[error(
        "the source table was truncated, which a compacted topic cannot express; take a new snapshot into a new topic"
    )]
    Truncate,
    #[error("its \"after\" is not an object")]
    NoRow,
    #[error("a decimal is malformed, or longer than the limit of {MAX_DECIMAL_BYTES} bytes")]
    BadDecimal,
    #[error(
        "the database left out the value of {0:?}; on PostgreSQL, set REPLICA IDENTITY FULL on the table"
    )]
    Unavailable(String),
}

/// What the record with this key and value does to its table. It depends on nothing else.
///
/// A row's key is the key's fields, joined as an import joins them. Its value is the event's `after`, with its
/// decimals as numbers.
pub fn change(key: &[u8], value: Option<&[u8]>) -> Result<Mapped, EventError> {
    let event = value.map(|value| unwrap(value).ok_or(EventError::NotJson("value"))).transpose()?;
    let Some((schema, event)) = event.filter(|(_, event)| !event.is_null()) else {
        return Ok(Mapped::Delete { key: row_key(key)? });
    };
    let operation = member(event, "op").ok_or(EventError::NoOperation)?;
    match operation.text().as_deref() {
        Some("c" | "r" | "u") => {
            let value = row(event, schema.and_then(|schema| field_schema(schema, "after")))?;
            Ok(Mapped::Row { key: row_key(key)?, value })
        }
        Some("d") => Ok(Mapped::Delete { key: row_key(key)? }),
        Some("m") => Ok(Mapped::Skip),
        Some("t") => Err(EventError::Truncate),
        _ => Err(EventError::UnknownOperation(operation.value().to_string().chars().take(20).collect())),
    }
}

fn member<'a>(object: Raw<'a>, name: &str) -> Option<Raw<'a>> {
    raw_field(object.as_bytes(), name)
}

/// The schema, if there is one and it has decimals, and the payload.
fn unwrap(json: &[u8]) -> Option<(Option<Raw<'_>>, Raw<'_>)> {
    if let Some([(first, left), (second, right)]) = members(json).as_deref() {
        let (schema, payload) = match (&**first, &**second) {
            ("schema", "payload") => (*left, *right),
            ("payload", "schema") => (*right, *left),
            _ => return Some((None, Raw::from_valid(json.trim_ascii()))),
        };
        if matches!(schema.as_bytes(), [b'{' | b'n', ..]) {
            return Some((memmem::find(schema.as_bytes(), b"Decimal").map(|_| schema), payload));
        }
    }
    Some((None, Raw::parse(json)?))
}

fn row_key(key: &[u8]) -> Result<Vec<u8>, EventError> {
    let (schema, payload) =
        unwrap(key).ok_or(if key.is_empty() { EventError::NoKey } else { EventError::NotJson("key") })?;
    let mut decoded = Vec::new();
    write_decoded(&mut decoded, payload, schema)?;
    let parts = members(&decoded)
        .map_or(vec![Raw::from_valid(&decoded)], |fields| fields.into_iter().map(|(_, raw)| raw).collect());
    if parts.iter().all(|part| part.is_null()) {
        return Err(EventError::NoKey);
    }
    let mut key = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        let text = part.text();
        let bytes = text.as_deref().map_or(if part.is_null() { b"" } else { part.as_bytes() }, str::as_bytes);
        key::push_part(&mut key, bytes, index, parts.len());
    }
    Ok(key)
}

fn row(event: Raw<'_>, schema: Option<Raw<'_>>) -> Result<Vec<u8>, EventError> {
    let after = member(event, "after").ok_or(EventError::NoRow)?;
    // MongoDB's connector puts the document in a string.
    let document = after.text();
    let after = document.as_deref().map_or(after.as_bytes(), |text| text.trim().as_bytes());
    let fields = members(after).ok_or(EventError::NoRow)?;
    let is_placeholder =
        |raw: Raw<'_>| PLACEHOLDERS.iter().any(|placeholder| placeholder.as_bytes() == raw.as_bytes());
    if let Some((name, _)) = fields.iter().find(|(_, raw)| is_placeholder(*raw)) {
        return Err(EventError::Unavailable(name.to_string()));
    }
    let mut row = Vec::with_capacity(after.len());
    write_decoded(&mut row, Raw::from_valid(after), schema)?;
    Ok(row)
}

/// The name and schema of each field of a struct.
fn field_schemas(schema: Raw<'_>) -> Vec<(Cow<'_, str>, Raw<'_>)> {
    let fields = member(schema, "fields").map_or(Vec::new(), elements);
    fields.into_iter().filter_map(|field| Some((member(field, "field")?.text()?, field))).collect()
}

fn field_schema<'a>(schema: Raw<'a>, name: &str) -> Option<Raw<'a>> {
    field_schemas(schema).into_iter().find_map(|(field, schema)| (field == name).then_some(schema))
}

fn elements(array: Raw<'_>) -> Vec<Raw<'_>> {
    let mut scanner = Scanner::new(array.as_bytes());
    let element = || {
        scanner.skip_space();
        (scanner.eat(b'[') || scanner.eat(b',')).then(|| scanner.skip_space())?;
        scanner.value(0).ok()
    };
    std::iter::from_fn(element).collect()
}

/// Appends `value` compactly, with each decimal that `schema` declares as a number.
fn write_decoded(out: &mut Vec<u8>, value: Raw<'_>, schema: Option<Raw<'_>>) -> Result<(), EventError> {
    let Some(schema) = schema.filter(|schema| memmem::find(schema.as_bytes(), b"Decimal").is_some()) else {
        value.write_compact(out);
        return Ok(());
    };
    match (member(schema, "name").and_then(Raw::text).as_deref(), value.as_bytes()) {
        (Some(DECIMAL), [b'"', ..]) => {
            write_decimal(out, Some(value), member(schema, "parameters.scale"))
                .ok_or(EventError::BadDecimal)?;
        }
        (Some(VARIABLE_DECIMAL), [b'{', ..]) => {
            write_decimal(out, member(value, "value"), member(value, "scale"))
                .ok_or(EventError::BadDecimal)?;
        }
        (_, [b'[', ..]) => {
            let items = member(schema, "items");
            out.push(b'[');
            for (index, element) in elements(value).into_iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write_decoded(out, element, items)?;
            }
            out.push(b']');
        }
        (_, [b'{', ..]) => {
            let schemas: std::collections::HashMap<_, _> = field_schemas(schema).into_iter().collect();
            let of_map_values = member(schema, "values");
            out.push(b'{');
            for (index, (name, raw)) in members(value.as_bytes()).unwrap_or_default().into_iter().enumerate()
            {
                out.extend((index > 0).then_some(b','));
                write_json_string(out, name.as_bytes());
                out.push(b':');
                write_decoded(out, raw, schemas.get(&name).copied().or(of_map_values))?;
            }
            out.push(b'}');
        }
        _ => value.write_compact(out),
    }
    Ok(())
}

/// Appends `unscaled / 10^scale`, where `unscaled` is big-endian two's complement in base64.
fn write_decimal(out: &mut Vec<u8>, unscaled: Option<Raw<'_>>, scale: Option<Raw<'_>>) -> Option<()> {
    const LIMB: u64 = 1_000_000_000_000_000;
    let scale: i32 = str::from_utf8(scale?.as_bytes()).ok()?.trim_matches('"').parse().ok()?;
    let bytes =
        BASE64_STANDARD.decode(&*unscaled?.text()?).ok().filter(|bytes| bytes.len() <= MAX_DECIMAL_BYTES)?;
    let negative = *bytes.first()? >= 0x80;
    // The magnitude of a negative number is its inverse plus one.
    let mut limbs = vec![0];
    let steps =
        bytes.iter().map(|&byte| (256, if negative { !byte } else { byte })).chain([(1, negative.into())]);
    for (factor, addend) in steps {
        let mut carry = u64::from(addend);
        for limb in &mut limbs {
            let sum = *limb * factor + carry;
            (*limb, carry) = (sum % LIMB, sum / LIMB);
        }
        limbs.extend((carry > 0).then_some(carry));
    }
    let padded: String = limbs.iter().rev().map(|limb| format!("{limb:015}")).collect();
    let (sign, digits) = (if negative { "-" } else { "" }, padded.trim_start_matches('0'));
    let text = match usize::try_from(scale) {
        Ok(0) => format!("{sign}{digits:0>1}"),
        Ok(scale @ ..=1000) => {
            let digits = format!("{digits:0>width$}", width = scale + 1);
            let (whole, fraction) = digits.split_at(digits.len() - scale);
            format!("{sign}{whole}.{fraction}")
        }
        _ => format!("{sign}{digits:0>1}e{}", -i64::from(scale)),
    };
    out.extend_from_slice(text.as_bytes());
    Some(())
}
