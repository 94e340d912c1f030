//! Output: each row as a key and a value, which are the JSON array of its key's columns and a JSON object of all.
//!
//! A row that is taken away and one that is added with the same key make one update.

use std::fmt;
use std::sync::Arc;

use keyfold_group::{Cell, write_cell};
use keyfold_runtime::MemoryMeter;
use keyfold_table::{Change, Changes, ChangesBuilder, Pair, Result};
use keyfold_wire::{Reader, Value, write_json_string};

use crate::batch::WeightedBatch;
use crate::printed::{self, put_value, rest};

/// The most room that is set aside for a commit's changes before they are known.
const MOST_GUESSED_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub(crate) struct OutputNode {
    key_columns: usize,
    /// What comes before each column's value in an object, such as `,"count":`.
    labels: Vec<Vec<u8>>,
}

impl OutputNode {
    pub(crate) fn new(columns: &[String], key_columns: usize) -> Self {
        Self { key_columns, labels: labels(columns) }
    }

    #[inline]
    pub(crate) fn write_key(&self, row: &[u8], out: &mut Vec<u8>) {
        let values = printed::values(row).take(self.key_columns);
        write_array(values, out, |value, out| out.extend_from_slice(value));
    }

    /// Appends a group's key, after its length, and then its value. [`split_pair`] reads that.
    #[inline]
    pub(crate) fn write_pair(&self, key: &[Value<'_>], cells: &[Cell<'_>], out: &mut Vec<u8>) {
        put_value(out, |out| write_array(key, out, Value::write_json));
        let (key_labels, cell_labels) = self.labels.split_at(self.key_columns);
        for (label, value) in key_labels.iter().zip(key) {
            out.extend_from_slice(label);
            value.write_json(out);
        }
        for (label, cell) in cell_labels.iter().zip(cells) {
            out.extend_from_slice(label);
            write_cell(out, cell);
        }
        out.push(b'}');
    }

    #[inline]
    fn write_value(&self, row: &[u8], out: &mut Vec<u8>) {
        for (label, value) in self.labels.iter().zip(printed::values(row)) {
            out.extend_from_slice(label);
            out.extend_from_slice(value);
        }
        out.push(b'}');
    }
}

/// What comes before each column's value in an object.
pub(crate) fn labels(columns: &[String]) -> Vec<Vec<u8>> {
    let labels = columns.iter().enumerate().map(|(index, name)| {
        let mut label = vec![if index == 0 { b'{' } else { b',' }];
        write_json_string(&mut label, name.as_bytes());
        label.push(b':');
        label
    });
    labels.collect()
}

#[inline]
fn write_array<T>(items: impl IntoIterator<Item = T>, out: &mut Vec<u8>, write: impl Fn(T, &mut Vec<u8>)) {
    out.push(b'[');
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(b']');
}

/// The key and the value that [`OutputNode::write_pair`] wrote.
#[inline]
pub(crate) fn split_pair(pair: &[u8]) -> Result<Pair<'_>> {
    let mut reader = Reader::new(pair);
    Ok((reader.bytes()?, reader.rest()))
}

impl fmt::Display for OutputNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.labels.iter().map(|label| String::from_utf8_lossy(&label[2..label.len() - 2]));
        write!(f, "Output [{}]", Vec::from_iter(names).join(", "))
    }
}

/// Gives whole results, a row at a time.
pub(crate) struct RowPrinter {
    output: Arc<OutputNode>,
    text: Vec<u8>,
}

impl RowPrinter {
    pub(crate) fn new(output: Arc<OutputNode>) -> Self {
        Self { output, text: Vec::new() }
    }

    #[inline]
    pub(crate) fn print(&mut self, row: &[u8]) -> Pair<'_> {
        self.text.clear();
        self.output.write_key(row, &mut self.text);
        let key_len = self.text.len();
        self.output.write_value(row, &mut self.text);
        self.text.split_at(key_len)
    }
}

/// Gathers the changes of one commit.
pub(crate) struct ChangePrinter {
    pub(crate) output: Arc<OutputNode>,
    changes: ChangesBuilder,
    text: Vec<u8>,
    meter: MemoryMeter,
    /// The bytes of the last commit's changes, as a guess at the next.
    last_bytes: usize,
}

impl ChangePrinter {
    pub(crate) fn new(output: Arc<OutputNode>, meter: MemoryMeter) -> Self {
        Self { output, changes: ChangesBuilder::default(), text: Vec::new(), meter, last_bytes: 0 }
    }

    #[inline]
    pub(crate) fn add(&mut self, batch: &WeightedBatch<'_>) -> Result<()> {
        let Self { output, changes, text, meter, last_bytes } = self;
        let (mut buffer, mut next_buffer, mut index) = (Vec::new(), Vec::new(), 0);
        while index < batch.len {
            let row = batch.printed(index, &mut buffer);
            let (old, mut new) = if batch.enters(index) { (None, Some(row)) } else { (Some(row), None) };
            index += 1;
            if old.is_some() && index < batch.len && batch.enters(index) {
                let key = printed::prefix(row, output.key_columns);
                new = Some(batch.printed(index, &mut next_buffer)).filter(|next| next.starts_with(key));
                index += usize::from(new.is_some());
            }
            text.clear();
            output.write_key(row, text);
            let key_end = text.len();
            old.inspect(|old| output.write_value(old, text));
            let old_end = text.len();
            new.inspect(|new| output.write_value(new, text));
            let (old, new) = (old.map(|_| &text[key_end..old_end]), new.map(|_| &text[old_end..]));
            // The list of changes grows by doubling.
            meter.make_room(2 * (changes.byte_len() + text.len()))?;
            if changes.is_empty() {
                *changes = ChangesBuilder::with_capacity(match batch.len {
                    // Its flags and lengths. With exactly this room, a lone short change is not moved when it is finished.
                    ..=2 => text.len() + 2 + batch.len,
                    _ => (*last_bytes * 9 / 8).min(MOST_GUESSED_BYTES),
                });
            }
            Change::between(&text[..key_end], old, new).inspect(|&change| changes.push(change));
        }
        Ok(())
    }

    /// The changes, which from now on count against whichever queues hold them.
    pub(crate) fn finish(&mut self) -> Changes {
        self.last_bytes = self.changes.byte_len();
        rest(&mut self.text);
        self.meter.trim();
        self.changes.finish()
    }
}
