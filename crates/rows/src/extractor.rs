//! Fields of many rows that are laid out alike.

use std::ops::Range;

use crate::Fields;
use crate::json::{Raw, Scanner, each_member};

/// After a row that is laid out otherwise, this many more must be before a new layout is learnt.
const MISSES_TO_RELEARN: u32 = 8;
/// The names of a wider row are not worth keeping.
const MOST_TEXT: usize = 16 << 10;
/// From this length on, the vector path reads a flat row faster than a layout does.
const LONG_ROW: usize = 80;

/// Gives what [`Fields::extract_raw`] does, and faster where rows have the same names in the same order.
///
/// It remembers the text between the values of a recent row, such as `,"qty":`. A row that has the same text
/// between its values needs no name to be checked or looked up.
#[derive(Clone, Debug)]
pub struct Extractor {
    fields: Fields,
    /// The text before each value. It is empty while no layout is known.
    gaps: Vec<Gap>,
    /// The text after the last value.
    end: Gap,
    text: Vec<u8>,
    misses: u32,
}

#[derive(Clone, Debug, Default)]
struct Gap {
    text: Range<usize>,
    /// The first 16 bytes of the text, and which of them there are.
    head: u128,
    mask: u128,
    /// Which field the next value is, or past the last.
    field: usize,
}

impl Extractor {
    /// An extractor of `fields`.
    pub fn new(fields: Fields) -> Self {
        Self { fields, gaps: Vec::new(), end: Gap::default(), text: Vec::new(), misses: MISSES_TO_RELEARN }
    }

    /// The fields that it extracts.
    pub fn fields(&self) -> &Fields {
        &self.fields
    }

    /// See [`Fields::extract_raw`].
    #[inline]
    pub fn extract_raw<'a>(&mut self, row: &'a [u8], found: &mut [Option<Raw<'a>>]) -> bool {
        found.fill(None);
        (!self.gaps.is_empty() && self.follow_layout(row, found).is_some()) || self.extract_anyhow(row, found)
    }

    #[inline]
    fn follow_layout<'a>(&self, row: &'a [u8], found: &mut [Option<Raw<'a>>]) -> Option<()> {
        let mut at = 0;
        for gap in &self.gaps {
            let start = self.pass(gap, row, at)?;
            at = match short_integer_len(row, start) {
                Some(len) => start + len,
                None => {
                    let mut scanner = Scanner::new(row);
                    scanner.at = start;
                    scanner.value(1).ok()?;
                    scanner.at
                }
            };
            if let Some(slot) = found.get_mut(gap.field) {
                *slot = Some(Raw(&row[start..at]));
            }
        }
        (self.pass(&self.end, row, at)? == row.len()).then_some(())
    }

    /// Where `gap` ends, if it is at `at`.
    #[inline(always)]
    fn pass(&self, gap: &Gap, row: &[u8], at: usize) -> Option<usize> {
        let end = at + gap.text.len();
        let is_there = match window(row, at) {
            Some(window) if gap.text.len() <= 16 => window & gap.mask == gap.head,
            _ => row.get(at..end)? == &self.text[gap.text.clone()],
        };
        is_there.then_some(end)
    }

    #[inline(never)]
    fn extract_anyhow<'a>(&mut self, row: &'a [u8], found: &mut [Option<Raw<'a>>]) -> bool {
        if row.len() >= LONG_ROW && self.fields.extract_flat(row, found) {
            self.gaps.clear();
            return true;
        }
        let is_object = self.fields.extract_raw(row, found);
        self.misses += u32::from(is_object);
        if self.misses > MISSES_TO_RELEARN {
            self.misses = 0;
            self.learn(row, found);
        }
        is_object
    }

    fn learn(&mut self, row: &[u8], found: &[Option<Raw<'_>>]) {
        self.gaps.clear();
        self.text.clear();
        // What a dotted name finds depends on the values too.
        if self.fields.names().iter().any(|name| name.contains('.')) {
            return;
        }
        let mut at = 0;
        let learnt = each_member(row, |_, Raw(value)| {
            if self.text.len() <= MOST_TEXT {
                let start = value.as_ptr().addr() - row.as_ptr().addr();
                let field = found.iter().position(|raw| raw.is_some_and(|raw| std::ptr::eq(raw.0, value)));
                self.gaps.push(Gap::new(&row[at..start], field.unwrap_or(usize::MAX), &mut self.text));
                at = start + value.len();
            }
        });
        // A name that is asked for twice would need two slots.
        let filled = self.gaps.iter().filter(|gap| gap.field < found.len()).count();
        if learnt.is_ok() && self.text.len() <= MOST_TEXT && filled == found.iter().flatten().count() {
            self.end = Gap::new(&row[at..], usize::MAX, &mut self.text);
        } else {
            self.gaps.clear();
        }
    }
}

impl Gap {
    fn new(gap: &[u8], field: usize, text: &mut Vec<u8>) -> Self {
        let (mut head, mut mask, len) = ([0; 16], [0; 16], gap.len().min(16));
        head[..len].copy_from_slice(&gap[..len]);
        mask[..len].fill(0xff);
        text.extend_from_slice(gap);
        let [head, mask] = [head, mask].map(u128::from_le_bytes);
        Self { text: text.len() - gap.len()..text.len(), head, mask, field }
    }
}

/// The 16 bytes at `at`, with zeros past the row's end, which no JSON holds. `None` for a very short row.
#[inline(always)]
fn window(row: &[u8], at: usize) -> Option<u128> {
    match row.get(at..)?.first_chunk() {
        Some(&window) => Some(u128::from_le_bytes(window)),
        None => u128::from_le_bytes(*row.last_chunk()?).checked_shr(8 * (at + 16 - row.len()) as u32),
    }
}

/// The length of the value at `at` if it is an integer of up to seven digits, found without a branch on each.
#[inline(always)]
fn short_integer_len(row: &[u8], at: usize) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    let word = window(row, at)? as u64;
    let offsets = word ^ (ONES * b'0' as u64);
    let non_digits = (((offsets & (ONES * 0x7f)) + ONES * 0x76) | offsets) & (ONES * 0x80);
    let len = non_digits.trailing_zeros() / 8;
    let next = word.checked_shr(8 * len)? as u8;
    let is_whole = (len > 0) & matches!(next, b',' | b'}') & ((len == 1) | (word as u8 != b'0'));
    is_whole.then_some(len as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_what_fields_does_in_rows_that_are_nearly_alike() {
        const VALUES: &str =
            r#"0 7 007 1234567 12345678 -1 1.5 1e3 1. "" "x\"y" "é" null tru {"b":1} [1,{}] "#;
        let values: Vec<_> = VALUES.split(' ').collect();
        let layouts = [
            r#"{"a":@,"b":@,"a rather long name":@}"#,
            r#" { "b" : @ , "a" : @ } "#,
            r#"{"a":@,"a":@,"\u0062":@}"#,
            r#"{"a":@}"#,
            "{}",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for names in [&["a", "b", "c"][..], &["a rather long name"], &["a", "a"], &["a.b", "b"], &[]] {
            let fields = Fields::new(names.iter().copied());
            let mut extractor = Extractor::new(fields.clone());
            for layout in layouts.iter().flat_map(|layout| [layout; 2000]) {
                let mut row = Vec::new();
                for byte in layout.bytes() {
                    match byte {
                        b'@' => row.extend(random.choice(&values).unwrap().bytes()),
                        _ if random.u8(..100) == 0 => {
                            row.extend(random.choice(*b"\0 ,}\"a1\xff").filter(|_| random.bool()))
                        }
                        _ => row.push(byte),
                    }
                }
                row.extend(random.choice(*b"\0 }").filter(|_| random.u8(..20) == 0));
                let (mut quickly, mut plainly) = (vec![None; names.len()], vec![None; names.len()]);
                let is_object = extractor.extract_raw(&row, &mut quickly);
                assert_eq!(is_object, fields.extract_raw(&row, &mut plainly), "{}", row.escape_ascii());
                assert_eq!(quickly, plainly, "{}", row.escape_ascii());
            }
        }
    }
}
