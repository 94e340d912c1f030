use keyfold_rows::{Batcher, Fields, Raw, Value, field, is_object, same_row};

fn printed(row: &str, name: &str) -> String {
    let mut values = [Value::Null];
    Fields::new([name]).extract(row.as_bytes(), &mut values);
    assert_eq!(values[0], field(row.as_bytes(), name));
    values[0].to_string()
}

#[test]
fn a_dotted_name_reaches_in_unless_a_field_has_that_very_name() {
    assert_eq!(printed(r#"{"a":{"b":1}}"#, "a.b"), "1");
    assert_eq!(printed(r#"{"a":{"b":1},"a.b":2}"#, "a.b"), "2");
    assert_eq!(printed(r#"{"a.b":null,"a":{"b":1}}"#, "a.b"), "null");
    assert_eq!(printed(r#"{"a":{"b":{"c":1}},"a.b":{"c":2}}"#, "a.b.c"), "2");
    assert_eq!(printed(r#"{"a":[{"b":1}],"b":3}"#, "a.b"), "null");
}

#[test]
fn spelling_and_spacing_do_not_change_a_value() {
    assert_eq!(printed(r#" { "\u0061" : "\u00e9\n" } "#, "a"), r#""é\n""#);
    assert_eq!(printed(r#"{"a": [1, {"b": " x "}]}"#, "a"), r#"[1,{"b":" x "}]"#);
    assert_eq!(printed(r#"{"a":1.50,"a":2}"#, "a"), "1.5");
    // Half a pair must not be replaced, which would merge it with other text.
    assert_ne!(printed(r#"{"a":"\ud800"}"#, "a"), printed(r#"{"a":"\ud801"}"#, "a"));
}

#[test]
fn a_row_that_is_not_a_valid_object_has_no_fields() {
    for row in [
        r#"{"a":1"#,
        r#"{"a":1,}"#,
        r#"{"a":1,"b":007}"#,
        r#"{"a":1} x"#,
        r#"[{"a":1}]"#,
        "",
        "{\"a\":1,\"b\":\"\n\"}",
    ] {
        assert_eq!(printed(row, "a"), "null", "{row}");
    }
    assert!(!is_object(b"{\"a\":\"\xff\"}"));
}

#[test]
fn nesting_stops_at_its_limit() {
    let nested = |depth: usize| format!(r#"{{"a":{}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1));
    assert!(is_object(nested(128).as_bytes()));
    assert!(!is_object(nested(129).as_bytes()) && !is_object(nested(1_000_000).as_bytes()));
}

#[test]
fn the_scanner_accepts_what_serde_json_does() {
    let document =
        r#"{"a":[1,-0.5e+3,true,null,{"b":false}], "long text with \"é\" in it":"\u00e9\\", "c":{}}"#;
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let mut text = document.as_bytes().to_vec();
        for _ in 0..random.u8(1..3) {
            let at = random.usize(..text.len());
            text.splice(
                at..at + random.usize(..2),
                random.choice(*b"\t\x1f \"\\,:[]{}0.e-u\xc3").filter(|_| random.bool()),
            );
        }
        let is_json = str::from_utf8(&text)
            .is_ok_and(|text| serde_json::from_str::<&serde_json::value::RawValue>(text).is_ok());
        assert_eq!(Raw::parse(&text).is_some(), is_json, "{}", text.escape_ascii());
    }
}

#[test]
fn rows_are_the_same_only_up_to_the_order_of_fields() {
    assert!(same_row(br#"{"a":1,"b":{"c":2}}"#, br#"{"b":{"c":2},"a":1}"#) && same_row(b"\xff", b"\xff"));
    assert!(!same_row(br#"{"a":1,"b":2}"#, br#"{"a":2,"b":1}"#));
    assert!(!same_row(br#"{"a":1,"a":2}"#, br#"{"a":2,"a":1}"#));
    assert!(!same_row(b"ab", b"ba"));
}

#[test]
fn a_batch_holds_the_values_of_its_rows_whatever_their_mix() {
    let values = [
        "1",
        "-2.50",
        "null",
        "9000000000000000000",
        "0.000000000000000001",
        "1e40",
        r#""x""#,
        r#""\"""#,
        "true",
        "[1]",
        "}",
    ];
    let (mut random, mut batcher) = (fastrand::Rng::with_seed(1), Batcher::new(&Fields::new(["a"])));
    for _ in 0..2000 {
        let kinds = random.choose_multiple(values, 3);
        let rows: Vec<_> = (0..6).map(|_| format!(r#"{{"a":{}}}"#, random.choice(&kinds).unwrap())).collect();
        rows.iter().for_each(|row| batcher.push(row.as_bytes()));
        batcher.finish();
        for (index, row) in rows.iter().enumerate() {
            assert_eq!(batcher.column(0).value(index), field(row.as_bytes(), "a"), "{rows:?}");
        }
        batcher.clear();
    }
}

#[test]
fn many_names_find_what_each_finds_alone() {
    fn object(random: &mut fastrand::Rng, depth: u8) -> String {
        let member = |_| {
            let value = if depth > 0 && random.bool() {
                object(random, depth - 1)
            } else {
                random.u8(..).to_string()
            };
            format!(r#""{}":{value}"#, random.choice(["a", "b", "a.b", "a-", "", r"\u0061", "a."]).unwrap())
        };
        format!("{{{}}}", (0..4).map(member).collect::<Vec<_>>().join(","))
    }
    let parts = ["a", "b", "a-", ""];
    let pairs = parts.iter().flat_map(|first| parts.map(|second| format!("{first}.{second}")));
    let triples = pairs.clone().flat_map(|pair| parts.map(|third| format!("{pair}.{third}")));
    let dotted: Vec<_> = triples.chain(pairs).chain(parts.map(String::from)).chain(["a".into()]).collect();
    let undotted: Vec<_> = parts.repeat(5).into_iter().map(String::from).collect();
    let mut random = fastrand::Rng::with_seed(1);
    for names in [dotted, undotted] {
        let fields = Fields::new(&names);
        for round in 0..300 {
            let row = object(&mut random, 2) + if round % 50 == 0 { "}" } else { "" };
            let mut values = vec![Value::Null; names.len()];
            fields.extract(row.as_bytes(), &mut values);
            assert_eq!(values, Vec::from_iter(names.iter().map(|name| field(row.as_bytes(), name))), "{row}");
        }
    }
}
