//! Every interleaving of the races that matter, tried by loom.

use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};

use loom::sync::atomic::Ordering::SeqCst;
use loom::sync::atomic::{AtomicBool, AtomicUsize};
use loom::thread;

use crate::{
    HookError, Popped, Predicate, Provider, Queue, Side, Subscriber, SubscriptionId, SubscriptionManager,
    Wakeups,
};

/// Counts the hooks that succeed, so the count is odd while it listens, and checks that they alternate.
#[derive(Default)]
struct Hooks {
    calls: AtomicUsize,
    is_running: AtomicBool,
    fails_once: AtomicBool,
    resubscribes_once: AtomicBool,
    closed: AtomicUsize,
}

impl Hooks {
    fn run(&self, listening_before: bool) {
        assert!(!self.is_running.swap(true, SeqCst), "two hooks overlap");
        assert_eq!(self.calls.fetch_add(1, SeqCst) % 2 == 1, listening_before, "hooks must alternate");
        self.is_running.store(false, SeqCst);
    }

    fn is_listening(&self) -> bool {
        self.calls.load(SeqCst) % 2 == 1
    }
}

struct Checker(Arc<Hooks>, Weak<Manager>);

impl Provider for Checker {
    fn add_listener(&self) -> Result<(), HookError> {
        if self.0.fails_once.swap(false, SeqCst) {
            return Err("refused".into());
        }
        self.0.run(false);
        Ok(())
    }

    fn remove_listener(&self) {
        if self.0.resubscribes_once.swap(false, SeqCst) {
            assert!(add(&self.1.upgrade().unwrap(), &self.0, 9));
        }
        self.0.run(true);
    }
}

struct Counted(Arc<Hooks>);

impl Subscriber for Counted {
    fn close(&self) {
        self.0.closed.fetch_add(1, SeqCst);
    }
}

type Manager = SubscriptionManager<Counted>;

fn add(manager: &Manager, hooks: &Arc<Hooks>, number: u64) -> bool {
    manager.add_subscription(SubscriptionId::new(0, number), Predicate::All, Counted(hooks.clone())).is_ok()
}

fn remove(manager: &Manager, number: u64) -> bool {
    manager.remove_subscription(SubscriptionId::new(0, number))
}

type Part<T> = fn(&Manager, &Arc<Hooks>) -> T;

/// Runs `setup`, then both `racers` at once, then `check` with what they returned.
fn race(setup: Part<()>, racers: [Part<bool>; 2], check: fn(&Manager, &Hooks, [bool; 2])) {
    loom::model(move || {
        let hooks = Arc::new(Hooks::default());
        let manager = Arc::new_cyclic(|manager| Manager::new(Checker(hooks.clone(), manager.clone())));
        setup(&manager, &hooks);
        let theirs = (manager.clone(), hooks.clone());
        let other = thread::spawn(move || racers[1](&theirs.0, &theirs.1));
        let results = [racers[0](&manager, &hooks), other.join().unwrap()];
        assert_eq!(hooks.is_listening(), manager.subscription_count() > 0);
        check(&manager, &hooks, results);
    });
}

#[test]
fn whoever_has_subscribed_is_listened_for() {
    fn visit<const NUMBER: u64>(manager: &Manager, hooks: &Arc<Hooks>) -> bool {
        add(manager, hooks, NUMBER) && hooks.is_listening() && remove(manager, NUMBER)
    }
    race(
        |_, _| (),
        [visit::<1>, visit::<2>],
        |_, hooks, results| {
            assert_eq!((results, hooks.closed.load(SeqCst)), ([true; 2], 2));
        },
    );
}

#[test]
fn a_failed_hook_fails_one_subscription_of_two() {
    race(
        |_, hooks| hooks.fails_once.store(true, SeqCst),
        [|manager, hooks| add(manager, hooks, 1), |manager, hooks| add(manager, hooks, 2)],
        |manager, _, [first, second]| assert!(first != second && manager.subscription_count() == 1),
    );
}

#[test]
fn one_of_two_equal_ids_is_refused() {
    race(
        |_, _| (),
        [|manager, hooks| add(manager, hooks, 1); 2],
        |_, _, [first, second]| assert_ne!(first, second),
    );
}

#[test]
fn nothing_outlives_a_shutdown() {
    let shut_down: Part<bool> = |manager, hooks| {
        manager.shutdown();
        !hooks.is_listening() && manager.subscription_count() == 0
    };
    race(
        |_, _| (),
        [|manager, hooks| add(manager, hooks, 1), shut_down],
        |manager, hooks, [added, was_quiet]| {
            assert!(was_quiet && manager.subscription_count() == 0);
            assert_eq!(hooks.closed.load(SeqCst), usize::from(added));
        },
    );
}

#[test]
fn a_hook_may_subscribe_while_another_thread_does() {
    race(
        |manager, hooks| hooks.resubscribes_once.store(add(manager, hooks, 1), SeqCst),
        [|manager, _| remove(manager, 1), |manager, hooks| add(manager, hooks, 2) && hooks.is_listening()],
        |manager, hooks, results| {
            let resubscribed = !hooks.resubscribes_once.swap(false, SeqCst);
            assert_eq!((results, manager.subscription_count()), ([true; 2], 1 + usize::from(resubscribed)));
        },
    );
}

#[test]
fn a_change_finds_a_subscriber_whatever_others_do() {
    let find: Part<bool> = |manager, _| {
        let mut found = 0;
        manager.matcher().find(b"k", Side::Absent, Side::Value(b""), |_, _| found += 1);
        (1..=2).contains(&found)
    };
    race(
        |manager, hooks| assert!(add(manager, hooks, 1)),
        [find, |manager, hooks| add(manager, hooks, 2) && remove(manager, 2)],
        |_, _, results| assert_eq!(results, [true; 2]),
    );
}

struct Unpark(thread::Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

#[test]
fn a_reader_is_always_woken_and_told_of_any_loss() {
    loom::model(|| {
        let queue = Arc::new(Queue::<u8>::new(0));
        let sender = queue.clone();
        let sender = thread::spawn(move || {
            (0..3).for_each(|item| _ = sender.push(item, 0, || None, &mut Wakeups::default()));
            sender.close(&mut Wakeups::default());
        });
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        let mut expected = Some(0);
        loop {
            match queue.poll_pop(&mut Context::from_waker(&waker)) {
                Poll::Pending => thread::park(),
                Poll::Ready(Popped::Item(item)) => {
                    assert!(expected.replace(item + 1).is_none_or(|next| next == item))
                }
                Poll::Ready(Popped::Gap(_)) => {
                    expected = None;
                    queue.reopen();
                }
                Poll::Ready(Popped::Closed) => break,
            }
        }
        assert!(expected.is_none_or(|next| next == 3));
        sender.join().unwrap();
    });
}
