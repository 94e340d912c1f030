//! The values that a join can match, which it hands down to the scan of its other input.

use keyfold_rows::{Column, Value};

/// Some values, and perhaps a few others. Null is never one.
#[derive(Debug)]
pub(crate) struct KeyFilter {}

impl KeyFilter {
    /// Keeps those of `rows` whose value in `column` may be among them.
    pub(crate) fn retain(&self, _column: Column<'_>, _rows: &mut Vec<usize>) {
        todo!()
    }

    /// The least and the greatest.
    pub(crate) fn bounds(&self) -> Option<&[Value<'static>; 2]> {
        todo!()
    }

    /// Each of them once, in order, if they are few enough to look up one by one.
    pub(crate) fn listed(&self) -> Option<&[Value<'static>]> {
        todo!()
    }
}
