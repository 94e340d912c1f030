//! `keyfold elect`

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use keyfold::{ErrorKind, Leader, RoleEvent};

use super::outcome::Outcome;
use crate::context::Context;
use crate::output::{self, Format, Out};
use crate::role::watchdog::{Ending, Watchdog};
use crate::role::{self, DEFAULT_LEASE, signals};

/// Stand for a role, and run a command only while leading it
///
/// The command gets KEYFOLD_ROLE, KEYFOLD_MEMBER and KEYFOLD_TERM. It runs once, and `elect` exits with its
/// status. It is ended before the lease can pass on, but its own writes are not fenced.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  keyfold elect scheduler --member node-1
  keyfold elect scheduler --member node-1 --lease 10s -- ./scheduler.sh")]
pub(crate) struct Args {
    /// The role
    role: String,
    /// This process's name among the role's members
    #[arg(long, value_name = "NAME")]
    member: String,
    /// How long others wait if this process goes silent
    #[arg(long, default_value = DEFAULT_LEASE, value_parser = humantime::parse_duration)]
    lease: Duration,
    /// What to run while leading
    #[arg(last = true)]
    command: Vec<OsString>,
}

enum ElectInput {
    Role(keyfold::Result<RoleEvent>),
    Signal(i32),
    CommandEnded(u8, Ending),
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Outcome {
        anyhow::ensure!(
            context.format() != Format::Csv,
            "the events of a role have no CSV form: use --output jsonl or table"
        );
        let elector = role::elector(&context.store()?, &self.role, &self.member, self.lease)?;
        let (inputs, queue) = mpsc::channel();
        let (from_signal, from_watchdog) = (inputs.clone(), inputs.clone());
        let _signals =
            signals::on_termination(move |signal| _ = from_signal.send(ElectInput::Signal(signal)))?;
        let on_exit = move |status, ending| _ = from_watchdog.send(ElectInput::CommandEnded(status, ending));
        let watchdog = match &self.command[..] {
            [] => None,
            command => Some(Watchdog::spawn(
                command,
                role::environment(&self.role, &self.member)?,
                self.lease,
                on_exit,
            )?),
        };
        let mut campaign = elector.campaign();
        thread::spawn(move || campaign.try_for_each(|event| inputs.send(ElectInput::Role(event)).ok()));

        let outcome = self.stand(&queue, watchdog, &mut RoleEventPrinter::new(context.format()));
        role::resign(&elector);
        outcome
    }

    /// The command has ended by the time that this returns, since the watchdog is dropped.
    fn stand(
        &self,
        queue: &Receiver<ElectInput>,
        watchdog: Option<Watchdog>,
        events: &mut RoleEventPrinter,
    ) -> Outcome {
        let (mut is_leading, mut has_waited) = (false, false);
        loop {
            let Ok(input) = queue.recv_timeout(Duration::from_secs(1)) else {
                Out::check_open()?;
                continue;
            };
            match input {
                ElectInput::Role(event) => match event? {
                    RoleEvent::Leading(leader) => {
                        anyhow::ensure!(
                            !(has_waited && watchdog.is_some() && has_piped_backlog()?),
                            "input came on the pipe while another member led, so it may be stale, and the command was \
                             not run. Start the feed inside the command, or use `import --role`; if the command \
                             reads nothing, add </dev/null"
                        );
                        is_leading = true;
                        events.leading(leader.term())?;
                        if let Some(watchdog) = &watchdog {
                            return self.supervise(queue, watchdog, &leader, events);
                        }
                    }
                    RoleEvent::Lost => {
                        is_leading = false;
                        events.lost()?;
                    }
                    RoleEvent::Waiting { leader } => {
                        has_waited |= leader.is_some();
                        events.waiting(leader.as_deref())?;
                    }
                    RoleEvent::Trouble(error) if is_leading || error.kind() == ErrorKind::Unavailable => {
                        role::note_trouble(&error);
                    }
                    RoleEvent::Trouble(error) => return Err(error.into()),
                },
                ElectInput::Signal(_) if watchdog.is_none() => return Ok(ExitCode::SUCCESS),
                // Do not exit with 0, which would mean that the command had run.
                ElectInput::Signal(signal) => return Ok(ExitCode::from(128 + signal as u8)),
                ElectInput::CommandEnded(..) => {
                    anyhow::bail!("the watchdog was ended, so the command cannot run")
                }
            }
        }
    }

    fn supervise(
        &self,
        queue: &Receiver<ElectInput>,
        watchdog: &Watchdog,
        leader: &Leader,
        events: &mut RoleEventPrinter,
    ) -> Outcome {
        watchdog
            .start(leader.term())
            .map_err(|cause| anyhow::anyhow!("cannot reach the watchdog: {cause}"))?;
        let (status, ending) = loop {
            match leader.leads_until() {
                Some(end) => watchdog.extend(end),
                None => watchdog.stop(),
            }
            match queue.recv_timeout(self.lease / 20) {
                Ok(ElectInput::CommandEnded(status, ending)) => break (status, ending),
                Ok(ElectInput::Signal(_)) => watchdog.stop(),
                Ok(ElectInput::Role(Ok(RoleEvent::Trouble(error)))) => role::note_trouble(&error),
                Ok(ElectInput::Role(_)) | Err(_) => {}
            }
        };
        if ending == Ending::Lapsed || (ending == Ending::Stopped && !leader.is_leading()) {
            output::note("error: the lease could not be renewed in time, so the command was stopped");
            // The command's status matters more than a reader that has gone.
            _ = events.lost();
            return Ok(ExitCode::from(if status == 0 { 2 } else { status }));
        }
        Ok(ExitCode::from(status))
    }
}

/// Whether standard input is a pipe or a socket that holds unread bytes.
fn has_piped_backlog() -> io::Result<bool> {
    let stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let kind = stdin.metadata()?.file_type();
    // A socket that listens has no count.
    Ok((kind.is_fifo() || kind.is_socket())
        && rustix::io::ioctl_fionread(&stdin).is_ok_and(|bytes| bytes > 0))
}

/// Prints each event at once.
struct RoleEventPrinter {
    out: Out,
    format: Format,
}

impl RoleEventPrinter {
    fn new(format: Format) -> Self {
        Self { out: Out::new(), format }
    }

    fn leading(&mut self, term: u64) -> io::Result<()> {
        self.print(format!(r#"{{"event":"leading","term":{term}}}"#), format!("leading  term {term}"))
    }

    fn lost(&mut self) -> io::Result<()> {
        self.print(r#"{"event":"lost"}"#.into(), "lost".into())
    }

    fn waiting(&mut self, leader: Option<&str>) -> io::Result<()> {
        let json = format!(r#"{{"event":"waiting","leader":{}}}"#, serde_json::Value::from(leader));
        let name = leader.map_or("nobody".into(), |leader| output::printable(leader.as_bytes()));
        self.print(json, format!("waiting  {name} leads"))
    }

    fn print(&mut self, json: String, text: String) -> io::Result<()> {
        self.out.line(if self.format == Format::Table { text } else { json })?;
        self.out.flush()
    }
}
