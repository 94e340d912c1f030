//! Secondary indexes.
//!
//! Each layer of the LSM tree has its own *part* of each index, which lists that layer's rows in the order of their
//! values. An entry is *stale* if a newer layer has its key, and reads pass over it.
//!
//! ```text
//!           rows                              index on city
//! memtable  b {"city":"Oslo"}   c deleted     Oslo b
//! run       a {"city":"Oslo"}                 Lima b   stale
//!           b {"city":"Lima"}                 Oslo a
//!           c {"city":"Oslo"}                 Oslo c   stale
//! ```
//!
//! So a write reads no older layer, a part never changes once its layer is frozen, and a run's part is right in
//! whichever checkpoint lists that run.
//!
//! A read starts in `plan`. `probe` says what each index could do for it, `cost` chooses, and `stream` has its steps.

mod cost;
mod definition;
mod entries;
mod fallback;
mod fetched;
mod key;
mod layers;
mod part;
mod plan;
mod probe;
mod resorted;
mod sort;
mod stale;
mod stream;
mod walk;
mod writer;

pub use cost::Purpose;
pub(crate) use cost::gets_per_scan;
pub use definition::{IndexDefinition, IndexState, IndexStatus, MAX_INDEX_FIELDS, MAX_INDEXES};
pub(crate) use definition::{check_definitions, check_fields};
pub(crate) use key::{IndexEntry, put_values};
pub(crate) use part::{IndexPart, IndexRun, ReadyIndex};
pub use plan::ScanPlan;
pub(crate) use stale::StaleRanges;
pub(crate) use writer::IndexWriter;
