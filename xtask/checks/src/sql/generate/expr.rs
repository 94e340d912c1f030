//! Random expressions and conditions.

use super::super::ast::{Body, Expr};
use super::super::functions::{AND, AT_MOST, COALESCE, COMPARISONS, EQUAL, FUNCTIONS, NOT, OR, PLUS, SMALL};
use super::super::functions::{Argument, Function};
use super::super::value::{Type, Value};
use super::{Generator, Reach, Scope, Term};

pub(super) fn call(function: &'static Function, of: Type, arguments: impl Into<Vec<Expr>>) -> Expr {
    Expr::Call { function, of, arguments: arguments.into() }
}

impl Scope {
    fn has_room_for_subquery(&self) -> bool {
        self.depth > 0 && self.room >= 10
    }

    fn has(&self, kind: Type) -> bool {
        self.terms.iter().chain(&self.outer).any(|term| term.kind.fits(kind))
    }
}

impl Generator<'_> {
    /// An expression of type `kind`, with at most `depth` levels of operators.
    pub(super) fn expr(&mut self, scope: &Scope, kind: Type, depth: usize) -> Expr {
        self.part(|this| match this.choices.below(100) {
            _ if kind == Type::Json => this.leaf(scope, kind),
            _ if kind == Type::Float && !scope.has(kind) => this.function(scope, kind, 1),
            _ if depth == 0 => this.leaf(scope, kind),
            0..20 => this.leaf(scope, kind),
            80.. if scope.has_room_for_subquery() && kind != Type::Float => {
                Expr::Scalar(this.scalar_query(&scope.inner(), kind).into())
            }
            _ if kind == Type::Boolean => this.condition(scope, depth - 1),
            _ => this.function(scope, kind, depth),
        })
    }

    /// An expression of a type that the scope has.
    pub(super) fn any_expr(&mut self, scope: &Scope, depth: usize) -> Term {
        let kind = self.type_among(scope, &Type::ORDERED);
        Term::new(self.expr(scope, kind, depth), kind)
    }

    fn type_among(&mut self, scope: &Scope, types: &[Type]) -> Type {
        let present =
            Vec::from_iter(scope.terms.iter().map(|term| term.kind).filter(|kind| types.contains(kind)));
        self.choices.pick(if present.is_empty() { types } else { &present })
    }

    pub(super) fn leaf(&mut self, scope: &Scope, kind: Type) -> Expr {
        let (is_literal, is_outer) = (self.choices.chance(10), self.choices.chance(15));
        let [near, far] = if is_outer { [&scope.outer, &scope.terms] } else { [&scope.terms, &scope.outer] };
        let term = self.term(near, kind).or_else(|| self.term(far, kind)).filter(|_| !is_literal);
        term.unwrap_or_else(|| self.literal(kind))
    }

    pub(super) fn term(&mut self, terms: &[Term], kind: Type) -> Option<Expr> {
        let mut terms = Vec::from_iter(terms.iter().filter(|term| term.kind.fits(kind)));
        if terms.iter().any(|term| term.kind == kind) && !self.choices.chance(25) {
            terms.retain(|term| term.kind == kind);
        }
        (!terms.is_empty()).then(|| self.choices.pick(&terms).expr.clone())
    }

    pub(super) fn literal(&mut self, kind: Type) -> Expr {
        Expr::Literal(if self.choices.chance(7) { Value::Null } else { self.choices.value(kind) }, kind)
    }

    fn function(&mut self, scope: &Scope, kind: Type, depth: usize) -> Expr {
        let functions = FUNCTIONS.iter().chain([&PLUS, &PLUS, &COALESCE]).filter(|function| {
            let gives = function.result.map_or(function.over.contains(&kind), |result| result.fits(kind));
            gives && (self.reach == Reach::Full || function.meaning.is_some())
        });
        let mut functions = Vec::from_iter(functions);
        // A function of constants alone tests little.
        let has_operand = |function: &&Function| match function.arguments[0] {
            Argument::Of(kind) => scope.has(kind),
            _ => function.over.iter().any(|&kind| scope.has(kind)),
        };
        if functions.iter().any(has_operand) && !self.choices.chance(10) {
            functions.retain(has_operand);
        }
        let function = self.choices.pick(&functions);
        let of = if function.result.is_some() { self.type_among(scope, function.over) } else { kind };
        self.applied(scope, function, of, depth - 1)
    }

    fn applied(&mut self, scope: &Scope, function: &'static Function, of: Type, depth: usize) -> Expr {
        let argument = |argument: &Argument| {
            self.part(|this| match *argument {
                Argument::Of(kind) => this.expr(scope, kind, depth),
                Argument::Beside if !this.choices.chance(40) => match this.literal(of) {
                    Expr::Literal(value, kind) if this.choices.chance(50) => Expr::Untyped(value, kind),
                    literal => literal,
                },
                Argument::Same | Argument::Beside => this.expr(scope, of, depth),
                Argument::Small if this.choices.chance(35) => {
                    call(&SMALL, of, [this.leaf(scope, Type::Integer)])
                }
                Argument::Small => {
                    Expr::Literal(Value::integer(this.choices.pick(&[1, 2, 0, -1, 4])), Type::Integer)
                }
                Argument::Word(words) => Expr::Word(this.choices.pick(words)),
            })
        };
        call(function, of, Vec::from_iter(function.arguments.iter().map(argument)))
    }

    /// A condition with at most `depth` levels of AND, OR and NOT.
    pub(super) fn condition(&mut self, scope: &Scope, depth: usize) -> Expr {
        self.part(|this| {
            let operand_depth = this.choices.pick(&[0, 0, 0, 1, 1, 2]).min(depth + 1);
            match this.choices.below(100) {
                30..55 if depth > 0 => {
                    let function = this.choices.pick(&[&AND, &AND, &OR, &OR, &OR, &NOT]);
                    let operands = function.arguments.iter().map(|_| this.condition(scope, depth - 1));
                    call(function, Type::Boolean, Vec::from_iter(operands))
                }
                55..82 if scope.has_room_for_subquery() => this.subquery_test(scope),
                78..97 => this.function(scope, Type::Boolean, operand_depth + 1),
                97.. => this.leaf(scope, Type::Boolean),
                _ => {
                    let (function, of) = (this.comparison(20), this.type_among(scope, &Type::ORDERED));
                    this.applied(scope, function, of, operand_depth)
                }
            }
        })
    }

    fn comparison(&mut self, percent_equal: usize) -> &'static Function {
        match self.choices.chance(100 - percent_equal) {
            true => COMPARISONS.get(self.choices.below(COMPARISONS.len() + 1)).unwrap_or(&AT_MOST),
            false => &EQUAL,
        }
    }

    fn subquery_test(&mut self, scope: &Scope) -> Expr {
        let (choice, negated) = (self.choices.below(5), self.choices.chance(40));
        let Term { expr: operand, kind, .. } = self.any_expr(scope, usize::from(choice == 2));
        match choice {
            0 | 1 => {
                let mut query = self.query(&scope.inner(), &[Type::Integer], false);
                if let Body::Select(select) = &mut query.body {
                    let is_plain = select.group_by.is_none() && !select.distinct && query.order.is_empty();
                    select.is_star |= is_plain && self.choices.chance(50);
                }
                let exists = Expr::Exists(query.into());
                if negated { call(&NOT, Type::Boolean, [exists]) } else { exists }
            }
            2 | 3 => Expr::In {
                needle: operand.into(),
                query: self.query(&scope.inner(), &[kind], false).into(),
                negated,
            },
            _ => {
                let query = self.part(|this| this.scalar_query(&scope.inner(), kind));
                call(self.comparison(25), kind, [operand, Expr::Scalar(query.into())])
            }
        }
    }

    /// A comparison of something on each side, which is most often an equality.
    pub(super) fn link(&mut self, left: &[Term], right: &[Term]) -> Option<Expr> {
        self.part(|this| {
            let has_partner = |term: &&Term| right.iter().any(|other| other.kind.fits(term.kind));
            let terms =
                Vec::from_iter(left.iter().filter(|term| term.kind != Type::Json).filter(has_partner));
            let Term { expr, kind, .. } = (!terms.is_empty()).then(|| this.choices.pick(&terms))?.clone();
            let wanted = if kind == Type::Integer && this.choices.chance(15) { Type::Numeric } else { kind };
            let mut sides = [expr, this.term(right, wanted)?];
            if this.choices.chance(12) {
                let function =
                    if kind == Type::Integer && this.choices.chance(50) { &PLUS } else { &COALESCE };
                let side = &mut sides[this.choices.below(2)];
                *side = call(function, wanted, [side.clone(), this.literal(kind)]);
            }
            if this.choices.chance(50) {
                sides.reverse();
            }
            Some(call(this.comparison(72), wanted, sides))
        })
    }
}
