//! A table's name in a local store, and the fold that stands behind it for now.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use keyfold_log::{Batch, Fence, Log, LogStore, Position, Settings};
use keyfold_table::{
    Condition, ErrorKind, LiveTable, ReplaceOptions, ReplaceSummary, Result, Revision, Row, Rows, Scan,
    Snapshot, Subscription, TableOptions, WatchOptions,
};
use keyfold_view::{Groups, LiveGroups, Query, lint_query, lint_scan, lint_watch};
use parking_lot::Mutex;

use crate::local::with_real_names;
use crate::{Store, TableBackend, TableInfo};

pub(crate) enum Origin {
    Log,
    Fenced(Arc<LocalTable>, Arc<dyn Fence>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum IfMissing {
    Fail,
    Create,
}

pub(crate) struct LocalTable {
    name: String,
    logs: Arc<dyn LogStore>,
    options: TableOptions,
    origin: Origin,
    open: ArcSwapOption<Open>,
    opening: Mutex<()>,
}

struct Open {
    table: LiveTable,
    groups: Arc<LiveGroups>,
}

impl LocalTable {
    pub(crate) fn new(name: &str, logs: Arc<dyn LogStore>, options: TableOptions, origin: Origin) -> Self {
        Self {
            name: name.into(),
            logs,
            options,
            origin,
            open: ArcSwapOption::empty(),
            opening: Mutex::new(()),
        }
    }

    /// The fold, if it is open and running.
    pub(crate) fn opened(&self) -> Option<LiveTable> {
        self.open.load().as_ref().map(|open| open.table.clone()).filter(|table| !table.has_stopped())
    }

    /// Lets go of the fold if its log is gone, which also ends its subscriptions.
    pub(crate) fn notice_drop(&self) {
        // One that learns of a drop stops. No other may be let go: a server's connections would read on from it,
        // while their writes went to its successor.
        let _ = self.opened().map(|table| table.catch_up());
        let _opening = self.opening.lock();
        if self.opened().is_none() {
            self.open.store(None);
        }
    }

    /// A fold that has stopped is opened again, since its name may stand for a new table by now.
    fn open(&self, if_missing: IfMissing) -> Result<Arc<Open>> {
        let running = || self.open.load_full().filter(|open| !open.table.has_stopped());
        if let Some(open) = running() {
            return Ok(open);
        }
        let _opening = self.opening.lock();
        if let Some(open) = running() {
            return Ok(open);
        }
        self.open.store(None);
        let open = Arc::new(match &self.origin {
            Origin::Log => {
                let table = LiveTable::open(&*self.logs, self.log(if_missing)?, &self.options)?;
                Open { table, groups: Arc::default() }
            }
            Origin::Fenced(plain, fence) => {
                let plain = plain.open(if_missing)?;
                Open { table: plain.table.fenced(&**fence)?, groups: Arc::clone(&plain.groups) }
            }
        });
        self.open.store(Some(Arc::clone(&open)));
        Ok(open)
    }

    fn log(&self, if_missing: IfMissing) -> Result<Arc<dyn Log>> {
        let log = match if_missing {
            IfMissing::Fail => self.logs.open(&self.name),
            IfMissing::Create => self.logs.open_or_create(&self.name, &Settings::default()),
        };
        log.map_err(|error| with_real_names(error, &*self.logs))
    }

    /// Runs `action`, and again on whatever has the name now if the table turns out to have been dropped.
    fn with<T>(&self, if_missing: IfMissing, mut action: impl FnMut(&Open) -> Result<T>) -> Result<T> {
        match self.open(if_missing).and_then(|open| action(&open)) {
            Err(error) if error.kind() == ErrorKind::Dropped => {
                self.notice_drop();
                action(&*self.open(if_missing)?)
            }
            outcome => outcome,
        }
    }

    #[inline]
    fn read<T>(&self, mut reader: impl FnMut(&Snapshot) -> Result<T>) -> Result<T> {
        // The usual case touches no shared counter, so that readers on many cores do not slow each other.
        if let Some(open) = &*self.open.load() {
            match open.table.read(&mut reader) {
                Err(_) if open.table.has_stopped() => {}
                outcome => return outcome,
            }
        }
        self.with(IfMissing::Fail, |open| open.table.read(&mut reader))
    }
}

impl TableBackend for LocalTable {
    fn info(&self) -> Result<TableInfo> {
        self.with(IfMissing::Fail, |Open { table, .. }| {
            table.read(|snapshot| {
                Ok(TableInfo {
                    rows: snapshot.count(&Scan::all())?,
                    bytes: table.log().size()?,
                    position: snapshot.token(),
                    keyless_records: snapshot.keyless_records(),
                    settings: table.log().settings(),
                })
            })
        })
    }

    fn get(&self, key: &[u8]) -> Result<Option<Row>> {
        self.read(|snapshot| Ok(snapshot.get(key)?.map(Row::from)))
    }

    fn get_many(&self, keys: &[&[u8]]) -> Result<Vec<Option<Row>>> {
        self.read(|snapshot| Ok(snapshot.get_many(keys)?.into_iter().map(|row| row.map(Row::from)).collect()))
    }

    fn scan(&self, scan: &Scan) -> Result<Rows> {
        self.read(|snapshot| lint_scan(snapshot, scan).map(|()| snapshot.scan(scan)))
    }

    fn count(&self, scan: &Scan) -> Result<u64> {
        self.read(|snapshot| lint_scan(snapshot, scan).and_then(|()| snapshot.count(scan)))
    }

    fn history(&self, key: &[u8]) -> Result<Vec<Revision>> {
        self.with(IfMissing::Fail, |open| open.table.history(key))
    }

    fn write(&self, batch: &Batch, conditions: &[Condition]) -> Result<Position> {
        self.with(IfMissing::Create, |open| open.table.write(batch, conditions))
    }

    fn replace(&self, sorted_rows: Rows, options: ReplaceOptions) -> Result<ReplaceSummary> {
        let if_missing = if options.dry_run { IfMissing::Fail } else { IfMissing::Create };
        match self.with(if_missing, |open| open.table.catch_up().map(|()| open.table.clone())) {
            // A dry run creates nothing, and a table that is not there differs as an empty one does.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Store::in_memory().open_or_create(&self.name)?.replace(sorted_rows, options)
            }
            table => table?.replace(sorted_rows, options),
        }
    }

    fn watch(&self, options: &WatchOptions) -> Result<Subscription> {
        self.read(|snapshot| lint_watch(snapshot, options))?;
        self.with(IfMissing::Fail, |open| open.table.watch(options))
    }

    fn group(&self, query: &Query) -> Result<Groups> {
        self.read(|snapshot| keyfold_view::group(snapshot, query))
    }

    fn watch_groups(&self, query: &Query) -> Result<Subscription> {
        self.read(|snapshot| lint_query(snapshot, query))?;
        self.with(IfMissing::Fail, |open| open.groups.watch(&open.table, query))
    }

    fn catch_up(&self) -> Result<()> {
        self.with(IfMissing::Fail, |open| open.table.catch_up())
    }

    fn wait_for(&self, position: &Position, timeout: Duration) -> Result<()> {
        self.with(IfMissing::Fail, |open| open.table.wait_for(position, timeout))
    }

    fn expire(&self) -> Result<u64> {
        self.with(IfMissing::Fail, |open| open.table.expire())
    }

    fn compact(&self) -> Result<()> {
        self.with(IfMissing::Fail, |open| open.table.compact())
    }

    fn verify(&self) -> Result<()> {
        LiveTable::verify(&*self.logs, self.log(IfMissing::Fail)?, &self.options)
    }

    fn live(&self) -> Result<LiveTable> {
        Ok(self.open(IfMissing::Fail)?.table.clone())
    }
}
