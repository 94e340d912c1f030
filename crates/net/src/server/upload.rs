//! The rows of a replacement, spooled to a file so that a slow client never holds a table's write lock.

use std::collections::HashMap;
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use crossbeam_utils::sync::WaitGroup;
use keyfold_index::TempFile;
use keyfold_table::{Error, ErrorKind, Result, Rows};
use parking_lot::Mutex;

use crate::protocol::rows;

const MOST_UPLOADS: usize = 16;

/// One connection's uploads. What its methods return does the I/O, and blocks.
#[derive(Default)]
pub(super) struct Uploads(HashMap<u64, Upload>);

#[derive(Default)]
struct Upload {
    len: u64,
    part_lens: Vec<usize>,
    spool: Arc<Mutex<Spool>>,
    /// Each part that is still on its way to the spool holds a clone.
    unspooled: WaitGroup,
}

#[derive(Default)]
struct Spool {
    file: Option<TempFile>,
    written: u64,
}

impl Uploads {
    pub(super) fn stage(
        &mut self,
        number: u64,
        offset: u64,
        part: Vec<u8>,
        limit: u64,
    ) -> Result<impl FnOnce() -> Result<()> + use<>> {
        let staged: u64 = self.0.values().map(|upload| upload.len).sum();
        if staged + part.len() as u64 > limit || (offset == 0 && self.0.len() >= MOST_UPLOADS) {
            let message =
                format!("a connection may upload {limit} bytes, in {MOST_UPLOADS} replacements at once");
            return Err(Error::new(ErrorKind::Limit, message));
        }
        let upload =
            if offset == 0 { Some(self.0.entry(number).or_default()) } else { self.0.get_mut(&number) };
        let upload = upload.filter(|upload| upload.len == offset).ok_or_else(incomplete)?;
        upload.len += part.len() as u64;
        upload.part_lens.push(part.len());
        let (spool, unspooled) = (Arc::clone(&upload.spool), upload.unspooled.clone());
        Ok(move || {
            let _unspooled = unspooled;
            let spool = &mut *spool.lock();
            let file = spool.file.take().map_or_else(TempFile::new, Ok)?;
            let file = spool.file.insert(file);
            file.seek(SeekFrom::Start(offset))?;
            file.write_all(&part)?;
            spool.written += part.len() as u64;
            Ok(())
        })
    }

    /// Takes an upload out, for another thread to drop.
    pub(super) fn take(&mut self, number: u64) -> Option<impl Send + use<>> {
        self.0.remove(&number)
    }

    /// Takes an upload's rows, unless it lacks any of its `len` bytes.
    pub(super) fn finish(&mut self, number: u64, len: u64) -> impl FnOnce() -> Result<Rows> + use<> {
        let upload = self.0.remove(&number).unwrap_or_default();
        move || {
            upload.unspooled.wait();
            let Spool { mut file, written } = std::mem::take(&mut *upload.spool.lock());
            if written != len || upload.len != len {
                return Err(incomplete());
            }
            file.iter_mut().try_for_each(Seek::rewind)?;
            let mut part_lens = upload.part_lens.into_iter();
            Ok(rows::unpack(move || {
                let Some((file, len)) = file.as_mut().zip(part_lens.next()) else { return Ok(None) };
                let mut part = vec![0; len];
                file.read_exact(&mut part)?;
                Ok(Some(part.into()))
            }))
        }
    }
}

fn incomplete() -> Error {
    Error::new(
        ErrorKind::Unavailable,
        "the connection broke during the upload, and nothing was written: try again",
    )
}
