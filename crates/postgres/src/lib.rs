//! What PostgreSQL's clients expect of keyfold: its types in text and binary, SQLSTATEs, settings, the statements that
//! concern only a connection, COPY's formats, and the system catalogs.
//!
//! ```
//! use keyfold_postgres::{Framing, RowEncoder, SqlType};
//!
//! let columns = [("sku".to_owned(), SqlType::Text), ("qty".to_owned(), SqlType::SmallInt)];
//! let mut message = Vec::new();
//! RowEncoder::new(columns.into(), &[1], Framing::DataRow)?.put(&mut message, br#"{"sku":"fig","qty":9}"#)?;
//! assert_eq!(message, b"D\0\0\0\x13\0\x02\0\0\0\x03fig\0\0\0\x02\0\x09");
//! # Ok::<(), keyfold_postgres::PgError>(())
//! ```
//!
//! This crate must not know about sockets, threads or the order of the protocol's messages.

mod catalog;
mod command;
mod copy;
mod error;
mod events;
mod parameters;
mod rows;
mod settings;
mod sqlstate;
mod values;
mod words;

pub use catalog::{CatalogQuery, may_read_catalog, translate_with};
pub use command::{Command, SqlKind};
pub use copy::{Copy, CopyFormat, CopyOptions, CopyReader};
pub use error::{PgError, PgResult};
pub use events::EventEncoder;
pub use keyfold_rows::SqlType;
pub use parameters::ParameterTypes;
pub use rows::{Columns, Framing, RowEncoder, has_fields, is_binary, widen_to_fit};
pub use settings::Settings;
pub use values::{oid_of, size_of_type};
