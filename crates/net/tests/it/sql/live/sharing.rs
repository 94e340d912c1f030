//! What live queries share, and the limits that they keep to.

use std::time::Instant;

use keyfold_runtime::{Budget, CancelToken, Share};

use super::*;

fn with_budget(bytes: usize) -> (Store, Budget) {
    let (budget, logs) = (Budget::new(bytes), Arc::new(keyfold_log::MemoryStore::new()));
    (
        Store::new(LocalStore::new(logs, TableOptions { budget: budget.clone(), ..TableOptions::default() })),
        budget,
    )
}

fn wait_until(is_done: impl Fn() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < PATIENCE);
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn a_row_with_many_partners_changes_within_the_budget() {
    let (store, budget) = with_budget(2 << 20);
    let mut batch = keyfold_log::Batch::new();
    (0..40_000).for_each(|key| _ = batch.put(key.to_string(), r#"{"n":1}"#));
    store.table("a").unwrap().write(&batch).unwrap();
    store.table("b").unwrap().put("1", r#"{"n":1,"name":"Ada"}"#).unwrap();
    let mut events = store.watch("SELECT a._key, name FROM a JOIN b USING (n)", ()).unwrap();
    let mut count = |is_wanted: fn(&Event) -> bool| {
        let batch = events.by_ref().map(Result::unwrap).skip_while(|event| !is_wanted(event));
        batch.take_while(is_wanted).inspect(|_| assert!(!budget.is_exceeded(Share::Queries))).count()
    };
    assert_eq!(count(|event| matches!(event, Event::Insert { .. })), 40_000);
    run(&store, "UPDATE b SET name = 'Bo'");
    assert_eq!(count(|event| matches!(event, Event::Update { .. })), 40_000);
}

#[test]
fn identical_queries_share_their_state_and_the_last_to_leave_frees_it() {
    let (store, budget) = with_budget(64 << 20);
    shop(&store);
    let watch = |id: i32| store.watch("SELECT name FROM customers WHERE id = $1", (id,)).unwrap();
    let mut all = vec![watch(1)];
    let used = budget.used(Share::Queries);
    all.extend((0..20).map(|_| watch(1)));
    assert!(used > 0 && budget.used(Share::Queries) == used);
    assert!(matches!(watch(2).recv(), Ok(Event::Insert { value, .. }) if value == r#"{"name":"Bo"}"#));
    drop(all);
    wait_until(|| budget.used(Share::Queries) == 0);
}

#[test]
fn a_query_stops_when_its_only_caller_gives_up() {
    let (store, budget) = with_budget(64 << 20);
    let numbers = Vec::from_iter((0..500).map(|n| format!("({n})"))).join(",");
    let sql = format!(
        "WITH t(n) AS (VALUES {numbers}) SELECT count(*) FROM t a, t b, t c, t d WHERE a.n + b.n + c.n <> d.n"
    );
    let patience = CancelToken::new().timeout(Duration::from_millis(500));
    assert_eq!(patience.run(|| store.watch(&sql, ())).unwrap_err().kind(), ErrorKind::TimedOut);
    wait_until(|| budget.used(Share::Queries) == 0);
}

#[test]
fn queries_that_differ_in_a_parameter_keep_one_copy_of_the_table_that_they_join_to() {
    let (store, budget) = with_budget(256 << 20);
    shop(&store);
    let many = Vec::from_iter((3..5000).map(|id| format!("({id}, 'customer {id}')"))).join(",");
    run(&store, &format!("INSERT INTO customers VALUES {many}"));
    let sql = "SELECT count(*), max(name) FROM orders JOIN customers c ON customer = c.id WHERE total = $1 AND 5 / customer > 0";
    let watch = |total: i32| {
        let mut watcher = Watcher {
            store: &store,
            events: store.watch(sql, (total,)).unwrap(),
            rows: BTreeMap::new(),
            errors: 0,
        };
        watcher.read(true);
        watcher
    };
    let mut all = vec![watch(0)];
    let one = budget.used(Share::Queries);
    all.extend((1..100).map(watch));
    assert!(
        budget.used(Share::Queries) < 12 * one,
        "{} for 100 and {one} for one",
        budget.used(Share::Queries)
    );

    all[7].expect("INSERT INTO orders VALUES (1, 1, 7), (2, 2, 8), (3, 0, 9), (4, 1, 100)", r#"~[1,"Ada"]"#);
    assert_eq!(all[8].read(false), r#"~[1,"Bo"]"#);
    assert_eq!((all[9].read(false).as_str(), [7, 8, 9].map(|at| all[at].errors)), ("", [0, 0, 1]));
    all.truncate(8);
    let mut late = watch(100);
    assert_eq!(Vec::from_iter(late.rows.values()), [r#"[1,"Ada"]"#]);
    late.expect("UPDATE customers SET name = 'Cy' WHERE id = 1", r#"~[1,"Cy"]"#);
    assert_eq!(all[7].read(false), r#"~[1,"Cy"]"#);

    run(&store, "ALTER TABLE orders ADD COLUMN note text");
    assert_eq!([late.read(true), all[7].read(true)], [r#"reset +[1,"Cy"]"#; 2]);
}

#[test]
fn a_bad_time_is_no_error_in_a_row_that_another_condition_leaves_out() {
    let store = &Store::in_memory();
    run(store, "CREATE TABLE a (kind text, at text); INSERT INTO a VALUES ('2', 'soon')");
    let sql = "SELECT kind FROM a WHERE kind::int = 1 AND at::timestamptz > now() - interval '1 hour'";
    let mut recent = Watcher::new(store, sql, "");
    assert_eq!(recent.errors, 0);
    recent.expect("UPDATE a SET kind = '1'", "");
    assert_eq!(recent.errors, 1);
}

#[test]
fn endless_steps_of_many_queries_do_not_hold_up_another() {
    let store = &Store::in_memory();
    run(store, "CREATE TABLE a (n integer); CREATE TABLE b (n integer)");
    let endless = |at| {
        format!("SELECT count(*) + {at} FROM a p, a q, a r, a s, a t WHERE p.n + q.n + r.n + s.n <> t.n")
    };
    let _busy =
        Vec::from_iter((0..4 * keyfold_runtime::cores()).map(|at| store.watch(&endless(at), ()).unwrap()));
    run(
        store,
        &format!("INSERT INTO a VALUES {}", Vec::from_iter((0..500).map(|n| format!("({n})"))).join(",")),
    );
    let patience = CancelToken::new().timeout(PATIENCE);
    patience.run(|| Watcher::new(store, "SELECT n FROM b", "")).expect("INSERT INTO b VALUES (1)", "+[1]");
}

#[test]
fn members_stay_right_through_gaps_in_their_journals() {
    // A journal has room for about one batch.
    let (store, _) = with_budget(1 << 20);
    shop(&store);
    let sql = "SELECT count(*), sum(total) FROM orders JOIN customers c ON customer = c.id WHERE total % 4 = 0 AND customer = $1";
    let watch = |customer: i32| store.watch(sql, (customer,)).unwrap();
    let mut all = [0, 1, 2].map(watch).map(|events| Watcher {
        store: &store,
        events,
        rows: BTreeMap::new(),
        errors: 0,
    });
    for round in 1..=32 {
        let rows = Vec::from_iter((0..200).map(|at| format!("({}, {}, 4)", round * 200 + at, 1 + at % 2)));
        run(&store, &format!("INSERT INTO orders VALUES {}", rows.join(",")));
        // A query is ended if it meets a gap at each of six attempts to load, as it could with more batches in a row.
        for watcher in all.iter_mut().skip(1).filter(|_| round % 4 == 0) {
            while watcher.rows.values().ne([&format!("[{},{}]", 100 * round, 400 * round)]) {
                watcher.read(false);
            }
        }
    }
}
