//! The handle on a table.

use std::any::Any;
use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use keyfold_log::{Batch, Position};
use keyfold_table::{
    Condition, Error, ErrorKind, IndexDefinition, IndexStatus, LiveTable, ReplaceOptions, ReplaceSummary,
    Result, Revision, Row, Rows, Scan, Snapshot, Subscription, WatchOptions,
};
use keyfold_view::{Groups, Query};

use crate::codec::pack_keys;
use crate::{Alteration, Definition, LocalTable, Replacement, Request, Response, TableBackend, TableInfo};

/// An ordered table of byte keys and values that follows its log. Clones share all.
///
/// A write returns once it is durable, and reads through the same store see it from then on.
#[derive(Clone)]
pub struct Table {
    name: Arc<str>,
    backend: Arc<dyn TableBackend>,
}

impl Table {
    pub(crate) fn new(name: &str, backend: Arc<dyn TableBackend>) -> Self {
        Self { name: name.into(), backend }
    }

    #[inline]
    pub(crate) fn call<T: TryFrom<Response, Error = Error>>(&self, request: Request<'_>) -> Result<T> {
        self.backend.call(request)?.try_into()
    }

    /// Its name in the store.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its size, position, settings and definition. This counts the rows.
    pub fn info(&self) -> Result<TableInfo> {
        let info = self.call(Request::Info)?;
        Ok(TableInfo { definition: self.definition(), ..info })
    }

    /// Its declared columns and indexes, as the store's catalogue has them. It fails if that cannot be read.
    pub fn definition(&self) -> Result<Definition> {
        self.call(Request::Definition)
    }

    /// Changes its `ttl`, history or declared columns, for every process.
    pub fn alter(&self, alteration: Alteration) -> Result<()> {
        self.call(Request::Alter(alteration))
    }

    /// Gives it an index on `fields`, for every process, and returns once that is built and saved. Writes go on
    /// meanwhile. It fails with [`ErrorKind::AlreadyExists`] if the table has an index called `name`.
    ///
    /// A field that looks misspelt is refused, as in a filter, unless it is in JSON's quotes.
    pub fn create_index(
        &self,
        name: &str,
        fields: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<()> {
        self.call(Request::CreateIndex(IndexDefinition::new(name, fields)?))
    }

    /// Deletes an index, or fails with [`ErrorKind::NotFound`].
    pub fn drop_index(&self, name: &str) -> Result<()> {
        self.call(Request::DropIndex(name.into()))
    }

    /// Its indexes, and how far each has been built.
    pub fn indexes(&self) -> Result<Vec<IndexStatus>> {
        self.call(Request::Indexes)
    }

    /// The value of `key`.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Bytes>> {
        Ok(self.get_row(key)?.map(|row| row.value))
    }

    /// The value of `key`, with the version and time of its last write.
    pub fn get_row(&self, key: impl AsRef<[u8]>) -> Result<Option<Row>> {
        self.call(Request::Get(key.as_ref()))
    }

    /// The rows of `keys`, in their order and all at one position.
    pub fn get_many(&self, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Option<Row>>> {
        self.call(Request::GetMany(&pack_keys(keys)))
    }

    /// The rows that a [`Scan`] or a plain filter selects, in its order and all at one position.
    pub fn scan(&self, scan: impl Into<Scan>) -> Result<Rows> {
        self.call(Request::Scan(scan.into()))
    }

    /// How many rows [`scan`](Self::scan) would give.
    pub fn count(&self, scan: impl Into<Scan>) -> Result<u64> {
        self.call(Request::Count(scan.into()))
    }

    /// How [`scan`](Self::scan) would read the table now, and through which index. It is for people, one step a line.
    pub fn explain(&self, scan: impl Into<Scan>) -> Result<Vec<String>> {
        self.call(Request::Explain(scan.into(), false))
    }

    /// The same for [`count`](Self::count).
    pub fn explain_count(&self, scan: impl Into<Scan>) -> Result<Vec<String>> {
        self.call(Request::Explain(scan.into(), true))
    }

    /// The same for [`group`](Self::group).
    pub fn explain_group(&self, query: &Query) -> Result<Vec<String>> {
        self.call(Request::ExplainGroup(query.clone()))
    }

    /// The writes of `key` that the log still has, oldest first. This reads the whole log.
    pub fn history(&self, key: impl AsRef<[u8]>) -> Result<Vec<Revision>> {
        self.call(Request::History(key.as_ref()))
    }

    /// The table as it is now, to read at leisure with no lock and no copies. A server does not offer this.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let fixed = (&*self.backend as &dyn Any).downcast_ref::<Snapshot>().cloned();
        fixed.map_or_else(|| self.local()?.read(|snapshot| Ok(snapshot.clone())), Ok)
    }

    /// The fold behind this table, which tells its lag and staleness. A server does not offer this.
    pub fn live(&self) -> Result<LiveTable> {
        self.local()?.live()
    }

    fn local(&self) -> Result<&LocalTable> {
        let refusal = "this table has no fold here, since it is behind a server or in a snapshot: scan it, take a \
                       Store::snapshot, or keep a QueryCache of it";
        let local = (&*self.backend as &dyn Any).downcast_ref::<LocalTable>();
        local.ok_or_else(|| Error::new(ErrorKind::Unsupported, refusal))
    }

    /// Sets `key`.
    pub fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<Position> {
        self.write(Batch::new().put(key, value))
    }

    /// Deletes `key`, whether or not it is there.
    pub fn delete(&self, key: impl AsRef<[u8]>) -> Result<Position> {
        self.write(Batch::new().delete(key))
    }

    /// Writes `batch`. In a directory it is atomic: nobody ever sees a part of it.
    pub fn write(&self, batch: &Batch) -> Result<Position> {
        self.write_if(batch, &[])
    }

    /// Writes `batch` if all `conditions` hold, or else fails with [`ErrorKind::ConditionFailed`].
    /// On Kafka, conditions need a fenced writer.
    pub fn write_if(&self, batch: &Batch, conditions: &[Condition]) -> Result<Position> {
        batch.check_limits()?;
        self.call(Request::Write(Cow::Borrowed(conditions), Cow::Borrowed(batch)))
    }

    /// Reads `key`, and writes what `change` makes of its value, or deletes it for `None`. If someone else
    /// writes the key in between, it tries again, so no edit is lost. It returns what it wrote.
    pub fn update<V: AsRef<[u8]>>(
        &self,
        key: impl AsRef<[u8]>,
        mut change: impl FnMut(Option<&[u8]>) -> Option<V>,
    ) -> Result<Option<V>> {
        self.try_update(key, |old| Ok::<_, Error>(change(old)))
    }

    /// Like [`update`](Self::update), but an error from `change` ends it with nothing written.
    pub fn try_update<V: AsRef<[u8]>, E: From<Error>>(
        &self,
        key: impl AsRef<[u8]>,
        mut change: impl FnMut(Option<&[u8]>) -> Result<Option<V>, E>,
    ) -> Result<Option<V>, E> {
        let key = key.as_ref();
        loop {
            let (old, has_table) = match self.get_row(key) {
                Err(error) if error.kind() == ErrorKind::NotFound => (None, false),
                found => (found?, true),
            };
            let new = change(old.as_ref().map(|row| &row.value[..]))?;
            let mut batch = Batch::new();
            match &new {
                Some(value) => batch.put(key, value),
                None if has_table => batch.delete(key),
                // Nothing changes, so no table is made.
                None => return Ok(None),
            };
            let unchanged = Condition { key: key.to_vec(), version: old.map(|row| row.version) };
            // A failed condition leaves the table caught up, so the next read is fresh.
            match self.write_if(&batch, &[unchanged]) {
                Ok(_) => return Ok(new),
                Err(error) if error.kind() == ErrorKind::ConditionFailed => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Makes the table equal to `sorted_rows`, whose keys must rise, by writing only the difference.
    /// In a directory that is one atomic batch, however large.
    pub fn replace(&self, sorted_rows: Rows, options: ReplaceOptions) -> Result<ReplaceSummary> {
        self.call(Request::Replace(Replacement::Rows(sorted_rows), options))
    }

    /// The rows that [`WatchOptions`] or a plain filter select, then `Ready`, then every change to them.
    pub fn watch(&self, options: impl Into<WatchOptions>) -> Result<Subscription> {
        self.call(Request::Watch(options.into()))
    }

    /// Runs a GROUP BY once.
    pub fn group(&self, query: &Query) -> Result<Groups> {
        self.call(Request::Group(query.clone()))
    }

    /// The groups of `query`, then `Ready`, then every change to them.
    pub fn watch_groups(&self, query: &Query) -> Result<Subscription> {
        self.call(Request::WatchGroups(query.clone()))
    }

    /// Returns once reads see all that anyone had committed before this call.
    pub fn catch_up(&self) -> Result<()> {
        self.call(Request::CatchUp)
    }

    /// Returns once reads see `position`, or fails with [`ErrorKind::TimedOut`].
    pub fn wait_for(&self, position: &Position, timeout: Duration) -> Result<()> {
        self.call(Request::WaitFor(position.clone(), timeout))
    }

    /// Frees the space of the rows that have outlived the table's `ttl`, and says how many there were. Reads pass
    /// over those rows with or without this.
    pub fn expire(&self) -> Result<u64> {
        self.call(Request::Expire)
    }

    /// Compacts the log and the checkpoint now. Both also happen unasked.
    pub fn compact(&self) -> Result<()> {
        self.call(Request::Compact)
    }

    /// Reads all that is stored, and fails with the file and offset of any damage.
    pub fn verify(&self) -> Result<()> {
        self.call(Request::Verify)
    }
}

impl std::fmt::Debug for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Table").field(&self.name).finish()
    }
}
