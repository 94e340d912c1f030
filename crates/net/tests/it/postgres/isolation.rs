//! One table or client in trouble delays no other.

use std::sync::Arc;
use std::time::Duration;

use keyfold_disk::DiskStore;
use keyfold_log::{LogStore, MemoryStore};
use keyfold_net::{Limits, ServerOptions};

use super::client::Pg;
use super::fixture::{ENDLESS, Fixture};
use super::messages::*;
use crate::harness::{eventually, writable};
use crate::troubled_log::{TroubledStore, Troubles};

/// Each kind of statement, on the table `t`.
#[track_caller]
fn use_t(fixture: &Fixture) {
    let mut pg = fixture.connect();
    pg.must("UPDATE t SET name = 'x'");
    pg.must("BEGIN; SAVEPOINT a; DELETE FROM t WHERE id > 1; DECLARE c CURSOR FOR SELECT * FROM t; FETCH c; COMMIT");
    assert_eq!(pg.run("COPY t FROM STDIN"), "copy in");
    assert_eq!(pg.ask(&[&copy_data("2\ty\n"), COPY_DONE].concat()), "COPY 1; idle");
    assert_eq!(pg.sync(&[extended("SELECT count(*) FROM t", &[])]), "parsed; bound; 2; SELECT 1; idle");
    pg.send(&query("SUBSCRIBE t"));
    assert!([(); 4].map(|()| pg.next())[3].starts_with("ready"));
}

/// More clients than the server has threads, each of which has begun one of `statements`.
fn crowd(fixture: &Fixture, statements: &[&str]) -> Vec<Pg> {
    let start = |sql: &&str| {
        let mut pg = fixture.connect();
        fixture.start(&mut pg, &query(sql));
        pg
    };
    statements.iter().cycle().take(60).map(start).collect()
}

fn troubled() -> (Fixture, Arc<Troubles>) {
    let troubles = Arc::<Troubles>::default();
    let logs = TroubledStore {
        logs: Arc::new(MemoryStore::new()),
        troubles: Arc::clone(&troubles),
        is_shared: false,
    };
    (Fixture::over(Arc::new(logs), 1024, writable()), troubles)
}

#[test]
fn reads_of_a_stuck_table_hold_up_no_other_and_can_be_cancelled() {
    let (fixture, troubles) = troubled();
    fixture.put("stuck", "k", r#"{"n":1}"#);
    troubles.held.lock().insert("stuck".into());
    let mut waiting = crowd(&fixture, &["SELECT n FROM stuck", "SUBSCRIBE stuck", "COPY stuck TO STDOUT"]);
    use_t(&fixture);
    for mut pg in waiting.drain(30..) {
        pg.cancel();
        assert_eq!(pg.answers(), "ERROR 57014; idle");
    }
    waiting.truncate(1);
    eventually(|| fixture.server.stats().connections == 1);
    troubles.held.lock().clear();
    assert_eq!(waiting[0].answers(), "(n int8); 1; SELECT 1; idle");
    fixture.expect_nothing_held();
}

#[test]
fn writes_to_a_stuck_table_hold_up_no_other_and_can_be_cancelled() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Arc::new(DiskStore::open(folder.path().join("store")).unwrap());
    let fixture = Fixture::over(open(), 1024, writable());
    fixture.connect().must("CREATE TABLE stuck (n integer)");
    let writer = open().open("stuck").unwrap().writer().unwrap();
    let transaction = writer.begin().unwrap();
    let waiting =
        crowd(&fixture, &["INSERT INTO stuck VALUES (1)", "BEGIN; INSERT INTO stuck VALUES (2); COMMIT"]);
    use_t(&fixture);
    // As on the other faces, a write that has joined a group commit is left in doubt. Only those may be stored.
    let mut in_doubt = 0;
    for mut pg in waiting {
        pg.cancel();
        let answers = pg.answers();
        in_doubt += usize::from(answers.contains("ERROR 40003"));
        assert!(answers.contains("ERROR 57014") || answers.contains("ERROR 40003"), "{answers}");
    }
    drop(transaction);
    let mut pg = fixture.connect();
    pg.must("INSERT INTO stuck VALUES (3)");
    assert!(pg.rows("SELECT count(*) FROM stuck WHERE n < 3").parse::<usize>().unwrap() <= in_doubt);
}

#[test]
fn endless_queries_hold_up_no_short_one() {
    let fixture = Fixture::new().with_many();
    let mut busy = [(); 6].map(|()| fixture.connect());
    busy.iter_mut().for_each(|pg| fixture.start(pg, &query(ENDLESS)));
    use_t(&fixture);
    drop(busy);
    fixture.expect_nothing_held();
}

#[test]
fn clients_that_read_nothing_are_closed_and_delay_no_other() {
    let limits = Limits { stall: Duration::from_millis(300), ..Limits::default() };
    let fixture = Fixture::with(ServerOptions { limits, ..writable() }).with_many();
    let wide = "SELECT repeat(pad, 100) FROM many";
    let sent = [
        query(wide),
        query(&format!("SUBSCRIBE {wide}")),
        query(&format!("COPY ({wide}) TO STDOUT")),
        query("SELECT repeat('x', 100000)").repeat(500),
    ];
    let _deaf = sent.map(|sent| {
        let mut pg = fixture.connect();
        fixture.start(&mut pg, &sent);
        pg
    });
    use_t(&fixture);
    eventually(|| fixture.server.stats().connections == 0);
    fixture.expect_nothing_held();
}

#[test]
fn no_worker_of_the_runtime_calls_the_log() {
    let (fixture, troubles) = troubled();
    use_t(&fixture);
    fixture.connect().must("CREATE TABLE u (n integer); SELECT relname FROM pg_class; DROP TABLE u");
    let callers = troubles.callers.lock();
    assert!(
        callers.iter().any(|name| name.starts_with("keyfold-")) && !callers.contains("keyfold-serve"),
        "{callers:?}"
    );
}
