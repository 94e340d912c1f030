//! From a new connection to one that is ready: TLS, the password and the first settings.

use std::sync::Arc;
use std::time::Duration;

use keyfold_postgres::{PgError, Settings};
use pgwire::messages::PgWireFrontendMessage as Frontend;
use pgwire::messages::startup::{
    Authentication, BackendKeyData, GssEncRequest, NegotiateProtocolVersion, ParameterStatus, SecretKey,
    SslRequest, Startup,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;

use super::cancel::{CancelKey, CancelKeys};
use super::wire::{Failure, Outcome, Wire};
use crate::access::access_of;
use crate::peer::Peer;
use crate::protocol::Access;
use crate::server::listener;
use crate::server::state::ServerState;

/// The first byte of a TLS handshake. No start-up message is so long as to begin with it.
const TLS_HANDSHAKE: u8 = 0x16;
/// The protocol has no heartbeat, so the system must find the clients that have vanished.
const KEEPALIVE: Duration = Duration::from_secs(60);

pub(super) struct Admitted {
    pub(super) access: Access,
    pub(super) settings: Settings,
    pub(super) cancel: CancelKey,
    pub(super) permit: OwnedSemaphorePermit,
}

/// Starts TLS if the client asks for it and the server has it. Nothing is read ahead, so no byte that came in the clear
/// can pass for one that came under TLS.
pub(super) async fn secure(mut stream: TcpStream, server: &Arc<ServerState>) -> Outcome<Wire> {
    socket2::SockRef::from(&stream).set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(KEEPALIVE))?;
    let (has_tls, mut opening) = (server.options.tls.is_some(), [0; 8]);
    stream.peek(&mut opening[..1]).await?;
    let mut starts_tls = has_tls && opening[0] == TLS_HANDSHAKE;
    while !starts_tls {
        stream.read_exact(&mut opening).await?;
        let asks_for_tls = SslRequest::is_ssl_request_packet(&opening);
        if !asks_for_tls && !GssEncRequest::is_gss_enc_request_packet(&opening) {
            return Ok(Wire::new(Box::new(stream), server, &opening, false));
        }
        starts_tls = asks_for_tls && has_tls;
        stream.write_u8(if starts_tls { b'S' } else { b'N' }).await?;
    }
    Ok(Wire::new(listener::secure(stream, server, &["postgresql"]).await?, server, &[], true))
}

pub(super) async fn admit(
    wire: &mut Wire,
    server: &ServerState,
    peer: &Peer,
    keys: &Arc<CancelKeys>,
) -> Outcome<Admitted> {
    let startup = match wire.receive().await? {
        Ok(Frontend::Startup(startup)) => startup,
        // Most clients send this in the clear, whatever their connection has.
        Ok(Frontend::CancelRequest(request)) => {
            request.secret_key.as_i32().inspect(|&secret| keys.cancel((request.pid, secret)));
            return Err(Failure::Closed);
        }
        _ => return Err(Failure::Closed),
    };
    wire.context.awaiting_frontend_startup = false;
    let options = &server.options;
    if options.tls.is_some() && !wire.is_secure {
        return Err(
            PgError::new("28000", "this server takes only TLS: connect with sslmode=verify-full").into()
        );
    }
    let extensions =
        Vec::from_iter(startup.parameters.keys().filter(|name| name.starts_with("_pq_.")).cloned());
    if startup.protocol_number_minor > 0 || !extensions.is_empty() {
        wire.put(NegotiateProtocolVersion::new(Startup::PROTOCOL_VERSION_3_0, extensions))?;
    }
    let has_tokens = options.read_token.is_some() || options.write_token.is_some();
    let password = if has_tokens { ask_for_password(wire).await? } else { String::new() };
    let access = access_of(password.as_bytes(), peer, options)
        .map_err(|refusal| PgError::new(if has_tokens { "28P01" } else { "28000" }, refusal))?;
    let permit = server.admit_connection().map_err(|full| PgError::new("53300", full))?;
    let settings =
        Settings::starting_with(startup.parameters.iter().map(|(name, value)| (&**name, &**value)))?;
    wire.context.authentication_in_progress = false;
    wire.put(Authentication::Ok)?;
    for (name, value) in settings.reported() {
        wire.put(ParameterStatus::new(name.into(), value.into()))?;
    }
    let cancel = keys.add();
    wire.put(BackendKeyData::new(cancel.key.0, SecretKey::I32(cancel.key.1)))?;
    Ok(Admitted { access, settings, cancel, permit })
}

async fn ask_for_password(wire: &mut Wire) -> Outcome<String> {
    wire.put(Authentication::CleartextPassword)?;
    match wire.receive().await? {
        Ok(Frontend::PasswordMessageFamily(reply)) => {
            Ok(reply.into_password().map_err(PgError::protocol)?.password)
        }
        _ => Err(PgError::protocol("expected a password").into()),
    }
}
