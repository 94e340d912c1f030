//! Debezium's change events. The input's first line is the key, and the rest is the value.

use base64::prelude::{BASE64_STANDARD, Engine};
use keyfold::formats::debezium::change;
use keyfold::rows::Mapped;
use keyfold::rows::{Number, Value, field};
use serde_json::value::RawValue;

use super::{Target, samples_of};

pub(super) const DEBEZIUM: Target = Target {
    name: "debezium",
    check: |input| {
        check_event(input);
        if let [scale, unscaled @ ..] = &input[..input.len().min(17)] {
            check_decimal(unscaled, *scale);
        }
    },
    samples: || {
        let nested = r#"{"schema":{"fields":[{"field":"after","fields":[{"field":"n","items":
            {"name":"io.debezium.data.VariableScaleDecimal"}},{"field":"m","values":{}}]}]},
            "payload":{"op":"r","after":{"n":[{"scale":-3,"value":"/wE="},null],"m":{"a":1}}}}"#;
        samples_of([
            "{\"id\":7,\"at\":\"a/b\"}\n{\"op\":\"u\",\"before\":null,\"after\":{\"id\":7, \"s\":[\"é\"]}}",
            "\"k\"\n{\"op\":\"c\",\"after\":\"{\\\"_id\\\": 1}\"}",
            "{\"schema\":null,\"payload\":{\"id\":1}}\n{\"op\":\"d\"}",
            "7",
            &format!("1\n{}", event_with_decimal(&[1, 200], 2)),
            &format!("1\n{nested}"),
        ])
    },
};

fn check_event(input: &[u8]) {
    let mut parts = input.splitn(2, |&byte| byte == b'\n');
    let (key, event) = (parts.next().unwrap_or_default(), parts.next());
    let Ok(Mapped::Row { key: row_key, value }) = change(key, event) else { return };
    assert_eq!(change(key, None), Ok(Mapped::Delete { key: row_key }));
    assert!(serde_json::from_slice::<&RawValue>(&value).unwrap().get().starts_with('{'));
    // Of two members with one name, serde_json keeps the last and keyfold the first.
    let text = String::from_utf8_lossy(event.unwrap());
    if let Ok(event) = serde_json::from_str::<serde_json::Value>(&text)
        && event["after"].is_object()
        && text.matches("after").count() == 1
    {
        assert_eq!(serde_json::from_slice::<serde_json::Value>(&value).unwrap(), event["after"]);
    }
}

fn event_with_decimal(unscaled: &[u8], scale: u8) -> String {
    let name = "org.apache.kafka.connect.data.Decimal";
    let field = serde_json::json!({"field": "n", "name": name, "parameters": {"scale": scale.to_string()}});
    let payload = serde_json::json!({"op": "c", "after": {"n": BASE64_STANDARD.encode(unscaled)}});
    serde_json::json!({"schema": {"fields": [{"field": "after", "fields": [field]}]}, "payload": payload})
        .to_string()
}

fn check_decimal(unscaled: &[u8], scale: u8) {
    let [first, rest @ ..] = unscaled else { return };
    let mantissa = rest.iter().fold(i128::from(*first as i8), |high, &byte| high << 8 | i128::from(byte));
    let Ok(Mapped::Row { value, .. }) = change(b"1", Some(event_with_decimal(unscaled, scale).as_bytes()))
    else {
        panic!("{mantissa} at scale {scale} was refused");
    };
    assert_eq!(field(&value, "n"), Value::from(Number::parse(&format!("{mantissa}e-{scale}")).unwrap()));
}
