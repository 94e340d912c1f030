//! Conversions that the name of a field can carry.

use keyfold_scalar::{Column, ColumnBuffer, Timestamp};
use keyfold_wire::Value;

/// Stands between a field and its cast. Unicode keeps it out of interchange, so `a::timestamp` is still a plain name.
const MARK: char = '\u{fdd0}';
/// That of `2024-03-01T08:00:00.123456789+00:00`.
const LONGEST_LEN: usize = 35;

/// Reads text as a type that has many spellings, and gives one spelling, whose bytes sort as the values do. What is
/// not of the type becomes null.
///
/// A field's [name](Self::of) can carry one. So whatever takes names, such as a filter, an order, an index or a group,
/// works on the converted values, and needs to know nothing of types.
///
/// ```
/// use keyfold_rows::{Cast, Value, field};
///
/// let row = br#"{"placed":"2024-03-01 10:00:00.50+02"}"#;
/// assert_eq!(field(row, &Cast::TimestampTz.of("placed")), Value::from("2024-03-01T08:00:00.5+00:00"));
/// assert_eq!(field(row, &Cast::Timestamp.of("placed")), Value::from("2024-03-01T10:00:00.5"));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cast {
    /// The date and time of day as they are written. An offset is ignored.
    Timestamp,
    /// The instant, in UTC. Text with no offset is in UTC already.
    TimestampTz,
}

impl Cast {
    const ALL: [Self; 2] = [Self::Timestamp, Self::TimestampTz];

    pub(crate) fn type_name(self) -> &'static str {
        match self {
            Self::Timestamp => "timestamp",
            Self::TimestampTz => "timestamptz",
        }
    }

    /// The name that stands for `field` under this cast.
    pub fn of(self, field: &str) -> String {
        format!("{field}{MARK}{}", self.type_name())
    }

    /// The field that `name` reads, and its cast if it has one.
    #[inline]
    pub fn split(name: &str) -> (&str, Option<Self>) {
        let split = |cast: Self| Some((name.strip_suffix(cast.type_name())?.strip_suffix(MARK)?, Some(cast)));
        Self::ALL.into_iter().find_map(split).unwrap_or((name, None))
    }

    /// `text`, such as a plan, with each cast in it written as in SQL.
    pub fn spell_out(text: &str) -> String {
        text.replace(MARK, "::")
    }

    /// Appends what it makes of `text`, unless that is null.
    #[inline]
    pub(crate) fn write(self, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let time = Timestamp::parse(text)?;
        match self {
            Self::Timestamp => time.write(out),
            Self::TimestampTz => time.write_in_utc(out),
        }
        Some(())
    }

    /// What it makes of `value`.
    pub fn apply(self, value: &Value<'_>) -> Value<'static> {
        let mut out = Vec::with_capacity(LONGEST_LEN);
        let written = value.as_str().and_then(|text| self.write(text.as_bytes(), &mut out));
        written.and_then(|()| String::from_utf8(out).ok()).map_or(Value::Null, Value::from)
    }

    /// What it makes of the first `len` rows of `column`.
    pub fn apply_to_column(self, column: Column<'_>, len: usize) -> ColumnBuffer {
        let (mut converted, mut out) = (ColumnBuffer::default(), Vec::with_capacity(LONGEST_LEN));
        for row in 0..len {
            out.clear();
            match column.value(row).as_str().and_then(|text| self.write(text.as_bytes(), &mut out)) {
                Some(()) => converted.push_text(&out),
                None => converted.push_null(),
            }
        }
        converted.finish();
        converted
    }

    /// Bounds on what it makes of any text from `least` to `most`. Only their dates say anything of the texts between.
    pub fn apply_to_bounds(self, [least, most]: [Value<'_>; 2]) -> Option<[Value<'static>; 2]> {
        let on_day_of = |bound: &Value<'_>, time: &str| {
            let widened = self.apply(&[bound.as_str()?.get(..10)?, time].concat().into());
            (!widened.is_null()).then_some(widened)
        };
        Some([on_day_of(&least, "T00:00+15:59")?, on_day_of(&most, "T23:59:59.999999999-15:59")?])
    }
}

#[test]
fn instants_at_the_ends_of_the_calendar_keep_their_order() {
    let rising = [
        ("0001-01-01T00:00+01", "0000-12-31T23:00:00+00:00"),
        ("0001-01-01", "0001-01-01T00:00:00+00:00"),
        ("1900-03-01T00:00+0030", "1900-02-28T23:30:00+00:00"),
        ("2000-03-01T00:00+0030", "2000-02-29T23:30:00+00:00"),
        ("9999-12-31 23:59:59.999999999Z", "9999-12-31T23:59:59.999999999+00:00"),
        ("9999-12-31T23:00:00-05:00", "9999-12-31T28:00:00+00:00"),
    ];
    assert!(rising.is_sorted_by_key(|(_, converted)| *converted));
    for (text, converted) in rising {
        assert_eq!(Cast::TimestampTz.apply(&text.into()), converted.into());
    }
    for other in [Value::from("2024-03-01T"), "2024-03-01T10:00:00.Z".into(), "202:-03-01".into(), 5.into()] {
        assert_eq!(Cast::TimestampTz.apply(&other), Value::Null);
    }
    assert_eq!(Cast::split("a::timestamp"), ("a::timestamp", None));
}
