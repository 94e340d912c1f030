//! keyfold's log contract on Apache Kafka: a log is a compacted topic, and a fence is a transactional
//! producer.
//!
//! ```no_run
//! # #[cfg(feature = "store")] {
//! use keyfold_kafka::{KafkaOptions, KafkaStore};
//! use keyfold_log::{Batch, LogStore, Settings};
//!
//! let mut options = KafkaOptions::default();
//! options.client.set("compression.type", "zstd")?;
//! let store = KafkaStore::connect("127.0.0.1:19092", options)?;
//! let flags = store.open_or_create("flags", &Settings::default())?;
//! flags.writer()?.append(Batch::new().put("dark-mode", "on"))?;
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A store's logs share its librdkafka clients, so its threads and sockets follow the brokers and not the topics.
//!
//! The store is behind the feature `store`, which builds librdkafka; the options are always there.
//! This crate must not know what a record means: folding, checkpoints and elections are built on it.

#![cfg_attr(not(feature = "store"), allow(dead_code, reason = "the cores are tested without librdkafka"))]

mod futures;
mod options;
mod progress;
mod retention;
mod stall;

#[cfg(feature = "store")]
mod cluster;
#[cfg(feature = "store")]
mod consumers;
#[cfg(feature = "store")]
mod feed;
#[cfg(feature = "store")]
mod fence;
#[cfg(feature = "store")]
mod follower;
#[cfg(feature = "store")]
mod log;
#[cfg(feature = "store")]
mod native;
#[cfg(feature = "store")]
mod store;
#[cfg(feature = "store")]
mod survey;
#[cfg(feature = "store")]
mod surveyor;
#[cfg(feature = "store")]
mod topic;
#[cfg(feature = "store")]
mod topics;
#[cfg(feature = "store")]
mod writer;

pub use options::{ClientSettings, KafkaOptions};
#[cfg(feature = "store")]
pub use store::KafkaStore;
