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
    /// The most bytes that one may take, since a client sends it back.
    pub(super) const MAX_LEN: usize = 256 << 10;

    /// The same with what `fresh` has learnt of guessed tables, if anything. Each `*` stays as it is.
    pub(super) fn settled_by(&self, fresh: &Self) -> Option<Self> {
        let mut settled = self.clone();
        settled.guessed.retain(|table| {
            let learnt = fresh.names.get(table).filter(|_| !fresh.guessed.contains(table));
            let Some((own, learnt)) = settled.names.get_mut(table).zip(learnt) else { return true };
            (own.named, own.kinds) = (learnt.named.clone(), learnt.kinds.clone());
            false
        });
        (settled.guessed.len() < self.guessed.len()).then_some(settled)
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
        let bytes = Some(reader.bytes()?).filter(|bytes| bytes.len() <= Self::MAX_LEN);
        let reader =
            &mut Reader::new(bytes.ok_or(DecodeError::Invalid("a live query's binding is too long"))?);
        Ok(Self {
            names: take_binding(reader)?,
            columns: Decode::take(reader)?,
            guessed: Decode::take(reader)?,
        })
    }
}
