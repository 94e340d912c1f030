//! A block with all its parts at hand, from which whole rows are rebuilt.

use std::ops::Range;

use keyfold_index::{Result, Run};

use crate::block::Block;
use crate::leaf::{LeafColumn, put_value};
use crate::shapes::{Action, Shapes};
use crate::text_buffer::TextBuffer;
use crate::{Heads, Keys};

/// A string is found through its code and then its place.
pub(crate) const PREFETCH_STAGES: usize = 3;

#[derive(Debug)]
pub(crate) struct RowBlock<'a> {
    pub(crate) keys: Keys<'a>,
    pub(crate) heads: Heads<'a>,
    pub(crate) shapes: Shapes<'a>,
    columns: Vec<LeafColumn<'a>>,
    /// Where each field's columns are.
    leaves: Vec<Range<usize>>,
    pub(crate) block: Block<'a>,
}

self_cell::self_cell!(
    /// A [`RowBlock`] that keeps its file mapped.
    pub(crate) struct OwnedBlock {
        owner: Run,
        #[covariant]
        dependent: RowBlock,
    }
    impl {Debug}
);

impl OwnedBlock {
    pub(crate) fn load(file: &Run, number: usize) -> Result<Self> {
        Self::try_new(file.clone(), |file| {
            let block = Block::open(file, number)?;
            let (mut columns, mut leaves) =
                (Vec::with_capacity(block.schema.fields.len()), vec![Range::default()]);
            let shapes = block.shapes()?;
            for field in (1..block.schema.fields.len()).filter(|_| shapes.reads_fields()) {
                let start = columns.len();
                block.leaf(field, &mut columns)?;
                leaves.push(start..columns.len());
            }
            Ok(RowBlock { keys: block.keys()?, heads: block.heads()?, shapes, columns, leaves, block })
        })
    }
}

impl RowBlock<'_> {
    pub(crate) fn heap_bytes(&self) -> usize {
        let lists = size_of_val(&*self.columns)
            + size_of_val(&*self.leaves)
            + size_of_val(&*self.block.schema.fields);
        size_of::<Self>() + lists + self.shapes.heap_bytes()
    }

    /// Starts to load `row`. Its values lie far apart, and would otherwise be waited for in turn. Each `stage` reads
    /// what the one before has loaded.
    #[inline]
    pub(crate) fn prefetch(&self, row: usize, stage: usize) {
        if stage == 0 {
            self.heads.prefetch(row);
        }
        self.shapes.prefetch(row, stage);
        self.columns.iter().for_each(|column| column.prefetch(row, stage));
    }

    /// Appends the entry of a row that is shredded or opaque.
    #[inline]
    pub(crate) fn put_entry(&self, row: usize, out: &mut Vec<u8>) {
        self.heads.put(row, out);
        self.put_value(row, out);
    }

    /// The same without its head.
    pub(crate) fn put_value(&self, row: usize, out: &mut Vec<u8>) {
        TextBuffer::append(out, self.shapes.value_len(row), |out| {
            let mut rest = self.shapes.rest(row);
            for step in self.shapes.steps(row) {
                if out.is_full() {
                    break;
                }
                out.put(step.text, step.len as usize);
                match step.action {
                    Action::Nothing => {}
                    Action::Rest if let Some(piece) = rest.next() => self.shapes.pieces.put(piece, out),
                    Action::Rest => {}
                    Action::Field(field) => {
                        put_value(&self.columns[self.leaves[usize::from(field)].clone()], row, out)
                    }
                }
            }
        });
    }
}
