//! The kinds of value in a column that has no declared type, so that `max(qty) > '5'` compares numbers as `qty > '5'` does.

use keyfold_rows::{Expr, Kinds, Type};

use super::binder::{Binder, Origins};
use super::frame::SortKey;
use crate::algebra::ColumnId;
use crate::failure::Outcome;

/// Of a value that may come from more, nothing is known.
const MOST_FIELDS: usize = 64;

impl Binder<'_> {
    /// Notes that each value of the column `id` is one of `values`.
    pub(super) fn note_origins<'e>(&mut self, id: ColumnId, values: impl IntoIterator<Item = &'e Expr>) {
        if self.columns.typed(id).ty == Type::Any
            && let Some(origins) = self.origins_of(values)
        {
            self.origins.insert(id, origins);
        }
    }

    /// See [`Scope::kinds`](keyfold_rows::sql::Scope::kinds).
    pub(super) fn kinds_of(&mut self, value: &Expr, wanted: Kinds) -> Outcome<Option<Kinds>> {
        let Some(Origins { fields, mut kinds }) = self.origins_of([value]) else { return Ok(None) };
        for id in fields {
            let Some((source, field)) = self.columns.field(id) else { return Ok(None) };
            let (source, field) = (source.clone(), field.to_owned());
            match self.kinds_in(&source, &field, wanted)? {
                Kinds::NONE => return Ok(None),
                more => kinds = kinds | more,
            }
        }
        Ok(Some(kinds).filter(|&kinds| kinds != Kinds::NONE))
    }

    /// See [`Scope::has_plain_dates`](keyfold_rows::sql::Scope::has_plain_dates). It decides only the speed, so a view
    /// asks again at each use.
    pub(super) fn is_of_plain_dates(&self, value: &Expr) -> Outcome<bool> {
        let Some(origins) = self.origins_of([value]) else { return Ok(false) };
        for id in origins.fields {
            match self.columns.field(id) {
                Some((source, field)) if source.dates(field)?.has_plain_dates() => {}
                _ => return Ok(false),
            }
        }
        Ok(!origins.kinds.intersects(Kinds::TEXT))
    }

    /// See [`Source::check_sortable`](keyfold_view::Source::check_sortable).
    pub(super) fn check_sortable(&self, keys: &[SortKey]) -> Outcome<()> {
        let fields =
            keys.iter().filter_map(|key| self.origins_of([&key.value])).flat_map(|origins| origins.fields);
        Ok(fields
            .filter_map(|id| self.columns.field(id))
            .try_for_each(|(source, field)| source.check_sortable(field))?)
    }

    fn origins_of<'e>(&self, values: impl IntoIterator<Item = &'e Expr>) -> Option<Origins> {
        let (mut all, mut unvisited) = (Origins::default(), Vec::from_iter(values));
        while let Some(value) = unvisited.pop() {
            let (mut ty, mut kinds) = (None, Kinds::NONE);
            match value {
                Expr::Literal(_) => kinds = Kinds::of(value.as_literal()?),
                Expr::Column(id) if let Some(known) = self.origins.get(id) => {
                    all.fields.extend(&known.fields);
                    kinds = known.kinds;
                }
                Expr::Column(id) if self.columns.typed(*id).ty == Type::Any => _ = all.fields.insert(*id),
                Expr::Column(id) => ty = Some(self.columns.typed(*id).ty),
                Expr::Case(operands) => unvisited.extend(operands.chunks(2).flat_map(<[Expr]>::last)),
                Expr::Coalesce(operands) => unvisited.extend(operands),
                Expr::Call(function, operands) if matches!(function.name(), "greatest" | "least") => {
                    unvisited.extend(operands)
                }
                Expr::Call(function, _) => ty = Some(function.result()),
                _ => kinds = Kinds::BOOLEAN,
            }
            all.kinds = all.kinds | ty.map_or(Some(kinds), kind_of)?;
            if all.fields.len() > MOST_FIELDS {
                return None;
            }
        }
        Some(all)
    }
}

fn kind_of(ty: Type) -> Option<Kinds> {
    match ty {
        Type::Boolean => Some(Kinds::BOOLEAN),
        Type::Number => Some(Kinds::NUMBER),
        _ => (!ty.is_dynamic()).then_some(Kinds::TEXT),
    }
}
