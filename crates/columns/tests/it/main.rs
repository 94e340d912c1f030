//! Column runs against a plain list of their entries.

mod damage;
mod model;
mod rows;
mod sizes;

use keyfold_columns::{BlockEncoder, ColumnRun, ColumnRunBuilder, EntryBuffer};
use keyfold_index::Run;

type Entries = Vec<(Vec<u8>, Option<Vec<u8>>)>;

/// `entries`, which are sorted, in blocks of at most `block_rows`.
fn build(entries: &Entries, block_rows: usize) -> ColumnRun {
    let (mut builder, mut encoder) = (ColumnRunBuilder::new(Vec::new()), BlockEncoder::default());
    for block in entries.chunks(block_rows) {
        let mut buffer = EntryBuffer::default();
        block.iter().for_each(|(key, entry)| buffer.push(key, entry.as_deref()));
        builder.push(encoder.encode(&buffer)).unwrap();
    }
    ColumnRun::open(Run::from_bytes(builder.finish().unwrap()).unwrap()).unwrap()
}

const HEAD: &[u8] = b"\0\x05\x07";

fn entries_of(values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Entries {
    let entry =
        |(row, value): (usize, &[u8])| (format!("row/{row:06}").into_bytes(), Some([HEAD, value].concat()));
    values.into_iter().enumerate().map(|(row, value)| entry((row, value.as_ref()))).collect()
}
