//! The elector as a state machine. It is given the time and the store's answers, and says what to do.
//!
//! ```text
//! Waiting ─► Checking ─► Acquiring ─► Confirming ─► Claiming ─► Leading ─► Releasing
//! its turn   catch up    take the     catch up      write the   renew      free the
//!                        fence        again         lease                  role
//! ```
//!
//! Every phase can fall back to `Waiting`. One call to the store is in flight at a time, so a release never
//! overtakes a renewal. Deadlines do not depend on calls, so one that hangs cannot hide a loss.

use std::collections::VecDeque;
use std::time::Duration;

use keyfold_log::{Batch, Error, FenceToken};

use crate::candidate::Config;
use crate::draft::Draft;
use crate::view::{Now, Reading, View};
use crate::{Name, queue};

/// What happened to a member's candidacy.
#[derive(Clone, Debug)]
pub enum Change {
    /// The member leads.
    Leading {
        /// Rises from each leader of the role to the next.
        term: u64,
    },
    /// The term is over, by resignation or otherwise. It comes once for each `Leading`.
    Lost,
    /// The member waits its turn. It comes again whenever the leader changes.
    Waiting {
        /// Who holds the lease, if anyone does.
        leader: Option<String>,
    },
    /// The store failed, and the elector will try again. The same failure is not reported twice in a row.
    Trouble(Error),
}

/// What the member wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Goal {
    StayOut,
    LeadOnce,
    KeepLeading,
}

/// What the driver is to do.
pub(crate) enum Action {
    /// Prove a catch-up that is asked for after now, and report it with this ticket or a later one.
    CatchUp(u64),
    /// Call the store, and give the outcome to [`Machine::on_reply`].
    Call(Call),
    Announce(Change),
}

#[derive(Clone, Debug)]
pub(crate) enum Call {
    Acquire,
    Append(Batch),
    /// Append under the fence that was acquired last.
    FencedAppend(Batch),
}

#[derive(Clone, Copy)]
enum Phase {
    Waiting,
    Checking { since: Duration, ticket: u64, lease_offset: Option<u64> },
    Acquiring { since: Duration },
    Confirming { since: Duration, ticket: u64, token: FenceToken },
    Claiming { since: Duration, sent_at: Duration, token: FenceToken, replaced: Option<u64> },
    Leading { term: u64, token: FenceToken, renewed_at: Duration },
    Releasing { retry_until: Duration },
}

/// Why the call in flight was made.
#[derive(Clone, Copy)]
enum Purpose {
    Register,
    Leave,
    Acquire,
    Claim,
    Renew { sent_at: Duration },
    Release,
}

/// Whether the member is in the roster.
#[derive(Clone, Copy, PartialEq)]
enum Enrolment {
    Out,
    /// It must register, or else leave.
    Unsure,
    /// The view shows the registration once `ticket` is proven.
    In {
        since: Duration,
        ticket: u64,
    },
}

pub(crate) struct Machine {
    config: Config,
    partition: u32,
    instance: u64,
    view: View,
    goal: Goal,
    phase: Phase,
    enrolment: Enrolment,
    in_flight: Option<Purpose>,
    last_ticket: u64,
    /// After a failure, no call is made before this.
    retry_at: Duration,
    /// The stagger, widened if campaigns take so long that they collide.
    stagger: Duration,
    /// The leader that the last [`Change::Waiting`] named.
    announced: Option<Option<Name>>,
    actions: VecDeque<Action>,
}

impl Machine {
    /// `instance` must be random.
    pub(crate) fn new(config: Config, partition: u32, instance: u64) -> Self {
        Self {
            view: View::new(config.role.clone()),
            stagger: config.stagger,
            config,
            partition,
            instance,
            goal: Goal::StayOut,
            phase: Phase::Waiting,
            enrolment: Enrolment::Out,
            in_flight: None,
            last_ticket: 0,
            retry_at: Duration::ZERO,
            announced: None,
            actions: VecDeque::new(),
        }
    }

    pub(crate) fn view(&self) -> &View {
        &self.view
    }

    pub(crate) fn goal(&self) -> Goal {
        self.goal
    }

    /// The term that the member leads at `now`, and when it ends unless it is renewed.
    pub(crate) fn term(&self, now: Duration) -> Option<(u64, Duration)> {
        let Phase::Leading { term, renewed_at, .. } = self.phase else { return None };
        Some((term, renewed_at + self.config.hold())).filter(|&(_, end)| now < end)
    }

    /// Whether the member has registered, and has since seen what looks like a live leader.
    pub(crate) fn is_outranked(&self, now: Now) -> bool {
        matches!(self.phase, Phase::Waiting) && self.enrolled_since().is_some() && self.view.seems_held(now)
    }

    /// Whether nothing of the member is left in the store.
    pub(crate) fn is_out(&self) -> bool {
        self.enrolment == Enrolment::Out && matches!(self.phase, Phase::Waiting) && self.in_flight.is_none()
    }

    pub(crate) fn stand(&mut self, goal: Goal) {
        self.goal = self.goal.max(goal);
    }

    /// Stops leading at once. The role is then freed and the member leaves the roster.
    pub(crate) fn resign(&mut self, now: Duration) {
        match self.phase {
            Phase::Leading { .. } => {
                self.lose();
                self.release(now);
            }
            Phase::Claiming { .. } => self.release(now),
            Phase::Releasing { .. } => {}
            _ => self.requeue(),
        }
        self.goal = Goal::StayOut;
        self.announced = None;
    }

    /// The store refused a write made under the fence of `fenced_term`.
    pub(crate) fn on_fenced(&mut self, fenced_term: u64) {
        if matches!(self.phase, Phase::Leading { term, .. } if term == fenced_term) {
            self.lose();
        }
    }

    pub(crate) fn on_reading(&mut self, reading: Reading, now: Duration) {
        self.view.read(reading, now);
    }

    /// Takes the outcome of the call in flight. A failure may have taken effect all the same.
    pub(crate) fn on_reply(&mut self, reply: Result<Option<FenceToken>, &Error>, now: Duration) {
        let Some(purpose) = self.in_flight.take() else { return };
        let is_fenced = matches!(reply, Err(Error::Fenced { .. }));
        if reply.is_err() && !is_fenced {
            self.retry_at = now + self.config.retry_pause();
        }
        match (purpose, self.phase, reply) {
            (Purpose::Register, _, Ok(_)) => {
                self.enrolment = Enrolment::In { since: now, ticket: self.catch_up() }
            }
            (Purpose::Leave, _, Ok(_)) => self.enrolment = Enrolment::Out,
            (Purpose::Acquire, Phase::Acquiring { since }, Ok(Some(token))) => {
                self.phase = Phase::Confirming { since, ticket: self.catch_up(), token };
            }
            (Purpose::Acquire, Phase::Acquiring { .. }, _) => self.requeue(),
            (Purpose::Claim, Phase::Claiming { .. }, Ok(_)) => _ = self.catch_up(),
            (Purpose::Claim, Phase::Claiming { since, .. }, Err(_)) if is_fenced => self.collide(since, now),
            (Purpose::Claim, Phase::Claiming { .. }, Err(_)) => self.release(now),
            // A renewal that is answered too late revives nothing: the loss may have been acted on.
            (Purpose::Renew { sent_at }, Phase::Leading { term, token, .. }, Ok(_))
                if self.term(now).is_some() =>
            {
                self.phase = Phase::Leading { term, token, renewed_at: sent_at };
            }
            (Purpose::Renew { .. }, Phase::Leading { .. }, _) if is_fenced => self.lose(),
            (Purpose::Release, _, Ok(_)) => (self.phase, self.enrolment) = (Phase::Waiting, Enrolment::Out),
            (Purpose::Release, Phase::Releasing { retry_until }, _) if is_fenced || now >= retry_until => {
                self.requeue();
            }
            _ => {}
        }
    }

    /// Does all that is due, and says when to call again if nothing else happens first.
    pub(crate) fn advance(&mut self, now: Now) -> Option<Duration> {
        loop {
            let phase = std::mem::discriminant(&self.phase);
            let deadline = self.step(now);
            if phase == std::mem::discriminant(&self.phase) {
                return deadline.into_iter().chain([self.retry_at]).filter(|&at| at > now.monotonic).min();
            }
        }
    }

    pub(crate) fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    fn step(&mut self, now: Now) -> Option<Duration> {
        match self.phase {
            Phase::Waiting => return self.wait(now),
            Phase::Checking { since, ticket, lease_offset } if self.view.has_proven(ticket) => {
                self.challenge(since, lease_offset, now.monotonic);
            }
            Phase::Confirming { since, ticket, token } if self.view.has_proven(ticket) => {
                self.claim(since, token, now);
            }
            Phase::Claiming { since, sent_at, token, replaced } => {
                // A win that is known this late could lapse before its first renewal is answered.
                let too_late = sent_at + self.config.lease / 2;
                if now.monotonic >= too_late {
                    self.widen_stagger(since, now.monotonic);
                    self.release(now.monotonic);
                } else if let Some(term) = self.own_term().filter(|_| self.view.lease_offset != replaced)
                    && self.in_flight.is_none()
                {
                    self.phase = Phase::Leading { term, token, renewed_at: sent_at };
                    self.stagger = self.config.stagger;
                    self.announced = None;
                    self.actions.push_back(Action::Announce(Change::Leading { term }));
                }
                return Some(too_late);
            }
            Phase::Leading { term, token, renewed_at } => return self.lead(term, token, renewed_at, now),
            Phase::Releasing { .. } if self.can_call(now.monotonic) => {
                // Leaving comes first, so that nobody sees a free role with the resigner still in line.
                let batch = self.draft().strike(&self.config.member).release().finish();
                self.call(Purpose::Release, Call::FencedAppend(batch));
            }
            _ => {}
        }
        None
    }

    fn wait(&mut self, now: Now) -> Option<Duration> {
        if self.goal == Goal::StayOut {
            if self.enrolment != Enrolment::Out && self.can_call(now.monotonic) {
                self.enrolment = Enrolment::Unsure;
                self.call(Purpose::Leave, Call::Append(self.draft().strike(&self.config.member).finish()));
            }
            return None;
        }
        let turn = self.turn();
        let is_vacant = self.view.state.holding.is_none();
        if self.own_term().is_none() && (!is_vacant || turn > Some(now.monotonic)) {
            self.announce_waiting();
        }
        if !self.can_call(now.monotonic) {
            return None;
        }
        let was_struck = self.enrolled_since().is_some() && turn.is_none();
        if was_struck || !matches!(self.enrolment, Enrolment::In { .. }) {
            self.enrolment = Enrolment::Unsure;
            self.call(Purpose::Register, Call::Append(self.draft().register(now.wall_ms).finish()));
        } else if turn? <= now.monotonic {
            let lease_offset = self.view.lease_offset;
            self.phase = Phase::Checking { since: now.monotonic, ticket: self.catch_up(), lease_offset };
        }
        turn
    }

    /// Acquiring deposes whoever leads, so it needs fresh proof that nobody does.
    fn challenge(&mut self, since: Duration, lease_offset: Option<u64>, now: Duration) {
        self.phase = Phase::Waiting;
        if now - since > self.stagger {
            self.widen_stagger(since, now);
        } else if self.view.lease_offset == lease_offset && self.turn().is_some_and(|turn| turn <= since) {
            self.phase = Phase::Acquiring { since };
            self.call(Purpose::Acquire, Call::Acquire);
        }
    }

    fn claim(&mut self, since: Duration, token: FenceToken, now: Now) {
        // Someone wrote a lease between the check and the fence. It is fenced off, but it may not know that
        // until its lease ends, so the role is not free.
        if now.monotonic < self.view.free_at() {
            return self.collide(since, now.monotonic);
        }
        // Those who let their turn pass are presumed dead, and delay no later handover. A live one returns.
        let (state, member) = (&self.view.state, &self.config.member);
        let lapsed_holder = state.holder().filter(|&holder| holder != member);
        let draft = queue::ahead_of(state, member).chain(lapsed_holder).fold(self.draft(), Draft::strike);
        let batch = draft.lease(token, None, now.wall_ms).finish();
        self.phase =
            Phase::Claiming { since, sent_at: now.monotonic, token, replaced: self.view.lease_offset };
        self.call(Purpose::Claim, Call::FencedAppend(batch));
    }

    fn lead(&mut self, term: u64, token: FenceToken, renewed_at: Duration, now: Now) -> Option<Duration> {
        let end = renewed_at + self.config.hold();
        if now.monotonic >= end || (self.view.is_synced() && self.own_term() != Some(term)) {
            self.lose();
            return None;
        }
        let renew_at = renewed_at + self.config.renew_every;
        if now.monotonic < renew_at {
            return Some(renew_at);
        }
        if self.can_call(now.monotonic) {
            let mut draft = self.draft();
            if self.view.is_synced() && self.view.state.seat(&self.config.member).is_none() {
                draft = draft.register(now.wall_ms);
            }
            let batch = draft.lease(token, Some(term), now.wall_ms).finish();
            self.call(Purpose::Renew { sent_at: now.monotonic }, Call::FencedAppend(batch));
        }
        Some(end)
    }

    fn lose(&mut self) {
        self.actions.push_back(Action::Announce(Change::Lost));
        if self.goal == Goal::LeadOnce {
            self.goal = Goal::StayOut;
        }
        self.requeue();
    }

    fn release(&mut self, now: Duration) {
        self.phase = Phase::Releasing { retry_until: now + self.config.lease };
    }

    /// Goes to the back of the line.
    fn requeue(&mut self) {
        self.phase = Phase::Waiting;
        if self.enrolment != Enrolment::Out {
            self.enrolment = Enrolment::Unsure;
        }
    }

    /// Gives up a campaign that overlapped another member's.
    fn collide(&mut self, since: Duration, now: Duration) {
        self.widen_stagger(since, now);
        self.requeue();
    }

    /// On a store where a campaign outlasts the stagger, challengers would otherwise depose each other for ever.
    fn widen_stagger(&mut self, since: Duration, now: Duration) {
        self.stagger = ((now - since) * 2).clamp(self.stagger, self.config.lease);
    }

    fn announce_waiting(&mut self) {
        let leader = self.view.state.holder();
        if self.announced.as_ref().map(Option::as_ref) != Some(leader) {
            self.announced = Some(leader.cloned());
            self.actions.push_back(Action::Announce(Change::Waiting { leader: leader.map(Name::to_string) }));
        }
    }

    /// When the member registered, once the view is known to be no older than that.
    fn enrolled_since(&self) -> Option<Duration> {
        match self.enrolment {
            Enrolment::In { since, ticket } if self.view.has_proven(ticket) => Some(since),
            _ => None,
        }
    }

    /// When the member may challenge, if it is in the roster.
    fn turn(&self) -> Option<Duration> {
        let start = self.view.free_at().max(self.enrolled_since()?);
        let delay = queue::delay(&self.view.state, &self.config.member, self.instance, self.stagger)?;
        Some(start.saturating_add(delay))
    }

    /// The term of the latest lease, if this elector wrote it.
    fn own_term(&self) -> Option<u64> {
        let holding = self.view.state.holding.as_ref()?;
        (holding.instance == Some(self.instance)).then_some(holding.term)
    }

    /// Asks for a catch-up, and gives the ticket that will prove it.
    pub(crate) fn catch_up(&mut self) -> u64 {
        self.last_ticket += 1;
        self.actions.push_back(Action::CatchUp(self.last_ticket));
        self.last_ticket
    }

    fn can_call(&self, now: Duration) -> bool {
        self.in_flight.is_none() && now >= self.retry_at
    }

    fn call(&mut self, purpose: Purpose, call: Call) {
        self.in_flight = Some(purpose);
        self.actions.push_back(Action::Call(call));
    }

    fn draft(&self) -> Draft<'_> {
        Draft::new(&self.config, self.partition, self.instance)
    }
}
