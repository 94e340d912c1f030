//! GROUP BY on columns in memory.

use anyhow::Result;
use keyfold_benches::db_benchmark::{Data, Values};
use keyfold_group::{Aggregator, Column, Grouping, Groups};
use keyfold_view::{Aggregate, Query};

/// Runs `query`, in no order and within `memory`.
pub fn group(data: &Data, query: &Query, memory: usize) -> Result<Groups> {
    let position =
        |field: &String| data.columns.iter().position(|(name, _)| name == field).expect("a column");
    let columns = Vec::from_iter(data.columns.iter().map(|(_, values)| match values {
        Values::Texts(bytes, spans) => Column::texts(bytes, spans),
        Values::Integers(integers) => Column::integers(integers),
        Values::Floats(floats) => Column::floats(floats),
    }));
    let keys = Vec::from_iter(query.by.iter().map(|field| columns[position(field)]));
    let aggregators = query.aggregates.iter().map(|aggregate| match aggregate {
        Aggregate::Rows => Aggregator::Rows,
        Aggregate::Of(function, field) => Aggregator::Of(*function, position(field)),
    });
    Ok(Grouping::new(aggregators).unordered().memory(memory).run(data.rows, &keys, &columns)?)
}
