//! Durable writes from one thread and from many: to a table with two indexes, in transactions, and by `update`.

use std::sync::Mutex;

use anyhow::{Context, Result, anyhow, ensure};
use keyfold::{Batch, Filter, Scan, Store, Table};
use keyfold_benches::{Line, Report, in_turns, kept_folder, seconds};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::sqlite::{Form, Sqlite};

const CUSTOMERS: i64 = 10_000;
/// The orders that are there before the timed ones.
const EARLIER_ORDERS: i64 = 100_000;
const NOTE: &str = "leave it with the neighbour at number 12";

#[derive(Clone, Copy, PartialEq)]
enum Work {
    /// Add an order to a table with two indexes.
    Indexed,
    /// Read a customer, raise what they have spent, and add their order, all in one transaction.
    Transaction,
}

/// About 100 bytes as JSON.
#[derive(Deserialize, Serialize)]
struct Order<'a> {
    id: i64,
    customer: i64,
    cents: i64,
    note: &'a str,
}

impl Order<'_> {
    fn new(id: i64) -> Self {
        let mut random = fastrand::Rng::with_seed(id as u64);
        Self { id, customer: random.i64(0..CUSTOMERS), cents: random.i64(100..100_000), note: NOTE }
    }

    fn key(&self) -> String {
        format!("{:09}", self.id)
    }
}

#[derive(Default, Deserialize, Serialize)]
struct Customer {
    spent: i64,
}

/// Customers and their orders, in one engine.
trait Shop: Sync {
    fn write(&self, work: Work, order: &Order<'_>) -> Result<()>;
    /// The cents of all orders, the orders of customer 7, and what all customers have spent.
    fn totals(&self) -> Result<[i64; 3]>;
}

pub fn indexed(report: &mut Report) -> Result<()> {
    compare(report, Work::Indexed, "durable put to a table with two indexes")
}

pub fn transactions(report: &mut Report) -> Result<()> {
    compare(report, Work::Transaction, "transaction over two tables")
}

fn compare(report: &mut Report, work: Work, name: &str) -> Result<()> {
    for (threads, who, writes) in [(1, "one thread", 4_000), (16, "16 threads", 16_000)] {
        let writes = if report.options.quick { writes / 5 } else { writes };
        let [ours, theirs @ ..] = in_turns::<3>(report.options.runs(5), |side| match side {
            0 => time_writes(&KeyfoldShop::new(work)?, work, threads, writes),
            _ => time_writes(&SqliteShop::new(work, Form::PLAIN[side - 1])?, work, threads, writes),
        })?;
        report.add(
            Line::cost(format!("{name}, {who}"), "µs", ours).beside_best(Form::named(theirs)).target(2.0),
        );
    }
    Ok(())
}

fn time_writes(shop: &impl Shop, work: Work, threads: usize, writes: i64) -> Result<f64> {
    let time = time_each(threads, writes, |number| shop.write(work, &Order::new(EARLIER_ORDERS + number)))?;
    let orders = |first| (first..EARLIER_ORDERS + writes).map(Order::new);
    let cents = |first| orders(first).map(|order| order.cents).sum();
    let of_seven = orders(0).filter(|order| order.customer == 7).count() as i64;
    let spent = if work == Work::Transaction { cents(EARLIER_ORDERS) } else { 0 };
    ensure!(shop.totals()? == [cents(0), of_seven, spent], "what is stored is not what was written");
    Ok(time)
}

/// Shares the numbers below `count` among `threads`. Returns the whole time over `count`, in microseconds.
fn time_each(threads: usize, count: i64, write: impl Fn(i64) -> Result<()> + Sync) -> Result<f64> {
    let share = &|first: usize| (first as i64..count).step_by(threads).try_for_each(&write);
    let (time, outcome) = seconds(|| {
        std::thread::scope(|scope| {
            let threads = Vec::from_iter((0..threads).map(|first| scope.spawn(move || share(first))));
            threads.into_iter().try_for_each(|thread| thread.join().expect("a writer does not panic"))
        })
    });
    outcome.map(|()| time * 1e6 / count as f64)
}

/// `update` reads a row and writes it on a condition. On distinct keys it should share syncs as `put` does.
pub fn updates(report: &mut Report) -> Result<()> {
    let writes = if report.options.quick { 6_400 } else { 32_000 };
    let [update, put] = in_turns(report.options.runs(5), |side| {
        let shop = KeyfoldShop::new(Work::Transaction)?;
        let time = time_each(32, writes, |id| {
            let order = Order { cents: Order::new(id).cents + 1, ..Order::new(id) };
            if side == 1 {
                return Ok(shop.orders.put(order.key(), serde_json::to_vec(&order)?).map(drop)?);
            }
            let raise = |old: Option<&[u8]>| {
                let old: Order<'_> = serde_json::from_slice(old.context("an order is missing")?)?;
                anyhow::Ok(Some(serde_json::to_vec(&Order { cents: old.cents + 1, ..old })?))
            };
            shop.orders.try_update(order.key(), raise).map(drop)
        })?;
        let before: i64 = (0..EARLIER_ORDERS).map(|id| Order::new(id).cents).sum();
        ensure!(shop.totals()?[0] == before + writes, "an update was lost");
        Ok(time)
    })?;
    report.add(Line::cost("`update` of distinct keys, 32 threads", "µs", update).beside("`put`", put));
    Ok(())
}

struct KeyfoldShop {
    store: Store,
    orders: Table,
    _folder: TempDir,
}

impl KeyfoldShop {
    fn new(work: Work) -> Result<Self> {
        let folder = TempDir::new_in(kept_folder()?)?;
        let store = keyfold::open(folder.path())?;
        let (orders, mut batch) = (store.open_or_create("orders")?, Batch::new());
        for order in (0..EARLIER_ORDERS).map(Order::new) {
            batch.put(order.key(), serde_json::to_vec(&order)?);
        }
        orders.write(&batch)?;
        if work == Work::Indexed {
            orders.create_index("by_customer", ["customer"])?;
            orders.create_index("by_cents", ["cents"])?;
        }
        let mut batch = Batch::new();
        for customer in 0..CUSTOMERS {
            batch.put(customer.to_string(), serde_json::to_vec(&Customer::default())?);
        }
        store.open_or_create("customers")?.write(&batch)?;
        // SQLite's earlier rows are checkpointed too before the timing starts.
        orders.compact()?;
        Ok(Self { store, orders, _folder: folder })
    }

    fn sum(&self, table: &str, number: impl Fn(&[u8]) -> serde_json::Result<i64>) -> Result<i64> {
        let (mut rows, mut sum) = (self.store.table(table)?.scan(Scan::all())?, 0);
        while let Some((_, row)) = rows.next_row()? {
            sum += number(row)?;
        }
        Ok(sum)
    }
}

impl Shop for KeyfoldShop {
    fn write(&self, work: Work, order: &Order<'_>) -> Result<()> {
        if work == Work::Indexed {
            return Ok(self.orders.put(order.key(), serde_json::to_vec(order)?).map(drop)?);
        }
        self.store.try_transaction(|transaction| {
            let key = order.customer.to_string();
            let old: Customer = transaction.get_typed("customers", &key)?.context("a customer is missing")?;
            transaction.put_typed("customers", &key, &Customer { spent: old.spent + order.cents })?;
            Ok(transaction.put_typed("orders", order.key(), order)?)
        })
    }

    fn totals(&self) -> Result<[i64; 3]> {
        Ok([
            self.sum("orders", |row| serde_json::from_slice(row).map(|order: Order<'_>| order.cents))?,
            self.orders.count(Filter::all().field("customer = 7")?)? as i64,
            self.sum("customers", |row| {
                serde_json::from_slice(row).map(|customer: Customer| customer.spent)
            })?,
        ])
    }
}

/// Threads share one connection. With one each, they would sleep and retry while another held SQLite's write lock.
struct SqliteShop(Mutex<Sqlite>);

impl SqliteShop {
    fn new(work: Work, form: Form) -> Result<Self> {
        let sqlite = Sqlite::new("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
        let (connection, suffix) = (&sqlite.connection, form.suffix());
        connection.execute_batch(&format!(
            "BEGIN;
            CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER, cents INTEGER, note TEXT){suffix};
            CREATE TABLE customers (id INTEGER PRIMARY KEY, spent INTEGER){suffix}"
        ))?;
        if work == Work::Indexed {
            connection.execute_batch(
                "CREATE INDEX by_customer ON orders (customer); CREATE INDEX by_cents ON orders (cents)",
            )?;
        }
        (0..EARLIER_ORDERS).try_for_each(|id| insert(connection, &Order::new(id)))?;
        for customer in 0..CUSTOMERS {
            connection.prepare_cached("INSERT INTO customers VALUES (?, 0)")?.execute([customer])?;
        }
        // This leaves the WAL at its full length, so that syncs need not extend it.
        connection.execute_batch("COMMIT; PRAGMA wal_checkpoint(RESTART)")?;
        Ok(Self(Mutex::new(sqlite)))
    }

    fn with<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        work(&self.0.lock().map_err(|_| anyhow!("a writer panicked"))?.connection)
    }
}

impl Shop for SqliteShop {
    fn write(&self, work: Work, order: &Order<'_>) -> Result<()> {
        self.with(|connection| {
            if work == Work::Indexed {
                return insert(connection, order);
            }
            connection.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
            let mut raise =
                connection.prepare_cached("UPDATE customers SET spent = spent + ? WHERE id = ?")?;
            raise.execute([order.cents, order.customer])?;
            insert(connection, order)?;
            Ok(connection.prepare_cached("COMMIT")?.execute([]).map(drop)?)
        })
    }

    fn totals(&self) -> Result<[i64; 3]> {
        let sql = "SELECT sum(cents), sum(customer = 7), (SELECT sum(spent) FROM customers) FROM orders";
        self.with(|connection| {
            Ok(connection.query_row(sql, [], |row| Ok([row.get(0)?, row.get(1)?, row.get(2)?]))?)
        })
    }
}

fn insert(connection: &Connection, order: &Order<'_>) -> Result<()> {
    let mut insert = connection.prepare_cached("INSERT INTO orders VALUES (?, ?, ?, ?)")?;
    Ok(insert.execute((order.id, order.customer, order.cents, order.note)).map(drop)?)
}
