//! Indexes are built, saved, chosen and repaired.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Poll;
use std::{fs, io};

use keyfold_log::{Batch, Files, Interceptor, MAX_KEY_LEN, Operation, Position, Settings, Write};
use keyfold_rows::Filter;
use keyfold_runtime::{Budget, Share};
use keyfold_table::{
    ErrorKind, IndexDefinition, IndexState, LiveTable, Purpose, Scan, Snapshot, TableOptions,
};
use parking_lot::Mutex;

use super::{World, wait_until};

fn index(fields: &str) -> IndexDefinition {
    IndexDefinition::new(fields.replace(',', "_"), fields.split(',')).unwrap()
}

fn indexed(indexes: &[&str]) -> TableOptions {
    TableOptions { indexes: indexes.iter().copied().map(index).collect(), ..TableOptions::default() }
}

fn filter(tests: &str) -> Scan {
    tests.split(" and ").try_fold(Filter::all(), Filter::field).unwrap().into()
}

fn orders(numbers: std::ops::Range<usize>, state: &str) -> Batch {
    let mut batch = Batch::new();
    for n in numbers {
        batch.put(format!("{n:05}"), format!(r#"{{"n":{n},"customer":{},"state":"{state}"}}"#, n % 500));
    }
    batch
}

/// 3,000 orders in a checkpoint.
fn saved(indexes: &[&str]) -> World {
    let world = World::new(&Settings::default());
    let table = world.open_with(indexed(indexes)).unwrap();
    table.write(&orders(0..3000, "ready"), &[]).unwrap();
    table.compact().unwrap();
    world
}

fn keys(snapshot: &Snapshot, scan: &Scan) -> keyfold_table::Result<Vec<String>> {
    snapshot.scan(scan).map(|row| Ok(String::from_utf8_lossy(&row?.0).into())).collect()
}

fn plan(table: &LiveTable, scan: &Scan, purpose: Purpose) -> String {
    table.snapshot().unwrap().plan(scan, purpose).unwrap().to_string()
}

/// Checks the orders of one customer, and says whether they came from an index.
#[track_caller]
fn looks_up(table: &LiveTable) -> bool {
    let scan = filter("customer = 7");
    let found = table.read(|snapshot| keys(snapshot, &scan)).unwrap();
    assert_eq!(found, ["00007", "00507", "01007", "01507", "02007", "02507"]);
    plan(table, &scan, Purpose::Rows).contains("Index")
}

fn index_files(world: &World) -> Vec<PathBuf> {
    let mut files = world.checkpoint_files();
    files.retain(|path| path.extension().is_some_and(|extension| extension == "index"));
    files.sort();
    files
}

#[test]
fn a_table_opens_with_its_indexes_and_builds_nothing() {
    let world = saved(&["customer"]);
    let files = index_files(&world);
    let table = world.open_with(indexed(&["customer"])).unwrap();
    let [status] = &table.indexes().unwrap()[..] else { panic!() };
    assert_eq!((&status.state, status.bytes), (&IndexState::Ready, files[0].metadata().unwrap().len()));
    assert!(looks_up(&table));
    drop(table);
    assert_eq!(index_files(&world), files);
}

#[test]
fn the_cheapest_way_is_chosen() {
    let world = saved(&["customer,n", "state", "n"]);
    let table = world.open_with(indexed(&["customer,n", "state", "n"])).unwrap();
    let rows = |scan: Scan| plan(&table, &scan, Purpose::Rows);
    let ordered = |tests, fields| rows(filter(tests).order_by(fields).unwrap().at_most(5));
    assert_eq!(rows(filter("n = 5")), "Get rows\n  Index n (n) where n = 5");
    assert_eq!(rows(filter("n < 9")), "Get rows\n  Sort by key\n    Index n (n) where n < 9");
    assert!(rows(filter("state = ready and customer = 7")).ends_with("(customer, n) narrowed by [customer]"));
    assert!(rows(filter("n >= 0")).starts_with("Scan table"));
    assert!(rows(filter("n != 5")).starts_with("Scan table"));
    assert!(rows(filter("n >= 0").starting_at("00010").before("00012").at_most(1)).starts_with("Scan table"));
    assert!(rows(filter("state = ready").at_most(1)).contains("Index state"));
    assert_eq!(plan(&table, &filter("n < 200"), Purpose::Count), "Index n (n) where n < 200");
    assert_eq!(ordered("n >= 0", "n"), "Get rows limit 5\n  Index n (n) where n >= 0");
    assert_eq!(
        ordered("customer = 7", "n"),
        "Get rows limit 5\n  Index customer_n (customer, n) where customer = 7"
    );
    assert!(ordered("customer >= 0", "customer").contains("Sort ties by key"));
    assert!(ordered("n < 9", "other").starts_with("Sort by [other] limit 5\n  Get rows"));
}

/// A read pauses once for every 2,048 entries that it passes over, which measures its work with no clock.
fn first_with_pauses(snapshot: &Snapshot, scan: &Scan) -> (String, usize) {
    let mut rows = snapshot.scan(scan);
    for pauses in 0.. {
        if let Poll::Ready(row) = rows.next_row_or_pause().unwrap() {
            return (String::from_utf8_lossy(row.unwrap().0).into(), pauses);
        }
    }
    unreachable!()
}

#[test]
fn a_queue_does_not_pass_over_the_rows_that_it_has_taken() {
    let world = World::new(&Settings::default());
    let table = world.open_with(indexed(&["state"])).unwrap();
    table.write(&orders(0..10_000, "ready"), &[]).unwrap();
    table.compact().unwrap();
    let (oldest, newest) =
        (filter("state = ready").at_most(1), filter("state = ready").reversed().at_most(1));
    let mut held = Vec::new();
    for taken in (100..=4500).step_by(100) {
        table.write(&orders(taken - 100..taken, "done"), &[]).unwrap();
        table.write(&orders(10_000 - taken..10_100 - taken, "done"), &[]).unwrap();
        let snapshot = table.snapshot().unwrap();
        assert_eq!(first_with_pauses(&snapshot, &oldest), (format!("{taken:05}"), 0));
        assert_eq!(first_with_pauses(&snapshot, &newest), (format!("{:05}", 9999 - taken), 0));
        held.push((snapshot, taken));
    }
    for (snapshot, taken) in held.iter().step_by(7) {
        assert_eq!(first_with_pauses(snapshot, &oldest).0, format!("{taken:05}"));
    }
    // Another process has no notes yet, so it shows what they save.
    let other = world.open_with(indexed(&["state"])).unwrap().snapshot().unwrap();
    assert_eq!([(); 2].map(|()| first_with_pauses(&other, &oldest).1), [2, 0]);
    table.write(&orders(7..8, "ready"), &[]).unwrap();
    assert_eq!(first_with_pauses(&table.snapshot().unwrap(), &oldest), ("00007".into(), 0));
}

#[test]
fn an_index_whose_rows_are_mostly_rejected_is_given_up_for_a_scan() {
    let world = World::new(&Settings::default());
    let (table, mut batch) = (world.open_with(indexed(&["state", "state,n"])).unwrap(), Batch::new());
    for n in 0..12_000 {
        let row = format!(r#"{{"n":{},"rare":{},"state":"ready"}}"#, n * 7 % 12_000, n % 3000 / 3);
        batch.put(format!("{n:05}"), row);
    }
    table.write(&batch, &[]).unwrap();
    table.compact().unwrap();
    let (snapshot, plain) = (table.snapshot().unwrap(), world.open().snapshot().unwrap());
    let rare = filter("state = ready and rare = 0");
    let scans = ["", "n"].map(|order| rare.clone().order_by(order).unwrap());
    for scan in scans.into_iter().flat_map(|scan| [scan.clone().reversed(), scan]) {
        let (key, value) = plain.scan(&scan).next().unwrap().unwrap();
        let later = scan.clone().after(scan.cursor_at(key, value));
        for scan in [scan.clone().at_most(5), scan.at_most(100), later.at_most(7)] {
            assert!(plan(&table, &scan, Purpose::Rows).contains("Index"), "{scan:?}");
            assert_eq!(keys(&snapshot, &scan), keys(&plain, &scan), "{scan:?}");
            assert_eq!(snapshot.count(&scan), plain.count(&scan), "{scan:?}");
        }
    }
    // The first row is shown only if the index finds it.
    let is_found_by_index = |from: &str| {
        let (scan, mut is_shown) = (rare.clone().starting_at(from).at_most(1), false);
        let rows = snapshot.plan(&scan, Purpose::Rows).unwrap().rows_after_showing(|_| is_shown = true);
        assert_eq!(rows.unwrap().next().unwrap().unwrap().0, "03000");
        is_shown
    };
    assert_eq!(["02920", "00003"].map(is_found_by_index), [true, false]);
}

#[test]
fn stale_entries_do_not_make_an_index_look_costly() {
    let world = World::new(&Settings::default());
    let table = world.open_with(indexed(&["state"])).unwrap();
    table.write(&orders(0..6000, "ready"), &[]).unwrap();
    table.compact().unwrap();
    assert!(plan(&table, &filter("state = ready"), Purpose::Rows).starts_with("Scan table"));
    table.write(&orders(0..5990, "done"), &[]).unwrap();
    assert!(plan(&table, &filter("state = ready"), Purpose::Rows).contains("Index state"));
}

#[test]
fn an_index_that_is_built_under_writes_and_past_memory_misses_no_row() {
    // The first spills its sort, and the second has every row in its memtable.
    for options in
        [TableOptions { memory: 256 << 10, budget: Budget::new(8 << 20), ..indexed(&[]) }, indexed(&[])]
    {
        let world = World::new(&Settings::default());
        let (table, is_built) = (world.open_with(options).unwrap(), AtomicBool::new(false));
        table.write(&orders(0..8000, "a"), &[]).unwrap();
        let by_index = Scan::all().order_by("state,customer").unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for round in (0..).take_while(|&round| round < 3 || !is_built.load(SeqCst)) {
                    let start = round * 997 % 8100;
                    let mut batch = orders(start..start + 20, &format!("b{}", round % 7));
                    table.write(batch.delete(format!("{:05}", round * 31 % 8000)), &[]).unwrap();
                }
            });
            table.set_indexes(&[index("state,customer")]).unwrap();
            let built = table.wait_for_indexes();
            is_built.store(true, SeqCst);
            built.unwrap();
        });
        assert!(plan(&table, &by_index, Purpose::Rows).contains("Index"));
        let plain = world.open();
        assert!(plan(&plain, &by_index, Purpose::Rows).starts_with("Sort"));
        assert!(table.read(|rows| keys(rows, &by_index)) == plain.read(|rows| keys(rows, &by_index)));
    }
}

#[test]
fn a_flipped_cut_or_deleted_index_file_is_rebuilt() {
    let world = saved(&["customer"]);
    let verify = || LiveTable::verify(&world.store, world.log.clone(), &TableOptions::default());
    let by_customer = Scan::all().order_by("customer").unwrap();
    let right = world.open().read(|snapshot| keys(snapshot, &by_customer)).unwrap();
    for round in 0..12 {
        let [path] = &index_files(&world)[..] else { panic!("round {round}") };
        let mut bytes = fs::read(path).unwrap();
        let place = bytes.len() * (round + 1) / 13;
        match round % 3 {
            0 => bytes[place] ^= 4,
            1 => bytes.truncate(place),
            _ => bytes.clear(),
        }
        fs::remove_file(path).unwrap();
        if !bytes.is_empty() {
            fs::write(path, &bytes).unwrap();
        }
        if round >= 6 {
            let error = verify().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Damaged);
            assert!(error.to_string().contains(path.to_str().unwrap()), "{error}");
        }
        let table = world.open_with(indexed(&["customer"])).unwrap();
        assert!(table.read(|snapshot| keys(snapshot, &by_customer)).unwrap() == right, "round {round}");
        table.wait_for_indexes().unwrap();
        assert!(looks_up(&table));
        drop(table);
        verify().unwrap();
    }
}

#[test]
fn an_index_outlasts_a_process_that_has_not_heard_of_it_until_it_is_dropped() {
    let world = World::new(&Settings::default());
    let (knows, unaware) = (world.open_with(indexed(&["customer"])).unwrap(), world.open());
    for state in ["a", "b"] {
        knows.write(&orders(0..3000, &state.repeat(500)), &[]).unwrap();
    }
    knows.compact().unwrap();
    drop(unaware);
    let (files, unaware) = (index_files(&world), world.open());
    unaware.write(&orders(8..300, &"c".repeat(300)), &[]).unwrap();
    drop(unaware);
    assert_eq!((index_files(&world), files.len()), (files, 1));

    // The new run lacks its part, and gets one.
    let later = world.open_with(indexed(&["customer"])).unwrap();
    later.wait_for_indexes().unwrap();
    assert!(looks_up(&later));
    assert_eq!(index_files(&world).len(), 2);

    later.set_indexes(&[]).unwrap();
    assert!(!looks_up(&later));
    later.wait_for_indexes().unwrap();
    assert!(index_files(&world).is_empty());
    assert!(looks_up(&knows));
}

#[test]
fn a_table_that_cannot_store_an_index_says_why_and_scans() {
    let world = saved(&[]);
    let table = world.open();
    let folder = world.checkpoint_files()[0].parent().unwrap().to_owned();
    let aside = world.log.folder.path().join("aside");
    fs::rename(&folder, &aside).unwrap();
    fs::write(&folder, "in the way").unwrap();
    table.set_indexes(&[index("customer")]).unwrap();
    let error = table.wait_for_indexes().unwrap_err();
    assert_eq!(table.indexes().unwrap()[0].state, IndexState::Failed(error));
    assert!(!looks_up(&table));

    fs::remove_file(&folder).unwrap();
    fs::rename(&aside, &folder).unwrap();
    table.wait_for_indexes().unwrap();
    assert!(looks_up(&table));
}

/// How far the checkpoint has come, as a process that opens the table finds it.
fn checkpoint_position(world: &World) -> Option<Position> {
    world.log.starts.lock().clear();
    drop(world.open());
    world.log.starts.lock()[0].clone()
}

/// Refuses to give an index file its name.
struct NoIndexFiles;

impl Interceptor for NoIndexFiles {
    fn intercept(&self, operation: Operation<'_>) -> io::Result<()> {
        if names_an_index(operation) { Err(io::ErrorKind::StorageFull.into()) } else { operation.perform() }
    }
}

fn names_an_index(operation: Operation<'_>) -> bool {
    matches!(operation, Operation::Rename { to, .. } if to.extension() == Some("index".as_ref()))
}

#[test]
fn a_checkpoint_whose_index_cannot_be_written_still_saves_its_rows() {
    let world = saved(&[]);
    *world.log.script.files.lock() = Files::intercepted(Arc::new(NoIndexFiles));
    let table = world.open_with(indexed(&["customer"])).unwrap();
    let failure = table.wait_for_indexes().unwrap_err();
    let end = table.write(&orders(0..3000, "done"), &[]).unwrap();
    table.compact().unwrap();
    assert!(matches!(table.indexes().unwrap()[0].state, IndexState::Failed(_)), "{failure}");
    assert!(!looks_up(&table) && index_files(&world).is_empty());
    assert_eq!(checkpoint_position(&world).unwrap().offsets, end.offsets);
}

/// Holds up a checkpoint at its first write while `gate` is locked, and counts the index files that are made.
#[derive(Default)]
struct HeldUp {
    gate: Mutex<()>,
    has_begun: AtomicBool,
    index_files: AtomicUsize,
}

impl Interceptor for HeldUp {
    fn intercept(&self, operation: Operation<'_>) -> io::Result<()> {
        if matches!(operation, Operation::Write { file, .. } if !file.path().ends_with("writer")) {
            self.has_begun.store(true, SeqCst);
            drop(self.gate.lock());
        }
        self.index_files.fetch_add(names_an_index(operation).into(), SeqCst);
        operation.perform()
    }
}

#[test]
fn a_checkpoint_whose_index_is_dropped_saves_its_rows_and_indexes_no_older_run() {
    let (world, files) = (World::new(&Settings::default()), Arc::new(HeldUp::default()));
    // A table of less than 1 MiB would be merged into one run.
    world.open().write(&orders(0..3000, &"a".repeat(500)), &[]).unwrap();
    *world.log.script.files.lock() = Files::intercepted(files.clone());
    let table = world.open();
    let end = table.write(&orders(8..10, "done"), &[]).unwrap();
    let gate = files.gate.lock();
    table.set_indexes(&[index("customer")]).unwrap();
    wait_until(|| files.has_begun.load(SeqCst));
    table.set_indexes(&[]).unwrap();
    drop(gate);
    table.wait_for_indexes().unwrap();
    assert_eq!(files.index_files.load(SeqCst), 1, "only the new run gets its part");
    assert_eq!(checkpoint_position(&world).unwrap().offsets, end.offsets);
}

#[test]
fn a_sort_counts_against_the_budget_while_its_rows_are_read() {
    let (world, budget) = (saved(&[]), Budget::new(64 << 20));
    let table = world.open_with(TableOptions { budget: budget.clone(), ..indexed(&[]) }).unwrap();
    let (snapshot, by_customer) = (table.snapshot().unwrap(), Scan::all().order_by("customer").unwrap());
    for (scan, sorted) in [(by_customer.clone().at_most(1000), 1000), (by_customer, 3000)] {
        let mut rows = snapshot.scan(&scan);
        rows.next().unwrap().unwrap();
        assert!(budget.used(Share::Queries) >= sorted * "00000".len());
        drop(rows);
        assert_eq!(budget.used(Share::Queries), 0);
        let _taken = budget.reserve(Share::Queries, budget.limit(Share::Queries), "another query").unwrap();
        assert_eq!(keys(&snapshot, &scan).unwrap_err().kind(), ErrorKind::Limit);
    }
}

#[test]
fn long_values_do_not_multiply_into_ranges_without_bound() {
    let world = saved(&["state,customer"]);
    let table = world.open_with(indexed(&["state,customer"])).unwrap();
    let any_of = |tests: Vec<String>| {
        tests.iter().map(|test| filter(test).filter).reduce(|all, one| all.or(one).unwrap()).unwrap()
    };
    for (len, last_step) in [(1, "(state, customer) where"), (10_000, "narrowed by [state]")] {
        let states = any_of(Vec::from_iter((0..8).map(|n| format!("state = {}{n}", "x".repeat(len)))));
        let scan = Scan::from(states.and(any_of(Vec::from_iter((0..8).map(|n| format!("customer = {n}"))))));
        assert!(plan(&table, &scan, Purpose::Rows).contains(last_step), "{len}");
        assert_eq!(table.read(|snapshot| snapshot.count(&scan)), Ok(0));
    }
}

#[test]
fn a_store_that_has_not_been_upgraded_gets_no_index_files() {
    let world = World::new(&Settings::default());
    world.log.script.is_old.store(true, SeqCst);
    let table = world.open_with(indexed(&["customer"])).unwrap();
    table.write(&orders(0..3000, "ready"), &[]).unwrap();
    table.compact().unwrap();
    assert_eq!(table.wait_for_indexes().unwrap_err().kind(), ErrorKind::Unsupported);
    let manifest = world.checkpoint_files().into_iter().find(|path| path.ends_with("manifest")).unwrap();
    assert!(fs::read(manifest).unwrap().starts_with(b"keyfold-checkpoint\x01"));
    assert!(index_files(&world).is_empty() && !looks_up(&table));

    world.log.script.is_old.store(false, SeqCst);
    table.wait_for_indexes().unwrap();
    assert!(looks_up(&table));
}

#[test]
fn only_the_record_that_wins_among_partitions_is_indexed() {
    let world = World::new(&Settings { partitions: Some(2), ..Settings::default() });
    let table = world.open_with(indexed(&["n"])).unwrap();
    let write = |partition, value: Option<&str>| {
        let mut batch = Batch::new();
        let (value, partition) = (value.map(str::as_bytes), Some(partition));
        batch.push(Write { key: b"k", value, headers: Default::default(), partition });
        world.pass(1);
        keyfold_log::Log::writer(&*world.log).unwrap().append(&batch).unwrap();
        table.catch_up().unwrap();
        ["n = 0", "n = 1"].map(|test| table.read(|snapshot| snapshot.count(&filter(test))).unwrap())
    };
    assert_eq!(write(0, Some(r#"{"n":0}"#)), [1, 0]);
    table.compact().unwrap();
    assert_eq!(write(1, Some(r#"{"n":1}"#)), [0, 1]);
    assert_eq!(write(0, None), [0, 0]);
}

#[test]
fn the_longest_keys_and_long_values_are_indexed_in_order() {
    let world = World::new(&Settings::default());
    let (table, mut batch) = (world.open_with(indexed(&["text"])).unwrap(), Batch::new());
    let key = |last: usize| format!("{}{last}", "k".repeat(MAX_KEY_LEN - 1));
    for last in 0..3 {
        batch.put(key(last), format!(r#"{{"text":"{}{}"}}"#, "x".repeat(100_000), 9 - last));
    }
    table.write(&batch, &[]).unwrap();
    for _ in 0..2 {
        let scan = Scan::all().order_by("text").unwrap().at_most(3);
        assert!(plan(&table, &scan, Purpose::Rows).contains("Index"));
        assert!(table.read(|snapshot| keys(snapshot, &scan)).unwrap() == [2, 1, 0].map(key));
        table.compact().unwrap();
    }
}

#[test]
fn mistakes_are_refused() {
    let refusal = |error: keyfold_table::Error| error.to_string();
    let defined =
        |name: &str, fields: &[&str]| refusal(IndexDefinition::new(name, fields.to_vec()).unwrap_err());
    assert!(defined("a/b", &["a"]).contains("not an index name"));
    assert!(defined("i", &[]).contains("at least one field"));
    assert!(defined("i", &["a", "a"]).contains("twice"));
    assert!(defined("i", &["a"; 17]).contains("at most 16"));
    assert!(refusal(Scan::all().order_by("a:desc,b").unwrap_err()).contains("one direction"));

    let table = World::new(&Settings::default()).open();
    assert!(refusal(table.set_indexes(&[index("a"), index("a")]).unwrap_err()).contains("two indexes"));
    let many = Vec::from_iter((0..33).map(|n| index(&format!("f{n}"))));
    assert!(refusal(table.set_indexes(&many).unwrap_err()).contains("at most 32"));
    let cursor = Scan::all().order_by("a").unwrap().cursor_at("k", "{}");
    let other = Scan::all().order_by("b").unwrap().after(cursor.clone());
    assert!(refusal(table.read(|snapshot| keys(snapshot, &other)).unwrap_err()).contains("another order"));
    assert!(
        refusal(cursor.to_string()[1..].parse::<keyfold_table::ScanCursor>().unwrap_err())
            .contains("not a cursor")
    );
}
