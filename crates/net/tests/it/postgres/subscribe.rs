//! SUBSCRIBE: its events as rows, and the ways in which it ends.

use super::client::Pg;
use super::fixture::{Fixture, MANY};
use super::messages::*;

const LEADING: &str = "event text, key text, position text";

/// The rows up to the next `ready` or `commit` that follows any, without their keys and positions.
#[track_caller]
fn batch(pg: &mut Pg) -> Vec<String> {
    let mut rows = Vec::new();
    loop {
        let row = pg.next();
        match Vec::from_iter(row.split('|'))[..] {
            [mark @ ("ready" | "commit"), "-", position, ref cells @ ..] => {
                assert!(position != "-" && cells.iter().all(|cell| *cell == "-"), "{row}");
                if mark == "ready" || !rows.is_empty() {
                    rows.push(mark.into());
                    return rows;
                }
            }
            [event, key, "-", ref cells @ ..] if key != "-" => {
                rows.push(format!("{event} {}", cells.join("|")))
            }
            ["WARNING"] => rows.push(row),
            _ => panic!("{row}: {}", pg.complaint(b'M')),
        }
    }
}

fn subscribed(fixture: &Fixture, sql: &str, columns: &str) -> Pg {
    let mut pg = fixture.connect();
    pg.send(&query(sql));
    assert_eq!(pg.next(), format!("({LEADING}, {columns})"), "{}", pg.complaint(b'M'));
    pg
}

#[test]
fn the_snapshot_comes_first_and_then_each_commit() {
    let fixture = Fixture::new();
    let mut pg = subscribed(&fixture, "SUBSCRIBE SELECT * FROM t WHERE id > 1", "id int4, name text");
    let mut totals = subscribed(&fixture, "SUBSCRIBE SELECT count(*) AS key FROM t", "key_1 int8");
    assert_eq!(batch(&mut pg), ["insert 2|b", "ready"]);
    assert_eq!(batch(&mut totals), ["insert 2", "ready"]);
    let mut writer = fixture.connect();
    writer.must("UPDATE t SET name = 'z'; INSERT INTO t VALUES (3)");
    assert_eq!(batch(&mut pg), ["update 2|z", "insert 3|-", "commit"]);
    assert_eq!(batch(&mut totals), ["update 3", "commit"]);
    writer.must("BEGIN; DELETE FROM t; ROLLBACK; DELETE FROM t WHERE id = 2");
    assert_eq!(batch(&mut pg), ["remove 2|z", "commit"]);
    drop((pg, totals));
    fixture.expect_nothing_held();
}

#[test]
fn a_long_snapshot_is_whole() {
    let fixture = Fixture::new().with_many();
    let mut pg = subscribed(&fixture, "SUBSCRIBE many", "n numeric, pad text");
    assert_eq!(batch(&mut pg).len(), MANY + 1);
}

#[test]
fn it_takes_parameters_and_gives_binary_values() {
    let fixture = Fixture::new();
    let mut pg = fixture.connect();
    let described = pg.sync(&[parse("", "SUBSCRIBE SELECT id FROM t WHERE id > $1"), describe('S', "")]);
    assert_eq!(described, format!("parsed; takes(int4); ({LEADING}, id int4); idle"));
    pg.send(&[&bind_binary("", &[b"\0\0\0\x01"]), &execute("", 0), SYNC].concat());
    assert_eq!(pg.next(), "bound");
    assert_eq!(batch(&mut pg), ["insert 0x00000002", "ready"]);
}

#[test]
fn it_streams_inside_copy_and_through_a_cursor() {
    let fixture = Fixture::new();
    let [mut copying, mut fetching] = [(); 2].map(|()| fixture.connect());
    let sql = "SUBSCRIBE SELECT name FROM t WHERE id > 2";
    copying.send(&query(&format!("COPY ({sql}) TO STDOUT CSV HEADER")));
    assert_eq!([copying.next(), copying.next()], ["copy out", r"event,key,position,name\n"]);
    assert!(copying.next().starts_with("ready,,"));
    assert!(
        fetching.run(&format!("BEGIN; DECLARE c CURSOR FOR {sql}; FETCH 100 c")).ends_with("FETCH 1; open")
    );

    fixture.connect().must("INSERT INTO t VALUES (3, 'c')");
    let row = copying.next();
    assert!(row.starts_with("insert,") && row.ends_with(r",,c\n"), "{row}");
    assert!(copying.next().starts_with("commit,,"));
    assert!(fetching.run("FETCH c").ends_with("|-|c; FETCH 1; open"));

    copying.cancel();
    assert_eq!([copying.answers(), fetching.run("COMMIT")], ["ERROR 57014; idle", "COMMIT; idle"]);
    fixture.expect_nothing_held();
}

#[test]
fn a_cell_that_cannot_be_evaluated_is_null_with_a_warning() {
    let fixture = Fixture::new();
    let mut pg = subscribed(&fixture, "SUBSCRIBE SELECT 6 / (id - 1) AS n FROM t WHERE id < 2", "n float8");
    assert_eq!(batch(&mut pg), ["insert -", "WARNING", "ready"]);
    assert!(pg.complaint(b'M').contains("division by zero"));
    fixture.connect().must("INSERT INTO t VALUES (0)");
    assert_eq!(batch(&mut pg), ["insert -6", "commit"]);
}

#[test]
fn a_value_of_a_new_type_ends_it_by_name() {
    let fixture = Fixture::new();
    fixture.put("u", "a", r#"{"n":1}"#);
    let mut pg = subscribed(&fixture, "SUBSCRIBE SELECT n FROM u", "n numeric");
    assert_eq!(batch(&mut pg), ["insert 1", "ready"]);
    fixture.put("u", "b", r#"{"n":"x"}"#);
    assert_eq!(pg.answers(), "ERROR 0A000; idle");
}

#[test]
fn it_ends_with_a_cancel_its_table_or_its_server() {
    let fixture = Fixture::new();
    fixture.put("u", "a", r#"{"id":1}"#);
    let [mut cancelled, mut dropped, mut stopped] =
        [("t", "int4"), ("u", "numeric"), ("t", "int4")].map(|(table, ty)| {
            let mut pg =
                subscribed(&fixture, &format!("SUBSCRIBE SELECT id FROM {table}"), &format!("id {ty}"));
            batch(&mut pg);
            pg
        });
    cancelled.cancel();
    assert_eq!(cancelled.answers(), "ERROR 57014; idle");
    cancelled.script(&[
        ("SUBSCRIBE missing", "ERROR 42P01; idle"),
        ("SUBSCRIBE", "ERROR 42601; idle"),
        ("DROP TABLE u", "DROP TABLE; idle"),
    ]);
    assert_eq!(dropped.answers(), "ERROR 42P01; idle");
    fixture.server.stop();
    assert_eq!([stopped.answers(), cancelled.answers()], ["FATAL 57P01; end"; 2]);
}
