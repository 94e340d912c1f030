//! The arguments of a function in one row.

use keyfold_wire::{Number, Value};

use crate::Type;

/// A value, or why a row has none.
pub(crate) type Outcome<T> = Result<T, String>;

/// The arguments of a function in one row. Reading one as a kind that it is not fails the row.
#[derive(Clone, Copy)]
pub(crate) struct Arguments<'v> {
    pub(crate) values: &'v [Value<'v>],
    /// The type that the overload gives.
    pub(crate) result: Type,
}

impl<'v> Arguments<'v> {
    pub(crate) fn len(self) -> usize {
        self.values.len()
    }

    #[inline]
    pub(crate) fn text(self, index: usize) -> Outcome<&'v str> {
        self.values[index].as_str().ok_or_else(|| expected("text", &self.values[index]))
    }

    /// The text at `index`, or `default` if the overload has no such argument.
    pub(crate) fn text_or(self, index: usize, default: &'v str) -> Outcome<&'v str> {
        if index < self.len() { self.text(index) } else { Ok(default) }
    }

    #[inline]
    pub(crate) fn number(self, index: usize) -> Outcome<&'v Number<'v>> {
        self.values[index].as_number().ok_or_else(|| expected("a number", &self.values[index]))
    }

    #[inline]
    pub(crate) fn integer(self, index: usize) -> Outcome<i64> {
        self.number(index)?.as_i64().ok_or_else(|| expected("a 64-bit integer", &self.values[index]))
    }
}

/// Says that `found` is not what was `wanted`, and shows its start.
#[cold]
pub(crate) fn expected(wanted: &str, found: &Value<'_>) -> String {
    const SHOWN_CHARS: usize = 60;
    let mut found = found.to_string();
    if let Some((end, _)) = found.char_indices().nth(SHOWN_CHARS) {
        found.replace_range(end.., "…");
    }
    format!("expected {wanted}, found {found}")
}
