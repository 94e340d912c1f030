//! Several measurements of one thing.

use std::time::Instant;

use serde::{Deserialize, Serialize};

/// The median and spread of several runs.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Sample {
    /// The middle run.
    pub median: f64,
    /// The range of the runs, as a share of the median.
    pub spread: f64,
}

impl Sample {
    /// Sums up `runs`, of which there must be one at least.
    pub fn of(runs: impl IntoIterator<Item = f64>) -> Self {
        let mut runs: Vec<f64> = runs.into_iter().collect();
        runs.sort_by(f64::total_cmp);
        let median = (runs[runs.len() / 2] + runs[(runs.len() - 1) / 2]) / 2.0;
        let range = runs[runs.len() - 1] - runs[0];
        Self { median, spread: if median == 0.0 { 0.0 } else { range / median } }
    }

    /// The same in another unit.
    pub fn scaled(self, factor: f64) -> Self {
        Self { median: self.median * factor, ..self }
    }
}

impl From<f64> for Sample {
    fn from(value: f64) -> Self {
        Self::of([value])
    }
}

/// How long `work` takes, and what it returns.
pub fn seconds<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let start = Instant::now();
    let result = work();
    (start.elapsed().as_secs_f64(), result)
}

/// Measures each of `N` sides `runs` times, taking turns, so that a busy moment slows them all alike.
/// `measure` is given the side's number.
pub fn in_turns<const N: usize>(
    runs: usize,
    mut measure: impl FnMut(usize) -> anyhow::Result<f64>,
) -> anyhow::Result<[Sample; N]> {
    let mut sides = [const { Vec::new() }; N];
    for side in (0..runs).flat_map(|_| 0..N) {
        sides[side].push(measure(side)?);
    }
    Ok(sides.map(Sample::of))
}

/// Waits for what an engine does in the background after a load.
pub fn settle() {
    std::thread::sleep(std::time::Duration::from_secs(3));
}
