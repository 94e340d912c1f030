//! Leader election whose fence a log enforces.
//!
//! Members of a role register in a log, take turns to challenge for its lease, and renew it while they lead.
//! A leader writes through its [`Leadership`], and the log refuses those writes once the role has moved on.
//!
//! ```
//! use std::sync::Arc;
//! use keyfold_coord::{Candidate, Elector};
//! use keyfold_log::{Batch, Fence, LogStore, MemoryStore, Settings};
//!
//! let store = Arc::new(MemoryStore::new());
//! let jobs = store.create("jobs", &Settings::default())?;
//! let a = Elector::start(store.clone(), &Candidate::new("scheduler", "a"))?;
//! let b = Elector::start(store.clone(), &Candidate::new("scheduler", "b"))?;
//!
//! let first = a.acquire()?;
//! let writer = first.writer(&*jobs)?;
//! writer.append(Batch::new().put("backup", "started"))?;
//! assert!(b.try_acquire()?.is_none());
//!
//! a.resign()?;
//! assert!(b.acquire()?.term() > first.term());
//! assert!(writer.append(Batch::new().put("backup", "done")).is_err());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The records ([`Entry`]), their fold ([`RoleStateBuilder`]) and the rules of succession ([`Timing`]) need no
//! clock, thread or log, and neither does the state machine inside the [`Elector`]. The crate must not know
//! which kind of log it runs on, nor anything of tables.

mod candidate;
mod draft;
mod driver;
mod elector;
mod error;
mod info;
mod leadership;
mod machine;
mod name;
mod port;
mod queue;
mod record;
#[cfg(any(test, feature = "simulation"))]
pub mod simulation;
mod state;
mod succession;
mod view;

pub use candidate::Candidate;
pub use elector::Elector;
pub use error::{Error, Result};
pub use info::{LeaderInfo, RoleInfo, describe_all};
pub use keyfold_log::COORDINATION_LOG;
pub use leadership::Leadership;
pub use machine::Change;
pub use name::Name;
pub use record::{Entry, Key, Lease, Registration, Stamp, Value};
pub use state::{Holding, RoleState, RoleStateBuilder, Seat};
pub use succession::{Decision, Timing};
