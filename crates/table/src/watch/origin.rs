//! What a subscription needs from the thing that it watches.

use std::sync::Arc;
use std::task::{Context, Poll};

use keyfold_log::Position;
use keyfold_rows::Filter;
use keyfold_runtime::Budget;

use crate::{Result, Rows};

/// The watched rows as they were at one position.
pub trait Version: Send + Sync {
    /// That position.
    fn position(&self) -> &Position;

    /// The rows in key order. Those whose keys rule out `filter` may be left out; it need not be applied.
    fn rows_by_key(&self, filter: &Filter) -> Result<Rows>;

    /// The same rows, in the order in which a snapshot gives them.
    fn rows(&self, filter: &Filter) -> Result<Rows> {
        self.rows_by_key(filter)
    }

    /// About how many bytes of the readers' share would be freed if nobody held it, and a number that is higher for
    /// older versions. When that share is exceeded, subscribers that lag lose the costliest versions first.
    fn cost(&self) -> (usize, u64) {
        (0, 0)
    }
}

/// The owner of a [`SubscriberSet`](super::SubscriberSet), as its members see it.
pub trait Origin: Send + Sync {
    /// The latest version, or why there will be no more. It calls `meanwhile` at a moment when the set has been
    /// given exactly the changes that this version holds.
    ///
    /// Subscribers call it on async workers. If it would have to wait, it is pending, and wakes `context` later.
    fn poll_current(&self, context: &mut Context<'_>, meanwhile: &dyn Fn())
    -> Poll<Result<Arc<dyn Version>>>;

    /// The budget that its subscribers' queues count against.
    fn budget(&self) -> &Budget;

    /// Passes `id` to [`SubscriberSet::leave`](super::SubscriberSet::leave), now or later. It must not wait for long.
    fn leave(&self, id: SubscriberId);

    /// Whether the current version is about to be replaced by a rebuilt one, with a gap in every queue.
    fn is_rebuilding(&self) -> bool {
        false
    }
}

/// A member's place in a [`SubscriberSet`](super::SubscriberSet).
#[derive(Clone, Copy, Debug)]
pub struct SubscriberId(pub(super) usize);
