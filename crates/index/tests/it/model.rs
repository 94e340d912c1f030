//! Random inputs, and the `BTreeMap` that says what is right.

use std::collections::BTreeMap;

use fastrand::Rng;
use keyfold_index::{Cursor, Direction, KeyRange, Map, Run, RunBuilder};
use quickcheck::{Gen, QuickCheck};

pub(crate) type Entry = (Vec<u8>, Option<Vec<u8>>);
pub(crate) type Model = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

pub(crate) const DIRECTIONS: [Direction; 2] = [Direction::Forward, Direction::Reverse];

/// Runs `property` on `cases` seeds, the same ones each time.
pub(crate) fn check(cases: u64, property: fn(u64)) {
    let cases = if cfg!(miri) { 1 } else { cases };
    QuickCheck::new().rng(Gen::from_size_and_seed(100, 7)).tests(cases).quickcheck(property);
}

/// A number of steps, or a small part of it under Miri, which is thousands of times slower.
pub(crate) fn scaled(steps: usize) -> usize {
    if cfg!(miri) { steps / 30 } else { steps }
}

/// Makes keys of one family, so that they meet, share prefixes and are prefixes of each other.
pub(crate) struct Inputs {
    pub rng: Rng,
    family: u8,
}

impl Inputs {
    pub(crate) fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self { family: rng.u8(..5), rng }
    }

    pub(crate) fn key(&mut self) -> Vec<u8> {
        let rng = &mut self.rng;
        let family = if self.family == 4 { rng.u8(..4) } else { self.family };
        match family {
            0 => (0..rng.usize(..10)).map(|_| [0, 1, 0xff][rng.usize(..3)]).collect(),
            1 => rng.u64(..20_000).to_be_bytes().to_vec(),
            2 => format!("tenant-{:03}/region-{}/{}/state", rng.u8(..12), rng.u8(..3), rng.u16(..400)).into(),
            _ => {
                let (front, back) = (vec![b'p'; 250 + rng.usize(..8)], vec![b's'; rng.usize(..2) * 300]);
                [front, rng.u16(..3000).to_string().into(), back].concat()
            }
        }
    }

    pub(crate) fn value(&mut self) -> Vec<u8> {
        let len = match self.rng.u16(..1000) {
            0 => self.rng.usize(65_530..65_540),
            1..300 => self.rng.usize(60..300),
            _ => self.rng.usize(..3) * 8,
        };
        let mut value = vec![self.rng.u8(..); len];
        self.rng.fill(&mut value[..len.min(8)]);
        value
    }

    pub(crate) fn model(&mut self, max_len: usize) -> Model {
        let len = self.rng.usize(..=max_len) >> self.rng.usize(..3).pow(3);
        (0..len).map(|_| (self.key(), (self.rng.u8(..5) > 0).then(|| self.value()))).collect()
    }

    pub(crate) fn range(&mut self) -> KeyRange {
        let (a, b) = (self.key(), self.key());
        match self.rng.u8(..6) {
            0 => KeyRange::bounds(a..),
            1 => KeyRange::bounds(..=a),
            2 => KeyRange::prefix(&a[..self.rng.usize(..=a.len())]),
            3 => KeyRange::only(a),
            _ => KeyRange::bounds(a..b),
        }
    }
}

pub(crate) fn expected(model: &Model, range: &KeyRange, direction: Direction) -> Vec<Entry> {
    let within = model.iter().filter(|(key, _)| range.contains(key));
    let mut entries: Vec<_> = within.map(|(key, value)| (key.clone(), value.clone())).collect();
    if direction == Direction::Reverse {
        entries.reverse();
    }
    entries
}

pub(crate) fn drain(mut cursor: Cursor) -> keyfold_index::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    while let Some((key, value)) = cursor.next_entry()? {
        entries.push((key.to_vec(), value.map(<[u8]>::to_vec)));
    }
    assert!(!cursor.advance()?, "a finished cursor stays finished");
    Ok(entries)
}

pub(crate) fn rows(model: &Model) -> impl DoubleEndedIterator<Item = (Vec<u8>, Vec<u8>)> {
    model.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?)))
}

pub(crate) fn run_bytes(model: &Model, mut builder: RunBuilder<Vec<u8>>) -> Vec<u8> {
    model.iter().for_each(|(key, value)| builder.push(key, value.as_deref()).unwrap());
    builder.finish().unwrap()
}

pub(crate) fn run_of(model: &Model) -> Run {
    Run::from_bytes(run_bytes(model, RunBuilder::new(Vec::new()))).unwrap()
}

pub(crate) fn map_of(model: &Model) -> Map {
    let mut map = Map::with_filter();
    for (key, value) in model {
        match value {
            Some(value) => map.put(key, value).unwrap(),
            None => map.mark_removed(key).unwrap(),
        }
    }
    map
}
