//! Whole rows by key and in a full scan, beside SQLite in this process.

use anyhow::{Context, Result};
use keyfold::Scan;
use keyfold_benches::{Line, Report};
use rusqlite::types::Value;

use crate::dataset::Dataset;
use crate::import::Imported;
use crate::readers::{Probe, Readers, read_all, sample};
use crate::sqlite::{Form, all_equal};

const GETS: usize = 100_000;

pub fn by_key(report: &mut Report, dataset: &Dataset) -> Result<()> {
    let options = report.options.clone();
    let imported = Imported::new(&options, dataset)?;
    let readers = Readers::new(dataset, imported.open()?, options.runs(5))?;
    let table = &readers.table;

    let probes = readers.select(&format!("SELECT {} FROM t", dataset.key.join(", ")))?;
    let (rows, probes) = (probes.len(), sample(probes, GETS));
    let keys = Vec::from_iter(probes.iter().map(joined_key));
    let select = all_equal(dataset, dataset.key);
    let [ours, theirs @ ..] = readers
        .compare(&select, None, &probes, |probe, visit| {
            visit(&table.get(&keys[probe])?.context("a row is missing")?);
            Ok(())
        })?
        .map(|time| time.scaled(1e6 / probes.len() as f64));
    let line = Line::cost(format!("{}: get a row by key", dataset.name), "µs", ours);
    report.add(line.beside_best(Form::named(theirs)).target(1.0));

    let scan =
        readers.compare("", None, &[Vec::new()], |_, visit| read_all(table.scan(Scan::all())?, visit))?;
    let [ours, theirs @ ..] = scan.map(|time| time.scaled(1e9 / rows as f64));
    let line = Line::cost(format!("{}: scan whole rows", dataset.name), "ns a row", ours);
    report.add(line.beside_best(Form::named(theirs)));
    Ok(())
}

/// The key that `import` makes of these cells.
fn joined_key(cells: &Probe) -> String {
    let cells = cells.iter().map(|cell| match cell {
        Value::Integer(integer) => integer.to_string(),
        Value::Text(text) => text.clone(),
        _ => unreachable!("keys are made of integers and text"),
    });
    Vec::from_iter(cells).join("/")
}
