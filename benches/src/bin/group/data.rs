//! The rows of the db-benchmark shape, in memory and in files.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use fastrand::Rng;
use keyfold_group::{Aggregator, Column, Grouping, Groups};
use keyfold_view::{Aggregate, Query};

/// The columns of that shape.
pub const USUAL: [&str; 9] = ["id1", "id2", "id3", "id4", "id5", "id6", "v1", "v2", "v3"];

/// Plain text, 64-bit integers and 64-bit floats, as the peers have them.
enum Values {
    Texts(Vec<u8>, Vec<[u32; 2]>),
    Integers(Vec<i64>),
    Floats(Vec<f64>),
}

/// Some columns, each uniform and independent of the others.
pub struct Data {
    rows: usize,
    columns: Vec<(String, Values)>,
}

impl Data {
    pub fn new(rows: usize, names: &[&str]) -> Self {
        let mut random = Rng::with_seed(108);
        let mut column = |name: &str| {
            let mut numbers = |most: i64| Vec::from_iter((0..rows).map(|_| random.i64(1..=most)));
            let mut texts = |most: i64, spell: fn(i64) -> String| {
                let spelled: Vec<String> = (0..=most).map(spell).collect();
                let mut bytes = Vec::new();
                let spans = numbers(most).into_iter().map(|number| {
                    let start = bytes.len() as u32;
                    bytes.extend_from_slice(spelled[number as usize].as_bytes());
                    [start, bytes.len() as u32]
                });
                let spans = spans.collect();
                Values::Texts(bytes, spans)
            };
            match name {
                "id1" | "id2" => texts(100, |number| format!("id{number:03}")),
                "id3" => texts(100_000, |number| format!("id{number:010}")),
                "url" => texts(100_000, |number| {
                    format!(
                        "https://shop.example/catalogue/{}items/{number:06}",
                        "outdoor/".repeat(number as usize % 12)
                    )
                }),
                "id4" | "id5" => Values::Integers(numbers(100)),
                "id6" => Values::Integers(numbers(100_000)),
                "v1" => Values::Integers(numbers(5)),
                "v2" => Values::Integers(numbers(15)),
                _ if name.starts_with('w') => Values::Integers(numbers(10_000)),
                _ => {
                    Values::Floats(numbers(100_000_000).into_iter().map(|units| units as f64 / 1e6).collect())
                }
            }
        };
        Self { rows, columns: names.iter().map(|&name| (name.into(), column(name))).collect() }
    }

    /// Runs `query`, in no order and within `memory`.
    pub fn group(&self, query: &Query, memory: usize) -> Result<Groups> {
        let position =
            |field: &String| self.columns.iter().position(|(name, _)| name == field).expect("a column");
        let columns = Vec::from_iter(self.columns.iter().map(|(_, values)| match values {
            Values::Texts(bytes, spans) => Column::texts(bytes, spans),
            Values::Integers(integers) => Column::integers(integers),
            Values::Floats(floats) => Column::floats(floats),
        }));
        let keys = Vec::from_iter(query.by.iter().map(|field| columns[position(field)]));
        let aggregators = query.aggregates.iter().map(|aggregate| match aggregate {
            Aggregate::Rows => Aggregator::Rows,
            Aggregate::Of(function, field) => Aggregator::Of(*function, position(field)),
        });
        Ok(Grouping::new(aggregators).unordered().memory(memory).run(self.rows, &keys, &columns)?)
    }

    /// The rows as `csv`, as `quoted.csv` with every cell in quotes, or as `jsonl` with a row number `n` too.
    /// The file is kept in `folder`.
    pub fn file(&self, folder: &Path, extension: &str) -> Result<PathBuf> {
        let names = Vec::from_iter(self.columns.iter().map(|(name, _)| name.as_str()));
        let path =
            folder.join(format!("{}-rows-of-{}-from-{}.{extension}", self.rows, names.len(), names[0]));
        if path.exists() {
            return Ok(path);
        }
        let (draft, is_json) = (path.with_extension("draft"), extension == "jsonl");
        let (mut out, quote) = (BufWriter::new(File::create(&draft)?), if is_json { "\"" } else { "" });
        let around = if extension == "quoted.csv" { &b"\""[..] } else { b"" };
        if !is_json {
            writeln!(out, "{}", names.join(","))?;
        }
        for row in 0..self.rows {
            for (index, (name, values)) in self.columns.iter().enumerate() {
                match (is_json, index) {
                    (true, 0) => write!(out, "{{\"n\":{row},\"{name}\":")?,
                    (true, _) => write!(out, ",\"{name}\":")?,
                    (false, 0) => {}
                    (false, _) => out.write_all(b",")?,
                }
                out.write_all(around)?;
                match values {
                    Values::Texts(bytes, spans) => {
                        let text = str::from_utf8(&bytes[spans[row][0] as usize..spans[row][1] as usize])?;
                        write!(out, "{quote}{text}{quote}")?;
                    }
                    Values::Integers(integers) => write!(out, "{}", integers[row])?,
                    Values::Floats(floats) => write!(out, "{}", floats[row])?,
                }
                out.write_all(around)?;
            }
            out.write_all(if is_json { b"}\n" } else { b"\n" })?;
        }
        out.into_inner()?.sync_all()?;
        std::fs::rename(draft, &path)?;
        Ok(path)
    }
}
