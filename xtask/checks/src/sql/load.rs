//! Puts a database into keyfold, and runs queries there.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use keyfold::{Batch, Budget, CancelToken, Error, OpenOptions, Result, Store};
use serde_json::value::RawValue;

use super::database::{Database, Table, Write};
use super::print::{Dialect, list};
use super::value::{Row, Type, Value};

/// Long enough that only a hang or a very bad plan reaches it.
const PATIENCE: Duration = Duration::from_secs(120);

/// One step of loading a table. It prints as the command that does the same.
pub(super) enum Step<'a> {
    Sql(String),
    Create(&'a str),
    /// Each key with its value, or with none to delete it.
    Write(&'a str, Vec<(&'a str, Option<String>)>),
    Compact(&'a str),
}

pub(super) fn steps<'a>(table: &'a Table, with_indexes: bool) -> Vec<Step<'a>> {
    let name = table.name.as_str();
    // Some row must have every field, or else an undeclared table would not know their names.
    let first_key = table.rows().into_keys().next();
    let writes = |writes: &'a [Write]| {
        let pairs = writes.iter().enumerate().map(|(index, Write { key, row })| {
            let writes_nulls = index % 2 == 0 || Some(key.as_str()) == first_key;
            (key.as_str(), row.as_ref().map(|row| table.json(row, writes_nulls)))
        });
        Step::Write(name, pairs.collect())
    };
    let mut steps = vec![if table.is_declared {
        Step::Sql(Dialect::Keyfold.create_table(table))
    } else {
        Step::Create(name)
    }];
    for (number, columns) in table.indexes.iter().enumerate().filter(|_| with_indexes) {
        let columns = list(columns, |&column| table.columns[column].0.clone());
        steps.push(Step::Sql(format!("CREATE INDEX {name}_{number} ON {name} ({columns})")));
    }
    if !table.compacted.is_empty() {
        steps.extend([writes(&table.compacted), Step::Compact(name)]);
    }
    steps.push(writes(&table.recent));
    steps
}

impl Step<'_> {
    fn apply(&self, store: &Store) -> Result<()> {
        match self {
            Self::Sql(text) => store.execute(text, ()).map(drop),
            Self::Create(name) => store.open_or_create(name).map(drop),
            Self::Write(_, writes) if writes.is_empty() => Ok(()),
            Self::Write(name, writes) => {
                let mut batch = Batch::new();
                for (key, value) in writes {
                    match value {
                        Some(value) => batch.put(key, value),
                        None => batch.delete(key),
                    };
                }
                store.table(name)?.write(&batch).map(drop)
            }
            Self::Compact(name) => store.table(name)?.compact(),
        }
    }
}

impl fmt::Display for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
        match self {
            Self::Sql(text) => {
                writeln!(f, "keyfold sql \"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
            }
            Self::Create(name) => writeln!(f, "keyfold create {name}"),
            Self::Write(name, writes) if writes.len() > 50 => {
                writeln!(f, "# {} writes to {name}", writes.len())
            }
            Self::Write(name, writes) => writes.iter().try_for_each(|(key, value)| match value {
                Some(value) => writeln!(f, "keyfold put {name} -- {key} {}", quoted(value)),
                None => writeln!(f, "keyfold delete {name} -- {key}"),
            }),
            Self::Compact(name) => writeln!(f, "keyfold compact {name}"),
        }
    }
}

/// The store in `folder`, with the budget of `database`.
pub(super) fn open(database: &Database, folder: &Path) -> Result<Store> {
    let mut options = OpenOptions::default();
    if let Some(bytes) = database.budget {
        options.tables.budget = Budget::new(bytes);
    }
    options.open(folder)
}

/// A new store in `folder` that holds `database`.
pub fn load(database: &Database, folder: &Path, with_indexes: bool) -> Result<Store> {
    let store = open(database, folder)?;
    database
        .tables
        .iter()
        .flat_map(|table| steps(table, with_indexes))
        .try_for_each(|step| step.apply(&store))?;
    Ok(store)
}

/// The rows of `select`, whose columns must have these types.
pub fn run(store: &Store, select: &str, types: &[Type]) -> Result<Vec<Row>> {
    CancelToken::new().timeout(PATIENCE).run(|| {
        let mut result = store.query(select, ())?;
        let names = Vec::from_iter(result.columns().iter().map(|column| column.name.to_string()));
        let mut rows = Vec::new();
        while let Some(json) = result.next_row()? {
            let wrong =
                || Error::invalid(format!("wrong types: {} is not {types:?}", String::from_utf8_lossy(json)));
            rows.push(parse_row(json, &names, types).ok_or_else(wrong)?);
        }
        Ok(rows)
    })
}

fn parse_row(json: &[u8], names: &[String], types: &[Type]) -> Option<Row> {
    let cells: HashMap<&str, &RawValue> = serde_json::from_slice(json).ok()?;
    let cell = |(name, &kind): (&String, &Type)| match (cells.get(name.as_str())?.get(), kind) {
        ("null", _) => Some(Value::Null),
        (text @ ("true" | "false"), Type::Boolean) | (text, Type::Integer | Type::Numeric | Type::Float) => {
            Value::parse(text, kind)
        }
        (_, Type::Boolean) => None,
        (text, _) => Value::parse(&serde_json::from_str::<String>(text).ok()?, kind),
    };
    (cells.len() == types.len()).then(|| names.iter().zip(types).map(cell).collect())?
}
