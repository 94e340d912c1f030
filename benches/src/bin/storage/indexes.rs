//! Whole rows by an indexed field, and pages in an index's order, beside SQLite in this process.

use anyhow::{Context, Result};
use keyfold::rows::{Comparison, Op, Value as Field};
use keyfold::{Filter, Scan};
use keyfold_benches::{Line, Report, Sample};
use rusqlite::types::Value;

use crate::dataset::Dataset;
use crate::duckdb::joined;
use crate::import::Imported;
use crate::readers::{Probe, Readers, read_all, sample};
use crate::sqlite::{Form, all_equal, expression};

/// About how many rows one run reads.
const ROWS: usize = 100_000;
const PAGE: usize = 50;

pub fn run(report: &mut Report, dataset: &Dataset) -> Result<()> {
    let options = report.options.clone();
    let imported = Imported::new(&options, dataset)?;
    let readers = Readers::new(dataset, imported.open()?, options.runs(5))?;
    let mut add = |work: String, probes: usize, times: [Sample; 3]| {
        let [ours, theirs @ ..] = times.map(|time| time.scaled(1e6 / probes as f64));
        let line = Line::cost(format!("{}: {work}", dataset.name), "µs", ours);
        report.add(line.beside_best(Form::named(theirs)).target(2.0));
    };
    for (fields, wanted) in [(dataset.few_rows_by, 3), (dataset.many_rows_by, 100)] {
        let columns = joined(fields, |field| expression(dataset, field));
        let name = fields.join("_").replace('.', "_");
        if !readers.table.indexes()?.iter().any(|index| index.definition.name() == name) {
            readers.table.create_index(&name, fields.iter().copied())?;
            for peer in &readers.peers {
                peer.connection.execute_batch(&format!("CREATE INDEX {name} ON t ({columns}); ANALYZE"))?;
            }
        }
        let (probes, rows) = values_with_about(wanted, &readers, &columns)?;
        let clauses = all_equal(dataset, fields);
        let times = readers.compare(&clauses, None, &probes, |probe, visit| {
            read_all(readers.table.scan(filter(fields, Op::Eq, &probes[probe])?)?, visit)
        })?;
        add(format!("{rows:.0} rows by {}", fields.join(" and ")), probes.len(), times);
    }

    let field = dataset.few_rows_by[0];
    let column = expression(dataset, field);
    let probes = readers.select(&format!("SELECT DISTINCT {column} FROM t WHERE {column} NOT NULL"))?;
    let probes = sample(probes, ROWS / PAGE);
    let page = |tie_break: &str| format!("WHERE {column} >= ? ORDER BY {column}{tie_break} LIMIT {PAGE}");
    let in_our_order = page(&format!(", {}", dataset.key.join(" || '/' || ")));
    let times = readers.compare(&page(""), Some(&in_our_order), &probes, |probe, visit| {
        let scan = Scan::from(filter(&[field], Op::Ge, &probes[probe])?).order_by(field)?;
        read_all(readers.table.scan(scan.at_most(PAGE as u64))?, visit)
    })?;
    add(format!("a page of {PAGE} in the order of {field}"), probes.len(), times);
    Ok(())
}

/// Values of `columns` that have as near to `wanted` rows as any do, and the mean of their rows.
fn values_with_about(wanted: usize, readers: &Readers<'_>, columns: &str) -> Result<(Vec<Probe>, f64)> {
    let mut values = readers.select(&format!("SELECT {columns}, count(*) FROM t GROUP BY {columns}"))?;
    values.retain(|value| !value.contains(&Value::Null));
    let rows = |value: &Probe| if let Some(&Value::Integer(rows)) = value.last() { rows as usize } else { 0 };
    let nearest = values.iter().map(|value| rows(value).abs_diff(wanted)).min().context("no values")?;
    values.retain(|value| rows(value).abs_diff(wanted) <= nearest + 2 + wanted / 4);
    let mut values = sample(values, ROWS / wanted);
    let mean = values.iter().map(rows).sum::<usize>() as f64 / values.len() as f64;
    values.iter_mut().for_each(|value| drop(value.pop()));
    Ok((values, mean))
}

fn filter(fields: &[&str], op: Op, values: &Probe) -> Result<Filter> {
    fields.iter().zip(values).try_fold(Filter::all(), |filter, (field, value)| {
        let value = match value {
            Value::Integer(integer) => Field::from(*integer),
            Value::Real(real) => Field::from(*real),
            Value::Text(text) => Field::from(&text[..]),
            Value::Null | Value::Blob(_) => Field::Null,
        };
        Ok(filter.and(Comparison::new(field, op, value)?))
    })
}
