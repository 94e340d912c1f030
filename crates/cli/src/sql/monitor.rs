//! A thread that looks after the running statement: it draws its progress, and cancels it if nobody wants it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::{self, Thread};
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar};
use keyfold::{CancelToken, QueryProgress};

use crate::output::Out;
use crate::progress;

const POLL_EVERY: Duration = Duration::from_millis(50);

/// A quicker statement shows no progress.
const QUIET_FOR: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(super) struct Monitor {
    running: Arc<Mutex<Option<RunningStatement>>>,
    /// Setting it cancels statements until it is cleared.
    pub(super) is_interrupted: Arc<AtomicBool>,
    thread: Thread,
}

struct RunningStatement {
    token: CancelToken,
    spinner: ProgressBar,
    only_reads: bool,
}

impl Monitor {
    pub(super) fn start(progress: QueryProgress) -> Self {
        let (running, is_interrupted) = (Arc::default(), Arc::<AtomicBool>::default());
        let (watched, flag) = (Arc::downgrade(&running), Arc::clone(&is_interrupted));
        let thread = thread::spawn(move || poll(&watched, &flag, &progress)).thread().clone();
        Self { running, is_interrupted, thread }
    }

    /// Runs `statement`, which must finish the spinner before it prints. If it `only_reads`, it is cancelled once
    /// standard output is closed.
    pub(super) fn run<T>(&self, only_reads: bool, statement: impl FnOnce(&ProgressBar) -> T) -> T {
        let (token, spinner) = (CancelToken::new(), progress::undrawn_spinner());
        if self.is_interrupted.load(Ordering::Relaxed) {
            token.cancel();
        }
        *lock(&self.running) =
            Some(RunningStatement { token: token.clone(), spinner: spinner.clone(), only_reads });
        self.thread.unpark();
        let outcome = token.run(|| statement(&spinner));
        *lock(&self.running) = None;
        outcome
    }

    /// Clears the line for a question to the user.
    pub(super) fn hide_progress(&self) {
        lock(&self.running).iter().for_each(|running| running.spinner.finish_and_clear());
    }
}

fn poll(
    running: &Weak<Mutex<Option<RunningStatement>>>,
    is_interrupted: &AtomicBool,
    progress: &QueryProgress,
) {
    while let Some(running) = running.upgrade() {
        let is_running = lock(&running)
            .as_ref()
            .inspect(|statement| statement.attend(is_interrupted.load(Ordering::Relaxed), progress))
            .is_some();
        if is_running { thread::sleep(POLL_EVERY) } else { thread::park() }
    }
}

impl RunningStatement {
    fn attend(&self, is_interrupted: bool, progress: &QueryProgress) {
        if is_interrupted || (self.only_reads && Out::check_open().is_err()) {
            self.token.cancel();
        }
        if self.spinner.elapsed() >= QUIET_FOR && !self.spinner.is_finished() {
            self.spinner.set_message(match progress.rows() {
                (_, 0) => "running".into(),
                (read, all) => format!("read {} of {} rows", HumanCount(read.min(all)), HumanCount(all)),
            });
            self.spinner.tick();
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
