//! `keyfold sql`

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{bail, ensure};
use keyfold::store::sql::parameter_from_text;
use keyfold::{Budget, DeriveOptions, Error, split_script};
use serde_json::value::RawValue;

use super::outcome::Outcome;
use crate::context::Context;
use crate::read::ReadArgs;
use crate::role::RoleArgs;
use crate::sql::{Runner, derive, script, shell, watch};
use crate::{memory, topic_drop};

/// Run SQL on tables and files, or start a shell
#[derive(clap::Args)]
#[command(
    after_help = "Statements run in order, up to the first error. With none, they are read from standard \
input, or in a shell on a terminal.

Examples:
  keyfold sql 'SELECT carrier, count(*) FROM planes GROUP BY carrier'
  keyfold sql \"SELECT * FROM 'flights.csv' WHERE origin = \\$1 LIMIT 5\" --param JFK
  keyfold sql --watch 'SELECT dest, max(dep_delay) FROM planes GROUP BY dest ORDER BY 2 DESC LIMIT 5'
  keyfold sql --watch 'SELECT dest, count(*) FROM planes GROUP BY dest' --into arrivals --key dest
  keyfold sql -f report.sql --output csv > report.csv"
)]
pub(crate) struct Args {
    /// Statements, with semicolons between them
    #[arg(value_name = "SQL", allow_hyphen_values = true, value_parser = statements)]
    statements: Option<String>,
    /// Run the statements in this file; - is standard input
    #[arg(long, short, value_name = "FILE", conflicts_with = "statements")]
    file: Option<PathBuf>,
    /// The value of $1, then of $2 and so on. It takes the type of the column beside it, and with none it is JSON if it parses
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true, value_parser = parameter_from_text)]
    param: Vec<Box<RawValue>>,
    /// The memory for queries and recent writes, such as 4GiB. Past it a query spills to temporary files [default: half
    /// of the machine's or the cgroup's memory, or a third of an rlimit]
    #[arg(long, value_name = "SIZE", value_parser = memory::budget)]
    memory: Option<Budget>,
    /// On Kafka, let DROP TABLE delete the topic without asking. With --into, also let the first result remove more
    /// than half the table, or drop a field that its rows have
    #[arg(long, short)]
    yes: bool,
    /// Print the rows of a query, `ready`, and then every change to them. It must be the last statement
    #[arg(long)]
    watch: bool,
    /// With --watch, keep this table equal to the result instead of printing it
    #[arg(long, value_name = "TABLE", requires = "watch")]
    into: Option<String>,
    /// The query's columns that make the key of --into. A table with a primary key needs none
    #[arg(long, value_name = "COL[,COL]", value_delimiter = ',', requires = "into")]
    key: Vec<String>,
    #[command(flatten)]
    role: RoleArgs,
    #[command(flatten)]
    read: ReadArgs,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Outcome {
        ensure!(self.into.is_some() || !self.role.is_given(), "--role is for --watch --into: leave it out");
        let reads_input = self.statements.is_none() && self.file.as_ref().is_none_or(|path| path == "-");
        let text = match (self.statements, self.file) {
            (Some(text), _) if Path::new(&text).is_file() => bail!("{text:?} is a file: put -f before it"),
            (Some(text), _) => Some(text),
            (None, Some(path)) => Some(script::read(&path)?),
            (None, None) if io::stdin().is_terminal() && self.watch => bail!("give the query to watch"),
            (None, None) if io::stdin().is_terminal() => None,
            (None, None) => Some(script::read(Path::new("-"))?),
        };
        let mut options = context.open_options()?;
        let sets_memory = self.memory.is_some();
        options.tables.budget = self.memory.unwrap_or_default();
        let store = options.open(&context.store)?;
        ensure!(
            !sets_memory || store.local("").is_ok(),
            "a server runs queries in its own memory: give --memory to `keyfold serve`"
        );
        let mut session = store.session().with_files(self.read.into_options());
        if reads_input {
            let message = "standard input holds the statements, so '-' has no rows: give them as an argument, or with -f";
            session = session.refusing_standard_input(Error::invalid(message));
        }
        let confirm = (!self.yes).then_some(topic_drop::confirm as _);
        let mut runner = Runner::new(session, context.format(), self.param.clone(), confirm);
        match text {
            Some(text) if self.watch => {
                ensure!(
                    !self.role.is_given() || split_script(&text).nth(1).is_none(),
                    "with --role, give only the query: every member would run the other statements, with no fence"
                );
                let query = watch::run_up_to_query(&mut runner, &text)?;
                let options = DeriveOptions { key: self.key, allow_mass_removal: self.yes };
                match &self.into {
                    Some(table) => derive::run(&store, &query, &self.param, table, &options, &self.role)?,
                    None => watch::run(&store, &query, &self.param, context.format())?,
                }
            }
            Some(text) => script::run(&mut runner, &text)?,
            None => {
                context.note_missing_store();
                shell::run(&mut runner, &store)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// SQL may open with a comment, but a mistyped option must not pass for one.
fn statements(text: &str) -> Result<String, &'static str> {
    if text.starts_with('-') && !text.contains('\n') {
        return Err("it is neither an option nor a statement");
    }
    Ok(text.into())
}
