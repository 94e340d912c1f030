//! A store on disk, in which the input takes the place of one file. Its first byte says which.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use keyfold::disk::{DiskStore, Options, salvage};
use keyfold::log::conformance::Tail;
use keyfold::log::{AppendError, LogStore, Position, Result};
use keyfold::wire::frame::{self, HEADER_LEN};
use keyfold::{Batch, ErrorKind, Filter, OpenOptions, Scan};

use super::{Target, scans};
use crate::folder;

type Files = Vec<(PathBuf, Vec<u8>)>;

/// A store of each format version.
static LOGS: LazyLock<[Files; 2]> = LazyLock::new(|| {
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/../../crates/disk/tests/fixtures");
    [1, 2].map(|version| folder::read(format!("{fixtures}/version-{version}")))
});
static STORE_FILES: LazyLock<Files> = LazyLock::new(|| folder::read(folder::FIRST_STORE));

/// Gives each frame the checksum of its bytes, so that the decoder behind the check is reached.
pub(super) fn seal(frames: &mut [u8]) {
    seal_with_gaps(frames, std::iter::repeat(0));
}

/// As [`seal`], where each frame is followed by so many other bytes.
fn seal_with_gaps(mut frames: &mut [u8], gaps: impl Iterator<Item = usize>) {
    for gap in gaps {
        let Some((header, rest)) = frames.split_first_chunk_mut::<HEADER_LEN>() else { return };
        let Some((payload, rest)) = rest.split_at_mut_checked(frame::payload_len(*header)) else { return };
        let checksum = frame::checksum(&[&header[..4], payload]);
        header[4..].copy_from_slice(&checksum.to_le_bytes());
        frames = rest.get_mut(gap..).unwrap_or_default();
    }
}

fn samples(files: &Files, is_wanted: fn(&Path) -> bool) -> Vec<Vec<u8>> {
    let wanted = (0..).zip(files).filter(|(_, (path, _))| is_wanted(path));
    wanted.map(|(index, (_, bytes))| [&[index], &bytes[..]].concat()).collect()
}

pub(super) const LOG: Target = Target {
    name: "log",
    check: check_log,
    samples: || samples(&LOGS.concat(), |path| !path.starts_with("tables/u")),
};

fn read_log(store: &Path, from: Option<&Position>) -> Result<Tail> {
    Tail::read(&*LogStore::open(&DiskStore::open(store)?, "t")?, from)
}

fn write_together(store: &Path) -> Result<(), AppendError> {
    let store = DiskStore::open(store)?;
    let set = store.log_set(&[&*LogStore::open(&store, "t")?, &*LogStore::open(&store, "u")?])?;
    set.ends()?;
    let mut transaction = set.begin()?;
    (0..2).try_for_each(|log| transaction.write(log, Batch::new().put("both", "1")))?;
    transaction.commit().map(drop)
}

fn check_log(input: &[u8]) {
    static ENDS: LazyLock<[Position; 2]> = LazyLock::new(|| {
        LOGS.each_ref().map(|files| read_log(folder::write(files).path(), None).unwrap().position())
    });
    let Some((&index, bytes)) = input.split_first() else { return };
    let version = usize::from(usize::from(index) >= LOGS[0].len());
    let (mut files, end) = (LOGS[version].clone(), &ENDS[version]);
    let Some((path, file)) = files.get_mut(usize::from(index) - version * LOGS[0].len()) else { return };
    *file = bytes.into();
    // Process ids follow the header of a `head`, and a seal follows the three frames of each record of a journal.
    let (first_gap, gap) = match path.extension() {
        _ if path.ends_with("head") => (15, 0),
        extension => (0, if extension == Some("journal".as_ref()) { 8 } else { 0 }),
    };
    seal_with_gaps(file, [first_gap].into_iter().chain([0, 0, gap].into_iter().cycle()));
    let (store, copy) = (folder::write(&files), folder::scratch());

    let salvaged = salvage(store.path(), copy.path(), &Options::default()).unwrap_or_default();
    if let Some(table) = salvaged.first() {
        assert_eq!(read_log(copy.path(), None).unwrap().records().count() as u64, table.records);
    }
    let Ok(log) = DiskStore::open(store.path()).and_then(|store| LogStore::open(&store, "t")) else { return };
    let is_sound = log.verify().is_ok();
    for offset in [0, 3, 7, 9] {
        let _ = read_log(store.path(), Some(&Position { offsets: [offset][..].into(), ..end.clone() }));
    }
    let before = read_log(store.path(), None);
    assert!(!is_sound || before.is_ok(), "verify passed a log that cannot be read");
    let _ = write_together(store.path());
    let appended = log.writer().is_ok_and(|writer| writer.append(Batch::new().put("new", "1")).is_ok());
    let compacted = log.compact();
    if is_sound && appended && compacted.is_ok() {
        assert_eq!(read_log(store.path(), None).unwrap().records().last().unwrap().key, b"new");
    }
}

fn is_checkpoint(path: &Path) -> bool {
    path.iter().any(|part| part == "cache")
}

/// A store whose checkpoint has indexes, and a later write that makes one of their entries stale.
static INDEXED_FILES: LazyLock<Files> = LazyLock::new(|| {
    let store = folder::scratch();
    let table = open_stock(store.path());
    scans::fill(&table);
    scans::INDEXES.iter().for_each(|fields| table.create_index(fields[0], fields.iter().copied()).unwrap());
    table.compact().unwrap();
    table.put("k1", r#"{"qty":3}"#).unwrap();
    drop(table);
    let mut files = folder::read(store.path());
    // The checkpoint's files have random names.
    files.sort_by_key(|(path, bytes)| {
        (!is_checkpoint(path), path.extension().map(ToOwned::to_owned), bytes.len())
    });
    files
});

/// Bits of the first byte. One leaves the checksums as they are.
const UNSEALED: u8 = 0x80;
/// The other chooses [`INDEXED_FILES`]. Those differ in each process, so the input says which of their bits to flip.
const INDEXED: u8 = 0x40;

pub(super) const CHECKPOINT: Target = Target {
    name: "checkpoint",
    check: check_checkpoint,
    samples: || {
        let unchanged = |sample: Vec<u8>| [vec![sample[0] | INDEXED], vec![0; sample.len() - 1]].concat();
        let indexed = samples(&INDEXED_FILES, is_checkpoint).into_iter().map(unchanged);
        let sealed = samples(&STORE_FILES, is_checkpoint).into_iter().chain(indexed);
        sealed.flat_map(|sample| [[&[sample[0] | UNSEALED], &sample[1..]].concat(), sample]).collect()
    },
};

fn open_stock(store: &Path) -> keyfold::Table {
    let mut options = OpenOptions::default();
    options.tables.follow = false;
    options.open(store).unwrap().table("stock").unwrap()
}

fn check_checkpoint(input: &[u8]) {
    let Some((&first, bytes)) = input.split_first() else { return };
    let sound: &Files = if first & INDEXED == 0 { &STORE_FILES } else { &INDEXED_FILES };
    let mut files = sound.clone();
    let chosen = files.get_mut(usize::from(first & !(UNSEALED | INDEXED)));
    let Some((path, file)) = chosen.filter(|(path, _)| is_checkpoint(path)) else { return };
    let mut bytes = bytes.to_vec();
    if first & INDEXED != 0 {
        bytes.iter_mut().zip(&*file).for_each(|(byte, sound)| *byte ^= sound);
    }
    let mut sealed = bytes.clone();
    match path.extension() {
        Some(_) => super::runs::seal(&mut sealed),
        None => seal(sealed.get_mut("keyfold-checkpoint".len() + 1..).unwrap_or_default()),
    }
    let written = if first & UNSEALED == 0 { &sealed } else { &bytes };
    let is_forged = *written == sealed && written != file;
    file.clone_from(written);

    let rows = |table: &keyfold::Table| {
        let ordered = ["", "qty", "bin:desc", "bin,qty"].map(|order| Scan::all().order_by(order).unwrap());
        let filtered = ["qty = 1", "qty > 0"].map(|test| test.parse::<Filter>().unwrap().unchecked().into());
        let read = |scan: Scan| {
            Ok((table.count(scan.clone())?, table.scan(scan)?.collect::<keyfold::Result<Vec<_>>>()?))
        };
        ordered.into_iter().chain(filtered).map(read).collect::<keyfold::Result<Vec<_>>>()
    };
    let store = folder::write(&files);
    let table = open_stock(store.path());
    match rows(&table) {
        Err(error) => assert_eq!(error.kind(), ErrorKind::Damaged, "{error}"),
        Ok(_) if is_forged => {}
        found => assert_eq!(found, rows(&open_stock(folder::write(sound).path()))),
    }
    if table.put("new", "1").is_ok() && table.compact().is_ok() && !is_forged {
        assert_eq!(table.get("new").unwrap().unwrap(), "1");
        table.verify().unwrap();
    }
}
