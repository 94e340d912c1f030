//! Gives quoted literals and parameters the type of the column that they are written to.
//!
//! A query has settled its types by the time that its rows are written. So this rewrites the statement first: in
//! `SET qty = '5', sku = $1`, the one becomes `'5'::numeric` and the other a quoted literal.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::ControlFlow;

use keyfold_rows::sql::ast::{
    self, CastKind, DataType, ExactNumberInfo, Expr, VisitMut, visit_expressions_mut,
};
use keyfold_rows::sql::{Span, Typed, parameter_number};
use keyfold_rows::{Kinds, SqlType, Type, Value};
use keyfold_sql::{Catalog, ParameterType};
use keyfold_table::Result;
use keyfold_view::Source;

use super::assign::cast;
use super::lineage::{self, Origin, Surroundings};
use super::pinned::{PinnedTable, type_of};
use super::relations::Relations;
use super::syntax;
use super::target::Slot;
use crate::ColumnType;

pub(super) struct Literals<'a> {
    parameters: &'a [Typed],
    source: Source,
    /// What [`Source::kinds`] has said, which may take a scan.
    kinds: BTreeMap<(String, Kinds), Kinds>,
    /// By the place of what each replaces.
    replacements: BTreeMap<Span, Expr>,
}

impl<'a> Literals<'a> {
    pub(super) fn new(parameters: &'a [Typed], table: &PinnedTable) -> Self {
        Self { parameters, source: table.source(), kinds: BTreeMap::new(), replacements: BTreeMap::new() }
    }

    /// Finds the replacements that make `node` a value for `slot`.
    pub(super) fn fit_value(&mut self, node: &Expr, around: &Surroundings<'_>, slot: &Slot) -> Result<()> {
        if self.may_change(slot) { self.fit(&lineage::of_value(node, around), slot) } else { Ok(()) }
    }

    /// The same for a query with a column for each of `slots`.
    pub(super) fn fit_query(&mut self, query: &ast::Query, slots: &[Slot]) -> Result<()> {
        for (place, slot) in slots.iter().enumerate() {
            if self.may_change(slot) {
                self.fit(&lineage::of_column(query, place, slots.len()), slot)?;
            }
        }
        Ok(())
    }

    fn may_change(&self, slot: &Slot) -> bool {
        !self.parameters.is_empty() || matches!(slot, Slot::Field(_))
    }

    /// `node` with those of the replacements that are in it.
    pub(super) fn replaced<'n, T: Clone + VisitMut>(&mut self, node: &'n T) -> Cow<'n, T> {
        let mut node = Cow::Borrowed(node);
        if !self.replacements.is_empty() {
            let _ = visit_expressions_mut(node.to_mut(), |node| {
                if let Expr::Value(literal) = node
                    && let Some(replacement) = self.replacements.remove(&literal.span)
                {
                    *node = replacement;
                }
                ControlFlow::<()>::Continue(())
            });
        }
        node
    }

    /// Finds the replacements for `origins`, any of which may be written to `slot`.
    fn fit(&mut self, origins: &[Origin<'_>], slot: &Slot) -> Result<()> {
        let (mut quoted, mut has_others) = (Vec::new(), false);
        for &Origin { node, is_named } in origins {
            // Its other uses may need a quoted literal to stay text.
            has_others |= is_named;
            let Expr::Value(literal) = node else {
                has_others = true;
                continue;
            };
            let parameter = parameter(self.parameters, &literal.value);
            match (parameter.and_then(|it| it.expr.as_literal()), parameter.and_then(Typed::parameter_text)) {
                (Some(value), Some(text)) if self.needs_text(slot, Kinds::of(value))? => {
                    let text = ast::Value::SingleQuotedString(text.into()).with_span(literal.span);
                    self.replacements.insert(literal.span, Expr::Value(text));
                    has_others = true;
                }
                (Some(text @ Value::Text(_)), _) => quoted.push((literal, text.clone())),
                (Some(value), _) => has_others |= !value.is_null(),
                _ => match literal.value.clone().into_string() {
                    Some(text) => quoted.push((literal, text.into())),
                    None => has_others |= literal.value != ast::Value::Null,
                },
            }
        }
        // Among other values a literal takes their type, and a declared column reads text by itself.
        let (Slot::Field(field), false) = (slot, has_others || quoted.is_empty()) else { return Ok(()) };
        let kinds = self.kinds(field, Kinds::TEXT)?;
        if kinds == Kinds::NONE || kinds.intersects(Kinds::TEXT) {
            return Ok(());
        }
        let all_read_as = |to| {
            let fits =
                |text| cast(text, Type::Unknown, to).is_some_and(|it| kinds.intersects(Kinds::of(&it)));
            quoted.iter().all(|(_, text)| fits(text))
        };
        let readings = [
            (ColumnType::Numeric(None), DataType::Numeric(ExactNumberInfo::None)),
            (ColumnType::Boolean, DataType::Boolean),
            (ColumnType::Json, DataType::JSON),
        ];
        if let Some((_, to)) = readings.into_iter().find(|(to, _)| all_read_as(*to)) {
            self.replacements.extend(quoted.into_iter().map(|(literal, _)| {
                let expr = Expr::Value(literal.clone()).into();
                (literal.span, Expr::Cast { kind: CastKind::Cast, expr, data_type: to.clone(), format: None })
            }));
        }
        Ok(())
    }

    /// Whether `slot` takes the text of a parameter of this `kind`.
    fn needs_text(&mut self, slot: &Slot, kind: Kinds) -> Result<bool> {
        Ok(match slot {
            Slot::Key | Slot::Value => true,
            Slot::Column(_, column) => reads_text(column.kind),
            Slot::Field(field) => {
                let kinds = self.kinds(field, kind)?;
                !kinds.intersects(kind) && kinds.intersects(Kinds::TEXT)
            }
        })
    }

    fn kinds(&mut self, field: &str, wanted: Kinds) -> Result<Kinds> {
        use std::collections::btree_map::Entry;
        Ok(match self.kinds.entry((field.into(), wanted)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(unknown) => *unknown.insert(self.source.kinds(field, wanted)?),
        })
    }
}

/// If the statement is being described, notes that the parameters whose value `node` may give are of the type of `slot`.
pub(super) fn expect_for_slot(
    relations: &mut Relations<'_>,
    table: &PinnedTable,
    node: &Expr,
    slot: &Slot,
) -> Result<()> {
    let run = relations.run;
    let Some(typing) = run.describing() else { return Ok(()) };
    for Origin { node, .. } in lineage::of_value(node, &Surroundings::default()) {
        let Some(number) = parameter_number(node) else { continue };
        let ty = match slot {
            Slot::Column(_, column) => Some(column.kind.into()),
            Slot::Field(field) => relations.field_type(&table.source(), field)?.map(|ty| match ty {
                SqlType::BigInt => SqlType::Numeric,
                other => other,
            }),
            Slot::Key | Slot::Value => Some(SqlType::Text),
        };
        ty.inspect(|&ty| typing.expect(number, ParameterType { ty, is_array: false }));
    }
    Ok(())
}

/// `node`, as the default of a column of this `kind`.
pub(super) fn in_default<'n>(parameters: &[Typed], node: &'n Expr, kind: ColumnType) -> Cow<'n, Expr> {
    let parameter =
        if let Expr::Value(literal) = node { parameter(parameters, &literal.value) } else { None };
    let text = parameter.and_then(Typed::parameter_text).filter(|_| reads_text(kind));
    text.map_or(Cow::Borrowed(node), |text| Cow::Owned(syntax::text(text)))
}

fn reads_text(kind: ColumnType) -> bool {
    !matches!(type_of(kind), Type::Number | Type::Json)
}

fn parameter<'a>(parameters: &'a [Typed], literal: &ast::Value) -> Option<&'a Typed> {
    let ast::Value::Placeholder(name) = literal else { return None };
    parameters.get(name.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)?)
}
