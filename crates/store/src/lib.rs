//! One interface to a store's tables, groups and roles, and its implementation over any log.
//!
//! ```
//! use keyfold_store::Store;
//!
//! let flags = Store::in_memory().table("flags")?;
//! flags.put("dark-mode", "on")?;
//! assert_eq!(flags.get("dark-mode")?.unwrap(), "on");
//! # Ok::<(), keyfold_table::Error>(())
//! ```
//!
//! This crate must not know about directories, Kafka, the network or terminals.

mod backend;
mod catalogue;
pub mod codec;
mod commit;
mod commit_queue;
mod commit_size;
mod definition;
mod derived;
mod envelope;
mod field_types;
mod finite;
mod group_commit;
mod import;
mod info;
pub mod json;
mod local;
mod local_backend;
mod local_set;
mod local_table;
mod materialized;
mod names;
mod request;
mod roles;
mod schema;
mod snapshot;
pub mod sql;
mod store;
mod submission;
mod table;
pub mod transaction;
mod typed;
mod views;
mod waiting_room;

pub use backend::{SnapshotTables, StoreBackend, TableBackend};
pub use commit::{Commit, Positions, check_names};
pub use commit_size::{CommitSize, decoded_conditions};
pub use definition::{Alteration, Definition};
pub use derived::{Derivation, DeriveOptions, DeriveReport, LeftOut};
pub use envelope::Debezium;
pub use group_commit::{Outcomes, Writes};
pub use import::{ImportOptions, ImportProgress, ImportStage, ImportSummary, Takeover};
pub use info::TableInfo;
pub use keyfold_coord::{Candidate, LeaderInfo, RoleInfo};
pub use local::LocalStore;
pub use local_table::{Bounds, LocalTable};
pub use request::{
    Cost, Effect, Permission, Replacement, Request, RequestKind, Response, ResponseKind, Subject,
};
pub use roles::{Campaign, Elector, Leader, RoleEvent};
pub use schema::{Column, ColumnDefault, ColumnType, Schema};
pub use snapshot::{StoreSnapshot, not_in_snapshot};
pub use sql::{DescribedWatch, WatchHead};
pub use sql::{FileNotes, QueryProgress, QueryRows, ResultColumn, ScriptStatement, Session, split_script};
pub use store::Store;
pub use table::Table;
pub use transaction::{AsyncTransaction, Transaction};
pub use typed::Typed;
