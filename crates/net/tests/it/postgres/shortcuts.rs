//! A statement that is run again and again may skip its plan. It must still do what a planned one does.

use std::sync::Arc;

use keyfold_disk::DiskStore;
use keyfold_net::ServerOptions;
use keyfold_store::{LocalStore, Store};
use keyfold_table::TableOptions;
use quickcheck::{Gen, QuickCheck};

use super::client::Pg;
use super::fixture::Fixture;
use super::messages::*;
use crate::harness::writable;

/// Each type, and spellings of which some are equal and some are no value of it.
const TYPES: [(&str, [&str; 6]); 8] = [
    ("integer", ["1", "01", " 1", "-1", "1.5", "3000000000"]),
    ("bigint", ["0", "-0", "1e1", "10", "9223372036854775807", "x"]),
    ("numeric(4,1)", ["1", "1.0", "1.04", "1.05", "-0.0", "1000"]),
    ("text", ["", "a", "a ", "null", "\"a\"", "é/\\\n"]),
    ("varchar(2)", ["1", "1.0", "ab", "ab ", "abc", "éé"]),
    ("boolean", ["true", "t", "1", "off", "FALSE", "2"]),
    ("date", ["2024-01-02", "2024-01-02 00:00:00", "2024-01-02 10:00", "0001-01-01", "2024-02-30", "1"]),
    (
        "timestamptz",
        ["2024-01-02", "2024-01-02 01:00+01", "2024-01-02T00:00:00Z", "2024-01-02 00:00:00.5", "", "x"],
    ),
];

/// Statements that may come between, where `@` is the table.
const OTHERS: [&str; 9] = [
    "BEGIN",
    "COMMIT",
    "ROLLBACK",
    "SAVEPOINT s",
    "ROLLBACK TO s",
    "DELETE FROM @",
    "UPDATE @ SET v = NULL",
    "ALTER TABLE @ ADD COLUMN more integer DEFAULT 7",
    "ALTER TABLE @ ALTER COLUMN v SET NOT NULL",
];
const REPEATED: [&str; 2] = ["INSERT INTO @ (k, v) VALUES ($1, $2)", "SELECT * FROM @ WHERE k = $1"];

#[test]
fn a_repeated_statement_does_what_a_new_one_does() {
    fn holds(types: (usize, usize), steps: Vec<(u8, usize, usize)>) {
        let (fixture, (key, value)) = (Fixture::new(), (TYPES[types.0 % 8], TYPES[types.1 % 8]));
        let [mut repeating, mut planning] = ["a", "b"].map(|table| {
            let mut pg = fixture.connect();
            pg.must(&format!("CREATE TABLE {table} (k {} PRIMARY KEY, v {})", key.0, value.0));
            pg
        });
        for (number, (verb, first, second)) in steps.into_iter().enumerate() {
            let (values, which) = ([key.1[first % 6], value.1[second % 6]], usize::from(verb % 2));
            let run = |pg: &mut Pg, table, remark: &str| match verb % 7 {
                0 => pg.run(&OTHERS[first % OTHERS.len()].replace('@', table)),
                _ => {
                    let sql = REPEATED[which].replace('@', table) + remark;
                    pg.sync(&[
                        parse("", &sql),
                        bind("", "", &values[..2 - which]),
                        describe('P', ""),
                        execute("", 0),
                    ])
                }
            };
            let planned = run(&mut planning, "b", &format!(" -- {number}"));
            assert_eq!(run(&mut repeating, "a", ""), planned, "{} and {}: {values:?}", key.0, value.0);
        }
        let stored =
            |pg: &mut Pg, table| pg.run(&format!("COMMIT; SELECT _key, _value FROM {table} ORDER BY _key"));
        assert_eq!(stored(&mut repeating, "a"), stored(&mut planning, "b"));
    }
    QuickCheck::new().rng(Gen::from_size_and_seed(60, 1)).tests(24).quickcheck(holds as fn(_, _));
}

#[test]
fn a_repeated_statement_follows_its_table_through_a_drop() {
    let fixture = Fixture::new();
    let mut pg = fixture.connect();
    let mut look_up = || pg.sync(&[extended("SELECT name FROM t WHERE id = $1", &["1"])]);
    (0..4).for_each(|_| assert_eq!(look_up(), "parsed; bound; a; SELECT 1; idle"));
    fixture.store.execute("DROP TABLE t", ()).unwrap();
    assert_eq!(look_up(), "parsed; bound; ERROR 42P01; idle");
    let anew = "CREATE TABLE t (name text PRIMARY KEY, id integer); INSERT INTO t VALUES ('new', 1)";
    fixture.store.execute(anew, ()).unwrap();
    (0..4).for_each(|_| assert_eq!(look_up(), "parsed; bound; new; SELECT 1; idle"));
}

#[test]
fn a_repeated_statement_sees_what_another_process_has_written() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Arc::new(DiskStore::open(folder.path().join("store")).unwrap());
    let fixture = Fixture::over(open(), 1024, writable());
    let (mut pg, other) = (fixture.connect(), Store::new(LocalStore::new(open(), TableOptions::default())));
    for id in (10..30).map(|id| id.to_string()) {
        other.execute(&format!("INSERT INTO t VALUES ({id}, 'other')"), ()).unwrap();
        let mut sent = [
            ("INSERT INTO t VALUES ($1)", "ERROR 23505"),
            ("SELECT name FROM t WHERE id = $1", "other; SELECT 1"),
        ];
        sent.rotate_left(usize::from(id.starts_with('2')));
        for (sql, wanted) in sent {
            assert_eq!(pg.sync(&[extended(sql, &[&id])]), format!("parsed; bound; {wanted}; idle"));
        }
    }
}

#[test]
fn a_repeated_insert_is_refused_where_any_write_is() {
    let insert = |id: i32| [extended("INSERT INTO t VALUES ($1)", &[&id.to_string()])];
    for guard in
        ["BEGIN READ ONLY", "BEGIN; SET TRANSACTION READ ONLY", "SET default_transaction_read_only = on"]
    {
        let fixture = Fixture::new();
        let mut pg = fixture.connect();
        (3..7).for_each(|id| assert_eq!(pg.sync(&insert(id)), "parsed; bound; INSERT 0 1; idle"));
        pg.must(guard);
        assert!(pg.sync(&insert(7)).contains("ERROR 25006"), "{guard}");
    }
    let fixture = Fixture::with(ServerOptions { writable: false, ..writable() });
    let mut pg = fixture.connect();
    (3..7).for_each(|id| assert_eq!(pg.sync(&insert(id)), "parsed; bound; ERROR 25006; idle"));
}
