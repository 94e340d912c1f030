//! The parts of a column run. Each is one value of a [`Run`], which brings checksums and mapping.

use keyfold_index::{Error, Result, Run};
use keyfold_wire::{DecodeError, Reader};

/// Zeros at the end of a part, so that any item can be read with one wide load.
pub(crate) const PADDING: usize = 32;

pub(crate) const MALFORMED: DecodeError = DecodeError::Invalid("its sizes do not agree");

/// Names a part. They are written in this order.
#[derive(Clone, Copy, Debug)]
pub(crate) enum PartId {
    Block(u32, BlockPart),
    Symbols(u64),
    Directory,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum BlockPart {
    Schema,
    Keys,
    Heads,
    /// The values of the field with this number.
    Leaf(u16),
    /// The whole entry of this row.
    Verbatim(u16),
    Shapes,
}

impl PartId {
    pub(crate) fn key(self) -> [u8; 9] {
        let (kind, number) = match self {
            Self::Block(block, part) => {
                let (kind, number) = match part {
                    BlockPart::Schema => (0, 0),
                    BlockPart::Keys => (1, 0),
                    BlockPart::Heads => (2, 0),
                    BlockPart::Leaf(field) => (3, field),
                    BlockPart::Verbatim(row) => (4, row),
                    BlockPart::Shapes => (5, 0),
                };
                (0, u64::from(block) << 32 | kind << 16 | u64::from(number))
            }
            Self::Symbols(id) => (1, id),
            Self::Directory => (2, 0),
        };
        let mut key = [kind; 9];
        key[1..].copy_from_slice(&number.to_be_bytes());
        key
    }

    pub(crate) fn bytes(self, file: &Run) -> Result<&[u8]> {
        file.get(self.key())?.ok_or_else(|| file.damage_at(&[], "a part of its columns is missing"))
    }

    pub(crate) fn decode<'a, T>(
        self,
        file: &'a Run,
        decode: impl FnOnce(&mut Reader<'a>) -> Result<T, PartError>,
    ) -> Result<T> {
        let bytes = self.bytes(file)?;
        decode(&mut Reader::new(bytes)).map_err(|error| match error {
            PartError::Malformed => file.damage_at(bytes, "a part of its columns is malformed"),
            PartError::Other(error) => *error,
        })
    }
}

/// Why a part could not be decoded.
pub(crate) enum PartError {
    Malformed,
    /// Another part that it names could not be read.
    Other(Box<Error>),
}

impl From<DecodeError> for PartError {
    fn from(_: DecodeError) -> Self {
        Self::Malformed
    }
}

impl From<Error> for PartError {
    fn from(error: Error) -> Self {
        Self::Other(error.into())
    }
}

/// Reads a varint that must not exceed `most`.
pub(crate) fn at_most(reader: &mut Reader<'_>, most: usize) -> Result<usize, DecodeError> {
    Some(reader.varint_as()?).filter(|&number| number <= most).ok_or(MALFORMED)
}

/// Passes `len` bytes, and gives them with all that follows.
pub(crate) fn take_padded<'a>(reader: &mut Reader<'a>, len: usize) -> Result<&'a [u8], DecodeError> {
    let bytes = reader.rest();
    reader.take(len)?;
    if reader.rest().len() < PADDING { Err(MALFORMED) } else { Ok(bytes) }
}
