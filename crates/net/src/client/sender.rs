//! Carries a session's statements, and live queries, to the server.

use std::sync::Arc;

use keyfold_store::sql::{LiveStatement, ResultHead, SessionBackend, Statement};
use keyfold_store::{DescribedWatch, QueryProgress, QueryRows, Request};
use keyfold_table::{Result, Subscription};

use super::kept::Kept;
use super::link::Link;
use super::reply::Reply;
use super::stream::{RemoteRows, Stream};

/// Sends the statements of one session.
pub(super) struct Sender {
    link: Arc<Link>,
    /// The number by which the server knows its transaction, while it may have one.
    kept: Option<Kept>,
}

impl Sender {
    pub(super) fn new(link: &Arc<Link>) -> Self {
        Self { link: Arc::clone(link), kept: None }
    }

    pub(super) fn send(
        &mut self,
        statement: Statement,
        progress: &QueryProgress,
    ) -> Reply<(ResultHead, RemoteRows)> {
        if !statement.in_transaction {
            self.kept = statement.may_leave_transaction().then(|| Kept::new(&self.link));
        }
        let (may_store, number) = (statement.may_store(), self.kept.as_ref().map_or(0, |kept| kept.number));
        let stream = Stream::open(&self.link, "".into(), &Request::Sql(number, statement));
        stream.report_to(progress);
        let opening = async move { Ok((stream.opened().await?, RemoteRows::without_notes(stream))) };
        let reply = Reply::composed(self.link.home, opening);
        if may_store { reply.changing_rows() } else { reply }
    }
}

impl SessionBackend for Sender {
    fn run(&mut self, statement: Statement, progress: &QueryProgress) -> Result<QueryRows> {
        self.link.home.check_blocking()?;
        let (head, rows) = self.send(statement, progress).wait()?;
        Ok(QueryRows::new(head, rows.into_blocking()))
    }

    fn roll_back(&mut self) {
        self.kept = None;
    }
}

pub(super) fn watch(link: &Arc<Link>, statement: LiveStatement) -> Reply<DescribedWatch> {
    let stream = Stream::open(link, "".into(), &Request::WatchSql(statement));
    Reply::composed(link.home, async move {
        Ok(DescribedWatch { head: stream.opened().await?, events: Subscription::new(stream) })
    })
}
