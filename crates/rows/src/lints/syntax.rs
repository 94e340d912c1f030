//! Unquoted text that is plainly SQL or code, whatever the rows hold.

use crate::Op;

const OPERATORS: [char; 3] = ['=', '<', '>'];
const QUOTE_PAIRS: [(char, char); 5] = [('\'', '\''), ('`', '`'), ('“', '”'), ('‘', '’'), ('«', '»')];
const CLOCKS: [&str; 7] =
    ["now", "today", "yesterday", "tomorrow", "current_date", "current_time", "current_timestamp"];

pub(super) const ONE_AT_A_TIME: &str =
    "give each comparison on its own, and all must hold; for \"or\", run one query for each";

/// What to do instead, if `text` after `op` is not one plain value.
pub(crate) fn in_value(op: Op, text: &str) -> Option<String> {
    let lower = text.to_lowercase();
    let first_word = lower.split(|character: char| !is_word(character)).next().unwrap_or_default();
    let is_call = text.starts_with(|first: char| first.is_ascii_alphabetic())
        && lower[first_word.len()..].starts_with('(');
    Some(if has_second_test(op, &lower) {
        format!("this is more than one comparison: {ONE_AT_A_TIME}")
    } else if let Some(inner) = in_other_quotes(text) {
        format!("text goes in straight double quotes or in none, as in \"{inner}\"")
    } else if text.starts_with(['"', '“', '”', '„']) || text.starts_with("\\\"") {
        "the quotes do not make one JSON string".to_owned()
    } else if is_call || is_typed_literal(text) || (!op.is_equality() && CLOCKS.contains(&first_word)) {
        "nothing is computed in a filter: write the value itself, such as 2024-05-01T12:00:00Z".to_owned()
    } else if matches!(&*lower, "not null" | "is null" | "is not null") {
        "null is found by = null, and all else by != null".to_owned()
    } else if text.is_empty() && !op.is_equality() {
        "the value is missing".to_owned()
    } else {
        return None;
    })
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
        ". For a list, run one query for each value"
    } else if has("like") || has("ilike") {
        ". There are no patterns, but a filter can ask for a key's prefix or for text that a row contains"
    } else {
        ""
    }
}

pub(super) fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Only what comes before the first operator counts, so `cn=a,dc=b` and `/find?a=1&b=2` are text.
fn has_second_test(op: Op, lower: &str) -> bool {
    let words: Vec<_> = lower.split_whitespace().collect();
    let joiner = words.iter().skip(1).position(|word| matches!(*word, "and" | "or" | "&&" | "||"));
    let after_joiner = joiner.map(|before| words[before + 2..].join(" ") + " ");
    let has_test = |rest: String| rest.contains(OPERATORS) || rest.contains(" between ") || is_test(&rest);
    let before_operator = lower.split_once(OPERATORS).map(|(head, _)| head.trim_end_matches(['!', ' ']));
    after_joiner.is_some_and(has_test)
        || before_operator.is_some_and(|head| {
            !head.is_empty() && (!op.is_equality() || head.contains([' ', '\t', '\n', ',', ';', '&', '|']))
        })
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
