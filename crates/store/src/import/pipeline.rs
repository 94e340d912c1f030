//! What the imports share, each of which reads on one thread and writes on another.

use std::thread;

/// The size of one commit: large enough to hide a sync, and small enough for a subscriber's queue.
pub(super) const BATCH_BYTES: usize = 2 << 20;

/// What `reader` returned. If it panicked, so does this thread.
pub(super) fn join<T>(reader: thread::JoinHandle<T>) -> T {
    reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
