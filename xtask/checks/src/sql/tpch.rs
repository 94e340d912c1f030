//! TPC-H at a small scale, with each answer summed up in a line. fixtures/tpch.txt has PostgreSQL's lines.

#[path = "../../../../benches/src/bin/sql/dbgen.rs"]
mod dbgen;

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use keyfold::{ImportOptions, Store};
use serde_json::value::RawValue;
use tpchgen::distribution::Distributions;
use tpchgen::text::TextPool;

use super::postgres::Postgres;
use dbgen::{Script, TABLES};

const SCALE: f64 = 0.01;
/// The standard's 300 MiB of text would take a minute to make in a debug build.
const TEXT_BYTES: i32 = 1 << 20;

/// Writes each table as CSV, and hands `load` its name, its CREATE TABLE and its file.
fn for_each_table(folder: &Path, mut load: impl FnMut(&str, &str, PathBuf)) {
    let text = TextPool::new(TEXT_BYTES, Distributions::static_default());
    for (name, definition) in TABLES {
        let path = folder.join(format!("{name}.csv"));
        let mut out = BufWriter::new(File::create(&path).unwrap());
        dbgen::write_csv(name, SCALE, &text, &mut out).and_then(|()| out.flush()).unwrap();
        load(name, &format!("CREATE TABLE {name} ({definition})"), path);
    }
}

/// The query of that number. At this scale, no part has both the brand and the container that query 17 asks for.
fn script(number: usize) -> Script {
    let mut script = Script::new(number, SCALE);
    if number == 17 {
        script.select = script.select.replace("Brand#23", "Brand#13");
    }
    script
}

/// The number of rows, a hash of them all in order, and the first. Numbers are rounded to twelve digits.
fn summary(number: usize, rows: Vec<Vec<Option<String>>>) -> String {
    let cell = |cell: Option<String>| match cell.as_deref().map(str::parse::<f64>) {
        Some(Ok(number)) => format!("{number:.11e}").parse::<f64>().unwrap().to_string(),
        _ => cell.unwrap_or("null".into()),
    };
    let rows =
        Vec::from_iter(rows.into_iter().map(|row| Vec::from_iter(row.into_iter().map(cell)).join("|")));
    let hash = xxhash_rust::xxh3::xxh3_64(rows.join("\n").as_bytes());
    format!("{number} {} {hash:016x} {}", rows.len(), rows.first().map_or("", |row| row.trim_end()))
}

/// Makes the tables in `store`, by way of files in `folder`.
pub fn load(store: &Store, folder: &Path) {
    for_each_table(folder, |name, create, path| {
        store.execute(create, ()).unwrap();
        let table = store.table(name).unwrap();
        table.import(path, &ImportOptions::default()).unwrap();
        table.compact().unwrap();
    });
}

/// The summary of keyfold's answer to one query.
pub fn answer(store: &Store, number: usize) -> keyfold::Result<String> {
    let script = script(number);
    script.before.iter().try_for_each(|statement| store.execute(statement, ()).map(drop))?;
    let (mut result, mut rows) = (store.query(&script.select, ())?, Vec::new());
    let names = Vec::from_iter(result.columns().iter().map(|column| column.name.to_string()));
    while let Some(json) = result.next_row()? {
        let cells: HashMap<String, &RawValue> = serde_json::from_slice(json).unwrap();
        let cell =
            |name| serde_json::from_str(cells[name].get()).unwrap_or_else(|_| Some(cells[name].to_string()));
        rows.push(names.iter().map(cell).collect());
    }
    script.after.iter().try_for_each(|statement| store.execute(statement, ()).map(drop))?;
    Ok(summary(number, rows))
}

/// The SELECT of one query, once the view that it needs has been made in `store`.
pub fn prepare(store: &Store, number: usize) -> String {
    let script = script(number);
    script.before.iter().for_each(|statement| _ = store.execute(statement, ()).unwrap());
    script.select
}

/// The summaries of PostgreSQL's answers to all the queries.
pub fn answers_of(postgres: &mut Postgres) -> Vec<String> {
    for_each_table(crate::folder::scratch().path(), |name, create, path| {
        let csv = std::fs::read_to_string(path).unwrap();
        postgres.run(create).unwrap();
        postgres.run(&format!("COPY {name} FROM STDIN (FORMAT csv, HEADER);\n{csv}\\.")).unwrap();
    });
    // Without it, queries 17 and 20 read all of the table for each part.
    postgres.run("CREATE INDEX ON lineitem (l_partkey); ANALYZE").unwrap();
    let answer = |number| {
        let script = script(number);
        script.before.iter().for_each(|statement| _ = postgres.run(statement).unwrap());
        summary(number, postgres.run(&script.select_for_peer()).unwrap())
    };
    (1..=22).map(answer).collect()
}
