//! Explains the signal that comes when a checkpoint's mapped file can no longer be read.
//!
//! Unsafe because the fault cannot be returned from, so the message has to come from its handler.
#![allow(unsafe_code)]

use signal_hook::consts::SIGBUS;
use signal_hook::low_level::{exit, register};

const MESSAGE: &[u8] = b"error: a file was cut short, or its disk failed, while it was being read. \
    What was committed is safe: run the command again\n";

pub(crate) fn explain_faults() {
    // SAFETY: a handler may call `write` and `_exit`, and this one does nothing else.
    let _ = unsafe {
        register(SIGBUS, || {
            let _ = rustix::io::write(rustix::stdio::stderr(), MESSAGE);
            exit(2)
        })
    };
}
