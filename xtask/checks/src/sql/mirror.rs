//! A copy of a live result that is made from its events alone, and a check of it against a fresh run.

use std::collections::BTreeMap;
use std::time::Duration;

use keyfold::{DescribedWatch, Event, Store, Subscription};

/// Long enough that only a commit which never comes reaches it.
const PATIENCE: Duration = Duration::from_secs(10);

type Rows = BTreeMap<String, String>;

/// The rows of a live query, by key.
pub struct Mirror {
    sql: String,
    parameters: Vec<i64>,
    events: Subscription,
    rows: Rows,
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

/// The bytes of each row of one run of `sql`.
pub(super) fn rows_of(store: &Store, sql: &str, parameters: &[i64]) -> keyfold::Result<Vec<String>> {
    let mut result = store.query(sql, parameters)?;
    std::iter::from_fn(|| result.next_row().map(|row| row.map(text)).transpose()).collect()
}

impl Mirror {
    /// Watches `sql`, and reads its first rows.
    pub fn new(store: &Store, sql: &str, parameters: &[i64]) -> Result<Self, String> {
        let events = store.watch(sql, parameters).map_err(|error| error.to_string())?;
        let mut mirror = Self { sql: sql.into(), parameters: parameters.into(), events, rows: Rows::new() };
        mirror.read_commit().map(|()| mirror)
    }

    /// Applies events up to a `Ready` or a `Commit`. Each must fit the rows so far.
    fn read_commit(&mut self) -> Result<(), String> {
        loop {
            let event = self.events.recv_timeout(PATIENCE).map_err(|error| error.to_string())?;
            let (held, old) = match event.clone().ok_or("a change was never published")? {
                Event::Insert { key, value } => (self.rows.insert(text(&key), text(&value)), None),
                Event::Update { key, old, value } => (self.rows.insert(text(&key), text(&value)), old),
                Event::Remove { key, old, .. } => (self.rows.remove(&text(&key)), old),
                Event::Ready(_) | Event::Commit(_) => return Ok(()),
                Event::Reset => return Err("it was reset".into()),
            };
            if held != old.as_deref().map(text) {
                return Err(format!("{event:?} came when the row was {held:?}"));
            }
        }
    }

    fn holds(&self, sorted_rows: &[String]) -> bool {
        let mut rows = Vec::from_iter(self.rows.values());
        rows.sort();
        rows.into_iter().eq(sorted_rows)
    }

    /// Checks that the events so far, and the snapshot of a new subscriber, both give the bytes of a fresh run, in an
    /// order that the query allows. It gives how many rows there are, or `None` if the fresh run fails.
    pub fn check(&mut self, store: &Store) -> Result<Option<usize>, String> {
        let Ok(mut fresh) = rows_of(store, &self.sql, &self.parameters) else { return Ok(None) };
        let DescribedWatch { head, events } =
            store.watch_described(&self.sql, &self.parameters, false).map_err(|error| error.to_string())?;
        let (mut listed, mut snapshot) = (Vec::new(), Rows::new());
        for event in events {
            match event.map_err(|error| error.to_string())? {
                Event::Insert { key, value } => {
                    listed.push(text(&value));
                    snapshot.insert(text(&key), text(&value));
                }
                Event::Ready(token) if token.errors() == 0 => break,
                Event::Ready(token) => return Err(format!("it has {} errors", token.errors())),
                other => return Err(format!("{other:?} came before Ready")),
            }
        }
        let order = |rows: &[String]| Vec::from_iter(rows.iter().map(|row| head.sort_key(row.as_bytes())));
        let is_in_order = order(&listed) == order(&fresh);
        listed.sort();
        fresh.sort();
        let alike = listed.iter().zip(&fresh).take_while(|(live, fresh)| live == fresh).count();
        if listed != fresh || snapshot.len() != fresh.len() {
            let (keys, live, run) = (snapshot.len(), listed.get(alike), fresh.get(alike));
            return Err(format!("it has {keys} rows for {}, with {live:?} for {run:?}", fresh.len()));
        } else if !is_in_order {
            return Err("its snapshot is out of order".into());
        }
        // Their keys may differ, since the newcomer has a plan of its own if its names were bound otherwise.
        while !self.holds(&fresh) {
            self.read_commit()?;
        }
        Ok(Some(fresh.len()))
    }
}
