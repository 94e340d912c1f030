//! What the binder of scalars asks of the query around an expression.

use keyfold_rows::sql::{self, Scope, Span, Typed, ast};
use keyfold_rows::{Expr, Kinds};

use super::binder::Binder;
use crate::failure::{Failure, Outcome};
use crate::limits;

impl Scope for Binder<'_> {
    type Error = Failure;

    fn intercept(&mut self, node: &ast::Expr) -> Outcome<Option<Typed>> {
        if self.parameter_uses.is_some() {
            self.infer_parameters(node)?;
        }
        match node {
            ast::Expr::Function(call) if call.over.is_some() => self.window(call).map(Some),
            ast::Expr::Function(call) => self.aggregate(call),
            _ => self.subquery(node),
        }
    }

    fn count_terms(&mut self, terms: usize, at: Span) -> Outcome<()> {
        self.terms += terms;
        limits::TERMS.check(self.terms, at)
    }

    fn column(&mut self, path: &[ast::Ident]) -> Outcome<(Typed, usize)> {
        let found = self.resolve(path)?;
        let members =
            Vec::from_iter(found.members.into_iter().map(|name| ast::Ident::with_span(path[0].span, name)));
        Ok((sql::reach(self.columns.typed(found.id), members.iter().collect())?, found.parts))
    }

    fn parameter(&mut self, number: usize) -> Option<Typed> {
        self.unit.parameters.get(number.checked_sub(1)?).cloned()
    }

    fn now(&mut self, at: Span) -> Outcome<Expr> {
        self.now.map_or_else(|| Ok(sql::live_now()), |now| Ok(sql::instant(now, at)?))
    }

    fn kinds(&mut self, column: &Expr, wanted: Kinds) -> Outcome<Option<Kinds>> {
        self.kinds_of(column, wanted)
    }

    fn has_plain_dates(&mut self, column: &Expr) -> Outcome<bool> {
        Ok(self.now.is_some() && self.is_of_plain_dates(column)?)
    }
}
