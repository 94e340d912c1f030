//! The options of a store behind a server.

use std::path::{Path, PathBuf};

use anyhow::Context;
use keyfold::net::{AccessToken, ClientOptions, NoticeHook};

use crate::live_screen;

#[derive(clap::Args)]
#[command(next_help_heading = "Server")]
pub(crate) struct RemoteArgs {
    /// A file with the server's read or write token; or set KEYFOLD_TOKEN to the token
    #[arg(long, global = true, env = "KEYFOLD_TOKEN_FILE", hide_env_values = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Trust only the authorities in this PEM file for tls:// [default: the system's]
    #[arg(long, global = true, env = "KEYFOLD_CA_FILE", hide_env_values = true, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

impl RemoteArgs {
    pub(crate) fn options(&self) -> anyhow::Result<ClientOptions> {
        Ok(ClientOptions {
            token: token(self.token_file.as_deref(), "KEYFOLD_TOKEN")?,
            ca_file: self.ca_file.clone(),
            on_notice: NoticeHook::new(live_screen::notice),
            ..ClientOptions::default()
        })
    }
}

/// A token is never an argument, since other users can read those.
pub(crate) fn token(file: Option<&Path>, variable: &'static str) -> anyhow::Result<Option<AccessToken>> {
    Ok(match (file, std::env::var_os(variable)) {
        (Some(file), _) => Some(AccessToken::from_file(file)?),
        (None, Some(text)) => Some(text.to_string_lossy().parse::<AccessToken>().context(variable)?),
        (None, None) => None,
    })
}
