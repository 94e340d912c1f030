//! The writers' locks of a set's tables.

use keyfold_log::{Batch, LogSet, Position, SetTransaction, Transaction};

use crate::{LiveTable, Result};

pub(super) enum Locks<'a> {
    None,
    One(Box<dyn Transaction + 'a>),
    Several(Box<dyn SetTransaction + 'a>),
}

impl<'a> Locks<'a> {
    pub(super) fn take(tables: &'a [LiveTable], logs: Option<&'a dyn LogSet>) -> Result<Self> {
        Ok(match (logs, tables.first()) {
            (Some(logs), _) => Self::Several(logs.begin()?),
            (None, Some(table)) => Self::One(table.writer()?.begin()?),
            (None, None) => Self::None,
        })
    }

    /// Writes a batch to each table, and gives where each then ends.
    pub(super) fn commit(self, batches: &[&Batch]) -> Result<Vec<Position>> {
        Ok(match self {
            Self::None => Vec::new(),
            Self::One(mut transaction) => {
                transaction.write(batches[0])?;
                vec![transaction.commit()?.end]
            }
            Self::Several(mut transaction) => {
                for (log, batch) in batches.iter().enumerate().filter(|(_, batch)| !batch.is_empty()) {
                    transaction.write(log, batch)?;
                }
                transaction.commit()?.into_iter().map(|receipt| receipt.end).collect()
            }
        })
    }
}
