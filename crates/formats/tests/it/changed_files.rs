//! A file that changes while it is read is an error, and no byte of the new file is used.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::SystemTime;

use keyfold_formats::{DataFile, FileError, Input, Problem, ReadOptions};
use keyfold_rows::Filter;
use tempfile::TempDir;

/// A CSV file and one of JSON Lines, whose every row holds `old`.
fn files(folder: &TempDir) -> [PathBuf; 2] {
    let csv = format!("k\n{}", "old\n".repeat(500_000));
    [("a.csv", csv), ("a.jsonl", "{\"k\":\"old\"}\n".repeat(200_000))].map(|(name, text)| {
        let path = folder.path().join(name);
        fs::write(&path, text).unwrap();
        // So that a rewrite shows even where the clock is coarse.
        File::options().write(true).open(&path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        path
    })
}

fn open(path: &PathBuf) -> DataFile {
    DataFile::open(Input::path(path), &ReadOptions::default(), &[]).unwrap()
}

#[track_caller]
fn assert_changed<T: std::fmt::Debug>(outcome: Result<T, FileError>) {
    let error = outcome.unwrap_err();
    assert!(matches!(*error.problem, Problem::Changed), "{error}");
}

#[test]
fn a_file_that_is_cut_short_is_an_error_in_every_pass() {
    let (folder, key) = (TempDir::new().unwrap(), ["k".to_owned()]);
    for path in files(&folder) {
        let mut file = open(&path);
        file.check(&key, &|_| {}).unwrap();
        File::options().write(true).open(&path).unwrap().set_len(10).unwrap();
        assert_changed(file.each_record(&key, |_| Ok(())));
        assert_changed(file.scan(&key, &Filter::all(), &mut [(), ()], |(), _| Ok(())));
        assert_changed(file.check(&key, &|_| {}));
    }
}

#[test]
fn a_rewrite_changes_no_record_that_is_lent_and_ends_the_reading() {
    let (folder, key) = (TempDir::new().unwrap(), ["k".to_owned()]);
    for path in files(&folder) {
        let mut file = open(&path);
        file.check(&key, &|_| {}).unwrap();
        let mut rewrite = Some(fs::read_to_string(&path).unwrap().replace("old", "new"));
        assert_changed(file.each_record(&key, |record| {
            rewrite.take().into_iter().for_each(|text| fs::write(&path, text).unwrap());
            assert_eq!(record.value, br#"{"k":"old"}"#);
            Ok(())
        }));
    }
}

#[test]
fn a_file_that_is_replaced_by_a_rename_is_read_as_it_was() {
    let (folder, key) = (TempDir::new().unwrap(), ["k".to_owned()]);
    let [path, other] = files(&folder);
    let mut file = open(&path);
    fs::rename(other, path).unwrap();
    assert_eq!(file.check(&key, &|_| {}).unwrap().records, 500_000);
}
