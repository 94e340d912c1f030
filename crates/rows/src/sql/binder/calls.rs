//! Calls of functions, with or without a syntax of their own, and CASE.

use keyfold_wire::Value;
use sqlparser::ast::{
    self, CeilFloorKind, DataType, DateTimeField, TimezoneInfo, TrimWhereField, UnaryOperator,
};
use sqlparser::tokenizer::Span;

use super::Binder;
use crate::sql::casts::cast;
use crate::sql::comparison::unify;
use crate::sql::error::SqlError;
use crate::sql::place::place_of;
use crate::sql::scope::{Scope, Typed};
use crate::sql::syntax::{plain_call, refusal};
use crate::sql::typing::{call, coerce, folded, internal, presented};
use crate::{Expr, Op, Type};

impl<S: Scope> Binder<'_, S> {
    pub(super) fn function(&mut self, function: &ast::Function, at: Span) -> Result<Typed, S::Error> {
        let (name, arguments) = plain_call(function)?;
        let mut arguments = self.bind_all(arguments)?;
        let (local, zoned) =
            [TimezoneInfo::None, TimezoneInfo::Tz].map(|zone| DataType::Timestamp(None, zone)).into();
        match (&*name, arguments.len()) {
            ("now" | "current_timestamp" | "transaction_timestamp" | "statement_timestamp", 0) => {
                self.now(&zoned, at)
            }
            ("localtimestamp", 0) => self.now(&local, at),
            ("current_date", 0) => self.now(&DataType::Date, at),
            ("date", 1) => Ok(cast(arguments.remove(0), &DataType::Date, false, at)?),
            ("nullif", 2) => self.null_if([arguments.remove(0), arguments.remove(0)], at),
            ("coalesce", 1..) => {
                let (operands, ty) = unify(self.scope, arguments, at)?;
                Ok(Typed { expr: folded(Expr::Coalesce(operands)), ty })
            }
            ("greatest" | "least", 1..) => {
                let (operands, ty) = unify(self.scope, arguments, at)?;
                Ok(Typed { expr: folded(Expr::Call(internal(&name), operands)), ty })
            }
            ("user" | "current_user" | "session_user", 0) => {
                let message =
                    format!("{name} is a reserved word: for a column of that name, write \"{name}\"");
                Err(SqlError::invalid(message, at).into())
            }
            ("now" | "current_timestamp" | "localtimestamp" | "date" | "nullif" | "coalesce", count) => {
                Err(SqlError::invalid(format!("{name} cannot take {count} arguments"), at).into())
            }
            ("random" | "clock_timestamp" | "gen_random_uuid" | "timeofday" | "nextval", _) => {
                Err(SqlError::unsupported(format!("the volatile function {name}"), at).into())
            }
            ("row", _) => Err(SqlError::unsupported("a row outside a comparison", at).into()),
            _ => Ok(call(&name, arguments, at)?),
        }
    }

    /// Binds a call that has keywords or symbols among its arguments.
    pub(super) fn special_call(&mut self, node: &ast::Expr, at: Span) -> Result<Typed, S::Error> {
        use ast::Expr::*;
        const PLAIN: CeilFloorKind = CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
        let (name, arguments) = match node {
            UnaryOp { op: UnaryOperator::Minus, expr } => ("-", vec![self.bind(expr)?]),
            UnaryOp { op: UnaryOperator::PGAbs, expr } => ("abs", vec![self.bind(expr)?]),
            UnaryOp { op: UnaryOperator::PGSquareRoot, expr } => ("sqrt", vec![self.bind(expr)?]),
            UnaryOp { op: UnaryOperator::PGCubeRoot, expr } => ("cbrt", vec![self.bind(expr)?]),
            Ceil { expr, field } if *field == PLAIN => ("ceil", vec![self.bind(expr)?]),
            Floor { expr, field } if *field == PLAIN => ("floor", vec![self.bind(expr)?]),
            Position { expr, r#in } => ("strpos", vec![self.bind(r#in)?, self.bind(expr)?]),
            AtTimeZone { timestamp, time_zone } => {
                ("timezone", vec![self.bind(time_zone)?, self.bind(timestamp)?])
            }
            Extract { field, syntax: _, expr } => {
                let field = if let DateTimeField::Custom(name) = field {
                    name.value.clone()
                } else {
                    field.to_string()
                };
                ("date_part", vec![Typed::constant(field), self.bind(expr)?])
            }
            Substring { expr, substring_from, substring_for, special: _, shorthand } => {
                let mut arguments = vec![self.bind(expr)?];
                arguments
                    .push(substring_from.as_ref().map_or(Ok(Typed::constant(1)), |from| self.bind(from))?);
                arguments.extend(self.bind_all(substring_for.as_deref())?);
                (if *shorthand { "substr" } else { "substring" }, arguments)
            }
            Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    Some(TrimWhereField::Both) | None => "btrim",
                };
                let characters = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                (name, self.bind_all([&**expr].into_iter().chain(characters))?)
            }
            _ => return Err(refusal(node).into()),
        };
        Ok(call(name, arguments, at)?)
    }

    pub(super) fn case(
        &mut self,
        operand: Option<&ast::Expr>,
        branches: &[ast::CaseWhen],
        otherwise: Option<&ast::Expr>,
        at: Span,
    ) -> Result<Typed, S::Error> {
        let operand = operand.map(|operand| self.bind(operand)).transpose()?;
        let (mut conditions, mut results) = (Vec::new(), Vec::new());
        for ast::CaseWhen { condition, result } in branches {
            conditions.push(match &operand {
                Some(operand) => {
                    let sides = [self.copy(operand, at)?, self.bind(condition)?];
                    self.compare(sides, Op::Eq, place_of(condition))?
                }
                None => self.condition(condition)?,
            });
            results.push(self.bind(result)?);
        }
        results.push(otherwise.map_or(Ok(Typed::constant(Value::Null)), |otherwise| self.bind(otherwise))?);
        let (mut results, ty) = unify(self.scope, results, at)?;
        let otherwise = results.pop();
        let operands = conditions.into_iter().zip(results).flat_map(<[Expr; 2]>::from).chain(otherwise);
        Ok(Typed { expr: folded(Expr::Case(operands.collect())), ty })
    }

    fn null_if(&mut self, [mut value, other]: [Typed; 2], at: Span) -> Result<Typed, S::Error> {
        if value.ty == Type::Unknown {
            value = match other.ty {
                Type::Unknown | Type::Any => presented(value),
                ty => Typed { expr: coerce(value, ty, at)?, ty },
            };
        }
        let copy = self.copy(&value, at)?;
        let is_equal = self.compare([copy, other], Op::Eq, at)?;
        Ok(Typed {
            expr: folded(Expr::Case(vec![is_equal, Expr::literal(Value::Null), value.expr])),
            ..value
        })
    }

    fn now(&mut self, as_type: &DataType, at: Span) -> Result<Typed, S::Error> {
        let now = Typed { expr: self.scope.now(at)?, ty: Type::TimestampTz };
        self.written += 1;
        Ok(cast(now, as_type, false, at)?)
    }
}
