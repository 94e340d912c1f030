//! SIGTERM and SIGINT. SIGHUP is left alone, since a handler would undo `nohup`.

use std::io;
use std::thread::{self, JoinHandle};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::{Handle, Signals};

/// Dropping it waits for a handler that has begun.
pub(crate) struct SignalListener {
    handle: Handle,
    thread: Option<JoinHandle<()>>,
}

/// Gives the first signal to `handler`, on another thread. A second one ends the process at once.
pub(crate) fn on_termination(handler: impl FnOnce(i32) + Send + 'static) -> io::Result<SignalListener> {
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    let handle = signals.handle();
    let listen = move || {
        let mut signals = signals.forever();
        let Some(first) = signals.next() else { return };
        thread::scope(|scope| {
            scope.spawn(|| handler(first));
            signals.for_each(die_of);
        });
    };
    Ok(SignalListener { handle, thread: Some(thread::spawn(listen)) })
}

/// Ends the process as `signal` would have.
pub(crate) fn die_of(signal: i32) {
    _ = signal_hook::low_level::emulate_default_handler(signal);
}

impl Drop for SignalListener {
    fn drop(&mut self) {
        self.handle.close();
        _ = self.thread.take().map(JoinHandle::join);
    }
}
