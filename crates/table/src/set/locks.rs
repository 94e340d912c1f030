//! The writers' locks of a set's tables.

use std::time::Duration;

use keyfold_log::{Batch, Error, LogSet, Position, SetTransaction, Transaction};
use keyfold_runtime::{CancelToken, check_cancelled};

use crate::{LiveTable, Result};

/// How long some of the locks may be held while another is awaited. It doubles with each attempt.
const FIRST_PATIENCE: Duration = Duration::from_millis(200);

pub(super) enum Locks<'a> {
    None,
    One(Box<dyn Transaction + 'a>),
    Several(Box<dyn SetTransaction + 'a>),
}

impl<'a> Locks<'a> {
    pub(super) fn take(tables: &'a [LiveTable], logs: Option<&'a dyn LogSet>) -> Result<Self> {
        let Some(logs) = logs else {
            return tables.first().map_or(Ok(Self::None), |table| Ok(Self::One(table.writer()?.begin()?)));
        };
        let mut patience = FIRST_PATIENCE;
        loop {
            let impatient =
                CancelToken::for_all([CancelToken::current().unwrap_or_default()]).timeout(patience);
            match impatient.run(|| logs.begin()) {
                Err(Error::Interrupted(_)) => {}
                outcome => return Ok(Self::Several(outcome?)),
            }
            // Waiting for each table alone keeps one that is stuck from holding up the writers of the others.
            for table in tables {
                drop(table.writer()?.begin()?);
            }
            check_cancelled()?;
            patience = patience.saturating_mul(2);
        }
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
