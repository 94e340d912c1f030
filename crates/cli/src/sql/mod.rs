//! Runs SQL from a script or in a shell.

mod completion;
mod monitor;
mod runner;
pub(crate) mod script;
pub(crate) mod shell;

pub(crate) use runner::Runner;
