//! The file that lists a checkpoint's runs, and their parts of indexes. Every number is a varint, and each list
//! follows its count.
//!
//! ```text
//! file    "keyfold-checkpoint" [version: u8] frame([description of the view] [position] [keyless records] [runs]
//!                                                and in version 2: [gaps])
//! run     [id] [length]                          and in version 2: [flags] [parts]
//! part    [id] [length] [names of its fields]
//! ```

use keyfold_log::Position;
use keyfold_wire::{DecodeError, Reader, frame, varint};

use crate::gaps::Gaps;

const MAGIC: &[u8] = b"keyfold-checkpoint";
/// The flag of a run that is stored by column.
const COLUMNAR: u64 = 1;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Manifest {
    pub(super) view: Vec<u8>,
    pub(super) position: Position,
    pub(super) keyless_records: u64,
    pub(super) gaps: Gaps,
    /// Newest first.
    pub(super) runs: Vec<ListedRun>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct ListedRun {
    pub(super) file: ListedFile,
    pub(super) is_columnar: bool,
    /// Each part of an index, with the index's fields.
    pub(super) indexes: Vec<(ListedFile, Vec<String>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ListedFile {
    pub(super) id: u64,
    pub(super) len: u64,
}

impl Manifest {
    /// It is of version 1 unless it needs more.
    pub(super) fn encode(&self) -> Vec<u8> {
        let has_new_runs = self.runs.iter().any(|run| run.is_columnar || !run.indexes.is_empty());
        let version = 1 + u8::from(has_new_runs || !self.gaps.is_empty());
        let mut out = [MAGIC, &[version]].concat();
        frame::put(&mut out, |out| {
            varint::put_bytes(out, &self.view);
            self.position.encode(out);
            varint::put(out, self.keyless_records);
            put_list(out, &self.runs, |out, run| run.encode(out, version));
            if version > 1 {
                self.gaps.encode(out);
            }
        });
        out
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let mut file = Reader::new(bytes);
        let (MAGIC, version @ (1 | 2)) = (file.take(MAGIC.len())?, file.byte()?) else {
            return Err(DecodeError::Invalid("it is not a checkpoint of format version 1 or 2"));
        };
        let mut reader = Reader::new(frame::read(&mut file)?);
        file.finish()?;
        let view = reader.bytes()?.to_vec();
        let (position, keyless_records) = (Position::decode(&mut reader)?, reader.varint()?);
        let runs = read_list(&mut reader, |reader| ListedRun::decode(reader, version))?;
        let gaps = if version > 1 { Gaps::decode(&mut reader)? } else { Gaps::default() };
        reader.finish()?;
        if !runs.is_sorted_by_key(|run: &ListedRun| run.is_columnar) {
            return Err(DecodeError::Invalid("a run of rows lies beneath a run of columns"));
        }
        Ok(Self { view, position, keyless_records, runs, gaps })
    }
}

impl ListedRun {
    fn encode(&self, out: &mut Vec<u8>, version: u8) {
        self.file.encode(out);
        if version > 1 {
            varint::put(out, if self.is_columnar { COLUMNAR } else { 0 });
            put_list(out, &self.indexes, |out, (file, fields)| {
                file.encode(out);
                put_list(out, fields, |out, field| varint::put_bytes(out, field.as_bytes()));
            });
        }
    }

    fn decode(reader: &mut Reader<'_>, version: u8) -> Result<Self, DecodeError> {
        let file = ListedFile::decode(reader)?;
        if version == 1 {
            return Ok(Self { file, is_columnar: false, indexes: Vec::new() });
        }
        let flags = reader.varint()?;
        if flags & !COLUMNAR != 0 {
            return Err(DecodeError::Invalid("a run is of an unknown kind"));
        }
        let indexes = read_list(reader, |reader| {
            Ok((ListedFile::decode(reader)?, read_list(reader, |reader| reader.text().map(String::from))?))
        })?;
        Ok(Self { file, is_columnar: flags == COLUMNAR, indexes })
    }
}

impl ListedFile {
    fn encode(self, out: &mut Vec<u8>) {
        varint::put(out, self.id);
        varint::put(out, self.len);
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self { id: reader.varint()?, len: reader.varint()? })
    }
}

fn put_list<T>(out: &mut Vec<u8>, items: &[T], put: impl Fn(&mut Vec<u8>, &T)) {
    varint::put(out, items.len() as u64);
    items.iter().for_each(|item| put(out, item));
}

fn read_list<T>(
    reader: &mut Reader<'_>,
    read: impl Fn(&mut Reader<'_>) -> Result<T, DecodeError>,
) -> Result<Vec<T>, DecodeError> {
    (0..reader.count()?).map(|_| read(reader)).collect()
}
