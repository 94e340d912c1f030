//! Lists of names with commas between them, such as `origin,"a,b":desc`.

use crate::Raw;

/// Splits at the commas that are not inside a quoted name.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    let (mut is_at_name, mut is_quoted, mut is_escaped) = (true, false, false);
    let is_separator = move |character: char| {
        if is_quoted {
            is_quoted = is_escaped || character != '"';
            is_escaped = !is_escaped && character == '\\';
            return false;
        }
        is_quoted = is_at_name && character == '"';
        is_at_name = matches!(character, ',' | ':') || (is_at_name && character.is_whitespace());
        character == ','
    };
    list.split(is_separator).map(str::trim).filter(|item| !item.is_empty())
}

/// The name inside the quotes, if it has any. The error says what is wrong with them.
pub fn unquote(name: &str) -> Result<Option<String>, String> {
    if !name.starts_with('"') {
        return Ok(None);
    }
    let text = Raw::parse(name.as_bytes()).and_then(|raw| raw.value().as_str().map(String::from));
    text.map(Some).ok_or_else(|| format!("the quotes in {name} do not make one JSON string"))
}

/// The name in `NAME`, `NAME:asc` or `NAME:desc`, and whether the highest comes first.
pub fn order_term(term: &str) -> (&str, bool) {
    match term.rsplit_once(':') {
        Some((name, word)) if word.eq_ignore_ascii_case("desc") => (name, true),
        Some((name, word)) if word.eq_ignore_ascii_case("asc") => (name, false),
        _ => (term, false),
    }
}
