//! UNION, INTERSECT and EXCEPT. The last two are semi and anti joins in which null equals null.

use keyfold_rows::sql::ast::{SetExpr, SetOperator, SetQuantifier};
use keyfold_rows::sql::{self, Span};
use keyfold_rows::{Expr, Type};
use keyfold_view::JoinKind;

use super::binder::{Binder, BoundQuery, NewColumns};
use crate::algebra::exprs::same;
use crate::algebra::{ColumnId, Join, Op, Rank, Rel};
use crate::failure::{Outcome, invalid, unsupported};
use crate::limits;

/// One side of a set operation, with its columns in order.
type Side = (Rel, Vec<ColumnId>);

impl Binder<'_> {
    /// Binds a chain of them from the left. Unions in a row become one.
    pub(super) fn set_operations(&mut self, mut first: &SetExpr) -> Outcome<BoundQuery> {
        let mut steps = Vec::new();
        while let SetExpr::SetOperation { left, op, set_quantifier, right } = first {
            let is_all = match set_quantifier {
                SetQuantifier::All => true,
                SetQuantifier::None | SetQuantifier::Distinct => false,
                other => return unsupported(format_args!("{op} {other}"), sql::place_of_query(right)),
            };
            steps.push(((*op, is_all), &**right));
            first = left;
        }
        steps.reverse();
        let mut bound = self.body(first)?;
        let runs = steps.chunk_by(|(one, _), (next, _)| one == next && one.0 == SetOperator::Union);
        for (count, run) in runs.enumerate() {
            let ((op, _), at) = (run[0].0, sql::place_of_query(run[0].1));
            limits::JOINED.check(count, at)?;
            let (width, mut operands) = (bound.outputs.len(), vec![bound]);
            for (_, operand) in run {
                let other = operands.push_mut(self.body(operand)?).outputs.len();
                if other != width {
                    let message =
                        format!("the sides of {op} must have as many columns, and have {width} and {other}");
                    return invalid(message, sql::place_of_query(operand));
                }
            }
            bound = self.set_operation(run[0].0, operands, at)?;
        }
        Ok(bound)
    }

    fn set_operation(
        &mut self,
        (op, is_all): (SetOperator, bool),
        operands: Vec<BoundQuery>,
        at: Span,
    ) -> Outcome<BoundQuery> {
        let names = Vec::from_iter(operands[0].outputs.iter().map(|(name, _)| name.clone()));
        let (sides, types) = self.unify_sides(op, operands, at)?;
        let (rel, columns) = if op == SetOperator::Union {
            let columns =
                Vec::from_iter(names.iter().zip(types).map(|(name, ty)| self.columns.add(name, ty)));
            let (inputs, sources): (_, Vec<Vec<_>>) = sides.into_iter().unzip();
            for (place, &id) in columns.iter().enumerate() {
                self.note_origins(
                    id,
                    &Vec::from_iter(sources.iter().map(|source| Expr::Column(source[place]))),
                );
            }
            let all = Rel { op: Op::Union { columns: columns.clone(), sources }, inputs };
            (if is_all { all } else { all.distinct(&columns) }, columns)
        } else {
            let columns = sides[0].1.clone();
            let mut sides = sides.into_iter().map(|side| if is_all { self.numbered(side) } else { side });
            let [(left, left_columns), (right, right_columns)] =
                [(); 2].map(|()| sides.next().expect("it has two sides"));
            let on =
                left_columns.into_iter().zip(right_columns).map(|(left, right)| same(left, right)).collect();
            let kind = if op == SetOperator::Intersect { JoinKind::Semi } else { JoinKind::Anti };
            let kept = left.join(Join::new(kind, on), right);
            (if is_all { kept } else { kept.distinct(&columns) }, columns)
        };
        Ok(BoundQuery { rel, outputs: self.outputs_of(names.into_iter().zip(columns).collect()) })
    }

    fn unify_sides(
        &mut self,
        op: SetOperator,
        operands: Vec<BoundQuery>,
        at: Span,
    ) -> Outcome<(Vec<Side>, Vec<Type>)> {
        let width = operands[0].outputs.len();
        if width == 0 {
            return invalid(format!("the sides of {op} have no columns"), at);
        }
        let (mut types, mut built) = (Vec::new(), vec![(NewColumns::new(), Vec::new()); operands.len()]);
        for column in 0..width {
            let (values, ty) = sql::unify(
                self,
                operands.iter().map(|operand| operand.outputs[column].1.clone()).collect(),
                at,
            )?;
            for (value, (new, columns)) in values.into_iter().zip(&mut built) {
                columns.push(self.column_for(value, ty, new));
            }
            types.push(ty);
        }
        let sides =
            operands.into_iter().zip(built).map(|(operand, (new, columns))| (operand.rel.map(new), columns));
        Ok((sides.collect(), types))
    }

    /// Numbers equal rows, so that the third copy on one side matches only a third on the other.
    fn numbered(&mut self, (rel, mut columns): Side) -> Side {
        let copy = self.columns.add("copy", Type::Number);
        let rel = rel.then(Op::Rank(Rank::row_number(copy, columns.clone(), Vec::new())));
        columns.push(copy);
        (rel, columns)
    }
}
