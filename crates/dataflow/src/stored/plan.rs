//! What a stored view computes.

use keyfold_table::Token;
use keyfold_view::Plan;

use crate::template::{Template, description_of};

/// Raise it when the bytes that any operator keeps, or the way that a plan is lowered, change. Views are then rebuilt.
const STATE_VERSION: u8 = 1;

/// The plan of a stored view. Every process must arrive at the same one, so it must not depend on statistics.
pub struct StoredPlan {
    pub(super) template: Template,
    /// Names the state and the log that go with it.
    pub(super) fingerprint: u64,
}

impl StoredPlan {
    /// `definition` is whatever it was made from.
    pub fn new(plan: Plan, definition: &[u8]) -> Self {
        let version = env!("CARGO_PKG_VERSION").as_bytes();
        let description = [&[STATE_VERSION], version, description_of(&plan).as_bytes(), definition].concat();
        Self { template: Template::stored(plan), fingerprint: Token::scope_of(&description) }
    }
}

impl std::fmt::Debug for StoredPlan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("StoredPlan").field(&self.template.plan).finish()
    }
}
