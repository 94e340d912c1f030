//! What queries count against the budget, beside what they allocate. It has a process of its own, to count the heap.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use keyfold_log::{Batch, LogStore, MemoryStore, Settings};
use keyfold_rows::Filter;
use keyfold_runtime::{Budget, Share};
use keyfold_table::{LiveTable, Subscription, TableOptions};
use keyfold_view::{LiveGroups, Query, group};

struct Counting;

static HEAP: AtomicUsize = AtomicUsize::new(0);

/// As glibc rounds it.
fn taken(layout: Layout) -> usize {
    (layout.size() + 8).next_multiple_of(16).max(32)
}

// SAFETY: each call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP.fetch_add(taken(layout), Relaxed);
        // SAFETY: the caller's promise is passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HEAP.fetch_sub(taken(layout), Relaxed);
        // SAFETY: the caller's promise is passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Checks that what `make` holds is counted, and not counted more than twice.
fn check<T>(budget: &Budget, what: &str, make: impl FnOnce() -> T) {
    let counted = || budget.used(Share::Queries) + budget.used(Share::Readers);
    let (heap_before, counted_before) = (HEAP.load(Relaxed), counted());
    let held = make();
    let (heap, counted_now) = (HEAP.load(Relaxed) - heap_before, counted() - counted_before);
    println!("{what}: {heap} bytes, counted as {counted_now}");
    assert!(
        (heap * 9 / 10..heap * 2).contains(&counted_now),
        "{what}: {heap} bytes are counted as {counted_now}"
    );
    drop(held);
    // Lists of subscribers keep their capacity.
    wait_until(|| counted() <= counted_before && HEAP.load(Relaxed) <= heap_before + heap / 4);
}

/// Large things are freed on a pool.
fn wait_until(is_freed: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_freed() {
        assert!(Instant::now() < deadline, "the memory was not freed");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn the_budget_counts_what_queries_allocate() {
    let (store, budget) = (MemoryStore::new(), Budget::new(1 << 30));
    let options = TableOptions { budget: budget.clone(), ..TableOptions::default() };
    let table = LiveTable::open(&store, store.create("t", &Settings::default()).unwrap(), &options).unwrap();
    let mut batch = Batch::new();
    for n in 0..20_000 {
        let few = n % 500;
        let row = format!(r#"{{"n":{n},"few":{few},"text":"customer-{n:07}@example.com"}}"#);
        batch.put(n.to_string(), row);
    }
    table.write(&batch, &[]).unwrap();
    let groups = LiveGroups::default();
    let drained = |mut events: Subscription| {
        while events.try_recv_update().unwrap().is_some() {}
        wait_until(|| budget.used(Share::Readers) == 0);
        events
    };
    let query = |by, aggregates| Query::new(by, aggregates).unwrap();
    // This starts the threads.
    let _first = drained(groups.watch(&table, &query("", "count")).unwrap());
    drop(group(&table.snapshot().unwrap(), &query("n", "count")));

    for query in [
        query("n", "count"),
        query("text", "count,sum:n,avg:n"),
        query("n", "min:n,max:text,distinct:few"),
        query("few", "min:n,max:n"),
        query("few", "min:text"),
        query("few", "distinct:text"),
        query("", "min:n,distinct:n"),
        query("", "max:text"),
        query("n", "sum:n").order_by("sum_n:desc").unwrap().limit(5000),
    ] {
        let what = format!("live {:?} {:?}", query.by, Vec::from_iter(query.columns()));
        check(&budget, &what, || drained(groups.watch(&table, &query).unwrap()));
    }
    check(&budget, "a copy", || groups.watch(&table, &query("text", "")).unwrap());
    check(&budget, "small live queries", || {
        let watch = |key: usize| {
            groups.watch(
                &table,
                &query("few", "count,sum:n").filter(Filter::all().key(&key.to_string()).unwrap()),
            )
        };
        Vec::from_iter((0..500).map(|key| drained(watch(key).unwrap())))
    });
    for query in [
        query("text", "sum:n"),
        query("text", "sum:n").unordered(),
        query("n", "distinct:text,min:text").unordered(),
    ] {
        check(&budget, "a paused result", || group(&table.snapshot().unwrap(), &query).unwrap());
    }
}
