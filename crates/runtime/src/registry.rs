//! Work that its users share, and that ends with the last of them.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;

use crate::{Pool, Queue};

/// What is running, by what it is. It keeps none of that alive.
pub type Registry<K, T> = Arc<Mutex<HashMap<K, Weak<T>>>>;

/// Takes an entry out of a registry when it is dropped, unless another has its place by then.
#[derive(Debug)]
pub struct Registration<K: Hash + Eq, T>(pub Registry<K, T>, pub K);

impl<K: Hash + Eq, T> Drop for Registration<K, T> {
    fn drop(&mut self) {
        let mut entries = self.0.lock();
        if entries.get(&self.1).is_some_and(|entry| entry.strong_count() == 0) {
            entries.remove(&self.1);
        }
    }
}

/// Drops `large` on a pool. The last user may leave on an async runtime's thread, and free much memory or close a table.
pub fn drop_on_pool(large: impl Send + 'static) {
    static DROPS: LazyLock<Queue> = LazyLock::new(|| Queue::narrow(Pool::calls(), 2));
    DROPS.push(move || drop(large));
}
