//! The interactive shell.

use std::io::{self, IsTerminal};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::Instant;
use std::{env, fs};

use anyhow::bail;
use keyfold::{Store, split_script};
use rustyline::completion::Completer;
use rustyline::config::{Behavior, CompletionType};
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Config, Editor, Helper};
use signal_hook::consts::SIGINT;

use super::completion::{complete, quoted};
use super::runner::{Runner, count_of_rows};
use crate::{flags, output};

const HELP: &str = r"A statement ends with a semicolon, and may span lines. Tab completes, and Ctrl-C cancels.
  \d         list the tables and views
  \d TABLE   list its columns
  \timing    show how long each statement takes, or stop showing it
  \?         show this help
  \q         leave, as Ctrl-D does";

const HISTORY_LEN: usize = 2000;

pub(crate) fn run(runner: &mut Runner, store: &Store) -> anyhow::Result<()> {
    let config = Config::builder()
        .max_history_size(HISTORY_LEN)?
        .history_ignore_space(true)
        .completion_type(CompletionType::List)
        // The prompt stays out of a file that takes the rows.
        .behavior(if io::stdout().is_terminal() { Behavior::Stdio } else { Behavior::PreferTerm });
    let mut editor = Editor::<_, FileHistory>::with_config(config.build())?;
    editor.set_helper(Some(SqlHelper(store.clone())));
    let mut history = history_file();
    // There is none at first.
    let _ = history.as_ref().map(|path| editor.load_history(path));
    let is_interrupted = runner.interrupt_flag();
    signal_hook::flag::register(SIGINT, runner.interrupt_flag())?;

    output::note(format_args!(r"keyfold {}. Type \? for help.", env!("CARGO_PKG_VERSION")));
    let mut shell = Shell { runner, store, shows_timing: false };
    loop {
        let input =
            match editor.readline(if shell.runner.in_transaction() { "keyfold*> " } else { "keyfold> " }) {
                Ok(input) => input,
                Err(ReadlineError::Interrupted) => continue,
                Err(ReadlineError::Eof) => break,
                Err(error) => return Err(error.into()),
            };
        editor.add_history_entry(&input)?;
        if let Some(Err(error)) = history.as_ref().map(|path| editor.append_history(path)) {
            output::note(format_args!("note: history is not being saved: {error}"));
            history = None;
        }
        is_interrupted.store(false, Ordering::Relaxed);
        let outcome = match command_words(&input).as_deref() {
            Some([r"\q" | r"\quit" | "quit" | "exit"]) => break,
            Some(words) => shell.run_command(words),
            None => shell.run_statements(&input),
        };
        match outcome {
            Err(error) if output::is_closed_pipe(&error) => break,
            Err(error) => output::note(format_args!("error: {}", flags::spell_error(&error))),
            Ok(()) => {}
        }
    }
    if shell.runner.in_transaction() {
        output::note("note: the open transaction was rolled back");
    }
    Ok(())
}

struct Shell<'a> {
    runner: &'a mut Runner,
    store: &'a Store,
    shows_timing: bool,
}

impl Shell<'_> {
    fn run_statements(&mut self, input: &str) -> anyhow::Result<()> {
        for statement in split_script(input) {
            let start = Instant::now();
            let rows = self.runner.run(&statement)?.map(count_of_rows);
            let time = self.shows_timing.then(|| format!("{:.1} ms", start.elapsed().as_secs_f64() * 1e3));
            let facts = Vec::from_iter(rows.into_iter().chain(time));
            if !facts.is_empty() {
                output::note(format_args!("({})", facts.join(", ")));
            }
        }
        Ok(())
    }

    fn run_command(&mut self, words: &[&str]) -> anyhow::Result<()> {
        match words {
            [r"\?" | "help"] => output::note(HELP),
            [r"\d" | r"\dt"] => self.run_statements("SHOW TABLES")?,
            [r"\d", name] => {
                let is_exact = self.store.session().table_names()?.iter().any(|table| table == name);
                self.run_statements(&format!(
                    "DESCRIBE {}",
                    if is_exact { quoted(name) } else { (*name).into() }
                ))?;
            }
            [r"\timing"] | [r"\timing", "on" | "off"] => {
                self.shows_timing = words.get(1).map_or(!self.shows_timing, |state| *state == "on");
                output::note(if self.shows_timing { "Timing is on." } else { "Timing is off." });
            }
            _ => bail!(r"{} is not a command: \? lists them", words.join(" ")),
        }
        Ok(())
    }
}

/// The words of `input`, if it is a command to the shell and not SQL.
fn command_words(input: &str) -> Option<Vec<&str>> {
    let input = input.trim().trim_end_matches(';');
    let is_command = input.starts_with('\\') || matches!(input, "help" | "quit" | "exit");
    is_command.then(|| input.split_whitespace().collect())
}

/// Makes the folder, which only its owner may read.
fn history_file() -> Option<PathBuf> {
    let state = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let folder = state.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("keyfold");
    // A failure shows when the history is saved.
    let _ = fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    Some(folder.join("sql-history"))
}

struct SqlHelper(Store);

impl Validator for SqlHelper {
    fn validate(&self, context: &mut ValidationContext<'_>) -> rustyline::Result<ValidationResult> {
        let input = context.input();
        let is_whole = command_words(input).is_some() || split_script(input).all(|it| it.is_terminated);
        Ok(if is_whole { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Completer for SqlHelper {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        at: usize,
        _: &rustyline::Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        Ok(complete(&self.0.session(), line, at))
    }
}

impl Hinter for SqlHelper {
    type Hint = String;
}

impl Highlighter for SqlHelper {}

impl Helper for SqlHelper {}
