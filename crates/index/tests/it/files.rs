//! Runs in files that others can reach, and temporary files that they cannot.

use std::fs::{self, File};

use keyfold_index::{Run, RunBuilder, TempFile};

#[test]
fn rewriting_or_cutting_a_file_changes_nothing_in_a_run_that_was_safely_opened() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("run");
    let mut builder = RunBuilder::new(File::create(&path).unwrap());
    builder.push(b"door", Some(b"shut")).unwrap();
    builder.finish().unwrap();
    let open = || File::open(&path).unwrap();
    let runs =
        [Run::open(&path), Run::from_file(open()), Run::from_named_file(open(), "run")].map(Result::unwrap);
    let borrowed = runs.each_ref().map(|run| run.get("door").unwrap().unwrap());
    for len in [runs[0].size() as usize, 0] {
        fs::write(&path, vec![b'x'; len]).unwrap();
        assert_eq!(borrowed, [b"shut"; 3]);
        runs.iter().for_each(|run| run.verify().unwrap());
    }
}

#[test]
fn a_temporary_file_that_cannot_be_made_names_its_folder() {
    let directory = tempfile::tempdir().unwrap();
    let missing = directory.path().join("missing");
    let error = TempFile::new_in(&missing).unwrap_err();
    assert!(error.to_string().contains(missing.to_str().unwrap()), "{error}");
}
