use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::Duration;

use keyfold_notify::{Closed, Interest, Notification, Popped, Predicate, Queue, Wakeups};

use crate::{id, insert, manager_with, received};

#[test]
fn a_slow_subscriber_is_bounded_and_told_and_holds_up_nobody() {
    let manager = manager_with(());
    let mut slow = manager.add_subscription(id(1), Interest::new(Predicate::All).queue_limit(4096)).unwrap();
    let mut quick = manager.add_subscription(id(2), Interest::new(Predicate::All).queue_limit(8)).unwrap();
    for _ in 0..10_000 {
        insert(&manager, "a");
        assert!(slow.queued_bytes() <= 4096);
        assert_eq!(received(&mut quick), ["Insert a"]);
    }
    assert_eq!(received(&mut slow), ["Reset"]);
    insert(&manager, "b");
    assert_eq!(received(&mut slow), ["Insert b"]);
}

#[test]
fn a_bookmark_keeps_what_was_queued_before_a_gap() {
    let queue = Queue::new(250);
    (0..5).for_each(|item| _ = queue.push(item, 100, || Some(item), &mut Wakeups::default()));
    queue.cut(Some(9), &mut Wakeups::default());
    let popped = [(); 4].map(|()| queue.poll_pop(&mut Context::from_waker(Waker::noop())));
    assert_eq!(
        popped,
        [Popped::Item(0), Popped::Item(1), Popped::Gap(Some(2)), Popped::Gap(None)].map(Poll::Ready)
    );
}

#[test]
fn a_blocked_thread_gets_every_change_and_then_the_end() {
    let manager = manager_with(());
    let mut subscription = manager.add_subscription(id(1), Predicate::All).unwrap();
    assert_eq!(subscription.recv_timeout(Duration::from_millis(1)), Ok(None));
    let reader = thread::spawn(move || subscription.count());
    (0..1000).for_each(|_| insert(&manager, "a"));
    drop(manager);
    assert_eq!(reader.join().unwrap(), 1000);
}

#[test]
fn select_sees_each_change_even_if_only_one_is_taken_at_a_time() {
    let manager = manager_with(());
    let mut subscription = manager.add_subscription(id(1), Predicate::All).unwrap();
    let writer = thread::spawn(move || (0..1000).for_each(|_| insert(&manager, "a")));
    let mut changes = 0;
    loop {
        let ready = subscription.ready();
        crossbeam_channel::select! {
            recv(ready) -> _ => match subscription.try_recv() {
                Ok(change) => changes += usize::from(change.is_some()),
                Err(Closed) => break,
            },
            default(Duration::from_secs(60)) => panic!("a wake-up was lost"),
        }
    }
    writer.join().unwrap();
    assert_eq!(changes, 1000);
}

#[test]
fn a_future_is_woken_by_a_change() {
    struct Flag(AtomicBool);
    impl Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Ordering::SeqCst);
        }
    }
    let (manager, flag) = (manager_with(()), Arc::new(Flag(AtomicBool::new(false))));
    let mut subscription = manager.add_subscription(id(1), Predicate::All).unwrap();
    let (mut next, waker) = (pin!(subscription.recv_async()), Waker::from(flag.clone()));
    assert!(next.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    insert(&manager, "a");
    assert!(flag.0.load(Ordering::SeqCst));
    assert!(matches!(next.poll(&mut Context::from_waker(&waker)), Poll::Ready(Ok(Notification::Change(_)))));
}
