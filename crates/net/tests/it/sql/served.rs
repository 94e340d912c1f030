//! What a server adds to SQL: guards, streams, cancelling, broken connections and idle transactions.

use std::sync::Arc;
use std::time::Duration;

use keyfold_log::{Abilities, Clock, Fence, Log, LogStore, MemoryStore, Settings};
use keyfold_net::{Limits, Server, ServerOptions};
use keyfold_runtime::{Budget, CancelToken, Share, cores};
use keyfold_store::{LocalStore, Store};
use keyfold_table::ErrorKind::*;
use keyfold_table::TableOptions;

use super::{fails, rows, run, shown};
use crate::harness::{PATIENCE, Scene, connect, eventually, writable};

/// A table `n` of the numbers below 1,000.
fn numbers(store: &Store) {
    let values = Vec::from_iter((0..1000).map(|n| format!("({n})"))).join(",");
    run(store, &format!("CREATE TABLE n (n int PRIMARY KEY); INSERT INTO n VALUES {values}"));
}

/// Logs that admit to no more than Kafka's topics can do.
pub(crate) struct Topics(pub(crate) MemoryStore);

impl LogStore for Topics {
    fn abilities(&self) -> Abilities {
        Abilities {
            conditional_appends: false,
            atomic_batches: false,
            shared_logs: true,
            ..self.0.abilities()
        }
    }

    fn clock(&self) -> Clock {
        self.0.clock()
    }

    fn list(&self) -> keyfold_log::Result<Vec<String>> {
        self.0.list()
    }

    fn create(&self, name: &str, settings: &Settings) -> keyfold_log::Result<Arc<dyn Log>> {
        self.0.create(name, settings)
    }

    fn open(&self, name: &str) -> keyfold_log::Result<Arc<dyn Log>> {
        self.0.open(name)
    }

    fn remove(&self, name: &str) -> keyfold_log::Result<()> {
        self.0.remove(name)
    }

    fn acquire(&self, role: &str, patience: Duration) -> keyfold_log::Result<Arc<dyn Fence>> {
        self.0.acquire(role, patience)
    }
}

#[test]
fn topics_take_no_write_that_needs_a_condition_and_are_not_dropped_unasked() {
    let topics = Store::new(LocalStore::new(Arc::new(Topics(MemoryStore::new())), Default::default()));
    let server = Server::start(topics, writable()).unwrap();
    let store = connect(&server.url()).store();
    store.table("raw").unwrap().put("k", r#"{"n":1}"#).unwrap();
    run(
        &store,
        "CREATE TABLE a (n int); INSERT INTO a VALUES (1); CREATE VIEW v AS SELECT n FROM a JOIN raw USING (n)",
    );
    for sql in [
        "UPDATE a SET n = 2",
        "TRUNCATE a",
        "INSERT INTO raw (_key) VALUES ('j')",
        "BEGIN; INSERT INTO a VALUES (2); COMMIT",
    ] {
        fails(store.execute(sql, ()), Unsupported, "role");
    }
    // Drivers open a transaction around every query.
    run(&store, "BEGIN; SELECT * FROM a; COMMIT");
    fails(store.execute("DROP TABLE a CASCADE", ()), Denied, "Kafka topic");
    assert_eq!(rows(&store, "SELECT * FROM v"), "[1]");
}

#[test]
fn a_read_only_server_runs_only_what_reads() {
    let scene = Scene::with(ServerOptions { writable: false, ..writable() });
    run(&scene.store, "CREATE TABLE a (n int); INSERT INTO a VALUES (1); CREATE VIEW v AS SELECT * FROM a");
    let store = connect(&scene.server.url()).store();
    for sql in [
        "INSERT INTO a VALUES (2)",
        "WITH x AS (SELECT 1) DELETE FROM a",
        "WITH x AS (DELETE FROM a RETURNING n) SELECT * FROM x",
        "EXPLAIN ANALYZE DELETE FROM a",
        "EXPLAIN (ANALYZE) UPDATE a SET n = 2",
        "BEGIN; UPDATE a SET n = 2; COMMIT",
        "TRUNCATE a",
        "DROP VIEW v",
        "CREATE INDEX ON a (n)",
        "ALTER TABLE a SET (ttl = '1ms')",
    ] {
        fails(store.execute(sql, ()), Denied, "read-only");
    }
    run(&store, "BEGIN; EXPLAIN DELETE FROM a; EXPLAIN ANALYZE SELECT * FROM v; COMMIT");
    assert_eq!(rows(&store, "SELECT * FROM v"), "[1]");
    fails(
        store.session().with_files(Default::default()).query("SELECT * FROM 'a.csv'", ()),
        Unsupported,
        "server",
    );
}

#[test]
fn async_sessions_share_a_connection_and_a_large_result_streams() {
    let scene = Scene::new();
    numbers(&scene.store);
    let client = connect(&scene.server.url());
    let work = async move {
        let (mut one, mut other) = (client.session(), client.session());
        assert_eq!(one.execute("BEGIN; DELETE FROM n WHERE n >= $1", [200]).await, Ok(800));
        let mut pairs =
            one.query("SELECT a.n, b.n FROM n a, n b, (VALUES (1), (2), (3)) c", ()).await.unwrap();
        assert_eq!(other.query_as("SELECT count(*) FROM n", ()).await, Ok(vec![1000]));
        one.execute("DELETE FROM n WHERE n > 0; COMMIT", ()).await.unwrap();
        let mut count = 0;
        while pairs.next_as::<(u8, u8)>().await.unwrap().is_some() {
            count += 1;
        }
        assert_eq!((count, client.query_as("SELECT n FROM n", ()).await), (120_000, Ok(vec![0])));
    };
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(runtime.spawn(work)).unwrap();
}

#[test]
fn a_query_reports_progress_and_stops_when_its_caller_cancels_or_leaves() {
    let store = Store::in_memory();
    numbers(&store);
    let budget: Budget = store.local("").unwrap().budget().clone();
    let server = Server::start(store, writable()).unwrap();
    let relay = crate::relay::Relay::to(server.address());
    for leaves in [false, true] {
        let (mut session, token) = (connect(&relay.url()).store().session(), CancelToken::new());
        session.execute("BEGIN; DELETE FROM n WHERE n = 0", ()).unwrap();
        let (progress, endless) =
            (session.progress(), "SELECT max(a.n * b.n + c.n * d.n) FROM n a, n b, n c, n d");
        std::thread::scope(|scope| {
            let query = scope.spawn(|| token.run(|| session.execute(endless, ())));
            eventually(|| progress.rows().1 > 0);
            if leaves {
                relay.switch(Some(server.address()))
            } else {
                token.cancel()
            }
            assert_eq!(
                query.join().unwrap().unwrap_err().kind(),
                if leaves { ConditionFailed } else { Cancelled }
            );
        });
        fails(session.execute("COMMIT", ()), if leaves { ConditionFailed } else { Invalid }, "rolled back");
        eventually(|| server.stats().streams == 0 && budget.used(Share::Queries) == 0);
    }
}

#[test]
fn a_transaction_is_not_continued_after_a_break() {
    let scene = Scene::new();
    run(&scene.store, "CREATE TABLE a (n int)");
    let client = connect(&scene.relay.url());
    let mut session = client.store().session();
    for next in ["INSERT INTO a VALUES (2)", "COMMIT"] {
        session.execute("BEGIN; INSERT INTO a VALUES (1)", ()).unwrap();
        scene.reconnect();
        client.table_names().wait().unwrap();
        fails(session.execute(next, ()), ConditionFailed, "connection");
        session.execute("ROLLBACK", ()).unwrap();
    }
    assert_eq!(shown(session.query("SELECT count(*) FROM a", ())), "[0]");
}

#[test]
fn a_write_whose_answer_is_lost_is_not_sent_again() {
    let scene = Scene::new();
    run(&scene.store, "CREATE TABLE a (n int)");
    // Each connection has room for the welcome, and not for an answer.
    scene.relay.ration(|| [u64::MAX, 12]);
    fails(connect(&scene.relay.url()).store().execute("INSERT INTO a VALUES (1)", ()), UnknownOutcome, "may");
    assert_eq!(rows(&scene.store, "SELECT count(*) FROM a"), "[1]");
}

#[test]
fn an_idle_transaction_is_ended() {
    let limits = Limits { idle_snapshot: Duration::from_millis(500), ..Limits::default() };
    let store = Store::in_memory();
    let budget = store.local("").unwrap().budget().clone();
    let server = Server::start(store, ServerOptions { limits, ..writable() }).unwrap();
    let mut session = connect(&server.url()).store().session();
    session.execute("CREATE TABLE a (n int)", ()).unwrap();
    // On a busy machine it may end between these.
    let ended = session.execute("BEGIN; INSERT INTO a VALUES (1)", ()).and_then(|_| {
        eventually(|| budget.used(Share::Queries) == 0);
        session.execute("COMMIT", ())
    });
    fails(ended, Limit, "idle");
}

fn server_with(budget: &Budget) -> Server {
    let options = TableOptions { budget: budget.clone(), ..TableOptions::default() };
    Server::start(Store::new(LocalStore::new(Arc::new(MemoryStore::new()), options)), writable()).unwrap()
}

#[test]
fn a_statement_is_parsed_only_if_the_budget_has_room() {
    let budget = Budget::new(32 << 20);
    let server = server_with(&budget);
    let store = connect(&server.url()).store();
    for filler in [" ".repeat(1 << 20), ",1".repeat(100_000), ",(SELECT 1)".repeat(10_000)] {
        fails(store.query(&format!("SELECT 1 IN (1{filler})"), ()), Limit, "parsing the statement");
    }
    assert_eq!(rows(&store, &format!("SELECT length('{}')", " ".repeat(1 << 20))), "[1048576]");
    assert_eq!(rows(&store, &format!("SELECT 1 IN (1{})", ",2".repeat(5000))), "[true]");
    eventually(|| budget.used(Share::Queries) == 0);
}

#[test]
fn a_stored_write_succeeds_though_its_rows_cannot_be_sent() {
    let budget = Budget::new(32 << 20);
    let server = server_with(&budget);
    let store = connect(&server.url()).store();
    let mut others = budget.reservation(Share::Readers);
    others.resize(budget.limit(Share::Readers) - (512 << 10));
    let script = "CREATE TABLE a (n int); INSERT INTO a VALUES (1) RETURNING repeat('x', 1000000)";
    assert_eq!(store.execute(script, ()), Ok(1));
    drop(others);
    assert_eq!(rows(&store, "SELECT count(*) FROM a"), "[1]");
}

#[test]
fn one_client_s_long_queries_leave_threads_for_another() {
    let store = Store::in_memory();
    numbers(&store);
    let server = Server::start(store, writable()).unwrap();
    let (greedy, token, count) = (connect(&server.url()).store(), CancelToken::new(), 4 * cores());
    std::thread::scope(|scope| {
        for _ in 0..count {
            let endless = "SELECT max(a.n * b.n + c.n * d.n) FROM n a, n b, n c, n d";
            scope.spawn(|| token.run(|| greedy.execute(endless, ())));
        }
        eventually(|| server.stats().streams == count);
        let other = connect(&server.url()).store();
        let answer = CancelToken::new().timeout(PATIENCE).run(|| other.query_as("SELECT 1", ()));
        token.cancel();
        assert_eq!(answer, Ok(vec![1]));
    });
}
