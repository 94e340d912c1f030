//! Running a plan once, a step at a time, as its rows are read.

use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use keyfold_runtime::{Budget, CancelToken, Reservation, Share, check_cancelled};
use keyfold_table::{Error, ErrorKind, Pair, Result, RowSource, Rows};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::execution::Execution;
use crate::open::open_at;
use crate::operator::{Operator, StepOutcome, step_into};
use crate::operators::labels;
use crate::page::Page;
use crate::printed::PrintedRows;
use crate::profile::Profile;
use crate::turns::{AllCores, SpillPermit};
use crate::{Plan, Progress};

/// A reader that must not block gets control back after about so long.
const PAUSE_AFTER: Duration = Duration::from_millis(10);
/// The budget for queries must have so much for each thread.
const THREAD_BYTES: usize = 1 << 20;

impl Plan {
    /// Runs it once, as its rows are read. Each has an empty key, and a JSON object of the columns as its value.
    pub fn run(self, budget: &Budget, progress: Arc<Progress>) -> Result<Rows> {
        self.start(budget, progress, None).map(Rows::new)
    }

    /// Runs it, and gives the lines of [`explain`](Self::explain) with each operator's rows, time and state.
    pub fn analyze(self, budget: &Budget, progress: Arc<Progress>) -> Result<Vec<String>> {
        let mut profile = Profile::default();
        let mut rows = self.start(budget, progress, Some(&mut profile))?;
        while rows.next_row()?.is_some() {}
        Ok(profile.lines())
    }

    fn start(
        self,
        budget: &Budget,
        progress: Arc<Progress>,
        profile: Option<&mut Profile>,
    ) -> Result<PlanRows> {
        let labels = labels(&self.columns);
        let execution = Execution::followed_by(budget, progress);
        let root = open_at(self, 0, &execution, profile)?;
        let most = root.bulk_threads().unwrap_or(1).min(budget.limit(Share::Queries) / THREAD_BYTES);
        let cores = (most > 1).then(AllCores::try_take).flatten();
        let threads = if cores.is_some() { most.min(rayon::current_num_threads()) } else { 1 };
        let mut rows = PlanRows::new(root, labels, execution.with_threads(threads));
        rows.step(cores.as_ref())?;
        Ok(rows)
    }
}

/// Steps a plan as its rows are read. It has rayon's pool only while it does so.
struct PlanRows {
    /// `None` once it has committed. An error stays, so that a result that was cut short never seems whole.
    root: Result<Option<Box<dyn Operator>>>,
    labels: Vec<Vec<u8>>,
    progress: Arc<Progress>,
    /// One for each sink.
    pages: Vec<Page>,
    /// What the reader is going through.
    rows: PrintedRows,
    next: usize,
    /// For `rows`.
    reservation: Reservation,
    /// One serves all its operators. It is given up with the first row, after which the reader sets the pace.
    permit: Option<SpillPermit>,
    has_given_rows: bool,
    /// One thread, which feeds all the sinks in turn while another query has the cores.
    own_pool: Option<ThreadPool>,
}

impl PlanRows {
    fn new(root: Box<dyn Operator>, labels: Vec<Vec<u8>>, execution: Execution) -> Self {
        let (threads, Execution { budget, progress, .. }) = (execution.threads(), execution);
        Self {
            root: Ok(Some(root)),
            labels,
            progress,
            pages: (0..threads).map(|_| Page::new(&budget)).collect(),
            rows: PrintedRows::default(),
            next: 0,
            reservation: budget.reservation(Share::Queries),
            permit: None,
            has_given_rows: false,
            own_pool: None,
        }
    }

    fn step(&mut self, cores: Option<&AllCores>) -> Result<()> {
        let Self { root: Ok(Some(root)), labels, pages, own_pool, .. } = self else { return Ok(()) };
        check_cancelled()?;
        let can_run_here = pages.len() == 1 || cores.is_some();
        let mut step = || step_into(&mut **root, pages, |page, batch| page.print(batch, labels));
        let outcome = if can_run_here {
            step()
        } else {
            let pool = own_pool.take().map_or_else(|| ThreadPoolBuilder::new().num_threads(1).build(), Ok);
            let pool = own_pool.insert(pool.map_err(|cause| Error::new(ErrorKind::Io, cause))?);
            let token = CancelToken::current().unwrap_or_default();
            pool.install(|| token.run(step))
        };
        if outcome? == StepOutcome::Commit {
            (self.root, self.permit, self.own_pool) = (Ok(None), None, None);
        }
        Ok(())
    }

    /// Finds more rows for the reader, and says whether there are any.
    fn refill(&mut self, may_pause: bool) -> Result<Poll<bool>> {
        let (mut cores, mut started) = (None, None);
        loop {
            for page in &mut self.pages {
                if let Some(rows) = page.take()? {
                    self.reservation.resize(rows.heap_bytes());
                    (self.rows, self.next, self.permit, self.has_given_rows) = (rows, 0, None, true);
                    return Ok(Poll::Ready(true));
                }
            }
            if self.root.as_ref().map_err(Error::clone)?.is_none() {
                return Ok(Poll::Ready(false));
            }
            if may_pause && started.get_or_insert_with(Instant::now).elapsed() >= PAUSE_AFTER {
                return Ok(Poll::Pending);
            }
            if self.pages.len() > 1 {
                cores = cores.or_else(AllCores::try_take);
            }
            let may_spill = cores.is_some() || self.permit.is_some() || self.has_given_rows;
            if may_spill || !self.progress.has_spilled() {
                self.step(cores.as_ref())?;
            } else if may_pause {
                check_cancelled()?;
                self.permit = SpillPermit::take_within(PAUSE_AFTER);
            } else {
                self.permit = Some(SpillPermit::take()?);
            }
        }
    }

    #[inline]
    fn poll(&mut self, may_pause: bool) -> Result<Poll<Option<Pair<'_>>>> {
        if self.next == self.rows.len() {
            match self.refill(may_pause).inspect_err(|error| self.fail(error))? {
                Poll::Ready(true) => {}
                other => return Ok(other.map(|_| None)),
            }
        }
        self.next += 1;
        Ok(Poll::Ready(Some((&[], self.rows.row(self.next - 1)))))
    }

    fn fail(&mut self, error: &Error) {
        (self.root, self.permit, self.own_pool) = (Err(error.clone()), None, None);
        self.pages.clear();
    }
}

impl RowSource for PlanRows {
    fn next_row(&mut self) -> Result<Option<Pair<'_>>> {
        let Poll::Ready(row) = self.poll(false)? else { unreachable!("it was not allowed to pause") };
        Ok(row)
    }

    fn next_row_or_pause(&mut self) -> Result<Poll<Option<Pair<'_>>>> {
        self.poll(true)
    }
}

#[cfg(test)]
mod tests;
