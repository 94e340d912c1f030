//! What a live query's names stand for, which it keeps when it is planned again or asked for on a new connection.

use keyfold_sql::Binding;
use keyfold_wire::{DecodeError, Reader};

use crate::catalogue::{put_binding, take_binding};
use crate::codec::{Decode, Encode};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct LiveBinding {
    pub(super) names: Binding,
    /// The names of the result's columns.
    pub(super) columns: Vec<String>,
    /// The undeclared tables that had no rows, so that the letter case and the kinds of their fields were guessed.
    pub(super) guessed: Vec<String>,
}

impl LiveBinding {
    /// Whether `fresh` knows more of the tables, and gives the same columns.
    pub(super) fn is_improved_by(&self, fresh: &Self) -> bool {
        let lowered = |binding: &Self| Vec::from_iter(binding.columns.iter().map(|name| name.to_lowercase()));
        fresh.guessed.len() < self.guessed.len()
            && fresh.guessed.iter().all(|table| self.guessed.contains(table))
            && lowered(fresh) == lowered(self)
    }
}

impl Encode for LiveBinding {
    fn put(&self, out: &mut Vec<u8>) {
        let mut bytes = Vec::new();
        put_binding(&self.names, &mut bytes);
        self.columns.put(&mut bytes);
        self.guessed.put(&mut bytes);
        bytes.put(out);
    }
}

impl Decode for LiveBinding {
    fn take(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let reader = &mut Reader::new(reader.bytes()?);
        Ok(Self {
            names: take_binding(reader)?,
            columns: Decode::take(reader)?,
            guessed: Decode::take(reader)?,
        })
    }
}
