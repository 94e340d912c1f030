//! Random tables, each with the writes that made it.

use std::collections::BTreeMap;

use super::choices::Choices;
use super::decimal::Decimal;
use super::value::{Row, Type, Value};

/// With its padding, a table of this many rows is stored by column, in several blocks.
pub(super) const LARGE: usize = 3000;

/// Some tables, and how a store should hold them.
#[derive(Clone, Debug)]
pub struct Database {
    /// Its tables.
    pub tables: Vec<Table>,
    /// The store's budget in bytes, if it is to be small.
    pub budget: Option<usize>,
}

/// One table.
#[derive(Clone, Debug)]
pub struct Table {
    /// Its name.
    pub name: String,
    /// Each column's name and type.
    pub columns: Vec<(String, Type)>,
    /// Whether keyfold is told the columns.
    pub is_declared: bool,
    /// The columns of its primary key, if it has one.
    pub key: Vec<usize>,
    /// The columns of each index, for a store that has indexes.
    pub indexes: Vec<Vec<usize>>,
    /// The writes before it is compacted. With none, it is not compacted.
    pub compacted: Vec<Write>,
    /// The writes after those.
    pub recent: Vec<Write>,
    /// In one row in so many, a column is null.
    null_odds: Vec<usize>,
    /// Whether some numbers need all of 64 bits.
    has_extremes: bool,
    ids: usize,
}

/// A put or a delete.
#[derive(Clone, Debug)]
pub struct Write {
    /// The row's key in keyfold.
    pub key: String,
    /// Its cells, or none to delete it.
    pub row: Option<Row>,
}

impl Database {
    /// The database of `seed`. One in eight has large tables, and half of those have a small budget.
    pub fn new(seed: u64) -> Self {
        let choices = &mut Choices::new(seed);
        let is_large = seed.is_multiple_of(8);
        let table = |index: usize| {
            let rows = match index {
                0 | 1 if is_large => LARGE,
                // The first is never empty, so that a plain choice of table gives rows.
                0 => 4 + choices.below(8),
                _ => choices.pick(&[6, 0, 1, 3, 5, 8, 8, 10, 12, 12, 25]),
            };
            Table::new(choices, format!("r{index}"), rows)
        };
        Self { tables: (0..5).map(table).collect(), budget: seed.is_multiple_of(16).then_some(1 << 20) }
    }
}

impl Table {
    fn new(choices: &mut Choices, name: String, ids: usize) -> Self {
        let is_declared = !choices.chance(30);
        let mut types = vec![Type::Integer, Type::Integer, Type::Text];
        let others = [Type::Integer, Type::Numeric, Type::Text, Type::Boolean, Type::Json];
        types.extend(others.into_iter().filter(|_| choices.chance(55)));
        if is_declared {
            types.extend(
                [Type::Date, Type::Timestamp, Type::TimestampTz].into_iter().filter(|_| choices.chance(45)),
            );
        }
        if ids == LARGE {
            types.push(Type::Text);
        }
        let key = if is_declared { choices.pick(&[&[][..], &[0], &[0], &[1, 0], &[2]]) } else { &[] };
        let indexable = Vec::from_iter((0..types.len()).filter(|&column| types[column] != Type::Json));
        let mut indexes = Vec::from_iter((0..4).map(|_| {
            let mut columns = Vec::from_iter((0..choices.pick(&[1, 1, 2])).map(|_| choices.pick(&indexable)));
            columns.dedup();
            columns
        }));
        indexes.sort();
        indexes.dedup();
        let mut table = Self {
            name,
            is_declared,
            key: key.into(),
            indexes,
            null_odds: types.iter().map(|_| choices.pick(&[usize::MAX, 8, 8, 5, 5, 2])).collect(),
            columns: Type::column_names(&types).into_iter().zip(types).collect(),
            compacted: Vec::new(),
            recent: Vec::new(),
            has_extremes: choices.chance(10),
            ids,
        };
        table.fill(choices);
        table
    }

    fn fill(&mut self, choices: &mut Choices) {
        let mut writes: Vec<Write> = Vec::new();
        for id in 0..self.ids {
            let mut write = self.put(choices, id);
            if self.key.is_empty() && id > 0 && choices.chance(15) {
                write.row.clone_from(&writes[choices.below(id)].row);
            }
            writes.push(write);
        }
        *(if self.ids == LARGE || choices.chance(20) { &mut self.compacted } else { &mut self.recent }) =
            writes;
        if self.ids > 3 && choices.chance(60) {
            let changes = Vec::from_iter((0..2 + self.ids / 30).map(|_| self.change(choices)));
            self.recent.extend(changes);
        }
    }

    /// A random insert, update or delete.
    pub fn change(&self, choices: &mut Choices) -> Write {
        let id = choices.below(self.ids + 2);
        let write = self.put(choices, id);
        if choices.chance(35) { Write { row: None, ..write } } else { write }
    }

    fn put(&self, choices: &mut Choices, id: usize) -> Write {
        let row = Row::from_iter((0..self.columns.len()).map(|column| self.cell(choices, id, column)));
        let parts = Vec::from_iter(self.key.iter().map(|&column| row[column].to_string()));
        Write { key: if parts.is_empty() { format!("k{id}") } else { parts.join("/") }, row: Some(row) }
    }

    fn cell(&self, choices: &mut Choices, id: usize, column: usize) -> Value {
        let (kind, is_large) = (self.columns[column].1, self.ids == LARGE);
        match (self.key.contains(&column), column) {
            (true, 0) => return Value::integer(id as i64 - 1),
            (true, 1) => return Value::integer(id as i64 % 3),
            (true, _) => return Value::Text(format!("{}{}", ["a", "b", "é"][id % 3], id / 3)),
            _ => {}
        }
        match kind {
            Type::Text if is_large && column + 1 == self.columns.len() => {
                Value::Text(format!("{:-<80}", choices.below(2 * LARGE)))
            }
            _ if choices.below(self.null_odds[column]) == 1 => Value::Null,
            Type::Integer if is_large && column == 0 => Value::integer(choices.below(LARGE) as i64),
            Type::Numeric if is_large && choices.chance(50) => {
                Value::Number(Decimal::new(choices.below(10_000) as i64, 2))
            }
            Type::Integer | Type::Numeric if self.has_extremes && choices.chance(15) => {
                let units = choices.pick(&[i64::MAX, i64::MIN, (1 << 53) + 1, 3_000_000_000]);
                Value::Number(Decimal::new(
                    units,
                    if kind == Type::Numeric { choices.pick(&[0, 12]) } else { 0 },
                ))
            }
            _ => choices.value(kind),
        }
    }

    /// Its rows after all the writes, by their keys.
    pub fn rows(&self) -> BTreeMap<&str, &Row> {
        let mut rows = BTreeMap::new();
        for Write { key, row } in self.compacted.iter().chain(&self.recent) {
            match row {
                Some(row) => rows.insert(key.as_str(), row),
                None => rows.remove(key.as_str()),
            };
        }
        rows
    }

    /// It has no more rows than this, whatever changes are made.
    pub(super) fn most_rows(&self) -> usize {
        self.ids + 2
    }

    /// A row as keyfold stores it. A null is either written or left out.
    pub fn json(&self, row: &Row, writes_nulls: bool) -> String {
        let cells = self.columns.iter().zip(row).filter(|(_, value)| writes_nulls || !value.is_null());
        let fields = cells.map(|((name, kind), value)| match (value, kind) {
            (Value::Null, _) => format!(r#""{name}":null"#),
            (Value::Boolean(_) | Value::Number(_), _) | (_, Type::Json) => format!(r#""{name}":{value}"#),
            // One instant has several spellings.
            (Value::Time(time), Type::TimestampTz) if writes_nulls => {
                format!(r#""{name}":"{}+02:00""#, *time + jiff::SignedDuration::from_hours(2))
            }
            _ => format!(r#""{name}":{}"#, serde_json::Value::from(value.spelled(*kind))),
        });
        format!("{{{}}}", Vec::from_iter(fields).join(","))
    }
}
