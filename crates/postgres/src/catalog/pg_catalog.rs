//! The tables of `pg_catalog`. They list what users have made, and not themselves.

use serde_json::json;

use super::relations::Relation;
use super::table::{CATALOG_OID, Detail, NAMESPACES, PUBLIC_OID, Table};
use super::types::TYPES;

const HEAP_OID: u32 = 2;
const BTREE_OID: u32 = 403;

pub(super) const PG_CLASS: Table = Table {
    name: "pg_catalog.pg_class",
    columns: "oid bigint, relname text, relnamespace bigint, relkind text, relam bigint, relhasindex boolean, \
        relhasrules boolean, relowner bigint default 10, reltype bigint default 0, reloftype bigint default 0, \
        reltablespace bigint default 0, reltoastrelid bigint default 0, relpages integer default 0, \
        reltuples real default -1, relisshared boolean default false, relpersistence text default 'p', \
        relchecks smallint default 0, relhastriggers boolean default false, relhassubclass boolean default false, \
        relrowsecurity boolean default false, relforcerowsecurity boolean default false, \
        relispopulated boolean default true, relreplident text default 'd', relispartition boolean default false, \
        relacl text, reloptions text, relpartbound text",
    detail: Detail::Definitions,
    rows: |facts| {
        let row = |&Relation { oid, ref name, kind, has_index, .. }| {
            let method = match kind {
                'v' => 0,
                'i' => BTREE_OID,
                _ => HEAP_OID,
            };
            json!([oid, name, PUBLIC_OID, kind, method, has_index, matches!(kind, 'v' | 'm')])
        };
        facts.relations.all.iter().map(row).collect()
    },
};

pub(super) const TABLES: &[Table] = &[
    PG_CLASS,
    Table {
        name: "pg_catalog.pg_attribute",
        columns: "attrelid bigint, attname text, attnum smallint, atttypid bigint, atttypmod integer, \
            attlen smallint, attstorage text, attnotnull boolean, atthasdef boolean, attndims integer default 0, \
            attstattarget integer default -1, attcompression text default '', attidentity text default '', \
            attgenerated text default '', attisdropped boolean default false, attislocal boolean default true, \
            attinhcount integer default 0, attcollation bigint default 0, attacl text, attoptions text, \
            attfdwoptions text",
        detail: Detail::Columns,
        rows: |facts| {
            Vec::from_iter(facts.columns().map(|(relation, number, column)| {
                let (name, ty, modifier) = (&column.name, column.ty.ty, column.ty.modifier());
                let (is_required, has_default) = (!column.is_nullable, column.default.is_some());
                json!([
                    relation.oid,
                    name,
                    number,
                    ty.oid,
                    modifier,
                    ty.len,
                    ty.storage(),
                    is_required,
                    has_default
                ])
            }))
        },
    },
    Table {
        name: "pg_catalog.pg_attrdef",
        columns: "adrelid bigint, adnum smallint, adbin text",
        detail: Detail::Definitions,
        rows: |facts| {
            Vec::from_iter(facts.relations.all.iter().flat_map(|table| {
                table
                    .numbered()
                    .filter_map(|(number, column)| Some(json!([table.oid, number, column.default.as_ref()?])))
            }))
        },
    },
    Table {
        name: "pg_catalog.pg_index",
        columns: "indexrelid bigint, indrelid bigint, indnatts smallint, indnkeyatts smallint, indisunique boolean, \
            indisprimary boolean, indkey text, indoption text, indclass text, indcollation text, \
            indnullsnotdistinct boolean default false, indisexclusion boolean default false, \
            indimmediate boolean default true, indisclustered boolean default false, \
            indisvalid boolean default true, indisready boolean default true, indislive boolean default true, \
            indisreplident boolean default false, indexprs text, indpred text",
        detail: Detail::Definitions,
        rows: |facts| {
            Vec::from_iter(facts.relations.indexes().map(|(relation, index)| {
                let (len, is_key, places) =
                    (index.places.len(), index.is_primary, joined(&index.places, " "));
                let zeros = joined(&vec![0; len], " ");
                json!([relation.oid, index.table_oid, len, len, is_key, is_key, places, zeros, zeros, zeros])
            }))
        },
    },
    Table {
        name: "pg_catalog.pg_constraint",
        columns: "oid bigint, conname text, connamespace bigint, conrelid bigint, conindid bigint, conkey text, \
            contype text default 'p', condeferrable boolean default false, condeferred boolean default false, \
            convalidated boolean default true, contypid bigint default 0, conparentid bigint default 0, \
            confrelid bigint default 0, confupdtype text default ' ', confdeltype text default ' ', \
            confmatchtype text default ' ', conislocal boolean default true, coninhcount integer default 0, \
            connoinherit boolean default true, confkey text, conbin text",
        detail: Detail::Definitions,
        rows: |facts| {
            Vec::from_iter(facts.relations.primary_keys().map(|(key, index)| {
                let places = format!("{{{}}}", joined(&index.places, ","));
                json!([key.oid, key.name, PUBLIC_OID, index.table_oid, key.oid, places])
            }))
        },
    },
    Table {
        name: "pg_catalog.pg_type",
        columns: "oid bigint, typname text, typnamespace bigint, typlen smallint, typcategory text, \
            typstorage text, typinput text, typelem bigint, typarray bigint, typowner bigint default 10, \
            typtype text default 'b', typisdefined boolean default true, typdelim text default ',', \
            typrelid bigint default 0, typnotnull boolean default false, typbasetype bigint default 0, \
            typtypmod integer default -1, typndims integer default 0, typcollation bigint default 0, \
            typdefault text, typacl text",
        detail: Detail::Nothing,
        rows: |_| {
            Vec::from_iter(TYPES.iter().flat_map(|ty| {
                let (input, array) = (format!("{}in", ty.name), format!("_{}", ty.name));
                [
                    json!([
                        ty.oid,
                        ty.name,
                        CATALOG_OID,
                        ty.len,
                        ty.category,
                        ty.storage(),
                        input,
                        0,
                        ty.array_oid
                    ]),
                    json!([ty.array_oid, array, CATALOG_OID, -1, 'A', 'x', "array_in", ty.oid, 0]),
                ]
            }))
        },
    },
    Table {
        name: "pg_catalog.pg_namespace",
        columns: "oid bigint, nspname text, nspowner bigint default 10, nspacl text",
        detail: Detail::Nothing,
        rows: |_| NAMESPACES.map(|namespace| json!(namespace)).into(),
    },
    Table {
        name: "pg_catalog.pg_am",
        columns: "oid bigint, amname text, amtype text",
        detail: Detail::Nothing,
        rows: |_| vec![json!([HEAP_OID, "heap", 't']), json!([BTREE_OID, "btree", 'i'])],
    },
    Table {
        name: "pg_catalog.pg_opclass",
        columns: "oid bigint, opcname text, opcmethod bigint, opcdefault boolean",
        detail: Detail::Nothing,
        rows: |_| vec![json!([0, "default_ops", BTREE_OID, true])],
    },
    Table {
        name: "pg_catalog.pg_tablespace",
        columns: "oid bigint, spcname text, spcowner bigint default 10, spcacl text, spcoptions text",
        detail: Detail::Nothing,
        rows: |_| vec![json!([1663, "pg_default"])],
    },
    Table {
        name: "pg_catalog.pg_database",
        columns: "datname text, oid bigint default 5, datdba bigint default 10, encoding integer default 6, \
            datlocprovider text default 'c', datistemplate boolean default false, \
            datallowconn boolean default true, datconnlimit integer default -1, dattablespace bigint default 1663, \
            datcollate text default 'C', datctype text default 'C', daticulocale text, datacl text",
        detail: Detail::Nothing,
        rows: |facts| vec![json!([facts.settings.database()])],
    },
    Table {
        name: "pg_catalog.pg_roles",
        columns: "rolname text, oid bigint default 10, rolsuper boolean default false, \
            rolinherit boolean default true, rolcreaterole boolean default false, \
            rolcreatedb boolean default false, rolcanlogin boolean default true, \
            rolreplication boolean default false, rolconnlimit integer default -1, rolvaliduntil timestamptz, \
            rolbypassrls boolean default false, rolconfig text",
        detail: Detail::Nothing,
        rows: |facts| vec![json!([facts.settings.user()])],
    },
    Table {
        name: "pg_catalog.pg_settings",
        columns: "name text, setting text",
        detail: Detail::Nothing,
        rows: |facts| facts.settings().map(|setting| json!(setting)).collect(),
    },
    Table {
        name: "pg_catalog.pg_description",
        columns: "objoid bigint, classoid bigint, objsubid integer, description text",
        detail: Detail::Nothing,
        rows: |_| Vec::new(),
    },
    Table {
        name: "pg_catalog.pg_tables",
        columns: "schemaname text, tablename text, tableowner text, tablespace text, hasindexes boolean, \
            hasrules boolean default false, hastriggers boolean default false, rowsecurity boolean default false",
        detail: Detail::Definitions,
        rows: |facts| {
            let row = |table: &Relation| {
                json!(["public", table.name, facts.settings.user(), null, table.has_index])
            };
            facts.relations.of_kind("r").map(row).collect()
        },
    },
    Table {
        name: "pg_catalog.pg_views",
        columns: "schemaname text, viewname text, viewowner text, definition text",
        detail: Detail::Names,
        rows: |facts| {
            let row = |view: &Relation| json!(["public", view.name, facts.settings.user(), view.query]);
            facts.relations.of_kind("v").map(row).collect()
        },
    },
    Table {
        name: "pg_catalog.pg_matviews",
        columns: "schemaname text, matviewname text, matviewowner text, tablespace text, hasindexes boolean, \
            ispopulated boolean, definition text",
        detail: Detail::Definitions,
        rows: |facts| {
            Vec::from_iter(facts.relations.of_kind("m").map(|view| {
                json!(["public", view.name, facts.settings.user(), null, view.has_index, true, view.query])
            }))
        },
    },
    Table {
        name: "pg_catalog.pg_indexes",
        columns: "schemaname text, tablename text, indexname text, tablespace text, indexdef text",
        detail: Detail::Definitions,
        rows: |facts| {
            Vec::from_iter(facts.relations.indexes().map(|(relation, index)| {
                json!([
                    "public",
                    index.table,
                    relation.name,
                    null,
                    relation.index_definition(index, "public.")
                ])
            }))
        },
    },
    Table::empty("pg_catalog.pg_auth_members"),
    Table::empty("pg_catalog.pg_collation"),
    Table::empty("pg_catalog.pg_enum"),
    Table::empty("pg_catalog.pg_extension"),
    Table::empty("pg_catalog.pg_foreign_server"),
    Table::empty("pg_catalog.pg_foreign_table"),
    Table::empty("pg_catalog.pg_inherits"),
    Table::empty("pg_catalog.pg_partitioned_table"),
    Table::empty("pg_catalog.pg_policy"),
    Table::empty("pg_catalog.pg_proc"),
    Table::empty("pg_catalog.pg_publication"),
    Table::empty("pg_catalog.pg_publication_namespace"),
    Table::empty("pg_catalog.pg_publication_rel"),
    Table::empty("pg_catalog.pg_range"),
    Table::empty("pg_catalog.pg_rewrite"),
    Table::empty("pg_catalog.pg_sequence"),
    Table::empty("pg_catalog.pg_sequences"),
    Table::empty("pg_catalog.pg_shdescription"),
    Table::empty("pg_catalog.pg_statistic_ext"),
    Table::empty("pg_catalog.pg_trigger"),
];

fn joined(numbers: &[usize], separator: &str) -> String {
    Vec::from_iter(numbers.iter().map(usize::to_string)).join(separator)
}
