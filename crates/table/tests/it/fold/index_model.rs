//! Every read, with any indexes or none, against a plain map.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use keyfold_log::{Batch, Log, LogStore, Settings};
use keyfold_rows::{Filter, Value, field};
use keyfold_table::{
    Event, FieldBatch, FieldScanner, IndexDefinition, LiveTable, Overlay, Purpose, Rows, Scan, ScanColumn,
    Snapshot, TableOptions,
};
use quickcheck::{Gen, QuickCheck};

use super::World;

const TTL_MS: i64 = 1000;
const FIELDS: [&str; 3] = ["a", "b", "n.c"];

type Pairs = Vec<(Vec<u8>, Vec<u8>)>;

/// Each key's value, and when it expires.
type Model = BTreeMap<Vec<u8>, (Vec<u8>, i64)>;

/// Values that are equal and spelled otherwise, of every type, and too long for a key in several ways.
fn any_value(random: &mut Rng) -> String {
    let long = |random: &mut Rng| "x".repeat([1015, 1019, 1022, 1100][random.usize(..4)]);
    let common = ["1", "1.0", "2", r#""1""#, "null"];
    let rare = [
        "-1",
        "0",
        "-0.0",
        "10",
        "1e0",
        "2.5",
        "true",
        "false",
        r#""""#,
        r#""1.0""#,
        r#""a""#,
        r#""a\u0000""#,
        "[1]",
        r#"{"k": 1}"#,
    ];
    match random.u8(..12) {
        0 => format!(r#""{}{}""#, long(random), random.u8(..3)),
        1..=4 => random.choice(rare).unwrap().into(),
        _ => random.choice(common).unwrap().into(),
    }
}

fn any_key(random: &mut Rng) -> Vec<u8> {
    let number = random.u32(..150);
    match number {
        0 => vec![255; 2],
        1..=3 => [vec![b'k'; 1100], vec![number as u8]].concat(),
        4 => b"k1\0".into(),
        _ => format!("k{number}").into(),
    }
}

fn any_row(random: &mut Rng) -> Vec<u8> {
    let [a, b, c] = [(); 3].map(|()| any_value(random));
    match random.u8(..12) {
        0 => format!("not JSON {a}"),
        1 => format!(r#"{{"b":{b}}}"#),
        _ => format!(r#"{{"n":{{"c":{c}}}, "a":{a},"b":{b}}}"#),
    }
    .into()
}

fn any_fields(random: &mut Rng) -> Vec<&'static str> {
    let lists: [&[&str]; 6] = [&["a"], &["a"], &["b"], &["a", "b"], &["b", "n.c", "a"], &["n.c"]];
    random.choice(lists).unwrap().into()
}

fn any_indexes(random: &mut Rng) -> Vec<IndexDefinition> {
    (0..random.usize(..4))
        .map(|at| IndexDefinition::new(format!("i{at}"), any_fields(random)).unwrap())
        .collect()
}

fn any_test(random: &mut Rng, name: &str) -> Filter {
    loop {
        let op = random.choice(["=", "=", "=", "=", "<", "<=", ">", ">=", "!="]).unwrap();
        if let Ok(test) = format!("{name} {op} {}", any_value(random)).parse() {
            return test;
        }
    }
}

fn any_filter(random: &mut Rng) -> Filter {
    (0..random.usize(..4)).fold(Filter::all(), |filter, at| {
        let name = FIELDS[if random.bool() { at } else { random.usize(..3) }];
        let test = any_test(random, name);
        filter.and(match random.u8(..12) {
            0 => test.not().unwrap(),
            1 | 2 => test.or(any_test(random, name)).unwrap(),
            3 => test.or(any_test(random, "b").and(any_test(random, name))).unwrap(),
            4 => test.prefix("k1").unwrap(),
            _ => test,
        })
    })
}

fn any_scan(random: &mut Rng) -> Scan {
    let mut scan = Scan { reverse: random.bool(), ..any_filter(random).into() };
    [scan.from, scan.to] = [(); 2].map(|()| (random.u8(..6) == 0).then(|| any_key(random)));
    scan.limit = random.bool().then(|| random.u64(..30));
    if random.bool() {
        scan = scan.order_by(&any_fields(random).join(",")).unwrap();
    }
    scan
}

/// The rows of `scan` that come after the row `after`, worked out from values and not from their bytes.
fn expected(rows: &Pairs, scan: &Scan, after: Option<&(Vec<u8>, Vec<u8>)>) -> Pairs {
    let place = |(key, row): &(Vec<u8>, Vec<u8>)| -> (Vec<Value<'static>>, Vec<u8>) {
        (scan.order_by.iter().map(|name| field(row, name).into_owned()).collect(), key.clone())
    };
    let mut rows: Pairs = rows.iter().filter(|(key, row)| scan.filter.matches(key, row)).cloned().collect();
    rows.retain(|(key, _)| scan.from.iter().all(|from| key >= from) && scan.to.iter().all(|to| key < to));
    if let Some(after) = after.map(place) {
        rows.retain(|row| if scan.reverse { place(row) < after } else { place(row) > after });
    }
    rows.sort_by_cached_key(place);
    if scan.reverse {
        rows.reverse();
    }
    rows.truncate(scan.limit.map_or(usize::MAX, |limit| limit as usize));
    rows
}

fn pairs(rows: Rows) -> Pairs {
    rows.map(|row| row.map(|(key, value)| (key.into(), value.into())).unwrap()).collect()
}

/// Returns how many of its scans read an index.
fn check_reads(snapshot: &Snapshot, rows: &Pairs, random: &mut Rng) -> usize {
    let mut indexed = 0;
    for _ in 0..6 {
        let mut scan = any_scan(random);
        let after = match random.u8(..4) {
            0 => Some((any_key(random), any_row(random))),
            1 => random.choice(expected(rows, &scan, None)),
            _ => None,
        };
        scan.after = after.as_ref().map(|(key, row)| scan.cursor_at(key, row).to_string().parse().unwrap());
        let (expected, plan) =
            (expected(rows, &scan, after.as_ref()), snapshot.plan(&scan, Purpose::Rows).unwrap());
        indexed += usize::from(plan.index().is_some());
        assert!(pairs(snapshot.scan(&scan)) == expected, "{scan:?}\n{plan}");
        assert_eq!(snapshot.count(&scan).unwrap(), expected.len() as u64, "{scan:?}");

        let mut placed =
            Vec::from_iter(rows.iter().filter_map(|row| Some((scan.position_of(&row.0, &row.1)?, row))));
        placed.sort_by(|a, b| if scan.reverse { b.cmp(a) } else { a.cmp(b) });
        let limit = scan.limit.map_or(usize::MAX, |limit| limit as usize);
        assert!(placed.into_iter().take(limit).map(|(_, row)| row).eq(&expected), "{scan:?}");
    }
    let filter = any_filter(random);
    let (table, columns) = (Overlay::from(snapshot.clone()), [ScanColumn::Field("a".into())]);
    let (mut scanner, mut keys) = (FieldScanner::new(&table, &filter, &columns), Vec::new());
    let mut keep = |batch: &FieldBatch<'_>| {
        keys.extend((0..batch.len).map(batch.key));
        Ok(())
    };
    for mut part in table.scan_parts(&filter, None, 3).unwrap() {
        while scanner.step(&mut part, &mut keep).unwrap() {}
    }
    keys.sort();
    assert!(
        keys.iter().eq(expected(rows, &filter.clone().into(), None).iter().map(|(key, _)| key)),
        "{filter:?}"
    );
    indexed
}

fn check_watch(table: &LiveTable, rows: &Pairs, filter: Filter) {
    let (mut watch, mut first) = (table.watch(&filter.clone().into()).unwrap(), Pairs::new());
    while let Event::Insert { key, value, .. } = watch.recv().unwrap() {
        first.push((key.into(), value.into()));
    }
    assert!(first == expected(rows, &filter.clone().into(), None), "{filter:?}");
}

fn agrees_with_a_map(seed: u64) {
    let random = &mut Rng::with_seed(seed);
    let has_ttl = random.bool();
    let ttl = has_ttl.then(|| Duration::from_millis(TTL_MS as u64));
    let world = World::new(&Settings { ttl, ..Settings::default() });
    let open = |random: &mut Rng, has_folder: bool| {
        let memory = random.choice([8 << 10, 64 << 10, 1 << 20]).unwrap();
        let options =
            TableOptions { memory, indexes: any_indexes(random), follow: false, ..TableOptions::default() };
        let log = if has_folder { world.log.clone() } else { world.store.open(world.log.name()).unwrap() };
        LiveTable::open(&world.store, log, &options).unwrap()
    };
    // The first two share a folder, and want different indexes in it.
    let mut tables = [open(random, true), open(random, true), open(random, false)];
    let (mut model, mut held, mut indexed) = (Model::new(), Vec::new(), 0);
    for _ in 0..70 {
        let at = random.usize(..3);
        let (table, now) = (&mut tables[at], world.pass(random.i64(..60).rem_euclid(60)));
        match random.u8(..20) {
            0 => *table = open(random, at < 2),
            1 => table.compact().unwrap(),
            2 => table.set_indexes(&any_indexes(random)).unwrap(),
            3 | 4 => table.wait_for_indexes().unwrap(),
            _ => {
                let mut batch = Batch::new();
                for _ in 0..random.choice([1, 5, 40, 200]).unwrap() {
                    let (key, row) = (any_key(random), any_row(random));
                    if random.u8(..5) == 0 {
                        batch.delete(&key);
                        model.remove(&key);
                    } else {
                        batch.put(&key, &row);
                        model.insert(key, (row, if has_ttl { now + TTL_MS } else { i64::MAX }));
                    }
                }
                table.write(&batch, &[]).unwrap();
            }
        }
        table.catch_up().unwrap();
        let live = model.iter().filter(|(_, (_, expiry))| *expiry > now);
        let rows: Pairs = live.map(|(key, (row, _))| (key.clone(), row.clone())).collect();
        let snapshot = table.snapshot().unwrap();
        indexed += check_reads(&snapshot, &rows, random);
        match random.u8(..10) {
            0 => check_watch(table, &rows, any_filter(random)),
            1 => held.push((snapshot, rows)),
            _ => {}
        }
    }
    // What later reads have learned of stale entries is not true of these.
    for (snapshot, rows) in held {
        indexed += check_reads(&snapshot, &rows, random);
    }
    INDEXED.set(INDEXED.get() + indexed);
    drop(tables);
    LiveTable::verify(&world.store, world.log.clone(), &TableOptions::default()).unwrap();
}

thread_local! {
    static INDEXED: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

#[test]
fn every_read_gives_the_same_rows_with_or_without_any_index() {
    let tests = std::env::var("QUICKCHECK_TESTS").map_or(5, |tests| tests.parse().unwrap());
    QuickCheck::new()
        .rng(Gen::from_size_and_seed(100, 1))
        .tests(tests)
        .quickcheck(agrees_with_a_map as fn(u64));
    assert!(INDEXED.get() as u64 > 50 * tests, "only {} scans read an index", INDEXED.get());
}
