//! A queue of librdkafka's that wakes a waker when it stops being empty.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use super::{Client, Outcome, Owned, sys};
use crate::futures::WakerSlot;

pub(super) struct EventQueue {
    // The queue must be dropped before the client that made it.
    queue: Owned<sys::rd_kafka_queue_t>,
    _client: Client,
    pub(super) waker: Arc<WakerSlot>,
}

impl EventQueue {
    pub(super) fn new(client: &Client, waker: Arc<WakerSlot>) -> Outcome<Self> {
        unsafe extern "C" fn wake(_: *mut sys::rd_kafka_t, waker: *mut c_void) {
            // SAFETY: the callback is removed before the waker is dropped.
            unsafe { &*waker.cast::<WakerSlot>() }.wake();
        }
        // SAFETY: the client is live, and the queue is new.
        let queue = unsafe {
            let queue = Owned::new(sys::rd_kafka_queue_new(client.ptr()), sys::rd_kafka_queue_destroy)?;
            sys::rd_kafka_queue_cb_event_enable(queue.ptr(), Some(wake), Arc::as_ptr(&waker) as *mut _);
            queue
        };
        Ok(Self { queue, _client: client.clone(), waker })
    }

    pub(super) fn ptr(&self) -> *mut sys::rd_kafka_queue_t {
        self.queue.ptr()
    }
}

impl Drop for EventQueue {
    fn drop(&mut self) {
        // SAFETY: the queue is live. This takes the lock under which the callback runs, so none is running after it.
        unsafe { sys::rd_kafka_queue_cb_event_enable(self.ptr(), None, null_mut()) };
    }
}
