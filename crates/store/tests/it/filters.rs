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

#[test]
fn a_read_through_an_index_still_refuses_a_mistaken_filter() {
    let table = Store::in_memory().table("t").unwrap();
    let mut batch = Batch::new();
    (0..500).for_each(|row| _ = batch.put(row.to_string(), format!(r#"{{"n":{row},"origin":"JFK"}}"#)));
    table.write(batch.put("!", "{}")).unwrap();
    table.create_index("by_n", ["n"]).unwrap();
    let filter = |tests: &[&str]| tests.iter().try_fold(Filter::all(), |all, test| all.field(test)).unwrap();
    for mistake in [filter(&["n = seven"]), filter(&["n = 7", "Origin = JFK"])] {
        assert!(table.explain(mistake.clone()).unwrap().concat().contains("Index by_n"));
        assert_eq!(table.scan(mistake.clone()).unwrap_err().kind(), ErrorKind::Invalid);
        assert_eq!(table.count(mistake.clone()).unwrap_err().kind(), ErrorKind::Invalid);
        assert_eq!(table.watch(mistake).unwrap_err().kind(), ErrorKind::Invalid);
    }
    for (tests, count) in
        [(&["n = 7", "origin = JFK"][..], 1), (&["n = 700"], 0), (&["n = 7", "origin = LGA"], 0)]
    {
        assert_eq!(table.scan(filter(tests)).unwrap().count(), count);
    }
}
