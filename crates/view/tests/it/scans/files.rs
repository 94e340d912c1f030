//! Files, against what an import would store.

use std::fmt::Write;

use keyfold_formats::{DataFile, FileError, Input, ReadOptions};
use keyfold_rows::{Cast, Expr, Filter, Kinds, Op, Value, field};
use keyfold_table::whole_value;
use keyfold_view::{Node, ScanColumn, Source};

use super::{named, plan, run, scan, sorted};

fn input(name: &str, text: &str) -> Input {
    Input::reader(name, std::io::Cursor::new(text.to_owned()))
}

/// Scans the file twice in one plan, and compares that with its records.
fn assert_as_imported(name: &str, text: &str, fields: &[&str], filter: &Filter) -> Source {
    let (mut file, mut expected) =
        (DataFile::open(input(name, text), &ReadOptions::default(), &[]).unwrap(), Vec::new());
    let (mut line, mut counted) = (1, 0);
    file.check(&[], &|_| {}).unwrap();
    file.each_record(&[], |record| {
        line += text[std::mem::replace(&mut counted, record.offset)..record.offset].matches('\n').count();
        let (key, cells) = (format!("line {line}"), fields.iter().map(|name| field(record.value, name)));
        if filter.matches(key.as_bytes(), record.value) {
            let row =
                cells.chain([key.into(), whole_value(record.value), Value::Null]).map(Value::into_owned);
            expected.extend(vec![Vec::from_iter(row); 2]);
        }
        Ok::<_, FileError>(())
    })
    .unwrap();
    let source = Source::file(input(name, text), &ReadOptions::default()).unwrap();
    let others = [ScanColumn::Key, ScanColumn::Value, ScanColumn::Version];
    let columns = Vec::from_iter(fields.iter().map(|name| named(name)).chain(others));
    let both =
        plan(Node::Union, [scan(&source, filter, &columns), scan(&source, filter, &columns)], columns.len());
    assert!(!expected.is_empty() && sorted(run(both)) == sorted(expected));
    source
}

fn rare() -> Filter {
    let late = Expr::Compare(Expr::Key.into(), Op::Gt, Expr::literal("line 2").into());
    Filter::from_expr(late).field("n = 3").unwrap()
}

#[test]
fn the_types_of_a_csv_file_are_settled_before_its_first_row() {
    // The quoted cells look like rows, so the file cannot be split at a line's end.
    for note in ["-".repeat(60), format!("\"{}\"", "1,2,x,y\n".repeat(8))] {
        let mut text = String::from("n,late,at,note\n");
        (0..8000).for_each(|row| writeln!(text, "{},{row},2024-01-02 03:04,{note}", row % 50).unwrap());
        text += "3,x,,\n";
        let source =
            assert_as_imported("a.csv", &text, &["late", "none", &Cast::Timestamp.of("at")], &rare());
        assert_eq!(source.kinds("late", Kinds::ALL).unwrap(), Kinds::TEXT);
        assert!(source.kinds("late", Kinds::NUMBER).unwrap_err().to_string().contains(r#"has "x""#));
        assert_eq!(source.fields().unwrap(), ["n", "late", "at", "note"]);
        assert!(
            source.notes()[0].to_string().starts_with(r#"column "late" is text"#),
            "{:?}",
            source.notes()
        );
        assert_eq!(source.estimate(&Filter::all()).unwrap().total, 8001.0);
        assert_eq!(source.distinct("n").unwrap(), 50.0);
        assert_eq!(run(scan(&source, &Filter::all(), &[])).len(), 8001);
    }
}

#[test]
fn a_doubtful_column_fails_only_the_scans_that_read_it() {
    let source = Source::file(input("a.csv", "a,b\n1,\"1,500\"\n"), &ReadOptions::default()).unwrap();
    assert_eq!(source.kinds("a", Kinds::ALL).unwrap(), Kinds::NUMBER);
    assert!(source.kinds("b", Kinds::ALL).unwrap_err().to_string().contains("1,500"));
    assert_eq!(run(scan(&source, &Filter::all(), &[named("a")])), [[Value::from(1)]]);
    assert!(!source.is_empty().unwrap());
    assert!(Source::file(input("a.csv", "a,b\n"), &ReadOptions::default()).unwrap().is_empty().unwrap());
}

#[test]
fn the_fields_and_kinds_of_a_json_file_come_from_all_its_records() {
    let mut text = String::new();
    (0..8000).for_each(|row| writeln!(text, r#"{{"z":{row}, "n":{},"pad":"{:60}"}}"#, row % 50, "").unwrap());
    text += "\n{\"n\":3,\"z\":true,\"b\":1,\"a\":null}";
    let source = assert_as_imported("a.jsonl", &text, &["z", "b"], &rare());
    assert!(source.has_field("a").unwrap() && !source.has_field("A").unwrap());
    assert_eq!(source.fields().unwrap(), ["z", "n", "pad", "a", "b"]);
    assert_eq!(source.kinds("z", Kinds::TEXT).unwrap(), Kinds::NUMBER | Kinds::BOOLEAN);
}
