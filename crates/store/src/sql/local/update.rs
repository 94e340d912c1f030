//! UPDATE and DELETE. Each is a query for the keys of its rows, and for an UPDATE their new values.

use std::collections::BTreeMap;

use bytes::Bytes;
use keyfold_formats::quoted;
use keyfold_rows::sql::ast::{
    Assignment, AssignmentTarget, Expr, Ident, Query, SelectItem, TableWithJoins, With,
};
use keyfold_rows::sql::place_of;
use keyfold_rows::{Type, Value};
use keyfold_sql::Relation;
use keyfold_table::{Error, ErrorKind, Result};

use super::assign::{Given, assign_default};
use super::changes::Changes;
use super::lineage::Surroundings;
use super::literals::{Literals, expect_for_slot};
use super::pinned::PinnedTable;
use super::relations::Relations;
use super::run::Run;
use super::syntax::{self, column_name, is_default};
use super::target::{Slot, each_row, misfit, slots, with_fields};

/// The rows that a statement changes.
#[derive(Clone)]
pub(super) struct Selection {
    pub(super) with: Option<With>,
    /// What the statement calls its table.
    pub(super) alias: Ident,
    /// The tables of FROM or USING.
    pub(super) others: Vec<TableWithJoins>,
    pub(super) condition: Option<Expr>,
    /// Whether they are a few that are looked up. Sampling the table for a plan would then cost far more than they do.
    pub(super) is_by_key: bool,
}

impl Selection {
    /// The query for each row's key and `values`.
    pub(super) fn query(
        &self,
        relations: &mut Relations<'_>,
        table: &PinnedTable,
        values: &[Assigned],
    ) -> Query {
        let mut relation = table.relation(relations.run.store);
        if let (Relation::Table { source, .. }, true) = (&mut relation, self.is_by_key) {
            *source = source.clone().assuming_statistics();
        }
        // A WITH query may have the table's own name.
        let name = relations.add(&format!("{} (target)", table.name), relation);
        let from = [syntax::aliased(name, &self.alias)].into_iter().chain(self.others.iter().cloned());
        let values = values.iter().filter_map(|assigned| assigned.value.clone());
        let items = [syntax::key_of(&self.alias)].into_iter().chain(values).map(SelectItem::UnnamedExpr);
        syntax::select(&self.with, items.collect(), from.collect(), self.condition.clone())
    }
}

/// One column of a SET.
pub(super) struct Assigned {
    pub(super) column: Ident,
    /// `None` for DEFAULT.
    pub(super) value: Option<Expr>,
}

pub(super) fn parse_assignments(run: &Run<'_>, assignments: Vec<Assignment>) -> Result<Vec<Assigned>> {
    let mut all = Vec::new();
    for Assignment { target, value } in assignments {
        run.check_per_row(&value, "SET")?;
        let (columns, values) = match (target, value) {
            (AssignmentTarget::ColumnName(column), value) => (vec![column], vec![value]),
            (AssignmentTarget::Tuple(columns), Expr::Tuple(values)) if columns.len() == values.len() => {
                (columns, values)
            }
            (_, value) => {
                return Err(
                    run.unsupported("SET (…) to anything but a list of as many values", place_of(&value))
                );
            }
        };
        for (column, value) in columns.iter().zip(values) {
            all.push(Assigned {
                column: column_name(run, column)?,
                value: Some(value).filter(|it| !is_default(it)),
            });
        }
    }
    Ok(all)
}

fn key_in(cells: &mut dyn Iterator<Item = Given<'_>>) -> Result<Bytes> {
    match cells.next() {
        Some((Value::Text(key), _)) => Ok(key.into_owned().into()),
        _ => Err(Error::new(ErrorKind::Unsupported, "SQL cannot change a row whose key is not UTF-8")),
    }
}

pub(super) fn delete(
    relations: &mut Relations<'_>,
    selection: &Selection,
    changes: &mut Changes,
) -> Result<()> {
    let query = selection.query(relations, &changes.table, &[]);
    let planned = relations.plan(&query)?;
    each_row(&relations.run, planned, |cells| changes.delete(key_in(cells)?))
}

/// Keys are checked once all rows have moved, so `SET id = id + 1` succeeds in whatever order they come.
pub(super) fn update(
    relations: &mut Relations<'_>,
    selection: &Selection,
    assigned: &[Assigned],
    changes: &mut Changes,
) -> Result<()> {
    let (run, table) = (relations.run, changes.table.clone());
    let slots = slots(&run, &table, assigned.iter().map(|it| &it.column), &mut changes.notes)?;
    let mut values = vec![Vec::new(); slots.len()];
    for ((slot, _), value) in
        slots.iter().zip(assigned).zip(&mut values).filter(|((_, it), _)| it.value.is_none())
    {
        match slot {
            // The row leaves it out, as after an INSERT. Once all rows do, the column can be dropped.
            Slot::Column(_, column) if column.default.is_none() && column.is_nullable => {}
            Slot::Column(_, column) => assign_default(column, run.now, value)?,
            _ => slot.write((Value::Null, Type::Any), value)?,
        }
    }
    let mut literals = Literals::new(run.parameters, &table);
    let around = Surroundings::new(selection.with.as_ref(), &selection.others);
    for (slot, Assigned { value, .. }) in slots.iter().zip(assigned) {
        let Some(value) = value else { continue };
        expect_for_slot(relations, &table, value, slot)?;
        literals.fit_value(value, &around, slot)?;
    }
    let query = selection.query(relations, &table, assigned);
    let query = literals.replaced(&query);
    let mut moved = BTreeMap::new();
    each_row(&run, relations.plan(&query)?, |cells| {
        let key = key_in(cells)?;
        let computed = slots.iter().zip(assigned).zip(&mut values).filter(|((_, it), _)| it.value.is_some());
        for (((slot, _), value), given) in computed.zip(cells) {
            value.clear();
            slot.write(given, value)?;
        }
        let (new_key, row) = changed_row(&table, &key, &slots, &values)?;
        // A join may give a row more than once. PostgreSQL would take any of its values.
        let kept = changes.writes.get(&key).and_then(|row| Some((&key, row.as_ref()?)));
        match moved.get(&key).map(|(key, row)| (key, row)).or(kept) {
            Some(earlier) if earlier == (&new_key, &row) => Ok(()),
            Some(_) => Err(Error::invalid(format!(
                "the row {} of {:?} would be given two different values, since it matches several rows of FROM",
                quoted(&key),
                table.name
            ))),
            None if new_key == key => changes.put(key, row),
            None => {
                changes.keep(new_key.len() + row.len())?;
                moved.insert(key.clone(), (new_key, row));
                changes.write(key, None)
            }
        }
    })?;
    moved.into_values().try_for_each(|(key, row)| match changes.has(&key)? {
        true => Err(changes.duplicate(&key)),
        false => changes.put(key, row),
    })
}

/// The key and value that the row `key` has once `slots` have been given `values`.
fn changed_row(
    table: &PinnedTable,
    key: &Bytes,
    slots: &[Slot],
    values: &[Vec<u8>],
) -> Result<(Bytes, Bytes)> {
    let given = |wanted| slots.iter().position(|slot| *slot == wanted).map(|place| values[place].clone());
    let fields = Vec::from_iter(
        slots.iter().zip(values).filter_map(|(slot, value)| Some((slot.field()?, &value[..]))),
    );
    let row = match given(Slot::Value) {
        Some(row) => row,
        None => match table.get(key)?.unwrap_or_default() {
            old if fields.is_empty() => old.into_owned(),
            old => with_fields(&old, &fields).ok_or_else(|| {
                misfit(table, key, "its value is not a JSON object, so it has no fields to set")
            })?,
        },
    };
    let primary = table.schema.as_ref().map_or(Ok(None), |schema| schema.key_of(&row));
    let new_key = primary.map_err(|cause| misfit(table, key, &cause))?.or_else(|| given(Slot::Key));
    Ok((new_key.map_or_else(|| key.clone(), Bytes::from), row.into()))
}
