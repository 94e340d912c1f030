//! The batches that a loss of power took from a segment, and that the journal still has.
//!
//! The next writer puts them back. Until then, readers lay them over what they read of the file.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use keyfold_log::Result;

use crate::header;
use crate::journal::Part;

#[derive(Clone, Default)]
pub(crate) struct Repairs(Option<Arc<[Part]>>);

impl Repairs {
    /// Those of `parts` that belong in `segment`, which is `file`, and are not there.
    pub(crate) fn find<'a>(
        (segment, file, path): (u64, &File, &Path),
        parts: impl Iterator<Item = &'a Part>,
    ) -> Result<Self> {
        let (mut lost, mut buffer) = (Vec::new(), Vec::new());
        for part in parts.filter(|part| part.end.segment == segment) {
            buffer.resize(part.frames.len(), 0);
            if header::read_at(file, path, part.byte(), &mut buffer)? != part.frames {
                lost.push(part.clone());
            }
        }
        Ok(Self((!lost.is_empty()).then(|| lost.into())))
    }

    fn parts(&self) -> &[Part] {
        self.0.as_deref().unwrap_or_default()
    }

    /// These, if they are for `segment`.
    pub(crate) fn of_segment(&self, segment: u64) -> Self {
        Self(self.0.clone().filter(|parts| parts[0].end.segment == segment))
    }

    /// The least length of the repaired file.
    pub(crate) fn end(&self) -> u64 {
        self.parts().iter().map(|part| part.end.byte).max().unwrap_or(0)
    }

    /// As [`header::read_at`], from the repaired file.
    #[inline]
    pub(crate) fn read_at<'a>(
        &self,
        file: &File,
        path: &Path,
        byte: u64,
        buffer: &'a mut [u8],
    ) -> Result<&'a [u8]> {
        let read = header::read_at(file, path, byte, buffer)?.len();
        let len = read.max(self.end().saturating_sub(byte).min(buffer.len() as u64) as usize);
        buffer[read..len].fill(0);
        for part in self.parts() {
            let (start, end) = (part.byte().max(byte), part.end.byte.min(byte.saturating_add(len as u64)));
            if start < end {
                let frames = &part.frames[(start - part.byte()) as usize..(end - part.byte()) as usize];
                buffer[(start - byte) as usize..][..frames.len()].copy_from_slice(frames);
            }
        }
        Ok(&buffer[..len])
    }
}
