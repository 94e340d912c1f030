//! Prints each measurement beside its peer and its target, as the rows of a Markdown table.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use crate::Sample;

/// The options of every suite.
#[derive(Clone, Debug, Parser)]
pub struct Options {
    /// Exit with 1 if a target is missed
    #[arg(long)]
    pub check: bool,
    /// Smaller inputs and one run of each
    #[arg(long)]
    pub quick: bool,
    /// Add the largest inputs
    #[arg(long)]
    pub large: bool,
    /// Run only the parts whose names contain this
    #[arg(long)]
    pub only: Option<String>,
    /// Run only the SQL queries with these numbers
    #[arg(long, value_delimiter = ',')]
    pub queries: Vec<usize>,
    /// In place of the part's own scale: TPC-H's factor, or millions of events or orders
    #[arg(long)]
    pub scale: Option<f64>,
    /// Use the tables that the last run of the SQL suite loaded
    #[arg(long)]
    pub reuse: bool,
    /// The `keyfold` binary, for suites that run it
    #[arg(long, env = "KEYFOLD_BIN", default_value = "keyfold")]
    pub keyfold: PathBuf,
    /// The full flights file of the nycflights13 data set, as CSV
    #[arg(long, env = "KEYFOLD_FLIGHTS")]
    pub flights: Option<PathBuf>,
}

impl Options {
    /// Whether the part called `name` is to run.
    pub fn wants(&self, name: &str) -> bool {
        self.only.as_ref().is_none_or(|only| name.contains(only))
    }

    /// Whether the SQL query with this number is to run.
    pub fn wants_query(&self, number: usize) -> bool {
        self.queries.is_empty() || self.queries.contains(&number)
    }

    /// `usual` runs, or one if `--quick` is given.
    pub fn runs(&self, usual: usize) -> usize {
        if self.quick { 1 } else { usual }
    }
}

/// One row of a report.
pub struct Line {
    work: String,
    unit: &'static str,
    ours: Sample,
    higher_is_better: bool,
    peer: Option<(String, Sample)>,
    target: Option<f64>,
}

impl Line {
    /// A time or a size: less is better.
    pub fn cost(work: impl Into<String>, unit: &'static str, ours: impl Into<Sample>) -> Self {
        Self { work: work.into(), unit, ours: ours.into(), higher_is_better: false, peer: None, target: None }
    }

    /// A throughput: more is better.
    pub fn rate(work: impl Into<String>, unit: &'static str, ours: impl Into<Sample>) -> Self {
        Self { higher_is_better: true, ..Self::cost(work, unit, ours) }
    }

    /// Sets it beside a peer, a physical limit or an allowance, in the same unit.
    pub fn beside(self, peer: impl Into<String>, theirs: impl Into<Sample>) -> Self {
        Self { peer: Some((peer.into(), theirs.into())), ..self }
    }

    /// Sets it beside the best of `peers`.
    pub fn beside_best(
        self,
        peers: impl IntoIterator<Item = (impl Into<String>, impl Into<Sample>)>,
    ) -> Self {
        let cost =
            |peer: &(String, Sample)| if self.higher_is_better { -peer.1.median } else { peer.1.median };
        let peers = peers.into_iter().map(|(name, theirs)| (name.into(), theirs.into()));
        Self { peer: peers.min_by(|left, right| cost(left).total_cmp(&cost(right))), ..self }
    }

    /// The least [`ratio`](Self::ratio) that meets the target: 2.0 is twice as good, 1.0 / 3.0 is within 3×.
    pub fn target(self, ratio: f64) -> Self {
        Self { target: Some(ratio), ..self }
    }

    /// How many times better than the peer keyfold is.
    pub fn ratio(&self) -> Option<f64> {
        let ratio = self.peer.as_ref()?.1.median / self.ours.median;
        Some(if self.higher_is_better { ratio.recip() } else { ratio })
    }
}

/// The table that a suite prints.
pub struct Report {
    /// The command line.
    pub options: Options,
    missed: usize,
}

impl Report {
    /// Reads the command line and prints the table's head.
    pub fn start() -> Self {
        let options = Options::parse();
        println!("| Work | Unit | keyfold | Beside | Theirs | Ratio | Target |");
        println!("|---|---|--:|---|--:|--:|---|");
        Self { options, missed: 0 }
    }

    /// Prints `line`.
    pub fn add(&mut self, line: Line) {
        let (peer, theirs) =
            line.peer.as_ref().map(|(name, sample)| (&name[..], show(*sample))).unwrap_or_default();
        let ratio = line.ratio().map(|ratio| format!("{ratio:.2}×")).unwrap_or_default();
        let verdict = line.target.map_or(String::new(), |target| {
            let met = line.ratio().is_some_and(|ratio| ratio >= target);
            self.missed += usize::from(!met);
            format!("{target:.2}× {}", if met { "met" } else { "**missed**" })
        });
        println!(
            "| {} | {} | {} | {peer} | {theirs} | {ratio} | {verdict} |",
            line.work,
            line.unit,
            show(line.ours)
        );
    }

    /// The suite's exit status.
    pub fn finish(self) -> ExitCode {
        eprintln!("targets missed: {}", self.missed);
        ExitCode::from(u8::from(self.options.check && self.missed > 0))
    }
}

/// A part of a suite: the name that `--only` looks in, and what runs it.
pub type Part = (&'static str, fn(&mut Report) -> anyhow::Result<()>);

/// Runs the parts that the command line asks for, and gives the suite's exit status.
pub fn run_parts(parts: &[Part]) -> anyhow::Result<ExitCode> {
    let mut report = Report::start();
    for (name, run) in parts {
        if report.options.wants(name) {
            run(&mut report)?;
        }
    }
    Ok(report.finish())
}

fn show(sample: Sample) -> String {
    let decimals = [100.0, 10.0].iter().take_while(|&&bound| sample.median < bound).count();
    let median = format!("{:.decimals$}", sample.median);
    if sample.spread > 0.0 { format!("{median} ±{:.0}%", sample.spread * 50.0) } else { median }
}
