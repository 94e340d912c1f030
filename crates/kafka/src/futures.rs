//! Just enough to run futures with no async runtime.
//!
//! A request to the brokers is a future, so one thread can have many in flight, and a caller gives up by dropping it.
//! There are no timers: whoever runs these futures also polls them every few tens of milliseconds.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use keyfold_runtime::Interrupted;
use parking_lot::{Condvar, Mutex};

/// Says how long a thread may block before it asks again, as [`Wait::slice`](keyfold_runtime::Wait::slice) does.
pub(crate) trait Slices: FnMut() -> Result<Duration, Interrupted> {}

impl<F: FnMut() -> Result<Duration, Interrupted>> Slices for F {}

/// Lets one thread sleep until it is woken. A wake-up that comes early is kept.
#[derive(Default)]
pub(crate) struct Parker {
    is_woken: Mutex<bool>,
    woken: Condvar,
}

impl Parker {
    pub(crate) fn park(&self, limit: Duration) {
        let mut is_woken = self.is_woken.lock();
        self.woken.wait_while_for(&mut is_woken, |is_woken| !*is_woken, limit);
        *is_woken = false;
    }

    pub(crate) fn unpark(&self) {
        *self.is_woken.lock() = true;
        self.woken.notify_one();
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.unpark();
    }
}

/// Holds a waker that can be replaced.
#[derive(Default)]
pub(crate) struct WakerSlot(Mutex<Option<Waker>>);

impl WakerSlot {
    pub(crate) fn set(&self, waker: &Waker) {
        *self.0.lock() = Some(waker.clone());
    }

    pub(crate) fn wake(&self) {
        self.0.lock().iter().for_each(Waker::wake_by_ref);
    }
}

/// Runs `future` on this thread until it is ready or the caller is interrupted.
pub(crate) fn block_on<T>(
    mut slices: impl Slices,
    future: impl Future<Output = T>,
) -> Result<T, Interrupted> {
    let (parker, mut future) = (Arc::new(Parker::default()), pin!(future));
    let waker = Waker::from(Arc::clone(&parker));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return Ok(output),
            Poll::Pending => parker.park(slices()?),
        }
    }
}

pub(crate) async fn sleep(time: Duration) {
    let started = Instant::now();
    poll_fn(|_| if started.elapsed() < time { Poll::Pending } else { Poll::Ready(()) }).await;
}

/// The output of `future`, or `None` as soon as `give_up` is true.
pub(crate) async fn unless<T>(give_up: impl Fn() -> bool, future: impl Future<Output = T>) -> Option<T> {
    let mut future = pin!(future);
    poll_fn(|context| if give_up() { Poll::Ready(None) } else { future.as_mut().poll(context).map(Some) })
        .await
}

/// Runs `futures` concurrently, and gives their outputs in order.
pub(crate) async fn join_all<F: Future>(futures: impl IntoIterator<Item = F>) -> Vec<F::Output> {
    let mut slots = Vec::from_iter(futures.into_iter().map(|future| (Box::pin(future), None)));
    poll_fn(|context| {
        for (future, output) in slots.iter_mut().filter(|(_, output)| output.is_none()) {
            if let Poll::Ready(ready) = future.as_mut().poll(context) {
                *output = Some(ready);
            }
        }
        if slots.iter().all(|(_, output)| output.is_some()) { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
    slots.into_iter().filter_map(|(_, output)| output).collect()
}

/// A blocking call that runs on a thread of its own, so that its caller can stop waiting. It must have a deadline.
///
/// It does not use a pool, where the callers that wait for it could be holding every thread.
pub(crate) struct BlockingCall<T>(Arc<(Mutex<Option<T>>, WakerSlot)>);

impl<T: Send + 'static> BlockingCall<T> {
    pub(crate) fn start(call: impl FnOnce() -> T + Send + 'static) -> std::io::Result<Self> {
        let slot = Arc::new((Mutex::new(None), WakerSlot::default()));
        let started = Self(Arc::clone(&slot));
        std::thread::Builder::new().name("keyfold-kafka".into()).spawn(move || {
            let output = call();
            *slot.0.lock() = Some(output);
            slot.1.wake();
        })?;
        Ok(started)
    }
}

impl<T> Future for BlockingCall<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let (output, waker) = &*self.0;
        waker.set(context.waker());
        output.lock().take().map_or(Poll::Pending, Poll::Ready)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_call_goes_on_after_its_caller_is_interrupted() {
        let (release, gate) = mpsc::channel();
        let mut call = BlockingCall::start(move || gate.recv().unwrap()).unwrap();
        assert_eq!(
            block_on(|| Err(Interrupted::Cancelled(None)), &mut call),
            Err(Interrupted::Cancelled(None))
        );
        release.send(7).unwrap();
        assert_eq!(block_on(|| Ok(Duration::from_secs(3600)), call), Ok(7));
    }

    #[test]
    fn a_future_that_is_stuck_holds_up_no_other_of_a_join() {
        let done = &std::cell::Cell::new(false);
        let join = join_all([3600, 0].map(|seconds| async move {
            let slept = unless(|| done.get(), sleep(Duration::from_secs(seconds))).await;
            done.set(true);
            slept
        }));
        assert_eq!(block_on(|| Ok(Duration::from_millis(1)), join), Ok(vec![None, Some(())]));
    }
}
