//! Decodes the keys of a block into a [`Column`].

use keyfold_rows::Column;

use crate::Keys;
use crate::encoding::Span;
use crate::keys::GROUP;

/// Reads keys as text. One that is not UTF-8 is null. It keeps its buffers from block to block.
#[derive(Debug, Default)]
pub struct KeyReader {
    bytes: Vec<u8>,
    spans: Vec<Span>,
    nulls: Vec<bool>,
    /// The key that is being put together.
    key: Vec<u8>,
}

impl KeyReader {
    /// Reads the keys of `rows`, which must rise.
    pub fn read(&mut self, keys: &Keys<'_>, rows: &[usize]) {
        let Self { bytes, spans, nulls, key } = self;
        bytes.clear();
        spans.clear();
        nulls.clear();
        for rows in rows.chunk_by(|left, right| left / GROUP == right / GROUP) {
            let (mut group, mut next) = (keys.group(rows[0] / GROUP), rows[0] / GROUP * GROUP);
            key.clear();
            for &row in rows {
                for (shared, len, rest) in group.by_ref().take(row + 1 - next) {
                    key.truncate(shared);
                    append(key, rest, len);
                }
                next = row + 1;
                let start = bytes.len() as u32;
                bytes.extend_from_slice(key);
                spans.push([start, bytes.len() as u32]);
            }
        }
        if !bytes.is_ascii() {
            let is_binary = |span: &Span| str::from_utf8(&bytes[span[0] as usize..span[1] as usize]).is_err();
            nulls.extend(spans.iter().map(is_binary));
            spans
                .iter_mut()
                .zip(&*nulls)
                .filter(|(_, is_null)| **is_null)
                .for_each(|(span, _)| *span = [0, 0]);
        }
        // The grouper reads short text with one wide load.
        bytes.extend_from_slice(&[0; 16]);
    }

    /// The keys that were last read.
    pub fn column(&self) -> Column<'_> {
        let nulls = self.nulls.contains(&true).then_some(&self.nulls[..]);
        Column::Texts { bytes: &self.bytes, spans: &self.spans, nulls }
    }
}

/// Appends the first `len` of `bytes`. A copy of a fixed size needs no call.
#[inline(always)]
fn append(out: &mut Vec<u8>, bytes: &[u8], len: usize) {
    let end = out.len() + len;
    match bytes.first_chunk::<16>() {
        Some(chunk) if len <= chunk.len() => out.extend_from_slice(chunk),
        _ => out.extend_from_slice(&bytes[..len]),
    }
    out.truncate(end);
}
