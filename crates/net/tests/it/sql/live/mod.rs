//! Live queries and materialized views.

mod binding;
mod cases;
mod materialized;
mod sharing;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use keyfold_rows::Filter;
use keyfold_table::{Event, Subscription};

use super::*;

const PATIENCE: Duration = Duration::from_secs(60);

thread_local! {
    /// How many materialized views this test has made, if its [`Watcher`]s are to watch such.
    static VIEWS: Cell<Option<u32>> = const { Cell::new(None) };
}

/// Runs `check` on each store with live queries, and again with each query as a materialized view.
fn live_and_stored(check: impl Fn(&Store)) {
    for views in [None, Some(0)] {
        VIEWS.set(views);
        on_each_store(&check);
    }
}

/// A subscription, and the rows that its events have given.
struct Watcher<'a> {
    store: &'a Store,
    events: Subscription,
    /// The cells of each row as a JSON array, by its key.
    rows: BTreeMap<String, String>,
    errors: u64,
}

fn cells(row: &[u8]) -> String {
    let members = keyfold_rows::members(row).unwrap();
    format!("[{}]", Vec::from_iter(members.iter().map(|(_, cell)| cell.value().to_string())).join(","))
}

impl<'a> Watcher<'a> {
    #[track_caller]
    fn new(store: &'a Store, sql: &str, first_rows: &str) -> Self {
        let Some(views) = VIEWS.get() else {
            return Self::of(store, store.watch(sql, ()).unwrap(), first_rows);
        };
        VIEWS.set(Some(views + 1));
        run(store, &format!("CREATE MATERIALIZED VIEW view{views} AS {sql}"));
        let events = store.table(&format!("view{views}")).unwrap().watch(Filter::all()).unwrap();
        let mut watcher = Self { store, events, rows: BTreeMap::new(), errors: 0 };
        // A view's rows come in the order of their keys.
        let sorted = |rows: &str| {
            BTreeMap::from_iter(rows.split(' ').map(|row| (row.to_owned(), rows.matches(row).count())))
        };
        assert_eq!(sorted(&watcher.read(true).replace('+', "")), sorted(first_rows));
        watcher
    }

    #[track_caller]
    fn of(store: &'a Store, events: Subscription, first_rows: &str) -> Self {
        let mut watcher = Self { store, events, rows: BTreeMap::new(), errors: 0 };
        assert_eq!(watcher.read(true).replace('+', ""), first_rows);
        watcher
    }

    /// The events up to the next commit that changes something: `+` inserts, `~` updates and `-` removes.
    #[track_caller]
    fn read(&mut self, is_snapshot: bool) -> String {
        let (mut seen, name) = (Vec::new(), |key: &[u8]| String::from_utf8(key.into()).unwrap());
        loop {
            match self.events.recv_timeout(PATIENCE).unwrap().expect("a commit should have come") {
                Event::Insert { key, value } => {
                    assert_eq!(self.rows.insert(name(&key), cells(&value)), None);
                    seen.push(format!("+{}", cells(&value)));
                }
                Event::Update { key, old, value } => {
                    assert_eq!(self.rows.insert(name(&key), cells(&value)), old.as_deref().map(cells));
                    seen.push(format!("~{}", cells(&value)));
                }
                Event::Remove { key, .. } => {
                    seen.push(format!("-{}", self.rows.remove(&name(&key)).unwrap()))
                }
                Event::Reset => {
                    self.rows.clear();
                    seen.push("reset".into());
                }
                Event::Commit(token) if seen.is_empty() && token.errors() == self.errors => {}
                Event::Ready(token) | Event::Commit(token) => {
                    self.errors = token.errors();
                    if !is_snapshot {
                        seen.sort();
                    }
                    return seen.join(" ");
                }
            }
        }
    }

    /// Runs `sql`, which must be what the next commit comes of.
    #[track_caller]
    fn expect(&mut self, sql: &str, events: &str) {
        run(self.store, sql);
        assert_eq!(self.read(false), events, "after {sql}");
    }
}

fn shop(store: &Store) {
    run(
        store,
        "CREATE TABLE customers (id integer PRIMARY KEY, name text);
         CREATE TABLE orders (id integer PRIMARY KEY, customer integer, total numeric);
         INSERT INTO customers VALUES (1, 'Ada'), (2, 'Bo')",
    );
}

/// Undeclared tables `a`, `b` and `c`, each of whose rows has a field `n`.
fn put(store: &Store, table: &str, key: &str, n: &str) {
    store.table(table).unwrap().put(key, format!(r#"{{"n":{n}}}"#)).unwrap();
}
