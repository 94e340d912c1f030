//! One stored view in one process: loading it, advancing it, and deciding when to save or rebuild it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::{Duration, Instant, SystemTime};

use keyfold_log::{Log, LogStore, Position};
use keyfold_runtime::Budget;
use keyfold_table::{Error, ErrorKind, JournalOptions, LiveTable, Result, Snapshot, catch_panic};
use parking_lot::{Mutex, MutexGuard};

use super::checkpoint::Checkpoints;
use super::folder::Folder;
use super::input::Feed;
use super::plan::StoredPlan;
use super::query::{RowErrors, Sources, StoredQuery};
use super::result_log::{ResultLog, is_damage};
use super::view_log::{Published, ViewLog};
use crate::operator::inconsistent;

/// A checkpoint is due once so much work would have to be done again without it. The first is for the step after
/// loading, which every short-lived process repeats.
const MOST_UNSAVED: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(500)];
/// It is also due at this age, so that the tables' logs still have all that follows it.
const MOST_AGE_MS: u64 = 60 * 60 * 1000;

/// The state of a stored view, and the log of its rows. It does nothing unless it is [advanced](LockedView::advance).
pub struct StoredView {
    published: Arc<Published>,
    budget: Budget,
    loaded: Mutex<Loaded>,
    folder: Folder,
}

/// A view that no other thread can advance.
pub struct LockedView<'a> {
    view: &'a StoredView,
    loaded: MutexGuard<'a, Loaded>,
}

/// A view at one state of its tables.
#[derive(Clone, Debug)]
pub struct Advanced {
    /// Where its [log](StoredView::log) has just its rows.
    pub position: Position,
    /// Its rows that cannot be evaluated.
    pub errors: RowErrors,
    /// How often it should be advanced though its tables stay as they are, if it reads the clock.
    pub tick: Option<Duration>,
}

#[derive(Default)]
struct Loaded {
    /// That of the plan that the rest is for.
    fingerprint: u64,
    /// `None` at first, and after a step that failed half done.
    worker: Option<Worker>,
    /// They outlast such a step, since nothing else would wake the view again.
    feeds: BTreeMap<String, Feed>,
}

struct Worker {
    plan: Arc<StoredPlan>,
    query: StoredQuery,
    log: ResultLog,
    checkpoints: Option<Checkpoints>,
    /// The instant of the last checkpoint, if there is one, and how much more work would make the next due.
    saved: Option<(i64, Duration)>,
    is_just_loaded: bool,
}

impl StoredView {
    /// The view `name` of `store`. `id` is that of its [log](Self::log). `waker` is woken when it should be advanced.
    pub fn new(store: &dyn LogStore, name: &str, id: u128, budget: &Budget, waker: Waker) -> Self {
        let folder = Folder::new(store, name);
        let unbuilt = keyfold_log::Error::Unavailable(format!("the view {name:?} has not been built yet"));
        let published = Arc::new(Published {
            name: name.into(),
            id,
            cache_dir: folder.cache_dir(),
            files: folder.files.clone(),
            latest: Mutex::new(Err(unbuilt)),
            followers: Default::default(),
            trouble: Mutex::default(),
            wants_checkpoint: false.into(),
            waker,
        });
        Self { published, budget: budget.clone(), loaded: Mutex::default(), folder }
    }

    /// Deletes what this machine has of the views of `store` that `list` does not give. What stays is tried again
    /// next time.
    pub fn remove_others(store: &dyn LogStore, list: impl FnOnce() -> Result<Vec<String>>) -> Result<()> {
        // The folders are listed first, since a view is defined before it has one.
        let folders =
            Vec::from_iter(store.views_dir().iter().flat_map(|views| views.read_dir()).flatten().flatten());
        let kept = if folders.is_empty() { Vec::new() } else { list()? };
        for folder in folders.iter().filter(|folder| kept.iter().all(|name| folder.file_name() != **name)) {
            let _ = store.files().remove_tree(&folder.path());
        }
        Ok(())
    }

    /// Its rows, as far as it has been advanced.
    pub fn log(&self) -> Arc<dyn Log> {
        Arc::new(ViewLog(Arc::clone(&self.published)))
    }

    /// The store that is beneath its log, once it has been advanced.
    pub fn log_store(&self) -> Result<Arc<dyn LogStore>> {
        Ok(self.folder.logs()?)
    }

    /// Ends those who follow its log.
    pub fn end(&self, error: &Error) {
        self.published.publish(Err(match error.kind() {
            ErrorKind::Dropped => keyfold_log::Error::Dropped { name: self.published.name.clone() },
            _ => keyfold_log::Error::Invalid(error.to_string()),
        }));
    }

    /// Waits until no other thread is advancing it.
    pub fn lock(&self) -> Result<LockedView<'_>> {
        let describe = || format!("the view {:?} to catch up", self.published.name);
        Ok(LockedView { view: self, loaded: keyfold_runtime::lock(&self.loaded, describe)? })
    }
}

impl LockedView<'_> {
    /// False if advancing it would take loading it, and perhaps building it.
    pub fn is_running(&self, plan: &StoredPlan) -> bool {
        self.loaded.fingerprint == plan.fingerprint
            && self.loaded.worker.as_ref().is_some_and(|it| it.query.now.is_some())
    }

    /// Loads the state of `plan`, unless it has. Call this before taking the snapshots to [advance](Self::advance) to, so
    /// that another process's checkpoint cannot be ahead of those.
    ///
    /// If it is given the means to find its tables, it follows them, and its waker is woken when they change.
    pub fn prepare(
        &mut self,
        plan: &Arc<StoredPlan>,
        follow: Option<impl Fn(&str) -> Result<LiveTable>>,
    ) -> Result<()> {
        if self.loaded.fingerprint != plan.fingerprint {
            *self.loaded = Loaded { fingerprint: plan.fingerprint, ..Loaded::default() };
        }
        let Loaded { worker, feeds, .. } = &mut *self.loaded;
        let worker = match worker {
            Some(worker) => worker,
            none => none.insert(Worker::load(self.view, plan)?),
        };
        let Some(find) = follow else { return Ok(()) };
        for used in &worker.query.dataflow.tables {
            if !feeds.contains_key(&used.name) {
                let (table, options) =
                    (find(&used.name)?, JournalOptions { stamps: used.reads_stamps, snapshots: false });
                let (_, journal) = table.journal(options, self.view.published.waker.clone())?;
                feeds.insert(used.name.clone(), Feed { table, journal });
            }
        }
        Ok(())
    }

    /// Makes its log equal to its query on `snapshots`, at the instant `now`.
    pub fn advance(&mut self, snapshots: &BTreeMap<String, Snapshot>, now: SystemTime) -> Result<Advanced> {
        let mut worker =
            self.loaded.worker.take().ok_or_else(|| Error::invalid("the view has not been prepared"))?;
        let now = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        let mut sources = Sources { snapshots, journaled: BTreeMap::new(), now };
        self.loaded.feeds.retain(|name, feed| {
            let taken = snapshots.get(name).and_then(|snapshot| feed.take(snapshot));
            // Without a journal it would not be woken again.
            taken.is_none().then(|| self.view.published.waker.wake_by_ref());
            taken.map(|taken| sources.journaled.insert(name.clone(), taken)).is_some()
        });
        let advanced = catch_panic("the view", || worker.advance(self.view, &sources))?;
        self.loaded.worker = Some(worker);
        Ok(advanced)
    }
}

impl Worker {
    fn load(view: &StoredView, plan: &Arc<StoredPlan>) -> Result<Self> {
        let mut checkpoints = view.folder.checkpoints(plan.fingerprint);
        let mut query = StoredQuery::new(plan, &view.budget)?;
        let logged =
            checkpoints.as_mut().and_then(Checkpoints::load).and_then(|saved| query.restore(saved).ok());
        if logged.is_none() {
            query = StoredQuery::new(plan, &view.budget)?;
        }
        Ok(Self {
            plan: Arc::clone(plan),
            saved: query.now.map(|now| (now, MOST_UNSAVED[0])),
            query,
            log: ResultLog::new(plan.fingerprint, logged),
            checkpoints,
            is_just_loaded: true,
        })
    }

    fn advance(&mut self, view: &StoredView, sources: &Sources<'_>) -> Result<Advanced> {
        if let Some(trouble) = view.published.trouble.lock().take() {
            if is_damage(&trouble) {
                view.folder.discard_logs();
            }
            self.log.close();
        }
        let (start, was_at) = (Instant::now(), self.query.is_at(sources));
        let (log, position) = loop {
            let is_built = self.query.now.is_some();
            let written = self.query.step(sources).and_then(|has_stepped| {
                has_stepped.then(|| self.log.write(&mut self.query.result, &view.folder)).transpose()
            });
            match written {
                Ok(Some(written)) => break written,
                // The logs no longer reach back to its state.
                Ok(None) => self.start_again(view)?,
                Err(error) if is_built && error.kind() == ErrorKind::Damaged => self.start_again(view)?,
                // Only a fault of keyfold's own leads here, so it is not mended in silence.
                Err(error) if error == inconsistent() || error.kind() == ErrorKind::Invalid => {
                    self.checkpoints.iter().for_each(Checkpoints::discard);
                    return Err(error);
                }
                Err(error) => return Err(error),
            }
        };
        let was_published = view.published.latest.lock().as_ref().is_ok_and(|(_, last)| *last == position);
        view.published.publish(Ok((log, position.clone())));
        if view.published.wants_checkpoint.swap(false, Ordering::AcqRel)
            || (self.saved.is_none() || !was_at || !was_published)
                && self.is_due(start.elapsed(), sources.now)
        {
            self.save(view, &position, sources.now);
        }
        if std::mem::take(&mut self.is_just_loaded) {
            self.saved.iter_mut().for_each(|(_, left)| *left = MOST_UNSAVED[1]);
        }
        Ok(Advanced { position, errors: self.query.errors, tick: self.query.dataflow.tick })
    }

    fn start_again(&mut self, view: &StoredView) -> Result<()> {
        self.checkpoints.iter().for_each(Checkpoints::discard);
        (self.query, self.saved) = (StoredQuery::new(&self.plan, &view.budget)?, None);
        self.log.close();
        Ok(())
    }

    /// Counts `work`, and says whether it is time for a checkpoint.
    fn is_due(&mut self, work: Duration, now: i64) -> bool {
        self.saved.as_mut().is_none_or(|(saved_at, left)| {
            *left = left.saturating_sub(work);
            left.is_zero() || now.abs_diff(*saved_at) > MOST_AGE_MS
        })
    }

    /// A failure costs the next process some time.
    fn save(&mut self, view: &StoredView, logged: &Position, now: i64) {
        self.saved = Some((now, MOST_UNSAVED[1]));
        if let Some(checkpoints) = self.checkpoints.as_mut().filter(|_| !view.folder.is_private())
            && let Err(error) = checkpoints.store(|write| self.query.save(logged.clone(), write))
            && error.kind() == ErrorKind::Damaged
        {
            checkpoints.discard();
        }
    }
}

impl std::fmt::Debug for StoredView {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("StoredView").field(&self.published.name).finish()
    }
}

impl std::fmt::Debug for LockedView<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("LockedView").field(self.view).finish()
    }
}
