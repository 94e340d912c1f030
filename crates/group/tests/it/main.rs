//! The grouping crate, through its public interface.

mod cases;
mod custom;
mod mismatches;
mod model;
mod percentile;
mod scale;
mod serde;

use keyfold_group::{Datum, Groups, Number, Value, write_cell};

/// A number as it is written.
fn number(text: &'static str) -> Datum<'static> {
    Value::from(Number::parse(text).unwrap()).into()
}

/// Each group as its values and cells, with a space between them.
fn lines(groups: Groups) -> Vec<String> {
    groups.map(Result::unwrap).map(|group| line(&group.key, group.cells)).collect()
}

fn line<'a>(key: &[Value<'_>], cells: impl IntoIterator<Item = keyfold_group::Cell<'a>>) -> String {
    let cells = cells.into_iter().map(|cell| {
        let mut json = Vec::new();
        write_cell(&mut json, &cell);
        String::from_utf8(json).unwrap()
    });
    key.iter().map(Value::to_string).chain(cells).collect::<Vec<_>>().join(" ")
}
