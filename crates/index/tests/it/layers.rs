use keyfold_index::{Cursor, Direction, KeyRange, Layers, Map, Markers, Run, RunBuilder, Stripes};

use crate::model::{DIRECTIONS, Inputs, Model, check, drain, expected, map_of, rows, run_of};

/// Random layers, and what they read as.
fn stack(inputs: &mut Inputs) -> (Layers, Model) {
    let models: Vec<_> = (0..inputs.rng.usize(..7)).map(|_| inputs.model(400)).collect();
    let (maps, runs) = models.split_at(inputs.rng.usize(..=models.len().min(2)));
    (
        Layers::new(maps.iter().map(map_of), runs.iter().map(run_of)),
        models.into_iter().rev().flatten().collect(),
    )
}

#[test]
fn layers_read_as_the_newest_entry_of_each_key() {
    check(60, |seed| {
        let mut inputs = Inputs::new(seed);
        let (layers, model) = stack(&mut inputs);
        assert_eq!(layers.first().unwrap(), rows(&model).next());
        assert_eq!(layers.last().unwrap(), rows(&model).next_back());
        let keys: Vec<_> = (0..50).map(|_| inputs.key()).chain(model.keys().cloned()).collect();
        for (key, value) in keys.iter().zip(layers.get_batch(&keys).unwrap()) {
            assert_eq!(layers.entry(key).unwrap(), model.get(key).map(Option::as_deref));
            assert_eq!(value, model.get(key).and_then(Option::as_deref));
        }
        for range in [KeyRange::all(), inputs.range(), inputs.range()] {
            for direction in DIRECTIONS {
                assert_eq!(
                    drain(layers.cursor(&range, direction)).unwrap(),
                    expected(&model, &range, direction)
                );
            }
        }
    });
}

#[test]
fn merging_keeps_or_drops_markers() {
    check(20, |seed| {
        let (layers, mut model) = stack(&mut Inputs::new(seed));
        for markers in [Markers::Keep, Markers::Drop] {
            let mut builder = RunBuilder::new(Vec::new());
            builder.extend(layers.cursor(&KeyRange::all(), Direction::Forward), markers).unwrap();
            let merged = Run::from_bytes(builder.finish().unwrap()).unwrap();
            model.retain(|_, value| value.is_some() || markers == Markers::Keep);
            assert_eq!(drain(Cursor::merge_all([merged])).unwrap(), Vec::from_iter(model.clone()));
        }
    });
}

#[test]
fn merge_all_shows_equal_keys_in_the_order_of_their_runs() {
    check(20, |seed| {
        let mut inputs = Inputs::new(seed);
        let models: Vec<_> = (0..inputs.rng.usize(..30)).map(|_| inputs.model(200)).collect();
        let merged = drain(Cursor::merge_all(models.iter().map(run_of))).unwrap();
        let mut all: Vec<_> = models.into_iter().flatten().collect();
        all.sort_by(|a, b| a.0.cmp(&b.0));
        assert_eq!(merged, all);
    });
}

#[test]
fn split_ranges_cover_the_range_exactly() {
    check(60, |seed| {
        let mut inputs = Inputs::new(seed);
        let (layers, model) = stack(&mut inputs);
        for range in [KeyRange::all(), inputs.range()] {
            let parts = inputs.rng.usize(..9);
            let ranges = layers.split(&range, parts).unwrap();
            assert!((1..=parts.max(1)).contains(&ranges.len()));
            let joined: Vec<_> =
                ranges.iter().flat_map(|part| expected(&model, part, Direction::Forward)).collect();
            assert_eq!(joined, expected(&model, &range, Direction::Forward));
        }
    });
}

#[test]
fn split_ranges_are_of_similar_size_when_layers_are_skewed() {
    let numbers =
        |range: std::ops::Range<u32>| range.map(|n| (n.to_be_bytes().into(), Some(vec![]))).collect();
    let layers = Layers::new([map_of(&numbers(0..15_000))], [run_of(&numbers(15_000..40_000))]);
    for (start, end) in [(0u32, 40_000u32), (10_000, 20_000), (30_000, 38_000)] {
        let ranges = layers.split(&KeyRange::bounds(start.to_be_bytes()..end.to_be_bytes()), 8).unwrap();
        assert_eq!(ranges.len(), 8);
        for range in ranges {
            let share = drain(layers.cursor(&range, Direction::Forward)).unwrap().len() as f64
                / f64::from(end - start);
            assert!((0.09..0.16).contains(&share), "{share}");
        }
    }
}

#[test]
fn ranges_hold_the_keys_that_their_definitions_say() {
    check(3000, |seed| {
        let mut inputs = Inputs::new(seed);
        let (a, b, key) = (inputs.key(), inputs.key(), inputs.key());
        let prefix = &a[..inputs.rng.usize(..=a.len())];
        assert_eq!(KeyRange::prefix(prefix).contains(&key), key.starts_with(prefix));
        assert_eq!(KeyRange::bounds(&a[..]..=&b[..]).contains(&key), a <= key && key <= b);
        let (one, other) = (inputs.range(), inputs.range());
        assert_eq!(one.intersect(&other).contains(&key), one.contains(&key) && other.contains(&key));
    });
}

#[test]
fn stripes_are_near_the_target_size_and_hold_each_entry_in_its_range() {
    check(20, |seed| {
        let (layers, mut model) = stack(&mut Inputs::new(seed));
        model.retain(|_, value| value.is_some());
        let cursor = layers.cursor(&KeyRange::all(), Direction::Forward);
        let mut entries = Vec::new();
        for stripe in Stripes::new(cursor, Markers::Drop, 10_000, || Ok(Vec::new())) {
            let stripe = stripe.unwrap();
            let run = Run::from_bytes(stripe.out).unwrap();
            let (key, value) = run.last().unwrap().unwrap();
            assert!(run.size() as usize - 2 * key.len() - value.len() < 11_000);
            assert!(run.size() >= 10_000 || stripe.range.end().is_none());
            let held = drain(Cursor::merge_all([run])).unwrap();
            assert_eq!(held, expected(&model, &stripe.range, Direction::Forward));
            entries.extend(held);
        }
        assert_eq!(entries, Vec::from_iter(model));
    });
}

#[test]
fn a_filter_never_hides_a_key_of_a_map_or_of_its_snapshots() {
    let keys: Vec<_> = (0..20_000u32).map(u32::to_le_bytes).collect();
    let run = run_of(&keys.iter().map(|key| (key.to_vec(), Some(b"old".to_vec()))).collect());
    let (mut map, mut snapshots) = (Map::with_filter(), Vec::new());
    for end in [500, 5000, 20_000] {
        keys[..end].iter().for_each(|key| map.put(key, "new").unwrap());
        snapshots.push((map.snapshot(), end));
    }
    keys[100..].iter().for_each(|key| assert!(map.remove(key)));
    assert!(map.heap_bytes() < 5000, "the filter shrinks too");
    for (map, end) in snapshots.into_iter().chain([(map, 100)]) {
        let layers = Layers::new([map], [run.clone()]);
        for (at, key) in keys.iter().enumerate() {
            assert_eq!(layers.get(key).unwrap().unwrap(), if at < end { b"new" } else { b"old" });
        }
    }
}

#[test]
fn estimates_are_near_the_counts_and_no_entry_is_ruled_out() {
    check(30, |seed| {
        let mut inputs = Inputs::new(seed);
        let model = inputs.model(3000);
        let (map, run) = (map_of(&model), run_of(&model));
        for range in std::iter::once(KeyRange::all()).chain((0..20).map(|_| inputs.range())) {
            let count = model.keys().filter(|key| range.contains(key)).count() as u64;
            for layers in [Layers::new([map.clone()], []), Layers::new([], [run.clone()])] {
                // Pages and restarts hold from a few entries to many.
                let estimate = layers.estimate(&range).unwrap();
                assert!(estimate <= 4 * count + 64 && count <= 4 * estimate + 64, "{estimate} for {count}");
                assert!(count == 0 || layers.may_have(&range));
            }
        }
        for key in (0..50).map(|_| inputs.key()).chain(model.keys().cloned()) {
            assert_eq!(map.contains(&key), model.contains_key(&key));
        }
    });
}
