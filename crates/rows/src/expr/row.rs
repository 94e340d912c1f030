//! Evaluates an expression on one row.

use keyfold_scalar::Function;
use keyfold_wire::Value;
use smallvec::SmallVec;

use super::Expr;
use super::held_text::HeldText;
use super::leaf::{Field, SqlCondition};
use crate::whole_value;

/// What a row gives, or why it cannot be evaluated.
pub(crate) type Outcome<T> = Result<T, Box<str>>;

/// One row, whose parts may be read only when they are asked for.
pub(crate) trait Row<'a> {
    fn key(&self) -> &[u8];
    fn value(&mut self) -> &[u8];
    fn field(&mut self, field: &Field) -> Value<'a>;

    fn column(&mut self, _place: usize) -> Outcome<Value<'a>> {
        Ok(Value::Null)
    }
}

/// A row of an operator's input.
struct Columns<F>(F);

impl<'a, F: FnMut(usize) -> Outcome<Value<'a>>> Row<'a> for Columns<F> {
    fn key(&self) -> &[u8] {
        &[]
    }

    fn value(&mut self) -> &[u8] {
        &[]
    }

    fn field(&mut self, _: &Field) -> Value<'a> {
        Value::Null
    }

    #[inline]
    fn column(&mut self, place: usize) -> Outcome<Value<'a>> {
        self.0(place)
    }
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
    /// Its value in one row, or why it has none. `column` gives the same for each [`Expr::Column`] that is needed.
    #[inline]
    pub fn evaluate<'a>(&self, column: impl FnMut(usize) -> Outcome<Value<'a>>) -> Outcome<Value<'a>> {
        self.value(&mut Columns(column))
    }

    /// Whether it is true of such a row. It fails only if the part that failed could change that answer.
    #[inline]
    pub fn holds<'a>(&self, column: impl FnMut(usize) -> Outcome<Value<'a>>) -> Outcome<bool> {
        self.is(true, &mut Columns(column))
    }

    /// Whether a condition on fields is true when each of them holds `field`.
    pub(crate) fn holds_if_fields_are(&self, field: &Value<'_>) -> bool {
        self.is(true, &mut UniformRow { key: &[], field }) == Ok(true)
    }

    /// Whether it is `wanted`. It fails only if the part that failed could change that answer.
    // The commonest tests are done in the caller's loop, with no call.
    #[inline(always)]
    pub(crate) fn is<'a>(&self, wanted: bool, row: &mut impl Row<'a>) -> Outcome<bool> {
        match self {
            Self::Match(subject, pattern) if matches!(**subject, Self::Key) => {
                Ok(pattern.matches(row.key()) == wanted)
            }
            Self::Compare(left, op, right)
                if let (Self::Field(field), Self::Literal(literal)) = (&**left, &**right) =>
            {
                Ok(literal.compare(&row.field(field), *op) == Some(wanted))
            }
            _ => self.compound_is(wanted, row),
        }
    }

    fn compound_is<'a>(&self, wanted: bool, row: &mut impl Row<'a>) -> Outcome<bool> {
        match (self, self.as_connective()) {
            (Self::Not(operand), _) => operand.is(!wanted, row),
            (_, Some((operands, decisive))) => {
                Self::any_or_all_are(operands, wanted == decisive, wanted, row)
            }
            _ => Ok(self.test(row)? == Some(wanted)),
        }
    }

    /// Whether one of `operands` is `wanted` if `one_suffices`, and otherwise whether all are.
    #[inline(always)]
    pub(crate) fn any_or_all_are<'a>(
        operands: &[Self],
        one_suffices: bool,
        wanted: bool,
        row: &mut impl Row<'a>,
    ) -> Outcome<bool> {
        let mut failure = None;
        for operand in operands {
            match operand.is(wanted, row) {
                Ok(answer) if answer == one_suffices => return Ok(answer),
                Ok(_) => {}
                Err(cause) => failure = failure.or(Some(cause)),
            }
        }
        failure.map_or(Ok(!one_suffices), Err)
    }

    /// Its value as a condition, with `None` for null.
    fn test<'a>(&self, row: &mut impl Row<'a>) -> Outcome<Option<bool>> {
        Ok(match self {
            Self::Match(subject, pattern) => match &**subject {
                Self::Key => Some(pattern.matches(row.key())),
                Self::Value => Some(pattern.matches(row.value())),
                other => pattern.test(&other.value(row)?),
            },
            Self::Compare(left, op, right) => match &**right {
                Self::Literal(literal) => literal.compare(&left.value(row)?, *op),
                right => op.apply(&left.value(row)?, &right.value(row)?),
            },
            Self::In(subject, set) => set.test(&subject.value(row)?),
            Self::Same(left, right) => Some(left.value(row)? == right.value(row)?),
            Self::IsNull(operand) => Some(operand.value(row)?.is_null()),
            Self::Not(operand) => operand.test(row)?.map(|holds| !holds),
            _ if let Some((operands, decisive)) = self.as_connective() => {
                let mut answer = Ok(Some(!decisive));
                for operand in operands {
                    match operand.test(row) {
                        Ok(Some(holds)) if holds == decisive => return Ok(Some(decisive)),
                        Ok(Some(_)) => {}
                        unknown => answer = answer.and(unknown),
                    }
                }
                answer?
            }
            _ if let Value::Bool(holds) = self.value(row)? => Some(holds),
            _ => None,
        })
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

    fn value<'a>(&self, row: &mut impl Row<'a>) -> Outcome<Value<'a>> {
        match self {
            Self::Key => Ok(str::from_utf8(row.key()).map_or(Value::Null, |key| key.to_owned().into())),
            Self::Value => Ok(whole_value(row.value()).into_owned()),
            Self::Field(field) => Ok(row.field(field)),
            Self::Literal(literal) => Ok(literal.value.clone()),
            Self::Column(place) => row.column(*place),
            Self::Sql(_) => Err(SqlCondition::UNBOUND.into()),
            Self::Call(function, arguments) => {
                call(*function, arguments.iter().map(|argument| argument.value(row)))
            }
            Self::Case(operands) => {
                for branch in operands.chunks(2) {
                    if branch.len() == 1 || branch[0].is(true, row)? {
                        return branch[branch.len() - 1].value(row);
                    }
                }
                Ok(Value::Null)
            }
            Self::Coalesce(operands) => {
                let mut values = operands.iter().map(|operand| operand.value(row));
                values.find(|value| !matches!(value, Ok(Value::Null))).unwrap_or(Ok(Value::Null))
            }
            Self::Match(..)
            | Self::Compare(..)
            | Self::In(..)
            | Self::Same(..)
            | Self::IsNull(_)
            | Self::Not(_)
            | Self::And(_)
            | Self::Or(_) => Ok(self.test(row)?.map_or(Value::Null, Value::Bool)),
        }
    }
}

/// The value of `function` for one row's `arguments`.
pub(super) fn call<'a>(
    function: Function,
    arguments: impl IntoIterator<Item = Outcome<Value<'a>>>,
) -> Outcome<Value<'static>> {
    let (mut values, mut held) = (SmallVec::<[_; 3]>::new(), HeldText::default());
    for value in arguments {
        let value = value?;
        held.add_value(&value)?;
        values.push(value);
    }
    Ok(function.call_on_row(&values[..])?.into_owned())
}
