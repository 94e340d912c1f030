//! What can go wrong.

use keyfold_runtime::{Interrupted, OverBudget};
use keyfold_wire::DecodeError;

/// The result of grouping.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why grouping failed. A grouper that has failed may have lost rows, and should be dropped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A temporary file could not be written or read back.
    #[error("cannot spill groups: {0}; free some temporary space or raise the memory budget")]
    Spill(#[from] keyfold_index::Error),
    /// An accumulator could not read what another one wrote.
    #[error("cannot merge a group's states: {0}")]
    State(#[from] DecodeError),
    /// The serde had no room for a key, even just after a reset.
    #[error("a key does not fit in an empty dictionary; raise the dictionary's budget")]
    KeyTooLarge,
    /// The aggregators, the order and the columns do not agree.
    #[error("{0}")]
    Mismatch(&'static str),
    /// The shared [budget](crate::Grouping::budget) has too little left even to start.
    #[error(transparent)]
    OverBudget(#[from] OverBudget),
    /// The caller's [`CancelToken`](keyfold_runtime::CancelToken) ended it.
    #[error(transparent)]
    Interrupted(#[from] Interrupted),
}
