//! The `keyfold` command. It turns words into calls on a store and results into text, and must not know which
//! kind of store that is.

mod absent_fields;
mod allocator;
mod chosen_fields;
mod commands;
mod context;
mod filter;
mod flags;
mod kafka;
mod live_screen;
mod mapped_files;
mod memory;
mod output;
mod progress;
mod read;
mod remote;
mod role;
mod sql;
mod topic_drop;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use keyfold::ErrorKind;

use crate::commands::Command;
use crate::context::Context;

const EXAMPLES: &str = "Examples:
  keyfold import planes flights.csv --key tailnum
  keyfold get planes N14228
  keyfold watch planes --where 'dep_delay > 60'
  keyfold group planes --by carrier --agg count,avg:dep_delay --watch
  keyfold sql 'SELECT origin, max(dep_delay) FROM planes GROUP BY origin'

Exit status: 0; 1 for a key that is not there or a condition that failed; 2 for an error.";

/// Live tables: import data, read it in key order, and follow every change
#[derive(Parser)]
#[command(name = "keyfold", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    context: Context,
}

fn main() -> ExitCode {
    let matches = match Cli::command().try_get_matches() {
        Ok(matches) => matches,
        // The message quotes arguments, which may hold control characters.
        Err(error) if error.use_stderr() => {
            output::note(error.to_string().trim_end());
            return ExitCode::from(2);
        }
        Err(help) => help.exit(),
    };
    mapped_files::explain_faults();
    let Cli { command, context } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    context.refuse_stray_options(&matches).and_then(|()| command.run(&context, Cli::command)).unwrap_or_else(
        |error| {
            if output::is_closed_pipe(&error) {
                return ExitCode::SUCCESS;
            }
            output::note(format_args!("error: {}", flags::spell_error(&error)));
            let kind = error.downcast_ref().map(keyfold::Error::kind);
            if kind == Some(ErrorKind::NotFound) {
                context.note_missing_store();
            }
            ExitCode::from(if kind == Some(ErrorKind::ConditionFailed) { 1 } else { 2 })
        },
    )
}

#[test]
fn the_arguments_are_consistent() {
    Cli::command().debug_assert();
}
