use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use keyfold_log::{Batch, LogStore, MemoryStore, Position, Settings};
use keyfold_rows::Filter;
use keyfold_runtime::CancelToken;
use keyfold_table::watch::Feed;
use keyfold_table::{Change, ErrorKind, Event, LiveTable, Scan, Subscription, TableOptions, Update};

use super::query::LiveQuery;
use super::{LiveGroups, LiveResult, RowOrder};
use crate::Query;

const DEADLINE: Duration = Duration::from_secs(60);

fn text(bytes: &[u8]) -> String {
    String::from_utf8(bytes.to_vec()).unwrap()
}

fn table_in(store: &MemoryStore) -> LiveTable {
    LiveTable::open(store, store.create("t", &Settings::default()).unwrap(), &TableOptions::default())
        .unwrap()
}

/// Writes `key=group,value` and `-key`, separated by spaces, as one batch of rows with the fields `g` and `v`.
fn write(table: &LiveTable, writes: &str) -> Position {
    let mut batch = Batch::new();
    for write in writes.split_whitespace() {
        match write.split_once('=').map(|(key, row)| (key, row.split_once(',').unwrap())) {
            Some((key, (group, value))) => batch.put(key, format!(r#"{{"g":{group},"v":{value}}}"#)),
            None => batch.delete(&write[1..]),
        };
    }
    table.write(&batch, &[]).unwrap()
}

/// The result rows of a fresh query, in its order.
fn fresh(table: &LiveTable, query: &Query) -> Vec<(String, String)> {
    let rows = crate::group(&table.snapshot().unwrap(), query).unwrap().rows;
    // After its last row, it reports any sum of what is not a number.
    rows.map_while(Result::ok).map(|(key, row)| (text(&key), text(&row))).collect()
}

/// A subscriber's copy of a result. It checks that every event follows from the ones before.
struct Watcher {
    events: Subscription,
    rows: BTreeMap<String, String>,
    resets: usize,
}

impl Watcher {
    fn new(groups: &LiveGroups, table: &LiveTable, query: &Query) -> Self {
        Self::with_queue_limit(groups, table, query, 64 << 20)
    }

    fn with_queue_limit(groups: &LiveGroups, table: &LiveTable, query: &Query, bytes: usize) -> Self {
        let events = groups.watch_with_queue_limit(table, query, bytes).unwrap();
        Self { events, rows: BTreeMap::new(), resets: 0 }
    }

    fn of(table: &LiveTable, by: &str, aggregates: &str) -> Self {
        Self::new(&LiveGroups::default(), table, &Query::new(by, aggregates).unwrap())
    }

    /// The row events up to the first ready or commit that covers `position`.
    fn until(&mut self, position: &Position) -> Vec<String> {
        let mut seen = Vec::new();
        loop {
            let (key, old, new) = match self.events.recv_timeout(DEADLINE).unwrap().expect("no commit came") {
                Event::Insert { key, value } => (key, None, Some(value)),
                Event::Update { key, old, value } => (key, old, Some(value)),
                Event::Remove { key, old, .. } => (key, old, None),
                Event::Ready(token) | Event::Commit(token) if token.position().covers(position) => {
                    return seen;
                }
                Event::Ready(_) | Event::Commit(_) => continue,
                Event::Reset => {
                    (self.rows, self.resets) = (BTreeMap::new(), self.resets + 1);
                    continue;
                }
            };
            let (key, old, new) = (text(&key), old.as_deref().map(text), new.as_deref().map(text));
            seen.push(new.clone().unwrap_or(format!("remove {key}")));
            assert_eq!(self.rows.remove(&key), old);
            self.rows.extend(new.map(|new| (key, new)));
        }
    }

    fn snapshot(&mut self, table: &LiveTable) -> Vec<String> {
        self.until(table.snapshot().unwrap().position())
    }
}

/// What one group's aggregates are after `rows`, and then after each of `batches`.
fn history(aggregates: &str, rows: &str, batches: &[&str]) -> Vec<String> {
    let table = table_in(&MemoryStore::new());
    write(&table, rows);
    let mut watcher = Watcher::of(&table, "", aggregates);
    let mut rows = watcher.snapshot(&table);
    rows.extend(batches.iter().flat_map(|batch| watcher.until(&write(&table, batch))));
    rows
}

#[test]
fn a_sum_is_exact_after_retraction() {
    let overflowing = history("sum:v", "a=0,6000000000000000000 b=0,6000000000000000000", &["-a"]);
    assert_eq!(overflowing, [r#"{"sum_v":12000000000000000000}"#, r#"{"sum_v":6000000000000000000}"#]);
    assert_eq!(history("sum:v", "a=0,1e17 b=0,1.5 c=0,2.25", &["-a"])[1], r#"{"sum_v":3.75}"#);
}

#[test]
fn aggregates_return_to_null_and_the_one_group_stays() {
    let rows = history("count,sum:v,min:v,max:v,avg:v", "a=0,8 b=0,null", &["-a", "-b"]);
    let expected = [1, 0]
        .map(|count| format!(r#"{{"count":{count},"sum_v":null,"min_v":null,"max_v":null,"avg_v":null}}"#));
    assert_eq!(rows[1..], expected);
}

#[test]
fn an_update_is_one_event() {
    assert_eq!(history("sum:v", "a=0,10 b=0,20", &["a=0,15"]), [r#"{"sum_v":30}"#, r#"{"sum_v":35}"#]);
}

#[test]
fn a_minimum_retracts_one_copy_at_a_time() {
    let rows = history("count,min:v", "a=0,2 b=0,2 c=0,6", &["-a", "-b"]);
    assert_eq!(rows[1..], [r#"{"count":2,"min_v":2}"#, r#"{"count":1,"min_v":6}"#]);
}

#[test]
fn a_sum_is_an_error_only_while_the_text_is_there() {
    let rows = history("sum:v", "a=0,1", &[r#"b=0,"x""#, "-b"]);
    assert!(rows[1].starts_with(r#"{"sum_v":{"error":"#) && rows[2] == rows[0], "{rows:?}");
}

#[test]
fn a_batch_gives_one_event_for_each_group_that_it_changes() {
    let table = table_in(&MemoryStore::new());
    write(&table, "a=10,1 b=9,1 c=9,2 d=-3,5");
    let mut watcher = Watcher::of(&table, "g", "sum:v");
    assert_eq!(
        watcher.snapshot(&table),
        [r#"{"g":-3,"sum_v":5}"#, r#"{"g":9,"sum_v":3}"#, r#"{"g":10,"sum_v":1}"#]
    );
    let events = watcher.until(&write(&table, "b=9,2 c=9.0,1 -d e=7,1 f=7,1"));
    assert_eq!(events, ["remove [-3]", r#"{"g":7,"sum_v":2}"#]);
}

#[test]
fn the_next_group_takes_the_place_of_a_leader() {
    let table = table_in(&MemoryStore::new());
    write(&table, r#"a="x",7 b="y",6 c="z",8 d="y",6"#);
    let query = Query::new("g", "sum:v").unwrap().order_by("sum_v:desc").unwrap().limit(1);
    let mut watcher = Watcher::new(&LiveGroups::default(), &table, &query);
    assert_eq!(watcher.snapshot(&table), [r#"{"g":"y","sum_v":12}"#]);
    assert_eq!(watcher.until(&write(&table, "-b -d")), [r#"remove ["y"]"#, r#"{"g":"z","sum_v":8}"#]);
}

#[test]
fn a_batch_that_changes_no_group_still_moves_the_position() {
    let table = table_in(&MemoryStore::new());
    write(&table, "a=1,1");
    let mut watcher = Watcher::of(&table, "g", "count");
    watcher.snapshot(&table);
    assert_eq!(watcher.until(&write(&table, "a=1,2")), [""; 0]);
}

#[test]
fn identical_queries_share_their_work_and_a_latecomer_sees_its_own_write() {
    let (table, groups, query) =
        (table_in(&MemoryStore::new()), LiveGroups::default(), Query::new("g", "count").unwrap());
    let mut first = Watcher::new(&groups, &table, &query);
    write(&table, "a=1,1");
    let mut second = Watcher::new(&groups, &table, &query);
    assert!(matches!(second.events.try_recv(), Ok(Some(Event::Insert { .. }))));
    write(&table, "b=2,1");
    let [first_key, second_key] = [&mut first, &mut second].map(|watcher| {
        let is_new_group = |event| {
            if let Ok(Event::Insert { key, .. }) = event { (key == "[2]").then_some(key) } else { None }
        };
        watcher.events.find_map(is_new_group).unwrap()
    });
    assert_eq!(first_key.as_ptr(), second_key.as_ptr());
    drop((first, second));
    assert_eq!(Watcher::new(&groups, &table, &query).snapshot(&table).len(), 2);
}

#[test]
fn a_slow_subscriber_converges_and_holds_up_nobody() {
    let (table, groups) = (table_in(&MemoryStore::new()), LiveGroups::default());
    let query = Query::new("g", "count,max:v").unwrap();
    let [mut unread, mut stopped, mut quick] =
        [(); 3].map(|()| Watcher::with_queue_limit(&groups, &table, &query, 8));
    stopped.snapshot(&table);
    assert_eq!(stopped.events.try_recv(), Ok(None));
    (0..200)
        .for_each(|turn| drop(quick.until(&write(&table, &format!("{}={},{turn}", turn % 50, turn % 7)))));
    for watcher in [&mut unread, &mut stopped] {
        watcher.snapshot(&table);
        assert_eq!(watcher.rows, fresh(&table, &query).into_iter().collect());
    }
    assert_eq!((unread.resets, stopped.resets), (0, 1));
}

#[test]
fn dropping_the_table_ends_the_query_with_that_reason() {
    let store = MemoryStore::new();
    let watcher = Watcher::of(&table_in(&store), "g", "count");
    store.remove("t").unwrap();
    assert_eq!(watcher.events.last().unwrap().unwrap_err().kind(), ErrorKind::Dropped);
}

/// Passes on a table's updates, and shows each to a hook first.
struct Hooked<F>(Subscription, F);

impl<F: FnMut(&Update) + Send> Feed for Hooked<F> {
    fn poll_update(&mut self, context: &mut Context<'_>) -> Poll<keyfold_table::Result<Update>> {
        self.0.poll_update(context).map_ok(|update| {
            self.1(&update);
            update
        })
    }
}

/// Starts `query` with `hook` on its input. It runs as long as the handle that this returns.
fn hook_input(
    groups: &LiveGroups,
    table: &LiveTable,
    query: &Query,
    hook: impl FnMut(&Update) + Send + 'static,
) -> Arc<LiveQuery> {
    let live = groups.find_or_add(table, &table.snapshot().unwrap(), query).unwrap();
    let input = Subscription::new(Hooked(table.watch(&Filter::all().into()).unwrap(), hook));
    live.start(query, || Ok(input)).unwrap();
    live
}

fn has_key(update: &Update, key: &str) -> bool {
    matches!(update, Update::Changes(changes) if changes.iter().any(|change| change.key == key.as_bytes()))
}

#[test]
fn a_panic_ends_the_query_with_an_error_and_it_can_be_asked_again() {
    let (table, groups, query) =
        (table_in(&MemoryStore::new()), LiveGroups::default(), Query::new("g", "count").unwrap());
    let _live = hook_input(&groups, &table, &query, |update| assert!(!has_key(update, "bad"), "a bug"));
    let mut watcher = Watcher::new(&groups, &table, &query);
    watcher.snapshot(&table);
    write(&table, "bad=1,1");
    assert_eq!(watcher.events.last().unwrap().unwrap_err().to_string(), "the live query panicked: a bug");
    assert_eq!(Watcher::new(&groups, &table, &query).snapshot(&table), [r#"{"g":1,"count":1}"#]);
}

#[test]
fn subscribers_are_polled_and_dropped_while_their_query_is_stuck_in_a_step() {
    let (table, groups, query) =
        (table_in(&MemoryStore::new()), LiveGroups::default(), Query::new("g", "count").unwrap());
    let ((is_stuck, stuck), (release, released)) =
        (std::sync::mpsc::channel(), std::sync::mpsc::channel::<()>());
    let _live = hook_input(&groups, &table, &query, move |update| {
        if has_key(update, "stuck") {
            is_stuck.send(()).unwrap();
            released.recv().unwrap();
        }
    });
    let [mut behind, mut leaving] = [(); 2].map(|()| Watcher::with_queue_limit(&groups, &table, &query, 8));
    behind.snapshot(&table);
    assert_eq!(behind.events.try_recv(), Ok(None));
    (0..3).for_each(|turn| drop(leaving.until(&write(&table, &format!("{turn}={turn},1")))));
    let end = write(&table, "stuck=9,1");
    stuck.recv_timeout(DEADLINE).unwrap();

    let mut context = Context::from_waker(Waker::noop());
    assert_eq!(behind.events.poll_update(&mut context), Poll::Pending);
    drop(leaving);
    let impatient = CancelToken::new().timeout(Duration::from_millis(10));
    assert_eq!(impatient.run(|| groups.watch(&table, &query)).unwrap_err().kind(), ErrorKind::TimedOut);

    release.send(()).unwrap();
    behind.until(&end);
    assert_eq!(behind.rows, fresh(&table, &query).into_iter().collect());
}

#[test]
fn a_caller_that_gives_up_midway_leaves_the_query_to_the_next() {
    let (table, groups, query) =
        (table_in(&MemoryStore::new()), LiveGroups::default(), Query::new("g", "count").unwrap());
    write(&table, &(0..20_000).map(|key| format!("{key}={},1 ", key % 2)).collect::<String>());
    let token = CancelToken::new();
    let cancelled = token.clone();
    let _live = hook_input(&groups, &table, &query, move |_| cancelled.cancel());
    assert_eq!(token.run(|| groups.watch(&table, &query)).unwrap_err().kind(), ErrorKind::Cancelled);
    let rows = Watcher::new(&groups, &table, &query).snapshot(&table);
    assert_eq!(rows, [r#"{"g":0,"count":10000}"#, r#"{"g":1,"count":10000}"#]);
}

#[test]
fn a_subscriber_that_was_behind_at_the_last_tick_still_hears_of_the_last_position() {
    let (table, groups, query) =
        (table_in(&MemoryStore::new()), LiveGroups::default(), Query::new("g", "count").unwrap());
    let [mut quick, mut behind] = [(); 2].map(|()| Watcher::new(&groups, &table, &query));
    for watcher in [&mut quick, &mut behind] {
        watcher.snapshot(&table);
        assert_eq!(watcher.events.try_recv(), Ok(None));
    }
    quick.until(&write(&table, "a=1,1"));
    let end = write(&table, "a=1,2");
    quick.until(&end);
    assert_eq!(behind.until(&end), [r#"{"g":1,"count":1}"#]);
}

#[test]
fn errors_and_infinities_sort_live_as_they_do_once() {
    let table = table_in(&MemoryStore::new());
    write(&table, r#"a=1,1e9999 b=2,-1e9999 c=3,5 d=4,1e99999 e=5,"x" f=6,null"#);
    let query = Query::new("g", "avg:v").unwrap().order_by("avg_v").unwrap();
    let expected = Vec::from_iter(fresh(&table, &query).into_iter().map(|(_, row)| row));
    assert_eq!(Watcher::new(&LiveGroups::default(), &table, &query).snapshot(&table), expected);
    let order = RowOrder::new(&query).unwrap();
    assert!(expected.is_sorted_by_key(|row| order.sort_key(row.as_bytes())), "{expected:?}");
}

#[test]
fn a_commit_of_many_steps_is_whole_with_and_without_a_limit() {
    let (table, groups) = (table_in(&MemoryStore::new()), LiveGroups::default());
    let all = Query::new("g", "sum:v").unwrap().order_by("sum_v:desc").unwrap();
    let mut watchers =
        [all.clone(), all.limit(700)].map(|query| (Watcher::new(&groups, &table, &query), query));
    for factor in [1, -1, 7] {
        // The longer keys need two bytes for their length.
        let row = |key: i32| {
            format!(r#"{key}="{key:0>width$}",{} "#, key * factor % 1999, width = key as usize % 200)
        };
        let end = write(&table, &(0..2000).map(row).collect::<String>());
        for (watcher, query) in &mut watchers {
            watcher.until(&end);
            assert!(watcher.rows == fresh(&table, query).into_iter().collect());
        }
    }
}

const QUERIES: [(&str, &str, &str, Option<u64>, &str); 9] = [
    ("g", "count,count:v,sum:v,avg:v,min:v,max:v,distinct:v", "", None, ""),
    ("", "count,sum:v,avg:v,min:g,max:g", "", None, ""),
    ("g,v", "count", "", None, ""),
    ("v", "", "v:desc", None, ""),
    ("g", "sum:v,sum:g", "sum_v:desc", Some(3), ""),
    ("g", "count,min:v", "count,min_v:desc", Some(2), "v > 0"),
    ("g", "avg:v", "", Some(4), "g != null"),
    ("", "count", "", Some(0), ""),
    ("", "count", "", Some(1), "v = 1"),
];

fn queries() -> impl Iterator<Item = Query> {
    QUERIES.into_iter().map(|(by, aggregates, order, limit, comparison)| {
        let filter =
            if comparison.is_empty() { Filter::all() } else { Filter::all().field(comparison).unwrap() };
        Query { limit, ..Query::new(by, aggregates).unwrap().order_by(order).unwrap().filter(filter) }
    })
}

fn random_batch(random: &mut fastrand::Rng, is_wild: bool) -> String {
    const GROUPS: &str =
        r#"0 -0.0 1 1.0 1e0 10 null "" "a" "\u0061" "é" "1" true [1] 1000000000000000000000000000"#;
    const VALUES: &str =
        r#"null 1 2 -3 0.1 0.2 2.50 1e17 9223372036854775807 1e-30 123456789012345678901234567890 "x" false"#;
    let [groups, values] = [GROUPS, VALUES].map(|list| list.split(' ').collect::<Vec<_>>());
    let values = if is_wild { &values[..] } else { &values[..8] };
    let len = [1, 3, 100][random.usize(..3)];
    let write = |_| match (random.u8(..30), random.u8(..3)) {
        (key, 0) => format!("-{key} "),
        (key, _) => format!("{key}={},{} ", random.choice(&groups).unwrap(), random.choice(values).unwrap()),
    };
    (0..len).map(write).collect()
}

#[test]
fn after_every_batch_the_live_result_is_the_fresh_one_bit_for_bit() {
    for (seed, query) in (0..).zip(queries().chain(queries())) {
        let (table, mut random) = (table_in(&MemoryStore::new()), fastrand::Rng::with_seed(seed));
        let (mut result, order) = (LiveResult::new(&query).unwrap(), RowOrder::new(&query).unwrap());
        let (mut changes, mut held) = (table.watch(&query.filter.clone().into()).unwrap(), BTreeMap::new());
        for turn in 0..60 {
            write(&table, &random_batch(&mut random, seed >= QUERIES.len() as u64));
            while let Some(update) = changes.try_recv_update().unwrap() {
                let keyfold_table::Update::Changes(changes) = update else { continue };
                result.apply(&changes);
            }
            if turn % 13 == 12 {
                result.forget_rows();
                let rows: Vec<_> = table
                    .snapshot()
                    .unwrap()
                    .scan(&Scan::from(query.filter.clone()))
                    .map(Result::unwrap)
                    .collect();
                result.apply(&rows.iter().map(|(key, row)| Change::insert(key, row)).collect());
            }
            for Change { key, old, new, .. } in result.commit().iter() {
                assert_eq!(
                    old.and_then(|old| held.remove(&order.sort_key(old))),
                    old.map(|old| (text(key), text(old)))
                );
                held.extend(new.map(|new| (order.sort_key(new), (text(key), text(new)))));
            }
            assert_eq!(
                held.values().cloned().collect::<Vec<_>>(),
                fresh(&table, &query),
                "seed {seed}, turn {turn}"
            );
        }
    }
}

#[test]
fn subscribers_that_come_at_any_time_get_the_fresh_result_in_its_order() {
    let (table, groups, mut random) =
        (table_in(&MemoryStore::new()), LiveGroups::default(), fastrand::Rng::with_seed(1));
    let _running: Vec<_> = queries().map(|query| Watcher::new(&groups, &table, &query)).collect();
    let start = table.snapshot().unwrap().position().clone();
    for _ in 0..20 {
        write(&table, &random_batch(&mut random, true));
        for query in queries() {
            let expected: Vec<_> = fresh(&table, &query).into_iter().map(|(_, row)| row).collect();
            assert_eq!(Watcher::new(&groups, &table, &query).until(&start), expected);
        }
    }
}
