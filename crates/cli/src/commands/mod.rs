//! The commands, each written once for every kind of store.

mod alter;
mod completions;
mod create;
mod drop;
mod elect;
mod expire;
mod get;
mod group;
mod history;
mod import;
mod index;
mod outcome;
mod roles;
mod scan;
mod serve;
mod sql;
mod tables;
mod upkeep;
mod watch;
mod write;

use self::outcome::Outcome;
use crate::context::Context;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Import(import::Args),
    Create(create::Args),
    Alter(alter::Args),
    Index(index::Args),
    Drop(drop::Args),
    Tables(tables::Args),
    Put(write::PutArgs),
    Delete(write::DeleteArgs),
    Get(get::Args),
    History(history::Args),
    Scan(scan::Args),
    Watch(watch::Args),
    Group(group::Args),
    Sql(sql::Args),
    Elect(elect::Args),
    Roles(roles::Args),
    #[command(hide = true)]
    Watchdog(crate::role::watchdog::Args),
    Serve(serve::Args),
    Expire(expire::Args),
    Compact(upkeep::CompactArgs),
    Verify(upkeep::VerifyArgs),
    Backup(upkeep::BackupArgs),
    Completions(completions::Args),
}

impl Command {
    /// `grammar` describes the whole command line, for completions.
    pub(crate) fn run(self, context: &Context, grammar: fn() -> clap::Command) -> Outcome {
        match self {
            Self::Import(args) => args.run(context),
            Self::Create(args) => args.run(context),
            Self::Alter(args) => args.run(context),
            Self::Index(args) => args.run(context),
            Self::Drop(args) => args.run(context),
            Self::Tables(args) => args.run(context),
            Self::Put(args) => args.run(context),
            Self::Delete(args) => args.run(context),
            Self::Get(args) => args.run(context),
            Self::History(args) => args.run(context),
            Self::Scan(args) => args.run(context),
            Self::Watch(args) => args.run(context),
            Self::Group(args) => args.run(context),
            Self::Sql(args) => args.run(context),
            Self::Elect(args) => args.run(context),
            Self::Roles(args) => args.run(context),
            Self::Watchdog(args) => args.run(),
            Self::Serve(args) => args.run(context),
            Self::Expire(args) => args.run(context),
            Self::Compact(args) => args.run(context),
            Self::Verify(args) => args.run(context),
            Self::Backup(args) => args.run(context),
            Self::Completions(args) => args.run(grammar()),
        }
    }
}
