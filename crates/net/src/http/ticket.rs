//! Tickets: a right to read that soon expires, for a browser, whose `EventSource` cannot send a token.
//!
//! A ticket is `EXPIRY.SIGNATURE`, signed with the token that it was given for. The server so keeps nothing: a ticket
//! outlasts a restart, holds on every server with that token, and ends when the token changes.

use std::time::SystemTime;

use hyper::HeaderMap;
use hyper::header::{COOKIE, SET_COOKIE};
use keyfold_table::{Error, Result};
use ring::hmac;
use subtle::ConstantTimeEq;

use super::body::{JSON, Response, whole, with_header};
use crate::{AccessToken, ServerOptions};

const USUAL_SECONDS: u64 = 60 * 60;
const MOST_SECONDS: u64 = 24 * USUAL_SECONDS;
const COOKIE_PREFIX: &str = "keyfold-";

/// The answer to a client that has shown `offered` and may read. If that took no token, its ticket is empty.
pub(super) fn issue(offered: &str, seconds: Option<u64>, options: &ServerOptions) -> Result<Response> {
    let seconds = seconds.unwrap_or(USUAL_SECONDS);
    if !(1..=MOST_SECONDS).contains(&seconds) {
        return Err(Error::invalid(format!("a ticket lasts from 1 to {MOST_SECONDS} seconds")));
    }
    let answer = |ticket: &str| whole(JSON, format!("{{\"ticket\":\"{ticket}\",\"seconds\":{seconds}}}\n"));
    let Some(token) = tokens(options).find(|token| token.is(offered.as_bytes())) else {
        return Ok(answer(""));
    };
    // Servers on two ports of one host share their cookies, so the name depends on the token. With no `Path`, the
    // cookie covers the prefix under which a proxy serves these routes.
    let (ticket, name) = (ticket(token, now() + seconds), &sign(token, "cookie")[..8]);
    let cookie =
        format!("{COOKIE_PREFIX}{name}={ticket}; Max-Age={seconds}; HttpOnly; Secure; SameSite=Strict");
    Ok(with_header(answer(&ticket), SET_COOKIE, cookie))
}

/// The tickets among the cookies.
pub(super) fn in_cookies(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let cookies = headers.get_all(COOKIE).iter().flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    cookies.filter_map(|cookie| {
        cookie.trim_ascii().strip_prefix(COOKIE_PREFIX.as_bytes())?.splitn(2, |&byte| byte == b'=').nth(1)
    })
}

pub(super) fn is_valid(offered: &[u8], options: &ServerOptions) -> bool {
    let expiry = str::from_utf8(offered).ok().and_then(|text| text.split_once('.')?.0.parse().ok());
    expiry.is_some_and(|expiry: u64| {
        now() <= expiry && tokens(options).any(|token| ticket(token, expiry).as_bytes().ct_eq(offered).into())
    })
}

fn tokens(options: &ServerOptions) -> impl Iterator<Item = &AccessToken> {
    options.read_token.iter().chain(&options.write_token)
}

fn ticket(token: &AccessToken, expiry: u64) -> String {
    format!("{expiry}.{}", sign(token, &format!("read until {expiry}")))
}

fn sign(token: &AccessToken, claim: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, token.as_bytes());
    let signature = hmac::sign(&key, format!("keyfold ticket: {claim}").as_bytes());
    signature.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
