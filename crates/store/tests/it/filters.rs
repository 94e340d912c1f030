//! A refusal of a filter rests on the whole table.

use keyfold_log::Batch;
use keyfold_rows::{Comparison, Filter, Op};
use keyfold_store::Store;
use keyfold_table::{ErrorKind, WatchOptions};

#[test]
fn the_last_row_of_a_table_can_clear_a_filter_that_all_others_refuse() {
    let table = Store::in_memory().table("t").unwrap();
    let mut batch = Batch::new();
    (0..5000)
        .for_each(|row| _ = batch.put(format!("a/{row}"), r#"{"errors":0,"code":"info","level":"info"}"#));
    table.write(&batch).unwrap();
    let filters = ["error > a", "code > 5", "level = code"]
        .map(|comparison| Filter::all().field(comparison).unwrap())
        .into_iter()
        .chain([Comparison::new("error", Op::Eq, "disk").unwrap().into()]);
    let changes = |filter: &Filter| table.watch(WatchOptions::from(filter.clone()).changes_only());
    for filter in filters.clone() {
        assert_eq!(table.count(filter.clone()).unwrap_err().kind(), ErrorKind::Invalid);
        assert!(table.scan(filter.clone()).is_err() && changes(&filter).is_err());
    }
    table.put("z", r#"{"error":"disk","code":7,"level":"code"}"#).unwrap();
    for filter in filters {
        assert_eq!(table.count(filter.clone()), Ok(1));
        assert_eq!(table.count(filter.clone().prefix("a/").unwrap()), Ok(0));
        assert!(changes(&filter).is_ok());
    }
}

#[test]
fn a_read_of_one_key_searches_only_the_start_of_the_table() {
    let table = Store::in_memory().table("t").unwrap();
    let mut batch = Batch::new();
    (0..5000).for_each(|row| _ = batch.put(row.to_string(), r#"{"errors":0,"origin":"JFK","delay":1}"#));
    table.write(&batch).unwrap();
    let count = |comparison| table.count(Filter::all().key("7").unwrap().field(comparison).unwrap());
    assert_eq!(count("error = disk"), Ok(0));
    for blatant in ["Origin = JFK", "origin = 'JFK'", "errors > delay"] {
        assert_eq!(count(blatant).unwrap_err().kind(), ErrorKind::Invalid);
    }
}
