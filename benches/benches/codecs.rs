//! The encodings of predicates and index keys.

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use keyfold_wire::{Dialect, IndexKey, Predicate, Reader};

const PATH: &str = "tenant-0123/region-eu-west/device-0000042/state";

fn predicates(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("predicate");
    let predicate = Predicate::key_starts_with(&PATH[..27]).unwrap();
    let (bytes, mut out) = (predicate.to_bytes(), Vec::new());
    assert_eq!(Predicate::from_bytes(&bytes).unwrap(), predicate);
    group.bench_function("encode", |bencher| {
        bencher.iter(|| {
            out.clear();
            black_box(&predicate).encode(black_box(&mut out));
        })
    });
    group.bench_function("decode", |bencher| bencher.iter(|| Predicate::from_bytes(black_box(&bytes))));
    let row = (PATH.as_bytes(), Some(PATH.repeat(2) + "!"));
    for (name, predicate) in
        [("prefix", predicate), ("substring", Predicate::value_contains("state!").unwrap())]
    {
        let matches = || {
            black_box(&predicate).matches(black_box(row.0), black_box(row.1.as_deref().map(str::as_bytes)))
        };
        assert!(matches());
        group.bench_function(format!("match a {name}"), |bencher| bencher.iter(matches));
    }
}

fn keys(criterion: &mut Criterion) {
    let shapes = [
        ("path", IndexKey::from_text(PATH).unwrap()),
        ("long with escapes", IndexKey::from_i64(0x0102_0304)),
    ];
    for (name, key) in shapes {
        let mut group = criterion.benchmark_group(format!("index key/{name}"));
        let (mut bytes, mut out) = (Vec::new(), Vec::new());
        key.serialize(Dialect::Standard, &mut bytes).unwrap();
        let deserialize = || IndexKey::deserialize(Dialect::Standard, &mut Reader::new(black_box(&bytes)));
        assert_eq!(deserialize().unwrap().unwrap(), key);
        group.bench_function("serialize", |bencher| {
            bencher.iter(|| {
                out.clear();
                black_box(&key).serialize(Dialect::Standard, black_box(&mut out))
            })
        });
        group.bench_function("deserialize", |bencher| bencher.iter(deserialize));
        group.bench_function("skip", |bencher| {
            bencher.iter(|| IndexKey::skip(Dialect::Standard, &mut Reader::new(black_box(&bytes))))
        });
    }
}

/// The limit for the others.
fn copying(criterion: &mut Criterion) {
    let mut out = Vec::new();
    criterion.bench_function("copy a path", |bencher| {
        bencher.iter(|| {
            out.clear();
            black_box(&mut out).extend_from_slice(black_box(PATH.as_bytes()));
        })
    });
    criterion
        .bench_function("copy a path to the heap", |bencher| bencher.iter(|| black_box(PATH).to_owned()));
}

criterion_group!(codecs, predicates, keys, copying);
criterion_main!(codecs);
