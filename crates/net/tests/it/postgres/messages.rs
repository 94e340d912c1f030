//! A client's messages as bytes, and the server's as short text.

use bytes::Buf;

pub(super) const SYNC: &[u8] = b"S\0\0\0\x04";
pub(super) const FLUSH: &[u8] = b"H\0\0\0\x04";
pub(super) const COPY_DONE: &[u8] = b"c\0\0\0\x04";
pub(super) const SSL_REQUEST: &[u8] = b"\0\0\0\x08\x04\xd2\x16\x2f";

const TYPES: [(u32, &str); 15] = [
    (16, "bool"),
    (20, "int8"),
    (21, "int2"),
    (23, "int4"),
    (25, "text"),
    (114, "json"),
    (700, "float4"),
    (701, "float8"),
    (1007, "int4[]"),
    (1009, "text[]"),
    (1082, "date"),
    (1114, "timestamp"),
    (1184, "timestamptz"),
    (1186, "interval"),
    (1700, "numeric"),
];

/// `body` after its length, as the first message of a connection is.
pub(super) fn sized(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

pub(super) fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    [vec![kind], sized(body)].concat()
}

pub(super) fn startup() -> Vec<u8> {
    sized(b"\0\x03\0\0user\0ada\0\0")
}

pub(super) fn query(sql: &str) -> Vec<u8> {
    message(b'Q', format!("{sql}\0").as_bytes())
}

pub(super) fn parse(name: &str, sql: &str) -> Vec<u8> {
    parse_typed(name, sql, &[])
}

pub(super) fn parse_typed(name: &str, sql: &str, oids: &[u32]) -> Vec<u8> {
    let mut body = format!("{name}\0{sql}\0").into_bytes();
    body.extend((oids.len() as u16).to_be_bytes());
    body.extend(oids.iter().flat_map(|oid| oid.to_be_bytes()));
    message(b'P', &body)
}

/// Its values and its result are text.
pub(super) fn bind(portal: &str, statement: &str, values: &[&str]) -> Vec<u8> {
    bind_in(0, portal, statement, &Vec::from_iter(values.iter().map(|value| value.as_bytes())))
}

/// Its values and its result are binary.
pub(super) fn bind_binary(statement: &str, values: &[&[u8]]) -> Vec<u8> {
    bind_in(1, "", statement, values)
}

fn bind_in(format: u8, portal: &str, statement: &str, values: &[&[u8]]) -> Vec<u8> {
    let (names, formats) = (format!("{portal}\0{statement}\0"), [0, 1, 0, format]);
    message(b'B', &[names.as_bytes(), &formats, &fields(values), &formats].concat())
}

/// A count, and each value after its length.
pub(super) fn fields(values: &[&[u8]]) -> Vec<u8> {
    let mut bytes = Vec::from((values.len() as u16).to_be_bytes());
    for value in values {
        bytes.extend([&(value.len() as u32).to_be_bytes(), *value].concat());
    }
    bytes
}

/// `target` is `S` for a statement or `P` for a portal.
pub(super) fn describe(target: char, name: &str) -> Vec<u8> {
    message(b'D', format!("{target}{name}\0").as_bytes())
}

pub(super) fn close(target: char, name: &str) -> Vec<u8> {
    message(b'C', format!("{target}{name}\0").as_bytes())
}

pub(super) fn execute(portal: &str, most_rows: u32) -> Vec<u8> {
    message(b'E', &[portal.as_bytes(), b"\0", &most_rows.to_be_bytes()].concat())
}

/// Parse, Bind and Execute, with no names.
pub(super) fn extended(sql: &str, values: &[&str]) -> Vec<u8> {
    [parse("", sql), bind("", "", values), execute("", 0)].concat()
}

pub(super) fn copy_data(data: impl AsRef<[u8]>) -> Vec<u8> {
    message(b'd', data.as_ref())
}

fn take_text(body: &mut &[u8]) -> String {
    let text = body.split_off(..body.iter().position(|&byte| byte == 0).unwrap()).unwrap();
    body.advance(1);
    String::from_utf8(text.into()).unwrap()
}

fn type_name(oid: u32) -> String {
    TYPES.iter().find(|known| known.0 == oid).map_or(oid.to_string(), |known| known.1.into())
}

/// The field `wanted` of an error or a notice.
pub(super) fn field(mut body: &[u8], wanted: u8) -> Option<String> {
    let fields = || Some(body.get_u8()).filter(|&name| name != 0).map(|name| (name, take_text(&mut body)));
    std::iter::from_fn(fields).find(|(name, _)| *name == wanted).map(|(_, text)| text)
}

/// Null is `-`, a long value is its length, and one that is no plain text is in hexadecimal.
fn take_cell(body: &mut &[u8]) -> String {
    let Ok(len) = usize::try_from(body.get_i32()) else { return "-".into() };
    let cell = body.split_off(..len).unwrap();
    match str::from_utf8(cell) {
        _ if len > 1000 => format!("{len} bytes"),
        Ok(text) if cell.iter().all(|&byte| byte >= b'\t') => text.into(),
        _ => cell.iter().fold("0x".into(), |all, byte| format!("{all}{byte:02x}")),
    }
}

/// A message of the server in a few words. It panics unless the body is whole.
pub(super) fn spell(kind: u8, mut body: &[u8]) -> String {
    let body = &mut body;
    let list = |body: &mut &[u8], item: fn(&mut &[u8]) -> String, mark| {
        Vec::from_iter((0..body.get_u16()).map(|_| item(body))).join(mark)
    };
    let column = |body: &mut &[u8]| {
        let name = take_text(body);
        format!("{name} {}", type_name((&body.split_off(..18).unwrap()[6..]).get_u32()))
    };
    let words = match kind {
        b'1' => "parsed".into(),
        b'2' => "bound".into(),
        b'3' => "closed".into(),
        b'n' => "no data".into(),
        b's' => "suspended".into(),
        b'I' => "empty".into(),
        b'c' => "copied".into(),
        b'C' => take_text(body),
        b'S' => format!("{}={}", take_text(body), take_text(body)),
        b'T' => format!("({})", list(body, column, ", ")),
        b't' => format!("takes({})", list(body, |body| type_name(body.get_u32()), ", ")),
        b'D' => list(body, take_cell, "|"),
        b'R' => if body.get_u32() == 0 { "admitted" } else { "password?" }.into(),
        b'Z' => ["idle", "open", "failed"][b"ITE".iter().position(|it| body[0] == *it).unwrap()].into(),
        b'G' => "copy in".into(),
        b'H' => "copy out".into(),
        b'K' => "key".into(),
        b'v' => "older version".into(),
        b'd' => body.escape_ascii().to_string(),
        b'E' => format!("{} {}", field(body, b'S').unwrap(), field(body, b'C').unwrap()),
        b'N' => field(body, b'S').unwrap(),
        _ => panic!("no message has the type {kind}"),
    };
    assert!(body.is_empty() || b"ZGHKvdEN".contains(&kind), "{words} is followed by {body:?}");
    words
}
