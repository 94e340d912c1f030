//! The types that `pg_type` lists.

use keyfold_store::ColumnType;

/// The bytes that PostgreSQL adds to a declared size in a type modifier.
const MODIFIER_BASE: i64 = 4;

#[derive(Clone, Copy)]
pub(super) struct PgType {
    pub(super) oid: u32,
    pub(super) array_oid: u32,
    /// Such as `int4`.
    pub(super) name: &'static str,
    /// Such as `integer`.
    pub(super) sql_name: &'static str,
    /// In bytes, or -1 if that varies.
    pub(super) len: i16,
    pub(super) category: char,
}

const fn of(oids: [u32; 2], name: &'static str, sql_name: &'static str, len: i16, category: char) -> PgType {
    PgType { oid: oids[0], array_oid: oids[1], name, sql_name, len, category }
}

const JSON: PgType = of([114, 199], "json", "json", -1, 'U');

/// Those of columns and parameters, and those that drivers look up.
pub(super) const TYPES: [PgType; 17] = [
    of([16, 1000], "bool", "boolean", 1, 'B'),
    of([19, 1003], "name", "name", 256, 'S'),
    of([20, 1016], "int8", "bigint", 8, 'N'),
    of([21, 1005], "int2", "smallint", 2, 'N'),
    of([23, 1007], "int4", "integer", 4, 'N'),
    of([25, 1009], "text", "text", -1, 'S'),
    of([26, 1028], "oid", "oid", 4, 'N'),
    JSON,
    of([700, 1021], "float4", "real", 4, 'N'),
    of([701, 1022], "float8", "double precision", 8, 'N'),
    of([1043, 1015], "varchar", "character varying", -1, 'S'),
    of([1082, 1182], "date", "date", 4, 'D'),
    of([1114, 1115], "timestamp", "timestamp without time zone", 8, 'D'),
    of([1184, 1185], "timestamptz", "timestamp with time zone", 8, 'D'),
    of([1186, 1187], "interval", "interval", 16, 'T'),
    of([1700, 1231], "numeric", "numeric", -1, 'N'),
    of([3802, 3807], "jsonb", "jsonb", -1, 'U'),
];

impl PgType {
    /// The type with either of its names. JSON holds the values of any other.
    pub(super) fn named(name: &str) -> Self {
        TYPES.into_iter().find(|ty| ty.name == name || ty.sql_name == name).unwrap_or(JSON)
    }

    pub(super) fn storage(self) -> char {
        if self.len < 0 { 'x' } else { 'p' }
    }
}

/// The type of a column, with the size that it was declared with.
#[derive(Clone, Copy)]
pub(super) struct SizedType {
    pub(super) ty: PgType,
    pub(super) max_chars: Option<u32>,
    /// A precision and a scale.
    pub(super) digits: Option<(u16, u16)>,
}

impl SizedType {
    pub(super) fn named(name: &str) -> Self {
        Self { ty: PgType::named(name), max_chars: None, digits: None }
    }

    pub(super) fn declared(kind: ColumnType) -> Self {
        match kind {
            ColumnType::Text(max_chars @ Some(_)) => Self { max_chars, ..Self::named("varchar") },
            ColumnType::Numeric(digits) => Self { digits, ..Self::named("numeric") },
            _ => Self::named(&kind.to_string()),
        }
    }

    /// The size as `atttypmod` packs it. A length that does not fit there is no limit in practice.
    pub(super) fn modifier(self) -> i32 {
        let digits = self.digits.map(|(precision, scale)| i64::from(precision) << 16 | i64::from(scale));
        let size = self.max_chars.map(i64::from).or(digits);
        size.and_then(|size| (size + MODIFIER_BASE).try_into().ok()).unwrap_or(-1)
    }
}
