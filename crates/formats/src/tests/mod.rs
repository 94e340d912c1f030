//! These sit inside the crate so that they can shrink spans and pick instruction sets.

mod export;
mod json;
mod limits;
mod model;
mod ordinary;
mod types;

use std::io::Cursor;

use super::{DataFile, FileError, Input, ReadOptions};

fn input(name: &str, bytes: impl AsRef<[u8]>) -> Input {
    Input::reader(name, Cursor::new(bytes.as_ref().to_vec()))
}

fn names(list: &str) -> Vec<String> {
    list.split(',').filter(|name| !name.is_empty()).map(String::from).collect()
}

/// The key and value of each record.
fn records(file: &mut DataFile, keys: &[String]) -> Result<Vec<(String, String)>, FileError> {
    let (checked, mut records) = (file.check(keys, &|_| {})?, Vec::new());
    file.each_record(keys, |record| {
        let [key, value] =
            [record.key, record.value].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        records.push((key, value));
        Ok::<_, FileError>(())
    })?;
    assert_eq!(checked.records, records.len() as u64);
    Ok(records)
}

/// Each record as `KEY VALUE`, a line each, and then the notes; or else the error.
fn read_with(text: impl AsRef<[u8]>, keys: &str, options: &ReadOptions) -> String {
    let read = || -> Result<Vec<String>, FileError> {
        let mut file = DataFile::open(input("f", text), options, &names(keys))?;
        let records = records(&mut file, &names(keys))?;
        Ok(records
            .into_iter()
            .map(|(key, value)| format!("{key} {value}"))
            .chain(file.notes().iter().map(ToString::to_string))
            .collect())
    };
    read().map_or_else(|error| error.to_string(), |lines| lines.join("\n"))
}

fn read(text: impl AsRef<[u8]>, keys: &str) -> String {
    read_with(text, keys, &ReadOptions::default())
}

fn skipping() -> ReadOptions {
    ReadOptions { skip_bad_rows: true, ..ReadOptions::default() }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} in:\n{text}");
}
