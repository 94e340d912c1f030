//! Keys, numbers, text and null in CSV.

use super::*;
use crate::Decimal;

/// The values of a column of `cells`, which are separated by `|`, then the notes; or else the error.
fn column_with(delimiter: char, cells: &str, options: &ReadOptions) -> String {
    let rows: String = cells.split('|').map(|cell| format!("r{delimiter}{cell}\n")).collect();
    let read = read_with(format!("k{delimiter}v\n{rows}"), "k", options);
    read.replace(r#"r {"k":"r","v":"#, "").replace("}\n", " ").replace('}', "")
}

fn column(cells: &str) -> String {
    column_with(',', cells, &ReadOptions::default())
}

#[test]
fn leading_zeros_are_kept() {
    let expected = r#"0042 {"k":"0042"}
042 {"k":"042"}
42 {"k":"42"}
column "k" is text because line 2 has "0042""#;
    assert_eq!(read("k\n0042\n042\n42\n", "k"), expected);
}

#[test]
fn a_column_is_numeric_if_all_its_cells_are_numbers_or_missing() {
    assert_eq!(
        column(r#"1.50|"7"|-0| 1E5 |-.5|123456789012345678901234"#),
        "1.50 7 -0 1E5 -0.5 123456789012345678901234"
    );
    assert_eq!(column(r#"1||""|NA|N/A|NULL|"null"|\N"#), "1 null null null null null null null");
    assert_eq!(column("1|NA|TBC"), r#""1" "NA" "TBC" column "v" is text because line 4 has "TBC""#);
    assert_eq!(column("+15551234|2024-05-01|true|10.0.0.1"), r#""+15551234" "2024-05-01" "true" "10.0.0.1""#);
}

#[test]
fn quoted_empty_text_and_the_word_null_are_not_null_among_text() {
    assert_eq!(column(r#"|""|"NULL""#), r#"null "" "NULL""#);
    let options = ReadOptions { nulls: names("NULL,-999"), ..ReadOptions::default() };
    assert_eq!(column_with(',', r#"x|"NULL"|-999"#, &options), r#""x" null null"#);
    assert_eq!(column_with(',', "1|-999", &options), "1 null");
    assert_eq!(
        column_with(',', "1|NA", &ReadOptions { text: names("V"), ..ReadOptions::default() }),
        r#""1" "NA""#
    );
}

#[test]
fn a_comma_in_a_number_is_read_only_once_it_is_settled() {
    let decimal = |decimal| ReadOptions { decimal, ..ReadOptions::default() };
    assert_has(
        &column(r#"5|"1,234""#),
        &[r#"line 3: "1,234" in column "v" is ambiguous"#, "ReadOptions::decimal", "ReadOptions::text"],
    );
    assert_has(&column_with(';', "5|1,234", &decimal(None)), &["line 3", "ambiguous"]);
    assert_has(&column(r#"5|"1,5""#), &[r#""5" "1,5""#, "line 3", "Decimal::Comma"]);
    assert_eq!(
        column_with(',', r#""1,234"|"1,234,567.5""#, &decimal(Some(Decimal::Point))),
        "1234 1234567.5"
    );
    assert_eq!(column_with(',', r#""1,234"|1.234"#, &decimal(Some(Decimal::Comma))), "1.234 1234");
    assert_has(&column_with(';', "1,234|-1.000,5", &decimal(None)), &["1.234 -1000.5 guessed"]);
    assert_has(&column_with(';', "1\u{a0}200|\u{2212}0,5", &decimal(None)), &["1200 -0.5 guessed"]);
    // One column settles another.
    assert_has(&read("a;b\n1,5;1,234\n", "a"), &[r#"1.5 {"a":1.5,"b":1.234}"#]);
    assert_has(&read("a;b\n1,5;1.234\n", "a"), &[r#""1.234" in column "b" is ambiguous"#]);
}

#[test]
fn key_columns_are_joined_so_that_no_two_keys_merge() {
    let keys = |text, keys| {
        read(text, keys).lines().map(|line| line.split(" {").next().unwrap()).collect::<Vec<_>>().join(" ")
    };
    let text = "a,b\nx/y,z\nx,y/z\nx%2Fy,z\nx,\n";
    assert_eq!(keys(text, "a,b"), "x%2Fy/z x/y%2Fz x%252Fy/z x/");
    assert_eq!(keys(text, "a"), "x/y x x%2Fy x");
    assert_eq!(keys("a,b\n 1.0 ,x\nNA,y\n", "a"), "1.0 NA");
    assert_has(&read(text, "b"), &["line 5: the key is empty"]);
}

#[test]
fn a_skipped_row_has_no_say_in_the_types() {
    assert_has(&read_with("k,v\na,1\n,TBC\n", "k", &skipping()), &[r#"a {"k":"a","v":1}"#, "skipped 1"]);
}
