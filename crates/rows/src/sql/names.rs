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

/// The same for a column. A name in double quotes may have been meant as text.
pub fn column_advice(name: &Ident, names: &[String]) -> String {
    match nearest(&name.value, names.iter().map(String::as_str)) {
        _ if name.quote_style != Some('"') => suggestion(name, names),
        Some(nearest) => format!(". Text goes in single quotes. Or did you mean {nearest:?}?"),
        None => ". Text goes in single quotes".into(),
    }
}

/// What rows hold inside their fields. A field is named by its path, such as `props.size`.
pub trait NestedFields {
    /// Why they cannot be read.
    type Error: From<SqlError>;

    /// Whether some row has other than null in `field`.
    fn has_value(&mut self, field: &str) -> Result<bool, Self::Error>;

    /// Names that the objects in `field` have, among which are all that `wanted` may stand for.
    fn member_names(&mut self, field: &str, wanted: &Ident) -> Result<Vec<String>, Self::Error>;
}

/// How rows spell the members that `path` reaches inside the field `parent`: as written, in lower case, or else in the
/// only letter case that has a value.
pub fn spelled_members<R: NestedFields>(
    parent: &str,
    path: &[Ident],
    rows: &mut R,
) -> Result<Vec<String>, R::Error> {
    /// Each spelling of a part takes a pass over the rows.
    const MOST_SPELLINGS: usize = 16;
    let fold = |part: &Ident| {
        if part.quote_style.is_some() { part.value.clone() } else { part.value.to_lowercase() }
    };
    let as_written = Vec::from_iter(path.iter().map(|part| part.value.clone()));
    let folded = Vec::from_iter(path.iter().map(fold));
    let field = |members: &[String]| members.iter().fold(parent.to_owned(), |field, name| field + "." + name);
    if rows.has_value(&field(&as_written))? {
        return Ok(as_written);
    } else if folded != as_written && rows.has_value(&field(&folded))? {
        return Ok(folded);
    } else if !rows.has_value(parent)? {
        return Ok(as_written);
    }
    let (mut spellings, mut known, mut advice) = (vec![Vec::new()], Vec::new(), String::new());
    for part in path {
        let mut longer = Vec::new();
        for start in &spellings {
            let (matches, others): (Vec<_>, _) =
                rows.member_names(&field(start), part)?.into_iter().partition(|name| is_named(part, name));
            advice = if matches.is_empty() { suggestion(part, &others) } else { String::new() };
            longer.extend(matches.into_iter().map(|name| [&start[..], &[name]].concat()));
        }
        longer.truncate(MOST_SPELLINGS);
        spellings = longer;
        let Some(first) = spellings.first() else { break };
        known.clone_from(first);
    }
    let mut found = Vec::new();
    for spelling in spellings {
        if rows.has_value(&field(&spelling))? {
            found.push(spelling);
        }
    }
    let written = field(&as_written);
    let message = match &mut found[..] {
        [only] => return Ok(std::mem::take(only)),
        [first, second, ..] => {
            format!("the field {written:?} is ambiguous: it could be {} or {}", field(first), field(second))
        }
        [] if !advice.is_empty() => format!("no row has a value at {written:?}{advice}"),
        [] => {
            let members = known.iter().chain(&as_written[known.len()..]);
            let arrows = String::from_iter(members.map(|member| format!("->'{member}'")));
            format!("no row has a value at {written:?}: to ask anyway, write {parent}{arrows}")
        }
    };
    Err(SqlError::invalid(message, path[0].span).into())
}
