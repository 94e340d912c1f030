//! Many filters on one batch.

use std::collections::BTreeMap;
use std::time::Instant;

use keyfold_rows::{Expr, Filter, Value, whole_value};
use quickcheck::{Gen, QuickCheck};

use crate::watch::filter_index::{FilterIndex, TESTS};
use crate::watch::topics::Topics;
use crate::{Change, ChangeKind, Changes};

const VALUES: [&str; 9] = ["1", "1.0", r#""1""#, "2", "2.5", "3", r#""a""#, "true", "null"];

fn random_filter(random: &mut fastrand::Rng, depth: u8) -> Filter {
    let (all, key) = (Filter::all(), random.u8(..12).to_string());
    match (random.u8(..12), depth.checked_sub(1)) {
        (0..3, Some(depth)) => Ok(random_filter(random, depth).and(random_filter(random, depth))),
        (3..6, Some(depth)) => random_filter(random, depth).or(random_filter(random, depth)),
        (6, Some(depth)) => random_filter(random, depth).not(),
        (7, _) => [Filter::key, Filter::prefix, Filter::contains][random.usize(..3)](all, &key),
        (9, _) => {
            let subject = random.choice([Expr::Key, Expr::field("x"), Expr::field("o.z")]).unwrap();
            let listed = (0..random.u8(..4)).map(|_| whole_value(random.choice(VALUES).unwrap().as_bytes()));
            Ok(Filter::from_expr(Expr::In(subject.into(), listed.collect())))
        }
        (8, _) if random.u8(..4) == 0 => Ok(all),
        _ => {
            let (name, value) = (random.choice(["x", "y", "o.z"]).unwrap(), random.choice(VALUES).unwrap());
            let op = ["=", "!=", "<", "<=", ">", ">="][random.usize(..if value == "null" { 2 } else { 6 })];
            all.field(&format!("{name} {op} {value}"))
        }
    }
    .unwrap()
}

fn random_batch(random: &mut fastrand::Rng, len: usize) -> Changes {
    let mut row = || {
        let [x, y, z] = [(); 3].map(|()| random.choice(VALUES).unwrap());
        let row = format!(r#"{{"x":{x},"y":{y},"f{}":1,"o":{{"z":{z}}}}}"#, random.u16(..600));
        (random.u8(..5) > 0).then_some(row.into_bytes())
    };
    let rows: Vec<_> = (0..len).map(|key| (key.to_string(), row(), row())).collect();
    rows.iter()
        .filter_map(|(key, old, new)| Change::between(key.as_bytes(), old.as_deref(), new.as_deref()))
        .collect()
}

/// Tests each filter on each row.
fn naive_share(batch: &Changes, filter: &Filter, keys_only: bool) -> Changes {
    let seen = batch.iter().filter_map(|change| {
        let [before, after] =
            [change.old, change.new].map(|row| row.is_some_and(|row| filter.matches(change.key, row)));
        Some(Change { kind: ChangeKind::between(before, after)?, ..change }.without_values_if(keys_only))
    });
    seen.collect()
}

#[test]
fn each_filter_gets_what_testing_every_row_would_give_it() {
    fn holds(seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut index, mut filters) = (FilterIndex::default(), BTreeMap::new());
        // Now and then there are more fields than one pass parses, or more changes than one chunk holds.
        let rare_fields = if random.u8(..15) == 0 { 600 } else { 0 };
        let rare =
            |number: usize| Filter::all().field(&format!("f{number} {} 2", ["<", "!="][number % 2])).unwrap();
        let mut waiting: Vec<_> = (0..rare_fields).map(rare).collect();
        for round in 0..3 {
            waiting.extend((0..random.u8(..12)).map(|_| random_filter(&mut random, 2)));
            for (number, filter) in waiting.drain(..).enumerate() {
                let (name, keys_only) = ((round, number), random.u8(..4) == 0);
                filters.insert(name, (index.insert(&filter, keys_only, name), filter, keys_only));
            }
            filters.retain(|_, (id, ..)| {
                random.u8(..5) > 0 || {
                    index.remove(*id);
                    false
                }
            });
            let len = if rare_fields == 0 && random.u8(..10) == 0 { 700 } else { random.usize(..15) };
            let (batch, mut shares) = (random_batch(&mut random, len), BTreeMap::new());
            index.deal(&batch, |name, share| {
                assert!(!share.is_empty() && shares.insert(*name, share.clone()).is_none());
            });
            for (name, (_, filter, keys_only)) in &filters {
                assert_eq!(
                    shares.remove(name).unwrap_or_default(),
                    naive_share(&batch, filter, *keys_only),
                    "{filter:?}"
                );
            }
            assert!(shares.is_empty());
        }
    }
    QuickCheck::new().rng(Gen::from_size_and_seed(100, 1)).tests(80).quickcheck(holds as fn(_));
}

fn watching(count: usize, comparison: impl Fn(usize) -> String) -> Topics {
    let mut topics = Topics::new(0);
    (0..count).for_each(|number| _ = topics.find_or_add(&comparison(number).parse().unwrap(), false));
    topics
}

#[test]
fn filters_that_match_the_same_rows_share_their_bytes() {
    let mut topics = watching(100, |number| format!("n != {number}"));
    let matching = [Change::insert(b"a", br#"{"n":-1}"#), Change::insert(b"b", br#"{"n":-2}"#)];
    for others in [None, Some(Change::insert(b"c", b"{}"))] {
        let (batch, mut shares) = (Changes::from_iter(matching.into_iter().chain(others)), Vec::new());
        topics.deal(&batch, |_, share| shares.push(share.clone()));
        assert_eq!(shares, vec![Changes::from_iter(matching); 100]);
        let first = if others.is_none() { &batch } else { &shares[0] };
        assert!(shares.iter().all(|share| share.as_bytes().as_ptr() == first.as_bytes().as_ptr()));
    }
}

#[test]
fn a_thousand_filters_do_not_parse_a_row_a_thousand_times() {
    let row = format!(r#"{{"n":"text","o":{{"n":1}},"rest":[{}0]}}"#, "0,".repeat(100_000));
    let batch = Changes::from_iter([Change::insert(b"a", row.as_bytes())]);
    for comparison in ["n != [#]", "f# = 1", "o.f# != 1"] {
        let [one, thousand] = [1, 1000].map(|count| {
            let mut topics = watching(count, |number| comparison.replace('#', &number.to_string()));
            let time = |_| {
                let start = Instant::now();
                topics.deal(&batch, |_, _| unreachable!("no filter matches"));
                start.elapsed()
            };
            (0..3).map(time).min().unwrap()
        });
        assert!(
            thousand < 100 * one,
            "{comparison}: {one:?} for one filter, and {thousand:?} for a thousand"
        );
    }
}

#[test]
fn a_change_is_tested_against_only_the_lists_and_alternatives_that_name_it() {
    let changes = [
        Change::insert(b"k7", br#"{"a":7,"b":-7,"total":9}"#),
        Change::between(b"k-3", Some(br#"{"a":3,"total":9}"#), Some(br#"{"a":-3,"b":-3,"total":9}"#))
            .unwrap(),
        Change::insert(b"other", br#"{"a":0.5,"total":9}"#),
    ];
    let batch = Changes::from_iter(changes);
    let conditions =
        ["a IN ($1, $2)", "a = $1 OR b = $2", "(a = $1 OR b IN ($1, $2)) AND total > 5", "_key IN ($3, $4)"];
    for condition in conditions {
        let [ten, many] = [10, 10_000].map(|count: i64| {
            let mut index = FilterIndex::default();
            for number in 1..=count {
                let keys = [number, -number].map(|number| Value::from(format!("k{number}")));
                let parameters = [&[number.into(), (-number).into()], &keys[..]].concat();
                let bound = Filter::sql_with(condition, &parameters).unwrap().expr().clone();
                index.insert(&Filter::from_expr(bound), false, number);
            }
            let (before, mut shares) = (TESTS.get(), Vec::new());
            index.deal(&batch, |number, share| shares.push((*number, share.clone())));
            shares.sort_by_key(|(number, _)| *number);
            assert_eq!(
                shares,
                [(3, Changes::from_iter([changes[1]])), (7, Changes::from_iter([changes[0]]))]
            );
            TESTS.get() - before
        });
        assert!(ten == many && many <= 5, "{condition}: {ten} tests among ten, and {many} among many");
    }
}
