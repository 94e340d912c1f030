//! A connection's socket and buffers, within the limits on memory and on clients that stall.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use keyfold_postgres::PgError;
use keyfold_runtime::{Reservation, Share, Spin};
use keyfold_table::Error;
use pgwire::messages::{DecodeContext, Message, PgWireFrontendMessage as Frontend, ProtocolVersion};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::messages;
use crate::server::state::ServerState;
use crate::socket::Socket;

/// A connection may buffer about so much each way without asking the budget.
const BUFFER_LEN: usize = 16 << 10;
/// It holds the longest value twice over, as escapes may need.
const LONGEST_MESSAGE: usize = 128 << 20;
/// A message is held as it came, as it is decoded, and as its statement has it.
const COPIES: usize = 3;
/// A client that stops for this long in the middle of a large message is closed, since others may need its memory.
pub(super) const LONGEST_GAP: Duration = Duration::from_secs(10);
/// How long a closing connection waits for its last message to be taken.
const LINGER: Duration = Duration::from_secs(1);

/// Why a message was not served.
pub(super) enum Failure {
    /// The connection goes on.
    Error(PgError),
    /// It ends, with this to say.
    Fatal(PgError),
    Closed,
}

pub(super) type Outcome<T> = Result<T, Failure>;

impl From<PgError> for Failure {
    fn from(error: PgError) -> Self {
        Self::Error(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error.into())
    }
}

impl From<io::Error> for Failure {
    fn from(_: io::Error) -> Self {
        Self::Closed
    }
}

/// A message, or the type of one that has been passed over and why.
pub(super) type Incoming = Result<Frontend, (u8, PgError)>;

pub(super) struct Wire {
    socket: Socket,
    pub(super) is_secure: bool,
    server: Arc<ServerState>,
    pub(super) context: DecodeContext,
    input: BytesMut,
    output: BytesMut,
    peeked: Option<Incoming>,
    spin: Spin,
    /// The server's count when this last waited.
    requests_seen: u64,
    /// All the messages that it has, came before this.
    pub(super) last_read: Instant,
    /// Whether the connection keeps rows for its client, so that it must not stay idle while memory is short.
    pub(super) holds_rows: bool,
    /// For the largest message since it last waited for one.
    memory: Reservation,
}

impl Wire {
    /// `input` is what has been read from `socket` already.
    pub(super) fn new(socket: Socket, server: &Arc<ServerState>, input: &[u8], is_secure: bool) -> Self {
        let mut context = DecodeContext::new(ProtocolVersion::PROTOCOL3_0);
        (context.awaiting_frontend_ssl, context.authentication_in_progress) = (false, true);
        let (server, memory) = (Arc::clone(server), server.budget().reservation(Share::Requests));
        Self {
            socket,
            is_secure,
            server,
            context,
            input: input.into(),
            output: BytesMut::new(),
            peeked: None,
            spin: Spin::default(),
            requests_seen: 0,
            last_read: Instant::now(),
            holds_rows: false,
            memory,
        }
    }

    /// The next message. Before it waits for one, it sends what has been put.
    pub(super) async fn receive(&mut self) -> Outcome<Incoming> {
        if let Some(peeked) = self.peeked.take() {
            return Ok(peeked);
        }
        loop {
            if let Some(refused) = self.check_frame().await? {
                return Ok(Err(refused));
            }
            match Frontend::decode(&mut self.input, &self.context) {
                Ok(Some(message)) => return Ok(Ok(message)),
                Ok(None) => self.flush().await?,
                Err(cause) => {
                    return Err(Failure::Fatal(PgError::protocol(format_args!(
                        "malformed message: {cause}"
                    ))));
                }
            }
            self.shrink();
            if self.spin_for_more().await? {
                continue;
            }
            tokio::select! {
                biased;
                read = read_more(&mut self.socket, &mut self.input, &mut self.last_read) => read?,
                () = self.server.short_of_memory(), if self.holds_rows => {
                    let message = "the server ran out of its memory budget, and this connection had left rows unread";
                    return Err(Failure::Fatal(PgError::new("53200", message)));
                }
                () = self.server.stopped() => return Err(stopping()),
            }
        }
    }

    /// Polls for a moment, since a client that is alone may send its next statement sooner than this thread could be woken.
    /// Says whether more has come.
    async fn spin_for_more(&mut self) -> io::Result<bool> {
        let requests = self.server.requests.load(Relaxed);
        let is_alone = requests - std::mem::replace(&mut self.requests_seen, requests) == 1;
        let Some(deadline) = is_alone.then(|| self.spin.begin()).flatten() else { return Ok(false) };
        let mut has_more = false;
        while !has_more && Instant::now() < deadline {
            // The first lets a client on this core run. The second has the runtime look at its sockets, and run other tasks.
            std::thread::yield_now();
            tokio::task::yield_now().await;
            tokio::select! {
                biased;
                read = read_more(&mut self.socket, &mut self.input, &mut self.last_read) => has_more = read.map(|()| true)?,
                () = std::future::ready(()) => {}
            }
        }
        self.spin.end(has_more);
        Ok(has_more)
    }

    /// Is ready once a small message has come, or the start of a large one. Unlike `receive`, it may be given up.
    pub(super) async fn arrival(&mut self) -> io::Result<()> {
        let is_partial =
            |input: &[u8]| messages::message_len(input).is_none_or(|len| input.len() < len.min(BUFFER_LEN));
        while self.peeked.is_none() && is_partial(&self.input) {
            read_more(&mut self.socket, &mut self.input, &mut self.last_read).await?;
        }
        Ok(())
    }

    /// The same as `receive`, though it stays to be received.
    pub(super) async fn peek(&mut self) -> Outcome<Option<&Frontend>> {
        let next = self.receive().await?;
        Ok(self.peeked.insert(next).as_ref().ok())
    }

    /// Reads the rest of a large message, and passes over one that cannot be taken.
    async fn check_frame(&mut self) -> Outcome<Option<(u8, PgError)>> {
        let Some(len) =
            messages::message_len(&self.input).filter(|_| !self.context.authentication_in_progress)
        else {
            return Ok(None);
        };
        let (kind, mut refusal) = (self.input[0], None);
        if len > BUFFER_LEN {
            let needed = self.memory.bytes().max(COPIES * len);
            refusal = match len > LONGEST_MESSAGE {
                true => Some(PgError::new("54000", "a message may have at most 128 MiB")),
                false => reserve(&mut self.memory, needed, "the message").err(),
            };
            self.input.reserve(if refusal.is_some() { 0 } else { len.saturating_sub(self.input.len()) });
            let mut left = len;
            while self.input.len() < left {
                if refusal.is_some() {
                    left -= self.input.split().len();
                }
                timeout(LONGEST_GAP, read_more(&mut self.socket, &mut self.input, &mut self.last_read))
                    .await
                    .map_err(io::Error::from)??;
            }
            self.input.advance(if refusal.is_some() { left } else { 0 });
        }
        // The decoder would put replacement characters in a statement, and those would be stored.
        if let (None, Some(body), b'Q' | b'P') = (&refusal, self.input.get(5..len), kind)
            && body.split(|&byte| byte == 0).take(2).any(|text| str::from_utf8(text).is_err())
        {
            self.input.advance(len);
            refusal = Some(PgError::not_utf8());
        }
        Ok(refusal.map(|refusal| (kind, refusal)))
    }

    /// Is ready once the client has left. What it sends meanwhile is kept.
    pub(super) async fn closed(&mut self) {
        while self.input.len() < BUFFER_LEN {
            if read_more(&mut self.socket, &mut self.input, &mut self.last_read).await.is_err() {
                return;
            }
        }
        std::future::pending().await
    }

    #[inline]
    pub(super) fn put(&mut self, message: impl Message) -> Outcome<()> {
        let start = self.output.len();
        message.encode(&mut self.output).map_err(|cause| {
            self.output.truncate(start);
            PgError::new("54000", cause).into()
        })
    }

    /// Puts whole `messages`. Many are sent from where they are, and stay counted until the socket has them.
    pub(super) async fn put_bytes(&mut self, messages: &[u8]) -> Outcome<()> {
        if self.output.len() + messages.len() <= BUFFER_LEN {
            self.output.extend_from_slice(messages);
            return Ok(());
        }
        self.flush().await?;
        send(&mut self.socket, &self.server, messages).await
    }

    /// Sends what has been put if that is much, so that a client which reads nothing cannot fill memory.
    pub(super) async fn flush_if_full(&mut self) -> Outcome<()> {
        if self.output.len() >= BUFFER_LEN { self.flush().await } else { Ok(()) }
    }

    pub(super) async fn flush(&mut self) -> Outcome<()> {
        if !self.output.is_empty() {
            send(&mut self.socket, &self.server, &self.output).await?;
            self.output.clear();
            if self.output.capacity() > 2 * BUFFER_LEN {
                self.output = BytesMut::new();
            }
        }
        Ok(())
    }

    /// Gives back the memory that large messages took.
    fn shrink(&mut self) {
        if self.memory.bytes() > 0 && self.input.len() <= BUFFER_LEN {
            self.input = self.input[..].into();
            self.memory.resize(0);
        }
    }

    pub(super) async fn close(&mut self, failure: Failure) {
        let last_words = async {
            if let Failure::Error(error) | Failure::Fatal(error) = failure {
                self.put(messages::error("FATAL", &error))?;
                self.flush().await?;
            }
            Outcome::Ok(self.socket.shutdown().await?)
        };
        let _ = timeout(LINGER, last_words).await;
    }
}

/// Makes `memory` so many `bytes`. One connection may not take the whole share for that.
pub(super) fn reserve(memory: &mut Reservation, bytes: usize, what: &'static str) -> Result<(), PgError> {
    if bytes > memory.budget().limit(Share::Requests) / 3 {
        return Err(PgError::new(
            "53200",
            format_args!("{what} is too large for the server's memory budget"),
        ));
    }
    Ok(memory.try_resize(bytes, what).map_err(Error::from)?)
}

pub(super) fn stopping() -> Failure {
    Failure::Fatal(PgError::new("57P01", "the server is stopping"))
}

async fn read_more(socket: &mut Socket, input: &mut BytesMut, time: &mut Instant) -> io::Result<()> {
    if input.capacity() - input.len() < BUFFER_LEN / 16 {
        input.reserve(BUFFER_LEN / 4);
    }
    let len = socket.read_buf(input).await?;
    *time = Instant::now();
    match len {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(()),
    }
}

async fn send(socket: &mut Socket, server: &ServerState, mut bytes: &[u8]) -> Outcome<()> {
    server.sent_bytes.fetch_add(bytes.len() as u64, Relaxed);
    loop {
        let step = async {
            match bytes.is_empty() {
                true => socket.flush().await.map(|()| None),
                false => socket.write(bytes).await.map(Some),
            }
        };
        let sent = tokio::select! {
            biased;
            sent = step => sent?,
            () = server.stalled() => Some(0),
        };
        match sent {
            None => return Ok(()),
            Some(0) => return Err(Failure::Closed),
            Some(len) => bytes = &bytes[len..],
        }
    }
}
