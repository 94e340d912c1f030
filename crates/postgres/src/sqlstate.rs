//! The SQLSTATE of each of keyfold's errors.
//!
//! An error's kind gives the class. The finer codes that programs test for are told by the message's own words, since the
//! failure of a row travels through a plan as text. The test below runs a statement for each.

use keyfold_table::{Error, ErrorKind};

/// The first phrase that a message has decides.
const MISTAKES: &[(&str, &str)] = &[
    ("syntax error", "42601"),
    ("there is no column", "42703"),
    ("there is no function", "42883"),
    ("there is no operator", "42883"),
    ("is not a type", "42704"),
    ("there is no savepoint", "3B001"),
    ("there are no schemas", "3F000"),
    ("no value was given for the parameter", "42P02"),
    ("is declared twice", "42701"),
    ("is ambiguous", "42702"),
    ("must be in GROUP BY", "42803"),
    ("cannot have an aggregate", "42803"),
    ("cannot be compared with", "42883"),
    ("cannot be cast to", "42846"),
    ("cannot be matched", "42804"),
    ("is a view, not a table", "42809"),
    ("these views depend on it", "2BP01"),
    ("the transaction is READ ONLY", "25006"),
    ("division by zero", "22012"),
    ("gave more than one row", "21000"),
    ("cannot write the row", "21000"),
    ("it is null, and", "23502"),
    ("it is missing", "23502"),
    ("cannot be null", "23502"),
    ("is too long", "22001"),
    ("out of range", "22003"),
    ("too many digits", "22003"),
    ("-bit integer", "22003"),
    ("expected a date", "22007"),
    ("expected an interval", "22007"),
    ("is declared date", "22007"),
    ("is declared timestamp", "22007"),
    ("expected a", "22P02"),
    ("expected JSON", "22P02"),
    ("and cannot take", "22P02"),
    ("does not fit", "23000"),
    (", at the table", "22000"),
];

pub(crate) fn sqlstate(error: &Error) -> &'static str {
    let words = own_words(&error.to_string());
    let has = |phrase: &str| words.contains(phrase);
    match error.kind() {
        ErrorKind::Invalid => {
            MISTAKES.iter().find(|(phrase, _)| has(phrase)).map_or("42000", |(_, code)| code)
        }
        ErrorKind::NotFound if has("there is no index") => "42704",
        ErrorKind::NotFound | ErrorKind::Dropped => "42P01",
        ErrorKind::AlreadyExists if has("duplicate key") => "23505",
        ErrorKind::AlreadyExists => "42P07",
        ErrorKind::ConditionFailed => "40001",
        ErrorKind::UnknownOutcome => "40003",
        ErrorKind::Denied if has("is read-only") => "25006",
        ErrorKind::Fenced => "25006",
        ErrorKind::Denied => "42501",
        ErrorKind::Limit if has("budget") => "53200",
        ErrorKind::Limit => "54000",
        ErrorKind::TooSlow => "53000",
        ErrorKind::Unsupported => "0A000",
        ErrorKind::Unavailable => "57P03",
        ErrorKind::Cancelled | ErrorKind::TimedOut => "57014",
        ErrorKind::Damaged => "XX001",
        _ => "58030",
    }
}

/// The first line of `message` without what it quotes, so that users' text never chooses a code.
fn own_words(message: &str) -> String {
    let (mut letters, mut words, mut is_quoted) = (message.chars(), String::new(), false);
    while let Some(letter) = letters.next() {
        match letter {
            '"' => is_quoted = !is_quoted,
            '\\' if is_quoted => _ = letters.next(),
            '\n' => break,
            _ if is_quoted => {}
            _ => words.push(letter),
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mistake_has_the_code_that_postgresql_gives_it() {
        let store = keyfold_store::Store::in_memory();
        let set_up = "CREATE TABLE t (id smallint PRIMARY KEY, name varchar(20) NOT NULL, day date, price numeric(3,1));
            INSERT INTO t VALUES (1, 'division by zero'), (2, 'b'); CREATE VIEW v AS SELECT id FROM t";
        store.execute(set_up, ()).unwrap();
        let cases = [
            ("SELEC 1", "42601"),
            ("SELECT nme FROM t", "42703"),
            ("SELECT \"syntax error\" FROM t", "42703"),
            ("INSERT INTO t (nme) VALUES (1)", "42703"),
            ("SELECT * FROM u", "42P01"),
            ("CREATE TABLE u (a money)", "42704"),
            ("DROP INDEX i", "42704"),
            ("SELECT * FROM other.t", "3F000"),
            ("SELECT lenght(name) FROM t", "42883"),
            ("SELECT day * 2 FROM t", "42883"),
            ("SELECT * FROM t WHERE id = name", "42883"),
            ("SELECT $1", "42P02"),
            ("SELECT id FROM t, v", "42702"),
            ("SELECT name, count(*) FROM t", "42803"),
            ("SELECT * FROM t WHERE count(*) > 1", "42803"),
            ("SELECT day::boolean FROM t", "42846"),
            ("SELECT coalesce(id, day) FROM t", "42804"),
            ("DELETE FROM v", "42809"),
            ("DROP TABLE t", "2BP01"),
            ("CREATE TABLE t (id integer)", "42P07"),
            ("ALTER TABLE t ADD COLUMN id integer", "42701"),
            ("BEGIN READ ONLY; DELETE FROM t; COMMIT", "25006"),
            ("SELECT 1 / (id - 1) FROM t", "22012"),
            ("SELECT (SELECT id FROM t)", "21000"),
            ("INSERT INTO t VALUES (1, 'a'), (1, 'b') ON CONFLICT (id) DO UPDATE SET name = 'c'", "21000"),
            ("INSERT INTO t VALUES (1, 'a')", "23505"),
            ("INSERT INTO t VALUES (3, NULL)", "23502"),
            ("INSERT INTO t (id) VALUES (3)", "23502"),
            ("INSERT INTO t (name) VALUES ('a')", "23502"),
            ("UPDATE t SET name = NULL", "23502"),
            ("INSERT INTO t VALUES (3, repeat('a', 21))", "22001"),
            ("INSERT INTO t VALUES (40000, 'a')", "22003"),
            ("INSERT INTO t VALUES (3, 'a', NULL, 100)", "22003"),
            ("SELECT (id * 40000)::smallint FROM t", "22003"),
            ("INSERT INTO t VALUES ('x', 'a')", "22P02"),
            ("SELECT name::integer FROM t", "22P02"),
            ("SELECT '{'::json", "22P02"),
            ("INSERT INTO t VALUES (3, 'a', 'soon')", "22007"),
            ("SELECT 'soon'::date", "22007"),
            ("SELECT 'soon'::interval", "22007"),
            ("SELECT * FROM 'a.csv'", "0A000"),
            ("SELECT string_agg(name, ',') FROM t", "0A000"),
        ];
        let wrong = Vec::from_iter(cases.into_iter().filter_map(|(sql, code)| {
            let error = store.execute(sql, ()).unwrap_err();
            (sqlstate(&error) != code).then(|| format!("{sql}: {} for {code}: {error}", sqlstate(&error)))
        }));
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    }
}
