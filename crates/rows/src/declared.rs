//! What a table's declaration says of the fields of its rows.

use std::collections::HashMap;

use keyfold_scalar::Type;

use crate::Cast;

/// The only fields that some rows have. The default declares none, and then rows may have any.
///
/// A request is *bound* to it once, before it runs: each name is given the [`Cast`] of its column.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeclaredFields {
    names: Vec<String>,
    kinds: HashMap<String, FieldKind>,
}

/// How a declared field is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FieldKind {
    /// As it is stored, which may be any value.
    Plain,
    /// As it is stored, which is true or false.
    Boolean,
    /// As it is stored, which is a number.
    Number,
    /// As it is stored, which is text.
    Text,
    /// As it is stored, and it may have fields of its own.
    Nested,
    /// As it is stored, which is in the one spelling that a date has.
    Date,
    /// Through a cast.
    Cast(Cast),
}

impl From<Type> for FieldKind {
    fn from(ty: Type) -> Self {
        match ty {
            Type::Boolean => Self::Boolean,
            Type::Number => Self::Number,
            Type::Text => Self::Text,
            Type::Json => Self::Nested,
            Type::Date => Self::Date,
            Type::Timestamp => Self::Cast(Cast::Timestamp),
            Type::TimestampTz => Self::Cast(Cast::TimestampTz),
            _ => Self::Plain,
        }
    }
}

impl DeclaredFields {
    /// Declares `fields`, in this order.
    pub fn new(fields: impl IntoIterator<Item = (String, FieldKind)>) -> Self {
        let (names, kinds) = fields.into_iter().map(|(name, kind)| (name.clone(), (name, kind))).unzip();
        Self { names, kinds }
    }

    pub(crate) fn names(&self) -> &[String] {
        &self.names
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.kinds.contains_key(name)
    }

    /// Whether a row can have the field `name`.
    pub(crate) fn allows(&self, name: &str) -> bool {
        let is_nested =
            |(dot, _)| matches!(self.kinds.get(&name[..dot]), Some(FieldKind::Nested | FieldKind::Plain));
        self.names.is_empty() || self.has(name) || name.match_indices('.').any(is_nested)
    }

    /// The cast through which the field `name` is read, if any.
    #[inline]
    pub fn cast(&self, name: &str) -> Option<Cast> {
        if let Some(FieldKind::Cast(cast)) = self.kinds.get(name) { Some(*cast) } else { None }
    }

    /// The type that SQL gives the field `name`.
    pub(crate) fn type_of(&self, name: &str) -> Type {
        match self.kinds.get(name) {
            None | Some(FieldKind::Plain) => Type::Any,
            Some(FieldKind::Boolean) => Type::Boolean,
            Some(FieldKind::Number) => Type::Number,
            Some(FieldKind::Text) => Type::Text,
            Some(FieldKind::Nested) => Type::Json,
            Some(FieldKind::Date) => Type::Date,
            Some(FieldKind::Cast(Cast::Timestamp)) => Type::Timestamp,
            Some(FieldKind::Cast(Cast::TimestampTz)) => Type::TimestampTz,
        }
    }

    pub(crate) fn is_date(&self, name: &str) -> bool {
        self.kinds.get(name) == Some(&FieldKind::Date)
    }

    /// Whether any of `names` is a date or is read through a cast, so that binding it does anything.
    #[inline]
    pub fn binds_any(&self, names: &[String]) -> bool {
        names.iter().any(|name| matches!(self.kinds.get(name), Some(FieldKind::Date | FieldKind::Cast(_))))
    }

    /// `name` with its column's cast, unless it has one already.
    pub fn bind(&self, name: &str) -> String {
        self.cast(name).map_or_else(|| name.into(), |cast| cast.of(name))
    }
}
