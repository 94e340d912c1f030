//! What SQL reads from the catalogue, and its changes to views.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;
use std::time::{Duration, Instant};

use keyfold_log::Batch;
use keyfold_runtime::check_cancelled;
use keyfold_table::{Error, ErrorKind, Result};

use super::contents::Contents;
use super::entry::Entry;
use super::replica::{EVERY_NAME, Listener};
use super::view::View;
use super::{Catalogue, MAX_ENTRY_LEN, append};
use crate::Schema;

/// See [`Catalogue::alarm`]. It starts out set, since it hears of nothing until the catalogue is next read.
pub(crate) struct ChangeAlarm {
    has_rung: AtomicBool,
    waker: Waker,
}

impl ChangeAlarm {
    /// Whether it has rung since the last call.
    pub(crate) fn take(&self) -> bool {
        self.has_rung.swap(false, Ordering::AcqRel)
    }
}

impl Listener for ChangeAlarm {
    fn log_id(&self) -> u128 {
        0
    }

    fn take_up(&self, _: Entry) {
        self.has_rung.store(true, Ordering::Release);
        self.waker.wake_by_ref();
    }
}

impl Catalogue {
    /// Reads what is known of `name`, with every change that a reader must see who began at `asked`.
    fn read<T>(&self, name: &str, asked: Instant, reader: impl FnOnce(&Contents) -> T) -> Result<T> {
        loop {
            self.refresh_for_reader(name, asked)?;
            let state = self.lock()?;
            // Another caller may have had it start again since.
            if !state.replica.is_loading() || self.is_given_up() {
                return Ok(reader(&state.replica.contents));
            }
        }
    }

    /// A number that differs once the entry of the table `name` has changed. It is 0 if there is none.
    pub(crate) fn revision(&self, name: &str, asked: Instant) -> Result<u64> {
        self.read(name, asked, |contents| contents.revision(name))
    }

    /// The columns of the table `name` whose log is `log_id`, and the [revision](Self::revision) that has them.
    pub(crate) fn schema(&self, name: &str, log_id: u128, asked: Instant) -> Result<(Option<Schema>, u64)> {
        self.read(name, asked, |it| (it.entry(name, Some(log_id)).definition.schema, it.revision(name)))
    }

    pub(crate) fn has_view(&self, name: &str, asked: Instant) -> Result<bool> {
        self.read(name, asked, |contents| contents.view(name).is_some())
    }

    pub(crate) fn view(&self, name: &str, asked: Instant) -> Result<Option<View>> {
        self.read(name, asked, |contents| {
            contents.view(name).map(|bytes| View::decode(name, bytes)).transpose()
        })?
    }

    /// See [`View::stored_id`]. It is `None` too if the view cannot be read.
    pub(crate) fn stored_id(&self, name: &str, asked: Instant) -> Option<u128> {
        self.view(name, asked).ok()??.stored_id
    }

    /// A flag that is set, and wakes `waker`, whenever the table or view of one of `names` may have changed.
    pub(crate) fn alarm<'a>(
        &self,
        names: impl Iterator<Item = &'a String>,
        waker: Waker,
    ) -> Arc<ChangeAlarm> {
        let alarm = Arc::new(ChangeAlarm { has_rung: AtomicBool::new(true), waker });
        names.for_each(|name| self.add_listener(name, Arc::<ChangeAlarm>::downgrade(&alarm)));
        self.follow();
        alarm
    }

    /// In no order.
    pub(crate) fn view_names(&self, asked: Instant) -> Result<Vec<String>> {
        self.read(EVERY_NAME, asked, Contents::view_names)
    }

    /// Those of the tables and views that have an entry, and perhaps of some that have been dropped.
    pub(crate) fn names(&self, asked: Instant) -> Result<Vec<String>> {
        self.read(EVERY_NAME, asked, |contents| contents.names().map(String::from).collect())
    }

    /// Stores `view` as `name`. It returns false if there is such a view, unless it `may_replace` that.
    pub(crate) fn put_view(&self, name: &str, view: &View, may_replace: bool) -> Result<bool> {
        let value = view.encode();
        if value.len() > MAX_ENTRY_LEN {
            let message = format!("a view's definition takes at most {MAX_ENTRY_LEN} bytes");
            return Err(Error::new(ErrorKind::Limit, message));
        }
        loop {
            check_cancelled()?;
            let state = self.as_of(name, Duration::ZERO)?;
            let (contents, log) = (&state.replica.contents, state.replica.log());
            contents.entry(name, None).check_writable(name)?;
            if contents.view(name).is_some() && !may_replace {
                return Ok(false);
            }
            let (key, mut batch) = (contents.propose_view(name), Batch::new());
            batch.put(&key, &value).append(&contents.sweep_view(name));
            drop(state);
            match log {
                None => self.create_log()?,
                Some(log) if self.propose(name, &*log, &key, &batch)? => return Ok(true),
                // If it stayed, it would come to count once the winner had been dropped and compacted away.
                Some(log) => append(&*log, Batch::new().delete(&key))?,
            }
        }
    }

    pub(crate) fn drop_view(&self, name: &str) -> Result<()> {
        let state = self.as_of(name, Duration::ZERO)?;
        let (mut sweep, log) = (state.replica.contents.sweep_view(name), state.replica.log());
        if !sweep.is_empty() {
            sweep.append(&state.replica.contents.sweep(name, None));
        }
        drop(state);
        log.filter(|_| !sweep.is_empty()).map_or(Ok(()), |log| append(&*log, &sweep))?;
        self.as_of(name, Duration::ZERO).map(drop)
    }
}
