use keyfold_columns::{BLOCK_ROWS, EntryBuffer, FieldReader, Form};
use keyfold_rows::field;

use crate::{build, entries_of};

fn bytes_a_row(values: &[String]) -> u64 {
    build(&entries_of(values), BLOCK_ROWS).file().size() / values.len() as u64
}

#[test]
fn names_are_stored_once_numbers_as_numbers_and_repeated_text_by_dictionary() {
    let row = |id| {
        format!(
            r#"{{"order_number": {id}, "price": {}.{:02}, "ship": {{"city": "{}"}}}}"#,
            id % 90,
            id % 100,
            ["Oslo", "Lima"][id % 2]
        )
    };
    let values: Vec<_> = (0..BLOCK_ROWS).map(row).collect();
    assert!(build(&entries_of(&values), BLOCK_ROWS).block(0).unwrap().heads().unwrap().are_all_shredded());
    assert!(bytes_a_row(&values) <= 9, "{}", bytes_a_row(&values));
}

#[test]
fn names_that_rows_do_not_share_get_no_columns() {
    let values: Vec<_> = (0..BLOCK_ROWS)
        .map(|id| format!(r#"{{"id":{id},"votes":{{"user-{id}":1,"user-{}":2}}}}"#, 7 * id + 1))
        .collect();
    assert_eq!(
        build(&entries_of(&values), BLOCK_ROWS).block(0).unwrap().heads().unwrap().form(9),
        Form::Shredded
    );
    assert!(bytes_a_row(&values) < values[0].len() as u64 * 2 / 3, "{}", bytes_a_row(&values));
}

#[test]
fn only_objects_that_share_fields_suit_columns() {
    let suits = |value: &dyn Fn(usize) -> String| {
        let mut buffer = EntryBuffer::default();
        entries_of((0..200).map(value)).iter().for_each(|(key, entry)| buffer.push(key, entry.as_deref()));
        buffer.suits_columns()
    };
    assert_eq!(suits(&|id| format!(r#"{{"id":{id}}}"#)), Some(true));
    assert_eq!(suits(&|id| format!(r#"{{"{id}":1}}"#)), Some(false));
    assert_eq!(suits(&|id| format!("[{id}]")), Some(false));
    assert_eq!(suits(&|id| if id % 50 == 0 { "x".repeat(9000) } else { r#"{"id":1}"#.into() }), Some(false));
}

#[test]
fn rows_of_many_shapes_are_also_kept_whole_within_their_plain_size() {
    let row = |id: usize| {
        let members = (0..10)
            .filter(|bit| id >> bit & 1 == 1)
            .map(|bit| format!(r#","optional_field_{bit}":{}"#, id % 7));
        format!(r#"{{"id":{id},"rare{id}":null{}}}"#, String::from_iter(members))
    };
    let values: Vec<_> = (0..BLOCK_ROWS).map(row).collect();
    let (entries, plain) = (entries_of(&values), values.iter().map(String::len).sum::<usize>() / BLOCK_ROWS);
    let run = build(&entries, BLOCK_ROWS);
    let mut found = vec![None; 2];
    for _ in 0..2 {
        let keys = [Some(&entries[77].0[..]), Some(b"row/0000770")];
        run.entries_of(keys, |at, entry| found[at] = entry.map(Vec::from)).unwrap();
        assert_eq!(std::mem::replace(&mut found, vec![None; 2]), [entries[77].1.clone(), None]);
    }
    assert!(
        entries.iter().all(|(key, entry)| run.entry(key).unwrap().unwrap().as_deref() == entry.as_deref())
    );
    for name in ["optional_field_3", "rare9"] {
        let mut reader = FieldReader::new(name);
        reader.read(&run, &run.block(0).unwrap(), &Vec::from_iter(0..BLOCK_ROWS)).unwrap();
        assert!((0..BLOCK_ROWS).all(|row| reader.column().value(row) == field(values[row].as_bytes(), name)));
    }
    // The part after a block's columns is its shapes, which start with their count of steps.
    assert_eq!(run.file().get([0, 0, 0, 0, 0, 0, 5, 0, 0]).unwrap().unwrap()[0], 1);
    assert!(bytes_a_row(&values) < plain as u64 * 4 / 5);
}
