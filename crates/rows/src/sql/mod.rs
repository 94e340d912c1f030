//! From SQL's text to an [`Expr`]: parsing within limits, types, and errors that point at their place.
//!
//! What a name means, and all that is not a scalar, is left to a [`Scope`].

mod error;

use keyfold_scalar::{Kinds, Type};
use keyfold_wire::Value;
pub use sqlparser::ast;
pub use sqlparser::tokenizer::Span;

pub use self::error::{SqlError, SqlErrorKind};
use crate::Expr;

/// An expression and its type.
#[derive(Clone, Debug, PartialEq)]
pub struct Typed {
    /// How its value is computed.
    pub expr: Expr,
    /// What that value is.
    pub ty: Type,
}

/// What stands around an expression.
pub trait Scope {
    /// What its own look-ups may fail with.
    type Error: From<SqlError>;

    /// Is offered each node first, and binds those that are no scalars: aggregates, windows and subqueries.
    fn intercept(&mut self, _node: &ast::Expr) -> Result<Option<Typed>, Self::Error> {
        Ok(None)
    }

    /// The column that `path` starts with, and how many parts name it. The other parts reach into its JSON.
    fn column(&mut self, path: &[ast::Ident]) -> Result<(Typed, usize), Self::Error>;

    /// The value of `$number`, if there is one.
    fn parameter(&mut self, number: usize) -> Option<Value<'static>>;

    /// The value of `now()`, as a [`Type::TimestampTz`].
    fn now(&mut self, at: Span) -> Result<Expr, Self::Error>;

    /// Kinds of value that `column`, of [`Type::Any`], has in its table. They are all of them, unless one is `wanted`.
    /// `None` if it is computed, or is null in every row.
    fn kinds(&mut self, column: &Expr, wanted: Kinds) -> Result<Option<Kinds>, Self::Error>;
}

/// Parses statements, within the limits on size and nesting, and lends them to `with` on a stack that is deep enough
/// to walk, clone, print and drop them.
pub fn parse<T>(_text: &str, _with: impl FnOnce(Vec<ast::Statement>) -> T) -> Result<T, SqlError> {
    todo!()
}

/// The same for one expression.
pub fn parse_expr<T>(_text: &str, _with: impl FnOnce(ast::Expr) -> T) -> Result<T, SqlError> {
    todo!()
}

/// Where `node` starts, found without walking all of it.
pub fn place_of(_node: &ast::Expr) -> Span {
    todo!()
}

/// Binds an expression. Its constant parts are computed at once, unless that fails.
pub fn bind<S: Scope>(_scope: &mut S, _node: &ast::Expr) -> Result<Typed, S::Error> {
    todo!()
}

/// Binds an expression that must be true, false or null.
pub fn condition<S: Scope>(_scope: &mut S, _node: &ast::Expr) -> Result<Expr, S::Error> {
    todo!()
}

/// Converts two sides of a comparison, so that [`Expr::Compare`] and a join may compare their values as they are.
pub fn comparable<S: Scope>(_scope: &mut S, _sides: [Typed; 2], _at: Span) -> Result<[Expr; 2], S::Error> {
    todo!()
}

/// Converts the branches of a CASE, a UNION or VALUES to one type. If all are unknown, that is text.
pub fn unify(_branches: Vec<Typed>, _at: Span) -> Result<(Vec<Expr>, Type), SqlError> {
    todo!()
}

/// Converts `value` as an argument of the type `to` is converted. A row whose value is of another kind fails.
pub fn coerce(_value: Typed, _to: Type, _at: Span) -> Result<Expr, SqlError> {
    todo!()
}

/// Calls the function or operator `name`, such as `sqrt` or `*`.
pub fn call(_name: &str, _arguments: Vec<Typed>, _at: Span) -> Result<Typed, SqlError> {
    todo!()
}

/// `value` as a result shows it. Unknown becomes text, and an interval is spelled in ISO 8601.
pub fn presented(_value: Typed) -> Typed {
    todo!()
}

/// The months, days and seconds of an interval, as numbers.
pub fn interval_parts(_interval: Expr) -> [Expr; 3] {
    todo!()
}

/// The interval of so many months, days and seconds.
pub fn interval_of(_parts: [Expr; 3]) -> Expr {
    todo!()
}

/// The one of `names` that `name` is most likely a misspelling of.
pub fn nearest<'a>(_name: &str, _names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    todo!()
}
