//! Reads and makes small parts of sqlparser's tree.

use keyfold_rows::sql::ast::{
    self, BinaryOperator, DataType, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, ObjectName,
    Select, SelectItem, TableAlias, TableWithJoins,
};
use keyfold_rows::sql::{table_factor, unbracketed};

/// A node that prints as `sql`. The tree is only printed afterwards, so there is no need to parse that.
pub(super) fn verbatim(sql: impl Into<String>) -> Expr {
    Expr::Identifier(Ident::new(sql))
}

/// Takes `expr` out of the tree, to be put back inside another.
pub(super) fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::value(ast::Value::Null))
}

pub(super) fn table(name: ObjectName, alias: Option<TableAlias>) -> TableWithJoins {
    TableWithJoins { relation: table_factor(name, alias), joins: Vec::new() }
}

pub(super) fn last_part(name: &ObjectName) -> &str {
    name.0.last().and_then(|part| part.as_ident()).map_or("", |last| &last.value)
}

/// The name and the arguments of a call that has nothing else, such as FILTER.
pub(super) fn call(expr: &Expr) -> Option<(&str, Vec<&Expr>)> {
    let Expr::Function(function @ ast::Function { filter: None, over: None, .. }) = expr else { return None };
    let arguments = match &function.args {
        FunctionArguments::None => Vec::new(),
        FunctionArguments::List(list) if list.clauses.is_empty() && list.duplicate_treatment.is_none() => {
            list.args.iter().map(argument).collect::<Option<_>>()?
        }
        _ => return None,
    };
    Some((last_part(&function.name), arguments))
}

pub(super) fn argument(argument: &FunctionArg) -> Option<&Expr> {
    match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value),
        _ => None,
    }
}

/// The qualifier and the name of a column.
pub(super) fn column(expr: &Expr) -> Option<(Option<&str>, &str)> {
    match unbracketed(expr) {
        Expr::Identifier(name) => Some((None, &name.value)),
        Expr::CompoundIdentifier(path) if let [table, name] = &path[..] => {
            Some((Some(&table.value), &name.value))
        }
        _ => None,
    }
}

pub(super) fn text(expr: &Expr) -> Option<&str> {
    match unbracketed(expr) {
        Expr::Value(ast::ValueWithSpan { value: ast::Value::SingleQuotedString(text), .. }) => Some(text),
        _ => None,
    }
}

/// The name of a type that keyfold's SQL lacks, such as `oid`.
pub(super) fn custom_type(data_type: &DataType) -> Option<&str> {
    match data_type {
        DataType::Regclass => Some("regclass"),
        DataType::Custom(name, modifiers) if modifiers.is_empty() => Some(last_part(name)),
        _ => None,
    }
}

/// The operands of a run of ANDs.
pub(super) fn conjuncts(condition: &Expr) -> Vec<&Expr> {
    let (mut found, mut rest) = (Vec::new(), vec![condition]);
    while let Some(next) = rest.pop() {
        match unbracketed(next) {
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => rest.extend([&**right, left]),
            other => found.push(other),
        }
    }
    found
}

pub(super) fn has_star(select: &Select) -> bool {
    select
        .projection
        .iter()
        .any(|item| matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)))
}

/// Gives `item` the name that it has by default as an alias, so that its value can be replaced.
pub(super) fn keep_name(item: &mut SelectItem) {
    if let SelectItem::UnnamedExpr(expr) = item
        && let Some(name) = default_name(expr)
    {
        *item = SelectItem::ExprWithAlias { expr: take(expr), alias: name };
    }
}

pub(super) fn default_name(expr: &Expr) -> Option<Ident> {
    let named = |name: &str| Ident::with_quote('"', name);
    match unbracketed(expr) {
        Expr::Identifier(name) => Some(name.clone()),
        Expr::CompoundIdentifier(path) => path.last().cloned(),
        Expr::Function(function) => Some(named(last_part(&function.name))),
        Expr::Cast { expr, data_type, .. } => {
            default_name(expr).or_else(|| custom_type(data_type).map(named))
        }
        Expr::CompoundFieldAccess { root, access_chain } => {
            let field = access_chain.iter().rev().find_map(|access| match access {
                ast::AccessExpr::Dot(field) => Some(field),
                ast::AccessExpr::Subscript(_) => None,
            });
            default_name(field.unwrap_or(root))
        }
        _ => None,
    }
}
