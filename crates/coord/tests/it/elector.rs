//! The elector on real threads. Its rules are tested on a virtual clock, in the simulation's cases.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use crossbeam_channel::Receiver;
use keyfold_coord::{
    COORDINATION_LOG, Candidate, Change, Elector, Error, Key, Name, Timing, Value, describe_all,
};
use keyfold_log::{
    AppendError, Batch, Fence, FenceToken, LogStore, MemoryStore, Settings, Write, partition_of,
};
use keyfold_runtime::CancelToken;

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(20);

fn elector(store: &Arc<MemoryStore>, member: &str) -> Elector {
    Elector::start(store.clone(), &Candidate::new("role", member)).unwrap()
}

fn next(changes: &Receiver<Change>) -> Change {
    changes.recv_timeout(PATIENCE).unwrap()
}

fn is_fenced<T>(outcome: Result<T, AppendError>) -> bool {
    matches!(outcome, Err(AppendError::Refused(keyfold_log::Error::Fenced { .. })))
}

#[test]
fn a_member_that_is_interrupted_says_what_it_waited_for_and_stops_standing() {
    let store = Arc::new(MemoryStore::new());
    let [a, b, c] = ["a", "b", "c"].map(|member| elector(&store, member));
    a.acquire().unwrap();
    let token = CancelToken::new().timeout(Duration::from_millis(100));
    let error = token.run(|| b.acquire_timeout(PATIENCE)).unwrap_err();
    assert_eq!(error.to_string(), "the time allowed ran out while waiting for the role \"role\"");
    a.resign().unwrap();
    assert!(c.acquire_timeout(PATIENCE).unwrap().is_some() && b.leadership().is_none());
}

#[test]
fn members_take_turns_and_never_overlap() {
    let store = Arc::new(MemoryStore::new());
    let (last_term, leaders) = (AtomicU64::new(0), AtomicU64::new(0));
    thread::scope(|scope| {
        for member in ["a", "b", "c"] {
            let (elector, last_term, leaders) = (elector(&store, member), &last_term, &leaders);
            scope.spawn(move || {
                for _ in 0..20 {
                    let leadership = elector.acquire().unwrap();
                    assert_eq!(leaders.fetch_add(1, Ordering::SeqCst), 0);
                    assert!(last_term.swap(leadership.term(), Ordering::SeqCst) < leadership.term());
                    leaders.fetch_sub(1, Ordering::SeqCst);
                    leadership.resign().unwrap();
                }
            });
        }
    });
    assert_eq!(describe_all(&*store).unwrap(), []);
}

#[test]
fn a_leader_creates_nothing_after_its_term_though_nobody_has_taken_over() {
    let store = Arc::new(MemoryStore::new());
    let leadership = elector(&store, "a").acquire().unwrap();
    leadership.create("early", &Settings::default()).unwrap();
    leadership.resign().unwrap();
    let refusal = leadership.create("late", &Settings::default()).map(drop);
    assert!(matches!(refusal, Err(keyfold_log::Error::Fenced { .. })), "{refusal:?}");
    assert_eq!(store.list().unwrap(), [COORDINATION_LOG, "early"]);
}

#[test]
fn a_panic_on_an_electors_thread_fails_each_wait_for_the_role() {
    let clock = keyfold_log::Clock::from_fn(|| {
        assert_ne!(std::thread::current().name(), Some("keyfold-role-call"));
        0
    });
    let member = elector(&Arc::new(MemoryStore::with_clock(clock)), "a");
    for _ in 0..2 {
        let failure = member.acquire_timeout(Duration::from_secs(60)).unwrap_err();
        assert!(failure.to_string().contains("panicked"), "{failure}");
    }
}

#[test]
fn a_fences_probe_is_not_counted_as_malformed() {
    let store = Arc::new(MemoryStore::new());
    let member = elector(&store, "a");
    let _leadership = member.acquire().unwrap();
    let probe = Write { key: b"", partition: Some(partition_of(b"role", 16)), ..Write::default() };
    store.coordination_log().unwrap().writer().unwrap().append(Batch::new().push(probe)).unwrap();
    assert_eq!((member.describe().unwrap().skipped, describe_all(&*store).unwrap()[0].skipped), (0, 0));
}

#[test]
fn a_member_that_gives_up_leaves_the_line() {
    let store = Arc::new(MemoryStore::new());
    let (a, b) = (elector(&store, "a"), elector(&store, "b"));
    let term = a.try_acquire().unwrap().unwrap().term();
    assert!(b.try_acquire().unwrap().is_none());
    assert!(b.acquire_timeout(Duration::from_millis(20)).unwrap().is_none());
    drop(b);
    let role = a.describe().unwrap();
    assert_eq!((role.roster, role.leader.map(|leader| leader.term)), (vec!["a".into()], Some(term)));
}

#[test]
fn try_acquire_takes_over_from_a_leader_that_died_long_ago() {
    let store = Arc::new(MemoryStore::new());
    let log = store.create(COORDINATION_LOG, &Settings::default()).unwrap();
    let token = FenceToken { producer_id: 1, epoch: 0 };
    let lease = Timing::new(200, 50, 50).unwrap().grant(Name::new("dead").unwrap(), token, 0);
    let write = Write {
        key: &Key::Lease { role: Name::new("role").unwrap() }.encode(),
        value: Some(&Value::Lease(lease).encode()),
        partition: Some(partition_of(b"role", log.settings().partitions.unwrap())),
        ..Write::default()
    };
    log.writer().unwrap().append(Batch::new().push(write)).unwrap();
    assert!(elector(&store, "a").try_acquire().unwrap().is_some());
}

#[test]
fn changes_tell_a_members_story() {
    let store = Arc::new(MemoryStore::new());
    let (a, b) = (elector(&store, "a").acquire().unwrap(), elector(&store, "b"));
    let changes = b.changes();
    b.stand();
    assert!(matches!(next(&changes), Change::Waiting { leader } if leader.as_deref() == Some("a")));
    // The leadership was all that kept a's elector alive.
    drop(a);
    assert!(matches!(next(&changes), Change::Leading { term } if term == b.leadership().unwrap().term()));
    assert!(matches!(next(&b.changes()), Change::Leading { .. }));
    drop(b);
    assert!(matches!(changes.iter().collect::<Vec<_>>()[..], [Change::Lost]));
}

#[test]
fn a_leader_cannot_write_after_resigning_even_in_a_later_term() {
    let store = Arc::new(MemoryStore::new());
    let table = store.create("table", &Settings::default()).unwrap();
    let a = elector(&store, "a");
    let first = a.acquire().unwrap();
    let writer = first.writer(&*table).unwrap();
    let mut transaction = writer.begin().unwrap();
    transaction.write(Batch::new().put("k", "v")).unwrap();
    first.resign().unwrap();
    assert!(is_fenced(transaction.commit()));

    let second = a.acquire().unwrap();
    first.resign().unwrap();
    assert!(second.is_held() && !first.is_held());
    assert!(is_fenced(writer.append(Batch::new().put("k", "v"))));
}

#[test]
fn a_fenced_write_ends_the_term_at_once() {
    let store = Arc::new(MemoryStore::new());
    let table = store.create("table", &Settings::default()).unwrap();
    let leadership = elector(&store, "a").acquire().unwrap();
    store.acquire("role", PATIENCE).unwrap();
    assert!(is_fenced(leadership.writer(&*table).unwrap().append(Batch::new().put("k", "v"))));
    assert!(!leadership.is_held());
}

#[test]
fn an_append_that_hangs_does_not_hide_the_loss() {
    let store = Arc::new(MemoryStore::new());
    let a =
        Elector::start(store.clone(), &Candidate::new("role", "a").lease(Duration::from_secs(1))).unwrap();
    let leadership = a.acquire().unwrap();
    let changes = a.changes();
    let writer = store.open(COORDINATION_LOG).unwrap().writer().unwrap();
    let _blocks_every_renewal = writer.begin().unwrap();
    assert!(matches!([next(&changes), next(&changes)], [Change::Leading { .. }, Change::Lost]));
    assert!(!leadership.hold_for(PATIENCE));
}

#[test]
fn resigning_ends_a_wait_on_another_thread() {
    let store = Arc::new(MemoryStore::new());
    let (_a, b) = (elector(&store, "a").acquire().unwrap(), elector(&store, "b"));
    let changes = b.changes();
    thread::scope(|scope| {
        let waiter = scope.spawn(|| b.acquire());
        next(&changes);
        b.resign().unwrap();
        assert!(matches!(waiter.join().unwrap(), Err(Error::Resigned)));
    });
}

#[test]
fn a_lasting_failure_of_the_store_ends_the_wait() {
    let store = Arc::new(MemoryStore::new());
    let a = elector(&store, "a");
    store.remove(COORDINATION_LOG).unwrap();
    assert!(matches!(a.acquire(), Err(Error::Log(keyfold_log::Error::Dropped { .. }))));
}

#[test]
fn a_bad_candidate_is_refused_with_the_rule_and_creates_nothing() {
    let store = Arc::new(MemoryStore::new());
    let good = || Candidate::new("role", "a");
    for (candidate, rule) in [
        (Candidate::new("", "a"), "role name must be 1 to 249 bytes"),
        (Candidate::new("role", "m".repeat(250)), "member name must be 1 to 249 bytes"),
        (Candidate::new("r\0", "a"), "NUL"),
        (good().lease(Duration::ZERO), "from 100 ms to 24 hours"),
        (good().lease(Duration::MAX), "from 100 ms to 24 hours"),
        (good().renew_every(Duration::from_secs(20)), "at most half"),
        (good().renew_every(Duration::MAX), "shorter than the lease"),
        (good().stagger(Duration::ZERO), "at least 1 ms"),
        (good().stagger(Duration::MAX), "no longer than the lease"),
    ] {
        let message = Elector::start(store.clone(), &candidate).unwrap_err().to_string();
        assert!(message.contains(rule), "{message}");
    }
    assert_eq!((describe_all(&*store).unwrap(), store.list().unwrap()), (vec![], vec![]));
}
