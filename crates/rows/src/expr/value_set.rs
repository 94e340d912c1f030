//! The constants of an IN.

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
}

impl FromIterator<Value<'static>> for ValueSet {
    fn from_iter<I: IntoIterator<Item = Value<'static>>>(values: I) -> Self {
        Self(std::collections::BTreeSet::from_iter(values).into_iter().collect())
    }
}
