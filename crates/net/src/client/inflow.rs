//! What a client has received on one stream, and how the stream goes on after a broken connection.
//!
//! Frames are held back until the end of their batch, so that a break usually loses nothing that the reader
//! has seen and the stream resumes. A batch too large to hold is let through; a break inside it resets.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::protocol::{Answer, cost};

/// The most that a stream has queued and in flight, but for one frame.
pub(super) const WINDOW: usize = 1 << 20;
const MOST_HELD: usize = WINDOW / 2;
/// Credit goes back in amounts of this size. With [`MOST_HELD`] it is under the window, so the server
/// always has some left when the reader has nothing to take.
const CREDIT_STEP: usize = WINDOW / 4;

/// What the reader of a stream is given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Item {
    Frame(Answer, Bytes),
    /// The connection broke. What follows, up to the next `Ready`, makes up for it.
    Interrupted,
}

/// How a stream is asked for again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Restart {
    /// The reader has seen nothing.
    AsAtFirst,
    /// The reader has seen exactly what precedes this encoded token.
    From(Bytes),
    /// The reader has seen a part of something.
    Torn,
}

#[derive(Debug)]
pub(super) struct Inflow {
    released: VecDeque<Item>,
    held: Vec<Item>,
    /// Of both queues.
    queued_cost: usize,
    held_cost: usize,
    /// Taken by the reader, and not yet given back as credit. It starts below 0 if the queue is overfull.
    owed: isize,
    restart: Restart,
    interrupted: bool,
}

impl Inflow {
    pub(super) fn new() -> Self {
        Self {
            released: VecDeque::new(),
            held: Vec::new(),
            queued_cost: 0,
            held_cost: 0,
            owed: 0,
            restart: Restart::AsAtFirst,
            interrupted: false,
        }
    }

    pub(super) fn restart(&self) -> &Restart {
        &self.restart
    }

    /// The credit to open the stream with, on a connection that has not carried it.
    pub(super) fn opening_credit(&mut self) -> usize {
        self.owed = (WINDOW as isize - self.queued_cost as isize).min(0);
        WINDOW.saturating_sub(self.queued_cost)
    }

    /// Adds a frame, and says whether the reader has something new to take.
    pub(super) fn receive(&mut self, kind: Answer, body: Bytes) -> bool {
        self.queued_cost += cost(body.len());
        self.held_cost += cost(body.len());
        self.held.push(Item::Frame(kind, body.clone()));
        match kind {
            Answer::Ready | Answer::Commit => (self.restart, self.interrupted) = (Restart::From(body), false),
            _ if self.held_cost >= MOST_HELD => self.restart = Restart::Torn,
            _ => return false,
        }
        self.release();
        true
    }

    /// Lets the reader have what is held.
    pub(super) fn release(&mut self) {
        self.released.extend(self.held.drain(..));
        self.held_cost = 0;
    }

    /// Forgets the unfinished batch.
    pub(super) fn interrupt(&mut self) {
        self.held.clear();
        self.queued_cost -= std::mem::take(&mut self.held_cost);
        if !std::mem::replace(&mut self.interrupted, true) {
            self.released.push_back(Item::Interrupted);
        }
    }

    pub(super) fn take(&mut self) -> Option<Item> {
        let item = self.released.pop_front()?;
        if let Item::Frame(_, body) = &item {
            self.queued_cost -= cost(body.len());
            self.owed += cost(body.len()) as isize;
        }
        Some(item)
    }

    /// Whether anything waits for the reader. If nothing does, the server has credit.
    pub(super) fn has_backlog(&self) -> bool {
        !self.released.is_empty()
    }

    /// Credit that is due to the server.
    pub(super) fn take_credit(&mut self) -> Option<usize> {
        (self.owed >= CREDIT_STEP as isize).then(|| std::mem::take(&mut self.owed) as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drain(inflow: &mut Inflow) -> Vec<Item> {
        std::iter::from_fn(|| inflow.take()).collect()
    }

    #[test]
    fn a_break_inside_a_small_batch_resumes_from_the_one_before() {
        let mut inflow = Inflow::new();
        inflow.receive(Answer::Ready, "token".into());
        assert!(!inflow.receive(Answer::Changes, "half a batch".into()));
        inflow.interrupt();
        inflow.interrupt();
        assert_eq!(drain(&mut inflow), [Item::Frame(Answer::Ready, "token".into()), Item::Interrupted]);
        assert_eq!(inflow.restart(), &Restart::From("token".into()));
    }

    #[test]
    fn a_break_inside_a_batch_that_was_let_through_tears_the_stream() {
        let mut inflow = Inflow::new();
        inflow.receive(Answer::Ready, "token".into());
        assert!(inflow.receive(Answer::Changes, vec![0; MOST_HELD].into()));
        inflow.interrupt();
        assert_eq!(inflow.restart(), &Restart::Torn);
    }

    /// The server sends while it has credit; the reader and the network do as they please.
    #[test]
    fn the_queue_stays_within_the_window_and_the_stream_never_jams() {
        const LONGEST: usize = 300_000;
        let (mut random, zeros) = (fastrand::Rng::with_seed(1), Bytes::from(vec![0; LONGEST]));
        let mut inflow = Inflow::new();
        let mut credit = inflow.opening_credit() as isize;
        for _ in 0..100_000 {
            match random.u8(..20) {
                0 => {
                    inflow.interrupt();
                    credit = inflow.opening_credit() as isize;
                }
                1..=12 if credit > 0 => {
                    let kind = if random.u8(..8) == 0 { Answer::Commit } else { Answer::Changes };
                    let body = zeros.slice(..random.usize(..LONGEST));
                    credit -= cost(body.len()) as isize;
                    inflow.receive(kind, body);
                }
                13.. => {
                    let had_nothing = inflow.take().is_none();
                    credit += inflow.take_credit().unwrap_or(0) as isize;
                    assert!(!had_nothing || credit > 0);
                }
                _ => {}
            }
            assert!(inflow.queued_cost <= WINDOW + cost(LONGEST));
        }
    }
}
