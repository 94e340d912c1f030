//! FROM: tables, files, views, subqueries and their joins.

use std::path::Path;

use keyfold_rows::Expr;
use keyfold_rows::sql::ast::{self, Ident, JoinConstraint, JoinOperator, TableFactor};
use keyfold_rows::sql::{self, Span, is_named, suggestion};
use keyfold_view::JoinKind;

use super::binder::{Binder, BoundQuery, NewColumns, Unit};
use super::frame::{Clause, Frame, join_all};
use super::namespace::{Item, ItemColumns, Namespace};
use crate::algebra::exprs::{columns_of, compare};
use crate::algebra::{ColumnId, Join, Rel};
use crate::catalog::{Binding, Relation, TableBinding};
use crate::failure::{Failure, Outcome, invalid, refuse, unsupported};
use crate::limits;

type Bound = (Rel, Namespace);

impl Binder<'_> {
    pub(super) fn tables_of(&mut self, from: &[ast::TableWithJoins], at: Span) -> Outcome<Bound> {
        let Some((first, others)) = from.split_first() else {
            return Ok((Rel::unit(), Namespace::default()));
        };
        let mut bound = self.joined(first, at)?;
        for other in others {
            let right = self.joined(other, at)?;
            bound = self.join(bound, right, (JoinKind::Inner, false), &JoinConstraint::None, at)?;
        }
        Ok(bound)
    }

    fn joined(&mut self, tables: &ast::TableWithJoins, at: Span) -> Outcome<Bound> {
        let mut bound = limits::with_stack(|| self.factor(&tables.relation, at))?;
        for ast::Join { relation, global, join_operator } in &tables.joins {
            let at = place_of(relation).unwrap_or(at);
            refuse(&[(*global, "GLOBAL JOIN")], at)?;
            let (kind, constraint) = match join_operator {
                JoinOperator::CrossJoin(JoinConstraint::None) => {
                    ((JoinKind::Inner, false), &JoinConstraint::None)
                }
                JoinOperator::Join(on) | JoinOperator::Inner(on) => ((JoinKind::Inner, false), on),
                JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => ((JoinKind::Left, false), on),
                JoinOperator::Right(on) | JoinOperator::RightOuter(on) => ((JoinKind::Left, true), on),
                JoinOperator::FullOuter(on) => ((JoinKind::Full, false), on),
                _ => return unsupported("a join other than inner, left, right, full or cross", at),
            };
            if *constraint == JoinConstraint::None && !matches!(join_operator, JoinOperator::CrossJoin(_)) {
                return invalid("a JOIN needs ON or USING: for every pair of rows, write CROSS JOIN", at);
            }
            let right = limits::with_stack(|| self.factor(relation, at))?;
            bound = self.join(bound, right, kind, constraint, at)?;
        }
        Ok(bound)
    }

    /// A right join is a left one that `is_swapped`.
    fn join(
        &mut self,
        (mut left, mut names): Bound,
        (mut right, right_names): Bound,
        (kind, is_swapped): (JoinKind, bool),
        constraint: &JoinConstraint,
        at: Span,
    ) -> Outcome<Bound> {
        if is_swapped {
            std::mem::swap(&mut left, &mut right);
        }
        let split = names.items.len();
        names.items.extend(right_names.items);
        limits::JOINED.check(names.items.iter().filter(|item| item.alias.is_some()).count(), at)?;
        let using = match constraint {
            JoinConstraint::None => Vec::new(),
            JoinConstraint::On(condition) => return self.join_on([left, right], kind, names, condition),
            JoinConstraint::Using(using) => using.iter().map(column_name).collect::<Outcome<_>>()?,
            JoinConstraint::Natural => return unsupported("NATURAL JOIN", at),
            JoinConstraint::UsingAlias(_, alias) => return unsupported("an alias of USING", alias.span),
        };
        limits::OUTPUTS.check(using.len(), at)?;
        let (mut on, mut merged, mut new) = (Vec::new(), Vec::new(), NewColumns::new());
        for (place, &name) in using.iter().enumerate() {
            if using[..place].iter().any(|earlier| is_named(name, &earlier.value)) {
                return invalid(format!("USING names {:?} twice", name.value), name.span);
            }
            let (left_items, right_items) = names.items.split_at_mut(split);
            let found = [self.require(left_items, name)?, self.require(right_items, name)?];
            names.items.iter_mut().for_each(|item| item.hidden.extend(found.clone()));
            let [(spelling, left), (_, right)] = found;
            let sides = [left, right].map(|id| self.columns.typed(id));
            let [left_value, right_value] = sql::comparable(self, sides.clone(), name.span)?;
            on.push(compare(left_value, keyfold_rows::Op::Eq, right_value));
            let id = if kind == JoinKind::Full {
                let (values, ty) = sql::unify(self, sides.into(), name.span)?;
                self.column_for(Expr::Coalesce(values), ty, &mut new)
            } else if is_swapped {
                right
            } else {
                left
            };
            merged.push((spelling, id));
        }
        if !merged.is_empty() {
            names
                .items
                .insert(0, Item { alias: None, columns: ItemColumns::Listed(merged), hidden: Vec::new() });
        }
        Ok((left.join(Join::new(kind, on), right).map(new), names))
    }

    fn join_on(
        &mut self,
        sides: [Rel; 2],
        kind: JoinKind,
        names: Namespace,
        on: &ast::Expr,
    ) -> Outcome<Bound> {
        let ([mut left, mut right], frame) = (sides, Frame::new(names, Clause::of_rows("ON")));
        if kind == JoinKind::Inner {
            let pairs = left.join(Join::new(kind, Vec::new()), right);
            let (rel, frame) = self.within(frame, |binder| binder.restrict(pairs, on))?;
            return Ok((rel, frame.names));
        }
        let (condition, mut frame) = self.within(frame, |binder| sql::condition(binder, on))?;
        let mut of_pairs = Vec::new();
        for mut subquery in frame.take_subqueries([&condition]) {
            [&mut left, &mut right, &mut subquery.rel].into_iter().for_each(|rel| self.complete_scans(rel));
            let reads = &subquery.rel.free_columns() | &columns_of(&subquery.join.on);
            match [&left, &right].map(|side| of_pairs.is_empty() && side.outputs().is_disjoint(&reads)) {
                [true, _] => right = join_all(right, vec![subquery]),
                [_, true] => left = join_all(left, vec![subquery]),
                _ => of_pairs.push(subquery),
            }
        }
        let rel = match of_pairs.is_empty() {
            true => left.join(Join::new(kind, vec![condition]), right),
            false if kind == JoinKind::Full => {
                return unsupported("a subquery that reads both sides of a FULL JOIN", sql::place_of(on));
            }
            // Each left row asks for its own matches.
            false => {
                left.join(Join::new(kind, Vec::new()), join_all(right, of_pairs).filter(vec![condition]))
            }
        };
        Ok((rel, frame.names))
    }

    fn factor(&mut self, factor: &TableFactor, at: Span) -> Outcome<Bound> {
        let at = place_of(factor).unwrap_or(at);
        let (bound, alias) = match factor {
            TableFactor::Table {
                name,
                alias,
                args,
                with_hints,
                version,
                with_ordinality,
                partitions,
                json_path,
                sample,
                index_directives,
                inheritance,
            } => {
                let (has_schema, name) = (name.0.len() > 1, single_name(name)?);
                let has_hints = !(with_hints.is_empty() && index_directives.is_empty());
                let features = [
                    (args.is_some(), "a function in FROM"),
                    (has_hints, "a hint"),
                    (version.is_some(), "a table at an earlier time"),
                    (*with_ordinality, "WITH ORDINALITY"),
                    (!partitions.is_empty(), "PARTITION"),
                    (json_path.is_some(), "a path in FROM"),
                    (sample.is_some(), "TABLESAMPLE"),
                    (inheritance.is_some(), "inheritance"),
                ];
                refuse(&features, name.span)?;
                (self.named(name, has_schema, alias.as_ref().map(|alias| &alias.name))?, alias)
            }
            TableFactor::Derived { lateral, subquery, alias, sample } => {
                refuse(&[(*lateral, "LATERAL"), (sample.is_some(), "TABLESAMPLE")], at)?;
                let query = self.query(subquery)?;
                (self.listed(None, query), alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                (self.joined(table_with_joins, at)?, alias)
            }
            TableFactor::UNNEST { .. } => return unsupported("UNNEST", at),
            TableFactor::Pivot { .. } | TableFactor::Unpivot { .. } => return unsupported("PIVOT", at),
            _ => return unsupported("a function in FROM", at),
        };
        match alias {
            Some(alias) => self.aliased(bound, alias),
            None => Ok(bound),
        }
    }

    pub(super) fn listed(&mut self, alias: Option<String>, query: BoundQuery) -> Bound {
        let (rel, columns) = self.materialize(query);
        (rel, Namespace::of(alias, ItemColumns::Listed(columns)))
    }

    fn aliased(&mut self, (rel, mut names): Bound, alias: &ast::TableAlias) -> Outcome<Bound> {
        let ast::TableAlias { explicit: _, name, columns: renamed, at } = alias;
        let has_types = renamed.iter().any(|column| column.data_type.is_some());
        refuse(&[(at.is_some(), "AT"), (has_types, "a type in an alias")], name.span)?;
        if let ([only], []) = (&mut names.items[..], &renamed[..]) {
            only.alias = Some(name.value.clone());
            return Ok((rel, names));
        }
        let mut columns = self.star(&names.items, name.span)?;
        if renamed.len() > columns.len() {
            let message =
                format!("{:?} has {} columns, and {} are named", name.value, columns.len(), renamed.len());
            return invalid(message, name.span);
        }
        columns.iter_mut().zip(renamed).for_each(|((old, _), new)| old.clone_from(&new.name.value));
        Ok((rel, Namespace::of(Some(name.value.clone()), ItemColumns::Listed(columns))))
    }

    fn named(&mut self, name: &Ident, has_schema: bool, alias: Option<&Ident>) -> Outcome<Bound> {
        // Each mention of a table is an operator, so there is no need to bind more.
        limits::OPERATORS.check(self.tables.len(), name.span)?;
        if name.quote_style == Some('\'') {
            let source = self.catalog.file(&name.value)?;
            let file_name = Path::new(&name.value).file_prefix().map(|stem| stem.to_string_lossy().into());
            let (rel, table) = self.scan(source, None, alias);
            return Ok((rel, Namespace::of(file_name, ItemColumns::Table(table))));
        }
        if !has_schema
            && let Some(at) =
                self.unit.named_queries.iter().rposition(|named| is_named(name, &named.alias.name.value))
        {
            return self.named_query(at);
        }
        let Some(relation) = self.catalog.relation(name)? else {
            let mut names = self.catalog.names()?;
            names.extend(self.unit.named_queries.iter().map(|named| named.alias.name.value.clone()));
            let message = format!("there is no table {:?}{}", name.value, suggestion(name, &names));
            return Err(Failure::NoTable(sql::SqlError::invalid(message, name.span)));
        };
        let (spelling, bound) = match relation {
            Relation::Table { source, declared } => {
                let spelling = source.name().to_owned();
                let (rel, table) = self.scan(source, declared, alias);
                (spelling.clone(), (rel, Namespace::of(Some(spelling), ItemColumns::Table(table))))
            }
            Relation::View { name, query, columns, binding } => {
                (name.clone(), self.view(name, &query, columns, binding)?)
            }
        };
        if !self.unit.dependencies.contains(&spelling) {
            self.unit.dependencies.push(spelling);
        }
        Ok(bound)
    }

    /// Binds an entry of WITH afresh, with only what was around it where it was written.
    pub(super) fn named_query(&mut self, at: usize) -> Outcome<Bound> {
        let mut later = self.unit.named_queries.split_off(at);
        let named = &later[0];
        named.is_used.set(true);
        let mut inner_frames = self.unit.frames.split_off(named.depth);
        let bound = self.query(&named.query).map(|query| self.listed(None, query));
        self.unit.frames.append(&mut inner_frames);
        let bound = bound.and_then(|bound| self.aliased(bound, &named.alias));
        self.unit.named_queries.append(&mut later);
        bound
    }

    fn view(&mut self, name: String, text: &str, names: Vec<String>, binding: Binding) -> Outcome<Bound> {
        let around = std::mem::replace(&mut self.unit, Unit { binding, is_bound: true, ..Unit::default() });
        let query = sql::parse(text, |statements| match &statements[..] {
            [ast::Statement::Query(query)] => self.query(query),
            _ => invalid("it is not a query", Span::empty()),
        });
        self.unit = around;
        let query = query.map_err(Failure::from).flatten().map_err(|failure| match failure {
            Failure::Statement(error) if error.kind() == sql::SqlErrorKind::Limit => {
                sql::SqlError::limit(error, Span::empty()).into()
            }
            Failure::Store(_) => failure,
            _ => Failure::Store(failure.into_error(text).followed_by(format!("\nin the view {name:?}"))),
        })?;
        let (rel, outputs) = self.materialize(query);
        let mut columns: Vec<(String, ColumnId)> =
            names.into_iter().zip(outputs).map(|(name, (_, id))| (name, id)).collect();
        // A view that has been replaced may have gained columns. A materialized one may have been bound as a table.
        let TableBinding { star, named, .. } = self.unit.binding.entry(name.clone()).or_default();
        match self.unit.is_bound {
            true => columns.retain(|(name, _)| star.contains(name) || named.contains(name)),
            false => *star = columns.iter().map(|(name, _)| name.clone()).collect(),
        }
        Ok((rel, Namespace::of(Some(name), ItemColumns::Listed(columns))))
    }
}

fn place_of(factor: &TableFactor) -> Option<Span> {
    match factor {
        TableFactor::Table { name, .. } | TableFactor::Function { name, .. } => {
            Some(name.0.first()?.as_ident()?.span)
        }
        TableFactor::Derived { subquery, .. } => Some(sql::place_of_query(&subquery.body)),
        TableFactor::NestedJoin { table_with_joins, .. } => place_of(&table_with_joins.relation),
        TableFactor::UNNEST { array_exprs, .. } => array_exprs.first().map(sql::place_of),
        _ => None,
    }
}

/// A table's name without its schema, which can only be `public`.
pub(super) fn single_name(name: &ast::ObjectName) -> Outcome<&Ident> {
    match Vec::from_iter(name.0.iter().map(|part| part.as_ident()))[..] {
        [Some(only)] => Ok(only),
        [Some(schema), Some(table)] if is_named(schema, "public") && table.quote_style != Some('\'') => {
            Ok(table)
        }
        _ => {
            let advice = "if the dots are a part of it, put it in double quotes, or a file's in single ones";
            invalid(
                format!("there are no schemas but public, so {name} names nothing: {advice}"),
                start_of(name),
            )
        }
    }
}

fn column_name(name: &ast::ObjectName) -> Outcome<&Ident> {
    match &name.0[..] {
        [ast::ObjectNamePart::Identifier(only)] => Ok(only),
        _ => invalid(format!("USING takes a column by itself, not {name}"), start_of(name)),
    }
}

fn start_of(name: &ast::ObjectName) -> Span {
    name.0.first().and_then(|part| part.as_ident()).map_or(Span::empty(), |first| first.span)
}
