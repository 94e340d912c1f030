//! A store's tables, views and indexes, as PostgreSQL would know them. Each level of detail is read only on demand.

use std::collections::{HashMap, HashSet};

use keyfold_store::sql::{LocalSession, Parameters, Statement};
use keyfold_store::{Column, ColumnDefault, Definition, LocalStore, Store};
use keyfold_table::{ErrorKind, Result};

use xxhash_rust::xxh3::xxh3_64;

use super::quote::{literal, quoted, shown};
use super::types::SizedType;

/// PostgreSQL's own objects are below these, and some clients read an oid as a signed number.
const OIDS: std::ops::Range<u32> = 16_384..1 << 31;

pub(super) struct Relation {
    pub(super) oid: u32,
    pub(super) name: String,
    /// Its `relkind`: `r` for a table, `v` for a view, `m` for a materialized one and `i` for an index.
    pub(super) kind: char,
    /// Those of a view or an undeclared table are here only after [`Relations::read_columns`].
    pub(super) columns: Vec<Attribute>,
    pub(super) has_index: bool,
    pub(super) index: Option<Index>,
    pub(super) query: Option<String>,
}

#[derive(Clone)]
pub(super) struct Attribute {
    pub(super) name: String,
    pub(super) ty: SizedType,
    pub(super) is_nullable: bool,
    /// As SQL.
    pub(super) default: Option<String>,
}

/// An index or a primary key.
pub(super) struct Index {
    pub(super) table_oid: u32,
    pub(super) table: String,
    pub(super) is_primary: bool,
    /// The place of each of its columns in the table, from 1. A field that is no declared column has 0, as an
    /// expression does in PostgreSQL.
    pub(super) places: Vec<usize>,
}

impl Relation {
    fn new(oid: u32, name: String, kind: char) -> Self {
        Self { oid, name, kind, columns: Vec::new(), has_index: false, index: None, query: None }
    }

    /// Each column with its number.
    pub(super) fn numbered(&self) -> impl Iterator<Item = (usize, &Attribute)> {
        (1..).zip(&self.columns)
    }

    pub(super) fn column_list(&self) -> String {
        Vec::from_iter(self.columns.iter().map(|column| shown(&column.name))).join(", ")
    }

    /// The CREATE INDEX of an index. `schema` goes before the name of its table.
    pub(super) fn index_definition(&self, index: &Index, schema: &str) -> String {
        let unique = if index.is_primary { "UNIQUE " } else { "" };
        let (name, table, columns) = (shown(&self.name), shown(&index.table), self.column_list());
        format!("CREATE {unique}INDEX {name} ON {schema}{table} USING btree ({columns})")
    }
}

impl Attribute {
    fn loose(name: String, ty: SizedType) -> Self {
        Self { name, ty, is_nullable: true, default: None }
    }

    fn declared(column: &Column) -> Self {
        let ty = SizedType::declared(column.kind);
        let default = column.default.as_ref().map(|default| match default {
            ColumnDefault::Json(json) => {
                let cast = |text: &str| format!("{}::{}", literal(text), ty.ty.sql_name);
                match serde_json::from_str::<String>(json) {
                    _ if ty.ty.name == "json" => cast(json),
                    Ok(text) => cast(&text),
                    Err(_) => json.clone(),
                }
            }
            _ => "now()".into(),
        });
        Self { name: column.name.clone(), ty, is_nullable: column.is_nullable, default }
    }
}

/// The name and the kind of each table and view, in order. This opens none of them.
pub(super) fn list(store: &LocalStore) -> Result<Vec<(String, String)>> {
    Store::new(store.clone()).query_as("SHOW TABLES", ())
}

/// An oid that depends only on `name`, so that it is the same in every query and every process.
pub(super) fn oid_of_name(name: &str) -> u32 {
    OIDS.start + (xxh3_64(name.as_bytes()) % u64::from(OIDS.end - OIDS.start)) as u32
}

pub(super) struct Relations {
    store: LocalStore,
    pub(super) all: Vec<Relation>,
    oids: HashSet<u32>,
}

impl Relations {
    pub(super) fn new(store: &LocalStore) -> Self {
        Self { store: store.clone(), all: Vec::new(), oids: HashSet::new() }
    }

    /// Of two names with one hash, the later takes the next oid that is free.
    fn new_oid(&mut self, name: &str) -> u32 {
        (oid_of_name(name)..OIDS.end).chain(OIDS).find(|oid| self.oids.insert(*oid)).unwrap_or_default()
    }

    /// Adds the tables and views.
    pub(super) fn read_names(&mut self) -> Result<()> {
        let mut queries: HashMap<String, Option<String>> =
            Store::new(self.store.clone()).query_as("SHOW VIEWS", ())?.into_iter().collect();
        for (name, kind) in list(&self.store)? {
            let kind = match &*kind {
                "table" => 'r',
                "view" => 'v',
                _ => 'm',
            };
            let (query, oid) = (queries.remove(&name).flatten(), self.new_oid(&name));
            self.all.push(Relation { query, ..Relation::new(oid, name, kind) });
        }
        Ok(())
    }

    /// Adds the declared columns, the primary keys and the indexes. This reads no rows.
    pub(super) fn read_definitions(&mut self) -> Result<()> {
        let store = Store::new(self.store.clone());
        // Asking for a table's definition opens its log, which on Kafka takes two requests.
        let defined = HashSet::<String>::from_iter(self.store.defined_names()?);
        for at in 0..self.all.len() {
            let Relation { name, kind: 'r' | 'm', .. } = &self.all[at] else { continue };
            if !defined.contains(name) {
                continue;
            }
            let Some(Definition { schema, indexes, .. }) =
                if_readable(store.table(name).and_then(|table| table.definition()))?
            else {
                continue;
            };
            if let Some(schema) = schema {
                let key_name = format!("{name}_pkey");
                self.all[at].columns = schema.columns().iter().map(Attribute::declared).collect();
                if schema.key().len() > 0 {
                    self.add_index(at, key_name, schema.key(), true);
                }
            }
            for index in indexes {
                self.add_index(at, index.name().into(), index.fields().iter().map(String::as_str), false);
            }
        }
        Ok(())
    }

    fn add_index<'a>(
        &mut self,
        at: usize,
        name: String,
        fields: impl Iterator<Item = &'a str>,
        is_primary: bool,
    ) {
        // Two tables may each have an index of one name.
        let oid = self.new_oid(&format!("{}/{name}", self.all[at].name));
        let table = &mut self.all[at];
        table.has_index = true;
        let (places, columns) = fields
            .map(|field| match table.numbered().find(|(_, column)| column.name == field) {
                Some((place, column)) => (place, Attribute::loose(field.into(), column.ty)),
                None => (0, Attribute::loose(field.into(), SizedType::named("json"))),
            })
            .unzip();
        let index = Some(Index { table_oid: table.oid, table: table.name.clone(), is_primary, places });
        self.all.push(Relation { columns, index, ..Relation::new(oid, name, 'i') });
    }

    /// Finds the columns of the views and undeclared tables among `wanted`, from their rows. One that cannot be read
    /// has none, unless it is the only one that is wanted.
    pub(super) fn read_columns(&mut self, wanted: &HashSet<u32>) -> Result<()> {
        for relation in &mut self.all {
            if wanted.contains(&relation.oid) && relation.columns.is_empty() {
                let columns = describe(&self.store, &relation.name);
                relation.columns =
                    if wanted.len() == 1 { columns? } else { if_readable(columns)?.unwrap_or_default() };
            }
        }
        Ok(())
    }

    pub(super) fn of_kind(&self, kinds: &'static str) -> impl Iterator<Item = &Relation> {
        self.all.iter().filter(move |relation| kinds.contains(relation.kind))
    }

    pub(super) fn indexes(&self) -> impl Iterator<Item = (&Relation, &Index)> {
        self.all.iter().filter_map(|relation| Some((relation, relation.index.as_ref()?)))
    }

    pub(super) fn primary_keys(&self) -> impl Iterator<Item = (&Relation, &Index)> {
        self.indexes().filter(|(_, index)| index.is_primary)
    }
}

fn describe(store: &LocalStore, name: &str) -> Result<Vec<Attribute>> {
    let text = format!("SELECT * FROM {}", quoted(name));
    let statement = Statement { in_transaction: false, text, parameters: Parameters::new(())? };
    let columns = LocalSession::new(store.clone()).describe(&statement)?.columns;
    Ok(columns
        .into_iter()
        .map(|(name, ty)| Attribute::loose(name, SizedType::named(&ty.to_string())))
        .collect())
}

/// One table in trouble must not hide the others. A query that is cancelled must still end.
fn if_readable<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Cancelled => Err(error),
        outcome => Ok(outcome.ok()),
    }
}
