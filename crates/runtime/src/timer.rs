//! One thread that wakes things when their time comes. It exists while any is waiting.

use std::collections::BTreeMap;
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

const KEEP_ALIVE: Duration = Duration::from_secs(5);

/// A time, and a number that tells apart those who asked for the same.
pub(crate) type Alarm = (Instant, usize);

struct Timers {
    alarms: BTreeMap<Alarm, Waker>,
    has_thread: bool,
}

static TIMERS: Mutex<Timers> = Mutex::new(Timers { alarms: BTreeMap::new(), has_thread: false });
static SOONER: Condvar = Condvar::new();

pub(crate) fn set(alarm: Alarm, waker: Waker) {
    let mut timers = TIMERS.lock();
    if timers.alarms.first_key_value().is_none_or(|(first, _)| alarm < *first) {
        SOONER.notify_one();
    }
    timers.alarms.insert(alarm, waker);
    if !timers.has_thread {
        timers.has_thread = std::thread::Builder::new().name("keyfold-timer".into()).spawn(ring).is_ok();
    }
}

pub(crate) fn clear(alarm: Alarm) {
    let removed = TIMERS.lock().alarms.remove(&alarm);
    drop(removed);
}

fn ring() {
    let mut timers = TIMERS.lock();
    loop {
        match timers.alarms.first_entry() {
            Some(first) if first.key().0 <= Instant::now() => {
                let waker = first.remove();
                MutexGuard::unlocked(&mut timers, || waker.wake());
            }
            Some(first) => {
                let due = first.key().0;
                SOONER.wait_until(&mut timers, due);
            }
            None => {
                if SOONER.wait_for(&mut timers, KEEP_ALIVE).timed_out() && timers.alarms.is_empty() {
                    timers.has_thread = false;
                    return;
                }
            }
        }
    }
}
