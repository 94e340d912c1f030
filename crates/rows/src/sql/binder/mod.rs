//! Walks an expression's syntax, within limits on the tree that it makes.

mod calls;
mod predicates;

use keyfold_scalar::Type;
use keyfold_wire::Value;
use sqlparser::ast::{self, AccessExpr, BinaryOperator, CastKind, InTarget, UnaryOperator};
use sqlparser::tokenizer::Span;

use super::error::{SqlError, brief};
use super::place::place_of;
use super::scope::{Scope, Typed};
use super::typing::{call, coerce, folded, not, text_len};
use super::{casts, syntax};
use crate::Expr;

/// Code that walks an [`Expr`] recurses, on threads with ordinary stacks.
const MAX_DEPTH: usize = 200;
/// In [terms](terms_in).
const MAX_SIZE: usize = 2_000_000;
/// How many nodes may be copied for each that is written. BETWEEN and its like repeat an operand, so without a limit
/// each level of them would double the tree.
const COPIES_PER_NODE: usize = 64;
/// So many may be copied in any case.
const FREE_COPIES: usize = 10_000;

/// Binds an expression. Its constant parts are computed at once, unless that fails.
pub fn bind<S: Scope>(scope: &mut S, node: &ast::Expr) -> Result<Typed, S::Error> {
    let value = Binder { scope, depth: 0, written: 0, copied: 0 }.bind(node)?;
    if depth_of(&value.expr) > MAX_DEPTH { Err(too_deep(node).into()) } else { Ok(value) }
}

/// Binds an expression that must be true, false or null.
pub fn condition<S: Scope>(scope: &mut S, node: &ast::Expr) -> Result<Expr, S::Error> {
    Ok(coerce(bind(scope, node)?, Type::Boolean, place_of(node))?)
}

fn depth_of(expr: &Expr) -> usize {
    1 + expr.operands().map(depth_of).max().unwrap_or(0)
}

/// The size of `expr`, as the limits count it: one for each node, and more for long text.
pub fn terms_in(expr: &Expr) -> usize {
    expr.as_literal().map_or(1, terms_in_value) + expr.operands().map(terms_in).sum::<usize>()
}

/// The same for a constant.
pub fn terms_in_value(value: &Value<'_>) -> usize {
    const BYTES_PER_TERM: usize = 64;
    1 + text_len(value) / BYTES_PER_TERM
}

fn too_deep(node: &ast::Expr) -> SqlError {
    SqlError::limit(format!("an expression may be at most {MAX_DEPTH} operators deep"), place_of(node))
}

struct Binder<'s, S> {
    scope: &'s mut S,
    depth: usize,
    /// The size of the leaves so far.
    written: usize,
    /// The size of the copies so far.
    copied: usize,
}

impl<S: Scope> Binder<'_, S> {
    fn bind(&mut self, node: &ast::Expr) -> Result<Typed, S::Error> {
        const RED_ZONE: usize = 192 << 10;
        if self.depth == MAX_DEPTH {
            return Err(too_deep(node).into());
        }
        self.depth += 1;
        let value = stacker::maybe_grow(RED_ZONE, 8 * RED_ZONE, || match self.scope.intercept(node)? {
            Some(value) => self.leaf(value, place_of(node)),
            None => self.scalar(node),
        });
        self.depth -= 1;
        value
    }

    fn bind_all<'n>(
        &mut self,
        nodes: impl IntoIterator<Item = &'n ast::Expr>,
    ) -> Result<Vec<Typed>, S::Error> {
        nodes.into_iter().map(|node| self.bind(node)).collect()
    }

    fn condition(&mut self, node: &ast::Expr) -> Result<Expr, S::Error> {
        Ok(coerce(self.bind(node)?, Type::Boolean, place_of(node))?)
    }

    /// Counts a value that is not made of others here.
    fn leaf(&mut self, value: Typed, at: Span) -> Result<Typed, S::Error> {
        let terms = terms_in(&value.expr);
        self.scope.count_terms(terms, at)?;
        self.written += terms;
        if self.written > MAX_SIZE {
            return Err(SqlError::limit("the expression is too large", at).into());
        }
        Ok(value)
    }

    fn copy(&mut self, value: &Typed, at: Span) -> Result<Typed, S::Error> {
        let terms = terms_in(&value.expr);
        self.scope.count_terms(terms, at)?;
        self.copied += terms;
        if self.copied > (self.written * COPIES_PER_NODE).clamp(FREE_COPIES, MAX_SIZE) {
            let message =
                "the expression is too large, since BETWEEN, IN, NULLIF and CASE repeat their operands";
            return Err(SqlError::limit(message, at).into());
        }
        Ok(value.clone())
    }

    fn scalar(&mut self, node: &ast::Expr) -> Result<Typed, S::Error> {
        let at = place_of(node);
        let value = match node {
            ast::Expr::Nested(inner) => return self.bind(inner),
            ast::Expr::Identifier(name) => self.path(std::slice::from_ref(name))?,
            ast::Expr::CompoundIdentifier(path) => self.path(path)?,
            ast::Expr::Value(value) => self.literal(value)?,
            ast::Expr::TypedString(ast::TypedString { data_type, value, uses_odbc_syntax: false }) => {
                casts::cast(self.literal(value)?, data_type, false, at)?
            }
            _ => {
                self.scope.count_terms(1, at)?;
                return match self.predicate(node, at)? {
                    Some(condition) => Ok(Typed::boolean(condition)),
                    None => self.operation(node, at),
                };
            }
        };
        self.leaf(value, at)
    }

    /// Binds `node` if it is a test or a connective.
    fn predicate(&mut self, node: &ast::Expr, at: Span) -> Result<Option<Expr>, S::Error> {
        use ast::Expr::*;
        let (test, is_negated) = match node {
            BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), left, right } => {
                (self.chain(op, left, right)?, false)
            }
            BinaryOp { left, op, right } if let Some(op) = syntax::comparison(op) => {
                let sides = [self.row(left)?, self.row(right)?];
                (self.compare_rows(sides, op, at)?, false)
            }
            UnaryOp { op: UnaryOperator::Not, expr } => (self.condition(expr)?, true),
            IsNull(only) | IsNotNull(only) => (self.is_null(only, matches!(node, IsNotNull(_)))?, false),
            IsUnknown(only) | IsNotUnknown(only) => {
                (folded(Expr::IsNull(self.condition(only)?.into())), matches!(node, IsNotUnknown(_)))
            }
            IsTrue(only) | IsNotTrue(only) => (self.is(only, true)?, matches!(node, IsNotTrue(_))),
            IsFalse(only) | IsNotFalse(only) => (self.is(only, false)?, matches!(node, IsNotFalse(_))),
            IsDistinctFrom(left, right) => (self.same(left, right, at)?, true),
            IsNotDistinctFrom(left, right) => (self.same(left, right, at)?, false),
            Between { expr, negated, low, high } => (self.between(expr, low, high, at)?, *negated),
            In { expr, target: InTarget::List(list), negated, global: false } => {
                (self.in_list(expr, list)?, *negated)
            }
            AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } => (self.in_array(left, right)?, false),
            AllOp { left, compare_op: BinaryOperator::NotEq, right } => (self.in_array(left, right)?, true),
            Like { negated, any: false, expr, pattern, escape_char }
            | ILike { negated, any: false, expr, pattern, escape_char } => {
                let arguments =
                    self.bind_all([expr, pattern].into_iter().chain(escape_char).map(|node| &**node))?;
                (
                    call(if matches!(node, Like { .. }) { "like" } else { "ilike" }, arguments, at)?.expr,
                    *negated,
                )
            }
            _ => return Ok(None),
        };
        Ok(Some(if is_negated { not(test) } else { test }))
    }

    /// Binds any other node that has operands.
    fn operation(&mut self, node: &ast::Expr, at: Span) -> Result<Typed, S::Error> {
        use ast::Expr::*;
        match node {
            BinaryOp { left, op, right } if let Some((name, is_negated)) = syntax::function_of(op) => {
                let value = call(name, vec![self.bind(left)?, self.bind(right)?], at)?;
                Ok(if is_negated { Typed::boolean(not(value.expr)) } else { value })
            }
            UnaryOp { op: UnaryOperator::Plus, expr } => {
                Ok(Typed { expr: coerce(self.bind(expr)?, Type::Number, at)?, ty: Type::Number })
            }
            Cast { kind, expr, data_type, format: None } => {
                let is_lenient = matches!(kind, CastKind::TryCast | CastKind::SafeCast);
                Ok(casts::cast(self.bind(expr)?, data_type, is_lenient, at)?)
            }
            Interval(literal) => Ok(casts::interval(self.bind(&literal.value)?, literal, at)?),
            Case { case_token: _, end_token: _, operand, conditions, else_result } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref(), at)
            }
            CompoundFieldAccess { root, access_chain } => {
                let names = access_chain.iter().map(|access| match access {
                    AccessExpr::Dot(Identifier(name)) => Ok(name),
                    _ => Err(syntax::refusal(node)),
                });
                let names = names.collect::<Result<Vec<_>, _>>()?;
                Ok(reach(self.bind(root)?, names)?)
            }
            Function(function) => self.function(function, at),
            _ => self.special_call(node, at),
        }
    }

    fn path(&mut self, path: &[ast::Ident]) -> Result<Typed, S::Error> {
        let (column, used) = self.scope.column(path)?;
        Ok(reach(column, path.iter().skip(used).collect())?)
    }

    fn literal(&mut self, literal: &ast::ValueWithSpan) -> Result<Typed, SqlError> {
        let ast::Value::Placeholder(name) = &literal.value else { return casts::literal(literal) };
        let message = match name.strip_prefix('$').and_then(|digits| digits.parse().ok()) {
            Some(number @ 1..) => match self.scope.parameter(number) {
                Some(value) => return Ok(value),
                None => format!("no value was given for the parameter ${number}"),
            },
            _ => format!("parameters are written $1, $2 and so on, not {}", brief(name)),
        };
        Err(SqlError::invalid(message, literal.span))
    }
}

/// The member of `value` that `names` lead to.
pub fn reach(value: Typed, names: Vec<&ast::Ident>) -> Result<Typed, SqlError> {
    if let Some(name) = names.get(MAX_DEPTH) {
        return Err(SqlError::limit(format!("a path may have at most {MAX_DEPTH} names"), name.span));
    }
    names.into_iter().try_fold(value, |value, name| {
        if !value.ty.is_dynamic() {
            return Err(SqlError::invalid(format!("{} has no field {}", value.ty, brief(name)), name.span));
        }
        let member = call("->", vec![value, Typed::constant(name.value.clone())], name.span)?;
        Ok(Typed { ty: Type::Any, ..member })
    })
}
