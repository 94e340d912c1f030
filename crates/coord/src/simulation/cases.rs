//! Faults that users of other electors have reported, each scripted on the virtual clock. The world checks
//! its promises throughout, so every case also shows that no two members led at once.

use std::time::Duration;

use keyfold_log::{Batch, FenceToken, LogStore, Write, partition_of};

use super::process::Link;
use super::world::World;
use super::{Fencing, LEASE};
use crate::machine::{Call, Goal, Machine};
use crate::{COORDINATION_LOG, Candidate, Change, Key, Name, Timing, Value, describe_all};

/// Room for a few messages, and for clocks that are half a percent slow.
const MOMENT: Duration = Duration::from_millis(100);
const STAGGER: Duration = Duration::from_millis(500);
const NEVER: Duration = Duration::from_secs(1 << 20);
const HOUR_MS: i64 = 3_600_000;

impl World {
    /// A world in which the members have joined in order, so that the first leads.
    fn of<const N: usize>(members: [&str; N]) -> (Self, [usize; N]) {
        let mut world = Self::new(1, Fencing::Enforced);
        let ids = members.map(|member| world.join(member, LEASE));
        (world, ids)
    }

    fn join(&mut self, member: &str, lease: Duration) -> usize {
        let id = self.start(&Candidate::new("role", member).lease(lease));
        self.pass(MOMENT);
        id
    }

    fn pass(&mut self, length: Duration) {
        self.run_for(length).unwrap();
    }

    #[track_caller]
    fn expect_leader(&mut self, id: usize, limit: Duration) {
        let leads = self.run_until(limit, |world| world.processes[id].term(world.now).is_some()).unwrap();
        assert!(leads, "{:?}", self.story(id));
    }

    /// Stops with the process's next call of that kind on its way to the store.
    #[track_caller]
    fn run_to_call(&mut self, id: usize, is_wanted: fn(&Call) -> bool) {
        assert!(
            self.run_until(3 * LEASE, |world| world.processes[id].call.as_ref().is_some_and(is_wanted))
                .unwrap()
        );
    }

    fn resign(&mut self, id: usize) {
        self.feed(id, Machine::resign).unwrap();
    }

    fn story(&self, id: usize) -> Vec<String> {
        let word = |(_, change): &(Duration, Change)| match change {
            Change::Leading { .. } => "leading".into(),
            Change::Waiting { leader } => format!("after {}", leader.as_deref().unwrap_or("nobody")),
            other => format!("{other:?}").to_lowercase(),
        };
        self.processes[id].changes.iter().map(word).collect()
    }

    fn roster(&self) -> Vec<String> {
        describe_all(&*self.store).unwrap().pop().map(|role| role.roster).unwrap_or_default()
    }

    /// Writes to the role's partition as another program would.
    fn write_foreign(&mut self, key: &[u8], value: &[u8]) {
        let log = self.store.open_or_create(COORDINATION_LOG, &Default::default()).unwrap();
        let partition = Some(partition_of(b"role", log.settings().partitions.unwrap_or(1)));
        let write = Write { key, value: Some(value), partition, ..Write::default() };
        log.writer().unwrap().append(Batch::new().push(write)).unwrap();
        self.wake_readers();
    }
}

fn is_acquire(call: &Call) -> bool {
    matches!(call, Call::Acquire)
}

fn is_fenced_append(call: &Call) -> bool {
    matches!(call, Call::FencedAppend(_))
}

#[test]
fn a_paused_leader_wakes_to_find_its_writes_refused() {
    let (mut world, [a, b]) = World::of(["a", "b"]);
    world.pause(a, 2 * LEASE);
    world.expect_leader(b, LEASE + MOMENT);
    world.pass(2 * LEASE);
    assert_eq!(world.coverage.writes_fenced, 1);
    assert_eq!(world.story(a), ["leading", "lost", "after b"]);
}

#[test]
fn a_win_whose_reply_outlasts_the_lease_is_not_reported() {
    let (mut world, [a, b]) = World::of(["a", "b"]);
    world.resign(a);
    world.run_to_call(b, is_fenced_append);
    world.processes[b].link.reply_delay = LEASE + MOMENT;
    world.pass(LEASE + 2 * MOMENT);
    assert_eq!(world.story(b), ["after a"]);
}

#[test]
fn a_hung_renewal_does_not_hide_the_loss() {
    let (mut world, [a, b]) = World::of(["a", "b"]);
    world.run_to_call(a, is_fenced_append);
    let last_good_renewal = world.now;
    world.pass(MOMENT);
    world.processes[a].link.reply_delay = NEVER;
    world.expect_leader(b, 2 * LEASE);
    let (lost_at, change) = &world.processes[a].changes[1];
    assert!(matches!(change, Change::Lost) && *lost_at < last_good_renewal + LEASE);
}

#[test]
fn a_loss_is_announced_once_and_the_new_leader_is_named() {
    let (mut world, [a, b]) = World::of(["a", "b"]);
    world.processes[a].link = Link { refuses_calls: true, fails_reads: true, ..Link::default() };
    world.expect_leader(b, LEASE + MOMENT);
    world.processes[a].link = Link::default();
    world.pass(3 * LEASE);
    assert_eq!(world.story(a), ["leading", "lost", "after b"]);
    assert_eq!(world.roster(), ["b", "a"]);
}

#[test]
fn a_renewal_that_fails_is_tried_again() {
    let (mut world, [a, _]) = World::of(["a", "b"]);
    world.processes[a].link.refuses_calls = true;
    world.pass(LEASE * 2 / 3);
    world.processes[a].link = Link::default();
    world.pass(3 * LEASE);
    assert_eq!(world.story(a), ["leading"]);
}

#[test]
fn clock_steps_do_not_change_a_lease() {
    let (mut world, [a, b]) = World::of(["a", "b"]);
    world.processes[b].wall_offset_ms = HOUR_MS;
    world.pass(LEASE);
    world.processes[a].wall_offset_ms = -HOUR_MS;
    world.pass(5 * LEASE);
    world.run_to_call(a, is_fenced_append);
    world.processes[a].is_alive = false;
    world.pass(LEASE - MOMENT);
    assert_eq!(world.story(b), ["after a"]);
    world.expect_leader(b, 2 * MOMENT);
}

#[test]
fn the_holder_decides_how_long_its_lease_is() {
    let (mut world, []) = World::of([]);
    let a = world.start(&Candidate::new("role", "a").lease(Duration::from_secs(20)).renew_every(2 * LEASE));
    world.expect_leader(a, MOMENT);
    let b = world.join("b", Duration::from_secs(2));
    world.pass(Duration::from_secs(120));
    assert_eq!((world.story(a), world.story(b)), (vec!["leading".into()], vec!["after a".into()]));
}

#[test]
fn resigning_during_a_renewal_leaves_the_lease_free() {
    let (mut world, [a]) = World::of(["a"]);
    world.processes[a].link.call_delay = STAGGER;
    world.run_to_call(a, is_fenced_append);
    world.resign(a);
    world.pass(2 * STAGGER + MOMENT);
    assert_eq!(describe_all(&*world.store).unwrap(), []);
}

#[test]
fn a_release_that_is_replayed_does_not_unseat_the_successor() {
    let (mut world, [a, b]) = World::of(["a", "b"]);
    world.resign(a);
    let release = world.processes[a].call.clone().unwrap();
    world.expect_leader(b, MOMENT);
    assert!(matches!(world.processes[a].caller.perform(&release), Err(keyfold_log::Error::Fenced { .. })));
    world.pass(2 * LEASE);
    assert_eq!(world.story(b), ["after a", "leading"]);
}

#[test]
fn a_claim_whose_reply_is_lost_is_not_renewed() {
    let (mut world, [first, a, b]) = World::of(["first", "a", "b"]);
    world.resign(first);
    world.run_to_call(a, is_fenced_append);
    world.processes[a].link.loses_replies = true;
    world.expect_leader(b, LEASE);
    assert!(!world.story(a).contains(&"leading".into()));
}

#[test]
fn a_member_whose_reads_lag_does_not_depose_a_healthy_leader() {
    let (mut world, [a, b]) = World::of(["a", "b"]);
    world.processes[b].link.read_delay = 2 * LEASE;
    world.pass(20 * LEASE);
    assert_eq!(world.story(a), ["leading"]);
}

#[test]
fn a_challenger_that_paused_waits_out_the_lease_that_it_fenced() {
    let (mut world, [a, b, c]) = World::of(["a", "b", "c"]);
    world.resign(a);
    world.run_to_call(b, is_acquire);
    world.pause(b, STAGGER + 2 * MOMENT);
    world.expect_leader(c, STAGGER + MOMENT);
    world.pass(LEASE - MOMENT);
    assert_eq!(world.story(c).last().unwrap(), "lost");
    assert!(!world.story(b).contains(&"leading".into()));
    world.expect_leader(b, STAGGER);
}

#[test]
fn a_resignation_passes_to_the_next_in_line_alone() {
    let (mut world, [a, b, _]) = World::of(["a", "b", "c"]);
    world.pass(10 * LEASE);
    world.resign(a);
    world.feed(a, |machine, _| machine.stand(Goal::KeepLeading)).unwrap();
    world.expect_leader(b, MOMENT);
    world.pass(2 * LEASE);
    assert_eq!(world.processes.iter().filter(|process| process.fence.is_some()).count(), 2);
    assert_eq!((world.coverage.terms, world.roster()), (2, vec!["b".into(), "c".into(), "a".into()]));
}

#[test]
fn a_restarted_leader_goes_to_the_back() {
    let (mut world, [a, b]) = World::of(["a", "b"]);
    world.processes[a].is_alive = false;
    world.join("a", LEASE);
    world.expect_leader(b, LEASE);
    world.pass(MOMENT);
    assert_eq!(world.roster(), ["b", "a"]);
}

#[test]
fn dead_members_delay_one_handover_by_a_lease_at_most() {
    let (mut world, [a]) = World::of(["a"]);
    for index in 0..40 {
        let dead = world.join(&format!("dead-{index}"), LEASE);
        world.processes[dead].is_alive = false;
    }
    let (b, c) = (world.join("b", LEASE), world.join("c", LEASE));
    world.resign(a);
    world.expect_leader(b, LEASE);
    assert_eq!(world.roster(), ["b", "c"]);
    world.resign(b);
    world.expect_leader(c, MOMENT);
}

#[test]
fn of_two_processes_with_one_name_one_leads_and_the_other_waits() {
    let (mut world, [first, second]) = World::of(["a", "a"]);
    world.pass(10 * LEASE);
    assert_eq!((world.story(first), world.story(second)), (vec!["leading".into()], vec!["after a".into()]));
    world.resign(first);
    world.expect_leader(second, MOMENT);
}

#[test]
fn a_malformed_record_is_skipped_and_counted() {
    let (mut world, [a, b]) = World::of(["a", "b"]);
    world.write_foreign(b"junk", b"junk");
    world.write_foreign(&Key::Lease { role: Name::new("role").unwrap() }.encode(), b"junk");
    world.pass(2 * LEASE);
    assert_eq!(world.story(a), ["leading"]);
    world.resign(a);
    world.expect_leader(b, MOMENT);
    assert_eq!(world.processes[b].machine.view().describe(0).skipped, 2);
    assert_eq!(describe_all(&*world.store).unwrap()[0].skipped, 2);
}

#[test]
fn a_term_survives_renewal_and_compaction() {
    let (mut world, [a]) = World::of(["a"]);
    let term = world.processes[a].term(world.now);
    world.pass(3 * LEASE);
    world.compact(Duration::ZERO);
    assert_eq!(describe_all(&*world.store).unwrap()[0].leader.as_ref().map(|leader| leader.term), term);
}

#[test]
fn a_lease_without_our_headers_is_respected() {
    let (mut world, []) = World::of([]);
    let key = Key::Lease { role: Name::new("role").unwrap() }.encode();
    let token = FenceToken { producer_id: 4242, epoch: 7 };
    let lease = Timing::default().grant(Name::new("java").unwrap(), token, 0);
    world.write_foreign(&key, &Value::Lease(lease).encode());
    let a = world.join("a", LEASE);
    world.pass(Duration::from_secs(29));
    assert_eq!(world.story(a), ["after java"]);
    world.expect_leader(a, Duration::from_secs(2));
}

#[test]
fn members_settle_on_a_store_so_slow_that_campaigns_outlast_the_stagger() {
    let slow = STAGGER * 3 / 2;
    for link in [Link { call_delay: slow, ..Link::default() }, Link { read_delay: slow, ..Link::default() }] {
        let (mut world, ids) = World::of(["first", "a", "b", "c"]);
        for id in ids {
            world.processes[id].link = link;
        }
        world.resign(ids[0]);
        world.pass(20 * LEASE);
        let leader = world.leader();
        world.pass(20 * LEASE);
        assert!(leader.is_some() && world.leader() == leader, "{link:?}");
    }
}
