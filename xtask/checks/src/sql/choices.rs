//! Random choices that can be made plain one at a time, which is how a query is shrunk.

use std::collections::HashSet;

use fastrand::Rng;

use super::decimal::Decimal;
use super::value::{Type, Value};

const TEXTS: [&str; 16] = [
    "a",
    "b",
    "ab",
    "",
    "A",
    "é",
    "a0",
    "abc",
    "É b",
    "12",
    " a ",
    "a%_",
    "it's",
    "日本🙂",
    "\"\\",
    "a long piece of text, which fits in no short form",
];

/// They include a leap day, the end of a year, and both nights when New York's clocks change.
const TIMES: [&str; 8] = [
    "2024-02-29T00:00:00",
    "2024-02-29T13:05:00.5",
    "2024-01-31T13:05:00",
    "2024-03-10T07:30:00",
    "2023-12-31T23:59:59.999",
    "2024-11-03T05:30:00",
    "2024-11-03T06:30:00",
    "1969-07-20T20:17:40",
];

/// A seeded source of choices. Each choice has an id, and a plain one always takes its first option.
///
/// Each branch has a generator of its own, so making one plain leaves the others as they were.
#[derive(Debug)]
pub struct Choices {
    branch: Branch,
    plain: HashSet<u64>,
    made: Vec<u64>,
}

/// The generator of a part of a query, or none if the whole part is plain.
#[derive(Debug)]
pub(super) struct Branch(Option<Rng>);

impl Choices {
    /// The choices of `seed`.
    pub fn new(seed: u64) -> Self {
        Self::with_plain(seed, HashSet::new())
    }

    pub(super) fn with_plain(seed: u64, plain: HashSet<u64>) -> Self {
        Self { branch: Branch(Some(Rng::with_seed(seed))), plain, made: Vec::new() }
    }

    /// The ids of the choices so far that were not plain.
    pub(super) fn made(&self) -> &[u64] {
        &self.made
    }

    fn draw(&mut self) -> Option<u64> {
        let id = Some(self.branch.0.as_mut()?.u64(..)).filter(|id| !self.plain.contains(id));
        self.made.extend(id);
        id
    }

    /// Starts a branch, and gives the one to [`resume`](Self::resume) after it.
    pub(super) fn fork(&mut self) -> Branch {
        let branch = Branch(self.draw().map(Rng::with_seed));
        std::mem::replace(&mut self.branch, branch)
    }

    pub(super) fn resume(&mut self, branch: Branch) {
        self.branch = branch;
    }

    pub(super) fn below(&mut self, count: usize) -> usize {
        self.draw().map_or(0, |id| (id % count as u64) as usize)
    }

    /// A plain chance is false.
    pub(super) fn chance(&mut self, percent: usize) -> bool {
        self.below(100) >= 100 - percent
    }

    pub(super) fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    /// A value that is not null. There are few of each type, so that they often meet.
    pub(super) fn value(&mut self, kind: Type) -> Value {
        match kind {
            Type::Integer => Value::integer(self.pick(&[1, 2, 0, 3, 1, 2, 4, -1, 5, 10, -7])),
            Type::Numeric | Type::Float => {
                let (units, scale) = self.pick(&[
                    (15, 1),
                    (1, 0),
                    (10, 1),
                    (200, 2),
                    (150, 2),
                    (0, 1),
                    (-25, 1),
                    (1, 1),
                    (1225, 2),
                ]);
                Value::Number(Decimal::new(units, scale))
            }
            Type::Text => {
                let among = self.pick(&[3, TEXTS.len()]);
                Value::Text(self.pick(&TEXTS[..among]).into())
            }
            Type::Boolean => Value::Boolean(!self.chance(40)),
            Type::Date => Value::Time(self.pick(&TIMES)[..10].parse().unwrap()),
            Type::Timestamp | Type::TimestampTz => Value::Time(self.pick(&TIMES).parse().unwrap()),
            Type::Json => Value::Text(self.document()),
        }
    }

    fn document(&mut self) -> String {
        let [k, n, first] = [(); 3].map(|()| self.value(Type::Integer));
        let text = serde_json::Value::from(self.value(Type::Text).to_string());
        let day = self.value(Type::Date).spelled(Type::Date);
        match self.below(5) {
            0 => format!(r#"{{"k":{k}}}"#),
            1 => format!(r#"{{"k":null,"s":{text},"o":{{}},"a":[]}}"#),
            _ => format!(r#"{{"k":{k},"s":{text},"day":"{day}","o":{{"n":{n}}},"a":[{first},{k}]}}"#),
        }
    }
}
