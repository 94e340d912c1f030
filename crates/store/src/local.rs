//! A store whose log is open in this process.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use keyfold_coord::COORDINATION_LOG;
use keyfold_dataflow::LiveQueries;
use keyfold_log::{CATALOGUE_LOG, Fence, Log, LogStore};
use keyfold_runtime::{Budget, CancelToken};
use keyfold_table::{Error, ErrorKind, Reads, Result, Snapshot, TableOptions, TableSet};
use keyfold_wire::Reader;
use parking_lot::Mutex;

use crate::Positions;
use crate::catalogue::{Catalogue, DerivedRows};
use crate::codec::take_table_names;
use crate::commit_queue;
use crate::field_types::FieldTypes;
use crate::local_set::LocalSet;
use crate::local_table::{LocalTable, Origin, unfenced};
use crate::names::table_names;
use crate::submission::{Content, Submission};

/// Sets of tables that nobody is using are forgotten once there are this many.
const MOST_SETS: usize = 256;

type Tables = Mutex<HashMap<String, Arc<LocalTable>>>;

/// A [`StartView`](crate::local_table::StartView) that is also given a store for the view to keep.
type StartViewIn = fn(LocalStore, &str) -> Result<Option<(Arc<dyn DerivedRows>, Arc<dyn Log>)>>;

/// The tables of any [`LogStore`], each folded once however many handles there are. Clones share them.
#[derive(Clone)]
pub struct LocalStore {
    logs: Arc<dyn LogStore>,
    catalogue: Arc<Catalogue>,
    options: TableOptions,
    live_queries: Arc<LiveQueries>,
    field_types: Arc<FieldTypes>,
    /// The store whose folds this one shares, and the fence that its writes pass.
    fence: Option<(Arc<LocalStore>, Arc<dyn Fence>)>,
    start_view: StartViewIn,
    tables: Arc<Tables>,
    /// In the store of a view: the tables of the one that opened it, which it shares for as long as that lives.
    parent: Weak<Tables>,
    sets: Arc<Mutex<HashMap<Vec<String>, Arc<LocalSet>>>>,
}

impl LocalStore {
    pub(crate) fn with_views(
        logs: Arc<dyn LogStore>,
        options: TableOptions,
        start_view: StartViewIn,
    ) -> Self {
        Self {
            catalogue: Catalogue::new(Arc::clone(&logs)),
            live_queries: LiveQueries::new(&options.budget),
            field_types: Arc::default(),
            logs,
            options,
            fence: None,
            start_view,
            parent: Weak::new(),
            tables: Arc::default(),
            sets: Arc::default(),
        }
    }

    /// The same store with no table open, so that those opened through it close when it is dropped.
    pub fn with_own_tables(&self) -> Self {
        Self { tables: Arc::default(), sets: Arc::default(), parent: Weak::new(), ..self.clone() }
    }

    /// Lets go of the tables that it has, but for those that are `kept`.
    pub(crate) fn retain_tables(&self, kept: impl Fn(&str) -> bool) {
        let (_sets, _tables): (_, Vec<_>) = (
            std::mem::take(&mut *self.sets.lock()),
            self.tables.lock().extract_if(|name, _| !kept(name)).collect(),
        );
    }

    /// The logs beneath.
    pub fn logs(&self) -> &Arc<dyn LogStore> {
        &self.logs
    }

    /// The memory that its tables share.
    pub fn budget(&self) -> &Budget {
        &self.options.budget
    }

    pub(crate) fn catalogue(&self) -> &Catalogue {
        &self.catalogue
    }

    pub(crate) fn live_queries(&self) -> &Arc<LiveQueries> {
        &self.live_queries
    }

    pub(crate) fn field_types(&self) -> &FieldTypes {
        &self.field_types
    }

    /// The store without its fence, which reads need not pass.
    pub(crate) fn unfenced(&self) -> &Self {
        self.fence.as_ref().map_or(self, |(plain, _)| plain)
    }

    /// Whether its rows are a mapper's, and not those that declared columns describe.
    pub(crate) fn is_mapped(&self) -> bool {
        self.options.mapper.is_some()
    }

    /// Whether it folds only some partitions of each table.
    pub(crate) fn is_partial(&self) -> bool {
        self.options.partitions.is_some()
    }

    /// Whether it reads materialized views as they are stored. Otherwise its tables have other rows than theirs.
    pub(crate) fn stores_views(&self) -> bool {
        !self.is_mapped() && !self.is_partial()
    }

    /// Whether a long write holds up the renewal of its role's lease, as on Kafka, where one producer sends both.
    pub(crate) fn writes_delay_lease(&self) -> bool {
        self.fence.is_some() && !self.logs.abilities().conditional_appends
    }

    /// Whether its writes may have conditions. On Kafka, only those of a role's leader may.
    pub(crate) fn takes_conditions(&self) -> bool {
        self.fence.is_some() || self.logs.abilities().conditional_appends
    }

    /// Fails in the store of a role's leader, since no fence covers `change`.
    pub(crate) fn refuse_fence(&self, change: &str) -> Result<()> {
        self.fence.iter().try_for_each(|_| Err(unfenced(change)))
    }

    /// The same tables, written through `fence`. Each catches up at its first use.
    pub fn fenced(&self, fence: Arc<dyn Fence>) -> Self {
        Self {
            fence: Some((Arc::new(self.clone()), fence)),
            tables: Arc::default(),
            sets: Arc::default(),
            ..self.clone()
        }
    }

    /// Catches up every table that is open.
    pub fn catch_up(&self) -> Result<()> {
        let tables: Vec<_> = self.tables.lock().values().filter_map(|table| table.opened()).collect();
        tables.iter().try_for_each(|table| match table.catch_up() {
            Err(error) if error.kind() == ErrorKind::Dropped => Ok(()),
            outcome => outcome,
        })
    }

    /// Takes away every table's `ttl`, and lists those that had one. Call it on a store that was salvaged from a damaged
    /// catalogue, before anything else uses that. A lost change may have lengthened a `ttl`, and a sweep by the earlier
    /// one would delete rows.
    pub fn suspend_ttls(&self) -> Result<Vec<(String, std::time::Duration)>> {
        let mut suspended = Vec::new();
        for name in table_names(&*self.logs)? {
            let ttl = self.catalogue.suspend_ttl(&*self.logs.open(&name)?)?;
            suspended.extend(ttl.map(|ttl| (name, ttl)));
        }
        Ok(suspended)
    }

    /// The names under which the catalogue has anything. Any other table has no columns or indexes. It opens no table.
    pub fn defined_names(&self) -> Result<Vec<String>> {
        self.catalogue.names(std::time::Instant::now())
    }

    /// The table called `name`, which need not exist.
    pub fn table(&self, name: &str) -> Result<Arc<LocalTable>> {
        keyfold_log::check_name(name)?;
        if name == COORDINATION_LOG {
            return Err(Error::invalid(format!("{name:?} holds the store's roles, and is not a table")));
        }
        if name == CATALOGUE_LOG {
            return Err(Error::invalid(format!("{name:?} holds the store's catalogue, and is not a table")));
        }
        let mut tables = self.tables.lock();
        if let Some(table) = tables.get(name) {
            return Ok(Arc::clone(table));
        }
        if let Some(parent) = self.parent.upgrade() {
            let table = Self { tables: parent, parent: Weak::new(), ..self.clone() }.table(name)?;
            return Ok(Arc::clone(tables.entry(name.into()).or_insert(table)));
        }
        let origin = match &self.fence {
            Some((plain, fence)) => Origin::Fenced(plain.table(name)?, Arc::clone(fence)),
            None => {
                // A view's handle may outlive this store, and must not keep alive the table that holds it.
                let (empty, parent) = (self.with_own_tables(), Arc::downgrade(&self.tables));
                Origin::Log(Box::new(move |name| {
                    (empty.start_view)(Self { parent: parent.clone(), ..empty.with_own_tables() }, name)
                }))
            }
        };
        // Names that were asked for and led nowhere must not pile up.
        if tables.len() == tables.capacity() {
            tables.retain(|_, table| Arc::strong_count(table) > 1 || table.opened().is_some());
        }
        let table = LocalTable::new(
            name,
            Arc::clone(&self.logs),
            Arc::clone(&self.catalogue),
            self.options.clone(),
            origin,
        );
        tables.insert(name.into(), Arc::clone(&table));
        Ok(table)
    }

    /// A snapshot of each of `tables` that exists, all at one state, in which what was read of them must hold.
    pub fn snapshots(&self, tables: &BTreeMap<String, Reads>) -> Result<BTreeMap<String, Snapshot>> {
        self.set(tables.keys().cloned().collect())?.snapshots(tables)
    }

    /// Those of `names` that exist, caught up, and at one state where the store has such a thing.
    pub(crate) fn latest_snapshots(&self, names: &BTreeSet<String>) -> Result<BTreeMap<String, Snapshot>> {
        if self.takes_conditions() && !names.is_empty() {
            return self.snapshots(&names.iter().map(|name| (name.clone(), Reads::default())).collect());
        }
        // Topics share no instant, so each is only caught up.
        let mut found = BTreeMap::new();
        for name in names {
            let table = self.table(name)?;
            let snapshot = || TableSet::of(table.live_if_any()?).snapshots();
            let rows = match snapshot() {
                Err(error) if error.kind() == ErrorKind::Dropped => {
                    table.notice_drop();
                    snapshot()
                }
                rows => rows,
            };
            found.extend(rows?.pop().map(|rows| (name.clone(), rows)));
        }
        Ok(found)
    }

    /// Queues the [encoded](crate::Request::encode) arguments of a [commit](crate::Request::Commit), and never blocks. Commits on the same
    /// tables keep their order. `report` is called once it is durable and can be read back, or has failed.
    /// `on_wait` is given the name of a table that has long held it up, and what that table waits for.
    pub fn submit(
        &self,
        arguments: Vec<u8>,
        caller: CancelToken,
        on_wait: impl Fn(&str, &str) + Send + Sync + 'static,
        report: impl FnOnce(Result<Positions>) + Send + 'static,
    ) {
        let names = take_table_names(&mut Reader::new(&arguments)).map_err(Error::from);
        match names.and_then(|names| self.set(names.into_iter().map(String::from).collect())) {
            Ok(set) => {
                let (content, report) = (Content::Encoded(arguments), Box::new(report));
                commit_queue::submit(set, Submission::new(content, caller, Some(Arc::new(on_wait)), report));
            }
            Err(error) => report(Err(error)),
        }
    }

    /// `names` must rise.
    pub(crate) fn set(&self, names: Vec<String>) -> Result<Arc<LocalSet>> {
        let fence = self.fence.as_ref().map(|(_, fence)| Arc::clone(fence));
        if !self.takes_conditions() {
            let message = "on Kafka, a transaction or a snapshot of several tables needs a role: use the store of the \
                           role's leader";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let mut sets = self.sets.lock();
        if let Some(set) = sets.get(&names) {
            return Ok(Arc::clone(set));
        }
        if sets.len() >= MOST_SETS {
            sets.retain(|_, set| Arc::strong_count(set) > 1);
        }
        let tables = names.iter().map(|name| self.table(name)).collect::<Result<_>>()?;
        Ok(Arc::clone(sets.entry(names).or_insert(Arc::new(LocalSet::new(
            tables,
            Arc::clone(&self.logs),
            fence,
        )))))
    }
}

impl std::fmt::Debug for LocalStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LocalStore").finish_non_exhaustive()
    }
}
