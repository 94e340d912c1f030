//! The contract of a keyed, compacted log, and a log in memory.
//!
//! ```
//! use keyfold_log::{Batch, LogStore, MemoryStore, Settings, Step};
//!
//! let log = MemoryStore::new().create("flags", &Settings::default())?;
//! log.writer()?.append(Batch::new().put("dark-mode", "on").delete("beta"))?;
//!
//! let mut follower = log.follow(None, None)?;
//! let mut offsets = Vec::new();
//! while follower.poll(&mut |record| offsets.push(record.offset))? != Step::CaughtUp {}
//! assert_eq!(offsets, [0, 1]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! It must not know what keys and values mean, nor of tables, elections or any log but its own.

mod batch;
mod clock;
#[cfg(feature = "conformance")]
pub mod conformance;
mod contract;
mod error;
mod files;
mod limits;
mod local_path;
mod log_set;
mod memory;
mod owner;
mod partitioner;
mod position;
mod random;
mod record;
mod retention;
mod settings;
mod wakers;

pub use batch::{Batch, Write};
pub use clock::{Clock, next_timestamp};
pub use contract::{
    Abilities, CATALOGUE_LOG, COORDINATION_LOG, COORDINATION_PARTITIONS, Fence, FenceToken, Follower, Log,
    LogSet, LogStore, Receipt, Reset, SetTransaction, Span, Step, Transaction, Writer,
};
pub use error::{AppendError, Error, Result};
pub use files::{Draft, Files, Interceptor, Operation, WritableFile, replace_file};
pub use limits::{MAX_HEADERS_LEN, MAX_KEY_LEN, MAX_NAME_LEN, MAX_VALUE_LEN, TOMBSTONE_LIFE, check_name};
pub use local_path::{DRAFT_SUFFIX, check_local_path};
pub use log_set::{MAX_LOGS_IN_SET, check_set_size, lock_order};
pub use memory::MemoryStore;
pub use owner::STORE_MARKER;
pub use partitioner::partition_of;
pub use position::Position;
pub use random::random_id;
pub use record::{Headers, Record};
pub use retention::Retention;
pub use settings::Settings;
pub use wakers::Wakers;
