//! JSON Lines, arrays, a scan's lines, and streams.

use std::io::{Read, Write};

use super::*;
use crate::{Format, InputReader};

const ROWS: &str = r#"1 {"id":1,"at":{"city":"a b"}}
x {"id":"x","n":1.50}"#;

/// Gives one byte at a time.
struct Trickle(Cursor<Vec<u8>>);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        (&mut self.0).take(1).read(buffer)
    }
}

#[test]
fn every_layout_of_json_gives_the_same_rows() {
    let [first, second] = [r#"{"id": 1, "at": {"city": "a b"}}"#, r#"{"id":"x","n":1.50}"#];
    let pretty = |object: &str| object.replace('{', "{\n  ").replace('}', "\n}");
    for text in [
        format!("{first}\n{second}"),
        format!("\u{feff}\r\n {first} \r\n\r\n{second}\r\n"),
        format!("[{first},{second}]"),
        format!("[\n{},\n{}\n]\n", pretty(first), pretty(second)),
        format!("{}\n{}\n", pretty(first), pretty(second)),
    ] {
        assert_eq!(read(&text, "ID"), ROWS, "{text}");
        let trickle = Input::reader("f", Trickle(Cursor::new(text.into())));
        let mut file = DataFile::open(trickle, &ReadOptions::default(), &[]).unwrap();
        assert_eq!(records(&mut file, &names("id")).unwrap().len(), 2);
    }
    assert_eq!(read("[]", "id"), "");
    assert_eq!(read(r#"{"\u0069d":"\u00e9\/\u000a"}"#, "id"), "é/\n {\"id\":\"é/\\n\"}");
    assert_has(&read(first, "at.city,id"), &["a b/1 {"]);
}

#[test]
fn a_bad_record_names_its_place_and_cause() {
    for (line, cause) in [
        (r#"{"id":NaN}"#, r#"not valid JSON, from "NaN}" on (`ReadOptions::skip_bad_rows"#),
        (r#"{"id":2"#, "ends too soon"),
        ("[2]", "not a JSON object"),
        (r#"{"di":2}"#, r#""id" is missing; the record has "di""#),
        (r#"{"id":null}"#, "key is empty"),
        (r#"{"id":[2]}"#, "not text, a number or a boolean"),
    ] {
        let text = format!("{{\"id\":1}}\n{line}\n{{\"id\":3}}\n");
        assert_has(&read(&text, "id"), &["f, line 2: ", cause]);
        assert_has(&read_with(&text, "id", &skipping()), &["1 {", "3 {", "skipped 1 bad row, at line 2"]);
    }
    assert_has(&read("[{\"id\":1},\n\n{}]", "id"), &["record 2", "missing"]);
    assert_has(&read("[{\"id\":1},\n\n{\"id\":2} {}]", "id"), &["line 3", "not valid JSON"]);
    assert_has(&read("[{\"id\":1},\n{\"id\":2}", "id"), &["line 2", "ends too soon"]);
}

#[test]
fn a_scans_lines_give_their_keys_and_values_untouched() {
    let rows = ReadOptions { format: Some(Format::Rows), ..ReadOptions::default() };
    let text = r#"{"key":"a","value":{"b": 1.0}}
{"key_base64":"Yg==","value":"x\ny"}
{"key":"","value_base64":"eg=="}"#;
    assert_eq!(read_with(text, "", &rows), "a {\"b\": 1.0}\nb x\ny\n z");
    assert_has(&read_with(r#"{"key":"a"}"#, "", &rows), &["line 1", "needs key or key_base64, and value"]);
}

#[test]
fn a_stream_gives_each_line_as_it_comes_and_all_before_an_error() {
    let (pipe, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"{\"id\":1}\n{\"id\"").unwrap();
    let opened = InputReader::open(Input::reader("pipe", pipe), &ReadOptions::default(), &names("id"));
    let Ok(InputReader::Stream(mut stream)) = opened else { panic!("JSON Lines on a pipe are a stream") };
    let mut keys = Vec::new();
    assert!(stream.read(|record| keys.extend_from_slice(record.key)).unwrap());
    assert_eq!(keys, b"1");
    writer.write_all(b":2}\noops\n{\"id\":4}\n").unwrap();
    let error = stream.read(|record| keys.extend_from_slice(record.key)).unwrap_err();
    assert_has(&error.to_string(), &["pipe, line 3"]);
    assert_eq!(keys, b"12");
}
