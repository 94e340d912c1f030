//! Quoted literals and parameters take the type of the column beside them.

use keyfold_store::Store;
use serde_json::value::RawValue;

use super::{on_each_store, rows, run, shown};

/// The rows of `sql`, whose parameters are spelled as in `json`.
#[track_caller]
fn given(store: &Store, sql: &str, json: &[&str]) -> String {
    shown(
        store.query(
            sql,
            Vec::from_iter(json.iter().map(|json| RawValue::from_string((*json).into()).unwrap())),
        ),
    )
}

#[test]
fn a_quoted_literal_is_written_as_the_kind_that_its_field_holds() {
    on_each_store(|store| {
        store.table("e").unwrap().put("a", r#"{"p":{"a":1},"n":1,"b":true,"s":"x"}"#).unwrap();
        let (columns, values) = ("p, n, b, s", r#"'{"a":2}', '5', 'false', '7'"#);
        let insert = format!("INSERT INTO e (_key, {columns})");
        for write in [
            format!("UPDATE e SET ({columns}) = ({values})"),
            r#"UPDATE e SET p = (SELECT '{"a":2}'), n = CASE WHEN b THEN '4' ELSE '5' END, b = coalesce(NULL, 'f')"#.into(),
            format!("{insert} VALUES ('b', {values})"),
            format!("{insert} SELECT 'c', {values}"),
            format!("{insert} SELECT * FROM (VALUES ('d', {values})) AS v"),
            format!("{insert} VALUES ('a', {values}) ON CONFLICT (_key) DO UPDATE SET n = excluded.n, b = 'no'"),
        ] {
            assert_eq!(rows(store, &format!("{write} RETURNING p.a, n, b, s")), r#"[2,5,false,"7"]"#, "{write}");
        }
        assert_eq!(given(store, "UPDATE e SET n = $1 WHERE _key = 'a' RETURNING n", &["\"6\""]), "[6]");
        let as_text =
            "UPDATE e SET n = '5'::text, b = 'maybe', new = '1' WHERE _key = 'a' RETURNING n, b, new";
        assert_eq!(rows(store, as_text), r#"["5","maybe","1"]"#);
        assert_eq!(rows(store, "UPDATE e SET n = '6' WHERE _key = 'b' RETURNING n"), r#"["6"]"#);
    });
}

#[test]
fn a_parameter_is_written_to_text_as_it_was_spelled() {
    on_each_store(|store| {
        run(store, "CREATE TABLE p (sku text PRIMARY KEY, s text, n numeric, j json)");
        run(store, "INSERT INTO p VALUES ('a'); CREATE TABLE d (n int, s text)");
        store.table("u").unwrap().put("a", r#"{"s":"x","n":1}"#).unwrap();
        for (write, expected) in [
            ("INSERT INTO p VALUES ($1, $2, $1, $2) RETURNING *", r#"["12E3","1.10",12000,1.1]"#),
            ("INSERT INTO p SELECT $2, $3 RETURNING sku, s", r#"["1.10","[1, 2]"]"#),
            ("UPDATE p SET s = $2, n = $2 WHERE sku = $1 RETURNING s, n", r#"["1.10",1.1]"#),
            (
                "UPDATE p SET s = CASE WHEN n > 1 THEN $1 ELSE $2 END WHERE sku = $1 RETURNING s",
                r#"["12E3"]"#,
            ),
            (
                "INSERT INTO u (_key, s, n, new) VALUES ($1, $2, $2, $2) RETURNING _key, s, n, new",
                r#"["12E3","1.10",1.1,1.1]"#,
            ),
            ("INSERT INTO d SELECT *, $2 FROM (SELECT n FROM u LIMIT 1) AS o RETURNING s", r#"["1.10"]"#),
            ("INSERT INTO d SELECT a, b FROM (VALUES ($1, $2)) AS v (a, b) RETURNING *", r#"[12000,"1.10"]"#),
            (
                "WITH v AS (SELECT $1 AS a), w AS (SELECT * FROM v) INSERT INTO d SELECT 1, w.a FROM w RETURNING s",
                r#"["12E3"]"#,
            ),
            (
                "WITH v AS (VALUES (1, $2)) UPDATE d SET s = column2 FROM v WHERE n = column1 AND s = $1 RETURNING s",
                r#"["1.10"]"#,
            ),
            (
                "UPDATE d SET s = v.b FROM (VALUES ($1, $1)) AS v (a, b) WHERE n = v.a RETURNING s",
                r#"["12E3"]"#,
            ),
            ("ALTER TABLE d ALTER s SET DEFAULT $2", ""),
            ("INSERT INTO d VALUES (1) RETURNING s", r#"["1.10"]"#),
        ] {
            assert_eq!(given(store, write, &["12E3", "1.10", "[1, 2]"]), expected, "{write}");
        }
    });
}

#[test]
fn a_parameter_is_text_beside_text_and_a_number_elsewhere() {
    let store = &Store::in_memory();
    run(store, "CREATE TABLE p (s text, n int); INSERT INTO p VALUES ('1.10', 2), ('1.1', 3), ('true', 4)");
    run(store, "INSERT INTO p VALUES (NULL, 5)");
    for (key, row) in
        [("a", r#"{"s":"1.10","n":2}"#), ("b", r#"{"s":"1.1","n":3}"#), ("c", r#"{"s":"true","n":4}"#)]
    {
        store.table("u").unwrap().put(key, row).unwrap();
    }
    let parameters = ["1.10", "2", "true"];
    for table in ["p", "u"] {
        for (condition, expected) in [
            ("s = $1", "[2]"),
            ("$1 IN (s, 'x')", "[2]"),
            ("s IN ($1, $3)", "[2] [4]"),
            ("s BETWEEN $1 AND $2", "[2]"),
            ("s LIKE $1", "[2]"),
            ("$1 = '' OR coalesce(s, $2) = $1", "[2]"),
            ("n = $2 + 1 AND $3", "[3]"),
            ("n > $1 ORDER BY n LIMIT $2", "[2] [3]"),
        ] {
            let order = if condition.contains("ORDER") { "" } else { "ORDER BY n" };
            let query = format!("SELECT n FROM {table} WHERE {condition} {order}");
            assert_eq!(given(store, &query, &parameters), expected, "{query}");
        }
    }
    let alone = "SELECT $1, $1::text, $1 || '', length($1), $1::numeric::text, $1 * $2, $2 < $1 * 10";
    assert_eq!(given(store, alone, &parameters), r#"[1.1,"1.10","1.10",4,"1.1",2.2,true]"#);
}
