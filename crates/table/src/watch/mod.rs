//! Subscriptions: the matching rows, `ready`, and then every change.
//!
//! A subscriber needs only [`Subscription`], [`WatchOptions`] and what they give. Something else that can be
//! watched, such as a live group, implements [`Origin`] and [`Version`] and publishes to a [`SubscriberSet`], and
//! so gets the same rules for snapshots and for slow subscribers.

mod backfill;
mod changes;
mod event;
mod filter_index;
mod hub;
mod member;
mod member_feed;
mod options;
mod origin;
mod replay;
mod subscriber_set;
mod subscription;
#[cfg(test)]
mod tests;
mod token;
mod topics;

pub use changes::{Cause, Change, Changes, ChangesBuilder};
pub use event::{Event, Update};
pub use filter_index::FilterIndex;
pub(crate) use hub::Hub;
pub use keyfold_notify::{ChangeKind, Wakeups};
pub use options::WatchOptions;
pub use origin::{Origin, SubscriberId, Version};
pub use subscriber_set::{Bookmark, SubscriberSet};
pub use subscription::{Feed, Subscription};
pub use token::Token;
