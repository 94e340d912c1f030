//! Remarks on a query that is run all the same.

use super::names::{Paths, listed};
use crate::DeclaredFields;
use crate::fields::raw_field;
use crate::filter::{FieldTest, Filter};

/// Points out what [`Lints`](crate::Lints) lets pass: a field that the rows do not have, which may yet be written
/// and is null until then, and unquoted text that is also a field's name.
///
/// ```
/// use keyfold_rows::{FieldNotes, Filter};
///
/// let filter = Filter::all().field("error = disk")?;
/// let mut notes = FieldNotes::new(&filter, []);
/// notes.see(br#"{"qty":9}"#);
/// assert_eq!(notes.finish(), [r#"no row has a field "error", so it counts as null; the fields are: qty"#]);
/// # Ok::<(), keyfold_rows::FilterError>(())
/// ```
#[derive(Debug)]
pub struct FieldNotes<'a> {
    /// The fields that no row has had so far.
    unseen: Vec<&'a str>,
    bare_texts: Vec<&'a str>,
    paths: Paths,
    rows: u64,
}

impl<'a> FieldNotes<'a> {
    const SAMPLE_ROWS: u64 = 2000;

    /// Notes on the fields of `filter`, and on `others`.
    pub fn new(filter: &'a Filter, others: impl IntoIterator<Item = &'a str>) -> Self {
        // SQL refuses a name that no row has, and so needs no note.
        let mut own = Vec::from_iter(filter.comparisons().into_iter().map(FieldTest::field));
        own.dedup();
        let others = Vec::from_iter(others.into_iter().filter(|other| !own.contains(other)));
        Self {
            unseen: [own, others].concat(),
            bare_texts: filter.comparisons().into_iter().filter_map(FieldTest::bare_text).collect(),
            paths: Paths::default(),
            rows: 0,
        }
    }

    /// Takes the fields of `declared` for real, whether or not a row has them.
    pub fn declare(&mut self, declared: &DeclaredFields) {
        self.unseen.retain(|name| !declared.has(name));
        self.paths.extend(declared.names());
    }

    /// Whether the rows so far lack one of its fields.
    pub fn lacks_fields(&self) -> bool {
        !self.unseen.is_empty()
    }

    /// How many more rows it wants at most. The first row usually leaves it wanting none.
    pub fn rows_wanted(&self) -> u64 {
        if self.unseen.is_empty() { 0 } else { Self::SAMPLE_ROWS.saturating_sub(self.rows) }
    }

    /// Looks at one more row.
    pub fn see(&mut self, row: &[u8]) {
        self.rows += 1;
        self.paths.add(row);
        self.unseen.retain(|name| raw_field(row, name).is_none());
    }

    /// The notes, if it was shown the first rows of a table.
    pub fn finish(self) -> Vec<String> {
        match self.rows {
            0 => Vec::new(),
            1..Self::SAMPLE_ROWS => self.finish_for("no row"),
            rows => self.finish_for(&format!("none of the first {rows} rows")),
        }
    }

    /// The notes, for a caller that knows more of which `rows` lack the fields, such as "no matching row".
    pub fn finish_for(self, rows: &str) -> Vec<String> {
        let known = self.paths.into_sorted();
        let namesakes = self.bare_texts.iter().filter(|text| known.iter().any(|name| name == *text));
        let on_text = |text| {
            format!("{text} is compared as text, and not as the field of that name; write {text:?} to say so")
        };
        namesakes
            .map(on_text)
            .chain(self.unseen.iter().map(|name| Self::absent(rows, name, &known)))
            .collect()
    }

    /// The note that `rows` lack the field `name`, for a caller that has the `known` fields without a sample.
    pub fn absent(rows: &str, name: &str, known: &[impl AsRef<str>]) -> String {
        let mut note = format!("{rows} has a field {name:?}, so it counts as null; ");
        note += if known.is_empty() { "the values are not JSON objects" } else { "the fields are: " };
        note + &listed(known)
    }
}
