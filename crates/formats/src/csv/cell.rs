//! One cell, and the text that it stands for.

use std::borrow::Cow;

use super::number::Form;
use super::syntax::{Syntax, trim};

/// The quote that is put before text that a spreadsheet would take for a formula, or an import for a number.
pub(crate) const GUARD: u8 = b'\'';

/// A cell without its quotes.
#[derive(Clone, Copy)]
pub(crate) struct Cell<'a> {
    /// Quotes inside are still doubled.
    pub(crate) inner: &'a [u8],
    pub(crate) quoted: bool,
}

impl<'a> Cell<'a> {
    #[inline]
    pub(crate) fn new(written: &'a [u8], syntax: &Syntax) -> Self {
        let written = if syntax.padded { trim(written) } else { written };
        if syntax.quotes
            && written.first() == Some(&b'"')
            && let [_, inner @ .., _] = trim(written)
        {
            return Self { inner, quoted: true };
        }
        Self { inner: written, quoted: false }
    }

    #[inline]
    pub(crate) fn is_blank(self) -> bool {
        self.inner.iter().all(|&byte| byte == b' ')
    }

    /// Whether it is null in any column: bare and empty, or one of `nulls`.
    #[inline]
    pub(crate) fn is_null(self, nulls: &[String]) -> bool {
        (self.inner.is_empty() && !self.quoted) || nulls.iter().any(|null| null.as_bytes() == self.inner)
    }

    /// Its text, with doubled quotes and a guard undone.
    #[inline]
    pub(crate) fn text(self) -> Cow<'a, [u8]> {
        let inner = match self.inner {
            [GUARD, rest @ ..] if is_guardable(rest) => rest,
            inner => inner,
        };
        if self.quoted && inner.contains(&b'"') { undouble(inner).into() } else { inner.into() }
    }
}

fn undouble(inner: &[u8]) -> Vec<u8> {
    let mut second = true;
    let is_kept = |&byte: &u8| {
        second ^= byte == b'"';
        byte != b'"' || second
    };
    inner.iter().copied().filter(is_kept).collect()
}

/// Whether a spreadsheet would run `text` as a formula.
pub(crate) fn is_formula(text: &[u8]) -> bool {
    matches!(text.first(), Some(b'\t' | b'\r'))
        || matches!(text.trim_ascii_start().first(), Some(b'=' | b'+' | b'-' | b'@'))
}

/// Whether a guard before `text` is dropped on import. Text that has such a guard gets another on export.
#[cold]
pub(crate) fn is_guardable(text: &[u8]) -> bool {
    let text = &text[text.iter().take_while(|&&byte| byte == GUARD).count()..];
    is_formula(text) || Form::of(text).is_number()
}
