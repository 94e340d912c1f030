//! A keyed log folded into a live, ordered table.
//!
//! ```
//! use keyfold_log::{Batch, LogStore, MemoryStore, Settings};
//! use keyfold_table::{LiveTable, TableOptions};
//!
//! let logs = MemoryStore::new();
//! let log = logs.create("doors", &Settings::default())?;
//! let doors = LiveTable::open(&logs, log, &TableOptions::default())?;
//!
//! doors.write(Batch::new().put("front", "shut").put("back", "shut"), &[])?;
//! let before = doors.snapshot()?;
//! doors.write(Batch::new().put("front", "open"), &[])?;
//!
//! assert_eq!(&*before.get("front")?.unwrap().value, b"shut");
//! assert_eq!(&*doors.snapshot()?.get("front")?.unwrap().value, b"open");
//! # Ok::<(), keyfold_table::Error>(())
//! ```
//!
//! This crate must not know which log it folds, nor about groups, roles or the network.

mod binding;
mod checked_text;
mod checkpoint;
mod condition;
mod control;
mod declaration;
mod driver;
mod entry;
mod error;
mod event_count;
mod eviction;
mod expiry;
mod field_scan;
mod fold;
mod fold_duty;
mod gaps;
mod history;
mod indexes;
mod journal;
mod layers;
mod live;
mod load;
mod log_wait;
mod lsm;
mod mapper;
mod matches;
mod memory;
mod memtable;
mod options;
mod pace;
mod read;
mod reclaim;
mod replace;
mod row;
mod rows;
mod rules;
mod scan;
mod scan_cursor;
mod set;
mod snapshot;
mod statistics;
mod table_cursor;
mod table_log;
mod touched_keys;
mod ttl;
mod waking_mutex;
pub mod watch;
mod written_keys;

pub use condition::Condition;
pub use control::TableControl;
pub use driver::Status;
pub use error::{Error, ErrorKind, Result, catch_panic};
pub use field_scan::{
    DistinctEstimator, FieldBatch, FieldNames, FieldScanner, Overlay, ParsedRows, PendingWrites, RowParser,
    RuntimeFilter, ScanColumn, ScanPart, kinds_in, whole_value,
};
pub use indexes::{
    IndexDefinition, IndexState, IndexStatus, MAX_INDEX_FIELDS, MAX_INDEXES, Purpose, ScanPlan,
};
pub use journal::{Journal, JournalBatch, JournalOptions, RowChange};
pub use keyfold_rows::Mapped;
pub use live::LiveTable;
pub use mapper::Mapper;
pub use options::TableOptions;
pub use reclaim::reclaim_memory;
pub use replace::{ReplaceOptions, ReplaceSummary, check_first_replacement};
pub use row::{Revision, Row};
pub use rows::{Pair, RowSource, Rows};
pub use rules::Rules;
pub use scan::Scan;
pub use scan_cursor::ScanCursor;
pub use set::{Part, Patience, Reads, RowDigest, ScanCondition, SetCommit, TableSet};
pub use snapshot::Snapshot;
pub use ttl::Expiry;
pub use watch::{
    Cause, Change, ChangeKind, Changes, ChangesBuilder, Event, Feed, Subscription, Token, Update,
    WatchOptions,
};
