//! An INSERT of parameters and constants into a declared table.

use std::borrow::Cow;
use std::sync::Arc;

use keyfold_rows::sql::ast;
use keyfold_table::Result;

use super::planned_table::{Missed, PlannedTable};
use crate::sql::local::changes::Changes;
use crate::sql::local::insert::Insert;
use crate::sql::local::pinned::{self, PinnedTable};
use crate::sql::local::relations::Relations;
use crate::sql::local::run::Run;
use crate::sql::local::transaction::Transaction;
use crate::sql::local::write::Write;
use crate::sql::{Parameters, QueryProgress};
use crate::{LocalStore, Request, Schema};

/// More than this is left to a thread that may take its time.
const MOST_BYTES: usize = 8 << 10;

/// A statement such as `INSERT INTO t VALUES ($1, $2)`.
pub struct RowInsert {
    table: PlannedTable,
    schema: Arc<Schema>,
    insert: Box<Insert>,
}

/// What a [`RowInsert`] has done.
#[derive(Debug)]
pub struct Inserted {
    /// How many rows it has made.
    pub count: u64,
    /// Outside a transaction, what to [submit](LocalStore::submit) to store them. If that is refused, the statement must be run.
    pub commit: Option<Vec<u8>>,
}

impl RowInsert {
    pub(super) fn plan(run: &Run<'_>, statement: ast::Statement) -> Result<Option<Self>> {
        let Some((name, insert)) = Write::parse(run, statement)?.into_plain_insert() else { return Ok(None) };
        let Some(table) = PlannedTable::find(run, &name)? else { return Ok(None) };
        let schema = Relations::load(run, std::slice::from_ref(&name), None)?.table(&name)?.schema;
        Ok(schema.map(|schema| Self { table, schema, insert }))
    }

    /// The name of its table.
    pub fn table(&self) -> &str {
        &self.table.name
    }

    /// The rows may be a little old. The commit checks that the keys are still free.
    pub(in crate::sql::local) fn run(
        &self,
        store: &LocalStore,
        parameters: &Parameters,
        transaction: Option<&mut Transaction>,
    ) -> Result<Inserted, Missed> {
        let table = match &transaction {
            Some(transaction) => transaction.writable(self.table()).ok_or(Missed::Once)?.clone(),
            None => {
                let (rows, name, schema) =
                    (self.table.latest()?.1, self.table().into(), Some(Arc::clone(&self.schema)));
                PinnedTable {
                    name,
                    position: rows.position().clone(),
                    rows: Some(rows),
                    schema,
                    writes: Arc::default(),
                }
            }
        };
        if table.schema.is_none() || parameters.written_len() > MOST_BYTES {
            return Err(Missed::Once);
        }
        self.write(store, parameters, table, transaction).map_err(|_| Missed::Once)
    }

    fn write(
        &self,
        store: &LocalStore,
        parameters: &Parameters,
        table: PinnedTable,
        transaction: Option<&mut Transaction>,
    ) -> Result<Inserted> {
        let (parameters, progress) = (parameters.values()?, QueryProgress::default());
        let mut run = Run::new(store, "", &parameters, &progress);
        run.now = transaction.as_ref().map_or(run.now, |transaction| transaction.began);
        let mut changes = Changes::new(table, store.budget(), false);
        self.insert.run(&mut Relations::none(&run), &mut changes)?;
        let Changes { mut table, writes, count, pending_bytes, .. } = changes;
        // While it shares the transaction's writes, adding to those would copy them.
        table.writes = Arc::default();
        if let Some(transaction) = transaction {
            transaction.write(&table.name, writes, pending_bytes);
            return Ok(Inserted { count, commit: None });
        }
        let (commit, mut encoded) =
            (pinned::commit_of([PinnedTable { writes: writes.into(), ..table }], true)?, Vec::new());
        Request::Commit(Cow::Owned(commit)).encode(&mut encoded);
        Ok(Inserted { count, commit: Some(encoded) })
    }
}

impl std::fmt::Debug for RowInsert {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("RowInsert").field(&self.table).finish()
    }
}
