//! What the rows say about one field, and about the comparison that names it.

use std::mem::discriminant;

use keyfold_wire::Value;

use super::names::{self, Likeness};
use super::syntax::ONE_AT_A_TIME;
use crate::fields::raw_field;
use crate::{Comparison, FilterError, Op, Raw, field};

/// So many rows that fit clear a plain word of being a field's name.
const ROWS_FOR_A_WORD: usize = 8;
/// What may stand between the values of a list, or between a value and more SQL.
const SEPARATORS: [&str; 7] = [" or ", " and ", ",", "|", ";", " limit ", " order by "];
const WILDCARDS: [char; 2] = ['%', '*'];
/// A date and a time, to the second.
const TIMESTAMP_LEN: usize = 19;
/// So many characters of a value are quoted in a message.
const QUOTED_CHARS: usize = 40;

pub(super) struct Subject<'a> {
    pub(super) name: &'a str,
    /// `None` for a field of a group.
    comparison: Option<&'a Comparison>,
    pub(super) has_field: bool,
    nearest: Option<(Likeness, String)>,
    /// How many rows hold a value that can be compared with the operand, and the first that cannot.
    fitting: usize,
    misfit: Option<Value<'static>>,
    /// The operand, while it is unquoted text that no row has shown to be real.
    word: Option<Word<'a>>,
}

struct Word<'a> {
    text: &'a str,
    /// What else it looks like.
    guise: Option<Guise<'a>>,
    /// A row holds a value that the guise would find.
    is_borne_out: bool,
    is_field: bool,
}

enum Guise<'a> {
    /// `NULL`, `None` or `True`, and what JSON calls it.
    Keyword(&'static str),
    /// A separator and the values around it.
    List(&'static str, Vec<&'a str>),
    /// The text between wildcards.
    Pattern(&'a str),
}

impl<'a> Subject<'a> {
    pub(super) fn new(name: &'a str, comparison: Option<&'a Comparison>) -> Self {
        let word = comparison.and_then(Comparison::bare_text).map(|text| {
            let guise = Guise::of(text);
            Word { text, is_borne_out: matches!(guise, Some(Guise::Keyword(_))), guise, is_field: false }
        });
        let is_unchecked = comparison.is_some_and(Comparison::has_unchecked_field);
        let fitting = usize::from(is_unchecked || comparison.is_none_or(suits_any_type));
        Self { name, comparison, has_field: is_unchecked, nearest: None, fitting, misfit: None, word }
    }

    pub(super) fn see(&mut self, row: &[u8]) {
        let raw = raw_field(row, self.name);
        self.has_field |= raw.is_some();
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

    /// Whether more rows would teach nothing.
    pub(super) fn is_cleared(&self) -> bool {
        let is_plain = |word: &Word<'_>| word.guise.is_none() && !word.is_field;
        self.has_field
            && self.fitting > 0
            && self.word.as_ref().is_none_or(|word| is_plain(word) && self.fitting >= ROWS_FOR_A_WORD)
    }

    /// Whether the rows so far point to a mistake.
    pub(super) fn is_suspect(&self) -> bool {
        (!self.has_field && self.nearest.is_some())
            || (self.fitting == 0 && self.misfit.is_some())
            || self.word.as_ref().is_some_and(|word| word.is_field || word.is_borne_out)
    }

    pub(super) fn mistake(&self) -> Option<FilterError> {
        let unknown = self.unknown_name();
        let Some(comparison) = self.comparison else { return unknown.map(FilterError::UnknownField) };
        let misfit = self.misfit.as_ref().filter(|_| self.fitting == 0);
        let misread = self.word.as_ref().and_then(|word| word.misreading(misfit));
        let is_of_field = unknown.is_some() || misfit.is_some();
        let cause = unknown.or(misread).or_else(|| Some(describe_misfit(comparison, misfit?)))?;
        Some(comparison.doubtful(cause, is_of_field))
    }

    fn unknown_name(&self) -> Option<String> {
        let advice = match &self.nearest {
            _ if self.has_field => return None,
            Some((Likeness::Expression, real)) => {
                format!("nothing is computed, so name a field alone, such as {real:?}")
            }
            Some((Likeness::WholeRow, _)) => {
                "a row's key and its whole value are not fields, and have filters of their own".to_owned()
            }
            Some((_, real)) => format!("the nearest is {real:?}"),
            None => return None,
        };
        Some(format!("no row has the field {:?}; {advice}", self.name))
    }
}

impl Word<'_> {
    /// Looks at a row whose field holds the text `found`.
    fn is_cleared_by(&mut self, row: &[u8], found: Option<&str>) -> bool {
        self.is_field = self.is_field || !field(row, self.text).is_null();
        let Some(found) = found else { return false };
        // A field that holds such signs itself is prose, in which they mean nothing.
        found == self.text
            || match &self.guise {
                None => false,
                Some(Guise::Keyword(json)) => {
                    *json != "null" && matches!(&*found.to_lowercase(), "true" | "false")
                }
                Some(Guise::List(separator, parts)) => {
                    self.is_borne_out |= parts.contains(&found);
                    found.to_ascii_lowercase().contains(separator)
                }
                Some(Guise::Pattern(stem)) => {
                    self.is_borne_out |= found.contains(stem);
                    found.contains(WILDCARDS)
                }
            }
    }

    fn misreading(&self, misfit: Option<&Value<'_>>) -> Option<String> {
        let text = self.text;
        if self.is_field {
            return Some(format!(
                "{text:?} is a field, but a comparison has a field on the left and a plain value on the right"
            ));
        }
        Some(match self.guise.as_ref().filter(|_| self.is_borne_out)? {
            Guise::Keyword("true" | "false") if !matches!(misfit, None | Some(Value::Bool(_))) => {
                return None;
            }
            Guise::Keyword(json) => format!("no row holds the text {text:?}, and JSON's word is {json}"),
            Guise::List(..) => format!("this is more than one value: {ONE_AT_A_TIME}"),
            Guise::Pattern(_) => {
                "there are no wildcards, but a filter can ask for text that a row contains".to_owned()
            }
        })
    }
}

impl<'a> Guise<'a> {
    fn of(text: &'a str) -> Option<Self> {
        let lower = text.to_ascii_lowercase();
        let keyword = ["null", "true", "false"].into_iter().find(|&word| word == lower);
        if let Some(json) = keyword.or((text == "None").then_some("null")) {
            return Some(Self::Keyword(json));
        }
        if let Some(separator) = SEPARATORS.into_iter().find(|separator| lower.contains(separator)) {
            let mut start = 0;
            let parts = lower.split(separator).map(|part| {
                let own = &text[start..start + part.len()];
                start += part.len() + separator.len();
                own.trim_matches([' ', '(', ')', '[', ']', '{', '}', '|', '\'', '"'])
            });
            return Some(Self::List(separator, parts.filter(|part| !part.is_empty()).collect()));
        }
        let stem = text.trim_matches(WILDCARDS);
        (stem.len() < text.len()).then_some(Self::Pattern(stem))
    }
}

/// Null can be looked for in any field, and so can quoted text, unless it is a number or the like in quotes.
fn suits_any_type(comparison: &Comparison) -> bool {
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
fn fits(comparison: &Comparison, found: &Value<'_>) -> bool {
    let is_equality = comparison.op().is_equality();
    match (found, comparison.value(), comparison.bare_text()) {
        (Value::Text(found), _, Some(text)) if is_date(found) => {
            shape(found).zip(shape(text)).all(|(left, right)| left == right)
                && (!is_equality || shape(found).count() == shape(text).count())
        }
        (Value::Text(_), Value::Number(_), _) => is_equality,
        (found, value, _) => discriminant(found) == discriminant(value),
    }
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

fn describe_misfit(comparison: &Comparison, found: &Value<'_>) -> String {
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
