//! Sorted entries whose values are JSON objects, stored as compressed columns.
//!
//! A scan decodes only the fields that it needs. A get rebuilds one entry, byte for byte, without decoding any other.
//!
//! ```
//! use keyfold_columns::{BlockEncoder, ColumnRun, ColumnRunBuilder, EntryBuffer, FieldReader};
//! use keyfold_index::Run;
//! use keyfold_rows::Column;
//!
//! // An entry is three varints, which mean nothing here, and then its value.
//! let mut entries = EntryBuffer::default();
//! entries.push(b"fig", Some(b"\0\0\0{\"price\": 1.50}"));
//! entries.push(b"nut", Some(b"\0\0\0{\"price\":2}"));
//! let mut builder = ColumnRunBuilder::new(Vec::new());
//! builder.push(BlockEncoder::default().encode(&entries))?;
//! let run = ColumnRun::open(Run::from_bytes(builder.finish()?)?)?;
//!
//! assert_eq!(run.entry(b"fig")?.flatten().as_deref(), Some(&b"\0\0\0{\"price\": 1.50}"[..]));
//! let mut price = FieldReader::new("price");
//! price.read(&run, &run.block(0)?, &[0, 1])?;
//! assert!(matches!(price.column(), Column::Numbers { mantissas: [150, 200], scale: 2, .. }));
//! # Ok::<(), keyfold_index::Error>(())
//! ```
//!
//! `docs/formats/columns.md` gives the layout. This crate must not know about logs, tables or threads.

mod block;
mod cursor;
mod encoding;
mod field_reader;
mod gather;
mod heads;
mod hidden;
mod key_reader;
mod keys;
mod leaf;
mod parts;
mod row_block;
mod row_set;
mod run;
mod schema;
mod selector;
mod shapes;
mod summaries;
mod text_buffer;
mod write;

pub use block::Block;
pub use cursor::{ColumnCursor, Verdict};
pub use field_reader::FieldReader;
pub use heads::{Form, Heads};
pub use key_reader::KeyReader;
pub use keys::Keys;
pub use row_set::RowSet;
pub use run::ColumnRun;
pub use selector::Selector;
pub use summaries::FieldKinds;
pub use write::{BlockEncoder, ColumnRunBuilder, EncodedBlock, EntryBuffer};

/// The most entries in a block.
pub const BLOCK_ROWS: usize = 4096;

/// A block ends once its entries come to so many bytes.
const BLOCK_BYTES: usize = 2 << 20;

/// A longer entry is stored as it is, so that reading it takes no copy.
const LONGEST_ENTRY: usize = 32 << 10;
