use std::collections::BTreeMap;

use fastrand::Rng;
use quickcheck::{Gen, QuickCheck};

use super::*;

/// Most are longer than the head that tests use, and many share it.
fn random_key(random: &mut Rng) -> Vec<u8> {
    Vec::from_iter((0..random.usize(..8)).map(|_| random.choice([0, 1, 255]).unwrap()))
}

fn agrees_with_a_map(seed: u64) {
    let (random, budget) = (&mut Rng::with_seed(seed), Budget::new(256 << 10));
    let (mut state, mut model) = (State::new(&budget), BTreeMap::new());
    for _ in 0..3000 {
        let key = random_key(random);
        match random.u8(..10) {
            0..=4 => {
                let value = vec![random.u8(..); random.usize(..600)];
                state.put(&key, &value).unwrap();
                model.insert(key, value);
            }
            5..=7 => {
                assert_eq!(state.get(&key).unwrap(), model.remove(&key).as_deref());
                state.remove(&key).unwrap();
            }
            8 if random.u8(..30) == 0 => {
                let saved = state.save(|spill| Ok(Run::from_bytes(spill.write_to(Vec::new())?)?)).unwrap();
                state = State::new(&budget);
                state.restore(saved);
            }
            _ => {
                let range = match random.bool() {
                    true => KeyRange::prefix(&key),
                    false => KeyRange::new(&key, random.bool().then(|| random_key(random)).as_deref()),
                };
                let direction = if random.bool() { Direction::Forward } else { Direction::Reverse };
                let mut expected = Vec::from_iter(model.iter().filter(|(key, _)| range.contains(key)));
                if direction == Direction::Forward {
                    expected.reverse();
                }
                let mut few = FewEntries::default();
                if range == KeyRange::prefix(&key) && state.copy_few(&key, &mut few) {
                    let wanted = model.iter().filter(|(key, _)| range.contains(key));
                    assert!(few.iter().eq(wanted.map(|(key, value)| (&key[..], &value[..]))));
                }
                let mut cursor = state.cursor(&range, direction);
                while cursor.advance().unwrap() {
                    let (key, value) = expected.pop().unwrap();
                    assert_eq!((cursor.key(), cursor.value()), (&key[..], &value[..]));
                }
                assert!(expected.is_empty());
            }
        }
    }
    assert!(state.map.in_memory().is_none() && budget.used(Share::Queries) <= 2 * RECOUNT_BYTES);
}

#[test]
fn a_state_that_spills_agrees_with_a_map_for_keys_of_any_length() {
    QuickCheck::new().rng(Gen::from_size_and_seed(100, 1)).tests(10).quickcheck(agrees_with_a_map as fn(u64));
}
