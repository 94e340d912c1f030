//! The operators and functions of random queries: each one's text, its types, and perhaps its naive meaning.

use std::cmp::Ordering;

use jiff::Span;

use super::decimal::Decimal;
use super::value::Type::{self, Boolean, Date, Float, Integer, Json, Numeric, Text, Timestamp, TimestampTz};
use super::value::Value;
use Argument::{Beside, Of, Same, Small, Word};

/// It gives none for null. A function that has none is checked only against PostgreSQL.
type Meaning = fn(&[Value]) -> Option<Value>;

/// An operator, a function or a small piece of an expression. No arguments make it fail.
#[derive(Debug)]
pub(super) struct Function {
    /// `$0` stands for the first argument.
    pub(super) text: &'static str,
    /// What means the same in PostgreSQL.
    pub(super) postgres: &'static str,
    pub(super) arguments: &'static [Argument],
    /// The types that [`Same`] can stand for.
    pub(super) over: &'static [Type],
    /// With none, it is the type that [`Same`] stands for.
    pub(super) result: Option<Type>,
    pub(super) meaning: Option<Meaning>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Argument {
    Of(Type),
    Same,
    /// As [`Same`], but it is often a literal, and that need not say its type.
    Beside,
    /// A whole number from −4 to 4.
    Small,
    Word(&'static [&'static str]),
}

const fn typed(text: &'static str, arguments: &'static [Argument], result: Type) -> Function {
    Function { text, postgres: text, arguments, over: &Type::ORDERED, result: Some(result), meaning: None }
}

const fn test(text: &'static str, arguments: &'static [Argument], meaning: Meaning) -> Function {
    typed(text, arguments, Boolean).means(meaning)
}

/// One whose result has the type of its arguments.
const fn closed(text: &'static str, arguments: &'static [Argument]) -> Function {
    Function { result: None, ..typed(text, arguments, Boolean) }
}

impl Function {
    const fn means(self, meaning: Meaning) -> Self {
        Self { meaning: Some(meaning), ..self }
    }

    const fn over(self, over: &'static [Type]) -> Self {
        Self { over, ..self }
    }

    const fn in_postgres(self, postgres: &'static str) -> Self {
        Self { postgres, ..self }
    }
}

const NUMBERS: &[Type] = &[Integer, Numeric];
const STAMPS: &[Type] = &[Timestamp, TimestampTz];
const TIMES: &[Type] = &[Date, Timestamp, TimestampTz];
const PAIR: &[Argument] = &[Same, Beside];
const BOTH: &[Argument] = &[Of(Boolean), Of(Boolean)];
const NUMBER: Argument = Of(Numeric);
const TEXT: Argument = Of(Text);
const PATTERN: Argument = Word(&["a%", "%b", "%a%", "_", "%", "a_%", "", "_%_", "%é%", "A%c", "ab", "%a%b%"]);
const REGEX: Argument = Word(&["^a", "b$", "[a-c]+", "^.$", "a|é", "^$", "[0-9]", "^(a|b).*c?"]);
const INTERVAL: Argument =
    Word(&["1 day", "1 month", "-1 year", "90 minutes", "1 month 2 days 03:00:00", "0.5 seconds"]);
const ZONE: Argument = Word(&["UTC", "America/New_York", "Asia/Kolkata", "Europe/London"]);
const DAY_PART: Argument = Word(&["year", "month", "day", "quarter", "dow", "isodow", "doy", "week"]);
const UNIT: Argument = Word(&["day", "month", "year", "hour", "minute", "second", "week", "quarter"]);

pub(super) static AND: Function =
    test("($0 AND $1)", BOTH, |v| all([v[0].truth(), v[1].truth()]).map(Value::Boolean));
pub(super) static OR: Function =
    test("($0 OR $1)", BOTH, |v| any([v[0].truth(), v[1].truth()]).map(Value::Boolean));
pub(super) static NOT: Function = test("(NOT $0)", &[Of(Boolean)], |v| Some(Value::Boolean(!v[0].truth()?)));
pub(super) static EQUAL: Function = test("($0 = $1)", PAIR, |v| holds(v, Ordering::is_eq));
pub(super) static AT_MOST: Function = test("($0 <= $1)", PAIR, |v| holds(v, Ordering::is_le));
pub(super) static PLUS: Function =
    closed("($0 + $1)", &[Same, Same]).over(NUMBERS).means(|v| exact(v, Decimal::plus));
pub(super) static COALESCE: Function =
    closed("coalesce($0, $1)", PAIR).means(|v| v.iter().find(|value| !value.is_null()).cloned());
/// Its argument must be a column.
pub(super) static PATH: Function = typed("$0.o.n", &[Of(Json)], Integer)
    .in_postgres("($0 -> 'o' ->> 'n')::numeric")
    .means(|v| reach(v, "/o/n")?.as_i64().map(Value::integer));
/// What makes a [`Small`] of any whole number.
pub(super) static SMALL: Function = typed("($0 % 5)", &[Of(Integer)], Integer)
    .means(|v| v[0].number()?.remainder(&Decimal::from(5)).map(Value::Number));

/// The comparisons of two values, other than [`EQUAL`] and [`AT_MOST`].
pub(super) static COMPARISONS: &[Function] = &[
    test("($0 <> $1)", PAIR, |v| holds(v, Ordering::is_ne)),
    test("($0 < $1)", PAIR, |v| holds(v, Ordering::is_lt)),
    test("($0 > $1)", PAIR, |v| holds(v, Ordering::is_gt)),
    test("($0 >= $1)", PAIR, |v| holds(v, Ordering::is_ge)),
    test("($0 IS DISTINCT FROM $1)", PAIR, |v| Some(Value::Boolean(v[0] != v[1]))),
    test("($0 IS NOT DISTINCT FROM $1)", PAIR, |v| Some(Value::Boolean(v[0] == v[1]))),
];

/// All the others.
pub(super) static FUNCTIONS: &[Function] = &[
    // Tests.
    test("($0 IS NULL)", &[Same], |v| Some(Value::Boolean(v[0].is_null()))),
    test("($0 IS NOT NULL)", &[Same], |v| Some(Value::Boolean(!v[0].is_null()))),
    test("($0 IS TRUE)", &[Of(Boolean)], |v| Some(Value::Boolean(v[0].truth() == Some(true)))),
    test("($0 IS NOT FALSE)", &[Of(Boolean)], |v| Some(Value::Boolean(v[0].truth() != Some(false)))),
    test("($0 BETWEEN $1 AND $2)", &[Same, Beside, Beside], |v| between(v).map(Value::Boolean)),
    test("($0 NOT BETWEEN $1 AND $2)", &[Same, Beside, Beside], |v| Some(Value::Boolean(!between(v)?))),
    test("($0 IN ($1, $2, $3))", &[Same, Beside, Beside, Beside], |v| {
        is_in(&v[0], &v[1..]).map(Value::Boolean)
    }),
    test("($0 NOT IN ($1, $2))", &[Same, Beside, Beside], |v| Some(Value::Boolean(!is_in(&v[0], &v[1..])?))),
    test("($0 LIKE '$1')", &[TEXT, PATTERN], |v| Some(Value::Boolean(is_like(v[0].text()?, v[1].text()?)))),
    test("($0 NOT LIKE '$1')", &[TEXT, PATTERN], |v| {
        Some(Value::Boolean(!is_like(v[0].text()?, v[1].text()?)))
    }),
    test("($0 ILIKE '$1')", &[TEXT, PATTERN], |v| {
        Some(Value::Boolean(is_like(&v[0].text()?.to_lowercase(), &v[1].text()?.to_lowercase())))
    }),
    typed("($0 ~ '$1')", &[TEXT, REGEX], Boolean),
    typed("($0 !~* '$1')", &[TEXT, REGEX], Boolean),
    typed("starts_with($0, $1)", &[TEXT, TEXT], Boolean),
    typed("($0 < $1)", &[Of(Date), Same], Boolean).over(STAMPS),
    typed("(($0 - $1) > INTERVAL '$2')", &[Same, Same, INTERVAL], Boolean).over(STAMPS),
    typed("($0 < now() - INTERVAL '100 years')", &[Of(TimestampTz)], Boolean),
    // Choices.
    closed("CASE WHEN $0 THEN $1 ELSE $2 END", &[Of(Boolean), Same, Beside])
        .means(|v| Some(v[if v[0].truth() == Some(true) { 1 } else { 2 }].clone())),
    closed("CASE WHEN $0 THEN $1 WHEN $2 THEN $3 END", &[Of(Boolean), Same, Of(Boolean), Same])
        .means(|v| Some(v.chunks(2).find(|arm| arm[0].truth() == Some(true))?[1].clone())),
    closed("CASE $0 WHEN 1 THEN $1 ELSE $2 END", &[Of(Integer), Same, Same])
        .means(|v| Some(v[if v[0] == Value::integer(1) { 1 } else { 2 }].clone())),
    closed("nullif($0, $1)", PAIR).means(|v| (v[0] != v[1]).then(|| v[0].clone())),
    closed("least($0, $1)", PAIR).means(|v| v.iter().min().cloned()),
    closed("greatest($0, $1)", PAIR).means(|v| v.iter().filter(|value| !value.is_null()).max().cloned()),
    // Numbers.
    closed("($0 - $1)", &[Same, Same]).over(NUMBERS).means(|v| exact(v, Decimal::minus)),
    closed("($0 * $1)", &[Same, Same]).over(NUMBERS).means(|v| exact(v, Decimal::times)),
    closed("(- $0)", &[Same]).over(NUMBERS).means(|v| Some(Value::Number(v[0].number()?.negated()))),
    closed("($0 % nullif($1, 0))", &[Same, Same])
        .over(NUMBERS)
        .means(|v| v[0].number()?.remainder(v[1].number()?).map(Value::Number)),
    typed("($0 / nullif($1, 0))", &[NUMBER, NUMBER], Numeric)
        .in_postgres("pg_temp.shortest(round($0, 80) / nullif($1, 0))")
        .means(|v| v[0].number()?.quotient(v[1].number()?).map(Value::Number)),
    typed("CASE WHEN $1 <> 0 THEN div($0, $1) END", &[NUMBER, NUMBER], Integer)
        .in_postgres("div($0, nullif($1, 0))")
        .means(|v| v[0].number()?.truncated_quotient(v[1].number()?, 0).map(Value::Number)),
    closed("abs($0)", &[Same]).over(NUMBERS),
    typed("sign($0)", &[NUMBER], Integer),
    typed("$1($0)", &[NUMBER, Word(&["round", "floor", "ceil", "trunc"])], Integer),
    typed("$2($0, $1)", &[NUMBER, Small, Word(&["round", "trunc"])], Numeric),
    typed("CAST($0 % 1000 AS integer)", &[NUMBER], Integer),
    typed("CAST($0 % 1000 AS numeric(6,1))", &[NUMBER], Numeric),
    typed("CAST($0 AS integer)", &[Of(Boolean)], Integer),
    typed("sqrt(abs($0))", &[NUMBER], Float)
        .means(|v| Decimal::from_f64(v[0].number()?.to_f64().abs().sqrt()).map(Value::Number)),
    typed("$1(abs($0) + 1)", &[NUMBER, Word(&["ln", "log"])], Float),
    typed("exp($0 % 10)", &[NUMBER], Float),
    typed("power(abs($0) % 100 + 1, $1)", &[NUMBER, Small], Float),
    // Text.
    typed("($0 || $1)", &[TEXT, TEXT], Text)
        .means(|v| Some(Value::Text([v[0].text()?, v[1].text()?].concat()))),
    typed("upper($0)", &[TEXT], Text).means(|v| Some(Value::Text(v[0].text()?.to_uppercase()))),
    typed("length($0)", &[TEXT], Integer).means(|v| Some(Value::Number(v[0].text()?.chars().count().into()))),
    typed("CAST($0 AS text)", &[Same], Text)
        .over(&[Integer, Boolean])
        .means(|v| (!v[0].is_null()).then(|| Value::Text(v[0].to_string()))),
    typed("$1($0)", &[TEXT, Word(&["lower", "trim", "ltrim", "rtrim", "reverse"])], Text),
    typed("$2($0, $1)", &[TEXT, Small, Word(&["left", "right", "substr", "repeat", "lpad", "rpad"])], Text),
    typed("substring($0 FROM $1 FOR abs($2))", &[TEXT, Small, Small], Text),
    typed("trim($2 $1 FROM $0)", &[TEXT, TEXT, Word(&["BOTH", "LEADING", "TRAILING"])], Text),
    typed("replace($0, $1, $2)", &[TEXT, TEXT, TEXT], Text),
    typed("split_part($0, $1, abs($2) + 1)", &[TEXT, TEXT, Small], Text),
    typed("concat($0, $1)", &[TEXT, Same], Text).over(&[Text, Integer]),
    typed("concat_ws($0, $1, $2)", &[TEXT, TEXT, TEXT], Text),
    typed("regexp_replace($0, '$1', '-')", &[TEXT, REGEX], Text),
    typed("position($0 IN $1)", &[TEXT, TEXT], Integer),
    typed("octet_length($0)", &[TEXT], Integer),
    typed("TRY_CAST($0 AS numeric)", &[TEXT], Numeric)
        .in_postgres(r"substring($0 FROM '^ *(-?(?:[0-9]+\.?[0-9]*|\.[0-9]+)) *$')::numeric"),
    // JSON.
    typed("($0 ->> 's')", &[Of(Json)], Text).means(|v| Some(Value::Text(reach(v, "/s")?.as_str()?.into()))),
    typed("CAST($0 ->> 'k' AS integer)", &[Of(Json)], Integer)
        .means(|v| reach(v, "/k")?.as_i64().map(Value::integer)),
    typed("CAST($0 -> 'o' ->> 'n' AS numeric)", &[Of(Json)], Integer)
        .means(|v| reach(v, "/o/n")?.as_i64().map(Value::integer)),
    typed("($0 -> 'a' ->> $1)", &[Of(Json), Small], Text),
    typed("CAST($0 ->> 'day' AS date)", &[Of(Json)], Date)
        .means(|v| Value::parse(reach(v, "/day")?.as_str()?, Date)),
    // Times.
    typed("($0 + $1)", &[Of(Date), Small], Date)
        .means(|v| Some(Value::Time(v[0].time()? + Span::new().days(v[1].number()?.to_f64() as i64)))),
    typed("($0 - $1)", &[Of(Date), Of(Date)], Integer)
        .means(|v| Some(Value::integer(v[0].time()?.duration_since(v[1].time()?).as_hours() / 24))),
    typed("CAST($0 AS date)", &[Same], Date)
        .over(STAMPS)
        .means(|v| Some(Value::Time(v[0].time()?.start_of_day()))),
    typed("extract(year FROM $0)", &[Same], Integer)
        .over(TIMES)
        .means(|v| Some(Value::integer(v[0].time()?.year().into()))),
    typed("CAST($0 AS timestamp)", &[Same], Timestamp).over(TIMES).means(|v| Some(v[0].clone())),
    typed("CAST($0 AS timestamptz)", &[Same], TimestampTz).over(TIMES).means(|v| Some(v[0].clone())),
    typed("CAST($0 AS text)", &[Of(Date)], Text),
    typed("extract($1 FROM $0)", &[Same, DAY_PART], Integer).over(TIMES),
    typed("extract($1 FROM $0)", &[Same, Word(&["hour", "minute", "second", "epoch"])], Numeric).over(STAMPS),
    typed("extract(epoch FROM $0 - $1)", &[Same, Same], Numeric).over(STAMPS),
    typed("($0 + INTERVAL '$1')", &[Of(Date), INTERVAL], Timestamp),
    closed("($0 $2 INTERVAL '$1')", &[Same, INTERVAL, Word(&["+", "-"])]).over(STAMPS),
    closed("($0 + $1 * INTERVAL '$2')", &[Same, Small, INTERVAL]).over(STAMPS),
    closed("date_trunc('$1', $0)", &[Same, UNIT]).over(STAMPS),
    typed("date_trunc('$1', $0, '$2')", &[Of(TimestampTz), UNIT, ZONE], TimestampTz),
    // Older versions of PostgreSQL are a step out before the origin.
    typed(
        "date_bin(INTERVAL '$1', $0, TIMESTAMP '1900-01-01')",
        &[Of(Timestamp), Word(&["15 minutes", "7 days"])],
        Timestamp,
    ),
    typed("to_timestamp($0 % 100000 * 900)", &[Of(Integer)], TimestampTz),
    typed("($0 AT TIME ZONE '$1')", &[Of(TimestampTz), ZONE], Timestamp),
    typed("($0 AT TIME ZONE '$1')", &[Of(Timestamp), ZONE], TimestampTz),
];

fn compare(left: &Value, right: &Value) -> Option<Ordering> {
    (!left.is_null() && !right.is_null()).then(|| left.cmp(right))
}

fn holds(values: &[Value], test: fn(Ordering) -> bool) -> Option<Value> {
    compare(&values[0], &values[1]).map(test).map(Value::Boolean)
}

fn any(truths: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    let truths = Vec::from_iter(truths);
    if truths.contains(&Some(true)) { Some(true) } else { (!truths.contains(&None)).then_some(false) }
}

fn all(truths: [Option<bool>; 2]) -> Option<bool> {
    Some(!any(truths.map(|truth| Some(!truth?)))?)
}

fn between(values: &[Value]) -> Option<bool> {
    all([
        compare(&values[0], &values[1]).map(Ordering::is_ge),
        compare(&values[0], &values[2]).map(Ordering::is_le),
    ])
}

pub(super) fn is_in<'a>(needle: &Value, list: impl IntoIterator<Item = &'a Value>) -> Option<bool> {
    any(list.into_iter().map(|item| compare(needle, item).map(Ordering::is_eq)))
}

fn is_like(text: &str, pattern: &str) -> bool {
    let (mut letters, mut rest) = (text.chars(), pattern.chars());
    match (rest.next(), letters.next()) {
        (Some('%'), first) => {
            is_like(text, rest.as_str()) || first.is_some() && is_like(letters.as_str(), pattern)
        }
        (Some(wanted), Some(found)) => {
            (wanted == '_' || wanted == found) && is_like(letters.as_str(), rest.as_str())
        }
        (wanted, found) => wanted == found,
    }
}

fn exact(values: &[Value], operation: fn(&Decimal, &Decimal) -> Decimal) -> Option<Value> {
    Some(Value::Number(operation(values[0].number()?, values[1].number()?)))
}

fn reach(values: &[Value], pointer: &str) -> Option<serde_json::Value> {
    serde_json::from_str::<serde_json::Value>(values[0].text()?).unwrap().pointer(pointer).cloned()
}
