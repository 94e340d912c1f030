//! Drives a [`Session`] with a socket and a clock.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use keyfold_runtime::{Reservation, Share};
use keyfold_table::{Error, ErrorKind, Result};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::time::{Instant, MissedTickBehavior, Sleep, interval_at, sleep, timeout};

use super::events::{Event, Events};
use super::listener::{Newcomer, secure};
use super::session::Session;
use super::state::ServerState;
use crate::access::access_of;
use crate::peer::Peer;
use crate::protocol::frame::{self, FrameError, Inbox, Outbox};
use crate::protocol::{Access, Answer, HEARTBEAT, Hello, LONGEST_HELLO};
use crate::socket::{Socket, poll_receive, poll_send};

/// How long a closing connection waits for its last frames to be taken.
const LINGER: Duration = Duration::from_secs(1);
/// How often a connection that is held up looks at why.
const RECHECK: Duration = Duration::from_millis(500);
/// A client that stops for this long in the middle of a large write is closed, since others may need its memory.
const LONGEST_GAP: Duration = Duration::from_secs(5);
/// A busy connection lets others run after this many passes.
const PASSES: usize = 4;

pub(super) async fn serve(server: Arc<ServerState>, stream: TcpStream, peer: Peer, newcomer: Newcomer) {
    let Ok(mut socket) = secure(stream, &server, &[]).await else { return };
    let (mut inbox, mut outbox) = (Inbox::default(), Outbox::default());
    let greeted = greet(&server, &mut socket, &peer, &mut inbox).await;
    match greeted.and_then(|access| Ok((access, server.admit_connection()?))) {
        Ok((access, _permit)) => {
            newcomer.admit();
            let (sender, events) = mpsc::unbounded_channel();
            let mut connection = Connection {
                socket: &mut socket,
                inbox,
                buffers: server.budget().reservation(Share::Readers),
                session: Session::new(server, access, Events(sender)),
                events,
                sent: 0,
                has_received: false,
                queued: 0,
                held_up: None,
            };
            connection.run().await;
            outbox = std::mem::take(&mut connection.session.calls.outbox);
        }
        Err(refusal) => Answer::put_end(outbox.tail(), 0, Err::<&(), _>(&refusal)),
    }
    let _ = timeout(LINGER, close(socket, outbox)).await;
}

async fn greet(server: &ServerState, socket: &mut Socket, peer: &Peer, inbox: &mut Inbox) -> Result<Access> {
    loop {
        let mut unread = inbox.unread();
        if let Some(frame) = frame::take(&mut unread, LONGEST_HELLO).map_err(|_| Hello::missing())? {
            let access = access_of(Hello::from_frame(frame)?.token, peer, &server.options);
            inbox.keep_last(unread.len());
            return access;
        }
        poll_fn(|cx| poll_receive(socket, cx, inbox)).await?;
    }
}

/// Closing with bytes unread would reset the connection, and could take the last frames with it.
async fn close(mut socket: Socket, mut outbox: Outbox) -> std::io::Result<u64> {
    poll_fn(|cx| poll_send(&mut socket, cx, &mut outbox)).await?;
    socket.shutdown().await?;
    tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
}

struct Connection<'a> {
    socket: &'a mut Socket,
    inbox: Inbox,
    session: Session,
    events: UnboundedReceiver<Event>,
    sent: usize,
    /// Since the last heartbeat.
    has_received: bool,
    /// Its share of the server's count.
    queued: usize,
    buffers: Reservation,
    /// While it can neither send nor take requests: when to look again, and how much it had sent.
    held_up: Option<(Pin<Box<Sleep>>, usize)>,
}

enum End {
    Drained,
    Lost,
    Misused(FrameError),
}

impl Connection<'_> {
    async fn run(&mut self) {
        let server = Arc::clone(&self.session.calls.server);
        let stall = server.options.limits.stall;
        let period = HEARTBEAT.min(stall).max(Duration::from_millis(1));
        let mut heartbeat = interval_at(Instant::now() + period, period);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut stopped, mut is_stopping) = (std::pin::pin!(server.stopped()), false);
        let (mut last_call, mut has_given_up) = (std::pin::pin!(sleep(stall)), false);
        let (mut last_progress, mut last_heard) = ((Instant::now(), 0), Instant::now());
        let end = loop {
            tokio::select! {
                biased;
                () = &mut stopped, if !is_stopping => {
                    is_stopping = true;
                    self.session.drain();
                    last_call.as_mut().reset(Instant::now() + server.options.limits.drain / 10 * 8);
                }
                () = &mut last_call, if is_stopping && !has_given_up => {
                    has_given_up = true;
                    self.session.calls.jobs.give_up_writes();
                }
                now = heartbeat.tick() => {
                    if std::mem::take(&mut self.has_received) || !self.session.is_receiving_write() {
                        last_heard = now;
                    } else if now - last_heard >= LONGEST_GAP.min(stall) {
                        break End::Lost;
                    }
                    self.session.calls.streams.end_stale(&mut self.session.calls.outbox);
                    if self.session.calls.outbox.is_empty() {
                        self.inbox.shrink();
                        self.session.calls.outbox = Outbox::default();
                    }
                    if self.session.calls.outbox.is_empty() || self.sent != last_progress.1 {
                        last_progress = (now, self.sent);
                        self.session.beat();
                    } else if now - last_progress.0 >= stall {
                        break End::Lost;
                    }
                }
                end = poll_fn(|cx| self.poll(cx)) => break end,
            }
        };
        let outbox = &mut self.session.calls.outbox;
        match end {
            End::Drained => frame::put(outbox.tail(), Answer::Goodbye as u8, 0, |_| {}),
            End::Lost => *outbox = Outbox::default(),
            End::Misused(cause) => {
                let kind = if matches!(cause, FrameError::TooLong { .. }) {
                    ErrorKind::Limit
                } else {
                    ErrorKind::Invalid
                };
                Answer::put_end(outbox.tail(), 0, Err::<&(), _>(&Error::new(kind, cause)));
            }
        }
    }

    fn poll(&mut self, cx: &mut Context) -> Poll<End> {
        for _ in 0..PASSES {
            match self.pass(cx) {
                Err(end) => return Poll::Ready(end),
                Ok(false) => return Poll::Pending,
                Ok(true) => {}
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Does a round of each kind of work, and says whether another may find more.
    fn pass(&mut self, cx: &mut Context) -> Result<bool, End> {
        while let Poll::Ready(Some(event)) = self.events.poll_recv(cx) {
            self.session.notice(event);
        }
        let mut may_have_more = self.session.receive(&mut self.inbox).map_err(End::Misused)?;
        if !may_have_more
            && self.session.wants_requests()
            && let Poll::Ready(received) = poll_receive(self.socket, cx, &mut self.inbox)
        {
            received.map_err(|_| End::Lost)?;
            self.has_received = true;
            self.session.receive_more(&mut self.inbox).map_err(End::Misused)?;
            may_have_more = true;
        }
        let was_full = !self.session.wants_requests();
        self.session.produce();

        let before = self.session.calls.outbox.len();
        if let Poll::Ready(Err(_)) = poll_send(self.socket, cx, &mut self.session.calls.outbox) {
            return Err(End::Lost);
        }
        self.count(before - self.session.calls.outbox.len(), self.session.calls.outbox.len());
        if self.session.is_drained() && self.session.calls.outbox.is_empty() {
            return Err(End::Drained);
        }
        may_have_more |= self.recheck(cx)?;
        Ok(may_have_more || (was_full && self.session.wants_requests()) || self.session.can_produce())
    }

    /// Lets requests past those for a stuck table, and ends a client that takes nothing while memory is short.
    /// It says whether it has looked.
    fn recheck(&mut self, cx: &mut Context) -> Result<bool, End> {
        let calls = &mut self.session.calls;
        if calls.outbox.is_empty() && !calls.jobs.is_full() && !calls.jobs.lacks_memory() {
            self.held_up = None;
            return Ok(false);
        }
        let (timer, sent) = self.held_up.get_or_insert_with(|| (Box::pin(sleep(RECHECK)), self.sent));
        if timer.as_mut().poll(cx).is_pending() {
            return Ok(false);
        }
        if !calls.outbox.is_empty() && *sent == self.sent && calls.server.budget().is_short(Share::Readers) {
            return Err(End::Lost);
        }
        if calls.outbox.is_empty() {
            // A socket that is not being read shows that its client has left only when something is sent.
            self.session.beat();
        } else {
            calls.jobs.look_for_stuck_tables();
        }
        self.held_up = None;
        Ok(true)
    }

    fn count(&mut self, sent: usize, queued: usize) {
        self.buffers.resize(self.inbox.usual_bytes() + self.session.calls.outbox.own_bytes());
        let server = &self.session.calls.server;
        if sent > 0 {
            self.sent = self.sent.wrapping_add(sent);
            server.sent_bytes.fetch_add(sent as u64, Relaxed);
        }
        if queued != self.queued {
            server.queued_bytes.fetch_add(queued.wrapping_sub(self.queued), Relaxed);
            self.queued = queued;
        }
    }
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        self.count(0, 0);
    }
}
