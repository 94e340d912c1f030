//! Whose turn it is among one process's writers. A thread whose turn has come also does the jobs of those
//! who wait, which is how they share a sync.

use std::collections::VecDeque;

use foldhash::HashMap;
use parking_lot::{Condvar, Mutex, MutexGuard};

pub(crate) struct Turns<Job, Outcome> {
    queue: Mutex<Queue<Job, Outcome>>,
    changed: Condvar,
}

struct Queue<Job, Outcome> {
    taken: bool,
    next_ticket: u64,
    /// Those with no job need a turn of their own, and nobody overtakes them.
    waiting: VecDeque<(u64, Option<Job>)>,
    outcomes: HashMap<u64, Option<Outcome>>,
}

impl<Job, Outcome> Default for Turns<Job, Outcome> {
    fn default() -> Self {
        let queue =
            Queue { taken: false, next_ticket: 0, waiting: VecDeque::new(), outcomes: HashMap::default() };
        Self { queue: Mutex::new(queue), changed: Condvar::new() }
    }
}

impl<Job, Outcome> Turns<Job, Outcome> {
    /// Waits for a turn.
    pub(crate) fn take(&self) -> Turn<'_, Job, Outcome> {
        let mut queue = self.queue.lock();
        let ticket = queue.join(None);
        while queue.taken || queue.waiting.front().is_some_and(|&(first, _)| first != ticket) {
            self.changed.wait(&mut queue);
        }
        queue.waiting.pop_front();
        self.start(queue)
    }

    /// Waits for a turn, or until another thread has done `job`. The outcome is `None` if that thread panicked.
    pub(crate) fn take_or_share(
        &self,
        job: impl FnOnce() -> Job,
    ) -> Result<Turn<'_, Job, Outcome>, Option<Outcome>> {
        let mut queue = self.queue.lock();
        if !queue.taken && queue.waiting.iter().all(|(_, job)| job.is_some()) {
            return Ok(self.start(queue));
        }
        let job = MutexGuard::unlocked(&mut queue, job);
        let ticket = queue.join(Some(job));
        loop {
            if let Some(outcome) = queue.outcomes.remove(&ticket) {
                return Err(outcome);
            }
            let mut shared = queue.waiting.iter().take_while(|(_, job)| job.is_some());
            if !queue.taken
                && let Some(index) = shared.position(|&(waiting, _)| waiting == ticket)
            {
                queue.waiting.remove(index);
                return Ok(self.start(queue));
            }
            self.changed.wait(&mut queue);
        }
    }

    fn start(&self, mut queue: MutexGuard<'_, Queue<Job, Outcome>>) -> Turn<'_, Job, Outcome> {
        queue.taken = true;
        Turn { turns: self, tickets: Vec::new(), outcomes: Vec::new() }
    }
}

impl<Job, Outcome> Queue<Job, Outcome> {
    fn join(&mut self, job: Option<Job>) -> u64 {
        self.next_ticket += 1;
        self.waiting.push_back((self.next_ticket, job));
        self.next_ticket
    }
}

pub(crate) struct Turn<'a, Job, Outcome> {
    turns: &'a Turns<Job, Outcome>,
    tickets: Vec<u64>,
    /// One for each job that was taken on, in order.
    pub(crate) outcomes: Vec<Outcome>,
}

impl<Job, Outcome> Turn<'_, Job, Outcome> {
    /// Takes on the jobs that wait.
    pub(crate) fn take_on_jobs(&mut self) -> Vec<Job> {
        let mut queue = self.turns.queue.lock();
        let mut jobs = Vec::new();
        while let Some((ticket, job)) = queue.waiting.pop_front_if(|(_, job)| job.is_some()) {
            self.tickets.push(ticket);
            jobs.extend(job);
        }
        jobs
    }
}

impl<Job, Outcome> Drop for Turn<'_, Job, Outcome> {
    fn drop(&mut self) {
        let mut queue = self.turns.queue.lock();
        let mut outcomes = self.outcomes.drain(..);
        queue.outcomes.extend(self.tickets.iter().map(|&ticket| (ticket, outcomes.next())));
        queue.taken = false;
        drop(queue);
        self.turns.changed.notify_all();
    }
}
