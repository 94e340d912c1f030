//! One live query for each customer, on the in-memory log: what a change costs beside 10,000 of them and beside 10.

use anyhow::{Result, ensure};
use keyfold::{Batch, Store, Table};
use keyfold_benches::{Line, Report, in_turns, seconds};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::memory::steady_heap;
use crate::replica::{Replica, next_commit};

const CUSTOMERS: usize = 10_000;
const FEW: usize = 10;
const PRODUCTS: usize = 1000;
const SELECT: &str = "SELECT o.id, name, quantity * price AS total \
                      FROM orders o JOIN products p ON o.product = p.id WHERE customer = $1";

#[derive(Serialize)]
struct Order {
    id: usize,
    customer: usize,
    product: usize,
    quantity: usize,
}

#[derive(Debug, Deserialize, PartialEq)]
struct ResultRow {
    id: usize,
    name: String,
    total: usize,
}

fn name_and_price(product: usize) -> (String, usize) {
    (format!("product {product}"), 100 + product)
}

impl Order {
    fn result_row(&self) -> ResultRow {
        let (name, price) = name_and_price(self.product);
        ResultRow { id: self.id, name, total: self.quantity * price }
    }
}

pub fn run(report: &mut Report) -> Result<()> {
    let options = report.options.clone();
    let orders_each = ((options.scale.unwrap_or(0.1) * 100.0) as usize).max(1);
    let changes = if options.quick { 5000 } else { 50_000 };
    let mut shops = [Shop::open(orders_each, CUSTOMERS)?, Shop::open(orders_each, FEW)?];
    let [many, few] = in_turns(options.runs(5), |side| shops[side].seconds_a_change(changes))?;
    shops.iter_mut().try_for_each(Shop::check)?;

    let work = |what| format!("{CUSTOMERS} queries that differ in a parameter: {what}");
    let change = Line::cost(work("a change"), "µs", many.scaled(1e6));
    report.add(change.beside(format!("{FEW} queries"), few.scaled(1e6)).target(1.0 / 3.0));
    report.add(Line::cost(work("start one"), "µs", shops[0].seconds_a_start * 1e6));
    report.add(Line::cost(work("heap for each"), "KiB", shops[0].bytes_a_query / 1024.0));
    Ok(())
}

struct Shop {
    table: Table,
    /// The model. Order `id` is that of customer `id % CUSTOMERS`.
    orders: Vec<Order>,
    /// One for each of the first customers.
    replicas: Vec<Replica>,
    random: fastrand::Rng,
    seconds_a_start: f64,
    bytes_a_query: f64,
    _store: Store,
}

impl Shop {
    fn open(orders_each: usize, queries: usize) -> Result<Self> {
        let mut random = fastrand::Rng::with_seed(1);
        let order =
            |id| Order { id, customer: id % CUSTOMERS, product: random.usize(..PRODUCTS), quantity: 1 };
        let orders = Vec::from_iter((0..orders_each * CUSTOMERS).map(order));
        let store = load(&orders)?;

        let before = steady_heap();
        let start = |customer| store.watch(SELECT, (customer,));
        let (time, started) = seconds(|| (0..queries).map(start).collect::<Result<Vec<_>, _>>());
        let bytes_a_query = (steady_heap() - before) / queries as f64;
        let replicas = started?.into_iter().map(Replica::new).collect::<Result<_>>()?;
        let (table, seconds_a_start) = (store.table("orders")?, time / queries as f64);
        let mut shop =
            Self { table, orders, replicas, random, seconds_a_start, bytes_a_query, _store: store };
        shop.check()?;
        Ok(shop)
    }

    /// The mean time from the start of a write to a watched order until its subscriber has the commit.
    fn seconds_a_change(&mut self, changes: usize) -> Result<f64> {
        let mut total = 0.0;
        for _ in 0..changes {
            let customer = self.random.usize(..self.replicas.len());
            let id = self.random.usize(..self.orders.len() / CUSTOMERS) * CUSTOMERS + customer;
            let (order, replica) = (&mut self.orders[id], &mut self.replicas[customer]);
            let old = order.result_row();
            (order.product, order.quantity) = (self.random.usize(..PRODUCTS), order.quantity + 1);
            let (key, row) = (id.to_string(), serde_json::to_vec(order)?);
            let (time, commit) = seconds(|| {
                self.table.put(&key, &row)?;
                next_commit(&mut replica.events)
            });
            total += time;

            let mut found = Vec::new();
            for changes in commit? {
                replica.apply(&changes)?;
                for row in changes.iter().flat_map(|change| [change.old, change.new]).flatten() {
                    found.push(serde_json::from_slice::<ResultRow>(row)?);
                }
            }
            ensure!(found == [old, order.result_row()], "a change to order {id} gave {found:?}");
        }
        Ok(total / changes as f64)
    }

    /// Fails unless each result is the model's, and no query has been sent another's change.
    fn check(&mut self) -> Result<()> {
        for (customer, replica) in self.replicas.iter_mut().enumerate() {
            ensure!(!replica.drain()?, "customer {customer} got a stray event");
            let mut found =
                replica.rows().map(serde_json::from_slice).collect::<Result<Vec<ResultRow>, _>>()?;
            found.sort_by_key(|row| row.id);
            let expected = self.orders[customer..].iter().step_by(CUSTOMERS).map(Order::result_row);
            ensure!(found == Vec::from_iter(expected), "customer {customer} has {found:?}");
        }
        Ok(())
    }
}

fn load(orders: &[Order]) -> Result<Store> {
    let store = Store::in_memory();
    store.execute("CREATE TABLE products (id integer PRIMARY KEY, name text, price integer)", ())?;
    store.execute(
        "CREATE TABLE orders (id integer PRIMARY KEY, customer integer, product integer, quantity integer)",
        (),
    )?;
    let products = store.table("products")?;
    for id in 0..PRODUCTS {
        let (name, price) = name_and_price(id);
        products.put(id.to_string(), json!({ "id": id, "name": name, "price": price }).to_string())?;
    }
    for orders in orders.chunks(10_000) {
        let mut batch = Batch::new();
        for order in orders {
            batch.put(order.id.to_string(), serde_json::to_vec(order)?);
        }
        store.table("orders")?.write(&batch)?;
    }
    store.execute("CREATE INDEX by_customer ON orders (customer)", ())?;
    Ok(store)
}
