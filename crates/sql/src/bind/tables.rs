//! The columns of a table: its declared ones, or else the fields of its rows.

use std::collections::BTreeSet;

use keyfold_rows::sql::ast::Ident;
use keyfold_rows::sql::{NestedFields, Span, best_matches, is_named, spelled_members};
use keyfold_rows::{Kinds, Type};
use keyfold_view::{ScanColumn, Source};

use super::binder::{Binder, TableUse};
use crate::algebra::{ColumnId, Op, Rel};
use crate::catalog::{DeclaredColumn, TableBinding};
use crate::failure::{Failure, Outcome, invalid};
use crate::limits;

const HIDDEN_COLUMNS: [(&str, ScanColumn, Type); 4] = [
    ("_key", ScanColumn::Key, Type::Text),
    ("_value", ScanColumn::Value, Type::Json),
    ("_version", ScanColumn::Version, Type::Number),
    ("_timestamp", ScanColumn::Timestamp, Type::TimestampTz),
];

impl Binder<'_> {
    pub(super) fn scan(
        &mut self,
        source: Source,
        declared: Option<Vec<DeclaredColumn>>,
        alias: Option<&Ident>,
    ) -> (Rel, usize) {
        let source = if declared.is_none() { source.guarding_dates() } else { source };
        let (table, prefix) =
            (self.tables.len(), alias.map_or_else(String::new, |alias| format!("{}.", alias.value)));
        let key = self.columns.add(format!("{prefix}_key"), Type::Text);
        self.tables.push(TableUse {
            source: source.clone(),
            declared,
            prefix,
            columns: vec![(key, ScanColumn::Key)],
        });
        self.binding_of(table);
        (Rel::leaf(Op::Scan { source, table, columns: Vec::new() }), table)
    }

    fn binding_of(&mut self, table: usize) -> &mut TableBinding {
        self.unit.binding.entry(self.tables[table].source.name().into()).or_default()
    }

    /// All that can be named in it, but for the hidden columns.
    pub(super) fn column_names(&mut self, table: usize) -> Outcome<Vec<String>> {
        if self.unit.is_bound {
            let TableBinding { star, named, .. } = self.binding_of(table);
            let mut seen = BTreeSet::new();
            return Ok(star.iter().chain(&*named).filter(|name| seen.insert(*name)).cloned().collect());
        }
        Ok(match &self.tables[table].declared {
            Some(declared) => declared.iter().map(|column| column.name.clone()).collect(),
            None => self.tables[table].source.fields()?,
        })
    }

    /// The columns that `*` stands for.
    pub(super) fn star_of(&mut self, table: usize, at: Span) -> Outcome<Vec<(String, ColumnId)>> {
        if !self.unit.is_bound {
            self.binding_of(table).star = self.column_names(table)?;
        }
        let names = self.binding_of(table).star.clone();
        limits::OUTPUTS.check(names.len(), at)?;
        names.into_iter().map(|name| Ok((name.clone(), self.field_column(table, &name)?))).collect()
    }

    /// The columns that `name` may stand for, as the table spells them.
    pub(super) fn find_in_table(&mut self, table: usize, name: &Ident) -> Outcome<Vec<(String, ColumnId)>> {
        if let Some((name, column, ty)) = HIDDEN_COLUMNS.iter().find(|(hidden, ..)| is_named(name, hidden)) {
            return Ok(vec![(name.to_string(), self.scan_column(table, name, column.clone(), *ty))]);
        }
        let TableUse { source, declared, .. } = &self.tables[table];
        let names = match declared.is_none() && !self.unit.is_bound && source.has_field(&name.value)? {
            true => vec![name.value.clone()],
            false => self.column_names(table)?,
        };
        let found = best_matches(name, names.iter().map(|name| (name.as_str(), ())));
        found.into_iter().map(|(name, ())| self.named_column(table, name)).collect()
    }

    /// Whether it has neither a declaration nor rows, so that no name can be wrong.
    pub(super) fn takes_any_name(&self, table: usize) -> Outcome<bool> {
        let TableUse { source, declared, .. } = &self.tables[table];
        Ok(declared.is_none() && !self.unit.is_bound && source.is_empty()?)
    }

    pub(super) fn named_column(&mut self, table: usize, name: &str) -> Outcome<(String, ColumnId)> {
        let named = &mut self.binding_of(table).named;
        if !named.iter().any(|known| known == name) {
            named.push(name.into());
        }
        Ok((name.into(), self.field_column(table, name)?))
    }

    fn field_column(&mut self, table: usize, name: &str) -> Outcome<ColumnId> {
        let TableUse { source, declared, .. } = &self.tables[table];
        let (field, ty) =
            match declared.as_ref().map(|declared| declared.iter().find(|column| column.name == name)) {
                None => (name.into(), Type::Any),
                Some(Some(column)) => (column.field(), column.ty),
                Some(None) => {
                    let message = format!("the table {:?} no longer has the column {name:?}", source.name());
                    return invalid(message, Span::empty());
                }
            };
        Ok(self.scan_column(table, name, ScanColumn::Field(field), ty))
    }

    fn scan_column(&mut self, table: usize, name: &str, column: ScanColumn, ty: Type) -> ColumnId {
        let TableUse { source, prefix, columns, .. } = &mut self.tables[table];
        columns.iter().find(|(_, known)| *known == column).map(|&(id, _)| id).unwrap_or_else(|| {
            let id = match &column {
                ScanColumn::Field(field) => {
                    self.columns.add_field(format!("{prefix}{name}"), ty, source, field)
                }
                _ => self.columns.add(format!("{prefix}{name}"), ty),
            };
            columns.push((id, column));
            id
        })
    }

    /// How rows spell the members that `path` reaches inside `parent`, if that holds a field of JSON.
    pub(super) fn members(&mut self, parent: ColumnId, path: &[Ident]) -> Outcome<Option<Vec<String>>> {
        let Some((source, parent_name)) = self.columns.field(parent) else { return Ok(None) };
        let is_json = matches!(self.columns.typed(parent).ty, Type::Any | Type::Json);
        if !is_json || parent_name.contains('.') || path.iter().any(|part| part.value.contains('.')) {
            return Ok(None);
        }
        let (source, parent_name) = (source.clone(), parent_name.to_owned());
        spelled_members(&parent_name, path, &mut RowsOf { binder: self, source }).map(Some)
    }

    /// What `members` reach inside a table's column, as a field of its own, which scans and indexes can read directly.
    pub(super) fn nested_column(&mut self, parent: ColumnId, members: &[String]) -> Option<ColumnId> {
        let table = self.tables.iter().position(|table| table.columns.iter().any(|&(id, _)| id == parent))?;
        let field = format!("{}.{}", self.columns.field(parent)?.1, members.join("."));
        Some(self.scan_column(table, &field, ScanColumn::Field(field.clone()), Type::Any))
    }

    /// See [`Source::kinds`]. What it finds becomes a part of the binding.
    pub(super) fn kinds_in(&mut self, source: &Source, field: &str, wanted: Kinds) -> Outcome<Kinds> {
        let known =
            self.unit.binding.entry(source.name().into()).or_default().kinds.entry(field.into()).or_default();
        if !self.unit.is_bound && !known.intersects(wanted) {
            *known = *known | source.kinds(field, wanted)?;
        }
        Ok(*known)
    }
}

struct RowsOf<'b, 'a> {
    binder: &'b mut Binder<'a>,
    source: Source,
}

impl NestedFields for RowsOf<'_, '_> {
    type Error = Failure;

    fn has_value(&mut self, field: &str) -> Outcome<bool> {
        Ok(self.binder.kinds_in(&self.source, field, Kinds::ALL)? != Kinds::NONE)
    }

    fn member_names(&mut self, field: &str, _: &Ident) -> Outcome<Vec<String>> {
        let unit = &self.binder.unit;
        if !unit.is_bound {
            return Ok(self.source.member_names(field)?);
        }
        // A view knows only the spellings that it found when it was made.
        let known = unit.binding.get(self.source.name()).into_iter().flat_map(|table| table.kinds.keys());
        let names = known.filter_map(|path| path.strip_prefix(field)?.strip_prefix('.')?.split('.').next());
        Ok(BTreeSet::from_iter(names).into_iter().map(String::from).collect())
    }
}
