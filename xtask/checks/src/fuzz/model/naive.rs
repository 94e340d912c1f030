//! Rows, filters and groups, done the plain way.

use std::collections::{BTreeMap, BTreeSet};

use keyfold::{Filter, Query, Scan};
use serde_json::{Value, json};

use crate::fuzz::choices::Choices;

pub(super) type Rows = BTreeMap<String, String>;

const GROUPS: [&str; 3] = ["x", "y", "z,\"z\""];
const NUMBERS: [Option<f64>; 6] = [Some(1.0), Some(2.5), Some(-4.0), Some(7.25), Some(100.0), None];

/// A row of the model, whose numbers add up exactly as floats.
pub(super) struct Row {
    pub(super) key: String,
    group: &'static str,
    number: Option<f64>,
    padding: String,
}

impl Row {
    pub(super) fn choose(choices: &mut Choices<'_>) -> Self {
        let key = format!("{}{}", choices.pick(&["a/", "b/", "a"]), choices.below(6));
        let (group, number) = (choices.pick(&GROUPS), choices.pick(&NUMBERS));
        Self { key, group, number, padding: "p".repeat(choices.pick(&[1, 1, 2, 200])) }
    }

    /// About 300 KB of rows, among whose keys are those that are chosen.
    pub(super) fn many_alike() -> impl Iterator<Item = Self> {
        (0..120).map(|row| Self {
            key: format!("{}{}", ["a/", "b/", "a"][row % 3], row / 3),
            group: GROUPS[row / 2 % GROUPS.len()],
            number: NUMBERS[row / 7 % NUMBERS.len()],
            padding: "p".repeat(2400 + row % 2),
        })
    }

    fn number_or(&self, null: &str) -> String {
        self.number.map_or(null.into(), |number| number.to_string())
    }

    pub(super) fn json(&self) -> String {
        let Self { key, group, padding, .. } = self;
        format!(r#"{{"k":"{key}","g":{},"n":{},"p":"{padding}"}}"#, json!(group), self.number_or("null"))
    }

    pub(super) const CSV_HEADER: &str = "k,g,n,p\r\n";

    pub(super) fn csv(&self) -> String {
        format!(
            "{},\"{}\",{},{}\r\n",
            self.key,
            self.group.replace('"', "\"\""),
            self.number_or(""),
            self.padding
        )
    }
}

fn member(row: &str, name: &str) -> Value {
    serde_json::from_str::<Value>(row).map_or(Value::Null, |row| row[name].clone())
}

/// A filter, and the same test in plain Rust.
#[derive(Clone, Debug)]
pub(super) struct Selection(pub(super) Filter, fn(&str, &str) -> bool);

impl Selection {
    pub(super) fn choose(choices: &mut Choices<'_>) -> Self {
        let all = Filter::all();
        let (filter, test): (_, fn(&str, &str) -> bool) = match choices.below(9) {
            0 => (Ok(all), |_, _| true),
            1 => (all.prefix("a/"), |key, _| key.starts_with("a/")),
            2 => (all.key("b/1"), |key, _| key == "b/1"),
            3 => (all.contains("pp"), |_, row| row.contains("pp")),
            4 => (all.value("text"), |_, row| row == "text"),
            5 => (all.field("n > 1"), |_, row| member(row, "n").as_f64() > Some(1.0)),
            6 => (all.field("n = 2.5"), |_, row| member(row, "n").as_f64() == Some(2.5)),
            7 => (all.field("g = y").and_then(|all| all.field("n <= 1")), |_, row| {
                member(row, "g") == "y" && member(row, "n").as_f64().is_some_and(|number| number <= 1.0)
            }),
            _ => (all.prefix("a").and_then(|all| all.field("g = x")), |key, row| {
                key.starts_with('a') && member(row, "g") == "x"
            }),
        };
        Self(filter.unwrap(), test)
    }

    pub(super) fn of(&self, rows: &Rows) -> Rows {
        rows.clone().into_iter().filter(|(key, row)| self.1(key, row)).collect()
    }

    /// With `top`, only the two largest groups.
    pub(super) fn query(&self, top: bool) -> Query {
        let query = Query::new("g", "count,sum:n,min:n,max:n,distinct:p").unwrap().filter(self.0.clone());
        if top { query.order_by("count:desc").unwrap().limit(2) } else { query }
    }

    pub(super) fn groups_of(&self, rows: &Rows, top: bool) -> Rows {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for row in self.of(rows).into_values() {
            groups.entry(member(&row, "g").as_str().map(String::from)).or_default().push(row);
        }
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by_key(|(_, rows)| std::cmp::Reverse(rows.len()));
        let summarise = |(group, rows): (Option<String>, Vec<String>)| {
            let numbers = || rows.iter().filter_map(|row| member(row, "n").as_f64());
            let [sum, min, max] = [std::ops::Add::add, f64::min, f64::max]
                .map(|combine| numbers().reduce(combine).map_or("null".into(), |number| number.to_string()));
            let paddings: BTreeSet<_> =
                rows.iter().filter_map(|row| member(row, "p").as_str().map(str::len)).collect();
            let (group, count, distinct) = (json!(group), rows.len(), paddings.len());
            let row = format!(
                r#"{{"g":{group},"count":{count},"sum_n":{sum},"min_n":{min},"max_n":{max},"distinct_p":{distinct}}}"#
            );
            (format!("[{group}]"), row)
        };
        groups.into_iter().take(if top { 2 } else { usize::MAX }).map(summarise).collect()
    }
}

/// A scan, and the same done on a map.
pub(super) struct Reading {
    pub(super) selection: Selection,
    from: &'static str,
    order: &'static [&'static str],
    reverse: bool,
    limit: Option<usize>,
}

impl Reading {
    pub(super) fn choose(choices: &mut Choices<'_>) -> Self {
        Self {
            selection: Selection::choose(choices),
            from: choices.pick(&["", "a/3", "a2"]),
            order: choices.pick::<&[_]>(&[&[], &[], &["n"], &["g", "n"]]),
            reverse: choices.one_in(2),
            limit: choices.pick(&[None, Some(2)]),
        }
    }

    pub(super) fn unlimited(self) -> Self {
        Self { limit: None, ..self }
    }

    pub(super) fn scan(&self) -> Scan {
        let (order_by, limit) =
            (self.order.iter().map(|&field| field.into()).collect(), self.limit.map(|rows| rows as u64));
        Scan { reverse: self.reverse, order_by, limit, ..Scan::from(self.selection.0.clone()) }
            .starting_at(self.from)
    }

    pub(super) fn of(&self, rows: &Rows) -> Vec<(String, String)> {
        let mut rows = Vec::from_iter(self.selection.of(rows).split_off(self.from));
        // A field holds numbers or text, never both, and each number is a whole count of quarters.
        let rank = |value: Value| {
            (value.as_f64().map(|number| (number * 4.0) as i64), value.as_str().map(String::from))
        };
        rows.sort_by_cached_key(|(_, row)| {
            Vec::from_iter(self.order.iter().map(|field| rank(member(row, field))))
        });
        if self.reverse {
            rows.reverse();
        }
        rows.truncate(self.limit.unwrap_or(usize::MAX));
        rows
    }
}

pub(super) fn text(bytes: impl AsRef<[u8]>) -> String {
    String::from_utf8(bytes.as_ref().into()).unwrap()
}

pub(super) fn list(rows: keyfold::Rows) -> Vec<(String, String)> {
    rows.map(Result::unwrap).map(|(key, value)| (text(key), text(value))).collect()
}
