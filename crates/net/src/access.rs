//! Who may read and write, and on which addresses a server may listen.

use std::net::{IpAddr, SocketAddr};

use keyfold_message::{Message, Setting, message};
use keyfold_table::{Error, ErrorKind, Result};

use crate::peer::Peer;
use crate::protocol::Access;
use crate::{AccessToken, ServerOptions};

/// What the holder of `token` may do. An empty one is none.
pub(crate) fn access_of(token: &[u8], peer: &Peer, options: &ServerOptions) -> Result<Access> {
    let holds = |wanted: &Option<AccessToken>| wanted.as_ref().is_some_and(|wanted| wanted.is(token));
    let writes = holds(&options.write_token);
    if !(writes | holds(&options.read_token) | options.read_token.is_none()) {
        let message = match token {
            [] => "this server needs a token",
            _ => "the token is not one of this server's",
        };
        return Err(Error::new(ErrorKind::Denied, message));
    }
    if !writes && options.read_token.is_none() {
        peer.check()?;
    }
    Ok(match options.writable {
        false => Access::ReadOnlyServer,
        true if writes || options.write_token.is_none() => Access::Write,
        true => Access::Read,
    })
}

/// What a client adds to a server's refusal that a token would settle. The server cannot know what the client calls
/// that setting.
pub(crate) fn token_advice() -> Message {
    message!("; give a token with ", Setting::Token)
}

pub(crate) fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

/// Refuses options that would expose the store. It runs before anything is bound.
pub(crate) fn check_exposure(options: &ServerOptions) -> Result<()> {
    let write_token = message!("a write token (", Setting::WriteToken, ")");

    let lacks_write_token = options.writable && options.write_token.is_none();
    let mut addresses = options.http.iter().chain(&options.pg).chain([&options.listen]);
    if let Some(address) = addresses.find(|address: &&SocketAddr| !is_loopback(address.ip())) {
        let needs = [
            (options.read_token.is_none(), message!("a read token (", Setting::ReadToken, ")")),
            (lacks_write_token, write_token.clone()),
            (options.tls.is_none(), message!("TLS (", Setting::Tls, ")")),
        ];
        let missing = needs.into_iter().filter_map(|(lacks, what)| lacks.then_some(what));
        if let Some(missing) = missing.reduce(|all, next| message!(all, " and ", next)) {
            return Err(Error::invalid(format!("other machines can reach {address}, so it needs "))
                .followed_by(missing));
        }
    }
    match (&options.read_token, &options.write_token) {
        (Some(_), None) if options.writable => {
            Err(Error::invalid("a writable server that has a read token also needs ")
                .followed_by(write_token))
        }
        (Some(read), Some(write)) if read.is(write.as_bytes()) => {
            Err(Error::invalid("the read token and the write token are the same: make two"))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const READ: &str = "a-token-for-reading";
    const WRITE: &str = "a-token-for-writing";

    fn options(writable: bool, read: Option<&str>, write: Option<&str>) -> ServerOptions {
        let parse = |token: Option<&str>| token.map(|token| token.parse().unwrap());
        ServerOptions { writable, read_token: parse(read), write_token: parse(write), ..Default::default() }
    }

    fn accesses(user: u32, options: &ServerOptions) -> [Option<Access>; 4] {
        let (tokens, peer) = (["", "some-other-long-token", READ, WRITE], Peer::of_user(Ok(user)));
        tokens.map(|token| access_of(token.as_bytes(), &peer, options).ok())
    }

    #[test]
    fn another_user_needs_a_token() {
        let access = |options| accesses(rustix::process::geteuid().as_raw() + 1, &options);
        let (read, write) = (Some(Access::Read), Some(Access::Write));
        assert_eq!(access(ServerOptions::default()), [None; 4]);
        assert_eq!(access(options(true, None, Some(WRITE))), [None, None, None, write]);
        assert_eq!(access(options(true, Some(READ), Some(WRITE))), [None, None, read, write]);
    }

    #[test]
    fn each_token_gives_its_own_access() {
        let access = |options: &ServerOptions| accesses(0, options);
        let (only, read, write) = (Some(Access::ReadOnlyServer), Some(Access::Read), Some(Access::Write));
        assert_eq!(access(&ServerOptions::default()), [only; 4]);
        assert_eq!(access(&options(true, None, None)), [write; 4]);
        assert_eq!(access(&options(true, None, Some(WRITE))), [read, read, read, write]);
        assert_eq!(access(&options(true, Some(READ), Some(WRITE))), [None, None, read, write]);
        assert_eq!(access(&options(false, Some(READ), Some(WRITE))), [None, None, only, only]);
    }

    #[test]
    fn only_loopback_goes_without_a_token_and_tls() {
        for address in ["127.0.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            let listen = address.parse().unwrap();
            assert_eq!(check_exposure(&ServerOptions { listen, ..Default::default() }), Ok(()));
        }
        for address in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"] {
            let address = address.parse().unwrap();
            let refusal = |options| check_exposure(&options).unwrap_err().to_string();
            let bare = refusal(ServerOptions { listen: address, ..options(true, None, None) });
            assert!(["::read_token", "::write_token", "::tls"].iter().all(|x| bare.contains(x)));
            let http = refusal(ServerOptions { http: Some(address), ..options(false, Some(READ), None) });
            assert!(http.contains("ServerOptions::tls") && !http.contains("token"), "{http}");
        }
    }

    #[test]
    fn a_read_token_never_writes() {
        assert!(check_exposure(&options(true, Some(READ), None)).is_err());
        assert!(check_exposure(&options(true, Some(READ), Some(READ))).is_err());
    }

    #[test]
    fn a_token_is_trimmed_checked_and_never_printed() {
        let token: AccessToken = format!(" {READ}\r\n").parse().unwrap();
        assert!(token.is(READ.as_bytes()));
        assert!(!format!("{token:?}").contains(READ));
        assert!(["", "short", "two words in a long token"].iter().all(|x| x.parse::<AccessToken>().is_err()));
    }
}
