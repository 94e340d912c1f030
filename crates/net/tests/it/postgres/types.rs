//! The types of results and parameters, and values in text and in binary.

use super::client::Pg;
use super::fixture::Fixture;
use super::messages::*;

const EVERY_TYPE: &str =
    "CREATE TABLE d (a smallint PRIMARY KEY, b integer, c bigint, d numeric(6,2), e real, f double precision,
    g boolean, h varchar(9), i date, j timestamp, k timestamptz, l jsonb)";

/// Checks what each statement is said to take and to give.
#[track_caller]
fn assert_described(pg: &mut Pg, cases: &[(&str, &str)]) {
    let cases = Vec::from_iter(
        cases
            .iter()
            .map(|(sql, types)| ([parse("", sql), describe('S', "")], format!("parsed; {types}; idle"))),
    );
    pg.exchanges(&Vec::from_iter(cases.iter().map(|(sent, wanted)| (&sent[..], &**wanted))));
}

#[test]
fn declared_columns_give_their_types_to_results_and_parameters() {
    let fixture = Fixture::new();
    let mut pg = fixture.connect();
    pg.must(EVERY_TYPE);
    assert_described(
        &mut pg,
        &[
            (
                "SELECT a, b, c, d, e, f FROM d",
                "takes(); (a int2, b int4, c int8, d numeric, e float4, f float8)",
            ),
            (
                "SELECT g, h, i, j, k, l FROM d",
                "takes(); (g bool, h text, i date, j timestamp, k timestamptz, l json)",
            ),
            (
                "SELECT count(*), sum(b), min(a), max(i) FROM d",
                "takes(); (count int8, sum int8, min int2, max date)",
            ),
            (
                "SELECT b / 2 AS x, k - k AS y, length(h) AS z FROM d",
                "takes(); (x float8, y interval, z int4)",
            ),
            ("SELECT a FROM d UNION SELECT c FROM d", "takes(); (a int8)"),
            (
                "SELECT g FROM d WHERE b > $1 AND h LIKE $2 AND i = $3 LIMIT $4",
                "takes(int4, text, date, int8); (g bool)",
            ),
            ("SELECT g FROM d WHERE c IN ($2, $1) AND $3", "takes(int8, int8, bool); (g bool)"),
            ("SELECT g FROM d WHERE b = ANY($1) AND h <> ALL($2)", "takes(int4[], text[]); (g bool)"),
            ("SELECT $1 AS x, $2::bigint AS y", "takes(text, int8); (x text, y int8)"),
            (
                "INSERT INTO d (a, k, l) VALUES ($1, $2, $3) RETURNING a",
                "takes(int2, timestamptz, json); (a int2)",
            ),
            ("UPDATE d SET f = $1 WHERE a = $2", "takes(float8, int2); no data"),
        ],
    );
}

#[test]
fn a_described_result_holds_what_any_parameter_gives() {
    let cases = [
        ("SELECT coalesce($1::numeric, 0) AS x", "numeric); (x numeric", "1.5", "1.5"),
        ("SELECT greatest($1::bigint, 0) AS x", "int8); (x int8", "3000000000", "3000000000"),
        (
            "SELECT id * CASE WHEN $1 THEN 0.9 ELSE 1 END AS x FROM t WHERE id = 1",
            "bool); (x numeric",
            "t",
            "0.9",
        ),
        ("SELECT id + $1 AS x FROM t WHERE id = 1", "numeric); (x numeric", "0.5", "1.5"),
        ("SELECT coalesce($1, id) AS x FROM t WHERE id = 1", "int4); (x int4", "7", "7"),
        ("SELECT max(x) AS x FROM (VALUES ($1::numeric), (0)) v (x)", "numeric); (x numeric", "0.5", "0.5"),
    ];
    let fixture = Fixture::new();
    let mut pg = fixture.connect();
    for (sql, types, parameter, value) in cases {
        let answers =
            pg.sync(&[parse("", sql), describe('S', ""), bind("", "", &[parameter]), execute("", 0)]);
        assert_eq!(answers, format!("parsed; takes({types}); bound; {value}; SELECT 1; idle"), "{sql}");
    }
    let constants = "SELECT 1::bigint + 1 AS a, 7 / 2 AS b, 2147483647 + 1 AS c, -1 AS d";
    assert_described(&mut pg, &[(constants, "takes(); (a int8, b float8, c int8, d int4)")]);
}

#[test]
fn a_write_whose_rows_do_not_fit_their_announced_types_is_not_stored() {
    let fixture = Fixture::new();
    fixture.put("u", "a", r#"{"n":1}"#);
    let (mut pg, sql) = (fixture.connect(), "UPDATE u SET n = n + 0.5 RETURNING n");
    let answers = pg.sync(&[parse("", sql), describe('S', ""), bind("", "", &[]), execute("", 0)]);
    assert_eq!(answers, "parsed; takes(); (n int8); bound; ERROR 0A000; idle");
    assert_eq!(pg.run(sql), "(n numeric); 1.5; UPDATE 1; idle");
}

#[test]
fn returning_is_described_with_the_fields_that_its_write_adds() {
    let fixture = Fixture::new();
    fixture.put("u", "a", r#"{"n":1}"#);
    let mut pg = fixture.connect();
    for (sql, answers) in [
        (
            "INSERT INTO u (_key, z) VALUES ('b', 5) RETURNING *",
            "(n int8, z json); bound; NOTICE; -|5; INSERT 0 1",
        ),
        ("UPDATE u SET y = 2 WHERE n = 1 RETURNING y", "(y json); bound; NOTICE; 2; UPDATE 1"),
    ] {
        let sent = [parse("", sql), describe('S', ""), bind("", "", &[]), execute("", 0)];
        assert_eq!(pg.sync(&sent), format!("parsed; takes(); {answers}; idle"));
    }
}

#[test]
fn a_star_is_refused_once_its_columns_cannot_be_matched() {
    let fixture = Fixture::new();
    fixture.put("p", "a", r#"{"x":1}"#);
    fixture.put("r", "a", r#"{"y":2}"#);
    let mut pg = fixture.connect();
    for (sql, change) in [
        ("SELECT * FROM p, r", "UPDATE p SET y = 99"),
        ("SELECT * FROM t", "ALTER TABLE t ADD COLUMN more integer"),
    ] {
        assert!(pg.sync(&[parse("s", sql), describe('S', "s")]).ends_with("); idle"));
        pg.must(change);
        assert_eq!(pg.sync(&[bind("", "s", &[]), execute("", 0)]), "bound; ERROR 0A000; idle");
        pg.must("DEALLOCATE s");
    }
}

#[test]
fn undeclared_fields_get_their_types_from_the_rows() {
    let fixture = Fixture::new();
    fixture.put("u", "a", r#"{"i":1,"f":1,"s":"x","b":true,"o":{"k":1},"m":1,"z":null}"#);
    fixture.put("u", "b", r#"{"i":2,"f":1.5,"s":"y","m":"one"}"#);
    let mut pg = fixture.connect();
    let columns = "(i int8, f numeric, s text, b bool, o json, m json, z text)";
    assert_described(
        &mut pg,
        &[
            ("SELECT * FROM u", &format!("takes(); {columns}")),
            (
                "SELECT _key, _version FROM u WHERE i > $1 AND s = $2",
                "takes(numeric, text); (_key text, _version int8)",
            ),
        ],
    );
    let rows = r#"1|1|x|t|{"k":1}|1|-; 2|1.5|y|-|-|"one"|-"#;
    pg.script(&[("SELECT * FROM u ORDER BY i", &format!("{columns}; {rows}; SELECT 2; idle"))]);
}

#[test]
fn a_field_that_changes_type_is_announced_anew_or_refused() {
    let fixture = Fixture::new();
    fixture.put("u", "a", r#"{"n":1}"#);
    let (mut pg, sql) = (fixture.connect(), "SELECT n FROM u ORDER BY _key");
    assert_eq!(pg.sync(&[parse("s", sql), describe('S', "s")]), "parsed; takes(); (n int8); idle");
    for (value, fresh) in [("1.5", "(n numeric); 1; 1.5"), (r#""x""#, r#"(n json); 1; "x""#)] {
        fixture.put("u", "b", &format!(r#"{{"n":{value}}}"#));
        assert_eq!(pg.sync(&[bind("", "s", &[]), execute("", 0)]), "bound; 1; ERROR 0A000; idle");
        assert!(pg.complaint(b'M').starts_with("cached plan must not change result type"));
        assert_eq!(pg.run(sql), format!("{fresh}; SELECT 2; idle"));
    }
}

/// JDBC describes a statement's first portal, and reads all later results by that.
#[test]
fn a_statement_keeps_the_types_that_its_first_portal_had() {
    let fixture = Fixture::new();
    fixture.put("u", "a", r#"{"n":1}"#);
    let mut pg = fixture.connect();
    let first = [parse("s", "SELECT n FROM u"), bind("", "s", &[]), describe('P', ""), execute("", 0)];
    assert_eq!(pg.sync(&first), "parsed; bound; (n int8); 1; SELECT 1; idle");
    fixture.put("u", "a", r#"{"n":"eight!"}"#);
    assert_eq!(pg.sync(&[bind_binary("s", &[]), execute("", 0)]), "bound; ERROR 0A000; idle");
}

#[test]
fn a_star_keeps_the_columns_that_were_announced() {
    let fixture = Fixture::new();
    fixture.put("u", "b", r#"{"x":1,"y":2}"#);
    let mut pg = fixture.connect();
    pg.exchanges(&[(
        &[parse("s", "SELECT * FROM u ORDER BY _key"), describe('S', "s")],
        "parsed; takes(); (x int8, y int8); idle",
    )]);
    fixture.put("u", "a", r#"{"new":0,"y":3}"#);
    assert_eq!(pg.sync(&[bind("", "s", &[]), execute("", 0)]), "bound; -|3; 1|2; SELECT 2; idle");
}

#[test]
fn the_last_row_of_a_long_result_has_a_say_in_its_types() {
    let fixture = Fixture::new().with_many();
    let (mut pg, sql) = (fixture.connect(), "SELECT n, pad FROM many ORDER BY _key");
    assert!(pg.run(sql).starts_with("(n int8, pad text)"));
    fixture.put("many", "last", r#"{"n":0.5}"#);
    let answers = pg.run(sql);
    assert!(answers.starts_with("(n numeric, pad text)") && answers.ends_with("0.5|-; SELECT 6001; idle"));
}

#[test]
fn binary_values_come_back_as_they_were_sent() {
    let fixture = Fixture::new();
    let mut pg = fixture.connect();
    pg.must(EVERY_TYPE);
    let values: [&[u8]; 12] = [
        b"\xff\xfe",
        b"\0\0\0\x07",
        &i64::MIN.to_be_bytes(),
        b"\0\x02\0\0\x40\0\0\x02\0\x0c\x0d\x48",
        &1.5_f32.to_be_bytes(),
        &0.25_f64.to_be_bytes(),
        b"\x01",
        "é".as_bytes(),
        b"\xff\xff\xff\xff",
        &1_500_000_i64.to_be_bytes(),
        &1_i64.to_be_bytes(),
        br#"{"a":[1]}"#,
    ];
    let insert =
        parse("", "INSERT INTO d VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12) RETURNING *");
    let wanted = format!("parsed; bound; {}; INSERT 0 1; idle", spell(b'D', &fields(&values)));
    pg.exchanges(&[(&[insert, bind_binary("", &values), execute("", 0)], &wanted)]);
    let times = "1999-12-31|2000-01-01 00:00:01.5|2000-01-01 00:00:00.000001+00";
    assert_eq!(
        pg.rows("SELECT * FROM d"),
        format!(r#"-2|7|-9223372036854775808|-12.34|1.5|0.25|t|é|{times}|{{"a":[1]}}"#)
    );
}

#[test]
fn a_parameter_is_a_value_of_its_type_or_an_error() {
    let by_id = "SELECT name FROM t WHERE id = $1";
    Fixture::new().connect().exchanges(&[
        (&[parse("", by_id), bind_binary("", &[b"\0\x01"])], "parsed; ERROR 22P03; idle"),
        (
            &[parse_typed("", by_id, &[21]), bind_binary("", &[b"\0\x01"]), execute("", 0)],
            "parsed; bound; a; SELECT 1; idle",
        ),
        (&[extended(by_id, &["1 OR true"])], "parsed; bound; ERROR 22P02; idle"),
        (
            &[extended("SELECT $1::text", &["'; DELETE FROM t --"])],
            "parsed; bound; '; DELETE FROM t --; SELECT 1; idle",
        ),
        (&[extended("SELECT $1, $2", &["null", "1.10"])], "parsed; bound; null|1.10; SELECT 1; idle"),
        (
            &[extended("INSERT INTO t VALUES (3, $1) RETURNING name", &["007"])],
            "parsed; bound; 007; INSERT 0 1; idle",
        ),
        (&[extended("INSERT INTO t VALUES ($1)", &["3000000000"])], "parsed; bound; ERROR 22003; idle"),
        (&[parse("", "SELECT $1::text"), bind_binary("", &[b"\xff"])], "parsed; ERROR 22021; idle"),
        (
            &[
                parse("", "SELECT $1::text IS NULL"),
                message(b'B', b"\0\0\0\0\0\x01\xff\xff\xff\xff\0\0"),
                execute("", 0),
            ],
            "parsed; bound; t; SELECT 1; idle",
        ),
    ]);
}

#[test]
fn any_and_all_take_an_array_in_text_or_in_binary() {
    let fixture = Fixture::new();
    let mut pg = fixture.connect();
    pg.must(r#"INSERT INTO t VALUES (3, 'c,"d'), (4, NULL)"#);
    let cases = [
        ("id = ANY($1)", "{3,1,9}", "1; 3; SELECT 2"),
        ("id = ANY($1::integer[])", "{2}", "2; SELECT 1"),
        ("id = ANY(ARRAY[$1, 3]::integer[])", "2", "2; 3; SELECT 2"),
        ("id = ANY($1)", "{}", "SELECT 0"),
        ("id = ANY($1)", "{1,NULL}", "1; SELECT 1"),
        ("id <> ALL($1)", "{1,2}", "3; 4; SELECT 2"),
        ("id <> ALL($1)", "{1,NULL}", "SELECT 0"),
        ("name <> ALL($1)", "{}", "1; 2; 3; 4; SELECT 4"),
        ("NOT name = ANY($1)", "{}", "1; 2; 3; 4; SELECT 4"),
        ("name = ANY($1)", r#"{a,"c,\"d"}"#, "1; 3; SELECT 2"),
        ("id = ANY($1)", "{x}", "ERROR 22P02"),
        ("id = ANY($1)", "{1", "ERROR 22P02"),
    ];
    let found = cases.map(|(test, array, _)| {
        pg.sync(&[extended(&format!("SELECT id FROM t WHERE {test} ORDER BY id"), &[array])])
    });
    assert_eq!(found, cases.map(|(.., wanted)| format!("parsed; bound; {wanted}; idle")));

    // One dimension, no nulls, of int4, two items from the index 1, and each item after its length.
    let array = [1, 0, 23, 2, 1, 4, 2, 4, 9].map(u32::to_be_bytes).concat();
    pg.exchanges(&[
        (&[parse("s", "SELECT name FROM t WHERE id = ANY($1)")], "parsed; idle"),
        (&[bind_binary("s", &[&array]), execute("", 0)], "bound; b; SELECT 1; idle"),
        (&[bind_binary("s", &[&array[..30]])], "ERROR 22P03; idle"),
    ]);
}
