//! What is known while a statement is bound.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;

use keyfold_rows::sql::{Typed, ast};
use keyfold_rows::{Expr, Kinds, SqlType, Type};
use keyfold_view::{ScanColumn, Source};

use super::frame::{Clause, Frame};
use crate::algebra::exprs::as_column;
use crate::algebra::{ColumnId, ColumnSet, Columns, Op, Rel};
use crate::catalog::{Binding, Catalog, Context, DeclaredColumn, Inference};

/// Where the values of an expression come from: unchanged from `fields`, or else they are of `kinds`.
#[derive(Default)]
pub(super) struct Origins {
    pub(super) fields: ColumnSet,
    pub(super) kinds: Kinds,
}

pub(crate) struct Binder<'a> {
    pub(crate) catalog: &'a mut dyn Catalog,
    pub(super) now: Option<std::time::SystemTime>,
    pub(crate) columns: Columns,
    /// Of the computed columns that have no type.
    pub(super) origins: HashMap<ColumnId, Origins>,
    /// One for each mention of a table or file.
    pub(super) tables: Vec<TableUse>,
    pub(crate) unit: Unit,
    /// How many queries have been bound, how many terms made, and how many queries are being bound.
    pub(super) queries: usize,
    pub(super) terms: usize,
    pub(super) nesting: usize,
    /// Set if the types of parameters are being inferred.
    pub(super) parameter_uses: Option<Vec<ParameterUse>>,
}

pub(super) struct ParameterUse {
    pub(super) number: usize,
    pub(super) expected: Expected,
    /// Whether it is a list of such values.
    pub(super) is_array: bool,
}

#[derive(Clone)]
pub(super) enum Expected {
    Type(SqlType),
    Like(Typed),
}

/// What belongs to one text: the statement's, or that of a view inside it.
#[derive(Default)]
pub(crate) struct Unit {
    pub(super) parameters: Vec<Typed>,
    /// The SELECTs around the expression that is being bound, innermost last.
    pub(super) frames: Vec<Frame>,
    pub(super) named_queries: Vec<Rc<NamedQuery>>,
    pub(crate) binding: Binding,
    /// Whether `binding` was made earlier, and so says all that there is to know of its tables.
    pub(super) is_bound: bool,
    pub(crate) dependencies: Vec<String>,
}

/// An entry of WITH.
pub(super) struct NamedQuery {
    pub(super) alias: ast::TableAlias,
    pub(super) query: ast::Query,
    /// How many frames were around it.
    pub(super) depth: usize,
    pub(super) is_used: Cell<bool>,
}

pub(super) struct TableUse {
    pub(super) source: Source,
    pub(super) declared: Option<Vec<DeclaredColumn>>,
    /// What EXPLAIN puts before the names of its columns.
    pub(super) prefix: String,
    /// The key, and then the columns that have been named.
    pub(super) columns: Vec<(ColumnId, ScanColumn)>,
}

/// A bound query. Its outputs are not yet columns, so that a quoted literal can still take a type from a UNION.
pub(crate) struct BoundQuery {
    pub(crate) rel: Rel,
    pub(crate) outputs: Vec<(String, Typed)>,
}

/// Values that are to become columns, through one [`Op::Map`].
pub(super) type NewColumns = Vec<(ColumnId, Expr)>;

impl<'a> Binder<'a> {
    pub(crate) fn new(catalog: &'a mut dyn Catalog, context: Context<'_>) -> Self {
        let unit = Unit {
            parameters: context.parameters.to_vec(),
            binding: context.binding.cloned().unwrap_or_default(),
            is_bound: context.binding.is_some(),
            ..Unit::default()
        };
        let (columns, origins, tables, queries, terms, nesting) = Default::default();
        let parameter_uses = (catalog.inference() == Inference::ColumnsAndParameters).then(Vec::new);
        Self {
            catalog,
            now: context.now,
            columns,
            origins,
            tables,
            unit,
            queries,
            terms,
            nesting,
            parameter_uses,
        }
    }

    pub(super) fn frame(&mut self) -> &mut Frame {
        self.unit.frames.last_mut().expect("an expression is bound within a frame")
    }

    /// Runs `bind` with `frame` innermost, and gives that back.
    pub(super) fn within<T, E>(
        &mut self,
        frame: Frame,
        bind: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<(T, Frame), E> {
        self.unit.frames.push(frame);
        let bound = bind(self);
        let frame = self.unit.frames.pop().expect("it was just pushed");
        Ok((bound?, frame))
    }

    pub(super) fn in_clause<T>(&mut self, clause: Clause, bind: impl FnOnce(&mut Self) -> T) -> T {
        let around = std::mem::replace(&mut self.frame().clause, clause);
        let bound = bind(self);
        self.frame().clause = around;
        bound
    }

    /// Whether `id` belongs to one of the first `frames`.
    pub(super) fn is_outer(&self, id: ColumnId, frames: usize) -> bool {
        self.unit.frames[..frames].iter().any(|frame| frame.seen.contains_key(&id))
    }

    /// A column that holds `value` once `new` has been added. It is never a column of one of the open frames, since
    /// only expressions may read those.
    pub(super) fn column_for(&mut self, value: Expr, ty: Type, new: &mut NewColumns) -> ColumnId {
        self.find_or_add(value, Some(if ty == Type::Unknown { Type::Text } else { ty }), new)
    }

    /// The same for a value that only an operator reads, and so needs no type.
    pub(super) fn untyped_column_for(&mut self, value: Expr, new: &mut NewColumns) -> ColumnId {
        self.find_or_add(value, None, new)
    }

    fn find_or_add(&mut self, value: Expr, ty: Option<Type>, new: &mut NewColumns) -> ColumnId {
        let own = as_column(&value).filter(|&id| !self.is_outer(id, self.unit.frames.len()));
        let known = own.or_else(|| new.iter().find(|(_, other)| *other == value).map(|&(id, _)| id));
        known.filter(|&id| ty.is_none_or(|ty| self.columns.typed(id).ty == ty)).unwrap_or_else(|| {
            let id = self.columns.add_computed(&value, ty.unwrap_or(Type::Any));
            self.note_origins(id, [&value]);
            new.push((id, value));
            id
        })
    }

    /// Makes a column of each output.
    pub(crate) fn materialize(&mut self, query: BoundQuery) -> (Rel, Vec<(String, ColumnId)>) {
        let mut new = NewColumns::new();
        let outputs = query.outputs.into_iter();
        let outputs =
            outputs.map(|(name, value)| (name, self.column_for(value.expr, value.ty, &mut new))).collect();
        (query.rel.map(new), outputs)
    }

    pub(super) fn outputs_of(&self, columns: Vec<(String, ColumnId)>) -> Vec<(String, Typed)> {
        columns.into_iter().map(|(name, id)| (name, self.columns.typed(id))).collect()
    }

    /// Gives each scan in `rel` the columns that have been named so far.
    pub(crate) fn complete_scans(&self, rel: &mut Rel) {
        rel.visit_ops(|op| {
            if let Op::Scan { table, columns, .. } = op {
                columns.clone_from(&self.tables[*table].columns);
            }
        });
    }
}
