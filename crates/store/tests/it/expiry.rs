//! Rows past their table's `ttl`, whether or not anything sweeps.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use keyfold_log::{Batch, Clock, MemoryStore, Settings};
use keyfold_rows::Filter;
use keyfold_store::{Alteration, LocalStore, Store, Table};
use keyfold_table::{
    Cause, Condition, ErrorKind, Event, Scan, Subscription, TableOptions, Token, WatchOptions,
};
use keyfold_view::Query;
use quickcheck::{Gen, QuickCheck};

const TTL_MS: i64 = 80_000;
const YEAR_MS: i64 = 365 * 24 * 3_600_000;
/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

type Contents = BTreeMap<Bytes, Bytes>;

struct World {
    logs: Arc<MemoryStore>,
    now: Arc<AtomicI64>,
    table: Table,
}

impl World {
    fn new() -> Self {
        let now = Arc::new(AtomicI64::new(1_700_000_000_000));
        let time = Arc::clone(&now);
        let logs = Arc::new(MemoryStore::with_clock(Clock::from_fn(move || time.load(Ordering::SeqCst))));
        let settings = Settings { ttl: Some(Duration::from_millis(TTL_MS as u64)), ..Settings::default() };
        Self { table: process(&logs).create("t", &settings).unwrap(), logs, now }
    }

    fn pass(&self, milliseconds: i64) -> i64 {
        self.now.fetch_add(milliseconds, Ordering::SeqCst) + milliseconds
    }

    fn watch(&self) -> Watcher {
        Watcher::new(self.table.watch(Filter::all()).unwrap())
    }
}

fn process(logs: &Arc<MemoryStore>) -> Store {
    Store::new(LocalStore::new(logs.clone(), TableOptions { follow: false, ..TableOptions::default() }))
}

fn count_query() -> Query {
    Query::new("", "count").unwrap()
}

fn counted(rows: usize) -> Contents {
    [("[]".into(), format!(r#"{{"count":{rows}}}"#).into())].into()
}

/// A copy of a subscription's rows, which checks that each event fits what it holds.
struct Watcher {
    events: Subscription,
    rows: Contents,
    token: Option<Token>,
    expiries: usize,
}

impl Watcher {
    fn new(events: Subscription) -> Self {
        Self { events, rows: Contents::new(), token: None, expiries: 0 }.after_batch()
    }

    fn after_batch(mut self) -> Self {
        self.take_batch();
        self
    }

    fn take_batch(&mut self) {
        loop {
            let (held, old) = match self.events.recv_timeout(PATIENCE).unwrap().expect("an event comes") {
                Event::Insert { key, value } => (self.rows.insert(key, value), None),
                Event::Update { key, old, value } => (self.rows.insert(key, value), old),
                Event::Remove { key, old, cause } => {
                    self.expiries += usize::from(cause == Some(Cause::Expired));
                    (self.rows.remove(&key), old)
                }
                Event::Reset => panic!("there is no reason for a reset"),
                Event::Ready(token) | Event::Commit(token) => return self.token = Some(token),
            };
            let is_resuming = self.token.is_none();
            assert!(is_resuming || held == old, "{held:?} is held, and not {old:?}");
        }
    }

    fn follow_until(&mut self, rows: &Contents) {
        while self.rows != *rows {
            self.take_batch();
        }
    }

    fn resumed(self, table: &Table) -> Self {
        let events = table.watch(WatchOptions::default().resume(self.token.unwrap())).unwrap();
        Self { events, token: None, ..self }.after_batch()
    }
}

#[test]
fn no_read_or_condition_sees_an_expired_row() {
    let world = World::new();
    let table = &world.table;
    table.put("lock", "a").unwrap();
    world.pass(TTL_MS - 1);
    let (version, earlier) = (table.get_row("lock").unwrap().unwrap().version, table.snapshot().unwrap());
    world.pass(1);

    assert_eq!((table.get("lock"), table.get_many(&["lock"])), (Ok(None), Ok(vec![None])));
    assert_eq!((table.scan(Scan::all()).unwrap().count(), table.count(Scan::all())), (0, Ok(0)));
    assert_eq!((table.info().unwrap().rows, table.snapshot().unwrap().count(&Scan::all())), (0, Ok(0)));
    assert_eq!(table.group(&count_query()).unwrap().rows.collect::<Result<Contents, _>>(), Ok(counted(0)));
    assert_eq!(world.watch().rows, Contents::new());
    assert!(earlier.get("lock").unwrap().is_some(), "a snapshot keeps its instant");

    let put_if = |condition| table.write_if(Batch::new().put("lock", "b"), &[condition]);
    assert_eq!(put_if(Condition::version("lock", version)).unwrap_err().kind(), ErrorKind::ConditionFailed);
    put_if(Condition::absent("lock")).unwrap();
    assert_eq!(table.expire(), Ok(0));
}

#[test]
fn a_watcher_hears_of_an_expiry_with_no_sweeper_and_no_write() {
    let world = World::new();
    world.table.put("a", "up").unwrap();
    let mut watcher = world.watch();
    world.pass(TTL_MS);
    watcher.follow_until(&Contents::new());
    assert_eq!((watcher.expiries, world.table.history("a").unwrap().len()), (1, 1));
}

#[test]
fn more_rows_than_are_kept_in_mind_expire_in_turn_with_their_cause() {
    let world = World::new();
    let mut watcher = world.watch();
    let row = |number: u32| (Bytes::from(format!("{number:01000}")), Bytes::from("up"));
    for part in 0..4 {
        let mut batch = Batch::new();
        (part * 5000..).take(5000).map(row).for_each(|(key, value)| _ = batch.put(key, value));
        world.table.write(&batch).unwrap();
        world.pass(TTL_MS / 4);
    }
    for part in 1..=4 {
        assert_eq!(world.watch().rows.len(), 20_000 - part as usize * 5000);
        watcher.follow_until(&(part * 5000..20_000).map(row).collect());
        world.pass(TTL_MS / 4);
    }
    assert_eq!(watcher.expiries, 20_000);
}

#[test]
fn a_write_under_a_clock_that_is_ahead_delays_no_other_rows_expiry() {
    let world = World::new();
    let mut watcher = world.watch();
    world.pass(YEAR_MS);
    world.table.put("early", "1").unwrap();
    world.watch();
    world.pass(-YEAR_MS);
    world.table.put("timely", "1").unwrap();
    assert_eq!(world.watch().rows.len(), 2);
    watcher.follow_until(&world.watch().rows);

    world.pass(TTL_MS);
    assert_eq!((world.table.get("timely"), world.table.expire()), (Ok(None), Ok(1)));
    watcher.follow_until(&[("early".into(), "1".into())].into());
    world.pass(YEAR_MS);
    assert_eq!(world.table.expire(), Ok(1));
}

#[test]
fn a_small_step_back_revives_no_row_and_a_large_one_is_told_to_a_watcher_that_resumes() {
    let world = World::new();
    world.table.put("k", "up").unwrap();
    world.pass(TTL_MS + 100);
    let Watcher { token, rows, .. } = world.watch();
    assert_eq!(rows, Contents::new());
    world.pass(-200);
    assert_eq!(world.table.get("k"), Ok(None));
    world.pass(-3000);
    assert_eq!(world.table.get("k"), Ok(Some("up".into())));
    let resumed = world.table.watch(WatchOptions::default().resume(token.unwrap())).unwrap();
    assert_eq!(Watcher::new(resumed).rows.len(), 1);
}

#[test]
fn a_row_that_is_written_during_a_search_while_nobody_listens_still_expires() {
    let (world, mut batch) = (World::new(), Batch::new());
    (0..50_000).for_each(|number| _ = batch.put(number.to_string(), "up"));
    world.table.write(&batch).unwrap();
    let watch_new = || Watcher::new(world.table.watch(Filter::all().key("new").unwrap()).unwrap());
    let first = watch_new();
    world.pass(TTL_MS / 2);
    let mut second = std::thread::scope(|scope| {
        let second = scope.spawn(watch_new);
        drop(first);
        world.table.put("new", "up").unwrap();
        second.join().unwrap()
    });
    second.follow_until(&[("new".into(), "up".into())].into());
    world.pass(TTL_MS);
    second.follow_until(&Contents::new());
}

#[test]
fn reads_watches_and_live_groups_agree_with_a_map_as_time_passes() {
    fn holds(steps: Vec<(u8, u8, u8)>) {
        let (world, mut written) = (World::new(), BTreeMap::new());
        let (table, other) = (&world.table, process(&world.logs).table("t").unwrap());
        let (mut watcher, mut groups) = (world.watch(), None::<Watcher>);
        for (action, choice, wait) in steps {
            let now = world.pass(i64::from(wait % 4) * TTL_MS / 8);
            let (key, value) = (Bytes::from(vec![choice % 5]), Bytes::from(vec![choice % 2]));
            match action % 10 {
                0 => _ = other.expire().unwrap(),
                1 => drop((other.delete(&key).unwrap(), written.remove(&key))),
                2 => groups = None,
                3..=6 => drop((other.put(&key, &value).unwrap(), written.insert(key, (now, value)))),
                _ => {}
            }
            table.catch_up().unwrap();
            written.retain(|_, (time, _)| now - *time < TTL_MS);
            let rows: Contents =
                written.iter().map(|(key, (_, value))| (key.clone(), value.clone())).collect();
            assert_eq!(table.scan(Scan::all()).unwrap().collect::<Result<Contents, _>>().as_ref(), Ok(&rows));
            if action % 10 == 9 {
                watcher = watcher.resumed(table);
                assert_eq!(watcher.rows, rows);
            } else if choice % 3 == 0 {
                let newcomer = Watcher::new(table.watch_groups(&count_query()).unwrap());
                assert_eq!((&newcomer.rows, &world.watch().rows), (&counted(rows.len()), &rows));
                groups.get_or_insert(newcomer).follow_until(&counted(rows.len()));
                watcher.follow_until(&rows);
            }
        }
    }
    QuickCheck::new().rng(Gen::from_size_and_seed(60, 1)).tests(60).quickcheck(holds as fn(_));
}

fn set_ttl(table: &Table, ttl_ms: Option<i64>) {
    table.alter(Alteration::Ttl(ttl_ms.map(|ttl| Duration::from_millis(ttl as u64)))).unwrap();
}

#[test]
fn a_sweeper_that_has_not_heard_of_a_longer_ttl_deletes_no_row_that_it_saved() {
    let world = World::new();
    world.table.put("expired", "1").unwrap();
    world.pass(TTL_MS);
    world.table.put("saved", "1").unwrap();
    world.pass(TTL_MS - 1);
    set_ttl(&process(&world.logs).table("t").unwrap(), None);
    world.pass(YEAR_MS);
    assert_eq!(world.table.expire(), Ok(1));
    assert_eq!(world.watch().rows, [("saved".into(), "1".into())].into());
}

#[test]
fn a_ttl_that_was_changed_under_a_clock_far_ahead_hides_no_new_row() {
    let world = World::new();
    world.pass(YEAR_MS);
    set_ttl(&world.table, Some(TTL_MS / 2));
    world.pass(-YEAR_MS);
    world.table.put("k", "1").unwrap();
    assert_eq!(world.table.get("k"), Ok(Some("1".into())));
}

#[test]
fn reads_watches_and_live_groups_agree_with_a_map_as_the_ttl_changes() {
    // A short ttl, since lengthening one takes a tenth of it in real time.
    const STEP_MS: i64 = 5;

    fn holds(steps: Vec<(u8, u8, u8)>) {
        let (world, mut written, mut ttl) = (World::new(), BTreeMap::new(), None);
        let other = process(&world.logs).create("u", &Settings::default()).unwrap();
        let table = process(&world.logs).table("u").unwrap();
        let mut watcher = Watcher::new(table.watch(Filter::all()).unwrap());
        let mut groups = Watcher::new(table.watch_groups(&count_query()).unwrap());
        for (action, choice, wait) in steps {
            let now = world.pass(i64::from(wait % 3) * STEP_MS);
            let is_live = |ttl: Option<i64>, time| ttl.is_none_or(|ttl| now - time < ttl);
            written.retain(|_, (time, _)| is_live(ttl, *time));
            let (key, value) = (Bytes::from(vec![choice % 5]), Bytes::from(vec![choice % 2]));
            match action % 8 {
                0 => drop(other.expire()),
                1 => other.compact().unwrap(),
                2 | 3 => {
                    ttl = Some(i64::from(choice % 6) * STEP_MS).filter(|&ttl| ttl > 0);
                    set_ttl(&other, ttl);
                }
                _ => drop((other.put(&key, &value).unwrap(), written.insert(key, (now, value)))),
            }
            written.retain(|_, (time, _)| is_live(ttl, *time));
            let rows: Contents =
                written.iter().map(|(key, (_, value))| (key.clone(), value.clone())).collect();
            for table in [&table, &other, &process(&world.logs).table("u").unwrap()] {
                table.catch_up().unwrap();
                assert_eq!(
                    table.scan(Scan::all()).unwrap().collect::<Result<Contents, _>>().as_ref(),
                    Ok(&rows)
                );
                assert_eq!(table.info().unwrap().settings.ttl.map(|ttl| ttl.as_millis() as i64), ttl);
            }
            if wait % 5 == 0 {
                watcher = watcher.resumed(&table);
            }
            watcher.follow_until(&rows);
            groups.follow_until(&counted(rows.len()));
        }
    }
    QuickCheck::new().rng(Gen::from_size_and_seed(40, 1)).tests(30).quickcheck(holds as fn(_));
}
