//! One table in trouble delays no other, and the server says what is wrong.

use std::io::{BufRead, BufReader};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use keyfold_disk::DiskStore;
use keyfold_log::{Batch, LogStore, MemoryStore, Settings};
use keyfold_net::{Client, NoticeHook, Reply, Server, ServerOptions};
use keyfold_rows::Filter;
use keyfold_runtime::CancelToken;
use keyfold_store::{Debezium, LocalStore, Store};
use keyfold_table::{ErrorKind, ReplaceOptions, Rows, Scan, TableOptions};
use keyfold_view::Query;

use crate::harness::{Listener, PATIENCE, connect, eventually, writable};
use crate::served::Served;
use crate::troubled_log::{TroubledStore, Troubles};

/// A server over the tables `a` and `b`, each with the row `k`, and the store as another process sees it.
pub(crate) fn troubled(is_shared: bool, prepare: impl FnOnce(&Troubles)) -> (Served, Arc<Troubles>, Store) {
    let (logs, troubles) = (Arc::new(MemoryStore::new()), Arc::<Troubles>::default());
    let store = Store::new(LocalStore::new(logs.clone(), TableOptions::default()));
    for name in ["a", "b"] {
        store.table(name).unwrap().put("k", r#"{"n":1}"#).unwrap();
    }
    prepare(&troubles);
    let logs = TroubledStore { logs, troubles: Arc::clone(&troubles), is_shared };
    (Served::new(Arc::new(logs), TableOptions::default()), troubles, store)
}

#[track_caller]
pub(crate) fn soon<T>(reply: Reply<T>) -> T {
    reply.wait_timeout(PATIENCE).unwrap()
}

/// One request of each cost, and a write.
#[track_caller]
pub(crate) fn use_b(client: &Client) {
    let b = client.table("b").unwrap();
    soon(b.put("k", r#"{"n":2}"#));
    assert_eq!(soon(b.get("k")).unwrap(), r#"{"n":2}"#);
    assert_eq!(soon(b.count(Scan::all())), 1);
    assert_eq!(soon(b.scan(Scan::all())).into_blocking().count(), 1);
    assert_eq!(soon(b.group(&Query::new("n", "count").unwrap())).into_blocking().count(), 1);
    assert_eq!(Listener::new(soon(b.watch(Filter::all()))).batch(), ["insert k"]);
}

#[test]
fn reads_that_wait_for_an_open_transaction_hold_up_no_other_table() {
    let (served, troubles, _store) = troubled(true, |troubles| _ = troubles.held.lock().insert("a".into()));
    let (client, notices) = served.client();
    let a = client.table("a").unwrap();
    // They are more than a connection may have under way, and than the server has threads.
    let gets: Vec<_> = (0..300).map(|_| a.get("k")).collect();
    let counts: Vec<_> = (0..20).map(|_| served.client().0.table("a").unwrap().count(Scan::all())).collect();
    let browsers: Vec<_> = (0..20).map(|_| served.send("/tables/a/rows?count")).collect();
    use_b(&served.client().0);
    use_b(&client);

    served.log.expect(r#"reads of the table "a" are waiting for"#);
    notices.expect("an open transaction");
    served.expect_health(503, "an open transaction");
    assert!(served.metric(r#"table_wait_seconds{table="a"}"#) > Some(0));
    let (status, listed) = served.get("/tables");
    assert!(
        status == 200 && listed.contains("an open transaction") && listed.contains(r#""rows":1"#),
        "{listed}"
    );

    drop(browsers);
    eventually(|| served.server.stats().streams == 0);
    troubles.held.lock().clear();
    counts.into_iter().for_each(|count| assert_eq!(soon(count), 1));
    let outcomes: Vec<_> = gets.into_iter().map(|get| get.wait_timeout(PATIENCE)).collect();
    assert!(outcomes[..100].iter().all(Result::is_ok));
    assert!(outcomes.iter().flat_map(|outcome| outcome.as_ref().err()).all(|refusal| {
        refusal.kind() == ErrorKind::Unavailable && refusal.to_string().contains("an open transaction")
    }));
    served.expect_health(200, "ok");
}

#[test]
fn writes_that_wait_for_a_stopped_process_hold_up_no_other_table_and_end_with_their_clients() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Arc::new(DiskStore::open(folder.path().join("store")).unwrap());
    let (other, brief) = (open(), Settings { ttl: Some(Duration::from_millis(1)), ..Settings::default() });
    let logs = ["a", "c"].map(|name| other.create(name, &brief).unwrap());
    logs[0].writer().unwrap().append(Batch::new().put("old", "1")).unwrap();
    let writer = logs[0].writer().unwrap();
    let transaction = writer.begin().unwrap();

    let served = Served::new(open(), TableOptions::default());
    let (client, notices) = served.client();
    let a = client.table("a").unwrap();
    let puts: Vec<_> = (0..300).map(|_| a.put("abandoned", "1")).collect();
    let replace = |_| {
        let (a, rows) = (served.client().0.table("a").unwrap(), Rows::from_pairs([("abandoned", "2")]));
        let token = CancelToken::new().timeout(Duration::from_millis(100));
        token.run(|| a.replace(rows, ReplaceOptions::default()).wait()).unwrap_err().kind()
    };
    assert_eq!([(); 12].map(replace), [ErrorKind::UnknownOutcome; 12]);
    use_b(&served.client().0);
    use_b(&client);
    assert_eq!(soon(a.get("abandoned")), None);

    // The sweeper of `a` is stuck too, and that of `c` goes on.
    let c = client.table("c").unwrap();
    soon(c.put("k", "1"));
    eventually(|| soon(c.history("k")).len() == 2);

    let process = format!("process {}", std::process::id());
    served.log.expect(r#"writes to the table "a" are waiting for"#);
    notices.expect(r#"writes to the table "a" are waiting for"#);
    drop((puts, a, c, client));
    eventually(|| served.server.stats().connections == 0);
    served.expect_health(503, &process);
    // It is well past the time that a departed client's writes are given.
    std::thread::sleep(Duration::from_secs(5));
    served.expect_health(503, &process);

    drop(transaction);
    served.expect_health(200, "ok");
    assert_eq!(soon(served.client().0.table("a").unwrap().history("abandoned")), []);
}

#[test]
fn a_write_that_is_held_up_stays_unhealthy_though_other_calls_end() {
    let (served, troubles, _store) = troubled(true, |_| {});
    let a = served.client().0.table("a").unwrap();
    soon(a.get("k"));
    troubles.held.lock().insert("a".into());
    let put = a.put("k", "{}");
    served.expect_health(503, r#"writes to the table \"a\" are waiting for an open transaction"#);

    let refusal = served.client().0.create("a", &Settings::default()).wait().unwrap_err();
    assert_eq!((refusal.kind(), served.get("/healthz").0), (ErrorKind::AlreadyExists, 503));

    troubles.held.lock().clear();
    soon(put);
    served.expect_health(200, "ok");
}

#[test]
fn a_wait_for_a_position_ends_when_its_reply_is_dropped() {
    let (served, _troubles, _store) = troubled(false, |_| {});
    let a = served.client().0.table("a").unwrap();
    let mut far = soon(a.put("k", "{}"));
    far.set_offset(0, 1000);
    let wait = a.wait_for(&far, 10 * PATIENCE);
    eventually(|| served.server.stats().streams == 1);
    drop(wait);
    eventually(|| served.server.stats().streams == 0);
    assert_eq!(soon(a.get("k")).unwrap(), "{}");
}

#[test]
fn writes_go_on_after_the_hook_for_notices_has_panicked() {
    let (logs, troubles, (told, notices)) =
        (Arc::new(MemoryStore::new()), Arc::<Troubles>::default(), mpsc::channel());
    let logs = Arc::new(TroubledStore { logs, troubles: Arc::clone(&troubles), is_shared: true });
    let on_notice = NoticeHook::new(move |notice| {
        let _ = told.send(notice.to_owned());
        std::panic::resume_unwind(Box::new(()))
    });
    let store = Store::new(LocalStore::new(logs, TableOptions::default()));
    let server = Server::start(store, ServerOptions { on_notice, ..writable() }).unwrap();
    let a = connect(&server.url()).table("a").unwrap();
    soon(a.put("k", "1"));
    troubles.held.lock().insert("a".into());
    let put = a.put("k", "2");
    assert!(notices.recv_timeout(PATIENCE).unwrap().contains("are waiting for"));
    troubles.held.lock().clear();
    soon(put);
    soon(a.put("k", "3"));
}

#[test]
fn in_an_outage_requests_fail_together() {
    let (served, troubles, _store) = troubled(true, |troubles| troubles.is_down.store(true, SeqCst));
    let tables: Vec<_> = (0..12).map(|_| served.client().0.table("a").unwrap()).collect();
    for get in Vec::from_iter(tables.iter().map(|table| table.get("k"))) {
        assert_eq!(get.wait_timeout(PATIENCE).unwrap_err().kind(), ErrorKind::Unavailable);
    }
    assert!(troubles.failed_opens.load(SeqCst) < 6);
    served.expect_health(503, "the brokers are away");
    troubles.is_down.store(false, SeqCst);
    served.expect_health(200, "ok");
}

#[test]
fn watchers_hear_of_an_outage_and_of_its_end() {
    let (served, troubles, store) = troubled(true, |_| {});
    let (client, notices) = served.client();
    let mut watcher = Listener::new(soon(client.table("a").unwrap().watch(Filter::all())));
    assert_eq!(watcher.batch(), ["insert k"]);
    let mut page = BufReader::new(served.send("/tables/a/watch")).lines().map(Result::unwrap);
    page.find(|line| line.contains("ready")).unwrap();

    troubles.is_down.store(true, SeqCst);
    // A log that is out of reach wakes its followers.
    store.table("a").unwrap().put("later", "1").unwrap();
    notices.expect("the brokers are away");
    page.find(|line| line == "event: stale").unwrap();
    assert!(page.next().unwrap().contains("the brokers are away"));
    served.log.expect(r#"cannot read the table "a": the brokers are away"#);
    served.expect_health(503, "the brokers are away");

    troubles.is_down.store(false, SeqCst);
    notices.expect("following again");
    page.find(|line| line == "event: current").unwrap();
    assert_eq!(watcher.batch(), ["update later"]);
    served.expect_health(200, "ok");
}

#[test]
fn a_table_that_cannot_be_read_is_logged_and_unhealthy_also_after_a_restart() {
    let logs = Arc::new(MemoryStore::new());
    let log = logs.create("a", &Settings::default()).unwrap();
    let options = TableOptions { mapper: Some(Arc::new(Debezium)), ..TableOptions::default() };
    let first = Served::new(logs.clone(), options.clone());
    first.expect_health(200, "ok");
    assert_eq!(first.metric(r#"table_stopped{table="a"}"#), Some(0));

    log.writer().unwrap().append(Batch::new().put("k", "no change event")).unwrap();
    let restarted = Served::new(logs.clone(), options);
    for served in [&first, &restarted] {
        served.expect_health(503, "offset 0");
        served.log.expect(r#"cannot read the table "a""#);
        assert_eq!(served.metric(r#"table_stopped{table="a"}"#), Some(1));
    }

    logs.remove("a").unwrap();
    assert_eq!(restarted.get("/tables/a/rows").0, 404);
    restarted.expect_health(200, "ok");
}

#[test]
fn only_the_topics_that_clients_ask_for_are_folded() {
    let (served, troubles, _store) = troubled(true, |_| {});
    served.expect_health(200, "ok");
    assert_eq!(served.get("/tables/b/rows?count"), (200, "1\n".into()));
    assert_eq!(Vec::from_iter(troubles.followed.lock().iter()), ["b"]);
}

#[test]
fn no_worker_of_the_runtime_calls_the_log() {
    let (served, troubles, _store) = troubled(false, |_| {});
    let (client, _) = served.client();
    use_b(&client);
    let a = client.table("a").unwrap();
    let mut groups = Listener::new(soon(a.watch_groups(&Query::new("n", "count").unwrap())));
    assert_eq!(groups.batch().len(), 1);
    soon(a.wait_for(&soon(a.put("k", "{}")), PATIENCE));
    drop((soon(a.history("k")), soon(a.info()), soon(a.compact()), soon(a.verify()), soon(client.roles())));
    soon(client.drop_table("a"));
    for path in ["/tables", "/tables/b/rows", "/tables/b/rows/k", "/tables/b/groups?by=n", "/metrics"] {
        assert_eq!(served.get(path).0, 200);
    }
    let callers = troubles.callers.lock();
    assert!(callers.contains("keyfold-call") && !callers.contains("keyfold-serve"), "{callers:?}");
}

#[test]
fn a_server_that_stops_fails_the_writes_that_are_held_up() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Arc::new(DiskStore::open(folder.path().join("store")).unwrap());
    let writer = open().create("a", &Settings::default()).unwrap().writer().unwrap();
    let _transaction = writer.begin().unwrap();
    let served = Served::new(open(), TableOptions::default());
    let put = served.client().0.table("a").unwrap().put("k", "v");
    served.log.expect("are waiting for");
    served.server.stop();
    assert_eq!(put.wait_timeout(PATIENCE).unwrap_err().kind(), ErrorKind::Cancelled);
}
