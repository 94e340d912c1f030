//! Writing a column run: entries gather in a buffer, which is encoded as a block, which is appended.
//!
//! Encoding is nearly all of the work, and needs nothing of the run, so a caller can give it to other threads.

mod buffer;
mod builder;
mod encoder;
mod shredder;
mod survey;

pub use buffer::EntryBuffer;
pub use builder::ColumnRunBuilder;
pub use encoder::{BlockEncoder, EncodedBlock};
