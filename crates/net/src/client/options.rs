//! How a client is set up.

use std::path::PathBuf;
use std::time::Duration;

use crate::{AccessToken, NoticeHook};

/// How to reach a server.
#[derive(Clone, Debug)]
pub struct ClientOptions {
    /// The server's read token, or its write token, which also reads.
    pub token: Option<AccessToken>,
    /// A PEM file of the only authorities to trust for `tls://`. By default they are the system's.
    pub ca_file: Option<PathBuf>,
    /// How long requests wait for a lost connection to come back. Subscriptions wait for ever.
    pub patience: Duration,
    /// Hears of lost and regained connections, of a server's outages, and of what a request has long been waiting for.
    pub on_notice: NoticeHook,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            token: None,
            ca_file: None,
            patience: Duration::from_secs(10),
            on_notice: NoticeHook::default(),
        }
    }
}
