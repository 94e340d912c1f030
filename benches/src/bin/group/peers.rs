//! DuckDB and Polars' two engines on one query.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use keyfold_benches::{Python, Sample};
use keyfold_view::{Aggregate, Query};
use serde_json::json;

use crate::digest::Digest;

const ENGINES: [&str; 3] = ["DuckDB", "Polars streaming", "Polars in-memory"];

/// The fastest engine for `query` and its milliseconds. Every answer must have the digest `ours`.
pub fn fastest(
    python: &mut Python,
    query: &Query,
    (path, in_memory): (&Path, bool),
    runs: usize,
    ours: &Digest,
) -> Result<(&'static str, Sample)> {
    let aggregates = Vec::from_iter(query.aggregates.iter().map(|aggregate| match aggregate {
        Aggregate::Rows => ("count", None),
        Aggregate::Of(function, field) => (function.name(), Some(field)),
    }));
    let mut samples: Vec<(&str, Sample)> = Vec::new();
    for engine in ENGINES {
        let request = json!({
            "engine": engine, "path": path, "in_memory": in_memory, "by": query.by, "aggregates": aggregates,
        });
        let mut times = Vec::new();
        // An engine that is far behind after two runs is not given more.
        let is_behind =
            |times: &[f64]| times.len() == 2 && samples.iter().any(|best| times[1] > 1.5 * best.1.median);
        while times.len() < runs && !is_behind(&times) {
            let (seconds, theirs): (f64, Digest) = python.ask(&request)?;
            ensure!(ours.agrees_with(&theirs), "{engine} has {theirs:?} for {query:?}, and keyfold {ours:?}");
            times.push(seconds * 1e3);
        }
        samples.push((engine, Sample::of(times)));
    }
    samples.into_iter().min_by(|left, right| left.1.median.total_cmp(&right.1.median)).context("no engines")
}
