//! keyfold over a network: the protocol, a server of a store, and a client that is one.
//!
//! ```
//! use keyfold_net::{Client, ClientOptions, Server, ServerOptions};
//! use keyfold_rows::Filter;
//! use keyfold_store::Store;
//!
//! let options = ServerOptions { listen: "127.0.0.1:0".parse()?, writable: true, ..Default::default() };
//! let server = Server::start(Store::in_memory(), options)?;
//!
//! let flags = Client::connect_blocking(&server.url(), &ClientOptions::default())?.table("flags")?;
//! flags.put("web/dark-mode", "off").wait()?;
//! let cache = flags.cache(Filter::all().prefix("web/")?).wait()?;
//!
//! let written = flags.put("web/dark-mode", "on").wait()?;
//! cache.reaching(&written).wait()?;
//! assert_eq!(cache.get("web/dark-mode").unwrap(), "on");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Async code uses [`Client::connect`] and `.await` in place of `.wait()`.
//!
//! This crate must not know which log stands behind a store, nor about the command line.

mod access;
mod client;
mod http;
mod notice;
mod peer;
mod postgres;
mod protocol;
mod server;
mod socket;
mod tls;
mod token;

pub use client::{
    CacheSnapshot, Client, ClientOptions, Freshness, QueryCache, RemoteQueryRows, RemoteRows, RemoteSession,
    RemoteSnapshot, RemoteTable, Reply,
};
pub use notice::NoticeHook;
pub use protocol::DEFAULT_PORT;
#[cfg(feature = "fuzzing")]
pub use protocol::round_trips::check_frames;
pub use server::{Limits, Server, ServerOptions, Stats};
pub use tls::TlsIdentity;
pub use token::AccessToken;
