//! What the rows say about a value that is unquoted text.

use std::collections::HashSet;
use std::hash::BuildHasher;

use keyfold_wire::Value;

use super::syntax::{self, Code, ONE_AT_A_TIME};
use crate::fields::raw_field;
use crate::{FieldTest, Op, Raw};

/// What may stand between the values of a list, or between a value and more SQL.
const SEPARATORS: [&str; 7] = [" or ", " and ", ",", "|", ";", " limit ", " order by "];
const WILDCARDS: [char; 2] = ['%', '*'];
/// So many rows make a sample, and so many of a field's values are remembered.
pub(super) const SAMPLE_ROWS: usize = 1000;

#[derive(Debug)]
pub(super) struct Word<'a> {
    text: &'a str,
    op: Op,
    /// What else it looks like.
    guise: Option<Guise<'a>>,
    /// The guise needs no support, or a row holds what it would find.
    is_borne_out: bool,
    /// A row has a field of this name.
    is_field: bool,
    overlap: Overlap,
}

#[derive(Debug)]
enum Guise<'a> {
    Code(Code<'a>),
    /// `NULL`, `None` or `True`, and what JSON calls it.
    Keyword(&'static str),
    /// A separator and the values around it.
    List(&'static str, Vec<&'a str>),
    /// The text between wildcards.
    Pattern(&'a str),
}

/// Whether two fields have held the same text, as `city` and `ship_city` do, and `status` and `error` do not.
#[derive(Debug, Default)]
struct Overlap {
    /// Hashes of each field's first values.
    values: [HashSet<u64>; 2],
    is_found: bool,
}

impl<'a> Word<'a> {
    /// `None` if the value can be nothing but itself.
    pub(super) fn of(comparison: FieldTest<'a>) -> Option<Self> {
        let (text, op) = (comparison.bare_text()?, comparison.op());
        let guise = Guise::of(op, text);
        if guise.is_none() && text.starts_with(|first: char| first.is_ascii_digit()) {
            return None;
        }
        let is_borne_out =
            matches!(guise, Some(Guise::Keyword(_) | Guise::Code(Code { operands: None, .. })));
        Some(Self { text, op, guise, is_borne_out, is_field: false, overlap: Overlap::default() })
    }

    /// Looks at a row whose field holds the text `found`.
    pub(super) fn is_cleared_by(&mut self, row: &[u8], found: Option<&str>) -> bool {
        if !self.reads_as_field() {
            let namesake = raw_field(row, self.text).map(Raw::value);
            self.is_field |= namesake.is_some();
            self.overlap.see([found, namesake.as_ref().and_then(Value::as_str)]);
        }
        if let Some(Guise::Code(Code { operands: Some(names), .. })) = &self.guise {
            self.is_borne_out = self.is_borne_out || names.iter().any(|name| raw_field(row, name).is_some());
        }
        let Some(found) = found else { return false };
        // A field that holds such signs itself is prose, in which they mean nothing.
        found == self.text
            || match &self.guise {
                None | Some(Guise::Code(_)) => false,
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

    /// A value that is merely absent today may well share its name with a field, so `=` and `!=` need more.
    fn reads_as_field(&self) -> bool {
        self.is_field && (!self.op.is_equality() || self.overlap.is_found)
    }

    pub(super) fn is_suspect(&self) -> bool {
        self.is_borne_out || self.reads_as_field()
    }

    /// Whether hardly any row could clear it.
    pub(super) fn is_blatant(&self) -> bool {
        matches!(self.guise, Some(Guise::Code(Code { operands: None, .. })))
            || (self.is_field && !self.op.is_equality())
    }

    /// `misfit` is what the field holds, if it never holds text.
    pub(super) fn misreading(&self, field: &str, misfit: Option<&Value<'_>>) -> Option<String> {
        let text = self.text;
        if self.reads_as_field() || (self.is_field && misfit.is_some()) {
            return Some(format!(
                "{text:?} is a field, but a comparison has a field on the left and a plain value on the right; \
                 as a condition in SQL, write ({field} {} {text})",
                self.op.symbol()
            ));
        }
        Some(match self.guise.as_ref()? {
            Guise::Code(code) if self.is_borne_out || misfit.is_some() => code.advice.clone(),
            Guise::Code(_) => return None,
            _ if !self.is_borne_out => return None,
            Guise::Keyword("true" | "false") if !matches!(misfit, None | Some(Value::Bool(_))) => {
                return None;
            }
            Guise::Keyword(json) => format!("no row holds the text {text:?}, and JSON's word is {json}"),
            Guise::List(..) => format!("this is more than one value: {ONE_AT_A_TIME}"),
            Guise::Pattern(_) => "a comparison has no wildcards, but a condition in SQL has LIKE".to_owned(),
        })
    }
}

impl<'a> Guise<'a> {
    fn of(op: Op, text: &'a str) -> Option<Self> {
        if let Some(code) = syntax::code(op, text) {
            return Some(Self::Code(code));
        }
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

impl Overlap {
    fn see(&mut self, texts: [Option<&str>; 2]) {
        for (side, text) in texts.into_iter().enumerate() {
            let Some(text) = text.filter(|text| !text.is_empty()) else { continue };
            let hash = self.values[0].hasher().hash_one(text);
            self.is_found |= self.values[1 - side].contains(&hash);
            if self.values[side].len() < SAMPLE_ROWS {
                self.values[side].insert(hash);
            }
        }
    }
}
