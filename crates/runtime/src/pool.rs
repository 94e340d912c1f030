//! Bounded pools of threads, shared fairly among queues.
//!
//! A queue runs on at most half of its pool's threads, and queues with work take turns. A thread that waits for
//! another process does not count against the bound, so the tables that are stuck take nothing from the rest.

use std::cell::Cell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::Spin;

/// A thread with nothing to do for this long ends.
const KEEP_ALIVE: Duration = Duration::from_secs(5);
/// A pool replaces at most this many blocked threads.
const MOST_BLOCKED: usize = 128;

/// How many cores this process may use, and at least two.
pub fn cores() -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).max(2));
    *CORES
}

/// The process's threads for one kind of work. They start when there is work, and end when there is none.
pub struct Pool {
    name: &'static str,
    threads_per_core: usize,
    state: Mutex<PoolState>,
    has_work: Condvar,
    /// Whether one thread [spins](Spin) before it sleeps.
    spins: bool,
    /// True once that thread has been told of work. It changes only with `state` locked.
    is_spinner_called: AtomicBool,
}

struct PoolState {
    /// The queues that have work and may use another thread, in the order of their turns.
    ready: VecDeque<Queue>,
    threads: usize,
    /// Those of the threads that wait for work, and have not been told of any.
    idle: usize,
    /// Those that have been started or told of work, and have not yet looked for it.
    arriving: usize,
    /// Those that are inside [`blocking`].
    blocked: usize,
    has_spinner: bool,
}

thread_local! {
    /// The pool that this thread works for, unless it is counted as blocked already.
    static EMPLOYER: Cell<Option<&'static Pool>> = const { Cell::new(None) };
}

impl Pool {
    const fn new(name: &'static str, threads_per_core: usize) -> Self {
        let state = PoolState {
            ready: VecDeque::new(),
            threads: 0,
            idle: 0,
            arriving: 0,
            blocked: 0,
            has_spinner: false,
        };
        Self {
            name,
            threads_per_core,
            state: Mutex::new(state),
            has_work: Condvar::new(),
            spins: false,
            is_spinner_called: AtomicBool::new(false),
        }
    }

    const fn spinning(mut self) -> Self {
        self.spins = true;
        self
    }

    /// For the steps of folds and live groups, each of which is short.
    pub fn steps() -> &'static Self {
        static POOL: Pool = Pool::new("keyfold-step", 2);
        &POOL
    }

    /// For upkeep that no caller has asked for, such as checkpoints and compaction.
    pub fn background() -> &'static Self {
        static POOL: Pool = Pool::new("keyfold-upkeep", 2);
        &POOL
    }

    /// For brief calls that mostly wait for a disk or a network, such as commits.
    pub fn calls() -> &'static Self {
        static POOL: Pool = Pool::new("keyfold-call", 8);
        &POOL
    }

    /// For calls that may read much of a table or log.
    pub fn scans() -> &'static Self {
        static POOL: Pool = Pool::new("keyfold-scan", 8);
        &POOL
    }

    /// For a server's SQL statements. It is large, since a query may keep its thread busy for hours.
    pub fn statements() -> &'static Self {
        static POOL: Pool = Pool::new("keyfold-sql", 32).spinning();
        &POOL
    }

    /// For live SQL queries, of which one step may read whole tables.
    pub fn dataflows() -> &'static Self {
        static POOL: Pool = Pool::new("keyfold-flow", 4).spinning();
        &POOL
    }

    /// For [`map_ahead`](crate::map_ahead).
    pub(crate) fn helpers() -> &'static Self {
        static POOL: Pool = Pool::new("keyfold-help", 2);
        &POOL
    }

    fn size(&self) -> usize {
        self.threads_per_core * cores()
    }

    /// Finds a thread for a ready queue that has none on its way, if there is room for one.
    fn recruit(&'static self, state: &mut PoolState) {
        if state.ready.len() <= state.arriving {
            return;
        }
        if state.has_spinner && !self.is_spinner_called.swap(true, Relaxed) {
            state.arriving += 1;
        } else if state.idle > 0 && self.has_work.notify_one() {
            (state.idle, state.arriving) = (state.idle - 1, state.arriving + 1);
        } else if state.threads < self.size() + state.blocked.min(MOST_BLOCKED) {
            // If the system refuses, the work waits for one of the other threads, or for the next attempt.
            let started = std::thread::Builder::new().name(self.name.into()).spawn(|| self.work());
            state.threads += usize::from(started.is_ok());
            state.arriving += usize::from(started.is_ok());
        }
    }

    fn work(&'static self) {
        EMPLOYER.set(Some(self));
        let (mut state, mut spin) = (self.state.lock(), Spin::default());
        state.arriving -= 1;
        while state.threads <= self.size() + state.blocked {
            if let Some(queue) = state.ready.pop_front() {
                let work = queue.take(&mut state);
                self.recruit(&mut state);
                // Whoever needs to hear of a panic catches it first.
                MutexGuard::unlocked(&mut state, || drop(catch_unwind(AssertUnwindSafe(work))));
                let mut backlog = queue.0.backlog.lock();
                backlog.running -= 1;
                queue.offer(&mut backlog, &mut state);
                continue;
            }
            if self.spins && !state.has_spinner && self.spin_for_work(&mut state, &mut spin) {
                continue;
            }
            state.idle += 1;
            if self.has_work.wait_for(&mut state, KEEP_ALIVE).timed_out() {
                state.idle -= 1;
                if state.ready.is_empty() {
                    break;
                }
            } else {
                state.arriving -= 1;
            }
        }
        state.threads -= 1;
        self.recruit(&mut state);
    }

    /// Returns true if it is worth looking for work again.
    fn spin_for_work(&self, state: &mut MutexGuard<'_, PoolState>, spin: &mut Spin) -> bool {
        state.has_spinner = true;
        MutexGuard::unlocked(state, || spin.until(|| self.is_spinner_called.load(Relaxed).then_some(())));
        state.has_spinner = false;
        let is_called = self.is_spinner_called.swap(false, Relaxed);
        state.arriving -= usize::from(is_called);
        is_called || !state.ready.is_empty()
    }
}

impl std::fmt::Debug for Pool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Pool").field(&self.name).finish()
    }
}

type Work = Box<dyn FnOnce() + Send>;

/// One owner's work for a pool, started in order. Clones share it, and an empty one costs no thread.
#[derive(Clone)]
pub struct Queue(Arc<QueueState>);

struct QueueState {
    pool: &'static Pool,
    most_running: usize,
    /// Taken only with the pool's lock held.
    backlog: Mutex<Backlog>,
}

#[derive(Default)]
struct Backlog {
    waiting: VecDeque<Work>,
    running: usize,
    is_ready: bool,
}

impl Queue {
    /// An empty queue for `pool`.
    pub fn new(pool: &'static Pool) -> Self {
        Self::narrow(pool, usize::MAX)
    }

    /// An empty queue that runs on at most `threads` of the pool's.
    pub fn narrow(pool: &'static Pool, threads: usize) -> Self {
        Self(Arc::new(QueueState { pool, most_running: threads.max(1), backlog: Mutex::default() }))
    }

    /// Has a thread of the pool run `work`. To hear of its result, use [`spawn`](Self::spawn).
    pub fn push(&self, work: impl FnOnce() + Send + 'static) {
        let (pool, work) = (self.0.pool, Box::new(work));
        let mut state = pool.state.lock();
        let mut backlog = self.0.backlog.lock();
        backlog.waiting.push_back(work);
        self.offer(&mut backlog, &mut state);
        pool.recruit(&mut state);
    }

    /// The same as the last act of some work of this queue. Its thread is about to be free, so no other is woken.
    pub(crate) fn push_sequel(&self, work: impl FnOnce() + Send + 'static) {
        let (work, _state) = (Box::new(work), self.0.pool.state.lock());
        self.0.backlog.lock().waiting.push_back(work);
    }

    fn take(&self, state: &mut PoolState) -> Work {
        let mut backlog = self.0.backlog.lock();
        let work = backlog.waiting.pop_front().expect("a ready queue has work");
        (backlog.running, backlog.is_ready) = (backlog.running + 1, false);
        self.offer(&mut backlog, state);
        work
    }

    fn offer(&self, backlog: &mut Backlog, state: &mut PoolState) {
        // Counting the cores reads several files, which a program that queues no work is spared.
        let most_running = self.0.most_running.min(self.0.pool.size() / 2);
        if !backlog.is_ready && !backlog.waiting.is_empty() && backlog.running < most_running {
            backlog.is_ready = true;
            state.ready.push_back(self.clone());
        }
    }
}

impl std::fmt::Debug for Queue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Queue").field(&self.0.pool.name).finish()
    }
}

/// Runs a call that blocks on something outside this process and cannot be cut into the slices of a
/// [`Wait`](crate::Wait). If this is a pool's thread, the pool may start another meanwhile.
pub fn blocking<T>(call: impl FnOnce() -> T) -> T {
    let _blocked = Blocked::new();
    call()
}

/// While it lives, this thread does not count against its pool's bound.
pub(crate) struct Blocked(Option<&'static Pool>);

impl Blocked {
    pub(crate) fn new() -> Self {
        let employer = EMPLOYER.take();
        if let Some(pool) = employer {
            let mut state = pool.state.lock();
            state.blocked += 1;
            pool.recruit(&mut state);
        }
        Self(employer)
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        if let Some(pool) = self.0 {
            pool.state.lock().blocked -= 1;
            EMPLOYER.set(Some(pool));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;
    use std::sync::mpsc;

    use super::*;
    use crate::Turns;

    const LONG: Duration = Duration::from_secs(60);

    fn pool() -> &'static Pool {
        Box::leak(Box::new(Pool::new("test", 2).spinning()))
    }

    #[test]
    fn many_queues_run_on_a_bounded_number_of_threads() {
        let (pool, running, most) = (pool(), Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let (done, finished) = mpsc::channel();
        for _ in 0..500 {
            let (running, most, done) = (running.clone(), most.clone(), done.clone());
            Queue::new(pool).push(move || {
                most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
                std::thread::sleep(Duration::from_micros(200));
                running.fetch_sub(1, SeqCst);
                done.send(()).unwrap();
            });
        }
        (0..500).for_each(|_| finished.recv_timeout(LONG).unwrap());
        assert!((1..=pool.size()).contains(&most.load(SeqCst)));
    }

    #[test]
    fn a_queue_that_never_finishes_leaves_threads_for_others() {
        let (pool, gate) = (pool(), Arc::new(Mutex::new(())));
        let (_shut, stuck) = (gate.lock(), Queue::new(pool));
        for gate in std::iter::repeat_n(gate.clone(), 1000) {
            stuck.push(move || drop(gate.lock()));
        }
        let (done, finished) = mpsc::channel();
        Queue::new(pool).push(move || done.send(()).unwrap());
        finished.recv_timeout(LONG).unwrap();
    }

    #[test]
    fn blocked_threads_are_replaced_and_the_surplus_ends() {
        let (pool, gate) = (pool(), Arc::new(Mutex::new(())));
        let (shut, (done, finished)) = (gate.lock(), mpsc::channel());
        for (gate, done) in std::iter::repeat_n((gate.clone(), done.clone()), 40) {
            Queue::new(pool).push(move || {
                blocking(|| drop(gate.lock()));
                done.send("stuck").unwrap();
            });
        }
        Queue::new(pool).push(move || done.send("free").unwrap());
        assert_eq!(finished.recv_timeout(LONG), Ok("free"));
        drop(shut);
        (0..40).for_each(|_| assert_eq!(finished.recv_timeout(LONG), Ok("stuck")));
        let start = std::time::Instant::now();
        while pool.state.lock().threads > pool.size() {
            assert!(start.elapsed() < LONG);
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    #[test]
    fn a_line_that_moves_starts_no_more_threads() {
        let (pool, (done, finished), mut turns) = (pool(), mpsc::channel(), Turns::default());
        // However slow the machine is, no holder is taken to be stuck.
        turns.longest = LONG;
        let (line, jobs) = (Arc::new((turns, Mutex::new(()))), pool.size() + 10);
        for (line, done) in std::iter::repeat_n((line, done), jobs) {
            Queue::new(pool).push(move || {
                let _turn = line.0.lock(&line.1, String::new).unwrap();
                std::thread::sleep(Duration::from_millis(30));
                done.send(pool.state.lock().threads).unwrap();
            });
        }
        (0..jobs).for_each(|_| assert!(finished.recv_timeout(LONG).unwrap() <= pool.size()));
    }

    #[test]
    fn a_line_that_has_stopped_leaves_threads_for_others() {
        let (pool, line) = (pool(), Arc::new((Turns::default(), Mutex::new(()))));
        let (_shut, (done, finished)) = (line.1.lock(), mpsc::channel());
        for line in std::iter::repeat_n(line.clone(), pool.size()) {
            Queue::new(pool).push(move || drop(line.0.lock(&line.1, String::new)));
        }
        Queue::new(pool).push(move || done.send(()).unwrap());
        finished.recv_timeout(LONG).unwrap();
    }

    #[test]
    fn a_narrow_queue_starts_no_more_threads_than_it_can_use() {
        let (pool, (done, finished)) = (pool(), mpsc::channel());
        let queue = Queue::narrow(pool, 1);
        for done in std::iter::repeat_n(done, 1000) {
            queue.push(move || done.send(()).unwrap());
        }
        (0..1000).for_each(|_| finished.recv_timeout(LONG).unwrap());
        assert_eq!(pool.state.lock().threads, 1);
    }

    #[test]
    fn a_panic_costs_no_thread() {
        let (queue, (done, finished)) = (Queue::new(pool()), mpsc::channel());
        (0..50).for_each(|_| queue.push(|| std::panic::resume_unwind(Box::new(()))));
        queue.push(move || done.send(()).unwrap());
        finished.recv_timeout(LONG).unwrap();
    }
}
