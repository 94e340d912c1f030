//! This process's copy of the catalogue, and the open tables that hear of its changes.

use std::sync::{Arc, Weak};
use std::task::Waker;

use foldhash::{HashMap, HashSet};
use keyfold_log::{CATALOGUE_LOG, Error, Follower, Log, LogStore, Result, Step};

use super::contents::{Contents, name_in};
use super::entry::Entry;

/// Asks for the records of all tables and views.
pub(super) const EVERY_NAME: &str = "";

/// An open table, or a live query.
pub(super) trait Listener: Send + Sync {
    fn log_id(&self) -> u128;

    /// It must not block.
    fn take_up(&self, entry: Entry);
}

#[derive(Default)]
pub(super) struct Replica {
    pub(super) contents: Contents,
    /// `None` while there is no catalogue, or it could not be read.
    source: Option<Source>,
    listeners: HashMap<Box<str>, Vec<Weak<dyn Listener>>>,
    /// The names whose listeners have yet to hear of a change.
    changed: HashSet<Box<str>>,
    /// From the start of a reading until its first catch-up, the contents are incomplete.
    is_loading: bool,
    scope: Scope,
}

/// Whose records are folded. Most commands use one table, and should not pay for the entries of thousands.
#[derive(Default)]
enum Scope {
    #[default]
    Undecided,
    One {
        name: Box<[u8]>,
        has_skipped: bool,
    },
    All,
}

struct Source {
    log: Arc<dyn Log>,
    follower: Box<dyn Follower>,
    is_watched: bool,
}

impl Replica {
    pub(super) fn log(&self) -> Option<Arc<dyn Log>> {
        self.source.as_ref().map(|source| Arc::clone(&source.log))
    }

    pub(super) fn is_loading(&self) -> bool {
        self.is_loading
    }

    /// Has the contents cover `wanted`, which may mean that they must be loaded again.
    pub(super) fn cover(&mut self, wanted: &str) {
        match &self.scope {
            Scope::Undecided if wanted == EVERY_NAME => self.scope = Scope::All,
            Scope::Undecided => {
                self.scope = Scope::One { name: wanted.as_bytes().into(), has_skipped: false }
            }
            Scope::One { name, has_skipped } if **name != *wanted.as_bytes() => {
                if *has_skipped {
                    self.source = None;
                    self.start_again();
                }
                self.scope = Scope::All;
            }
            _ => {}
        }
    }

    /// Gives `listener` its entry now, and at each change.
    pub(super) fn add_listener(&mut self, name: &str, listener: Arc<dyn Listener>) {
        if self.listeners.len() == self.listeners.capacity() {
            self.listeners
                .retain(|_, listeners| listeners.iter().any(|listener| listener.strong_count() > 0));
        }
        let listeners = self.listeners.entry(name.into()).or_default();
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Arc::downgrade(&listener));
        match self.is_loading {
            true => _ = self.changed.insert(name.into()),
            false => listener.take_up(self.contents.entry(name, Some(listener.log_id()))),
        }
    }

    /// Asks for a [`Step::CaughtUp`]. Returns false if there is no catalogue.
    pub(super) fn ask_to_catch_up(&mut self, logs: &dyn LogStore) -> Result<bool> {
        if let Some(source) = &mut self.source {
            match source.follower.catch_up() {
                Err(Error::Dropped { .. }) => self.source = None,
                asked => return asked.map(|()| true).inspect_err(|error| self.note_failure(error)),
            }
        }
        self.open(logs)
    }

    /// Starts to read the catalogue, unless it does already. Returns false if there is none.
    pub(super) fn open(&mut self, logs: &dyn LogStore) -> Result<bool> {
        if self.source.is_some() {
            return Ok(true);
        }
        match logs.open(CATALOGUE_LOG) {
            Err(Error::NotFound { .. }) if self.contents.is_empty() && !self.is_loading => {}
            Err(Error::NotFound { .. }) => {
                self.start_again();
                self.finish_loading();
            }
            log => {
                let log = log?;
                // Only the order within a partition is the same for every reader.
                self.source =
                    Some(Source { follower: log.follow(None, Some(&[0]))?, log, is_watched: false });
                self.start_again();
            }
        }
        Ok(self.source.is_some())
    }

    /// Reads on, up to a catch-up or to the last record that is at hand.
    pub(super) fn read_on(&mut self) -> Result<Step> {
        loop {
            let Some(source) = &mut self.source else { return Ok(Step::CaughtUp) };
            let step = source.follower.poll(&mut |record| {
                // No version of keyfold writes a key without a slash.
                let Some(key) = record.key.filter(|key| key.contains(&b'/')) else { return };
                if let Scope::One { name, has_skipped } = &mut self.scope
                    && ![&**name, b""].contains(&name_in(key))
                {
                    *has_skipped = true;
                    return;
                }
                self.contents.apply(key, record.value);
                match str::from_utf8(name_in(key)).unwrap_or_default() {
                    "" => self.changed.extend(self.listeners.keys().cloned()),
                    name if self.listeners.contains_key(name) => _ = self.changed.insert(name.into()),
                    _ => {}
                }
            });
            match step.inspect_err(|error| self.note_failure(error))? {
                Step::More | Step::Commit => {}
                Step::Reset(_) => self.start_again(),
                Step::Idle if self.is_loading => return Ok(Step::Idle),
                step => {
                    self.finish_loading();
                    return Ok(step);
                }
            }
        }
    }

    /// Has `waker` woken when the log grows. Returns false the first time, when the caller must read on before it waits.
    pub(super) fn watch(&mut self, waker: impl FnOnce() -> Waker) -> Result<bool> {
        let Some(source) = self.source.as_mut().filter(|source| !source.is_watched) else { return Ok(true) };
        source.follower.set_waker(waker())?;
        source.is_watched = true;
        Ok(false)
    }

    /// After damage or a drop, the next attempt reads whatever has the name by then.
    fn note_failure(&mut self, error: &Error) {
        if !matches!(error, Error::Interrupted(_) | Error::Unavailable(_)) {
            self.source = None;
        }
    }

    fn start_again(&mut self) {
        self.contents.clear();
        self.changed.extend(self.listeners.keys().cloned());
        self.is_loading = true;
    }

    fn finish_loading(&mut self) {
        self.is_loading = false;
        for name in std::mem::take(&mut self.changed) {
            for listener in self.listeners.get(&name).into_iter().flatten().filter_map(Weak::upgrade) {
                listener.take_up(self.contents.entry(&name, Some(listener.log_id())));
            }
        }
    }
}
