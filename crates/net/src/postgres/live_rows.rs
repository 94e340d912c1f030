//! A subscription as rows.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use keyfold_postgres::EventEncoder;
use keyfold_store::DescribedWatch;
use keyfold_table::{Error, Feed, Result, Subscription, Token, Update};
use pgwire::messages::Message;
use tokio::time::{sleep, timeout};

use super::messages;
use crate::protocol::HEARTBEAT;
use crate::server::part::Part;
use crate::server::served_table::ServedTable;
use crate::server::state::{ServerState, StreamPermit};
use crate::server::unsent::Unsent;

const KEEP_ALIVE: Duration = Duration::from_secs(1);

pub(super) struct LiveRows {
    server: Arc<ServerState>,
    /// It is taken only when this is dropped.
    subscription: Option<Subscription>,
    tables: Vec<Arc<ServedTable>>,
    encoder: EventEncoder,
    rest: Unsent,
    /// What has ended it, to be told after the rows before that.
    failure: Option<Error>,
    /// What the client was last warned of: the rows that are left out, and whether a log is out of reach.
    errors: u64,
    is_stale: bool,
    _permit: StreamPermit,
}

impl LiveRows {
    pub(super) fn new(
        server: &Arc<ServerState>,
        watch: DescribedWatch,
        encoder: EventEncoder,
        permit: StreamPermit,
    ) -> Self {
        Self {
            server: Arc::clone(server),
            subscription: Some(watch.events),
            tables: watch.head.tables.iter().filter_map(|name| server.table(name).ok()).collect(),
            encoder,
            rest: Unsent::default(),
            failure: None,
            errors: 0,
            is_stale: false,
            _permit: permit,
        }
    }

    /// The messages that are there, once there is one. Dropping the future loses none.
    pub(super) async fn next_part(&mut self) -> Result<Bytes> {
        loop {
            if let Ok(part) = timeout(HEARTBEAT, poll_fn(|cx| self.poll_part(cx))).await {
                return part;
            }
            let outage = self.tables.iter().find_map(|table| table.check_reach().err());
            if std::mem::replace(&mut self.is_stale, outage.is_some()) != outage.is_some() {
                let mut out = Vec::new();
                warn(
                    &mut out,
                    &outage.map_or("the rows are current again".into(), |it| {
                        format!("the rows are stale: {it}")
                    }),
                );
                return Ok(out.into());
            }
        }
    }

    fn poll_part(&mut self, cx: &mut Context) -> Poll<Result<Bytes>> {
        let mut part = Part::new(self.server.budget());
        while !part.is_full() && self.failure.is_none() {
            let written = match self.subscription.as_mut().filter(|_| self.rest.is_empty()) {
                None => self.put_changes(&mut part),
                Some(subscription) => match subscription.poll_update(cx) {
                    Poll::Ready(update) => update.and_then(|update| self.put_update(part.tail(), update)),
                    Poll::Pending => break,
                },
            };
            self.failure = written.err();
        }
        match &self.failure {
            _ if !part.is_empty() => Poll::Ready(Ok(part.finish())),
            Some(error) => Poll::Ready(Err(error.clone())),
            None => Poll::Pending,
        }
    }

    fn put_changes(&mut self, part: &mut Part) -> Result<()> {
        let changes = self.rest.next_changes();
        let out = part.room_for(changes.as_bytes().len())?;
        changes.iter().try_for_each(|change| self.encoder.put_change(out, &change))?;
        self.encoder.take_warning().inspect(|warning| warn(out, warning));
        Ok(())
    }

    fn put_update(&mut self, out: &mut Vec<u8>, update: Update) -> Result<()> {
        match update {
            Update::Changes(changes) => {
                Unsent::new(changes, self.server.budget()).map(|rest| self.rest = rest)
            }
            Update::Ready(token) => self.put_position(out, "ready", &token),
            Update::Commit(token) => self.put_position(out, "commit", &token),
            Update::Reset => self.encoder.put_mark(out, "reset", None),
        }
    }

    fn put_position(&mut self, out: &mut Vec<u8>, event: &str, token: &Token) -> Result<()> {
        let errors = token.errors();
        if std::mem::replace(&mut self.errors, errors) != errors {
            warn(
                out,
                &format!("rows that are left out, since their condition cannot be evaluated: {errors}"),
            );
        }
        self.encoder.put_mark(out, event, Some(token))
    }

    /// A socket shows a slow reader's progress only now and then, so its own limit judges whether it has stalled.
    pub(super) async fn keep_alive(&mut self) {
        loop {
            sleep(KEEP_ALIVE).await;
            self.subscription.iter_mut().for_each(Subscription::keep_alive);
        }
    }
}

impl Drop for LiveRows {
    fn drop(&mut self) {
        self.server.sql_workers.discard(self.subscription.take());
    }
}

fn warn(out: &mut Vec<u8>, text: &str) {
    let mut message = BytesMut::new();
    if messages::warning(text).encode(&mut message).is_ok() {
        out.extend_from_slice(&message);
    }
}
