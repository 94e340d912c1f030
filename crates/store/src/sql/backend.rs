//! What runs a session's statements, and how far it has come.

use std::any::Any;
use std::sync::Arc;

use keyfold_table::Result;
use parking_lot::Mutex;

use super::result::QueryRows;
use super::statement::Statement;

/// What stands behind a [`Session`](super::Session).
pub trait SessionBackend: Any + Send {
    /// Runs one statement. It blocks. An error ends the transaction, if one is open.
    fn run(&mut self, statement: Statement, progress: &QueryProgress) -> Result<QueryRows>;

    /// Ends the transaction, if one is open, and forgets its writes. It does not block.
    fn roll_back(&mut self);
}

type Gauge = Box<dyn Fn() -> (u64, u64) + Send>;

/// How far a session's latest statement has come. Any thread may ask, and clones share it.
#[derive(Clone, Default)]
pub struct QueryProgress(Arc<Mutex<Option<Gauge>>>);

impl QueryProgress {
    /// About how many rows the statement has been through, and how many its tables have in all. Both are 0 until
    /// that is known.
    pub fn rows(&self) -> (u64, u64) {
        self.0.lock().as_ref().map_or((0, 0), |gauge| gauge())
    }

    /// Reports what `gauge` gives from now on.
    pub fn follow(&self, gauge: impl Fn() -> (u64, u64) + Send + 'static) {
        *self.0.lock() = Some(Box::new(gauge));
    }

    /// Reports nothing, as before a statement.
    pub fn reset(&self) {
        *self.0.lock() = None;
    }
}

impl std::fmt::Debug for QueryProgress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("QueryProgress").field(&self.rows()).finish()
    }
}
