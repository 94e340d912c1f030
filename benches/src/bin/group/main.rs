//! GROUP BY beside DuckDB and Polars: from memory and from files.
//!
//! Results are built and every key and cell is read, but nothing is sorted or printed. Each row of the
//! report names the fastest of DuckDB and Polars' two engines.

mod digest;
mod flights;
mod memory;
mod peers;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use keyfold_benches::db_benchmark::{Data, QUESTIONS, Question, USUAL, numbered};
use keyfold_benches::{CountingAllocator, Line, Program, Python, Report, Sample, peak_heap_during, seconds};
use keyfold_formats::{Input, ReadOptions};
use keyfold_view::{Query, group_file_values};

use crate::digest::Digest;

#[global_allocator]
static HEAP: CountingAllocator = CountingAllocator;

const LONG_KEYS: Question = ("100,000 keys of 43 to 131 bytes", "url", "sum:v1,count");
/// The peers are allowed most of the machine's memory, so keyfold is not held to its default budget.
const AMPLE_MEMORY: usize = 8 << 30;
const MIB: usize = 1 << 20;

struct Suite {
    report: Report,
    python: Python,
}

fn main() -> Result<ExitCode> {
    let report = Report::start();
    let options = report.options.clone();
    let mut suite = Suite { report, python: Python::start()? };
    let rows = if options.quick { 1_000_000 } else { 10_000_000 };
    if ["memory", "csv", "spill"].iter().any(|part| options.wants(part)) {
        suite.usual(&Data::new(rows, &USUAL))?;
    }
    if options.wants("json") {
        let json = Data::new(rows / 5, &numbered()).file("jsonl")?;
        suite.other_file(&json, "JSON Lines, a fifth of the rows")?;
    }
    if options.wants("long") {
        suite.long_keys(&Data::new(rows / 5, &["url", "v1"]))?;
    }
    if options.wants("quoted") {
        let csv = Data::new(rows / 5, &USUAL).file("quoted.csv")?;
        suite.other_file(&csv, "CSV with every cell quoted, a fifth of the rows")?;
    }
    if options.wants("wide") {
        let more = Vec::from_iter((USUAL.len()..200).map(|column| format!("w{column}")));
        let names = Vec::from_iter(USUAL.into_iter().chain(more.iter().map(String::as_str)));
        let csv = Data::new(rows / 50, &names).file("csv")?;
        suite.other_file(&csv, "CSV of 200 columns, a fiftieth of the rows")?;
    }
    match options.flights.as_deref().filter(|_| options.wants("flights")) {
        Some(path) => {
            let program = Program::new(&options.keyfold)?;
            let (count, line) = flights::check(path, &program, &mut suite.python)?;
            suite.report.add(line);
            eprintln!("{count} queries agree with DuckDB: from the file and a table, each also under 1 MiB");
        }
        None => eprintln!("the flights were not checked; that needs --flights FILE"),
    }
    Ok(suite.report.finish())
}

fn query_of((_, by, aggregates): Question) -> Result<Query> {
    Ok(Query::new(by, aggregates)?.unordered().memory(AMPLE_MEMORY as u64))
}

fn from_file(path: &Path, query: &Query) -> Result<Digest> {
    Digest::of(group_file_values(Input::path(path), &ReadOptions::default(), query)?.0)
}

impl Suite {
    fn usual(&mut self, data: &Data) -> Result<()> {
        let csv = data.file("csv")?;
        if self.report.options.wants("memory") {
            self.compare_all("memory", (&csv, true), |query| {
                Digest::of(memory::group(data, query, AMPLE_MEMORY)?)
            })?;
        }
        if self.report.options.wants("csv") {
            self.compare_all("CSV", (&csv, false), |query| from_file(&csv, query))?;
        }
        if self.report.options.wants("spill") {
            let query = query_of(QUESTIONS[6])?;
            let (ample_heap, expected) = peak_heap_during(|| from_file(&csv, &query));
            let tight = query.memory(256 * MIB as u64);
            let (heap, (time, found)) = peak_heap_during(|| seconds(|| from_file(&csv, &tight)));
            ensure!(found?.agrees_with(&expected?), "spilling changed the answer");
            let [ample_heap, heap] = [ample_heap, heap].map(|bytes| bytes as f64 / MIB as f64);
            self.report.add(Line::cost("q10 from CSV, peak heap", "MiB", ample_heap));
            let work = "q10 from CSV under `--memory 256MiB`";
            self.report.add(
                Line::cost(format!("{work}, peak heap"), "MiB", heap).beside("allowed", 384.0).target(1.0),
            );
            self.report.add(Line::cost(work, "ms", time * 1e3));
        }
        Ok(())
    }

    fn long_keys(&mut self, data: &Data) -> Result<()> {
        let csv = data.file("csv")?;
        let from_memory = |query: &Query| Digest::of(memory::group(data, query, AMPLE_MEMORY)?);
        self.compare(LONG_KEYS, "memory, a fifth of the rows", (&csv, true), from_memory)?;
        self.compare(LONG_KEYS, "CSV, a fifth of the rows", (&csv, false), |query| from_file(&csv, query))?;
        Ok(())
    }

    fn other_file(&mut self, path: &Path, source: &str) -> Result<()> {
        for question in [QUESTIONS[0], QUESTIONS[2]] {
            self.compare(question, source, (path, false), |query| from_file(path, query))?;
        }
        Ok(())
    }

    fn compare_all(
        &mut self,
        source: &str,
        input: (&Path, bool),
        run: impl Fn(&Query) -> Result<Digest>,
    ) -> Result<()> {
        let (mut ours, mut theirs) = (1.0, 1.0);
        for question in QUESTIONS {
            let medians = self.compare(question, source, input, &run)?;
            (ours, theirs) = (ours * medians.0, theirs * medians.1);
        }
        let mean = |product: f64| product.powf(1.0 / QUESTIONS.len() as f64);
        let line = Line::cost(format!("Geometric mean from {source}"), "ms", mean(ours));
        self.report.add(line.beside("the fastest in each", mean(theirs)).target(2.0));
        Ok(())
    }

    /// Reports one query, and returns keyfold's median and the fastest peer's.
    fn compare(
        &mut self,
        question: Question,
        source: &str,
        input: (&Path, bool),
        run: impl Fn(&Query) -> Result<Digest>,
    ) -> Result<(f64, f64)> {
        let (query, runs) = (query_of(question)?, self.report.options.runs(if input.1 { 7 } else { 3 }));
        let (expected, mut times) = (run(&query)?, Vec::new());
        for _ in 0..runs {
            let (time, found) = seconds(|| run(&query));
            ensure!(found?.agrees_with(&expected), "{question:?} gave two answers");
            times.push(time * 1e3);
        }
        let (ours, (peer, theirs)) =
            (Sample::of(times), peers::fastest(&mut self.python, &query, input, runs, &expected)?);
        self.report.add(
            Line::cost(format!("{} from {source}", question.0), "ms", ours).beside(peer, theirs).target(1.0),
        );
        Ok((ours.median, theirs.median))
    }
}
