//! What a table obeys beside its log. A store's catalogue stands behind it.

use keyfold_log::Batch;

use crate::Result;

/// Keeps a table's definition current, and checks its writes. See [`LiveTable::obey`](crate::LiveTable::obey).
pub trait Rules: Send + Sync {
    /// Takes up the changes that a reader must see once it has caught up.
    fn refresh_to_read(&self) -> Result<()>;

    /// Takes up the changes that a writer must obey. Where the log can, it has shut out other writers.
    fn refresh_to_write(&self) -> Result<()>;

    /// Takes up changes unasked from now on.
    fn follow(&self);

    /// A number that changes whenever [`check`](Self::check) may come to judge a batch differently.
    fn generation(&self) -> u64;

    /// Refuses a batch that breaks the rules, as of the last refresh.
    fn check(&self, batch: &Batch) -> Result<()>;
}
