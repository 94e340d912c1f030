//! The forms in which people save CSV.

use std::io::Write;

use super::*;

const CLEAN: &str = "sku,name,price\nA1,nut,1.5\nB2,écrou,20\n";
const ROWS: &str = r#"A1 {"sku":"A1","name":"nut","price":1.5}
B2 {"sku":"B2","name":"écrou","price":20}"#;

#[test]
fn ordinary_files_give_the_rows_of_the_clean_file_and_say_what_was_guessed() {
    let semicolons = CLEAN.replace(',', ";");
    let utf16 =
        |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{CLEAN}").encode_utf16().flat_map(bytes).collect();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(CLEAN.as_bytes()).unwrap();
    let quoted =
        CLEAN.lines().map(|line| format!("\"{}\"\r\n", line.replace(',', "\",\""))).collect::<String>();
    let variants: Vec<(Vec<u8>, &str)> = vec![
        (CLEAN.into(), ""),
        (CLEAN.trim_end().into(), ""),
        (gzip.finish().unwrap(), ""),
        (utf16(u16::to_le_bytes), "UTF-16LE"),
        (utf16(u16::to_be_bytes), "UTF-16BE"),
        (CLEAN.replace('\n', "\r").into(), ""),
        (CLEAN.replacen('\n', "\r", 2).into(), ""),
        (quoted.into(), ""),
        (semicolons.clone().into(), "delimiter ';'"),
        (semicolons.replace('.', ",").into(), "delimiter ';', decimal commas"),
        (CLEAN.replace(',', "\t").into(), "delimiter '\\t'"),
        (CLEAN.replace(',', "|").into(), "delimiter '|'"),
        (format!("sep=;\n{semicolons}").into(), "delimiter ';'"),
        (format!("Stock\nAs of May 2, 2024\n\n{CLEAN}").into(), "header on line 4"),
        (format!("Stock,,\n,,\n{CLEAN}").into(), "header on line 3"),
        (format!("Stock, all sites\n{semicolons}").into(), "delimiter ';', header on line 2"),
        (format!("\n{}", CLEAN.replace('\n', "\n\n,,\n \n\"\",\"\",\"\"\n")).into(), ""),
        (CLEAN.replace('\n', ",\n").into(), ""),
        (CLEAN.replace('\n', ",\n").replacen(",\n", "\n", 1).into(), ""),
        (CLEAN.replacen('\n', ",\n", 1).into(), ""),
        (" sku ,name , price\nA1,nut, 1.5 \nB2,écrou,20 \n".into(), ""),
        ("sku, name, price\nA1, \"nut\", 1.5\nB2, écrou, 20\n".into(), "spaces around cells dropped"),
    ];
    for (text, guesses) in variants {
        let expected = if guesses.is_empty() { ROWS.into() } else { format!("{ROWS}\nguessed: {guesses}") };
        assert_eq!(read(&text, "SKU"), expected, "{}", text.escape_ascii());
    }
}

#[test]
fn a_byte_order_mark_and_crlf_leave_no_trace() {
    let mut file = tempfile::Builder::new().suffix(".CSV").tempfile().unwrap();
    file.write_all("\u{feff}sku,qty\r\na,5\r\n".as_bytes()).unwrap();
    let mut file = DataFile::open(file.path().into(), &ReadOptions::default(), &[]).unwrap();
    assert_eq!(records(&mut file, &names("sku")).unwrap(), [("a".into(), r#"{"sku":"a","qty":5}"#.into())]);
}

#[test]
fn quotes_hold_delimiters_and_line_breaks_but_are_plain_in_mid_cell() {
    assert_eq!(
        read("k,v\na,\"1,\r\n\"\"2\"\"\"\nb,5\" disk\n", "k"),
        r#"a {"k":"a","v":"1,\r\n\"2\""}
b {"k":"b","v":"5\" disk"}"#
    );
    let text = "k\tv\na\t\"Hi\" she said\n";
    assert_has(&read(text, "k"), &["line 2", "ReadOptions::no_quotes"]);
    assert_has(
        &read_with(text, "k", &ReadOptions { no_quotes: true, ..skipping() }),
        &[r#""v":"\"Hi\" she said""#],
    );
}

#[test]
fn an_unclosed_quote_names_its_line() {
    let text = "k,v\na,\"open\nb,2\nc,3\nd,4\n";
    assert_has(&read(text, "k"), &["f, line 2: a quote opens and never closes"]);
    assert_has(&read(format!("{text}e,\"5\"\n"), "k"), &["f, line 2: a quote opens"]);
    assert_has(
        &read_with(text, "k", &skipping()),
        &[r#"b {"k":"b","v":2}"#, "d {", "skipped 1 bad row, at line 2"],
    );
}

#[test]
fn a_short_or_long_row_names_its_line_and_both_counts() {
    let text = "a,b,c,d\n1,2,3,4\n5,6\n7,8,9,0\n";
    assert_has(
        &read(text, "a"),
        &["line 3: the row has 2 fields, but the header has 4", "ReadOptions::skip_bad_rows"],
    );
    assert_has(&read_with(text, "a", &skipping()), &["1 {", "7 {", "skipped 1 bad row, at line 3"]);
    // Neither may pass for a title or a trailing delimiter.
    assert_has(&read("a,b\n1,2,3\n4,5,6\n", "a"), &["line 2: the row has 3 fields"]);
    assert_has(&read("id,name,note\n1,Ann,\n2,Smith, J,\n", "id"), &["line 3: the row has 4 fields"]);
}

#[test]
fn a_legacy_encoding_must_be_named() {
    let text = b"k,v\na,b\nc,\xe9\n";
    assert_has(&read(text, "k"), &["line 3", "not UTF-8", "ReadOptions::encoding"]);
    let named = |label: &str| {
        read_with(text, "k", &ReadOptions { encoding: Some(label.into()), ..ReadOptions::default() })
    };
    assert_has(&named("latin1"), &[r#"c {"k":"c","v":"é"}"#]);
    assert_has(&named("shift_jis"), &["line 3", "not valid Shift_JIS"]);
    assert_has(&named("klingon"), &["not an encoding"]);
    assert_has(&read(b"PK\x03\x04\x14\0\0\0", "k"), &["not CSV or JSON"]);
}

#[test]
fn headers_can_be_renamed_moved_or_absent() {
    let with =
        |header_line, columns| ReadOptions { header_line, columns: names(columns), ..ReadOptions::default() };
    assert_has(
        &read("a,b,a\n1,2,3\n", "a"),
        &["line 1: columns 1 and 3 are both named \"a\"", "ReadOptions::columns"],
    );
    assert_eq!(read_with("a,b,a\n1,2,3\n", "a", &with(None, "a,b,c")), r#"1 {"a":1,"b":2,"c":3}"#);
    assert_eq!(read_with("x,y\na,b\n1,2\n", "a", &with(Some(2), "")), r#"1 {"a":1,"b":2}"#);
    assert_eq!(read_with("1,2\n", "column2", &with(Some(0), "")), r#"2 {"column1":1,"column2":2}"#);
    assert_eq!(read(",a\n0,x\n", "a"), r#"x {"column1":0,"a":"x"}"#);
    assert_has(&read(CLEAN, "skew"), &[r#"no column "skew"; the columns are "sku", "name", "price""#]);
    assert_eq!([read("", "a"), read("a,b\n", "a")], ["", ""]);
}

#[test]
fn delimiters_inside_cells_do_not_mislead() {
    assert_eq!(
        read("id,tags\n1,x;y;z\n2,p;q;r\n", "id").lines().next(),
        Some(r#"1 {"id":1,"tags":"x;y;z"}"#)
    );
    assert_eq!(read("tags\nx;y\np;q\n", "tags").lines().next(), Some(r#"x;y {"tags":"x;y"}"#));
}

#[test]
fn records_and_gaps_longer_than_one_read_are_read_whole() {
    let long = "x".repeat(3 << 20);
    let blank = "\r\n".repeat(1 << 20);
    let rows = |text: String| {
        let mut file = DataFile::open(input("f", text), &skipping(), &names("k")).unwrap();
        let records = records(&mut file, &names("k")).unwrap();
        let lens = Vec::from_iter(records.into_iter().map(|(key, value)| (key, value.len() >> 20)));
        (lens, file.skipped().map(|skipped| skipped.first.to_string()))
    };
    let expected = [("a", 3), ("b", 0), ("c", 3)].map(|(key, len)| (key.to_owned(), len)).to_vec();
    let csv = format!("{blank}k,v\r\na,\"{long}\r\n\"\r\nb,\r\nbad,\"{long}\"{long}\r\n{blank}c,{long}");
    assert_eq!(rows(csv), (expected.clone(), Some(format!("line {}", (1 << 20) + 5))));
    let lines =
        format!("{{\"K\":\"a\",\"v\":\"{long}\"}}\n{{\"K\":\"b\"}}\n{blank}{{\"K\":\"c\",\"v\":\"{long}\"}}");
    assert_eq!(rows(lines), (expected, None));
}

#[test]
fn a_padded_title_is_told_from_the_header_with_no_name_to_go_by() {
    let header = |text: &str| DataFile::open(input("f", text), &ReadOptions::default(), &[]).unwrap().names();
    for title in ["Stock,,\n", "Stock,,\n,,\n", "Stock,,\nMay 2024,,\n"] {
        assert_eq!(header(&format!("{title}{CLEAN}")), names("sku,name,price"), "{title}");
        assert_eq!(header(&format!("{title}a,b,c\nx,y,z\n").replace(',', ";")), names("a,b,c"), "{title}");
    }
    assert_eq!(header("Stock,\nsku,qty\nA1,5\n"), names("sku,qty"));
    assert_eq!(header("Item,,Sales,,,\na,b,c,d,e,f\n1,2,3,4,5,6\n"), names("a,b,c,d,e,f"));
    // These headers only leave some columns unnamed.
    assert_eq!(header("name,\nAnn,x\nBob,y\n"), names("name,column2"));
    assert_eq!(header("name,,\nAnn,1,2\nBob,3,4\n"), names("name,column2,column3"));
}
