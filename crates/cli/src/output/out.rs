//! Standard output.

use std::io::{self, IsTerminal, Write};

use indicatif::ProgressBar;
use keyfold::runtime::check_cancelled;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::text::printable_lines;

const FLUSH_AT: usize = 128 << 10;

/// Buffers whole lines. On a terminal, every control character but the line end is spelled out.
pub(crate) struct Out {
    buffer: Vec<u8>,
    is_terminal: bool,
    spinner: Option<ProgressBar>,
}

impl Out {
    pub(crate) fn new() -> Self {
        Self { buffer: Vec::new(), is_terminal: io::stdout().is_terminal(), spinner: None }
    }

    /// One that clears `spinner` before it first writes.
    pub(crate) fn after(spinner: ProgressBar) -> Self {
        let mut out = Self::new();
        out.spinner = Some(spinner);
        out
    }

    pub(crate) fn is_terminal(&self) -> bool {
        self.is_terminal
    }

    pub(crate) fn buffered(&self) -> usize {
        self.buffer.len()
    }

    /// Adds what `write` appends, and a line end.
    #[inline]
    pub(crate) fn line_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        write(&mut self.buffer);
        self.buffer.push(b'\n');
        if self.buffer.len() >= FLUSH_AT { self.flush() } else { Ok(()) }
    }

    pub(crate) fn line(&mut self, line: impl AsRef<[u8]>) -> io::Result<()> {
        self.line_with(|out| out.extend_from_slice(line.as_ref()))
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        self.spinner.take().inspect(|spinner| spinner.finish_and_clear());
        if self.is_terminal {
            // A terminal is slow, and Ctrl-C should not wait for it.
            check_cancelled().map_err(io::Error::other)?;
            self.buffer = printable_lines(&self.buffer).into();
        }
        let mut stdout = io::stdout().lock();
        let written = stdout.write_all(&self.buffer).and_then(|()| stdout.flush());
        self.buffer.clear();
        written
    }

    /// Fails as a write would if the reader has gone, for a command that has nothing to write for now.
    pub(crate) fn check_open() -> io::Result<()> {
        let stdout = io::stdout();
        let mut polled = [PollFd::new(&stdout, PollFlags::empty())];
        let is_closed = poll(&mut polled, Some(&Timespec::default())).is_ok()
            && polled[0].revents().intersects(PollFlags::ERR | PollFlags::HUP);
        if is_closed { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }
}

impl Drop for Out {
    /// After an error, what came before it is still shown.
    fn drop(&mut self) {
        let _ = self.flush();
    }
}
