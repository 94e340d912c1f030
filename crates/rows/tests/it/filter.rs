use std::ops::Bound::{Excluded, Included, Unbounded};

use keyfold_rows::{Comparison, Filter, FilterError, Op};
use keyfold_wire::{Predicate, Reader};

const VALUES: [&str; 9] = ["null", "true", "9", "10.0", "11", r#""10""#, r#""9""#, r#""UA""#, "[10]"];

/// The values of `a` that pass.
fn passing(comparison: &str) -> String {
    let filter: Filter = comparison.parse().unwrap();
    let passes = |value: &&str| filter.matches(b"", format!(r#"{{"a":{value}}}"#).as_bytes());
    VALUES.into_iter().filter(passes).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_comparison_matches_only_fields_of_its_own_type() {
    assert_eq!(passing("a < 10"), "9");
    assert_eq!(passing("a>=1e1"), "10.0 11");
    assert_eq!(passing(r#"a <= "9""#), r#""10" "9""#);
    assert_eq!(passing("a != UA"), r#""10" "9""#);
    assert_eq!(passing("a = true"), "true");
    assert_eq!(passing("a = [ 10 ]"), "[10]");
}

#[test]
fn in_equality_a_number_also_stands_for_its_spelling() {
    assert_eq!(passing("a = 10"), r#"10.0 "10""#);
    assert_eq!(passing("a = 10.00"), "10.0");
    assert_eq!(passing("a != 10"), r#"9 11 "9" "UA""#);
    assert_eq!(passing(r#"a = "10""#), r#""10""#);
    assert!("zip = 00501".parse::<Filter>().unwrap().matches(b"", br#"{"zip":"00501"}"#));
}

#[test]
fn null_and_missing_fields_are_found_only_by_equality() {
    assert_eq!(passing("a = null"), "null");
    assert_eq!(passing("a != null"), VALUES[1..].join(" "));
    assert_eq!(passing("b = null"), VALUES.join(" "));
    assert!("a = null".parse::<Filter>().unwrap().matches(b"", b"no object"));
    assert_eq!("a < null".parse::<Filter>(), Err(FilterError::OrderedNull));
}

#[test]
fn comparisons_parse_and_print_back() {
    let parsed = |text: &str| text.parse::<Comparison>();
    assert_eq!(parsed(" unit price <= 5 "), Comparison::new("unit price", Op::Le, 5));
    assert_eq!(parsed(r#""a=b" <> x = y"#), Comparison::new("a=b", Op::Ne, "x = y"));
    assert_eq!(parsed("a =="), Comparison::new("a", Op::Eq, ""));
    for text in [r#""a=b" != "x""#, "a.b > 1.50"] {
        assert_eq!(parsed(text).unwrap().to_string(), text);
    }
    for text in ["", "a", "= 1", "a ! 1", "a => 1", "\"a = 1"] {
        assert_eq!(parsed(text), Err(FilterError::Syntax(text.into())));
    }
    assert_eq!(parsed(&format!("a = {}", "x".repeat(65_536))), Err(FilterError::TooLong(65_536)));
}

#[test]
fn a_filter_narrows_the_keys_and_names_its_best_predicate() -> Result<(), FilterError> {
    let filter = Filter::all().contains("needle")?.prefix("e")?.prefix("eu/")?;
    assert_eq!(filter.key_bounds(), (Included(b"eu/".into()), Excluded(b"eu0".into())));
    let terms = filter.expr().index_terms();
    assert_eq!(
        Vec::from_iter(terms.iter().map(|term| term.predicate())),
        [Predicate::key_starts_with("eu/")?]
    );
    assert!(
        filter.matches(b"eu/1", b"a needle")
            && !filter.matches(b"eu/1", b"hay")
            && filter.matches_key(b"eu/1")
    );
    assert_eq!(filter.key("eu/1")?.key_bounds(), (Included(b"eu/1".into()), Included(b"eu/1".into())));
    assert_eq!(Filter::all().prefix("")?.key_bounds(), (Unbounded, Unbounded));
    Ok(())
}

#[test]
fn a_filter_encodes_alike_in_any_order_and_decodes_only_whole() -> Result<(), FilterError> {
    let filter = Filter::all().field("a = 1.0")?.prefix("ab")?.field("b > x")?;
    assert_eq!(
        filter,
        Filter::all().field("b > x")?.field("a = 1.0")?.prefix("ab")?.prefix("ab")?.and(Predicate::All)
    );
    let mut bytes = Vec::new();
    filter.encode(&mut bytes);
    assert_eq!(bytes, b"\x01\x04\0\0\0\x02ab\x02\x01a\0\x031.0\x01b\x04\x03\"x\"");
    assert_eq!(Filter::decode(&mut Reader::new(&bytes)), Ok(filter));
    assert!((0..bytes.len()).all(|len| Filter::decode(&mut Reader::new(&bytes[..len])).is_err()));
    assert_eq!(Filter::decode(&mut Reader::new(&[0, 0])), Ok(Filter::all()));
    Ok(())
}
