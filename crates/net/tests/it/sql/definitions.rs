//! CREATE, ALTER and DROP.

use std::sync::Arc;
use std::time::Duration;

use keyfold_log::{Batch, CATALOGUE_LOG, LogStore, MemoryStore};
use keyfold_store::{LocalStore, Store};
use keyfold_table::ErrorKind::*;
use keyfold_table::TableOptions;

use super::{fails, on_each_store, rows, run};

#[test]
fn what_is_not_implemented_is_refused_by_name_and_makes_nothing() {
    let store = Store::in_memory();
    run(&store, "CREATE TABLE t (n int)");
    for (sql, name) in [
        ("CREATE TABLE u (n int UNIQUE)", "UNIQUE"),
        ("CREATE TABLE u (n int, UNIQUE (n))", "UNIQUE"),
        ("CREATE TABLE u (n int CHECK (n > 0))", "CHECK"),
        ("CREATE TABLE u (n int REFERENCES t (n))", "REFERENCES"),
        ("CREATE TABLE u (n int GENERATED ALWAYS AS IDENTITY)", "GENERATED"),
        ("CREATE TABLE u (s text COLLATE \"de\")", "COLLATE"),
        ("CREATE TABLE u (n int) INHERITS (t)", "INHERITS"),
        ("CREATE TABLE u (n int) PARTITION BY RANGE (n)", "PARTITION BY"),
        ("CREATE TABLE u (at timestamptz DEFAULT now() + interval '1 day')", "now()"),
        ("CREATE TEMP TABLE u (n int)", "TEMPORARY"),
        ("CREATE TABLE u AS SELECT 1", "AS"),
        ("CREATE UNIQUE INDEX ON t (n)", "UNIQUE"),
        ("CREATE INDEX ON t (n) WHERE n > 0", "WHERE"),
        ("CREATE INDEX ON t ((n + 1))", "n + 1"),
        ("CREATE SEQUENCE u", "CREATE SEQUENCE"),
        ("ALTER TABLE t RENAME TO u", "RENAME"),
        ("ALTER TABLE t ADD m int, ALTER n TYPE text", "TYPE"),
        ("SAVEPOINT u", "SAVEPOINT"),
        ("SET search_path = u", "SET"),
        ("SELECT 1 INTO u", "INTO"),
    ] {
        fails(store.execute(sql, ()), Unsupported, name);
    }
    assert_eq!(
        rows(&store, "SHOW TABLES") + &rows(&store, "DESCRIBE t"),
        r#"["t","table"]["n","integer",true,null,false]"#
    );
}

#[test]
fn tables_and_indexes_are_made_changed_and_dropped() {
    on_each_store(|store| {
        run(
            store,
            "CREATE TABLE t (a int, b text NOT NULL, PRIMARY KEY (B, a)) WITH (ttl = '1h'); INSERT INTO t VALUES (1, 'x')",
        );
        let table = store.table("t").unwrap();
        assert_eq!(table.info().unwrap().settings.ttl, Some(Duration::from_secs(3600)));
        fails(store.execute("CREATE TABLE T (n int)", ()), AlreadyExists, "already");
        run(
            store,
            "CREATE TABLE IF NOT EXISTS t (n int); ALTER TABLE t SET (ttl = '30m', keep_history = '1d')",
        );
        let settings = table.info().unwrap().settings;
        assert_eq!(
            [settings.ttl, settings.keep_history],
            [1800, 86400].map(|secs| Some(Duration::from_secs(secs)))
        );
        fails(
            store.execute("ALTER TABLE t ADD c int DEFAULT 1, ADD d int", ()),
            Invalid,
            "would lack the default",
        );
        fails(store.execute("ALTER TABLE t ADD c int NOT NULL", ()), Invalid, "lack");
        run(
            store,
            "ALTER TABLE t ADD c int, ADD d int; UPDATE t SET c = 2; ALTER TABLE t ALTER c SET NOT NULL, ALTER c SET DEFAULT 3",
        );
        run(
            store,
            "ALTER TABLE t DROP d; ALTER TABLE t ADD IF NOT EXISTS c text; INSERT INTO t VALUES (2, 'y')",
        );
        assert_eq!(rows(store, "SELECT * FROM t ORDER BY a"), r#"[1,"x",2] [2,"y",3]"#);

        store.table("u").unwrap().put("1", r#"{"id":1,"doc":{"x":1}}"#).unwrap();
        run(
            store,
            "CREATE INDEX ON t (C); CREATE INDEX i ON t (a, c); CREATE INDEX IF NOT EXISTS i ON t (a); CREATE INDEX i ON u ((doc.x))",
        );
        fails(store.execute("DROP INDEX i", ()), Invalid, "ON");
        fails(store.execute("CREATE INDEX ON u (dox)", ()), Invalid, "did you mean \"doc\"");
        fails(store.execute("ALTER TABLE t ALTER a DROP NOT NULL", ()), Invalid, "primary key");
        run(store, "DROP INDEX i ON u; DROP INDEX I; DROP INDEX IF EXISTS i");
        assert_eq!(
            Vec::from_iter(table.definition().unwrap().indexes.iter().map(|it| it.name())),
            ["t_c_idx"]
        );
        fails(store.execute("ALTER TABLE u ADD id int", ()), Invalid, "doc");
        run(store, "ALTER TABLE u ADD id int PRIMARY KEY, ADD doc json; INSERT INTO u VALUES (2)");

        fails(store.execute("DROP TABLE t, missing", ()), NotFound, "missing");
        run(store, "DROP TABLE IF EXISTS t, missing, U");
        assert_eq!(store.table_names(), Ok(vec![]));
    });
}

#[test]
fn a_view_keeps_its_binding_and_guards_what_it_is_built_on() {
    on_each_store(|store| {
        let table = store.table("t").unwrap();
        table.put("a", r#"{"n":1}"#).unwrap();
        run(store, "CREATE VIEW V AS SELECT * FROM T -- all\n; CREATE VIEW w (m) AS SELECT - -n + 1 FROM v");
        table.put("b", r#"{"n":2,"later":true}"#).unwrap();
        assert_eq!(rows(store, "SELECT * FROM v, w WHERE m = n"), "[2,2]");
        let session = store.session();
        assert_eq!(session.table_names().unwrap(), ["V", "t", "w"]);
        assert_eq!(
            [session.column_names("w").unwrap(), session.column_names("t").unwrap()].concat(),
            ["m", "n", "later"]
        );

        fails(store.execute("CREATE VIEW t AS SELECT 1", ()), AlreadyExists, "table");
        fails(store.execute("CREATE TABLE w (n int)", ()), AlreadyExists, "view");
        fails(store.table("w").unwrap().put("a", "1"), Invalid, "view");
        fails(store.execute("DELETE FROM w", ()), Invalid, "view");
        fails(store.execute("CREATE VIEW x AS SELECT $1", [1]), Invalid, "$1");
        fails(store.execute("CREATE OR REPLACE VIEW v AS SELECT m AS n FROM w", ()), Invalid, "itself");
        fails(store.execute("CREATE OR REPLACE VIEW v AS SELECT 1 AS other", ()), Invalid, "\"w\"");
        fails(store.execute("DROP TABLE t", ()), Invalid, r#""V", "w""#);
        run(store, "CREATE OR REPLACE VIEW v AS SELECT 0 AS other, n * 10 AS n FROM t");
        assert_eq!(rows(store, "SELECT sum(m) FROM w"), "[32]");
        run(store, "DROP TABLE t CASCADE; CREATE TABLE w (a int, b int); CREATE VIEW v AS SELECT a FROM w");
        fails(store.execute("ALTER TABLE w DROP a", ()), Invalid, "\"v\"");
        assert_eq!(rows(store, "DROP VIEW v") + &rows(store, "SHOW TABLES"), r#"["w","table"]"#);
    });
}

#[test]
fn a_session_may_read_files_but_its_views_may_not() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("sales.csv");
    std::fs::write(&path, "n\n1\n2\n").unwrap();
    let (from, mut session) =
        (format!("FROM '{}'", path.display()), Store::in_memory().session().with_files(Default::default()));
    assert_eq!(session.execute(&format!("CREATE TABLE t (n int); INSERT INTO t SELECT n {from}"), ()), Ok(2));
    fails(session.execute(&format!("CREATE VIEW v AS SELECT n {from}"), ()), Unsupported, "in a view");
}

#[test]
fn processes_agree_on_a_view_that_they_race_to_make() {
    let logs = MemoryStore::new();
    let process = || Store::new(LocalStore::new(Arc::new(logs.clone()), TableOptions::default()));
    for _ in 0..10 {
        let made = std::thread::scope(|scope| {
            let make = |n| {
                scope.spawn(move || process().execute(&format!("CREATE VIEW v AS SELECT {n}"), ()).map(|_| n))
            };
            Vec::from_iter([1, 2, 3].map(make).into_iter().filter_map(|thread| thread.join().unwrap().ok()))
        });
        assert_eq!(process().query_as::<i32>("SELECT * FROM v", ()), Ok(made));
        run(&process(), "DROP VIEW v");
    }
    logs.open(CATALOGUE_LOG).unwrap().writer().unwrap().append(Batch::new().put("v/view/1/0", [2])).unwrap();
    fails(process().query("SELECT * FROM v", ()), Unsupported, "newer keyfold");
    assert_eq!(rows(&process(), "DROP VIEW v") + &rows(&process(), "SHOW TABLES"), "");
}

#[test]
fn processes_that_race_to_make_and_alter_a_table_lose_nothing() {
    for _ in 0..10 {
        let logs = MemoryStore::new();
        let process = || Store::new(LocalStore::new(Arc::new(logs.clone()), TableOptions::default()));
        std::thread::scope(|scope| {
            for n in 0..3 {
                let script = format!(
                    "CREATE TABLE IF NOT EXISTS t (id int PRIMARY KEY); INSERT INTO t VALUES ({n});
                     ALTER TABLE t ADD a{n} int, ADD b{n} int; ALTER TABLE t ADD IF NOT EXISTS c int"
                );
                scope.spawn(move || run(&process(), &script));
            }
        });
        assert_eq!(process().session().column_names("t").unwrap().len(), 8);
    }
}

#[test]
fn if_not_exists_declares_only_a_table_that_was_never_written() {
    on_each_store(|store| {
        run(
            store,
            "CREATE TABLE half (); CREATE TABLE used (); INSERT INTO used (_key) VALUES ('k'); DELETE FROM used",
        );
        run(
            store,
            "BEGIN; SELECT * FROM half; CREATE TABLE IF NOT EXISTS half (n int); INSERT INTO half VALUES (1); COMMIT",
        );
        run(store, "CREATE TABLE IF NOT EXISTS used (n int); CREATE TABLE IF NOT EXISTS half (other text)");
        assert_eq!(rows(store, "SELECT n FROM half"), "[1]");
        assert_eq!(store.table("used").unwrap().definition().unwrap().schema, None);
    });
}

#[test]
fn a_table_that_a_view_reads_cannot_be_dropped_outside_sql_either() {
    on_each_store(|store| {
        run(
            store,
            "CREATE TABLE t (n int); CREATE VIEW v AS SELECT n FROM t; CREATE VIEW w AS SELECT n FROM v",
        );
        fails(store.drop_table("t"), Invalid, r#"these views depend on it: "v", "w""#);
        assert_eq!(rows(store, "SELECT count(*) FROM w"), "[0]");
        run(store, "DROP VIEW v CASCADE");
        store.drop_table("t").unwrap();
    });
}

#[test]
fn the_refusal_to_drop_a_column_gives_the_sql_that_clears_the_way() {
    on_each_store(|store| {
        run(store, "CREATE TABLE t (a int NOT NULL DEFAULT 7, id int PRIMARY KEY, b text, c json)");
        run(store, r#"INSERT INTO t VALUES (1, 1, 'x,', '{"b":1}')"#);
        let table = store.table("t").unwrap();
        table.put("2", r#"{ "b" : null , "id":2, "a":2 }"#).unwrap();
        let mut refusals = 0;
        while let Err(error) = store.execute("ALTER TABLE t DROP a, DROP b", ()) {
            run(store, error.to_string().split_once("this SQL: ").unwrap().1);
            refusals += 1;
            assert!(refusals <= 2, "{error}");
        }
        let stored =
            ["1", "2"].map(|key| String::from_utf8(table.get(key).unwrap().unwrap().into()).unwrap());
        assert_eq!(stored, [r#"{"id":1,"c":{"b":1}}"#, r#"{ "id":2 }"#]);
        fails(store.execute("ALTER TABLE t DROP c", ()), Invalid, r#"SQL: UPDATE "t" SET "c" = DEFAULT"#);
        run(store, "UPDATE t SET c = DEFAULT; ALTER TABLE t DROP c; ALTER TABLE t ADD a int");
        assert_eq!(rows(store, "SELECT * FROM t ORDER BY id"), "[1,null] [2,null]");
    });
}

#[test]
fn the_directions_of_an_index_change_no_result() {
    let store = &Store::in_memory();
    run(store, "CREATE TABLE t (a int, b int); INSERT INTO t VALUES (1, 1), (1, NULL), (1, 2), (2, 3)");
    run(store, "CREATE INDEX ON t (a, b DESC NULLS LAST)");
    assert_eq!(rows(store, "SELECT b FROM t WHERE a = 1 ORDER BY b DESC LIMIT 2"), "[null] [2]");
    assert_eq!(rows(store, "SELECT b FROM t ORDER BY a, b DESC NULLS LAST LIMIT 3"), "[2] [1] [null]");
}

#[test]
fn a_view_that_is_read_as_a_table_is_called_a_view() {
    on_each_store(|store| {
        run(store, "CREATE VIEW v AS SELECT 1");
        let view = store.table("v").unwrap();
        fails(view.get("a"), NotFound, "\"v\" is a view, not a table: read it");
        fails(view.definition(), NotFound, "keyfold sql");
    });
}
