//! What the catalogue holds of one table, and its bytes, as docs/formats/catalogue.md gives them.

use keyfold_formats::quoted;
use keyfold_log::CATALOGUE_LOG;
use keyfold_table::{Error, ErrorKind, Expiry, MAX_INDEXES, Result};
use keyfold_wire::{DecodeError, Reader, varint};

use crate::codec::{Decode, Encode, decode_all};
use crate::{Definition, Schema};

const VERSION: u8 = 1;

const COLUMNS: &str = "columns";
const FALLBACK: &str = "fallback";
const INDEXES: &str = "indexes";
const TTL: &str = "ttl";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) definition: Definition,
    /// `None` while the table has the `ttl` that it was created with.
    pub(crate) expiry: Option<Expiry>,
    /// On Kafka, while the rows have yet to pass their second check: the declaration to go back to if they fail.
    pub(super) fallback: Option<Option<Schema>>,
    pub(super) obstacle: Option<Obstacle>,
}

/// Why this process must not write a table or its entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Obstacle {
    /// A part of the entry that this version does not understand. If it changes reads, a reader would get wrong rows.
    Unknown { what: String, changes_reads: bool },
    /// The quoted key of another kind of record than an entry.
    Record(String),
    /// The log no longer has the entry that this process read from it.
    Lost,
}

impl Obstacle {
    fn stops_reads(&self) -> bool {
        matches!(self, Self::Unknown { changes_reads: true, .. })
    }

    fn refusal(&self, table: &str) -> Error {
        let (kind, reason) = match self {
            Self::Unknown { what, .. } => (
                ErrorKind::Unsupported,
                format!(
                    "has {what}, which this keyfold does not understand. Use a newer keyfold, or drop the table"
                ),
            ),
            Self::Record(key) => (
                ErrorKind::Unsupported,
                format!(
                    "has a record {key}, which this keyfold does not understand. Use a newer keyfold. If another \
                     program wrote it, have that write a tombstone for its key to partition 0 of {CATALOGUE_LOG}"
                ),
            ),
            Self::Lost => (
                ErrorKind::Io,
                format!(
                    "has lost its definition. Restore {CATALOGUE_LOG}; or set its ttl, columns and indexes again \
                     from another process, and then restart this one"
                ),
            ),
        };
        let verb = if self.stops_reads() { "use" } else { "write" };
        Error::new(kind, format!("cannot {verb} the table {table:?}: the catalogue {reason}"))
    }
}

impl Entry {
    pub(super) fn check_readable(&self, table: &str) -> Result<()> {
        self.obstacle.iter().filter(|it| it.stops_reads()).try_for_each(|it| Err(it.refusal(table)))
    }

    pub(super) fn check_writable(&self, table: &str) -> Result<()> {
        self.obstacle.iter().try_for_each(|it| Err(it.refusal(table)))
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = vec![VERSION];
        let mut section = |name: &str, changes_reads: bool, content: &dyn Encode| {
            let mut body = Vec::new();
            content.put(&mut body);
            ((name.as_bytes(), changes_reads), body).put(&mut out);
        };
        let Definition { schema, indexes } = &self.definition;
        schema.iter().for_each(|schema| section(COLUMNS, false, schema));
        self.fallback.iter().for_each(|schema| section(FALLBACK, false, schema));
        if !indexes.is_empty() {
            section(INDEXES, false, indexes);
        }
        self.expiry.iter().for_each(|expiry| section(TTL, true, expiry));
        out
    }

    /// Any bytes give an entry, which says what in them was not understood.
    pub(super) fn decode(bytes: &[u8]) -> Self {
        let mut entry = Self::default();
        match bytes {
            [VERSION, sections @ ..] if entry.read_sections(sections).is_ok() => {}
            [] | [VERSION, ..] => entry.note_unknown("a malformed entry".into(), true),
            [version, ..] => entry.note_unknown(format!("an entry of format version {version}"), true),
        }
        entry
    }

    fn read_sections(&mut self, sections: &[u8]) -> Result<(), DecodeError> {
        let reader = &mut Reader::new(sections);
        while !reader.is_empty() {
            let (name, changes_reads, body) = (reader.text()?, bool::take(reader)?, reader.bytes()?);
            let is_understood = match name {
                COLUMNS => decode_all(body).map(|schema| self.definition.schema = Some(schema)).is_ok(),
                FALLBACK => decode_all(body).map(|schema| self.fallback = Some(schema)).is_ok(),
                INDEXES => {
                    let indexes = decode_all::<Vec<_>>(body).ok().filter(|all| all.len() <= MAX_INDEXES);
                    indexes.map(|indexes| self.definition.indexes = indexes).is_some()
                }
                TTL => decode_all(body).map(|expiry| self.expiry = Some(expiry)).is_ok(),
                _ => false,
            };
            if !is_understood {
                self.note_unknown(format!("a section {}", quoted(name)), changes_reads);
            }
        }
        Ok(())
    }

    fn note_unknown(&mut self, what: String, changes_reads: bool) {
        self.note(Obstacle::Unknown { what, changes_reads });
    }

    pub(super) fn note(&mut self, obstacle: Obstacle) {
        if self.obstacle.as_ref().is_none_or(|known| obstacle.stops_reads() && !known.stops_reads()) {
            self.obstacle = Some(obstacle);
        }
    }
}

impl Encode for Expiry {
    fn put(&self, out: &mut Vec<u8>) {
        self.ttl.put(out);
        self.floor.map(Time).put(out);
        self.outgoing.map(|(ttl, until)| (ttl, Time(until))).put(out);
    }
}

impl Decode for Expiry {
    fn take(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let (ttl, floor) =
            (Decode::take(reader)?, <Option<Time> as Decode>::take(reader)?.map(|Time(floor)| floor));
        let outgoing = match bool::take(reader)? {
            true => Some((Decode::take(reader)?, reader.signed_varint()?)),
            false => None,
        };
        Ok(Self { ttl, floor, outgoing })
    }
}

/// Milliseconds since 1970.
struct Time(i64);

impl Encode for Time {
    fn put(&self, out: &mut Vec<u8>) {
        varint::put_signed(out, self.0);
    }
}

impl Decode for Time {
    fn take(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        reader.signed_varint().map(Self)
    }
}
