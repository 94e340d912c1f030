//! Reads and writes a store through a server.

mod address;
mod backend;
mod cache;
mod driver;
mod exchange;
mod inflow;
mod kept;
mod link;
mod options;
mod reply;
mod sender;
mod snapshot;
mod sql;
mod stream;
mod table;
mod transactions;

use std::sync::Arc;

use keyfold_coord::RoleInfo;
use keyfold_log::Settings;
use keyfold_store::{Request, Schema, Store};
use keyfold_table::Result;
use parking_lot::Mutex;
use tokio::runtime::{self, Handle, RuntimeFlavor};
use tokio::sync::oneshot;

use address::{Servers, unavailable};
pub use cache::{CacheSnapshot, Freshness, QueryCache};
use driver::Driver;
use exchange::Exchange;
use link::{Home, Link};
pub use options::ClientOptions;
pub use reply::Reply;
use reply::block_on;
pub use snapshot::RemoteSnapshot;
pub use sql::{RemoteQueryRows, RemoteSession};
pub use stream::RemoteRows;
pub use table::RemoteTable;

/// One connection, to any of several servers over the same log, for any number of requests and subscriptions.
///
/// It reconnects by itself. Clones share it, and it closes when they and all that they gave are dropped.
#[derive(Clone)]
pub struct Client(Arc<Link>);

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
        let link = Link { exchange, runtime: Handle::current(), home: Home::here(), _running: running };
        Ok((Self(Arc::new(link)), driver))
    }

    /// The same connection behind the blocking interface of a local store.
    pub fn store(&self) -> Store {
        Store::new(backend::RemoteStore(Arc::clone(&self.0)))
    }

    /// The table called `name`. It need not exist yet: the first write creates it.
    pub fn table(&self, name: &str) -> Result<RemoteTable> {
        RemoteTable::new(&self.0, name)
    }

    /// Makes an empty table.
    pub fn create(&self, name: &str, settings: &Settings) -> Reply<()> {
        Reply::to(&self.0, name, &Request::Create(settings.clone()))
    }

    /// The same, with declared columns.
    pub fn create_declared(&self, name: &str, settings: &Settings, schema: &Schema) -> Reply<()> {
        Reply::to(&self.0, name, &Request::CreateDeclared(settings.clone(), schema.clone()))
    }

    /// Deletes a table and all its rows.
    pub fn drop_table(&self, name: &str) -> Reply<()> {
        Reply::to(&self.0, name, &Request::Drop)
    }

    /// The names of the tables, in order.
    pub fn table_names(&self) -> Reply<Vec<String>> {
        Reply::to(&self.0, "", &Request::Tables)
    }

    /// Each role's leader and roster.
    pub fn roles(&self) -> Reply<Vec<RoleInfo>> {
        Reply::to(&self.0, "", &Request::Roles)
    }

    /// Whether it has a connection now.
    pub fn is_connected(&self) -> bool {
        self.0.exchange().is_connected()
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").field("is_connected", &self.is_connected()).finish()
    }
}
