//! A real Kafka broker for tests and benchmarks. It needs Java 17 and Maven, and knows nothing of keyfold.
//!
//! ```no_run
//! let mut broker = keyfold_broker::Broker::start(&Default::default())?;
//! println!("kafka://{}", broker.address());
//! broker.kill()?;
//! broker.restart()?;
//! # anyhow::Ok(())
//! ```

#[cfg(feature = "clients")]
mod clients;
mod jars;
mod process;
mod proxy;

#[cfg(feature = "clients")]
pub use clients::{Peer, Stored, unique_name};
pub use jars::{java, resolve_jars};
pub use process::{Broker, Setup, free_port};
pub use proxy::{Proxy, Request};
#[cfg(feature = "clients")]
pub use rdkafka::producer::BaseRecord;

/// The port of the broker that `cargo xtask kafka` starts.
pub const PORT: u16 = 19092;
/// The environment variable that points tests at another broker.
pub const ADDRESS_VARIABLE: &str = "KEYFOLD_TEST_BROKER";

/// The `HOST:PORT` of the broker that tests share.
pub fn shared_address() -> String {
    std::env::var(ADDRESS_VARIABLE).unwrap_or_else(|_| format!("127.0.0.1:{PORT}"))
}
