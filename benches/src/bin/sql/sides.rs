//! The same tables in a keyfold directory and in a DuckDB file, and the timing of a query on both.

use std::hash::BuildHasher;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use foldhash::fast::FixedState;
use keyfold::{Budget, ImportOptions, OpenOptions, Store};
use keyfold_benches::{Line, Options, Python, Sample, in_turns, kept_file, kept_folder, seconds};
use tpchgen::text::TextPool;

use crate::dbgen;

/// A larger result is left in a temporary table, since turning it into Python's objects would take longer.
const MOST_FETCHED_ROWS: usize = 200;

/// A table to load.
pub struct Source {
    pub name: &'static str,
    /// Its columns, and then its primary key, as CREATE TABLE has them.
    pub definition: &'static str,
    pub csv: PathBuf,
}

/// TPC-H's tables, as kept files.
pub fn tpch_sources(scale: f64) -> Result<Vec<Source>> {
    let source = |(name, definition)| {
        let csv = kept_file(&format!("tpch-{scale}-{name}.csv"), |out| {
            Ok(dbgen::write_csv(name, scale, TextPool::get_or_init_default(), out)?)
        })?;
        Ok(Source { name, definition, csv })
    };
    dbgen::TABLES.into_iter().map(source).collect()
}

pub struct Sides {
    folder: PathBuf,
    pub duckdb: Python,
}

impl Sides {
    /// Loads both into the kept folder called `name`, unless `--reuse` finds them there.
    pub fn load(
        options: &Options,
        name: &str,
        sources: impl FnOnce() -> Result<Vec<Source>>,
    ) -> Result<Self> {
        let folder = kept_folder()?.join(name);
        let mark = folder.join("loaded");
        let is_loaded = options.reuse && mark.exists();
        if !is_loaded && folder.exists() {
            std::fs::remove_dir_all(&folder)?;
        }
        std::fs::create_dir_all(&folder)?;
        let mut sides = Self { folder, duckdb: Python::start()? };
        // Python runs in the kept folder.
        sides.duckdb.sql(&format!("ATTACH '{name}/duckdb' AS stored; USE stored"))?;
        if !is_loaded {
            sources()?.iter().try_for_each(|source| sides.add(source))?;
            std::fs::write(mark, "")?;
            keyfold_benches::settle();
        }
        Ok(sides)
    }

    fn add(&mut self, Source { name, definition, csv }: &Source) -> Result<()> {
        let store = self.open(None)?;
        store.execute(&format!("CREATE TABLE {name} ({definition})"), ())?;
        let table = store.table(name)?;
        table.import(csv, &ImportOptions::default())?;
        table.compact()?;

        // DuckDB builds a key much sooner after the rows than with them.
        let (columns, key) = definition.split_once(", PRIMARY KEY").expect("each table has a key");
        let csv = csv.display().to_string().replace('\'', "''");
        self.duckdb.sql(&format!(
            "CREATE TABLE {name} ({columns}); COPY {name} FROM '{csv}' (HEADER); \
             ALTER TABLE {name} ADD PRIMARY KEY {key}; CHECKPOINT stored"
        ))?;
        Ok(())
    }

    /// Opens keyfold's side, with the default budget or one of so many bytes.
    pub fn open(&self, budget: Option<usize>) -> Result<Store> {
        let mut options = OpenOptions::default();
        if let Some(bytes) = budget {
            options.tables.budget = Budget::new(bytes);
        }
        Ok(options.open(self.keyfold_folder())?)
    }

    pub fn keyfold_folder(&self) -> PathBuf {
        self.folder.join("keyfold")
    }

    /// The seconds that each side takes over its text of one query. keyfold must give the same rows each time.
    pub fn time(&mut self, store: &Store, [ours, theirs]: [&str; 2], runs: usize) -> Result<[Sample; 2]> {
        let expected = read(store, ours)?;
        in_turns(runs, |side| {
            if side == 0 {
                let (time, found) = seconds(|| read(store, ours));
                ensure!(found? == expected, "{ours} gave two answers");
                return Ok(time);
            }
            if expected.0 <= MOST_FETCHED_ROWS {
                return Ok(self.duckdb.timed_sql(theirs)?.0);
            }
            let (time, _) = self.duckdb.timed_sql(&format!("CREATE TEMP TABLE answer AS {theirs}"))?;
            self.duckdb.sql("DROP TABLE answer")?;
            Ok(time)
        })
    }
}

/// Reads every row of `select`. Gives their number, and a checksum that ignores their order.
pub fn read(store: &Store, select: &str) -> Result<(usize, u64)> {
    let (mut rows, mut count, mut checksum) = (store.query(select, ())?, 0, 0_u64);
    while let Some(row) = rows.next_row()? {
        count += 1;
        checksum = checksum.wrapping_add(FixedState::default().hash_one(row));
    }
    Ok((count, checksum))
}

/// A row of the report, from each side's seconds.
pub fn line(work: String, [ours, theirs]: [Sample; 2]) -> Line {
    Line::cost(work, "ms", ours.scaled(1e3)).beside("DuckDB", theirs.scaled(1e3))
}

/// Each side's geometric mean.
pub fn geometric_mean(times: &[[Sample; 2]]) -> [Sample; 2] {
    let logarithms = |side: usize| times.iter().map(|pair| pair[side].median.ln()).sum::<f64>();
    [0, 1].map(|side| (logarithms(side) / times.len() as f64).exp().into())
}
