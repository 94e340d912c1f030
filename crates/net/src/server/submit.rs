//! Awaits one write's group commit, with no thread of its own.

use std::sync::Arc;

use keyfold_runtime::CancelToken;
use keyfold_store::Positions;
use keyfold_table::{Error, ErrorKind, Result};
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::health::Side;
use super::pending_writes::CancelOnDrop;
use super::served_table::ServedTable;
use super::state::ServerState;

pub(crate) type Report<T> = Box<dyn FnOnce(Result<T>) + Send>;

/// Whoever waits for a write to `table`.
pub(crate) struct Submitter<'a, H> {
    pub(crate) server: &'a ServerState,
    pub(crate) table: &'a ServedTable,
    /// It gives the write up, unless that is past its point of no return. So does dropping the future.
    pub(crate) caller: CancelToken,
    /// Kept until the write has ended, which may be after its client has left.
    pub(crate) held: H,
}

impl<H: Send + 'static> Submitter<'_, H> {
    /// Commits the encoded `arguments` of a transaction on the table.
    pub(crate) async fn commit(self, arguments: Vec<u8>) -> Result<()> {
        self.commit_for_ends(arguments).await.map(drop)
    }

    /// The same, and gives the end of the commit in each table.
    pub(crate) async fn commit_for_ends(self, arguments: Vec<u8>) -> Result<Positions> {
        let (store, health) = (&self.server.store, Arc::clone(&self.table.health));
        let on_wait = move |_: &str, wait: &str| health.note_wait(Side::Writes, wait);
        self.outcome_of(|caller, report| store.submit(arguments, caller, on_wait, report)).await
    }

    pub(crate) async fn outcome_of<T: Send + 'static>(
        self,
        submit: impl FnOnce(CancelToken, Report<T>),
    ) -> Result<T> {
        let Self { server, table, caller, held } = self;
        let (caller, (sender, mut outcome), health) =
            (CancelOnDrop(caller), oneshot::channel(), Arc::clone(&table.health));
        let report = move |outcome: Result<T>| {
            match &outcome {
                Ok(_) => health.note_end(Side::Writes, None),
                Err(error) => health.note_write_error(error),
            }
            drop((held, sender.send(outcome)));
        };
        submit(caller.0.clone(), Box::new(report));
        let outcome = tokio::select! {
            biased;
            outcome = &mut outcome => outcome,
            // A server that stops fails a write that is held up, so that its client knows that it was not stored.
            () = async {
                server.stopped().await;
                sleep(server.options.limits.drain / 10 * 8).await;
            } => {
                drop(caller);
                outcome.await
            }
        };
        outcome.unwrap_or_else(|_| {
            Err(Error::new(ErrorKind::UnknownOutcome, "the write may or may not be stored"))
        })
    }
}
