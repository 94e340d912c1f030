//! Several logs of one store, written atomically and read at one instant.

use std::ops::Range;

use crate::{AppendError, Batch, Error, Log, Position, Receipt, Result};

/// The most logs in a [`LogSet`]. A transaction holds a lock on each, and in a directory a lock takes descriptors.
pub const MAX_LOGS_IN_SET: usize = 64;

/// Some logs of one store, numbered in the order in which they were given.
///
/// It holds no lock or descriptor between calls, so it may be kept. Once one of its logs is dropped, its calls fail
/// with [`Error::Dropped`].
pub trait LogSet: Send + Sync {
    /// Shuts out other appends to all the logs until the transaction ends, as [`Writer::begin`](crate::Writer::begin)
    /// does for one. A catch-up asked for before the first write therefore covers all that precedes the transaction.
    ///
    /// Sets that overlap never deadlock, in whatever order they list their logs.
    fn begin(&self) -> Result<Box<dyn SetTransaction + '_>>;

    /// Where each log ended at one instant during this call. Each position is the end of a batch, and is one to wait
    /// for, not one to follow from.
    ///
    /// - They cover all of a transaction's batches in these logs, or none.
    /// - They cover all that had been acknowledged, or given to any follower, before the call.
    /// - If they cover a write, they cover every write to these logs that was acknowledged before it began.
    /// - A follower that is asked to catch up afterwards reaches them.
    ///
    /// It needs no right to write, and never waits for an open transaction. It ends even if writers never rest, for
    /// which it may hold them up briefly.
    fn ends(&self) -> Result<Vec<Position>>;
}

/// One batch for each log of a [`LogSet`], all committed together. Dropping it writes nothing.
///
/// A commit costs about as much however much it holds, so a caller gathers many users' transactions into one.
pub trait SetTransaction {
    /// Adds a part to the batch of the log numbered `log`. After a failure, the transaction can only be dropped.
    fn write(&mut self, log: usize, part: &Batch) -> Result<()>;

    /// Makes all the batches durable. A crash keeps all of them or none. Once any follower has been given one, a
    /// catch-up on each of the other logs covers its batch too.
    ///
    /// There is a receipt for each log of the set. A log that was given no record is not written.
    fn commit(self: Box<Self>) -> Result<Vec<Receipt>, AppendError>;
}

/// The records that a transaction wrote to one partition of one log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    /// The log's [id](Position::log_id).
    pub log_id: u128,
    /// The partition.
    pub partition: u32,
    /// The offsets of the records. It is never empty.
    pub offsets: Range<u64>,
}

/// The numbers of `logs` in the order of their names, which is the order in which to lock them. It refuses a list that
/// cannot be a [`LogSet`].
pub fn lock_order(logs: &[&dyn Log]) -> Result<Vec<usize>> {
    check_set_size(logs.len())?;
    let mut order: Vec<_> = (0..logs.len()).collect();
    order.sort_by_key(|&log| logs[log].name());
    match order.windows(2).find(|pair| logs[pair[0]].name() == logs[pair[1]].name()) {
        Some(pair) => Err(Error::Invalid(format!("the table {:?} is listed twice", logs[pair[0]].name()))),
        None => Ok(order),
    }
}

/// Refuses more than [`MAX_LOGS_IN_SET`] logs.
pub fn check_set_size(count: usize) -> Result<()> {
    if count > MAX_LOGS_IN_SET {
        let message = format!(
            "a transaction or a snapshot may use {MAX_LOGS_IN_SET} tables, and this one uses {count}"
        );
        return Err(Error::Invalid(message));
    }
    Ok(())
}

pub(crate) fn unsupported() -> Error {
    Error::Unsupported("this store has no transactions over several tables".into())
}
