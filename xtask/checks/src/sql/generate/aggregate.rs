//! Random calls of aggregates.

use super::super::ast::AggregateFunction::*;
use super::super::ast::{Aggregate, Expr};
use super::super::functions::{COALESCE, SMALL};
use super::super::value::Type;
use super::expr::call;
use super::{Generator, Scope, Term};

impl Generator<'_> {
    /// An aggregate of type `kind` over the rows of `scope`.
    pub(super) fn aggregate(&mut self, scope: &Scope, kind: Type) -> Term {
        self.part(|this| {
            let spread = Spread { is_sample: this.choices.chance(50), is_root: this.choices.chance(50) };
            let percentile = Percentile(this.choices.pick(&[0.25, 0.0, 0.9, 1.0]));
            let function = match kind {
                Type::Integer => this.choices.pick(&[Count, Count, Count, Sum, Sum, Min, Max]),
                Type::Numeric => this.choices.pick(&[Sum, Avg, Avg, Min, Max]),
                Type::Boolean => this.choices.pick(&[BoolAnd, BoolOr]),
                Type::Float => this.choices.pick(&[Median, percentile, spread, spread, Corr]),
                _ => this.choices.pick(&[Min, Max]),
            };
            // One that named only outer columns would belong to the outer query.
            let own = scope.without_outer();
            let depth = this.choices.pick(&[0, 0, 0, 1, 2]);
            let mut arguments = match function {
                Count if !this.choices.chance(55) => Vec::new(),
                Count => vec![this.any_expr(&own, depth).expr],
                // PostgreSQL finds a correlation in floats, which only small whole numbers keep exact enough.
                Corr => {
                    Vec::from([(); 2].map(|()| call(&SMALL, kind, [this.expr(&own, Type::Integer, depth)])))
                }
                _ => vec![this.expr(&own, if kind == Type::Float { Type::Numeric } else { kind }, depth)],
            };
            if let [argument @ Expr::Column { .. }] = &mut arguments[..]
                && function != Count
                && let Some(outer) = this.maybe(15, |this| this.term(&scope.outer, kind)).flatten()
            {
                *argument = call(&COALESCE, kind, [argument.clone(), outer]);
            }
            let takes_distinct = arguments.len() == 1 && !matches!(function, Median | Percentile(_));
            let distinct = this.choices.chance(22) && takes_distinct;
            let filter = this.maybe(18, |this| this.condition(&own, 0));
            Term::new(Expr::Aggregate(Aggregate { function, arguments, distinct, filter }.into()), kind)
        })
    }
}
