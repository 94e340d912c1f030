//! `pg_catalog`, `information_schema` and the functions that describe a session.
//!
//! No query has an answer of its own here. One that reads the catalog goes through these steps:
//!
//! 1. [`spelling`] folds its names and removes syntax that adds nothing, such as `OPERATOR(pg_catalog.=)`.
//! 2. [`empty`] cuts out each SELECT that reads what keyfold never has, such as triggers.
//! 3. [`narrowing`] finds the conditions that say which tables it is about.
//! 4. [`rewrite`] replaces catalog functions, casts and arrays with keyfold's SQL.
//! 5. [`snapshot`] fills a store in memory with the tables that are still named. The caller runs the query there.

mod arrays;
mod empty;
mod functions;
mod information_schema;
mod lookups;
mod narrowing;
mod pg_catalog;
mod quote;
mod relations;
mod rewrite;
mod row_functions;
mod schemas;
mod snapshot;
mod spelling;
mod table;
mod tree;
mod types;

use keyfold_rows::sql::{Tokens, ast, parse};
use keyfold_store::LocalStore;
use keyfold_store::sql::Parameters;
use keyfold_table::{Error, ErrorKind, Result};

use self::narrowing::Narrowing;
use self::rewrite::Rewriter;
use self::snapshot::Snapshot;
use crate::settings::Settings;

/// Narrowing copies a query's conditions many times.
const MAX_TEXT_BYTES: usize = 1 << 20;

/// What to run in place of a query of the catalog.
#[derive(Clone, Debug)]
pub struct CatalogQuery {
    /// A store in memory, with the catalog as it was when the query was translated.
    pub store: LocalStore,
    /// The query in keyfold's SQL. Its parameters keep their numbers, but it may no longer use them all.
    pub text: String,
}

/// False if `text` surely does not read the catalog. This neither parses nor blocks.
pub fn may_read_catalog(text: &str) -> bool {
    Tokens::of(text).any(|(at, token)| {
        let word = token.trim_matches('"');
        if word.eq_ignore_ascii_case("version") {
            // Many tables have a column of this name.
            return Tokens::of(&text[at..]).nth(1).is_some_and(|(_, next)| next == "(");
        }
        word.starts_with(|first: char| first.is_ascii_alphabetic())
            && (word.get(..3).is_some_and(|start| start.eq_ignore_ascii_case("pg_"))
                || word.eq_ignore_ascii_case("information_schema")
                || functions::UNPREFIXED.iter().any(|name| name.eq_ignore_ascii_case(word)))
    })
}

/// The query to run in place of `text`, if that reads the catalog of `store`. This may block.
///
/// The `parameters` may name a table, and then the rows of no other are read. With `None` the statement is only being
/// described, so the catalog's tables are left empty.
pub fn translate_with(
    store: &LocalStore,
    settings: &Settings,
    text: &str,
    parameters: Option<&Parameters>,
) -> Result<Option<CatalogQuery>> {
    if !may_read_catalog(text) {
        return Ok(None);
    }
    let translated = parse(text, |mut statements| {
        let [statement] = &mut statements[..] else { return Ok(None) };
        let named = spelling::normalize(statement, store)?;
        let query = match (statement, named.catalog_table, named.own_table) {
            (ast::Statement::Query(query), _, None) if !named.has_write => query,
            (_, None, _) => return Ok(None),
            (ast::Statement::Query(_), Some(table), Some(own)) if !named.has_write => {
                return Err(unsupported(format!("a query of both {table} and the table {own}")));
            }
            (_, Some(table), _) => return Err(unsupported(format!("{table} anywhere but in a plain query"))),
        };
        if named.catalog_table.is_some() && text.len() > MAX_TEXT_BYTES {
            return Err(Error::new(ErrorKind::Limit, "a query of the catalog may have at most 1 MiB"));
        }
        empty::prune(query);
        let mut rewriter = Rewriter::new(settings);
        let narrowing = Narrowing::of(query, &mut rewriter)?;
        let text = rewriter.text_of(query)?;
        if named.catalog_table.is_none() && !rewriter.has_replaced() {
            return Ok(None);
        }
        let snapshot = Snapshot::new(store, settings, parameters);
        Ok(Some(CatalogQuery { store: snapshot.fill(&text, &narrowing, &rewriter.names)?, text }))
    });
    // Whoever runs the statement reports its syntax errors.
    translated.unwrap_or(Ok(None))
}

fn unsupported(feature: String) -> Error {
    Error::new(ErrorKind::Unsupported, format!("{feature} is not supported"))
}
