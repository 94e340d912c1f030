//! Where an expression is in its statement.

use sqlparser::ast::{Expr, SetExpr, Spanned};
use sqlparser::tokenizer::Span;

/// Where `node` starts, found without walking all of it.
///
/// The tree keeps no place for most keywords, so for `CAST(x AS text)` it is that of `x`.
pub fn place_of(mut node: &Expr) -> Span {
    loop {
        node = match node {
            Expr::Identifier(name) | Expr::Prefixed { prefix: name, .. } => return name.span,
            Expr::CompoundIdentifier(path) => return path.first().map_or(Span::empty(), |name| name.span),
            Expr::Value(value) => return value.span,
            Expr::TypedString(literal) => return literal.value.span,
            Expr::Function(function) => return function.name.span(),
            Expr::QualifiedWildcard(name, _) => return name.span(),
            Expr::Case { case_token: token, .. } | Expr::Wildcard(token) => return token.0.span,
            Expr::Subquery(query) | Expr::Exists { subquery: query, .. } => {
                return place_of_query(&query.body);
            }
            Expr::Interval(interval) => &interval.value,
            Expr::Tuple(items) if let Some(first) = items.first() => first,
            Expr::Array(array) if let Some(first) = array.elem.first() => first,
            Expr::GroupingSets(sets) | Expr::Cube(sets) | Expr::Rollup(sets)
                if let Some(first) = sets.iter().flatten().next() =>
            {
                first
            }
            Expr::AllOp { left: first, .. }
            | Expr::AnyOp { left: first, .. }
            | Expr::AtTimeZone { timestamp: first, .. }
            | Expr::Between { expr: first, .. }
            | Expr::BinaryOp { left: first, .. }
            | Expr::Cast { expr: first, .. }
            | Expr::Ceil { expr: first, .. }
            | Expr::Collate { expr: first, .. }
            | Expr::CompoundFieldAccess { root: first, .. }
            | Expr::Convert { expr: first, .. }
            | Expr::Extract { expr: first, .. }
            | Expr::Floor { expr: first, .. }
            | Expr::ILike { expr: first, .. }
            | Expr::In { expr: first, .. }
            | Expr::IsDistinctFrom(first, _)
            | Expr::IsFalse(first)
            | Expr::IsJson { expr: first, .. }
            | Expr::IsNormalized { expr: first, .. }
            | Expr::IsNotDistinctFrom(first, _)
            | Expr::IsNotFalse(first)
            | Expr::IsNotNull(first)
            | Expr::IsNotTrue(first)
            | Expr::IsNotUnknown(first)
            | Expr::IsNull(first)
            | Expr::IsTrue(first)
            | Expr::IsUnknown(first)
            | Expr::JsonAccess { value: first, .. }
            | Expr::Like { expr: first, .. }
            | Expr::Nested(first)
            | Expr::Overlay { expr: first, .. }
            | Expr::Position { expr: first, .. }
            | Expr::RLike { expr: first, .. }
            | Expr::SimilarTo { expr: first, .. }
            | Expr::Substring { expr: first, .. }
            | Expr::Trim { expr: first, .. }
            | Expr::UnaryOp { expr: first, .. } => first,
            _ => return Span::empty(),
        }
    }
}

/// Where the body of a query starts.
pub fn place_of_query(mut body: &SetExpr) -> Span {
    loop {
        body = match body {
            SetExpr::Select(select) => return select.select_token.0.span,
            SetExpr::Query(query) => &query.body,
            SetExpr::SetOperation { left, .. } => left,
            SetExpr::Values(values) => {
                return values.rows.first().and_then(|row| row.first()).map_or(Span::empty(), place_of);
            }
            _ => return Span::empty(),
        }
    }
}
