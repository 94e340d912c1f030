//! How to put each row of a block together again.
//!
//! A row's *shape* is a list of steps. Each writes some literal text and then perhaps a value, so
//! `{"id":7, "at":{"x":1},"rare":0}` may be these:
//!
//! ```text
//! {"id": field 1    , "at": nothing    {"x": field 3    } nothing    (no text) rest    } nothing
//! ```
//!
//! ```text
//! [varint: steps], each [varint: length] [literal] [varint: 0 nothing, 1 rest, or field + 1]
//! [varint: shapes] [integers: where each one's steps start, then the end] [integers: steps]
//! [integers: each row's shape] [integers: each row's length]
//! [integers: where each row's pieces of rest start, then the end] [strings: pieces]
//! ```

use std::ops::Range;

use keyfold_index::Run;
use keyfold_wire::{Reader, varint};

use crate::LONGEST_ENTRY;
use crate::encoding::{Integers, Strings, Trainer};
use crate::parts::{PartError, at_most, take_padded};

pub(crate) const MOST_STEPS: usize = 8192;
/// They stand for the rest's text among the columns that a trainer knows.
const REST_COLUMN: u64 = 0;
const WHOLE_ROWS_COLUMN: u64 = 1;

/// What follows a step's literal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Nothing,
    /// The row's next piece of rest.
    Rest,
    Field(u16),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Step<'a> {
    /// The literal, with what follows it in the part.
    pub(crate) text: &'a [u8],
    pub(crate) len: u32,
    pub(crate) action: Action,
}

#[derive(Clone, Debug)]
pub(crate) struct Shapes<'a> {
    steps: Vec<Step<'a>>,
    shape_starts: Integers<'a>,
    shape_steps: Integers<'a>,
    of_rows: Integers<'a>,
    value_lens: Integers<'a>,
    piece_starts: Integers<'a>,
    pub(crate) pieces: Strings<'a>,
}

/// The same, on its way into a block.
#[derive(Default)]
pub(crate) struct ShapesBuilder<'a> {
    pub(crate) shape_starts: Vec<i64>,
    pub(crate) shape_steps: Vec<i64>,
    pub(crate) of_rows: Vec<i64>,
    pub(crate) value_lens: Vec<i64>,
    pub(crate) piece_starts: Vec<i64>,
    pub(crate) pieces: Vec<&'a [u8]>,
}

impl<'a> ShapesBuilder<'a> {
    /// Encodes shapes in which each row's value, if it has one, is a single piece.
    pub(crate) fn encode_whole(
        values: impl Iterator<Item = Option<&'a [u8]>>,
        trainer: &mut Trainer,
        out: &mut Vec<u8>,
    ) {
        let mut shapes = Self { shape_starts: vec![0], shape_steps: vec![0], ..Self::default() };
        for value in values {
            shapes.of_rows.push(0);
            shapes.value_lens.push(value.unwrap_or_default().len() as i64);
            shapes.piece_starts.push(shapes.pieces.len() as i64);
            shapes.pieces.extend(value);
        }
        shapes.encode([(&[][..], Action::Rest)].into_iter(), trainer, out);
    }

    pub(crate) fn encode(
        mut self,
        steps: impl ExactSizeIterator<Item = (&'a [u8], Action)>,
        trainer: &mut Trainer,
        out: &mut Vec<u8>,
    ) {
        let column = if steps.len() > 1 { REST_COLUMN } else { WHOLE_ROWS_COLUMN };
        varint::put(out, steps.len() as u64);
        for (literal, action) in steps {
            varint::put_bytes(out, literal);
            let code = match action {
                Action::Nothing => 0,
                Action::Rest => 1,
                Action::Field(field) => u64::from(field) + 1,
            };
            varint::put(out, code);
        }
        varint::put(out, self.shape_starts.len() as u64);
        self.shape_starts.push(self.shape_steps.len() as i64);
        self.piece_starts.push(self.pieces.len() as i64);
        for integers in
            [self.shape_starts, self.shape_steps, self.of_rows, self.value_lens, self.piece_starts]
        {
            Integers::encode(&integers, out);
        }
        Strings::encode(&self.pieces, column, trainer, out);
    }
}

impl<'a> Shapes<'a> {
    pub(crate) fn decode(
        reader: &mut Reader<'a>,
        rows: usize,
        fields: usize,
        file: &'a Run,
    ) -> Result<Self, PartError> {
        let steps = (0..at_most(reader, MOST_STEPS)?).map(|_| {
            let len = at_most(reader, LONGEST_ENTRY)?;
            let text = take_padded(reader, len)?;
            let action = match at_most(reader, fields)? {
                0 => Action::Nothing,
                1 => Action::Rest,
                code => Action::Field(code as u16 - 1),
            };
            Ok(Step { text, len: len as u32, action })
        });
        let steps = steps.collect::<Result<_, PartError>>()?;
        let shapes = at_most(reader, rows)?;
        let shape_starts = Integers::decode(reader, shapes + 1)?;
        let shape_steps = Integers::decode(reader, shape_starts.index(shapes))?;
        let (of_rows, value_lens) = (Integers::decode(reader, rows)?, Integers::decode(reader, rows)?);
        let piece_starts = Integers::decode(reader, rows + 1)?;
        let pieces = Strings::decode(reader, piece_starts.index(rows), file)?;
        Ok(Self { steps, shape_starts, shape_steps, of_rows, value_lens, piece_starts, pieces })
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        size_of_val(&*self.steps)
    }

    #[inline(always)]
    pub(crate) fn steps(&self, row: usize) -> impl Iterator<Item = &Step<'a>> {
        let shape = self.of_rows.index(row);
        let places = self.shape_starts.index(shape)..self.shape_starts.index(shape + 1);
        places.take(LONGEST_ENTRY).map_while(|at| self.steps.get(self.shape_steps.index(at)))
    }

    #[inline(always)]
    pub(crate) fn value_len(&self, row: usize) -> usize {
        self.value_lens.index(row).min(LONGEST_ENTRY)
    }

    /// The places of a row's pieces of rest.
    #[inline(always)]
    pub(crate) fn rest(&self, row: usize) -> Range<usize> {
        self.piece_starts.index(row)..self.piece_starts.index(row + 1)
    }

    #[inline(always)]
    pub(crate) fn prefetch(&self, row: usize, stage: usize) {
        match stage.checked_sub(1) {
            None => [&self.of_rows, &self.value_lens, &self.piece_starts]
                .into_iter()
                .for_each(|it| it.prefetch(row)),
            Some(stage) => self.rest(row).take(1).for_each(|piece| self.pieces.prefetch(piece, stage)),
        }
    }

    /// False if its rows are kept whole, and their columns are only for queries.
    pub(crate) fn reads_fields(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.action, Action::Field(_)))
    }
}
