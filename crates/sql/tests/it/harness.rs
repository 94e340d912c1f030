//! A catalog of a few fixed tables.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use keyfold_rows::sql::{self, ast};
use keyfold_runtime::Budget;
use keyfold_sql::{Catalog, Context, Planned, Relation};
use keyfold_table::{Error, Result};
use keyfold_view::Source;

const TABLES: [(&str, &[&str]); 4] = [
    (
        "customers",
        &[
            r#"{"id":1,"Name":"a","home":{"city":"Oslo"}}"#,
            r#"{"id":2,"Name":"b"}"#,
            r#"{"id":3,"Name":"c"}"#,
            r#"{"Name":"d"}"#,
        ],
    ),
    (
        "orders",
        &[
            r#"{"customer":1,"total":10,"qty":2}"#,
            r#"{"customer":1.0,"total":5,"qty":1}"#,
            r#"{"customer":2,"total":7,"qty":1}"#,
            r#"{"customer":9,"total":1,"qty":0}"#,
            r#"{"customer":null,"total":3,"qty":1}"#,
        ],
    ),
    ("mixed", &[r#"{"v":1}"#, r#"{"v":"2"}"#]),
    ("empty", &[]),
];

struct Tables;

impl Catalog for Tables {
    fn relation(&mut self, name: &ast::Ident) -> Result<Option<Relation>> {
        Ok(TABLES.iter().find(|(own, _)| own.eq_ignore_ascii_case(&name.value)).map(|(name, rows)| {
            let writes = rows.iter().zip(1..).map(|(&row, key)| (format!("k{key}").into(), Some(row.into())));
            Relation::Table { source: Source::table(name, None, Arc::new(writes.collect())), declared: None }
        }))
    }

    fn names(&mut self) -> Result<Vec<String>> {
        Ok(TABLES.iter().map(|(name, _)| name.to_string()).collect())
    }

    fn file(&mut self, _: &str) -> Result<Source> {
        Err(Error::invalid("there are no files"))
    }
}

pub(crate) fn plan(text: &str) -> Result<Planned> {
    let context = Context { text, parameters: &[], now: Some(UNIX_EPOCH), binding: None };
    let planned = sql::parse(text, |statements| match &statements[..] {
        [ast::Statement::Query(query)] => keyfold_sql::plan(query, &mut Tables, context),
        _ => panic!("{text} is not one query"),
    });
    planned.map_err(|error| keyfold_sql::sql_error(&error, text))?
}

fn run(text: &str) -> Result<Vec<String>> {
    let planned = plan(text)?;
    let columns = planned.columns.clone();
    let spell = |(_, row): (_, _)| {
        let row: serde_json::Value = serde_json::from_slice(AsRef::<[u8]>::as_ref(&row)).unwrap();
        Vec::from_iter(columns.iter().map(|(name, _)| row[name].to_string().replace('"', ""))).join(" ")
    };
    planned.run(&Budget::default(), Arc::default())?.map(|row| row.map(spell)).collect()
}

/// Checks the rows of a query, which are written with spaces between values and commas between rows. Unless it ends in
/// an order, they are sorted as text.
#[track_caller]
pub(crate) fn gives(text: &str, expected: &str) {
    let mut rows = run(text).unwrap_or_else(|error| panic!("{error}"));
    if !text.rsplit(')').next().is_some_and(|end| end.contains("ORDER BY")) {
        rows.sort();
    }
    assert_eq!(rows.join(", "), expected, "{text}\n{}", explain(text));
}

#[track_caller]
pub(crate) fn fails(text: &str, expected: &str) {
    let error = run(text).expect_err(text).to_string();
    assert!(error.contains(expected), "{error}");
}

pub(crate) fn explain(text: &str) -> String {
    plan(text).and_then(Planned::explain).unwrap().join("\n")
}
