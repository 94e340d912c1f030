//! The frame that starts every file, and names its kind and format version.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use keyfold_log::{Error, Result};
use keyfold_wire::{DecodeError, Reader, frame};

const VERSION: u8 = 2;

/// The bytes of a header before its body.
pub(crate) const PREFIX_LEN: usize = frame::HEADER_LEN + size_of::<Kind>() + 1;

pub(crate) type Kind = [u8; 8];
pub(crate) const STORE: Kind = *b"kf-store";
pub(crate) const SETTINGS: Kind = *b"kf-table";
pub(crate) const HISTORY: Kind = *b"kf-hist\0";
pub(crate) const HEAD: Kind = *b"kf-head\0";
pub(crate) const SEGMENT: Kind = *b"kf-log\0\0";
pub(crate) const BASE: Kind = *b"kf-base\0";
pub(crate) const JOURNAL: Kind = *b"kf-jrnl\0";
pub(crate) const ROLE: Kind = *b"kf-role\0";

pub(crate) fn encode(kind: Kind, body: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(128);
    frame::put(&mut bytes, |out| {
        out.extend_from_slice(&kind);
        out.push(VERSION);
        body(out);
    });
    bytes
}

/// Decodes the header at the start of `bytes`, which were read from `path`.
pub(crate) fn decode<T>(
    path: &Path,
    bytes: &[u8],
    kind: Kind,
    body: impl FnOnce(&mut Reader<'_>) -> Result<T, DecodeError>,
) -> Result<T> {
    decode_versioned(path, bytes, kind, |_, reader| body(reader))
}

/// As [`decode`], for a kind whose body depends on the version.
pub(crate) fn decode_versioned<T>(
    path: &Path,
    bytes: &[u8],
    kind: Kind,
    body: impl FnOnce(u8, &mut Reader<'_>) -> Result<T, DecodeError>,
) -> Result<T> {
    let decode = || {
        let mut reader = Reader::new(frame::read(&mut Reader::new(bytes))?);
        if reader.array()? != kind {
            return Err(DecodeError::Invalid("it is another kind of file"));
        }
        match reader.byte()? {
            version @ 1..=VERSION => {
                Ok(Ok(body(version, &mut reader).and_then(|body| reader.finish().map(|()| body))?))
            }
            version => Ok(Err(version)),
        }
    };
    decode().map_err(|cause| damaged(path, 0, cause))?.map_err(|version| {
        Error::Unsupported(format!(
            "{} has format version {version}, and this keyfold reads up to version {VERSION}: use a newer keyfold",
            path.display()
        ))
    })
}

/// Reads a file that is a short header and no more.
pub(crate) fn read<T>(
    path: &Path,
    kind: Kind,
    body: impl FnOnce(&mut Reader<'_>) -> Result<T, DecodeError>,
) -> Result<T> {
    decode(path, read_at(&open(path)?, path, 0, &mut [0; 4096])?, kind, body)
}

/// Opens a file whose absence is damage.
pub(crate) fn open(path: &Path) -> Result<File> {
    File::open(path).map_err(|cause| missing_is_damage(Error::io(path, cause)))
}

pub(crate) fn missing_is_damage(error: Error) -> Error {
    match &error {
        Error::Io { path, .. } if error.is_io(io::ErrorKind::NotFound) => {
            damaged(path, 0, "the file is missing")
        }
        _ => error,
    }
}

/// Fills as much of `buffer` as the file has from `offset` on.
pub(crate) fn read_at<'a>(file: &File, path: &Path, offset: u64, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
    let mut filled = 0;
    while filled < buffer.len() {
        match file.read_at(&mut buffer[filled..], offset.saturating_add(filled as u64)) {
            Ok(0) => break,
            Ok(len) => filled += len,
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(Error::io(path, cause)),
        }
    }
    Ok(&buffer[..filled])
}

pub(crate) fn damaged(path: &Path, offset: u64, cause: impl ToString) -> Error {
    Error::Damaged { file: path.into(), offset, cause: cause.to_string() }
}

pub(crate) fn put_words(out: &mut Vec<u8>, words: &[u64]) {
    words.iter().for_each(|word| out.extend_from_slice(&word.to_le_bytes()));
}

#[inline]
pub(crate) fn words<const N: usize>(reader: &mut Reader<'_>) -> Result<[u64; N], DecodeError> {
    let (words, _) = reader.take(N * 8)?.as_chunks();
    Ok(std::array::from_fn(|index| u64::from_le_bytes(words[index])))
}

/// Reads a log's id, and refuses a file that was copied in from another log.
pub(crate) fn expect_log(reader: &mut Reader<'_>, log_id: u128) -> Result<(), DecodeError> {
    if reader.array()? == log_id.to_le_bytes() {
        Ok(())
    } else {
        Err(DecodeError::Invalid("it belongs to another table"))
    }
}
