//! Binds an open table to its entry in the catalogue.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use arc_swap::ArcSwap;
use keyfold_log::{Batch, Log, LogStore};
use keyfold_rows::DeclaredFields;
use keyfold_table::{
    Error, Expiry, IndexDefinition, LiveTable, MAX_INDEXES, Result, Rules, TableControl, TableOptions,
};
use parking_lot::Mutex;

use super::Catalogue;
use super::entry::Entry;
use super::replica::Listener;
use crate::Schema;

/// What stands behind the log of a materialized view.
pub(crate) trait DerivedRows: Any + Send + Sync {
    /// Returns once its log has all that was committed to its sources before this call.
    fn catch_up(&self) -> Result<()>;

    /// Has it follow its sources from now on.
    fn follow(&self);

    /// Its columns, and a number that changes when they may have.
    fn fields(&self) -> (u64, Arc<DeclaredFields>);

    /// The store that its log is in.
    fn log_store(&self) -> Result<Arc<dyn LogStore>>;

    /// Whether it has been dropped, or has failed while it was followed.
    fn has_ended(&self) -> bool;
}

pub(crate) struct TableRules {
    catalogue: Arc<Catalogue>,
    name: String,
    log: Arc<dyn Log>,
    log_id: u128,
    view: Option<Arc<dyn DerivedRows>>,
    /// What applies until the entry says otherwise.
    created_with: Expiry,
    entry: ArcSwap<Entry>,
    /// How often its columns have changed.
    generation: AtomicU64,
    /// The indexes that this process keeps by its own options.
    own_indexes: Vec<IndexDefinition>,
    /// Its rows are a mapper's, and not those that the columns describe.
    is_mapped: bool,
    /// The table, and the indexes that it was last given. It is held while an entry is handed over, so that those
    /// arrive in order.
    control: Mutex<Option<(TableControl, Vec<IndexDefinition>)>>,
}

impl TableRules {
    /// Opens `log` as a table that obeys the catalogue. If it is that of a `view`, each catch-up advances that first.
    pub(crate) fn open(
        catalogue: &Arc<Catalogue>,
        log: Arc<dyn Log>,
        view: Option<Arc<dyn DerivedRows>>,
        options: &TableOptions,
    ) -> Result<LiveTable> {
        let rules = Arc::new(Self {
            catalogue: Arc::clone(catalogue),
            name: log.name().into(),
            log: Arc::clone(&log),
            log_id: log.id()?,
            view,
            created_with: Expiry::after(log.settings().ttl),
            entry: ArcSwap::default(),
            generation: 0.into(),
            own_indexes: options.indexes.clone(),
            is_mapped: options.mapper.is_some(),
            control: Mutex::new(None),
        });
        catalogue.add_listener(&rules.name, Arc::<Self>::downgrade(&rules));
        rules.refresh_to_read(Instant::now())?;
        let entry = rules.entry.load_full();
        let options =
            TableOptions { indexes: rules.indexes(&entry, &rules.declared(&entry)), ..options.clone() };
        let logs =
            rules.view.as_ref().map_or_else(|| Ok(Arc::clone(&catalogue.logs)), |view| view.log_store())?;
        let table = LiveTable::open(&*logs, log, &options)?;
        *rules.control.lock() = Some((table.obey(rules.clone()), options.indexes));
        rules.hand_over();
        Ok(table)
    }

    fn hand_over(&self) {
        if let Some((control, given)) = &mut *self.control.lock() {
            let entry = self.entry.load();
            // Such an entry may hold a longer `ttl` than any that is known.
            if entry.check_readable(&self.name).is_err() {
                return;
            }
            control.set_expiry(entry.expiry.unwrap_or(self.created_with));
            let declared = self.declared(&entry);
            let indexes = self.indexes(&entry, &declared);
            control.set_declared(declared);
            if indexes != *given {
                control.set_indexes(indexes.clone());
                *given = indexes;
            }
        }
    }

    fn declared(&self, entry: &Entry) -> DeclaredFields {
        if let Some(view) = &self.view {
            return (*view.fields().1).clone();
        }
        entry.definition.schema.as_ref().filter(|_| !self.is_mapped).map(Schema::fields).unwrap_or_default()
    }

    fn indexes(&self, entry: &Entry, declared: &DeclaredFields) -> Vec<IndexDefinition> {
        let listed = &entry.definition.indexes;
        let own = self.own_indexes.iter().filter(|own| listed.iter().all(|index| index.name() != own.name()));
        listed.iter().chain(own).take(MAX_INDEXES).map(|index| index.bind(declared)).collect()
    }
}

impl Listener for TableRules {
    fn log_id(&self) -> u128 {
        self.log_id
    }

    fn take_up(&self, entry: Entry) {
        if entry.definition.schema != self.entry.load().definition.schema {
            self.generation.fetch_add(1, Ordering::AcqRel);
        }
        self.entry.store(entry.into());
        self.hand_over();
    }
}

impl Rules for TableRules {
    fn refresh_to_read(&self, asked: Instant) -> Result<()> {
        self.catalogue.refresh_for_reader(&self.name, asked)?;
        if let Some(view) = &self.view {
            view.catch_up()?;
            let (generation, _) = view.fields();
            if self.generation.load(Ordering::Acquire) != generation {
                self.hand_over();
                self.generation.store(generation, Ordering::Release);
            }
        }
        self.entry.load().check_readable(&self.name)
    }

    fn refresh_to_write(&self, asked: Instant) -> Result<()> {
        self.catalogue.refresh_for_write(&self.name, asked)?;
        self.entry.load().check_writable(&self.name).or_else(|refusal| {
            // Fails if the table has been dropped, and then a later one of its name may be written.
            self.log.size()?;
            Err(refusal)
        })
    }

    fn follow(&self) {
        self.catalogue.follow();
        self.view.iter().for_each(|view| view.follow());
    }

    fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    fn check(&self, batch: &Batch) -> Result<()> {
        let Some(schema) = &self.entry.load().definition.schema else { return Ok(()) };
        schema
            .check_batch(batch)
            .map_err(|cause| Error::invalid(format!("cannot write to the table {:?}: {cause}", self.name)))
    }
}
