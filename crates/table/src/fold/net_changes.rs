//! What a batch did to the rows.
//!
//! Most batches write each key once, to a table whose rows do not expire. Each write is then a change, and is packed as it
//! is applied. Otherwise each key that was touched is looked up before and after the batch.

use smallvec::SmallVec;

use super::staged::RowWrite;
use crate::journal::stamped;
use crate::table_log::NO_HORIZON;
use crate::touched_keys::{MAX_BATCH_BYTES, TouchedKeys};
use crate::watch::{Cause, Change, Changes, ChangesBuilder};
use crate::{Result, Snapshot};

/// The most room that is taken at once for the changes of a batch, if the last needed as much.
const MOST_FORESEEN_BYTES: usize = 4 << 20;

/// Each form is `None` if it is not known, or is too large to hold.
#[derive(Default)]
pub(super) struct NetChanges {
    pub(super) plain: Option<Changes>,
    /// With [`stamped`] values, if a journal wants those.
    pub(super) stamped: Option<Changes>,
}

impl NetChanges {
    /// What the keys in `touched` became.
    pub(super) fn between(
        touched: &TouchedKeys,
        [before, after]: [&Snapshot; 2],
        with_stamps: bool,
    ) -> Result<Self> {
        let Some(keys) = touched.complete() else { return Ok(Self::default()) };
        let (mut plain, mut with_stamps) =
            (Some(ChangesBuilder::default()), with_stamps.then(ChangesBuilder::default));
        for (key, expired) in keys {
            let rows = [before.get(key)?, after.get(key)?];
            push(&mut plain, key, rows.each_ref().map(|row| row.as_ref().map(|row| &*row.value)), expired);
            if with_stamps.is_some() {
                let values = rows.map(|row| row.map(stamped));
                push(&mut with_stamps, key, values.each_ref().map(Option::as_deref), expired);
            }
            if plain.is_none() {
                return Ok(Self::default());
            }
        }
        let [plain, stamped] =
            [plain, with_stamps].map(|changes| changes.map(|mut changes| changes.finish()));
        Ok(Self { plain, stamped })
    }
}

#[inline]
fn push(changes: &mut Option<ChangesBuilder>, key: &[u8], [old, new]: [Option<&[u8]>; 2], expired: bool) {
    if let Some((builder, change)) = changes.as_mut().zip(Change::between(key, old, new)) {
        builder.push(Change { cause: expired.then_some(Cause::Expired), ..change });
        changes.take_if(|builder| builder.byte_len() > MAX_BATCH_BYTES);
    }
}

/// Notes the writes of the batch that is being folded.
#[derive(Default)]
pub(super) struct ChangeRecorder {
    touched: TouchedKeys,
    /// The changes so far, while each write has been one.
    packed: Option<ChangesBuilder>,
    has_begun: bool,
    last_bytes: usize,
}

impl ChangeRecorder {
    /// Notes `writes`, and packs them if `before` is given: the table at the start of the batch.
    #[inline]
    pub(super) fn record<'a>(
        &mut self,
        writes: impl Iterator<Item = RowWrite<&'a [u8]>> + Clone,
        before: Option<&Snapshot>,
    ) {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.packed = Some(ChangesBuilder::with_capacity(self.last_bytes));
        }
        let (mut keys, mut are_new) = (SmallVec::<[_; 32]>::new(), true);
        for write in writes.clone() {
            are_new &= self.touched.add(write.key, write.is_expiry);
            keys.push(write.key);
        }
        let before =
            before.filter(|before| are_new && self.packed.is_some() && before.horizon() == NO_HORIZON);
        // Whatever makes this fail is met again at the end of the batch.
        let Some(Ok(old_rows)) = before.map(|before| before.get_many(&keys)) else {
            return self.stop_packing();
        };
        for (write, old) in writes.zip(&old_rows) {
            push(
                &mut self.packed,
                write.key,
                [old.as_ref().map(|row| &*row.value), write.value],
                write.is_expiry,
            );
        }
    }

    /// Notes that a write may not be what its row became.
    #[inline]
    pub(super) fn stop_packing(&mut self) {
        self.packed = None;
    }

    /// Notes that a write went unrecorded.
    #[inline]
    pub(super) fn give_up(&mut self) {
        self.touched.give_up();
        self.stop_packing();
    }

    /// The net changes of the batch, given the table before and after it.
    pub(super) fn finish(&mut self, tables: [&Snapshot; 2], with_stamps: bool) -> Result<NetChanges> {
        let has_horizon = tables.iter().any(|table| table.horizon() != NO_HORIZON);
        match self.packed.take().filter(|_| !with_stamps && !has_horizon) {
            Some(mut packed) => {
                self.last_bytes = MOST_FORESEEN_BYTES.min(packed.byte_len() / 4 * 5);
                Ok(NetChanges { plain: Some(packed.finish()), stamped: None })
            }
            None => NetChanges::between(&self.touched, tables, with_stamps),
        }
    }

    /// Readies it for the next batch.
    pub(super) fn clear(&mut self) {
        self.touched.clear();
        (self.packed, self.has_begun) = (None, false);
    }
}
