//! A write that is refused, or that changes nothing, makes no table.

use std::sync::Arc;
use std::time::Duration;

use keyfold_log::{Batch, LogStore, MemoryStore, Settings};
use keyfold_store::{Debezium, LocalStore, Store};
use keyfold_table::{Condition, ErrorKind, ReplaceOptions, Rows, TableOptions};

#[track_caller]
fn assert_refused<T>(store: &Store, outcome: keyfold_table::Result<T>, kind: ErrorKind) {
    assert_eq!((outcome.err().map(|error| error.kind()), store.table_names()), (Some(kind), Ok(Vec::new())));
}

#[test]
fn a_failed_condition_or_replacement_leaves_the_name_free() {
    let store = Store::in_memory();
    let table = store.table("t").unwrap();
    let conditions = [Condition::absent("a"), Condition::version("b", 0)];
    assert_refused(
        &store,
        table.write_if(Batch::new().put("a", "1"), &conditions),
        ErrorKind::ConditionFailed,
    );
    for rows in [vec![], vec![("b", "1"), ("a", "1")]] {
        assert_refused(
            &store,
            table.replace(Rows::from_pairs(rows), ReplaceOptions::default()),
            ErrorKind::Invalid,
        );
    }
    assert_eq!(table.update("a", |_| None::<&str>), Ok(None));

    let settings = Settings { ttl: Some(Duration::from_secs(60)), ..Settings::default() };
    assert_eq!(store.create("t", &settings).unwrap().info().unwrap().settings.ttl, settings.ttl);
}

#[test]
fn a_write_in_another_letter_case_hides_no_declared_table_or_view() {
    let store = Store::in_memory();
    store.execute("CREATE TABLE Stands (id int); CREATE VIEW Free AS SELECT * FROM stands", ()).unwrap();
    let put = |name| store.table(name).unwrap().put("k", "{}").map(drop).map_err(|error| error.kind());
    assert_eq!(["stands", "FREE"].map(put), [Err(ErrorKind::Invalid); 2]);
    assert_eq!(store.table_names().unwrap(), ["Stands"]);
    store.execute("DROP TABLE stands CASCADE", ()).unwrap();
    assert_eq!(["stands", "STANDS", "FREE"].map(put), [Ok(()); 3]);
}

#[test]
fn a_condition_that_holds_for_an_empty_table_makes_one() {
    let table = Store::in_memory().table("t").unwrap();
    table.write_if(Batch::new().put("a", "1"), &[Condition::absent("a")]).unwrap();
    assert_eq!(table.get("a"), Ok(Some("1".into())));
}

#[test]
fn a_deposed_leader_makes_no_table() {
    let logs = Arc::new(MemoryStore::new());
    let store = LocalStore::new(logs.clone(), TableOptions::default());
    let [deposed, leader] =
        [(); 2].map(|()| Store::new(store.fenced(logs.acquire("role", Duration::MAX).unwrap())));
    let table = deposed.table("t").unwrap();
    assert_refused(&deposed, table.put("a", "1"), ErrorKind::Fenced);
    assert_refused(&deposed, table.update("a", |_| Some("1")), ErrorKind::Fenced);
    assert_refused(
        &deposed,
        table.replace(Rows::from_pairs([("a", "1")]), ReplaceOptions::default()),
        ErrorKind::Fenced,
    );
    assert_refused(&deposed, deposed.create("t", &Settings::default()), ErrorKind::Fenced);

    leader.table("t").unwrap().put("a", "1").unwrap();
    leader.create("u", &Settings::default()).unwrap();
    assert_eq!(deposed.table_names().unwrap(), ["t", "u"]);
}

#[test]
fn a_store_that_is_read_through_a_mapper_makes_no_table() {
    let options = TableOptions { mapper: Some(Arc::new(Debezium)), ..TableOptions::default() };
    let store = Store::new(LocalStore::new(Arc::new(MemoryStore::new()), options));
    assert_refused(&store, store.table("t").unwrap().put("a", "1"), ErrorKind::Unsupported);
}
