//! SHOW TABLES, SHOW VIEWS and DESCRIBE.

use keyfold_rows::sql::Span;
use keyfold_rows::sql::ast::{self, DescribeAlias, Ident, SelectItem};
use keyfold_rows::{Type, Value};
use keyfold_table::Result;

use super::names;
use super::relations::Relations;
use super::run::{Run, listing};
use super::syntax::{self, table_name};
use super::transaction::Transaction;
use crate::ColumnDefault;
use crate::sql::result::QueryRows;

pub(super) fn run(
    run: &Run<'_>,
    statement: ast::Statement,
    transaction: Option<&mut Transaction>,
) -> Result<QueryRows> {
    match (&statement, &*statement.to_string()) {
        (_, "SHOW TABLES") => {
            let rows = names::all(run)?.into_iter().map(|named| {
                let kind = if named.is_materialized(run) { "materialized view" } else { named.kind() };
                [named.name.into(), kind.into()]
            });
            Ok(listing([("name", Type::Text), ("kind", Type::Text)], rows))
        }
        (_, "SHOW VIEWS") => {
            let mut rows = Vec::new();
            for named in names::all(run)?.into_iter().filter(|named| named.is_view) {
                let view = run.store.catalogue().view(&named.name, run.asked).ok().flatten();
                rows.push([named.name.into(), view.map_or(Value::Null, |view| view.query.into())]);
            }
            Ok(listing([("name", Type::Text), ("query", Type::Text)], rows))
        }
        (
            ast::Statement::ExplainTable {
                describe_alias,
                hive_format: None,
                has_table_keyword: _,
                table_name: name,
            },
            _,
        ) if *describe_alias != DescribeAlias::Explain => describe(run, table_name(run, name)?, transaction),
        (_, text) => Err(run.unsupported(text, Span::empty())),
    }
}

fn describe(run: &Run<'_>, name: Ident, transaction: Option<&mut Transaction>) -> Result<QueryRows> {
    let mut relations = Relations::load(run, std::slice::from_ref(&name), transaction)?;
    let mut rows: Vec<[Value<'static>; 5]> = Vec::new();
    if let Some(schema) = relations.table(&name).ok().and_then(|table| table.schema) {
        for column in schema.columns() {
            let default = column.default.as_ref().map_or(Value::Null, |default| match default {
                ColumnDefault::Json(json) => json.clone().into(),
                ColumnDefault::Now => "now()".into(),
            });
            let is_in_key = schema.key().any(|name| name == column.name);
            let (name, kind) = (column.name.clone(), column.kind.to_string());
            rows.push([name.into(), kind.into(), column.is_nullable.into(), default, is_in_key.into()]);
        }
    } else {
        let (star, from) = (SelectItem::Wildcard(Default::default()), syntax::aliased(name.clone(), &name));
        for (name, ty) in &relations.plan(&syntax::select(&None, vec![star], vec![from], None))?.columns {
            rows.push([name.clone().into(), ty.to_string().into(), true.into(), Value::Null, false.into()]);
        }
    }
    let (text, truth) = (Type::Text, Type::Boolean);
    Ok(listing(
        [("column", text), ("type", text), ("nullable", truth), ("default", text), ("key", truth)],
        rows,
    ))
}
