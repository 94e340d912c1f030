//! Runs a leader's command, and ends it before the lease can pass on.
//!
//! The watchdog is a process of its own, in a process group of its own, so that it goes on when `elect` is
//! frozen or killed. It is the command's parent, so the command is never unguarded. Its standard input is a
//! socket, on which each message is one `u64`:
//!
//! ```text
//! from elect:     the term, with elect's standard input attached; then deadlines; then the end, to say stop
//! from watchdog:  the command's process group; then an Ending
//! ```
//!
//! A deadline is a time on the machine's monotonic clock, so a delay in sending it does not extend it.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut, IsTerminal, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Context as _;
use rustix::io::{FdFlags, fcntl_setfd, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use rustix::time::{ClockId, clock_gettime};

use super::signals;

/// The longest that a command gets between SIGTERM and SIGKILL.
const MAX_GRACE: Duration = Duration::from_secs(5);

/// Why the command ended.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    ByItself,
    Stopped,
    /// The lease was about to lapse.
    Lapsed,
}

/// `elect`'s handle on its watchdog. Dropping it stops the command, and waits until that is done.
pub(crate) struct Watchdog {
    socket: UnixStream,
    waiter: Option<JoinHandle<()>>,
}

impl Watchdog {
    /// Starts a watchdog that waits for [`start`](Self::start). `on_exit` gets the command's exit status.
    pub(crate) fn spawn(
        command: &[OsString],
        environment: impl IntoIterator<Item = (&'static str, String)>,
        lease: Duration,
        on_exit: impl FnOnce(u8, Ending) + Send + 'static,
    ) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let mut reports = socket.try_clone()?;
        let mut watchdog = Command::new(std::env::current_exe()?)
            .args(["watchdog", "--lease", &humantime::format_duration(lease).to_string(), "--"])
            .args(command)
            .envs(environment)
            .stdin(OwnedFd::from(theirs))
            .process_group(0)
            .spawn()?;
        let wait = move || {
            let group = receive(&mut reports).ok().and_then(|group| Pid::from_raw(group as i32));
            let report = receive(&mut reports).ok();
            let ending = [Ending::ByItself, Ending::Stopped, Ending::Lapsed]
                .into_iter()
                .find(|&ending| Some(ending as u64) == report);
            if let (Some(group), None) = (group, ending) {
                // The watchdog was killed, and left the command unguarded.
                _ = kill_process_group(group, Signal::KILL);
            }
            on_exit(watchdog.wait().map_or(2, exit_code), ending.unwrap_or(Ending::Stopped));
        };
        Ok(Self { socket, waiter: Some(thread::spawn(wait)) })
    }

    /// Runs the command, once the first [`extend`](Self::extend) has come.
    pub(crate) fn start(&self, term: u64) -> io::Result<()> {
        let stdin = io::stdin();
        let descriptors = [stdin.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut attached = SendAncillaryBuffer::new(&mut space);
        attached.push(SendAncillaryMessage::ScmRights(&descriptors));
        sendmsg(&self.socket, &[IoSlice::new(&term.to_le_bytes())], &mut attached, SendFlags::empty())?;
        Ok(())
    }

    /// Lets the command run until `end`. A watchdog that has gone is reported through `on_exit`.
    pub(crate) fn extend(&self, end: Instant) {
        // In this order, a pause between the two readings can only make the deadline earlier.
        let deadline = monotonic() + end.saturating_duration_since(Instant::now());
        _ = send(&self.socket, deadline.as_nanos() as u64);
    }

    /// Asks for the command to be stopped.
    pub(crate) fn stop(&self) {
        _ = self.socket.shutdown(Shutdown::Write);
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.stop();
        _ = self.waiter.take().map(JoinHandle::join);
    }
}

/// Guards the command of `keyfold elect`, which starts this itself
#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(long, value_parser = humantime::parse_duration)]
    lease: Duration,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

enum WatchdogInput {
    Deadline(Duration),
    Stop,
    CommandExited,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let Some((term, stdin)) =
            receive_start(&socket).context("only `keyfold elect` can start a watchdog")?
        else {
            return Ok(ExitCode::from(2));
        };
        let (inputs, queue) = mpsc::channel();
        let (from_signal, from_elect, reports) = (inputs.clone(), inputs.clone(), socket.try_clone()?);
        let _signals = signals::on_termination(move |_| _ = from_signal.send(WatchdogInput::Stop))?;
        let deadline = receive(&mut socket).map_or(Duration::ZERO, Duration::from_nanos);
        anyhow::ensure!(
            monotonic() < self.times(deadline).0,
            "the lease ran out before the command could start"
        );

        // Reading a terminal from another process group would stop the command, with the role still held.
        let stdin = if stdin.is_terminal() { Stdio::null() } else { stdin.into() };
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).env("KEYFOLD_TERM", term.to_string()).stdin(stdin).process_group(0);
        #[cfg(target_os = "linux")]
        die_with_parent(&mut command);
        let mut child = command.spawn().with_context(|| format!("cannot run {:?}", self.command[0]))?;
        let group = Pid::from_child(&child);
        _ = send(&reports, child.id().into());
        thread::spawn(move || {
            while let Ok(deadline) = receive(&mut socket) {
                _ = from_elect.send(WatchdogInput::Deadline(Duration::from_nanos(deadline)));
            }
            _ = from_elect.send(WatchdogInput::Stop);
        });
        thread::spawn(move || {
            // Until it is reaped, no other process can get its number, so the group is safe to signal.
            _ = retry_on_intr(|| waitid(WaitId::Pid(group), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT));
            _ = inputs.send(WatchdogInput::CommandExited);
        });

        let ending = self.guard(group, deadline, &queue);
        _ = kill_process_group(group, Signal::KILL);
        let status = child.wait()?;
        _ = send(&reports, ending as u64);
        Ok(exit_code(status).into())
    }

    /// Returns once the command has exited, or must be killed.
    fn guard(&self, group: Pid, mut deadline: Duration, queue: &Receiver<WatchdogInput>) -> Ending {
        let next_before = |time: Duration| queue.recv_timeout(time.saturating_sub(monotonic()));
        let ending = loop {
            match next_before(self.times(deadline).0) {
                Ok(WatchdogInput::Deadline(later)) => deadline = later,
                Ok(WatchdogInput::CommandExited) => return Ending::ByItself,
                Ok(WatchdogInput::Stop) | Err(RecvTimeoutError::Disconnected) => break Ending::Stopped,
                Err(RecvTimeoutError::Timeout) => break Ending::Lapsed,
            }
        };
        _ = kill_process_group(group, Signal::TERM);
        let kill_at = self.times(deadline).1.min(monotonic() + self.grace());
        while let Ok(WatchdogInput::Deadline(_) | WatchdogInput::Stop) = next_before(kill_at) {}
        ending
    }

    /// When to send SIGTERM and SIGKILL, for a lease that ends at `deadline`. They leave a margin for waking late.
    fn times(&self, deadline: Duration) -> (Duration, Duration) {
        let kill_at = deadline.saturating_sub(self.lease / 20);
        (kill_at.saturating_sub(self.grace()), kill_at)
    }

    fn grace(&self) -> Duration {
        (self.lease / 5).min(MAX_GRACE)
    }
}

/// The term and `elect`'s standard input, or `None` if `elect` ends without having led.
fn receive_start(socket: &UnixStream) -> io::Result<Option<(u64, OwnedFd)>> {
    let mut term = [0; 8];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    retry_on_intr(|| recvmsg(socket, &mut [IoSliceMut::new(&mut term)], &mut attached, RecvFlags::WAITALL))?;
    let Some(RecvAncillaryMessage::ScmRights(mut descriptors)) = attached.drain().next() else {
        return Ok(None);
    };
    let Some(stdin) = descriptors.next() else { return Ok(None) };
    fcntl_setfd(&stdin, FdFlags::CLOEXEC)?;
    Ok(Some((u64::from_le_bytes(term), stdin)))
}

/// If `elect` and its watchdog are both killed, as by `killall -9 keyfold`, only the kernel is left to act.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "the standard library has no safe way to set this in a child")]
fn die_with_parent(command: &mut Command) {
    let set = || Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?);
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(set) };
}

fn send(mut socket: &UnixStream, message: u64) -> io::Result<()> {
    socket.write_all(&message.to_le_bytes())
}

fn receive(socket: &mut UnixStream) -> io::Result<u64> {
    let mut bytes = [0; 8];
    socket.read_exact(&mut bytes).map(|()| u64::from_le_bytes(bytes))
}

fn monotonic() -> Duration {
    let now = clock_gettime(ClockId::Monotonic);
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

/// The exit status as a shell reports it.
fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(2) as u8
}
