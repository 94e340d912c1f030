use fastrand::Rng;
use keyfold_columns::{BLOCK_ROWS, BlockEncoder, ColumnCursor, ColumnRun, ColumnRunBuilder, EntryBuffer};
use keyfold_index::{Direction, Error, KeyRange, Result, Run};

use crate::{Entries, rows};

fn read_all(file: Vec<u8>) -> Result<Entries> {
    let mut cursor =
        ColumnCursor::new(ColumnRun::open(Run::from_bytes(file)?)?, &KeyRange::all(), Direction::Forward);
    let mut entries = Entries::new();
    while cursor.advance()? {
        entries.push(cursor.entry().map(|(key, entry)| (key.to_vec(), entry.map(Vec::from)))?);
    }
    Ok(entries)
}

#[test]
fn a_flipped_bit_is_reported_and_never_gives_a_wrong_row() {
    let random = &mut Rng::with_seed(3);
    let (entries, mut buffer) = (rows::table(random, BLOCK_ROWS / 8), EntryBuffer::default());
    entries.iter().for_each(|(key, entry)| buffer.push(key, entry.as_deref()));
    let mut builder = ColumnRunBuilder::new(Vec::new());
    builder.push(BlockEncoder::default().encode(&buffer)).unwrap();
    let file = builder.finish().unwrap();
    assert_eq!(read_all(file.clone()).unwrap(), entries);
    for _ in 0..300 {
        let mut file = file.clone();
        let at = random.usize(..file.len());
        file[at] ^= 1 << random.u8(..8);
        assert!(matches!(read_all(file), Err(Error::Damaged { .. })), "byte {at}");
    }
}

#[test]
fn a_run_of_rows_is_not_taken_for_one_of_columns() {
    let file = keyfold_index::RunBuilder::new(Vec::new()).finish().unwrap();
    assert!(matches!(read_all(file), Err(Error::Damaged { .. })));
}
