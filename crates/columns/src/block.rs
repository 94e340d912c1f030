//! A block, whose parts are read only when they are asked for.

use keyfold_index::{Result, Run};
use keyfold_rows::{Cast, Value};

use crate::leaf::LeafColumn;
use crate::parts::{BlockPart, PartId};
use crate::schema::Schema;
use crate::shapes::Shapes;
use crate::{Heads, Keys};

/// Up to [`BLOCK_ROWS`](crate::BLOCK_ROWS) consecutive entries of a [`ColumnRun`](crate::ColumnRun).
#[derive(Clone, Debug)]
pub struct Block<'a> {
    file: &'a Run,
    pub(crate) number: usize,
    pub(crate) schema: Schema<'a>,
}

impl<'a> Block<'a> {
    pub(crate) fn open(file: &'a Run, number: usize) -> Result<Self> {
        let schema = part(number, BlockPart::Schema).decode(file, |reader| Ok(Schema::decode(reader)?))?;
        Ok(Self { file, number, schema })
    }

    /// How many entries it has.
    pub fn rows(&self) -> usize {
        self.schema.rows
    }

    /// Their keys.
    pub fn keys(&self) -> Result<Keys<'a>> {
        part(self.number, BlockPart::Keys).decode(self.file, |reader| Ok(Keys::decode(reader, self.rows())?))
    }

    /// Their forms and heads.
    pub fn heads(&self) -> Result<Heads<'a>> {
        part(self.number, BlockPart::Heads)
            .decode(self.file, |reader| Ok(Heads::decode(reader, self.rows())?))
    }

    /// Bounds on the field `name` in the shredded rows, if they are known. Its values but null are then of one kind.
    pub fn bounds(&self, name: &str) -> Option<[Value<'a>; 2]> {
        let (path, cast) = Cast::split(name);
        let location = self.schema.locate(path);
        let stored =
            self.schema.fields[location.field.filter(|_| !location.needs_rows())?].bounds.values()?;
        if let Some(cast) = cast { cast.apply_to_bounds(stored) } else { Some(stored) }
    }

    /// Appends the columns of `field` to `columns`.
    pub(crate) fn leaf(&self, field: usize, columns: &mut Vec<LeafColumn<'a>>) -> Result<()> {
        part(self.number, BlockPart::Leaf(field as u16))
            .decode(self.file, |reader| LeafColumn::decode(reader, self.rows(), self.file, columns))
    }

    pub(crate) fn shapes(&self) -> Result<Shapes<'a>> {
        part(self.number, BlockPart::Shapes).decode(self.file, |reader| {
            Shapes::decode(reader, self.rows(), self.schema.fields.len(), self.file)
        })
    }

    /// Takes the block out of the process's resident memory.
    pub(crate) fn unmap(&self) {
        if let [Ok(first), Ok(last)] =
            [BlockPart::Schema, BlockPart::Shapes].map(|it| part(self.number, it).bytes(self.file))
        {
            self.file.unmap(first, last);
        }
    }
}

pub(crate) fn part(block: usize, part: BlockPart) -> PartId {
    PartId::Block(block as u32, part)
}
