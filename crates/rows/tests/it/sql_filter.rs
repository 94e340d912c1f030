//! Filters in SQL, and `--where`, against a few rows.

use std::time::{Duration, UNIX_EPOCH};

use keyfold_rows::sql::SqlErrorKind;
use keyfold_rows::{Cast, DeclaredFields, Expr, FieldKind, Filter, FilterError, KnownRows, Lints};
use keyfold_wire::Reader;

struct Rows(&'static [&'static str]);

const ORDERS: Rows = Rows(&[
    r#"{"qty":9,"Price":2,"city":"Oslo","home":"Oslo","paid":true,"ship":{"town":"Rome"},"at":"2024-03-01 10:00+02"}"#,
    r#"{"qty":0,"Price":5,"city":"Rome","home":"Bern","paid":false,"zip":"7","at":"2024-03-01T09:00:00Z"}"#,
    r#"{"qty":4,"Price":3,"city":"'Bern'","qty - Price":70,"nothing":null}"#,
]);

impl KnownRows for Rows {
    type Error = FilterError;

    fn show(&self, filter: &Filter, see: &mut dyn FnMut(&[u8]) -> bool) -> Result<(), FilterError> {
        _ = self.0.iter().map(|row| row.as_bytes()).filter(|row| filter.matches(b"", row)).all(see);
        Ok(())
    }
}

/// The keys of the orders that pass, which are their places, once `filter` has been sent, linted and bound to `rows`.
fn run_on(filter: &Filter, declared: &DeclaredFields, rows: &Rows) -> Result<String, FilterError> {
    let mut bytes = Vec::new();
    filter.encode_as_written(&mut bytes);
    let sent = Filter::decode(&mut Reader::new(&bytes)).unwrap();
    assert_eq!(&sent, filter);
    let mut lints = Lints::new(&sent, [])?;
    rows.0.iter().for_each(|row| lints.see(row.as_bytes()));
    lints.finish()?;
    let half_past_eight = UNIX_EPOCH + Duration::from_secs(1_709_281_800);
    let bound = sent.bind_sql(declared, rows, Some(half_past_eight))?.bind(declared)?;
    let mut keys = String::new();
    for (key, row) in ["0", "1", "2"].into_iter().zip(ORDERS.0) {
        if bound.try_matches(key.as_bytes(), row.as_bytes()).map_err(|error| *error)? {
            keys += key;
        }
    }
    Ok(keys)
}

fn run(filter: Result<Filter, FilterError>) -> String {
    filter
        .and_then(|it| run_on(&it, &DeclaredFields::default(), &ORDERS))
        .unwrap_or_else(|error| error.to_string())
}

#[test]
fn a_condition_means_what_it_does_in_a_where() {
    let cases = [
        ("qty = 9 OR city = 'Rome'", "01"),
        ("QTY * price > 10", "02"),
        ("qty = '4'", "2"),
        ("qty NOT IN (9, 4)", "1"),
        ("qty NOT IN (9, NULL)", ""),
        ("5 < qty", "0"),
        ("city = home", "0"),
        ("NOT paid", "1"),
        ("SHIP.TOWN LIKE 'R%'", "0"),
        ("nothing IS NULL AND zip IS NULL", "02"),
        ("_KEY IN ('0', '2') AND _key > '0'", "2"),
        ("_value->'later' IS NULL AND _value->>'city' = 'Rome'", "1"),
        ("price / qty < 0.5 AND qty <> 0", "0"),
        ("at < now()", "0"),
        ("at BETWEEN '2024-03-01 07:30' AND '2024-03-01 08:30'", "0"),
        ("true", "012"),
    ];
    for (condition, keys) in cases {
        assert_eq!(run(Filter::sql(condition)), keys, "{condition}");
    }
    assert_eq!(run(Filter::sql_with("city = $1 OR qty = $2", &["'Bern'".into(), "9".into()])), "02");
    assert_eq!(
        run(Filter::sql("QTY > 5").and_then(|it| it.not()?.field("qty > 1")?.or(Filter::sql("paid")?))),
        "02"
    );
}

#[test]
fn a_mistake_is_refused_at_its_place() {
    let cases = [
        ("qty > 1 AND ctiy = 'Oslo'", r#"did you mean "city"?"#),
        (r#""price" > 1"#, r#"did you mean "Price"?"#),
        ("city = Lima", "single quotes"),
        ("ship.twon = 'Rome'", "no row has a value"),
        ("qty IN (SELECT 1)", "a subquery in a filter is not supported"),
        ("_version > 1", "_version in a filter is not supported"),
        ("city > 5", "text"),
        ("qty = $1", "$1"),
    ];
    for (condition, cause) in cases {
        let message = run(Filter::sql(condition));
        assert!(message.contains(cause) && message.contains(condition) && message.contains('^'), "{message}");
    }
    assert!(run(Filter::sql("price / qty > 0")).contains(r#"the key "1": division by zero"#));
    let live = Filter::sql("at < now()").unwrap().bind_sql(&DeclaredFields::default(), &ORDERS, None);
    assert!(matches!(live, Err(FilterError::Sql { kind: SqlErrorKind::Unsupported, .. })));
    assert_eq!(run(Filter::sql("ctiy IS NULL").map(Filter::unchecked)), "012");
}

#[test]
fn declared_columns_have_their_types() {
    let columns =
        [("at", FieldKind::Cast(Cast::TimestampTz)), ("qty", FieldKind::Number), ("note", FieldKind::Text)];
    let declared = DeclaredFields::new(columns.map(|(name, kind)| (name.to_owned(), kind)));
    let run = |condition| run_on(&Filter::all().condition(condition)?, &declared, &Rows(&[]));
    assert_eq!(run("AT < '2024-03-01T08:30Z' AND note IS NULL").as_deref(), Ok("0"));
    assert_eq!(run("at = '2024-03-01 09:00'").as_deref(), Ok("1"));
    assert_eq!(run("at - at < interval '1 day'").as_deref(), Ok("01"));
    for mistake in ["note = 5 OR qty = 1", "qty = 'many'", "city IN ('Oslo')", "at > 'soon'"] {
        assert!(matches!(run(mistake), Err(FilterError::Sql { .. })), "{mistake}");
    }
}

#[test]
fn where_is_the_short_form_unless_that_is_a_mistake() {
    let cases = [
        ("zip = 7", "1"),
        ("city = Oslo", "0"),
        ("city > Oslo", "1"),
        ("city = 'Bern'", "2"),
        ("qty - Price > 5", "2"),
        ("city = 'Rome'", "1"),
        ("qty + Price > 10", "0"),
        ("qty > Price", "02"),
        ("(city = home)", "0"),
        ("lower(city) = 'oslo'", "0"),
        ("not qty = 9", "12"),
        ("_key = '1'", "1"),
        ("qty = 0 OR Price = 3", "12"),
        ("qty = 0 OR paid", "01"),
        ("qty = 0 OR(Price = 3)", "12"),
        ("qty = 0 or Price IN(3)", "12"),
        ("qty IS NOT NULL", "012"),
        ("weight (kg) > 1", ""),
        ("first-name != null", ""),
    ];
    for (condition, keys) in cases {
        assert_eq!(run(Filter::all().condition(condition)), keys, "{condition}");
    }
    let mistakes = [
        ("qty > 2024-01-01", "holds numbers"),
        ("qty < NULL", "JSON's word is null"),
        ("city = home", "(city = home)"),
        ("city = Oslo or Rome", "more than one value"),
        ("city = Oslo or city = Rome", "single quotes"),
        ("qty = 0 OR piad", r#"did you mean "paid"?"#),
        ("length(cty) > 3", r#"did you mean "city"?"#),
        ("not qtty > 5", r#"did you mean "qty"?"#),
        ("qtty::int > 5", r#"did you mean "qty"?"#),
        ("qty === 1", "Nor is it SQL"),
    ];
    for (condition, cause) in mistakes {
        let message = run(Filter::all().condition(condition));
        assert!(message.contains(cause), "{condition}: {message}");
    }
    for (condition, keys) in
        [("qty = 0 OR paid", "01"), ("city = 'Rome'", "1"), ("qty + 1 > 5", "0"), ("city > P", "1")]
    {
        let filter = Filter::all().condition(condition).unwrap();
        assert_eq!(
            run_on(&filter, &DeclaredFields::default(), &Rows(&[])).as_deref(),
            Ok(keys),
            "{condition}"
        );
    }
    assert!(Filter::all().field("qty = 0 OR Price = 3").is_err());
}

#[test]
fn keys_lists_and_blocks_are_narrowed() {
    use std::ops::Bound::{Excluded, Included};
    let bound = |condition| {
        Filter::sql(condition).unwrap().bind_sql(&DeclaredFields::default(), &ORDERS, None).unwrap()
    };
    let keys = |start: &str, end: &str| (Included(start.into()), Excluded(end.into()));
    assert_eq!(bound("_key >= 'a' AND 'c' > _key").key_bounds(), keys("a", "c"));
    assert_eq!(bound("_key IN ('b', 'a')").key_bounds(), keys("a", "b\0"));
    for prefixed in ["_key LIKE 'eu/%'", "_key LIKE 'eu/_%7'", "starts_with(_key, 'eu/')"] {
        assert_eq!(bound(prefixed).key_bounds(), keys("eu/", "eu0"), "{prefixed}");
    }
    let listed = bound("qty IN (1, 9) OR qty BETWEEN 20 AND 30");
    assert!(
        listed.expr().value_ranges("qty").unwrap().len() == 3 && listed.expr().is_ranges_of(&["qty".into()])
    );
    let may_hold =
        |least: i64, most: i64| listed.expr().may_hold_within(&|_| Some([least.into(), most.into()]));
    assert_eq!(
        [may_hold(2, 8), may_hold(2, 9), may_hold(10, 19), may_hold(10, 20)],
        [false, true, false, true]
    );
}

#[test]
fn the_deepest_and_widest_trees_decode_and_run_and_no_larger_one_does() {
    let decoded = |expr| {
        let mut bytes = Vec::new();
        Filter::from_expr(expr).encode(&mut bytes);
        Filter::decode(&mut Reader::new(&bytes))
    };
    let nested = |depth| (0..depth).fold(Expr::field("paid"), |inner, _| Expr::Coalesce(vec![inner]));
    let deepest = decoded(nested(256)).unwrap();
    assert!(deepest.matches(b"", ORDERS.0[0].as_bytes()) && decoded(nested(257)).is_err());
    assert!(deepest.expr().compute(&[], 1).unwrap().is_null(0));
    let listed = |len: i64| Expr::In(Expr::Key.into(), (0..len).map(Into::into).collect());
    assert!(decoded(listed(199_998)).is_ok() && decoded(listed(199_999)).is_err());
    assert_eq!(Filter::from_expr(nested(256)).not(), Err(FilterError::TooLarge));
}
