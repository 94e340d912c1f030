//! The catalogue, as several stores over the same logs see it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use keyfold_log::conformance::Tail;
use keyfold_log::{Batch, CATALOGUE_LOG, LogStore, MemoryStore, Settings};
use keyfold_store::{Alteration, LocalStore, Schema, Store, Table};
use keyfold_table::{ErrorKind, IndexState, TableOptions};

fn process(logs: &MemoryStore, follow: bool) -> Store {
    Store::new(LocalStore::new(Arc::new(logs.clone()), TableOptions { follow, ..TableOptions::default() }))
}

fn table(logs: &MemoryStore) -> Table {
    process(logs, false).table("t").unwrap()
}

fn numbers() -> Schema {
    Schema::parse(["n integer"], [""; 0]).unwrap()
}

fn index_names(table: &Table) -> Vec<String> {
    table.definition().unwrap().indexes.iter().map(|index| index.name().to_owned()).collect()
}

/// The keys that compaction would leave in the catalogue.
fn live_keys(logs: &MemoryStore) -> Vec<Vec<u8>> {
    let mut keys = Vec::new();
    for record in Tail::read(&*logs.open(CATALOGUE_LOG).unwrap(), None).unwrap().records() {
        keys.retain(|key| *key != record.key);
        keys.extend(record.value.as_ref().map(|_| record.key.clone()));
    }
    keys
}

/// Writes a record as a later version would. `ID` in its key stands for the id of the table `t`.
fn forge(logs: &MemoryStore, key: &str, value: &[u8]) {
    let key = key.replace("ID", &format!("{:032x}", logs.open("t").unwrap().id().unwrap()));
    let log = logs.open_or_create(CATALOGUE_LOG, &Settings::default()).unwrap();
    log.writer().unwrap().append(Batch::new().put(key, value)).unwrap();
}

#[test]
fn only_a_change_makes_the_catalogue_and_it_is_no_table() {
    let logs = MemoryStore::new();
    let (store, t) = (process(&logs, true), table(&logs));
    t.put("a", "1").unwrap();
    assert_eq!(t.info().unwrap().definition, Ok(Default::default()));
    assert_eq!(t.drop_index("i").unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(t.alter(Alteration::Declare(numbers())).unwrap_err().kind(), ErrorKind::Invalid);
    t.alter(Alteration::Ttl(None)).unwrap();
    assert_eq!(store.table("u").unwrap().create_index("i", ["n"]).unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(logs.list().unwrap(), ["t"]);

    t.create_index("i", ["n"]).unwrap();
    assert_eq!(logs.list().unwrap(), [CATALOGUE_LOG, "t"]);
    assert_eq!(store.table_names().unwrap(), ["t"]);
    assert_eq!(store.table(CATALOGUE_LOG).unwrap_err().kind(), ErrorKind::Invalid);
}

#[test]
fn an_index_is_ready_when_made_and_reaches_a_following_store_unasked() {
    let logs = MemoryStore::new();
    let (t, other) = (table(&logs), process(&logs, true).table("t").unwrap());
    t.put("a", r#"{"n":1}"#).unwrap();
    let followed = other.live().unwrap();
    let eventually = |count| {
        let started = Instant::now();
        while followed.indexes().unwrap().iter().filter(|index| index.state == IndexState::Ready).count()
            != count
        {
            assert!(started.elapsed() < Duration::from_secs(60), "it never heard");
            std::thread::sleep(Duration::from_millis(5));
        }
    };
    t.create_index("i", ["n"]).unwrap();
    assert_eq!(t.indexes().unwrap()[0].state, IndexState::Ready);
    assert_eq!(other.create_index("i", ["m"]).unwrap_err().kind(), ErrorKind::AlreadyExists);
    t.create_index("j", ["m", "n"]).unwrap();
    eventually(2);
    t.drop_index("i").unwrap();
    eventually(1);
    assert_eq!(table(&logs).info().unwrap().definition.unwrap().indexes[0].to_string(), "j (m, n)");
}

#[test]
fn concurrent_changes_lose_none_of_each_other() {
    let logs = MemoryStore::new();
    table(&logs).put("a", "{}").unwrap();
    let winners: usize = std::thread::scope(|scope| {
        let work = |writer| {
            let t = table(&logs);
            (0..7).for_each(|number| t.create_index(&format!("i{writer}-{number}"), ["n"]).unwrap());
            usize::from(t.create_index("same", ["n"]).is_ok())
        };
        let threads = Vec::from_iter((0..4).map(|writer| scope.spawn(move || work(writer))));
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert_eq!((index_names(&table(&logs)).len(), winners), (29, 1));
    table(&logs).drop_index("same").unwrap();
    assert_eq!(live_keys(&logs).len(), 2, "the entry and the one before it");
}

#[test]
fn an_entry_never_applies_to_a_later_table_of_its_name() {
    let logs = MemoryStore::new();
    let store = process(&logs, false);
    let t = store.create_declared("t", &Settings::default(), &numbers()).unwrap();
    t.create_index("old", ["n"]).unwrap();
    // As if a drop were killed between its two steps.
    logs.remove("t").unwrap();
    t.put("a", "anything").unwrap();
    assert_eq!(t.definition().unwrap(), Default::default());
    t.create_index("new", ["n"]).unwrap();
    assert_eq!((index_names(&t), live_keys(&logs).len()), (vec!["new".into()], 1));
    store.drop_table("t").unwrap();
    assert_eq!(live_keys(&logs).len(), 0);
}

#[test]
fn what_a_later_version_wrote_is_refused_by_name() {
    let cases: [(&str, &[u8], &str, bool); 5] = [
        ("t/table/ID/1/0", b"\x01\x06checks\x00\x00", "checks", true),
        ("t/table/ID/1/0", b"\x01\x08decoding\x01\x01?", "decoding", false),
        ("t/table/ID/1/0", b"\x02", "version 2", false),
        ("t/view/1", b"", "t/view/1", true),
        ("/policy", b"", "policy", true),
    ];
    for (key, value, named, is_readable) in cases {
        let logs = MemoryStore::new();
        let (store, open) = (process(&logs, false), table(&logs));
        open.put("a", "1").unwrap();
        forge(&logs, key, value);
        let refusals = [
            open.put("a", "2").map(drop),
            table(&logs).delete("a").map(drop),
            open.create_index("i", ["n"]),
            open.alter(Alteration::History(None)),
        ];
        for error in refusals.map(Result::unwrap_err) {
            assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains(named), "{error}");
        }
        assert_eq!(table(&logs).get("a").ok().flatten(), is_readable.then(|| "1".into()), "{named}");
        assert_eq!(store.table("u").unwrap().put("a", "1").is_ok(), key != "/policy");
        assert_eq!(
            store.drop_table("t").is_ok(),
            key.starts_with("t/table/"),
            "an entry goes with its table"
        );
    }
}

#[test]
fn no_row_slips_in_while_columns_are_declared() {
    for _ in 0..50 {
        let logs = MemoryStore::new();
        let (t, writer) = (table(&logs), table(&logs));
        writer.put("a", r#"{"n":1}"#).unwrap();
        let (declared, written) = std::thread::scope(|scope| {
            let declaring = scope.spawn(|| t.alter(Alteration::Declare(numbers())));
            let writing = scope.spawn(|| writer.put("b", "text"));
            (declaring.join().unwrap(), writing.join().unwrap())
        });
        assert_ne!(declared.is_ok(), written.is_ok());
        assert_eq!(t.definition().unwrap().schema.is_some(), declared.is_ok());
    }
}

#[test]
fn a_store_that_has_used_one_table_obeys_the_entries_of_others() {
    let logs = MemoryStore::new();
    for name in ["a", "b", "c"] {
        process(&logs, false).create_declared(name, &Settings::default(), &numbers()).unwrap();
    }
    let store = process(&logs, false);
    for name in ["b", "a", "b", "c"] {
        assert_eq!(store.table(name).unwrap().put("k", "text").unwrap_err().kind(), ErrorKind::Invalid);
    }
}

#[test]
fn a_record_that_no_keyfold_could_have_written_stops_nothing() {
    let logs = MemoryStore::new();
    table(&logs).put("a", "{}").unwrap();
    forge(&logs, "stray", b"1");
    table(&logs).put("b", "{}").unwrap();
    table(&logs).create_index("i", ["n"]).unwrap();
}

#[test]
fn a_malformed_entry_can_be_dropped_with_its_table() {
    let logs = MemoryStore::new();
    table(&logs).put("a", "{}").unwrap();
    forge(&logs, "t/table/ID/1/0", b"");
    assert!(table(&logs).put("b", "{}").unwrap_err().to_string().contains("drop the table"));
    process(&logs, false).drop_table("t").unwrap();
    table(&logs).put("b", "{}").unwrap();
    assert_eq!(live_keys(&logs).len(), 0);
}
