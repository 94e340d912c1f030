//! Numbers as CSV files write them.

use std::borrow::Cow;

use keyfold_wire::Number;

use super::syntax::trim;

/// How a column writes its numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    /// `1234.5`
    Plain,
    /// `1,234.5`
    Thousands,
    /// `1.234,5`
    Comma,
}

impl Style {
    #[inline]
    pub(crate) fn mark(self) -> u8 {
        if self == Self::Comma { b',' } else { b'.' }
    }

    /// The number in `cell` as JSON, with its digits as they were written.
    pub(crate) fn spell(self, cell: &[u8]) -> Option<Cow<'_, [u8]>> {
        let cell = trim(cell);
        if Number::parse_bytes(cell).is_some() && !(self == Self::Comma && cell.contains(&b'.')) {
            return Some(cell.into());
        }
        if !cell.is_ascii() {
            // A typographic minus is a minus, and where commas mark decimals, no-break spaces group thousands.
            let group_mark = if self == Self::Comma { "." } else { " " };
            let plain = str::from_utf8(cell)
                .ok()?
                .replace('\u{2212}', "-")
                .replace(['\u{a0}', '\u{202f}'], group_mark);
            return plain.is_ascii().then(|| Some(self.spell(plain.as_bytes())?.into_owned().into()))?;
        }
        let unsigned = cell.strip_prefix(b"-").unwrap_or(cell);
        let group_mark = if self == Self::Comma { b'.' } else { b',' };
        let whole_len =
            unsigned.iter().take_while(|&&byte| byte.is_ascii_digit() || byte == group_mark).count();
        let (whole, rest) = unsigned.split_at(whole_len);
        let mut groups = whole.split(|&byte| byte == group_mark);
        let grouped = self != Self::Plain
            && matches!(groups.next(), Some([b'1'..=b'9', more @ ..]) if more.len() < 3)
            && groups.all(|group| group.len() == 3);
        let fraction = rest.strip_prefix(&[self.mark()]);
        if (whole.contains(&group_mark) && !grouped)
            || (fraction.is_none() && (whole.is_empty() || !rest.is_empty()))
        {
            return None;
        }
        let mut json = cell[..cell.len() - unsigned.len()].to_vec();
        json.extend(
            whole.iter().filter(|&&byte| byte != group_mark).chain(whole.is_empty().then_some(&b'0')),
        );
        if let Some(fraction) = fraction {
            json.push(b'.');
            json.extend_from_slice(fraction);
        }
        Number::parse_bytes(&json).is_some().then_some(json.into())
    }
}

/// `cell` without a `+` or zeros before its digits, which only a column that is declared numeric may have.
pub(crate) fn unpadded(cell: &[u8]) -> Vec<u8> {
    let (sign, mut digits): (&[u8], _) = match trim(cell) {
        [b'+', rest @ ..] if matches!(rest, [b'0'..=b'9' | b'.' | b',', ..]) => (b"", rest),
        [b'-', rest @ ..] => (b"-", rest),
        cell => (b"", cell),
    };
    while let [b'0', b'0'..=b'9', ..] = digits {
        digits = &digits[1..];
    }
    [sign, digits].concat()
}

/// Whether `cell` is null in a numeric column.
#[inline]
pub fn is_missing(cell: &[u8]) -> bool {
    matches!(trim(cell), b"" | b"NA" | b"N/A" | b"NULL" | b"null" | b"\\N")
}

/// What one cell shows about its column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// `NA`
    Missing,
    /// `12`
    Whole,
    /// `1.5`
    Point,
    /// `1.234`
    PointOrThousands,
    /// `1,5`, `1.234,5`, or `1 234` with a no-break space
    Comma,
    /// `1,234`
    CommaOrThousands,
    /// `1,234.5` or `1,234,567`
    CommaThousands,
    /// `1.234.567`
    PointThousands,
    /// `0042` or `TBC`
    Text,
}

impl Form {
    pub(crate) const COUNT: usize = Self::Text as usize + 1;

    pub(crate) fn of(cell: &[u8]) -> Self {
        if is_missing(cell) {
            return Self::Missing;
        }
        let [plain, thousands, comma] =
            [Style::Plain, Style::Thousands, Style::Comma].map(|style| style.spell(cell).is_some());
        match (plain, thousands, comma) {
            (true, _, true) if cell.contains(&b'.') => Self::PointOrThousands,
            (true, _, true) => Self::Whole,
            (true, _, false) => Self::Point,
            (false, true, true) => Self::CommaOrThousands,
            (false, true, false) => Self::CommaThousands,
            (false, false, true) if cell.contains(&b',') || !cell.contains(&b'.') => Self::Comma,
            (false, false, true) => Self::PointThousands,
            (false, false, false) => Self::Text,
        }
    }

    pub(crate) fn is_number(self) -> bool {
        !matches!(self, Self::Missing | Self::Text)
    }
}
