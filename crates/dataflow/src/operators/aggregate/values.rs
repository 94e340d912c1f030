//! The values that an aggregate may need again when one is retracted.

use keyfold_index::{Direction, KeyRange};
use keyfold_rows::Value;
use keyfold_table::Result;
use keyfold_wire::{Reader, varint};

use crate::row::failure;
use crate::state::{State, numbers};

/// The values of one aggregate of one group. They are a multiset, with keys of this form:
///
/// ```text
/// the group   the aggregate's place: varint   0, or 1 for a failure   the value
/// ```
pub(super) struct GroupValues<'a> {
    state: &'a mut State,
    group: &'a [u8],
    call: usize,
    key: &'a mut Vec<u8>,
}

impl<'a> GroupValues<'a> {
    #[inline]
    pub(super) fn new(state: &'a mut State, group: &'a [u8], call: usize, scratch: &'a mut Vec<u8>) -> Self {
        Self { state, group, call, key: scratch }
    }

    fn start_key(&mut self, is_failure: bool) {
        self.group.clone_into(self.key);
        varint::put(self.key, self.call as u64);
        self.key.push(is_failure.into());
    }

    /// Gives the count from before.
    pub(super) fn add(&mut self, value: &Value<'_>, weight: i64) -> Result<i64> {
        self.start_key(failure(value).is_some());
        value.encode(self.key);
        self.state.add(self.key, weight)
    }

    /// Gives `visit` each value and its count until it returns false. Going up it starts at `from`, and going down just
    /// before that. Null stands for either end.
    pub(super) fn walk(
        &mut self,
        from: &Value<'_>,
        direction: Direction,
        mut visit: impl FnMut(Value<'_>, i64) -> bool,
    ) -> Result<()> {
        self.start_key(failure(from).is_some());
        let (start, all) = (self.key.len(), KeyRange::prefix(&self.key));
        from.encode(self.key);
        let range = match direction {
            _ if from.is_null() => all,
            Direction::Forward => KeyRange::new(&self.key, all.end()),
            Direction::Reverse => KeyRange::new(all.start(), Some(self.key)),
        };
        let mut cursor = self.state.cursor(&range, direction);
        while cursor.advance()?
            && visit(
                Value::decode(&mut Reader::new(&cursor.key()[start..]))?,
                numbers::<1>(cursor.value())?[0],
            )
        {}
        Ok(())
    }

    pub(super) fn first(&mut self, from: &Value<'_>, direction: Direction) -> Result<Value<'static>> {
        let mut first = Value::Null;
        self.walk(from, direction, |value, _| {
            first = value.into_owned();
            false
        })?;
        Ok(first)
    }
}
