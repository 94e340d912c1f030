//! The position that a subscriber sees, and resumes from.
//!
//! ```text
//! version: u8 = 1   scope: u64, little-endian   the log's position
//! ```
//!
//! The text form is those bytes and a checksum, in URL-safe base64.

use std::fmt;
use std::sync::Arc;

use keyfold_log::Position;
use keyfold_wire::{DecodeError, Reader};

use crate::{Error, checked_text};

const VERSION: u8 = 1;
/// The high half of the log id in the position of a live SQL query.
const OF_QUERY: u128 = u64::MAX as u128;

/// A place in a table's log, and what was being watched there. Cloning is cheap.
#[derive(Clone, PartialEq, Eq)]
pub struct Token(Arc<(Position, u64)>);

impl Token {
    /// A token of the subscription whose [`scope_of`](Self::scope_of) is `scope`.
    pub fn new(position: Position, scope: u64) -> Self {
        Self(Arc::new((position, scope)))
    }

    /// A hash of the bytes that say what is watched, the same in every process and version.
    pub fn scope_of(description: &[u8]) -> u64 {
        crc_fast::checksum(crc_fast::CrcAlgorithm::Crc64Nvme, description)
    }

    /// The place in the log.
    pub fn position(&self) -> &Position {
        &self.0.0
    }

    /// Names the filter and the view of the table. Resuming under another scope resets.
    pub fn scope(&self) -> u64 {
        self.0.1
    }

    /// How many rows a live SQL query leaves out at this point, because a condition on them cannot be evaluated.
    pub fn errors(&self) -> u64 {
        let Position { log_id, proof, .. } = self.position();
        if log_id >> 64 == OF_QUERY { *proof } else { 0 }
    }

    /// The position of a live SQL query with so many `errors`, whose tables are at `positions`. Positions with another
    /// `epoch` are unrelated to it.
    pub fn position_of_query<'a>(
        epoch: u64,
        positions: impl IntoIterator<Item = &'a Position>,
        errors: u64,
    ) -> Position {
        let offsets = positions.into_iter().flat_map(|position| position.offsets.iter().copied()).collect();
        Position { log_id: OF_QUERY << 64 | u128::from(epoch), offsets, proof: errors }
    }

    /// Appends its bytes.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.push(VERSION);
        out.extend_from_slice(&self.scope().to_le_bytes());
        self.position().encode(out);
    }

    /// Reads what [`encode`](Self::encode) wrote.
    pub fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        if reader.byte()? != VERSION {
            return Err(DecodeError::Invalid("the position comes from a newer version of keyfold"));
        }
        let scope = u64::from_le_bytes(reader.array()?);
        Ok(Self::new(Position::decode(reader)?, scope))
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&checked_text::write(|out| self.encode(out)))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Token").field(self.position()).finish()
    }
}

impl std::str::FromStr for Token {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        checked_text::read(
            text,
            Self::decode,
            "that is not a position; copy one whole from a ready or commit event",
        )
    }
}
