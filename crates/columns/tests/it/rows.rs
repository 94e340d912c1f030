//! Random rows: mostly alike, and now and then as odd as JSON allows or odder.

use fastrand::Rng;

use crate::{Entries, HEAD};

const NAMES: &[&str] = &[
    "a",
    "b",
    "c",
    "a.b",
    "b.c",
    "",
    ".",
    r"\u0061",
    r"caf\u00e9",
    "café",
    r"\ud800",
    "a name of more than thirty-two bytes",
];
/// What queries ask for.
pub(crate) const PATHS: &[&str] = &[
    "a", "b", "c", "a.b", "a.b.c", "b.c", "b.a", "c.c.c", "", ".", "a.", "café", "rare3", "a.rare3",
    "a.rare.3", "z",
];
const NUMBERS: &[&str] = &[
    "0",
    "-0",
    "-0.0",
    "0.00",
    "1.50",
    "1.5",
    "-7",
    "1e3",
    "1E+3",
    "0.000000000000000001",
    "0.12345678901234567",
    "9223372036854775807",
    "-9223372036854775808",
    "9999999999999999",
    "123456789012345678901234567890",
];
const STRINGS: &[&str] =
    &["", "x", "7", "1.50", "é", r"\u00e9", r#"q\"q"#, r"\\", r"\ud800", r"\ud83d\ude00", r"\/", "{"];
const WORDS: &[&str] = &["carefully ", "final ", "deposits ", "sleep ", "ironic ", "ÿ", "\u{7f}"];

/// How a table's rows are made.
struct Style {
    /// One choice in so many is odd.
    oddness: u32,
    /// The choices that are not odd come from this seed, and so are the same in each row.
    usual: Rng,
    random: Rng,
}

impl Style {
    fn pick(&mut self, count: usize) -> usize {
        let usual = self.usual.usize(..count);
        if self.random.u32(..self.oddness) == 0 { self.random.usize(..count) } else { usual }
    }

    fn space(&mut self, out: &mut Vec<u8>) {
        out.extend(["", "", "", "", " ", "\n\t ", "\r"][self.pick(7)].bytes());
    }

    fn object(&mut self, depth: usize, out: &mut Vec<u8>) {
        out.push(b'{');
        let (members, first) = (self.pick(6), self.pick(NAMES.len()));
        for member in 0..members {
            out.extend((member > 0).then_some(b','));
            self.space(out);
            let name = match self.pick(24) {
                0 | 1 => format!("rare{}{}", [".", ""][self.pick(2)], self.random.u8(..200)),
                2 => NAMES[self.pick(NAMES.len())].into(),
                _ => NAMES[(first / 4 + member) % NAMES.len()].into(),
            };
            out.extend(format!("\"{name}\"").bytes());
            self.space(out);
            out.push(b':');
            self.space(out);
            // One odd value leaves the rest of the row as usual.
            let after = self.usual.fork();
            self.value(depth, out);
            self.usual = after;
        }
        self.space(out);
        out.push(b'}');
    }

    fn value(&mut self, depth: usize, out: &mut Vec<u8>) {
        let text = match self.pick(if depth < 3 { 17 } else { 14 }) {
            0 => self.random.i16(..).to_string(),
            1 => format!("{}", f64::from(self.random.i32(-999..999)) / 8.0),
            2 => self.random.choice(NUMBERS).unwrap().to_string(),
            3 => format!("\"{}\"", self.random.choice(STRINGS).unwrap()),
            4 => format!("\"{}\"", self.random.choice(&STRINGS[..8]).unwrap()),
            5 => format!(
                "\"{}\"",
                String::from_iter((0..self.random.u8(..60)).map(|_| *self.random.choice(WORDS).unwrap()))
            ),
            6 => self.random.choice(["true", "false", "null"]).unwrap().into(),
            7 => self.random.choice(["null", "3", "4"]).unwrap().into(),
            8 => self.random.choice(["[]", "[ 1, {\"b\": 2} ]", "{}", "{\"c\":1}"]).unwrap().into(),
            9 => self.random.choice(["null", "\"x\"", "\"y\""]).unwrap().into(),
            13 if self.random.bool() => "null".into(),
            10..=13 => format!(
                "\"199{}-0{}-{}\"",
                self.random.u8(..10),
                self.random.u8(1..3),
                self.random.u8(10..29)
            ),
            _ => return self.object(depth + 1, out),
        };
        out.extend(text.bytes());
    }

    fn entry(&mut self) -> Option<Vec<u8>> {
        let mut entry = HEAD.to_vec();
        entry[1] = self.random.u8(..128);
        self.space(&mut entry);
        self.object(0, &mut entry);
        self.space(&mut entry);
        let at = self.random.usize(..entry.len());
        match self.random.u32(..self.oddness.saturating_mul(12)) {
            0 => return None,
            1 => entry.truncate(at),
            2 => entry[at] = self.random.u8(..),
            3 => entry.insert(at, self.random.choice(*b"\x80 ,}\"0").unwrap()),
            4 => entry = std::iter::repeat_with(|| self.random.u8(..)).take(at).collect(),
            5 if at == 0 => entry.extend([b' '; 40_000]),
            _ => {}
        }
        Some(entry)
    }
}

pub(crate) fn key(random: &mut Rng) -> Vec<u8> {
    let start = random.choice([&b""[..], b"k", b"a prefix that is longer than thirty-two bytes/"]).unwrap();
    start.iter().copied().chain((0..random.u8(..8)).map(|_| random.choice(*b"\0ab\xff").unwrap())).collect()
}

pub(crate) fn table(random: &mut Rng, rows: usize) -> Entries {
    let keys: std::collections::BTreeSet<_> = (0..rows).map(|_| key(random)).collect();
    let (usual, oddness) = (random.fork(), random.choice([1, 10, 300, u32::MAX]).unwrap());
    keys.into_iter()
        .map(|key| (key, Style { oddness, usual: usual.clone(), random: random.fork() }.entry()))
        .collect()
}
