//! A place in one history of a log.

use keyfold_wire::{DecodeError, Reader, varint};
use smallvec::SmallVec;

/// A place in a log, and the history that led there.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// Identifies the log. One that is dropped and made again has another.
    pub log_id: u128,
    /// For each partition, the offset of the next record. Missing ones are 0.
    pub offsets: SmallVec<[u64; 2]>,
    /// What the log needs to judge a resumption, such as a hash of the history or the time of the last
    /// proven catch-up. Only that log interprets it.
    pub proof: u64,
}

impl Position {
    /// The offset of the next record in `partition`.
    pub fn offset(&self, partition: u32) -> u64 {
        self.offsets.get(partition as usize).copied().unwrap_or(0)
    }

    /// Sets the offset of the next record in `partition`.
    pub fn set_offset(&mut self, partition: u32, offset: u64) {
        let index = partition as usize;
        if self.offsets.len() <= index {
            self.offsets.resize(index + 1, 0);
        }
        self.offsets[index] = offset;
    }

    /// Whether this is at or past `other` in every partition of the same log.
    pub fn covers(&self, other: &Position) -> bool {
        self.log_id == other.log_id
            && (0..).zip(&other.offsets).all(|(partition, &offset)| self.offset(partition) >= offset)
    }

    /// Appends its bytes.
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.log_id.to_le_bytes());
        varint::put(out, self.proof);
        varint::put(out, self.offsets.len() as u64);
        self.offsets.iter().for_each(|&offset| varint::put(out, offset));
    }

    /// Reads what [`encode`](Self::encode) wrote.
    #[inline]
    pub fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let log_id = u128::from_le_bytes(reader.array()?);
        let proof = reader.varint()?;
        let mut position = Self { log_id, proof, ..Self::default() };
        for _ in 0..reader.count()? {
            position.offsets.push(reader.varint()?);
        }
        Ok(position)
    }
}
