//! One value, between keyfold's JSON and PostgreSQL's text and binary forms.

mod numeric;
mod time;

use std::borrow::Cow;

use bytes::Buf;
use keyfold_rows::{Number, Raw, SqlType};

use crate::error::{PgError, PgResult};

/// Each type, its oid, the oid of its arrays, and its size or else -1.
const TYPES: [(SqlType, u32, u32, i16); 13] = [
    (SqlType::SmallInt, 21, 1005, 2),
    (SqlType::Integer, 23, 1007, 4),
    (SqlType::BigInt, 20, 1016, 8),
    (SqlType::Numeric, 1700, 1231, -1),
    (SqlType::Real, 700, 1021, 4),
    (SqlType::Double, 701, 1022, 8),
    (SqlType::Boolean, 16, 1000, 1),
    (SqlType::Text, 25, 1009, -1),
    (SqlType::Date, 1082, 1182, 4),
    (SqlType::Timestamp, 1114, 1115, 8),
    (SqlType::TimestampTz, 1184, 1185, 8),
    (SqlType::Interval, 1186, 1187, 16),
    (SqlType::Json, 114, 199, -1),
];

const BYTEA: u32 = 17;
const OID: u32 = 26;
const UUID: u32 = 2950;
const JSONB: u32 = 3802;
/// name, unknown, char(n) and varchar, whose binary form is their text.
const OTHER_TEXTS: [u32; 4] = [19, 705, 1042, 1043];
/// Of name, char(n), varchar, oid, uuid and jsonb.
const OTHER_ARRAYS: [u32; 6] = [1003, 1014, 1015, 1028, 2951, 3807];

/// PostgreSQL's number for `ty`.
pub fn oid_of(ty: SqlType) -> u32 {
    TYPES[ty as usize].1
}

pub(crate) fn array_oid_of(ty: SqlType) -> u32 {
    TYPES[ty as usize].2
}

/// The bytes of a binary value of `ty`, or -1 if that varies.
pub fn size_of_type(ty: SqlType) -> i16 {
    TYPES[ty as usize].3
}

/// The type that holds values of PostgreSQL's type `oid`.
pub(crate) fn type_of(oid: u32) -> Option<SqlType> {
    match oid {
        OID => Some(SqlType::BigInt),
        JSONB => Some(SqlType::Json),
        _ => TYPES.iter().find(|known| known.1 == oid).map(|known| known.0),
    }
}

/// Appends `value`, which is not null, as a `ty`. `None` if it is no such value, and then `out` may hold a part of it.
#[inline]
pub(crate) fn put(out: &mut Vec<u8>, value: Raw<'_>, ty: SqlType, is_binary: bool) -> Option<()> {
    let number = || Number::parse_bytes(value.as_bytes());
    match (ty, is_binary) {
        (SqlType::Text, _) => out.extend_from_slice(&value.text_bytes()?),
        (SqlType::Json, _) => out.extend_from_slice(value.as_bytes()),
        (SqlType::SmallInt | SqlType::Integer | SqlType::BigInt, _) => {
            let (whole, spare_bytes) = (number()?.as_i64()?, 8 - size_of_type(ty) as usize);
            (whole << (8 * spare_bytes) >> (8 * spare_bytes) == whole).then_some(())?;
            match is_binary {
                true => out.extend_from_slice(&whole.to_be_bytes()[spare_bytes..]),
                false => Number::from(whole).write_json(out),
            }
        }
        (SqlType::Numeric, false) => numeric::put_text(out, &number()?, value.as_bytes())?,
        (SqlType::Numeric, true) => numeric::put_binary(out, &number()?)?,
        (SqlType::Real | SqlType::Double, false) => {
            number().map(|_| out.extend_from_slice(value.as_bytes()))?
        }
        (SqlType::Real, true) => {
            out.extend(Some(number()?.to_f64() as f32).filter(|it| it.is_finite())?.to_be_bytes())
        }
        (SqlType::Double, true) => {
            out.extend(Some(number()?.to_f64()).filter(|it| it.is_finite())?.to_be_bytes())
        }
        (SqlType::Boolean, _) => out.push(match (value.as_bytes(), is_binary) {
            (truth @ (b"true" | b"false"), false) => truth[0],
            (b"true", true) => 1,
            (b"false", true) => 0,
            _ => return None,
        }),
        (SqlType::Interval, _) => time::put_interval(out, &value.text()?, is_binary)?,
        (SqlType::Date | SqlType::Timestamp | SqlType::TimestampTz, false) => {
            time::put_text(out, &value.text_bytes()?)?;
        }
        (SqlType::Date, true) => out.extend(time::days(&value.text()?)?.to_be_bytes()),
        (SqlType::Timestamp | SqlType::TimestampTz, true) => {
            out.extend(time::micros(&value.text()?)?.to_be_bytes())
        }
    }
    Some(())
}

/// The text of a value that a client has sent as one of PostgreSQL's type `oid`.
pub(crate) fn text_of(bytes: &[u8], oid: u32, is_binary: bool) -> PgResult<Cow<'_, str>> {
    let utf8 = |bytes| str::from_utf8(bytes).map(Cow::Borrowed).map_err(|_| PgError::not_utf8());
    let text = match (oid, type_of(oid)) {
        (BYTEA, _) => return Err(PgError::unsupported("the type bytea")),
        _ if !is_binary || OTHER_TEXTS.contains(&oid) => return utf8(bytes),
        (JSONB, _) if let [1, json @ ..] = bytes => return utf8(json),
        (JSONB, _) => None,
        (OID, _) => bytes.try_into().ok().map(|bytes| u32::from_be_bytes(bytes).to_string()),
        (UUID, _) => bytes.try_into().ok().map(|bytes| {
            let digits = format!("{:032x}", u128::from_be_bytes(bytes));
            [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-")
        }),
        (_, Some(SqlType::Text | SqlType::Json)) => return utf8(bytes),
        (_, Some(ty)) => read_binary(bytes, ty),
        _ if OTHER_ARRAYS.contains(&oid) || TYPES.iter().any(|known| known.2 == oid) => read_array(bytes),
        _ => return Err(PgError::unsupported(format_args!("a binary value of the type with the oid {oid}"))),
    };
    let malformed = || format!("a binary value of the type with the oid {oid} is malformed or out of range");
    text.map(Cow::Owned).ok_or_else(|| PgError::new("22P03", malformed()))
}

fn read_binary(mut bytes: &[u8], ty: SqlType) -> Option<String> {
    let text = match ty {
        SqlType::SmallInt => bytes.try_get_i16().ok()?.to_string(),
        SqlType::Integer => bytes.try_get_i32().ok()?.to_string(),
        SqlType::BigInt => bytes.try_get_i64().ok()?.to_string(),
        SqlType::Numeric => numeric::read_binary(&mut bytes)?,
        SqlType::Real => format!("{:?}", bytes.try_get_f32().ok()?),
        SqlType::Double => format!("{:?}", bytes.try_get_f64().ok()?),
        SqlType::Boolean => (bytes.try_get_u8().ok()? != 0).to_string(),
        SqlType::Date => time::date_after(bytes.try_get_i32().ok()?)?,
        SqlType::Timestamp => time::timestamp_after(bytes.try_get_i64().ok()?)?,
        SqlType::TimestampTz => time::timestamp_after(bytes.try_get_i64().ok()?)? + "Z",
        SqlType::Interval => {
            let (micros, days) = (bytes.try_get_i64().ok()?, bytes.try_get_i32().ok()?);
            format!("P{}M{days}DT{}S", bytes.try_get_i32().ok()?, Number::from_scaled(micros.into(), 6))
        }
        SqlType::Text | SqlType::Json => return None,
    };
    bytes.is_empty().then_some(text)
}

/// An array of one dimension, in its text form.
fn read_array(mut bytes: &[u8]) -> Option<String> {
    let (dimensions, _has_nulls, oid) =
        (bytes.try_get_u32().ok()?, bytes.try_get_u32().ok()?, bytes.try_get_u32().ok()?);
    let (count, _first_index) = match dimensions {
        0 => (0, 0),
        1 if type_of(oid).is_some() || oid == UUID || OTHER_TEXTS.contains(&oid) => {
            (bytes.try_get_u32().ok()?, bytes.try_get_i32().ok()?)
        }
        _ => return None,
    };
    let mut text = String::from("{");
    for place in 0..count {
        text += if place > 0 { "," } else { "" };
        match take_field(&mut bytes)? {
            None => text += "NULL",
            Some(item) => {
                let item = text_of(item, oid, true).ok()?;
                text += &format!("\"{}\"", item.replace('\\', "\\\\").replace('"', "\\\""));
            }
        }
    }
    bytes.is_empty().then(|| text + "}")
}

/// Takes a length and so many bytes, or the -1 that stands for null. `None` if they are not all there.
pub(crate) fn take_field<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(bytes.try_get_i32().ok()?) {
        Ok(len) => bytes.split_off(..len).map(Some),
        Err(_) => Some(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(json: &str, ty: SqlType, is_binary: bool) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        put(&mut out, Raw::parse(json.as_bytes()).unwrap(), ty, is_binary).map(|()| out)
    }

    #[test]
    fn the_table_is_in_the_order_of_the_types() {
        assert!(TYPES.iter().enumerate().all(|(place, known)| known.0 as usize == place));
    }

    /// The bytes are those that PostgreSQL 15 gives for the same text.
    #[test]
    fn values_have_the_forms_of_postgresql() {
        use SqlType::*;
        let cases = [
            ("-2", SmallInt, "-2", "fffe"),
            ("1e3", Integer, "1000", "000003e8"),
            ("0", Numeric, "0", "0000000000000000"),
            ("-12345.678", Numeric, "-12345.678", "0003000140000003000109291a7c"),
            ("1e21", Numeric, "1000000000000000000000", "0001000500000000000a"),
            ("1.5e-7", Numeric, "0.00000015", "0001fffe00000008000f"),
            ("0.1", Real, "0.1", "3dcccccd"),
            ("true", Boolean, "t", "01"),
            (r#""1999-12-31""#, Date, "1999-12-31", "ffffffff"),
            (r#""2000-01-01T00:00:01.5""#, Timestamp, "2000-01-01 00:00:01.5", "000000000016e360"),
            (
                r#""2000-01-01T00:00:00.0000019+00:00""#,
                TimestampTz,
                "2000-01-01 00:00:00.000001+00",
                "0000000000000001",
            ),
            (
                r#""P1Y2M-3DT4H0.5S""#,
                Interval,
                "1 year 2 mons -3 days +04:00:00.5",
                "000000035a563120fffffffd0000000e",
            ),
            (r#""PT0S""#, Interval, "00:00:00", "00000000000000000000000000000000"),
        ];
        for (json, ty, text, binary) in cases {
            assert_eq!(sent(json, ty, false).unwrap(), text.as_bytes(), "{json}");
            let bytes = sent(json, ty, true).unwrap();
            assert_eq!(String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))), binary, "{json}");
            let back = text_of(&bytes, oid_of(ty), true).unwrap();
            let back = if ty.is_number() || ty == Boolean {
                back.into()
            } else {
                format!("{back:?}").replace('Z', "+00:00")
            };
            assert_eq!(sent(&back, ty, true).unwrap(), bytes, "{back}");
        }
    }

    #[test]
    fn a_value_of_another_type_is_not_sent() {
        use SqlType::*;
        let cases = [
            ("32768", SmallInt),
            ("1.5", BigInt),
            ("\"1\"", Numeric),
            ("1e200000", Numeric),
            ("1", Text),
            ("{}", Date),
        ];
        for ((json, ty), is_binary) in cases.into_iter().flat_map(|case| [(case, false), (case, true)]) {
            assert_eq!(sent(json, ty, is_binary), None, "{json}");
        }
    }
}
