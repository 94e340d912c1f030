//! The catalogue: a log of its own that holds what has been declared of each table.
//!
//! An entry names its table's log by id, so it never applies to a later table of that name. A store reads the
//! catalogue once for all its tables, and hands each change to those that are open.

mod alter;
mod codec;
mod contents;
mod entry;
mod lookups;
mod replica;
mod rules;
mod view;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use keyfold_log::{Batch, CATALOGUE_LOG, Log, LogStore, Settings, Step};
use keyfold_runtime::{CancelToken, Next, Pool, Queue, Task, Turns, Wait, check_cancelled};
use keyfold_table::{Error, ErrorKind, Expiry, Result};
use parking_lot::{Mutex, MutexGuard};

pub(crate) use self::alter::{Alterer, check_ttl};
use self::entry::Entry;
pub(crate) use self::lookups::ChangeAlarm;
use self::replica::{Listener, Replica};
pub(crate) use self::rules::{DerivedRows, TableRules};
pub(crate) use self::view::{View, put_binding, take_binding};

/// Where asking costs a round trip, a writer trusts what it has read for this long.
const LEASE: Duration = Duration::from_millis(500);
/// How long a reader that can do without the catalogue waits for it.
const READER_PATIENCE: Duration = Duration::from_secs(2);
/// A log that does not exist wakes nobody, so a store that follows its tables looks for it this often.
const ABSENT_POLL: Duration = Duration::from_secs(1);
/// The same after a failure, and for a wake-up that was lost.
const SLOW_POLL: Duration = Duration::from_secs(30);
/// Compaction must leave a race's records alone until the writers have read who won.
const HISTORY: Duration = Duration::from_secs(3600);
/// An entry must fit a Kafka record.
const MAX_ENTRY_LEN: usize = 512 << 10;

pub(crate) struct Catalogue {
    logs: Arc<dyn LogStore>,
    /// Whether a change can shut out a table's writers. If not, writers go by a lease. There is no `ttl` then either,
    /// so a reader gets the same rows without the catalogue.
    can_lock_tables: bool,
    state: Mutex<State>,
    turns: Turns,
    /// Tables that have been opened, for the next holder of `state` to add. So opening one need not wait for that.
    newcomers: Mutex<Vec<(String, Weak<dyn Listener>)>>,
    /// When a reader went on without it, if it has not been read since.
    given_up_at: Mutex<Option<Instant>>,
    /// When a writer first found it out of reach, likewise.
    unreachable_since: Mutex<Option<Instant>>,
    signal: Arc<Signal>,
    wake_ups: Receiver<()>,
}

#[derive(Default)]
struct State {
    replica: Replica,
    /// When the last catch-up that succeeded began.
    current_at: Option<Instant>,
}

/// Wakes a caller who waits for the log, and the task that follows it.
struct Signal {
    caller: Sender<()>,
    task: Task,
    is_following: AtomicBool,
}

impl Signal {
    fn wake_task(&self) {
        if self.is_following.load(Ordering::Acquire) {
            self.task.wake();
        }
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        let _ = self.caller.try_send(());
        self.wake_task();
    }
}

impl Catalogue {
    /// This reads nothing yet.
    pub(crate) fn new(logs: Arc<dyn LogStore>) -> Arc<Self> {
        let (caller, wake_ups) = crossbeam_channel::bounded(1);
        Arc::new_cyclic(|this: &Weak<Self>| {
            let task = Task::new(&Queue::new(Pool::steps()), this.clone());
            Self {
                can_lock_tables: logs.abilities().conditional_appends,
                logs,
                state: Mutex::default(),
                turns: Turns::default(),
                newcomers: Mutex::default(),
                given_up_at: Mutex::default(),
                unreachable_since: Mutex::default(),
                signal: Arc::new(Signal { caller, task, is_following: false.into() }),
                wake_ups,
            }
        })
    }

    /// Takes up changes unasked from now on.
    fn follow(&self) {
        if !self.signal.is_following.swap(true, Ordering::AcqRel) {
            self.signal.task.wake();
        }
    }

    fn lock(&self) -> Result<MutexGuard<'_, State>> {
        let describe = || "the catalogue".into();
        Ok(match self.can_lock_tables {
            // Every call on every table comes through here, and the holder only reads what is at hand.
            true => self.turns.lock(&self.state, describe)?,
            // The holder may wait for a broker, while other calls could do without the catalogue.
            false => keyfold_runtime::lock(&self.state, describe)?,
        })
    }

    fn waker(&self) -> Waker {
        Arc::clone(&self.signal).into()
    }

    /// Gives `listener` its entry by the next refresh that succeeds, and at each change.
    fn add_listener(&self, name: &str, listener: Weak<dyn Listener>) {
        let mut newcomers = self.newcomers.lock();
        newcomers.retain(|(_, listener)| listener.strong_count() > 0);
        newcomers.push((name.into(), listener));
    }

    fn take_in_newcomers(&self, state: &mut State) {
        let newcomers = std::mem::take(&mut *self.newcomers.lock());
        for (name, listener) in newcomers {
            state.replica.cover(&name);
            listener.upgrade().into_iter().for_each(|listener| state.replica.add_listener(&name, listener));
        }
    }

    /// The catalogue, with every change to the table `name` that had returned `age` before this call.
    fn as_of(&self, name: &str, age: Duration) -> Result<MutexGuard<'_, State>> {
        let asked = Instant::now();
        let mut state = self.lock()?;
        self.take_in_newcomers(&mut state);
        state.replica.cover(name);
        if state.replica.is_loading() || state.current_at.is_none_or(|current_at| current_at + age <= asked) {
            let began = Instant::now();
            state.current_at = None;
            self.catch_up(&mut state.replica).map_err(unreadable)?;
            state.current_at = Some(began);
            *self.given_up_at.lock() = None;
            *self.unreachable_since.lock() = None;
        }
        Ok(state)
    }

    fn catch_up(&self, replica: &mut Replica) -> keyfold_log::Result<()> {
        let was_open = replica.log().is_some();
        if !replica.ask_to_catch_up(&*self.logs)? {
            return Ok(());
        }
        if !was_open {
            self.signal.wake_task();
        }
        let mut wait = None;
        while replica.read_on()? != Step::CaughtUp {
            if replica.watch(|| self.waker())? {
                let wait = wait.get_or_insert_with(|| Wait::new(|| "the catalogue's log".into()));
                let _ = self.wake_ups.recv_timeout(wait.slice()?);
            }
        }
        Ok(())
    }

    fn for_writer(&self, name: &str, asked: Instant) -> Result<MutexGuard<'_, State>> {
        self.as_of(name, if self.can_lock_tables { asked.elapsed() } else { LEASE })
    }

    /// The same for a write, which rides out an outage here for as long as it would in its own log.
    fn refresh_for_write(&self, name: &str, asked: Instant) -> Result<()> {
        let mut wait = None;
        loop {
            match self.for_writer(name, asked).map(drop) {
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    if self.unreachable_since.lock().get_or_insert(asked).elapsed()
                        >= self.logs.write_patience()
                    {
                        return Err(error);
                    }
                    let wait = wait
                        .get_or_insert_with(|| Wait::new(|| "the catalogue, which is out of reach".into()));
                    std::thread::sleep(wait.slice()?);
                }
                outcome => return outcome,
            }
        }
    }

    /// A reader that can do without the catalogue goes on with as much as is known, if it cannot be read.
    fn refresh_for_reader(&self, name: &str, asked: Instant) -> Result<()> {
        if self.can_lock_tables {
            return self.as_of(name, asked.elapsed()).map(drop);
        }
        if !self.is_given_up() {
            if with_patience(|| self.as_of(name, LEASE)).is_ok() {
                return Ok(());
            }
            check_cancelled()?;
            *self.given_up_at.lock() = Some(Instant::now());
        }
        self.state.try_lock().into_iter().for_each(|mut state| self.take_in_newcomers(&mut state));
        Ok(())
    }

    fn is_given_up(&self) -> bool {
        self.given_up_at.lock().is_some_and(|time| time.elapsed() < SLOW_POLL)
    }

    /// The entry that a writer of `log` would obey. If a reader has just waited in vain, this does not wait long.
    pub(crate) fn entry(&self, log: &dyn Log) -> Result<Entry> {
        self.entry_of(log.name(), log.id()?)
    }

    /// The same for the table or materialized view `name`, whose id is `log_id`.
    pub(crate) fn entry_of(&self, name: &str, log_id: u128) -> Result<Entry> {
        let read = || Ok(self.for_writer(name, Instant::now())?.replica.contents.entry(name, Some(log_id)));
        if self.is_given_up() { with_patience(read) } else { read() }
    }

    /// The same as of a moment ago, for a caller who goes through many tables.
    pub(crate) fn recent_entry(&self, log: &dyn Log) -> Result<Entry> {
        let log_id = log.id()?;
        Ok(self.as_of(log.name(), LEASE)?.replica.contents.entry(log.name(), Some(log_id)))
    }

    /// Fails if a table called `name` could not be written once it was made.
    pub(crate) fn check_new_table(&self, name: &str) -> Result<()> {
        let contents = &self.for_writer(name, Instant::now())?.replica.contents;
        if contents.view(name).is_some() {
            return Err(Error::invalid(format!(
                "{name:?} is a view, so it cannot be written or be a table's name"
            )));
        }
        contents.entry(name, None).check_writable(name)
    }

    /// Fails if a table called `name` would take the place of a declared table or a view in SQL, where a name without
    /// quotes matches in any letter case.
    pub(crate) fn check_hides_none(&self, name: &str) -> Result<()> {
        let asked = Instant::now();
        let namesakes = self.for_writer(name, asked)?.replica.contents.namesakes(name);
        let is_declared =
            |log: Arc<dyn Log>| self.entry(&*log).is_ok_and(|it| it.definition.schema.is_some());
        for other in namesakes {
            if self.has_view(&other, asked)? || self.logs.open(&other).is_ok_and(is_declared) {
                return Err(Error::invalid(format!(
                    "there is no table {name:?}, and a write makes none beside {other:?}: use that letter case"
                )));
            }
        }
        Ok(())
    }

    /// Makes its log, unless that is there. Other processes then hear of changes at once.
    pub(crate) fn create_log(&self) -> Result<()> {
        let settings = Settings { partitions: Some(1), keep_history: Some(HISTORY), ..Settings::default() };
        Ok(self.logs.open_or_create(CATALOGUE_LOG, &settings).map(drop)?)
    }

    /// Takes away the `ttl` of `table`, at once, and says what it was. Only rows that expired under an earlier one stay
    /// expired.
    pub(crate) fn suspend_ttl(&self, table: &dyn Log) -> Result<Option<Duration>> {
        let mut suspended = None;
        self.change(table, |entry| {
            let old = entry.expiry.unwrap_or(Expiry::after(table.settings().ttl));
            suspended = old.ttl;
            if suspended.is_some() {
                entry.expiry = Some(Expiry { ttl: None, ..old });
            }
            Ok(())
        })?;
        Ok(suspended)
    }

    /// Stores what `edit` makes of the entry of `table`. If another change gets in first, `edit` is called again.
    fn change(&self, table: &dyn Log, mut edit: impl FnMut(&mut Entry) -> Result<()>) -> Result<()> {
        let (name, log_id) = (table.name(), table.id()?);
        loop {
            check_cancelled()?;
            let state = self.as_of(name, Duration::ZERO)?;
            let (old, log) = (state.replica.contents.entry(name, Some(log_id)), state.replica.log());
            let (key, mut batch) = state.replica.contents.propose(name, log_id);
            drop(state);
            // Fails if the table has been dropped. If not, others of its name that were read just now have been.
            table.size()?;
            let Some(value) = edited(name, &old, &mut edit)? else { return Ok(()) };
            match log {
                None => self.create_log()?,
                Some(log) if self.propose(name, &*log, &key, batch.put(&key, value))? => return Ok(()),
                Some(_) => {}
            }
        }
    }

    /// Appends `batch`, and says whether its record `key` came before every rival.
    fn propose(&self, name: &str, log: &dyn Log, key: &[u8], batch: &Batch) -> Result<bool> {
        self.lock()?.replica.contents.proposals.insert(key.into(), false);
        let outcome = append(log, batch).and_then(|()| {
            self.as_of(name, Duration::ZERO).map(drop).map_err(|cause| {
                Error::new(
                    ErrorKind::UnknownOutcome,
                    format!("the change may or may not have been made: {cause}"),
                )
            })
        });
        let counts = self.state.lock().replica.contents.proposals.remove(key);
        outcome.map(|()| counts == Some(true))
    }

    /// Runs `remove`, which drops the table `name`, and then deletes its entry.
    pub(crate) fn drop_table(&self, name: &str, remove: impl FnOnce() -> Result<()>) -> Result<()> {
        let state = self.as_of(name, Duration::ZERO)?;
        let (sweep, log) = (state.replica.contents.sweep_for_drop(name)?, state.replica.log());
        drop(state);
        remove()?;
        // An entry that stays applies to no table, and goes when the name next has one.
        let _ = log.zip(sweep).map(|(log, sweep)| append(&*log, &sweep));
        Ok(())
    }

    fn follow_log(&self, replica: &mut Replica) -> keyfold_log::Result<Duration> {
        if !replica.open(&*self.logs)? {
            return Ok(ABSENT_POLL);
        }
        replica.watch(|| self.waker())?;
        while replica.read_on()? != Step::Idle {}
        Ok(SLOW_POLL)
    }
}

impl keyfold_runtime::Step for Catalogue {
    fn step(&self) -> Next {
        let pause = match self.state.try_lock() {
            None => Duration::from_millis(2),
            Some(mut state) => {
                self.take_in_newcomers(&mut state);
                match CancelToken::new().timeout(READER_PATIENCE).run(|| self.follow_log(&mut state.replica))
                {
                    Ok(pause) => pause,
                    Err(keyfold_log::Error::Denied(_)) => SLOW_POLL,
                    Err(_) => ABSENT_POLL,
                }
            }
        };
        Next::At(Instant::now() + pause)
    }
}

/// The bytes of what `edit` makes of the entry of the table `name`, or `None` if it changes nothing.
fn edited(name: &str, old: &Entry, edit: impl FnOnce(&mut Entry) -> Result<()>) -> Result<Option<Vec<u8>>> {
    old.check_writable(name)?;
    let mut new = old.clone();
    edit(&mut new)?;
    let value = (new != *old).then(|| new.encode());
    if value.as_ref().is_some_and(|value| value.len() > MAX_ENTRY_LEN) {
        let message = format!("a table's definition takes at most {MAX_ENTRY_LEN} bytes");
        return Err(Error::new(ErrorKind::Limit, message));
    }
    Ok(value)
}

fn with_patience<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    CancelToken::child_with_timeout(READER_PATIENCE).run(read)
}

fn append(log: &dyn Log, batch: &Batch) -> Result<()> {
    let mut placed = Batch::new();
    batch.iter().for_each(|write| _ = placed.push(keyfold_log::Write { partition: Some(0), ..write }));
    Ok(log.writer()?.append(&placed).map(drop)?)
}

fn unreadable(cause: keyfold_log::Error) -> Error {
    // Kafka hides whether a topic exists from those who may not describe it, so a refusal cannot pass for absence.
    let advice = match cause {
        keyfold_log::Error::Denied(_) => format!(
            ". Grant Read, Describe and DescribeConfigs on the topic {CATALOGUE_LOG}, even if it does not exist"
        ),
        _ => String::new(),
    };
    let cause = Error::from(cause);
    let kind = match cause.kind() {
        ErrorKind::Cancelled | ErrorKind::TimedOut => return cause,
        // Callers would take these to be about their table.
        ErrorKind::Dropped | ErrorKind::NotFound | ErrorKind::Invalid => ErrorKind::Io,
        kind => kind,
    };
    Error::new(
        kind,
        format!("cannot read the catalogue, which says what each table must obey: {cause}{advice}"),
    )
}
