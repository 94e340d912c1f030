//! The question before a Kafka topic is deleted.

use std::io::{self, IsTerminal};

use anyhow::ensure;

/// Asks first, since other programs may use the topic too.
pub(crate) fn confirm(topic: &str) -> anyhow::Result<()> {
    let harm = format!("deletes the Kafka topic {topic:?} for every program that uses it");
    ensure!(io::stdin().is_terminal(), "this {harm}: give --yes if you mean that");
    eprint!("This {harm}. Go on? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was dropped");
    Ok(())
}
