//! Refuses filters and field names that are valid, but would not mean what their writer meant.

mod names;
mod notes;
mod subject;
pub(crate) mod syntax;
mod unchecked;
mod word;

use self::names::Paths;
pub use self::notes::FieldNotes;
use self::subject::Subject;
pub use self::unchecked::UncheckedFields;
use crate::{DeclaredFields, Filter, FilterError};

/// Checks a filter, and the fields of a group, an order or an index, against the rows that they are about to be run on.
///
/// It finds a field that no row has and that is like one that some row has; a value of a type that its field
/// never has; and unquoted text that no row holds and that reads as code, a field, a keyword, a list or a pattern.
/// A field that is like no other is no mistake, unless the rows' fields are [declared](Self::declare).
///
/// Show it a sample and then every row, each for as long as it [`wants_rows`](Self::wants_rows). The sample
/// can only clear a filter, and its first row usually does.
///
/// ```
/// use keyfold_rows::{Filter, Lints};
///
/// let filter = Filter::all().field("Origin = JFK")?;
/// let mut lints = Lints::new(&filter, [])?;
/// lints.see(br#"{"origin":"JFK"}"#);
/// lints.end_sample();
/// assert!(lints.wants_rows());
/// assert!(lints.finish().unwrap_err().to_string().contains(r#"the nearest is "origin""#));
/// # Ok::<(), keyfold_rows::FilterError>(())
/// ```
#[derive(Debug)]
pub struct Lints<'a> {
    /// Those that have not been cleared.
    subjects: Vec<Subject<'a>>,
    paths: Paths,
    has_sample_ended: bool,
}

impl<'a> Lints<'a> {
    /// So many rows make a sample, if the query reads at least as many itself.
    pub const SAMPLE_ROWS: u64 = word::SAMPLE_ROWS as u64;

    /// Fails at once if a comparison that was decoded would not have parsed.
    pub fn new(filter: &'a Filter, fields: impl IntoIterator<Item = &'a str>) -> Result<Self, FilterError> {
        let tests = filter.comparisons();
        tests.iter().try_for_each(|test| test.check_syntax())?;
        let compared = tests.into_iter().map(|test| Subject::new(test.field(), Some(test)));
        let mut subjects: Vec<_> =
            compared.chain(fields.into_iter().map(|name| Subject::new(name, None))).collect();
        subjects.retain(|subject| !subject.is_cleared());
        Ok(Self { subjects, paths: Paths::default(), has_sample_ended: false })
    }

    /// Refuses a field that `declared` rules out, and takes each that it has for real, whatever the rows hold.
    pub fn declare(&mut self, declared: &DeclaredFields) -> Result<(), FilterError> {
        self.subjects.iter_mut().try_for_each(|subject| subject.declare(declared))?;
        // Binding checks what a cast is compared with.
        self.subjects.retain(|subject| !subject.is_cleared() && declared.cast(subject.name).is_none());
        Ok(())
    }

    /// Looks for each field under the name that `spell` gives it.
    pub fn respell(&mut self, spell: impl Fn(&'a str) -> &'a str) {
        self.subjects.iter_mut().for_each(|subject| subject.name = spell(subject.name));
    }

    /// Whether another row could change the verdict.
    pub fn wants_rows(&self) -> bool {
        !self.subjects.is_empty()
    }

    /// Looks at one more row.
    pub fn see(&mut self, row: &[u8]) {
        self.subjects.iter_mut().for_each(|subject| subject.see(row));
        if self.has_sample_ended {
            self.subjects.retain(Subject::is_suspect);
            return;
        }
        self.subjects.retain(|subject| !subject.is_cleared());
        if self.subjects.iter().any(|subject| !subject.has_field) {
            let names = self.paths.add(row);
            let unknown = self.subjects.iter_mut().filter(|subject| !subject.has_field);
            unknown.for_each(|subject| subject.see_names(&names));
        }
    }

    /// Clears all that the rows so far give no reason to doubt.
    pub fn end_sample(&mut self) {
        self.has_sample_ended = true;
        self.subjects.retain(Subject::is_suspect);
    }

    /// Ends the search before the last row. That clears all but what hardly any row could, such as `'JFK'`.
    pub fn cut_short(&mut self) {
        self.subjects.retain(Subject::is_blatant);
    }

    /// The first mistake that no row has cleared.
    pub fn finish(self) -> Result<(), FilterError> {
        self.subjects.iter().find_map(Subject::mistake).map_or(Ok(()), Err)
    }
}
