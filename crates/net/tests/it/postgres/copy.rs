//! COPY in and out.

use super::client::Pg;
use super::fixture::{Fixture, MANY};
use super::messages::*;

const SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

/// Sends `data` in messages of `step` bytes, and then `ending`.
#[track_caller]
fn copy_in(pg: &mut Pg, sql: &str, data: &[u8], step: usize, ending: &[u8]) -> String {
    assert!(pg.run(sql).ends_with("copy in"), "{sql}: {}", pg.complaint(b'M'));
    pg.ask(&[&data.chunks(step).flat_map(copy_data).collect::<Vec<_>>(), ending].concat())
}

/// Rows for `t` that take several batches.
fn long_data() -> String {
    (10..3000).map(|id| format!("{id}\t{id:0200}\n")).collect()
}

#[test]
fn each_format_is_read_in_any_pieces() {
    let rows = [
        fields(&[b"\0\0\0\x03", b"x\ty"]),
        b"\0\x02\0\0\0\x04\0\0\0\x04\xff\xff\xff\xff".into(),
        fields(&[b"\0\0\0\x05", b""]),
    ];
    let binary = [SIGNATURE, &rows.concat(), b"\xff\xff"].concat();
    let cases: [(_, &[u8]); 5] = [
        ("t FROM STDIN", b"3\tx\\ty\n4\t\\N\n5\t\n\\.\n"),
        ("t FROM STDIN CSV HEADER", b"id,name\r\n3,\"x\ty\"\r\n4,\r\n5,\"\""),
        ("public.t (name, id) FROM STDIN (DELIMITER ';', NULL 'none')", b"x\\011y;3\nnone;4\n;5\n"),
        ("\"t\" FROM STDIN (FORMAT binary)", &binary),
        ("t FROM STDIN BINARY", &binary),
    ];
    let fixture = Fixture::new();
    let mut pg = fixture.connect();
    for ((target, data), step) in cases.into_iter().flat_map(|case| [(case, 1), (case, 1000)]) {
        pg.must("DELETE FROM t");
        assert_eq!(
            copy_in(&mut pg, &format!("COPY {target}"), data, step, COPY_DONE),
            "COPY 3; idle",
            "{target}"
        );
        assert_eq!(pg.rows("SELECT * FROM t ORDER BY id"), "3|x\ty; 4|-; 5|", "{target}");
    }
}

#[test]
fn an_undeclared_table_takes_keys_and_fields_or_values() {
    let fixture = Fixture::new();
    fixture.put("u", "a", r#"{"n":1,"s":"x"}"#);
    let mut pg = fixture.connect();
    assert_eq!(
        copy_in(&mut pg, "COPY u (_key, n, s) FROM STDIN", b"b\t2\t007\n", 99, COPY_DONE),
        "COPY 1; idle"
    );
    assert_eq!(
        copy_in(&mut pg, "COPY u (_key, _value) FROM STDIN", b"c\t{\"n\":3}\n", 99, COPY_DONE),
        "COPY 1; idle"
    );
    let stored = ["b", "c"].map(|key| fixture.store.table("u").unwrap().get(key).unwrap().unwrap());
    assert_eq!(stored, [r#"{"n":2,"s":"007"}"#, r#"{"n":3}"#]);
}

#[test]
fn a_copy_that_fails_after_many_rows_stores_none() {
    let fixture = Fixture::new();
    let (mut pg, give_up) = (fixture.connect(), message(b'f', b"no more\0"));
    let cases: [(&[u8], _, _); 7] = [
        (b"x\ty\n", COPY_DONE, "ERROR 22P02; idle"),
        (b"3\n", COPY_DONE, "ERROR 22P04; idle"),
        (b"1\tstored\n", COPY_DONE, "ERROR 23505; idle"),
        (b"10\tin the first batch\n", COPY_DONE, "ERROR 23505; idle"),
        (b"3\t\xff\n", COPY_DONE, "ERROR 22021; idle"),
        (b"", &give_up, "ERROR 57014; idle"),
        (b"", &query("COMMIT"), "FATAL 08P01; end"),
    ];
    for (last, ending, wanted) in cases {
        let data = [long_data().as_bytes(), last].concat();
        assert_eq!(
            (&*copy_in(&mut pg, "COPY t FROM STDIN", &data, 8000, ending), fixture.ids()),
            (wanted, vec![1, 2])
        );
    }
    let mut leaving = fixture.connect();
    assert_eq!(leaving.run("COPY t FROM STDIN"), "copy in");
    leaving.send(&copy_data(long_data()));
    leaving.socket.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!((&*leaving.answers(), fixture.ids()), ("end", vec![1, 2]));
    fixture.expect_nothing_held();
}

#[test]
fn the_data_after_an_early_error_is_passed_over() {
    let fixture = Fixture::new();
    let (mut pg, data) = (fixture.connect(), format!("bad\n{}", long_data()));
    assert_eq!(
        copy_in(&mut pg, "COPY t FROM STDIN", data.as_bytes(), 50_000, COPY_DONE),
        "ERROR 22P04; idle"
    );
    pg.script(&[
        ("COPY missing FROM STDIN", "ERROR 42P01; idle"),
        ("COPY t (nme) FROM STDIN", "ERROR 42703; idle"),
    ]);
}

#[test]
fn a_copy_is_part_of_the_transaction_around_it() {
    let fixture = Fixture::new();
    let mut pg = fixture.connect();
    assert_eq!(
        copy_in(&mut pg, "COPY t FROM STDIN; SELEC", b"3\tc\n", 99, COPY_DONE),
        "COPY 1; ERROR 42601; idle"
    );
    let sql = "BEGIN; SAVEPOINT a; COPY t FROM STDIN";
    assert_eq!(copy_in(&mut pg, sql, long_data().as_bytes(), 8000, COPY_DONE), "COPY 2990; open");
    assert_eq!((&*pg.rows("SELECT count(*) FROM t"), fixture.ids()), ("2992", vec![1, 2]));
    assert_eq!(
        copy_in(&mut pg, "ROLLBACK TO a; COPY t FROM STDIN; COMMIT", b"3\tc\n", 99, COPY_DONE),
        "COPY 1; COMMIT; idle"
    );

    // Drivers send a Sync before they know that the statement is a COPY, and another after its data.
    assert_eq!(pg.sync(&[extended("COPY t FROM STDIN", &[])]), "parsed; bound; copy in");
    assert_eq!(pg.sync(&[copy_data("4\td\n"), COPY_DONE.into()]), "COPY 1; idle");
    assert_eq!(fixture.ids(), [1, 2, 3, 4]);
}

#[test]
fn rows_are_written_in_each_format() {
    let fixture = Fixture::new().with_many();
    let mut pg = fixture.connect();
    pg.must("DELETE FROM t; INSERT INTO t VALUES (1, 'a,' || chr(10) || 'b')");
    let binary = |rows: &[u8]| [SIGNATURE, rows].concat().escape_ascii().to_string();
    let row = binary(&fields(&[b"\0\0\0\x01"]));
    pg.script(&[
        ("COPY t TO STDOUT", r"copy out; 1\ta,\\nb\n; copied; COPY 1; idle"),
        ("COPY t (name) TO STDOUT CSV HEADER", r#"copy out; name\n; \"a,\nb\"\n; copied; COPY 1; idle"#),
        ("COPY (SELECT NULL, '') TO STDOUT", r"copy out; \\N\t\n; copied; COPY 1; idle"),
        ("COPY (SELECT NULL, '') TO STDOUT CSV", r#"copy out; ,\"\"\n; copied; COPY 1; idle"#),
        ("COPY t (id) TO STDOUT BINARY", &format!(r"copy out; {row}; \xff\xff; copied; COPY 1; idle")),
        (
            "COPY (SELECT 1 WHERE false) TO STDOUT BINARY",
            &format!("copy out; {}; copied; COPY 0; idle", binary(b"\xff\xff")),
        ),
        ("COPY missing TO STDOUT", "ERROR 42P01; idle"),
    ]);
    assert!(pg.run("COPY many TO STDOUT").ends_with(&format!("copied; COPY {MANY}; idle")));
    assert!(
        pg.run("COPY (SELECT pad, 1 / (n - 5999) FROM many) TO STDOUT").ends_with(r"\n; ERROR 22012; idle")
    );
}

#[test]
fn a_value_that_does_not_fit_is_placed_in_the_data() {
    let fixture = Fixture::new();
    let mut pg = fixture.connect();
    assert_eq!(pg.run("COPY t FROM STDIN (FORMAT csv, HEADER)"), "copy in");
    assert_eq!(pg.ask(&[&copy_data("id,name\n3,c\n\nNA,d\n"), COPY_DONE].concat()), "ERROR 22P02; idle");
    assert!(pg.complaint(b'M').ends_with(", in row 4 of the data"));
}
