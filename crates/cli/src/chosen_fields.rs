//! `--fields`, which chooses what `scan` and `watch` print of each row.

use keyfold::rows::{Fields, Lints, UncheckedFields, list};
use keyfold::table::{Pair, RowSource};
use keyfold::wire::write_json_string;
use keyfold::{Filter, Rows, Scan, Table};

use crate::absent_fields::declared_fields;

#[derive(clap::Args)]
pub(crate) struct FieldsArgs {
    /// Print only these fields of each row; a.b reaches into an object
    #[arg(long, value_name = "F,F")]
    fields: Vec<String>,
}

impl FieldsArgs {
    /// `None` if whole rows are wanted.
    pub(crate) fn parse(&self) -> anyhow::Result<Option<ChosenFields>> {
        let (mut names, mut unchecked) = (Vec::new(), UncheckedFields::default());
        for written in self.fields.iter().flat_map(|list| list::items(list)) {
            let name = unchecked.unquote(written).map_err(anyhow::Error::msg)?;
            anyhow::ensure!(written.trim() != "*", "--fields takes names: leave it out to print all fields");
            anyhow::ensure!(!names.contains(&name), "--fields names {name:?} twice");
            names.push(name);
        }
        anyhow::ensure!(names.is_empty() == self.fields.is_empty(), "--fields names no field");
        Ok((!names.is_empty()).then(|| ChosenFields { fields: Fields::new(names), unchecked }))
    }
}

#[derive(Clone)]
pub(crate) struct ChosenFields {
    fields: Fields,
    unchecked: UncheckedFields,
}

impl ChosenFields {
    pub(crate) fn names(&self) -> &[String] {
        self.fields.names()
    }

    /// Those that were written without quotes.
    pub(crate) fn checked(&self) -> impl Iterator<Item = &str> {
        self.unchecked.others(self.names().iter().map(String::as_str))
    }

    /// Refuses a name that `table` shows to be a mistake.
    pub(crate) fn check(&self, table: &Table) -> anyhow::Result<()> {
        let all = Filter::all();
        let mut lints = Lints::new(&all, self.checked())?;
        lints.declare(&declared_fields(table))?;
        for limit in [Some(1), Some(Lints::SAMPLE_ROWS), None] {
            if limit.is_none() {
                lints.end_sample();
            }
            if lints.wants_rows() {
                let mut rows = table.scan(Scan { limit, ..Scan::all() })?;
                while lints.wants_rows()
                    && let Some((_, row)) = rows.next_row()?
                {
                    lints.see(row);
                }
            }
        }
        Ok(lints.finish()?)
    }

    /// Makes in `out` an object of the chosen fields of `row`. One that it lacks is null.
    pub(crate) fn of<'a>(&self, row: &[u8], out: &'a mut Vec<u8>) -> &'a [u8] {
        let mut found = vec![None; self.names().len()];
        self.fields.extract_raw(row, &mut found);
        out.clear();
        for (name, raw) in self.names().iter().zip(found) {
            out.push(if out.is_empty() { b'{' } else { b',' });
            write_json_string(out, name.as_bytes());
            out.push(b':');
            match raw.unwrap_or_default() {
                // A row may span lines, which a line of output must not.
                nested if matches!(nested.as_bytes(), [b'{' | b'[', ..]) => nested.value().write_json(out),
                other => out.extend_from_slice(other.as_bytes()),
            }
        }
        out.push(b'}');
        out
    }

    /// The same for each of `rows`.
    pub(crate) fn of_each(&self, rows: Rows) -> Rows {
        Rows::new(Narrowed { rows, chosen: self.clone(), value: Vec::new() })
    }
}

struct Narrowed {
    rows: Rows,
    chosen: ChosenFields,
    value: Vec<u8>,
}

impl RowSource for Narrowed {
    fn next_row(&mut self) -> keyfold::Result<Option<Pair<'_>>> {
        Ok(self.rows.next_row()?.map(|(key, row)| (key, self.chosen.of(row, &mut self.value))))
    }
}
