//! Checking JSON text and stepping through it, without building anything.

use std::borrow::Cow;

use keyfold_wire::{Number, Value, write_json_string};

/// How deep arrays and objects may nest.
pub const MAX_DEPTH: usize = 128;

/// Why bytes are not JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The text ends inside a value.
    Truncated,
    /// A byte breaks the grammar.
    Syntax,
    /// A string is not UTF-8.
    NotUtf8,
    /// Arrays and objects nest too deep.
    TooDeep,
}

/// The text of one valid JSON value, as it was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Raw<'a>(pub(crate) &'a [u8]);

impl<'a> Raw<'a> {
    /// `null`.
    pub const NULL: Raw<'static> = Raw(b"null");

    /// Checks that `text` is one JSON value, with nothing but white space around it.
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let mut scanner = Scanner::new(text);
        scanner.skip_space();
        let raw = scanner.value(0).ok()?;
        scanner.finish().ok().map(|()| raw)
    }

    /// Wraps `text`, which the caller has already found to be one JSON value. Other text gives wrong answers.
    #[inline]
    pub fn from_valid(text: &'a [u8]) -> Self {
        Self(text)
    }

    /// Its text.
    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// Whether it is `null`.
    #[inline]
    pub fn is_null(self) -> bool {
        self.0.first() == Some(&b'n')
    }

    /// What it means. A string with half a surrogate pair is no text, and stays [`Value::Json`].
    #[inline]
    pub fn value(self) -> Value<'a> {
        let value = match self.0 {
            [b'n', ..] => Some(Value::Null),
            [first @ (b't' | b'f'), ..] => Some(Value::Bool(*first == b't')),
            [b'"', ..] => self.text().map(Value::Text),
            [b'{' | b'[', ..] => None,
            number => Number::parse_bytes(number).map(Value::Number),
        };
        value.unwrap_or_else(|| Value::Json(self.compact()))
    }

    /// The text that it stands for, if it is a string.
    #[inline]
    pub fn text(self) -> Option<Cow<'a, str>> {
        let [b'"', inner @ .., b'"'] = self.0 else { return None };
        if inner.contains(&b'\\') {
            serde_json::from_slice::<String>(self.0).ok().map(Cow::Owned)
        } else {
            str::from_utf8(inner).ok().map(Cow::Borrowed)
        }
    }

    /// [`text`](Self::text) as bytes.
    #[inline]
    pub fn text_bytes(self) -> Option<Cow<'a, [u8]>> {
        let [b'"', inner @ .., b'"'] = self.0 else { return None };
        if inner.contains(&b'\\') {
            Some(self.text()?.into_owned().into_bytes().into())
        } else {
            Some(inner.into())
        }
    }

    /// Appends it with no white space between its tokens, and no escapes that it can do without.
    pub fn write_compact(self, out: &mut Vec<u8>) {
        let mut scanner = Scanner::new(self.0);
        let mut copied = 0;
        while let Some(byte) = scanner.peek() {
            if is_space(byte) {
                out.extend_from_slice(&self.0[copied..scanner.at]);
                scanner.skip_space();
                copied = scanner.at;
            } else if byte == b'"' {
                let start = scanner.at;
                if scanner.string() == Ok(true)
                    && let Some(text) = Raw(&self.0[start..scanner.at]).text_bytes()
                {
                    out.extend_from_slice(&self.0[copied..start]);
                    write_json_string(out, &text);
                    copied = scanner.at;
                }
            } else {
                scanner.at += 1;
            }
        }
        out.extend_from_slice(&self.0[copied..]);
    }

    #[cold]
    fn compact(self) -> Cow<'a, str> {
        if !self.0.iter().any(|&byte| is_space(byte) || byte == b'\\') {
            return String::from_utf8_lossy(self.0);
        }
        let mut compact = Vec::with_capacity(self.0.len());
        self.write_compact(&mut compact);
        String::from_utf8_lossy(&compact).into_owned().into()
    }
}

impl Default for Raw<'_> {
    fn default() -> Self {
        Raw::NULL
    }
}

/// Whether `byte` is white space in JSON.
#[inline]
pub fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\n' | b'\r' | b'\t')
}

/// The name of an object's member.
#[derive(Clone, Copy, Debug)]
pub struct Name<'a> {
    /// With its quotes.
    pub(crate) quoted: &'a [u8],
    pub(crate) escaped: bool,
}

impl<'a> Name<'a> {
    /// Its text, with escapes undone.
    #[inline]
    pub fn bytes(self) -> Cow<'a, [u8]> {
        let unescaped = self.escaped.then(|| Raw(self.quoted).text_bytes()).flatten();
        unescaped.unwrap_or(Cow::Borrowed(&self.quoted[1..self.quoted.len() - 1]))
    }
}

/// A place in JSON text. After a fault, `at` is where it was found.
#[derive(Debug)]
pub struct Scanner<'a> {
    text: &'a [u8],
    /// The offset of the next byte.
    pub at: usize,
    /// How deep arrays and objects may nest.
    pub max_depth: usize,
}

impl<'a> Scanner<'a> {
    /// Starts at the first byte of `text`.
    #[inline]
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, at: 0, max_depth: MAX_DEPTH }
    }

    /// The next byte.
    #[inline]
    pub fn peek(&self) -> Option<u8> {
        self.text.get(self.at).copied()
    }

    /// Passes any white space.
    #[inline]
    pub fn skip_space(&mut self) {
        while self.peek().is_some_and(|byte| byte <= b' ' && is_space(byte)) {
            self.at += 1;
        }
    }

    /// Passes `byte` if it is next, and says whether it was.
    #[inline]
    pub fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    #[cold]
    pub(crate) fn fault(&self) -> Fault {
        if self.at < self.text.len() { Fault::Syntax } else { Fault::Truncated }
    }

    /// The text from here on.
    pub fn rest(&self) -> &'a [u8] {
        &self.text[self.at..]
    }

    /// Passes `byte` and any space before it.
    #[inline]
    fn expect(&mut self, byte: u8) -> Result<(), Fault> {
        if !self.eat(byte) {
            self.skip_space();
            if !self.eat(byte) {
                return Err(self.fault());
            }
        }
        Ok(())
    }

    /// Fails unless only white space is left.
    #[inline]
    pub fn finish(&mut self) -> Result<(), Fault> {
        self.skip_space();
        if self.at == self.text.len() { Ok(()) } else { Err(Fault::Syntax) }
    }

    /// Passes an object inside `depth` containers, and shows each member to `visit`.
    #[inline]
    pub fn object(&mut self, depth: usize, mut visit: impl FnMut(Name<'a>, Raw<'a>)) -> Result<(), Fault> {
        self.expect(b'{')?;
        self.skip_space();
        if self.eat(b'}') {
            return Ok(());
        }
        loop {
            let start = self.at;
            let escaped = self.string()?;
            let name = Name { quoted: &self.text[start..self.at], escaped };
            self.expect(b':')?;
            self.skip_space();
            visit(name, self.value(depth + 1)?);
            self.skip_space();
            if !self.eat(b',') {
                return self.expect(b'}');
            }
            self.skip_space();
        }
    }

    /// Passes the value that starts here, inside `depth` containers.
    #[inline(always)]
    pub fn value(&mut self, depth: usize) -> Result<Raw<'a>, Fault> {
        let start = self.at;
        match self.peek() {
            Some(b'"') => drop(self.string()?),
            Some(b'{' | b'[') => self.container(depth)?,
            Some(b'n') => self.word(b"null")?,
            Some(b't') => self.word(b"true")?,
            Some(b'f') => self.word(b"false")?,
            _ => self.number()?,
        }
        Ok(Raw(&self.text[start..self.at]))
    }

    #[inline(never)]
    fn container(&mut self, depth: usize) -> Result<(), Fault> {
        if depth >= self.max_depth {
            return Err(Fault::TooDeep);
        }
        if !self.eat(b'[') {
            return self.object(depth, |_, _| {});
        }
        self.skip_space();
        if self.eat(b']') {
            return Ok(());
        }
        loop {
            self.value(depth + 1)?;
            self.skip_space();
            if !self.eat(b',') {
                return self.expect(b']');
            }
            self.skip_space();
        }
    }

    #[inline]
    fn word(&mut self, word: &[u8]) -> Result<(), Fault> {
        if self.text[self.at..].starts_with(word) {
            self.at += word.len();
            return Ok(());
        }
        Err(if word.starts_with(&self.text[self.at..]) { Fault::Truncated } else { Fault::Syntax })
    }

    #[inline]
    fn digits(&mut self) -> Result<(), Fault> {
        let start = self.at;
        while self.peek().is_some_and(|byte| byte.is_ascii_digit()) {
            self.at += 1;
        }
        if self.at > start { Ok(()) } else { Err(self.fault()) }
    }

    #[inline]
    fn number(&mut self) -> Result<(), Fault> {
        self.eat(b'-');
        if !self.eat(b'0') {
            self.digits()?;
        }
        if self.eat(b'.') {
            self.digits()?;
        }
        if self.peek().is_some_and(|byte| byte | 0x20 == b'e') {
            self.at += 1;
            let _sign = self.eat(b'+') || self.eat(b'-');
            self.digits()?;
        }
        Ok(())
    }

    /// Passes a string, and says whether it has an escape.
    #[inline(always)]
    fn string(&mut self) -> Result<bool, Fault> {
        if !self.eat(b'"') {
            return Err(self.fault());
        }
        self.skip_plain::<true>();
        if self.eat(b'"') { Ok(false) } else { self.rest_of_string() }
    }

    /// Moves to the next quote, backslash or control byte, or with `ASCII` to one above 127 too.
    #[inline(always)]
    fn skip_plain<const ASCII: bool>(&mut self) {
        const ONES: u64 = u64::MAX / 255;
        while let Some(word) = self.text[self.at..].first_chunk() {
            let word = u64::from_le_bytes(*word);
            let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word;
            let stops = below(word ^ (ONES * 0x02), 0x21) | below(word ^ (ONES * 0x5c), 1);
            let stops = (stops | if ASCII { word } else { 0 }) & (ONES * 0x80);
            if stops != 0 {
                self.at += stops.trailing_zeros() as usize / 8;
                return;
            }
            self.at += 8;
        }
        let plain = |byte: u8| !matches!(byte, b'"' | b'\\' | ..0x20) && (!ASCII || byte.is_ascii());
        while self.peek().is_some_and(plain) {
            self.at += 1;
        }
    }

    #[inline(never)]
    fn rest_of_string(&mut self) -> Result<bool, Fault> {
        let (start, mut escaped) = (self.at, false);
        loop {
            self.skip_plain::<false>();
            if self.eat(b'"') {
                return str::from_utf8(&self.text[start..self.at])
                    .map(|_| escaped)
                    .map_err(|_| Fault::NotUtf8);
            }
            escaped = true;
            match self.text[self.at..] {
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => self.at += 2,
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => {
                    self.at += 6
                }
                [] | [b'\\'] => return Err(Fault::Truncated),
                [b'\\', b'u', ref hex @ ..] if hex.iter().all(u8::is_ascii_hexdigit) => {
                    return Err(Fault::Truncated);
                }
                _ => return Err(Fault::Syntax),
            }
        }
    }
}

/// Shows each member of `row` to `visit`. If `row` proves not to be an object, what was shown is void.
#[inline]
pub fn each_member<'a>(row: &'a [u8], visit: impl FnMut(Name<'a>, Raw<'a>)) -> Result<(), Fault> {
    let mut scanner = Scanner::new(row);
    scanner.object(0, visit)?;
    scanner.finish()
}
