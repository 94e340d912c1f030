//! What a client would keep past the memory budget is refused by name or taken back, and others go on.

use std::sync::Arc;

use keyfold_log::MemoryStore;
use keyfold_runtime::Share;

use super::fixture::Fixture;
use super::messages::*;
use crate::harness::{eventually, writable};

fn small() -> Fixture {
    Fixture::over(Arc::new(MemoryStore::new()), 32, writable())
}

/// A query of about `len` bytes.
fn padded(len: usize) -> String {
    format!("SELECT 1 /*{}*/", "x".repeat(len))
}

fn can_prepare(fixture: &Fixture) -> bool {
    fixture.connect().sync(&[extended(&padded(10_000), &[])]) == "parsed; bound; 1; SELECT 1; idle"
}

#[test]
fn a_huge_message_is_refused_as_it_arrives_and_its_connection_goes_on() {
    let fixture = small();
    let (mut pg, huge) = (fixture.connect(), padded(4 << 20));
    assert_eq!(pg.run(&huge), "ERROR 53200; idle");
    assert_eq!(pg.sync(&[extended(&huge, &[])]), "ERROR 53200; idle");
    assert_eq!(pg.run("COPY t FROM STDIN"), "copy in");
    assert_eq!(pg.ask(&[&copy_data(&huge), COPY_DONE].concat()), "ERROR 53200; idle");
    assert_eq!(pg.run("COPY t FROM STDIN"), "copy in");
    assert_eq!(pg.ask(&[&copy_data([b'x'; 4096]).repeat(1024), COPY_DONE].concat()), "ERROR 53200; idle");
    assert_eq!(pg.rows(&padded(20 << 10)), "1");
    fixture.expect_nothing_held();
}

#[test]
fn the_statements_of_idle_clients_leave_room_for_anothers() {
    let fixture = small();
    let mut clients = [(); 5].map(|()| fixture.connect());
    for pg in &mut clients {
        let answers = pg.sync(&Vec::from_iter((0..1000).map(|n| parse(&format!("s{n}"), &padded(2000)))));
        assert!(answers.starts_with("parsed") && answers.ends_with("ERROR 53200; idle"));
    }
    assert!(can_prepare(&fixture));
    clients.iter_mut().for_each(|pg| pg.must("DEALLOCATE ALL"));
    fixture.expect_nothing_held();
}

#[test]
fn portals_are_limited_and_end_with_their_transaction() {
    let fixture = small();
    let mut pg = fixture.connect();
    let portals = Vec::from_iter((0..300).flat_map(|n| bind(&format!("p{n}"), "", &[])));
    assert!(pg.sync(&[parse("", "SELECT 1"), portals, close('S', "")]).ends_with("bound; ERROR 54000; idle"));
    assert_eq!(pg.sync(&[close('S', "")]), "closed; idle");
    fixture.expect_nothing_held();
}

/// Declares cursors for `sql` until one is refused, and leaves their transaction idle. Another client must still be able
/// to read a large row.
fn assert_idle_cursors_leave_room(fixture: &Fixture, sql: &str) {
    let mut idle = fixture.connect();
    idle.must("BEGIN");
    for n in 0..100 {
        if !idle.run(&format!("DECLARE c{n} CURSOR FOR {sql}")).ends_with("open")
            || fixture.budget.free(Share::Readers) < 2 << 20
        {
            break;
        }
    }
    assert!(fixture.budget.used(Share::Readers) < 2 * fixture.budget.limit(Share::Readers));
    eventually(|| fixture.connect().run("SELECT repeat('x', 2000000)").contains("2000000 bytes"));
    drop(idle);
    fixture.expect_nothing_held();
}

#[test]
fn idle_cursors_on_long_results_give_way() {
    assert_idle_cursors_leave_room(&small().with_many(), "SELECT * FROM many");
}

#[test]
fn idle_cursors_on_large_rows_give_way() {
    assert_idle_cursors_leave_room(&small(), "SELECT repeat('x', 500000)");
}

/// A message that is almost as large as one may be.
fn largest(fixture: &Fixture) -> Vec<u8> {
    copy_data(padded(fixture.budget.limit(Share::Requests) / 9 - 100))
}

#[test]
fn a_client_that_stops_in_the_middle_of_a_message_leaves_room_and_is_closed() {
    let fixture = small();
    let mut stopped = fixture.connect();
    stopped.send(&largest(&fixture)[..100_000]);
    eventually(|| fixture.budget.used(Share::Requests) > 0);
    assert!(can_prepare(&fixture));
    assert_eq!(stopped.answers(), "end");
    fixture.expect_nothing_held();
}

#[test]
fn a_client_that_sends_no_sync_after_a_large_message_gives_up_its_room() {
    let fixture = small();
    let mut stopped = fixture.connect();
    stopped.send(&[&largest(&fixture), &close('S', ""), FLUSH].concat());
    assert_eq!(stopped.next(), "closed");
    fixture.expect_nothing_held();
}

#[test]
fn a_copy_that_outgrows_the_budget_is_refused_whole() {
    let fixture = Fixture::over(Arc::new(MemoryStore::new()), 16, writable());
    let mut pg = fixture.connect();
    assert_eq!(pg.run("COPY t FROM STDIN"), "copy in");
    (10..3000).for_each(|id| pg.send(&copy_data(format!("{id}\t{}\n", "x".repeat(4000)))));
    assert_eq!((&*pg.ask(COPY_DONE), fixture.ids()), ("ERROR 53200; idle", vec![1, 2]));
    fixture.expect_nothing_held();
}

#[test]
fn a_short_number_never_grows_into_megabytes_of_zeros() {
    let fixture = small();
    fixture.put("u", "a", r#"{"n":1e131000}"#);
    let mut pg = fixture.connect();
    let answers = pg.run(&format!("SELECT {} FROM u", ["n"; 100].join(", ")));
    assert!(answers.ends_with("idle") && fixture.server.stats().sent_bytes < 100_000, "{answers}");
}
