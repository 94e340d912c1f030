//! How a name that is written is matched to those that there are.

use sqlparser::ast::Ident;

use super::error::{SqlError, nearest};

/// Whether `name` stands for `candidate`. Without quotes it does so in any letter case.
pub fn is_named(name: &Ident, candidate: &str) -> bool {
    fn folded(text: &str) -> impl Iterator<Item = char> {
        text.chars().flat_map(char::to_lowercase)
    }
    name.value == candidate || name.quote_style.is_none() && folded(&name.value).eq(folded(candidate))
}

/// The `candidates` that are spelled just as `name` is, or else those that it names in another letter case.
pub fn best_matches<'a, T>(
    name: &Ident,
    candidates: impl IntoIterator<Item = (&'a str, T)>,
) -> Vec<(&'a str, T)> {
    let mut found = Vec::from_iter(candidates.into_iter().filter(|(candidate, _)| is_named(name, candidate)));
    if found.iter().any(|(candidate, _)| *candidate == name.value) {
        found.retain(|(candidate, _)| *candidate == name.value);
    }
    found
}

/// The end of a message about a name that is not among `names`.
pub fn suggestion(name: &Ident, names: &[String]) -> String {
    let nearest = nearest(&name.value, names.iter().map(String::as_str));
    nearest.map_or_else(String::new, |nearest| format!(": did you mean {nearest:?}?"))
}

/// How rows spell the members that `path` reaches inside the field `parent`: as written, or else in lower case.
/// `has_value` says whether some row has other than null in a field.
pub fn spelled_members<E: From<SqlError>>(
    parent: &str,
    path: &[Ident],
    mut has_value: impl FnMut(&str) -> Result<bool, E>,
) -> Result<Vec<String>, E> {
    let fold = |part: &Ident| {
        if part.quote_style.is_some() { part.value.clone() } else { part.value.to_lowercase() }
    };
    let as_written = Vec::from_iter(path.iter().map(|part| part.value.clone()));
    let folded = Vec::from_iter(path.iter().map(fold));
    let field = |members: &[String]| format!("{parent}.{}", members.join("."));
    if has_value(&field(&as_written))? {
        Ok(as_written)
    } else if folded != as_written && has_value(&field(&folded))? {
        Ok(folded)
    } else if !has_value(parent)? {
        Ok(as_written)
    } else {
        let arrows = String::from_iter(as_written.iter().map(|member| format!("->'{member}'")));
        let message =
            format!("no row has a value at {:?}: to ask anyway, write {parent}{arrows}", field(&as_written));
        Err(SqlError::invalid(message, path[0].span).into())
    }
}
