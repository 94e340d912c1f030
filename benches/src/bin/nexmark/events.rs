//! The events that a query reads, as JSON.

use anyhow::Result;
use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::Event;
use serde::Serialize;

use crate::queries::{Query, Table};

/// A fixed start, so that every run has the same events.
const FIRST_MILLISECOND: u64 = 1_700_000_000_000;

pub struct Record {
    pub key: String,
    pub json: String,
}

/// A bid has no id of its own, and a row of a table needs one.
#[derive(Serialize)]
struct NumberedBid {
    id: usize,
    #[serde(flatten)]
    bid: nexmark::event::Bid,
}

/// About `count` events, in one list for each of the query's tables.
pub fn generate(query: &Query, count: usize) -> Result<Vec<Vec<Record>>> {
    let rounds = count.div_ceil(query.tables.iter().map(|table| table.share).sum());
    query.tables.iter().map(|table| generate_table(table, rounds * table.share)).collect()
}

fn generate_table(table: &Table, count: usize) -> Result<Vec<Record>> {
    let config = NexmarkConfig { base_time: FIRST_MILLISECOND, ..NexmarkConfig::default() };
    let events = EventGenerator::new(config).with_type_filter(table.kind).take(count);
    let records = events.enumerate().map(|(number, event)| {
        let (id, json) = match event {
            Event::Person(person) => (person.id, serde_json::to_string(&person)?),
            Event::Auction(auction) => (auction.id, serde_json::to_string(&auction)?),
            Event::Bid(bid) => (number, serde_json::to_string(&NumberedBid { id: number, bid })?),
        };
        Ok(Record { key: id.to_string(), json })
    });
    records.collect()
}
