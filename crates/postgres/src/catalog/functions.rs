//! The catalog's functions and casts, as keyfold's SQL.

use super::quote::literal;
use crate::settings::Settings;

/// The names of functions and types here that do not start with `pg_`, but for `version`.
pub(super) const UNPREFIXED: [&str; 21] = [
    "user",
    "current_user",
    "session_user",
    "current_role",
    "current_catalog",
    "current_database",
    "current_schema",
    "current_schemas",
    "current_setting",
    "format_type",
    "obj_description",
    "col_description",
    "shobj_description",
    "regclass",
    "regtype",
    "regnamespace",
    "regproc",
    "to_regclass",
    "to_regtype",
    "to_regnamespace",
    "getdatabaseencoding",
];

/// The types whose values are oids, and are read and shown as names.
pub(super) const NAMED_OIDS: [&str; 3] = ["regclass", "regtype", "regnamespace"];

/// The SQL for a call of `name`. Each of `arguments` is in brackets.
pub(super) fn call(name: &str, arguments: &[String], settings: &Settings) -> Option<String> {
    let text = |text: &str| format!("{}::text", literal(text));
    Some(match (name, arguments) {
        ("version", []) => {
            let (theirs, ours) = (settings.get("server_version")?, env!("CARGO_PKG_VERSION"));
            text(&format!("PostgreSQL {theirs} (keyfold {ours})"))
        }
        ("user" | "current_user" | "session_user" | "current_role", []) | ("pg_get_userbyid", [_]) => {
            text(settings.user())
        }
        ("current_catalog" | "current_database", []) => text(settings.database()),
        ("current_schema", []) => text("public"),
        ("getdatabaseencoding" | "pg_client_encoding", []) => text("UTF8"),
        ("pg_encoding_to_char", [code]) => format!("CASE {code} WHEN 6 THEN 'UTF8' END"),
        ("pg_is_in_recovery" | "pg_is_other_temp_schema", _) => "false".into(),
        ("pg_my_temp_schema", []) => "0".into(),
        ("current_setting", [name]) => setting(name, "false"),
        ("current_setting", [name, may_be_missing]) => setting(name, may_be_missing),
        // Every schema is on the search path.
        (
            "pg_table_is_visible"
            | "pg_type_is_visible"
            | "pg_function_is_visible"
            | "pg_collation_is_visible",
            [oid],
        ) => {
            format!("CASE WHEN {oid} IS NOT NULL THEN true END")
        }
        // There are no comments, sequences, partitions or advisory locks.
        ("obj_description" | "col_description" | "shobj_description", _)
        | ("pg_get_serial_sequence" | "pg_get_partkeydef" | "pg_advisory_unlock_all", _) => {
            "NULL::text".into()
        }
        // A size is unknown, since finding it would open the table.
        ("pg_table_size" | "pg_relation_size" | "pg_total_relation_size" | "pg_indexes_size", _) => {
            "NULL::bigint".into()
        }
        ("pg_size_pretty", [bytes]) => {
            let units = (0..).zip(["bytes", "kB", "MB", "GB", "TB"]).map(|(power, unit)| {
                let count = format!("round({bytes} / {})", 1_u64 << (10 * power));
                format!("WHEN abs({count}) < 10240 THEN {count}::text || ' {unit}' ")
            });
            format!("CASE {}END", String::from_iter(units))
        }
        // Expressions are stored as their text.
        ("pg_get_expr", [expression, ..]) => format!("{expression}::text"),
        ("pg_get_viewdef", [view, ..]) => look_up("view", "_text", &cast("regclass", view)?),
        ("pg_get_constraintdef", [oid, ..]) => look_up("constraint", "_text", oid),
        ("pg_get_indexdef", [oid]) => look_up("index", "_text", oid),
        ("pg_get_indexdef", [oid, column, _]) => {
            look_up("index", "_text", &format!("({oid}::text || ' ' || {column}::text)"))
        }
        ("format_type", [oid, modifier]) => {
            let size = format!("({modifier}::integer - 4)");
            let digits = format!("div({size}, 65536)::text || ',' || ({size} % 65536)::text");
            let sizes = format!("CASE {oid} WHEN 1043 THEN {size}::text WHEN 1700 THEN {digits} END");
            let name = look_up("regtype", "_text", oid);
            format!("{name} || coalesce(CASE WHEN {size} >= 0 THEN '(' || {sizes} || ')' END, '')")
        }
        (_, [name_of_object]) => oid_if_any(named_oid(name.strip_prefix("to_")?)?, name_of_object),
        _ => return None,
    })
}

/// The SQL for a cast of `value`, which is in brackets, to a type that keyfold lacks or knows only without its schema.
pub(super) fn cast(ty: &str, value: &str) -> Option<String> {
    Some(match ty {
        "oid" => format!("{value}::bigint"),
        "name" | "char" | "bpchar" => format!("{value}::text"),
        "text" | "varchar" | "bool" | "int2" | "int4" | "int8" | "float4" | "float8" | "numeric" => {
            format!("{value}::{ty}")
        }
        "regproc" => without_schema(value),
        _ if let Some(ty) = ty.strip_prefix("shown ") => {
            format!("coalesce({}, {value}::text)", look_up(named_oid(ty)?, "_text", value))
        }
        _ => {
            let (oid, failure) =
                (oid_if_any(named_oid(ty)?, value), failure(&format!("there is no {ty}"), value));
            format!("coalesce(TRY_CAST({value}::text AS bigint), {oid}, {failure})")
        }
    })
}

pub(super) fn named_oid(ty: &str) -> Option<&'static str> {
    NAMED_OIDS.into_iter().find(|known| *known == ty)
}

/// The oid of the object of the type `ty` that is called `name`, or null.
pub(super) fn oid_if_any(ty: &str, name: &str) -> String {
    let name = without_schema(name);
    look_up(ty, "_oid", &format!("(CASE WHEN starts_with({name}, '\"') THEN {name} ELSE lower({name}) END)"))
}

fn without_schema(name: &str) -> String {
    format!(r#"regexp_replace({name}::text, '^"?(public|pg_catalog)"?\.', '', 'i')"#)
}

fn setting(name: &str, may_be_missing: &str) -> String {
    let (value, failure) =
        (look_up("setting", "_text", &format!("lower({name})")), failure("there is no setting", name));
    format!("coalesce({value}, CASE WHEN NOT {may_be_missing} THEN {failure}::text END)")
}

fn look_up(table: &str, column: &str, key: &str) -> String {
    format!("(SELECT {column} FROM \"lookup.{table}\" WHERE _of = {key}::text)")
}

/// Fails with `message` if it is evaluated, unless `name` is null. A bad cast is SQL's only way to fail.
pub(super) fn failure(message: &str, name: &str) -> String {
    format!("('{message} ' || {name}::text)::bigint")
}
