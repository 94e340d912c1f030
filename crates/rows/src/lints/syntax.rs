//! Unquoted text that reads as SQL or code.

use crate::{Op, Raw, Value};

const OPERATORS: [char; 3] = ['=', '<', '>'];
const QUOTE_PAIRS: [(char, char); 5] = [('\'', '\''), ('`', '`'), ('“', '”'), ('‘', '’'), ('«', '»')];
const CLOCKS: [&str; 7] =
    ["now", "today", "yesterday", "tomorrow", "current_date", "current_time", "current_timestamp"];

pub(super) const ONE_AT_A_TIME: &str =
    "give each comparison on its own, and all must hold; for \"or\", write a condition in SQL";

/// Text that does not read as one plain value.
#[derive(Debug)]
pub(super) struct Code<'a> {
    /// What to do instead.
    pub(super) advice: String,
    /// If ordinary text is written so too, as `rgb(0,0,0)` is: the words that would be fields if it were code.
    pub(super) operands: Option<Vec<&'a str>>,
}

/// What to do instead, if `text` after `op` is a mistake whatever the rows hold. Other code is left to the rows
/// after `=` and `!=`, since one may hold that very text.
pub(crate) fn refusal(op: Op, text: &str) -> Option<String> {
    let code = code(op, text)?;
    (!op.is_equality() || has_joined_test(&text.to_lowercase())).then_some(code.advice)
}

pub(super) fn code(op: Op, text: &str) -> Option<Code<'_>> {
    let lower = text.to_lowercase();
    let first_word = lower.split(|character: char| !is_word(character)).next().unwrap_or_default();
    let is_call = text.starts_with(|first: char| first.is_ascii_alphabetic())
        && lower[first_word.len()..].starts_with('(');
    let is_clock = CLOCKS.contains(&first_word);
    let several = || format!("this is more than one comparison: {ONE_AT_A_TIME}");
    let computed =
        || "nothing is computed in a comparison: write the value itself, such as 2024-05-01T12:00:00Z".into();
    let (advice, operands) = if has_joined_test(&lower) {
        (several(), None)
    } else if let Some(inner) = in_other_quotes(text) {
        let advice = match Raw::parse(inner.as_bytes()).map(Raw::value) {
            Some(Value::Number(_)) => {
                format!("a number goes in no quotes, as in {inner}, and text in double ones")
            }
            _ => format!("text goes in straight double quotes or in none, as in \"{inner}\""),
        };
        (advice, None)
    } else if text.starts_with(['"', '“', '”', '„']) || text.starts_with("\\\"") {
        ("the quotes do not make one JSON string".into(), None)
    } else if let Some(head) = before_second_operator(op, text) {
        (several(), Some(words(head).last().into_iter().collect()))
    } else if is_call && !is_clock && !text.contains("('") {
        (computed(), Some(words(text).skip(1).collect()))
    } else if is_call || is_typed_literal(text) || (is_clock && !op.is_equality()) {
        (computed(), None)
    } else if matches!(&*lower, "not null" | "is null" | "is not null") {
        ("null is found by = null, and all else by != null".into(), None)
    } else if text.is_empty() && !op.is_equality() {
        ("the value is missing".into(), None)
    } else {
        return None;
    };
    Some(Code { advice, operands })
}

/// Whether an unquoted name holds a test of its own, as in `a is null and b = 1`.
pub(crate) fn is_test(name: &str) -> bool {
    let lower = name.to_lowercase();
    [" is null ", " is not null ", " in (", " like '", " like \""].iter().any(|test| lower.contains(test))
}

/// How to write the SQL test in `text`, which has no operator.
pub(crate) fn hint(text: &str) -> &'static str {
    let lower = text.to_lowercase();
    let has =
        |word: &str| lower.split(|character: char| !is_word(character)).skip(1).any(|found| found == word);
    if has("null") {
        ". Null is found by = null, and all else by != null"
    } else if has("between") {
        ". For a range, give one comparison with >= and one with <="
    } else if has("in") {
        ". For a list, write a condition in SQL"
    } else if has("like") || has("ilike") {
        ". A comparison has no patterns, but a condition in SQL has LIKE"
    } else {
        ""
    }
}

pub(crate) fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character| !is_word(character) && character != '.').filter(|word| !word.is_empty())
}

/// Whether a test follows an `and` or an `or`.
fn has_joined_test(lower: &str) -> bool {
    let words: Vec<_> = lower.split_whitespace().collect();
    let joiner = words.iter().skip(1).position(|word| matches!(*word, "and" | "or" | "&&" | "||"));
    let after_joiner = joiner.map(|before| words[before + 2..].join(" ") + " ");
    after_joiner.is_some_and(|rest| rest.contains(OPERATORS) || rest.contains(" between ") || is_test(&rest))
}

/// The `1,b` of `a=1,b=2`. Only the first operator counts, so `cn=a,dc=b` and `/find?a=1&b=2` are text.
fn before_second_operator(op: Op, text: &str) -> Option<&str> {
    let head = text.split_once(OPERATORS)?.0.trim_end_matches(['!', ' ']);
    let is_separated = head.contains([' ', '\t', '\n', ',', ';', '&', '|']);
    (!head.is_empty() && (is_separated || !op.is_equality())).then_some(head)
}

/// The first quoted part, if `text` starts with quotes that JSON does not have. `'s-Hertogenbosch` does not.
fn in_other_quotes(text: &str) -> Option<&str> {
    QUOTE_PAIRS
        .iter()
        .find_map(|&(opening, closing)| Some(text.strip_prefix(opening)?.split_once(closing)?.0))
}

/// Such as `date '2024-05-01'`.
fn is_typed_literal(text: &str) -> bool {
    let kind = text.split_once(" '").map(|(kind, _)| kind.to_lowercase());
    matches!(kind.as_deref(), Some("date" | "time" | "timestamp" | "timestamptz" | "interval"))
}
