//! A table behind a server.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use keyfold_log::{Batch, Position, Write, check_name};
use keyfold_rows::Filter;
use keyfold_store::codec::{Decode, decode_all, pack_keys};
use keyfold_store::{Alteration, Definition, Replacement, Request, TableInfo};
use keyfold_table::{
    Condition, IndexDefinition, IndexStatus, ReplaceOptions, ReplaceSummary, Result, Revision, Row, Rows,
    Scan, Subscription, WatchOptions,
};
use keyfold_view::Query;
use keyfold_wire::varint;

use super::cache::QueryCache;
use super::kept::Kept;
use super::link::Link;
use super::reply::Reply;
use super::stream::{RemoteRows, Stream};
use crate::protocol::{Message, Target, rows};

/// How many parts of a replacement are on their way at once.
const PARTS_IN_FLIGHT: usize = 8;

/// The calls of [`Table`](keyfold_store::Table), each giving a [`Reply`]. Clones share all.
///
/// Writes are applied in the order in which they are made. A read sees the writes that have been answered.
#[derive(Clone)]
pub struct RemoteTable {
    pub(super) link: Arc<Link>,
    name: Arc<str>,
    snapshot: Option<Arc<Kept>>,
}

impl RemoteTable {
    pub(super) fn new(link: &Arc<Link>, name: &str) -> Result<Self> {
        check_name(name)?;
        Ok(Self { link: Arc::clone(link), name: name.into(), snapshot: None })
    }

    pub(super) fn in_snapshot(self, snapshot: Arc<Kept>) -> Self {
        Self { snapshot: Some(snapshot), ..self }
    }

    #[inline]
    pub(super) fn target(&self) -> Target<'_> {
        Target { table: &self.name, snapshot: self.snapshot.as_ref().map(|kept| kept.number) }
    }

    #[inline]
    pub(super) fn value<T: Decode>(&self, request: &Request) -> Reply<T> {
        Reply::to(&self.link, self.target(), request)
    }

    fn compose<T>(&self, future: impl Future<Output = Result<T>> + Send + 'static) -> Reply<T> {
        Reply::composed(self.link.home, future)
    }

    pub(super) fn list<T: Decode + Send + 'static>(&self, request: &Request) -> Reply<Vec<T>> {
        self.compose(Stream::open(&self.link, self.target(), request).collect())
    }

    pub(super) fn rows(&self, request: &Request) -> Reply<RemoteRows> {
        self.compose(RemoteRows::new(Stream::open(&self.link, self.target(), request)))
    }

    pub(super) fn subscribe(&self, request: &Request) -> Reply<Subscription> {
        let stream = Stream::open(&self.link, self.target(), request);
        self.compose(async move { stream.opened::<Vec<String>>().await.map(|_| Subscription::new(stream)) })
    }

    /// Its name in the store.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its size, position, settings and definition.
    pub fn info(&self) -> Reply<TableInfo> {
        let (info, definition) = (self.value(&Request::Info), self.definition());
        self.compose(async move {
            let info = info.await?;
            Ok(TableInfo { definition: definition.await, ..info })
        })
    }

    /// Its declared columns and indexes.
    pub fn definition(&self) -> Reply<Definition> {
        self.value(&Request::Definition)
    }

    /// Changes its `ttl`, history or declared columns.
    pub fn alter(&self, alteration: Alteration) -> Reply<()> {
        self.value(&Request::Alter(alteration))
    }

    /// Gives it an index on `fields`. The reply comes once that is built and saved.
    pub fn create_index(&self, name: &str, fields: impl IntoIterator<Item = impl Into<String>>) -> Reply<()> {
        match IndexDefinition::new(name, fields) {
            Ok(index) => self.value(&Request::CreateIndex(index)),
            Err(error) => self.compose(async { Err(error) }),
        }
    }

    /// Deletes an index.
    pub fn drop_index(&self, name: &str) -> Reply<()> {
        self.value(&Request::DropIndex(name.into()))
    }

    /// Its indexes, and how far the server has built each.
    pub fn indexes(&self) -> Reply<Vec<IndexStatus>> {
        self.value(&Request::Indexes)
    }

    /// The value of `key`.
    #[inline]
    pub fn get(&self, key: impl AsRef<[u8]>) -> Reply<Option<Bytes>> {
        Reply::decoded(&self.link, self.target(), &Request::Get(key.as_ref()), |body| {
            Ok(decode_all::<Option<Row>>(body)?.map(|row| row.value))
        })
    }

    /// The value of `key`, with the version and time of its last write.
    pub fn get_row(&self, key: impl AsRef<[u8]>) -> Reply<Option<Row>> {
        self.value(&Request::Get(key.as_ref()))
    }

    /// The rows of `keys`, in their order and all at one position.
    pub fn get_many(&self, keys: &[impl AsRef<[u8]>]) -> Reply<Vec<Option<Row>>> {
        self.list(&Request::GetMany(&pack_keys(keys)))
    }

    /// The rows that a [`Scan`] or a plain filter selects, in its order and all at one position.
    pub fn scan(&self, scan: impl Into<Scan>) -> Reply<RemoteRows> {
        self.rows(&Request::Scan(scan.into()))
    }

    /// How many rows [`scan`](Self::scan) would give.
    pub fn count(&self, scan: impl Into<Scan>) -> Reply<u64> {
        self.value(&Request::Count(scan.into()))
    }

    /// How [`scan`](Self::scan) would read the table now, and through which index. It is for people, one step a line.
    pub fn explain(&self, scan: impl Into<Scan>) -> Reply<Vec<String>> {
        self.value(&Request::Explain(scan.into(), false))
    }

    /// The same for [`count`](Self::count).
    pub fn explain_count(&self, scan: impl Into<Scan>) -> Reply<Vec<String>> {
        self.value(&Request::Explain(scan.into(), true))
    }

    /// The same for [`group`](Self::group).
    pub fn explain_group(&self, query: &Query) -> Reply<Vec<String>> {
        self.value(&Request::ExplainGroup(query.clone()))
    }

    /// The writes of `key` that the log still has, oldest first.
    pub fn history(&self, key: impl AsRef<[u8]>) -> Reply<Vec<Revision>> {
        self.list(&Request::History(key.as_ref()))
    }

    /// Sets `key`.
    pub fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Reply<Position> {
        self.write_one(key.as_ref(), Some(value.as_ref()))
    }

    /// Deletes `key`, whether or not it is there.
    pub fn delete(&self, key: impl AsRef<[u8]>) -> Reply<Position> {
        self.write_one(key.as_ref(), None)
    }

    fn write_one(&self, key: &[u8], value: Option<&[u8]>) -> Reply<Position> {
        let mut batch = Batch::with_capacity(key.len() + value.map_or(0, <[u8]>::len) + 2 * varint::MAX_LEN);
        self.write(batch.push(Write { key, value, ..Write::default() }))
    }

    /// Writes `batch`. If the connection breaks before the answer, the error is of kind `UnknownOutcome`, and
    /// the write is not sent again.
    pub fn write(&self, batch: &Batch) -> Reply<Position> {
        self.write_if(batch, &[])
    }

    /// Writes `batch` if all `conditions` hold.
    pub fn write_if(&self, batch: &Batch, conditions: &[Condition]) -> Reply<Position> {
        self.value(&Request::Write(Cow::Borrowed(conditions), Cow::Borrowed(batch)))
    }

    /// Makes the table equal to `sorted_rows`, which are sent only while the reply is awaited.
    pub fn replace(&self, mut sorted_rows: Rows, options: ReplaceOptions) -> Reply<ReplaceSummary> {
        let table = self.clone();
        self.compose(async move {
            let staging = Staging { link: &table.link, upload: fastrand::u64(..) };
            let len = staging.send(&mut sorted_rows).await?;
            table
                .value(&Request::Replace(Replacement::Uploaded { upload: staging.upload, len }, options))
                .await
        })
        .changing_rows()
    }

    /// The rows that [`WatchOptions`] or a plain filter select, then `Ready`, then every change to them.
    ///
    /// It outlives its connection: on the next one it gives the net changes and `Ready`, or else a `Reset`.
    pub fn watch(&self, options: impl Into<WatchOptions>) -> Reply<Subscription> {
        self.subscribe(&Request::Watch(options.into()))
    }

    /// A local copy of the rows that match `filter`, kept current. The reply comes once it is filled.
    pub fn cache(&self, filter: Filter) -> Reply<QueryCache> {
        QueryCache::fill(Stream::open(&self.link, self.target(), &Request::Watch(filter.into())), &self.link)
    }

    /// Runs a GROUP BY once. A row's key is the JSON array of its group values.
    pub fn group(&self, query: &Query) -> Reply<RemoteRows> {
        self.rows(&Request::Group(query.clone()))
    }

    /// The groups of `query`, then `Ready`, then every change to them. A new connection starts with a `Reset`.
    pub fn watch_groups(&self, query: &Query) -> Reply<Subscription> {
        self.subscribe(&Request::WatchGroups(query.clone()))
    }

    /// Answers once reads see all that anyone had committed before this call.
    pub fn catch_up(&self) -> Reply<()> {
        self.value(&Request::CatchUp)
    }

    /// Answers once reads see `position`, or fails after `timeout`.
    pub fn wait_for(&self, position: &Position, timeout: Duration) -> Reply<()> {
        self.value(&Request::WaitFor(position.clone(), timeout))
    }

    /// Deletes the rows that have outlived the table's `ttl`, and says how many.
    pub fn expire(&self) -> Reply<u64> {
        self.value(&Request::Expire)
    }

    /// Compacts the log and the checkpoint now.
    pub fn compact(&self) -> Reply<()> {
        self.value(&Request::Compact)
    }

    /// Has the server read all that is stored, and report any damage.
    pub fn verify(&self) -> Reply<()> {
        self.value(&Request::Verify)
    }
}

impl std::fmt::Debug for RemoteTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("RemoteTable").field(&self.name).finish()
    }
}

/// An upload, which the server discards when this is dropped.
struct Staging<'a> {
    link: &'a Arc<Link>,
    upload: u64,
}

impl Staging<'_> {
    async fn send(&self, sorted_rows: &mut Rows) -> Result<u64> {
        let (mut in_flight, mut part) = (VecDeque::<Reply<()>>::new(), Vec::new());
        let (mut offset, mut has_more) = (0, true);
        while has_more {
            part.clear();
            has_more = rows::pack(sorted_rows, &mut part)?;
            in_flight.push_back(Reply::to_message(
                self.link,
                &Message::Stage { upload: self.upload, offset, rows: &part },
            ));
            offset += part.len() as u64;
            while in_flight.len() > if has_more { PARTS_IN_FLIGHT } else { 0 } {
                in_flight.pop_front().expect("it is not empty").await?;
            }
        }
        Ok(offset)
    }
}

impl Drop for Staging<'_> {
    fn drop(&mut self) {
        drop(Reply::<()>::to_message(self.link, &Message::Unstage { upload: self.upload }));
    }
}
