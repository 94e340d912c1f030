//! PostgreSQL's protocol, as docs/postgres.md describes it.
//!
//! A connection is one task, which takes a message at a time. Statements run on the server's pools, and their rows come
//! back a part at a time, already in their messages. What the bytes of a value are is left to `keyfold-postgres`.

mod cancel;
mod connection;
mod copy_in;
mod describe;
mod execute;
mod live_rows;
mod messages;
mod portal;
mod query;
mod result;
mod session;
mod shortcut;
mod startup;
mod state;
mod wire;

use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};

use self::cancel::CancelKeys;
use self::session::Session;
use self::state::Connection;
use self::wire::Failure;
use crate::peer::Peer;
use crate::server::listener::{self, Newcomer};
use crate::server::state::ServerState;

/// Serves the clients of `listener` until the server stops.
pub(crate) async fn accept(listener: TcpListener, server: Arc<ServerState>) {
    let keys = Arc::<CancelKeys>::default();
    listener::accept(listener, server, move |server, stream, peer, newcomer| {
        serve(server, stream, peer, newcomer, keys)
    })
    .await;
}

async fn serve(
    server: Arc<ServerState>,
    stream: TcpStream,
    peer: Peer,
    newcomer: Newcomer,
    keys: Arc<CancelKeys>,
) {
    let Ok(mut wire) = startup::secure(stream, &server).await else { return };
    let admitted = match startup::admit(&mut wire, &server, &peer, &keys).await {
        Ok(admitted) => admitted,
        Err(failure) => return wire.close(failure).await,
    };
    newcomer.admit();
    let (_permit, session) = (admitted.permit, Session::new(server, admitted.access, admitted.settings));
    let mut connection = Connection::new(wire, session, admitted.cancel);
    let Err::<std::convert::Infallible, Failure>(failure) = connection.serve().await;
    connection.wire.close(failure).await;
}
