//! A store whose log is open in this process.

use std::collections::HashMap;
use std::sync::Arc;

use keyfold_coord::{COORDINATION_LOG, RoleInfo};
use keyfold_log::{Fence, LogStore, Settings};
use keyfold_table::{Error, ErrorKind, Result, TableOptions};
use parking_lot::Mutex;

use crate::local_table::{LocalTable, Origin};
use crate::{StoreBackend, TableBackend};

/// The tables of any [`LogStore`], each folded once however many handles there are. Clones share them.
#[derive(Clone)]
pub struct LocalStore {
    logs: Arc<dyn LogStore>,
    options: TableOptions,
    /// The store whose folds this one shares, and the fence that its writes pass.
    fence: Option<(Arc<LocalStore>, Arc<dyn Fence>)>,
    tables: Arc<Mutex<HashMap<String, Arc<LocalTable>>>>,
}

impl LocalStore {
    /// The tables of `logs`. Each is opened with `options` at its first use, and stays open.
    pub fn new(logs: Arc<dyn LogStore>, options: TableOptions) -> Self {
        Self { logs, options, fence: None, tables: Arc::default() }
    }

    /// The logs beneath.
    pub fn logs(&self) -> &Arc<dyn LogStore> {
        &self.logs
    }

    /// The same tables, written through `fence`. Each catches up at its first use.
    pub fn fenced(&self, fence: Arc<dyn Fence>) -> Self {
        Self { fence: Some((Arc::new(self.clone()), fence)), tables: Arc::default(), ..self.clone() }
    }

    /// Catches up every table that is open.
    pub fn catch_up(&self) -> Result<()> {
        let tables: Vec<_> = self.tables.lock().values().filter_map(|table| table.opened()).collect();
        tables.iter().try_for_each(|table| match table.catch_up() {
            Err(error) if error.kind() == ErrorKind::Dropped => Ok(()),
            outcome => outcome,
        })
    }

    fn local_table(&self, name: &str) -> Result<Arc<LocalTable>> {
        if name == COORDINATION_LOG {
            return Err(Error::invalid(format!("{name:?} holds the store's roles, and is not a table")));
        }
        let mut tables = self.tables.lock();
        if let Some(table) = tables.get(name) {
            return Ok(Arc::clone(table));
        }
        let origin = match &self.fence {
            Some((plain, fence)) => Origin::Fenced(plain.local_table(name)?, Arc::clone(fence)),
            None => Origin::Log,
        };
        // Names that were asked for and led nowhere must not pile up.
        if tables.len() == tables.capacity() {
            tables.retain(|_, table| Arc::strong_count(table) > 1 || table.opened().is_some());
        }
        let table = Arc::new(LocalTable::new(name, Arc::clone(&self.logs), self.options.clone(), origin));
        tables.insert(name.into(), Arc::clone(&table));
        Ok(table)
    }
}

impl StoreBackend for LocalStore {
    fn table_names(&self) -> Result<Vec<String>> {
        table_names(&*self.logs)
    }

    fn create(&self, name: &str, settings: &Settings) -> Result<()> {
        if settings.ttl.is_some() && !self.logs.abilities().conditional_appends {
            let message = "a ttl needs conditional writes, which this store lacks: without them, a row that \
                           had just been written again could be removed";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let table = self.local_table(name)?;
        table.create_log(settings)?;
        // A table of that name may have been dropped by another process, and its fold not know yet.
        table.notice_drop();
        Ok(())
    }

    fn drop_table(&self, name: &str) -> Result<()> {
        let table = self.local_table(name)?;
        if self.fence.is_some() {
            return Err(Error::new(ErrorKind::Unsupported, "no fence covers a drop: use the store itself"));
        }
        self.logs.remove(name).map_err(|error| with_real_names(error.into(), &*self.logs))?;
        table.notice_drop();
        Ok(())
    }

    fn table(&self, name: &str) -> Result<Arc<dyn TableBackend>> {
        Ok(self.local_table(name)?)
    }

    fn roles(&self) -> Result<Vec<RoleInfo>> {
        Ok(keyfold_coord::describe_all(&*self.logs)?)
    }

    fn local(&self) -> Option<&LocalStore> {
        Some(self)
    }
}

fn table_names(logs: &dyn LogStore) -> Result<Vec<String>> {
    Ok(logs.list()?.into_iter().filter(|name| name != COORDINATION_LOG).collect())
}

/// Adds the tables that there are to an error about one that there is not.
pub(crate) fn with_real_names(error: Error, logs: &dyn LogStore) -> Error {
    const MOST_LISTED: usize = 40;
    let Some(Ok(names)) = (error.kind() == ErrorKind::NotFound).then(|| table_names(logs)) else {
        return error;
    };
    let hint = match names.split_at(names.len().min(MOST_LISTED)) {
        ([], _) => "the store has no tables yet".to_owned(),
        (listed, []) => format!("the tables are: {}", listed.join(", ")),
        (listed, rest) => format!("the tables are: {} and {} more", listed.join(", "), rest.len()),
    };
    Error::new(ErrorKind::NotFound, format!("{error}; {hint}"))
}
