//! What a process's tables share, so that one in trouble delays no other: threads, memory and a caller's patience.
//!
//! ```
//! use std::time::Duration;
//! use keyfold_runtime::{CancelToken, Pool, Queue, Wait};
//!
//! let token = CancelToken::new().timeout(Duration::from_millis(20));
//! let job = Queue::new(Pool::calls()).spawn(move || {
//!     token.run(|| -> Result<(), _> {
//!         let mut wait = Wait::new(|| "a bus".into());
//!         loop {
//!             std::thread::sleep(wait.slice()?);
//!         }
//!     })
//! });
//! let gave_up: keyfold_runtime::Interrupted = job.wait().unwrap_err();
//! assert_eq!(gave_up.to_string(), "the time allowed ran out while waiting for a bus");
//! ```
//!
//! This crate must not know about logs, tables or any async runtime.

mod ahead;
mod budget;
mod cancel;
mod job;
mod memory_limit;
mod meter;
mod pool;
mod registry;
mod spin;
mod task;
mod timer;
mod wait;

pub use ahead::map_ahead;
pub use budget::{Budget, OverBudget, Reservation, Share};
pub use cancel::{CancelToken, Interrupted, check_cancelled, uncancelled};
pub use job::Job;
pub use memory_limit::is_address_space_limited;
pub use meter::MemoryMeter;
pub use pool::{Pool, Queue, blocking, cores};
pub use registry::{Registration, Registry, drop_on_pool};
pub use spin::Spin;
pub use task::{Next, Step, Task};
pub use wait::{Turns, Wait, lock};
