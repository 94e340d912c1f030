//! Completes keywords and the names of tables and columns.

use std::time::Duration;

use keyfold::{CancelToken, Session};

use crate::output::printable;

/// Keywords that a name must be quoted to differ from.
const RESERVED: &str = "ALL AND ANY AS ASC BETWEEN CASE CAST CREATE CROSS DEFAULT DESC DISTINCT ELSE END EXCEPT EXISTS \
    FALSE FROM FULL GROUP HAVING ILIKE IN INNER INTERSECT INTERVAL INTO IS JOIN LEFT LIKE LIMIT NOT NULL OFFSET ON OR \
    ORDER OUTER PRIMARY RETURNING RIGHT SELECT TABLE THEN TRUE UNION USING VALUES WHEN WHERE WITH";

const UNRESERVED: &str = "ADD ALTER ANALYZE BEGIN BY COALESCE COLUMN COMMIT CONFLICT DELETE DESCRIBE DO DROP EXPLAIN \
    EXTRACT FILTER INDEX INSERT KEY NOTHING NULLS OVER PARTITION REPLACE ROLLBACK SET SHOW TABLES TRUNCATE UPDATE VIEW";

const BEFORE_A_TABLE: &str = r"FROM JOIN INTO UPDATE TABLE VIEW DESCRIBE TRUNCATE \d";

/// The keyboard is dead meanwhile, and opening a table may mean reading a whole topic.
const PATIENCE: Duration = Duration::from_secs(2);

/// Until a statement names a table, the columns of this many are offered.
const TABLES_TO_GUESS: usize = 10;

/// Where the word that ends at `at` starts, and what it may become.
pub(super) fn complete(session: &Session, line: &str, at: usize) -> (usize, Vec<String>) {
    let before = &line[..at];
    let start = match before.rfind('"') {
        Some(quote) if before.matches('"').count() % 2 == 1 => quote,
        _ => before.trim_end_matches(is_in_word).len(),
    };
    let (before, word) = before.split_at(start);
    let wants_table =
        before.split_whitespace().next_back().is_some_and(|last| is_among(BEFORE_A_TABLE, last));
    let is_qualified = before.ends_with('.');

    let names = CancelToken::new().timeout(PATIENCE).run(|| {
        let tables = session.table_names().unwrap_or_default();
        if wants_table {
            return tables;
        }
        let mut names = columns(session, &tables, line);
        names.extend(tables.into_iter().filter(|_| !is_qualified));
        names
    });
    let (is_quoted, prefix) = (word.starts_with('"'), word.trim_start_matches('"').to_lowercase());
    let mut found: Vec<String> = names
        .into_iter()
        .filter(|name| name.to_lowercase().starts_with(&prefix) && printable(name.as_bytes()) == *name)
        .map(|name| if is_quoted || needs_quotes(&name) { quoted(&name) } else { name })
        .collect();
    if !(wants_table || is_qualified || is_quoted || word.is_empty()) {
        let keywords = RESERVED.split(' ').chain(UNRESERVED.split(' '));
        let keywords = keywords.filter(|keyword| keyword.to_lowercase().starts_with(&prefix));
        found.extend(
            keywords.map(|keyword| if word == prefix { keyword.to_lowercase() } else { keyword.into() }),
        );
    }
    found.sort();
    found.dedup();
    (start, found)
}

/// The columns of the tables that `line` names.
fn columns(session: &Session, tables: &[String], line: &str) -> Vec<String> {
    let words = Vec::from_iter(line.split(|c| !is_in_word(c)).chain(line.split('"')));
    let is_named = |table: &&String| words.iter().any(|word| word.eq_ignore_ascii_case(table));
    let mut named = Vec::from_iter(tables.iter().filter(is_named));
    if named.is_empty() {
        named.extend(tables.iter().take(TABLES_TO_GUESS));
    }
    named.into_iter().flat_map(|table| session.column_names(table).unwrap_or_default()).collect()
}

pub(super) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn needs_quotes(name: &str) -> bool {
    name.starts_with(char::is_numeric) || !name.chars().all(is_in_word) || is_among(RESERVED, name)
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn is_among(words: &str, word: &str) -> bool {
    words.split(' ').any(|known| known.eq_ignore_ascii_case(word))
}

#[test]
fn what_is_offered_depends_on_the_place() {
    let store = keyfold::Store::in_memory();
    store.table("sales").unwrap().put("a", r#"{"seller":1,"Sale Price":2,"order":3,"s\u001b":4}"#).unwrap();
    store.table("stock-2").unwrap().put("a", r#"{"shelf":1}"#).unwrap();
    let offered = |line: &str| complete(&store.session(), &line.replace('|', ""), line.find('|').unwrap()).1;
    assert_eq!(offered("SEL|"), ["SELECT", "seller"]);
    assert_eq!(offered("select * from s|"), ["\"stock-2\"", "sales"]);
    assert_eq!(offered("select t.| from sales t"), ["\"Sale Price\"", "\"order\"", "seller"]);
    assert_eq!(offered("select \"sale p| from sales"), ["\"Sale Price\""]);
    assert_eq!(offered("select sh| from \"stock-2\""), ["shelf", "show"]);
}
