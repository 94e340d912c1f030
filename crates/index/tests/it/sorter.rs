use keyfold_index::{Error, Sorter, WriteBuffer};

use crate::model::{Inputs, Model, check, drain, rows, scaled};

#[test]
fn a_sorter_matches_a_stable_sort_under_any_budget_and_leaves_no_file() {
    check(30, |seed| {
        let (mut inputs, directory) = (Inputs::new(seed), tempfile::tempdir().unwrap());
        let mut sorter = Sorter::new([0, 2000, 50_000, usize::MAX][inputs.rng.usize(..4)], directory.path());
        let mut pairs: Vec<_> =
            (0..inputs.rng.usize(..2000)).map(|_| (inputs.key(), Some(inputs.value()))).collect();
        pairs.iter().for_each(|(key, value)| sorter.push(key, value.as_deref().unwrap()).unwrap());
        assert_eq!(directory.path().read_dir().unwrap().count(), 0);
        pairs.sort_by(|a, b| a.0.cmp(&b.0));
        assert_eq!(drain(sorter.finish().unwrap()).unwrap(), pairs);
    });
}

#[test]
fn a_sorter_that_cannot_spill_names_its_directory_and_keeps_what_it_had() {
    let directory = tempfile::tempdir().unwrap();
    let mut sorter = Sorter::new(0, directory.path().join("missing"));
    sorter.push(b"a", b"1").unwrap();
    assert!(matches!(sorter.push(b"b", b"2"), Err(Error::Open { file, .. }) if file.ends_with("missing")));
    assert_eq!(drain(sorter.finish().unwrap()).unwrap(), [(b"a".to_vec(), Some(b"1".to_vec()))]);
}

#[test]
fn a_write_buffer_gives_the_last_write_of_each_key_and_can_be_used_again() {
    check(20, |seed| {
        let (mut inputs, mut buffer) = (Inputs::new(seed), WriteBuffer::default());
        for _ in 0..2 {
            let mut model = Model::new();
            for _ in 0..inputs.rng.usize(..scaled(1000)) {
                let (key, front, back) = (inputs.key(), inputs.value(), inputs.value());
                buffer.push(&key, &[&front, &back]).unwrap();
                model.insert(key, Some([front, back].concat()));
            }
            assert!(buffer.sorted().map(|(key, value)| (key.to_vec(), value.to_vec())).eq(rows(&model)));
            buffer.clear();
        }
    });
}
