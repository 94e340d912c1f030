//! A follower for tests, which checks the contract's rules at every step.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use crate::{Follower, Log, Position, Record, Reset, Result, Step};

const PATIENCE: Duration = Duration::from_secs(60);

/// A [`Record`] that owns its bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are a record's")]
pub struct OwnedRecord {
    pub partition: u32,
    pub offset: u64,
    pub timestamp: i64,
    pub key: Vec<u8>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<u8>,
}

impl From<Record<'_>> for OwnedRecord {
    fn from(Record { partition, offset, timestamp, key, value, headers }: Record<'_>) -> Self {
        let (key, value) = (key.unwrap_or_default().to_vec(), value.map(Vec::from));
        Self { partition, offset, timestamp, key, value, headers: headers.0.to_vec() }
    }
}

/// Collects what a follower gives, and panics if it breaks a rule.
pub struct Tail {
    /// What it polls.
    pub follower: Box<dyn Follower>,
    /// The records of each commit that had any, since the last reset.
    pub commits: Vec<Vec<OwnedRecord>>,
    /// Each reset so far.
    pub resets: Vec<Reset>,
    unfinished: Vec<OwnedRecord>,
    next_offsets: Position,
}

impl std::fmt::Debug for Tail {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tail")
            .field("commits", &self.commits)
            .field("resets", &self.resets)
            .finish_non_exhaustive()
    }
}

impl Tail {
    /// Wraps `follower`.
    pub fn new(follower: Box<dyn Follower>) -> Self {
        let (commits, resets, unfinished, next_offsets) = Default::default();
        Self { follower, commits, resets, unfinished, next_offsets }
    }

    /// Follows `log` from `from` until it has caught up.
    pub fn read(log: &dyn Log, from: Option<&Position>) -> Result<Self> {
        let mut tail = Self::new(log.follow(from, None)?);
        tail.run_until(|_, step| *step == Step::CaughtUp)?;
        Ok(tail)
    }

    /// Polls once.
    pub fn step(&mut self) -> Result<Step> {
        let before = self.unfinished.len();
        let step = self.follower.poll(&mut |record| {
            assert!(record.offset >= self.next_offsets.offset(record.partition), "an offset did not rise");
            self.next_offsets.set_offset(record.partition, record.offset + 1);
            self.unfinished.push(record.into());
        })?;
        match &step {
            Step::More => return Ok(step),
            Step::Commit => {
                self.next_offsets.log_id = self.follower.position().log_id;
                assert!(
                    self.follower.position().covers(&self.next_offsets),
                    "the position is behind a record"
                );
                self.commits.extend(Some(std::mem::take(&mut self.unfinished)).filter(|all| !all.is_empty()));
                return Ok(step);
            }
            Step::CaughtUp => assert!(self.unfinished.is_empty(), "caught up inside a batch"),
            Step::Idle | Step::Reset(_) => assert_eq!(self.unfinished.len(), before, "{step:?} had records"),
        }
        if let Step::Reset(reset) = step {
            self.resets.push(reset);
            (self.commits, self.unfinished, self.next_offsets) = Default::default();
        }
        Ok(step)
    }

    /// Polls until `done`.
    pub fn run_until(&mut self, mut done: impl FnMut(&Self, &Step) -> bool) -> Result<()> {
        let started = Instant::now();
        loop {
            let step = self.step()?;
            if done(self, &step) {
                return Ok(());
            }
            assert!(started.elapsed() < PATIENCE, "the follower never got there");
            if step == Step::Idle {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }

    /// Asks for a catch-up and polls until it is proven.
    pub fn catch_up(&mut self) -> Result<()> {
        self.follower.catch_up()?;
        self.run_until(|_, step| *step == Step::CaughtUp)
    }

    /// Sets a waker, and returns where its wake-ups arrive.
    pub fn wake_ups(&mut self) -> Result<Receiver<()>> {
        struct Notify(Sender<()>);
        impl Wake for Notify {
            fn wake(self: Arc<Self>) {
                let _ = self.0.send(());
            }
        }
        let (sender, receiver) = mpsc::channel();
        self.follower.set_waker(Waker::from(Arc::new(Notify(sender))))?;
        Ok(receiver)
    }

    /// Polls until `done`, going on after [`Step::Idle`] only when woken.
    pub fn sleep_until(&mut self, wake_ups: &Receiver<()>, done: impl Fn(&Self) -> bool) -> Result<()> {
        while !done(self) {
            if self.step()? == Step::Idle {
                wake_ups.recv_timeout(PATIENCE).expect("the follower was not woken");
            }
        }
        Ok(())
    }

    /// Where it stands.
    pub fn position(&self) -> Position {
        self.follower.position().clone()
    }

    /// The committed records.
    pub fn records(&self) -> impl Iterator<Item = &OwnedRecord> {
        self.commits.iter().flatten()
    }

    /// The committed records, as [`batch`](super::batch) takes them.
    pub fn text(&self) -> String {
        let show = |record: &OwnedRecord| match &record.value {
            Some(value) => format!("{}={}", record.key.escape_ascii(), value.escape_ascii()),
            None => record.key.escape_ascii().to_string(),
        };
        self.records().map(show).collect::<Vec<_>>().join(" ")
    }
}
