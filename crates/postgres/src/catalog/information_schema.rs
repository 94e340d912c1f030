//! The tables of `information_schema`.

use serde_json::json;

use super::table::{Detail, NAMESPACES, Table};
use super::types::SizedType;

pub(super) const TABLES: &[Table] = &[
    Table {
        name: "information_schema.schemata",
        columns: "catalog_name text, schema_name text, schema_owner text",
        detail: Detail::Nothing,
        rows: |facts| {
            NAMESPACES.map(|(_, name)| json!([facts.settings.database(), name, facts.settings.user()])).into()
        },
    },
    Table {
        name: "information_schema.tables",
        columns: "table_catalog text, table_schema text, table_name text, table_type text, is_insertable_into text",
        detail: Detail::Names,
        rows: |facts| {
            Vec::from_iter(facts.relations.of_kind("rv").map(|table| {
                let (kind, is_insertable) =
                    if table.kind == 'r' { ("BASE TABLE", "YES") } else { ("VIEW", "NO") };
                json!([facts.settings.database(), "public", table.name, kind, is_insertable])
            }))
        },
    },
    Table {
        name: "information_schema.views",
        columns: "table_catalog text, table_schema text, table_name text, view_definition text, \
            check_option text default 'NONE', is_updatable text default 'NO', is_insertable_into text default 'NO'",
        detail: Detail::Names,
        rows: |facts| {
            let views = facts.relations.of_kind("v");
            views.map(|view| json!([facts.settings.database(), "public", view.name, view.query])).collect()
        },
    },
    Table {
        name: "information_schema.columns",
        columns: "table_catalog text, table_schema text, table_name text, column_name text, \
            ordinal_position integer, column_default text, is_nullable text, data_type text, \
            character_maximum_length bigint, numeric_precision integer, numeric_precision_radix integer, \
            numeric_scale integer, datetime_precision integer, udt_catalog text, udt_schema text, udt_name text, \
            collation_name text, domain_name text, is_identity text default 'NO', \
            is_generated text default 'NEVER', generation_expression text",
        detail: Detail::Columns,
        rows: |facts| {
            let columns = facts.columns().filter(|(table, ..)| matches!(table.kind, 'r' | 'v'));
            Vec::from_iter(columns.map(|(table, number, column)| {
                let (database, SizedType { ty, max_chars, .. }) = (facts.settings.database(), column.ty);
                let (precision, radix, scale) = numeric_size(column.ty);
                let second_digits =
                    matches!(ty.category, 'D' | 'T').then_some(if ty.name == "date" { 0 } else { 6 });
                let is_nullable = if column.is_nullable { "YES" } else { "NO" };
                json!([
                    database,
                    "public",
                    table.name,
                    column.name,
                    number,
                    column.default,
                    is_nullable,
                    ty.sql_name,
                    max_chars,
                    precision,
                    radix,
                    scale,
                    second_digits,
                    database,
                    "pg_catalog",
                    ty.name
                ])
            }))
        },
    },
    Table {
        name: "information_schema.table_constraints",
        columns: "constraint_catalog text, constraint_schema text, constraint_name text, table_catalog text, \
            table_schema text, table_name text, constraint_type text default 'PRIMARY KEY', \
            is_deferrable text default 'NO', initially_deferred text default 'NO', enforced text default 'YES'",
        detail: Detail::Definitions,
        rows: |facts| {
            let (database, keys) = (facts.settings.database(), facts.relations.primary_keys());
            keys.map(|(key, index)| json!([database, "public", key.name, database, "public", index.table]))
                .collect()
        },
    },
    Table {
        name: "information_schema.key_column_usage",
        columns: "constraint_catalog text, constraint_schema text, constraint_name text, table_catalog text, \
            table_schema text, table_name text, column_name text, ordinal_position integer, \
            position_in_unique_constraint integer",
        detail: Detail::Definitions,
        rows: |facts| {
            let database = facts.settings.database();
            Vec::from_iter(facts.relations.primary_keys().flat_map(|(key, index)| {
                key.numbered().map(move |(number, column)| {
                    json!([
                        database,
                        "public",
                        key.name,
                        database,
                        "public",
                        index.table,
                        column.name,
                        number
                    ])
                })
            }))
        },
    },
    Table::empty("information_schema.check_constraints"),
    Table::empty("information_schema.referential_constraints"),
    Table::empty("information_schema.routines"),
    Table::empty("information_schema.sequences"),
    Table::empty("information_schema.triggers"),
];

/// The precision, its radix, and the scale.
fn numeric_size(SizedType { ty, digits, .. }: SizedType) -> (Option<u16>, Option<u8>, Option<u16>) {
    match ty.name {
        "int2" | "int4" | "int8" => (Some(8 * ty.len.unsigned_abs()), Some(2), Some(0)),
        "float4" => (Some(24), Some(2), None),
        "float8" => (Some(53), Some(2), None),
        "numeric" => (digits.map(|(precision, _)| precision), Some(10), digits.map(|(_, scale)| scale)),
        _ => (None, None, None),
    }
}
