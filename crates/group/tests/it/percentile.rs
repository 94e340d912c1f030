//! Percentiles, against arithmetic on whole numbers.

use keyfold_group::{Aggregator, CellError, Datum, GroupState, Grouping, Number, RowSerde, Value};
use keyfold_runtime::MemoryMeter;

use crate::number;

fn percentile(fraction: &'static str) -> [Aggregator; 1] {
    [Aggregator::percentile(0, Number::parse(fraction).unwrap())]
}

#[test]
fn it_is_exact_through_merges_and_retractions() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..200 {
        let percent = random.i128(0..=100);
        let aggregators = [Aggregator::percentile(0, Number::from_scaled(percent, 2))];
        let size = [50, i128::from(i64::MAX), 10_i128.pow(25)][random.usize(..3)];
        let numbers =
            Vec::from_iter((0..random.usize(1..40)).map(|_| (random.i128(-size..size), random.u32(..4))));
        let datum =
            |&(units, scale): &(i128, u32)| [Datum::from(Value::from(Number::from_scaled(units, scale)))];
        let expected = |numbers: &[(i128, u32)]| {
            let mut units =
                Vec::from_iter(numbers.iter().map(|&(units, scale)| units * 10_i128.pow(3 - scale)));
            units.sort_unstable();
            let place = percent * (units.len() as i128 - 1);
            let (low, high) = (units[(place / 100) as usize], units[((place + 99) / 100) as usize]);
            vec![Ok(Datum::from(Value::from(Number::from_scaled(
                low * 100 + (high - low) * (place % 100),
                5,
            ))))]
        };

        let grouping = Grouping::new(aggregators.clone());
        let mut groupers = grouping.groupers((0..3).map(|_| RowSerde::new(0, 0))).unwrap();
        numbers
            .iter()
            .for_each(|number| groupers[random.usize(..3)].add(&Vec::new(), &datum(number)).unwrap());
        assert_eq!(grouping.finish(groupers).unwrap().next().unwrap().unwrap().cells, expected(&numbers));

        let (mut state, meter) = (GroupState::new(&aggregators), &mut MemoryMeter::unlimited());
        numbers.iter().for_each(|number| state.update(&aggregators, &datum(number), true, meter).unwrap());
        for (gone, number) in numbers.iter().enumerate() {
            assert_eq!(Vec::from_iter(state.cells()), expected(&numbers[gone..]));
            state.update(&aggregators, &datum(number), false, meter).unwrap();
        }
        assert_eq!(Vec::from_iter(state.cells()), [Ok(Datum::NULL)]);
    }
}

#[test]
fn what_cannot_be_summed_spoils_it() {
    let result = |fraction, values: &[Datum<'_>]| {
        let mut grouper = Grouping::new(percentile(fraction)).grouper(RowSerde::new(0, 0)).unwrap();
        values.iter().for_each(|value| grouper.add(&Vec::new(), std::slice::from_ref(value)).unwrap());
        grouper.finish().unwrap().next().unwrap().unwrap().cells.remove(0)
    };
    assert_eq!(result("0.5", &[number("1e30"), Datum::NULL, number("3e30")]), Ok(number("2e30")));
    assert_eq!(result("7", &[1.into(), 2.into()]), Ok(2.into()));
    assert_eq!(result("0", &[1.into(), 2.into(), "x".into()]), Err(CellError::NotANumber));
    assert_eq!(result("0.5", &[1.into(), number("1e999999999")]), Err(CellError::OutOfRange));
    assert_eq!(result("1e-999999999", &[1.into()]), Err(CellError::OutOfRange));
}
