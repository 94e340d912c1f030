//! Makes sqlparser's nodes or takes them apart, and refuses by name what a scalar cannot have.

use sqlparser::ast::{self, BinaryOperator, FunctionArg, FunctionArgExpr, FunctionArguments};
use sqlparser::tokenizer::Span;

use super::error::{SqlError, brief};
use super::place::place_of;
use super::typing::{is_function, no_such_function};
use crate::Op;

/// A plain mention of a table, with none of the options of other dialects.
pub fn table_factor(name: ast::ObjectName, alias: Option<ast::TableAlias>) -> ast::TableFactor {
    ast::TableFactor::Table {
        name,
        alias,
        args: None,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_directives: Vec::new(),
        inheritance: None,
    }
}

/// The comparison that `operator` is, if it is one.
pub(super) fn comparison(operator: &BinaryOperator) -> Option<Op> {
    Some(match operator {
        BinaryOperator::Eq => Op::Eq,
        BinaryOperator::NotEq => Op::Ne,
        BinaryOperator::Lt => Op::Lt,
        BinaryOperator::LtEq => Op::Le,
        BinaryOperator::Gt => Op::Gt,
        BinaryOperator::GtEq => Op::Ge,
        _ => return None,
    })
}

/// The function that `operator` calls, and whether it gives the opposite.
pub(super) fn function_of(operator: &BinaryOperator) -> Option<(&'static str, bool)> {
    use BinaryOperator::*;
    let name = match operator {
        Plus => "+",
        Minus => "-",
        Multiply => "*",
        Divide => "/",
        Modulo => "%",
        PGExp => "power",
        StringConcat => "||",
        Arrow => "->",
        LongArrow => "->>",
        PGStartsWith => "starts_with",
        PGRegexMatch | PGRegexNotMatch => "~",
        PGRegexIMatch | PGRegexNotIMatch => "~*",
        PGLikeMatch | PGNotLikeMatch => "like",
        PGILikeMatch | PGNotILikeMatch => "ilike",
        _ => return None,
    };
    Some((name, matches!(operator, PGRegexNotMatch | PGRegexNotIMatch | PGNotLikeMatch | PGNotILikeMatch)))
}

/// The name of a function, in lower case, and its place.
pub fn function_name(function: &ast::Function) -> Result<(String, Span), SqlError> {
    let (name, at) = (&function.name, ast::Spanned::span(&function.name));
    match Vec::from_iter(name.0.iter().map(ast::ObjectNamePart::as_ident))[..] {
        [Some(name)] => Ok((name.value.to_ascii_lowercase(), at)),
        [Some(schema), Some(name)] if schema.value.eq_ignore_ascii_case("pg_catalog") => {
            Ok((name.value.to_ascii_lowercase(), at))
        }
        _ => Err(SqlError::unsupported(format!("the qualified function {}", brief(name)), at)),
    }
}

/// The name of a scalar function and its arguments.
pub(super) fn plain_call(function: &ast::Function) -> Result<(String, Vec<&ast::Expr>), SqlError> {
    let ast::Function {
        name: _,
        uses_odbc_syntax,
        parameters,
        args,
        within_group,
        filter,
        null_treatment,
        over,
    } = function;
    let (name, at) = function_name(function)?;
    let refuse = |feature: &str| match is_function(&name) {
        true => SqlError::unsupported(format!("{feature} in a call of {name}"), at),
        false => no_such_function(&name, at),
    };
    let (treatment, args, clauses) = match args {
        FunctionArguments::None => (None, &[][..], &[][..]),
        FunctionArguments::Subquery(_) => return Err(refuse("a bare subquery")),
        FunctionArguments::List(ast::FunctionArgumentList { duplicate_treatment, args, clauses }) => {
            (*duplicate_treatment, &args[..], &clauses[..])
        }
    };
    let options = [
        uses_odbc_syntax.then(|| "ODBC's syntax".into()),
        (*parameters != FunctionArguments::None).then(|| "a second list of arguments".into()),
        treatment.map(|treatment| treatment.to_string()),
        clauses.first().map(brief),
        within_group.first().map(|_| "WITHIN GROUP".into()),
        filter.as_ref().map(|_| "FILTER".into()),
        null_treatment.map(|treatment| treatment.to_string()),
        over.as_ref().map(|_| "OVER".into()),
    ];
    if let Some(option) = options.into_iter().flatten().next() {
        return Err(refuse(&option));
    }
    let arguments = args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) => Ok(argument),
        FunctionArg::Unnamed(_) => Err(refuse("*")),
        FunctionArg::Named { .. } | FunctionArg::ExprNamed { .. } => Err(refuse("a named argument")),
    });
    let arguments = arguments.collect::<Result<_, _>>()?;
    Ok((name, arguments))
}

/// `node` without any brackets around it.
pub fn unbracketed(mut node: &ast::Expr) -> &ast::Expr {
    while let ast::Expr::Nested(inner) = node {
        node = inner;
    }
    node
}

/// The items of `(a, b)` or `ROW(a, b)`, or else `node` alone.
pub fn row_items(node: &ast::Expr) -> Result<Vec<&ast::Expr>, SqlError> {
    let is_row = |part: &ast::ObjectNamePart| {
        part.as_ident().is_some_and(|name| name.value.eq_ignore_ascii_case("row"))
    };
    match unbracketed(node) {
        ast::Expr::Tuple(items) => Ok(items.iter().collect()),
        ast::Expr::Function(function) if function.name.0.iter().all(is_row) => Ok(plain_call(function)?.1),
        _ => Ok(vec![node]),
    }
}

/// The refusal of a node that the binder does not know.
pub(super) fn refusal(node: &ast::Expr) -> SqlError {
    use ast::Expr::*;
    let feature = match node {
        AllOp { .. } => "a comparison with ALL of an array",
        AnyOp { .. } => "a comparison with ANY of an array",
        Array(_) => "ARRAY",
        BinaryOp { op, .. } => &format!("the operator {}", brief(op)),
        UnaryOp { op, .. } => &format!("the operator {op}"),
        Cast { .. } => "CAST with FORMAT",
        Ceil { .. } | Floor { .. } => "CEIL or FLOOR with a second argument",
        Collate { .. } => "COLLATE",
        CompoundFieldAccess { .. } => "a subscript or a call in a path",
        Convert { .. } => "CONVERT",
        Cube(_) => "CUBE",
        GroupingSets(_) => "GROUPING SETS",
        Rollup(_) => "ROLLUP",
        Exists { .. } | Subquery(_) | In { target: ast::InTarget::Subquery(_), .. } => {
            "a subquery in this place"
        }
        In { .. } => "IN without a list",
        IsJson { .. } => "IS JSON",
        IsNormalized { .. } => "IS NORMALIZED",
        Like { .. } | ILike { .. } => "LIKE ANY",
        Overlay { .. } => "OVERLAY",
        RLike { .. } => "RLIKE or REGEXP",
        SimilarTo { .. } => "SIMILAR TO",
        Tuple(_) => "a row outside a comparison",
        Wildcard(_) | QualifiedWildcard(..) => "* in an expression",
        other => &format!("the expression {}", brief(other)),
    };
    SqlError::unsupported(feature, place_of(node))
}
