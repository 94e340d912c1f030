//! Users' files. An import and a query read them by different paths, which must agree.

use std::io::Cursor;

use keyfold::Filter;
use keyfold::formats::{
    Batch, CsvExport, DataFile, Decimal, FileError, Format, Input, InputReader, Pass, ReadOptions,
};
use keyfold::rows::{Value, field, is_object, members};
use serde_json::value::RawValue;

use super::choices::Choices;
use super::{Target, samples_of};

fn input(text: &[u8]) -> Input {
    Input::reader("file", Cursor::new(text.to_vec()))
}

/// The names of the columns, and the rows that an import keyed by the first would write.
fn import(text: &[u8], options: &ReadOptions) -> Result<(Vec<String>, Vec<Vec<u8>>), FileError> {
    let mut file = DataFile::open(input(text), options, &[])?;
    let (names, mut rows) = (file.names(), Vec::new());
    let key = &names[..names.len().min(usize::from(file.format() != Format::Rows))];
    let checked = file.check(key, &|_| {})?;
    file.each_record(key, |record| {
        rows.push(record.value.to_vec());
        Ok::<_, FileError>(())
    })
    .expect("a file that passed its check reads");
    assert_eq!(rows.len() as u64, checked.records);
    assert!(file.format() == Format::Rows || rows.iter().all(|row| is_object(row)));
    assert!(
        file.format() == Format::Rows
            || rows.iter().all(|row| serde_json::from_slice::<&RawValue>(row).is_ok())
    );
    Ok((names, rows))
}

fn values_of(rows: &[Vec<u8>], names: &[String]) -> Vec<Vec<Value<'static>>> {
    rows.iter().map(|row| names.iter().map(|name| field(row, name).into_owned()).collect()).collect()
}

fn scan(text: &[u8], options: &ReadOptions, names: &[String]) -> Result<Vec<Vec<Value<'static>>>, FileError> {
    let mut file = DataFile::open(input(text), options, &[])?;
    let gather = |rows: &mut Vec<_>, batch: &Batch<'_>| {
        let row = |row| (0..names.len()).map(|column| batch.column(column).value(row).into_owned()).collect();
        rows.extend((0..batch.len()).map(row));
        Ok::<_, FileError>(())
    };
    loop {
        let mut workers = [Vec::new()];
        if file.scan(names, &Filter::all(), &mut workers, gather)? == Pass::Done {
            return Ok(workers.concat());
        }
    }
}

/// Imports `text`, and checks that a query sees the same.
fn read_both_ways(text: &[u8], options: &ReadOptions) -> Option<(Vec<String>, Vec<Vec<u8>>)> {
    let imported = import(text, options).ok();
    let scanned = scan(text, options, imported.as_ref().map_or(&["k".into()], |(names, _)| names));
    // A query has no key, so it skips fewer rows.
    if let Some((names, rows)) = imported.as_ref().filter(|_| !options.skip_bad_rows) {
        assert_eq!(scanned.unwrap(), values_of(rows, names));
    }
    imported
}

/// The first byte picks the options.
pub(super) const CSV: Target = Target {
    name: "csv",
    check: check_csv,
    samples: || {
        let utf16: Vec<_> = "\u{feff}k\tv\r\né\t1\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = [
            "k,n,t\na,1.50,x\nb,NA,\"y,\"\"z\"\"\r\nw\"\nc,-2e3,'=1\nd,,a cell that fills up a vector of sixty-four bytes\n",
            "\u{feff}sep=;\r\nA title\r\n\r\nk;n;t;\r\na;1.234,5;007;\r\n;;;\r\nb; 2,25 ;\"\";\r\n",
            "k|n\ra|12345678901234567890\rb|.5\rc|\\N",
            "k, n, m\na, \"1,234.5\", 1\nb, 2, 0.125\n",
        ];
        let texts = [samples_of(texts), vec![utf16]].concat();
        texts.iter().flat_map(|text| (0..8).map(|first| [&[first], &text[..]].concat())).collect()
    },
};

fn check_csv(input: &[u8]) {
    let mut choices = Choices(input);
    let plain = ReadOptions { format: Some(Format::Csv), ..ReadOptions::default() };
    let exact = ReadOptions { delimiter: Some(b','), header_line: Some(1), ..plain.clone() };
    let options = match choices.below(8) {
        0 => plain,
        1 => return compare_cells(choices.0, exact),
        2 => ReadOptions { skip_bad_rows: true, ..plain },
        3 => ReadOptions { no_quotes: true, nulls: vec!["x".into(), "1".into()], ..plain },
        4 => ReadOptions { decimal: Some(Decimal::Comma), ..plain },
        5 => ReadOptions { decimal: Some(Decimal::Point), ..plain },
        6 => ReadOptions { header_line: Some(0), encoding: Some("windows-1252".into()), ..plain },
        _ => ReadOptions::default(),
    };
    let Some((names, rows)) = read_both_ways(choices.0, &options) else { return };
    // A null key, which --null can make, is exported as an empty one, and that is refused.
    let is_null = |row: &Vec<Value<'_>>| row.first().is_none_or(Value::is_null);
    // A NUL in the first line marks a file as binary.
    if options.format.is_none()
        || names.concat().contains('\0')
        || rows.is_empty()
        || values_of(&rows, &names).iter().any(is_null)
    {
        return;
    }
    let (mut export, mut exported) = (CsvExport::new(false), Vec::new());
    rows.iter().for_each(|row| export.push(b"", row).unwrap());
    let emit = |line: &[u8]| {
        exported.extend([line, b"\n"].concat());
        Ok(())
    };
    export.finish(emit).unwrap();
    let again = import(&exported, &exact)
        .map(|(_, rows)| values_of(&rows, &names))
        .map_err(|error| error.to_string());
    assert_eq!(again, Ok(values_of(&rows, &names)), "{}", exported.escape_ascii());
}

/// A file that is accepted has the cells that the csv crate finds, but for the spaces and guards around them.
fn compare_cells(text: &[u8], options: ReadOptions) {
    let Ok((names, _)) = import(text, &options) else { return };
    let Some((_, rows)) = read_both_ways(text, &ReadOptions { text: names, ..options }) else { return };
    // The csv crate knows no other encoding, no sep= line, and no quotes with spaces around them.
    let Ok(plain) = str::from_utf8(text) else { return };
    if plain.to_lowercase().contains("sep=")
        || [" \"", "\t\"", "\u{a0}\""].iter().any(|padded| plain.contains(padded))
    {
        return;
    }
    let core = |cell: &str| cell.trim_matches([' ', '\t', '\u{a0}', '\'']).to_owned();
    let filled = |mut row: Vec<String>| {
        row.truncate(row.iter().rposition(|cell| !cell.is_empty())? + 1);
        Some(row)
    };
    let reader = csv::ReaderBuilder::new().flexible(true).has_headers(false).from_reader(text);
    let is_blank = |record: &csv::StringRecord| record.as_slice().bytes().all(|byte| byte == b' ');
    let below_header = reader.into_records().map(Result::unwrap).skip_while(is_blank).skip(1);
    let expected: Vec<_> =
        below_header.filter_map(|record| filled(record.iter().map(core).collect())).collect();
    let cells = |row: &Vec<u8>| {
        members(row).unwrap().iter().map(|(_, raw)| core(&raw.text().unwrap_or_default())).collect()
    };
    assert_eq!(rows.iter().map(cells).filter_map(filled).collect::<Vec<_>>(), expected);
}

/// The first byte picks the format.
pub(super) const JSON_FILE: Target = Target {
    name: "json-file",
    check: check_json,
    samples: || {
        samples_of([
            "\0{\"k\":\"a\",\"n\":1}\r\n\n{\"n\":[2, {}],\"k\":7}\n",
            "\x01[\n {\"k\": \"é\\n\", \"n\": 1.50},\n {\"k\": \"b\", \"n\": null}\n]",
            "\x01{\"k\":\n1} {\"k\":true}",
            "\x02{\"key\":\"a\",\"value\":{\"n\":1}}\n{\"key_base64\":\"/w==\",\"value_base64\":\"/w==\"}\n{\"key\":\"\",\"value\":\"t\"}",
            "\x02{\"event\":\"insert\",\"key\":[1],\"value\":{}}\n{\"event\":\"reset\"}\n{\"event\":\"remove\",\"key_base64\":\"/w==\"}",
        ])
    },
};

fn check_json(bytes: &[u8]) {
    let mut choices = Choices(bytes);
    let format = choices.pick(&[Format::JsonLines, Format::Json, Format::Rows]);
    let (text, options) = (choices.0, ReadOptions { format: Some(format), ..ReadOptions::default() });
    if let Ok(InputReader::Events(mut events)) = InputReader::open(input(text), &options, &[]) {
        while events.read(|_, _| {}).unwrap_or(false) {}
        return assert!(import(text, &options).is_err(), "events are never taken for rows");
    }
    let Some((names, rows)) = read_both_ways(text, &options) else { return };
    let key = &names[..names.len().min(usize::from(format != Format::Rows))];
    if let Ok(InputReader::Stream(mut lines)) = InputReader::open(input(text), &options, key) {
        let mut streamed = Vec::new();
        while lines.read(|record| streamed.push(record.value.to_vec())).unwrap() {}
        assert_eq!(streamed, rows);
    }
    let values =
        serde_json::Deserializer::from_slice(text).into_iter().collect::<Result<Vec<serde_json::Value>, _>>();
    if let Some(values) = values.ok().filter(|_| format != Format::Rows) {
        let expected =
            values.iter().flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), |all| all));
        let found: Vec<serde_json::Value> =
            rows.iter().map(|row| serde_json::from_slice(row).unwrap()).collect();
        assert!(found.iter().eq(expected), "{found:?}");
    }
}
