//! One subscriber's backlog, and the rule for a subscriber that is slow.

use std::collections::VecDeque;
use std::panic::catch_unwind;
use std::task::{Context, Poll, Waker};

use smallvec::SmallVec;

use crate::sync::{Mutex, MutexGuard, unpoisoned};

/// A backlog that is bounded in bytes, and never makes its sender wait.
///
/// An empty queue takes an item of any size. Otherwise an item that would pass the limit opens a *gap*: the
/// queue takes nothing more until its reader has been told, and has called [`reopen`](Self::reopen). If the
/// sender can give a bookmark `B`, from which the reader can work out what it missed, the items before the
/// gap are still delivered. If not, they are of no use and are freed at once.
pub struct Queue<T, B = ()> {
    limit: usize,
    state: Mutex<Backlog<T, B>>,
}

struct Backlog<T, B> {
    items: VecDeque<(T, usize)>,
    bytes: usize,
    has_gap: bool,
    bookmark: Option<B>,
    closed: bool,
    reader: Option<Waker>,
}

/// What the reader of a [`Queue`] gets next.
#[derive(Debug, PartialEq, Eq)]
pub enum Popped<T, B = ()> {
    /// The oldest item.
    Item(T),
    /// Items were left out here. The bookmark, if there is one, is given once.
    Gap(Option<B>),
    /// Nothing more will come.
    Closed,
}

/// Readers to wake. They are woken when this is dropped, so declare it before taking any lock: waking runs
/// an executor's code, which may drop a subscription.
#[derive(Debug, Default)]
pub struct Wakeups(SmallVec<[Waker; 4]>);

impl Extend<Waker> for Wakeups {
    fn extend<I: IntoIterator<Item = Waker>>(&mut self, wakers: I) {
        self.0.extend(wakers);
    }
}

impl Drop for Wakeups {
    fn drop(&mut self) {
        // One reader's broken executor must not leave the others asleep, nor stop the sender.
        self.0.drain(..).for_each(|waker| drop(catch_unwind(|| waker.wake())));
    }
}

impl<T, B> Queue<T, B> {
    /// Slots that an emptied queue keeps for reuse.
    const SPARE_SLOTS: usize = 64;

    /// An empty queue that holds up to `limit` bytes.
    pub fn new(limit: usize) -> Self {
        let items = VecDeque::new();
        let state = Backlog { items, bytes: 0, has_gap: false, bookmark: None, closed: false, reader: None };
        Self { limit, state: Mutex::new(state) }
    }

    /// Adds an item that owns `heap_bytes`, or else opens a gap, asking `bookmark` for one. Returns true if
    /// the item now waits behind others.
    pub fn push(
        &self,
        item: T,
        heap_bytes: usize,
        bookmark: impl FnOnce() -> Option<B>,
        wakeups: &mut Wakeups,
    ) -> bool {
        let bytes = heap_bytes + size_of::<(T, usize)>();
        let mut state = self.lock();
        if state.has_gap || state.closed {
            return false;
        }
        if state.items.is_empty() || state.bytes + bytes <= self.limit {
            state.bytes += bytes;
            state.items.push_back((item, bytes));
        } else {
            state.open_gap(bookmark());
        }
        wakeups.0.extend(state.reader.take());
        !state.has_gap && state.items.len() > 1
    }

    /// Opens a gap now. If there is one already it keeps its bookmark, unless `bookmark` is `None`.
    pub fn cut(&self, bookmark: Option<B>, wakeups: &mut Wakeups) {
        let mut state = self.lock();
        if !state.has_gap || bookmark.is_none() {
            state.open_gap(bookmark);
        }
        wakeups.0.extend(state.reader.take());
    }

    /// Takes no more. The reader still gets what is queued, and any gap.
    pub fn close(&self, wakeups: &mut Wakeups) {
        let mut state = self.lock();
        state.closed = true;
        wakeups.0.extend(state.reader.take());
    }

    /// Forgets all that is queued and any gap, and takes items again.
    pub fn reopen(&self) {
        let mut state = self.lock();
        state.open_gap(None);
        state.has_gap = false;
    }

    /// The next item, or else has `context` woken when there is one.
    pub fn poll_pop(&self, context: &mut Context<'_>) -> Poll<Popped<T, B>> {
        let mut state = self.lock();
        if let Some((item, bytes)) = state.items.pop_front() {
            state.bytes -= bytes;
            if state.items.is_empty() {
                state.items.shrink_to(Self::SPARE_SLOTS);
            }
            Poll::Ready(Popped::Item(item))
        } else if state.has_gap {
            Poll::Ready(Popped::Gap(state.bookmark.take()))
        } else if state.closed {
            Poll::Ready(Popped::Closed)
        } else {
            let replaced = state.reader.replace(context.waker().clone());
            drop(state);
            drop(replaced);
            Poll::Pending
        }
    }

    /// The bytes that are queued.
    pub fn bytes(&self) -> usize {
        self.lock().bytes
    }

    /// Shows `look` the queued items, oldest first, and the bookmark. The queue is locked meanwhile.
    pub fn inspect<R>(&self, look: impl FnOnce(&mut dyn Iterator<Item = &T>, Option<&B>) -> R) -> R {
        let state = self.lock();
        look(&mut state.items.iter().map(|(item, _)| item), state.bookmark.as_ref())
    }

    /// Whether a gap is open.
    pub fn has_gap(&self) -> bool {
        self.lock().has_gap
    }

    fn lock(&self) -> MutexGuard<'_, Backlog<T, B>> {
        unpoisoned(self.state.lock())
    }
}

impl<T, B> Backlog<T, B> {
    fn open_gap(&mut self, bookmark: Option<B>) {
        if bookmark.is_none() {
            self.items = VecDeque::new();
            self.bytes = 0;
        }
        self.has_gap = true;
        self.bookmark = bookmark;
    }
}
