//! What a table obeys beside its log. A store's catalogue stands behind it.

use std::time::Instant;

use keyfold_log::Batch;

use crate::Result;

/// Keeps a table's definition current, and checks its writes. See [`LiveTable::obey`](crate::LiveTable::obey).
pub trait Rules: Send + Sync {
    /// Takes up the changes that a reader must see once it has caught up. Those made after `asked` may be left, so
    /// tables that are given the same time can share one look.
    fn refresh_to_read(&self, asked: Instant) -> Result<()>;

    /// The same for those that a writer must obey. Where the log can, it had shut out other writers by `asked`.
    fn refresh_to_write(&self, asked: Instant) -> Result<()>;

    /// Takes up changes unasked from now on.
    fn follow(&self);

    /// A number that changes whenever [`check`](Self::check) may come to judge a batch differently.
    fn generation(&self) -> u64;

    /// Refuses a batch that breaks the rules, as of the last refresh.
    fn check(&self, batch: &Batch) -> Result<()>;
}
