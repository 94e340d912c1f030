//! Reads the short statements that concern only a connection, a word at a time.

use keyfold_rows::sql::Tokens;

use crate::error::{PgError, PgResult};

pub(crate) struct Words<'a> {
    tokens: Tokens<'a>,
    /// The next token, and the text from it on.
    next: Option<&'a str>,
    rest: &'a str,
    text: &'a str,
}

impl<'a> Words<'a> {
    pub(crate) fn of(text: &'a str) -> Self {
        let mut words = Self { tokens: Tokens::of(text), next: None, rest: text, text };
        words.advance();
        words
    }

    pub(crate) fn peek(&self) -> Option<&'a str> {
        self.next
    }

    pub(crate) fn rest(&self) -> &'a str {
        self.rest
    }

    pub(crate) fn advance(&mut self) -> Option<&'a str> {
        let next = self.tokens.next();
        self.rest = next.map_or("", |(start, _)| &self.text[start..]);
        std::mem::replace(&mut self.next, next.map(|(_, token)| token))
    }

    /// Takes the next token if it is `word`, in any letter case.
    pub(crate) fn eat(&mut self, word: &str) -> bool {
        self.next.is_some_and(|next| next.eq_ignore_ascii_case(word)) && self.advance().is_some()
    }

    pub(crate) fn expect(&mut self, word: &str) -> PgResult<()> {
        if self.eat(word) { Ok(()) } else { Err(self.expected(&word.to_uppercase())) }
    }

    pub(crate) fn finish(&self) -> PgResult<()> {
        self.next.map_or(Ok(()), |_| Err(self.expected("the end")))
    }

    pub(crate) fn expected(&self, what: &str) -> PgError {
        let found = self
            .next
            .map_or("the end".into(), |next| format!("{:?}", String::from_iter(next.chars().take(40))));
        PgError::new("42601", format_args!("syntax error: expected {what}, found {found}"))
    }

    /// A name as it was written, with any quotes.
    pub(crate) fn spelled_name(&mut self) -> PgResult<&'a str> {
        let is_name = |token: &&str| match token.strip_prefix('"') {
            Some(quoted) => quoted.matches('"').count() % 2 == 1,
            None => {
                token.starts_with(|first: char| first.is_alphabetic() || first == '_')
                    && !token.contains('\'')
            }
        };
        let name = self.next.filter(is_name).ok_or_else(|| self.expected("a name"))?;
        self.advance();
        Ok(name)
    }

    /// A name, in lower case unless it is quoted.
    pub(crate) fn name(&mut self) -> PgResult<String> {
        self.spelled_name().map(|name| unquoted(name, '"').unwrap_or_else(|| name.to_lowercase()))
    }

    /// The text of a string.
    pub(crate) fn string(&mut self) -> PgResult<String> {
        let text = self.next.and_then(|token| match token.strip_prefix(['e', 'E']) {
            Some(escaped) => {
                unquoted(escaped, '\'').map(|text| String::from_utf8(unescaped(text.as_bytes())).ok())?
            }
            None => unquoted(token, '\''),
        });
        let text = text.ok_or_else(|| self.expected("a string"))?;
        self.advance();
        Ok(text)
    }

    /// The text up to the bracket that closes the one which has just been taken.
    pub(crate) fn bracketed(&mut self) -> PgResult<&'a str> {
        let (start, mut depth) = (self.rest, 1);
        loop {
            let inside = &start[..start.len() - self.rest.len()];
            match self.advance().ok_or_else(|| self.expected(")"))? {
                "(" => depth += 1,
                ")" if depth == 1 => return Ok(inside),
                ")" => depth -= 1,
                _ => {}
            }
        }
    }
}

fn unquoted(token: &str, quote: char) -> Option<String> {
    Some(
        token
            .strip_prefix(quote)?
            .strip_suffix(quote)?
            .replace(&format!("{quote}{quote}"), &quote.to_string()),
    )
}

/// `text` with its backslashes resolved, as in an `E'…'` string and in COPY's text format.
pub(crate) fn unescaped(mut text: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    let take_digits = |text: &mut &[u8], radix: u32, most: usize| {
        let digits = text.iter().take(most).map_while(|&byte| char::from(byte).to_digit(radix));
        let (len, value) = digits.fold((0, 0), |(len, value), digit| (len + 1, value * radix + digit));
        *text = &text[len..];
        value as u8
    };
    while let Some(&byte) = text.split_off_first() {
        out.push(match (byte, text) {
            (b'\\', [b'0'..=b'7', ..]) => take_digits(&mut text, 8, 3),
            (b'\\', [b'x', digit, ..]) if digit.is_ascii_hexdigit() => {
                text = &text[1..];
                take_digits(&mut text, 16, 2)
            }
            (b'\\', [letter, rest @ ..]) => {
                text = rest;
                memchr::memchr(*letter, b"btnvfr").map_or(*letter, |place| 8 + place as u8)
            }
            _ => byte,
        });
    }
    out
}
