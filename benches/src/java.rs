//! The JVMs that run Flink and Kafka Streams.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use keyfold_broker::resolve_jars;

use crate::{PeerProcess, kept_folder};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/java");

/// The collector with the best throughput, on a heap that is mapped before any clock starts.
const FLAGS: [&str; 6] = [
    "-XX:+UseParallelGC",
    "-Xms8g",
    "-Xmx8g",
    "-Xmn3g",
    "-XX:+AlwaysPreTouch",
    "-XX:+UseTransparentHugePages",
];

/// Compiles `java/PEER/CLASS.java` against the pom beside it, and starts it.
pub fn start_java(peer: &str, class: &str) -> Result<PeerProcess> {
    let jars = resolve_jars(peer, &std::fs::read_to_string(format!("{SOURCES}/{peer}/pom.xml"))?)?.join("*");
    let classes = kept_folder()?.join(peer);
    let mut javac = Command::new("javac");
    javac.arg("-cp").arg(&jars).arg("-d").arg(&classes).arg(format!("{SOURCES}/{peer}/{class}.java"));
    ensure!(javac.status().context("the peer needs a JDK, 17 or later")?.success(), "cannot compile {class}");

    let mut java = Command::new("java");
    // The JVM's own warnings would otherwise go among the answers.
    java.args(FLAGS).args(["-Xlog:disable", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]);
    java.arg("-cp").arg(std::env::join_paths([classes, jars])?).arg(class);
    PeerProcess::start(java)
}
