use std::fs::{self, File};
use std::io::{self, Write};

use keyfold_index::{Direction, Error, KeyRange, Layers, Run, RunBuilder};
use keyfold_wire::frame;

use crate::model::{DIRECTIONS, Inputs, Model, check, drain, expected, rows, run_bytes, run_of, scaled};

const FOOTER_LEN: usize = 36;

#[test]
fn a_run_matches_the_model_with_and_without_its_hash_index() {
    check(40, |seed| {
        let mut inputs = Inputs::new(seed);
        let model = inputs.model(scaled(1500));
        for builder in [RunBuilder::new(Vec::new()), RunBuilder::for_scans(Vec::new())] {
            let run = Run::from_bytes(run_bytes(&model, builder)).unwrap();
            assert_eq!(
                (run.len(), run.len() - run.markers()),
                (model.len() as u64, rows(&model).count() as u64)
            );
            assert_eq!(run.first().unwrap(), rows(&model).next());
            assert_eq!(run.last().unwrap(), rows(&model).next_back());
            let keys: Vec<_> = (0..100).map(|_| inputs.key()).chain(model.keys().cloned()).collect();
            for (key, value) in keys.iter().zip(run.get_batch(&keys).unwrap()) {
                assert_eq!(run.entry(key).unwrap(), model.get(key).map(Option::as_deref));
                assert_eq!(value, model.get(key).and_then(Option::as_deref));
            }
            for range in (0..6).map(|_| inputs.range()).chain([KeyRange::all()]) {
                for direction in DIRECTIONS {
                    assert_eq!(
                        drain(run.cursor(&range, direction)).unwrap(),
                        expected(&model, &range, direction)
                    );
                }
            }
            run.verify().unwrap();
        }
    });
}

#[test]
fn keys_and_ranges_are_found_across_a_section_boundary() {
    const BOUNDARY: u32 = 1 << 19;
    let mut builder = RunBuilder::new(Vec::new());
    (0..BOUNDARY + 100).for_each(|n| builder.push(&n.to_be_bytes(), Some(&n.to_le_bytes())).unwrap());
    let run = Run::from_bytes(builder.finish().unwrap()).unwrap();
    let near = BOUNDARY - 20..BOUNDARY + 20;
    let model: Model = near.clone().map(|n| (n.to_be_bytes().into(), Some(n.to_le_bytes().into()))).collect();
    for n in near.clone() {
        assert_eq!(run.get(n.to_be_bytes()).unwrap(), Some(&n.to_le_bytes()[..]));
        for range in [near.start..n, n..near.end] {
            let range = KeyRange::bounds(range.start.to_be_bytes()..range.end.to_be_bytes());
            for direction in DIRECTIONS {
                assert_eq!(
                    drain(run.cursor(&range, direction)).unwrap(),
                    expected(&model, &range, direction)
                );
            }
        }
    }
}

#[test]
fn keys_and_values_larger_than_any_buffer_round_trip() {
    let entry = |n: u8| ([vec![7; 70_000], vec![n]].concat(), Some(vec![n; usize::from(n) * 300_000]));
    let model: Model = (0..4).map(entry).collect();
    let run = run_of(&model);
    model.iter().for_each(|(key, value)| assert_eq!(run.get(key).unwrap(), value.as_deref()));
    assert_eq!(drain(run.cursor(&KeyRange::all(), Direction::Forward)).unwrap(), Vec::from_iter(model));
}

#[test]
fn a_key_out_of_order_is_refused_and_the_builder_goes_on() {
    let mut builder = RunBuilder::new(Vec::new());
    builder.push(b"bb", Some(b"1")).unwrap();
    for key in [&b"bb"[..], b"b", b"a", b""] {
        assert!(matches!(builder.push(key, None), Err(Error::OutOfOrder)));
    }
    builder.push(b"c", Some(b"2")).unwrap();
    assert_eq!(Run::from_bytes(builder.finish().unwrap()).unwrap().len(), 2);
}

#[test]
fn a_run_that_lost_a_write_cannot_be_finished() {
    struct FailsOnce(bool);
    impl Write for FailsOnce {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            if std::mem::take(&mut self.0) { Err(io::ErrorKind::StorageFull.into()) } else { Ok(bytes.len()) }
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut builder = RunBuilder::new(FailsOnce(true));
    assert!(matches!(builder.push(b"a", Some(&vec![0; 8 << 20])), Err(Error::Write(_))));
    let _ = builder.push(b"b", None);
    assert!(matches!(builder.finish(), Err(Error::Write(_))));
}

fn three_blocks() -> (Model, Vec<u8>) {
    let entry =
        |n: usize| (format!("key-{n:04}").into(), (!n.is_multiple_of(9)).then(|| vec![n as u8; n % 7 * 30]));
    let model = (0..100).map(entry).collect();
    let bytes = run_bytes(&model, RunBuilder::new(Vec::new()));
    (model, bytes)
}

#[test]
fn a_flipped_bit_anywhere_is_reported_at_its_block_and_never_gives_a_wrong_row() {
    let (model, bytes) = three_blocks();
    let body_len = bytes.len() - FOOTER_LEN - 3 * 4;
    for at in (0..bytes.len()).filter(|at| at % 13 == 0 || at + 300 > bytes.len()) {
        let mut damaged = bytes.clone();
        damaged[at] ^= 1 << (at % 8);
        let error = Run::from_bytes(damaged).and_then(|run| {
            for (key, value) in &model {
                assert!(run.entry(key).is_err() || run.entry(key).unwrap() == Some(value.as_deref()));
            }
            for direction in DIRECTIONS {
                let mut cursor = run.cursor(&KeyRange::all(), direction);
                for (key, value) in expected(&model, &KeyRange::all(), direction) {
                    let Ok(entry) = cursor.next_entry() else {
                        assert!(cursor.advance().is_err(), "damage is never skipped");
                        break;
                    };
                    assert_eq!(entry, Some((&key[..], value.as_deref())));
                }
            }
            run.verify()
        });
        let Err(Error::Damaged { offset, .. }) = error else { panic!("a flip at {at} gave {error:?}") };
        assert!(at >= body_len || offset as usize == at / 4096 * 4096);
    }
}

#[test]
fn a_run_that_is_cut_short_or_extended_is_refused() {
    let (_, bytes) = three_blocks();
    let changed = (0..bytes.len()).map(|len| bytes[..len].to_vec());
    for changed in changed.chain([bytes[1..].to_vec(), [&bytes[..], &[0]].concat(), bytes.repeat(2)]) {
        assert!(matches!(Run::from_bytes(changed), Err(Error::Damaged { .. })));
    }
}

#[test]
fn nonsense_under_right_checksums_causes_no_panic_or_hang() {
    check(1500, |seed| {
        let ((model, mut bytes), mut inputs) = (three_blocks(), Inputs::new(seed));
        let body_len = bytes.len() - FOOTER_LEN - 3 * 4;
        let (body, checksums) = bytes.split_at_mut(body_len);
        for _ in 0..inputs.rng.usize(1..40) {
            let at = if inputs.rng.bool() {
                inputs.rng.usize(..body_len)
            } else {
                body_len - inputs.rng.usize(1..900)
            };
            body[at] = [0, 0xff, inputs.rng.u8(..)][inputs.rng.usize(..3)];
        }
        for (number, block) in body.chunks(4096).enumerate() {
            checksums[4 * number..][..4]
                .copy_from_slice(&(frame::checksum(&[block]) ^ number as u32).to_le_bytes());
        }
        let read = Run::from_bytes(bytes).and_then(|run| {
            run.verify().unwrap();
            let keys: Vec<_> = model.keys().collect();
            let ranges = [KeyRange::all(), KeyRange::bounds("key-0030".."key-0070")];
            let scans =
                ranges.iter().flat_map(|range| DIRECTIONS.map(|way| drain(run.cursor(range, way)).map(drop)));
            scans.fold(run.get_batch(&keys).map(drop), Result::and)
        });
        assert!(matches!(read, Ok(()) | Err(Error::Damaged { .. })));
    });
}

#[test]
fn errors_name_the_file_and_the_offset_or_version() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("7.run");
    assert!(Run::open(&path).unwrap_err().to_string().contains("7.run"));
    File::create(&path).unwrap();
    assert!(matches!(Run::open(&path), Err(Error::Damaged { offset: 0, .. })));

    let (_, mut bytes) = three_blocks();
    bytes[5000] ^= 1;
    fs::write(&path, &bytes).unwrap();
    let message = Run::open(&path).unwrap().verify().unwrap_err().to_string();
    assert!(message.contains("7.run is damaged at offset 4096"), "{message}");

    let mut footer = bytes.split_off(bytes.len() - FOOTER_LEN).split_off(frame::HEADER_LEN);
    footer[16] = 2;
    frame::put(&mut bytes, |out| out.extend(footer));
    fs::write(&path, &bytes).unwrap();
    assert!(Run::open(&path).unwrap_err().to_string().contains("7.run is a run of format version 2"));
}

#[test]
fn a_file_that_was_read_once_or_verified_reads_the_same_again() {
    let model: Model = (0..3000u32).map(|n| (n.to_be_bytes().into(), Some(vec![n as u8; 3000]))).collect();
    let mut file = keyfold_index::TempFile::new().unwrap();
    file.write_all(&run_bytes(&model, RunBuilder::new(Vec::new()))).unwrap();
    let run = Run::from_temp_file(file).unwrap();
    for direction in DIRECTIONS {
        let entries = drain(run.cursor(&KeyRange::all(), direction).read_once()).unwrap();
        assert!(entries == expected(&model, &KeyRange::all(), direction));
        run.verify().unwrap();
    }
}

/// It was written by another process, and so with another seed.
#[test]
fn a_stored_run_of_version_1_is_read() {
    let run = Run::from_bytes(&include_bytes!("../vectors/version-1.run")[..]).unwrap();
    let (model, _) = three_blocks();
    let layers = Layers::new([], [run]);
    model.iter().for_each(|(key, value)| assert_eq!(layers.entry(key).unwrap(), Some(value.as_deref())));
    assert_eq!(drain(layers.cursor(&KeyRange::all(), Direction::Forward)).unwrap(), Vec::from_iter(model));
}
