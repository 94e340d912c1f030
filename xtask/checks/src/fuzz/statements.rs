//! Any statement, on a small store and a small stack. It may fail, but must not panic, overflow or hang.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use keyfold::log::MemoryStore;
use keyfold::store::LocalStore;
use keyfold::{Budget, CancelToken, Filter, Result, Store, TableOptions};

use super::choices::{Choices, noise};
use super::{Target, samples_of};

/// What Rust gives a new thread.
const STACK: usize = 2 << 20;
const DEADLINE: Duration = Duration::from_secs(2);

const SETUP: [&str; 4] = [
    "CREATE TABLE t (a integer PRIMARY KEY, b text, c numeric, d date, e timestamptz, j json)",
    "CREATE INDEX by_b ON t (b, c)",
    "INSERT INTO t VALUES (1, 'é', 1.50, '2024-02-29', '2024-03-10 07:30Z', '{\"k\":[1]}'), (2, '', -1, NULL, NULL, NULL)",
    "CREATE VIEW v AS SELECT a, b FROM t WHERE a > 0",
];

const STATEMENTS: [&str; 24] = [
    "SELECT * FROM t WHERE a IN ( 1 , 2 ) AND b LIKE 'é%' OR c BETWEEN 0 AND $1 ORDER BY b DESC NULLS LAST LIMIT 1 OFFSET 1",
    "SELECT DISTINCT b , count ( * ) FILTER ( WHERE c > 0 ) , avg ( DISTINCT c ) FROM t GROUP BY 1 HAVING sum ( a ) > 0",
    "SELECT t . * , u . a FROM t LEFT JOIN u USING ( a ) FULL JOIN v ON v . a < t . c , t AS x CROSS JOIN u AS y",
    "SELECT ( SELECT max ( a ) FROM u WHERE u . b = t . b ) FROM t WHERE NOT EXISTS ( SELECT 1 FROM v WHERE v . a = t . c )",
    "SELECT a FROM t WHERE c NOT IN ( SELECT a FROM u WHERE u . b <> t . b ORDER BY a LIMIT 2 )",
    "WITH w ( x , y ) AS ( VALUES ( 1 , 'a' ) , ( NULL , 'b' ) ) SELECT x FROM w UNION ALL SELECT a FROM t EXCEPT SELECT 1 INTERSECT SELECT a FROM u",
    "SELECT * FROM ( SELECT a , row_number ( ) OVER ( PARTITION BY b ORDER BY c ) AS n , rank ( ) OVER ( ) FROM t ) AS r WHERE n <= 2",
    "SELECT percentile_cont ( 0.5 ) WITHIN GROUP ( ORDER BY c ) , median ( a ) , stddev_samp ( c ) , corr ( a , c ) , bool_or ( TRUE ) FROM t",
    "SELECT CASE WHEN c IS NULL THEN 0 ELSE a / c % 3 END , coalesce ( b , 'x' ) , nullif ( a , 1 ) , CAST ( c AS integer ) , TRY_CAST ( b AS date ) FROM t",
    "SELECT round ( c , 1 ) , power ( c , 9223372036854775807 ) , 1e400 * - a , sqrt ( a ) , ln ( a ) , div ( a , 0 ) , c :: numeric ( 5 , 2 ) FROM t",
    "SELECT substring ( b FROM 1 FOR 2 ) || upper ( b ) , repeat ( b , 2147483647 ) , lpad ( b , 3 , 'x' ) , split_part ( b , '' , -1 ) , b ~ '(a|b)*' FROM t",
    "SELECT d + 1 , e - INTERVAL '1 month' * a , extract ( epoch FROM e ) , date_trunc ( 'week' , e ) , e AT TIME ZONE 'America/New_York' FROM t WHERE e < now ( )",
    "SELECT date_bin ( INTERVAL '15 minutes' , e , TIMESTAMP '9999-12-31' ) , to_timestamp ( c ) , DATE '0001-01-01' - d FROM t",
    "SELECT j -> 'k' ->> 0 , j . k , _key , _value , _version , _timestamp , \"b\" IS DISTINCT FROM $2 FROM t",
    "EXPLAIN ANALYZE SELECT a + 1 , min ( b ) FROM u WHERE _key >= 'a' AND b ILIKE '_' GROUP BY a + 1",
    "INSERT INTO t ( a , b ) VALUES ( 1 , $2 ) , ( 3 , DEFAULT ) ON CONFLICT ( a ) DO UPDATE SET b = excluded . b RETURNING *",
    "INSERT INTO t ( a ) SELECT a + 5 FROM t ON CONFLICT DO NOTHING",
    "UPDATE t SET c = c * 2 , b = ( SELECT min ( b ) FROM v ) WHERE a = $1 RETURNING a , c",
    "DELETE FROM u WHERE a IN ( SELECT a FROM t ) RETURNING _key",
    "CREATE TABLE IF NOT EXISTS n ( a bigint NOT NULL DEFAULT 0 , b varchar ( 3 ) , PRIMARY KEY ( a , b ) ) WITH ( ttl = '1h' )",
    "ALTER TABLE t ADD COLUMN f boolean DEFAULT FALSE",
    "CREATE OR REPLACE VIEW v ( a , b ) AS SELECT c , b FROM t ; SELECT * FROM v ; DROP VIEW v",
    "CREATE INDEX i ON u ( a ) ; DROP INDEX i ; DROP TABLE IF EXISTS t CASCADE",
    "BEGIN ; UPDATE u SET a = 2 ; ROLLBACK ; COMMIT",
];

/// Each recursive form: what comes first, what is repeated before the middle, the middle, and what is repeated after
/// it. `#` is the number of the repeat, and `@` the one before.
const FORMS: [[&str; 4]; 34] = [
    ["SELECT ", "(", "1", ")"],
    ["SELECT ", "- ", "a FROM t", ""],
    ["SELECT * FROM t WHERE ", "NOT ", "a = 1", ""],
    ["SELECT ", "a + ", "1 FROM t", ""],
    ["SELECT ", "b || ", "b FROM t", ""],
    ["SELECT * FROM t WHERE ", "a <> # AND ", "TRUE", ""],
    ["SELECT * FROM t WHERE ", "a = # OR ", "FALSE", ""],
    ["SELECT * FROM t WHERE ", "(a = # OR b = '#') AND ", "TRUE", ""],
    ["SELECT * FROM t WHERE ", "(a = # OR (c < # AND ", "TRUE", "))"],
    ["SELECT * FROM t WHERE a IN (", "#, ", "0)", ""],
    ["SELECT * FROM t WHERE a", "", "", " IS NULL"],
    ["SELECT * FROM t WHERE ", "(", "a = 1", " BETWEEN FALSE AND TRUE)"],
    ["SELECT * FROM t WHERE 1 = ", "nullif(", "a", ", #)"],
    ["SELECT * FROM t WHERE 1 = ", "CASE ", "a", " WHEN 1 THEN 2 WHEN 2 THEN 1 END"],
    ["SELECT ", "CASE WHEN 1 = # THEN 1 ELSE ", "0", " END"],
    ["SELECT CASE ", "WHEN a = # THEN # ", "END FROM t", ""],
    ["SELECT ", "CAST(", "1", " AS text)"],
    ["SELECT 1", "", "", "::text"],
    ["SELECT 1::int", "", "", "[]"],
    ["SELECT * FROM t WHERE NULL = j", "", "", " -> 'k'"],
    ["SELECT * FROM t WHERE NULL = j", "", "", ".k"],
    ["SELECT ", "(SELECT ", "1", ")"],
    ["SELECT * FROM t x0 WHERE ", "EXISTS (SELECT 1 FROM t x# WHERE x#.a = x@.c OR ", "x0.a = 1", ")"],
    ["SELECT * FROM ", "(SELECT a + a AS a FROM ", "t", ") x"],
    ["", "(", "SELECT 1", " LIMIT 1)"],
    ["SELECT 0", "", "", " UNION SELECT #"],
    ["SELECT 0", "", "", " EXCEPT ALL SELECT #"],
    ["SELECT 1 FROM t x0", "", "", " LEFT JOIN t x# ON x#.a = x@.a"],
    ["SELECT a FROM t x0", "", "", " FULL JOIN t x# USING (a)"],
    ["SELECT count(*) FROM ", "t x#, ", "t", ""],
    ["SELECT 1 FROM ", "(t x# CROSS JOIN ", "t", ")"],
    ["WITH w0 AS (SELECT 1 AS a)", ", w# AS (SELECT x.a FROM w@ x, w@ y)", " SELECT * FROM w#", ""],
    ["", "EXPLAIN ", "SELECT 1", ""],
    ["VALUES ", "(#), ", "(0)", ""],
];

/// Changed bytes of good statements.
pub(super) const SQL_TEXT: Target = Target {
    name: "sql-text",
    check: |input| try_script(&String::from_utf8_lossy(input)),
    samples: || samples_of(STATEMENTS),
};

/// Good statements with whole words changed, from one word to all of them.
pub(super) const SQL_TOKENS: Target = Target {
    name: "sql-tokens",
    check: |input| {
        let choices = &mut Choices(input);
        let words = |choices: &mut Choices| Vec::from_iter(choices.pick(&STATEMENTS).split(' '));
        let mut tokens = words(choices);
        for _ in 0..choices.pick(&[1, 1, 1, 1, 2, 2, 4, 60]) {
            let (at, other) = (choices.below(tokens.len().clamp(1, 256)), words(choices));
            let piece = other[choices.below(other.len())..].iter().take(choices.pick(&[1, 1, 1, 0, 3, 8]));
            tokens.splice(at..tokens.len().min(at + choices.pick(&[1, 1, 0, 3])), piece.copied());
        }
        try_script(&tokens.join(" "));
    },
    samples: || noise(24, 256),
};

/// Each recursive form, from a few levels to far past any limit.
pub(super) const SQL_DEPTH: Target = Target {
    name: "sql-depth",
    check: |input| {
        let choices = &mut Choices(input);
        let [start, before, middle, after] = choices.pick(&FORMS);
        let count = (1 + choices.below(256)) * choices.pick(&[1, 1, 1, 4, 80]);
        // The syntax tree takes hundreds of times the bytes of its text.
        let count = count.min(100_000 / (before.len() + after.len()));
        let numbered = |text: &str, number: usize| {
            text.replace('#', &number.to_string()).replace('@', &(number - 1).to_string())
        };
        let repeated = |text| String::from_iter((1..=count).map(|number| numbered(text, number)));
        try_script(&[start.into(), repeated(before), numbered(middle, count), repeated(after)].concat());
    },
    samples: || (0..FORMS.len() as u8).flat_map(|form| [vec![form, 19, 0], vec![form, 99, 4]]).collect(),
};

fn try_script(script: &str) {
    let options = TableOptions { budget: Budget::new(32 << 20), ..TableOptions::default() };
    let store = Store::new(LocalStore::new(Arc::new(MemoryStore::new()), options));
    SETUP.iter().for_each(|statement| _ = store.execute(statement, ()).unwrap());
    let undeclared = store.table("u").unwrap();
    for (key, value) in [("a", r#"{"a":1,"b":"é"}"#), ("b", r#"{"a":"1","b":[null]}"#), ("c", "not JSON")] {
        undeclared.put(key, value).unwrap();
    }
    let attempt = || {
        if let Some((_, condition)) = script.split_once(" WHERE ") {
            let _ = condition.parse::<Filter>().map(|filter| undeclared.count(filter));
        }
        script.split(';').for_each(|statement| _ = try_statement(&store, statement));
    };
    thread::scope(|scope| {
        let within_deadline = || CancelToken::new().timeout(DEADLINE).run(attempt);
        thread::Builder::new().stack_size(STACK).spawn_scoped(scope, within_deadline).unwrap();
    });
}

fn try_statement(store: &Store, statement: &str) -> Result<()> {
    let mut rows = match (statement.contains("$2"), statement.contains("$1")) {
        (true, _) => store.query(statement, (1, "x")),
        (_, true) => store.query(statement, (1,)),
        _ => store.query(statement, ()),
    }?;
    while let Some(row) = rows.next_row()? {
        serde_json::from_slice::<serde::de::IgnoredAny>(row).expect("a row is JSON");
    }
    Ok(())
}
