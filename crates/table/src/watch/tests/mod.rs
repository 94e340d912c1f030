//! Most tests drive a hub by hand, so that they decide when it hears of a batch and when a second passes.

mod encoding;
mod events;
mod filters;
mod model;
mod resume;
mod slow;

use std::collections::BTreeMap;
use std::time::Duration;

use keyfold_log::{Batch, LogStore, MemoryStore, Settings};
use keyfold_rows::Filter;

use super::{Change, Event, Hub, Subscription, Token, WatchOptions};
use crate::{LiveTable, Scan, Snapshot, TableOptions};

const DEADLINE: Duration = Duration::from_secs(60);

type Contents = BTreeMap<String, String>;

fn text(bytes: &[u8]) -> String {
    String::from_utf8(bytes.to_vec()).unwrap()
}

fn open(store: &MemoryStore) -> LiveTable {
    let log = store.open_or_create("t", &Settings::default()).unwrap();
    LiveTable::open(store, log, &TableOptions { follow: false, ..TableOptions::default() }).unwrap()
}

/// Writes `key=value` and `-key`, separated by spaces, as one batch.
fn write(table: &LiveTable, writes: &str) {
    let mut batch = Batch::new();
    for write in writes.split_whitespace() {
        match write.split_once('=') {
            Some((key, value)) => batch.put(key, value),
            None => batch.delete(&write[1..]),
        };
    }
    table.write(&batch, &[]).unwrap();
}

fn contents(snapshot: &Snapshot, filter: &Filter) -> Contents {
    let rows = snapshot.scan(&Scan::from(filter.clone()));
    rows.map(Result::unwrap).map(|(key, value)| (text(&key), text(&value))).collect()
}

/// A table, and a hub that hears of it only when told.
struct Rig {
    store: MemoryStore,
    table: LiveTable,
    hub: Hub,
    published: Snapshot,
}

impl Rig {
    fn new() -> Self {
        Self::on(MemoryStore::new())
    }

    fn on(store: MemoryStore) -> Self {
        let table = open(&store);
        Self { published: table.snapshot().unwrap(), hub: Hub::new(table.source().identity), table, store }
    }

    fn write(&mut self, writes: &str) {
        write(&self.table, writes);
        let before = std::mem::replace(&mut self.published, self.table.snapshot().unwrap());
        let keys =
            writes.split_whitespace().map(|write| write.split_once('=').map_or(&write[1..], |it| it.0));
        let mut changes = crate::ChangesBuilder::default();
        for key in keys.collect::<std::collections::BTreeSet<_>>() {
            let [old, new] = [&before, &self.published].map(|it| it.get(key).unwrap().map(|row| row.value));
            if let Some(change) = Change::between(key.as_bytes(), old.as_deref(), new.as_deref()) {
                changes.push(change);
            }
        }
        self.hub.publish(&changes.finish(), &self.published);
    }

    fn write_unpublished(&mut self, writes: &str) {
        write(&self.table, writes);
        self.published = self.table.snapshot().unwrap();
        self.hub.reset(&self.published);
    }

    fn wait_seconds(&self, seconds: u32) {
        (0..seconds).for_each(|_| _ = self.hub.tick(&self.published));
    }

    fn watch(&self, options: impl Into<WatchOptions>) -> Cache {
        let options = options.into();
        Cache::new(self.hub.subscribe(options.clone(), &self.published).unwrap(), options)
    }

    #[track_caller]
    fn assert_current(&self, cache: &mut Cache) {
        cache.drain();
        assert_eq!(cache.rows, contents(&self.published, &cache.options.filter));
    }
}

/// A subscriber's copy of the rows. It checks that every event follows from the ones before.
struct Cache {
    subscription: Subscription,
    options: WatchOptions,
    rows: Contents,
    token: Option<Token>,
    is_ready: bool,
    resets: usize,
}

impl Cache {
    fn new(subscription: Subscription, options: WatchOptions) -> Self {
        Self { subscription, options, rows: Contents::new(), token: None, is_ready: false, resets: 0 }
    }

    /// Applies the next event, if there is one, and describes it.
    fn step(&mut self) -> Option<String> {
        let event = match self.options.resume {
            Some(_) => self.subscription.recv_timeout(DEADLINE).unwrap().expect("the resume hangs"),
            None => self.subscription.try_recv().unwrap()?,
        };
        Some(self.apply(event))
    }

    fn drain(&mut self) -> String {
        std::iter::from_fn(|| self.step()).collect::<Vec<_>>().join(", ")
    }

    fn apply(&mut self, event: Event) -> String {
        let is_resuming = self.options.resume.is_some();
        let (description, key, old, new) = match event {
            Event::Insert { key, value } => ("insert", key, None, Some(value)),
            Event::Update { key, old, value } => ("update", key, old, Some(value)),
            Event::Remove { key, old, .. } => ("remove", key, old, None),
            Event::Ready(token) => return self.reach(token, false, "ready"),
            Event::Commit(token) => return self.reach(token, true, "commit"),
            Event::Reset => {
                (self.is_ready, self.token, self.options.resume) = (false, None, None);
                self.rows.clear();
                self.resets += 1;
                return "reset".into();
            }
        };
        let (key, old, new) = (text(&key), old.as_deref().map(text), new.as_deref().map(text));
        let held = match &new {
            Some(new) => self.rows.insert(key.clone(), new.clone()),
            None => self.rows.remove(&key),
        };
        if !is_resuming {
            assert!(self.is_ready || description == "insert", "{description} in a snapshot");
            assert_eq!(held, old, "the old value of {key}");
            assert_ne!(held, new, "{key} did not change");
        }
        format!("{description} {key}{}", new.map(|new| format!("={new}")).unwrap_or_default())
    }

    fn reach(&mut self, token: Token, was_ready: bool, description: &str) -> String {
        assert_eq!(std::mem::replace(&mut self.is_ready, true), was_ready);
        assert!(self.token.as_ref().is_none_or(|last| token.position().covers(last.position())));
        (self.token, self.options.resume) = (Some(token), None);
        description.into()
    }

    /// Leaves, and gives what is needed to come back.
    fn disconnect(mut self) -> (Contents, WatchOptions) {
        self.drain();
        (self.rows, self.options.resume(self.token.unwrap()))
    }
}

impl Rig {
    fn reconnect(&self, (rows, options): (Contents, WatchOptions)) -> Cache {
        Cache { rows, ..self.watch(options) }
    }
}

fn prefix(prefix: &str) -> Filter {
    Filter::all().prefix(prefix).unwrap()
}

/// A batch that sets `count` keys under `prefix`.
fn many(prefix: &str, count: usize, value: impl std::fmt::Display) -> String {
    (0..count).map(|number| format!("{prefix}{number:05}={value} ")).collect()
}
