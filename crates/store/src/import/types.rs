//! Keeps an import from changing a field's type unasked.

use std::collections::BTreeSet;

use keyfold_formats::{DataFile, FieldType, FieldTypes, Format, quoted};
use keyfold_message::{Setting, message};
use keyfold_rows::{Comparison, Filter, Number, Op, Value, members};
use keyfold_table::{Error, ErrorKind, Result, Scan};

use super::error::invalid;
use crate::Table;

const SAMPLE_ROWS: u64 = 200;
/// A number below any that a field is likely to hold, so that `field >= LOWEST` finds numbers.
const LOWEST: &str = "-1e999999999999999999";

/// What is known of a table's fields. Its first rows usually settle all; the rest are searched on demand.
pub(super) struct TableTypes<'a> {
    table: &'a Table,
    names: Vec<String>,
    /// Types that the table has.
    known: FieldTypes,
    /// Fields that it did not have before this import.
    new_fields: BTreeSet<String>,
    was_empty: bool,
}

impl<'a> TableTypes<'a> {
    pub(super) fn sample(table: &'a Table) -> Result<Self> {
        let (mut names, mut known, mut was_empty) = (BTreeSet::new(), FieldTypes::new(), true);
        let read = table.scan(Scan::all().at_most(SAMPLE_ROWS)).and_then(|mut rows| {
            while let Some((_, row)) = rows.next_row()? {
                was_empty = false;
                for (name, raw) in members(row).unwrap_or_default() {
                    known.extend(FieldType::of(raw).map(|kind| (name.to_string(), kind)));
                    names.insert(name.into_owned());
                }
            }
            Ok(())
        });
        match read {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(Self {
                table,
                names: names.into_iter().collect(),
                known,
                new_fields: BTreeSet::new(),
                was_empty,
            }),
        }
    }

    /// The fields of the table's first rows.
    pub(super) fn names(&self) -> &[String] {
        &self.names
    }

    /// Fails if the table holds one of these fields with the other type only.
    pub(super) fn refuse_changes(&mut self, types: &FieldTypes, file: Option<&DataFile>) -> Result<()> {
        for typed @ (name, kind) in types {
            if self.was_empty || self.known.contains(typed) || self.new_fields.contains(name) {
                continue;
            }
            if !self.has(name, Op::Ne, Value::Null)? {
                self.new_fields.insert(name.clone());
                continue;
            }
            let other = if *kind == FieldType::Text { FieldType::Number } else { FieldType::Text };
            if !self.has_type(name, *kind)? && self.has_type(name, other)? {
                return Err(self.refusal(name, *kind, file));
            }
            self.known.insert(typed.clone());
        }
        Ok(())
    }

    fn has_type(&self, name: &str, kind: FieldType) -> Result<bool> {
        let lowest = match kind {
            FieldType::Number => Number::parse(LOWEST).map_or(Value::Null, Value::Number),
            FieldType::Text => Value::from(""),
        };
        self.has(name, Op::Ge, lowest)
    }

    fn has(&self, name: &str, op: Op, value: Value<'_>) -> Result<bool> {
        let filter = Filter::from(Comparison::new(name, op, value).map_err(Error::invalid)?.unchecked());
        Ok(self.table.count(Scan::from(filter).at_most(1))? > 0)
    }

    fn refusal(&self, name: &str, in_file: FieldType, file: Option<&DataFile>) -> Error {
        let (table, field) = (self.table.name(), quoted(name));
        let csv = file.filter(|file| matches!(file.format(), Format::Csv | Format::Tsv));
        let (change, way_out) = match (in_file, csv) {
            (FieldType::Number, Some(_)) => {
                ("text to numbers", message!("Use ", Setting::Text(field.clone()), " to keep it text, or "))
            }
            (FieldType::Number, None) => ("text to numbers", "Use ".into()),
            (FieldType::Text, Some(file)) => {
                let cause = file.why_text(name).unwrap_or_else(|| "the column has no number".into());
                (
                    "numbers to text",
                    message!(
                        "In the file, ",
                        cause,
                        ". Mend that, name such cells with ",
                        Setting::Nulls,
                        ", or use "
                    ),
                )
            }
            (FieldType::Text, None) => ("numbers to text", "Use ".into()),
        };
        invalid(message!(
            "this would change the field {field} of table {table:?} from {change}. ",
            way_out,
            Setting::Retype,
            " to allow the change"
        ))
    }
}
