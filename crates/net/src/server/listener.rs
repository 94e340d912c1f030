//! Accepts connections, and bounds those that have not yet shown a right to be there.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::state::ServerState;
use crate::peer::Peer;
use crate::socket::Socket;

/// Past this many connections that are not admitted, the oldest is closed. So strangers cannot fill the server.
const MOST_NEWCOMERS: usize = 1024;
const PAUSE_IN_A_BURST: Duration = Duration::from_millis(2);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(50);

/// A connection that will be closed unless it is admitted in time.
#[derive(Clone, Default)]
pub(crate) struct Newcomer(Arc<AtomicBool>);

impl Newcomer {
    pub(crate) fn admit(&self) {
        self.0.store(true, Relaxed);
    }

    fn is_admitted(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// Gives each connection to `serve` until the server stops, then waits for them to drain.
pub(crate) async fn accept<F>(
    listener: TcpListener,
    server: Arc<ServerState>,
    serve: impl FnOnce(Arc<ServerState>, TcpStream, Peer, Newcomer) -> F + Clone + Send + 'static,
) where
    F: Future<Output = ()> + Send + 'static,
{
    let limits = server.options.limits;
    let mut connections = JoinSet::new();
    let mut newcomers = VecDeque::<(Instant, Newcomer, AbortHandle)>::new();
    let turn_away = |(_, newcomer, task): (Instant, Newcomer, AbortHandle)| {
        if !newcomer.is_admitted() {
            task.abort();
        }
    };
    loop {
        let next_deadline = newcomers.front().map(|(deadline, ..)| *deadline);
        tokio::select! {
            () = server.stopped() => break,
            Some(_) = connections.join_next() => {}
            () = sleep_until(next_deadline.unwrap_or_else(Instant::now)), if next_deadline.is_some() => {
                newcomers.pop_front().map(turn_away);
            }
            accepted = listener.accept() => {
                // Most likely there are no file descriptors left, until some connection ends.
                let Ok((stream, _)) = accepted else {
                    sleep(PAUSE_AFTER_FAILURE).await;
                    continue;
                };
                let most = MOST_NEWCOMERS.min(server.room_for_newcomers());
                if newcomers.len() >= most {
                    newcomers.retain(|(_, newcomer, task)| !newcomer.is_admitted() && !task.is_finished());
                    newcomers.drain(..(newcomers.len() + 1).saturating_sub(most)).for_each(turn_away);
                }
                let (server, newcomer) = (Arc::clone(&server), Newcomer::default());
                let (ticket, serve) = (newcomer.clone(), serve.clone());
                let task = connections.spawn(async move {
                    if let Ok(peer) = meet(&stream, &server) {
                        serve(server, stream, peer, ticket).await;
                    }
                });
                newcomers.push_back((Instant::now() + limits.admission, newcomer, task));
                // With few descriptors, those that have come in a burst get their turn to say hello.
                let mut latest = newcomers.iter().rev().take(most / 2);
                if most < MOST_NEWCOMERS
                    && latest.len() == most / 2
                    && latest.all(|(_, newcomer, task)| !newcomer.is_admitted() && !task.is_finished())
                {
                    sleep(PAUSE_IN_A_BURST).await;
                }
            }
        }
    }
    drop(listener);
    newcomers.into_iter().for_each(turn_away);
    let _ = timeout(limits.drain, async { while connections.join_next().await.is_some() {} }).await;
}

fn meet(stream: &TcpStream, server: &ServerState) -> io::Result<Peer> {
    stream.set_nodelay(true)?;
    Ok(Peer::at(stream.peer_addr()?, stream.local_addr()?, &server.options))
}

/// `stream` under TLS, if the server has a certificate. It offers `protocols` by ALPN.
pub(crate) async fn secure(
    stream: TcpStream,
    server: &ServerState,
    protocols: &[&str],
) -> io::Result<Socket> {
    Ok(match &server.options.tls {
        Some(identity) => Box::new(identity.acceptor(protocols).accept(stream).await?),
        None => Box::new(stream),
    })
}
