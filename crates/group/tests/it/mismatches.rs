//! Keys and groupers that do not belong together.

use keyfold_group::{Aggregator, Column, Error, Function, Grouping, KeySerde, NoRoom, RowSerde, Value};

fn counting() -> Grouping {
    Grouping::new([Aggregator::Rows])
}

#[test]
fn a_key_with_more_columns_than_its_serde_is_refused() {
    let (key, column) = (vec!["Oslo".into(), "north".into()], Column::integers(&[1]));
    for columns in [0, 1] {
        let mut serde = RowSerde::new(columns, 1 << 20);
        assert_eq!(serde.serialize(&key, &mut [0; 16]), Err(NoRoom));
        let mut grouper = counting().grouper(serde).unwrap();
        assert!(matches!(grouper.add(&key, &[]), Err(Error::Mismatch(_))));
        assert!(matches!(grouper.add_columns(1, &[column, column], &[]), Err(Error::Mismatch(_))));
    }
}

#[test]
fn the_columns_that_a_key_lacks_are_null_whatever_key_came_before() {
    let mut grouper = counting().grouper(RowSerde::new(2, 1 << 20)).unwrap();
    grouper.add(&vec!["Oslo".into(), "north".into()], &[]).unwrap();
    grouper.add(&vec!["Oslo".into()], &[]).unwrap();
    let seconds: Vec<_> = grouper.finish().unwrap().map(|group| group.unwrap().key[1].clone()).collect();
    assert_eq!(seconds, [Value::Null, "north".into()]);
}

#[test]
fn groupers_of_other_keys_aggregators_or_limits_are_not_merged() {
    let others = [
        (counting(), 2),
        (Grouping::new([Aggregator::Of(Function::Count, 0)]), 1),
        (Grouping::new([Aggregator::Rows, Aggregator::Rows]), 1),
        (counting().limit(1), 1),
    ];
    for other in others {
        let groupers = [(counting(), 1), other].map(|(grouping, columns)| {
            let mut grouper = grouping.grouper(RowSerde::new(columns, 1 << 20)).unwrap();
            grouper.add(&vec!["Oslo".into(); columns], &[]).unwrap();
            grouper
        });
        assert!(matches!(counting().finish(groupers.into()), Err(Error::Mismatch(_))));
    }
}
