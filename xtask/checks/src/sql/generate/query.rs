//! Random queries and their clauses.

use std::rc::Rc;

use super::super::ast::{Body, Expr, Named, Query, RankFunction, Select, SetOperator, SortKey};
use super::super::functions::{AND, AT_MOST, COALESCE, EQUAL};
use super::super::value::{Type, Value};
use super::expr::call;
use super::{Generator, Scope, Term};

fn plain(body: Body, types: &[Type], most_rows: usize) -> Query {
    Query {
        with: Vec::new(),
        body,
        order: Vec::new(),
        limit: None,
        offset: None,
        types: types.into(),
        most_rows,
    }
}

fn is_constant(expr: &Expr) -> bool {
    match expr {
        Expr::Call { function, arguments, .. } => function.text == "(- $0)" && is_constant(&arguments[0]),
        _ => matches!(expr, Expr::Literal(..)),
    }
}

impl Generator<'_> {
    /// A query whose columns have these types.
    pub(super) fn query(&mut self, scope: &Scope, types: &[Type], is_outermost: bool) -> Query {
        self.part(|this| {
            let mut scope = scope.clone();
            let with = this.maybe(if scope.depth == 0 { 0 } else { 10 }, |this| this.with(&mut scope));
            let is_exact = !types.contains(&Type::Float);
            let mut hidden_key = None;
            let mut query = match this.choices.below(20) {
                14 | 15 if is_exact && scope.depth > 0 => this.star(&scope, types),
                16..=18 if is_exact && scope.depth > 0 => this.set_operation(&scope, types),
                19 if is_exact && !is_outermost => this.values(&scope, types),
                _ => this.select(&scope, types, false, &mut hidden_key),
            };
            query.with = with.unwrap_or_default();
            this.maybe(if is_outermost { 45 } else { 15 }, |this| {
                let is_cut = is_exact && this.choices.chance(if is_outermost { 50 } else { 90 });
                this.sort(&mut query, hidden_key.filter(|_| is_exact), is_cut);
                if is_cut {
                    query.offset = this.maybe(30, |this| this.choices.below(3));
                    let limit = this.choices.pick(&[1, 2, 3, 3, 5, 5, 10, 100, 0]);
                    query.limit = (query.offset.is_none() || !this.choices.chance(25)).then_some(limit);
                    query.most_rows = query.most_rows.min(query.limit.unwrap_or(usize::MAX));
                }
            });
            query
        })
    }

    /// A query with one column and at most one row.
    pub(super) fn scalar_query(&mut self, scope: &Scope, kind: Type) -> Query {
        let is_aggregate = self.choices.chance(55);
        if !is_aggregate && let Some(query) = self.maybe(35, |this| this.lookup(scope, kind)).flatten() {
            return query;
        }
        if is_aggregate {
            return self.select(scope, &[kind], true, &mut None);
        }
        let mut query = self.query(scope, &[kind], false);
        if query.limit.is_none() && query.offset.is_none() {
            self.sort(&mut query, None, true);
        }
        Query { limit: Some(1), most_rows: 1, ..query }
    }

    /// A query of one row by its primary key, if a table has such a key.
    fn lookup(&mut self, scope: &Scope, kind: Type) -> Option<Query> {
        let relation = self.keyed_table(scope.room)?;
        let key =
            call(&EQUAL, Type::Integer, [relation.terms[0].expr.clone(), self.leaf(scope, Type::Integer)]);
        let item = self.expr(&scope.over(relation.terms, relation.rows), kind, 1);
        let select = Select::new(vec![item], relation.from, Some(key));
        Some(plain(Body::Select(select.into()), &[kind], 1))
    }

    fn with(&mut self, scope: &mut Scope) -> Vec<Rc<Named>> {
        self.several(1, 2, |this| {
            let types = this.types(3);
            // It is evaluated each time it is named, so it gets little room.
            let query = this.query(&Scope { room: scope.room.min(200), ..scope.inner() }, &types, false);
            let named = Rc::new(Named { name: format!("w{}", this.new_name()), query });
            scope.named.push(Rc::clone(&named));
            named
        })
    }

    fn set_operation(&mut self, scope: &Scope, types: &[Type]) -> Query {
        use SetOperator::*;
        let (operator, all) =
            (self.choices.pick(&[Union, Union, Except, Intersect]), self.choices.chance(50));
        let sides = [(); 2].map(|()| self.query(&scope.inner(), types, false));
        let rows = sides[0].most_rows + sides[1].most_rows;
        plain(Body::SetOperation { operator, all, sides: sides.into() }, types, rows)
    }

    pub(super) fn values(&mut self, scope: &Scope, types: &[Type]) -> Query {
        let scope = scope.without_subqueries();
        let rows = self.several(1, scope.room.clamp(1, 5), |this| {
            let cell = |kind: &Type| match this.choices.chance(10) {
                true => this.expr(&scope, *kind, 1),
                false => this.literal(*kind),
            };
            Vec::from_iter(types.iter().map(cell))
        });
        let count = rows.len();
        plain(Body::Values(rows), types, count)
    }

    /// If ORDER BY may use a value that is not in the result, `hidden_key` is sometimes given one.
    fn select(
        &mut self,
        outer: &Scope,
        types: &[Type],
        is_total: bool,
        hidden_key: &mut Option<Expr>,
    ) -> Query {
        let (relation, links) = self.part(|this| this.from(outer));
        let mut scope = outer.over(relation.terms.clone(), relation.rows);
        let filter = self.part(|this| this.filter(&scope, links));
        let (mut rows, mut having, mut items) = (relation.rows, None, Vec::new());
        let mut group_by = None;
        if self.choices.chance(30) || is_total {
            let keys = if is_total || self.choices.chance(15) { Vec::new() } else { self.group_keys(&scope) };
            let mut aggregates = Vec::from_iter(types.iter().map(|&kind| self.aggregate(&scope, kind)));
            // Without a key, only an aggregate in the result makes the query one of aggregates.
            if keys.is_empty() {
                let first = aggregates[0].expr.clone();
                let other = self.maybe(20, |this| this.literal(types[0])).filter(|_| types[0] != Type::Float);
                items.push(other.map_or(first.clone(), |other| call(&COALESCE, types[0], [first, other])));
                rows = 1;
            }
            aggregates.push(self.aggregate(&scope, Type::Integer));
            group_by = Some(Vec::from_iter(keys.iter().map(|key| key.expr.clone())));
            scope = outer.over([keys, aggregates].concat(), rows);
            having = self.maybe(if is_total { 8 } else { 30 }, |this| this.condition(&scope, 1));
        }
        for &kind in &types[items.len()..] {
            let depth = self.choices.pick(&[0, 0, 0, 1, 1, 2, 3]);
            items.push(self.expr(&scope, kind, depth));
        }
        let is_exact = !types.contains(&Type::Float);
        let place = types.iter().rposition(|&kind| kind == Type::Integer).filter(|_| is_exact && rows > 1);
        let is_ranked = place.and_then(|place| self.maybe(14, |this| this.rank(&scope, &mut items, place)));
        let distinct = is_exact && self.choices.chance(12);
        if !distinct && is_ranked.is_none() {
            let key = self.maybe(30, |this| this.any_expr(&scope.without_outer(), 1).expr);
            // A bare name or number there would mean a column of the result.
            *hidden_key = key.filter(|key| !is_constant(key) && !matches!(key, Expr::Merged { .. }));
        }
        let select = Select { distinct, group_by, having, ..Select::new(items, relation.from, filter) };
        plain(Body::Select(select.into()), types, rows)
    }

    /// `SELECT *` from a subquery, perhaps with a condition.
    fn star(&mut self, outer: &Scope, types: &[Type]) -> Query {
        let relation = self.subquery(&outer.inner(), types);
        let filter = self.filter(&outer.over(relation.terms.clone(), relation.rows), Vec::new());
        let items = relation.terms.into_iter().map(|term| term.expr).collect();
        let select = Select { is_star: true, ..Select::new(items, relation.from, filter) };
        plain(Body::Select(select.into()), types, relation.rows)
    }

    /// `links` are the conditions that join the tables of a list with commas.
    fn filter(&mut self, scope: &Scope, links: Vec<Expr>) -> Option<Expr> {
        let correlation = self.maybe(75, |this| this.link(&scope.terms, &scope.outer)).flatten();
        let top = scope.terms.iter().find(|term| term.is_rank).and_then(|rank| {
            self.maybe(70, |this| {
                let count = Expr::Literal(Value::integer(this.choices.pick(&[1, 2, 3])), Type::Integer);
                call(
                    this.choices.pick(&[&AT_MOST, &AT_MOST, &EQUAL]),
                    Type::Integer,
                    [rank.expr.clone(), count],
                )
            })
        });
        let condition =
            self.maybe(if correlation.is_some() { 35 } else { 55 }, |this| this.condition(scope, 2));
        let all = links.into_iter().chain(correlation).chain(top).chain(condition);
        all.reduce(|left, right| call(&AND, Type::Boolean, [left, right]))
    }

    fn group_keys(&mut self, scope: &Scope) -> Vec<Term> {
        let scope = scope.without_outer().without_subqueries();
        let keys = self.several(1, 3, |this| {
            let depth = this.choices.pick(&[0, 0, 0, 1]);
            this.any_expr(&scope, depth)
        });
        keys.into_iter().filter(|key| !is_constant(&key.expr)).collect()
    }

    /// Makes the item at `place` a rank.
    fn rank(&mut self, scope: &Scope, items: &mut [Expr], place: usize) {
        use RankFunction::*;
        let (function, scope) =
            (self.choices.pick(&[Rank, DenseRank, RowNumber, RowNumber]), scope.without_subqueries());
        let partition = self.several(0, 2, |this| this.any_expr(&scope, 0).expr);
        let mut keys = self.several(1, 2, |this| this.any_expr(&scope, 1).expr);
        if function == RowNumber {
            // Rows that still tie look alike, so it does not matter which gets which number.
            keys.extend(
                items.iter().enumerate().filter(|(index, _)| *index != place).map(|(_, item)| item.clone()),
            );
        }
        let order = keys.into_iter().filter(|key| !is_constant(key)).map(|key| self.sort_key(key)).collect();
        let partition = partition.into_iter().filter(|key| !is_constant(key)).collect();
        items[place] = Expr::Rank { function, partition, order };
    }

    /// Gives `query` an ORDER BY. A total one leaves ties only between rows that look alike.
    fn sort(&mut self, query: &mut Query, hidden_key: Option<Expr>, is_total: bool) {
        let mut columns =
            Vec::from_iter((0..query.types.len()).filter(|&index| query.types[index] != Type::Float));
        let first = self.choices.below(columns.len());
        columns.rotate_left(first);
        if !is_total && hidden_key.is_none() {
            columns.truncate(1 + self.choices.below(2));
        }
        let names = Type::column_names(&query.types);
        let by_name =
            matches!(&query.body, Body::Select(select) if !select.is_star) && self.choices.chance(50);
        let outputs = columns
            .into_iter()
            .map(|index| Expr::Output { index, name: by_name.then(|| names[index].clone()) });
        query.order = hidden_key.into_iter().chain(outputs).map(|key| self.sort_key(key)).collect();
    }

    fn sort_key(&mut self, expr: Expr) -> SortKey {
        let nulls_first = self.choices.pick(&[None, None, Some(true), Some(false)]);
        SortKey { expr, descending: self.choices.chance(40), nulls_first }
    }
}
