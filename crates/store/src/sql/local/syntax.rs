//! Takes statements apart, and builds the queries that writes are made of.

use std::ops::ControlFlow;

use keyfold_rows::sql::ast::helpers::attached_token::AttachedToken;
use keyfold_rows::sql::ast::{
    self, BinaryOperator, Expr, GroupByExpr, Ident, ObjectName, Query, Select, SelectFlavor, SelectItem,
    SetExpr, TableAlias, TableFactor, TableWithJoins, Visit, With,
};
use keyfold_rows::sql::{Span, is_named, table_factor};
use keyfold_table::Result;

use super::run::Run;

/// The keywords that some SQL starts with, such as CREATE SEQUENCE, to refuse it by.
pub(super) fn opening(sql: &impl ToString) -> String {
    let sql = sql.to_string();
    let is_keyword = |word: &&str| word.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    let mut words = sql.split([' ', '(']);
    let first = words.next().into_iter();
    Vec::from_iter(first.chain(words.take_while(|word| !word.is_empty() && is_keyword(word)).take(3)))
        .join(" ")
}

fn start_of(name: &ObjectName) -> Span {
    name.0.first().and_then(|part| part.as_ident()).map_or(Span::empty(), |first| first.span)
}

/// The name of a table or a view, without its schema, which can only be `public`.
pub(super) fn table_name(run: &Run<'_>, name: &ObjectName) -> Result<Ident> {
    match Vec::from_iter(name.0.iter().map(|part| part.as_ident()))[..] {
        [.., Some(file)] if file.quote_style == Some('\'') => {
            Err(run.invalid("a file can only be read: put a table's name in double quotes", file.span))
        }
        [Some(only)] => Ok(only.clone()),
        [Some(schema), Some(table)] if is_named(schema, "public") => Ok(table.clone()),
        _ => Err(run.invalid(
            format_args!(
                "there are no schemas but public: if {name} is a table's name, put it in double quotes"
            ),
            start_of(name),
        )),
    }
}

pub(super) fn column_name(run: &Run<'_>, name: &ObjectName) -> Result<Ident> {
    match Vec::from_iter(name.0.iter().map(|part| part.as_ident()))[..] {
        [Some(only)] => Ok(only.clone()),
        _ => Err(run.invalid(format_args!("name a whole column by itself, not {name}"), start_of(name))),
    }
}

/// The name and the alias of the table that an UPDATE or a DELETE writes.
pub(super) fn written_table(run: &Run<'_>, table: TableWithJoins) -> Result<(Ident, Ident)> {
    run.refuse_any(&[(!table.joins.is_empty(), "a join before SET, FROM or USING")])?;
    if let TableFactor::Table { name, alias, .. } = &table.relation
        && table.relation == table_factor(name.clone(), alias.clone())
        && alias.as_ref().is_none_or(|alias| alias.columns.is_empty() && alias.at.is_none())
    {
        let name = table_name(run, name)?;
        return Ok((name.clone(), alias.as_ref().map_or(name, |alias| alias.name.clone())));
    }
    Err(run.unsupported(format_args!("writing to {table}"), Span::empty()))
}

/// Gives `take` each column that `node` names, such as `a` or `t.a`.
pub(super) fn each_path(node: &impl Visit, mut take: impl FnMut(&[Ident])) {
    let _ = ast::visit_expressions(node, |expr| {
        match expr {
            Expr::Identifier(name) => take(std::slice::from_ref(name)),
            Expr::CompoundIdentifier(path) => take(path),
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
}

pub(super) fn is_default(value: &Expr) -> bool {
    matches!(value, Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
}

/// `name AS alias`
pub(super) fn aliased(name: Ident, alias: &Ident) -> TableWithJoins {
    let alias = TableAlias { explicit: true, name: alias.clone(), columns: Vec::new(), at: None };
    TableWithJoins { relation: table_factor(vec![name].into(), Some(alias)), joins: Vec::new() }
}

/// `alias._key`
pub(super) fn key_of(alias: &Ident) -> Expr {
    Expr::CompoundIdentifier(vec![alias.clone(), Ident::new("_key")])
}

pub(super) fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: left.into(), op, right: right.into() }
}

pub(super) fn text(text: &str) -> Expr {
    Expr::value(ast::Value::SingleQuotedString(text.into()))
}

pub(super) fn query(with: Option<With>, body: SetExpr) -> Query {
    Query {
        with,
        body: body.into(),
        order_by: None,
        limit_clause: None,
        fetch: None,
        locks: Vec::new(),
        for_clause: None,
        settings: None,
        format_clause: None,
        pipe_operators: Vec::new(),
    }
}

/// Whether `query` is only its WITH and its body.
pub(super) fn is_bare(query: &Query) -> bool {
    let Query {
        with: _,
        body: _,
        order_by,
        limit_clause,
        fetch,
        locks,
        for_clause,
        settings,
        format_clause,
        pipe_operators,
    } = query;
    order_by.is_none()
        && limit_clause.is_none()
        && fetch.is_none()
        && locks.is_empty()
        && for_clause.is_none()
        && settings.is_none()
        && format_clause.is_none()
        && pipe_operators.is_empty()
}

pub(super) fn select(
    with: &Option<With>,
    projection: Vec<SelectItem>,
    from: Vec<TableWithJoins>,
    selection: Option<Expr>,
) -> Query {
    let select = Select {
        select_token: AttachedToken::empty(),
        optimizer_hints: Vec::new(),
        distinct: None,
        select_modifiers: None,
        top: None,
        top_before_distinct: false,
        projection,
        exclude: None,
        into: None,
        from,
        lateral_views: Vec::new(),
        prewhere: None,
        selection,
        connect_by: Vec::new(),
        group_by: GroupByExpr::Expressions(Vec::new(), Vec::new()),
        cluster_by: Vec::new(),
        distribute_by: Vec::new(),
        sort_by: Vec::new(),
        having: None,
        named_window: Vec::new(),
        qualify: None,
        window_before_qualify: false,
        value_table_mode: None,
        flavor: SelectFlavor::Standard,
    };
    query(with.clone(), SetExpr::Select(select.into()))
}
