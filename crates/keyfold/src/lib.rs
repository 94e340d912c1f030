//! Live tables: a keyed log folded into an ordered table, with filtered subscriptions, live GROUP BY and fenced
//! leader election.
//!
//! ```
//! use keyfold::{Event, Filter};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("keyfold-data");
//! let stock = keyfold::open(path)?.table("stock")?;
//! stock.put("apples", r#"{"qty":9}"#)?;
//!
//! let mut low = stock.watch(Filter::all().field("qty < 5")?)?;
//! assert!(matches!(low.recv()?, Event::Ready(_)));
//!
//! stock.put("apples", r#"{"qty":2}"#)?;
//! assert!(matches!(low.recv()?, Event::Insert { key, .. } if key == "apples"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Start at [`open()`], [`Store`] and [`Table`]. The modules are the layers beneath, each a crate of its own.
//! This crate only re-exports, and must hold no logic.

pub use keyfold_log::{Batch, Position, Settings};
pub use keyfold_message::{Message, Setting};
#[cfg(feature = "net")]
pub use keyfold_net::{
    self as net, Client, ClientOptions, QueryCache, RemoteQueryRows, RemoteSession, Server, ServerOptions,
};
pub use keyfold_open::{Address, OpenOptions, open};
pub use keyfold_rows::{Filter, Type};
pub use keyfold_runtime::{Budget, CancelToken};
pub use keyfold_store::{Alteration, Column, ColumnDefault, ColumnType, Definition, Schema};
pub use keyfold_store::{AsyncTransaction, Commit, Positions, StoreSnapshot, Transaction};
pub use keyfold_store::{Campaign, Candidate, Elector, Leader, LeaderInfo, RoleEvent, RoleInfo};
pub use keyfold_store::{Debezium, ImportOptions, ImportSummary};
pub use keyfold_store::{Derivation, DeriveOptions, DeriveReport, LeftOut};
pub use keyfold_store::{
    DescribedWatch, FileNotes, QueryProgress, QueryRows, ResultColumn, ScriptStatement, Session, WatchHead,
    split_script,
};
pub use keyfold_store::{Store, Table, TableInfo, Typed};
pub use keyfold_table::{
    Condition, Error, ErrorKind, Event, IndexDefinition, IndexState, IndexStatus, ReplaceOptions,
    ReplaceSummary, Result, Revision, Row, Rows, Scan, ScanCursor, Snapshot, Subscription, TableOptions,
    Token, Update, WatchOptions,
};
pub use keyfold_view::{Groups, Query};
pub use {
    keyfold_coord as coord, keyfold_disk as disk, keyfold_formats as formats, keyfold_group as group,
    keyfold_index as index, keyfold_kafka as kafka, keyfold_log as log, keyfold_notify as notify,
    keyfold_runtime as runtime, keyfold_store as store, keyfold_table as table, keyfold_view as view,
    keyfold_wire as wire,
};

/// What a row means: its fields, and filters over them. `rows::files` is another name for [`formats`].
pub mod rows {
    pub use keyfold_formats as files;
    pub use keyfold_rows::*;
}
