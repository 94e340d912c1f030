//! Jars, resolved by Maven and kept under `target/`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

const POM: &str = include_str!("../pom.xml");

/// A command that runs one of Kafka's classes on a JVM that starts quickly.
pub fn java(class: &str) -> Result<Command> {
    java_with(&["-Xmx256m", "-XX:TieredStopAtLevel=1"], class)
}

pub(crate) fn java_with(flags: &[&str], class: &str) -> Result<Command> {
    let mut command = Command::new("java");
    command.args(flags).args(["-XX:+UseSerialGC", "-XX:-UsePerfData"]);
    command.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
    command.arg("-cp").arg(resolve_jars("kafka", POM)?.join("*")).arg(class);
    Ok(command)
}

/// The folder of the jars that `pom` depends on, under `target/NAME`. Maven runs only if the pom has changed.
pub fn resolve_jars(name: &str, pom: &str) -> Result<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target").join(name);
    let (jars, resolved) = (folder.join("jars"), folder.join("resolved.xml"));
    fs::create_dir_all(&folder)?;
    let lock = File::create(folder.join("lock"))?;
    lock.lock()?;
    if fs::read_to_string(&resolved).is_ok_and(|last| last == pom) {
        return Ok(jars);
    }
    if jars.exists() {
        fs::remove_dir_all(&jars)?;
    }
    eprintln!("resolving the jars of {name} with Maven");
    let draft = folder.join("pom.xml");
    fs::write(&draft, pom)?;
    let status = Command::new("mvn")
        .args(["--batch-mode", "--quiet", "dependency:copy-dependencies", "-DoutputDirectory=jars"])
        .current_dir(&folder)
        .stdout(std::io::stderr())
        .status()
        .context("cannot run mvn: install Maven and Java 17 or later")?;
    ensure!(status.success(), "Maven could not resolve the jars of {name}");
    fs::rename(draft, resolved)?;
    Ok(jars)
}
