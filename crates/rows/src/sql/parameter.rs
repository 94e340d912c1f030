//! Parameters. One that is not text is what its JSON says, unless what is beside it needs the text of that JSON. So
//! `1.10` is a number in a sum, and four characters beside a column of text.

use keyfold_scalar::{Kinds, Type};
use keyfold_wire::Value;
use sqlparser::ast;

use super::comparison::reading_as;
use super::scope::{Scope, Typed};
use super::syntax::unbracketed;
use crate::expr::{Literal, Note};
use crate::{Expr, Raw};

/// The N of `node`, if that is the parameter `$N`.
pub fn parameter_number(node: &ast::Expr) -> Option<usize> {
    match unbracketed(node) {
        ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(name), .. }) => {
            name.strip_prefix('$')?.parse().ok()
        }
        _ => None,
    }
}

impl Typed {
    /// The parameter that was given as `json`, if that parses.
    pub fn parameter(json: &str) -> Option<Self> {
        let mut parameter = Self::constant(Raw::parse(json.as_bytes())?.value().into_owned());
        if let Expr::Literal(literal) = &mut parameter.expr
            && parameter.ty != Type::Unknown
        {
            (literal.spelling, literal.is_bare) = (json.into(), Note(true));
        }
        Some(parameter)
    }

    /// Its text as it was given, if it is a parameter that is a number, a boolean, an array or an object.
    pub fn parameter_text(&self) -> Option<&str> {
        self.bare_literal().map(|literal| &*literal.spelling)
    }

    fn bare_literal(&self) -> Option<&Literal> {
        match &self.expr {
            Expr::Literal(literal) if literal.is_bare.0 => Some(literal),
            _ => None,
        }
    }

    /// Such a parameter as a quoted literal. Anything else stays as it is.
    pub(super) fn quoted(self) -> Self {
        self.parameter_text().map(|text| Self::constant(text.to_owned())).unwrap_or(self)
    }

    /// Such a parameter as a constant whose type is final.
    pub(super) fn settled(self) -> Self {
        let expr = self.bare_literal().map(|literal| Expr::literal(literal.value.clone()));
        Self { expr: expr.unwrap_or(self.expr), ty: self.ty }
    }

    /// Such a parameter as a quoted literal, if `other` has no values of its kind.
    pub(super) fn beside<S: Scope>(self, other: &Self, scope: &mut S) -> Result<Self, S::Error> {
        let Some(kind) = self.bare_literal().map(|literal| Kinds::of(&literal.value)) else {
            return Ok(self);
        };
        let is_text = match other.ty {
            Type::Json => false,
            Type::Any => (scope.kinds(&other.expr, kind)?)
                .is_some_and(|kinds| !kinds.intersects(kind) && kinds.intersects(Kinds::TEXT)),
            Type::Unknown => {
                other.expr.as_literal() != Some(&Value::Null) && reading_as(other, kind).is_none()
            }
            ty => ty != self.ty,
        };
        Ok(if is_text { self.quoted() } else { self })
    }
}
