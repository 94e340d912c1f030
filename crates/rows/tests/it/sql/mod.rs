//! SQL's expressions, from their text to their values.

mod limits;

use keyfold_rows::sql::{self, Scope, Span, SqlError, Typed, ast};
use keyfold_rows::{Expr, Kinds, Type, Value, Vector, field};

/// The one row that expressions read.
const ROW: &str = r#"{"n":5,"s":"abc","b":true,"d":"2024-02-29","ts":"2024-02-29T13:05:00.5",
    "tz":"2024-02-29T13:05:00.5+00:00","j":{"a":{"b":[1,"x",null]},"name":"Ann"},"nil":null,"any_n":5,"any_s":"abc",
    "any_b":true,"any_d":"2024-02-29","any_t":"2024-02-29 15:05+02","mixed":5}"#;
const COLUMNS: [(&str, Type); 14] = [
    ("n", Type::Number),
    ("s", Type::Text),
    ("b", Type::Boolean),
    ("d", Type::Date),
    ("ts", Type::Timestamp),
    ("tz", Type::TimestampTz),
    ("j", Type::Json),
    ("nil", Type::Number),
    ("any_n", Type::Any),
    ("any_s", Type::Any),
    ("any_b", Type::Any),
    ("any_d", Type::Any),
    ("any_t", Type::Any),
    ("mixed", Type::Any),
];

struct Table;

impl Scope for Table {
    type Error = SqlError;

    fn column(&mut self, path: &[ast::Ident]) -> Result<(Typed, usize), SqlError> {
        let place = COLUMNS.iter().position(|(name, _)| *name == path[0].value);
        let place = place.ok_or_else(|| SqlError::invalid("no such column", path[0].span))?;
        Ok((Typed { expr: Expr::Column(place), ty: COLUMNS[place].1 }, 1))
    }

    fn parameter(&mut self, number: usize) -> Option<Typed> {
        ["5".into(), 2.into(), Value::Null].get(number - 1).cloned().map(Typed::constant)
    }

    fn now(&mut self, _: Span) -> Result<Expr, SqlError> {
        Ok(Expr::literal("2024-03-01T08:00:00+00:00"))
    }

    fn kinds(&mut self, column: &Expr, _: Kinds) -> Result<Option<Kinds>, SqlError> {
        let Expr::Column(place) = column else { return Ok(None) };
        Ok(Some(match COLUMNS[*place].0 {
            "mixed" => Kinds::NUMBER | Kinds::TEXT,
            name => Kinds::of(&field(ROW.as_bytes(), name)),
        }))
    }
}

fn bind(text: &str) -> Result<Expr, SqlError> {
    sql::parse_expr(text, |node| Ok(sql::presented(sql::bind(&mut Table, &node)?).expr))?
}

/// The value of `text` as JSON, or why it has none.
fn outcome(text: &str) -> String {
    let vectors = COLUMNS.map(|(name, _)| Vector::from_iter([field(ROW.as_bytes(), name)]));
    match bind(text).map(|expr| expr.compute(&vectors.each_ref().map(Vector::column), 1)) {
        Ok(Ok(result)) => result.value(0).to_string(),
        Ok(Err(error)) => format!("fails: {error}"),
        Err(error) => format!("refused: {error}"),
    }
}

/// Checks lines of the form `EXPRESSION => WANTED`.
fn check(script: &str, run: impl Fn(&str) -> String) {
    let cases = script.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let wrong = Vec::from_iter(cases.filter_map(|line| {
        let (text, wanted) = line.rsplit_once(" => ").unwrap();
        Some(run(text)).filter(|found| found != wanted).map(|found| format!("{text} => {found}"))
    }));
    assert!(wrong.is_empty(), "these gave something else:\n{}", wrong.join("\n"));
}

#[test]
fn expressions_mean_what_they_do_in_postgresql() {
    check(include_str!("postgresql.txt"), outcome);
}

#[test]
fn fields_differences_and_mistakes_are_as_documented() {
    check(include_str!("keyfold.txt"), outcome);
}

#[test]
fn constants_are_folded_and_columns_stay_bare() {
    let names = COLUMNS.map(|(name, _)| name.to_owned());
    check(include_str!("folding.txt"), |text| bind(text).unwrap().display_with(&names).to_string());
}

#[test]
fn an_error_points_at_its_place() {
    let shown = |text: &str| bind(text).unwrap_err().pointing_into(text);
    assert_eq!(
        shown("s ||\n\t'é\x1b' || lenght(s)"),
        "there is no function lenght; did you mean length? At line 2, column 10\n   'é\u{fffd}' || lenght(s)\n           ^"
    );
    assert_eq!(
        shown("1 + "),
        "syntax error: expected an expression, found the end, at line 1, column 4\n  1 +\n     ^"
    );
    assert!(shown("(1 2)").ends_with("line 1, column 4\n  (1 2)\n     ^"));
    assert!(shown("s = 'abc").ends_with("line 1, column 5\n  s = 'abc\n      ^"));
    let long = shown(&format!("{0} or nope or {0}", ["b"; 500].join(" or ")));
    let [_, line, mark] = Vec::from_iter(long.lines())[..] else { panic!("{long}") };
    assert!(
        line.len() < 120 && String::from_iter(line.chars().skip(mark.len() - 1)).starts_with("nope"),
        "{long}"
    );
}

#[test]
fn nothing_after_a_statement_is_ignored() {
    assert_eq!(sql::parse("select 1; select 2;", |statements| statements.len()), Ok(2));
    assert!(sql::parse("select 1 end; drop table t", drop).is_err());
}
