//! What the binder is given, and what it gives.

use keyfold_scalar::{Kinds, Type};
use keyfold_wire::Value;
use sqlparser::ast;
use sqlparser::tokenizer::Span;

use super::error::SqlError;
use crate::Expr;

/// An expression and its type.
#[derive(Clone, Debug, PartialEq)]
pub struct Typed {
    /// How its value is computed.
    pub expr: Expr,
    /// What that value is.
    pub ty: Type,
}

impl Typed {
    pub(super) fn boolean(expr: Expr) -> Self {
        Self { expr, ty: Type::Boolean }
    }

    /// A literal. Text and null take their type from what is beside them.
    pub fn constant(value: impl Into<Value<'static>>) -> Self {
        let value = value.into();
        let ty = match value {
            Value::Null | Value::Text(_) => Type::Unknown,
            Value::Bool(_) => Type::Boolean,
            Value::Number(_) => Type::Number,
            Value::Json(_) => Type::Json,
        };
        Self { expr: Expr::literal(value), ty }
    }
}

/// What stands around an expression.
pub trait Scope {
    /// What its own look-ups may fail with.
    type Error: From<SqlError>;

    /// Is offered each node first, and binds those that are no scalars: aggregates, windows and subqueries.
    fn intercept(&mut self, _node: &ast::Expr) -> Result<Option<Typed>, Self::Error> {
        Ok(None)
    }

    /// Is told how many [terms](super::terms_in) are made, so that it can limit those of a whole statement.
    fn count_terms(&mut self, _terms: usize, _at: Span) -> Result<(), Self::Error> {
        Ok(())
    }

    /// The column that `path` starts with, and how many parts name it. The other parts reach into its JSON.
    fn column(&mut self, path: &[ast::Ident]) -> Result<(Typed, usize), Self::Error>;

    /// The value of `$number`, if there is one.
    fn parameter(&mut self, number: usize) -> Option<Typed>;

    /// The value of `now()`, as a [`Type::TimestampTz`].
    fn now(&mut self, at: Span) -> Result<Expr, Self::Error>;

    /// Kinds of value that `column`, of [`Type::Any`], has in its table. They are all of them, unless one is `wanted`.
    /// `None` if they are not known, or if it is null in every row.
    fn kinds(&mut self, column: &Expr, wanted: Kinds) -> Result<Option<Kinds>, Self::Error>;

    /// Whether `column`, of [`Type::Any`], [has plain dates](super::DateSample::has_plain_dates), which then compare as
    /// text. False is always safe.
    fn has_plain_dates(&mut self, _column: &Expr) -> Result<bool, Self::Error> {
        Ok(false)
    }
}
