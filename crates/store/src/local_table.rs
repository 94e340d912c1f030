//! A table's name in a local store, and the fold that stands behind it for now.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use keyfold_log::{Batch, Fence, Log, LogStore, Position, Settings};
use keyfold_table::{
    Condition, ErrorKind, LiveTable, ReplaceOptions, ReplaceSummary, Result, Revision, Row, Rows, Scan,
    Snapshot, Subscription, TableOptions, WatchOptions, check_first_replacement,
};
use keyfold_view::{Groups, LiveGroups, Query, lint_query, lint_scan, lint_watch};
use parking_lot::Mutex;

use crate::local::with_real_names;
use crate::{TableBackend, TableInfo};

pub(crate) enum Origin {
    Log,
    Fenced(Arc<LocalTable>, Arc<dyn Fence>),
}

#[derive(Clone, Copy)]
enum IfMissing<'a> {
    Fail,
    /// Creates the table for a write with these conditions, unless an empty table would refuse it.
    Create(&'a [Condition]),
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

    fn open(&self, if_missing: IfMissing) -> Result<Arc<Open>> {
        let opened = match (self.fold(None), if_missing) {
            (Err(error), IfMissing::Create(conditions)) if error.kind() == ErrorKind::NotFound => {
                self.check_first_write(conditions)?;
                match self.create_log(&Settings::default()) {
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => self.fold(None),
                    created => self.fold(Some(created?)),
                }
            }
            (opened, _) => opened,
        };
        opened.map_err(|error| with_real_names(error, &*self.logs))
    }

    /// The fold of `log`, or else of the log that has the name. One that has stopped is opened again, since its
    /// name may stand for a new table by now.
    fn fold(&self, log: Option<Arc<dyn Log>>) -> Result<Arc<Open>> {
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
                let log = log.map_or_else(|| self.logs.open(&self.name), Ok)?;
                Open { table: LiveTable::open(&*self.logs, log, &self.options)?, groups: Arc::default() }
            }
            Origin::Fenced(plain, fence) => {
                let plain = plain.fold(log)?;
                Open { table: plain.table.fenced(&**fence)?, groups: Arc::clone(&plain.groups) }
            }
        });
        self.open.store(Some(Arc::clone(&open)));
        Ok(open)
    }

    /// A table that a refused write left behind would keep `create` from giving it settings.
    fn check_first_write(&self, conditions: &[Condition]) -> Result<()> {
        if let Some(mapper) = &self.options.mapper {
            return Err(mapper.refusal(&self.name));
        }
        let takes_conditions =
            self.logs.abilities().conditional_appends || matches!(self.origin, Origin::Fenced(..));
        if !conditions.is_empty() && !takes_conditions {
            return Err(keyfold_log::Error::NeedsFence.into());
        }
        conditions.iter().try_for_each(|condition| condition.check(None))
    }

    pub(crate) fn create_log(&self, settings: &Settings) -> Result<Arc<dyn Log>> {
        Ok(match &self.origin {
            Origin::Log => self.logs.create(&self.name, settings)?,
            Origin::Fenced(_, fence) => fence.create(&self.name, settings)?,
        })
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
        self.with(IfMissing::Create(conditions), |open| open.table.write(batch, conditions))
    }

    fn replace(&self, sorted_rows: Rows, options: ReplaceOptions) -> Result<ReplaceSummary> {
        let caught_up = |open: &Open| open.table.catch_up().map(|()| open.table.clone());
        match self.with(IfMissing::Fail, caught_up) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                match check_first_replacement(sorted_rows, options)? {
                    (summary, _) if options.dry_run => Ok(summary),
                    (_, rows) => self.with(IfMissing::Create(&[]), caught_up)?.replace(rows, options),
                }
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
        let log = self.logs.open(&self.name).map_err(|error| with_real_names(error.into(), &*self.logs))?;
        LiveTable::verify(&*self.logs, log, &self.options)
    }

    fn live(&self) -> Result<LiveTable> {
        Ok(self.open(IfMissing::Fail)?.table.clone())
    }
}
