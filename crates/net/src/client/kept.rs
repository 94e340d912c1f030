//! A client's hold on a snapshot.

use std::sync::Arc;

use super::link::Link;
use super::reply::Reply;
use crate::protocol::Message;

/// A snapshot that the server keeps until this is dropped.
pub(super) struct Kept {
    pub(super) link: Arc<Link>,
    pub(super) number: u64,
}

impl Drop for Kept {
    fn drop(&mut self) {
        drop(Reply::<()>::to_message(&self.link, &Message::Release { snapshot: self.number }));
    }
}
