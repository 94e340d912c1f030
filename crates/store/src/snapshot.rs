//! Several tables at one state, and the reads that a snapshot answers.

use std::collections::BTreeMap;
use std::sync::Arc;

use keyfold_log::Position;
use keyfold_table::{Error, ErrorKind, Result, Row, Snapshot};
use keyfold_view::{checked_scan, lint_scan};
use keyfold_wire::Reader;

use crate::{Bounds, Request, RequestKind, Response, SnapshotTables, Table, TableBackend};

/// Several tables as they all were at one instant. It holds all of a transaction or none of it, and takes no lock.
///
/// While it is held, the rows that have since been overwritten are too. Through a server it ends with its connection,
/// or when the server runs short of memory.
#[derive(Clone, Debug)]
pub struct StoreSnapshot {
    /// `None` for a table that did not exist.
    tables: Arc<BTreeMap<String, Option<(Position, Table)>>>,
}

impl StoreSnapshot {
    pub(crate) fn new(names: Vec<String>, mut found: SnapshotTables) -> Self {
        let entry = |name: String| {
            let found = found.remove(&name).map(|(position, backend)| (position, Table::new(&name, backend)));
            (name, found)
        };
        Self { tables: Arc::new(names.into_iter().map(entry).collect()) }
    }

    /// One of its tables, to get from, scan, count and group. Other calls on it are refused.
    pub fn table(&self, name: &str) -> Result<Table> {
        match self.tables.get(name) {
            Some(Some((_, table))) => Ok(table.clone()),
            found => Err(not_in_snapshot(name, found.is_some())),
        }
    }

    /// Where the table called `name` stands in its log, if the snapshot has such a table.
    pub fn position(&self, name: &str) -> Option<&Position> {
        self.tables.get(name)?.as_ref().map(|(position, _)| position)
    }
}

/// The error for a table that a snapshot lacks, which says whether its name was given when the snapshot was taken.
pub fn not_in_snapshot(name: &str, was_named: bool) -> Error {
    match was_named {
        true => Error::new(
            ErrorKind::NotFound,
            format!("there was no table {name:?} when the snapshot was taken"),
        ),
        false => {
            Error::invalid(format!("the table {name:?} is not in this snapshot: name it when you take one"))
        }
    }
}

impl TableBackend for Snapshot {
    fn call(&self, request: Request<'_>) -> Result<Response> {
        request.answer_from(self, Bounds::default())
    }
}

impl Request<'_> {
    /// Answers a get, a scan, a count or a group from `rows`, within `bounds`. It refuses any other request.
    pub fn answer_from(&self, rows: &Snapshot, bounds: Bounds) -> Result<Response> {
        Ok(match self {
            Self::Get(key) => rows.get(key)?.map(Row::from).into(),
            Self::GetMany(packed_keys) => {
                let (mut reader, mut keys) = (Reader::new(packed_keys), Vec::new());
                while !reader.is_empty() {
                    keys.push(reader.bytes()?);
                }
                Response::Found(rows.get_many(&keys)?.into_iter().map(|row| row.map(Row::from)).collect())
            }
            Self::Scan(scan) => checked_scan(rows, scan)?.into(),
            Self::Count(scan) => lint_scan(rows, scan).and_then(|()| rows.count(scan))?.into(),
            Self::Bind(scan) => rows.bind(scan)?.into_owned().into(),
            Self::Group(query) => {
                let mut query = query.clone();
                query.memory = query.memory.into_iter().chain(bounds.group_bytes).min();
                keyfold_view::group(rows, &query)?.into()
            }
            _ => return Err(self.kind().refusal_by_snapshot()),
        })
    }
}

impl RequestKind {
    /// Fails unless a snapshot answers requests of this kind.
    pub fn check_for_snapshot(self) -> Result<()> {
        match self {
            Self::Get | Self::GetMany | Self::Scan | Self::Count | Self::Group | Self::Bind => Ok(()),
            _ => Err(self.refusal_by_snapshot()),
        }
    }

    fn refusal_by_snapshot(self) -> Error {
        let message = format!(
            "a snapshot takes only gets, scans, counts and groups: send {self:?} to the table itself"
        );
        Error::new(ErrorKind::Unsupported, message)
    }
}
