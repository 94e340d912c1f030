//! The parts of librdkafka that the `rdkafka` crate does not wrap, or wraps at a cost.
//!
//! The crate has no topic ids, no end offsets past open transactions, no offset on the end of a partition, and no
//! reading without a consumer group. Its clients also take a tenth of a second to drop. Nothing outside this
//! folder is `unsafe`.
#![allow(unsafe_code)]

mod admin;
mod client;
mod consumer;
mod contact;
mod producer;
mod queue;
mod reports;

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::NonNull;
use std::time::Duration;

pub(crate) use admin::{Description, Edge};
pub(crate) use client::Client;
pub(crate) use consumer::{Fetched, PartitionReader};
pub(crate) use producer::{Producer, Shipment, Stop};
use rdkafka::bindings as sys;
pub(crate) use rdkafka::types::RDKafkaErrorCode as Code;

/// An error in librdkafka's words, which may echo a secret.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) code: Code,
    pub(crate) text: String,
}

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

impl From<Code> for Failure {
    fn from(code: Code) -> Self {
        Self { code, text: code.to_string() }
    }
}

impl From<std::io::Error> for Failure {
    fn from(cause: std::io::Error) -> Self {
        Self { code: Code::CriticalSystemResource, text: format!("cannot start a thread: {cause}") }
    }
}

fn check(code: sys::rd_kafka_resp_err_t) -> Outcome {
    match Code::from(code) {
        Code::NoError => Ok(()),
        code => Err(code.into()),
    }
}

/// # Safety
/// `detail` is null or a live C string.
unsafe fn check_with(code: sys::rd_kafka_resp_err_t, detail: *const c_char) -> Outcome {
    check(code).map_err(|failure| {
        // SAFETY: by the caller.
        let detail = unsafe { text(detail) };
        if detail.is_empty() { failure } else { Failure { text: detail, ..failure } }
    })
}

/// # Safety
/// `error` is null or live.
unsafe fn check_error(error: *const sys::rd_kafka_error_t) -> Outcome {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: by the caller.
    unsafe { check_with(sys::rd_kafka_error_code(error), sys::rd_kafka_error_string(error)) }
}

/// # Safety
/// `error` is null, or live and ours to destroy.
unsafe fn take_error(error: *mut sys::rd_kafka_error_t) -> Outcome {
    // SAFETY: by the caller.
    unsafe { Owned::new(error, sys::rd_kafka_error_destroy).map_or(Ok(()), |error| check_error(error.ptr())) }
}

/// # Safety
/// `string` is null or a live C string.
unsafe fn text(string: *const c_char) -> String {
    // SAFETY: by the caller.
    if string.is_null() { String::new() } else { unsafe { CStr::from_ptr(string) }.to_string_lossy().into() }
}

/// # Safety
/// `start` is null, or the start of `len` bytes that outlive `'a`.
#[inline]
unsafe fn bytes<'a>(start: *const c_void, len: usize) -> Option<&'a [u8]> {
    // SAFETY: by the caller.
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), len) })
}

fn c_string(text: &str) -> Outcome<CString> {
    CString::new(text).map_err(|_| Code::InvalidArgument.into())
}

fn millis(time: Duration) -> c_int {
    time.as_millis().try_into().unwrap_or(c_int::MAX)
}

/// An object of librdkafka's that is destroyed on drop. It must not outlive the client that made it.
struct Owned<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T),
}

// SAFETY: librdkafka's objects are tied to no thread. Those that we share (queues and topics) have locks.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// # Safety
    /// `object` is null, or live and ours to pass to `destroy`.
    unsafe fn new(object: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Outcome<Self> {
        NonNull::new(object)
            .map(|object| Self { object, destroy })
            .ok_or_else(|| Code::InvalidArgument.into())
    }

    fn ptr(&self) -> *mut T {
        self.object.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: promised to `new`.
        unsafe { (self.destroy)(self.ptr()) }
    }
}
