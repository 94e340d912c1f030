//! Elections on a virtual clock, under pauses, crashes, lost replies, slow reads, clock steps and compaction.
//!
//! The electors and the in-memory log are the real ones. Each schedule checks that:
//!
//! - no deposed leader's write lands;
//! - no two members believe at once that they lead;
//! - terms only rise, and each ends with one loss;
//! - a healthy leader is deposed only by a challenger whose last check came before the leader's claim;
//! - once the faults stop, someone leads and keeps leading.

#[cfg(test)]
mod cases;
mod process;
mod world;

use std::time::Duration;

use keyfold_log::TOMBSTONE_LIFE;

use crate::Candidate;
use crate::machine::{Call, Goal, Machine};
use process::Link;
pub use world::Coverage;
use world::{Fencing, Verdict, World, require};

/// The usual lease. Some members choose half or double.
const LEASE: Duration = Duration::from_secs(3);
const FAULTS: std::ops::Range<u32> = 4..20;
/// How long the members get to settle on a leader once the faults stop.
const RECOVERY_LIMIT: Duration = Duration::from_secs(120);

/// A promise that did not hold.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{promise} (seed {seed}, at {at:?})")]
pub struct Violation {
    /// `run(seed, 1)` repeats it.
    pub seed: u64,
    /// The virtual time.
    pub at: Duration,
    /// What went wrong.
    pub promise: String,
}

/// Runs `count` schedules, with the seeds from `seed` on.
pub fn run(seed: u64, count: u64) -> Result<Coverage, Violation> {
    run_with(seed, count, Fencing::Enforced)
}

fn run_with(first_seed: u64, count: u64, fencing: Fencing) -> Result<Coverage, Violation> {
    (0..count).map(|index| first_seed.wrapping_add(index)).try_fold(Coverage::default(), |coverage, seed| {
        let mut world = World::new(seed, fencing);
        world.coverage = coverage;
        match play(&mut world) {
            Ok(()) => Ok(world.coverage),
            Err(promise) => Err(Violation { seed, at: world.now, promise }),
        }
    })
}

fn play(world: &mut World) -> Verdict {
    for _ in 0..world.rng.u32(2..=5) {
        start_any(world);
    }
    for _ in 0..world.rng.u32(FAULTS) {
        let victim = choose_victim(world)?;
        strike(world, victim)?;
    }
    for id in 0..world.processes.len() {
        world.processes[id].link = Link::default();
    }
    start_any(world);
    let give_up_at = world.now + RECOVERY_LIMIT;
    while world.run_until(give_up_at.saturating_sub(world.now), |world| world.leader().is_some())? {
        let leader = world.leader();
        if !world.run_until(2 * LEASE, |world| world.leader() != leader)? {
            return Ok(());
        }
        require(world.now < give_up_at, "leaders keep changing after the faults have stopped")?;
    }
    Err("nobody leads after the faults have stopped".into())
}

/// Few names, so that some are restarts and some are in use twice.
fn start_any(world: &mut World) {
    let name = ["a", "b", "c", "d", "e", "f"][world.rng.usize(..6)];
    let lease = [LEASE / 2, LEASE, LEASE, LEASE * 2][world.rng.usize(..4)];
    world.start(&Candidate::new("role", name).lease(lease));
}

/// Lets time pass, and picks a process. Leaders and campaigns are where faults do harm, so it leans to those.
fn choose_victim(world: &mut World) -> Result<usize, String> {
    let is_campaigning = |world: &World, id: usize| {
        let process = &world.processes[id];
        let is_mid_call = matches!(process.call, Some(Call::Acquire | Call::FencedAppend(_)));
        is_mid_call && process.is_alive && !process.has_announced_a_term()
    };
    let campaigner = |world: &World| (0..world.processes.len()).find(|&id| is_campaigning(world, id));
    let wait = up_to(world, LEASE);
    let aimed = match world.rng.u8(..3) {
        0 => world.run_until(2 * wait, |world| campaigner(world).is_some()).map(|_| campaigner(world))?,
        1 => world.run_for(wait).map(|()| world.leader().map(|(id, _)| id))?,
        _ => world.run_for(wait).map(|()| None)?,
    };
    let alive: Vec<_> = (0..world.processes.len()).filter(|&id| world.processes[id].is_alive).collect();
    Ok(aimed.unwrap_or(alive[world.rng.usize(..alive.len())]))
}

fn strike(world: &mut World, id: usize) -> Verdict {
    let length = up_to(world, 2 * LEASE);
    let step_ms = world.rng.i64(-3_600_000..3_600_000);
    let kind = world.rng.u8(..15);
    let process = &mut world.processes[id];
    match kind {
        0 => process.link.call_delay = length / 2,
        1 => process.link.reply_delay = length / 2,
        2 => process.link.read_delay = length,
        3 => process.link.refuses_calls = true,
        4 => process.link.loses_replies = true,
        5 => process.link.fails_reads = true,
        6 => process.link = Link::default(),
        7 => process.wall_offset_ms += step_ms,
        8 => world.compact(Duration::ZERO),
        9 => world.compact(2 * TOMBSTONE_LIFE),
        10 => {
            process.is_alive = false;
            start_any(world);
        }
        11 if process.paused_until <= world.now => {
            world.feed(id, Machine::resign)?;
            world.run_for(length / 100)?;
            world.feed(id, |machine, _| machine.stand(Goal::KeepLeading))?;
        }
        _ => world.pause(id, length),
    }
    Ok(())
}

fn up_to(world: &mut World, limit: Duration) -> Duration {
    limit * world.rng.u32(..=1000) / 1000
}

#[cfg(test)]
mod tests {
    use super::{Fencing, run, run_with};

    #[test]
    fn the_promises_hold_under_faults() {
        let coverage = run(0, 300).unwrap();
        assert!(coverage.terms > 600 && coverage.writes_fenced > 300, "{coverage:?}");
        assert!(coverage.leaders_deposed > 0 && coverage.resets > 0, "{coverage:?}");
    }

    #[test]
    fn a_seed_repeats_its_schedule() {
        assert_eq!(run(7, 5).unwrap(), run(7, 5).unwrap());
    }

    #[test]
    fn it_fails_without_the_fence() {
        let violation = run_with(0, 300, Fencing::Removed).unwrap_err();
        assert_eq!(violation.promise, "a deposed leader's write landed");
    }

    #[test]
    #[ignore = "takes a minute in a release build"]
    fn the_promises_hold_over_100_000_schedules() {
        println!("{:?}", run(0, 100_000).unwrap());
    }
}
