//! Connectives, comparisons of values and of rows, BETWEEN and IN.

use keyfold_wire::Value;
use sqlparser::ast::{self, BinaryOperator};
use sqlparser::tokenizer::Span;

use super::Binder;
use crate::sql::array;
use crate::sql::comparison::{Steps, comparable, compare, conversions};
use crate::sql::error::SqlError;
use crate::sql::instants::{as_instant, day_bounds, instant_beside};
use crate::sql::place::place_of;
use crate::sql::scope::{Scope, Typed};
use crate::sql::syntax::{row_items, unbracketed};
use crate::sql::typing::{coerce, converted, folded, not};
use crate::{Expr, Op, Type};

fn and(conditions: impl IntoIterator<Item = Expr>) -> Expr {
    connect(conditions, false)
}

fn or(conditions: impl IntoIterator<Item = Expr>) -> Expr {
    connect(conditions, true)
}

/// OR if one operand that is `deciding` makes it true, and otherwise AND. The operands keep their order.
fn connect(conditions: impl IntoIterator<Item = Expr>, deciding: bool) -> Expr {
    let mut operands = Vec::new();
    for condition in conditions {
        match (condition, deciding) {
            (Expr::And(inner), false) | (Expr::Or(inner), true) => operands.extend(inner),
            (condition, _) => match condition.as_literal() {
                Some(Value::Bool(truth)) if *truth == deciding => return condition,
                Some(Value::Bool(_)) => {}
                _ => operands.push(condition),
            },
        }
    }
    match <[Expr; 1]>::try_from(operands) {
        Ok([only]) => only,
        Err(operands) => folded(if deciding { Expr::Or(operands) } else { Expr::And(operands) }),
    }
}

fn with_day_bounds(test: Expr) -> Expr {
    and(day_bounds(&test).into_iter().chain([test]))
}

/// Whether `operand` is one of `values`.
fn is_among(operand: Expr, mut values: Vec<Value<'static>>) -> Expr {
    with_day_bounds(match values.len() {
        1 => compare([operand, Expr::literal(values.remove(0))], Op::Eq),
        _ => folded(Expr::In(operand.into(), values.into_iter().collect())),
    })
}

/// The items of two rows, side by side.
fn pairs([left, right]: [Vec<Typed>; 2], at: Span) -> Result<Vec<[Typed; 2]>, SqlError> {
    if left.len() != right.len() || left.is_empty() {
        let message =
            format!("a row of {} values cannot be compared with one of {}", left.len(), right.len());
        return Err(SqlError::invalid(message, at));
    }
    Ok(left.into_iter().zip(right).map(<[Typed; 2]>::from).collect())
}

impl<S: Scope> Binder<'_, S> {
    /// Binds a run of AND or of OR in a loop, since it may be thousands long.
    pub(super) fn chain(
        &mut self,
        connective: &BinaryOperator,
        left: &ast::Expr,
        right: &ast::Expr,
    ) -> Result<Expr, S::Error> {
        let (mut pending, mut operands) = (vec![right, left], Vec::new());
        while let Some(node) = pending.pop() {
            match node {
                ast::Expr::BinaryOp { left, op, right } if op == connective => {
                    match self.scope.intercept(node)? {
                        Some(value) => operands.push(coerce(value, Type::Boolean, place_of(node))?),
                        None => pending.extend([&**right, left]),
                    }
                }
                _ => operands.push(self.condition(node)?),
            }
        }
        Ok(connect(operands, *connective == BinaryOperator::Or))
    }

    /// Binds the items of a row. Any other expression is a row of one.
    pub(super) fn row(&mut self, node: &ast::Expr) -> Result<Vec<Typed>, S::Error> {
        self.bind_all(row_items(node)?)
    }

    pub(super) fn compare(&mut self, sides: [Typed; 2], op: Op, at: Span) -> Result<Expr, S::Error> {
        Ok(with_day_bounds(compare(comparable(self.scope, sides, at)?, op)))
    }

    /// Rows are ordered by the first items that differ.
    pub(super) fn compare_rows(&mut self, rows: [Vec<Typed>; 2], op: Op, at: Span) -> Result<Expr, S::Error> {
        const MAX_ORDERED_ITEMS: usize = 32;
        let mut pairs = pairs(rows, at)?;
        let strictly = match op {
            Op::Eq | Op::Ne => {
                let tests = pairs.into_iter().map(|pair| self.compare(pair, op, at));
                return Ok(connect(tests.collect::<Result<Vec<_>, _>>()?, op == Op::Ne));
            }
            _ if pairs.len() > MAX_ORDERED_ITEMS => {
                let message = format!("rows that are ordered may have at most {MAX_ORDERED_ITEMS} values");
                return Err(SqlError::limit(message, at).into());
            }
            Op::Lt | Op::Le => Op::Lt,
            Op::Gt | Op::Ge => Op::Gt,
        };
        let last = pairs.pop().map(|last| self.compare(last, op, at)).transpose()?;
        pairs.into_iter().rev().try_fold(and(last), |later, pair| {
            let copies = [self.copy(&pair[0], at)?, self.copy(&pair[1], at)?];
            Ok(or([self.compare(copies, strictly, at)?, and([self.compare(pair, Op::Eq, at)?, later])]))
        })
    }

    /// IS NOT DISTINCT FROM.
    pub(super) fn same(&mut self, left: &ast::Expr, right: &ast::Expr, at: Span) -> Result<Expr, S::Error> {
        let mut tests = Vec::new();
        for pair in pairs([self.row(left)?, self.row(right)?], at)? {
            let mut sides = comparable(self.scope, pair, at)?;
            sides.sort_by_key(|side| side.as_literal().is_some());
            let [left, right] = sides;
            tests.push(folded(Expr::Same(left.into(), right.into())));
        }
        Ok(and(tests))
    }

    /// A row is null if all its items are, and is not null if none is.
    pub(super) fn is_null(&mut self, node: &ast::Expr, is_negated: bool) -> Result<Expr, S::Error> {
        let tests = self.row(node)?.into_iter().map(|item| folded(Expr::IsNull(item.expr.into())));
        Ok(and(tests.map(|test| if is_negated { not(test) } else { test })))
    }

    /// IS TRUE or IS FALSE.
    pub(super) fn is(&mut self, node: &ast::Expr, truth: bool) -> Result<Expr, S::Error> {
        Ok(folded(Expr::Same(self.condition(node)?.into(), Expr::literal(truth).into())))
    }

    pub(super) fn between(
        &mut self,
        operand: &ast::Expr,
        low: &ast::Expr,
        high: &ast::Expr,
        at: Span,
    ) -> Result<Expr, S::Error> {
        let (low, is_symmetric) = match low {
            ast::Expr::Prefixed { prefix, value } if prefix.value.eq_ignore_ascii_case("symmetric") => {
                (&**value, true)
            }
            ast::Expr::Prefixed { prefix, value } if prefix.value.eq_ignore_ascii_case("asymmetric") => {
                (&**value, false)
            }
            _ => (low, false),
        };
        let (operand, low, high) = (self.bind(operand)?, self.bind(low)?, self.bind(high)?);
        let reversed = if is_symmetric {
            Some([self.copy(&operand, at)?, self.copy(&high, at)?, self.copy(&low, at)?])
        } else {
            None
        };
        let mut ranges = Vec::new();
        for [operand, low, high] in [[operand, low, high]].into_iter().chain(reversed) {
            let copy = self.copy(&operand, at)?;
            ranges.push(and([
                self.compare([copy, low], Op::Ge, at)?,
                self.compare([operand, high], Op::Le, at)?,
            ]));
        }
        Ok(or(ranges))
    }

    /// `operand = ANY(array)`, which is how PostgreSQL's drivers pass a list as one parameter.
    pub(super) fn in_array(&mut self, operand: &ast::Expr, array: &ast::Expr) -> Result<Expr, S::Error> {
        let at = place_of(array);
        let array = match unbracketed(array) {
            ast::Expr::Array(ast::Array { elem, named: true }) => return self.in_list(operand, elem),
            // The items take the type of the operand in any case.
            ast::Expr::Cast { expr, data_type: ast::DataType::Array(_), .. } => {
                return self.in_array(operand, expr);
            }
            array => self.bind(array)?,
        };
        match array.expr.as_literal() {
            Some(Value::Null) => self.in_list(operand, &[ast::Expr::Value(ast::Value::Null.with_span(at))]),
            Some(value) if array::is_too_long(value) => {
                Err(SqlError::limit(format!("an array may have at most {} items", array::MAX_ITEMS), at)
                    .into())
            }
            Some(value) if let Some(items) = array::items(value, at) => self.in_list(operand, &items),
            Some(_) => Err(SqlError::invalid("expected an array such as '{1,2}'", at).into()),
            None => Err(SqlError::unsupported("ANY or ALL of an array that is not a constant", at).into()),
        }
    }

    pub(super) fn in_list(&mut self, operand: &ast::Expr, list: &[ast::Expr]) -> Result<Expr, S::Error> {
        let (row, operand_at) = (self.row(operand)?, place_of(operand));
        // Constants that need the operand converted in the same way make one set.
        let (mut sets, mut tests) = (Vec::<(Steps, Vec<Value<'static>>)>::new(), Vec::new());
        let mut instants = Vec::new();
        for node in list {
            let (mut items, at) = (self.row(node)?, place_of(node));
            if let [operand] = &row[..]
                && items.len() == 1
                && operand.parameter_text().is_none()
                && let Some(item) = items.pop_if(|item| item.expr.as_literal().is_some())
            {
                let item = item.beside(operand, self.scope)?;
                let [steps, item_steps] = conversions(self.scope, operand, &item, at)?;
                if let Some(instant) = instant_beside(self.scope, operand, &item)? {
                    instants.push(instant);
                    continue;
                }
                let value = converted(item.expr, item_steps, at)?.as_literal().cloned();
                match sets.iter_mut().find(|(known, _)| *known == steps) {
                    Some((_, values)) => values.extend(value),
                    None => sets.push((steps, Vec::from_iter(value))),
                }
            } else {
                let copy = row.iter().map(|item| self.copy(item, at)).collect::<Result<_, _>>()?;
                tests.push(self.compare_rows([copy, items], Op::Eq, at)?);
            }
        }
        for (steps, values) in sets {
            tests.push(is_among(converted(self.copy(&row[0], operand_at)?.expr, steps, operand_at)?, values));
        }
        if !instants.is_empty() {
            let operand = self.copy(&row[0], operand_at)?.expr;
            tests.push(is_among(as_instant(self.scope, operand, operand_at)?, instants));
        }
        Ok(or(tests))
    }
}
