//! What the catalogue holds of a view, and its bytes, as docs/formats/catalogue.md gives them.

use keyfold_formats::quoted;
use keyfold_rows::Kinds;
use keyfold_sql::{Binding, TableBinding};
use keyfold_table::{Error, ErrorKind, Result};
use keyfold_wire::{DecodeError, Reader};

use crate::codec::{Decode, Encode, decode_all};

const VERSION: u8 = 1;

const QUERY: &str = "query";
const COLUMNS: &str = "columns";
const BINDING: &str = "binding";
const DEPENDENCIES: &str = "dependencies";
const MATERIALIZED: &str = "materialized";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct View {
    pub(crate) query: String,
    pub(crate) columns: Vec<String>,
    pub(crate) binding: Binding,
    /// The tables and views that its query names.
    pub(crate) dependencies: Vec<String>,
    /// If it is materialized: what stands for a log's id in the entry that lists its indexes. A replacement keeps it.
    pub(crate) stored_id: Option<u128>,
}

impl View {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = vec![VERSION];
        let binding = bound(&self.binding);
        let sections: [(_, &dyn Encode); 4] = [
            (QUERY, &self.query),
            (COLUMNS, &self.columns),
            (BINDING, &binding),
            (DEPENDENCIES, &self.dependencies),
        ];
        let stored = self.stored_id.as_ref().map(|id| (MATERIALIZED, id as &dyn Encode));
        for (name, content) in sections.into_iter().chain(stored) {
            let mut body = Vec::new();
            content.put(&mut body);
            ((name.as_bytes(), name != MATERIALIZED), body).put(&mut out);
        }
        out
    }

    pub(super) fn decode(name: &str, bytes: &[u8]) -> Result<Self> {
        let mut view = Self::default();
        let unknown = match bytes {
            [VERSION, sections @ ..] => match view.read_sections(sections) {
                Ok(None) => return Ok(view),
                Ok(Some(section)) => format!("a section {}", quoted(section)),
                Err(_) => "a malformed definition".into(),
            },
            _ => "a definition in another format".into(),
        };
        let message = format!(
            "cannot use the view {name:?}: the catalogue has {unknown}, which this keyfold does not understand. Use a \
             newer keyfold, or drop the view"
        );
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// Gives the name of a section that a reader needs and that this version lacks, if there is one.
    fn read_sections<'a>(&mut self, sections: &'a [u8]) -> Result<Option<&'a str>, DecodeError> {
        let reader = &mut Reader::new(sections);
        while !reader.is_empty() {
            let (name, changes_reads, body) = (reader.text()?, bool::take(reader)?, reader.bytes()?);
            match name {
                QUERY => self.query = decode_all(body)?,
                COLUMNS => self.columns = decode_all(body)?,
                BINDING => self.binding = unbound(decode_all(body)?),
                DEPENDENCIES => self.dependencies = decode_all(body)?,
                MATERIALIZED => self.stored_id = Some(decode_all(body)?),
                _ if changes_reads => return Ok(Some(name)),
                _ => {}
            }
        }
        Ok(None)
    }
}

pub(crate) fn put_binding(binding: &Binding, out: &mut Vec<u8>) {
    bound(binding).put(out);
}

pub(crate) fn take_binding(reader: &mut Reader<'_>) -> Result<Binding, DecodeError> {
    Decode::take(reader).map(unbound)
}

fn bound(binding: &Binding) -> Vec<Bound> {
    binding.iter().map(|(name, table)| Bound(name.clone(), table.clone())).collect()
}

fn unbound(tables: Vec<Bound>) -> Binding {
    tables.into_iter().map(|Bound(name, table)| (name, table)).collect()
}

/// A table or view, and what a query learnt of it.
struct Bound(String, TableBinding);

impl Encode for Bound {
    fn put(&self, out: &mut Vec<u8>) {
        let Self(name, TableBinding { star, named, kinds }) = self;
        name.put(out);
        star.put(out);
        named.put(out);
        Vec::from_iter(kinds.iter().map(|(field, kinds)| (field.as_bytes(), u32::from(kinds.bits()))))
            .put(out);
    }
}

impl Decode for Bound {
    fn take(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let (name, star, named) = (Decode::take(reader)?, Decode::take(reader)?, Decode::take(reader)?);
        let mut table = TableBinding { star, named, kinds: Default::default() };
        for _ in 0..reader.count()? {
            let (field, kinds) = (String::take(reader)?, Kinds::from_bits(reader.byte()?));
            table.kinds.insert(field, kinds.ok_or(DecodeError::Invalid("a kind of value is unknown"))?);
        }
        Ok(Self(name, table))
    }
}
