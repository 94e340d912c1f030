//! A subscription as server-sent events.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use keyfold_runtime::Budget;
use keyfold_store::json::{self, Keys};
use keyfold_table::{Error, Feed, Result, Subscription, Update};
use tokio::time::sleep;

use crate::server::part::Part;
use crate::server::unsent::Unsent;

/// The event id while a snapshot is unfinished. A client that comes back with it is told to reset.
const UNFINISHED: &str = "snapshot";
const KEEP_ALIVE: Duration = Duration::from_secs(1);

pub(super) enum Start {
    Afresh,
    Resume,
    /// The client holds rows, and no position that accounts for them.
    Reset,
}

impl Start {
    /// What a stream opens with.
    pub(super) fn text(self) -> String {
        match self {
            Self::Resume => ":\n\n".into(),
            Self::Afresh => format!("id: {UNFINISHED}\n\n"),
            Self::Reset => format!("id: {UNFINISHED}\ndata: {}\n\n", json::RESET),
        }
    }
}

pub(super) struct EventStream {
    subscription: Subscription,
    keys: Keys,
    rest: Unsent,
    is_stale: bool,
    pub(super) has_ended: bool,
}

impl EventStream {
    pub(super) fn new(subscription: Subscription, keys: Keys) -> Self {
        Self { subscription, keys, rest: Unsent::default(), is_stale: false, has_ended: false }
    }

    /// The events that are there, once there is one. Dropping the future loses none.
    pub(super) async fn next_chunk(&mut self, budget: &Budget) -> Bytes {
        poll_fn(|cx| {
            let mut part = Part::new(budget);
            while !part.is_full() && !self.has_ended {
                if self.rest.is_empty() {
                    let Poll::Ready(update) = self.subscription.poll_update(cx) else { break };
                    self.write(part.tail(), update, budget);
                }
                let changes = self.rest.next_changes();
                match part.room_for(changes.as_bytes().len()) {
                    Ok(out) => changes
                        .iter()
                        .for_each(|it| event(out, None, |out| json::change(out, &it, self.keys))),
                    Err(refusal) => self.write(part.tail(), Err(refusal), budget),
                }
            }
            if part.is_empty() { Poll::Pending } else { Poll::Ready(part.finish()) }
        })
        .await
    }

    /// What a quiet stream sends: a comment, or else the news that its table has lost or regained sight of the log.
    /// Those events have a type, so that only a page that listens for them sees them.
    pub(super) fn heartbeat(&mut self, reach: Result<()>) -> Bytes {
        let mut out = Vec::new();
        match (std::mem::replace(&mut self.is_stale, reach.is_err()), reach) {
            (false, Err(outage)) => {
                out.extend_from_slice(b"event: stale\n");
                event(&mut out, None, |out| error_event(out, "stale", &outage));
            }
            (true, Ok(())) => out.extend_from_slice(b"event: current\ndata: {\"event\":\"current\"}\n\n"),
            _ => out.extend_from_slice(b":\n\n"),
        }
        out.into()
    }

    /// A socket shows a slow reader's progress only now and then, so its own limit judges whether it has stalled.
    pub(super) async fn keep_alive(&mut self) {
        loop {
            sleep(KEEP_ALIVE).await;
            self.subscription.keep_alive();
        }
    }

    fn write(&mut self, out: &mut Vec<u8>, update: Result<Update>, budget: &Budget) {
        match update {
            Ok(Update::Changes(changes)) => match Unsent::new(changes, budget) {
                Ok(unsent) => self.rest = unsent,
                Err(refusal) => self.write(out, Err(refusal), budget),
            },
            Ok(Update::Ready(token)) => event(out, Some(&token.to_string()), |out| json::ready(out, &token)),
            Ok(Update::Commit(token)) => {
                event(out, Some(&token.to_string()), |out| json::commit(out, &token))
            }
            Ok(Update::Reset) => {
                event(out, Some(UNFINISHED), |out| out.extend_from_slice(json::RESET.as_bytes()))
            }
            Err(error) => {
                self.has_ended = true;
                event(out, None, |out| error_event(out, "error", &error));
            }
        }
    }
}

/// All of a stream that cannot start for now. It has an `EventSource` try again in two seconds.
pub(super) fn come_back(cause: &Error) -> Vec<u8> {
    let mut out = b"retry: 2000\n".to_vec();
    event(&mut out, None, |out| error_event(out, "error", cause));
    out
}

fn error_event(out: &mut Vec<u8>, name: &str, error: &Error) {
    json::error(out, Some(("event", name)), error);
}

#[inline]
fn event(out: &mut Vec<u8>, id: Option<&str>, write_data: impl FnOnce(&mut Vec<u8>)) {
    if let Some(id) = id {
        out.extend_from_slice(format!("id: {id}\n").as_bytes());
    }
    out.extend_from_slice(b"data: ");
    write_data(out);
    out.extend_from_slice(b"\n\n");
}
