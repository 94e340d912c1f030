//! Reads the marks of the logs that the system cannot watch.
//!
//! One thread checks a fixed number of logs every few milliseconds, so more logs cost delay and not processor time.
//! Logs that changed lately have a rota of their own, so thousands of quiet ones do not delay them.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use keyfold_log::{Error, Result};
use parking_lot::Mutex;

use crate::folder::Folder;
use crate::stragglers;

const INTERVAL: Duration = Duration::from_millis(5);
/// Of each rota. One round of 5,000 quiet logs takes under two seconds.
const CHECKS_AN_INTERVAL: usize = 16;
/// A log counts as busy for this long after a change.
const BUSY_FOR: Duration = Duration::from_secs(5);

/// The log is polled while this lives.
pub(crate) struct PolledLog {
    folder: Arc<Folder>,
    changed_at: Mutex<Option<Instant>>,
}

struct Rotas {
    busy: VecDeque<Weak<PolledLog>>,
    quiet: VecDeque<Weak<PolledLog>>,
    has_thread: bool,
}

static ROTAS: Mutex<Rotas> = Mutex::new(Rotas::new());

impl PolledLog {
    pub(crate) fn start(folder: &Arc<Folder>) -> Result<Arc<Self>> {
        let log = Arc::new(Self { folder: folder.clone(), changed_at: Mutex::new(None) });
        let mut rotas = ROTAS.lock();
        if !rotas.has_thread {
            let thread = thread::Builder::new().name("keyfold-poll".into());
            thread.spawn(poll).map_err(|cause| Error::io(&folder.head_path, cause))?;
            rotas.has_thread = true;
        }
        rotas.quiet.push_back(Arc::downgrade(&log));
        Ok(log)
    }
}

impl Rotas {
    const fn new() -> Self {
        Self { busy: VecDeque::new(), quiet: VecDeque::new(), has_thread: false }
    }

    fn take_due(&mut self) -> Vec<Arc<PolledLog>> {
        let first_of = |rota: &mut VecDeque<Weak<PolledLog>>| -> Vec<_> {
            let logs = std::iter::from_fn(|| rota.pop_front());
            logs.filter_map(|log| log.upgrade()).take(CHECKS_AN_INTERVAL).collect()
        };
        [first_of(&mut self.busy), first_of(&mut self.quiet)].concat()
    }
}

fn poll() {
    loop {
        thread::sleep(INTERVAL);
        check_due(&ROTAS);
        let mut rotas = ROTAS.lock();
        if rotas.busy.is_empty() && rotas.quiet.is_empty() {
            rotas.has_thread = false;
            return;
        }
    }
}

fn check_due(rotas: &Mutex<Rotas>) {
    let due = rotas.lock().take_due();
    for log in due {
        let mut changed_at = log.changed_at.lock();
        if log.folder.announce_changes() {
            *changed_at = Some(Instant::now());
        } else {
            stragglers::wake_if_abandoned(&log.folder);
        }
        let is_busy = changed_at.is_some_and(|time| time.elapsed() < BUSY_FOR);
        let mut rotas = rotas.lock();
        if is_busy { &mut rotas.busy } else { &mut rotas.quiet }.push_back(Arc::downgrade(&log));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{self, Receiver};
    use std::task::{Wake, Waker};

    use keyfold_log::conformance::batch;
    use keyfold_log::{LogStore, Settings};

    use super::*;
    use crate::DiskStore;

    /// The log `name` as another process would open it, and its wake-ups.
    fn open(dir: &std::path::Path, name: &str) -> (Arc<Folder>, Arc<Waker>, Receiver<()>) {
        struct Notify(mpsc::Sender<()>);
        impl Wake for Notify {
            fn wake(self: Arc<Self>) {
                let _ = self.0.send(());
            }
        }
        let folder = Arc::new(Folder::open(dir.join("tables").join(name), name, Arc::default()).unwrap());
        folder.announce_changes();
        let (sender, wake_ups) = mpsc::channel();
        let waker = folder.wakers.register(Arc::new(Notify(sender)).into());
        (folder, waker, wake_ups)
    }

    #[test]
    fn a_polled_log_wakes_its_followers_when_written_and_when_dropped() {
        let dir = tempfile::tempdir().unwrap();
        let store = DiskStore::open(dir.path()).unwrap();
        let log = store.create("t", &Settings::default()).unwrap();
        let (folder, _waker, wake_ups) = open(dir.path(), "t");
        let _polled = PolledLog::start(&folder).unwrap();
        log.writer().unwrap().append(&batch("a=1")).unwrap();
        wake_ups.recv_timeout(Duration::from_secs(60)).unwrap();
        store.remove("t").unwrap();
        wake_ups.recv_timeout(Duration::from_secs(60)).unwrap();
    }

    #[test]
    fn thousands_of_quiet_logs_take_turns_and_do_not_delay_a_busy_one() {
        let dir = tempfile::tempdir().unwrap();
        let store = DiskStore::open(dir.path()).unwrap();
        let [_, log] = ["quiet", "t"].map(|name| store.create(name, &Settings::default()).unwrap());
        let ((quiet, ..), (busy, _waker, wake_ups)) = (open(dir.path(), "quiet"), open(dir.path(), "t"));
        let logs: Vec<_> = std::iter::repeat_n(quiet, 4999)
            .chain([busy])
            .map(|folder| Arc::new(PolledLog { folder, changed_at: Mutex::new(None) }))
            .collect();
        let rotas = Mutex::new(Rotas { quiet: logs.iter().map(Arc::downgrade).collect(), ..Rotas::new() });
        let intervals_to_notice_a_write = || {
            log.writer().unwrap().append(&batch("a=1")).unwrap();
            (1..1000).find(|_| {
                check_due(&rotas);
                wake_ups.try_recv().is_ok()
            })
        };
        assert_eq!(intervals_to_notice_a_write(), Some(logs.len().div_ceil(CHECKS_AN_INTERVAL)));
        assert_eq!(intervals_to_notice_a_write(), Some(1));
    }
}
