//! Tables whose checkpoints are stored by column, against a plain map.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use keyfold_log::{Batch, Settings, Write};
use keyfold_rows::{Filter, Value, field};
use keyfold_table::{FieldScanner, Overlay, Row, Scan, ScanColumn, Snapshot, TableOptions};
use quickcheck::{Gen, QuickCheck};

use super::{World, caught_up};

const TTL_MS: i64 = 1_000_000;
const FIELDS: [&str; 4] = ["n", "at.city", "rare", "at"];

/// Each key's value, and when it was written.
type Model = BTreeMap<Vec<u8>, (Vec<u8>, i64)>;

fn random_value(random: &mut Rng) -> Vec<u8> {
    let (n, city) = (random.i32(-20..20), random.choice(["Oslo", "Lima", r"Z\u00fcrich"]).unwrap());
    match random.u8(..40) {
        0 => std::iter::repeat_with(|| random.u8(..)).take(n.unsigned_abs() as usize).collect(),
        1 => format!(r#" {{ "at" : "{city}", "n" : "{n}", "rare": 1 }} "#).into(),
        2 => format!(r#"{{"n":{n}.50,"n":0}}"#).into(),
        3 if n == 0 => format!(r#"{{"n":{n},"long":"{}"}}"#, "x".repeat(33_000)).into(),
        _ => format!(r#"{{"n":{n},"at":{{"city":"{city}"}},"pad":"{}"}}"#, "-".repeat(random.usize(..80)))
            .into(),
    }
}

fn random_filter(random: &mut Rng) -> Filter {
    let tests = ["n > 5", "n = 3", "at.city = Zürich", "rare = 1", "n = null", "n > 99"];
    let filter = Filter::all().field(random.choice(tests).unwrap()).unwrap();
    match random.u8(..6) {
        0 => Filter::all(),
        1 => filter.prefix("k1").unwrap(),
        2 => filter.contains("Lima").unwrap(),
        3 => filter.or(Filter::all().prefix("k2").unwrap()).unwrap(),
        _ => filter,
    }
}

fn check_reads(snapshot: &Snapshot, model: &Model, random: &mut Rng) {
    let filter = random_filter(random);
    let matching = || model.iter().filter(|(key, (value, _))| filter.matches(key, value));
    let scan = Scan { reverse: random.bool(), ..Scan::from(filter.clone()).starting_at("k13").before("k7") };
    let mut expected = Vec::from_iter(matching().filter(|(key, _)| (&b"k13"[..]..b"k7").contains(&&key[..])));
    if scan.reverse {
        expected.reverse();
    }
    let found = Vec::from_iter(snapshot.scan(&scan).map(Result::unwrap));
    assert!(
        found
            .iter()
            .map(|(key, value)| (&key[..], &value[..]))
            .eq(expected.iter().map(|(key, row)| (&key[..], &row.0[..])))
    );
    assert_eq!(snapshot.count(&scan).unwrap(), expected.len() as u64);

    let (table, columns) =
        (Overlay::from(snapshot.clone()), FIELDS.map(|name| ScanColumn::Field(name.into())));
    let (mut scanner, mut found) = (FieldScanner::new(&table, &filter, &columns), Vec::new());
    for mut part in table.scan_parts(&filter, None, 3).unwrap() {
        let mut gather = |batch: &keyfold_table::FieldBatch<'_>| {
            let values =
                |row| Vec::from_iter(batch.columns.iter().map(|column| column.value(row).into_owned()));
            found.extend((0..batch.len).map(|row| ((batch.key)(row), values(row))));
            Ok(())
        };
        while scanner.step(&mut part, &mut gather).unwrap() {}
    }
    found.sort();
    let fields_of = |value| Vec::<Value<'_>>::from(FIELDS.map(|name| field(value, name)));
    assert_eq!(
        found,
        Vec::from_iter(matching().map(|(key, (value, _))| (key.clone(), fields_of(value)))),
        "{filter:?}"
    );

    let keys = Vec::from_iter((0..40).map(|_| format!("k{}", random.u32(..900))));
    for (key, row) in keys.iter().zip(snapshot.get_many(&keys).unwrap()) {
        assert_eq!(
            row.map(|row| (row.value.into_owned(), row.timestamp)).as_ref(),
            model.get(key.as_bytes())
        );
    }
}

fn agrees_with_a_map(seed: u64) {
    let random = &mut Rng::with_seed(seed);
    let ttl = random.bool().then_some(Duration::from_millis(TTL_MS as u64));
    let partitions = Some(if ttl.is_none() && random.bool() { 3 } else { 1 });
    let world = World::new(&Settings { ttl, partitions, ..Settings::default() });
    let open = || world.open_with(TableOptions { memory: 16 << 10, ..TableOptions::default() }).unwrap();
    let (mut tables, mut model) = ([open(), open()], Model::new());
    for _ in 0..60 {
        let now = world.pass(random.i64(1..TTL_MS / 10));
        model.retain(|_, (_, written)| ttl.is_none() || *written > now - TTL_MS);
        let table = &mut tables[random.usize(..2)];
        match random.u8(..20) {
            0..=2 => *table = open(),
            3 => table.compact().unwrap(),
            4..=9 => {
                table.catch_up().unwrap();
                check_reads(&table.snapshot().unwrap(), &model, random);
            }
            kind => {
                let (mut batch, first) = (Batch::new(), random.u32(..900));
                for step in 0..random.choice([1, 20, 200, 400]).unwrap() {
                    let key = format!("k{}", if kind == 10 { first + step } else { random.u32(..900) })
                        .into_bytes();
                    let value = (kind > 10 && random.u8(..8) > 0).then(|| random_value(random));
                    // A key that strays to another partition gets an entry with two records.
                    let partition =
                        (partitions > Some(1) && step == 0 && kind == 11).then(|| random.u32(..3));
                    batch.push(Write { key: &key, value: value.as_deref(), partition, ..Write::default() });
                    match value {
                        Some(value) => model.insert(key, (value, now)),
                        None => model.remove(&key),
                    };
                    if partition.is_some() {
                        break;
                    }
                }
                keyfold_log::Log::writer(&*world.log).unwrap().append(&batch).unwrap();
                table.catch_up().unwrap();
            }
        }
    }
}

#[test]
fn every_read_of_columns_agrees_with_a_map() {
    QuickCheck::new().rng(Gen::from_size_and_seed(100, 1)).tests(8).quickcheck(agrees_with_a_map as fn(u64));
}

#[test]
fn any_json_and_any_bytes_come_back_from_a_checkpoint_a_quarter_of_their_size() {
    let (world, random) = (World::new(&Settings::default()), &mut Rng::with_seed(1));
    let values = std::iter::repeat_with(|| random_value(random)).filter(|value| value.len() < 1000);
    let rows =
        super::Contents::from_iter((0..60_000).map(|key| format!("{key:06}").into_bytes()).zip(values));
    let mut batch = Batch::new();
    rows.iter().for_each(|(key, value)| _ = batch.put(key, value));
    // Its memory is small, so the rows are first stored in haste, by row.
    world
        .open_with(TableOptions { memory: 1 << 20, ..TableOptions::default() })
        .unwrap()
        .write(&batch, &[])
        .unwrap();
    let disk: u64 = world.checkpoint_files().iter().map(|file| file.metadata().unwrap().len()).sum();
    assert!(disk < batch.as_bytes().len() as u64 / 4, "{disk} of {}", batch.as_bytes().len());

    let table = world.open();
    assert!(world.log.starts.lock().last().unwrap().is_some(), "it opens from the checkpoint");
    assert_eq!(caught_up(&table), rows);
    let snapshot = table.snapshot().unwrap();
    let row = snapshot.get("000777").unwrap().unwrap();
    assert_eq!(row.lend(), Row { value: &rows[&b"000777"[..]][..], version: 777, timestamp: world.pass(0) });
    let filter = Filter::all().field("n > 5").unwrap();
    let matching = rows.iter().filter(|(key, value)| filter.matches(key, value)).count();
    assert_eq!(snapshot.count(&filter.into()).unwrap(), matching as u64);
}

#[test]
fn rows_that_spilled_while_the_folder_was_busy_are_stored_by_column_on_closing() {
    let (world, mut batch) = (World::new(&Settings::default()), Batch::new());
    let table = world.open_with(TableOptions { memory: 256 << 10, ..TableOptions::default() }).unwrap();
    table.write(Batch::new().put("first", "{}"), &[]).unwrap();
    table.compact().unwrap();
    let lock = std::fs::File::open(world.checkpoint_files()[0].parent().unwrap()).unwrap();
    lock.lock().unwrap();
    (0..60_000).for_each(|n| _ = batch.put(format!("{n:06}"), format!(r#"{{"n":{n},"city":"Oslo"}}"#)));
    table.write(&batch, &[]).unwrap();
    // The first attempt fails, and then the next one falls due.
    std::thread::sleep(Duration::from_secs(1));
    table.catch_up().unwrap();
    std::thread::sleep(Duration::from_secs(1));
    drop(lock);
    drop(table);
    let disk: u64 = world.checkpoint_files().iter().map(|file| file.metadata().unwrap().len()).sum();
    assert!(
        (1000..batch.as_bytes().len() as u64 / 2).contains(&disk),
        "{disk} of {}",
        batch.as_bytes().len()
    );
}

#[test]
fn damage_to_columns_is_reported_and_rebuilt() {
    let (world, mut batch) = (World::new(&Settings::default()), Batch::new());
    (0..9000).for_each(|n| {
        _ = batch.put(format!("{n:06}"), format!(r#"{{"n":{},"city":"Oslo"}}"#, n * 7919 % 10_007))
    });
    let rows = {
        let table = world.open();
        table.write(&batch, &[]).unwrap();
        caught_up(&table)
    };
    for eighth in 0..8 {
        let files = world.checkpoint_files();
        let run = files.iter().find(|file| file.extension().is_some_and(|it| it == "run")).unwrap();
        let mut bytes = std::fs::read(run).unwrap();
        assert!(bytes.len() < batch.as_bytes().len() / 2, "it is stored by column");
        let at = bytes.len() * eighth / 8 + 100;
        bytes[at] ^= 4;
        std::fs::write(run, bytes).unwrap();
        let table = world.open();
        if let Err(error) = super::contents(&table.snapshot().unwrap()) {
            assert_eq!(error.kind(), keyfold_table::ErrorKind::Damaged);
        }
        assert_eq!(caught_up(&table), rows);
    }
}
