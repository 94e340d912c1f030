//! Queries through the public interface.

mod budget;
mod plans;
mod scans;

use keyfold_formats::{Input, ReadOptions};
use keyfold_rows::Filter;
use keyfold_table::ErrorKind;
use keyfold_view::{Query, group_file};
use keyfold_wire::Reader;

/// Each row's value, or the error that follows the rows.
fn lines(name: &str, text: String, query: &Query) -> Vec<String> {
    let groups = group_file(Input::reader(name, std::io::Cursor::new(text)), &ReadOptions::default(), query);
    let line = |(_, value)| String::from_utf8(Vec::from(value)).unwrap();
    groups.unwrap().rows.map(|row| row.map_or_else(|error| error.to_string(), line)).collect()
}

#[test]
fn a_query_survives_its_encoding_and_no_part_of_that_is_a_query() {
    let query = Query::new("a,b:desc", "count,sum:x:y,distinct:a").unwrap().order_by("b:desc:asc,count:desc");
    let query = query.unwrap().filter(Filter::all().field("x > 1").unwrap()).limit(0).memory(1 << 40);
    let mut bytes = Vec::new();
    query.encode(&mut bytes);
    assert_eq!(Query::decode(&mut Reader::new(&bytes)), Ok(query));
    assert!((0..bytes.len()).all(|len| Query::decode(&mut Reader::new(&bytes[..len])).is_err()));
}

#[test]
fn a_plan_shows_the_filter_in_its_scan() {
    let query =
        Query::new("", "count,max:n").unwrap().unordered().filter(Filter::all().field("n > 1").unwrap());
    let plan =
        "Output [count, max_n]\n  Order any\n    Aggregate [count, max(n)] by []\n      Scan [n] where n > 1";
    assert_eq!(query.explain().unwrap(), plan);
}

#[test]
fn json_fields_may_mix_types_and_be_nested() {
    let rows = [
        r#"{"a":{"b":1.0},"n":1e30}"#,
        r#"{"a":{"b":1},"n":0.5}"#,
        r#"{"a":{"b":"1"},"n":2}"#,
        r#"{"a":{"b":[1, 2]}}"#,
        r#"{"a":{"b":true},"n":"x"}"#,
    ];
    let expected = [
        r#"{"a.b":true,"sum_n":{"error":"a value is not a number"}}"#,
        r#"{"a.b":1,"sum_n":1000000000000000000000000000000.5}"#,
        r#"{"a.b":"1","sum_n":2}"#,
        r#"{"a.b":[1,2],"sum_n":null}"#,
        r#"cannot sum or average the field "n": a value is not a number (line 5 has "x")"#,
    ];
    assert_eq!(lines("a.jsonl", rows.join("\n"), &Query::new("a.b", "sum:n").unwrap()), expected);
}

#[test]
fn a_result_of_many_pages_comes_whole_and_in_order() {
    const KEYS: usize = 70_000;
    let key = |index: usize| format!("k{index:0>40}");
    let csv = ["k\n".into()].into_iter().chain((0..KEYS).map(|row| key(row * 7919 % KEYS) + "\n"));
    let (csv, query): (String, _) = (csv.collect(), Query::new("k", "").unwrap());
    let expected = Vec::from_iter((0..KEYS).map(|index| format!(r#"{{"k":"{}"}}"#, key(index))));
    assert!(lines("a.csv", csv.clone(), &query) == expected);
    assert!(lines("a.csv", csv, &query.memory(1 << 20)) == expected);
}

#[test]
fn a_query_of_too_many_columns_is_refused() {
    let query = Query { by: (0..1001).map(|field| field.to_string()).collect(), ..Query::default() };
    let refused = group_file(Input::reader("a.csv", &b"a\n1\n"[..]), &ReadOptions::default(), &query);
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Limit);
}
