//! The [`SqlType`] of each output and parameter of a bound query.
//!
//! No operator needs these: to them a number is a number. A client must know, before the first row, that `count(*)` is an
//! integer and `avg(x)` is not. So each column is traced back to a declared column, a field or a constant.

use std::collections::{BTreeMap, HashMap};

use keyfold_group::Function;
use keyfold_rows::{Expr, SqlType, Type};
use keyfold_view::ScanColumn;

use super::binder::{Binder, Expected};
use crate::algebra::{Call, ColumnId, Op, Rel};
use crate::catalog::{ParameterType, QueryTypes};
use crate::failure::Outcome;
use crate::limits;

/// `None` stands for a column that has no value but null.
type Found = Outcome<Option<SqlType>>;

/// Where a column's values come from.
#[derive(Clone)]
enum Definition<'r> {
    Known(Option<SqlType>),
    /// A field that is not declared.
    Field,
    Value(&'r Expr),
    AnyOf(Vec<ColumnId>),
    Sum(ColumnId),
}

struct Tracer<'b, 'a, 'r> {
    binder: &'b mut Binder<'a>,
    definitions: HashMap<ColumnId, Definition<'r>>,
}

impl Binder<'_> {
    /// The types of the `outputs` of `rel`, and of the parameters whose uses were noted.
    pub(crate) fn types_of(&mut self, rel: &Rel, outputs: &[(String, ColumnId)]) -> Outcome<QueryTypes> {
        let definitions = self.definitions(rel);
        let uses = self.parameter_uses.take().unwrap_or_default();
        let mut tracer = Tracer { definitions, binder: self };
        let columns = outputs.iter().map(|&(_, id)| tracer.column(id)).collect::<Outcome<_>>()?;
        let mut parameters = BTreeMap::new();
        for used in uses {
            let ty = match used.expected {
                Expected::Type(ty) => Some(ty),
                Expected::Like(other) => match (other.ty, tracer.value(&other.expr, other.ty)?) {
                    // A field that has only integers so far may be compared with any number.
                    (Type::Any, Some(SqlType::BigInt)) => Some(SqlType::Numeric),
                    (Type::Any, Some(SqlType::Json)) => None,
                    (_, found) => found,
                },
            };
            if let Some(ty) = ty.or(used.is_array.then_some(SqlType::Text)) {
                parameters.entry(used.number).or_insert(ParameterType { ty, is_array: used.is_array });
            }
        }
        Ok(QueryTypes { columns, parameters })
    }

    fn definitions<'r>(&self, rel: &'r Rel) -> HashMap<ColumnId, Definition<'r>> {
        use Definition::*;
        let (mut all, count) = (HashMap::new(), || Known(Some(SqlType::BigInt)));
        let is_described = self.parameter_uses.is_some();
        for table in &self.tables {
            let declared = table.declared.iter().flatten().filter_map(|it| Some((&*it.name, it.sql_type?)));
            let declared = HashMap::<_, _>::from_iter(declared);
            all.extend(table.columns.iter().filter_map(|(id, column)| match column {
                ScanColumn::Field(name) => {
                    Some((*id, declared.get(&**name).map_or(Field, |&ty| Known(Some(ty)))))
                }
                ScanColumn::Version => Some((*id, count())),
                _ => None,
            }));
        }
        for op in rel.ops() {
            match op {
                Op::Map(values) => all.extend(values.iter().map(|(id, value)| (*id, Value(value)))),
                Op::Values { columns, rows } => all.extend(columns.iter().enumerate().map(|(place, &id)| {
                    // In a statement that is only described, a null may stand for a parameter.
                    let null = (is_described && self.columns.typed(id).ty == Type::Number)
                        .then_some(SqlType::Numeric);
                    let types = rows.iter().filter_map(|row| SqlType::of(&row[place]).or(null));
                    (id, Known(types.reduce(SqlType::widened)))
                })),
                Op::Union { columns, sources } => {
                    all.extend((columns.iter().enumerate()).map(|(place, &id)| {
                        (id, AnyOf(sources.iter().map(|source| source[place]).collect()))
                    }))
                }
                Op::Aggregate { keys, calls } => {
                    all.extend(
                        keys.iter()
                            .filter(|(id, read)| id != read)
                            .map(|&(id, read)| (id, AnyOf(vec![read]))),
                    );
                    all.extend(calls.iter().map(|(id, call)| match *call {
                        _ if call.is_count() => (*id, count()),
                        Call::Of(Function::Min | Function::Max, read) => (*id, AnyOf(vec![read])),
                        Call::Of(Function::Sum, read) => (*id, Sum(read)),
                        _ => (*id, Known(Some(SqlType::Double))),
                    }));
                }
                Op::Rank(rank) => _ = all.insert(rank.output, count()),
                _ => {}
            }
        }
        all
    }
}

impl Tracer<'_, '_, '_> {
    fn column(&mut self, id: ColumnId) -> Found {
        let ty = self.binder.columns.typed(id).ty;
        // While it is traced it has no definition, so a circle would end.
        let definition = self.definitions.remove(&id).filter(|_| matches!(ty, Type::Number | Type::Any));
        let found = limits::with_stack(|| match definition {
            None => Ok(Some(ty.into())),
            Some(Definition::Known(found)) => Ok(found),
            Some(Definition::Field) => match self.binder.columns.field(id).filter(|_| ty == Type::Any) {
                Some((source, field)) => Ok(self.binder.catalog.field_type(source, field)?),
                None => Ok(Some(ty.into())),
            },
            Some(Definition::Value(value)) => self.value(value, ty),
            Some(Definition::AnyOf(ids)) => {
                let types = ids.into_iter().map(|id| self.column(id)).collect::<Outcome<Vec<_>>>()?;
                Ok(types.into_iter().flatten().reduce(SqlType::widened))
            }
            Some(Definition::Sum(read)) => Ok(Some(match self.column(read)? {
                Some(SqlType::SmallInt | SqlType::Integer) => SqlType::BigInt,
                Some(SqlType::Real | SqlType::Double) => SqlType::Double,
                _ => SqlType::Numeric,
            })),
        })?;
        let found = found.or((ty == Type::Number).then_some(SqlType::Numeric));
        self.definitions.insert(id, Definition::Known(found));
        Ok(found)
    }

    /// The type of `value`, which was bound as a `ty`.
    fn value(&mut self, value: &Expr, ty: Type) -> Found {
        match value {
            _ if !matches!(ty, Type::Number | Type::Any) => Ok(Some(ty.into())),
            Expr::Column(id) => self.column(*id),
            other => other.sql_type(|operand| self.value(operand, ty)),
        }
    }
}
