//! What the commands that stand for a role share.

pub(crate) mod signals;
pub(crate) mod watchdog;

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context as _, ensure};
use keyfold::{Candidate, Elector, ErrorKind, Leader, RoleEvent, Store};

use crate::output;

/// The roles of every `elect` that this process runs under, as a JSON array.
const ANCESTORS_ROLES: &str = "KEYFOLD_ANCESTOR_ROLES";
pub(crate) const DEFAULT_LEASE: &str = "30s";

/// Makes a writing command do its work as a role's leader.
#[derive(clap::Args)]
#[command(next_help_heading = "Leadership")]
pub(crate) struct RoleArgs {
    /// Wait to lead this role, write through its fence, and resign
    #[arg(long, requires = "member")]
    role: Option<String>,
    /// This process's name among the role's members
    #[arg(long, value_name = "NAME", requires = "role")]
    member: Option<String>,
    /// How long others wait if this process goes silent
    #[arg(long, default_value = DEFAULT_LEASE, value_parser = humantime::parse_duration, requires = "role")]
    lease: Duration,
}

impl RoleArgs {
    pub(crate) fn is_given(&self) -> bool {
        self.role.is_some()
    }

    /// Runs `work` on `store`; or, if a role was given, as its leader and on the fenced store.
    pub(crate) fn run<T>(
        &self,
        store: &Store,
        work: impl FnOnce(&Store) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        self.run_in_turn(store, |turn| match turn {
            WriteTurn::Now(store) => work(&store),
            WriteTurn::Later(wait) => work(&wait.until_leading()?),
        })
    }

    /// The same, but `work` starts as soon as it is known whether another member leads.
    pub(crate) fn run_in_turn<T>(
        &self,
        store: &Store,
        work: impl FnOnce(WriteTurn) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let (Some(role), Some(member)) = (&self.role, &self.member) else {
            return work(WriteTurn::Now(store.clone()));
        };
        let elector = elector(store, role, member, self.lease)?;
        let interrupted = elector.clone();
        let _signals = signals::on_termination(move |signal| {
            resign(&interrupted);
            signals::die_of(signal);
        })?;
        let outcome = stand(elector.clone()).map_err(Into::into).and_then(work);
        resign(&elector);
        outcome.map_err(|error| match error.downcast_ref().map(keyfold::Error::kind) {
            Some(ErrorKind::Fenced) => error.context(format!(
                "{member:?} lost its lease: it was paused or cut off from the store, or another member took over"
            )),
            _ => error,
        })
    }
}

/// When a command may write, and to which store.
pub(crate) enum WriteTurn {
    Now(Store),
    /// Another member leads.
    Later(RoleWait),
}

/// Receives `None` each time that another member is found to lead, and then the result of the wait.
pub(crate) struct RoleWait(Receiver<Option<keyfold::Result<Leader>>>);

impl RoleWait {
    /// The fenced store.
    pub(crate) fn until_leading(self) -> keyfold::Result<Store> {
        let leader = self.0.iter().flatten().next().expect("the wait sends its outcome");
        Ok(leader?.store().clone())
    }
}

/// Returns once the member leads or has met another leader. Resigning ends the wait.
fn stand(elector: Elector) -> keyfold::Result<WriteTurn> {
    let (sender, news) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let outcome = acquire(&elector, || drop(sender.send(None)));
        drop(sender.send(Some(outcome)));
    })?;
    Ok(match news.recv().expect("the wait sends its outcome") {
        Some(leader) => WriteTurn::Now(leader?.store().clone()),
        None => WriteTurn::Later(RoleWait(news)),
    })
}

/// Waits to lead, and says what it is waiting for.
fn acquire(elector: &Elector, on_other_leader: impl Fn()) -> keyfold::Result<Leader> {
    let mut events = elector.changes();
    thread::scope(|scope| {
        let acquirer = scope.spawn(|| elector.acquire());
        while !acquirer.is_finished() {
            match events.recv_timeout(Duration::from_millis(100))? {
                Some(RoleEvent::Leading(_)) => break,
                Some(RoleEvent::Waiting { leader: Some(leader) }) => {
                    output::note(format_args!("note: waiting for the role, which {leader:?} holds"));
                    on_other_leader();
                }
                Some(RoleEvent::Trouble(error)) if error.kind() == ErrorKind::Unavailable => {
                    note_trouble(&error)
                }
                _ => {}
            }
        }
        acquirer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Refuses a role that an ancestor holds, since waiting for it would never end.
pub(crate) fn elector(store: &Store, role: &str, member: &str, lease: Duration) -> anyhow::Result<Elector> {
    ensure!(
        !ancestors_roles()?.iter().any(|held| held == role),
        "this command runs under `keyfold elect` for the role {role:?}, so it would wait for that role for ever: \
         stand for another role, or run it outside `elect`"
    );
    Ok(store.elector(&Candidate::new(role, member).lease(lease))?)
}

/// What a command that runs as the leader of `role` finds in its environment, apart from the term.
pub(crate) fn environment(role: &str, member: &str) -> anyhow::Result<[(&'static str, String); 3]> {
    let held = [ancestors_roles()?, vec![role.into()]].concat();
    Ok([
        ("KEYFOLD_ROLE", role.into()),
        ("KEYFOLD_MEMBER", member.into()),
        (ANCESTORS_ROLES, serde_json::to_string(&held)?),
    ])
}

fn ancestors_roles() -> anyhow::Result<Vec<String>> {
    let Ok(held) = env::var(ANCESTORS_ROLES) else {
        return Ok(env::var("KEYFOLD_ROLE").into_iter().collect());
    };
    serde_json::from_str(&held).with_context(|| format!("{ANCESTORS_ROLES} is not as `keyfold elect` set it"))
}

/// A failure here changes no result: the lease runs out instead.
pub(crate) fn resign(elector: &Elector) {
    if let Err(error) = elector.resign() {
        output::note(format_args!(
            "note: could not resign, so the next leader may have to wait a lease: {error}"
        ));
    }
}

pub(crate) fn note_trouble(error: &keyfold::Error) {
    output::note(format_args!("note: {}; trying again", crate::flags::spell(error.message())));
}
