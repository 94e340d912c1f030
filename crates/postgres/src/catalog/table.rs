//! How a table of the catalog is defined.

use std::collections::HashSet;

use serde_json::Value;

use super::relations::{Attribute, Relation, Relations};
use crate::settings::Settings;

// These are the oids that PostgreSQL gives them.
pub(super) const CATALOG_OID: u32 = 11;
pub(super) const PUBLIC_OID: u32 = 2200;
pub(super) const NAMESPACES: [(u32, &str); 3] =
    [(CATALOG_OID, "pg_catalog"), (PUBLIC_OID, "public"), (13_000, "information_schema")];

/// How much of the store must be read to fill a table, from the cheapest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Detail {
    Nothing,
    Names,
    Definitions,
    Columns,
}

pub(super) struct Table {
    /// With its schema. This is also its name in the store that a query runs on.
    pub(super) name: &'static str,
    /// Declarations, with commas between. A table that has none is always empty, and takes any name as a column's.
    pub(super) columns: &'static str,
    pub(super) detail: Detail,
    /// Each row is an array of the first columns. The rest have their defaults, or are null.
    pub(super) rows: fn(&Facts<'_>) -> Vec<Value>,
}

impl Table {
    pub(super) const fn empty(name: &'static str) -> Self {
        Self { name, columns: "", detail: Detail::Nothing, rows: |_| Vec::new() }
    }

    pub(super) fn is_always_empty(&self) -> bool {
        self.columns.is_empty()
    }

    pub(super) fn declarations(&self) -> impl Iterator<Item = &'static str> {
        self.columns.split(", ")
    }

    pub(super) fn has_column(&self, name: &str) -> bool {
        self.declarations().any(|column| column.split(' ').next() == Some(name))
    }
}

/// What rows are made from.
pub(super) struct Facts<'a> {
    pub(super) settings: &'a Settings,
    pub(super) relations: Relations,
    /// The oids of the relations whose columns the query can give.
    pub(super) wanted: HashSet<u32>,
}

impl Facts<'_> {
    /// The columns of the wanted relations, each with its number.
    pub(super) fn columns(&self) -> impl Iterator<Item = (&Relation, usize, &Attribute)> {
        let wanted = self.relations.all.iter().filter(|relation| self.wanted.contains(&relation.oid));
        wanted
            .flat_map(|relation| relation.numbered().map(move |(number, column)| (relation, number, column)))
    }

    pub(super) fn settings(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.settings.iter().chain([("default_table_access_method", "heap")])
    }
}
