//! One materialized view, and its plan as the catalogue now has it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Instant;

use keyfold_dataflow::{PlanContext, StoredPlan, StoredView};
use keyfold_log::Wakers;
use keyfold_rows::DeclaredFields;
use keyfold_runtime::{Pool, Queue, Task};
use keyfold_sql::DeclaredColumn;
use keyfold_table::{Error, Result};
use parking_lot::Mutex;

use crate::LocalStore;
use crate::catalogue::View;

/// A plan, and what tells when it is outdated.
type Planned = (Arc<ViewPlan>, Box<dyn PlanContext>);
/// Plans the view of a name.
type Planner = fn(&LocalStore, &str, View) -> Result<Planned>;

pub(crate) struct MaterializedView {
    pub(super) name: String,
    /// See [`View::stored_id`].
    id: u128,
    /// It holds the view's sources, and not the view.
    pub(super) store: LocalStore,
    pub(crate) stored: StoredView,
    planner: Planner,
    planned: Mutex<Option<Planned>>,
    /// Those of the last plan, after a count of the plans.
    pub(super) fields: Mutex<(u64, Arc<DeclaredFields>)>,
    pub(super) task: Task,
    pub(super) is_followed: AtomicBool,
    pub(super) has_ended: AtomicBool,
    errors: AtomicU64,
    /// They are woken when its count of errors changes.
    pub(crate) error_watchers: Wakers,
}

pub(crate) struct ViewPlan {
    pub(crate) stored: Arc<StoredPlan>,
    pub(crate) columns: Vec<DeclaredColumn>,
    /// Every table beneath it.
    pub(crate) tables: Vec<String>,
    /// The materialized views that it scans.
    pub(crate) views: Vec<String>,
}

impl MaterializedView {
    /// This reads nothing yet.
    pub(crate) fn new(store: LocalStore, name: &str, id: u128, planner: Planner) -> Arc<Self> {
        Arc::new_cyclic(|this: &Weak<Self>| {
            let task = Task::new(&Queue::new(Pool::dataflows()), this.clone());
            Self {
                name: name.into(),
                id,
                stored: StoredView::new(&**store.logs(), name, id, store.budget(), task.waker()),
                store,
                planner,
                planned: Mutex::default(),
                fields: Mutex::default(),
                task,
                is_followed: false.into(),
                has_ended: false.into(),
                errors: 0.into(),
                error_watchers: Wakers::default(),
            }
        })
    }

    /// Its plan, with every change to the catalogue that had returned at `asked`.
    pub(super) fn plan(&self, asked: Instant) -> Result<Arc<ViewPlan>> {
        let catalogue = self.store.catalogue();
        // This is what rings the plan's alarm.
        catalogue.has_view(&self.name, asked)?;
        let mut planned =
            keyfold_runtime::lock(&self.planned, || format!("the plan of the view {:?}", self.name))?;
        if let Some((plan, mut context)) = planned.take()
            && context.is_outdated() == Ok(false)
        {
            return Ok(Arc::clone(&planned.insert((plan, context)).0));
        }
        // Views that a race has made depend on each other must fail, and not wait for each other.
        drop(planned);
        let Some(view) = catalogue.view(&self.name, asked)?.filter(|view| view.stored_id == Some(self.id))
        else {
            // It may have been dropped from another machine, or while this process was writing its files.
            let _ = delete_files_of_dropped_views(&self.store);
            return Err(self.end(Error::dropped(&self.name)));
        };
        let (plan, mut context) = (self.planner)(&self.store, &self.name, view)?;
        context.set_waker(self.task.waker());
        self.store.retain_tables(|name| plan.tables.iter().chain(&plan.views).any(|used| used == name));
        let fields = DeclaredFields::new(plan.columns.iter().map(|it| (it.name.clone(), it.ty.into())));
        let mut planned = self.planned.lock();
        let mut known = self.fields.lock();
        *known = (known.0 + 1, fields.into());
        Ok(Arc::clone(&planned.insert((plan, context)).0))
    }

    /// Ends its subscriptions with `error`. The next reader opens the view again.
    pub(super) fn end(&self, error: Error) -> Error {
        self.has_ended.store(true, Ordering::Release);
        self.stored.end(&error);
        error
    }

    /// How many rows it last left out, or those beneath it did, because a condition cannot be evaluated.
    pub(crate) fn errors(&self) -> u64 {
        self.errors.load(Ordering::Acquire)
    }

    pub(super) fn set_errors(&self, errors: u64) {
        if self.errors.swap(errors, Ordering::AcqRel) != errors {
            self.error_watchers.wake_all();
        }
    }
}

pub(crate) fn delete_files_of_dropped_views(store: &LocalStore) -> Result<()> {
    StoredView::remove_others(&**store.logs(), || store.catalogue().view_names(Instant::now()))
}
