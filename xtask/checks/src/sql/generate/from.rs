//! Random FROM clauses.

use std::rc::Rc;

use super::super::ast::{Body, Expr, From, Join, JoinKind, Query, Source};
use super::super::database::Table;
use super::super::functions::{AND, COALESCE, EQUAL, PATH};
use super::super::value::{Row, Type, Value};
use super::expr::call;
use super::{Generator, Reach, Scope, Term};

/// A table, or a join of some.
pub(super) struct Relation {
    pub(super) from: From,
    pub(super) terms: Vec<Term>,
    /// What each name without a table's can mean. A name that is here twice is ambiguous.
    bare: Vec<(String, Term)>,
    /// It has no more rows than this.
    pub(super) rows: usize,
}

impl Relation {
    fn only(&self, name: &str) -> Option<&Term> {
        let mut terms = self.bare.iter().filter(|(other, _)| other == name);
        terms.next().filter(|_| terms.next().is_none()).map(|(_, term)| term)
    }

    fn joined(self, right: Self, kind: JoinKind, on: Option<Expr>, using: Vec<String>) -> Self {
        let merged = |name: &String| {
            let [left, right] = [&self, &right].map(|side| side.only(name).unwrap().clone());
            let value = call(&COALESCE, left.kind, [left.expr, right.expr]).into();
            (name.clone(), Term::new(Expr::Merged { name: name.clone(), value }, left.kind))
        };
        let others = self.bare.iter().chain(&right.bare).filter(|(name, _)| !using.contains(name));
        let bare = using.iter().map(merged).chain(others.cloned()).collect();
        Self {
            bare,
            terms: [self.terms, right.terms].concat(),
            rows: (self.rows * right.rows).max(self.rows + right.rows),
            from: From::Join(Join { kind, left: self.from, right: right.from, on, using }.into()),
        }
    }
}

impl Generator<'_> {
    /// A FROM, and the conditions for WHERE that join what it lists with commas.
    pub(super) fn from(&mut self, scope: &Scope) -> (Relation, Vec<Expr>) {
        let counts: &[usize] = if scope.outer.is_empty() { &[1, 1, 1, 2, 2, 2, 3, 4] } else { &[1, 1, 1, 2] };
        let count = self.choices.pick(counts);
        let (mut relation, mut links) = (self.relation(scope, count), Vec::new());
        while relation.rows * 4 < scope.room && self.choices.chance(if links.is_empty() { 12 } else { 40 }) {
            let count = self.choices.pick(&[1, 1, 1, 2]);
            let right = self.relation(&scope.over(Vec::new(), relation.rows), count);
            links.extend(self.maybe(85, |this| this.link(&relation.terms, &right.terms)).flatten());
            relation = relation.joined(right, JoinKind::Comma, None, Vec::new());
        }
        let merged = relation.bare.iter().filter(|(_, term)| matches!(term.expr, Expr::Merged { .. }));
        let merged = Vec::from_iter(merged.filter_map(|(name, _)| relation.only(name)).cloned());
        relation.terms.extend(merged);
        (relation, links)
    }

    fn relation(&mut self, scope: &Scope, count: usize) -> Relation {
        self.part(|this| {
            if count == 1 {
                return this.source(scope);
            }
            let on_right = if count > 2 && this.choices.chance(25) { 2 } else { 1 };
            let left = this.relation(scope, count - on_right);
            let kind = this.choices.pick(&{
                use JoinKind::*;
                [Inner, Inner, Inner, Left, Left, Left, Right, Full, Full, Cross]
            });
            if this.reach == Reach::Full
                && kind != JoinKind::Cross
                && left.rows > 1000
                && scope.outer.is_empty()
                && let Some(right) = this.maybe(70, |this| this.keyed_table(scope.room)).flatten()
            {
                return this.join_by_key(scope, left, right, kind);
            }
            if left.rows * 2 > scope.room {
                return left;
            }
            let right = this.relation(&scope.over(Vec::new(), left.rows), on_right);
            this.join(scope, left, right, kind)
        })
    }

    fn join(&mut self, scope: &Scope, left: Relation, right: Relation, kind: JoinKind) -> Relation {
        if kind == JoinKind::Cross {
            return left.joined(right, kind, None, Vec::new());
        }
        let shared = left.bare.iter().filter(|(name, term)| {
            term.kind != Type::Json && left.only(name).is_some() && right.only(name).is_some()
        });
        let shared = Vec::from_iter(shared.map(|(name, _)| name.clone()));
        let mut using = Vec::new();
        if self.choices.chance(18) && !shared.is_empty() {
            using = self.several(1, 2, |this| this.choices.pick(&shared));
            using.dedup();
        }
        let mut conditions = Vec::from_iter(using.iter().map(|name| {
            let [left, right] = [&left, &right].map(|side| side.only(name).unwrap().clone());
            call(&EQUAL, left.kind, [left.expr, right.expr])
        }));
        if using.is_empty() {
            let count = self.choices.pick(&[1, 1, 1, 1, 1, 2, 0]);
            conditions.extend((0..count).filter_map(|_| self.link(&left.terms, &right.terms)));
            let mut scope = scope.over([&left.terms[..], &right.terms].concat(), left.rows * right.rows);
            if kind != JoinKind::Inner {
                scope = scope.without_subqueries();
            }
            if self.choices.chance(30) || conditions.is_empty() {
                conditions.push(self.condition(&scope, 1));
            }
        }
        let on = conditions.into_iter().reduce(|left, right| call(&AND, Type::Boolean, [left, right]));
        left.joined(right, kind, on, using)
    }

    /// A join in which each row on the left has one partner at most, so both sides can be large.
    fn join_by_key(&mut self, scope: &Scope, left: Relation, right: Relation, kind: JoinKind) -> Relation {
        let rows = left.rows + right.rows;
        let key = self.term(&left.terms, Type::Integer).unwrap_or_else(|| self.literal(Type::Integer));
        let mut on = call(&EQUAL, Type::Integer, [key, right.terms[0].expr.clone()]);
        let scope = scope.over([&left.terms[..], &right.terms].concat(), rows).without_subqueries();
        if let Some(condition) = self.maybe(30, |this| this.condition(&scope, 1)) {
            on = call(&AND, Type::Boolean, [on, condition]);
        }
        Relation { rows, ..left.joined(right, kind, Some(on), Vec::new()) }
    }

    fn source(&mut self, scope: &Scope) -> Relation {
        let named = Vec::from_iter(scope.named.iter().filter(|named| named.query.most_rows <= scope.room));
        if self.choices.chance(50) && !named.is_empty() && scope.room >= 20 {
            let named = self.choices.pick(&named);
            return self.derived(&named.query, Source::Named(Rc::clone(named)));
        }
        let tables =
            Vec::from_iter(self.database.tables.iter().filter(|table| table.most_rows() <= scope.room));
        let choice = self.choices.below(100);
        if !tables.is_empty() && (choice < 75 || choice < 96 && scope.depth == 0) {
            let table = self.choices.pick(&tables);
            return self.table(table);
        }
        let types = self.types(4);
        if choice < 96 && !tables.is_empty() {
            return self.subquery(&scope.inner(), &types);
        }
        let query = self.values(scope, &types);
        self.derived(&query, Source::Subquery(query.clone().into()))
    }

    pub(super) fn subquery(&mut self, scope: &Scope, types: &[Type]) -> Relation {
        let query = self.query(scope, types, false);
        self.derived(&query, Source::Subquery(query.clone().into()))
    }

    /// A table whose first column is its primary key, if there is one of at most `room` rows.
    pub(super) fn keyed_table(&mut self, room: usize) -> Option<Relation> {
        let tables =
            self.database.tables.iter().filter(|table| table.key.contains(&0) && table.most_rows() <= room);
        let tables = Vec::from_iter(tables);
        let table = (!tables.is_empty()).then(|| self.choices.pick(&tables))?;
        Some(self.table(table))
    }

    fn table(&mut self, table: &Table) -> Relation {
        let mut relation =
            self.numbered(Source::Table(table.name.clone()), table.columns.clone(), table.most_rows());
        // A path that no row has is an error.
        let has_path = |row: &&Row| row.iter().flat_map(Value::text).any(|text| text.contains(r#"{"n":"#));
        if let Some(document) = relation.terms.iter().find(|term| term.kind == Type::Json)
            && table.rows().values().any(has_path)
        {
            let path = call(&PATH, Type::Json, [document.expr.clone()]);
            relation.terms.push(Term::new(path, Type::Integer));
        }
        relation
    }

    fn derived(&mut self, query: &Query, source: Source) -> Relation {
        let columns = Type::column_names(&query.types).into_iter().zip(query.types.iter().copied());
        let mut relation = self.numbered(source, columns.collect(), query.most_rows);
        if let Body::Select(select) = &query.body {
            for (term, item) in relation.terms.iter_mut().zip(&select.items) {
                term.is_rank = matches!(item, Expr::Rank { .. });
            }
        }
        relation
    }

    fn numbered(&mut self, source: Source, columns: Vec<(String, Type)>, rows: usize) -> Relation {
        let id = self.new_name();
        let from = From::Source { id, source, first_column: columns[0].0.clone() };
        let bare = Vec::from_iter(columns.into_iter().enumerate().map(|(index, (name, kind))| {
            (name.clone(), Term::new(Expr::Column { source: id, index, name }, kind))
        }));
        Relation { from, terms: bare.iter().map(|(_, term)| term.clone()).collect(), bare, rows: rows.max(1) }
    }
}
