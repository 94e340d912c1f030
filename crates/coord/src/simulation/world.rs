//! Processes, a store and the time between them, with the promises checked at every event.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use fastrand::Rng;
use keyfold_log::{Batch, Clock, Error, FenceToken, Log, LogStore, MemoryStore, Settings, Step, Writer};

use super::process::Process;
use crate::machine::{Action, Call, Goal, Machine};
use crate::view::Reading;
use crate::{COORDINATION_LOG, Candidate, Change, port};

/// The longest that a message takes when nothing is wrong.
const LATENCY: Duration = Duration::from_millis(3);
const READ_RETRY: Duration = Duration::from_millis(100);

/// The promise that was broken, if any.
pub(super) type Verdict = Result<(), String>;

/// What the schedules went through, as evidence that they tested something.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    /// Messages and timers.
    pub events: u64,
    /// Terms that began.
    pub terms: u64,
    /// Writes of deposed leaders that the log refused.
    pub writes_fenced: u64,
    /// Healthy leaders deposed by a challenger that was held up.
    pub leaders_deposed: u64,
    /// Times that compaction made a member read its role again.
    pub resets: u64,
}

#[derive(Clone, Copy)]
pub(super) enum Fencing {
    Enforced,
    /// Leaders write as anyone may, to show that the simulation can tell.
    #[cfg_attr(not(test), expect(dead_code))]
    Removed,
}

enum Event {
    Timer,
    /// The store carries out the process's call.
    Perform,
    Reply(Result<Option<FenceToken>, Error>),
    /// The store serves a read.
    Read,
    /// Readings arrive, each with the time of the latest request for a catch-up.
    Deliver(Vec<(Reading, Duration)>),
    /// A write to a table, by a program that does not stop to ask whether it still leads.
    Write {
        term: u64,
        acquisition: u64,
        writer: Arc<dyn Writer>,
    },
}

pub(super) struct World {
    pub now: Duration,
    pub rng: Rng,
    pub processes: Vec<Process>,
    pub coverage: Coverage,
    pub store: Arc<MemoryStore>,
    store_clock_ms: Arc<AtomicI64>,
    table: Arc<dyn Log>,
    fencing: Fencing,
    /// By time, then by order of scheduling.
    events: BTreeMap<(Duration, u64), (usize, Event)>,
    scheduled: u64,
    acquisitions: u64,
    last_term: Option<u64>,
}

impl World {
    pub(super) fn new(seed: u64, fencing: Fencing) -> Self {
        let store_clock_ms = Arc::new(AtomicI64::new(0));
        let clock = store_clock_ms.clone();
        let store = Arc::new(MemoryStore::with_clock(Clock::from_fn(move || clock.load(Ordering::Relaxed))));
        Self {
            now: Duration::ZERO,
            rng: Rng::with_seed(seed),
            processes: Vec::new(),
            coverage: Coverage::default(),
            table: store.create("table", &Settings::default()).expect("the store is new"),
            store,
            store_clock_ms,
            fencing,
            events: BTreeMap::new(),
            scheduled: 0,
            acquisitions: 0,
            last_term: None,
        }
    }

    /// Starts a process that stands for ever, and gives its index.
    pub(super) fn start(&mut self, candidate: &Candidate) -> usize {
        let config = candidate.config().expect("the simulation's candidates are valid");
        let parts =
            port::connect(self.store.clone(), &config, self.rng.u64(..)).expect("memory does not fail");
        self.processes.push(Process::new(parts, self.rng.u32(995..=1005)));
        let id = self.processes.len() - 1;
        self.processes[id].machine.stand(Goal::KeepLeading);
        self.set_timer(id, self.now);
        self.wake_reader(id);
        id
    }

    pub(super) fn pause(&mut self, id: usize, length: Duration) {
        let process = &mut self.processes[id];
        process.paused_until = process.paused_until.max(self.now + length);
        process.delayed_until = process.delayed_until.max(process.paused_until);
    }

    /// Compacts the coordination log as it would be `age` later. Past a day, that drops tombstones.
    pub(super) fn compact(&mut self, age: Duration) {
        self.store_clock_ms.fetch_add(age.as_millis() as i64, Ordering::Relaxed);
        self.store.open(COORDINATION_LOG).and_then(|log| log.compact()).expect("memory does not fail");
        self.wake_readers();
    }

    /// The process that believes that it leads, and its term.
    pub(super) fn leader(&self) -> Option<(usize, u64)> {
        self.processes.iter().enumerate().find_map(|(id, process)| Some((id, process.term(self.now)?)))
    }

    pub(super) fn run_for(&mut self, length: Duration) -> Verdict {
        self.run_until(length, |_| false).map(drop)
    }

    /// Runs until `is_done`, or for `limit`, and says whether it is done.
    pub(super) fn run_until(
        &mut self,
        limit: Duration,
        is_done: impl Fn(&Self) -> bool,
    ) -> Result<bool, String> {
        let end = self.now + limit;
        while !is_done(self) {
            let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= end) else {
                self.now = end;
                return Ok(false);
            };
            self.now = next.key().0;
            let (id, event) = next.remove();
            self.coverage.events += 1;
            self.dispatch(id, event)?;
        }
        Ok(true)
    }

    /// Gives a process's machine an input, and schedules what follows from it.
    pub(super) fn feed(&mut self, id: usize, input: impl FnOnce(&mut Machine, Duration)) -> Verdict {
        let process = &mut self.processes[id];
        let now = process.clocks(self.now);
        input(&mut process.machine, now.monotonic);
        if let Some(deadline) = process.machine.advance(now) {
            let at = process.true_time(deadline);
            self.set_timer(id, at);
        }
        while let Some(action) = self.processes[id].machine.next_action() {
            let process = &mut self.processes[id];
            match action {
                Action::CatchUp(ticket) => {
                    process.wanted_ticket = ticket;
                    self.wake_reader(id);
                }
                Action::Call(call) => {
                    process.checked_at = process.proven_at;
                    process.call = Some(call);
                    let delay = process.link.call_delay;
                    self.send(id, delay, Event::Perform);
                }
                Action::Announce(change) => self.announce(id, change)?,
            }
        }
        let leaders = self.processes.iter().filter(|process| process.term(self.now).is_some()).count();
        require(leaders <= 1, "two members believe that they lead")
    }

    fn dispatch(&mut self, id: usize, event: Event) -> Verdict {
        let process = &mut self.processes[id];
        // What a process sent before it died may still arrive.
        if !process.is_alive && !matches!(event, Event::Perform | Event::Write { .. }) {
            return Ok(());
        }
        if matches!(event, Event::Timer) && process.timer.take_if(|at| *at == self.now).is_none() {
            return Ok(());
        }
        if self.now < process.paused_until {
            let resume_at = process.paused_until;
            match event {
                Event::Timer => self.set_timer(id, resume_at),
                event => self.schedule(resume_at, id, event),
            }
            return Ok(());
        }
        match event {
            Event::Timer => self.feed(id, |_, _| {}),
            Event::Perform => self.perform(id),
            Event::Reply(reply) => {
                self.feed(id, |machine, now| machine.on_reply(reply.as_ref().copied(), now))
            }
            Event::Read => {
                self.read(id);
                Ok(())
            }
            Event::Deliver(readings) => self.deliver(id, readings),
            Event::Write { term, acquisition, writer } => self.write(id, term, acquisition, writer),
        }
    }

    fn perform(&mut self, id: usize) -> Verdict {
        let process = &mut self.processes[id];
        let (call, link) = (process.call.take().expect("each call is performed once"), process.link);
        let mut reply =
            if link.refuses_calls { Err(unreachable_store()) } else { process.caller.perform(&call) };
        match &reply {
            Ok(Some(fence)) => {
                self.check_challenge(id)?;
                self.acquisitions += 1;
                let process = &mut self.processes[id];
                (process.fence, process.claimed_at) = (Some((self.acquisitions, fence.clone())), None);
            }
            Ok(None) => {
                if matches!(call, Call::FencedAppend(_)) {
                    process.claimed_at.get_or_insert(self.now);
                }
                self.wake_readers();
            }
            Err(_) => {}
        }
        if link.loses_replies {
            reply = Err(unreachable_store());
        }
        self.send(id, link.reply_delay, Event::Reply(reply.map(|fence| fence.map(|fence| fence.token()))));
        Ok(())
    }

    /// A healthy leader may be deposed only by a challenger whose last check came before the leader's claim,
    /// and that was then held up, or ran neck and neck with it.
    fn check_challenge(&mut self, challenger: usize) -> Verdict {
        let Some(leader) = self.leader().map(|(id, _)| &self.processes[id]) else { return Ok(()) };
        let has_fence =
            leader.fence.as_ref().is_some_and(|&(acquisition, _)| acquisition == self.acquisitions);
        let Some(claimed_at) = leader.claimed_at.filter(|_| has_fence) else { return Ok(()) };
        let challenger = &self.processes[challenger];
        let was_held_up = challenger.delayed_until > challenger.checked_at;
        let is_excused =
            challenger.checked_at <= claimed_at && (was_held_up || self.now <= claimed_at + 2 * LATENCY);
        self.coverage.leaders_deposed += 1;
        require(is_excused, "a healthy leader was deposed")
    }

    fn read(&mut self, id: usize) {
        let process = &mut self.processes[id];
        if process.link.fails_reads {
            return self.schedule(self.now + READ_RETRY, id, Event::Read);
        }
        let mut readings = Vec::new();
        // A read may stop short, which holds the process up as a slow one does.
        while process.has_news && self.rng.u8(..16) != 0 {
            let (reading, outcome) = process.tail.read(process.wanted_ticket);
            outcome.expect("memory does not fail");
            if reading.ticket != process.asked.0 {
                process.asked = (reading.ticket, self.now);
            }
            process.has_news = reading.step != Step::Idle;
            readings.push((reading, process.asked.1));
        }
        let delay = process.link.read_delay + if process.has_news { LATENCY } else { Duration::ZERO };
        self.send(id, delay, Event::Deliver(readings));
    }

    fn deliver(&mut self, id: usize, readings: Vec<(Reading, Duration)>) -> Verdict {
        for (reading, asked_at) in readings {
            match reading.step {
                Step::CaughtUp => self.processes[id].proven_at = asked_at,
                Step::Reset(_) => self.coverage.resets += 1,
                _ => {}
            }
            self.feed(id, |machine, now| machine.on_reading(reading, now))?;
        }
        self.processes[id].is_reading = false;
        if self.processes[id].has_news {
            self.wake_reader(id);
        }
        Ok(())
    }

    fn announce(&mut self, id: usize, change: Change) -> Verdict {
        let process = &mut self.processes[id];
        let is_loss = matches!(change, Change::Lost);
        require(is_loss == process.has_announced_a_term(), "a term did not end with exactly one loss")?;
        process.changes.push((self.now, change.clone()));
        let Change::Leading { term } = change else { return Ok(()) };
        require(self.last_term.replace(term) < Some(term), "a term did not rise")?;
        self.coverage.terms += 1;
        let (acquisition, fence) = process.fence.clone().expect("a leader has acquired");
        let writer = match self.fencing {
            Fencing::Enforced => fence.writer(&*self.table),
            Fencing::Removed => self.table.writer(),
        };
        let writer = writer.expect("memory does not fail");
        self.send(id, Duration::ZERO, Event::Write { term, acquisition, writer });
        Ok(())
    }

    fn write(&mut self, id: usize, term: u64, acquisition: u64, writer: Arc<dyn Writer>) -> Verdict {
        let has_landed = writer.append(Batch::new().put("term", term.to_be_bytes())).is_ok();
        let is_deposed = acquisition != self.acquisitions;
        require(!(has_landed && is_deposed), "a deposed leader's write landed")?;
        require(has_landed || is_deposed, "the write of a leader that holds the fence was refused")?;
        let process = &self.processes[id];
        if is_deposed {
            self.coverage.writes_fenced += 1;
            return if process.is_alive {
                self.feed(id, |machine, _| machine.on_fenced(term))
            } else {
                Ok(())
            };
        }
        if process.is_alive {
            let pause = Duration::from_millis(self.rng.u64(..2000));
            self.schedule(self.now + pause, id, Event::Write { term, acquisition, writer });
        }
        Ok(())
    }

    pub(super) fn wake_readers(&mut self) {
        (0..self.processes.len()).for_each(|id| self.wake_reader(id));
    }

    fn wake_reader(&mut self, id: usize) {
        let process = &mut self.processes[id];
        process.has_news = true;
        if process.is_alive && !std::mem::replace(&mut process.is_reading, true) {
            self.send(id, Duration::ZERO, Event::Read);
        }
    }

    /// An earlier timer stands, since the machine names its next deadline whenever one fires.
    fn set_timer(&mut self, id: usize, at: Duration) {
        if self.processes[id].timer.is_none_or(|set| at < set) {
            self.processes[id].timer = Some(at);
            self.schedule(at, id, Event::Timer);
        }
    }

    fn send(&mut self, id: usize, delay: Duration, event: Event) {
        let at = self.now + delay + LATENCY * self.rng.u32(1..=100) / 100;
        if !delay.is_zero() {
            self.processes[id].delayed_until = self.processes[id].delayed_until.max(at);
        }
        self.schedule(at, id, event);
    }

    fn schedule(&mut self, at: Duration, id: usize, event: Event) {
        self.scheduled += 1;
        self.events.insert((at, self.scheduled), (id, event));
    }
}

pub(super) fn require(holds: bool, otherwise: &str) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

fn unreachable_store() -> Error {
    Error::Unavailable("the store cannot be reached".into())
}
