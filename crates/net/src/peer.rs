//! Tells which user of this machine is at the other end of a loopback connection.
//!
//! A store's files are private to their owner, so a server with no token must not open them to everyone.

use std::io;
use std::net::SocketAddr;

use keyfold_message::{Setting, message};
use keyfold_table::{Error, ErrorKind, Result};

use crate::ServerOptions;

/// Whether a connection may go without a token, and if not, why.
#[derive(Clone, Debug)]
pub(crate) struct Peer(Result<()>);

impl Peer {
    /// The client at `client`, whose connection reaches the server at `server`.
    pub(crate) fn at(client: SocketAddr, server: SocketAddr, options: &ServerOptions) -> Self {
        if checks_users(options) { Self::of_user(owner(client, server)) } else { Self(Ok(())) }
    }

    pub(crate) fn of_user(user: io::Result<u32>) -> Self {
        let denied = |who: String| {
            let advice = "its owner can start it with a read token and share that, or allow all local users";
            let message = format!("this server admits only its own user and root, and {who}: {advice}");
            Err(Error::new(ErrorKind::Denied, message))
        };
        Self(match user {
            Ok(user) if user == 0 || user == rustix::process::geteuid().as_raw() => Ok(()),
            Ok(user) => denied(format!("you are user {user}")),
            Err(cause) => denied(format!("cannot tell who you are ({cause})")),
        })
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.0.clone()
    }
}

fn checks_users(options: &ServerOptions) -> bool {
    options.read_token.is_none() && !options.allow_local_users
}

/// Refuses to serve on `listening` if users must be told apart, and the system cannot do that.
pub(crate) fn check_support(listening: SocketAddr, options: &ServerOptions) -> Result<()> {
    match checks_users(options).then(|| owner(listening, SocketAddr::new(listening.ip(), 0))) {
        Some(Err(cause)) => Err(Error::with_message(
            ErrorKind::Invalid,
            message!(
                "this system cannot tell which user connects ({cause}), so every user could read the store: give a \
             read token (",
                Setting::ReadToken,
                "), or use ",
                Setting::AllowLocalUsers,
                " if that is meant"
            ),
        )),
        _ => Ok(()),
    }
}

/// The user who opened the TCP socket from `source` to `destination`. The messages are those of sock_diag(7).
#[cfg(target_os = "linux")]
fn owner(source: SocketAddr, destination: SocketAddr) -> io::Result<u32> {
    use std::net::IpAddr;

    use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

    const REQUEST_LEN: u32 = 72;
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const NLM_F_REQUEST: u16 = 1;
    const IPPROTO_TCP: u8 = 6;

    let padded = |address: SocketAddr| match address.ip().to_canonical() {
        IpAddr::V4(ip) => (AddressFamily::INET, (u128::from(ip.to_bits()) << 96).to_be_bytes()),
        IpAddr::V6(ip) => (AddressFamily::INET6, ip.octets()),
    };
    let ((family, from), (_, to)) = (padded(source), padded(destination));
    let ports = [source.port().to_be_bytes(), destination.port().to_be_bytes()].concat();
    let (sequence_and_sender, any_state, any_interface, no_cookie) = ([0; 8], [!0; 4], [0; 4], [!0; 8]);
    let request = [
        &REQUEST_LEN.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &sequence_and_sender,
        &[family.as_raw() as u8, IPPROTO_TCP, 0, 0],
        &any_state,
        &ports,
        &from,
        &to,
        &any_interface,
        &no_cookie,
    ];
    let protocol = Some(netlink::SOCK_DIAG);
    let kernel =
        rustix::net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol)?;
    rustix::net::send(&kernel, &request.concat(), SendFlags::empty())?;
    // The kernel has answered by the time that `send` returns.
    let mut reply = [0; 88];
    rustix::net::recv(&kernel, &mut reply, RecvFlags::DONTWAIT)?;

    let word = |at: usize| u32::from_ne_bytes([reply[at], reply[at + 1], reply[at + 2], reply[at + 3]]);
    if reply[4..6] != SOCK_DIAG_BY_FAMILY.to_ne_bytes() {
        return Err(io::Error::from_raw_os_error(word(16).cast_signed().saturating_neg()));
    }
    let (found_ports, user, inode) = (&reply[20..24], word(80), word(84));
    // A closed socket has no inode and is reported as root's, and in place of one that is gone comes a listener.
    if inode == 0 || found_ports != ports {
        return Err(io::ErrorKind::NotConnected.into());
    }
    Ok(user)
}

#[cfg(not(target_os = "linux"))]
fn owner(_: SocketAddr, _: SocketAddr) -> io::Result<u32> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn an_open_socket_has_an_owner_and_a_closed_one_does_not_pass_for_roots() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = listener.local_addr().unwrap();
        let client = TcpStream::connect(server).unwrap();
        let (_accepted, from) = listener.accept().unwrap();
        assert_eq!(owner(from, server).unwrap(), rustix::process::geteuid().as_raw());
        drop(client);
        assert!(owner(from, server).is_err());
    }
}
