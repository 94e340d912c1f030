//! Every file of a store, flipped at each byte, cut at each length and deleted.

use std::path::{Path, PathBuf};

use keyfold_disk::{DiskStore, Options, salvage};
use keyfold_log::conformance::{OwnedRecord, Tail, batch};
use keyfold_log::{Error, LogStore, Position};

use crate::support::*;

/// The bytes of `head` that hold process ids, which serve only for messages.
const NOTES: std::ops::Range<usize> = 113..128;

struct Sample {
    tree: Tree,
    commits: Vec<Vec<OwnedRecord>>,
    positions: Vec<Position>,
}

/// A store with a compacted part and two segments, batches of one frame and of several, and compressed frames.
fn sample() -> Sample {
    let dir = scratch();
    let options =
        Options { tuning: keyfold_disk::Tuning { frame_bytes: 12, segment_bytes: 250, ..SMALL }, ..small() };
    let log = log_with(dir.path(), options);
    let mut positions = Vec::new();
    let [d, k] = ["a=2 b d=", "k="].map(|writes| writes.to_owned() + &"1".repeat(60));
    for (index, writes) in
        ["a=1 b=1 c=1", &d, "e=1", "f=1", "g=1 h=1 i=1 j=1 c", "a=3", &k, "l=1 m=1"].iter().enumerate()
    {
        let writer = log.writer().unwrap();
        if index % 2 == 0 {
            writer.append(&batch(writes)).unwrap();
        } else {
            let mut transaction = writer.begin().unwrap();
            transaction.write(&batch(writes)).unwrap();
            transaction.commit().unwrap();
        }
        positions.push(Tail::read(&*log, None).unwrap().position());
        if index == 1 {
            log.compact().unwrap();
        }
    }
    drop(log);
    let tree = read_tree(dir.path());
    let count = |extension| tree.keys().filter(|path| has_extension(path, extension)).count();
    assert_eq!((count("base"), count("log")), (1, 2));
    Sample { commits: read(dir.path()).unwrap().commits, tree, positions }
}

/// Each way to damage one file: its path, and its new bytes unless it is deleted.
fn damages(tree: &Tree) -> Vec<(&PathBuf, Option<Vec<u8>>)> {
    let mut all = Vec::new();
    for (path, bytes) in tree.iter().filter_map(|(path, bytes)| Some((path, bytes.as_ref()?))) {
        all.push((path, None));
        for at in (0..bytes.len()).filter(|at| !path.ends_with("head") || !NOTES.contains(at)) {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1 << (at % 8);
            all.extend([(path, Some(flipped)), (path, Some(bytes[..at].into()))]);
        }
    }
    all
}

fn damaged_copy(tree: &Tree, path: &Path, bytes: Option<Vec<u8>>) -> tempfile::TempDir {
    let mut tree = tree.clone();
    match bytes {
        Some(bytes) => tree.insert(path.into(), Some(bytes)),
        None => tree.remove(path),
    };
    write_tree(&tree)
}

#[test]
fn any_damage_gives_the_right_records_or_an_error_that_names_the_file() {
    let Sample { tree, commits, positions } = sample();
    let all = damages(&tree);
    println!("{} kinds of damage", all.len());
    for (path, bytes) in all {
        let what = format!("{} as {bytes:?}", path.display());
        let dir = damaged_copy(&tree, path, bytes);
        let log = DiskStore::open(dir.path()).and_then(|store| LogStore::open(&store, "t"));
        let error = log.clone().and_then(|log| log.verify()).expect_err(&what);
        assert!(matches!(error, Error::Damaged { .. }) || path.ends_with("keyfold-store"), "{what}: {error}");
        assert!(error.to_string().contains(path.file_name().unwrap().to_str().unwrap()), "{what}: {error}");
        let Ok(log) = log else { continue };
        assert!(Tail::read(&*log, None).is_err(), "{what}");
        for position in positions.iter().step_by(2) {
            if let Ok(tail) = Tail::read(&*log, Some(position)) {
                let expected = commits.iter().flatten().filter(|record| record.offset >= position.offset(0));
                assert!(tail.resets.is_empty() && tail.records().eq(expected), "{what}");
            }
        }
    }
}

#[test]
fn salvage_keeps_whole_batches_and_lists_all_that_it_lost() {
    let Sample { tree, commits, .. } = sample();
    for (path, bytes) in damages(&tree)
        .into_iter()
        .step_by(3)
        .chain(tree.keys().filter(|path| tree[*path].is_some()).map(|path| (path, None)))
    {
        let what = format!("{} as {bytes:?}", path.display());
        let is_one_flip = bytes.as_ref().map(Vec::len) == tree[path].as_ref().map(Vec::len);
        let (dir, to) = (damaged_copy(&tree, path, bytes), scratch());
        let [table] = &salvage(dir.path(), to.path(), &Options::default()).unwrap()[..] else {
            panic!("{what}")
        };
        let kept: Vec<_> = read(to.path()).unwrap().records().cloned().collect();
        let lost: Vec<_> = table.losses.iter().filter_map(|loss| loss.offsets.clone()).collect();
        let is_lost = |record: &OwnedRecord| lost.iter().any(|lost| lost.contains(&record.offset));
        assert!(
            kept.iter().eq(commits.iter().flatten().filter(|record| !is_lost(record))),
            "{what}: {table:?}"
        );
        assert_eq!(table.records, kept.len() as u64);
        assert!(
            commits[1..].iter().all(|commit| commit.iter().all(is_lost) || !commit.iter().any(is_lost)),
            "{what}"
        );
        assert!(
            !is_one_flip || commits.iter().filter(|commit| commit.iter().any(is_lost)).count() <= 1,
            "{what}"
        );
        append(&*log(to.path()), &["z=1"]);
        log(to.path()).verify().unwrap();
    }
}

/// A loss of power leaves the last transaction of version 2 only in the journal, where damage is as a torn write.
#[test]
fn damage_to_a_store_of_either_format_is_named_or_harmless_before_and_after_a_write() {
    for (tree, may_be_torn) in [(version_1(), None), (version_2(), Some(" fig=5"))] {
        let whole = read(write_tree(&tree).path()).unwrap().text();
        let torn = may_be_torn.and_then(|last| whole.strip_suffix(last));
        for (path, bytes) in damages(&tree).into_iter().filter(|(path, _)| !path.starts_with("roles")) {
            let what = format!("{} as {bytes:?}", path.display());
            let dir = damaged_copy(&tree, path, bytes);
            let before = read(dir.path()).map(|tail| tail.text());
            match &before {
                Ok(text) => assert!(
                    *text == whole || has_extension(path, "journal") && Some(&**text) == torn,
                    "{what}"
                ),
                Err(error) => {
                    assert!(
                        error.to_string().contains(path.file_name().unwrap().to_str().unwrap()),
                        "{what}: {error}"
                    )
                }
            }
            let log = DiskStore::open(dir.path()).and_then(|store| LogStore::open(&store, "t"));
            let is_written =
                log.and_then(|log| log.writer()).is_ok_and(|it| it.append(&batch("z=1")).is_ok());
            let expected = before.ok().map(|text| text + if is_written { " z=1" } else { "" });
            assert_eq!(read(dir.path()).ok().map(|tail| tail.text()), expected, "{what}");
        }
    }
}

#[test]
fn salvage_takes_from_the_journal_what_a_segment_lacks_and_reports_a_damaged_one() {
    let tree = version_2();
    let whole = read(write_tree(&tree).path()).unwrap().text();
    let is_lost = |name: &'static str| {
        move |path: &&PathBuf| path.starts_with("tables/t") && path.to_string_lossy().ends_with(name)
    };
    for (name, expected) in [("head", &*whole), ("journal", whole.strip_suffix(" fig=5").unwrap())] {
        let (dir, to) = (damaged_copy(&tree, tree.keys().find(is_lost(name)).unwrap(), None), scratch());
        let tables = salvage(dir.path(), to.path(), &Options::default()).unwrap();
        assert_eq!(read(to.path()).unwrap().text(), expected);
        assert!(tables[0].losses[0].to_string().contains(name) && tables[1].losses.is_empty());
        assert_eq!(tables[1].records, 2);
    }
}

#[test]
fn a_file_from_another_table_is_damage() {
    let (Sample { tree, .. }, other) = (sample(), sample().tree);
    for (path, bytes) in
        other.into_iter().filter(|(path, bytes)| bytes.is_some() && path.starts_with("tables"))
    {
        assert!(
            matches!(read(damaged_copy(&tree, &path, bytes).path()), Err(Error::Damaged { .. })),
            "{path:?}"
        );
    }
}

#[test]
fn a_segment_from_a_copy_that_went_its_own_way_is_damage_and_no_endless_reset() {
    let original = scratch();
    append(&*log(original.path()), &["a=1"]);
    let [mut ours, theirs] = [(); 2].map(|()| {
        let copy = write_tree(&read_tree(original.path()));
        let log = log(copy.path());
        append(&*log, &["a=2"]);
        log.compact().unwrap();
        append(&*log, &["b=1"]);
        read_tree(copy.path())
    });
    ours.extend(theirs.into_iter().filter(|(path, _)| has_extension(path, "log")));
    assert!(matches!(read(write_tree(&ours).path()), Err(Error::Damaged { .. })));
}

#[test]
fn a_damaged_table_can_be_dropped() {
    let Sample { tree, .. } = sample();
    for path in tree.keys().filter(|path| path.starts_with("tables") && tree[*path].is_some()) {
        let dir = damaged_copy(&tree, path, None);
        DiskStore::open(dir.path()).unwrap().remove("t").unwrap();
        assert_eq!(dir.path().join("tables").read_dir().unwrap().count(), 0);
    }
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let Sample { tree, .. } = sample();
    for (path, bytes) in tree.iter().filter_map(|(path, bytes)| Some((path, bytes.as_ref()?))) {
        let mut reader = keyfold_wire::Reader::new(bytes);
        let mut header = keyfold_wire::frame::read(&mut reader).unwrap().to_vec();
        header[8] = 3;
        let mut newer = Vec::new();
        keyfold_wire::frame::put(&mut newer, |out| out.extend(header));
        let dir = damaged_copy(&tree, path, Some([&newer, reader.rest()].concat()));
        for error in
            [read(dir.path()).err(), salvage(dir.path(), scratch().path(), &Options::default()).err()]
        {
            assert!(
                error.is_some_and(|error| error.to_string().contains("has format version 3")),
                "{path:?}"
            );
        }
    }
}
