//! Where a scan's rows come from, and what a planner may ask of them.

pub(crate) mod date_guard;
mod file;
mod file_filter;
pub(crate) mod file_order;
mod member_tests;
mod table;
mod value_origins;

use std::sync::Arc;

use keyfold_formats::{Input, ReadOptions};
use keyfold_message::Message;
use keyfold_rows::sql::DateSample;
use keyfold_rows::{Filter, Kinds};
use keyfold_table::{FieldBatch, FieldScanner, Overlay, PendingWrites, Result, ScanColumn, Snapshot};

pub use self::file::file_error;
pub(crate) use self::file::{FileSource, PassError, cancellable};
pub use self::table::KeyColumn;
pub(crate) use self::table::{Listed, TableSource};

/// A table at one state, or a file. Clones share what has been learnt of it.
#[derive(Clone, Debug)]
pub struct Source {
    name: Arc<str>,
    pub(crate) kind: SourceKind,
    /// Whether its rows are yet to [arrive](crate::operator::Arrival), from a subscription that has the scan's filter.
    pub(crate) is_live: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum SourceKind {
    Table(TableSource),
    File(Arc<FileSource>),
}

/// What a sample says of the rows that pass a filter.
#[derive(Clone, Debug)]
pub struct Estimate {
    /// How many rows there are, whether they pass or not.
    pub total: f64,
    /// How many pass. It is at least 1.
    pub rows: f64,
}

impl Source {
    /// The rows of `snapshot`, if there is one, as `writes` would leave them.
    pub fn table(name: &str, snapshot: Option<Snapshot>, writes: Arc<PendingWrites>) -> Self {
        Self {
            name: name.into(),
            kind: SourceKind::Table(TableSource::new(Overlay::new(snapshot, writes))),
            is_live: false,
        }
    }

    /// A table that starts with no rows, and then changes.
    pub(crate) fn changes() -> Self {
        Self { is_live: true, ..Self::table("", None, Arc::default()) }
    }

    /// The records of a CSV or JSON file, as an import would store them.
    pub fn file(input: Input, options: &ReadOptions) -> Result<Self> {
        FileSource::open(input, options, &[], None).map(Self::of_file)
    }

    /// The same for an aggregate that reads `wanted` and can start again. See [`FileSource::checked`].
    /// With it comes `filter` as it reads on that file.
    pub(crate) fn checked_file(
        input: Input,
        options: &ReadOptions,
        wanted: &[String],
        checked: Vec<String>,
        filter: &Filter,
    ) -> Result<(Self, Filter)> {
        let mut source = FileSource::open(input, options, wanted, Some(checked))?;
        let filter = file_filter::bind_to_file(filter, source.file.get_mut())?;
        Ok((Self::of_file(source), filter))
    }

    fn of_file(source: FileSource) -> Self {
        let name = source.file.read().name().into();
        Self { name, kind: SourceKind::File(source.into()), is_live: false }
    }

    /// The same table, whose primary key has `columns`. A scan then reads only the keys that its filter allows.
    ///
    /// Every row, pending ones included, must have the key that an import would make of those columns. That is not so
    /// where other programs can write, as on Kafka.
    #[must_use]
    pub fn with_key(mut self, columns: impl IntoIterator<Item = KeyColumn>) -> Self {
        if let SourceKind::Table(table) = &mut self.kind {
            table.key = columns.into_iter().collect();
        }
        self
    }

    /// The same table, of which a query is refused that would compare dates other than ISO 8601 as text. A file always is.
    #[must_use]
    pub fn guarding_dates(mut self) -> Self {
        if let SourceKind::Table(table) = &mut self.kind {
            table.guards_dates = true;
        }
        self
    }

    /// The same table, whose estimates do not depend on its rows. Only a join on its primary key is then taken to give
    /// one match.
    #[must_use]
    pub fn assuming_statistics(mut self) -> Self {
        if let SourceKind::Table(table) = &mut self.kind {
            table.assumes_statistics = true;
        }
        self
    }

    fn guards_dates(&self) -> bool {
        !matches!(&self.kind, SourceKind::Table(table) if !table.guards_dates)
    }

    /// Has a CSV file read its column `name` as text, and fails if it has none. Other sources give false.
    pub fn read_as_text(&self, name: &str) -> Result<bool> {
        let SourceKind::File(source) = &self.kind else { return Ok(false) };
        let mut file = source.file.write();
        file.require_text(name).map(|()| file.is_csv()).map_err(file_error)
    }

    /// The name of the table or the file.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it is a file.
    pub fn is_file(&self) -> bool {
        matches!(self.kind, SourceKind::File(_))
    }

    /// Fields in which no two of its rows are alike, if any are known.
    pub fn unique_fields(&self) -> Option<impl Iterator<Item = &str>> {
        let SourceKind::Table(TableSource { key, .. }) = &self.kind else { return None };
        let is_unique = !key.is_empty() && key.iter().all(|column| column.is_integer || column.is_text);
        is_unique.then(|| key.iter().map(|column| column.name.as_str()))
    }

    /// The same table at another state.
    #[must_use]
    pub fn at(mut self, snapshot: Option<Snapshot>) -> Self {
        if let SourceKind::Table(table) = &mut self.kind {
            table.rows = Overlay::new(snapshot, Arc::default());
        }
        self
    }

    /// Gives `sink` some `columns` of the rows of a table that pass `filter`, on this thread.
    pub fn scan_table(
        &self,
        filter: &Filter,
        columns: &[ScanColumn],
        sink: &mut dyn FnMut(&FieldBatch<'_>) -> Result<()>,
    ) -> Result<()> {
        let SourceKind::Table(table) = &self.kind else { return Ok(()) };
        let mut scanner = FieldScanner::new(&table.rows, filter, columns);
        for mut part in table.parts(filter, &[], 1)? {
            while scanner.step(&mut part, sink)? {}
        }
        Ok(())
    }

    /// Whether it has no rows.
    pub fn is_empty(&self) -> Result<bool> {
        match &self.kind {
            SourceKind::Table(table) => table.rows.is_empty(),
            SourceKind::File(file) => file.is_empty(),
        }
    }

    /// Whether any row has a top-level field of just this name. It is quick if one of the first rows has.
    pub fn has_field(&self, name: &str) -> Result<bool> {
        match &self.kind {
            SourceKind::Table(table) => table.rows.has_field(name),
            SourceKind::File(file) => file.has_field(name),
        }
    }

    /// The top-level fields that any row has: those of the first row in their order, and then the others by name.
    pub fn fields(&self) -> Result<Vec<String>> {
        match &self.kind {
            SourceKind::Table(table) => table.rows.fields(),
            SourceKind::File(file) => file.fields(),
        }
    }

    /// Kinds of value that `field` has. They are all of them, unless one is `wanted`.
    pub fn kinds(&self, field: &str, wanted: Kinds) -> Result<Kinds> {
        match &self.kind {
            SourceKind::Table(table) => table.rows.kinds(field, wanted),
            SourceKind::File(file) => file.kinds(field, wanted),
        }
    }

    /// The names that the objects in `field` have.
    pub fn member_names(&self, field: &str) -> Result<Vec<String>> {
        match &self.kind {
            SourceKind::Table(table) => table.rows.member_names(field),
            SourceKind::File(file) => file.member_names(field),
        }
    }

    /// How `field` writes dates, judged by a few rows.
    pub fn dates(&self, field: &str) -> Result<DateSample> {
        match &self.kind {
            SourceKind::Table(table) => table.rows.dates(field),
            SourceKind::File(file) => file.dates(field),
        }
    }

    /// About how many rows pass `filter`.
    pub fn estimate(&self, filter: &Filter) -> Result<Estimate> {
        let estimate = |filter: &Filter| match &self.kind {
            SourceKind::Table(table) => table.estimate(filter),
            SourceKind::File(file) => file.estimate(filter),
        };
        let total = estimate(&Filter::all())?;
        Ok(Estimate { total, rows: estimate(filter)?.min(total).max(1.0) })
    }

    /// About how many different values `field` has in all the rows. It is at least 1.
    pub fn distinct(&self, field: &str) -> Result<f64> {
        match &self.kind {
            SourceKind::Table(table) => table.distinct(field),
            SourceKind::File(file) => file.distinct(field),
        }
    }

    /// What the user should be told of a file once it has been read, such as what was guessed about it.
    pub fn notes(&self) -> Vec<Message> {
        match &self.kind {
            SourceKind::Table(_) => Vec::new(),
            SourceKind::File(source) => source.file.read().notes(),
        }
    }

    /// How a scan with `filter` finds its rows, if it does not read them all: `, by index by_city (city)`.
    pub(crate) fn access_path(&self, filter: &Filter) -> Result<String> {
        match &self.kind {
            SourceKind::Table(table) => table.access_path(filter),
            SourceKind::File(_) => Ok(String::new()),
        }
    }
}
