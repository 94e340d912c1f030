//! A materialized view of ten million orders and their customers: building it, reopening it after some changes, and
//! reading it.

use std::path::Path;

use anyhow::{Result, ensure};
use keyfold::{Batch, Store};
use keyfold_benches::{Line, Report, Sample, disk_mib, seconds};

const QUERY: &str = "SELECT o.id, name, total FROM orders o JOIN customers c ON customer = c.id";
const CUSTOMERS: usize = 100_000;
const CHANGES: usize = 1000;

pub(crate) fn run(report: &mut Report) -> Result<()> {
    let scale = report.options.scale.unwrap_or(if report.options.quick { 0.02 } else { 1.0 });
    let (orders, folder) = ((scale * 1e7) as usize, tempfile::tempdir()?);
    let (path, mut random) = (folder.path(), fastrand::Rng::with_seed(1));
    load(path, orders)?;
    let (build, built) =
        seconds(|| keyfold::open(path)?.execute(&format!("CREATE MATERIALIZED VIEW named AS {QUERY}"), ()));
    built?;

    let mut reopenings = Vec::new();
    for round in 1..=report.options.runs(5) {
        let (changed, mut batch) =
            (Vec::from_iter((0..CHANGES).map(|_| random.usize(..orders))), Batch::new());
        changed.iter().for_each(|&id| _ = batch.put(id.to_string(), order(id, round)));
        keyfold::open(path)?.table("orders")?.write(&batch)?;
        let (time, checked) = seconds(|| check(&keyfold::open(path)?, changed[0], round));
        reopenings.push(checked.map(|()| time)?);
    }

    let store = keyfold::open(path)?;
    let sum = |from: &str| {
        store.query_as::<(usize, usize)>(&format!("SELECT count(*), sum(total) FROM {from} v"), ())
    };
    ensure!(sum("named")? == sum(&format!("({QUERY})"))?, "the view differs from its query");
    let (table, mut reads) = (store.table("orders")?, [0.0; 2]);
    for round in 0..CHANGES {
        let id = random.usize(..orders);
        table.put(id.to_string(), order(id, round))?;
        for total in &mut reads {
            let (time, checked) = seconds(|| check(&store, id, round));
            *total += checked.map(|()| time * 1e6 / CHANGES as f64)?;
        }
    }

    let work = |what| format!("A view of {} million rows: {what}", orders as f64 / 1e6);
    let reopen = Line::cost(work("open it after 1,000 changes"), "s", Sample::of(reopenings));
    report.add(reopen.beside("building it", build).target(100.0));
    report.add(Line::cost(work("get a row that has just changed"), "µs", reads[0]));
    report.add(Line::cost(work("get it again"), "µs", reads[1]));
    let [view, tables] = ["views", "tables"].map(|name| disk_mib(&path.join(name)));
    report.add(Line::cost(work("disk"), "MiB", view?).beside("its tables", tables?));
    Ok(())
}

fn cells(id: usize, round: usize) -> (usize, usize) {
    ((id * 7919 + round) % CUSTOMERS, (id + round) % 1000)
}

fn order(id: usize, round: usize) -> String {
    let (customer, total) = cells(id, round);
    format!(r#"{{"id":{id},"customer":{customer},"total":{total}}}"#)
}

fn check(store: &Store, id: usize, round: usize) -> Result<()> {
    let ((customer, total), row) = (cells(id, round), store.table("named")?.get(format!(r#"["{id}"]"#))?);
    let expected = format!(r#"{{"id":{id},"name":"Customer {customer}","total":{total}}}"#);
    ensure!(row.as_deref() == Some(expected.as_bytes()), "order {id} is {row:?}");
    Ok(())
}

fn load(path: &Path, orders: usize) -> Result<()> {
    let store = keyfold::open(path)?;
    store.execute("CREATE TABLE customers (id integer PRIMARY KEY, name text)", ())?;
    store.execute("CREATE TABLE orders (id integer PRIMARY KEY, customer integer, total integer)", ())?;
    let write = |table, count: usize, row: fn(usize) -> String| {
        (0..count).step_by(CUSTOMERS).try_for_each(|start| {
            let mut batch = Batch::new();
            (start..count.min(start + CUSTOMERS)).for_each(|id| _ = batch.put(id.to_string(), row(id)));
            store.table(table)?.write(&batch).map(drop)
        })
    };
    write("customers", CUSTOMERS, |id| format!(r#"{{"id":{id},"name":"Customer {id}"}}"#))?;
    Ok(write("orders", orders, |id| order(id, 0))?)
}
