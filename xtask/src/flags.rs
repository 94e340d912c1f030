//! No library names a command-line flag. A message names a `keyfold_message::Setting` instead.

use anyhow::ensure;
use xshell::Shell;

pub(crate) fn check(shell: &Shell) -> anyhow::Result<()> {
    let mut named = Vec::new();
    for (name, files) in crate::sources::by_package(shell)?.iter().filter(|(name, _)| name != "keyfold-cli") {
        for (file, text) in files {
            for (line, text) in (1..).zip(text.lines()) {
                named.extend(flag_in(text).map(|flag| format!("{name}: {file}:{line}: --{flag}")));
            }
        }
    }
    ensure!(named.is_empty(), "a library must name a Setting, not a flag:\n{}", named.join("\n"));
    Ok(())
}

/// The first long flag in `line`. Cargo's `--features` does not count, since it serves every caller.
fn flag_in(line: &str) -> Option<&str> {
    let words = line.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-');
    words.filter_map(|word| word.strip_prefix("--")).find(|name| {
        name.len() > 1 && name.starts_with(|first: char| first.is_ascii_lowercase()) && *name != "features"
    })
}

#[test]
fn flags_are_found_in_strings_and_comments() {
    assert_eq!(flag_in(r#"invalid("pass --no-quotes, or")"#), Some("no-quotes"));
    assert_eq!(flag_in("/// As `--by` takes it."), Some("by"));
    assert_eq!(flag_in("// a--b, -- so, ---, --1, `--features net`"), None);
}
