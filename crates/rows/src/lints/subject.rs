//! What the rows say about one field, and about the comparison that names it.

use std::mem::discriminant;

use keyfold_wire::Value;

use super::names::{self, Likeness};
use super::word::Word;
use crate::fields::raw_field;
use crate::{DeclaredFields, FieldTest, FilterError, Op, Raw};

const DATE_LEN: usize = 10;
/// A date and a time, to the second.
const TIMESTAMP_LEN: usize = 19;
/// So many characters of a value are quoted in a message.
const QUOTED_CHARS: usize = 40;

#[derive(Debug)]
pub(super) struct Subject<'a> {
    pub(super) name: &'a str,
    /// `None` for a field of a group, an order or an index.
    comparison: Option<FieldTest<'a>>,
    pub(super) has_field: bool,
    /// A row has the `ship` of `ship.city`, which is thus no table's name.
    has_parent: bool,
    nearest: Option<(Likeness, String)>,
    /// How many rows hold a value that can be compared with the operand, and the first that cannot.
    fitting: usize,
    misfit: Option<Value<'static>>,
    /// The operand, while it is unquoted text that no row has shown to be real.
    word: Option<Word<'a>>,
}

impl<'a> Subject<'a> {
    pub(super) fn new(name: &'a str, comparison: Option<FieldTest<'a>>) -> Self {
        let word = comparison.and_then(Word::of);
        let is_unchecked = comparison.is_some_and(FieldTest::has_unchecked_field);
        let fitting = usize::from(is_unchecked || comparison.is_none_or(suits_any_type));
        Self {
            name,
            comparison,
            has_field: is_unchecked,
            has_parent: false,
            nearest: None,
            fitting,
            misfit: None,
            word,
        }
    }

    pub(super) fn declare(&mut self, declared: &DeclaredFields) -> Result<(), FilterError> {
        self.has_field |= declared.has(self.name);
        if self.has_field || declared.allows(self.name) {
            return Ok(());
        }
        let (name, columns) = (self.name, declared.names());
        let nearest =
            names::nearest(name, columns).or_else(|| names::nearest(name.split_once('.')?.0, columns));
        let advice = nearest.map_or_else(|| format!("the columns are: {}", names::listed(columns)), advice);
        let cause = format!("no column {name:?} is declared; {advice}");
        Err(match self.comparison {
            Some(comparison) => comparison.doubtful(cause, true),
            None => FilterError::UnknownField(cause),
        })
    }

    pub(super) fn see(&mut self, row: &[u8]) {
        let raw = raw_field(row, self.name);
        self.has_field |= raw.is_some();
        if !self.has_field
            && let Some((parent, _)) = self.name.split_once('.')
        {
            self.has_parent |= raw_field(row, parent).is_some();
        }
        let Some(comparison) = self.comparison else { return };
        let found = raw.map_or(Value::Null, Raw::value);
        if let Some(word) = &mut self.word
            && word.is_cleared_by(row, found.as_str())
        {
            self.word = None;
        }
        if fits(comparison, &found) {
            self.fitting += 1;
        } else if self.misfit.is_none() && !found.is_null() {
            self.misfit = Some(found.into_owned());
        }
    }

    pub(super) fn see_names(&mut self, known: &[String]) {
        let nearest = names::nearest(self.name, known).map(|(likeness, real)| (likeness, real.to_owned()));
        self.nearest = self.nearest.take().into_iter().chain(nearest).min();
    }

    /// The real field that it stands for, if no row has it.
    fn intended(&self) -> Option<(Likeness, &str)> {
        let (likeness, real) = self.nearest.as_ref().filter(|_| !self.has_field)?;
        let is_likely = match likeness {
            Likeness::Case => true,
            Likeness::Expression if self.name.contains('(') => true,
            // A test for null expects rows that lack the field, and on some days all do.
            _ if self.comparison.is_some_and(|test| test.value().is_null()) => false,
            Likeness::Qualifier => !self.has_parent,
            _ => true,
        };
        is_likely.then_some((*likeness, real))
    }

    /// Whether more rows would teach nothing.
    pub(super) fn is_cleared(&self) -> bool {
        self.has_field && self.fitting > 0 && self.word.is_none()
    }

    /// Whether the rows so far point to a mistake.
    pub(super) fn is_suspect(&self) -> bool {
        self.intended().is_some()
            || (self.fitting == 0 && self.misfit.is_some())
            || self.word.as_ref().is_some_and(Word::is_suspect)
    }

    /// Whether they point to one that hardly any row could clear.
    pub(super) fn is_blatant(&self) -> bool {
        matches!(self.intended(), Some((Likeness::Case, _)))
            || self.word.as_ref().is_some_and(Word::is_blatant)
    }

    pub(super) fn mistake(&self) -> Option<FilterError> {
        let unknown = self.unknown_name();
        let Some(comparison) = self.comparison else { return unknown.map(FilterError::UnknownField) };
        let misfit = self.misfit.as_ref().filter(|_| self.fitting == 0);
        let misread = self.word.as_ref().and_then(|word| word.misreading(self.name, misfit));
        let is_of_field = unknown.is_some() || misfit.is_some();
        let cause = unknown.or(misread).or_else(|| Some(describe_misfit(comparison, misfit?)))?;
        Some(comparison.doubtful(cause, is_of_field))
    }

    fn unknown_name(&self) -> Option<String> {
        Some(format!("no row has the field {:?}; {}", self.name, advice(self.intended()?)))
    }
}

/// What to write in place of a name that is like `real`.
fn advice((likeness, real): (Likeness, &str)) -> String {
    match likeness {
        Likeness::Expression => format!("nothing is computed, so name a field alone, such as {real:?}"),
        Likeness::WholeRow => {
            "a row's key and its whole value are not fields, and have filters of their own".to_owned()
        }
        _ => format!("the nearest is {real:?}"),
    }
}

/// Null can be looked for in any field, and so can quoted text, unless it is a number or the like in quotes.
fn suits_any_type(comparison: FieldTest<'_>) -> bool {
    match comparison.value() {
        Value::Null => true,
        Value::Text(text) => {
            comparison.op() == Op::Eq
                && comparison.bare_text().is_none()
                && Raw::parse(text.as_bytes()).is_none()
        }
        _ => false,
    }
}

/// Whether `found` is of a type that the comparison can match. To unquoted text, a date is a type of its own.
fn fits(comparison: FieldTest<'_>, found: &Value<'_>) -> bool {
    let is_equality = comparison.op().is_equality();
    match (found, comparison.value(), comparison.bare_text()) {
        (Value::Text(found), _, Some(text)) if is_date(found) => {
            shape(found).zip(shape(text)).all(|(left, right)| left == right)
                && !has_arithmetic(text)
                && (!is_equality || shape(found).count() == shape(text).count())
        }
        (Value::Text(_), Value::Number(_), _) => is_equality,
        (found, value, _) => discriminant(found) == discriminant(value),
    }
}

/// Whether a sign follows the date, other than that of a time zone.
fn has_arithmetic(date: &str) -> bool {
    let tail = date.get(DATE_LEN..).unwrap_or_default();
    tail.split_once(['+', '-']).is_some_and(|(time, rest)| {
        let is_zone = ["00", "0000", "00:00"].iter().any(|zone| shape(rest).eq(zone.bytes()));
        !is_zone || !time.contains(':')
    })
}

/// The start of `text`, with a zero for each digit.
fn shape(text: &str) -> impl Iterator<Item = u8> {
    text.bytes().take(TIMESTAMP_LEN).map(|byte| if byte.is_ascii_digit() { b'0' } else { byte })
}

fn is_date(text: &str) -> bool {
    ["0000-00-00", "0000-00-00T00:00:00", "0000-00-00 00:00:00"]
        .iter()
        .any(|date| shape(text).eq(date.bytes()))
}

fn describe_misfit(comparison: FieldTest<'_>, found: &Value<'_>) -> String {
    let held = match found {
        Value::Text(text) if is_date(text) => "dates written as text",
        Value::Text(_) => "text",
        Value::Number(_) => "numbers",
        Value::Bool(_) => "booleans",
        _ => "arrays or objects",
    };
    let wanted = match comparison.value() {
        Value::Text(_) if found.as_str().is_some() => "written otherwise",
        Value::Text(_) => "text",
        Value::Number(_) => "a number",
        Value::Bool(_) => "a boolean",
        _ => "an array or object",
    };
    let (name, example) = (comparison.field(), found.to_string());
    let advice = if found.as_str().is_some() && comparison.value().as_str().is_none() {
        "; a value in double quotes compares as text, in which \"10\" is less than \"9\""
    } else {
        ""
    };
    format!(
        "the field {name:?} holds {held}, such as {example:.QUOTED_CHARS$}, and the value is {wanted}{advice}"
    )
}
