//! Runs SQL from a script, in a shell or live.

mod completion;
pub(crate) mod derive;
mod monitor;
mod runner;
pub(crate) mod script;
pub(crate) mod shell;
pub(crate) mod watch;

pub(crate) use runner::Runner;
