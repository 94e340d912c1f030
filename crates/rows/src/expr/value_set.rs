//! The constants of an IN.

use std::mem::discriminant;
use std::sync::Arc;

use keyfold_wire::Value;

/// Constants, each once and in order. Null may be one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueSet(Arc<[Value<'static>]>);

impl ValueSet {
    /// Its values, in order.
    pub fn values(&self) -> &[Value<'static>] {
        &self.0
    }

    /// Whether it has `value`. As with an OR of equalities, a miss is null if any of them would be.
    pub(super) fn test(&self, value: &Value<'_>) -> Option<bool> {
        if !value.is_null() && self.0.binary_search_by(|member| member.cmp(value)).is_ok() {
            return Some(true);
        }
        // Values sort by their kind first.
        let mut ends = self.0.first().into_iter().chain(self.0.last());
        ends.all(|end| !value.is_null() && discriminant(end) == discriminant(value)).then_some(false)
    }
}

impl FromIterator<Value<'static>> for ValueSet {
    fn from_iter<I: IntoIterator<Item = Value<'static>>>(values: I) -> Self {
        Self(std::collections::BTreeSet::from_iter(values).into_iter().collect())
    }
}
