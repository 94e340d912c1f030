//! A transaction that waits for its group commit.

use std::borrow::Cow;
use std::sync::Arc;

use keyfold_runtime::CancelToken;
use keyfold_table::{Error, Patience, Result, catch_panic};

use crate::codec::decode_all;
use crate::commit_queue::{Report, Waiter};
use crate::{Commit, Positions};

/// Takes the name of a table, and what that has long been waiting for.
type WaitHook = dyn Fn(&str, &str) + Send + Sync;

pub(crate) struct Submission {
    content: Content,
    pub(crate) caller: CancelToken,
    on_wait: Option<Arc<WaitHook>>,
    report: Report<Result<Positions>>,
    /// That of its next attempt, once it has been held up at the head of its queue.
    pub(crate) patience: Option<Patience>,
}

pub(crate) enum Content {
    /// A server's commit is decoded on the pool, since it may be large.
    Encoded(Vec<u8>),
    Decoded(Result<Commit>),
}

impl Submission {
    pub(crate) fn new(
        content: Content,
        caller: CancelToken,
        on_wait: Option<Arc<WaitHook>>,
        report: Report<Result<Positions>>,
    ) -> Self {
        Self { content, caller, on_wait, report, patience: None }
    }

    pub(crate) fn commit(&mut self) -> Result<&Commit> {
        if let Content::Encoded(bytes) = &self.content {
            let decode = || Ok(decode_all::<Cow<'_, Commit>>(bytes)?.into_owned());
            self.content = Content::Decoded(catch_panic("the group commit", decode));
        }
        let Content::Decoded(commit) = &self.content else { unreachable!("it has just been decoded") };
        commit.as_ref().map_err(Error::clone)
    }

    /// The caller's token, for a wait on `table`.
    pub(crate) fn waiting_for(&self, table: &str) -> CancelToken {
        let Some(hook) = self.on_wait.clone() else { return self.caller.clone() };
        let table = table.to_owned();
        self.caller.clone().on_wait(move |awaited| hook(&table, awaited))
    }

    /// A panic in one caller's report must not leave the others unanswered.
    pub(crate) fn answer(self, outcome: Result<Positions>) {
        let _ = catch_panic("the report of a commit", || {
            (self.report)(outcome);
            Ok(())
        });
    }
}

impl Waiter for Submission {
    fn caller(&self) -> &CancelToken {
        &self.caller
    }

    fn refuse(self, error: Error) {
        self.answer(Err(error));
    }
}
