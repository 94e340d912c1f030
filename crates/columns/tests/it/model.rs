use fastrand::Rng;
use keyfold_columns::{BLOCK_ROWS, ColumnCursor, ColumnRun, FieldReader, Form, Selector, Verdict};
use keyfold_index::{Direction, KeyRange};
use keyfold_rows::parse::raw_field;
use keyfold_rows::{Comparison, Expr, Filter, Op, field};
use keyfold_wire::Reader;
use quickcheck::{Gen, QuickCheck};

use crate::rows::{self, PATHS};
use crate::{Entries, build, entries_of};

fn check(cases: u64, property: fn(u64)) {
    QuickCheck::new().rng(Gen::from_size_and_seed(100, 1)).tests(cases).quickcheck(property);
}

/// Some entries, the rows in each block, and their run.
fn random_run(random: &mut Rng) -> (Entries, usize, ColumnRun) {
    let rows = random.choice([0, 1, 40, 400, 400, 1500]).unwrap();
    let (entries, block_rows) = (rows::table(random, rows), random.choice([17, 200, BLOCK_ROWS]).unwrap());
    let run = build(&entries, block_rows);
    (entries, block_rows, run)
}

fn value_of(entry: &[u8]) -> Option<&[u8]> {
    let mut reader = Reader::new(entry);
    (0..3).try_for_each(|_| reader.varint().map(drop)).ok().map(|()| reader.rest())
}

/// A comparison with a value that some row has.
fn random_filter(random: &mut Rng, entries: &Entries) -> Filter {
    let mut test = || {
        let path = *random.choice(PATHS).unwrap();
        let row = random.choice(entries).and_then(|(_, entry)| value_of(entry.as_ref()?)).unwrap_or_default();
        let op = random.choice([Op::Eq, Op::Ne, Op::Lt, Op::Le, Op::Gt, Op::Ge]).unwrap();
        Comparison::new(path, op, field(row, path).into_owned()).map_or_else(|_| Filter::all(), Filter::from)
    };
    let (first, second) = (test(), test());
    match random.u8(..8) {
        0 => first.and(second),
        1 => first.or(second).unwrap(),
        2 => first.not().unwrap(),
        3 => first.contains("1").unwrap(),
        4 => first.or(Filter::all().prefix("k").unwrap()).unwrap(),
        5 => {
            let [left, right] = [(); 2].map(|()| Expr::field(*random.choice(&PATHS[..3]).unwrap()).into());
            Filter::from_expr(Expr::Compare(
                left,
                random.choice([Op::Eq, Op::Ne, Op::Lt, Op::Ge]).unwrap(),
                right,
            ))
        }
        _ => first,
    }
}

#[test]
fn any_json_and_any_bytes_come_back_unchanged() {
    check(150, |seed| {
        let random = &mut Rng::with_seed(seed);
        let (entries, _, run) = random_run(random);
        assert_eq!(run.entries(), entries.len() as u64);
        for key in entries.iter().map(|(key, _)| key.clone()).chain((0..100).map(|_| rows::key(random))) {
            let expected =
                entries.binary_search_by(|(other, _)| other.cmp(&key)).ok().map(|at| entries[at].1.clone());
            assert_eq!(run.has_key(&key).unwrap(), expected.is_some());
            assert_eq!(run.entry(&key).unwrap().map(|entry| entry.map(Vec::from)), expected);
        }
    });
}

#[test]
fn a_cursor_gives_its_range_and_judges_as_the_filter_does() {
    check(100, |seed| {
        let random = &mut Rng::with_seed(seed);
        let (entries, _, run) = random_run(random);
        for direction in [Direction::Forward, Direction::Reverse].repeat(3) {
            let range =
                KeyRange::new(rows::key(random), Some(&rows::key(random)[..]).filter(|_| random.bool()));
            let range = if random.u8(..3) == 0 { KeyRange::all() } else { range };
            let (filter, skips) = (random_filter(random, &entries), random.bool());
            let matches = |key: &[u8], entry: &Option<Vec<u8>>| {
                entry.as_deref().and_then(value_of).is_some_and(|value| filter.matches(key, value))
            };
            let mut expected: Entries =
                entries.iter().filter(|(key, _)| range.contains(key)).cloned().collect();
            if direction == Direction::Reverse {
                expected.reverse();
            }
            let (mut cursor, mut found) = (ColumnCursor::new(run.clone(), &range, direction), Entries::new());
            cursor.judge_by(&filter, skips);
            while cursor.advance().unwrap() {
                let (key, entry) =
                    cursor.entry().map(|(key, entry)| (key.to_vec(), entry.map(Vec::from))).unwrap();
                assert_eq!((cursor.key(), cursor.entry_again()), (&key[..], entry.as_deref()));
                assert_ne!(
                    cursor.verdict(),
                    if matches(&key, &entry) { Verdict::Fails } else { Verdict::Passes },
                    "{filter:?}"
                );
                found.push((key, entry));
            }
            [&mut found, &mut expected]
                .into_iter()
                .for_each(|list| list.retain(|(key, entry)| !skips || matches(key, entry)));
            assert_eq!(found, expected);
        }
    });
}

#[test]
fn fields_and_filters_read_from_columns_are_those_of_the_rows() {
    check(150, |seed| {
        let random = &mut Rng::with_seed(seed);
        let (entries, block_rows, run) = random_run(random);
        let mut readers: Vec<_> = PATHS.iter().copied().map(FieldReader::new).collect();
        for (number, entries) in entries.chunks(block_rows).enumerate().take(4) {
            let (block, share) = (run.block(number).unwrap(), random.choice([1, 1, 2, 40]).unwrap());
            let heads = block.heads().unwrap();
            let rows: Vec<_> = (0..block.rows())
                .filter(|&row| heads.form(row) == Form::Shredded && random.u8(..share) == 0)
                .collect();
            let value = |row: usize| value_of(entries[row].1.as_ref().unwrap()).unwrap();
            for (reader, path) in readers.iter_mut().zip(PATHS) {
                reader.read(&run, &block, &rows).unwrap();
                for (at, &row) in rows.iter().enumerate() {
                    assert_eq!(
                        reader.column().value(at),
                        field(value(row), path),
                        "{path:?} of {}",
                        value(row).escape_ascii()
                    );
                }
                assert_eq!(
                    reader.is_in_any(&run, &block, &rows).unwrap(),
                    rows.iter().any(|&row| raw_field(value(row), path).is_some())
                );
            }
            for filter in (0..8).map(|_| random_filter(random, &entries.to_vec())) {
                let mut selected = rows.clone();
                Selector::new(&filter).select(&run, &block, &mut selected, |_| Ok(())).unwrap();
                let expected: Vec<_> =
                    rows.iter().copied().filter(|&row| filter.matches(&entries[row].0, value(row))).collect();
                assert_eq!(selected, expected, "{filter:?}");
            }
        }
    });
}

#[test]
fn blocks_that_cannot_match_are_known_by_their_bounds() {
    let run =
        build(&entries_of((0..1000).map(|id| format!(r#"{{"id":{id}.5,"at":{{"day":"d{id:04}"}}}}"#))), 100);
    let candidates = |filter: &str| {
        let selector = Selector::new(&filter.parse().unwrap());
        Vec::from_iter((0..10).filter(|&block| !selector.rules_out(&run.block(block).unwrap()).unwrap()))
    };
    assert_eq!(candidates("id = 250.5"), [2]);
    assert_eq!(candidates("id >= 899.5"), [8, 9]);
    assert_eq!(candidates("at.day < d0150"), [0, 1]);
    assert_eq!(candidates("id != 3").len(), 10);
}

#[test]
fn rows_past_every_limit_of_a_block_come_back() {
    let wide =
        format!("{{{}}}", Vec::from_iter((0..1500).map(|field| format!("\"f{field}\":{field}"))).join(","));
    let deep = |depth: usize| format!("{}1{}", "{\"a\":".repeat(depth), "}".repeat(depth));
    let spaced = (0..BLOCK_ROWS).map(|row| {
        let space = String::from_iter((0..12).map(|bit| [' ', '\t'][row >> bit & 1]));
        format!("{{{space}\"a\":1,{space}\"b\":2{space}}}")
    });
    for values in
        [vec![wide; 4], [9, 128, 129].map(deep).into_iter().cycle().take(12).collect(), spaced.collect()]
    {
        let entries = entries_of(&values);
        let (run, mut reader) = (build(&entries, BLOCK_ROWS), FieldReader::new("f1499"));
        assert!(
            entries
                .iter()
                .all(|(key, entry)| run.entry(key).unwrap().unwrap().as_deref() == entry.as_deref())
        );
        reader.read(&run, &run.block(0).unwrap(), &[0]).unwrap();
        assert_eq!(reader.column().value(0), field(values[0].as_bytes(), "f1499"));
    }
}
