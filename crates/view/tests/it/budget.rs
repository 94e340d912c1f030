//! Queries that share a budget, threads and rayon's pool.

use std::time::{Duration, Instant};

use keyfold_log::{Batch, LogStore, MemoryStore, Settings};
use keyfold_rows::Filter;
use keyfold_runtime::{Budget, CancelToken, Share};
use keyfold_table::{Error, ErrorKind, Event, LiveTable, Subscription, TableOptions};
use keyfold_view::{LiveGroups, Query, group};

const DEADLINE: Duration = Duration::from_secs(60);

pub(crate) fn table(budget: &Budget, rows: usize) -> LiveTable {
    let (store, options) =
        (MemoryStore::new(), TableOptions { budget: budget.clone(), ..TableOptions::default() });
    let table = LiveTable::open(&store, store.create("t", &Settings::default()).unwrap(), &options).unwrap();
    add_rows(&table, 0..rows);
    table
}

fn add_rows(table: &LiveTable, ids: std::ops::Range<usize>) {
    let mut batch = Batch::new();
    for id in ids {
        batch.put(id.to_string(), format!(r#"{{"id":"customer-{id:07}","n":{}}}"#, id % 3));
    }
    table.write(&batch, &[]).unwrap();
}

fn query(by: &str, aggregates: &str) -> Query {
    Query::new(by, aggregates).unwrap()
}

fn until_committed(events: &mut Subscription) -> Result<(), Error> {
    while !matches!(
        events.recv_timeout(DEADLINE)?.expect("no commit came"),
        Event::Ready(_) | Event::Commit(_)
    ) {}
    Ok(())
}

fn wait_until_unused(budget: &Budget) {
    let deadline = Instant::now() + DEADLINE;
    while budget.used(Share::Queries) > 0 {
        assert!(Instant::now() < deadline, "{budget:?}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn assert_over_budget(error: &Error, what: &str) {
    assert!(
        error.kind() == ErrorKind::Limit && error.to_string().starts_with(&format!("{what} needs")),
        "{error}"
    );
}

#[test]
fn a_live_query_that_does_not_fit_is_refused_or_ended_and_the_others_go_on() {
    let budget = Budget::new(4 << 20);
    let (table, groups) = (table(&budget, 100), LiveGroups::default());
    let large = [query("id", "count"), query("", "distinct:id"), query("", "min:id")];
    let mut small = groups.watch(&table, &query("n", "count")).unwrap();
    until_committed(&mut small).unwrap();
    let growing = large.each_ref().map(|query| groups.watch(&table, query).unwrap());
    add_rows(&table, 100..40_000);
    for (events, query) in growing.into_iter().zip(&large) {
        assert_over_budget(&events.last().unwrap().unwrap_err(), "the live query");
        assert_over_budget(&groups.watch(&table, query).unwrap_err(), "the live query");
    }
    until_committed(&mut small).unwrap();
    drop(small);
    wait_until_unused(&budget);
}

#[test]
fn a_copy_of_a_live_result_counts_while_it_is_pulled() {
    let budget = Budget::new(64 << 20);
    let (table, groups, query) = (table(&budget, 5000), LiveGroups::default(), query("id", "count"));
    let mut first = groups.watch(&table, &query).unwrap();
    let pulling = budget.used(Share::Readers);
    until_committed(&mut first).unwrap();
    assert_eq!(first.try_recv(), Ok(None));
    assert!(pulling > budget.used(Share::Readers) + 5000 * 20);

    let full = budget.reserve(Share::Readers, budget.free(Share::Readers) - 50_000, "others").unwrap();
    assert_over_budget(&groups.watch(&table, &query).unwrap_err(), "a copy of the live query's result");
    drop(full);
    add_rows(&table, 5000..5001);
    until_committed(&mut first).unwrap();
}

#[test]
fn thousands_of_live_queries_are_small_and_hold_no_threads() {
    const QUERIES: usize = 2000;
    let budget = Budget::new(QUERIES * (20 << 10));
    let (table, groups) = (table(&budget, 3), LiveGroups::default());
    let watch = |id: usize| {
        let filter = Filter::all().field(&format!("id = customer-{id:07}")).unwrap();
        let mut events = groups.watch(&table, &query("n", "count").filter(filter)).unwrap();
        until_committed(&mut events).map(|()| events).unwrap()
    };
    let mut all = Vec::from_iter((0..QUERIES).map(watch));
    #[cfg(target_os = "linux")]
    assert!(std::fs::read_dir("/proc/self/task").unwrap().count() < QUERIES / 2);
    add_rows(&table, QUERIES - 1..QUERIES);
    assert!(matches!(all[QUERIES - 1].recv_timeout(DEADLINE), Ok(Some(Event::Insert { .. }))));
    drop(all);
    wait_until_unused(&budget);
}

#[test]
fn paused_results_are_small_and_counted_and_come_whole() {
    const ROWS: usize = 20_000;
    let budget = Budget::new(4 << 20);
    let snapshot = table(&budget, ROWS).snapshot().unwrap();
    let queries = [query("id", "count"), query("id", "count,max:n").order_by("count").unwrap()];
    let paused = Vec::from_iter(queries.iter().cycle().take(6).map(|query| group(&snapshot, query).unwrap()));
    assert!((1..budget.limit(Share::Queries) * 3 / 4).contains(&budget.used(Share::Queries)));
    for groups in paused {
        let keys = groups.rows.map(|row| row.unwrap().0);
        assert!(keys.eq((0..ROWS).map(|id| format!(r#"["customer-{id:07}"]"#))));
    }
    assert_eq!(budget.used(Share::Queries), 0);
}

#[test]
fn a_one_off_query_is_refused_only_when_next_to_nothing_is_left() {
    let budget = Budget::new(256 << 20);
    let (snapshot, query) = (table(&budget, 10_000).snapshot().unwrap(), query("id", "count"));
    let mut others =
        budget.reserve(Share::Queries, budget.limit(Share::Queries) - (600 << 10), "others").unwrap();
    assert_eq!(group(&snapshot, &query).unwrap().rows.map(Result::unwrap).count(), 10_000);
    others.resize(budget.limit(Share::Queries) - (100 << 10));
    assert_over_budget(&group(&snapshot, &query).unwrap_err(), "the query");
}

#[test]
fn a_cancelled_query_stops_and_gives_its_memory_back() {
    let budget = Budget::new(256 << 20);
    let (snapshot, token) = (table(&budget, 20_000).snapshot().unwrap(), CancelToken::new());
    token.cancel();
    let cancelled = token.run(|| group(&snapshot, &query("id", "count").unchecked()));
    assert_eq!((cancelled.unwrap_err().kind(), budget.used(Share::Queries)), (ErrorKind::Cancelled, 0));
}

#[test]
fn a_result_whose_reading_was_cancelled_never_seems_whole() {
    let (budget, token) = (Budget::new(64 << 20), CancelToken::new());
    let mut rows = group(&table(&budget, 20_000).snapshot().unwrap(), &query("id", "count")).unwrap().rows;
    token.cancel();
    assert_eq!(token.run(|| rows.find_map(Result::err)).unwrap().kind(), ErrorKind::Cancelled);
    assert_eq!(rows.next_row().unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!(budget.used(Share::Queries) >> 20, 0);
}

#[test]
fn a_live_query_gives_back_the_room_of_groups_that_have_gone() {
    let budget = Budget::new(256 << 20);
    let (table, groups) = (table(&budget, 20_000), LiveGroups::default());
    let mut events = groups.watch(&table, &query("id", "count")).unwrap();
    until_committed(&mut events).unwrap();
    let full = budget.used(Share::Queries);

    let mut batch = Batch::new();
    (0..20_000).filter(|id| id % 1000 != 999).for_each(|id| _ = batch.delete(id.to_string()));
    table.write(&batch, &[]).unwrap();
    until_committed(&mut events).unwrap();
    assert!(budget.used(Share::Queries) < full / 50, "{full} bytes became {budget:?}");

    table.write(Batch::new().put("again", r#"{"id":"customer-0019999"}"#), &[]).unwrap();
    let event = events.map(Result::unwrap).find(|event| !matches!(event, Event::Commit(_)));
    let row = r#"{"id":"customer-0019999","count":2}"#;
    assert!(matches!(&event, Some(Event::Update { value, .. }) if value == row), "{event:?}");
}
