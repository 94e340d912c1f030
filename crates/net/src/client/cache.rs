//! A local copy of the rows that match a filter.

use std::future::poll_fn;
use std::ops::RangeBounds;
use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwap;
use bytes::Bytes;
use keyfold_index::{Direction, KeyRange, Layers, Map};
use keyfold_log::Position;
use keyfold_table::{Error, Result, Rows, Token, Update};
use tokio::sync::{oneshot, watch};

use super::address::unavailable;
use super::link::{Home, Link};
use super::reply::Reply;
use super::stream::Stream;

/// An ordered copy of a table's matching rows that keeps itself current, across connections and servers.
///
/// Reads take no lock and touch no network. They show whole batches only, and while the connection is lost
/// they show the last one: [`freshness`](Self::freshness) tells. Clones share the copy.
#[derive(Clone)]
pub struct QueryCache {
    shown: Arc<ArcSwap<Contents>>,
    /// Changes together with `shown`. The copy is kept current for as long as a receiver lives.
    freshness: watch::Receiver<Freshness>,
    home: Home,
}

/// Whether a [`QueryCache`] is following its table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Freshness {
    /// Changes are applied as they arrive.
    Current,
    /// It has not followed since this moment, and is working to catch up.
    Stale(Instant),
    /// It never will again: the table was dropped, say.
    Ended(Error),
}

/// A [`QueryCache`] at one position. It never changes, and costs nothing to clone.
#[derive(Clone)]
pub struct CacheSnapshot(Arc<Contents>);

struct Contents {
    rows: Map,
    token: Token,
}

impl QueryCache {
    pub(super) fn fill(stream: Stream, link: &Link) -> Reply<Self> {
        let home = link.home;
        let (mut report, filled) = oneshot::channel();
        let mut copier = Copier { stream, rows: Map::new() };
        link.runtime.spawn(async move {
            let first = tokio::select! {
                first = copier.first() => first,
                () = report.closed() => return,
            };
            let shown = match first {
                Ok(contents) => Arc::new(ArcSwap::from_pointee(contents)),
                Err(error) => return drop(report.send(Err(error))),
            };
            let (teller, freshness) = watch::channel(Freshness::Current);
            let _ = report.send(Ok(Self { shown: Arc::clone(&shown), freshness, home }));
            tokio::select! {
                Err(error) = copier.follow(&shown, &teller) => drop(teller.send_replace(Freshness::Ended(error))),
                () = teller.closed() => {}
            }
        });
        Reply::composed(home, async { filled.await.map_err(|_| shut_down())? })
    }

    /// A copy of the value of `key`. A [`snapshot`](Self::snapshot) lends it instead.
    #[inline]
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<Bytes> {
        self.shown.load().rows.get(key).map(Bytes::copy_from_slice)
    }

    /// The rows as they are now.
    #[inline]
    pub fn snapshot(&self) -> CacheSnapshot {
        CacheSnapshot(self.shown.load_full())
    }

    /// Whether it is following its table.
    pub fn freshness(&self) -> Freshness {
        self.state().1
    }

    /// Whether the rows may be out of date by more than the time that a change takes to arrive.
    pub fn is_stale(&self) -> bool {
        self.freshness() != Freshness::Current
    }

    /// The first snapshot, from now on, that `is_wanted` accepts. It is asked again after each batch, though
    /// batches that come quickly may be skipped.
    pub fn until(
        &self,
        mut is_wanted: impl FnMut(&CacheSnapshot) -> bool + Send + 'static,
    ) -> Reply<CacheSnapshot> {
        self.first(move |snapshot, _| is_wanted(snapshot))
    }

    /// The rows that it is left with when it next stops being current.
    pub fn until_stale(&self) -> Reply<CacheSnapshot> {
        self.first(|_, freshness| *freshness != Freshness::Current)
    }

    fn first(
        &self,
        mut is_wanted: impl FnMut(&CacheSnapshot, &Freshness) -> bool + Send + 'static,
    ) -> Reply<CacheSnapshot> {
        let mut cache = self.clone();
        Reply::composed(self.home, async move {
            loop {
                cache.freshness.mark_unchanged();
                let (snapshot, freshness) = cache.state();
                match freshness {
                    _ if is_wanted(&snapshot, &freshness) => return Ok(snapshot),
                    Freshness::Ended(error) => return Err(error),
                    _ => _ = cache.freshness.changed().await,
                }
            }
        })
    }

    /// The two as they were at one moment.
    fn state(&self) -> (CacheSnapshot, Freshness) {
        let is_abandoned = self.freshness.has_changed().is_err();
        let freshness = self.freshness.borrow();
        match (self.snapshot(), freshness.clone()) {
            (rows, Freshness::Current | Freshness::Stale(_)) if is_abandoned => {
                (rows, Freshness::Ended(shut_down()))
            }
            state => state,
        }
    }

    /// The first snapshot that holds the write which gave `position`. If the filter matches nothing of that
    /// write, this takes until the next heartbeat. Another table's position is an error.
    pub fn reaching(&self, position: &Position) -> Reply<CacheSnapshot> {
        let (position, log_id) = (position.clone(), position.log_id);
        // A cache that is stale may yet be reset to a table that was made again.
        let settled = self.first(move |snapshot, freshness| match snapshot.token().position() {
            at if at.log_id == log_id => at.covers(&position),
            _ => *freshness == Freshness::Current,
        });
        Reply::composed(self.home, async move {
            let snapshot =
                Some(settled.await?).filter(|snapshot| snapshot.token().position().log_id == log_id);
            snapshot.ok_or_else(|| {
                Error::invalid("the position is not from the cache's table, or it has been made again")
            })
        })
    }
}

impl CacheSnapshot {
    /// The value of `key`.
    #[inline]
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<&[u8]> {
        self.0.rows.get(key)
    }

    /// How many rows there are.
    pub fn len(&self) -> usize {
        self.0.rows.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.rows.is_empty()
    }

    /// All rows, in key order.
    pub fn rows(&self) -> Rows {
        self.with_prefix("")
    }

    /// The rows whose keys start with `prefix`, in key order.
    pub fn with_prefix(&self, prefix: impl AsRef<[u8]>) -> Rows {
        self.scan(&KeyRange::prefix(prefix))
    }

    /// The rows whose keys are in `range`, in key order.
    pub fn range<K: AsRef<[u8]>>(&self, range: impl RangeBounds<K>) -> Rows {
        self.scan(&KeyRange::bounds(range))
    }

    fn scan(&self, range: &KeyRange) -> Rows {
        Rows::new(Layers::new([self.0.rows.snapshot()], []).cursor(range, Direction::Forward))
    }

    /// Where it stands in the table's log. A watch with the cache's filter can resume from here.
    pub fn token(&self) -> &Token {
        &self.0.token
    }
}

/// Applies a subscription to rows that nobody sees until a batch is whole.
struct Copier {
    stream: Stream,
    rows: Map,
}

enum Step {
    Whole(Contents),
    /// What is shown is falling behind.
    Interrupted,
}

impl Copier {
    async fn step(&mut self) -> Result<Step> {
        loop {
            match poll_fn(|cx| self.stream.poll_step(cx)).await? {
                Some(Update::Changes(changes)) => {
                    for change in changes.iter() {
                        match change.new {
                            Some(value) => self.rows.put(change.key, value).map_err(Error::invalid)?,
                            None => _ = self.rows.remove(change.key),
                        }
                    }
                    tokio::task::consume_budget().await;
                }
                Some(Update::Ready(token) | Update::Commit(token)) => {
                    return Ok(Step::Whole(Contents { rows: self.rows.snapshot(), token }));
                }
                Some(Update::Reset) => {
                    self.rows = Map::new();
                    return Ok(Step::Interrupted);
                }
                None => return Ok(Step::Interrupted),
            }
        }
    }

    async fn first(&mut self) -> Result<Contents> {
        loop {
            if let Step::Whole(contents) = self.step().await? {
                return Ok(contents);
            }
        }
    }

    async fn follow(&mut self, shown: &ArcSwap<Contents>, teller: &watch::Sender<Freshness>) -> Result<()> {
        loop {
            match self.step().await? {
                Step::Whole(contents) => {
                    // The old rows are freed outside the lock.
                    let mut old = None;
                    teller.send_modify(|freshness| {
                        (old, *freshness) = (Some(shown.swap(contents.into())), Freshness::Current)
                    });
                }
                Step::Interrupted if *teller.borrow() != Freshness::Current => {}
                Step::Interrupted => drop(teller.send_replace(Freshness::Stale(Instant::now()))),
            }
        }
    }
}

fn shut_down() -> Error {
    unavailable("the client's runtime has shut down")
}

impl std::fmt::Debug for QueryCache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("QueryCache").field(&self.snapshot()).field(&self.freshness()).finish()
    }
}

impl std::fmt::Debug for CacheSnapshot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CacheSnapshot").field("len", &self.len()).field("token", self.token()).finish()
    }
}
