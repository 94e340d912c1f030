//! TPC-H's rows, and batches that add and remove orders with their line items.
//!
//! The first order of each batch is one that the result shows. So every batch ends in a commit that can be waited for.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use keyfold::{Filter, ImportOptions, Store};
use serde::de::DeserializeOwned;

use super::rows::{Customer, Item, Nation, Order, Region, Supplier};
use crate::dbgen::Script;
use crate::sides::{Source, tpch_sources};

/// One order in so many is left out at the start, to be added later.
const ABSENT_ONE_IN: usize = 10;

/// A row as keyfold stores it, and as a struct.
pub struct Record<T> {
    pub key: Vec<u8>,
    pub json: Vec<u8>,
    pub typed: T,
}

pub struct Sale {
    pub order: Record<Order>,
    pub items: Vec<Record<Item>>,
}

pub struct Data {
    pub regions: Vec<Record<Region>>,
    pub nations: Vec<Record<Nation>>,
    pub suppliers: Vec<Record<Supplier>>,
    pub customers: Vec<Record<Customer>>,
    pub sales: Vec<Sale>,
    /// For each order's key, its place in `sales`.
    places: HashMap<u32, usize>,
    store: Store,
    scale: f64,
}

impl Data {
    pub fn new(scale: f64) -> Result<Self> {
        let store = Store::in_memory();
        for Source { name, definition, csv } in tpch_sources(scale)? {
            if !name.starts_with("part") {
                store.execute(&format!("CREATE TABLE {name} ({definition})"), ())?;
                store.table(name)?.import(&csv, &ImportOptions::default())?;
            }
        }
        let orders = records::<Order>(&store, "orders")?;
        let places = HashMap::from_iter(orders.iter().map(|order| order.typed.o_orderkey).zip(0..));
        let mut sales = Vec::from_iter(orders.into_iter().map(|order| Sale { order, items: Vec::new() }));
        for item in records::<Item>(&store, "lineitem")? {
            let place: usize = places[&item.typed.l_orderkey];
            sales[place].items.push(item);
        }
        Ok(Self {
            regions: records(&store, "region")?,
            nations: records(&store, "nation")?,
            suppliers: records(&store, "supplier")?,
            customers: records(&store, "customer")?,
            sales,
            places,
            store,
            scale,
        })
    }

    /// The places of the orders that count towards the result of `select`.
    fn shown_by(&self, select: &str) -> Result<Vec<usize>> {
        let (from, group) = select.find("from").zip(select.rfind("group by")).context("it has no groups")?;
        let keys = format!("SELECT DISTINCT o_orderkey {} ORDER BY o_orderkey", &select[from..group]);
        Ok(self.store.query_as::<(u32,)>(&keys, ())?.iter().map(|(key,)| self.places[key]).collect())
    }
}

fn records<T: DeserializeOwned>(store: &Store, table: &str) -> Result<Vec<Record<T>>> {
    let rows = store.table(table)?.scan(Filter::all())?;
    rows.map(|row| {
        let (key, json) = row?;
        Ok(Record { typed: serde_json::from_slice(&json)?, key: key.to_vec(), json: json.to_vec() })
    })
    .collect()
}

/// A place in [`Data::sales`], and 1 to add that order or -1 to remove it.
pub type Change = (usize, i64);

pub struct Workload {
    pub data: Arc<Data>,
    pub query: usize,
    pub select: String,
    /// The orders that are there at the start.
    pub load: Vec<Change>,
    pub batches: Vec<Vec<Change>>,
}

impl Workload {
    pub fn new(data: &Arc<Data>, query: usize, batch_len: usize, batches: usize) -> Result<Self> {
        let (select, len) = (Script::new(query, data.scale).select, data.sales.len());
        let shown = data.shown_by(&select)?;
        ensure!(
            !shown.is_empty() && len >= ABSENT_ONE_IN * batch_len,
            "the scale is too small for TPC-H {query}"
        );
        let mut random = fastrand::Rng::with_seed(1);
        let mut is_present = Vec::from_iter((0..len).map(|place| place % ABSENT_ONE_IN != 0));
        let load = (0..len).filter(|&place| is_present[place]).map(|place| (place, 1)).collect();
        let batch = |_| {
            let mut places = vec![shown[random.usize(..shown.len())]];
            let mut taken = HashSet::from([places[0]]);
            while places.len() < batch_len {
                // Additions and removals take turns.
                let place = random.usize(..len);
                if is_present[place] != is_present[places[places.len() - 1]] && taken.insert(place) {
                    places.push(place);
                }
            }
            Vec::from_iter(places.into_iter().map(|place| {
                is_present[place] ^= true;
                (place, if is_present[place] { 1 } else { -1 })
            }))
        };
        let batches = (0..batches).map(batch).collect();
        Ok(Self { data: Arc::clone(data), query, select, load, batches })
    }
}
