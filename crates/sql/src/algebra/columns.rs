//! All the columns of one query.

use std::collections::BTreeSet;

use keyfold_rows::sql::Typed;
use keyfold_rows::{Expr, Type};
use keyfold_view::Source;

pub(crate) type ColumnId = usize;
pub(crate) type ColumnSet = BTreeSet<ColumnId>;

/// A computed column is named for its expression, up to so many characters.
const LONGEST_NAME: usize = 60;

#[derive(Clone, Debug, Default)]
pub(crate) struct Columns {
    /// What EXPLAIN calls each.
    names: Vec<String>,
    types: Vec<Type>,
    /// The field that a column's values come from unchanged, whose statistics are then its own.
    fields: Vec<Option<(Source, String)>>,
}

impl Columns {
    pub(crate) fn add(&mut self, name: impl Into<String>, ty: Type) -> ColumnId {
        self.names.push(name.into());
        self.types.push(ty);
        self.fields.push(None);
        self.names.len() - 1
    }

    pub(crate) fn add_field(&mut self, name: String, ty: Type, source: &Source, field: &str) -> ColumnId {
        let id = self.add(name, ty);
        self.fields[id] = Some((source.clone(), field.into()));
        id
    }

    /// A column that is to hold `value`.
    pub(crate) fn add_computed(&mut self, value: &Expr, ty: Type) -> ColumnId {
        self.add(self.spell(value), ty)
    }

    /// Another column with values from `id`.
    pub(crate) fn add_like(&mut self, id: ColumnId) -> ColumnId {
        let copy = self.add(self.names[id].clone(), self.types[id]);
        self.fields[copy] = self.fields[id].clone();
        copy
    }

    pub(crate) fn len(&self) -> usize {
        self.names.len()
    }

    pub(crate) fn name(&self, id: ColumnId) -> &str {
        &self.names[id]
    }

    pub(crate) fn spell(&self, value: &Expr) -> String {
        let mut text = value.display_with(&self.names).to_string();
        if let Some((cut, _)) = text.char_indices().nth(LONGEST_NAME) {
            text.replace_range(cut.., "…");
        }
        text
    }

    pub(crate) fn typed(&self, id: ColumnId) -> Typed {
        Typed { expr: Expr::Column(id), ty: self.types[id] }
    }

    pub(crate) fn field(&self, id: ColumnId) -> Option<(&Source, &str)> {
        self.fields[id].as_ref().map(|(source, field)| (source, field.as_str()))
    }
}
