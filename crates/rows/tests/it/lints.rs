use keyfold_rows::{Filter, FilterError, Lints};
use keyfold_wire::Reader;

const ROWS: [&str; 4] = [
    r#"{"status":"ok","mime":"text/html","color":"rgb(0,0,0)","quip":"'tis 'so'","locked_by":"a","day":"2024-05-01"}"#,
    r#"{"city":"Oslo","home":"Lima","qty":9,"zip":"10001","on":true,"at":"2024-05-01T10:00:00Z","tags":["a"]}"#,
    r#"{"city":"Lima","level":"error","error":"disk","ship":{"town":"Rome"},"dish":"fish and chips","t1":1}"#,
    r#"{"city":"New York","dish":"salt","plan":"None","paid":"False","note":null,"sale":"100%"}"#,
];

fn lint(comparison: &str) -> Result<(), FilterError> {
    let filter = Filter::all().field(comparison)?;
    let mut lints = Lints::new(&filter, [])?;
    ROWS.iter().for_each(|row| lints.see(row.as_bytes()));
    lints.finish()
}

#[test]
fn sql_and_code_do_not_parse_as_text() {
    let cases = [
        ("a = x or a = y", "more than one comparison"),
        ("fw != 1.10 AND id > 0", "more than one comparison"),
        ("a = 1 && b != 2", "more than one comparison"),
        ("1 < a < 5", "more than one comparison"),
        ("a = x and b is null", "more than one comparison"),
        ("a = x or b in (1, 2)", "more than one comparison"),
        ("a < now()-1h", "nothing is computed"),
        ("a < now - 1h", "nothing is computed"),
        ("a >= CURRENT_DATE", "nothing is computed"),
        ("a > date '2024-05-01'", "nothing is computed"),
        ("a >", "missing"),
        ("a is not null", "!= null"),
        ("a is null and b = 1", "!= null"),
        ("a in (1, 2)", "For a list"),
        ("a between 1 and 2", "For a range"),
        ("a like 'x%'", "no patterns"),
        ("a === 1", "OP is one of"),
        ("a =~ ^x", "OP is one of"),
    ];
    for (comparison, cause) in cases {
        let message = comparison.parse::<Filter>().expect_err(comparison).to_string();
        assert!(message.contains(cause), "{comparison}: {message}");
    }
}

#[test]
fn what_the_rows_show_to_be_a_mistake_is_refused_with_a_spelling_that_is_not() {
    let cases = [
        ("qty=1,b=2", "more than one comparison"),
        ("city=x&qty=2", "more than one comparison"),
        ("city = x qty = 2", "more than one comparison"),
        (r#"a = "x" or "y""#, "one JSON string"),
        (r#"a = "x"#, "one JSON string"),
        ("a = 'x'", r#"as in "x""#),
        ("a = “x”", r#"as in "x""#),
        ("a = ‘x’", r#"as in "x""#),
        ("a = not null", "!= null"),
        ("city = lower(home)", "nothing is computed"),
        ("city = upper('oslo')", "nothing is computed"),
        ("at = now()", "nothing is computed"),
        ("at < 2024-05-01 - interval '1 day'", "holds dates"),
        ("at < 2024-05-01T10:00:00Z - 1h", "holds dates"),
        ("day < 2024-05-01 - interval '1 day'", "holds dates"),
        ("day < 2024-05-01-10", "holds dates"),
        ("t.city = Oslo", r#"the nearest is "city""#),
        ("qyt > 5", r#"the nearest is "qty""#),
        ("City != null", r#"the nearest is "city""#),
        ("qty = t1", r#""t1" is a field"#),
        ("City = Oslo", r#"the nearest is "city""#),
        ("ctiy = Oslo", r#"the nearest is "city""#),
        ("town = Rome", r#"the nearest is "ship.town""#),
        ("ship.Town = Rome", r#"the nearest is "ship.town""#),
        ("value.qty > 1", r#"the nearest is "qty""#),
        ("lower(city) = oslo", "nothing is computed"),
        ("qty + 1 > 5", "nothing is computed"),
        ("not city = Oslo", "nothing is computed"),
        ("key = a", "filters of their own"),
        ("city = home", r#""home" is a field"#),
        (r#""city" = home"#, r#""home" is a field"#),
        ("qty > t1", r#""t1" is a field"#),
        ("5 < qty", r#""qty" is a field"#),
        ("city = Oslo or Rome", "more than one value"),
        ("city = (Oslo, Lima)", "more than one value"),
        ("city = Os%", "no wildcards"),
        ("note = NULL", "JSON's word is null"),
        ("city != None", "JSON's word is null"),
        ("on = True", "JSON's word is true"),
        ("on = yes", "holds booleans"),
        ("paid = false", "holds text"),
        ("zip > 5", "holds text"),
        (r#"qty = "9""#, "holds numbers"),
        ("qty > 1,000", "holds numbers"),
        ("tags = a", "holds arrays"),
        ("at > 01/05/2024", "holds dates"),
        ("at > 2024-05-01 09:00", "holds dates"),
        ("at = 2024-05-01", "holds dates"),
    ];
    for (comparison, expected) in cases {
        let Err(FilterError::Doubtful { cause, literal, .. }) = lint(comparison) else {
            panic!("{comparison} is not refused");
        };
        assert!(cause.contains(expected), "{comparison}: {cause}");
        assert_eq!(lint(&literal), Ok(()));
        assert_eq!(literal.parse::<Filter>(), comparison.parse());
    }
}

#[test]
fn plain_text_and_fields_that_are_yet_to_come_are_let_be() {
    let sound = [
        "city = New York",
        "city = O'Brien",
        "city = 's-Hertogenbosch",
        "city = Trinidad and Tobago",
        "city = Washington (DC)",
        "city = Paris, Texas",
        "city = OR",
        "city == Rome",
        "city <> Rome",
        "city = https://example.com/?a=1&b=2",
        "city = cn=a,dc=b",
        "city = YQ==",
        "city != <none>",
        "city=~/notes",
        "dish = salt and pepper",
        "level = error",
        "plan = None",
        "paid = True",
        "sale = 10%",
        "zip = 10001",
        r#"qty = "TBC""#,
        "at > 2024-05",
        "at = 2024-05-02T10:00:00Z",
        "note > 5",
        "owner = null",
        "owner != null",
        "t2 > 1",
        "ship.zip = 1",
        "home city = Oslo",
        "status = error",
        "status != error",
        "blocked_by = null",
        "tag != null",
        "town = null",
        "parent.city = null",
        "mime = text/html; charset=utf-8",
        "color = rgb(0,0,0)",
        "color != rgb(1,2,3)",
        "type = varchar(255)",
        "quip = 'tis 'so'",
        "at < 2024-05-01T10:00:00.5-05:00",
        "day < 2024-05-01T10:00:00Z",
    ];
    for comparison in sound {
        assert_eq!(lint(comparison), Ok(()), "{comparison}");
    }
}

#[test]
fn a_value_that_comes_encoded_is_checked_as_one_that_is_parsed() {
    let filter = Filter::decode(&mut Reader::new(b"\0\x01\x01a\x02\x03'x'")).unwrap();
    assert_eq!(Lints::new(&filter, []).err(), "a < 'x'".parse::<Filter>().err());
}

#[test]
fn a_field_that_starts_late_in_the_sample_is_not_taken_for_text() {
    let filter = Filter::all().field("city = ship_city").unwrap();
    let mut lints = Lints::new(&filter, []).unwrap();
    (0..500).for_each(|_| lints.see(br#"{"city":"Oslo","ship_city":null}"#));
    lints.see(br#"{"city":"Lima","ship_city":"Oslo"}"#);
    lints.end_sample();
    assert!(lints.finish().unwrap_err().to_string().contains("is a field"));
}

#[test]
fn with_no_rows_sql_quotes_are_refused_and_text_with_brackets_is_not() {
    let lint = |comparison: &str| Lints::new(&comparison.parse().unwrap(), []).unwrap().finish();
    assert!(lint("origin = 'JFK'").is_err());
    assert_eq!(lint("type = varchar(255)"), Ok(()));
}

#[test]
fn a_mistake_is_found_under_an_or_and_a_not() -> Result<(), keyfold_rows::FilterError> {
    let filter = Filter::all().field("Origin = JFK")?.not()?.or(Filter::all().key("k")?)?;
    for (filter, is_refused) in [(filter.clone(), true), (filter.unchecked(), false)] {
        let mut lints = Lints::new(&filter, [])?;
        lints.see(br#"{"origin":"JFK"}"#);
        assert_eq!(lints.finish().is_err(), is_refused);
    }
    Ok(())
}

#[test]
fn a_note_lists_the_real_fields_without_their_control_characters() {
    let filter = Filter::all().field("qty = ship").unwrap();
    let mut notes = keyfold_rows::FieldNotes::new(&filter, ["ship.city", "tax", "qty"]);
    notes.see(br#"{"ship":{"city":null},"qty":"a","z\u001b":1}"#);
    assert_eq!(
        notes.finish(),
        [
            r#"ship is compared as text, and not as the field of that name; write "ship" to say so"#,
            r#"no row has a field "tax", so it counts as null; the fields are: qty, ship, z\u{1b}, ship.city"#
        ]
    );
}
