//! Values that need no query, and the conversion of a value to the type of the column that it is written to.

use std::time::SystemTime;

use keyfold_formats::quoted;
use keyfold_rows::parse::is_date;
use keyfold_rows::sql::ast::{self, CastKind, DataType, ExactNumberInfo, Ident};
use keyfold_rows::sql::{Scope, Span, SqlError, Typed, bind, cast_to, instant, presented};
use keyfold_rows::{Expr, Kinds, Number, Raw, Type, Value};
use keyfold_table::{Error, Result};

use super::pinned::type_of;
use crate::schema::default_of;
use crate::{Column, ColumnDefault, ColumnType};

/// A value, and the type of the expression that gave it. A quoted literal is text.
pub(super) type Given<'a> = (Value<'a>, Type);

/// A scope with no columns but `given`.
#[derive(Default)]
struct Constants<'a> {
    parameters: &'a [Typed],
    now: Option<SystemTime>,
    given: Option<Typed>,
}

impl Scope for Constants<'_> {
    type Error = SqlError;

    fn column(&mut self, path: &[Ident]) -> Result<(Typed, usize), SqlError> {
        let at = path.first().map_or(Span::empty(), |first| first.span);
        Ok((self.given.take().ok_or_else(|| SqlError::invalid("a column cannot be named here", at))?, 1))
    }

    fn parameter(&mut self, number: usize) -> Option<Typed> {
        self.parameters.get(number.checked_sub(1)?).cloned()
    }

    fn now(&mut self, at: Span) -> Result<Expr, SqlError> {
        let now = self.now.ok_or_else(|| SqlError::unsupported("now() inside an expression here", at))?;
        instant(now, at)
    }

    fn kinds(&mut self, _: &Expr, _: Kinds) -> Result<Option<Kinds>, SqlError> {
        Ok(None)
    }
}

/// The value of `node`, or `None` if computing it fails.
pub(super) fn constant<'a>(
    node: &'a ast::Expr,
    parameters: &[Typed],
    now: Option<SystemTime>,
) -> Result<Option<Given<'a>>, SqlError> {
    if let ast::Expr::Value(literal) = node {
        match &literal.value {
            ast::Value::SingleQuotedString(text) => return Ok(Some((text.as_str().into(), Type::Text))),
            ast::Value::Number(digits, false) if let Ok(whole) = digits.parse::<i64>() => {
                return Ok(Some((whole.into(), Type::Number)));
            }
            _ => {}
        }
    }
    let Typed { expr, ty } = presented(bind(&mut Constants { parameters, now, given: None }, node)?);
    Ok(expr.as_literal().map(|value| (value.clone(), ty)))
}

/// Appends the JSON that `column` stores for `given`. As in PostgreSQL, numbers are rounded, text is read as the
/// column's type and anything may become text. Limits on length and range are left to the table's own check.
pub(super) fn assign((value, ty): Given<'_>, column: &Column, out: &mut Vec<u8>) -> Result<()> {
    let to = type_of(column.kind);
    let read_as = match (&value, ty, to) {
        (Value::Null, ..) | (Value::Bool(_), _, Type::Boolean) => None,
        (Value::Text(text), Type::Text, Type::Json) => {
            Raw::parse(text.trim().as_bytes()).ok_or_else(|| misfit(&value, column))?.write_compact(out);
            return Ok(());
        }
        (_, _, Type::Json) | (Value::Text(_), Type::Text | Type::Any | Type::Interval, Type::Text) => None,
        (_, _, Type::Text) => Some(ty),
        (Value::Number(number), _, Type::Number) => (!fits(number, column.kind)).then_some(Type::Number),
        (Value::Text(text), Type::Text, Type::Number)
            if let Some(number) = Number::parse(text).filter(|number| fits(number, column.kind)) =>
        {
            number.write_json(out);
            return Ok(());
        }
        (Value::Text(text), Type::Text, Type::Date) if is_date(text.as_bytes()) => None,
        (Value::Text(_), Type::Text, _) => Some(Type::Unknown),
        (Value::Text(_), _, Type::Date | Type::Timestamp | Type::TimestampTz) => match ty {
            Type::Date | Type::Timestamp | Type::TimestampTz => (ty != to).then_some(ty),
            _ => Some(Type::Unknown),
        },
        _ => return Err(misfit(&value, column)),
    };
    match read_as {
        None => value.write_json(out),
        Some(ty) => cast(&value, ty, column.kind).ok_or_else(|| misfit(&value, column))?.write_json(out),
    }
    Ok(())
}

/// Appends the default of `column`. The time is spelled as any that a statement writes.
pub(super) fn assign_default(column: &Column, now: SystemTime, out: &mut Vec<u8>) -> Result<()> {
    let json = default_of(column, now).unwrap_or_else(|| "null".into());
    if column.default == Some(ColumnDefault::Now) {
        return assign((Raw::from_valid(&json).value(), Type::Text), column, out);
    }
    out.extend(json);
    Ok(())
}

/// Whether `number` surely needs no rounding.
fn fits(number: &Number<'_>, kind: ColumnType) -> bool {
    match (kind, number.as_scaled()) {
        (ColumnType::Numeric(None), _) => true,
        (_, None) => false,
        (ColumnType::Numeric(Some((_, most))), Some((_, scale))) => u16::from(scale) <= most,
        (ColumnType::Real, Some((digits, _))) => digits.unsigned_abs() < 1_000_000,
        (ColumnType::Double, Some((digits, _))) => digits.unsigned_abs() < 1_000_000_000_000_000,
        (_, Some((_, scale))) => scale == 0,
    }
}

/// `value`, of the type `ty`, as a column of the type `to` holds it.
pub(super) fn cast(value: &Value<'_>, ty: Type, to: ColumnType) -> Option<Value<'static>> {
    let cast = cast_to(Typed { expr: Expr::literal(value.clone().into_owned()), ty }, to.into()).ok()?;
    let ColumnType::Numeric(Some((precision, scale))) = to else { return cast.expr.as_literal().cloned() };
    let data_type = DataType::Numeric(ExactNumberInfo::PrecisionAndScale(precision.into(), scale.into()));
    let expr = ast::Expr::Identifier(Ident::with_quote('"', "")).into();
    let node = ast::Expr::Cast { kind: CastKind::Cast, expr, data_type, format: None };
    bind(&mut Constants { given: Some(cast), ..Constants::default() }, &node).ok()?.expr.as_literal().cloned()
}

#[cold]
fn misfit(value: &Value<'_>, column: &Column) -> Error {
    let shown = match value {
        Value::Text(text) => quoted(&**text),
        Value::Json(_) => "an array or an object".into(),
        _ => quoted(value.to_string()).replace('"', ""),
    };
    Error::invalid(format!(
        "the column {} is declared {}, and cannot take {shown}",
        quoted(&column.name),
        column.kind
    ))
}
