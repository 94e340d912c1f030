//! The whole of keyfold against a `BTreeMap`: files, a directory with tiny sizes, several handles and a server,
//! with transactions, indexes, subscriptions, live groups and a client's cache on them. Some runs start from a store of
//! the first version, which their first write upgrades under all the open handles.

mod naive;
mod observer;
mod pipeline;
mod subscriber;
#[cfg(test)]
mod torn;
mod transaction;

use std::collections::BTreeSet;
use std::io::Cursor;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use keyfold::disk::{DiskStore, Tuning};
use keyfold::formats::Input;
use keyfold::log::{Clock, Files, LogStore, STORE_MARKER};
use keyfold::store::LocalStore;
use keyfold::{
    Batch, Client, ClientOptions, Condition, ErrorKind, ImportOptions, OpenOptions, QueryCache, Server,
    ServerOptions, Store, Table,
};
use tempfile::TempDir;

use self::naive::{Reading, Row, Rows, Selection, list, text};
use self::observer::{Observer, State};
use self::subscriber::{History, PATIENCE, Subscriber};
use self::transaction::Transaction;
use super::Target;
use super::choices::{Choices, noise};
use crate::folder;

const TABLE: &str = "stock";
/// Only transactions write the second.
const TABLES: [&str; 2] = [TABLE, "flags"];
/// What they hold in the store of the first version.
const OLD_ROWS: [&[(&str, &str)]; 2] = [
    &[("apple", r#"{"qty":4}"#), ("fig", "dried"), ("kiwi", ""), ("pear", r#"{"qty":2}"#)],
    &[("beta", "on")],
];
/// Each is named for its fields.
const INDEXES: [&str; 4] = ["g", "n", "g_n", "p"];
const MOST_STEPS: usize = 150;
const MOST_SUBSCRIBERS: usize = 8;

pub(super) const MODEL: Target =
    Target { name: "model", check: |input| run(input, |logs| logs), samples: || noise(8, 700) };

/// What stands between each handle and its directory.
type Wrapper = fn(Arc<dyn LogStore>) -> Arc<dyn LogStore>;

fn run(input: &[u8], wrapper: Wrapper) {
    let mut choices = Choices(input);
    let mut world = World::new(&mut choices, wrapper);
    for _ in 0..MOST_STEPS {
        if !choices.is_empty() {
            world.step(&mut choices);
        }
    }
    world.converge();
    let fresh = world.directory.open(&mut choices);
    world.read(&fresh.table(TABLE).unwrap(), &mut choices);
    assert_eq!(observer::state(&fresh).unwrap(), world.state());
    TABLES.iter().for_each(|name| world.stores[0].table(name).unwrap().verify().unwrap());
}

struct Directory {
    folder: TempDir,
    hours_ahead: Arc<AtomicI64>,
    observer: Arc<Observer>,
    wrapper: Wrapper,
}

impl Directory {
    /// A handle that shares nothing with any other, as another process's would.
    fn open(&self, choices: &mut Choices<'_>) -> Store {
        let (mut options, hours) = (OpenOptions::default(), Arc::clone(&self.hours_ahead));
        options.disk.clock =
            Clock::from_fn(move || Clock::default().now_ms() + hours.load(Ordering::SeqCst) * 3_600_000);
        options.disk.tuning = Tuning {
            frame_bytes: choices.pick(&[1 << 18, 40]),
            segment_bytes: choices.pick(&[1 << 22, 300, 2000]),
            compaction_keys: choices.pick(&[1000, 3]),
            compact_in_background: choices.one_in(3),
        };
        options.tables.memory = choices.pick(&[1 << 26, 1, 1500, 20_000]);
        options.tables.follow = choices.one_in(2);
        options.disk.files = Files::intercepted(self.observer.clone());
        let logs = DiskStore::open_with(self.folder.path(), options.disk).unwrap();
        Store::new(LocalStore::new((self.wrapper)(Arc::new(logs)), options.tables))
    }
}

/// Fields are dropped in order, so the directory goes last.
struct World {
    rows: Rows,
    second_rows: Rows,
    indexes: BTreeSet<&'static str>,
    history: History,
    was_dropped: bool,
    subscribers: Vec<Subscriber>,
    cache: Option<(Selection, QueryCache)>,
    /// Two handles on the directory, and one through the server.
    stores: [Store; 3],
    /// The observer's handle.
    onlooker: Store,
    client: Client,
    _server: Server,
    directory: Directory,
}

impl World {
    fn new(choices: &mut Choices<'_>, wrapper: Wrapper) -> Self {
        let is_old = choices.one_in(3);
        let [rows, second_rows] = OLD_ROWS.map(|rows| {
            Rows::from_iter(rows.iter().filter(|_| is_old).map(|&(key, value)| (key.into(), value.into())))
        });
        let directory = Directory {
            folder: if is_old {
                folder::write(&folder::read(folder::FIRST_STORE))
            } else {
                folder::scratch()
            },
            hours_ahead: Arc::default(),
            observer: Arc::default(),
            wrapper,
        };
        let options =
            ServerOptions { listen: "127.0.0.1:0".parse().unwrap(), writable: true, ..Default::default() };
        let server = Server::start(directory.open(choices), options).unwrap();
        let client = Client::connect_blocking(&server.url(), &ClientOptions::default()).unwrap();
        let stores = [directory.open(choices), directory.open(choices), client.store()];
        let (indexes, history, was_dropped, subscribers, cache) = Default::default();
        let mut world = Self {
            rows,
            second_rows,
            indexes,
            onlooker: directory.open(choices),
            history,
            was_dropped,
            subscribers,
            cache,
            stores,
            client,
            _server: server,
            directory,
        };
        world.record(&world.stores[0].open_or_create(TABLE).unwrap());
        world.stores[0].open_or_create(TABLES[1]).unwrap();
        if is_old {
            for store in world.stores.clone() {
                let table = store.table(TABLE).unwrap();
                world.read(&table, choices);
                world.subscribers.push(Subscriber::start(&table, choices));
            }
            let marker = |store: &Path| std::fs::read(store.join(STORE_MARKER)).unwrap();
            assert_eq!(
                marker(world.directory.folder.path()),
                marker(folder::FIRST_STORE.as_ref()),
                "reads upgraded it"
            );
        }
        world
    }

    fn state(&self) -> State {
        [self.rows.clone(), self.second_rows.clone()]
    }

    fn record(&mut self, table: &Table) {
        table.catch_up().unwrap();
        self.history.record(table.info().unwrap().position.position(), &self.rows);
    }

    fn step(&mut self, choices: &mut Choices<'_>) {
        let store = self.stores[choices.below(3)].clone();
        let table = store.table(TABLE).unwrap();
        let chosen = choices.below(MOST_SUBSCRIBERS) % self.subscribers.len().max(1);
        let action = choices.below(40);
        // A handle that has not heard of a drop still reads, and subscribes to, the table that is gone.
        if self.was_dropped && matches!(action, 21..=23 | 27..=29) {
            table.catch_up().unwrap();
            self.stores[2].table(TABLE).unwrap().catch_up().unwrap();
        }
        match action {
            0..=10 => self.write(&table, choices),
            11 | 12 => self.write_if(&table, choices),
            13 | 14 => self.import(&table, choices),
            15 | 16 => self.read(&table, choices),
            17 | 18 => table.compact().unwrap(),
            19 => _ = self.directory.hours_ahead.fetch_add(30, Ordering::SeqCst),
            20 => self.stores[choices.below(2)] = self.directory.open(choices),
            21..=23 if self.subscribers.len() < MOST_SUBSCRIBERS => {
                self.subscribers.push(Subscriber::start(&table, choices))
            }
            24..=26 if let Some(subscriber) = self.subscribers.get_mut(chosen) => {
                let outcome =
                    (0..=choices.below(12)).try_for_each(|_| subscriber.step(&self.history, Duration::ZERO));
                if !subscriber.survives(outcome) {
                    self.subscribers.remove(chosen);
                }
            }
            27 | 28 if let Some(subscriber) = self.subscribers.get_mut(chosen) => subscriber.resume(&table),
            29 => {
                let selection = Selection::choose(choices);
                let cache = self.client.table(TABLE).unwrap().cache(selection.0.clone()).wait().unwrap();
                self.cache = Some((selection, cache));
            }
            30 if choices.one_in(3) => self.drop_and_create(&store),
            31 if choices.one_in(2) => {
                let rows = pipeline::drop_and_go_on(&self.client, &self.rows, choices);
                self.start_over(&store, rows);
                self.read(&table, choices);
            }
            32..=36 => self.transact(&store, choices),
            37 | 38 => self.toggle_index(&table, choices),
            39 if choices.one_in(3) => self.write_many_alike(&table),
            _ => self.converge(),
        }
        if let Some((selection, cache)) = &self.cache {
            let snapshot = cache.snapshot();
            assert_eq!(
                Rows::from_iter(list(snapshot.rows())),
                selection.of(self.history.at(snapshot.token()))
            );
        }
    }

    fn write(&mut self, table: &Table, choices: &mut Choices<'_>) {
        let (mut batch, mut keys) = (Batch::new(), Vec::new());
        for _ in 0..choices.pick(&[1, 1, 2, 5]) {
            let row = Row::choose(choices);
            let value =
                [Some(row.json()), None, Some("text".into())][choices.pick(&[0, 0, 0, 0, 1, 1, 2])].clone();
            keys.push(row.key.clone());
            match value {
                Some(value) => (batch.put(&row.key, &value), self.rows.insert(row.key, value)),
                None => (batch.delete(&row.key), self.rows.remove(&row.key)),
            };
        }
        self.history.record(&table.write(&batch).unwrap(), &self.rows);
        for (key, found) in keys.iter().zip(table.get_many(&keys).unwrap()) {
            assert_eq!(
                found.map(|row| text(row.value)).as_ref(),
                self.rows.get(key),
                "a writer reads its writes"
            );
        }
    }

    /// The handle may be behind, and must judge the condition by the log.
    fn write_if(&mut self, table: &Table, choices: &mut Choices<'_>) {
        let row = Row::choose(choices);
        let outcome = table.write_if(Batch::new().put(&row.key, row.json()), &[Condition::absent(&row.key)]);
        if self.rows.contains_key(&row.key) {
            return assert_eq!(outcome.unwrap_err().kind(), ErrorKind::ConditionFailed);
        }
        self.rows.insert(row.key.clone(), row.json());
        self.history.record(&outcome.unwrap(), &self.rows);
    }

    /// Another handle may write between the transaction's reads and its commit.
    fn transact(&mut self, store: &Store, choices: &mut Choices<'_>) {
        let (transaction, mut must_fail) = (Transaction::choose(store, self.state(), choices), false);
        if choices.one_in(2) {
            let (table, row) = (self.stores[choices.below(3)].table(TABLE).unwrap(), Row::choose(choices));
            self.rows.insert(row.key.clone(), row.json());
            self.history.record(&table.put(&row.key, row.json()).unwrap(), &self.rows);
            must_fail = transaction.conflicts_with(&row.key, &self.state());
        }
        let before = self.state();
        let after = if must_fail { before.clone() } else { transaction.applied_to(&before) };
        let (outcome, seen) = self.directory.observer.watch(&self.onlooker, || transaction.commit());
        assert_eq!(
            outcome.as_ref().err().map(|error| error.kind()),
            must_fail.then_some(ErrorKind::ConditionFailed)
        );
        let cut = seen.iter().skip_while(|state| **state == before).find(|state| **state != after);
        assert!(cut.is_none(), "a snapshot cut a transaction: {cut:?} is between {before:?} and {after:?}");
        assert_eq!(seen.last(), Some(&after));
        [self.rows, self.second_rows] = after;
        if let Some(position) = outcome.unwrap_or_default().get(TABLE) {
            self.history.record(position, &self.rows);
            let read_back = list(store.table(TABLE).unwrap().scan(keyfold::Scan::all()).unwrap());
            assert_eq!(Rows::from_iter(read_back), self.rows, "a writer reads its writes");
        }
    }

    /// Every later scan, watch and group must give the same rows with the index or without.
    fn toggle_index(&mut self, table: &Table, choices: &mut Choices<'_>) {
        let name = choices.pick(&INDEXES);
        if self.indexes.insert(name) {
            table.create_index(name, name.split('_')).unwrap();
        } else {
            table.drop_index(self.indexes.take(name).unwrap()).unwrap();
        }
        self.read(table, choices);
    }

    /// Writes enough rows of one shape for the checkpoint to store them by column, and makes that checkpoint.
    fn write_many_alike(&mut self, table: &Table) {
        let mut batch = Batch::new();
        for row in Row::many_alike() {
            batch.put(&row.key, row.json());
            self.rows.insert(row.key.clone(), row.json());
        }
        self.history.record(&table.write(&batch).unwrap(), &self.rows);
        table.compact().unwrap();
    }

    fn import(&mut self, table: &Table, choices: &mut Choices<'_>) {
        let (is_csv, replace) = (choices.one_in(2), choices.one_in(2));
        let mut rows: Vec<_> = (0..=choices.below(8)).map(|_| Row::choose(choices)).collect();
        if replace {
            rows.sort_by(|left, right| right.key.cmp(&left.key));
            rows.dedup_by(|left, right| left.key == right.key);
            self.rows.clear();
        }
        let (name, file): (_, String) = match is_csv {
            true => {
                ("rows.csv", [Row::CSV_HEADER.into()].into_iter().chain(rows.iter().map(Row::csv)).collect())
            }
            false => {
                ("rows.json", format!("[{}]", rows.iter().map(Row::json).collect::<Vec<_>>().join(",\n")))
            }
        };
        let options = ImportOptions { replace, allow_mass_removal: true, ..ImportOptions::keyed_by(["k"]) };
        assert_eq!(
            table.import(Input::reader(name, Cursor::new(file)), &options).unwrap().records,
            rows.len() as u64
        );
        self.rows.extend(rows.iter().map(|row| (row.key.clone(), row.json())));
        self.record(table);
    }

    fn read(&self, table: &Table, choices: &mut Choices<'_>) {
        table.catch_up().unwrap();
        let reading = Reading::choose(choices);
        let (selection, expected) = (&reading.selection, reading.of(&self.rows));
        assert_eq!(table.count(reading.scan()), Ok(expected.len() as u64));
        assert_eq!(list(table.scan(reading.scan()).unwrap()), expected);
        let top = choices.one_in(2);
        let groups = list(table.group(&selection.query(top)).unwrap().rows);
        assert_eq!(Rows::from_iter(groups), selection.groups_of(&self.rows, top));
    }

    fn converge(&mut self) {
        self.subscribers.retain_mut(|subscriber| {
            let outcome = subscriber.converge(&self.history, Some(&self.rows));
            subscriber.survives(outcome)
        });
        if let Some((selection, cache)) = &self.cache {
            let expected = selection.of(&self.rows);
            let reached = cache.until(move |snapshot| Rows::from_iter(list(snapshot.rows())) == expected);
            reached.wait_timeout(PATIENCE).unwrap();
        }
    }

    fn drop_and_create(&mut self, store: &Store) {
        store.drop_table(TABLE).unwrap();
        self.start_over(store, Rows::new());
    }

    /// The table has been dropped, and whatever has its name now holds `rows`.
    fn start_over(&mut self, store: &Store, rows: Rows) {
        for mut subscriber in self.subscribers.drain(..) {
            let outcome = subscriber.converge(&self.history, None);
            assert!(outcome == Err(ErrorKind::Dropped) || !subscriber.survives(outcome));
        }
        (self.rows, self.cache, self.was_dropped) = (rows, None, true);
        self.indexes.clear();
        self.record(&store.open_or_create(TABLE).unwrap());
    }
}
