//! A client's hold on a snapshot or a SQL transaction.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::link::Link;
use super::reply::Reply;
use crate::protocol::Message;

/// A snapshot or a transaction that the server keeps until this is dropped.
pub(super) struct Kept {
    pub(super) link: Arc<Link>,
    pub(super) number: u64,
}

impl Kept {
    /// One with a new number, which is never 0.
    pub(super) fn new(link: &Arc<Link>) -> Self {
        static NUMBERS: AtomicU64 = AtomicU64::new(1);
        Self { link: Arc::clone(link), number: NUMBERS.fetch_add(1, Ordering::Relaxed) }
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        drop(Reply::<()>::to_message(&self.link, &Message::Release { snapshot: self.number }));
    }
}
