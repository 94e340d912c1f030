//! Literals, the names of types, and CAST.

use keyfold_scalar::{Function, SqlType, Type, parse_number};
use keyfold_wire::Value;
use sqlparser::ast::{self, CharacterLength, DataType, ExactNumberInfo, TimezoneInfo};
use sqlparser::tokenizer::Span;

use super::error::{SqlError, brief};
use super::scope::Typed;
use super::typing::{apply, converted, folded, resolve};
use crate::Expr;
use crate::expr::Note;

/// The value of a literal other than a parameter.
pub(super) fn literal(ast::ValueWithSpan { value, span }: &ast::ValueWithSpan) -> Result<Typed, SqlError> {
    Ok(match value {
        ast::Value::Null => Typed::constant(Value::Null),
        ast::Value::Boolean(truth) => Typed::constant(*truth),
        ast::Value::Number(digits, false) if let Some(number) = parse_number(digits) => {
            Typed::constant(number)
        }
        ast::Value::SingleQuotedString(text)
        | ast::Value::EscapedStringLiteral(text)
        | ast::Value::UnicodeStringLiteral(text)
        | ast::Value::NationalStringLiteral(text)
        | ast::Value::DollarQuotedString(ast::DollarQuotedString { value: text, .. }) => {
            Typed::constant(text.clone())
        }
        other => return Err(SqlError::unsupported(format!("the literal {}", brief(other)), *span)),
    })
}

/// A function that narrows a value to a type's size, and its further arguments.
type Narrowing = Option<(&'static str, Vec<i64>)>;

/// What a type's name means. `None` if there is no such type here.
fn meaning(data_type: &DataType) -> Option<(Type, Narrowing)> {
    let number = |name| (Type::Number, Some((name, vec![])));
    let decimal = |precision: u64, scale: i64| {
        let is_valid = (1..=1000).contains(&precision) && (-1000..=1000).contains(&scale);
        is_valid.then(|| (Type::Number, Some(("cast_decimal", vec![precision as i64, scale]))))
    };
    Some(match data_type {
        DataType::Bool | DataType::Boolean => (Type::Boolean, None),
        DataType::SmallInt(None) | DataType::Int2(None) => number("cast_smallint"),
        DataType::Int(None) | DataType::Integer(None) | DataType::Int4(None) => number("cast_integer"),
        DataType::BigInt(None) | DataType::Int8(None) => number("cast_bigint"),
        DataType::Real | DataType::Float4 | DataType::Float(ExactNumberInfo::Precision(1..=24)) => {
            number("cast_real")
        }
        DataType::DoublePrecision
        | DataType::Float8
        | DataType::Double(ExactNumberInfo::None)
        | DataType::Float(ExactNumberInfo::None | ExactNumberInfo::Precision(25..=53)) => {
            number("cast_double")
        }
        DataType::Numeric(size) | DataType::Decimal(size) | DataType::Dec(size) => match *size {
            ExactNumberInfo::None => (Type::Number, None),
            ExactNumberInfo::Precision(precision) => decimal(precision, 0)?,
            ExactNumberInfo::PrecisionAndScale(precision, scale) => decimal(precision, scale)?,
        },
        DataType::Text => (Type::Text, None),
        DataType::Varchar(size) | DataType::CharacterVarying(size) | DataType::CharVarying(size) => {
            match *size {
                None => (Type::Text, None),
                Some(CharacterLength::IntegerLength { length: length @ 1.., unit: None }) => {
                    (Type::Text, Some(("cast_varchar", vec![length.try_into().ok()?])))
                }
                Some(_) => return None,
            }
        }
        DataType::Date => (Type::Date, None),
        DataType::Timestamp(precision, zone) => {
            let is_zoned = matches!(zone, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone);
            let narrowing = precision.map(|digits| ("cast_precision", vec![digits.min(9) as i64]));
            (if is_zoned { Type::TimestampTz } else { Type::Timestamp }, narrowing)
        }
        DataType::Interval { fields: None, precision: None } => (Type::Interval, None),
        DataType::JSON | DataType::JSONB => (Type::Json, None),
        _ => return None,
    })
}

/// CAST, or TRY_CAST if it `is_lenient`.
pub(super) fn cast(value: Typed, to: &DataType, is_lenient: bool, at: Span) -> Result<Typed, SqlError> {
    let (ty, narrowing) =
        meaning(to).ok_or_else(|| SqlError::unsupported(format!("the type {}", brief(to)), at))?;
    let is_text = ty == Type::Text || Function::cast(value.ty, ty).is_none();
    let value = if is_text { value.quoted() } else { value.settled() };
    let step = Function::cast(value.ty, ty)
        .ok_or_else(|| SqlError::invalid(format!("{} cannot be cast to {ty}", value.ty), at))?;
    let variant = |function: Function| if is_lenient { function.lenient() } else { function };
    let value = match step.map(variant) {
        // Any other constant may be in a branch that no row takes.
        Some(step) if value.ty != Type::Unknown => {
            Typed { expr: folded(Expr::Call(step, vec![value.expr])), ty }
        }
        step => Typed { expr: converted(value.expr, step, at)?, ty },
    };
    let made = narrowing.as_ref().map_or(Some(SqlType::Numeric), |(name, _)| SqlType::made_by(name));
    let mut value = match narrowing {
        Some((name, sizes)) => {
            let arguments = Vec::from_iter([value].into_iter().chain(sizes.into_iter().map(Typed::constant)));
            apply(variant(resolve(name, &arguments, at)?), arguments, at)?
        }
        None => value,
    };
    // A constant has been computed by now, and would not show that `1::bigint` is no integer.
    if let (Expr::Literal(literal), Type::Number) = (&mut value.expr, ty) {
        literal.cast_to = Note(made);
    }
    Ok(value)
}

/// The type that `name` stands for, if keyfold has it.
pub fn type_named(name: &DataType) -> Option<SqlType> {
    let (ty, narrowing) = meaning(name)?;
    narrowing.and_then(|(function, _)| SqlType::made_by(function)).or(Some(ty.into()))
}

/// The constant `value`, cast to `to`.
pub fn cast_to(value: Typed, to: SqlType) -> Result<Typed, SqlError> {
    let name = match to {
        SqlType::SmallInt => DataType::SmallInt(None),
        SqlType::Integer => DataType::Integer(None),
        SqlType::BigInt => DataType::BigInt(None),
        SqlType::Numeric => DataType::Numeric(ExactNumberInfo::None),
        SqlType::Real => DataType::Real,
        SqlType::Double => DataType::DoublePrecision,
        SqlType::Boolean => DataType::Boolean,
        SqlType::Text => DataType::Text,
        SqlType::Date => DataType::Date,
        SqlType::Timestamp => DataType::Timestamp(None, TimezoneInfo::None),
        SqlType::TimestampTz => DataType::Timestamp(None, TimezoneInfo::Tz),
        SqlType::Interval => DataType::Interval { fields: None, precision: None },
        SqlType::Json => DataType::JSON,
    };
    let value = cast(value, &name, false, Span::empty())?;
    // A cast that fails is left for a row to meet, but this one has no rows.
    value.expr.compute(&[], 1).map_err(|error| SqlError::invalid(error, Span::empty()))?;
    Ok(value)
}

/// An interval literal, whose quoted part is `value`.
pub(super) fn interval(value: Typed, literal: &ast::Interval, at: Span) -> Result<Typed, SqlError> {
    // A precision of the leading field only says how many digits it may have.
    let ast::Interval {
        value: _,
        leading_field,
        leading_precision,
        last_field,
        fractional_seconds_precision,
    } = literal;
    let rounds_seconds = *leading_field == Some(ast::DateTimeField::Second) && leading_precision.is_some();
    match (leading_field, last_field) {
        (Some(first), Some(last)) => Err(SqlError::unsupported(format!("INTERVAL {first} TO {last}"), at)),
        (_, Some(_)) => Err(SqlError::unsupported("INTERVAL with TO", at)),
        _ if rounds_seconds || fractional_seconds_precision.is_some() => {
            Err(SqlError::unsupported("a precision of an interval's seconds", at))
        }
        (None, None) => cast(value, &DataType::Interval { fields: None, precision: None }, false, at),
        (Some(unit), None) => {
            let arguments = vec![cast(value, &DataType::Text, false, at)?, Typed::constant(unit.to_string())];
            let interval = apply(resolve("cast_interval_in", &arguments, at)?, arguments, at)?;
            if interval.expr.operands().all(|operand| operand.as_literal().is_some()) {
                interval.expr.compute(&[], 1).map_err(|error| SqlError::invalid(error, at))?;
            }
            Ok(interval)
        }
    }
}
