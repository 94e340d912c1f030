//! Sharing a millisecond or so of work with spare cores.
//!
//! Unsafe because a pool's threads run work that borrows from its caller. Scoped threads would do, but the caller would
//! wait for each to start, which on a busy machine takes longer than the work.
#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, mpsc};

use crate::{Job, Pool, Queue, cores};

/// Waking a helper costs about as much as one part, so each thread must have several to make.
const PARTS_PER_THREAD: usize = 2;
/// No more results than this wait at once.
const MOST_AHEAD: usize = 128;

/// Gives `consume` what `make` makes of each of `parts`, in order, until it fails. Spare cores make later parts
/// meanwhile. A part should take some tens of microseconds, and must not block.
pub fn map_ahead<'a, P: Sync, T: Send, E>(
    parts: &'a [P],
    make: impl Fn(&'a P) -> T + Sync,
    mut consume: impl FnMut(T) -> Result<(), E>,
) -> Result<(), E> {
    parts.chunks(MOST_AHEAD).try_for_each(|parts| match parts.len() / PARTS_PER_THREAD {
        0 | 1 => parts.iter().map(&make).try_for_each(&mut consume),
        threads => map_with_helpers(parts, threads.min(cores()) - 1, &make, &mut consume),
    })
}

fn map_with_helpers<'a, P: Sync, T: Send, E>(
    parts: &'a [P],
    helpers: usize,
    make: &(impl Fn(&'a P) -> T + Sync),
    consume: &mut impl FnMut(T) -> Result<(), E>,
) -> Result<(), E> {
    let (claimed, (sender, receiver)) = (AtomicUsize::new(0), mpsc::channel());
    let make_next = || {
        let at = claimed.fetch_add(1, Relaxed);
        parts.get(at).map(|part| (at, catch_unwind(AssertUnwindSafe(|| make(part)))))
    };
    let help = || _ = std::iter::from_fn(make_next).try_for_each(|made| sender.send(made).ok());
    // The receiver is dropped with this closure, which stops the helpers.
    with_helpers(helpers, &help, move || {
        let mut made = Vec::from_iter(parts.iter().map(|_| None));
        for due in 0..parts.len() {
            let outcome = loop {
                if let Some(outcome) = made[due].take() {
                    break outcome;
                }
                let next = receiver.try_recv().ok().or_else(make_next).or_else(|| receiver.recv().ok());
                let (at, outcome) = next.expect("the caller holds the sender");
                made[at] = Some(outcome);
            };
            consume(outcome.unwrap_or_else(|panic| resume_unwind(panic)))?;
        }
        Ok(())
    })
}

/// Runs `work`, while up to `count` other threads run `help`. A call that none has started by then is made here.
fn with_helpers<T>(count: usize, help: &(dyn Fn() + Sync), work: impl FnOnce() -> T) -> T {
    static QUEUE: LazyLock<Queue> = LazyLock::new(|| Queue::narrow(Pool::helpers(), cores() - 1));
    struct WaitOnDrop(Option<Job<()>>);

    impl Drop for WaitOnDrop {
        fn drop(&mut self) {
            self.0.take().into_iter().for_each(Job::wait);
        }
    }

    // SAFETY: only the jobs use it, and each has ended before this call returns or unwinds.
    let help = unsafe { std::mem::transmute::<&(dyn Fn() + Sync), &'static (dyn Fn() + Sync)>(help) };
    let _jobs = Vec::from_iter((0..count).map(|_| WaitOnDrop(Some(QUEUE.spawn(help)))));
    work()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_loop() {
        for (len, stop) in (0..300).step_by(7).flat_map(|len| [(len, len / 2), (len, len)]) {
            let (parts, mut seen) = (Vec::from_iter(0..len), Vec::new());
            let make = |&part: &u32| {
                std::thread::yield_now();
                part
            };
            let outcome = map_ahead(&parts, make, |part| {
                if part == stop {
                    return Err(part);
                }
                seen.push(part);
                Ok(())
            });
            assert_eq!((outcome.err(), seen), ((stop < len).then_some(stop), Vec::from_iter(0..stop)));
        }
    }

    #[test]
    fn a_panic_reaches_the_caller() {
        let make = |&part: &u32| assert_ne!(part, 70);
        assert!(catch_unwind(|| map_ahead(&Vec::from_iter(0..100), make, Ok::<(), ()>)).is_err());
    }
}
