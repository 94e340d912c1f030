use keyfold_columns::{BLOCK_ROWS, EntryBuffer, Form};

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
