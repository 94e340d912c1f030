//! Prefix-compressed ordered maps of bytes: immutable [`Run`]s, a mutable [`Map`] with snapshots,
//! and [`Layers`] of both, read as one.
//!
//! ```
//! use keyfold_index::{Direction, KeyRange, Layers, Map, Run, RunBuilder};
//!
//! let mut builder = RunBuilder::new(Vec::new());
//! builder.push(b"door/back", Some(b"shut"))?;
//! builder.push(b"door/front", Some(b"shut"))?;
//! let run = Run::from_bytes(builder.finish()?)?;
//!
//! let mut changes = Map::new();
//! changes.put("door/front", "open")?;
//! changes.mark_removed("door/back")?;
//!
//! let layers = Layers::new([changes.snapshot()], [run]);
//! assert_eq!(layers.get("door/back")?, None);
//! let mut doors = layers.cursor(&KeyRange::prefix("door/"), Direction::Forward);
//! assert_eq!(doors.next_row()?, Some((&b"door/front"[..], &b"open"[..])));
//! assert_eq!(doors.next_row()?, None);
//! # Ok::<(), keyfold_index::Error>(())
//! ```
//!
//! This crate must not know about logs, tables or what a value means. It starts no thread, and
//! leaves naming, syncing and deleting files to its caller.

mod cpu;
mod cursor;
mod error;
mod hash;
mod key;
mod layers;
mod map;
mod pairs;
#[cfg(feature = "polaris")]
pub mod polaris;
mod range;
mod run;
mod sorter;
mod spilling_map;
mod spills;
mod stripes;
mod temp_file;
mod write_buffer;

pub use cpu::{prefer_huge_pages, prefetch, prefetch_all, relocate};
pub use cursor::Cursor;
pub use error::{Error, Result};
pub use layers::Layers;
pub use map::{Map, MapCursor, Meter};
pub use range::{Direction, KeyRange};
pub use run::{Markers, Run, RunBuilder};
pub use sorter::Sorter;
pub use spilling_map::{Spill, SpillingMap};
pub use spills::Spills;
pub use stripes::{Stripe, Stripes};
pub use temp_file::TempFile;
pub use write_buffer::WriteBuffer;

/// The longest key of a [`Map`].
pub const MAX_KEY_LEN: usize = u16::MAX as usize;

/// The longest value.
pub const MAX_VALUE_LEN: usize = 1 << 30;

/// A key, and its value or `None` for a removal marker.
pub type Entry<'a> = (&'a [u8], Option<&'a [u8]>);

/// A key and its value, owned.
pub type Row = (Vec<u8>, Vec<u8>);

/// How many look-ups of a batch wait for memory together.
const BATCH: usize = 16;
