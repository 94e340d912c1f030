//! A batch that is set aside, in memory or in a temporary file. Only the process that wrote it reads it.
//!
//! ```text
//! for each column   0   nulls   scale: u8   mantissas: [i64]
//!              or   1   nulls   lengths: [u32]   text
//!              or   2   each value, as `Value::encode` writes it
//! nulls             0, or 1 and then a byte for each row
//! ```

use std::borrow::Cow;
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use keyfold_index::TempFile;
use keyfold_rows::{Column, Value, Vector};
use keyfold_runtime::{Reservation, Share, check_cancelled};
use keyfold_table::Result;
use keyfold_wire::{DecodeError, Reader};
use parking_lot::Mutex;

use super::resources::try_hold;
use super::shape::JoinShape;
use crate::key_column::text_at;

const NUMBERS: u8 = 0;
const TEXTS: u8 = 1;
const VALUES: u8 = 2;

#[derive(Clone)]
pub(super) struct Block {
    pub(super) rows: usize,
    bytes: BlockBytes,
}

#[derive(Clone)]
enum BlockBytes {
    InMemory(Arc<(Vec<u8>, Reservation)>),
    InFile { file: Arc<Mutex<TempFile>>, start: u64, len: usize },
}

pub(super) struct OwnedBatch {
    pub(super) len: usize,
    pub(super) vectors: Vec<Vector<'static>>,
}

/// Writes blocks to one file, which lasts until it and they are dropped.
#[derive(Default)]
pub(super) struct BlockWriter {
    file: Option<Arc<Mutex<TempFile>>>,
    buffer: Vec<u8>,
}

impl BlockWriter {
    /// A block in memory if there is plenty, or else in the file.
    pub(super) fn keep(&mut self, shape: &JoinShape, columns: &[Column<'_>], rows: usize) -> Result<Block> {
        encode(columns, rows, &mut self.buffer);
        let budget = &shape.execution.budget;
        let mut memory = budget.reservation(Share::Queries);
        let has_plenty = budget.free(Share::Queries) > budget.limit(Share::Queries) / 3;
        if has_plenty && try_hold(&mut memory, self.buffer.len()) {
            return Ok(Block { rows, bytes: BlockBytes::InMemory(Arc::new((self.buffer.clone(), memory))) });
        }
        self.write_buffer(shape, rows)
    }

    /// A block in the file.
    pub(super) fn spill(&mut self, shape: &JoinShape, columns: &[Column<'_>], rows: usize) -> Result<Block> {
        encode(columns, rows, &mut self.buffer);
        self.write_buffer(shape, rows)
    }

    fn write_buffer(&mut self, shape: &JoinShape, rows: usize) -> Result<Block> {
        check_cancelled()?;
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(Arc::new(TempFile::new()?.into())),
        };
        let mut locked = file.lock();
        let (start, len) = (locked.seek(SeekFrom::End(0))?, self.buffer.len());
        locked.write_all(&self.buffer)?;
        shape.spilled_bytes.fetch_add(len, Relaxed);
        Ok(Block { rows, bytes: BlockBytes::InFile { file: file.clone(), start, len } })
    }
}

impl Block {
    pub(super) fn read(&self) -> Result<OwnedBatch> {
        check_cancelled()?;
        let bytes = match &self.bytes {
            BlockBytes::InMemory(kept) => Cow::Borrowed(&kept.0),
            BlockBytes::InFile { file, start, len } => {
                let (mut bytes, mut file) = (vec![0; *len], file.lock());
                file.seek(SeekFrom::Start(*start))?;
                file.read_exact(&mut bytes)?;
                Cow::Owned(bytes)
            }
        };
        OwnedBatch::decode(&bytes, self.rows)
    }
}

impl OwnedBatch {
    /// A copy, which has only the text of its own rows.
    pub(super) fn copy(columns: &[Column<'_>], len: usize) -> Result<Self> {
        let mut bytes = Vec::new();
        encode(columns, len, &mut bytes);
        Self::decode(&bytes, len)
    }

    fn decode(bytes: &[u8], len: usize) -> Result<Self> {
        let (mut reader, mut vectors) = (Reader::new(bytes), Vec::new());
        while !reader.is_empty() {
            vectors.push(decode_column(&mut reader, len)?);
        }
        Ok(Self { len, vectors })
    }
}

fn encode(columns: &[Column<'_>], len: usize, out: &mut Vec<u8>) {
    let begin = |out: &mut Vec<u8>, form, nulls: Option<&[bool]>| {
        out.extend([form, nulls.is_some().into()]);
        out.extend(nulls.unwrap_or_default().iter().take(len).map(|&null| u8::from(null)));
    };
    out.clear();
    for &column in columns {
        match column {
            Column::Numbers { mantissas, scale, nulls } => {
                begin(out, NUMBERS, nulls);
                out.push(scale);
                out.extend(mantissas[..len].iter().flat_map(|mantissa| mantissa.to_ne_bytes()));
            }
            Column::Texts { nulls, .. } | Column::CodedTexts { nulls, .. } => {
                begin(out, TEXTS, nulls);
                let texts = (0..len).map(|row| text_at(column, row).unwrap_or_default());
                out.extend(texts.clone().flat_map(|text| (text.len() as u32).to_ne_bytes()));
                texts.for_each(|text| out.extend_from_slice(text));
            }
            Column::Values(values) => {
                out.push(VALUES);
                values[..len].iter().for_each(|value| value.encode(out));
            }
        }
    }
}

fn decode_column(reader: &mut Reader<'_>, len: usize) -> Result<Vector<'static>, DecodeError> {
    let form = reader.byte()?;
    if form == VALUES {
        let values = (0..len).map(|_| Value::decode(reader).map(Value::into_owned));
        return Ok(Vector::Values(values.collect::<Result<_, _>>()?));
    }
    let nulls = (reader.byte()? == 1).then(|| reader.take(len)).transpose()?;
    let nulls = nulls.map(|nulls| nulls.iter().map(|&null| null == 1).collect());
    if form == NUMBERS {
        let (scale, mantissas) = (reader.byte()?, reader.take(len * 8)?.as_chunks().0);
        let mantissas = mantissas.iter().map(|&bytes| i64::from_ne_bytes(bytes)).collect();
        return Ok(Vector::Numbers { mantissas, scale, nulls });
    }
    let mut end = 0;
    let spans = reader.take(len * 4)?.as_chunks().0.iter().map(|&length| {
        let start = end;
        end += u32::from_ne_bytes(length);
        [start, end]
    });
    let spans = spans.collect();
    Ok(Vector::Texts { bytes: [reader.take(end as usize)?, &[0; 16]].concat().into(), spans, nulls })
}
