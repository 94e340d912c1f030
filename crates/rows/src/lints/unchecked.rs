//! The names that were written in quotes.

use std::hash::{Hash, Hasher};

use crate::list;

/// Names that are not [checked](crate::Lints) against the rows. They change no result, and so tell no two
/// queries apart.
#[derive(Clone, Debug, Default, Eq)]
pub struct UncheckedFields(Vec<String>);

impl UncheckedFields {
    /// The field that `written` names, which it takes in if that is in JSON's quotes. The error says what is wrong
    /// with them.
    pub fn unquote(&mut self, written: &str) -> Result<String, String> {
        let quoted = list::unquote(written)?.inspect(|name| self.0.push(name.clone()));
        Ok(quoted.unwrap_or_else(|| written.into()))
    }

    /// The names.
    pub fn names(&self) -> &[String] {
        &self.0
    }

    /// Those of `fields` that it lacks.
    pub fn others<'a>(&self, fields: impl IntoIterator<Item = &'a str>) -> impl Iterator<Item = &'a str> {
        let unchecked: std::collections::HashSet<_> = self.0.iter().map(String::as_str).collect();
        fields.into_iter().filter(move |field| !unchecked.contains(field))
    }
}

impl From<Vec<String>> for UncheckedFields {
    fn from(names: Vec<String>) -> Self {
        Self(names)
    }
}

impl PartialEq for UncheckedFields {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Hash for UncheckedFields {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}
