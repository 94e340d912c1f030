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

fn bytes(filter: &Filter, encode: fn(&Filter, &mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode(filter, &mut bytes);
    bytes
}

/// Clients send these bytes, and resume tokens hold a hash of them, so they must never change.
#[test]
fn filters_without_or_and_not_keep_their_bytes() -> Result<(), FilterError> {
    let all = Filter::all;
    let predicates =
        all().prefix("b")?.contains("z")?.key("k")?.value("v")?.prefix("a")?.contains("é")?.key("j")?;
    assert_eq!(
        bytes(&predicates, Filter::encode),
        b"\x07\x02\0\0\0\x01j\x02\0\0\0\x01k\x03\0\0\0\x01v\x04\0\0\0\x01a\x04\0\0\0\x01b\x05\0\0\0\x01z\
          \x05\0\0\0\x02\xc3\xa9\0"
    );
    let texts = ["b != null", "b = null", "a >= 1e1", "b < 2", "b = 1.0", "b = 1", "b = x"];
    assert_eq!(
        bytes(&texts.into_iter().try_fold(all(), Filter::field)?, Filter::encode),
        b"\0\x07\x01a\x05\x031e1\x01b\0\x04null\x01b\0\x011\x01b\0\x031.0\x01b\0\x03\"x\"\x01b\x01\x04null\x01b\x02\x012"
    );
    let texts = [r#""a" > x"#, r#"a <= "y""#, "a == true", "a <> [1, {}]"];
    let quoted = texts.into_iter().try_fold(all(), Filter::field)?.prefix("")?;
    let head = b"\x01\x04\0\0\0\0\x04\x01a\0\x04true\x01a\x01\x06[1,{}]\x01a\x03\x03\"y\"";
    assert_eq!(bytes(&quoted, Filter::encode), [head, &b"\x01a\x04\x03\"x\""[..]].concat());
    assert_eq!(bytes(&quoted, Filter::encode_as_written), [head, &b"\x01a\x84\x01x"[..]].concat());
    Ok(())
}

#[test]
fn or_and_not_have_their_documented_bytes() -> Result<(), FilterError> {
    let (key, field) = (Filter::all().key("k")?, Filter::all().field("a = 1")?);
    let either = field.clone().or(key.clone())?;
    assert_eq!(either, key.or(field.clone())?);
    assert_eq!(bytes(&either, Filter::encode), b"\x01\x80\x02\x01\x02\0\0\0\x01k\0\0\x01\x01a\0\x011\0");
    assert_eq!(bytes(&field.not()?, Filter::encode), b"\x01\x81\0\x01\x01a\0\x011\0");
    Ok(())
}

#[test]
fn an_or_is_narrowed_only_if_every_side_is() -> Result<(), FilterError> {
    let either = Filter::all().prefix("d")?.field("a = 1")?.or(Filter::all().key("b")?)?;
    assert_eq!(either.key_bounds(), (Included(b"b".into()), Excluded(b"e".into())));
    assert!(either.matches_key(b"d1") && !either.matches_key(b"c"));
    assert_eq!(either.expr().index_terms().len(), 2);
    for wide in [either.clone().or(Filter::all().field("a != 1")?)?, either.not()?] {
        assert_eq!(wide.key_bounds(), (Unbounded, Unbounded));
        assert_eq!(wide.expr().index_terms(), [Default::default()]);
    }
    Ok(())
}

#[test]
fn the_deepest_filter_that_can_be_built_decodes_and_no_deeper_one_does() -> Result<(), FilterError> {
    let deepen = |filter: Filter| filter.key("k")?.not();
    let deepest = (0..32).try_fold(Filter::all(), |filter, _| deepen(filter))?;
    assert_eq!(Filter::decode(&mut Reader::new(&bytes(&deepest, Filter::encode))).as_ref(), Ok(&deepest));
    assert_eq!(deepen(deepest), Err(FilterError::TooLarge));
    let refusal = Filter::decode(&mut Reader::new(&b"\x01\x81".repeat(1 << 20))).unwrap_err();
    assert!(refusal.to_string().contains("32 deep"));
    Ok(())
}

#[test]
fn a_huge_filter_is_refused_before_much_of_it_is_decoded() {
    let list = |head: &[u8], count: u64, item: &[u8]| {
        let mut bytes = head.to_vec();
        keyfold_wire::varint::put(&mut bytes, count);
        [bytes, item.repeat(count as usize)].concat()
    };
    let comparisons = |count| list(b"\0", count, b"\x01a\0\x011");
    assert!(Filter::decode(&mut Reader::new(&comparisons(10_000))).is_ok());
    for huge in [comparisons(10_001), comparisons(1 << 20), list(b"\x01\x80", 1 << 20, b"\0\0")] {
        let mut reader = Reader::new(&huge);
        assert!(Filter::decode(&mut reader).unwrap_err().to_string().contains("10,000 tests"));
        assert!(huge.len() - reader.rest().len() < 100_000);
    }
}
