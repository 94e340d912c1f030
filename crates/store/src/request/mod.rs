//! Everything that can be asked of a store, and what it answers.
//!
//! Local, remote, blocking and async calls all send a [`Request`]. Its line in the table below is all that a server
//! needs to guard it, order it, find it a thread and answer it.

#[macro_use]
mod declare;
mod traits;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use keyfold_coord::RoleInfo;
use keyfold_log::{Batch, Position, Settings};
use keyfold_table::{
    Condition, IndexDefinition, IndexStatus, Reads, ReplaceOptions, ReplaceSummary, Result, Revision, Row,
    Rows, Scan, Subscription, Token, WatchOptions,
};
use keyfold_view::{Groups, Query};
use keyfold_wire::{DecodeError, Reader};
pub use traits::{Cost, Effect, Permission, Subject};

use crate::codec::{Argument, Decode, Encode, decode_all};
use crate::definition::{Alteration, Definition};
use crate::info::TableInfo;
use crate::schema::Schema;
use crate::sql::{DescribedWatch, LiveStatement, QueryRows, Statement};
use crate::{Commit, Positions};

// Each line has the request's number in the protocol, its arguments in the order of their bytes, its response, and
// then its subject, the permission that it needs, its effect and its cost.
requests! {
    /// The names of the tables, in order.
    0x06 Tables -> Names: Store, Read, Read, Brief;
    /// Each role's leader and roster.
    0x07 Roles -> Roles: Store, Read, Read, Brief;
    /// The row of a key.
    0x10 Get(key: &'a [u8]) -> Row: Table, Read, Read, Brief;
    /// The rows of several keys, each of which has its length before it.
    0x11 GetMany(keys: &'a [u8]) -> Found: Table, Read, Read, Partial;
    /// Writes a batch if the conditions hold.
    0x12 Write(conditions: Cow<'a, [Condition]>, batch: Cow<'a, Batch>) -> Position: Table, Write, Write, Brief;
    /// The rows that a scan selects.
    0x13 Scan(scan: Scan) -> Rows: Table, Read, Read, Partial;
    /// How many rows a scan selects.
    0x14 Count(scan: Scan) -> Count: Table, Read, Read, Whole;
    /// The matching rows, and then every change.
    0x15 Watch(options: WatchOptions) -> Subscription: Table, Read, Read, Partial;
    /// Runs a GROUP BY once.
    0x16 Group(query: Query) -> Groups: Table, Read, Read, Whole;
    /// The groups, and then every change.
    0x17 WatchGroups(query: Query) -> Subscription: Table, Read, Read, Whole;
    /// The writes of a key that the log still has.
    0x18 History(key: &'a [u8]) -> Revisions: Table, Read, Read, Whole;
    /// The table's size, position and settings.
    0x19 Info -> Info: Table, Read, Read, Whole;
    /// Answers once reads see all that was committed before.
    0x1a CatchUp -> Done: Table, Read, Read, Brief;
    /// Answers once reads see a position, or fails after a time.
    0x1b WaitFor(position: Position, timeout: Duration) -> Done: Table, Read, Read, Brief;
    /// Makes the table.
    0x1c Create(settings: Settings) -> Done: Table, Write, Define, Brief;
    /// Deletes the table.
    0x1d Drop -> Done: Table, Write, Define, Brief;
    /// Makes the table equal to a set of rows.
    0x1e Replace(rows: Replacement, options: ReplaceOptions) -> Replaced: Table, Write, Replace, Whole;
    /// Frees the space of expired rows.
    0x1f Expire -> Count: Table, Write, Write, Whole;
    /// Compacts the log and the checkpoint.
    0x20 Compact -> Done: Table, Write, Upkeep, Whole;
    /// Reads all that is stored, and reports any damage.
    0x21 Verify -> Done: Table, Read, Upkeep, Whole;
    /// The table's declared columns and indexes.
    0x22 Definition -> Definition: Table, Read, Read, Brief;
    /// Defines an index, and answers once it is built and saved.
    0x23 CreateIndex(index: IndexDefinition) -> Done: Table, Write, Write, Whole;
    /// Deletes an index.
    0x24 DropIndex(name: String) -> Done: Table, Write, Write, Whole;
    /// The table's indexes, and how far each has been built.
    0x25 Indexes -> Indexes: Table, Read, Read, Brief;
    /// Changes the table's ttl, history or declared columns.
    0x26 Alter(alteration: Alteration) -> Done: Table, Write, Define, Whole;
    /// Makes the table, with declared columns.
    0x27 CreateDeclared(settings: Settings, schema: Schema) -> Done: Table, Write, Define, Brief;
    /// A snapshot of the tables at one state, if what was read of them still holds. A server keeps it under the number.
    0x28 Snapshot(tables: BTreeMap<String, Reads>, number: u64) -> Positions: Tables, Read, Read, Partial;
    /// Writes to several tables atomically, if the conditions hold.
    0x29 Commit(commit: Cow<'a, Commit>) -> Positions: Tables, Write, Commit, Brief;
    /// The lines of the plan by which a scan, or a count, would be read.
    0x40 Explain(scan: Scan, counts: bool) -> Names: Table, Read, Read, Brief;
    /// The lines of the plan by which a GROUP BY would be run.
    0x41 ExplainGroup(query: Query) -> Names: Table, Read, Read, Brief;
    /// A scan as the table would run it, with the casts of its declared columns.
    0x42 Bind(scan: Scan) -> Scan: Table, Read, Read, Brief;
    /// Runs a SQL statement. A server keeps the transaction that it leaves open under the number. The permission and
    /// the effect are those of a query, and any other statement is guarded once it has been parsed.
    0x43 Sql(number: u64, statement: Statement) -> Result: Store, Read, Read, Whole;
    /// The rows of a SQL query, and then every change.
    0x44 WatchSql(statement: LiveStatement) -> Watch: Store, Read, Read, Whole;
}

responses! {
    values {
        Done(()),
        Names(Vec<String>),
        Roles(Vec<RoleInfo>),
        Row(Option<Row>),
        Position(Position),
        Count(u64),
        Info(TableInfo),
        Definition(Definition),
        Indexes(Vec<IndexStatus>),
        Replaced(ReplaceSummary),
        Positions(Positions),
        Scan(Scan),
    }
    streams {
        Found(Vec<Option<Row>>),
        Revisions(Vec<Revision>),
        Rows(Rows),
        Groups(Groups),
        Subscription(Subscription),
        Result(QueryRows),
        Watch(DescribedWatch),
    }
}

impl Request<'_> {
    /// What it does. That of a statement depends on its text, and not only on its kind.
    pub fn effect(&self) -> Effect {
        match self {
            Self::Sql(_, statement) if statement.may_store() => Effect::Commit,
            _ => self.kind().effect(),
        }
    }

    /// The request that carries on this subscription after a break, and whether it does so from `token`. If not, the
    /// subscriber must forget its rows. `None` if this is no subscription.
    ///
    /// Its fields were checked against the rows when it began, and are not checked again.
    pub fn resumed(&self, token: Option<Token>) -> Option<(Request<'static>, bool)> {
        match self {
            Self::Watch(options) => {
                let (filter, resumes) = (options.filter.clone().unchecked(), token.is_some());
                let options = WatchOptions { filter, resume: token, changes_only: false, ..options.clone() };
                Some((Request::Watch(options), resumes))
            }
            Self::WatchGroups(query) => Some((Request::WatchGroups(query.clone().unchecked()), false)),
            Self::WatchSql(statement) => Some((Request::WatchSql(statement.clone()), false)),
            _ => None,
        }
    }
}

/// The rows of a [`Request::Replace`], in rising key order.
#[derive(Debug)]
pub enum Replacement {
    /// They are at hand. A client uploads them before it sends the request.
    Rows(Rows),
    /// They have been uploaded to a server.
    Uploaded {
        /// The number that the client gave the upload.
        upload: u64,
        /// Its bytes.
        len: u64,
    },
}

impl Encode for Replacement {
    fn put(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Uploaded { upload, len } => (upload, len).put(out),
            // No upload is this long, so a server refuses it.
            Self::Rows(_) => (0_u64, u64::MAX).put(out),
        }
    }
}

impl Decode for Replacement {
    fn take(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self::Uploaded { upload: reader.varint()?, len: reader.varint()? })
    }
}
