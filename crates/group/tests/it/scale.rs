//! The paths that only many rows reach.

use keyfold_group::Function::{Avg, Count, Distinct, Max, Min, Sum};
use keyfold_group::{Aggregator, Column, Grouping, RowSerde, Sort, SortColumn};

use crate::lines;

/// Texts too long to go without the dictionary.
fn texts(numbers: &[i64]) -> (Vec<u8>, Vec<[u32; 2]>) {
    let bytes = numbers.iter().flat_map(|number| format!("key{number:09}").into_bytes()).collect();
    (bytes, (0..numbers.len() as u32).map(|row| [row * 12, row * 12 + 12]).collect())
}

#[test]
fn keys_that_repeat_only_after_look_ups_have_stopped_are_still_merged() {
    const KEYS: i64 = 150_000;
    let keys: Vec<i64> = (0..KEYS + 20_000).map(|row| row % KEYS).collect();
    let values: Vec<i64> = (0..keys.len() as i64).collect();
    let grouping = Grouping::new([Aggregator::Rows, Aggregator::Of(Sum, 0)]).unordered();
    let mut grouper = grouping.grouper(RowSerde::new(1, 0)).unwrap();
    grouper.add_columns(keys.len(), &[Column::integers(&keys)], &[Column::integers(&values)]).unwrap();
    let mut seen = vec![false; KEYS as usize];
    for group in grouper.finish().unwrap().map(Result::unwrap) {
        let key = group.key[0].as_number().unwrap().as_i64().unwrap();
        let expected = if key < 20_000 { [2, 2 * key + KEYS] } else { [1, key] };
        assert_eq!(group.cells, expected.map(|cell| Ok(cell.into())));
        assert!(!std::mem::replace(&mut seen[key as usize], true));
    }
    assert!(seen.iter().all(|&seen| seen));
}

#[test]
fn keys_that_come_round_again_take_memory_by_groups_and_not_by_rows() {
    const KEYS: i64 = 140_000;
    let keys: Vec<i64> = (0..KEYS).map(|key| key * 1_000_003).collect();
    let mut grouper =
        Grouping::new([Aggregator::Rows]).unordered().memory(32 << 20).grouper(RowSerde::new(1, 0)).unwrap();
    (0..9).for_each(|_| grouper.add_columns(keys.len(), &[Column::integers(&keys)], &[]).unwrap());
    let groups = grouper.finish().unwrap();
    assert!(!groups.spilled());
    assert!(groups.map(|group| group.unwrap().cells).eq((0..KEYS).map(|_| vec![Ok(9.into())])));
}

#[test]
fn sums_with_nulls_and_changing_scales_stay_exact_when_keys_recur() {
    let (keys, ones) = (Vec::from_iter((0..3000).map(|row| row % 3)), [1; 3000]);
    let nulls = Vec::from_iter(keys.iter().map(|&key| key == 2));
    let aggregators =
        [Aggregator::Rows, Aggregator::Of(Count, 0), Aggregator::Of(Sum, 0), Aggregator::Of(Avg, 1)];
    let mut grouper = Grouping::new(aggregators).grouper(RowSerde::new(1, 0)).unwrap();
    for (scale, nulls, float) in [(0, None, 0.5), (2, Some(&nulls[..]), 4096.0), (1, None, 0.25)] {
        let floats = [float; 3000];
        let inputs =
            [Column::decimals(&ones, scale), Column::floats(&floats)].map(|column| column.with_nulls(nulls));
        grouper.add_columns(keys.len(), &[Column::integers(&keys)], &inputs).unwrap();
    }
    let mean = 4096.75 / 3.0;
    let expected = [
        format!("0 3000 3000 1110 {mean}"),
        format!("1 3000 3000 1110 {mean}"),
        "2 3000 2000 1100 0.375".into(),
    ];
    assert_eq!(lines(grouper.finish().unwrap()), expected);
}

#[test]
fn sums_that_share_a_word_stay_exact_at_each_size_of_addend() {
    const ROWS: usize = 20_000;
    let sums = (0..3).map(|column| Aggregator::Of(Sum, column));
    let grouping = Grouping::new(sums.chain([Aggregator::Rows, Aggregator::Of(Min, 0)]));
    for bits in [10, 11, 12, 45, 46, 47] {
        let (low, high) = (-1 << bits, (1 << bits) - 1);
        for addends in [[low, high, low], [high, low, high], [low; 3], [high; 3]] {
            let columns = addends.map(|addend| vec![addend; ROWS]);
            let groups = grouping.run(ROWS, &[], &columns.each_ref().map(|column| Column::integers(column)));
            let [a, b, c] = addends.map(|addend| i128::from(addend) * ROWS as i128);
            assert_eq!(lines(groups.unwrap()), [format!("{a} {b} {c} {ROWS} {}", addends[0])]);
        }
    }
}

#[test]
fn threads_with_large_dictionaries_agree_on_keys() {
    let keys: Vec<i64> = (0..140_000).map(|row| row * 7919 % 20_000).collect();
    let (bytes, spans) = texts(&keys);
    let grouping = Grouping::new([Aggregator::Rows, Aggregator::Of(Max, 0)]);
    let groups =
        grouping.run(keys.len(), &[Column::texts(&bytes, &spans)], &[Column::integers(&keys)]).unwrap();
    assert!(lines(groups).into_iter().eq((0..20_000).map(|key| format!(r#""key{key:09}" 7 {key}"#))));
}

#[test]
fn a_large_result_is_ordered_in_parts() {
    const KEYS: i64 = 70_000;
    let keys: Vec<i64> = (0..KEYS).map(|row| row * 7919 % KEYS).collect();
    let (column, order) = ([Column::integers(&keys)], [Sort::descending(SortColumn::Cell(0))]);
    let grouping = Grouping::new([Aggregator::Of(Sum, 0)]).order_by(order);
    let parts = grouping.run(keys.len(), &column, &column).unwrap().into_parts();
    assert!(parts.len() > 1);
    assert!(parts.into_iter().flat_map(lines).eq((0..KEYS).rev().map(|key| format!("{key} {key}"))));
}

#[test]
fn a_limit_on_keys_needs_no_spill() {
    let keys: Vec<i64> = (0..60_000).map(|row| row * 7919 % 30_000).collect();
    let (bytes, spans) = texts(&keys);
    let grouping =
        Grouping::new([Aggregator::Rows]).order_by([Sort::descending(SortColumn::Key(0))]).memory(256 << 10);
    let run = |grouping: Grouping| grouping.run(keys.len(), &[Column::texts(&bytes, &spans)], &[]).unwrap();
    assert!(run(grouping.clone()).spilled());
    let top = run(grouping.limit(2));
    assert!(!top.spilled());
    assert_eq!(lines(top), [r#""key000029999" 2"#, r#""key000029998" 2"#]);
}

#[test]
fn one_group_can_have_more_distinct_values_than_fit_in_memory() {
    let values: Vec<i64> = (0..80_000).map(|row| row * 7919 % 50_000).collect();
    let grouping = Grouping::new([Aggregator::Of(Distinct, 0), Aggregator::Rows]).memory(64 << 10);
    let groups = grouping.run(values.len(), &[], &[Column::integers(&values)]).unwrap();
    assert!(groups.spilled());
    assert_eq!(lines(groups), ["50000 80000"]);
}

#[test]
fn a_float_sum_outgrows_its_words() {
    // The first sets the unit, and the others are as large as that unit allows.
    let floats: Vec<f64> = (0..300_000).map(|row| if row < 1024 { 1.0 } else { 7.75 }).collect();
    let mut grouper = Grouping::new([Aggregator::Of(Sum, 0)]).grouper(RowSerde::new(0, 0)).unwrap();
    grouper.add_columns(floats.len(), &[], &[Column::floats(&floats)]).unwrap();
    assert_eq!(lines(grouper.finish().unwrap()), ["2318088"]);
}
