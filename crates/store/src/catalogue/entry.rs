//! What the catalogue holds of one table, and its bytes, as docs/formats/catalogue.md gives them.

use keyfold_formats::quoted;
use keyfold_table::{Error, ErrorKind, Expiry, MAX_INDEXES, Result};
use keyfold_wire::{DecodeError, Reader, varint};

use crate::Definition;
use crate::codec::{Decode, Encode, decode_all};

const VERSION: u8 = 1;

const COLUMNS: &str = "columns";
const INDEXES: &str = "indexes";
const TTL: &str = "ttl";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) definition: Definition,
    /// `None` while the table has the `ttl` that it was created with.
    pub(crate) expiry: Option<Expiry>,
    /// What this version does not understand, so that it must not write the table or the entry.
    pub(super) unknown: Option<Unknown>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Unknown {
    pub(super) what: String,
    /// Without it, even a reader would get the wrong rows.
    pub(super) changes_reads: bool,
}

impl Unknown {
    pub(super) fn refusal(&self, table: &str) -> Error {
        let (what, verb) = (&self.what, if self.changes_reads { "use" } else { "write" });
        let message = format!(
            "cannot {verb} the table {table:?}: the catalogue has {what}, which this keyfold does not understand. \
             Use a newer keyfold"
        );
        Error::new(ErrorKind::Unsupported, message)
    }
}

impl Entry {
    pub(super) fn check_readable(&self, table: &str) -> Result<()> {
        self.unknown.iter().filter(|unknown| unknown.changes_reads).try_for_each(|it| Err(it.refusal(table)))
    }

    pub(super) fn check_writable(&self, table: &str) -> Result<()> {
        self.unknown.iter().try_for_each(|unknown| Err(unknown.refusal(table)))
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

    pub(super) fn note_unknown(&mut self, what: String, changes_reads: bool) {
        if self.unknown.as_ref().is_none_or(|known| changes_reads && !known.changes_reads) {
            self.unknown = Some(Unknown { what, changes_reads });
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
