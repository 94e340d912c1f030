//! Drives an [`Exchange`] with sockets and a clock, and reconnects.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use keyfold_store::codec::{Decode, decode_all};
use keyfold_table::{Error, ErrorKind};
use keyfold_wire::Reader;
use parking_lot::Mutex;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::address::{Admitted, Servers, unavailable};
use super::exchange::Exchange;
use super::options::ClientOptions;
use crate::protocol::frame::{self, FrameError, Outbox};
use crate::protocol::{Answer, HEARTBEAT, LONGEST_ANSWER};
use crate::socket::{poll_receive, poll_send};

const TICK: Duration = Duration::from_secs(1);
/// A server that misses three heartbeats is taken for dead.
const SILENT_TICKS: u64 = 3 * HEARTBEAT.as_secs() / TICK.as_secs();
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub(super) struct Driver {
    pub(super) exchange: Arc<Mutex<Exchange>>,
    pub(super) servers: Servers,
    pub(super) options: ClientOptions,
}

/// Why a connection ended.
struct Break {
    cause: String,
    was_goodbye: bool,
}

impl<E: std::fmt::Display> From<E> for Break {
    fn from(cause: E) -> Self {
        Self { cause: cause.to_string(), was_goodbye: false }
    }
}

impl Driver {
    /// Ends only if every server refuses this client.
    pub(super) async fn run(mut self, mut admitted: Admitted) {
        let mut pause = FIRST_PAUSE;
        loop {
            let (name, start) = (std::mem::take(&mut admitted.name), Instant::now());
            self.update(|exchange| exchange.connected(admitted.welcome));
            let Break { cause, was_goodbye } = self.converse(admitted).await;
            let cause = unavailable(format!("the connection to {name} ended: {cause}"));
            self.update(|exchange| exchange.disconnected(&cause, was_goodbye));
            self.options.on_notice.tell(format_args!("{cause}; reconnecting"));
            // A server that admits and then fails at once is not hammered either.
            pause = if start.elapsed() > 10 * FIRST_PAUSE { FIRST_PAUSE } else { pause };
            let Some(next) = self.reconnect(&mut pause).await else { return };
            self.options.on_notice.tell(format_args!("connected to {}", next.name));
            admitted = next;
        }
    }

    async fn reconnect(&mut self, pause: &mut Duration) -> Option<Admitted> {
        let start = Instant::now();
        loop {
            // The jitter spreads the clients of a server that has died.
            sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            *pause = (*pause * 2).min(LONGEST_PAUSE);
            match self.servers.connect().await {
                Ok(admitted) => return Some(admitted),
                Err(refusal) if matches!(refusal.kind(), ErrorKind::Denied | ErrorKind::Unsupported) => {
                    self.update(|exchange| exchange.close(&refusal));
                    return None;
                }
                Err(error) if start.elapsed() >= self.options.patience => {
                    self.update(|exchange| exchange.give_up(&error));
                }
                Err(_) => {}
            }
        }
    }

    async fn converse(&self, admitted: Admitted) -> Break {
        let mut connection =
            Connection { admitted, outbox: Outbox::default(), wakers: Vec::new(), silent_ticks: 0 };
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                Err(end) = poll_fn(|cx| connection.poll(cx, &self.exchange)) => return end,
                _ = ticks.tick() => self.update(|exchange| {
                    exchange.send_unsent();
                    exchange.report_progress();
                }),
            }
            let notices = self.exchange.lock().take_notices();
            notices.iter().for_each(|notice| self.options.on_notice.tell(notice));
            connection.silent_ticks += 1;
            if connection.silent_ticks > SILENT_TICKS {
                return "the server has gone silent".into();
            }
        }
    }

    fn update(&self, change: impl FnOnce(&mut Exchange)) {
        update(&self.exchange, &mut Vec::new(), change);
    }
}

/// Its runtime may shut down while callers still wait.
impl Drop for Driver {
    fn drop(&mut self) {
        self.update(|exchange| exchange.close(&unavailable("the client's runtime has shut down")));
    }
}

fn update<T>(
    exchange: &Mutex<Exchange>,
    wakers: &mut Vec<Waker>,
    change: impl FnOnce(&mut Exchange) -> T,
) -> T {
    let mut locked = exchange.lock();
    let result = change(&mut locked);
    locked.swap_wakers(wakers);
    drop(locked);
    wakers.drain(..).for_each(Waker::wake);
    result
}

struct Connection {
    admitted: Admitted,
    outbox: Outbox,
    wakers: Vec<Waker>,
    silent_ticks: u64,
}

impl Connection {
    fn poll(
        &mut self,
        cx: &mut Context,
        exchange: &Mutex<Exchange>,
    ) -> Poll<Result<std::convert::Infallible, Break>> {
        loop {
            let Admitted { socket, inbox, .. } = &mut self.admitted;
            if self.outbox.is_empty() {
                exchange.lock().swap_outbox(&mut self.outbox, cx);
            }
            let had_requests = !self.outbox.is_empty();
            // After a failure to send, what the server said last may still be there to read.
            let sent = poll_send(socket, cx, &mut self.outbox);
            if let Poll::Ready(received) = poll_receive(socket, cx, inbox) {
                received?;
                self.silent_ticks = 0;
                let mut unread = inbox.unread();
                update(exchange, &mut self.wakers, |exchange| deliver(&mut unread, exchange))?;
                inbox.keep_last(unread.len());
            } else if sent?.is_pending() || !had_requests {
                return Poll::Pending;
            }
        }
    }
}

fn deliver(unread: &mut &[u8], exchange: &mut Exchange) -> Result<(), Break> {
    while let Some(frame) = frame::take(unread, LONGEST_ANSWER)? {
        match Answer::from_code(frame.kind).map_err(FrameError::from)? {
            Answer::Alive => {
                let mut reader = Reader::new(frame.body);
                exchange.note_waits(std::iter::from_fn(|| String::take(&mut reader).ok()).collect());
            }
            Answer::Goodbye => {
                return Err(Break { cause: "the server is stopping".into(), was_goodbye: true });
            }
            Answer::Failed if frame.id == 0 => return Err(decode_all::<Error>(frame.body)?.into()),
            kind => exchange.receive(kind, frame).map_err(FrameError::from)?,
        }
    }
    Ok(())
}
