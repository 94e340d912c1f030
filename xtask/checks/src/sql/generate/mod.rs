//! Makes random queries. The first option of each choice is the simplest.

mod aggregate;
mod expr;
mod from;
mod query;

use std::rc::Rc;

use super::ast::{Expr, Named, Query};
use super::choices::Choices;
use super::database::Database;
use super::value::Type;

/// Nested loops over a query's tables meet about this many rows at most.
const ROOM: usize = 45_000;

/// What the oracle can answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Only the functions that the naive evaluator has, and only joins that nested loops can do.
    Naive,
    /// Every function, and joins of two large tables.
    Full,
}

/// Makes queries on one database.
#[derive(Debug)]
pub struct Generator<'a> {
    database: &'a Database,
    reach: Reach,
    choices: &'a mut Choices,
    /// How many tables of a FROM or a WITH have been numbered.
    names: usize,
}

/// A value that an expression can name: a column, or after GROUP BY a key or an aggregate.
#[derive(Clone)]
struct Term {
    expr: Expr,
    kind: Type,
    is_rank: bool,
}

/// What can be used at one place in a query.
#[derive(Clone)]
struct Scope {
    terms: Vec<Term>,
    /// The columns of the queries around this one.
    outer: Vec<Term>,
    named: Vec<Rc<Named>>,
    /// How many rows a subquery here may meet.
    room: usize,
    /// How many more levels of queries there may be.
    depth: usize,
}

impl Term {
    fn new(expr: Expr, kind: Type) -> Self {
        Self { expr, kind, is_rank: false }
    }
}

impl Scope {
    /// The scope in which a query inside this one starts.
    fn inner(&self) -> Self {
        let columns = self.terms.iter().filter(|term| matches!(term.expr, Expr::Column { .. }));
        let outer = columns.chain(&self.outer).cloned().collect();
        Self { terms: Vec::new(), outer, named: self.named.clone(), room: self.room, depth: self.depth - 1 }
    }

    /// The scope of an expression that is evaluated for each of `rows` rows.
    fn over(&self, terms: Vec<Term>, rows: usize) -> Self {
        Self { terms, room: self.room / rows.max(1), ..self.clone() }
    }

    fn without_subqueries(&self) -> Self {
        Self { depth: 0, ..self.clone() }
    }

    fn without_outer(&self) -> Self {
        Self { outer: Vec::new(), named: Vec::new(), ..self.clone() }
    }
}

impl<'a> Generator<'a> {
    /// A generator that draws on `choices`.
    pub fn new(database: &'a Database, reach: Reach, choices: &'a mut Choices) -> Self {
        Self { database, reach, choices, names: 0 }
    }

    /// A random query.
    pub fn generate(&mut self) -> Query {
        let depth = self.choices.pick(&[0, 1, 1, 1, 2, 2, 2, 3]);
        let scope = Scope { terms: Vec::new(), outer: Vec::new(), named: Vec::new(), room: ROOM, depth };
        let mut types = self.types(4);
        if self.choices.chance(12) {
            types.push(Type::Float);
        }
        self.query(&scope, &types, true)
    }

    /// Makes a part whose choices do not disturb those after it.
    fn part<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> T {
        let branch = self.choices.fork();
        let part = make(self);
        self.choices.resume(branch);
        part
    }

    fn maybe<T>(&mut self, percent: usize, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.part(|this| this.choices.chance(percent).then(|| make(this)))
    }

    /// From `least` to `most` parts.
    fn several<T>(&mut self, least: usize, most: usize, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let parts = (0..most).map(|index| match index < least {
            true => Some(self.part(&mut make)),
            false => self.maybe(45, &mut make),
        });
        parts.flatten().collect()
    }

    fn any_type(&mut self) -> Type {
        let among = self.choices.pick(&[1, 3, 3, Type::ORDERED.len()]);
        self.choices.pick(&Type::ORDERED[..among])
    }

    fn types(&mut self, most: usize) -> Vec<Type> {
        self.several(1, most, Self::any_type)
    }

    fn new_name(&mut self) -> usize {
        self.names += 1;
        self.names
    }
}
