//! Reads a script, and runs it up to its first error.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, anyhow, bail};
use encoding_rs::{Encoding, UTF_8};
use keyfold::{ScriptStatement, split_script};

use super::runner::Runner;
use crate::output;

/// The text of a file, or of standard input for `-`. It is UTF-8, or UTF-16 with a byte-order mark.
pub(crate) fn read(path: &Path) -> anyhow::Result<String> {
    keyfold::log::check_local_path("the script", path)?;
    let (name, bytes) = if path == "-" {
        let mut bytes = Vec::new();
        ("standard input".into(), io::copy(&mut io::stdin(), &mut bytes).map(|_| bytes))
    } else {
        (path.display().to_string(), fs::read(path))
    };
    let bytes = bytes.with_context(|| format!("cannot read {name}"))?;
    let (encoding, mark_len) = Encoding::for_bom(&bytes).unwrap_or((UTF_8, 0));
    let (text, is_malformed) = encoding.decode_without_bom_handling(&bytes[mark_len..]);
    // UTF-16 without a mark passes for UTF-8 that is full of zeros.
    if let Some(at) = text.find(if is_malformed { char::REPLACEMENT_CHARACTER } else { '\0' }) {
        let line = text[..at].matches('\n').count() + 1;
        bail!("line {line} of {name} is not {} text: save the script as UTF-8", encoding.name());
    }
    Ok(text.into_owned())
}

pub(crate) fn run(runner: &mut Runner, script: &str) -> anyhow::Result<()> {
    run_statements(runner, split_script(script))
}

pub(super) fn run_statements<'a>(
    runner: &mut Runner,
    mut statements: impl Iterator<Item = ScriptStatement<'a>>,
) -> anyhow::Result<()> {
    let mut began_at = 1;
    while let Some(statement) = statements.next() {
        if !runner.in_transaction() {
            began_at = statement.line;
        }
        runner.run(&statement).map_err(|error| {
            // A closed pipe counts as success only if nothing is left to do.
            if !output::is_closed_pipe(&error) || (statements.next().is_none() && !runner.in_transaction()) {
                return error;
            }
            let undone = if runner.in_transaction() { ", and its transaction was rolled back" } else { "" };
            anyhow!("standard output was closed, so the script stopped at line {}{undone}", statement.line)
        })?;
    }
    if runner.in_transaction() {
        bail!("the transaction that began at line {began_at} was rolled back, since no COMMIT ends it");
    }
    Ok(())
}
