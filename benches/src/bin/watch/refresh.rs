//! Transactions on TPC-H's tables, in SQL that both keyfold and DuckDB run.

use anyhow::{Context, Result};
use keyfold::Store;

use crate::dbgen::TABLES;

/// TPC-H uses 8 of every 32 order keys, so a key this much greater than an order's is free.
const FREE_KEY_OFFSET: u64 = 8;
const SEGMENTS: [&str; 5] = ["AUTOMOBILE", "BUILDING", "FURNITURE", "HOUSEHOLD", "MACHINERY"];

pub struct Refresh {
    random: fastrand::Rng,
    /// The orders that have been neither copied nor removed, shuffled.
    orders: Vec<u64>,
    customers: u64,
    parts: u64,
}

impl Refresh {
    pub fn new(store: &Store) -> Result<Self> {
        let mut random = fastrand::Rng::with_seed(1);
        let keys = store.query_as::<(u64,)>("SELECT o_orderkey FROM orders ORDER BY o_orderkey", ())?;
        let mut orders = Vec::from_iter(keys.into_iter().map(|(key,)| key));
        random.shuffle(&mut orders);
        let count = |table| store.table(table)?.count(keyfold::Filter::all());
        Ok(Self { random, orders, customers: count("customer")?, parts: count("part")? })
    }

    /// Adds a copy of an order and its line items, or removes an order and its line items, by turns.
    pub fn order(&mut self) -> Result<Vec<String>> {
        let key = self.orders.pop().context("the scale is too small: the orders have run out")?;
        let statement = |(table, column)| {
            if self.orders.len().is_multiple_of(2) {
                return format!("DELETE FROM {table} WHERE {column} = {key}");
            }
            let rest = columns_after_first(table);
            format!(
                "INSERT INTO {table} SELECT {column} + {FREE_KEY_OFFSET}, {rest} FROM {table} WHERE {column} = {key}"
            )
        };
        Ok([("orders", "o_orderkey"), ("lineitem", "l_orderkey")].map(statement).into())
    }

    /// Gives a customer another nation, segment and balance.
    pub fn customer(&mut self) -> Result<Vec<String>> {
        let (key, nation) = (self.random.u64(1..=self.customers), self.random.u8(..25));
        let (segment, balance) =
            (SEGMENTS[self.random.usize(..SEGMENTS.len())], self.random.i32(-999..10_000));
        Ok(vec![format!(
            "UPDATE customer SET c_nationkey = {nation}, c_mktsegment = '{segment}', c_acctbal = {balance} \
             WHERE c_custkey = {key}"
        )])
    }

    /// Gives a part the name, brand, type, size and container of another.
    pub fn part(&mut self) -> Result<Vec<String>> {
        let [key, other] = [(); 2].map(|()| self.random.u64(1..=self.parts));
        let cells = ["p_name", "p_brand", "p_type", "p_size", "p_container"]
            .map(|column| format!("{column} = (SELECT {column} FROM part WHERE p_partkey = {other})"));
        Ok(vec![format!("UPDATE part SET {} WHERE p_partkey = {key}", cells.join(", "))])
    }
}

fn columns_after_first(table: &str) -> String {
    let (_, definition) =
        TABLES.into_iter().find(|(name, _)| *name == table).expect("it is a table of TPC-H");
    let (columns, _) = definition.split_once(", PRIMARY KEY").expect("each table has a key");
    Vec::from_iter(columns.split(", ").skip(1).filter_map(|column| column.split(' ').next())).join(", ")
}
