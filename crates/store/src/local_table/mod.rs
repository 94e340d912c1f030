//! A table's name in a local store, and the fold that stands behind it for now.

mod definition;
mod indexes;
mod view;

use std::sync::{Arc, Weak};
use std::time::Instant;

use arc_swap::ArcSwapOption;
use keyfold_log::{Batch, Fence, Log, LogStore, Position, Settings};
use keyfold_rows::Cast;
use keyfold_runtime::CancelToken;
use keyfold_table::{
    Condition, Error, ErrorKind, LiveTable, Purpose, ReplaceOptions, ReplaceSummary, Result, Row, Rows, Scan,
    Snapshot, TableOptions, WatchOptions, check_first_replacement,
};
use keyfold_view::{LiveGroups, lint_query, lint_watch};
use parking_lot::Mutex;

use crate::backend::misdirected;
use crate::catalogue::{Catalogue, DerivedRows, TableRules, check_ttl};
use crate::group_commit::{self, Destination, GroupCommit, Outcomes, Writes};
use crate::names::with_real_names;
use crate::waiting_room::WaitingRoom;
use crate::{Definition, Replacement, Request, Response, TableBackend, TableInfo, views};

/// The most that one request may ask for, within the store's budget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    /// The bytes of changes that wait for a subscriber.
    pub queue_bytes: Option<usize>,
    /// The memory of a GROUP BY, past which it spills.
    pub group_bytes: Option<u64>,
}

/// Starts the materialized view of a name, if there is one, and gives its log.
pub(crate) type StartView =
    Box<dyn Fn(&str) -> Result<Option<(Arc<dyn DerivedRows>, Arc<dyn Log>)>> + Send + Sync>;

pub(crate) enum Origin {
    Log(StartView),
    Fenced(Arc<LocalTable>, Arc<dyn Fence>),
}

#[derive(Clone, Copy)]
enum IfMissing<'a> {
    Fail,
    /// Creates the table for a write with these conditions, unless an empty table would refuse it.
    Create(&'a [Condition]),
}

/// A table of a [`LocalStore`](crate::LocalStore), for code that carries requests to it, as a server does.
pub struct LocalTable {
    this: Weak<Self>,
    name: String,
    logs: Arc<dyn LogStore>,
    catalogue: Arc<Catalogue>,
    options: TableOptions,
    origin: Origin,
    open: ArcSwapOption<Open>,
    /// In place of that, if the name is a materialized view's. No write goes there.
    view: ArcSwapOption<Open>,
    opening_view: Mutex<()>,
    /// Held while opening. It has the last failure to reach the log, and when that ended.
    opening: Mutex<Option<(Instant, Error)>>,
    group_commit: GroupCommit,
    pub(crate) waiting_room: WaitingRoom,
}

struct Open {
    table: LiveTable,
    groups: Arc<LiveGroups>,
    view: Option<Arc<dyn DerivedRows>>,
}

impl Open {
    fn is_running(&self) -> bool {
        !self.table.has_stopped() && !self.view.as_ref().is_some_and(|view| view.has_ended())
    }

    /// Has a view take in all that was committed before this call.
    fn refresh_view(&self) -> Result<()> {
        if self.view.is_some() { twice_if_unavailable(|| self.table.catch_up()) } else { Ok(()) }
    }
}

/// A view that finds its log damaged reports an outage, and replaces the log when it is next advanced.
fn twice_if_unavailable<T>(attempt: impl Fn() -> Result<T>) -> Result<T> {
    attempt().or_else(|error| if error.kind() == ErrorKind::Unavailable { attempt() } else { Err(error) })
}

impl LocalTable {
    pub(crate) fn new(
        name: &str,
        logs: Arc<dyn LogStore>,
        catalogue: Arc<Catalogue>,
        options: TableOptions,
        origin: Origin,
    ) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            name: name.into(),
            logs,
            catalogue,
            options,
            origin,
            open: ArcSwapOption::empty(),
            view: ArcSwapOption::empty(),
            opening_view: Mutex::new(()),
            opening: Mutex::new(None),
            group_commit: GroupCommit::new(),
            waiting_room: WaitingRoom::default(),
        })
    }

    /// Its fold, which is opened if need be.
    pub fn live(&self) -> Result<LiveTable> {
        Ok(self.open(IfMissing::Fail)?.table.clone())
    }

    /// The same, or `None` if there is no such table. A view is none.
    pub(crate) fn live_if_any(&self) -> Result<Option<LiveTable>> {
        match self.fold(None) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            open => Ok(Some(open?.table.clone())),
        }
    }

    /// Makes the table as a first write does, unless it exists.
    pub(crate) fn make(&self) -> Result<()> {
        self.open(IfMissing::Create(&[])).map(drop)
    }

    /// Commits `writes` together with any others that wait, and never blocks. Another thread calls `report` once they
    /// are durable, which may be before they are [in a snapshot](Self::has_answered_writes).
    pub fn submit(
        self: Arc<Self>,
        writes: Writes,
        caller: CancelToken,
        report: impl FnOnce(Outcomes) + Send + 'static,
    ) {
        group_commit::submit(self, writes, caller, report);
    }

    /// Whether `snapshot` has every write that [`submit`](Self::submit) has reported. That of a view may always lack some.
    #[inline]
    pub fn has_answered_writes(&self, snapshot: &Snapshot) -> bool {
        self.group_commit.is_in(snapshot) && self.view.load().is_none()
    }

    /// Whether a group commit is under way.
    pub fn is_committing(&self) -> bool {
        self.group_commit.is_busy()
    }

    /// The fold, if it is open and running.
    pub fn opened(&self) -> Option<LiveTable> {
        self.opened_table().or_else(|| Some(self.running_view()?.table.clone()))
    }

    fn opened_table(&self) -> Option<LiveTable> {
        self.open.load().as_ref().map(|open| open.table.clone()).filter(|table| !table.has_stopped())
    }

    /// Whether it has a fold, running or stopped.
    pub fn has_fold(&self) -> bool {
        self.open.load().is_some() || self.view.load().is_some()
    }

    /// Why its fold has stopped, if it has one that has. The next request opens the table again.
    pub fn stopped_by(&self) -> Option<Error> {
        self.open.load().as_ref().filter(|open| open.table.has_stopped())?.table.snapshot().err()
    }

    /// Lets go of the fold if its log is gone, which also ends its subscriptions.
    pub(crate) fn notice_drop(&self) {
        // One that learns of a drop stops. No other may be let go: a server's connections would read on from it,
        // while their writes went to its successor.
        let _ = keyfold_runtime::uncancelled(|| self.opened_table().map(|table| table.catch_up()));
        // Whoever is opening it has let go already.
        if let Some(_opening) = self.opening.try_lock()
            && self.opened().is_none()
        {
            self.open.store(None);
            self.view.store(None);
        }
    }

    fn open(&self, if_missing: IfMissing) -> Result<Arc<Open>> {
        if let Some(view) = self.running_view().filter(|_| matches!(if_missing, IfMissing::Fail)) {
            return Ok(view);
        }
        let opened = match (self.fold(None), if_missing) {
            (Err(error), IfMissing::Fail) if error.kind() == ErrorKind::NotFound => {
                return self.open_view()?.ok_or_else(|| self.explain_absence(error));
            }
            (Err(error), IfMissing::Create(conditions)) if error.kind() == ErrorKind::NotFound => {
                self.check_first_write(conditions)?;
                match self.create_log(&Settings::default()) {
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => self.fold(None),
                    created => self.fold(Some(created?)),
                }
            }
            (opened, _) => opened,
        };
        opened.map_err(|error| self.explain_absence(error))
    }

    /// If `error` is that there is no such table, says what there is.
    fn explain_absence(&self, error: Error) -> Error {
        let name = &self.name;
        if error.kind() == ErrorKind::NotFound && self.catalogue.has_view(name, Instant::now()) == Ok(true) {
            let verbs = if self.is_materialized() { "drop it" } else { "read it or drop it" };
            let message = format!("{name:?} is a view, not a table: {verbs} with SQL, as `keyfold sql` does");
            return Error::new(ErrorKind::NotFound, message);
        }
        with_real_names(error, &*self.logs, || {
            let all = views::all(&self.catalogue, Instant::now()).unwrap_or_default();
            all.into_iter().filter_map(|(name, view)| view.stored_id.map(|_| name)).collect()
        })
    }

    /// The fold of `log`, or else of the log that has the name. One that has stopped is opened again, since its
    /// name may stand for a new table by now.
    fn fold(&self, log: Option<Arc<dyn Log>>) -> Result<Arc<Open>> {
        let running = || self.open.load_full().filter(|open| !open.table.has_stopped());
        if let Some(open) = running() {
            return Ok(open);
        }
        let asked = Instant::now();
        let mut last_outage =
            keyfold_runtime::lock(&self.opening, || format!("the table {:?} to open", self.name))?;
        if let Some(open) = running() {
            return Ok(open);
        }
        // Those who waited for an attempt share its failure, and do not each make their own in turn.
        if let Some((_, error)) = last_outage.as_ref().filter(|(ended, _)| *ended > asked) {
            return Err(error.clone());
        }
        self.open.store(None);
        let opened = self.open_fold(log).map(Arc::new);
        let outage = opened.as_ref().err().filter(|error| error.kind() == ErrorKind::Unavailable);
        *last_outage = outage.map(|error| (Instant::now(), error.clone()));
        self.open.store(opened.clone().ok());
        if opened.is_ok() {
            self.view.store(None);
        }
        opened
    }

    fn open_fold(&self, log: Option<Arc<dyn Log>>) -> Result<Open> {
        Ok(match &self.origin {
            Origin::Log(_) => {
                let log = log.map_or_else(|| self.logs.open(&self.name), Ok)?;
                let table = TableRules::open(&self.catalogue, log, None, &self.options)?;
                Open { table, groups: Arc::default(), view: None }
            }
            Origin::Fenced(plain, fence) => {
                let plain = plain.fold(log)?;
                Open { table: plain.table.fenced(&**fence)?, groups: Arc::clone(&plain.groups), view: None }
            }
        })
    }

    /// A table that a refused write left behind would keep `create` from giving it settings.
    pub(crate) fn check_first_write(&self, conditions: &[Condition]) -> Result<()> {
        if let Some(mapper) = &self.options.mapper {
            return Err(mapper.refusal(&self.name));
        }
        let takes_conditions =
            self.logs.abilities().conditional_appends || matches!(self.origin, Origin::Fenced(..));
        if !conditions.is_empty() && !takes_conditions {
            return Err(keyfold_log::Error::NeedsFence.into());
        }
        self.catalogue.check_hides_none(&self.name)?;
        conditions.iter().try_for_each(|condition| condition.check(None))
    }

    fn create_log(&self, settings: &Settings) -> Result<Arc<dyn Log>> {
        self.catalogue.check_new_table(&self.name)?;
        Ok(match &self.origin {
            Origin::Log(_) => self.logs.create(&self.name, settings)?,
            Origin::Fenced(_, fence) => fence.create(&self.name, settings)?,
        })
    }

    /// Runs `action`, and again on whatever has the name now if the table turns out to have been dropped.
    fn with<T>(&self, if_missing: IfMissing, mut action: impl FnMut(&Open) -> Result<T>) -> Result<T> {
        let mut attempt =
            || self.open(if_missing).and_then(|open| open.refresh_view().and_then(|()| action(&open)));
        match attempt() {
            Err(error) if error.kind() == ErrorKind::Dropped => {
                self.notice_drop();
                attempt()
            }
            outcome => outcome,
        }
    }

    /// Runs `reader` on the latest snapshot.
    #[inline]
    pub fn read<T>(&self, mut reader: impl FnMut(&Snapshot) -> Result<T>) -> Result<T> {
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

/// What each request does.
impl LocalTable {
    /// Answers `request`, and gives it no more than `bounds` allow. It blocks.
    pub fn call_within(&self, request: Request<'_>, bounds: Bounds) -> Result<Response> {
        use IfMissing::Fail;
        let queue_limit = |asked: usize| bounds.queue_bytes.map_or(asked, |most| asked.min(most));
        Ok(match request {
            Request::Get(key) => self.get(key)?,
            Request::GetMany(_)
            | Request::Scan(_)
            | Request::Count(_)
            | Request::Group(_)
            | Request::Bind(_) => self.read(|rows| request.answer_from(rows, bounds))?,
            Request::Write(conditions, batch) => {
                let shared = || self.this.upgrade().expect("it is in use");
                group_commit::write(self, shared, &batch, &conditions)?.into()
            }
            Request::Explain(scan, counts) => {
                let purpose = if counts { Purpose::Count } else { Purpose::Rows };
                lines(&self.read(|rows| Ok(rows.plan(&*rows.bind(&scan)?, purpose)?.to_string()))?).into()
            }
            Request::ExplainGroup(query) => lines(&self.read(|rows| query.explain_on(rows))?).into(),
            Request::Watch(options) => {
                let options = WatchOptions { queue_limit: queue_limit(options.queue_limit), ..options };
                self.read(|rows| lint_watch(rows, &options))?;
                self.with(Fail, |open| open.table.watch(&options))?.into()
            }
            Request::WatchGroups(query) => {
                self.read(|rows| lint_query(rows, &query))?;
                let limit = queue_limit(WatchOptions::default().queue_limit);
                self.with(Fail, |open| open.groups.watch_with_queue_limit(&open.table, &query, limit))?.into()
            }
            Request::History(key) => self.with(Fail, |open| open.table.history(key))?.into(),
            Request::Info => self.with(Fail, |open| info(&open.table))?.into(),
            Request::CatchUp => self.with(Fail, |open| open.table.catch_up())?.into(),
            Request::WaitFor(position, timeout) => {
                self.with(Fail, |open| open.table.wait_for(&position, timeout))?.into()
            }
            Request::Create(settings) => self.create(&settings).map(drop)?.into(),
            Request::Drop => self.drop_log()?.into(),
            Request::Replace(Replacement::Rows(rows), options) => self.replace(rows, options)?.into(),
            Request::Expire => self.with(Fail, |open| open.table.expire())?.into(),
            Request::Compact => self.with(Fail, |open| open.table.compact())?.into(),
            Request::Verify => self.verify()?.into(),
            Request::Definition => self.definition()?.into(),
            Request::Indexes => self.indexes()?.into(),
            Request::CreateIndex(index) => self.create_index(&index)?.into(),
            Request::DropIndex(name) => self.alter(|table| table.drop_index(&name))?.into(),
            Request::Alter(alteration) => self.apply(&alteration)?.into(),
            Request::CreateDeclared(settings, schema) => self.create_declared(&settings, schema)?.into(),
            Request::Replace(Replacement::Uploaded { .. }, _) => {
                return Err(Error::invalid("only the server that took an upload has its rows"));
            }
            Request::Tables
            | Request::Roles
            | Request::Snapshot(..)
            | Request::Commit(_)
            | Request::Sql(..)
            | Request::WatchSql(_) => {
                return Err(misdirected(&request));
            }
        })
    }

    #[inline]
    fn get(&self, key: &[u8]) -> Result<Response> {
        self.read(|rows| Ok(rows.get(key)?.map(Row::from).into()))
    }

    fn create(&self, settings: &Settings) -> Result<Arc<dyn Log>> {
        check_ttl(settings.ttl, self.logs.abilities())?;
        let log = self.create_log(settings)?;
        if settings.ttl.is_some() {
            // Other processes can then watch for a change to the ttl. Without it they look once a second.
            let _ = self.catalogue.create_log();
        }
        // A table of that name may have been dropped by another process, and its fold not know yet.
        self.notice_drop();
        Ok(log)
    }

    fn drop_log(&self) -> Result<()> {
        self.refuse_fence("a drop")?;
        let names = [self.name.to_string()];
        if let dependents @ [_, ..] = &views::dependents(&self.catalogue, Instant::now(), &names)?[..] {
            return Err(views::still_in_use(&names, dependents, "use SQL's DROP TABLE with CASCADE"));
        }
        let remove = || self.logs.remove(&self.name).map_err(|error| self.explain_absence(error.into()));
        self.catalogue.drop_table(&self.name, remove)?;
        self.notice_drop();
        Ok(())
    }

    fn refuse_fence(&self, change: &str) -> Result<()> {
        match self.origin {
            Origin::Log(_) => Ok(()),
            Origin::Fenced(..) => Err(unfenced(change)),
        }
    }

    fn open_log(&self) -> Result<Arc<dyn Log>> {
        self.logs.open(&self.name).map_err(|error| self.explain_absence(error.into()))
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

    fn verify(&self) -> Result<()> {
        if self.is_materialized() {
            return self.with(IfMissing::Fail, |open| Ok(open.table.log().verify()?));
        }
        LiveTable::verify(&*self.logs, self.open_log()?, &self.options)
    }
}

pub(crate) fn unfenced(change: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("no fence covers {change}: use the store itself"))
}

fn lines(text: &str) -> Vec<String> {
    text.lines().map(Cast::spell_out).collect()
}

fn info(table: &LiveTable) -> Result<TableInfo> {
    table.read(|snapshot| {
        Ok(TableInfo {
            rows: snapshot.count(&Scan::all())?,
            bytes: table.log().size()?,
            position: snapshot.token(),
            keyless_records: snapshot.keyless_records(),
            settings: Settings { ttl: table.expiry().ttl, ..table.log().settings() },
            definition: Ok(Definition::default()),
        })
    })
}

impl TableBackend for LocalTable {
    #[inline]
    fn call(&self, request: Request<'_>) -> Result<Response> {
        match request {
            // The general call has a large stack frame, which a get would feel.
            Request::Get(key) => self.get(key),
            _ => self.call_within(request, Bounds::default()),
        }
    }
}

impl Destination for LocalTable {
    fn name(&self) -> &str {
        &self.name
    }

    fn group_commit(&self) -> &GroupCommit {
        &self.group_commit
    }

    fn opened(&self) -> Option<LiveTable> {
        self.opened_table()
    }

    fn write_alone(&self, batch: &Batch, conditions: &[Condition]) -> Result<Position> {
        self.with(IfMissing::Create(conditions), |open| open.table.write(batch, conditions))
    }
}

impl std::fmt::Debug for LocalTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("LocalTable").field(&self.name).finish()
    }
}
