//! Dataflows that follow their tables, and their subscribers.

mod query;
mod registry;
mod result;
mod run;
mod source;
mod subscribers;

pub use self::registry::{LiveQueries, Watched};
pub use self::source::{PlannedQuery, QuerySource};
