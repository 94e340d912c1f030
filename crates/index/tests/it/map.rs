use std::thread;

use keyfold_index::{Error, KeyRange, MAX_KEY_LEN, Map, Meter};

use crate::model::{DIRECTIONS, Inputs, Model, check, expected, rows, scaled};

fn assert_matches(map: &Map, model: &Model, inputs: &mut Inputs) {
    assert_eq!(map.len(), model.len());
    assert_eq!((map.first(), map.last()), (rows(model).next(), rows(model).next_back()));
    let keys: Vec<_> = (0..50).map(|_| inputs.key()).chain(model.keys().step_by(7).cloned()).collect();
    for (key, value) in keys.iter().zip(map.get_batch(&keys)) {
        assert_eq!(map.entry(key), model.get(key).map(Option::as_deref));
        assert_eq!(value, model.get(key).and_then(Option::as_deref));
    }
    for range in [KeyRange::all(), inputs.range(), inputs.range()] {
        for direction in DIRECTIONS {
            let (mut all, mut shown) = (map.cursor(&range, direction), map.cursor(&range, direction));
            for (key, value) in expected(model, &range, direction) {
                assert_eq!(all.next_entry(), Some((&key[..], value.as_deref())));
                if let Some(value) = value {
                    assert_eq!(shown.next_row(), Some((&key[..], &value[..])));
                }
            }
            assert_eq!((all.next_entry(), shown.next_row()), (None, None));
            let (mut rest, mut shown) = (map.cursor(&range, direction), map.cursor(&range, direction));
            assert_eq!(rest.next_row(), shown.next_row());
            rest.for_each_row(|key, value| assert_eq!(shown.next_row(), Some((key, value))));
            assert_eq!(shown.next_row(), None);
        }
    }
}

fn write(map: &mut Map, model: &mut Model, inputs: &mut Inputs, removals_in_ten: u8) {
    let key = inputs.key();
    if inputs.rng.u8(..10) < removals_in_ten {
        let key = model.range(key.clone()..).next().map_or(key, |(key, _)| key.clone());
        assert_eq!(map.remove(&key), model.remove(&key).is_some());
    } else if inputs.rng.u8(..8) == 0 {
        map.mark_removed(&key).unwrap();
        model.insert(key, None);
    } else {
        let value = inputs.value();
        let (front, back) = value.split_at(inputs.rng.usize(..=value.len()));
        map.put_parts(&key, &[front, back]).unwrap();
        model.insert(key, Some(value));
    }
}

#[test]
fn a_map_and_its_snapshots_match_the_model_as_it_grows_and_shrinks() {
    check(16, |seed| {
        let mut inputs = Inputs::new(seed);
        let (mut map, mut model, mut snapshots) = (Map::new(), Model::new(), Vec::new());
        let steps = inputs.rng.usize(..scaled(4000));
        for removals_in_ten in [0, 1, 5, 9, 10] {
            for _ in 0..steps {
                write(&mut map, &mut model, &mut inputs, removals_in_ten);
            }
            snapshots.push((map.snapshot(), model.clone()));
        }
        model.keys().for_each(|key| assert!(map.remove(key)));
        assert!(map.is_empty() && map.heap_bytes() < 20_000, "{map:?}");
        snapshots.iter().for_each(|(map, model)| assert_matches(map, model, &mut inputs));
    });
}

/// Small enough for Miri to look for data races in.
#[test]
fn clones_on_two_threads_share_pages_and_append_to_one_chunk() {
    let mut map = Map::new();
    (0..70).for_each(|key| map.put([key], [key; 70]).unwrap());
    let threads = [100, 101].map(|byte| {
        let mut map = map.clone();
        thread::spawn(move || {
            (0..80).step_by(4).for_each(|key| map.put([key], [byte; 70]).unwrap());
            (1..70).step_by(4).for_each(|key| assert!(map.remove([key])));
            for key in 0..70 {
                let value = [Some([byte; 70]), None, Some([key; 70]), Some([key; 70])][usize::from(key % 4)];
                assert_eq!(map.get([key]), value.as_ref().map(|value| &value[..]));
            }
        })
    });
    drop(map);
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

#[test]
#[cfg_attr(miri, ignore = "needs more speed than Miri has")]
fn clones_written_on_several_threads_stay_apart() {
    let mut inputs = Inputs::new(1);
    let (mut map, mut model) = (Map::new(), Model::new());
    (0..3000).for_each(|_| write(&mut map, &mut model, &mut inputs, 0));
    thread::scope(|scope| {
        for seed in 0..4 {
            let (mut map, mut model, mut inputs) = (map.clone(), model.clone(), Inputs::new(seed));
            scope.spawn(move || {
                (0..3000).for_each(|_| write(&mut map, &mut model, &mut inputs, 3));
                assert_matches(&map, &model, &mut inputs);
            });
        }
    });
    assert_matches(&map, &model, &mut inputs);
}

#[test]
fn a_meter_counts_what_snapshots_keep_until_they_are_dropped() {
    check(8, |seed| {
        let (mut inputs, meter) = (Inputs::new(seed), Meter::default());
        let (mut map, mut model, mut unmetered) = (Map::metered(&meter, true), Model::new(), Map::new());
        let mut cursors = Vec::new();
        for removals_in_ten in [0, 0, 5, 9] {
            for _ in 0..scaled(2000) {
                write(&mut map, &mut model, &mut inputs, removals_in_ten);
                unmetered.put(inputs.key(), "").unwrap();
            }
            match cursors.len() {
                0 => assert_eq!(meter.bytes(), map.heap_bytes()),
                _ => assert!(meter.bytes() > map.heap_bytes()),
            }
            cursors.push(map.cursor(&KeyRange::all(), DIRECTIONS[0]));
            cursors.iter_mut().for_each(|cursor| _ = cursor.next_entry());
        }
        thread::spawn(move || drop(cursors)).join().unwrap();
        assert_eq!(meter.bytes(), map.heap_bytes());
        drop(map);
        assert_eq!(meter.bytes(), 0);
    });
}

#[test]
#[cfg_attr(miri, ignore = "needs more speed than Miri has")]
fn removing_and_overwriting_give_memory_back() {
    for value in [&[1; 16][..], &[1; 500]] {
        let mut map = Map::new();
        let keys = || (0..20_000u64).map(|n| (n * 7919 % 20_000).to_be_bytes());
        keys().for_each(|key| map.put(key, value).unwrap());
        let full = map.heap_bytes();
        keys().chain(keys()).chain(keys()).for_each(|key| map.put(key, value).unwrap());
        assert!(map.heap_bytes() < 3 * full);
        keys().skip(200).for_each(|key| assert!(map.remove(key)));
        assert!(map.heap_bytes() < full / 25, "{} of {full}", map.heap_bytes());
    }
}

#[test]
#[cfg_attr(miri, ignore = "needs more speed than Miri has")]
fn keys_are_taken_up_to_the_limit_and_refused_past_it() {
    let key = |n: usize| [vec![n as u8 % 2; MAX_KEY_LEN - 1], vec![n as u8]].concat();
    let mut map = Map::new();
    (0..200).for_each(|n| map.put(key(n), [n as u8]).unwrap());
    (0..200).for_each(|n| assert_eq!(map.get(key(n)), Some(&[n as u8][..])));
    let long = vec![0; MAX_KEY_LEN + 1];
    assert!(matches!(map.put(&long, ""), Err(Error::TooLong { limit: MAX_KEY_LEN, .. })));
    assert!(matches!(map.mark_removed(&long), Err(Error::TooLong { .. })));
    assert_eq!((map.get(&long), map.len()), (None, 200));
}
