use fastrand::Rng;
use keyfold_columns::{
    BLOCK_ROWS, BlockEncoder, ColumnCursor, ColumnRun, ColumnRunBuilder, EntryBuffer, FieldReader, Form,
};
use keyfold_index::{Direction, Error, KeyRange, Result, Run};

use crate::{Entries, rows};

/// Every entry, and then the values of some fields. A block that keeps its rows whole has each value twice.
fn read_all(file: Vec<u8>) -> Result<(Entries, Vec<String>)> {
    let run = ColumnRun::open(Run::from_bytes(file)?)?;
    let mut cursor = ColumnCursor::new(run.clone(), &KeyRange::all(), Direction::Forward);
    let (mut entries, mut values) = (Entries::new(), Vec::new());
    while cursor.advance()? {
        entries.push(cursor.entry().map(|(key, entry)| (key.to_vec(), entry.map(Vec::from)))?);
    }
    let block = run.block(0)?;
    let heads = block.heads()?;
    let rows = Vec::from_iter((0..block.rows()).filter(|&row| heads.form(row) == Form::Shredded));
    for mut reader in rows::PATHS.iter().copied().map(FieldReader::new) {
        reader.read(&run, &block, &rows)?;
        values.extend((0..rows.len()).map(|at| reader.column().value(at).to_string()));
    }
    Ok((entries, values))
}

#[test]
fn a_flipped_bit_is_reported_and_never_gives_a_wrong_row() {
    let random = &mut Rng::with_seed(3);
    let (entries, mut buffer) = (rows::table(random, BLOCK_ROWS / 8), EntryBuffer::default());
    entries.iter().for_each(|(key, entry)| buffer.push(key, entry.as_deref()));
    let mut builder = ColumnRunBuilder::new(Vec::new());
    builder.push(BlockEncoder::default().encode(&buffer)).unwrap();
    let file = builder.finish().unwrap();
    let whole = read_all(file.clone()).unwrap();
    assert_eq!(whole.0, entries);
    for _ in 0..300 {
        let mut file = file.clone();
        let at = random.usize(..file.len());
        file[at] ^= 1 << random.u8(..8);
        // What no read has touched is left for `verify` to find.
        let outcome = read_all(file.clone()).and_then(|found| {
            assert!(found == whole, "byte {at}");
            Run::from_bytes(file)?.verify()
        });
        assert!(matches!(outcome, Err(Error::Damaged { .. })), "byte {at}");
    }
}

#[test]
fn a_run_of_rows_is_not_taken_for_one_of_columns() {
    let file = keyfold_index::RunBuilder::new(Vec::new()).finish().unwrap();
    assert!(matches!(read_all(file), Err(Error::Damaged { .. })));
}
