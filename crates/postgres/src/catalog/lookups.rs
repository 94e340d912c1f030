//! The tables in which [functions](super::functions) look things up. Their columns have names of their own, so that
//! an argument such as `oid` keeps its meaning inside the look-up.

use serde_json::{Value, json};

use super::pg_catalog;
use super::quote::{quoted, shown};
use super::relations::oid_of_name;
use super::table::{Detail, NAMESPACES, Table};
use super::types::TYPES;

const COLUMNS: &str = "_of text, _text text, _oid bigint";

/// What a SELECT reads once it has been [cut out](super::empty).
pub(super) const NOTHING: Table = Table::empty("lookup.nothing");

pub(super) const TABLES: &[Table] = &[
    NOTHING,
    Table {
        name: "lookup.regclass",
        columns: COLUMNS,
        detail: Detail::Definitions,
        rows: |facts| {
            let system = pg_catalog::TABLES
                .iter()
                .map(|table| (oid_of_name(table.name), &table.name["pg_catalog.".len()..]));
            let own = facts.relations.all.iter().map(|relation| (relation.oid, &*relation.name));
            spellings(own.chain(system).map(|(oid, name)| (oid, name.into(), shown(name))))
        },
    },
    Table {
        name: "lookup.regtype",
        columns: COLUMNS,
        detail: Detail::Nothing,
        rows: |_| {
            spellings(TYPES.iter().flat_map(|ty| {
                let (name, array) = (ty.sql_name, format!("{}[]", ty.sql_name));
                let arrays = [format!("_{}", ty.name), format!("{}[]", ty.name), array.clone()];
                let plain = [ty.name, name].map(|spelling| (ty.oid, spelling.into(), name.into()));
                plain.into_iter().chain(arrays.map(|spelling| (ty.array_oid, spelling, array.clone())))
            }))
        },
    },
    Table {
        name: "lookup.regnamespace",
        columns: COLUMNS,
        detail: Detail::Nothing,
        rows: |_| spellings(NAMESPACES.into_iter().map(|(oid, name)| (oid, name.into(), name.into()))),
    },
    Table {
        name: "lookup.setting",
        columns: COLUMNS,
        detail: Detail::Nothing,
        rows: |facts| facts.settings().map(|(name, value)| json!([name.to_lowercase(), value])).collect(),
    },
    Table {
        name: "lookup.view",
        columns: COLUMNS,
        detail: Detail::Names,
        rows: |facts| {
            facts.relations.of_kind("vm").map(|view| json!([view.oid.to_string(), view.query])).collect()
        },
    },
    Table {
        name: "lookup.constraint",
        columns: COLUMNS,
        detail: Detail::Definitions,
        rows: |facts| {
            let keys = facts.relations.primary_keys();
            keys.map(|(key, _)| json!([key.oid.to_string(), format!("PRIMARY KEY ({})", key.column_list())]))
                .collect()
        },
    },
    // By an index's oid, and by that with the number of a column, or with 0 for the short form of the whole.
    Table {
        name: "lookup.index",
        columns: COLUMNS,
        detail: Detail::Definitions,
        rows: |facts| {
            Vec::from_iter(facts.relations.indexes().flat_map(|(relation, index)| {
                let whole = json!([relation.oid.to_string(), relation.index_definition(index, "public.")]);
                let columns = relation.numbered().map(|(number, column)| (number, shown(&column.name)));
                let parts = columns.chain([(0, relation.index_definition(index, ""))]);
                parts.map(|(number, text)| json!([format!("{} {number}", relation.oid), text])).chain([whole])
            }))
        },
    },
];

/// A row for each way to write each of `objects`, which are an oid, a name, and how that is shown. If two may be
/// written alike, the one with just that name wins, and then the earlier.
fn spellings(objects: impl Iterator<Item = (u32, String, String)>) -> Vec<Value> {
    let objects = Vec::from_iter(objects);
    let exact = objects
        .iter()
        .flat_map(|it @ (oid, name, _)| [oid.to_string(), quoted(name), name.clone()].map(|of| (of, it)));
    let folded = objects.iter().map(|it| (it.1.to_lowercase(), it));
    let mut seen = std::collections::HashSet::new();
    let distinct = exact.chain(folded).filter(|(of, _)| seen.insert(of.clone()));
    distinct.map(|(of, (oid, _, text))| json!([of, text, oid])).collect()
}
