//! keyfold's embedded log: a directory that many processes read, follow and write at once.
//!
//! ```
//! use keyfold_disk::DiskStore;
//! use keyfold_log::{Batch, LogStore, Settings, Step};
//!
//! # let dir = tempfile::tempdir()?;
//! let store = DiskStore::open(dir.path().join("data"))?;
//! let log = store.open_or_create("flags", &Settings::default())?;
//! log.writer()?.append(Batch::new().put("dark-mode", "on"))?; // synced once this returns
//!
//! let mut follower = log.follow(None, None)?;
//! let mut values = Vec::new();
//! while follower.poll(&mut |record| values.extend(record.value.map(Vec::from)))? != Step::CaughtUp {}
//! assert_eq!(values, [b"on"]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! It must not know what keys and values mean, nor what readers keep in a log's cache folder.
//! `docs/formats/log.md` gives the files and the order of the steps that make them safe.

mod appender;
mod backup;
mod base;
mod compaction;
mod compression;
mod cursor;
mod fair_lock;
mod file_cache;
mod file_id;
mod folder;
mod follower;
mod forecast;
mod frame;
mod frame_file;
mod header;
mod history;
mod instant;
mod journal;
mod last_segment;
mod locks;
mod log;
mod mark;
mod open_log;
mod options;
mod poller;
mod recovery;
mod repairs;
mod roles;
mod root;
mod salvage;
mod session;
mod set;
mod store;
mod stragglers;
mod upgrade;
mod watcher;
mod writer;

pub use options::{Notice, Options, Tuning};
pub use salvage::{Loss, Salvaged, salvage};
pub use store::DiskStore;
