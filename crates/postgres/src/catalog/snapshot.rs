//! Fills a store in memory with the tables of the catalog that one query names.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::SystemTime;

use keyfold_log::{Batch, MemoryStore};
use keyfold_rows::sql::Tokens;
use keyfold_store::sql::{LocalSession, Parameters, QueryProgress, SessionBackend, Statement};
use keyfold_store::{LocalStore, Schema, Store};
use keyfold_table::{Error, ErrorKind, Result, TableOptions};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::narrowing::Narrowing;
use super::pg_catalog::PG_CLASS;
use super::quote::{literal, quoted};
use super::relations::Relations;
use super::table::{Detail, Facts, Table};
use super::{functions, schemas};
use crate::settings::Settings;

pub(super) struct Snapshot<'a> {
    memory: LocalStore,
    /// `None` if the query is only being described.
    parameters: Option<&'a Parameters>,
    facts: Facts<'a>,
    filled: HashSet<&'static str>,
}

impl<'a> Snapshot<'a> {
    pub(super) fn new(
        store: &LocalStore,
        settings: &'a Settings,
        parameters: Option<&'a Parameters>,
    ) -> Self {
        let options =
            TableOptions { budget: store.budget().clone(), follow: false, ..TableOptions::default() };
        let facts = Facts { settings, relations: Relations::new(store), wanted: HashSet::new() };
        Self {
            memory: LocalStore::new(Arc::new(MemoryStore::new()), options),
            parameters,
            facts,
            filled: HashSet::new(),
        }
    }

    /// The store for the query `sql`. It fails unless each of `names` is that of an object of its type.
    pub(super) fn fill(
        mut self,
        sql: &str,
        narrowing: &Narrowing,
        names: &[(&str, String)],
    ) -> Result<LocalStore> {
        if self.parameters.is_some() {
            self.read(sql, narrowing, names)?;
        }
        schemas::named_in(sql).try_for_each(|table| self.add(table))?;
        Ok(self.memory)
    }

    /// Reads as much of the served store as the query needs.
    fn read(&mut self, sql: &str, narrowing: &Narrowing, names: &[(&str, String)]) -> Result<()> {
        let detail = self.detail_for(sql, narrowing)?;
        if detail >= Detail::Names {
            self.facts.relations.read_names()?;
        }
        if detail >= Detail::Definitions {
            self.facts.relations.read_definitions()?;
        }
        for (ty, name) in names {
            if self.query::<Option<u32>>(&format!("SELECT {}", functions::oid_if_any(ty, &literal(name))))?
                == [None]
            {
                let kind = if *ty == "regclass" { ErrorKind::NotFound } else { ErrorKind::Invalid };
                return Err(Error::new(kind, format!("there is no {ty} {name:?}")));
            }
        }
        if detail >= Detail::Columns {
            let wanted = format!("SELECT oid FROM {} WHERE {}", quoted(PG_CLASS.name), narrowing.columns);
            self.facts.wanted = self.query(&wanted)?.into_iter().collect();
            self.facts.relations.read_columns(&self.facts.wanted)?;
        }
        Ok(())
    }

    /// A listing of tables and views needs only their names, although `pg_class` also has the indexes.
    fn detail_for(&mut self, sql: &str, narrowing: &Narrowing) -> Result<Detail> {
        let (classes, others): (Vec<_>, Vec<_>) =
            schemas::named_in(sql).partition(|table| table.name == PG_CLASS.name);
        let detail = others.iter().map(|table| table.detail).max().unwrap_or(Detail::Nothing);
        if classes.is_empty() || detail >= PG_CLASS.detail {
            return Ok(detail);
        }
        let probe =
            format!("SELECT true FROM (VALUES ('i'::text)) AS kinds (relkind) WHERE {}", narrowing.kinds);
        let sees_indexes = Tokens::of(sql).any(|(_, token)| token.trim_matches('"') == "relhasindex")
            || self.query::<bool>(&probe)? == [true];
        Ok(if sees_indexes { Detail::Definitions } else { Detail::Names })
    }

    fn query<T: DeserializeOwned>(&mut self, sql: &str) -> Result<Vec<T>> {
        schemas::named_in(sql).try_for_each(|table| self.add(table))?;
        let parameters = self.parameters.cloned().map_or_else(|| Parameters::new(()), Ok)?;
        let statement = Statement { in_transaction: false, text: sql.into(), parameters };
        LocalSession::new(self.memory.clone()).run(statement, &QueryProgress::default())?.typed().collect()
    }

    fn add(&mut self, table: &Table) -> Result<()> {
        let store = Store::new(self.memory.clone());
        if !self.filled.insert(table.name) {
            return Ok(());
        } else if table.is_always_empty() {
            return store.open_or_create(table.name).map(drop);
        }
        let schema = Schema::parse(table.declarations(), [""; 0])?;
        let mut batch = Batch::new();
        for (place, row) in (table.rows)(&self.facts).into_iter().enumerate() {
            let names = schema.columns().iter().map(|column| column.name.clone());
            let record =
                Value::Object(Map::from_iter(names.zip(row.as_array().into_iter().flatten().cloned())));
            batch.put(
                format!("{place:010}"),
                schema.make_row(record.to_string().as_bytes(), SystemTime::UNIX_EPOCH)?.1,
            );
        }
        store.create_declared(table.name, &Default::default(), &schema)?.write(&batch).map(drop)
    }
}
