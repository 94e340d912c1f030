//! The file that holds a log's history once that has been changed.
//!
//! The file of settings cannot be replaced, since it is also a lock.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use keyfold_log::{Error, Files, Result, Settings};
use keyfold_wire::{DecodeError, Reader, varint};

use crate::header;

const FILE: &str = "history";

/// The settings of the log `log_id` in `dir`, which was `created` with those.
pub(crate) fn current_settings(dir: &Path, log_id: u128, created: &Settings) -> Result<Settings> {
    let path = dir.join(FILE);
    match path.metadata() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(created.clone()),
        found => found.map_err(|cause| Error::io(&path, cause))?,
    };
    header::read(&path, header::HISTORY, |reader| {
        header::expect_log(reader, log_id)?;
        Ok(Settings { keep_history: take_duration(reader)?, ..created.clone() })
    })
}

/// The caller keeps the log from being dropped, or the file could land in its successor's folder.
pub(crate) fn write(files: &Files, dir: &Path, log_id: u128, history: Option<Duration>) -> Result<()> {
    let bytes = header::encode(header::HISTORY, |out| {
        out.extend_from_slice(&log_id.to_le_bytes());
        put_duration(out, history);
    });
    files.replace(&dir.join(FILE), &bytes)
}

pub(crate) fn put_duration(out: &mut Vec<u8>, duration: Option<Duration>) {
    varint::put(out, duration.map_or(0, |duration| duration.as_secs()));
    varint::put(out, duration.map_or(0, |duration| u64::from(duration.subsec_nanos()) + 1));
}

pub(crate) fn take_duration(reader: &mut Reader<'_>) -> Result<Option<Duration>, DecodeError> {
    match (reader.varint()?, reader.varint_as::<u32>()?.checked_sub(1)) {
        (_, Some(1_000_000_000..)) => Err(DecodeError::Invalid("a duration is out of range")),
        (seconds, nanos) => Ok(nanos.map(|nanos| Duration::new(seconds, nanos))),
    }
}
