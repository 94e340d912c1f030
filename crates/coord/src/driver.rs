//! Runs the machine on real threads: one reads, one calls the store, and one keeps time, so that neither of
//! the first two can delay a loss by blocking.

use std::hash::{BuildHasher, RandomState};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Waker;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, unbounded};
use keyfold_log::{Clock, Error, Fence, LogStore, Step};
use keyfold_runtime::Wait;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::candidate::Config;
use crate::info::Unpark;
use crate::machine::{Action, Call, Change, Goal, Machine};
use crate::port::{self, Caller, Tail};
use crate::view::Now;

/// How long a driver that is dropped waits for a store that does not answer.
const FAREWELL_LIMIT: Duration = Duration::from_secs(5);

/// Owns the threads. Dropping it resigns and ends them.
pub(crate) struct Driver {
    pub election: Arc<Election>,
    /// Nothing is sent: it disconnects once every thread has let go of the store.
    threads_gone: Receiver<()>,
}

/// What the elector's threads and handles have in common.
pub(crate) struct Election {
    pub config: Config,
    origin: Instant,
    clock: Clock,
    state: Mutex<ElectionState>,
    changed: Condvar,
}

pub(crate) struct ElectionState {
    pub machine: Machine,
    /// The fence that was acquired last, which is the current term's if there is one.
    pub fence: Option<Arc<dyn Fence>>,
    pub listeners: Vec<Sender<Change>>,
    /// The latest `Leading`, `Lost` or `Waiting`.
    pub latest: Option<Change>,
    /// The store's latest failure, and how many there have been.
    pub failure: Option<(u64, Error)>,
    /// How many threads wait to lead.
    pub acquirers: usize,
    /// How often the member has been told to resign.
    pub resignations: u64,
    /// The failure that listeners were told of last, until a call succeeds.
    reported: Option<String>,
    wanted_ticket: u64,
    deadline: Option<Duration>,
    reader: Waker,
    /// `None` stops the threads.
    calls: Option<Sender<Call>>,
}

impl Driver {
    pub(crate) fn start(store: Arc<dyn LogStore>, config: Config) -> Result<Self, Error> {
        let clock = store.clock();
        // The standard hasher's keys come from the operating system, so no two processes draw alike.
        let instance = RandomState::new().hash_one(());
        let (machine, caller, tail) = port::connect(store, &config, instance)?;
        let (calls, call_queue) = unbounded();
        let state = Mutex::new(ElectionState {
            machine,
            fence: None,
            listeners: Vec::new(),
            latest: None,
            failure: None,
            acquirers: 0,
            resignations: 0,
            reported: None,
            wanted_ticket: 0,
            deadline: None,
            reader: Waker::noop().clone(),
            calls: Some(calls),
        });
        let election =
            Arc::new(Election { config, origin: Instant::now(), clock, state, changed: Condvar::new() });
        let (alive, threads_gone) = unbounded();
        let driver = Self { election, threads_gone };
        let spawn = |name: &str, work: Box<dyn FnOnce(&Election) + Send>| {
            let (election, alive) = (driver.election.clone(), alive.clone());
            let run = move || {
                if catch_unwind(AssertUnwindSafe(|| work(&election))).is_err() {
                    election.keep_failing();
                }
                drop((election, alive));
            };
            let failed = |cause| Error::Unavailable(format!("cannot start a thread: {cause}"));
            thread::Builder::new().name(format!("keyfold-{name}")).spawn(run).map_err(failed)
        };
        spawn("role-read", Box::new(move |election| election.read(tail)))?;
        spawn("role-call", Box::new(move |election| election.call(caller, call_queue)))?;
        spawn("role-time", Box::new(Election::keep_time))?;
        Ok(driver)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let deadline = Instant::now() + FAREWELL_LIMIT;
        // If this fails, the lease runs out and the next leader strikes the member off.
        _ = self.election.resign(None, deadline);
        let mut state = self.election.lock();
        state.calls = None;
        state.listeners.clear();
        state.reader.wake_by_ref();
        self.election.changed.notify_all();
        drop(state);
        _ = self.threads_gone.recv_deadline(deadline);
    }
}

impl Election {
    pub(crate) fn lock(&self) -> MutexGuard<'_, ElectionState> {
        self.state.lock()
    }

    /// Ask with the lock held, so that the machine never sees time go back.
    pub(crate) fn now(&self) -> Now {
        Now { monotonic: self.origin.elapsed(), wall_ms: self.clock.now_ms() }
    }

    /// When `term` ends unless it is renewed, if it has not ended.
    pub(crate) fn end_of(&self, term: u64) -> Option<Instant> {
        let (current, end) = self.lock().machine.term(self.origin.elapsed())?;
        (current == term).then(|| self.origin + end)
    }

    /// Gives the machine an input, and starts the actions that it asks for.
    pub(crate) fn feed(&self, state: &mut ElectionState, input: impl FnOnce(&mut Machine, Duration)) {
        let now = self.now();
        input(&mut state.machine, now.monotonic);
        state.deadline = state.machine.advance(now);
        while let Some(action) = state.machine.next_action() {
            match action {
                Action::CatchUp(ticket) => {
                    state.wanted_ticket = ticket;
                    state.reader.wake_by_ref();
                }
                Action::Call(call) => _ = state.calls.as_ref().map(|calls| calls.send(call)),
                Action::Announce(change) => {
                    state.latest = Some(change.clone());
                    state.announce(change);
                }
            }
        }
        self.changed.notify_all();
    }

    /// Waits for the state to change. False if `deadline` has passed.
    pub(crate) fn wait(&self, state: &mut MutexGuard<'_, ElectionState>, deadline: Option<Instant>) -> bool {
        match deadline {
            Some(deadline) if Instant::now() >= deadline => return false,
            Some(deadline) => _ = self.changed.wait_until(state, deadline),
            None => self.changed.wait(state),
        }
        true
    }

    /// As [`wait`](Self::wait), for at most `slice`. It then asks `wait` for the next slice, without the lock since
    /// that may call the user's hook. The caller looks at the state afterwards, so it misses no change.
    pub(crate) fn wait_in_slices(
        &self,
        state: &mut MutexGuard<'_, ElectionState>,
        deadline: Option<Instant>,
        wait: &mut Wait<impl Fn() -> String>,
        slice: &mut Duration,
    ) -> Result<bool, Error> {
        let now = Instant::now();
        if deadline.is_some_and(|deadline| now >= deadline) {
            return Ok(false);
        }
        self.changed.wait_until(state, deadline.map_or(now + *slice, |deadline| deadline.min(now + *slice)));
        *slice = MutexGuard::unlocked(state, || wait.slice())?;
        Ok(true)
    }

    /// Resigns, unless `only_term` is given and another has begun, and waits until the store knows.
    pub(crate) fn resign(&self, only_term: Option<u64>, deadline: Instant) -> Result<(), Error> {
        let mut state = self.lock();
        if let (Some(term), Some((current, _))) = (only_term, state.machine.term(self.origin.elapsed()))
            && term != current
        {
            return Ok(());
        }
        state.resignations += 1;
        let failures = state.failure_count();
        self.feed(&mut state, Machine::resign);
        while !state.machine.is_out() && state.machine.goal() == Goal::StayOut {
            if let Some(error) = state.failure_after(failures) {
                return Err(error.clone());
            }
            if !self.wait(&mut state, Some(deadline)) {
                return Err(Error::Unavailable("the store did not answer the resignation in time".into()));
            }
        }
        Ok(())
    }

    /// Runs in place of a thread that has panicked, and fails every call that waits for it, now or later.
    fn keep_failing(&self) {
        let error = Error::Invalid("one of the elector's threads panicked: start a new elector".into());
        let mut state = self.lock();
        while state.calls.is_some() {
            state.fail(&error);
            self.changed.notify_all();
            MutexGuard::unlocked(&mut state, || thread::sleep(self.config.retry_pause()));
        }
    }

    fn keep_time(&self) {
        let mut state = self.lock();
        while state.calls.is_some() {
            let deadline = state.deadline.and_then(|deadline| self.origin.checked_add(deadline));
            if !self.wait(&mut state, deadline) {
                self.feed(&mut state, |_, _| {});
            }
        }
    }

    fn call(&self, mut caller: Caller, calls: Receiver<Call>) {
        for call in calls {
            let reply = caller.perform(&call);
            let mut state = self.lock();
            // Dropping a fence may block, so the old one outlives the lock.
            let mut old_fence = None;
            match &reply {
                Ok(Some(fence)) => old_fence = state.fence.replace(fence.clone()),
                Ok(None) => state.reported = None,
                Err(Error::Fenced { .. }) => {}
                Err(error) => state.fail(error),
            }
            let token = reply.as_ref().map(|fence| fence.as_ref().map(|fence| fence.token()));
            self.feed(&mut state, |machine, now| machine.on_reply(token, now));
            drop((state, old_fence));
        }
    }

    fn read(&self, mut tail: Tail) {
        let waker = Unpark::current_thread();
        // Without wake-ups, polling still finds everything.
        _ = tail.set_waker(waker.clone());
        self.lock().reader = waker;
        let mut wanted = 0;
        loop {
            let (reading, outcome) = tail.read(wanted);
            let is_idle = reading.step == Step::Idle;
            let mut state = self.lock();
            if let Err(error) = &outcome {
                state.fail(error);
            }
            if !is_idle {
                self.feed(&mut state, |machine, now| machine.on_reading(reading, now));
            }
            if outcome.is_err() || (is_idle && state.wanted_ticket == wanted) {
                MutexGuard::unlocked(&mut state, || thread::park_timeout(self.config.retry_pause()));
            }
            if state.calls.is_none() {
                return;
            }
            wanted = state.wanted_ticket;
        }
    }
}

impl ElectionState {
    pub(crate) fn failure_count(&self) -> u64 {
        self.failure.as_ref().map_or(0, |&(count, _)| count)
    }

    /// The latest failure, if there have been more than `count`.
    pub(crate) fn failure_after(&self, count: u64) -> Option<&Error> {
        self.failure.as_ref().filter(|(latest, _)| *latest > count).map(|(_, error)| error)
    }

    fn fail(&mut self, error: &Error) {
        self.failure = Some((self.failure_count() + 1, error.clone()));
        let message = Some(error.to_string());
        if self.reported != message {
            self.reported = message;
            self.announce(Change::Trouble(error.clone()));
        }
    }

    fn announce(&mut self, change: Change) {
        self.listeners.retain(|listener| listener.send(change.clone()).is_ok());
    }
}
