//! Roles as an onlooker sees them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use keyfold_log::{Error, LogStore, Step};
use keyfold_runtime::Wait;
use keyfold_wire::{DecodeError, Reader, varint};

use crate::record::is_probe;
use crate::{COORDINATION_LOG, Entry, RoleState, RoleStateBuilder};

/// How long a description waits on a log that neither gives records nor proves that it has no more.
pub(crate) const SILENCE_LIMIT: Duration = Duration::from_secs(60);

/// A role's leader and roster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RoleInfo {
    /// The role's name.
    pub role: String,
    /// Whoever wrote the latest lease, unless it resigned.
    pub leader: Option<LeaderInfo>,
    /// The members that stand for the role, in their order of succession.
    pub roster: Vec<String>,
    /// How many malformed records were skipped in the role's partition, which other roles share.
    pub skipped: u64,
}

/// The holder of a role's latest lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaderInfo {
    /// Its name.
    pub member: String,
    /// Rises from each leader to the next.
    pub term: u64,
    /// When the lease ends unless it is renewed: milliseconds since 1970, by the leader's clock.
    pub deadline: i64,
    /// Whether that had passed by the reader's clock. It is a hint, since clocks differ.
    pub expired: bool,
}

impl RoleInfo {
    pub(crate) fn new(state: &RoleState, skipped: u64, wall_ms: i64) -> Self {
        let leader = state.holding.as_ref().map(|holding| LeaderInfo {
            member: holding.lease.member.to_string(),
            term: holding.term,
            deadline: holding.lease.deadline,
            expired: !holding.lease.is_live(wall_ms),
        });
        let roster = state.roster.iter().map(|seat| seat.member.to_string()).collect();
        Self { role: state.role.to_string(), leader, roster, skipped }
    }

    /// Appends its bytes.
    pub fn encode(&self, out: &mut Vec<u8>) {
        varint::put_bytes(out, self.role.as_bytes());
        out.push(self.leader.as_ref().map_or(0, |leader| 1 + u8::from(leader.expired)));
        if let Some(leader) = &self.leader {
            varint::put_bytes(out, leader.member.as_bytes());
            varint::put(out, leader.term);
            varint::put_signed(out, leader.deadline);
        }
        varint::put(out, self.roster.len() as u64);
        self.roster.iter().for_each(|member| varint::put_bytes(out, member.as_bytes()));
        varint::put(out, self.skipped);
    }

    /// Reads what [`encode`](Self::encode) wrote.
    pub fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let role = reader.text()?.into();
        let leader = match reader.byte()? {
            0 => None,
            state @ (1 | 2) => Some(LeaderInfo {
                member: reader.text()?.into(),
                term: reader.varint()?,
                deadline: reader.signed_varint()?,
                expired: state == 2,
            }),
            _ => return Err(DecodeError::Invalid("a lease is in an unknown state")),
        };
        let roster =
            (0..reader.count()?).map(|_| reader.text().map(String::from)).collect::<Result<_, _>>()?;
        Ok(Self { role, leader, roster, skipped: reader.varint()? })
    }
}

/// Every role of `store` that has a leader or a member, in order of name. It creates nothing.
pub fn describe_all(store: &dyn LogStore) -> Result<Vec<RoleInfo>, Error> {
    let mut follower = match store.open(COORDINATION_LOG) {
        Err(Error::NotFound { .. }) => return Ok(Vec::new()),
        opened => opened?.follow_uncommitted(None)?,
    };
    let mut folds = BTreeMap::new();
    let mut skipped = BTreeMap::<u32, u64>::new();
    let mut last_progress = Instant::now();
    let (mut watching, mut wait) = (false, Wait::new(awaited));
    loop {
        let step = follower.poll(&mut |record| match Entry::decode(&record) {
            Ok(entry) => {
                let role = entry.key.role();
                let new_fold = || (RoleStateBuilder::new(role.clone()), record.partition);
                folds.entry(role.clone()).or_insert_with(new_fold).0.apply(entry);
            }
            Err(_) if is_probe(&record) => {}
            Err(_) => *skipped.entry(record.partition).or_default() += 1,
        })?;
        match step {
            Step::CaughtUp => break,
            Step::Reset(_) => (folds, skipped) = Default::default(),
            Step::More | Step::Commit => last_progress = Instant::now(),
            Step::Idle if last_progress.elapsed() > SILENCE_LIMIT => return Err(timed_out()),
            Step::Idle if watching => thread::park_timeout(wait.slice()?),
            Step::Idle => {
                follower.set_waker(Unpark::current_thread())?;
                watching = true;
            }
        }
    }
    let now = store.clock().now_ms();
    let describe = |(fold, partition): &(RoleStateBuilder, u32)| {
        RoleInfo::new(&fold.build(), skipped.get(partition).copied().unwrap_or(0), now)
    };
    Ok(folds.values().map(describe).filter(|role| role.leader.is_some() || !role.roster.is_empty()).collect())
}

/// Completes "waiting for", of a description.
pub(crate) fn awaited() -> String {
    "the store's roles to be read".into()
}

pub(crate) fn timed_out() -> Error {
    Error::Unavailable("timed out reading the store's roles".into())
}

/// Wakes a thread that has parked.
pub(crate) struct Unpark(Thread);

impl Unpark {
    pub(crate) fn current_thread() -> Waker {
        Arc::new(Self(thread::current())).into()
    }
}

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
