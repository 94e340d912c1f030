//! Turns a buffer of entries into the parts of a block.

use std::fmt;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::EntryBuffer;
use super::shredder::Shredder;
use super::survey::choose_fields;
use crate::encoding::{SymbolTables, Trainer};
use crate::heads::Head;
use crate::parts::{BlockPart, PADDING};
use crate::schema::{Field, Schema, flag};
use crate::shapes::ShapesBuilder;
use crate::{Form, Heads, Keys};

/// Rows of many shapes are slow to put together. So a block with a shape for every so many rows also keeps each row
/// whole, as one compressed string, if the table then takes at most so much of its rows' plain size.
const ROWS_PER_SHAPE: usize = 32;
const MOST_PERCENT: usize = 80;

/// Encodes blocks. Those that one encoder is given share what it has learnt of their text.
#[derive(Default)]
pub struct BlockEncoder {
    trainer: Trainer,
}

/// A block that is ready for a [`ColumnRunBuilder`](super::ColumnRunBuilder).
#[derive(Debug)]
pub struct EncodedBlock {
    pub(super) parts: Vec<(BlockPart, Vec<u8>)>,
    pub(super) symbols: SymbolTables,
    /// The first and the last.
    pub(super) keys: [Vec<u8>; 2],
    pub(super) entries: u64,
    pub(super) entry_bytes: u64,
}

impl BlockEncoder {
    /// Encodes `entries`, which must not be empty.
    pub fn encode(&mut self, entries: &EntryBuffer) -> EncodedBlock {
        let (rows, members) = (entries.len(), choose_fields(entries));
        let (mut shredder, mut heads, mut verbatim) =
            (Shredder::new(&members), Vec::with_capacity(rows), Vec::new());
        // A row with no head repeats a neighbour's, which takes no bits to store.
        let mut head: Head = (0..rows).find_map(|row| entries.parts(row).1).unwrap_or_default().0;
        for row in 0..rows {
            let (mut form, parts) = entries.parts(row);
            if let Some((own_head, value)) = parts {
                head = own_head;
                if form == Form::Opaque || !shredder.push_object(value) {
                    shredder.push_opaque(value);
                    form = Form::Opaque;
                }
            } else {
                shredder.skip();
            }
            if form == Form::Verbatim {
                verbatim.push((BlockPart::Verbatim(row as u16), entries.entry(row).to_vec()));
            }
            heads.push((form, head));
        }

        let (mut fields, mut leaves, mut columns) = (Vec::new(), Vec::new(), Vec::<u64>::new());
        for (number, ((parent, name), leaf)) in
            members.iter().zip(std::mem::take(&mut shredder.leaves)).enumerate()
        {
            let flags = shredder.flags[number] | if leaf.has_objects() { flag::HAS_OBJECTS } else { 0 };
            let mut field = Field { parent: *parent, name, flags, ..Field::default() };
            columns.push(xxh3_64_with_seed(name, columns.get(*parent).copied().unwrap_or(0)));
            if number > 0 {
                let encode =
                    |out: &mut _| field.bounds = leaf.encode(rows, columns[number], &mut self.trainer, out);
                leaves.push(padded(BlockPart::Leaf(number as u16), encode));
            }
            fields.push(field);
        }
        let mut parts = vec![
            padded(BlockPart::Schema, |out| Schema { rows, fields }.encode(out)),
            padded(BlockPart::Keys, |out| Keys::encode((0..rows).map(|row| entries.key(row)), out)),
            padded(BlockPart::Heads, |out| Heads::encode(&heads, out)),
        ];
        parts.extend(leaves.into_iter().chain(verbatim));
        let shapes = std::mem::take(&mut shredder.shapes);
        let whole = (shapes.shape_starts.len() > rows / ROWS_PER_SHAPE).then(|| {
            let values = (0..rows).map(|row| Some(entries.parts(row).1?.1));
            padded(BlockPart::Shapes, |out| ShapesBuilder::encode_whole(values, &mut self.trainer, out))
        });
        // The log takes about as much again as the columns.
        let stored = 2 * parts.iter().map(|(_, bytes)| bytes.len()).sum::<usize>();
        let whole =
            whole.filter(|(_, bytes)| stored + bytes.len() <= entries.byte_len() * MOST_PERCENT / 100);
        parts.push(whole.unwrap_or_else(|| {
            padded(BlockPart::Shapes, |out| shapes.encode(shredder.steps(), &mut self.trainer, out))
        }));
        EncodedBlock {
            parts,
            symbols: self.trainer.end_block(),
            keys: [0, rows - 1].map(|row| entries.key(row).to_vec()),
            entries: rows as u64,
            entry_bytes: entries.byte_len() as u64,
        }
    }
}

fn padded(part: BlockPart, encode: impl FnOnce(&mut Vec<u8>)) -> (BlockPart, Vec<u8>) {
    let mut bytes = Vec::new();
    encode(&mut bytes);
    bytes.extend_from_slice(&[0; PADDING]);
    (part, bytes)
}

impl fmt::Debug for BlockEncoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlockEncoder").finish_non_exhaustive()
    }
}
