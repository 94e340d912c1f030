//! Reads and writes a store through a server.

mod address;
mod backend;
mod cache;
mod driver;
mod exchange;
mod inflow;
mod reply;
mod stream;
mod table;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use keyfold_coord::RoleInfo;
use keyfold_log::{Settings, check_name};
use keyfold_store::Store;
use keyfold_table::Result;
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::{self, Handle, RuntimeFlavor};
use tokio::sync::oneshot;

use address::{Servers, unavailable};
pub use cache::{CacheSnapshot, Freshness, QueryCache};
use driver::Driver;
use exchange::Exchange;
pub use reply::Reply;
use reply::{Home, block_on};
pub use stream::RemoteRows;
pub use table::RemoteTable;

use crate::protocol::{Call, Request};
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
    /// Hears of lost and regained connections.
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

/// One connection, to any of several servers over the same log, for any number of requests and subscriptions.
///
/// It reconnects by itself. Clones share it, and it closes when they and all that they gave are dropped.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    exchange: Arc<Mutex<Exchange>>,
    runtime: Handle,
    home: Home,
    /// Dropping it stops the driver.
    _running: oneshot::Sender<()>,
}

impl Client {
    /// Connects to `tcp://HOST:PORT` or `tls://HOST:PORT`, or to the first that answers of
    /// `tcp://HOST:PORT,HOST:PORT,…`.
    ///
    /// On a single-threaded tokio runtime the connection runs on that runtime, whose thread must then await
    /// replies rather than block for them. Anywhere else it has a thread of its own.
    pub async fn connect(address: &str, options: &ClientOptions) -> Result<Self> {
        match Handle::try_current() {
            Ok(runtime) if runtime.runtime_flavor() == RuntimeFlavor::CurrentThread => {
                let (client, driver) = Self::start(address, options.clone()).await?;
                runtime.spawn(driver);
                Ok(client)
            }
            // As a task, the connection could be queued on the very worker that blocks for one of its answers.
            _ => Self::start_on_thread(address, options)?.await.map_err(unavailable)?,
        }
    }

    /// Like [`connect`](Self::connect), but it blocks, and the connection always has a thread of its own. Its
    /// replies may be waited for on any thread, or awaited on any runtime.
    pub fn connect_blocking(address: &str, options: &ClientOptions) -> Result<Self> {
        block_on(Self::start_on_thread(address, options)?).map_err(unavailable)?
    }

    fn start_on_thread(address: &str, options: &ClientOptions) -> Result<oneshot::Receiver<Result<Self>>> {
        let (address, options) = (address.to_owned(), options.clone());
        let (report, connected) = oneshot::channel();
        std::thread::Builder::new().name("keyfold-client".into()).spawn(move || {
            match runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => runtime.block_on(async {
                    match Self::start(&address, options).await {
                        Ok((client, driver)) => {
                            drop(report.send(Ok(client)));
                            driver.await;
                        }
                        Err(error) => drop(report.send(Err(error))),
                    }
                }),
                Err(cause) => drop(report.send(Err(cause.into()))),
            }
        })?;
        Ok(connected)
    }

    async fn start(
        address: &str,
        options: ClientOptions,
    ) -> Result<(Self, impl Future<Output = ()> + use<>)> {
        let mut servers = Servers::new(address, &options)?;
        let admitted = servers.connect().await?;
        let exchange = Arc::new(Mutex::new(Exchange::new(admitted.welcome)));
        let driver = Driver { exchange: Arc::clone(&exchange), servers, options };
        let (running, stopped) = oneshot::channel();
        let driver = async move {
            // Caches need the runtime even after the driver has given up, to learn why.
            let running = async {
                driver.run(admitted).await;
                std::future::pending().await
            };
            tokio::select! {
                biased;
                () = running => {}
                _ = stopped => {}
            }
        };
        let shared = Shared { exchange, runtime: Handle::current(), home: Home::here(), _running: running };
        Ok((Self(Arc::new(shared)), driver))
    }

    #[inline]
    fn exchange(&self) -> MutexGuard<'_, Exchange> {
        self.0.exchange.lock()
    }

    /// The same connection behind the blocking interface of a local store.
    pub fn store(&self) -> Store {
        Store::new(backend::Blocking(self.clone()))
    }

    /// The table called `name`. It need not exist yet: the first write creates it.
    pub fn table(&self, name: &str) -> Result<RemoteTable> {
        check_name(name)?;
        Ok(RemoteTable { client: self.clone(), name: name.into() })
    }

    /// Makes an empty table.
    pub fn create(&self, name: &str, settings: &Settings) -> Reply<()> {
        Reply::to(self, &Request::Table(name, Call::Create(settings.clone().into())))
    }

    /// Deletes a table and all its rows.
    pub fn drop_table(&self, name: &str) -> Reply<()> {
        Reply::to(self, &Request::Table(name, Call::Drop))
    }

    /// The names of the tables, in order.
    pub fn table_names(&self) -> Reply<Vec<String>> {
        Reply::to(self, &Request::Tables)
    }

    /// Each role's leader and roster.
    pub fn roles(&self) -> Reply<Vec<RoleInfo>> {
        Reply::to(self, &Request::Roles)
    }

    /// Whether it has a connection now.
    pub fn is_connected(&self) -> bool {
        self.exchange().is_connected()
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").field("is_connected", &self.is_connected()).finish()
    }
}
