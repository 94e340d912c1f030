//! What an index is, and how far it has been built.

use std::sync::Arc;

use keyfold_rows::{Cast, DeclaredFields, Fields};

use crate::{Error, ErrorKind, Result};

/// The most indexes that a table may have.
pub const MAX_INDEXES: usize = 32;
/// The most fields of an index, or of a scan's order.
pub const MAX_INDEX_FIELDS: usize = 16;
const MAX_FIELD_LEN: usize = 1024;

/// A secondary index: a name, and the fields whose values order its entries. Cloning is cheap.
///
/// ```
/// let index = keyfold_table::IndexDefinition::new("by_customer", ["customer", "placed"])?;
/// assert_eq!(index.to_string(), "by_customer (customer, placed)");
/// # Ok::<(), keyfold_table::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct IndexDefinition(Arc<(String, Fields)>);

impl IndexDefinition {
    /// An index on 1 to 16 fields, which are named as in a filter. Its name is spelled like a table's.
    pub fn new(name: impl Into<String>, fields: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let (name, fields) = (name.into(), Vec::from_iter(fields.into_iter().map(Into::into)));
        if keyfold_log::check_name(&name).is_err() {
            let most = keyfold_log::MAX_NAME_LEN;
            return Err(Error::invalid(format!(
                "{name:?} is not an index name: use 1 to {most} letters, digits, '.', '_' and '-'"
            )));
        }
        if fields.is_empty() {
            return Err(Error::invalid("an index needs at least one field"));
        }
        check_fields("an index", &fields)?;
        Ok(Self(Arc::new((name, Fields::new(fields)))))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.0
    }

    /// Its fields, the most significant first.
    pub fn fields(&self) -> &[String] {
        self.0.1.names()
    }

    /// The same index, whose fields have the casts that `declared` gives them and no others. Its entries then differ,
    /// so a table that is given it builds them anew.
    #[must_use]
    pub fn bind(&self, declared: &DeclaredFields) -> Self {
        let fields = self.fields().iter().map(|field| declared.bind(Cast::split(field).0));
        Self(Arc::new((self.name().into(), Fields::new(fields))))
    }

    pub(crate) fn extractor(&self) -> &Fields {
        &self.0.1
    }
}

impl std::fmt::Display for IndexDefinition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", self.name(), self.fields().join(", "))
    }
}

impl std::fmt::Debug for IndexDefinition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("IndexDefinition").field(&self.name()).field(&self.fields()).finish()
    }
}

/// Refuses `fields` that `what`, an index or an order, may not have.
pub(crate) fn check_fields(what: &str, fields: &[String]) -> Result<()> {
    if fields.len() > MAX_INDEX_FIELDS || fields.iter().any(|field| field.len() > MAX_FIELD_LEN) {
        let message = format!(
            "{what} has at most {MAX_INDEX_FIELDS} fields, with names of up to {MAX_FIELD_LEN} bytes"
        );
        return Err(Error::new(ErrorKind::Limit, message));
    }
    match fields.iter().enumerate().find(|(at, field)| fields[..*at].contains(field)) {
        Some((_, field)) => Err(Error::invalid(format!("{what} names the field {field:?} twice"))),
        None => Ok(()),
    }
}

/// Refuses a set of indexes that one table may not have.
pub(crate) fn check_definitions(indexes: &[IndexDefinition]) -> Result<()> {
    if indexes.len() > MAX_INDEXES {
        return Err(Error::new(ErrorKind::Limit, format!("a table has at most {MAX_INDEXES} indexes")));
    }
    let names = || indexes.iter().map(IndexDefinition::name);
    match names().enumerate().find(|&(at, name)| names().take(at).any(|earlier| earlier == name)) {
        Some((_, name)) => Err(Error::invalid(format!("two indexes are named {name:?}"))),
        None => Ok(()),
    }
}

/// One of a table's indexes, as this process has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IndexStatus {
    /// What it is.
    pub definition: IndexDefinition,
    /// Whether reads can use it.
    pub state: IndexState,
    /// The size of its files.
    pub bytes: u64,
}

/// How far an index has been built. Until it is ready, reads give the same rows by scanning.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum IndexState {
    /// Some rows are not in it yet.
    Building,
    /// Reads use it.
    Ready,
    /// Its files could not be written. The table tries again, and takes them up if another process writes them.
    Failed(Error),
}
