//! A follower that misbehaves on demand.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Waker;

use keyfold_log::{Error, Files, Follower, Position, Record, Result, Step};
use keyfold_runtime::check_cancelled;
use parking_lot::Mutex;

/// What all the followers of one log do, and have done.
#[derive(Default)]
pub(super) struct Script {
    /// They panic at a record.
    pub(super) panics: AtomicBool,
    /// They give nothing, as behind an open transaction.
    pub(super) is_held_up: AtomicBool,
    /// Polls fail, and so do catch-ups.
    pub(super) is_down: AtomicBool,
    /// Polls fail if their caller has been cancelled.
    pub(super) heeds_tokens: AtomicBool,
    /// Asking for a catch-up blocks while this is locked.
    pub(super) gate: Mutex<()>,
    /// The log says that its store has an earlier format.
    pub(super) is_old: AtomicBool,
    /// How checkpoints are written.
    pub(super) files: Mutex<Files>,
    pub(super) polls: AtomicUsize,
    pub(super) catch_ups: AtomicUsize,
}

pub(super) struct Scripted(pub(super) Box<dyn Follower>, pub(super) Arc<Script>);

impl Script {
    fn check_up(&self) -> Result<()> {
        if self.is_down.load(SeqCst) { Err(Error::Unavailable("the log is down".into())) } else { Ok(()) }
    }
}

impl Follower for Scripted {
    fn poll(&mut self, sink: &mut dyn FnMut(Record<'_>)) -> Result<Step> {
        let script = &*self.1;
        script.polls.fetch_add(1, SeqCst);
        script.check_up()?;
        if script.heeds_tokens.load(SeqCst) {
            check_cancelled().map_err(Error::Interrupted)?;
        }
        if script.is_held_up.load(SeqCst) {
            return Ok(Step::Idle);
        }
        self.0.poll(&mut |record| {
            sink(record);
            assert!(!script.panics.load(SeqCst), "a broken follower");
        })
    }

    fn position(&self) -> &Position {
        self.0.position()
    }

    fn catch_up(&mut self) -> Result<()> {
        self.1.catch_ups.fetch_add(1, SeqCst);
        drop(self.1.gate.lock());
        self.1.check_up()?;
        self.0.catch_up()
    }

    fn set_waker(&mut self, waker: Waker) -> Result<()> {
        self.0.set_waker(waker)
    }

    fn lag(&self) -> u64 {
        self.0.lag()
    }

    fn waiting_for(&self) -> Option<String> {
        self.1.is_held_up.load(SeqCst).then(|| "an open transaction".into())
    }
}
