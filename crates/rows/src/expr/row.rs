//! Evaluates an expression on one row.

use keyfold_wire::Value;

use super::Expr;
use super::leaf::Field;

/// One row, whose parts may be read only when they are asked for.
pub(crate) trait Row<'a> {
    fn key(&self) -> &[u8];
    fn value(&mut self) -> &[u8];
    fn field(&mut self, field: &Field) -> Value<'a>;
}

/// A row with an empty value, all of whose fields hold the same.
pub(super) struct UniformRow<'a> {
    pub(super) key: &'a [u8],
    pub(super) field: &'a Value<'a>,
}

impl<'a> Row<'a> for UniformRow<'a> {
    fn key(&self) -> &[u8] {
        self.key
    }

    fn value(&mut self) -> &[u8] {
        &[]
    }

    fn field(&mut self, _: &Field) -> Value<'a> {
        self.field.clone()
    }
}

impl Expr {
    /// Whether a condition on fields is true when each of them holds `field`.
    pub(crate) fn holds_if_fields_are(&self, field: &Value<'_>) -> bool {
        self.test(&mut UniformRow { key: &[], field }) == Some(true)
    }

    /// Its value as a condition, with `None` for null.
    // The commonest tests are done in the caller's loop, with no call.
    #[inline(always)]
    pub(crate) fn test<'a>(&self, row: &mut impl Row<'a>) -> Option<bool> {
        match self {
            Self::Match(subject, pattern) => match &**subject {
                Self::Key => Some(pattern.matches(row.key())),
                Self::Value => Some(pattern.matches(row.value())),
                other => Some(pattern.matches(other.value(row).as_str()?.as_bytes())),
            },
            Self::Compare(left, op, right) => match (&**left, &**right) {
                (Self::Field(field), Self::Literal(literal)) => literal.compare(&row.field(field), *op),
                (left, Self::Literal(literal)) => literal.compare(&left.value(row), *op),
                (left, right) => op.apply(&left.value(row), &right.value(row)),
            },
            _ => self.test_compound(row),
        }
    }

    fn test_compound<'a>(&self, row: &mut impl Row<'a>) -> Option<bool> {
        match self {
            Self::IsNull(operand) => Some(operand.value(row).is_null()),
            Self::Not(operand) => operand.test(row).map(|holds| !holds),
            _ if let Some((operands, decisive)) = self.as_connective() => {
                let mut answer = Some(!decisive);
                for operand in operands {
                    match operand.test(row) {
                        Some(holds) if holds == decisive => return Some(decisive),
                        Some(_) => {}
                        None => answer = None,
                    }
                }
                answer
            }
            _ if let Value::Bool(holds) = self.value(row) => Some(holds),
            _ => None,
        }
    }

    /// The operands of an AND or an OR, and the answer that one operand is enough to give it.
    #[inline]
    pub(super) fn as_connective(&self) -> Option<(&[Self], bool)> {
        match self {
            Self::And(operands) => Some((operands, false)),
            Self::Or(operands) => Some((operands, true)),
            _ => None,
        }
    }

    pub(super) fn value<'a>(&self, row: &mut impl Row<'a>) -> Value<'a> {
        let text = |bytes: &[u8]| str::from_utf8(bytes).map_or(Value::Null, |text| text.to_owned().into());
        match self {
            Self::Key => text(row.key()),
            Self::Value => text(row.value()),
            Self::Field(field) => row.field(field),
            Self::Literal(literal) => literal.value.clone(),
            Self::Match(..)
            | Self::Compare(..)
            | Self::IsNull(_)
            | Self::Not(_)
            | Self::And(_)
            | Self::Or(_) => self.test(row).map_or(Value::Null, Value::Bool),
            _ => todo!(),
        }
    }
}
