//! `keyfold import`: its time, and the disk that it leaves taken.

use anyhow::{Result, ensure};
use keyfold::{Scan, Table};
use keyfold_benches::{Line, Options, Program, Report, disk_mib, in_turns, seconds};

use crate::dataset::Dataset;
use crate::duckdb::{DuckDb, KeyBuilt};
use crate::sqlite::{Form, Sqlite};

/// A store of its own, with a dataset as the command left it.
pub struct Imported<'a> {
    program: Program<'a>,
    seconds: f64,
}

impl<'a> Imported<'a> {
    pub fn new(options: &'a Options, dataset: &Dataset) -> Result<Self> {
        let (program, key) = (Program::new(&options.keyfold)?, dataset.key.join(","));
        let mut arguments = vec!["import", "t", &dataset.path, "--key", &key];
        arguments.extend(dataset.null.into_iter().flat_map(|null| ["--null", null]));
        let (seconds, outcome) = seconds(|| program.run(&arguments));
        outcome?;
        Ok(Self { program, seconds })
    }

    /// Opens the table in this process.
    pub fn open(&self) -> Result<Table> {
        Ok(keyfold::open(self.program.store())?.table("t")?)
    }
}

pub fn disk(report: &mut Report, dataset: &Dataset) -> Result<()> {
    let ours = disk_mib(&Imported::new(&report.options, dataset)?.program.store())?;
    let size = |form: Form| Ok((form.to_string(), Sqlite::load(dataset, form)?.disk_mib()?));
    let sizes = Form::all(dataset).into_iter().map(size).collect::<Result<Vec<_>>>()?;
    let line = || Line::cost(format!("{}: disk after `import`", dataset.name), "MiB", ours);
    report.add(line().beside_best(sizes).target(1.0));
    report.add(line().beside("DuckDB", DuckDb::load(dataset, KeyBuilt::Afterwards)?.disk_mib()?));
    Ok(())
}

pub fn time(report: &mut Report, dataset: &Dataset) -> Result<()> {
    let mut counts = Vec::new();
    let [ours, with_rows, afterwards] = in_turns(report.options.runs(3), |side| {
        if side == 0 {
            let imported = Imported::new(&report.options, dataset)?;
            counts.push(imported.open()?.count(Scan::all())?);
            return Ok(imported.seconds);
        }
        let mut duckdb = DuckDb::load(dataset, [KeyBuilt::WithRows, KeyBuilt::Afterwards][side - 1])?;
        counts.push(duckdb.count()?);
        Ok(duckdb.load_seconds)
    })?;
    ensure!(counts.iter().all(|&count| count == counts[0]), "the imports gave {counts:?} rows");
    let line = Line::cost(format!("{}: `import`", dataset.name), "s", ours);
    let peers = [("DuckDB, key declared first", with_rows), ("DuckDB, key added last", afterwards)];
    report.add(line.beside_best(peers).target(1.0));
    Ok(())
}
