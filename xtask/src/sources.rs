//! The product's source, for the checks that read it.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Context;
use xshell::Shell;

/// The text of each Rust file of a package, by its path under `src`.
pub(crate) type Files = BTreeMap<String, String>;

/// The name and files of each published package.
pub(crate) fn by_package(shell: &Shell) -> anyhow::Result<Vec<(String, Files)>> {
    let mut packages = Vec::new();
    for package in crate::arrows::published_packages(shell)? {
        let field = |name| package[name].as_str().with_context(|| format!("cargo metadata lacks a {name}"));
        let root = Path::new(field("manifest_path")?).with_file_name("src");
        let (mut files, mut paths) = (Files::new(), vec![root.clone()]);
        while let Some(path) = paths.pop() {
            if path.is_dir() {
                paths.extend(shell.read_dir(path)?);
            } else if path.extension() == Some("rs".as_ref()) {
                files.insert(path.strip_prefix(&root)?.display().to_string(), shell.read_file(&path)?);
            }
        }
        packages.push((field("name")?.to_owned(), files));
    }
    Ok(packages)
}
