//! The memory that conditions take once they are decoded, which is many times their bytes.

use keyfold_log::Position;
use keyfold_table::{Condition, Error, ErrorKind, Result, ScanCondition};
use keyfold_wire::Reader;

use crate::codec::{Decode, take_table_names};

/// A place in a list that doubles as it grows, and the smallest allocation for a key.
const CONDITION_BYTES: usize = 2 * size_of::<Condition>() + 32;
/// A decoded scan takes at most so many times its bytes.
const SCAN_GROWTH: usize = 32;
const MOST_DECODED: usize = 128 << 20;

/// What a server must know of an encoded [`Commit`](crate::Commit) before it queues it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CommitSize {
    /// The memory of its decoded conditions and scans, beyond their own bytes.
    pub decoded: usize,
    /// For each of its tables, whether it writes there.
    pub writes: Vec<bool>,
}

impl CommitSize {
    /// Measures the arguments of a [`Request::Commit`](crate::Request::Commit), and refuses one that read too much.
    pub fn of(arguments: &[u8]) -> Result<Self> {
        let (reader, mut size) = (&mut Reader::new(arguments), Self::default());
        for _ in take_table_names(reader)? {
            <Option<Position> as Decode>::take(reader)?;
            let conditions = reader.count()?;
            size.decoded = add(size.decoded, conditions, CONDITION_BYTES)?;
            for _ in 0..conditions {
                reader.bytes()?;
                <Option<u64> as Decode>::take(reader)?;
            }
            for _ in 0..reader.count()? {
                let before = reader.rest().len();
                ScanCondition::take(reader)?;
                size.decoded = add(size.decoded, before - reader.rest().len(), SCAN_GROWTH)?;
            }
            size.writes.push(!reader.bytes()?.is_empty());
        }
        Ok(size)
    }
}

/// As [`CommitSize::decoded`], for the arguments of a [`Request::Write`](crate::Request::Write).
#[inline]
pub fn decoded_conditions(arguments: &[u8]) -> Result<usize> {
    // One that is malformed is refused when its turn comes.
    add(0, Reader::new(arguments).count().unwrap_or(0), CONDITION_BYTES)
}

#[inline]
fn add(total: usize, count: usize, each: usize) -> Result<usize> {
    Some(total.saturating_add(count.saturating_mul(each))).filter(|&total| total <= MOST_DECODED).ok_or_else(|| {
        let message = "nothing was written, since it depends on more than a server checks at once, which is about a \
                       million rows or 4 MiB of scans: split it, or read a range with one scan";
        Error::new(ErrorKind::Limit, message)
    })
}
