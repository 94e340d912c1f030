//! The fast path for the usual row: an object with no nesting, no escapes, and at most one space after each
//! comma and colon. Such a row is checked 64 bytes at a time, with no branch on its content.

use std::ops::Range;

use crate::json::Raw;
use crate::simd::{Cpu, Kernel, Simd};

const MOST_MEMBERS: usize = 64;

/// Checks that `row` is a flat object, and finds `names` in it. False means only that it cannot tell.
pub(crate) struct FlatRow<'a, 'b, N> {
    pub(crate) row: &'a [u8],
    /// Each is [`is_plain`].
    pub(crate) names: &'b [N],
    pub(crate) found: &'b mut [Option<Raw<'a>>],
}

/// Whether a flat row could have this name, and only spelled one way.
pub(crate) fn is_plain(name: &str) -> bool {
    !name.is_empty() && !name.contains('"')
}

/// Moves masks up by one byte, across blocks.
#[derive(Default)]
struct Shift(u64);

impl Shift {
    /// The bytes that follow those of `mask`.
    #[inline(always)]
    fn after(&mut self, mask: u64) -> u64 {
        mask << 1 | std::mem::replace(&mut self.0, mask) >> 63
    }
}

/// What one block passes to the next.
#[derive(Default)]
struct Checker {
    /// All ones or all zeros.
    in_string: u64,
    in_value: u64,
    in_fraction: bool,
    separator: Shift,
    space: Shift,
    scalar: Shift,
    minus: Shift,
    dot: Shift,
    leading_zero: Shift,
    faults: u64,
    non_ascii: u64,
    /// Letters outside strings that are not yet known to spell `null`, `true` or `false`.
    letters: u32,
}

impl Checker {
    /// Checks the block at `start`, and returns its colons and the ends of its values.
    #[inline(always)]
    fn step<S: Simd>(&mut self, simd: S, block: S::Block, row: &[u8], start: usize) -> [u64; 2] {
        let rest = row.len() - start;
        let valid = u64::MAX >> 64_usize.saturating_sub(rest);
        let (first, last) = (u64::from(start == 0), 1_u64.unbounded_shl(rest as u32 - 1));
        let spread = |mask: u64| ((mask as i64) >> 63) as u64;

        let quotes = simd.equal(block, b'"');
        let in_string = simd.prefix_xor(quotes) ^ self.in_string;
        let outside = !(in_string | quotes) & valid;
        let colons = simd.equal(block, b':') & outside;
        let commas = (simd.equal(block, b',') | last) & outside;
        let spaces = simd.equal(block, b' ') & outside;
        let separators = colons | commas | first;
        let scalars = outside & !(separators | spaces);

        // Colons and commas take turns, and after each comes one string or, as a value, one scalar.
        let in_value = simd.prefix_xor(colons | commas) ^ self.in_value;
        let after_separator = self.separator.after(separators);
        let starts = (after_separator | self.space.after(spaces)) & !spaces & valid;
        let mut faults = ((simd.between(block, 0, 0x1f) | simd.equal(block, b'\\')) & valid)
            | (last & in_string)
            | ((colons | scalars) & !in_value)
            | (commas & in_value)
            | (spaces & !after_separator)
            | (starts ^ ((quotes & in_string) | (scalars & !self.scalar.after(scalars))));

        let digits = simd.between(block, b'0', b'9') & scalars;
        let (minuses, dots) = (simd.equal(block, b'-') & scalars, simd.equal(block, b'.') & scalars);
        let (after_minus, after_dot) = (self.minus.after(minuses), self.dot.after(dots));
        let leading_zeros = simd.equal(block, b'0') & digits & (starts | after_minus);
        // Adding carries a bit from the start of each fraction to the byte after its digits.
        let (past_fraction, in_fraction) = digits.overflowing_add(after_dot | u64::from(self.in_fraction));
        faults |= (minuses & !starts)
            | (dots & (starts | past_fraction))
            | ((after_minus | after_dot) & !digits)
            | (self.leading_zero.after(leading_zeros) & digits);

        let letters = scalars & !(digits | minuses | dots);
        self.letters = self.letters.wrapping_add(letters.count_ones());
        let mut words = letters & starts;
        while words != 0 {
            self.letters = self.letters.wrapping_sub(match row[start + words.trailing_zeros() as usize..] {
                [b'n', b'u', b'l', b'l', b',' | b'}', ..] | [b't', b'r', b'u', b'e', b',' | b'}', ..] => 4,
                [b'f', b'a', b'l', b's', b'e', b',' | b'}', ..] => 5,
                _ => 0,
            });
            words &= words - 1;
        }
        (self.in_string, self.in_value, self.in_fraction) =
            (spread(in_string), spread(in_value), in_fraction);
        self.faults |= faults;
        self.non_ascii |= simd.non_ascii(block);
        [colons, commas]
    }

    /// Call it after the last block.
    #[inline(always)]
    fn accepts(&self, row: &[u8]) -> bool {
        self.faults == 0 && self.letters == 0 && (self.non_ascii == 0 || str::from_utf8(row).is_ok())
    }
}

impl<N: AsRef<str>> Kernel for FlatRow<'_, '_, N> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> bool {
        let Self { row, names, found } = self;
        if !matches!(row, [b'{', .., b'}']) {
            return false;
        }
        let (mut checker, mut has_open_value) = (Checker::default(), false);
        for start in (0..row.len()).step_by(64) {
            let block = simd.load_up_to(&row[start..]);
            let [colons, ends] = checker.step(simd, block, row, start);
            if checker.faults != 0 {
                return false;
            }
            if has_open_value && ends != 0 {
                close_values(found, row, start + ends.trailing_zeros() as usize);
                has_open_value = false;
            }
            for (name, slot) in names.iter().zip(&mut *found) {
                if start == 0 {
                    *slot = None;
                }
                if slot.is_none()
                    && let Some(bit) = find_colon(simd, block, (row, start), colons, name.as_ref().as_bytes())
                {
                    let colon = start + bit;
                    let end = if ends >> bit == 0 {
                        row.len()
                    } else {
                        colon + (ends >> bit).trailing_zeros() as usize
                    };
                    has_open_value |= end == row.len();
                    *slot = row.get(colon + 1 + usize::from(row.get(colon + 1) == Some(&b' '))..end).map(Raw);
                }
            }
        }
        checker.accepts(row)
    }
}

/// Where the members of a flat row are. It is used again for each row.
#[derive(Debug)]
pub struct FlatMembers {
    /// The opening brace, and then each member's colon and what ends its value. The rest is room for a block's.
    marks: [u32; 2 * MOST_MEMBERS + 1 + 64],
}

impl Default for FlatMembers {
    fn default() -> Self {
        Self { marks: [0; _] }
    }
}

impl FlatMembers {
    /// Checks that `row` is an object with no nesting, escapes or exponents, and counts its members. `None` means only
    /// that it cannot tell.
    #[inline]
    pub fn split(&mut self, row: &[u8]) -> Option<usize> {
        Some(Cpu::best()).filter(|cpu| cpu.has_vectors())?.run(Split(self, row))
    }

    /// The name of the member at `index` of the `row` that was split, and where its value is.
    #[inline(always)]
    pub fn get<'a>(&self, row: &'a [u8], index: usize) -> (&'a [u8], Range<usize>) {
        let [before, colon, end] = [0, 1, 2].map(|mark| self.marks[2 * index + mark] as usize);
        let after = |mark: usize| mark + 1 + usize::from(row[mark + 1] == b' ');
        (&row[after(before) + 1..colon - 1], after(colon)..end)
    }
}

struct Split<'a>(&'a mut FlatMembers, &'a [u8]);

impl Kernel for Split<'_> {
    type Output = Option<usize>;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> Option<usize> {
        let Self(FlatMembers { marks }, row) = self;
        if !matches!(row, [b'{', .., b'}']) || u32::try_from(row.len()).is_err() {
            return None;
        }
        let (mut checker, mut len) = (Checker::default(), 1);
        for start in (0..row.len()).step_by(64) {
            let [colons, ends] = checker.step(simd, simd.load_up_to(&row[start..]), row, start);
            let room = marks.get_mut(len..)?.first_chunk_mut().filter(|_| checker.faults == 0)?;
            simd.positions(colons | ends, start as u32, room);
            len += (colons | ends).count_ones() as usize;
        }
        checker.accepts(row).then_some(len / 2)
    }
}

/// Cuts at `end` the values that went on past their block, and so were taken to the end of the row.
#[inline(always)]
fn close_values(found: &mut [Option<Raw<'_>>], row: &[u8], end: usize) {
    for Raw(value) in found.iter_mut().flatten() {
        if value.as_ptr_range().end == row.as_ptr_range().end {
            *value = &value[..value.len().saturating_sub(row.len() - end)];
        }
    }
}

/// Which of `colons`, in the block at `start`, is the first that follows `name`.
#[inline(always)]
fn find_colon<S: Simd>(
    simd: S,
    block: S::Block,
    (row, start): (&[u8], usize),
    colons: u64,
    name: &[u8],
) -> Option<usize> {
    // What lies in the block before is taken to fit, until the name is compared.
    let fits = |mask: u64, distance: usize| !(!mask).unbounded_shl(distance as u32);
    let mut candidates =
        colons & fits(simd.equal(block, *name.last()?), 2) & fits(simd.equal(block, b'"'), name.len() + 2);
    while candidates != 0 {
        let bit = candidates.trailing_zeros() as usize;
        if let Some([b'"', written @ .., _]) =
            (start + bit).checked_sub(name.len() + 2).map(|quote| &row[quote..start + bit])
            && simd.same(written, name)
        {
            return Some(bit);
        }
        candidates &= candidates - 1;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::each_member;

    #[test]
    fn it_accepts_only_valid_objects_and_finds_what_the_scanner_does() {
        const GOOD: &str =
            r#"0 7 -1 -0 0.5 -0.25 12345678901234567890.1234567890 "" "x,y:z" "é" "}" null true false"#;
        const ODD: &str =
            r#"007 -01 1. .5 - -.5 1.2.3 1-2 1e3 nul nulll null1 1null truefalse "x\"y" {"a":1} [1] "a""b" "#;
        const NAMES: [&str; 6] = [
            "a",
            "ba",
            "é",
            "a b",
            ":",
            "a name that is so long that it has to span two of the blocks of a row",
        ];
        let [good, odd] = [GOOD, ODD].map(|values| values.split(' ').collect::<Vec<_>>());
        let (names, mut random, mut accepted) = (NAMES.map(String::from), fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let (space, mut is_flat) = (if random.bool() { " " } else { "" }, true);
            let members: Vec<_> = (0..random.usize(1..10))
                .map(|_| {
                    let is_odd = random.u8(..20) == 0;
                    is_flat &= !is_odd;
                    let value = random.choice(if is_odd { &odd } else { &good }).unwrap();
                    format!("\"{}\":{space}{value}", random.choice(NAMES).unwrap())
                })
                .collect();
            let mut row = format!("{{{}}}", members.join(&format!(",{space}"))).into_bytes();
            if random.bool() {
                let at = random.usize(..row.len());
                row.splice(
                    at..at + random.usize(..2),
                    random.choice(*b"\0 ,:{}\"a10.-\xff").filter(|_| random.u8(..4) > 0),
                );
                is_flat = false;
            }
            let mut expected = [None; NAMES.len()];
            let mut all = Vec::new();
            let scanned = each_member(&row, |name, raw| {
                all.push((name.bytes(), raw.0));
                let field = NAMES.iter().position(|wanted| wanted.as_bytes() == &*name.bytes());
                field.map(|field| expected[field].get_or_insert(raw));
            });
            for cpu in Cpu::all() {
                let mut members = FlatMembers::default();
                let count = cpu.run(Split(&mut members, &row));
                assert!(count.is_some() || !is_flat, "{cpu:?} {}", row.escape_ascii());
                if let Some(count) = count {
                    let split = (0..count).map(|index| members.get(&row, index));
                    let split = Vec::from_iter(split.map(|(name, value)| (name.into(), &row[value])));
                    assert_eq!((scanned, &split), (Ok(()), &all), "{cpu:?} {}", row.escape_ascii());
                }
                let mut found = [None; NAMES.len()];
                if cpu.run(FlatRow { row: &row, names: &names, found: &mut found }) {
                    assert_eq!((scanned, found), (Ok(()), expected), "{cpu:?} {}", row.escape_ascii());
                    accepted += 1;
                } else {
                    assert!(!is_flat, "{cpu:?} {}", row.escape_ascii());
                }
            }
        }
        assert!(accepted > 5000);
    }
}
