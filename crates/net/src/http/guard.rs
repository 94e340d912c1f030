//! Keeps out strangers, and the pages of other origins that a user's browser runs.

use std::net::IpAddr;

use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST, HeaderValue, ORIGIN, WWW_AUTHENTICATE};
use hyper::http::request::Parts;
use hyper::http::uri::{Authority, Uri};
use hyper::{HeaderMap, Method, StatusCode};
use keyfold_table::{Error, ErrorKind, Result};

use super::failure::Failure;
use super::ticket;
use crate::ServerOptions;
use crate::access::{access_of, is_loopback};
use crate::peer::Peer;
use crate::protocol::Access;

/// Only so many of a request's tickets are checked, since each costs a signature.
const MOST_TICKETS: usize = 16;

fn denied(message: &str) -> Error {
    Error::new(ErrorKind::Denied, message)
}

/// Refuses what a foreign page may have sent, and gives the origin of an allowed one.
pub(super) fn check_source<'a>(head: &'a Parts, options: &ServerOptions) -> Result<Option<&'a HeaderValue>> {
    let headers = &head.headers;
    // HTTP/2 has the host in the URI.
    let in_uri = head.uri.authority().map(|host| host.as_str().as_bytes());
    let mut hosts = headers.get_all(HOST).iter().map(HeaderValue::as_bytes).chain(in_uri);
    // A name that is rebound to this machine makes a foreign page same-origin. It would still lack the token.
    if options.read_token.is_none() && !hosts.all(names_loopback) {
        return Err(denied("a server with no token answers only to localhost and to loopback addresses"));
    }
    let site = headers.get("sec-fetch-site").map(HeaderValue::as_bytes);
    // A page that may send GETs may also ask for a ticket. That writes nothing, and takes the token.
    let is_own_ticket =
        matches!(site, Some(b"same-origin")) && head.method == Method::POST && head.uri.path() == "/ticket";
    let is_foreign = match site {
        None | Some(b"none") => false,
        // A page's writes come with its origin, so something has removed that.
        Some(_) if !head.method.is_safe() => true,
        Some(site) => {
            site != b"same-origin" && headers.get("sec-fetch-dest").is_none_or(|dest| dest != "document")
        }
    };
    match headers.get(ORIGIN) {
        Some(origin) if options.allowed_origins.iter().any(|allowed| origin == allowed) => Ok(Some(origin)),
        None if !is_foreign => Ok(None),
        _ if is_own_ticket => Ok(None),
        _ => Err(denied(
            "pages from this origin may not use this server: its owner can start it with this one as an allowed origin",
        )),
    }
}

fn names_loopback(host: &[u8]) -> bool {
    let Ok(authority) = Authority::try_from(host) else { return false };
    let host = authority.host();
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(is_loopback)
}

/// Refuses a POST that has passed [`check_source`], but may be a form's in a browser that names no origin. A page can
/// send the write token or one of these types only after a preflight, which does name it.
pub(super) fn refuse_form(head: &Parts, options: &ServerOptions) -> Result<()> {
    let media_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    let is_type = |wanted: &str| media_type.is_some_and(|found| found.trim().eq_ignore_ascii_case(wanted));
    if is_type("application/json")
        || is_type("application/sql")
        || head.headers.contains_key(ORIGIN)
        || options.write_token.as_ref().is_some_and(|token| token.is(bearer(&head.headers).as_bytes()))
    {
        return Ok(());
    }
    Err(denied(
        "a form on any page could have sent this: to write, set Content-Type to application/sql or application/json",
    ))
}

/// The token of a request, which is empty if it has none.
pub(super) fn bearer(headers: &HeaderMap) -> &str {
    let credentials = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    credentials
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map_or("", |(_, token)| token.trim())
}

pub(super) fn check_token(token: &str, peer: &Peer, options: &ServerOptions) -> Result<Access, Failure> {
    access_of(token.as_bytes(), peer, options).map_err(|refusal| match options.read_token {
        Some(_) => unauthorized(denied("send this server's token as `Authorization: Bearer TOKEN`")),
        None => unauthorized(refusal),
    })
}

/// What a request may do, by its token, or else by a ticket that is `in_url` or in a cookie.
pub(super) fn authenticate(
    head: &Parts,
    in_url: &[Vec<u8>],
    peer: &Peer,
    options: &ServerOptions,
) -> Result<Access, Failure> {
    let token = bearer(&head.headers);
    check_token(token, peer, options).or_else(|refusal| {
        let tickets = in_url.iter().map(Vec::as_slice).chain(ticket::in_cookies(&head.headers));
        let mut tickets = tickets.take(MOST_TICKETS).peekable();
        if !token.is_empty() || tickets.peek().is_none() {
            Err(refusal)
        } else if tickets.any(|offered| ticket::is_valid(offered, options)) {
            Ok(if options.writable { Access::Read } else { Access::ReadOnlyServer })
        } else {
            Err(unauthorized(denied(
                "the ticket has expired, or is not this server's: get another from POST /ticket",
            )))
        }
    })
}

fn unauthorized(refusal: Error) -> Failure {
    Failure::new(StatusCode::UNAUTHORIZED, refusal).with_header(WWW_AUTHENTICATE, "Bearer")
}

/// Refuses an origin that no browser would send, and so would never match.
pub(crate) fn check_origins(origins: &[String]) -> Result<()> {
    let bare = |uri: Uri| Some(format!("{}://{}", uri.scheme()?, uri.authority()?).to_lowercase());
    match origins.iter().find(|&origin| origin.parse().ok().and_then(bare).as_ref() != Some(origin)) {
        Some(wrong) => {
            Err(Error::invalid(format!("{wrong:?} is not an origin, such as https://example.com:8443")))
        }
        None => Ok(()),
    }
}
