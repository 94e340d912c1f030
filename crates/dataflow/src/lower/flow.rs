//! An operator, and what its columns are.

use keyfold_rows::Expr;
use keyfold_view::OrderTerm;

use super::Wants;
use crate::operator::{Input, Operator};
use crate::operators::Select;

pub(crate) struct Flow {
    pub(crate) operator: Input,
    /// With its hidden columns.
    pub(super) width: usize,
    /// The places of its identity, if that is wanted.
    pub(crate) identity: Vec<usize>,
    /// True if no row's identity is all nulls, so that it differs from the padding of an outer join.
    pub(super) is_identity_never_null: bool,
    /// The place of the member whose row it is, unless its rows are every member's.
    pub(crate) member: Option<usize>,
    /// Its order, if that is wanted.
    pub(crate) order: Vec<OrderTerm>,
}

impl Flow {
    pub(super) fn new(operator: impl Operator + 'static, width: usize) -> Self {
        let (identity, member, order) = Default::default();
        Self { operator: Box::new(operator), width, identity, is_identity_never_null: false, member, order }
    }

    /// The same, whose identity is the column at `place`, which is never null.
    pub(super) fn numbered(self, place: usize) -> Self {
        Self { identity: vec![place], is_identity_never_null: true, ..self }
    }

    /// Forgets the meaning of the hidden columns that nobody `wants`, so that they are carried no further.
    pub(super) fn keeping(mut self, wants: Wants) -> Self {
        self.identity.retain(|_| wants.identity);
        self.order.retain(|_| wants.order);
        self
    }

    /// `values` for each row that passes `condition`, and after those its hidden columns.
    pub(super) fn select(mut self, condition: Expr, mut values: Vec<Expr>) -> Self {
        let (member, order) = (self.member, self.order.iter_mut().map(|term| &mut term.column));
        for place in self.member.iter_mut().chain(&mut self.identity).chain(order) {
            *place = place_in(&mut values, Expr::Column(*place));
        }
        if condition != Expr::TRUE || !values.iter().cloned().eq((0..self.width).map(Expr::Column)) {
            self.width = values.len();
            self.operator = Box::new(Select { input: self.operator, condition, values, member });
        }
        self
    }

    /// The rows that pass `condition`.
    pub(super) fn filter(self, condition: Expr) -> Self {
        let all = (0..self.width).map(Expr::Column).collect();
        self.select(condition, all)
    }
}

/// Where `item` is in `list`, to which it is added if need be.
pub(crate) fn place_in<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|own| *own == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

/// Whether `expr` reads a column whose place `is_wanted`.
pub(super) fn reads(expr: &Expr, is_wanted: impl Fn(usize) -> bool + Copy) -> bool {
    expr.contains(|node| matches!(node, Expr::Column(place) if is_wanted(*place)))
}

pub(super) fn renumber(expr: &mut Expr, new_place: impl Fn(usize) -> usize) {
    expr.visit_leaves(&mut |leaf| {
        if let Expr::Column(place) = leaf {
            *place = new_place(*place);
        }
    });
}
