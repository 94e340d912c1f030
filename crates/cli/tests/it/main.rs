//! The `keyfold` command, run as its users run it.

#[cfg(target_os = "linux")]
mod capacity;
mod catalogue;
mod derived;
mod derived_roles;
mod events;
mod filters;
mod group;
mod harness;
mod import;
#[cfg(feature = "broker-tests")]
mod kafka;
mod manual;
mod mistakes;
mod nightly_file;
mod owners;
mod roles;
mod serve;
mod shared_edits;
mod sql;
mod sql_fields;
mod sql_files;
mod sql_kills;
mod sql_shell;
mod tables;
mod terminal;
mod upgrades;
mod upkeep;
mod views;
mod watch;
