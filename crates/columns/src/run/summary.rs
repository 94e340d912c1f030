//! What the entries of each block hold. It is worked out when it is first asked for, and stays true.

use std::sync::{Arc, PoisonError};

use keyfold_index::Result;
use keyfold_rows::{Column, Kinds, members};

use super::ColumnRun;
use crate::schema::{Bounds, ROOT, flag};
use crate::summaries::{FieldKinds, Summaries};
use crate::{Form, KeyReader};

/// Rows that are used as maps can have any number of names. A block with more than this lists none.
const MOST_NAMES: usize = 256;

impl ColumnRun {
    /// Every top-level field that the entries of a block have, and perhaps others. `None` if they are too many.
    /// `value_of` finds the value in an entry.
    pub fn fields_in(
        &self,
        block: usize,
        value_of: fn(&[u8]) -> Option<&[u8]>,
    ) -> Result<Option<&Arc<FieldKinds>>> {
        let Summaries { fields, latest, .. } = &self.0.summaries;
        if let Some(known) = fields[block].get() {
            return Ok(known.as_ref());
        }
        let found = self.list_fields(block, value_of)?;
        let shared = (found.len() <= MOST_NAMES).then(|| {
            let mut latest = latest.lock().unwrap_or_else(PoisonError::into_inner);
            if **latest != found {
                *latest = found.into();
            }
            Arc::clone(&latest)
        });
        Ok(fields[block].get_or_init(|| shared).as_ref())
    }

    fn list_fields(&self, number: usize, value_of: fn(&[u8]) -> Option<&[u8]>) -> Result<FieldKinds> {
        let (block, mut found) = (self.block(number)?, FieldKinds::new());
        let (fields, heads) = (&block.schema.fields, block.heads()?);
        let mut add = |name: &str, kinds: Kinds| match found.get_mut(name) {
            Some(known) => *known = *known | kinds,
            None => drop((found.len() <= MOST_NAMES).then(|| found.insert(name.into(), kinds))),
        };
        let mut is_listed = fields[ROOT].flags & (flag::HAS_REST | flag::HAS_DOTTED_REST) == 0;
        for field in fields.iter().skip(1).filter(|field| field.parent == ROOT) {
            let kinds = match field.bounds {
                _ if field.flags & flag::HAS_CHILDREN != 0 => Kinds::ALL,
                Bounds::Unknown => Kinds::ALL,
                Bounds::Numbers(..) => Kinds::NUMBER,
                Bounds::Texts(_) => Kinds::TEXT,
            };
            match str::from_utf8(field.name) {
                Ok(name) => add(name, kinds),
                Err(_) => is_listed = false,
            }
        }
        if is_listed && heads.are_all_shredded() {
            return Ok(found);
        }
        let rows =
            Vec::from_iter((0..block.rows()).filter(|&row| !is_listed || heads.form(row) != Form::Shredded));
        self.for_each_entry(number, &rows, |_, entry| {
            for (name, raw) in value_of(entry).and_then(members).unwrap_or_default() {
                add(&name, Kinds::of(&raw.value()));
            }
        })?;
        Ok(found)
    }

    /// Whether all its keys are UTF-8.
    pub fn has_only_text_keys(&self) -> Result<bool> {
        let known = &self.0.summaries.has_only_text_keys;
        let mut reader = KeyReader::default();
        for number in (0..self.block_count()).take_while(|_| known.get().is_none()) {
            let block = self.block(number)?;
            let keys = block.keys()?;
            if !keys.are_short_and_ascii() {
                reader.read(&keys, &Vec::from_iter(0..block.rows()));
                if matches!(reader.column(), Column::Texts { nulls: Some(_), .. }) {
                    known.get_or_init(|| false);
                }
            }
        }
        Ok(*known.get_or_init(|| true))
    }
}
