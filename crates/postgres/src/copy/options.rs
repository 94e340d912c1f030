//! How COPY's rows are written.

use crate::error::{PgError, PgResult};
use crate::words::Words;

/// What binary data starts with: a signature, no flags and no extension.
pub(super) const BINARY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

/// The formats of COPY.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyFormat {
    /// Cells between tabs, with backslashes as escapes.
    Text,
    /// Cells between commas, with quotes.
    Csv,
    /// Binary values, each after its length.
    Binary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Header {
    None,
    Any,
    /// It must name the columns.
    Match,
}

/// The options of a COPY.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CopyOptions {
    /// Its format.
    pub format: CopyFormat,
    pub(crate) delimiter: u8,
    pub(crate) null: String,
    pub(super) header: Header,
    pub(super) quote: u8,
    /// What comes before a quote inside quotes.
    pub(super) escape: u8,
}

impl CopyOptions {
    /// Reads a list in brackets, or the older form that has neither those nor commas.
    pub(super) fn parse(words: &mut Words<'_>) -> PgResult<Self> {
        words.eat("with");
        let is_listed = words.eat("(");
        let (mut format, mut header) = (CopyFormat::Text, Header::None);
        let [mut delimiter, mut quote, mut escape, mut null] = [const { None }; 4];
        while words.peek().is_some_and(|word| word != ")") {
            let mut name = words.name()?;
            words.eat("as");
            let has_word = is_listed && !matches!(words.peek(), Some("," | ")"));
            let word = |words: &mut Words<'_>| match has_word {
                true => words
                    .string()
                    .unwrap_or_else(|_| words.advance().unwrap_or_default().into())
                    .to_lowercase(),
                false => "true".into(),
            };
            if name == "format" {
                name = word(words);
            }
            match &*name {
                "text" => format = CopyFormat::Text,
                "csv" => format = CopyFormat::Csv,
                "binary" => format = CopyFormat::Binary,
                "delimiter" => delimiter = Some(words.string()?),
                "quote" => quote = Some(words.string()?),
                "escape" => escape = Some(words.string()?),
                "null" => null = Some(words.string()?),
                "header" => {
                    header = match &*word(words) {
                        "true" | "on" | "1" => Header::Any,
                        "false" | "off" | "0" => Header::None,
                        "match" => Header::Match,
                        _ => return Err(mistake("HEADER is true, false or match")),
                    }
                }
                // It only tells PostgreSQL to do its upkeep early.
                "freeze" => _ = word(words),
                "encoding" if words.string()?.to_lowercase().replace('-', "") == "utf8" => {}
                "encoding" => return Err(PgError::unsupported("an ENCODING other than UTF8")),
                _ => return Err(PgError::unsupported(format_args!("the COPY option {name:?}"))),
            }
            words.eat(",");
        }
        if is_listed {
            words.expect(")")?;
        }
        let is_csv = format == CopyFormat::Csv;
        if !is_csv && (quote.is_some() || escape.is_some()) {
            return Err(mistake("QUOTE and ESCAPE need FORMAT csv"));
        } else if format == CopyFormat::Binary
            && (delimiter.is_some() || null.is_some() || header != Header::None)
        {
            return Err(mistake("FORMAT binary takes no DELIMITER, NULL or HEADER"));
        }
        let (delimiter, quote) = (mark(delimiter, if is_csv { b',' } else { b'\t' })?, mark(quote, b'"')?);
        let null = null.unwrap_or(if is_csv { "" } else { "\\N" }.into());
        let is_taken = if is_csv {
            delimiter == quote
        } else {
            matches!(delimiter, b'\\' | b'.' | b'a'..=b'z' | b'0'..=b'9')
        };
        if is_taken
            || null.bytes().any(|byte| [delimiter, b'\r', b'\n'].contains(&byte) || (is_csv && byte == quote))
        {
            return Err(mistake("the DELIMITER, the QUOTE and NULL could not be told apart"));
        }
        Ok(Self { format, delimiter, null, header, quote, escape: mark(escape, quote)? })
    }

    /// The data that comes before the rows of these `columns`.
    pub fn opening<'a>(&self, columns: impl Iterator<Item = &'a str>) -> Vec<u8> {
        if self.header == Header::None {
            return if self.format == CopyFormat::Binary { BINARY_HEADER.into() } else { Vec::new() };
        }
        let mut line = Vec::new();
        for name in columns {
            let start = line.len();
            line.extend_from_slice(name.as_bytes());
            self.escape(&mut line, start);
            line.push(self.delimiter);
        }
        line.pop();
        line.push(b'\n');
        line
    }

    /// The data that comes after the rows.
    pub fn closing(&self) -> &'static [u8] {
        if self.format == CopyFormat::Binary { b"\xff\xff" } else { b"" }
    }

    /// Quotes or escapes the cell that `out` has from `start` on, if it needs that.
    pub(crate) fn escape(&self, out: &mut Vec<u8>, start: usize) {
        let is_csv = self.format == CopyFormat::Csv;
        let is_special = |&byte: &u8| match is_csv {
            true => [self.delimiter, self.quote, b'\r', b'\n'].contains(&byte),
            false => [self.delimiter, b'\\'].contains(&byte) || (8..=13).contains(&byte),
        };
        let cell = &out[start..];
        if !(cell.iter().any(is_special) || is_csv && (cell == self.null.as_bytes() || cell == b"\\.")) {
            return;
        }
        let cell = out.split_off(start);
        out.extend(is_csv.then_some(self.quote));
        for byte in cell {
            match byte {
                _ if is_csv && [self.quote, self.escape].contains(&byte) => out.extend([self.escape, byte]),
                _ if is_csv || !is_special(&byte) => out.push(byte),
                8..=13 => out.extend([b'\\', b"btnvfr"[usize::from(byte - 8)]]),
                _ => out.extend([b'\\', byte]),
            }
        }
        out.extend(is_csv.then_some(self.quote));
    }
}

fn mark(given: Option<String>, default: u8) -> PgResult<u8> {
    match given.as_deref().map(str::as_bytes) {
        None => Ok(default),
        Some(&[byte]) if byte != b'\r' && byte != b'\n' => Ok(byte),
        Some(_) => {
            Err(mistake("a DELIMITER, a QUOTE or an ESCAPE is one ASCII character, and no line break"))
        }
    }
}

fn mistake(message: &str) -> PgError {
    PgError::new("22023", message)
}
