//! No library names a command-line flag. A message names a `keyfold_message::Setting` instead.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use xshell::Shell;

pub(crate) fn check(shell: &Shell) -> anyhow::Result<()> {
    let mut named = Vec::new();
    for package in
        crate::arrows::published_packages(shell)?.iter().filter(|found| found["name"] != "keyfold-cli")
    {
        let manifest = package["manifest_path"].as_str().context("cargo metadata lacks a path")?;
        for file in files_under(shell, &Path::new(manifest).with_file_name("src"))? {
            for (line, text) in (1..).zip(shell.read_file(&file)?.lines()) {
                named.extend(flag_in(text).map(|flag| format!("{}:{line}: --{flag}", file.display())));
            }
        }
    }
    ensure!(named.is_empty(), "a library must name a Setting, not a flag:\n{}", named.join("\n"));
    Ok(())
}

/// The Rust files in `folder` and beneath it.
fn files_under(shell: &Shell, folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in shell.read_dir(folder)? {
        if path.is_dir() {
            files.extend(files_under(shell, &path)?);
        } else if path.extension() == Some("rs".as_ref()) {
            files.push(path);
        }
    }
    Ok(files)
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
