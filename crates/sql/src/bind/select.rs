//! One SELECT. Its clauses take effect in the order FROM, WHERE, GROUP BY, HAVING, windows, the list, and DISTINCT.

use keyfold_rows::Expr;
use keyfold_rows::sql::ast::{self, SelectItem, SelectItemQualifiedWildcardKind};
use keyfold_rows::sql::{self, Span};

use super::binder::{Binder, BoundQuery};
use super::frame::{Clause, Frame, SortKey};
use super::from::single_name;
use super::grouping::Grouped;
use super::select_list::{Output, SelectList, Written};
use crate::algebra::Rel;
use crate::failure::{Outcome, invalid, refuse, unsupported};
use crate::limits;

impl Binder<'_> {
    /// Binds `order_by` too, since that may read what the list does not give.
    pub(super) fn select(
        &mut self,
        select: &ast::Select,
        order_by: &[ast::OrderByExpr],
    ) -> Outcome<(BoundQuery, Vec<SortKey>)> {
        let at = select.select_token.0.span;
        self.queries += 1;
        limits::QUERIES.check(self.queries, at)?;
        check_features(select, at)?;
        let (rel, names) = self.tables_of(&select.from, at)?;
        let ((rel, mut grouped), mut frame) =
            self.within(Frame::new(names, Clause::SELECT), |binder| -> Outcome<_> {
                let rel = match &select.selection {
                    Some(condition) => binder
                        .in_clause(Clause::of_rows("WHERE"), |binder| binder.restrict(rel, condition))?,
                    None => rel,
                };
                let (outputs, written) = binder.select_list(&select.projection, at)?;
                let list = SelectList { outputs: &outputs, written: &written };
                let keys = binder.group_keys(&select.group_by, list, at)?;
                let having = select.having.as_ref().map(|having| {
                    binder.in_clause(Clause::of_groups("HAVING"), |binder| sql::condition(binder, having))
                });
                let (having, order) = (having.transpose()?, binder.sort_keys(order_by, list)?);
                Ok((rel, Grouped { keys, having, outputs, order }))
            })?;
        let rel = self.group(rel, &mut frame, &mut grouped)?;
        let rel = self.rank(rel, &mut frame);
        let Grouped { outputs, mut order, .. } = grouped;
        let values = outputs.iter().map(|(_, value)| &value.expr).chain(order.iter().map(|key| &key.value));
        let mut bound = BoundQuery { rel: frame.with_subqueries(rel, values), outputs };
        if select.distinct == Some(ast::Distinct::Distinct) && !bound.outputs.is_empty() {
            let place = |(key, term): (&SortKey, &ast::OrderByExpr)| {
                let place = bound.outputs.iter().position(|(_, output)| output.expr == key.value);
                let message = "with SELECT DISTINCT, ORDER BY can use only what is selected";
                place.map_or_else(|| invalid(message, sql::place_of(&term.expr)), Ok)
            };
            let places = order.iter().zip(order_by).map(place).collect::<Outcome<Vec<_>>>()?;
            let (rel, columns) = self.materialize(bound);
            let ids = Vec::from_iter(columns.iter().map(|&(_, id)| id));
            order.iter_mut().zip(places).for_each(|(key, place)| key.value = Expr::Column(ids[place]));
            bound = BoundQuery { rel: rel.distinct(&ids), outputs: self.outputs_of(columns) };
        }
        Ok((bound, order))
    }

    fn select_list<'s>(
        &mut self,
        items: &'s [SelectItem],
        at: Span,
    ) -> Outcome<(Vec<Output>, Vec<Written<'s>>)> {
        let (mut outputs, mut written) = (Vec::new(), Vec::new());
        for item in items {
            let (alias, options) = match item {
                SelectItem::UnnamedExpr(value) => {
                    let bound = self.bind_own(value)?;
                    written.push((value, outputs.len()));
                    outputs.push((self.default_name(value)?.unwrap_or("?column?".into()), bound));
                    continue;
                }
                SelectItem::ExprWithAlias { expr, alias } => {
                    written.push((expr, outputs.len()));
                    outputs.push((alias.value.clone(), self.bind_own(expr)?));
                    continue;
                }
                SelectItem::Wildcard(options) => (None, options),
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(alias),
                    options,
                ) => (Some(single_name(alias)?), options),
                _ => return unsupported("this form of a selected column", at),
            };
            let star_at = options.wildcard_token.0.span;
            refuse(&[(*options != ast::WildcardAdditionalOptions::default(), "an option of *")], star_at)?;
            let columns = self.expand_star(alias, star_at)?;
            outputs.append(&mut self.outputs_of(columns));
            limits::OUTPUTS.check(outputs.len(), at)?;
        }
        limits::OUTPUTS.check(outputs.len(), at).map(|()| (outputs, written))
    }

    /// What PostgreSQL would call a column that has no alias.
    fn default_name(&mut self, value: &ast::Expr) -> Outcome<Option<String>> {
        use ast::Expr::*;
        let type_name = |ty: &ast::DataType| ty.to_string().split(['(', ' ']).next().map(str::to_lowercase);
        let word = match value {
            // The name that an empty table has taken may be ambiguous in the queries around it.
            Identifier(name) => {
                let found = self.resolve(std::slice::from_ref(name));
                return Ok(Some(found.map_or_else(|_| name.value.clone(), |found| found.name)));
            }
            CompoundIdentifier(path) => return Ok(Some(self.resolve(path)?.name)),
            Nested(inner) => return self.default_name(inner),
            Cast { expr, data_type, .. } => {
                return Ok(self.default_name(expr)?.or_else(|| type_name(data_type)));
            }
            TypedString(text) => return Ok(type_name(&text.data_type)),
            Function(call) => return Ok(Some(sql::function_name(call)?.0)),
            Subquery(query) => return Ok(first_name(query)),
            Case { .. } => "case",
            Exists { .. } => "exists",
            Extract { .. } => "extract",
            Substring { shorthand: true, .. } => "substr",
            Substring { .. } => "substring",
            Position { .. } => "position",
            Trim { trim_where: Some(ast::TrimWhereField::Leading), .. } => "ltrim",
            Trim { trim_where: Some(ast::TrimWhereField::Trailing), .. } => "rtrim",
            Trim { .. } => "btrim",
            Ceil { .. } => "ceil",
            Floor { .. } => "floor",
            Interval(_) => "interval",
            AtTimeZone { .. } => "timezone",
            _ => return Ok(None),
        };
        Ok(Some(word.into()))
    }

    /// Keeps the rows for which `condition` is true. An EXISTS or an IN among its conjuncts needs no mark.
    pub(super) fn restrict(&mut self, mut rel: Rel, condition: &ast::Expr) -> Outcome<Rel> {
        let (mut unvisited, mut conditions, mut joins) = (vec![condition], Vec::new(), Vec::new());
        while let Some(conjunct) = unvisited.pop() {
            self.expect(conjunct, keyfold_rows::SqlType::Boolean);
            match conjunct {
                ast::Expr::Nested(inner) => unvisited.push(inner),
                ast::Expr::BinaryOp { left, op: ast::BinaryOperator::And, right } => {
                    unvisited.extend([&**right, left])
                }
                _ => match self.semi_join(conjunct)? {
                    Some(join) => joins.push(join),
                    None => conditions.push(sql::condition(self, conjunct)?),
                },
            }
            limits::JOINED.check(joins.len(), sql::place_of(conjunct))?;
        }
        for (join, right) in joins {
            rel = self.frame().with_subqueries(rel, &join.on).join(join, right);
        }
        Ok(self.frame().with_subqueries(rel, &conditions).filter(conditions))
    }
}

/// The name of the first column of `query`, where that is plain to see.
fn first_name(query: &ast::Query) -> Option<String> {
    match query.body.as_select()?.projection.first()? {
        SelectItem::ExprWithAlias { alias: name, .. }
        | SelectItem::UnnamedExpr(ast::Expr::Identifier(name)) => Some(name.value.clone()),
        SelectItem::UnnamedExpr(ast::Expr::CompoundIdentifier(path)) => Some(path.last()?.value.clone()),
        SelectItem::UnnamedExpr(ast::Expr::Function(call)) => Some(sql::function_name(call).ok()?.0),
        _ => None,
    }
}

fn check_features(select: &ast::Select, at: Span) -> Outcome<()> {
    let ast::Select {
        select_token: _,
        optimizer_hints: _,
        distinct,
        select_modifiers,
        top,
        top_before_distinct: _,
        projection: _,
        exclude,
        into,
        from: _,
        lateral_views,
        prewhere,
        selection: _,
        connect_by,
        group_by: _,
        cluster_by,
        distribute_by,
        sort_by,
        having: _,
        named_window,
        qualify,
        window_before_qualify: _,
        value_table_mode,
        flavor,
    } = select;
    let features = [
        (matches!(distinct, Some(ast::Distinct::On(_))), "DISTINCT ON"),
        (select_modifiers.is_some(), "a modifier of SELECT"),
        (top.is_some(), "TOP"),
        (exclude.is_some(), "EXCLUDE"),
        (into.is_some(), "SELECT INTO"),
        (!lateral_views.is_empty(), "LATERAL VIEW"),
        (prewhere.is_some(), "PREWHERE"),
        (!connect_by.is_empty(), "CONNECT BY"),
        (!cluster_by.is_empty(), "CLUSTER BY"),
        (!distribute_by.is_empty(), "DISTRIBUTE BY"),
        (!sort_by.is_empty(), "SORT BY"),
        (!named_window.is_empty(), "WINDOW"),
        (qualify.is_some(), "QUALIFY"),
        (value_table_mode.is_some(), "SELECT AS"),
        (*flavor != ast::SelectFlavor::Standard, "FROM before SELECT"),
    ];
    refuse(&features, at)
}
