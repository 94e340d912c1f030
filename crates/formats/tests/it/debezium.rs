use base64::prelude::{BASE64_STANDARD, Engine};
use keyfold_formats::debezium::{EventError, change};
use keyfold_rows::Mapped;

fn read(key: &str, value: &str) -> Result<Mapped, EventError> {
    change(key.as_bytes(), Some(value.as_bytes()))
}

fn row(key: &str, value: &str) -> Result<Mapped, EventError> {
    Ok(Mapped::Row { key: key.into(), value: value.into() })
}

fn decimal(scale: i32) -> String {
    format!(
        r#""type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{{"scale":"{scale}"}}"#
    )
}

/// A create whose row has one field, `x`, with its schema.
fn create(schema: &str, x: &str) -> String {
    let after = format!(r#"{{"type":"struct","fields":[{{{schema},"field":"x"}}],"field":"after"}}"#);
    format!(
        r#"{{"schema":{{"type":"struct","fields":[{after}]}},"payload":{{"after":{{"x":{x}}},"op":"c"}}}}"#
    )
}

#[test]
fn creates_reads_and_updates_set_the_row_with_or_without_a_schema() {
    for operation in ["c", "r", "u"] {
        let event = format!(r#"{{"before":null, "after": {{"id": 7, "op": "d"}}, "op":"{operation}"}}"#);
        let wrapped = format!(r#"{{"schema":{{"type":"struct"}},"payload":{event}}}"#);
        assert_eq!(read(r#"{"id":7}"#, &event), row("7", r#"{"id":7,"op":"d"}"#));
        assert_eq!(read(r#"{"schema":{},"payload":{"id":7}}"#, &wrapped), row("7", r#"{"id":7,"op":"d"}"#));
    }
    assert_eq!(read(r#"{"id":"a"}"#, r#"{"op":"c","after":"{\"_id\": \"a\"}"}"#), row("a", r#"{"_id":"a"}"#));
}

#[test]
fn deletes_and_tombstones_remove_the_row() {
    let key = r#"{"region":"eu/west","id":7}"#;
    let deleted = Ok(Mapped::Delete { key: b"eu%2Fwest/7".into() });
    assert_eq!(change(key.as_bytes(), None), deleted);
    for value in [r#"{"op":"d","before":{"id":7},"after":null}"#, "null", r#"{"schema":null,"payload":null}"#]
    {
        assert_eq!(read(key, value), deleted);
    }
}

#[test]
fn decimals_become_numbers_with_their_scale() {
    for (unscaled, scale, expected) in [
        (1230_i128, 2, "12.30"),
        (-1, 3, "-0.001"),
        (-256, 0, "-256"),
        (0, 2, "0.00"),
        (5, -2, "5e2"),
        (i128::MIN, 10, "-17014118346046923173168730371.5884105728"),
    ] {
        let event = create(&decimal(scale), &format!("{:?}", BASE64_STANDARD.encode(unscaled.to_be_bytes())));
        assert_eq!(read("1", &event), row("1", &format!(r#"{{"x":{expected}}}"#)));
    }
    let variable = create(
        r#""type":"struct","name":"io.debezium.data.VariableScaleDecimal""#,
        r#"{"scale":1,"value":"AIA="}"#,
    );
    assert_eq!(read("1", &variable), row("1", r#"{"x":12.8}"#));
    let array = create(&format!(r#""type":"array","items":{{{}}}"#, decimal(1)), r#"["/w==", null, 2.5]"#);
    assert_eq!(read("1", &array), row("1", r#"{"x":[-0.1,null,2.5]}"#));
    assert_eq!(read("1", &create(r#""type":"bytes""#, r#""/w==""#)), row("1", r#"{"x":"/w=="}"#));

    let key =
        format!(r#"{{"schema":{{"fields":[{{{},"field":"id"}}]}},"payload":{{"id":"Kg=="}}}}"#, decimal(0));
    assert_eq!(change(key.as_bytes(), None), Ok(Mapped::Delete { key: b"42".into() }));
}

#[test]
fn what_cannot_be_applied_is_an_error_and_a_message_is_skipped() {
    let key = r#"{"id":7}"#;
    assert_eq!(read(r#"{"prefix":"p"}"#, r#"{"op":"m"}"#), Ok(Mapped::Skip));
    assert_eq!(read("", r#"{"op":"t"}"#), Err(EventError::Truncate));
    assert_eq!(read("", r#"{"op":"c","after":{}}"#), Err(EventError::NoKey));
    assert_eq!(read("\0\0\0\0\x01", r#"{"op":"d"}"#), Err(EventError::NotJson("key")));
    assert_eq!(read(key, "\0\0\0\0\x02"), Err(EventError::NotJson("value")));
    assert_eq!(read(key, r#"{"id":7}"#), Err(EventError::NoOperation));
    assert_eq!(read(key, r#"{"op":"x"}"#), Err(EventError::UnknownOperation("\"x\"".into())));
    assert_eq!(read(key, r#"{"op":"u","after":null}"#), Err(EventError::NoRow));
    assert_eq!(read(key, &create(&decimal(2), r#""?""#)), Err(EventError::BadDecimal));
    let toasted = r#"{"op":"u","after":{"body":"__debezium_unavailable_value"}}"#;
    assert_eq!(read(key, toasted), Err(EventError::Unavailable("body".into())));
}
