//! Keeps out strangers, and the pages of other origins that a user's browser runs.

use std::net::IpAddr;

use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HOST, HeaderValue, ORIGIN};
use hyper::http::uri::{Authority, Uri};
use keyfold_table::{Error, ErrorKind, Result};

use crate::ServerOptions;
use crate::access::{access_of, is_loopback};
use crate::peer::Peer;

/// Refuses what a foreign page may have sent, and gives the origin of an allowed one.
pub(super) fn check_source<'a>(
    headers: &'a HeaderMap,
    options: &ServerOptions,
) -> Result<Option<&'a HeaderValue>> {
    let denied = |message: &str| Err(Error::new(ErrorKind::Denied, message));
    // A name that is rebound to this machine makes a foreign page same-origin. It would still lack the token.
    if options.read_token.is_none() && !headers.get(HOST).is_none_or(names_loopback) {
        return denied("a server with no token answers only to localhost and to loopback addresses");
    }
    let is = |name: &str, wanted: &str| headers.get(name).is_some_and(|value| value == wanted);
    let is_embedded = !is("sec-fetch-dest", "document");
    match headers.get(ORIGIN) {
        Some(origin) if options.allowed_origins.iter().any(|allowed| origin == allowed) => Ok(Some(origin)),
        None if !(is_embedded
            && (is("sec-fetch-site", "cross-site") || is("sec-fetch-site", "same-site"))) =>
        {
            Ok(None)
        }
        _ => denied(
            "pages from other origins may not read this server: its owner can start it with this one as an allowed origin",
        ),
    }
}

fn names_loopback(host: &HeaderValue) -> bool {
    let Ok(authority) = Authority::try_from(host.as_bytes()) else { return false };
    let host = authority.host();
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(is_loopback)
}

pub(super) fn check_token(headers: &HeaderMap, peer: &Peer, options: &ServerOptions) -> Result<()> {
    let credentials = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let token = credentials
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map_or("", |(_, token)| token);
    let advice = |refusal| match options.read_token {
        Some(_) => Error::new(ErrorKind::Denied, "send this server's token as `Authorization: Bearer TOKEN`"),
        None => refusal,
    };
    access_of(token.trim().as_bytes(), peer, options).map(drop).map_err(advice)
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
