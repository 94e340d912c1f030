//! Rows and events as JSON objects, the same on the command line and over HTTP. None ends in a newline.
//!
//! A value that is a JSON object on one line is embedded as it is, other text is a string, and bytes that are not
//! UTF-8 go in a field whose name ends in `_base64`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use keyfold_table::{Cause, Change, ChangeKind, IndexState, IndexStatus, Row, Scan, ScanCursor, Token};
use keyfold_wire::write_json_string;

use crate::{Definition, Schema, TableInfo};

/// The event that says to forget all.
pub const RESET: &str = r#"{"event":"reset"}"#;

/// What a subscription's keys are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keys {
    /// A table's own: any bytes.
    Bytes,
    /// Those of groups and live queries: JSON arrays, to be embedded as they are.
    Groups,
}

/// `{"key":…,"value":…}`
#[inline]
pub fn row(out: &mut Vec<u8>, key: &[u8], value: &[u8]) {
    bytes_field(out, "{\"key", key);
    value_field(out, ",\"value", value);
    out.push(b'}');
}

/// `{"key":…,"value":…,"cursor":…}`, for a row that `scan` gave.
pub fn row_with_cursor(out: &mut Vec<u8>, key: &[u8], value: &[u8], scan: &Scan) {
    row_at(out, key, value, &scan.cursor_at(key, value));
}

/// The same for a row whose `cursor` is known.
pub fn row_at(out: &mut Vec<u8>, key: &[u8], value: &[u8], cursor: &ScanCursor) {
    row(out, key, value);
    out.pop();
    out.extend_from_slice(format!(r#","cursor":"{cursor}"}}"#).as_bytes());
}

/// `{"key":…,"value":…,"version":…,"timestamp":…}`, with `"deleted":true` in place of a missing value.
/// The timestamp is in milliseconds since 1970.
pub fn row_with_meta(out: &mut Vec<u8>, key: &[u8], row: Row<Option<&[u8]>>) {
    bytes_field(out, "{\"key", key);
    match row.value {
        Some(value) => value_field(out, ",\"value", value),
        None => out.extend_from_slice(b",\"deleted\":true"),
    }
    out.extend_from_slice(
        format!(r#","version":{},"timestamp":{}}}"#, row.version, row.timestamp).as_bytes(),
    );
}

/// An `insert`, `update` or `remove` event.
#[inline]
pub fn change(out: &mut Vec<u8>, change: &Change<'_>, keys: Keys) {
    out.extend_from_slice(match change.kind {
        ChangeKind::Insert => br#"{"event":"insert""#,
        ChangeKind::Update => br#"{"event":"update""#,
        ChangeKind::Remove => br#"{"event":"remove""#,
    });
    match keys {
        Keys::Bytes => bytes_field(out, ",\"key", change.key),
        Keys::Groups => embed(out, ",\"key", change.key),
    }
    for (name, value) in [(",\"old", change.old), (",\"value", change.new)] {
        if let Some(value) = value {
            value_field(out, name, value);
        }
    }
    if let Some(Cause::Expired) = change.cause {
        out.extend_from_slice(br#","cause":"expired""#);
    }
    out.push(b'}');
}

/// A `ready` event.
pub fn ready(out: &mut Vec<u8>, token: &Token) {
    position_event(out, "ready", token);
}

/// A `commit` event.
pub fn commit(out: &mut Vec<u8>, token: &Token) {
    position_event(out, "commit", token);
}

fn position_event(out: &mut Vec<u8>, event: &str, token: &Token) {
    let errors = if token.errors() > 0 { format!(r#","errors":{}"#, token.errors()) } else { String::new() };
    out.extend_from_slice(format!(r#"{{"event":"{event}","position":"{token}"{errors}}}"#).as_bytes());
}

/// `{"table":…,"rows":…,"bytes":…,"position":…}`, with `ttl_ms`, `keep_history_ms`, `columns`, `key` and `indexes`
/// if it has them. `definition_error` takes the place of the last three if they are not known.
pub fn table_info(out: &mut Vec<u8>, name: &str, info: &TableInfo) {
    let (rows, bytes, position) = (info.rows, serde_json::Value::from(info.bytes), &info.position);
    bytes_field(out, "{\"table", name.as_bytes());
    out.extend_from_slice(format!(r#","rows":{rows},"bytes":{bytes},"position":"{position}""#).as_bytes());
    for (name, span) in [("ttl", info.settings.ttl), ("keep_history", info.settings.keep_history)] {
        span.inspect(|span| {
            out.extend_from_slice(format!(r#","{name}_ms":{}"#, span.as_millis()).as_bytes())
        });
    }
    let Definition { schema, indexes } = &info.definition.clone().unwrap_or_default();
    if let Err(error) = &info.definition {
        bytes_field(out, ",\"definition_error", error.to_string().as_bytes());
    }
    let lists: [(_, Vec<String>); 3] = [
        ("columns", schema.iter().flat_map(Schema::columns).map(ToString::to_string).collect()),
        ("key", schema.iter().flat_map(Schema::key).map(String::from).collect()),
        ("indexes", indexes.iter().map(ToString::to_string).collect()),
    ];
    for (name, items) in lists.into_iter().filter(|(_, items)| !items.is_empty()) {
        out.extend_from_slice(format!(r#","{name}":{}"#, serde_json::Value::from(items)).as_bytes());
    }
    out.push(b'}');
}

/// `{"index":…,"fields":[…],"state":…,"bytes":…}`, with `error` if it could not be built.
pub fn index_status(out: &mut Vec<u8>, IndexStatus { definition, state, bytes }: &IndexStatus) {
    let fields = serde_json::Value::from(definition.fields());
    let word = match state {
        IndexState::Ready => "ready",
        IndexState::Failed(_) => "failed",
        _ => "building",
    };
    bytes_field(out, "{\"index", definition.name().as_bytes());
    out.extend_from_slice(format!(r#","fields":{fields},"state":"{word}","bytes":{bytes}"#).as_bytes());
    if let IndexState::Failed(cause) = state {
        bytes_field(out, ",\"error", cause.to_string().as_bytes());
    }
    out.push(b'}');
}

/// Appends `{"error":…}`, with a first field that says what failed if there is one.
pub fn error(out: &mut Vec<u8>, subject: Option<(&str, &str)>, error: &keyfold_table::Error) {
    let message = error.to_string();
    for (index, (name, text)) in subject.into_iter().chain([("error", &*message)]).enumerate() {
        out.push(if index == 0 { b'{' } else { b',' });
        write_json_string(out, name.as_bytes());
        out.push(b':');
        write_json_string(out, text.as_bytes());
    }
    out.push(b'}');
}

/// Whether `value` can stand in a line of JSON as it is, and be read back to the same bytes.
#[inline]
pub fn is_embeddable(value: &[u8]) -> bool {
    matches!(value, [b'{', .., b'}'])
        && memchr::memchr2(b'\n', b'\r', value).is_none()
        && keyfold_rows::is_object(value)
}

// In these, `opening` is all that comes before the name's closing quote.

#[inline]
fn value_field(out: &mut Vec<u8>, opening: &str, value: &[u8]) {
    if is_embeddable(value) { embed(out, opening, value) } else { bytes_field(out, opening, value) }
}

#[inline]
fn embed(out: &mut Vec<u8>, opening: &str, json: &[u8]) {
    out.extend_from_slice(opening.as_bytes());
    out.extend_from_slice(b"\":");
    out.extend_from_slice(json);
}

#[inline]
fn bytes_field(out: &mut Vec<u8>, opening: &str, bytes: &[u8]) {
    out.extend_from_slice(opening.as_bytes());
    if bytes.is_ascii() || str::from_utf8(bytes).is_ok() {
        out.extend_from_slice(b"\":");
        write_json_string(out, bytes);
    } else {
        out.extend_from_slice(b"_base64\":");
        write_json_string(out, STANDARD.encode(bytes).as_bytes());
    }
}
