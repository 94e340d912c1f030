//! GROUP BY on a stored table beside DuckDB on its own, as imported and after updates.

use std::hash::BuildHasher;

use anyhow::{Context, Result, ensure};
use foldhash::fast::FixedState;
use keyfold::{Batch, Filter, Query, Scan, Table};
use keyfold_benches::{Line, Report, Sample, in_turns, seconds};

use crate::dataset::{Dataset, Question};
use crate::duckdb::{DuckDb, KeyBuilt};
use crate::import::Imported;

/// DuckDB is allowed most of the machine's memory, so keyfold is not held to a query's default budget.
const AMPLE_MEMORY: u64 = 8 << 30;

/// One dataset in both engines.
struct Sides<'a> {
    dataset: &'a Dataset,
    table: Table,
    duckdb: DuckDb<'a>,
    runs: usize,
}

/// Each of the dataset's questions, and the first again after updates.
pub fn with_updates(report: &mut Report, dataset: &Dataset) -> Result<()> {
    let options = report.options.clone();
    let imported = Imported::new(&options, dataset)?;
    let mut sides = Sides::new(dataset, &imported, options.runs(9))?;
    sides.compare_all(report)?;

    let mut keys = Vec::new();
    let mut rows = sides.table.scan(Scan::all())?;
    while let Some((key, _)) = rows.next_row()? {
        keys.push(key.to_vec());
    }
    drop(rows);
    fastrand::Rng::with_seed(3).shuffle(&mut keys);
    let keys = Vec::from_iter(keys.iter().map(Vec::as_slice));
    for [from, to] in [[0, 1], [1, 10]] {
        let times = sides.compare_after_updating(&keys[keys.len() * from / 100..keys.len() * to / 100])?;
        report.add(line(dataset, &format!("{}, {to}% updated", dataset.questions[0].name), times));
    }
    Ok(())
}

/// Each of the dataset's questions, and their geometric mean.
pub fn geometric_mean(report: &mut Report, dataset: &Dataset) -> Result<()> {
    let options = report.options.clone();
    let imported = Imported::new(&options, dataset)?;
    let times = Sides::new(dataset, &imported, options.runs(5))?.compare_all(report)?;
    let mean = |side: usize| {
        times.iter().map(|pair| pair[side].median).product::<f64>().powf(1.0 / times.len() as f64)
    };
    report.add(line(dataset, "geometric mean", [0, 1].map(|side| mean(side).into())).target(2.0));
    Ok(())
}

fn line(dataset: &Dataset, work: &str, [ours, theirs]: [Sample; 2]) -> Line {
    let line = Line::cost(format!("{}: GROUP BY, {work}", dataset.name), "ms", ours.scaled(1e3));
    line.beside("DuckDB", theirs.scaled(1e3)).target(1.0)
}

impl<'a> Sides<'a> {
    fn new(dataset: &'a Dataset, imported: &Imported<'_>, runs: usize) -> Result<Self> {
        Ok(Self {
            dataset,
            duckdb: DuckDb::load(dataset, KeyBuilt::Afterwards)?,
            table: imported.open()?,
            runs,
        })
    }

    fn compare_all(&mut self, report: &mut Report) -> Result<Vec<[Sample; 2]>> {
        let mut all = Vec::new();
        for question in &self.dataset.questions {
            let query = query(question)?;
            let expected = self.duckdb.digest(question, self.table.group(&query)?.rows)?;
            let checksum = self.time_group(&query)?.1;
            self.duckdb.time_group(question, &expected)?;
            let times = in_turns(self.runs, |side| match side {
                0 => self.time_checked_group(&query, checksum),
                _ => self.duckdb.time_group(question, &expected),
            })?;
            report.add(line(self.dataset, question.name, times));
            all.push(times);
        }
        Ok(all)
    }

    /// Each side is timed straight after its own updates. Taking turns would give keyfold a pause to compact in.
    fn compare_after_updating(&mut self, keys: &[&[u8]]) -> Result<[Sample; 2]> {
        let question = &self.dataset.questions[0];
        let query = query(question)?;
        for keys in keys.chunks(1000) {
            let mut batch = Batch::new();
            for (key, row) in keys.iter().zip(self.table.get_many(keys)?) {
                batch.put(key, incremented(&row.context("a row is gone")?.value, self.dataset.updated)?);
            }
            self.table.write(&batch)?;
        }
        let (first, checksum) = self.time_group(&query)?;
        let later = (1..self.runs).map(|_| self.time_checked_group(&query, checksum));
        let ours = Sample::of(later.chain([Ok(first)]).collect::<Result<Vec<_>>>()?);
        let expected = self.duckdb.digest(question, self.table.group(&query)?.rows)?;
        // Whatever keyfold now does in the background must not slow DuckDB.
        keyfold_benches::settle();
        self.duckdb.update(keys)?;
        let [theirs] = in_turns(self.runs, |_| self.duckdb.time_group(question, &expected))?;
        Ok([ours, theirs])
    }

    /// The seconds to run `query` and read every group, and a checksum that ignores their order.
    fn time_group(&self, query: &Query) -> Result<(f64, u64)> {
        let (time, checksum) = seconds(|| {
            let (mut groups, mut checksum) = (self.table.group(query)?.rows, 0_u64);
            while let Some((_, group)) = groups.next_row()? {
                checksum = checksum.wrapping_add(FixedState::default().hash_one(group));
            }
            anyhow::Ok(checksum)
        });
        Ok((time, checksum?))
    }

    fn time_checked_group(&self, query: &Query, expected: u64) -> Result<f64> {
        let (time, checksum) = self.time_group(query)?;
        ensure!(checksum == expected, "{query:?} gave two answers");
        Ok(time)
    }
}

fn query(question: &Question) -> Result<Query> {
    let filter =
        question.filter.iter().try_fold(Filter::all(), |filter, test| filter.field(&test.join(" ")))?;
    Ok(Query::new(question.by, question.aggregates)?.filter(filter).unordered().memory(AMPLE_MEMORY))
}

/// `row` with one added to the whole number in `field`, and every other byte the same.
fn incremented(row: &[u8], field: &str) -> Result<String> {
    let label = format!("\"{field}\":");
    let (before, rest) = str::from_utf8(row)?.split_once(&label).context("a row lacks the field")?;
    let (number, after) = rest.split_at(rest.find([',', '}']).context("a row has no end")?);
    Ok(format!("{before}{label}{}{after}", number.parse::<i64>()? + 1))
}
