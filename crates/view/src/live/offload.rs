//! Dropping large things elsewhere, since a subscriber may be polled and dropped on an async runtime's thread.

use std::sync::LazyLock;

use keyfold_runtime::{Pool, Queue};

pub(super) fn drop_on_pool(large: impl Send + 'static) {
    static QUEUE: LazyLock<Queue> = LazyLock::new(|| Queue::narrow(Pool::calls(), 2));
    QUEUE.push(move || drop(large));
}
