//! One member's handle on an election.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, unbounded};
use keyfold_log::LogStore;
use keyfold_runtime::Wait;

use crate::driver::{Driver, ElectionState};
use crate::machine::{Change, Goal, Machine};
use crate::{Candidate, Error, Leadership, Result, RoleInfo, info};

/// Follows one role for one member, stands for it when asked, and renews its lease in the background.
///
/// It resigns once it, its clones and every [`Leadership`] that came from it are dropped.
#[derive(Clone)]
pub struct Elector(Arc<Driver>);

impl Elector {
    /// Starts to follow the role. The member does not stand for it yet.
    pub fn start(store: Arc<dyn LogStore>, candidate: &Candidate) -> Result<Self> {
        Ok(Self(Arc::new(Driver::start(store, candidate.config()?)?)))
    }

    /// Waits until the member leads. When that term ends, it does not stand again unless asked.
    ///
    /// It waits through a store that is unavailable, and returns any other failure. If the thread's
    /// [`CancelToken`](keyfold_runtime::CancelToken) ends the wait, the member stops standing.
    pub fn acquire(&self) -> Result<Leadership> {
        self.campaign(None, false)?.ok_or(Error::Resigned)
    }

    /// As [`acquire`](Self::acquire), but leaves the line and gives `None` after `timeout`.
    pub fn acquire_timeout(&self, timeout: Duration) -> Result<Option<Leadership>> {
        self.campaign(Instant::now().checked_add(timeout), false)
    }

    /// Takes the role unless another member leads.
    ///
    /// If the last leader died without resigning, this takes one lease, since only watching proves it dead.
    pub fn try_acquire(&self) -> Result<Option<Leadership>> {
        self.campaign(None, true)
    }

    /// Stands in the background, and again after every loss, until [`resign`](Self::resign).
    /// [`changes`](Self::changes) tells how it goes.
    pub fn stand(&self) {
        let election = &self.0.election;
        election.feed(&mut election.lock(), |machine, _| machine.stand(Goal::KeepLeading));
    }

    /// Stops leading and standing at once, then waits until the role is free for the next member.
    /// After an error, the elector keeps trying to tell the store.
    pub fn resign(&self) -> Result<()> {
        let election = &self.0.election;
        Ok(election.resign(None, Instant::now() + election.config.lease)?)
    }

    /// The current term, if the member leads.
    pub fn leadership(&self) -> Option<Leadership> {
        self.leadership_in(&self.0.election.lock())
    }

    /// The member's changes from now on, after the latest one so far. The channel closes with the elector.
    pub fn changes(&self) -> Receiver<Change> {
        let (listener, changes) = unbounded();
        let mut state = self.0.election.lock();
        if let Some(latest) = state.latest.clone().filter(|latest| !matches!(latest, Change::Lost)) {
            _ = listener.send(latest);
        }
        state.listeners.push(listener);
        changes
    }

    /// The role's leader and roster, with all that was committed before this call.
    pub fn describe(&self) -> Result<RoleInfo> {
        let election = &self.0.election;
        let deadline = Instant::now() + info::SILENCE_LIMIT;
        let mut state = election.lock();
        let failures = state.failure_count();
        let ticket = state.machine.catch_up();
        election.feed(&mut state, |_, _| {});
        let mut wait = Wait::new(info::awaited);
        let mut slice = Duration::ZERO;
        while !state.machine.view().has_proven(ticket) {
            if let Some(error) = state.failure_after(failures) {
                return Err(error.clone().into());
            }
            if !election.wait_in_slices(&mut state, Some(deadline), &mut wait, &mut slice)? {
                return Err(info::timed_out().into());
            }
        }
        Ok(state.machine.view().describe(election.now().wall_ms))
    }

    fn campaign(&self, deadline: Option<Instant>, only_if_free: bool) -> Result<Option<Leadership>> {
        let election = &self.0.election;
        let mut state = election.lock();
        let failures = state.failure_count();
        let resignations = state.resignations;
        state.acquirers += 1;
        let mut wait = Wait::new(|| format!("the role {:?}", election.config.role.as_str()));
        let mut slice = Duration::ZERO;
        let outcome = loop {
            if let Some(leadership) = self.leadership_in(&state) {
                break Ok(Some(leadership));
            }
            if state.resignations != resignations {
                break Err(Error::Resigned);
            }
            if state.machine.goal() == Goal::StayOut {
                election.feed(&mut state, |machine, _| machine.stand(Goal::LeadOnce));
            }
            match state.failure_after(failures) {
                Some(keyfold_log::Error::Unavailable(_)) if !only_if_free => {}
                Some(error) => break Err(error.clone().into()),
                None => {}
            }
            if only_if_free && state.machine.is_outranked(election.now()) {
                break Ok(None);
            }
            match election.wait_in_slices(&mut state, deadline, &mut wait, &mut slice) {
                Ok(true) => {}
                Ok(false) => break Ok(None),
                // A term may have begun meanwhile, and another thread may have it. Giving up would end it.
                Err(error) => break self.leadership_in(&state).map(Some).ok_or_else(|| error.into()),
            }
        };
        state.acquirers -= 1;
        if !matches!(outcome, Ok(Some(_))) && state.acquirers == 0 && state.machine.goal() == Goal::LeadOnce {
            election.feed(&mut state, Machine::resign);
        }
        outcome
    }

    fn leadership_in(&self, state: &ElectionState) -> Option<Leadership> {
        let (term, _) = state.machine.term(self.0.election.now().monotonic)?;
        Some(Leadership::new(self.0.clone(), term, state.fence.clone()?))
    }
}

impl fmt::Debug for Elector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let config = &self.0.election.config;
        f.debug_struct("Elector").field("role", &config.role).field("member", &config.member).finish()
    }
}
