//! Rust values come back as they were put, or are refused.

use std::collections::BTreeMap;

use keyfold_store::{Store, Typed};
use keyfold_table::ErrorKind;
use serde::Serialize;

fn typed<T>() -> Typed<T> {
    Store::in_memory().open_or_create("t").unwrap().typed()
}

#[test]
fn floats_come_back_to_the_last_bit() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut doubles = vec![55.393536131272924, -0.0, f64::MAX, f64::MIN_POSITIVE, 5e-324];
    doubles.extend((0..5000).flat_map(|_| [random.f64() * 100.0, f64::from_bits(random.u64(..))]));
    doubles.retain(|double| double.is_finite());
    // The first is rounded wrongly if it is read as an f64 on the way.
    let mut singles = vec![7.038531e-26, -0.0, f32::MAX, 1e-45];
    singles.extend((0..5000).map(|_| f32::from_bits(random.u32(..))).filter(|single| single.is_finite()));

    let table = typed::<(Vec<f64>, Vec<f32>)>();
    table.put("k", &(doubles.clone(), singles.clone())).unwrap();
    let read = table.get("k").unwrap().unwrap();
    assert!(read.0.into_iter().map(f64::to_bits).eq(doubles.into_iter().map(f64::to_bits)));
    assert!(read.1.into_iter().map(f32::to_bits).eq(singles.into_iter().map(f32::to_bits)));
}

#[test]
fn a_float_that_json_cannot_hold_is_refused_wherever_it_is() {
    #[derive(Serialize)]
    enum Reading {
        Plain(f64),
        Pair(u128, f32),
        Named { level: Option<f64> },
        Many(Vec<BTreeMap<u8, (f64,)>>),
    }
    let table = typed::<Reading>();
    for float in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        let readings = [
            Reading::Plain(float),
            Reading::Pair(1, float as f32),
            Reading::Named { level: Some(float) },
            Reading::Many(vec![BTreeMap::from([(1, (float,))])]),
        ];
        for reading in readings {
            let error = table.put("k", &reading).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Invalid);
            assert!(error.to_string().contains(&float.to_string()), "{error}");
        }
    }
    assert_eq!(table.table().get("k").unwrap(), None);
    table.put("k", &Reading::Named { level: None }).unwrap();
}

#[test]
fn an_update_to_nan_leaves_the_row_as_it_was() {
    let table = typed::<f64>();
    table.put("k", &1.5).unwrap();
    assert_eq!(table.update("k", |_| Some(f64::NAN)).unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(table.get("k").unwrap(), Some(1.5));
}
