//! Blocking, polling and `select!` over anything that is polled with a waker.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};

/// Lets a thread wait on something that is written for async code, so that one type serves both.
#[derive(Debug)]
pub struct Doorbell {
    waker: Waker,
    rings: Receiver<()>,
    /// The last poll was ours and found nothing, so the next item rings the bell.
    armed: bool,
}

struct Button(Sender<()>);

impl Wake for Button {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // A full channel has rung already, and a closed one has no listener.
        let _ = self.0.try_send(());
    }
}

impl Default for Doorbell {
    fn default() -> Self {
        let (button, rings) = crossbeam_channel::bounded(1);
        Self { waker: Arc::new(Button(button)).into(), rings, armed: false }
    }
}

impl Doorbell {
    /// What `poll` can give without waiting for anyone else.
    pub fn try_now<T>(&mut self, mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> Option<T> {
        loop {
            match self.poll_once(&mut poll) {
                Poll::Ready(item) => return Some(item),
                // Long work yields by waking itself.
                Poll::Pending => self.rings.try_recv().ok()?,
            }
        }
    }

    /// Waits until `poll` is ready.
    pub fn wait<T>(&mut self, mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> T {
        loop {
            match self.poll_once(&mut poll) {
                Poll::Ready(item) => return item,
                Poll::Pending => self.rings.recv().expect("the doorbell holds its own sender"),
            }
        }
    }

    /// Waits until `poll` is ready, or gives `None` at the deadline. With no deadline it waits for ever.
    pub fn wait_until<T>(
        &mut self,
        deadline: Option<Instant>,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Option<T> {
        let Some(deadline) = deadline else { return Some(self.wait(poll)) };
        loop {
            match self.poll_once(&mut poll) {
                Poll::Ready(item) => return Some(item),
                Poll::Pending if Instant::now() >= deadline => return None,
                Poll::Pending => self.rings.recv_deadline(deadline).ok()?,
            }
        }
    }

    /// A channel for crossbeam's `select!`, which has a message whenever [`try_now`](Self::try_now) may give
    /// something. Ask for it anew for each `select!`.
    pub fn ready(&mut self) -> Receiver<()> {
        if !std::mem::take(&mut self.armed) {
            self.waker.wake_by_ref();
        }
        self.rings.clone()
    }

    /// Notes that the source was polled with some other waker.
    #[inline]
    pub fn disarm(&mut self) {
        self.armed = false;
    }

    /// Calls `poll` once, with the waker that rings the bell.
    #[inline]
    pub fn poll_once<T>(&mut self, poll: &mut impl FnMut(&mut Context<'_>) -> Poll<T>) -> Poll<T> {
        let polled = poll(&mut Context::from_waker(&self.waker));
        self.armed = polled.is_pending();
        polled
    }
}
