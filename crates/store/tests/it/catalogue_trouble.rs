//! A catalogue that is slow, refused or lost, and changes that race where writers cannot be shut out.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use keyfold_formats::Input;
use keyfold_log::{
    Abilities, Batch, CATALOGUE_LOG, Clock, Error, Fence, Follower, Log, LogStore, MemoryStore, Position,
    Result, Settings, Writer,
};
use keyfold_store::{Alteration, ImportOptions, LocalStore, Schema, Store, Table};
use keyfold_table::{ErrorKind, LiveTable, Part, ReplaceOptions, Rows, TableOptions, TableSet};

const HOUR: Duration = Duration::from_secs(3600);
const HOUR_MS: i64 = 3_600_000;
/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(PartialEq)]
enum Use {
    Open,
    Write,
}

type Hook = Arc<dyn Fn(Use) -> Result<()> + Send + Sync>;

/// Calls `hook` before each use of the catalogue's log.
struct Hooked {
    logs: MemoryStore,
    /// False to stand in for Kafka.
    can_lock: bool,
    hook: Hook,
}

impl LogStore for Hooked {
    fn abilities(&self) -> Abilities {
        Abilities { conditional_appends: self.can_lock, ..self.logs.abilities() }
    }

    fn clock(&self) -> Clock {
        self.logs.clock()
    }

    fn list(&self) -> Result<Vec<String>> {
        self.logs.list()
    }

    fn create(&self, name: &str, settings: &Settings) -> Result<Arc<dyn Log>> {
        self.logs.create(name, settings)
    }

    fn open(&self, name: &str) -> Result<Arc<dyn Log>> {
        if name != CATALOGUE_LOG {
            return self.logs.open(name);
        }
        (self.hook)(Use::Open)?;
        Ok(Arc::new(HookedLog(self.logs.open(name)?, self.hook.clone())))
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.logs.remove(name)
    }

    fn acquire(&self, role: &str, patience: Duration) -> Result<Arc<dyn Fence>> {
        self.logs.acquire(role, patience)
    }
}

struct HookedLog(Arc<dyn Log>, Hook);

impl Log for HookedLog {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn settings(&self) -> Settings {
        self.0.settings()
    }

    fn size(&self) -> Result<Option<u64>> {
        self.0.size()
    }

    fn writer(&self) -> Result<Arc<dyn Writer>> {
        (self.1)(Use::Write).and_then(|()| self.0.writer())
    }

    fn follow(&self, from: Option<&Position>, partitions: Option<&[u32]>) -> Result<Box<dyn Follower>> {
        self.0.follow(from, partitions)
    }

    fn compact(&self) -> Result<()> {
        self.0.compact()
    }

    fn verify(&self) -> Result<()> {
        self.0.verify()
    }

    fn cache_dir(&self) -> Option<PathBuf> {
        None
    }
}

fn hooked(
    logs: &MemoryStore,
    can_lock: bool,
    hook: impl Fn(Use) -> Result<()> + Send + Sync + 'static,
) -> Store {
    let logs = Hooked { logs: logs.clone(), can_lock, hook: Arc::new(hook) };
    Store::new(LocalStore::new(Arc::new(logs), TableOptions { follow: false, ..TableOptions::default() }))
}

fn locking(logs: &MemoryStore) -> Store {
    hooked(logs, true, |_| Ok(()))
}

fn leasing(logs: &MemoryStore) -> Table {
    hooked(logs, false, |_| Ok(())).table("t").unwrap()
}

fn schema(columns: &[&str]) -> Schema {
    Schema::parse(columns.iter().copied(), [""; 0]).unwrap()
}

fn wait_until(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE);
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// A store whose table `t` has a ttl of an hour, and a row `a` that was written when the clock began.
fn with_ttl() -> (MemoryStore, Arc<AtomicI64>, Table) {
    let now = Arc::new(AtomicI64::new(0));
    let time = now.clone();
    let logs =
        MemoryStore::with_clock(Clock::from_fn(move || 1_700_000_000_000 + time.load(Ordering::SeqCst)));
    logs.create("t", &Settings { ttl: Some(HOUR), ..Settings::default() }).unwrap();
    let table = locking(&logs).table("t").unwrap();
    table.put("a", "1").unwrap();
    (logs, now, table)
}

#[test]
fn an_import_never_takes_an_unreadable_catalogue_for_an_absent_one() {
    let logs = MemoryStore::new();
    let columns = schema(&["sku text", "note text default 'x'"]);
    let declared = locking(&logs).create_declared("t", &Settings::default(), &columns).unwrap();
    let is_first = AtomicBool::new(true);
    let fail_once = move |_| match is_first.swap(false, Ordering::SeqCst) {
        true => Err(Error::Unavailable("no leader".into())),
        false => Ok(()),
    };
    let table = hooked(&logs, false, fail_once).table("t").unwrap();
    let import = || table.import(Input::reader("a.csv", &b"sku\nA\n"[..]), &ImportOptions::keyed_by(["sku"]));
    assert!(import().unwrap_err().to_string().contains("cannot read the catalogue"));
    import().unwrap();
    declared.catch_up().unwrap();
    assert_eq!(declared.get("A"), Ok(Some(r#"{"sku":"A","note":"x"}"#.into())));
}

#[test]
fn without_rights_to_the_catalogue_a_reader_goes_on_and_a_writer_is_told_what_to_grant() {
    let logs = MemoryStore::new();
    leasing(&logs).put("a", "1").unwrap();
    let table = hooked(&logs, false, |_| Err(Error::Denied("refused".into()))).table("t").unwrap();
    let info = table.info().unwrap();
    assert_eq!(info.rows, 1);
    for error in [info.definition.unwrap_err(), table.put("b", "1").unwrap_err()] {
        assert!(error.to_string().contains("Read, Describe and DescribeConfigs on the topic __catalogue"));
    }
}

#[test]
fn a_writer_that_waits_for_the_catalogue_does_not_stop_readers() {
    let logs = MemoryStore::new();
    locking(&logs).create_declared("u", &Settings::default(), &schema(&["n integer"])).unwrap();
    let ((entered, has_entered), (release, released)) =
        (mpsc::channel(), crossbeam_channel::bounded::<()>(0));
    let store = hooked(&logs, false, move |_| {
        let _ = entered.send(());
        assert!(released.recv_timeout(PATIENCE).unwrap_err().is_disconnected(), "the reader waited");
        Ok(())
    });
    let reader = store.table("u").unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| store.create("t", &Settings::default()).unwrap());
        has_entered.recv().unwrap();
        assert_eq!(reader.get("a"), Ok(None));
        reader.catch_up().unwrap();
        drop(release);
    });
    assert_eq!(reader.put("a", "text").unwrap_err().kind(), ErrorKind::Invalid);
}

#[test]
fn a_reader_that_never_catches_up_hides_no_row_that_a_longer_ttl_saved() {
    let (logs, now, reader) = with_ttl();
    locking(&logs).table("t").unwrap().alter(Alteration::Ttl(None)).unwrap();
    now.store(2 * HOUR_MS, Ordering::SeqCst);
    assert_eq!(reader.get("a"), Ok(Some("1".into())));
}

#[test]
fn reads_of_a_table_with_a_ttl_do_not_each_try_an_unreadable_catalogue() {
    let ((logs, now, _), failures) = (with_ttl(), Arc::new(AtomicUsize::new(0)));
    let (time, count) = (now.clone(), failures.clone());
    let store = hooked(&logs, true, move |_| {
        if time.load(Ordering::SeqCst) == 0 {
            return Ok(());
        }
        count.fetch_add(1, Ordering::SeqCst);
        Err(Error::Denied("refused".into()))
    });
    let reader = store.table("t").unwrap();
    for seconds in 0..3 {
        now.store(seconds * 1000, Ordering::SeqCst);
        (0..10).for_each(|_| assert_eq!(reader.get("a"), Ok(Some("1".into()))));
        assert_eq!(failures.load(Ordering::SeqCst), seconds as usize);
    }
}

#[test]
fn a_row_that_expired_while_a_longer_ttl_was_being_written_stays_expired() {
    let (logs, now, reader) = with_ttl();
    let (during, is_first) = (reader.clone(), AtomicBool::new(true));
    let slow = hooked(&logs, true, move |used| {
        if used == Use::Write && is_first.swap(false, Ordering::SeqCst) {
            now.store(HOUR_MS + 1, Ordering::SeqCst);
            assert_eq!(during.get("a"), Ok(None));
        }
        Ok(())
    });
    slow.table("t").unwrap().alter(Alteration::Ttl(None)).unwrap();
    reader.catch_up().unwrap();
    assert_eq!(reader.get("a"), Ok(None));
}

#[test]
fn a_process_that_sees_the_catalogue_vanish_keeps_the_ttl_and_refuses_to_write() {
    let (logs, now, table) = with_ttl();
    table.alter(Alteration::Ttl(Some(24 * HOUR))).unwrap();
    logs.remove(CATALOGUE_LOG).unwrap();
    now.store(2 * HOUR_MS, Ordering::SeqCst);
    for _ in ["gone", "made anew"] {
        assert!(table.put("b", "1").unwrap_err().to_string().contains("has lost its definition"));
        assert_eq!(table.expire().unwrap_or(0), 0);
        assert_eq!(table.get("a"), Ok(Some("1".into())));
        logs.open_or_create(CATALOGUE_LOG, &Settings::default()).unwrap();
    }
    locking(&logs).drop_table("t").unwrap();
    table.put("b", "1").unwrap();
}

#[test]
fn a_ttl_of_no_time_is_refused() {
    let (_, _, table) = with_ttl();
    for ttl in [Duration::ZERO, Duration::from_micros(999)] {
        assert_eq!(table.alter(Alteration::Ttl(Some(ttl))).unwrap_err().kind(), ErrorKind::Invalid);
    }
    assert_eq!(table.get("a"), Ok(Some("1".into())));
}

#[test]
fn a_table_that_is_refused_for_its_ttl_makes_no_catalogue() {
    let (logs, settings) = (MemoryStore::new(), Settings { ttl: Some(HOUR), ..Settings::default() });
    hooked(&logs, false, |_| Ok(())).create_declared("t", &settings, &schema(&["n integer"])).unwrap_err();
    assert_eq!(logs.list().unwrap().len(), 0);
}

#[test]
fn nothing_that_was_built_on_a_refused_declaration_stays() {
    let seconds =
        [Alteration::AddColumn("x text".parse().unwrap()), Alteration::Declare(schema(&["n bigint"]))];
    for second in seconds {
        let logs = MemoryStore::new();
        let observer = locking(&logs).table("t").unwrap();
        observer.put("a", r#"{"n":1}"#).unwrap();
        // Each change is held at its second write to the catalogue, or its end, until the misfit is there.
        let (first_is_in, go_on) = (AtomicBool::new(false), crossbeam_channel::bounded::<()>(0));
        let held = hooked(&logs, false, move |used| {
            if used == Use::Write && first_is_in.swap(true, Ordering::SeqCst) {
                let _ = go_on.1.recv_timeout(PATIENCE);
            }
            Ok(())
        });
        let release = go_on.0;
        let misfit_log = logs.open("t").unwrap();
        let racing = hooked(&logs, false, move |used| {
            if used == Use::Write {
                misfit_log.writer()?.append(Batch::new().put("b", "text")).unwrap();
            }
            Ok(())
        });
        let first = std::thread::scope(|scope| {
            let first =
                scope.spawn(|| held.table("t").unwrap().alter(Alteration::Declare(schema(&["n integer"]))));
            wait_until(|| observer.definition().unwrap().schema.is_some());
            assert!(racing.table("t").unwrap().alter(second).unwrap_err().to_string().contains(r#"row "b""#));
            drop(release);
            first.join().unwrap()
        });
        assert!(first.is_err());
        assert_eq!(observer.definition().unwrap().schema, None);
    }
}

/// Declares `n integer` for `live` while its writers are shut out. A memory log does that, and a fence does not. So the
/// entry is made elsewhere, and copied in.
fn declare_past_the_lock(logs: &MemoryStore, live: &LiveTable) {
    let elsewhere = MemoryStore::new();
    locking(&elsewhere).create_declared("t", &Settings::default(), &schema(&["n integer"])).unwrap();
    let catalogue =
        keyfold_log::conformance::Tail::read(&*elsewhere.open(CATALOGUE_LOG).unwrap(), None).unwrap();
    let entry = catalogue.records().next().unwrap().value.clone().unwrap();
    let key = format!("t/table/{:032x}/1/0", live.log().id().unwrap());
    let log = logs.open_or_create(CATALOGUE_LOG, &Settings::default()).unwrap();
    log.writer().unwrap().append(Batch::new().put(key, entry)).unwrap();
    // As long as a declaration waits for leases to run out.
    std::thread::sleep(Duration::from_secs(1));
}

#[test]
fn a_late_misfit_fails_only_its_own_transaction() {
    let logs = MemoryStore::new();
    let live = hooked(&logs, false, |_| Ok(())).create("t", &Settings::default()).unwrap().live().unwrap();
    let set = TableSet::of(Some(live.clone()));
    let gather = || {
        let mut together = set.begin().unwrap();
        for (key, value) in [("a", r#"{"n":1}"#), ("b", "text")] {
            assert!(
                together.add(&[&Part { batch: Batch::new().put(key, value).clone(), ..Part::default() }])
            );
        }
        together
    };
    let first = gather();
    declare_past_the_lock(&logs, &live);
    assert!(first.finish().is_none());
    let refusals = gather().finish().unwrap().into_iter().map(|outcome| outcome.err().map(|it| it.kind()));
    assert_eq!(Vec::from_iter(refusals), [None, Some(ErrorKind::Invalid)]);
}

#[test]
fn a_long_replace_under_a_lease_fails_if_columns_are_declared_meanwhile() {
    let logs = MemoryStore::new();
    let live = hooked(&logs, false, |_| Ok(())).create("t", &Settings::default()).unwrap().live().unwrap();
    let declared = live.clone();
    let rows = std::iter::once_with(move || {
        declare_past_the_lock(&logs, &declared);
        ("a", "text")
    });
    let error = live.replace(Rows::from_pairs(rows), ReplaceOptions::default()).unwrap_err();
    assert!(error.to_string().contains("nothing was written"), "{error}");
    live.catch_up().unwrap();
    assert!(live.snapshot().unwrap().get(b"a").unwrap().is_none());
}
