//! What each parameter stands beside, which tells a client what type to send for it.
//!
//! ```text
//! WHERE qty > $1 AND sku LIKE $2 AND id = ANY($3) LIMIT $4
//!       like qty      text           ids          bigint
//! ```

use keyfold_rows::sql::ast::{self, BinaryOperator, FunctionArg, FunctionArgExpr, FunctionArguments};
use keyfold_rows::sql::{self, Typed, parameter_number};
use keyfold_rows::{Function, SqlType, Type};

use super::binder::{Binder, Expected, ParameterUse};
use crate::failure::Outcome;

impl Binder<'_> {
    /// Notes that `node`, if it is a parameter, should be of the type `ty`.
    pub(super) fn expect(&mut self, node: &ast::Expr, ty: SqlType) {
        self.note_use(node, Expected::Type(ty), false);
    }

    fn note_use(&mut self, node: &ast::Expr, expected: Expected, is_array: bool) {
        if let (Some(uses), Some(number)) = (&mut self.parameter_uses, parameter_number(node)) {
            uses.push(ParameterUse { number, expected, is_array });
        }
    }

    /// Notes what is expected of those operands of `node` that are parameters.
    pub(super) fn infer_parameters(&mut self, node: &ast::Expr) -> Outcome<()> {
        use BinaryOperator::*;
        use ast::Expr::*;
        match node {
            Cast { expr, data_type, .. } => {
                sql::type_named(data_type).into_iter().for_each(|ty| self.expect(expr, ty))
            }
            BinaryOp { left, op: And | Or, right } => {
                [left, right].into_iter().for_each(|side| self.expect(side, SqlType::Boolean));
            }
            UnaryOp { op: ast::UnaryOperator::Not, expr } | IsTrue(expr) | IsFalse(expr) => {
                self.expect(expr, SqlType::Boolean);
            }
            UnaryOp { expr, .. } => self.expect(expr, SqlType::Numeric),
            BinaryOp { left, op: op @ (Plus | Minus | Multiply | Divide | Modulo), right } => {
                self.infer_arguments(&op.to_string(), &[left, right])?;
            }
            BinaryOp { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq, right }
            | IsDistinctFrom(left, right)
            | IsNotDistinctFrom(left, right) => {
                for (left, right) in sql::row_items(left)?.into_iter().zip(sql::row_items(right)?) {
                    self.infer_alike(&[left, right])?;
                }
            }
            Between { expr, low, high, .. } => self.infer_alike(&[expr, low, high])?,
            In { expr, target: ast::InTarget::List(list), .. } => {
                self.infer_alike(&Vec::from_iter([&**expr].into_iter().chain(list)))?;
            }
            AnyOp { left, right, .. } | AllOp { left, right, .. } => {
                let array = if let Cast { expr, .. } = &**right { expr } else { right };
                if parameter_number(array).is_some() {
                    let item = self.probe(left)?;
                    self.note_use(array, Expected::Like(item), true);
                }
            }
            Case { operand, conditions, else_result, .. } => {
                let tests = conditions.iter().map(|branch| &branch.condition);
                match operand {
                    Some(operand) => {
                        self.infer_alike(&Vec::from_iter([&**operand].into_iter().chain(tests)))?
                    }
                    None => tests.for_each(|test| self.expect(test, SqlType::Boolean)),
                }
                let results = conditions.iter().map(|branch| &branch.result).chain(else_result.as_deref());
                self.infer_alike(&Vec::from_iter(results))?;
            }
            Substring { substring_from, substring_for: Some(count), .. } => {
                substring_from.iter().chain([count]).for_each(|place| self.expect(place, SqlType::Integer));
            }
            Function(call) if let FunctionArguments::List(list) = &call.args => {
                let arguments = Vec::from_iter(list.args.iter().filter_map(|argument| match argument {
                    FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value),
                    _ => None,
                }));
                match &*sql::function_name(call)?.0 {
                    "coalesce" | "nullif" | "greatest" | "least" => self.infer_alike(&arguments)?,
                    name => self.infer_arguments(name, &arguments)?,
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The parameters among `nodes` are like the first of the others.
    fn infer_alike(&mut self, nodes: &[&ast::Expr]) -> Outcome<()> {
        let (parameters, others): (Vec<&ast::Expr>, Vec<_>) =
            nodes.iter().partition(|node| parameter_number(node).is_some());
        if let (false, Some(other)) = (parameters.is_empty(), others.first()) {
            let other = self.probe(other)?;
            // With a copy for each, a long list would take quadratic memory.
            let other = if sql::terms_in(&other.expr) * parameters.len() > 100_000 {
                Expected::Type(other.ty.into())
            } else {
                Expected::Like(other)
            };
            parameters.into_iter().for_each(|parameter| self.note_use(parameter, other.clone(), false));
        }
        Ok(())
    }

    /// The parameters among `nodes` are what the function or operator `name` takes there.
    fn infer_arguments(&mut self, name: &str, nodes: &[&ast::Expr]) -> Outcome<()> {
        if nodes.iter().all(|node| parameter_number(node).is_none()) {
            return Ok(());
        }
        let types = nodes.iter().map(|node| Ok(self.probe(node)?.ty)).collect::<Outcome<Vec<_>>>()?;
        let Some(function) = Function::resolve(name, &types) else { return Ok(()) };
        for (place, node) in
            nodes.iter().enumerate().filter(|&(place, _)| function.parameter(place) != Type::Any)
        {
            self.expect(node, function.parameter(place).into());
        }
        Ok(())
    }

    /// Binds `node` ahead of its turn, to learn its type. What is inside it is noted when its turn comes.
    fn probe(&mut self, node: &ast::Expr) -> Outcome<Typed> {
        let uses = self.parameter_uses.take();
        let bound = sql::bind(self, node);
        self.parameter_uses = uses;
        bound
    }
}
