//! The handle on a store.

use std::any::Any;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use keyfold_coord::RoleInfo;
use keyfold_log::{MemoryStore, Settings, check_name};
use keyfold_table::{Error, ErrorKind, Reads, Result, TableOptions};

use crate::{
    Commit, LocalStore, Positions, Request, Schema, StoreBackend, StoreSnapshot, Table, check_names,
};

/// A set of tables and roles: a directory, a Kafka cluster, a server, or memory. Clones share all.
#[derive(Clone)]
pub struct Store {
    backend: Arc<dyn StoreBackend>,
}

impl Store {
    /// The store that `backend` implements.
    pub fn new(backend: impl StoreBackend + 'static) -> Self {
        Self { backend: Arc::new(backend) }
    }

    /// A new, empty store that lives in this process's memory alone.
    pub fn in_memory() -> Self {
        Self::new(LocalStore::new(Arc::new(MemoryStore::new()), TableOptions::default()))
    }

    /// The table called `name`. It need not exist yet: the first write creates it, and until then reads
    /// fail with [`ErrorKind::NotFound`].
    pub fn table(&self, name: &str) -> Result<Table> {
        check_name(name)?;
        Ok(Table::new(name, self.backend.bind(name)?))
    }

    /// Makes an empty table, or fails with [`ErrorKind::AlreadyExists`].
    pub fn create(&self, name: &str, settings: &Settings) -> Result<Table> {
        let table = self.table(name)?;
        table.call::<()>(Request::Create(settings.clone()))?;
        Ok(table)
    }

    /// The same, with declared columns that every write must fit.
    pub fn create_declared(&self, name: &str, settings: &Settings, schema: &Schema) -> Result<Table> {
        let table = self.table(name)?;
        table.call::<()>(Request::CreateDeclared(settings.clone(), schema.clone()))?;
        Ok(table)
    }

    /// The table called `name`, made with default settings if there is none, so that it can be read at once.
    pub fn open_or_create(&self, name: &str) -> Result<Table> {
        match self.create(name, &Settings::default()) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => self.table(name),
            created => created,
        }
    }

    /// Deletes a table and all its rows. Its subscriptions end with [`ErrorKind::Dropped`]. It is refused while a view
    /// reads the table.
    pub fn drop_table(&self, name: &str) -> Result<()> {
        self.table(name)?.call(Request::Drop)
    }

    /// `tables` as they all are now, with all that anyone had committed before this call.
    pub fn snapshot(&self, tables: &[&str]) -> Result<StoreSnapshot> {
        self.snapshot_if(tables.iter().map(|&name| (name.into(), Reads::default())).collect())
    }

    pub(crate) fn snapshot_if(&self, tables: BTreeMap<String, Reads>) -> Result<StoreSnapshot> {
        check_names(tables.keys())?;
        let names = tables.keys().cloned().collect();
        Ok(StoreSnapshot::new(names, self.backend.snapshot(tables)?))
    }

    /// Stores all the writes of `commit` if all its conditions hold, or else fails with
    /// [`ErrorKind::ConditionFailed`]. It gives a position for each table that it wrote.
    pub fn commit(&self, commit: &Commit) -> Result<Positions> {
        commit.check_limits()?;
        self.backend.call(Request::Commit(Cow::Borrowed(commit)))?.try_into()
    }

    /// The names of its tables, in order.
    pub fn table_names(&self) -> Result<Vec<String>> {
        self.backend.call(Request::Tables)?.try_into()
    }

    /// Each role's leader and roster.
    pub fn roles(&self) -> Result<Vec<RoleInfo>> {
        self.backend.call(Request::Roles)?.try_into()
    }

    pub(crate) fn backend(&self) -> &dyn StoreBackend {
        &*self.backend
    }

    /// The store's own log and open tables. Behind a server there are none, so `purpose` is refused by name.
    pub fn local(&self, purpose: &str) -> Result<&LocalStore> {
        (&*self.backend as &dyn Any).downcast_ref().ok_or_else(|| {
            let message = format!("{purpose} does not work through a server: open the server's store itself");
            Error::new(ErrorKind::Unsupported, message)
        })
    }
}

impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}
