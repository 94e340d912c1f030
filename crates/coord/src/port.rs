//! The machine's requests, carried out on a store. Everything here may block.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use keyfold_log::{AppendError, Error, Fence, Follower, Log, LogStore, Result, Step, Writer, partition_of};

use crate::candidate::Config;
use crate::machine::{Call, Machine};
use crate::record::is_probe;
use crate::view::Reading;
use crate::{Entry, Name};

/// Opens or makes the coordination log, and gives the three parts of an elector.
pub(crate) fn connect(
    store: Arc<dyn LogStore>,
    config: &Config,
    instance: u64,
) -> Result<(Machine, Caller, Tail)> {
    let log = store.coordination_log()?;
    let partition = partition_of(config.role.as_str().as_bytes(), log.settings().partitions.unwrap_or(1));
    // No transaction, of this role or another, may hold up an election. Counting an aborted record is safe: it
    // is as if its call had taken effect and then failed, and it still precedes the next holder's records.
    let follower = log.follow_uncommitted(Some(&[partition]))?;
    let tail = Tail { follower, role: config.role.clone(), ticket: 0, is_asking: true };
    let caller = Caller {
        role: config.role.clone(),
        // A successor ends a dead leader's unfinished append. With no successor, this does.
        patience: config.lease - config.renew_every,
        writer: log.writer()?,
        fenced_writer: None,
        store,
        log,
    };
    Ok((Machine::new(config.clone(), partition, instance), caller, tail))
}

/// Makes an elector's calls.
pub(crate) struct Caller {
    store: Arc<dyn LogStore>,
    log: Arc<dyn Log>,
    role: Name,
    patience: Duration,
    writer: Arc<dyn Writer>,
    fenced_writer: Option<Arc<dyn Writer>>,
}

impl Caller {
    /// Gives the fence, if the call was to acquire one.
    pub(crate) fn perform(&mut self, call: &Call) -> Result<Option<Arc<dyn Fence>>> {
        let (writer, batch) = match call {
            Call::Acquire => {
                self.fenced_writer = None;
                let fence = self.store.acquire(self.role.as_str(), self.patience)?;
                self.fenced_writer = Some(fence.writer(&*self.log)?);
                return Ok(Some(fence));
            }
            Call::Append(batch) => (Some(&self.writer), batch),
            Call::FencedAppend(batch) => (self.fenced_writer.as_ref(), batch),
        };
        match writer.ok_or_else(|| Error::Fenced { role: self.role.to_string() })?.append(batch) {
            Ok(_) => Ok(None),
            Err(AppendError::Refused(error) | AppendError::Unknown(error)) => Err(error),
        }
    }
}

/// Follows a role's partition.
pub(crate) struct Tail {
    follower: Box<dyn Follower>,
    role: Name,
    /// The last catch-up that was asked for. A new follower's own counts as 0.
    ticket: u64,
    /// Only one is asked for at a time, so that there is no doubt which a proof answers.
    is_asking: bool,
}

impl Tail {
    pub(crate) fn set_waker(&mut self, waker: Waker) -> Result<()> {
        self.follower.set_waker(waker)
    }

    /// Reads on, and works towards proving the catch-up `wanted`. A failure may follow some records.
    pub(crate) fn read(&mut self, wanted: u64) -> (Reading, Result<()>) {
        let mut reading = Reading { entries: Vec::new(), skipped: 0, step: Step::More, ticket: 0 };
        let outcome = self.read_into(&mut reading, wanted);
        (reading, outcome)
    }

    fn read_into(&mut self, reading: &mut Reading, wanted: u64) -> Result<()> {
        if !self.is_asking && wanted > self.ticket {
            self.follower.catch_up()?;
            (self.ticket, self.is_asking) = (wanted, true);
        }
        reading.step = self.follower.poll(&mut |record| match Entry::decode(&record) {
            Ok(entry) if *entry.key.role() == self.role => reading.entries.push(entry),
            Ok(_) => {}
            Err(_) if is_probe(&record) => {}
            Err(_) => reading.skipped += 1,
        })?;
        reading.ticket = self.ticket;
        match reading.step {
            Step::CaughtUp => self.is_asking = false,
            Step::Reset(_) => self.is_asking = true,
            Step::More | Step::Commit | Step::Idle => {}
        }
        Ok(())
    }
}
