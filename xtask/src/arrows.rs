//! Which crate may depend on which.

use anyhow::{Context, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

/// Each library, and the ones just beneath it. It may use those, and all that they may use.
const LAYERS: &[(&str, &[&str])] = &[
    ("wire", &[]),
    ("runtime", &[]),
    ("message", &[]),
    ("index", &["wire"]),
    ("notify", &["wire"]),
    ("log", &["wire", "runtime", "message"]),
    ("scalar", &["wire"]),
    ("rows", &["scalar"]),
    ("columns", &["index", "rows"]),
    ("formats", &["rows", "message"]),
    ("coord", &["log"]),
    ("group", &["index", "runtime", "scalar"]),
    ("disk", &["log"]),
    ("kafka", &["log"]),
    ("table", &["log", "notify", "columns"]),
    ("view", &["table", "group", "formats"]),
    ("sql", &["view"]),
    ("dataflow", &["view", "disk"]),
    ("store", &["sql", "dataflow", "coord"]),
    ("postgres", &["store"]),
    ("net", &["postgres"]),
    ("open", &["disk", "kafka", "net"]),
];

/// Outside libraries that only some crates may use.
const CONFINED: &[(&str, &[&str])] =
    &[("tokio", &["keyfold-net", "keyfold-cli"]), ("rdkafka", &["keyfold-kafka"])];

/// The packages of the product, as `cargo metadata` describes them. The others are tools.
pub(crate) fn published_packages(shell: &Shell) -> anyhow::Result<Vec<Value>> {
    let metadata: Value =
        serde_json::from_str(&cmd!(shell, "cargo metadata --no-deps --format-version 1").read()?)?;
    Ok(list(&metadata["packages"])?.iter().filter(|package| package["publish"].is_null()).cloned().collect())
}

pub(crate) fn check(shell: &Shell) -> anyhow::Result<()> {
    let mut forbidden = Vec::new();
    for package in &published_packages(shell)? {
        let user = name(package)?;
        for dependency in list(&package["dependencies"])?.iter().filter(|found| found["kind"] != "dev") {
            let used = name(dependency)?;
            if !may_use(user, used) {
                forbidden.push(format!("{user} must not depend on {used}"));
            }
        }
    }
    ensure!(forbidden.is_empty(), "{}", forbidden.join("\n"));
    Ok(())
}

fn list(value: &Value) -> anyhow::Result<&Vec<Value>> {
    value.as_array().context("cargo metadata lacks a list")
}

fn name(value: &Value) -> anyhow::Result<&str> {
    value["name"].as_str().context("cargo metadata lacks a name")
}

fn may_use(user: &str, used: &str) -> bool {
    if let Some((_, users)) = CONFINED.iter().find(|(library, _)| *library == used) {
        return users.contains(&user);
    }
    match (user.strip_prefix("keyfold-"), used.strip_prefix("keyfold-")) {
        _ if used == "keyfold" => user == "keyfold-cli",
        (_, None) => true,
        (None, Some(used)) => used != "cli",
        (Some(user), Some(used)) => is_beneath(used, user),
    }
}

fn is_beneath(lower: &str, upper: &str) -> bool {
    let next = LAYERS.iter().filter(|(layer, _)| *layer == upper).flat_map(|(_, next)| *next);
    next.into_iter().any(|&next| next == lower || is_beneath(lower, next))
}

#[test]
fn arrows_point_down_only() {
    assert!(may_use("keyfold-store", "keyfold-wire") && may_use("keyfold", "keyfold-net"));
    assert!(may_use("keyfold-cli", "keyfold") && !may_use("keyfold-cli", "keyfold-store"));
    assert!(!may_use("keyfold-table", "keyfold-disk") && !may_use("keyfold-index", "keyfold-log"));
    assert!(may_use("keyfold-net", "tokio") && !may_use("keyfold-notify", "tokio"));
}
