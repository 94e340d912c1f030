//! Tables at one state, each with its declaration and the writes that are pending on it.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use keyfold_log::{Batch, Position, Write};
use keyfold_rows::Type;
use keyfold_runtime::check_cancelled;
use keyfold_sql::{DeclaredColumn, Relation};
use keyfold_table::{Condition, Error, ErrorKind, Part, Reads, Result, SetCommit, Snapshot};
use keyfold_view::{KeyColumn, PendingWrites, Source};

use super::run::Run;
use crate::materialized::{self, ViewRows};
use crate::{
    Column, ColumnType, Commit, LocalStore, Request, Schema, StoreBackend, TableBackend, check_names,
};

const KEYS_TOGETHER: usize = 1024;

pub(super) type PinnedTables = BTreeMap<String, PinnedTable>;

#[derive(Clone)]
pub(super) struct PinnedTable {
    pub(super) name: String,
    /// `None` if it was made after the transaction's snapshot, which therefore has none of its rows.
    pub(super) rows: Option<Snapshot>,
    pub(super) position: Position,
    pub(super) schema: Option<Arc<Schema>>,
    pub(super) writes: Arc<PendingWrites>,
}

/// Those of `names` that exist, with all that was committed before this call.
pub(super) fn pin(run: &Run<'_>, names: &BTreeSet<String>) -> Result<PinnedTables> {
    Ok(pin_with_views(run, names, &BTreeSet::new())?.0)
}

/// The same, and the materialized `views` at that state.
pub(super) fn pin_with_views(
    run: &Run<'_>,
    names: &BTreeSet<String>,
    views: &BTreeSet<String>,
) -> Result<(PinnedTables, BTreeMap<String, ViewRows>)> {
    check_names(names.iter())?;
    let catalogue = run.store.catalogue();
    'again: loop {
        check_cancelled()?;
        let revision = |name| Ok((name, catalogue.revision(name, run.asked)?));
        let revisions: BTreeMap<_, _> =
            names.iter().map(String::as_str).map(revision).collect::<Result<_>>()?;
        let (mut tables, mut state) =
            (PinnedTables::new(), materialized::snapshots(run.store, names, views)?);
        state.views.retain(|name, _| views.contains(name));
        for (name, rows) in state.tables.into_iter().filter(|(name, _)| names.contains(name)) {
            let position = rows.position().clone();
            let (schema, revision) = catalogue.schema(&name, position.log_id, run.asked)?;
            // The rows must fit the declaration that they are read by.
            if revisions.get(&*name) != Some(&revision) {
                continue 'again;
            }
            let schema = schema.filter(|_| !run.store.is_mapped()).map(Arc::new);
            let table = PinnedTable {
                name: name.clone(),
                rows: Some(rows),
                position,
                schema,
                writes: Arc::default(),
            };
            tables.insert(name, table);
        }
        return Ok((tables, state.views));
    }
}

impl PinnedTable {
    /// The value of `key`, as the pending writes leave it.
    pub(super) fn get(&self, key: &[u8]) -> Result<Option<Cow<'_, [u8]>>> {
        Ok(match (self.writes.get(key), &self.rows) {
            (Some(written), _) => written.as_deref().map(Cow::Borrowed),
            (None, Some(rows)) => rows.get(key)?.map(|row| row.value),
            (None, None) => None,
        })
    }

    pub(super) fn source(&self) -> Source {
        Source::table(&self.name, self.rows.clone(), Arc::clone(&self.writes))
    }

    /// The table as a query sees it.
    pub(super) fn relation(&self, store: &LocalStore) -> Relation {
        // On Kafka, any program may write a row under any key.
        let schema = self.schema.as_deref().filter(|_| !store.logs().abilities().shared_logs);
        let key = Vec::from_iter(schema.into_iter().flat_map(|schema| {
            let columns = schema.key().filter_map(|name| schema.columns().iter().find(|it| it.name == name));
            columns.map(|it| KeyColumn {
                name: it.name.clone(),
                is_integer: it.kind.integer_bits().is_some(),
                is_text: matches!(it.kind, ColumnType::Text(_)),
            })
        }));
        Relation::Table { declared: self.declared(), source: self.source().with_key(key) }
    }

    /// Rows that were in the table or are meant for it, as a table `name` with the same columns.
    pub(super) fn relation_of(&self, name: &str, rows: PendingWrites) -> Relation {
        Relation::Table { declared: self.declared(), source: Source::table(name, None, rows.into()) }
    }

    /// The same for an undeclared table, with just these `fields` whichever the rows have.
    pub(super) fn relation_with(name: &str, rows: PendingWrites, fields: Vec<String>) -> Relation {
        let declared = fields.into_iter().map(|name| DeclaredColumn {
            name,
            ty: Type::Any,
            sql_type: None,
            is_key: false,
        });
        Relation::Table { declared: Some(declared.collect()), source: Source::table(name, None, rows.into()) }
    }

    fn declared(&self) -> Option<Vec<DeclaredColumn>> {
        let schema = self.schema.as_ref()?;
        let declared = |column: &Column| DeclaredColumn {
            name: column.name.clone(),
            ty: type_of(column.kind),
            sql_type: Some(column.kind.into()),
            is_key: schema.key().any(|name| name == column.name),
        };
        Some(schema.columns().iter().map(declared).collect())
    }

    fn batch(&self) -> Batch {
        let mut batch = Batch::new();
        for (key, value) in self.writes.iter() {
            batch.push(Write { key, value: value.as_deref(), ..Write::default() });
        }
        batch
    }

    /// For each row that it writes, that the row is still as the snapshot has it.
    pub(super) fn conditions(&self) -> Result<Vec<Condition>> {
        let Some(rows) = &self.rows else { return Ok(self.writes.keys().map(Condition::absent).collect()) };
        let mut conditions = Vec::with_capacity(self.writes.len());
        for keys in Vec::from_iter(self.writes.keys()).chunks(KEYS_TOGETHER) {
            check_cancelled()?;
            let versions = rows.get_many(keys)?.into_iter().map(|row| row.map(|row| row.version));
            conditions.extend(
                keys.iter().zip(versions).map(|(key, version)| Condition { key: key.to_vec(), version }),
            );
        }
        Ok(conditions)
    }
}

/// Stores the pending writes of `tables`, all or none. If they `need_conditions`, it fails with
/// [`ErrorKind::ConditionFailed`] if another writer has written any of their rows since the snapshot.
pub(super) fn commit(
    store: &LocalStore,
    tables: impl IntoIterator<Item = PinnedTable>,
    need_conditions: bool,
) -> Result<()> {
    let commit = commit_of(tables, need_conditions)?;
    if store.takes_conditions() && !commit.parts.is_empty() {
        return store.call(Request::Commit(Cow::Owned(commit))).map(drop);
    }
    commit.parts.into_iter().try_for_each(|(name, Part { reads, batch })| {
        store.table(&name)?.call(Request::Write(reads.rows.into(), Cow::Owned(batch))).map(drop)
    })
}

pub(super) fn commit_of(
    tables: impl IntoIterator<Item = PinnedTable>,
    need_conditions: bool,
) -> Result<Commit> {
    let mut commit = Commit::new();
    for table in tables.into_iter().filter(|table| !table.writes.is_empty()) {
        let (rows, batch) = (if need_conditions { table.conditions()? } else { Vec::new() }, table.batch());
        let reads = Reads { position: Some(table.position), rows, scans: Vec::new() };
        commit.parts.insert(table.name, Part { reads, batch });
    }
    commit.check_limits().map(|()| commit)
}

/// Stores the pending writes of `table`, whose other writers `lock` has shut out since before its snapshot.
pub(super) fn commit_locked(mut lock: SetCommit<'_>, table: PinnedTable) -> Result<()> {
    let batch = table.batch();
    let reads = Reads { position: Some(table.position), ..Reads::default() };
    let outcome = lock.add(&[&Part { reads, batch }]).then(|| lock.finish()?.pop()).flatten();
    outcome
        .ok_or_else(|| Error::new(ErrorKind::ConditionFailed, "the table's columns have changed"))?
        .map(drop)
}

pub(super) fn type_of(kind: ColumnType) -> Type {
    use ColumnType::*;
    match kind {
        Boolean => Type::Boolean,
        SmallInt | Integer | BigInt | Numeric(_) | Real | Double => Type::Number,
        Text(_) => Type::Text,
        Date => Type::Date,
        Timestamp => Type::Timestamp,
        TimestampTz => Type::TimestampTz,
        Json => Type::Json,
    }
}
