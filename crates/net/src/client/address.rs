//! The servers that a client may use, and how it greets one.

use std::future::poll_fn;
use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::time::Duration;

use keyfold_message::{Setting, message};
use keyfold_store::codec::decode_all;
use keyfold_table::{Error, ErrorKind, Result};
use rustls::pki_types::ServerName;
use tokio::net::{TcpStream, lookup_host};
use tokio_rustls::TlsConnector;

use crate::access::{is_loopback, token_advice};
use crate::protocol::frame::{self, Inbox, Outbox};
use crate::protocol::{Answer, Hello, LONGEST_HELLO, Welcome};
use crate::socket::{Socket, poll_receive, poll_send};
use crate::{AccessToken, ClientOptions, DEFAULT_PORT, tls};

const GREETING_TIMEOUT: Duration = Duration::from_secs(5);

/// Servers over one log.
pub(super) struct Servers {
    hosts: Vec<(String, u16)>,
    /// The one to try first.
    next: usize,
    tls: Option<TlsConnector>,
    token: Option<AccessToken>,
}

/// A connection that a server has admitted.
pub(super) struct Admitted {
    pub(super) socket: Socket,
    pub(super) inbox: Inbox,
    pub(super) welcome: Welcome,
    pub(super) name: String,
}

impl Servers {
    pub(super) fn new(address: &str, options: &ClientOptions) -> Result<Self> {
        let (is_tls, hosts) = parse(address).ok_or_else(|| {
            Error::invalid(format!(
                "{address:?} is not a server's address: write tcp://HOST:PORT or tls://HOST:PORT, \
                 with commas between several HOST:PORT"
            ))
        })?;
        let tls = is_tls.then(|| tls::connector(options.ca_file.as_deref())).transpose()?;
        Ok(Self { hosts, next: 0, tls, token: options.token.clone() })
    }

    /// Tries each server once, starting after the last one used. A refusal is reported only if none is merely
    /// out of reach.
    pub(super) async fn connect(&mut self) -> Result<Admitted> {
        let mut failures = Vec::new();
        for _ in 0..self.hosts.len() {
            let (host, port) = &self.hosts[self.next];
            self.next = (self.next + 1) % self.hosts.len();
            let name = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
            let silent = |_| Err(unavailable("it does not answer"));
            match tokio::time::timeout(GREETING_TIMEOUT, self.greet(host, *port)).await.unwrap_or_else(silent)
            {
                Ok((socket, inbox, welcome)) => return Ok(Admitted { socket, inbox, welcome, name }),
                Err(error) => failures
                    .push((error.kind(), message!("cannot use the server at {name}: ", error.message()))),
            }
        }
        let (kinds, messages): (Vec<_>, Vec<_>) = failures.into_iter().unzip();
        let kind = if kinds.contains(&ErrorKind::Unavailable) { ErrorKind::Unavailable } else { kinds[0] };
        let message = messages.into_iter().reduce(|all, next| message!(all, "; ", next));
        Err(Error::with_message(kind, message.unwrap_or_default()))
    }

    async fn greet(&self, host: &str, port: u16) -> Result<(Socket, Inbox, Welcome)> {
        let addresses: Vec<_> = lookup_host((host, port)).await.map_err(unavailable)?.collect();
        if self.tls.is_none() && self.token.is_some() {
            check_private(&addresses)?;
        }
        let stream = TcpStream::connect(&addresses[..]).await.map_err(unavailable)?;
        stream.set_nodelay(true).map_err(unavailable)?;
        let mut socket: Socket = match &self.tls {
            Some(tls) => {
                let name = ServerName::try_from(host.to_owned()).map_err(Error::invalid)?;
                Box::new(tls.connect(name, stream).await.map_err(tls_failure)?)
            }
            None => Box::new(stream),
        };
        let (mut inbox, mut outbox) = (Inbox::default(), Outbox::default());
        Hello { token: self.token.as_ref().map_or(&[], AccessToken::as_bytes) }.put(outbox.tail());
        poll_fn(|cx| poll_send(&mut socket, cx, &mut outbox)).await.map_err(unavailable)?;
        let stranger =
            || Error::invalid("it does not speak keyfold's protocol: check the port, and tcp:// or tls://");
        loop {
            poll_fn(|cx| poll_receive(&mut socket, cx, &mut inbox)).await.map_err(unavailable)?;
            let mut unread = inbox.unread();
            let Some(frame) = frame::take(&mut unread, LONGEST_HELLO).map_err(|_| stranger())? else {
                continue;
            };
            let welcome = match Answer::from_code(frame.kind) {
                Ok(Answer::Welcome) => decode_all(frame.body)?,
                Ok(Answer::Failed) => {
                    let refusal: Error = decode_all(frame.body)?;
                    let lacks_token = refusal.kind() == ErrorKind::Denied && self.token.is_none();
                    return Err(if lacks_token { refusal.followed_by(token_advice()) } else { refusal });
                }
                _ => return Err(stranger()),
            };
            inbox.keep_last(unread.len());
            return Ok((socket, inbox, welcome));
        }
    }
}

/// Whether TLS is asked for, and the hosts and ports.
fn parse(address: &str) -> Option<(bool, Vec<(String, u16)>)> {
    let scheme = ["tcp://", "tls://"].into_iter().find(|scheme| address.starts_with(scheme))?;
    let host = |text: &str| {
        let text = text.trim();
        let text = text.strip_prefix(scheme).unwrap_or(text).trim_end_matches('/');
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok()?),
            None => (text, DEFAULT_PORT),
        };
        let host = match host.strip_prefix('[') {
            Some(rest) => rest.strip_suffix(']')?.parse::<Ipv6Addr>().ok()?.to_string(),
            None if host.is_empty() || host.contains([':', '/', '@']) => return None,
            None => host.to_owned(),
        };
        Some((host, port))
    };
    Some((scheme == "tls://", address.split(',').map(host).collect::<Option<_>>()?))
}

fn check_private(addresses: &[SocketAddr]) -> Result<()> {
    if addresses.iter().all(|address| is_loopback(address.ip())) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Denied, "a token is not sent to another machine in the clear: use tls://"))
}

fn tls_failure(cause: io::Error) -> Error {
    let advice = match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => {
            message!("check the host name, or name its authority with ", Setting::CaFile)
        }
        Some(rustls::Error::InvalidMessage(_)) => "if the server has no certificate, use tcp://".into(),
        _ => return unavailable(cause),
    };
    Error::with_message(ErrorKind::Denied, message!("{cause}: ", advice))
}

pub(super) fn unavailable(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unavailable, cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_lists_servers_of_one_scheme() {
        let hosts = [("a", 1), ("::1", 2), ("::1", DEFAULT_PORT), ("b", DEFAULT_PORT)];
        let expected = hosts.map(|(host, port)| (host.to_owned(), port)).to_vec();
        assert_eq!(parse("tls://a:1/, [::1]:2,[::1],tls://b"), Some((true, expected)));
        for wrong in
            ["a:1", "tcp://", "tcp://a:x", "tcp://a:1,", "tls://a:1,tcp://b:1", "tcp://::1", "tcp://u@a:1"]
        {
            assert_eq!(parse(wrong), None, "{wrong}");
        }
    }

    #[test]
    fn a_token_goes_in_the_clear_to_loopback_alone() {
        let [near, far] = ["127.0.0.1:1", "192.0.2.1:1"].map(|text| text.parse().unwrap());
        assert!(check_private(&[near]).is_ok());
        assert!(check_private(&[near, far]).is_err());
    }
}
