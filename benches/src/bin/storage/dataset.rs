//! The tables that are measured: each one's file, columns, key and queries.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use keyfold_benches::db_benchmark::{self, Data};
use keyfold_benches::kept_file;
use tpchgen::csv::LineItemCsv;
use tpchgen::generators::LineItemGenerator;

use crate::events;

/// A column's name, and its type in DuckDB.
pub type Column = (&'static str, &'static str);

/// One GROUP BY.
#[derive(Clone, Copy)]
pub struct Question {
    pub name: &'static str,
    /// As for `--by`.
    pub by: &'static str,
    /// As for `--agg`.
    pub aggregates: &'static str,
    /// Each is a field, an operator and a JSON value.
    pub filter: &'static [[&'static str; 3]],
}

/// A file, and what to ask of it.
#[derive(Default)]
pub struct Dataset {
    pub name: &'static str,
    pub path: String,
    /// What a missing cell is written as.
    pub null: Option<&'static str>,
    pub columns: Vec<Column>,
    pub key: &'static [&'static str],
    /// The first of these is asked again after updates.
    pub questions: Vec<Question>,
    /// The integer field that updates add one to. The first question sums it.
    pub updated: &'static str,
    /// A field to index, whose values have a few rows each.
    pub few_rows_by: &'static [&'static str],
    /// The fields of another index, whose values have about a hundred.
    pub many_rows_by: &'static [&'static str],
}

impl Dataset {
    pub fn flights(path: &Path) -> Result<Self> {
        let names = "year,month,day,dep_time,sched_dep_time,dep_delay,arr_time,sched_arr_time,arr_delay,\
            carrier,flight,tailnum,origin,dest,air_time,distance,hour,minute,time_hour";
        Ok(Self {
            name: "flights",
            path: absolute(path.into())?,
            null: Some("NA"),
            columns: typed(names.split(','), |name| match name {
                "carrier" | "tailnum" | "origin" | "dest" => "VARCHAR",
                "time_hour" => "TIMESTAMP",
                _ => "INTEGER",
            }),
            key: &["time_hour", "carrier", "flight"],
            questions: three_questions(
                ["carrier", "count,sum:distance"],
                ["tailnum,month", "count,avg:arr_delay,max:dep_delay"],
                ["dest", "count,avg:dep_delay"],
                &[["origin", "=", r#""JFK""#], ["dep_delay", ">", "60"]],
            ),
            updated: "distance",
            few_rows_by: &["tailnum"],
            many_rows_by: &["tailnum"],
        })
    }

    pub fn lineitem(is_quick: bool) -> Result<Self> {
        let scale = if is_quick { 0.05 } else { 0.3 };
        let path = kept_file(&format!("lineitem-{scale}.csv"), |out| {
            writeln!(out, "{}", LineItemCsv::header())?;
            let mut items = LineItemGenerator::new(scale, 1, 1).into_iter();
            Ok(items.try_for_each(|item| writeln!(out, "{}", LineItemCsv::new(item)))?)
        })?;
        Ok(Self {
            name: "lineitem",
            path: absolute(path)?,
            null: None,
            columns: typed(LineItemCsv::header().split(','), |name| match name {
                "l_linenumber" | "l_quantity" => "INTEGER",
                "l_extendedprice" | "l_discount" | "l_tax" => "DECIMAL(15,2)",
                _ if name.ends_with("key") => "INTEGER",
                _ if name.ends_with("date") => "DATE",
                _ => "VARCHAR",
            }),
            key: &["l_orderkey", "l_linenumber"],
            questions: three_questions(
                ["l_returnflag,l_linestatus", "count,sum:l_quantity,sum:l_extendedprice,avg:l_discount"],
                ["l_partkey", "count,sum:l_extendedprice"],
                ["l_shipmode", "count,sum:l_extendedprice"],
                &[
                    ["l_shipdate", ">=", r#""1994-01-01""#],
                    ["l_shipdate", "<", r#""1995-01-01""#],
                    ["l_quantity", "<", "24"],
                ],
            ),
            updated: "l_quantity",
            few_rows_by: &["l_extendedprice"],
            many_rows_by: &["l_shipdate", "l_shipmode"],
        })
    }

    pub fn events(is_quick: bool) -> Result<Self> {
        let rows = if is_quick { 100_000 } else { 500_000 };
        Ok(Self {
            name: "events",
            path: absolute(kept_file(&format!("events-{rows}.jsonl"), |out| events::write(out, rows))?)?,
            null: None,
            columns: events::COLUMNS.into(),
            key: &["id"],
            questions: three_questions(
                ["device.os,type", "count,sum:duration_ms"],
                ["user.id,device.os", "count,avg:duration_ms,max:device.screen.width"],
                ["user.address.country", "count,sum:cart.total"],
                &[["type", "=", r#""purchase""#], ["device.mobile", "=", "true"]],
            ),
            updated: "duration_ms",
            few_rows_by: &["session"],
            many_rows_by: &["user.id"],
        })
    }

    pub fn db_benchmark(is_quick: bool) -> Result<Self> {
        let (rows, names) = (if is_quick { 1_000_000 } else { 10_000_000 }, db_benchmark::numbered());
        let question = |(name, by, aggregates)| Question { name, by, aggregates, filter: &[] };
        Ok(Self {
            name: "db-benchmark",
            path: absolute(Data::new(rows, &names).file("csv")?)?,
            columns: typed(names, |name| match name {
                "id1" | "id2" | "id3" => "VARCHAR",
                "v3" => "DOUBLE",
                _ => "INTEGER",
            }),
            key: &["n"],
            questions: db_benchmark::QUESTIONS.map(question).into(),
            ..Self::default()
        })
    }

    /// Whether its rows are JSON documents, and not lines of CSV.
    pub fn is_json(&self) -> bool {
        self.path.ends_with(".jsonl")
    }

    /// The columns of the primary key, in its order.
    pub fn key_columns(&self) -> Vec<Column> {
        self.key
            .iter()
            .flat_map(|name| self.columns.iter().find(|column| column.0 == *name))
            .copied()
            .collect()
    }
}

fn absolute(path: PathBuf) -> Result<String> {
    let path = path.canonicalize().with_context(|| format!("cannot find {}", path.display()))?;
    Ok(path.to_str().context("the path is not UTF-8")?.into())
}

fn typed(names: impl IntoIterator<Item = &'static str>, type_of: fn(&str) -> &'static str) -> Vec<Column> {
    names.into_iter().map(|name| (name, type_of(name))).collect()
}

/// Each is `--by` and `--agg`. The last takes only the rows that pass `filter`.
fn three_questions(
    few: [&'static str; 2],
    many: [&'static str; 2],
    filtered: [&'static str; 2],
    filter: &'static [[&'static str; 3]],
) -> Vec<Question> {
    let question = |name, [by, aggregates]: [_; 2], filter| Question { name, by, aggregates, filter };
    vec![
        question("few groups", few, &[]),
        question("many groups", many, &[]),
        question("filtered", filtered, filter),
    ]
}
