//! GET, PUT and DELETE of one row. A write waits for its table's group commit, and holds no thread meanwhile.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use hyper::header::{CONTENT_RANGE, ETAG};
use keyfold_log::{Batch, MAX_VALUE_LEN, Position, Write, partition_of};
use keyfold_runtime::CancelToken;
use keyfold_store::codec::Encode;
use keyfold_store::{Request, RequestKind, Writes, json};
use keyfold_table::{Condition, Error, ErrorKind, Reads, Result, Snapshot};
use tokio::time::{Instant, timeout};

use super::body::{JSON, Response, empty, whole, with_header};
use super::failure::Failure;
use super::preconditions::{Preconditions, entity_tag};
use super::visitor::{Call, Visitor};
use crate::protocol::PART_LEN;
use crate::server::attached::Attached;
use crate::server::health::Side;
use crate::server::part::Part;
use crate::server::pending_writes::WritePermit;
use crate::server::submit::{Report, Submitter};

/// A write whose conditions hold gives up if other writers keep getting to its row first for this long.
const LONGEST_CONTEST: Duration = Duration::from_secs(10);
/// A write that is durable waits no longer than this to learn its ETag.
const LONGEST_READ_BACK: Duration = Duration::from_secs(2);

impl Visitor {
    pub(super) async fn get_row(
        &self,
        table: &str,
        key: Vec<u8>,
        call: Call<'_>,
    ) -> Result<Response, Failure> {
        let Call { head, mut params, .. } = call;
        let (with_meta, conditions) = (params.flag("meta")?, Preconditions::of(&head.headers)?);
        params.finish()?;
        let (at, budget) = (self.attach(table, RequestKind::Get)?, self.server.budget().clone());
        // It gives nothing for a value that is longer than `longest`.
        let show = move |rows: &Snapshot, longest: usize| {
            let missing = || format!("there is no key {:?}", String::from_utf8_lossy(&key));
            let row = rows.get(&key)?.ok_or_else(|| Error::new(ErrorKind::NotFound, missing()))?;
            if row.value.len() > longest {
                return Ok(None);
            }
            let mut line = Part::patient(&budget);
            let out = line.room_for(row.value.len())?;
            if with_meta {
                json::row_with_meta(out, &key, row.lend().map(Some))
            } else {
                json::row(out, &key, &row.value)
            }
            out.push(b'\n');
            Ok::<_, Error>(Some((line.finish(), entity_tag(rows, row.version))))
        };
        at.prepare_to_read().await?;
        self.backlog.wait_for_room().await;
        let shown = match at.latest().map(|rows| show(&rows, PART_LEN)) {
            Some(Ok(Some(shown))) => Some(shown),
            Some(Err(error)) if error.kind() == ErrorKind::NotFound => return Err(error.into()),
            _ => at.run(RequestKind::Get, move |table| table.read(|rows| show(rows, usize::MAX))).await?,
        };
        let (line, tag) = shown.unwrap_or_default();
        let is_unmodified = conditions.is_unmodified(&tag)?;
        Ok(with_header(
            if is_unmodified { empty(StatusCode::NOT_MODIFIED) } else { whole(JSON, self.backlog.add(line)) },
            ETAG,
            tag,
        ))
    }

    pub(super) async fn put_row(
        &self,
        table: &str,
        key: Vec<u8>,
        call: Call<'_>,
    ) -> Result<Response, Failure> {
        let (at, conditions) = self.prepare_write(table, &key, &call)?;
        if call.head.headers.contains_key(CONTENT_RANGE) {
            return Err(
                Error::invalid("a PUT stores a whole value: send all of it, with no Content-Range").into()
            );
        }
        // Room among the commits is taken only now, since a slow client would keep it from the other writers.
        let (value, room) = call.upload.read(MAX_VALUE_LEN).await?;
        let (permit, mut batch) = (at.room_to_write(weight(&key, value.len())).await?, Batch::new());
        batch.put(&key, value);
        drop(room);
        let mut write = RowWrite::new(&at, &key, batch, permit);
        let Stored { end, is_new } = write.store(&conditions).await?;
        let response = empty(if is_new { StatusCode::CREATED } else { StatusCode::NO_CONTENT });
        Ok(match timeout(LONGEST_READ_BACK, write.read_back(end)).await {
            Ok(Some(tag)) => with_header(response, ETAG, tag),
            _ => response,
        })
    }

    pub(super) async fn delete_row(
        &self,
        table: &str,
        key: Vec<u8>,
        call: Call<'_>,
    ) -> Result<Response, Failure> {
        let (at, conditions) = self.prepare_write(table, &key, &call)?;
        // A write makes its table, which a misspelt name here must not.
        if at.table.local.opened().is_none() {
            at.prepare_to_read().await?;
        }
        let (permit, mut batch) = (at.room_to_write(weight(&key, 0)).await?, Batch::new());
        batch.delete(&key);
        RowWrite::new(&at, &key, batch, permit).store(&conditions).await?;
        Ok(empty(StatusCode::NO_CONTENT))
    }

    fn prepare_write<'a>(
        &self,
        table: &str,
        key: &[u8],
        call: &Call<'a>,
    ) -> Result<(Arc<Attached>, Preconditions<'a>)> {
        let at = self.attach_with(call.access, table, RequestKind::Write)?;
        call.params.finish()?;
        Write { key, ..Write::default() }.check_limits().map_err(Error::invalid)?;
        Ok((at, Preconditions::of(&call.head.headers)?))
    }
}

/// What a write counts for. It keeps one copy more than a write of keyfold's protocol, to retry and to read back.
fn weight(key: &[u8], value_len: usize) -> usize {
    let len = key.len() + value_len;
    len + WritePermit::len_for(len + (1 << 10))
}

struct Stored {
    /// The end of the group commit that it was in.
    end: Position,
    /// Whether the row is known to be new.
    is_new: bool,
}

struct RowWrite<'a> {
    at: &'a Arc<Attached>,
    key: &'a [u8],
    part: keyfold_table::Part,
    /// The commit shares it, since that may outlast a client that leaves.
    permit: Arc<WritePermit>,
}

impl<'a> RowWrite<'a> {
    fn new(at: &'a Arc<Attached>, key: &'a [u8], batch: Batch, permit: WritePermit) -> Self {
        Self { at, key, part: keyfold_table::Part { reads: Reads::default(), batch }, permit: permit.into() }
    }

    /// The conditions are judged on the latest row. The commit then holds only if that row and its table are still
    /// the same, and otherwise they are judged again.
    async fn store(&mut self, conditions: &Preconditions<'_>) -> Result<Stored, Failure> {
        if conditions.is_empty() {
            return Ok(Stored { end: self.append().await?, is_new: false });
        }
        let start = Instant::now();
        loop {
            let (reads, tag) = self.look().await?;
            conditions.check_write(tag.as_deref())?;
            self.part.reads = reads;
            match self.commit().await {
                Ok(end) => return Ok(Stored { end, is_new: tag.is_none() }),
                Err(error)
                    if error.kind() == ErrorKind::ConditionFailed && start.elapsed() < LONGEST_CONTEST => {}
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    return Err(error
                        .followed_by(". A write with If-Match or If-None-Match is a transaction")
                        .into());
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// What holds for as long as the row stays as it is now, and its tag if it exists.
    async fn look(&self) -> Result<(Reads, Option<String>)> {
        let reads = |key: &[u8], position, version| Reads {
            position,
            rows: vec![Condition { key: key.into(), version }],
            scans: Vec::new(),
        };
        let key = self.key.to_vec();
        let look = move |rows: &Snapshot| {
            let version = rows.get(&key)?.map(|row| row.version);
            let tag = version.map(|version| entity_tag(rows, version));
            Ok((reads(&key, Some(rows.position().clone()), version), tag))
        };
        // Its client may have had the tag from another server.
        let found = async {
            self.at.table.catch_up().await?;
            self.at.table.run(RequestKind::Get.cost(), move |table| table.read(&look)).await
        };
        match found.await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok((reads(self.key, None, None), None)),
            found => found,
        }
    }

    async fn append(&self) -> Result<Position> {
        let submit = |caller, report: Report<Position>| {
            let (mut arguments, mut writes) = (Vec::new(), Writes::default());
            Request::Write(Cow::Borrowed(&[]), Cow::Borrowed(&self.part.batch)).encode(&mut arguments);
            writes.push(&arguments);
            let caller = self.at.table.health.token(Side::Writes, caller);
            Arc::clone(&self.at.table.local).submit(writes, caller, |outcomes| {
                report(outcomes.into_iter().try_fold(Position::default(), |_, (_, outcome)| outcome));
            });
        };
        self.submitter().outcome_of(submit).await
    }

    /// Only a transaction can be conditional on which table has the name.
    async fn commit(&mut self) -> Result<Position> {
        let (table, mut arguments) = (&self.at.table, Vec::new());
        let parts = BTreeMap::from([(table.name.to_string(), std::mem::take(&mut self.part))]);
        parts.put(&mut arguments);
        self.part = parts.into_values().next().unwrap_or_default();
        Ok(self.submitter().commit_for_ends(arguments).await?.into_values().next().unwrap_or_default())
    }

    fn submitter(&self) -> Submitter<'a, Arc<WritePermit>> {
        let Attached { server, table, .. } = &**self.at;
        Submitter { server, table, caller: CancelToken::new(), held: Arc::clone(&self.permit) }
    }

    /// The row's tag, unless it has been written since the commit that has this `end`.
    async fn read_back(self, end: Position) -> Option<String> {
        let Self { at, part, permit, .. } = self;
        at.prepare_to_read().await.ok()?;
        let (rows, live) =
            (at.latest().filter(|rows| rows.position().covers(&end))?, at.table.local.opened()?);
        let is_large = part.batch.as_bytes().len() > PART_LEN;
        let find = move || {
            let (_permit, Write { key, value, .. }) = (permit, part.batch.iter().next()?);
            // On disk, where there is one partition, asking for the settings would read a file.
            let partitions = if end.offsets.len() > 1 { live.log().settings().partitions } else { None };
            let end = end.offset(partition_of(key, partitions.unwrap_or(1)));
            // A group commit does not tell each write its version, so only the bytes tell its writes of one row apart.
            let row = rows.get(key).ok()?.filter(|row| row.version < end && Some(&*row.value) == value)?;
            Some(entity_tag(&rows, row.version))
        };
        if is_large { at.table.run(RequestKind::Get.cost(), |_| Ok(find())).await.ok()? } else { find() }
    }
}
