//! The bytes of definitions and of changes to them, in the catalogue and in the protocol.

use keyfold_table::{IndexDefinition, IndexState, IndexStatus};
use keyfold_wire::{DecodeError, Reader};

use crate::codec::{Decode, Encode};
use crate::{Alteration, Column, ColumnDefault, Definition, Schema};

type Result<T> = std::result::Result<T, DecodeError>;

impl Encode for Definition {
    fn put(&self, out: &mut Vec<u8>) {
        self.schema.put(out);
        self.indexes.put(out);
    }
}

impl Decode for Definition {
    fn take(reader: &mut Reader<'_>) -> Result<Self> {
        Ok(Self { schema: Decode::take(reader)?, indexes: Decode::take(reader)? })
    }
}

impl Encode for Alteration {
    fn put(&self, out: &mut Vec<u8>) {
        let mut tagged = |tag, content: &dyn Encode| {
            out.push(tag);
            content.put(out);
        };
        match self {
            Self::Ttl(ttl) => tagged(0, ttl),
            Self::History(history) => tagged(1, history),
            Self::Declare(schema) => tagged(2, schema),
            Self::AddColumn(column) => tagged(3, column),
            Self::Undeclare => tagged(4, &()),
            Self::DropColumn(name) => tagged(5, name),
        }
    }
}

impl Decode for Alteration {
    fn take(reader: &mut Reader<'_>) -> Result<Self> {
        Ok(match reader.byte()? {
            0 => Self::Ttl(Decode::take(reader)?),
            1 => Self::History(Decode::take(reader)?),
            2 => Self::Declare(Decode::take(reader)?),
            3 => Self::AddColumn(Decode::take(reader)?),
            4 => Self::Undeclare,
            5 => Self::DropColumn(Decode::take(reader)?),
            _ => return Err(DecodeError::Invalid("this keyfold does not know that kind of alteration")),
        })
    }
}

impl Encode for Schema {
    fn put(&self, out: &mut Vec<u8>) {
        self.columns().put(out);
        Vec::from_iter(self.key().map(str::as_bytes)).put(out);
    }
}

impl Decode for Schema {
    fn take(reader: &mut Reader<'_>) -> Result<Self> {
        Self::new(Vec::take(reader)?, Vec::<String>::take(reader)?)
            .map_err(|_| DecodeError::Invalid("the columns are not a valid declaration"))
    }
}

impl Encode for Column {
    fn put(&self, out: &mut Vec<u8>) {
        self.name.put(out);
        (self.kind.to_string(), self.is_nullable).put(out);
        match &self.default {
            None => out.push(0),
            Some(ColumnDefault::Json(text)) => (1_u32, text.as_bytes()).put(out),
            Some(ColumnDefault::Now) => out.push(2),
        }
    }
}

impl Decode for Column {
    fn take(reader: &mut Reader<'_>) -> Result<Self> {
        Ok(Self {
            name: Decode::take(reader)?,
            kind: reader.text()?.parse().map_err(|_| DecodeError::Invalid("a column's type is unknown"))?,
            is_nullable: Decode::take(reader)?,
            default: match reader.byte()? {
                0 => None,
                1 => Some(ColumnDefault::Json(Decode::take(reader)?)),
                2 => Some(ColumnDefault::Now),
                _ => return Err(DecodeError::Invalid("a column's kind of default is unknown")),
            },
        })
    }
}

impl Encode for IndexDefinition {
    fn put(&self, out: &mut Vec<u8>) {
        self.name().as_bytes().put(out);
        self.fields().put(out);
    }
}

impl Decode for IndexDefinition {
    fn take(reader: &mut Reader<'_>) -> Result<Self> {
        Self::new(reader.text()?, Vec::<String>::take(reader)?)
            .map_err(|_| DecodeError::Invalid("an index's name or fields are not valid"))
    }
}

impl Encode for IndexStatus {
    fn put(&self, out: &mut Vec<u8>) {
        self.definition.put(out);
        self.bytes.put(out);
        match &self.state {
            IndexState::Ready => out.push(1),
            IndexState::Failed(cause) => (2_u32, cause.clone()).put(out),
            _ => out.push(0),
        }
    }
}

impl Decode for IndexStatus {
    fn take(reader: &mut Reader<'_>) -> Result<Self> {
        let (definition, bytes) = (Decode::take(reader)?, Decode::take(reader)?);
        let state = match reader.byte()? {
            0 => IndexState::Building,
            1 => IndexState::Ready,
            2 => IndexState::Failed(Decode::take(reader)?),
            _ => return Err(DecodeError::Invalid("an index's state is unknown")),
        };
        Ok(Self { definition, state, bytes })
    }
}
