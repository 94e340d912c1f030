//! Fits records to a declared table, which gives their types, their defaults and their key.

use std::io::Write;
use std::time::SystemTime;

use keyfold_formats::{DataFile, Format, Record, listed, quoted};
use keyfold_message::{Setting, message};
use keyfold_rows::members;
use keyfold_table::{ErrorKind, Result};
use keyfold_wire::write_json_string;

use super::ImportOptions;
use super::error::invalid;
use crate::schema::{Now, generated_key_prefix};
use crate::{Column, ColumnDefault, Schema, Table};

/// Makes the rows of one import. Each pass over a file gives the same ones.
#[derive(Clone)]
pub(crate) struct RowMaker {
    schema: Schema,
    format: Option<Format>,
    /// The time that defaults take.
    pub(super) now: SystemTime,
    /// What starts each key, if keys are generated.
    key_prefix: Option<String>,
    /// The column in which a CSV export has the keys, if they are taken from that and it is not declared.
    key_column: Option<String>,
    key: Vec<u8>,
    row: Vec<u8>,
}

impl RowMaker {
    /// `None` if the table's columns are not declared.
    pub(super) fn of(table: &Table, options: &ImportOptions) -> Result<Option<Self>> {
        let schema = match table.definition() {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            definition => definition?.schema,
        };
        let ImportOptions { key, read, .. } = options;
        schema.map(|schema| Self::new(table.name(), schema, key, Setting::ImportKey, read.format)).transpose()
    }

    /// One for the table `name`. `key` is what `setting` holds, and must not contradict a primary key.
    pub(crate) fn new(
        name: &str,
        schema: Schema,
        key: &[String],
        setting: Setting,
        format: Option<Format>,
    ) -> Result<Self> {
        let primary_key = Vec::from_iter(schema.key());
        let asked = key.iter().map(|column| column.to_lowercase());
        if !key.is_empty() && !primary_key.is_empty() && !asked.eq(schema.key().map(str::to_lowercase)) {
            let message =
                message!("the primary key of {name:?} is ", listed(&primary_key), ": leave out ", setting);
            return Err(invalid(message));
        }
        let now = SystemTime::now();
        let key_prefix = (key.is_empty() && primary_key.is_empty())
            .then(|| generated_key_prefix(now, keyfold_log::random_id() as u32));
        let is_exported_key = |name: &String| {
            name.trim_start_matches('_') == "key"
                && schema.columns().iter().all(|column| column.name != *name)
        };
        let key_column = key.first().filter(|name| key.len() == 1 && is_exported_key(name)).cloned();
        Ok(Self { schema, format, now, key_prefix, key_column, key: Vec::new(), row: Vec::new() })
    }

    /// Whether a record gets another key each time that it is imported.
    pub(crate) fn generates_keys(&self) -> bool {
        self.key_prefix.is_some() && self.format != Some(Format::Rows)
    }

    /// Whether a record may give another row each time that it is imported.
    pub(super) fn fills_in_the_time(&self) -> bool {
        self.format != Some(Format::Rows)
            && self.schema.columns().iter().any(|column| column.default == Some(ColumnDefault::Now))
    }

    pub(super) fn column_names(&self) -> Vec<String> {
        self.schema.columns().iter().map(|column| column.name.clone()).collect()
    }

    /// Has `file` spell its columns as they are declared, and read numbers in just those that are declared so.
    pub(super) fn prepare(&mut self, file: &mut DataFile) {
        file.spell_like(&self.column_names());
        for Column { name, kind, .. } in self.schema.columns() {
            if kind.is_number() { file.read_as_numbers(name) } else { file.read_as_text(name) }
        }
        self.key_column.iter().for_each(|name| file.read_as_text(name));
        self.format = Some(file.format());
    }

    /// The row for `record`, or why there is none.
    pub(crate) fn make<'a>(&'a mut self, record: Record<'a>) -> Result<Record<'a>, String> {
        if self.format == Some(Format::Rows) {
            return self
                .schema
                .check(record.key, record.value)
                .map(|()| record)
                .map_err(|cause| cause.to_string());
        }
        let made = self.write_row(record.value, None);
        let Self { key, row, .. } = self;
        if key.is_empty() {
            key.extend_from_slice(record.key);
        }
        match made {
            Err(cause) if key.is_empty() => return Err(format!("the record does not fit: {cause}")),
            Err(cause) => return Err(format!("the row {} does not fit: {cause}", quoted(key))),
            Ok(_) => {}
        }
        if let Some(prefix) = &self.key_prefix {
            write!(key, "{prefix}{:012x}", record.offset).expect("memory takes any write");
        }
        Ok(Record { key, value: row, ..record })
    }

    /// The value for `record` in place of the row `stored`, which keeps the times that `default now()` gave it.
    pub(super) fn make_over(&mut self, record: &[u8], stored: Option<&[u8]>) -> Result<&[u8], String> {
        self.write_row(record, stored).map(|_| &self.row[..])
    }

    fn write_row(&mut self, record: &[u8], stored: Option<&[u8]>) -> Result<bool, String> {
        self.key.clear();
        self.row.clear();
        let is_csv = matches!(self.format, Some(Format::Csv | Format::Tsv));
        let rest = self.key_column.as_deref().filter(|_| is_csv).map(|name| without_field(record, name));
        self.schema.write_row(
            rest.as_deref().unwrap_or(record),
            is_csv,
            Now { time: self.now, stored },
            &mut self.key,
            &mut self.row,
        )
    }
}

fn without_field(record: &[u8], name: &str) -> Vec<u8> {
    let mut rest = vec![b'{'];
    for (field, value) in members(record).into_iter().flatten().filter(|(field, _)| field != name) {
        rest.extend((rest.len() > 1).then_some(b','));
        write_json_string(&mut rest, field.as_bytes());
        rest.push(b':');
        rest.extend_from_slice(value.as_bytes());
    }
    rest.push(b'}');
    rest
}
