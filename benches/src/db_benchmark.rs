//! The rows and the queries of db-benchmark's GROUP BY task.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use fastrand::Rng;

/// A name, `--by` and `--agg`.
pub type Question = (&'static str, &'static str, &'static str);

/// The seven of its ten queries that `group` can express. The others need a median, a window and a correlation.
pub const QUESTIONS: [Question; 7] = [
    ("q1", "id1", "sum:v1"),
    ("q2", "id1,id2", "sum:v1"),
    ("q3", "id3", "sum:v1,avg:v3"),
    ("q4", "id4", "avg:v1,avg:v2,avg:v3"),
    ("q5", "id6", "sum:v1,sum:v2,sum:v3"),
    ("q7", "id3", "max:v1,min:v2"),
    ("q10", "id1,id2,id3,id4,id5,id6", "sum:v3,count"),
];

/// Its columns.
pub const USUAL: [&str; 9] = ["id1", "id2", "id3", "id4", "id5", "id6", "v1", "v2", "v3"];

/// Plain text, 64-bit integers and 64-bit floats, as the peers have them.
pub enum Values {
    Texts(Vec<u8>, Vec<[u32; 2]>),
    Integers(Vec<i64>),
    Floats(Vec<f64>),
}

/// Some columns, each uniform and independent of the others.
pub struct Data {
    pub rows: usize,
    pub columns: Vec<(String, Values)>,
}

impl Data {
    /// A column called `n` holds the row's number.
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
                "n" => Values::Integers((0..rows as i64).collect()),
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

    /// A kept file of the rows: `csv`, `quoted.csv` with every cell in quotes, or `jsonl`.
    pub fn file(&self, extension: &str) -> Result<PathBuf> {
        let (count, first) = (self.columns.len(), &self.columns[0].0);
        let name = format!("{}-rows-of-{count}-from-{first}.{extension}", self.rows);
        crate::kept_file(&name, |out| self.write(out, extension))
    }

    fn write(&self, out: &mut impl Write, extension: &str) -> Result<()> {
        let is_json = extension == "jsonl";
        let quote = if is_json { "\"" } else { "" };
        let around = if extension == "quoted.csv" { &b"\""[..] } else { b"" };
        if !is_json {
            writeln!(
                out,
                "{}",
                Vec::from_iter(self.columns.iter().map(|(name, _)| name.as_str())).join(",")
            )?;
        }
        for row in 0..self.rows {
            for (index, (name, values)) in self.columns.iter().enumerate() {
                match (is_json, index) {
                    (true, 0) => write!(out, "{{\"{name}\":")?,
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
        Ok(())
    }
}

/// The names of [`USUAL`], after `n`, which can be a table's key.
pub fn numbered() -> Vec<&'static str> {
    [&["n"][..], &USUAL].concat()
}
