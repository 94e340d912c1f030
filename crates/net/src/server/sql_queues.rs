//! A queue for the SQL statements on each set of tables.
//!
//! A statement that waits for a stuck table keeps its thread, and a queue has only a few. With one queue for all, a handful of
//! such statements would stop every other.

use std::collections::{BTreeSet, HashMap};

use keyfold_rows::sql::Tokens;
use keyfold_runtime::CancelToken;
use keyfold_store::Cost;
use keyfold_store::sql::{LocalSession, Verb};
use keyfold_table::Result;
use parking_lot::Mutex;

use super::workers::{Running, WeakWorkers, Workers};

/// Tables are looked for in so many bytes of a statement.
const LOOKED_AT: usize = 4 << 10;
const BEFORE_TABLES: [&str; 8] = ["from", "join", "into", "update", "using", "table", "truncate", "view"];

/// The tables that a statement seems to use. A wrong guess only puts it in another queue.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Tables(BTreeSet<String>);

impl Tables {
    pub(crate) fn named_in(text: &str) -> Self {
        let (mut names, mut is_next) = (BTreeSet::new(), false);
        for (_, token) in Tokens::of(&text[..text.floor_char_boundary(LOOKED_AT)]) {
            let is_among = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(token));
            if is_next && !is_among(&["public", ".", "if", "not", "exists", "table"]) {
                names.extend((token != "(").then(|| token.trim_matches('"').to_lowercase()));
                is_next = false;
            }
            is_next |= is_among(&BEFORE_TABLES);
        }
        Self(names)
    }

    /// Those of the statement `text` in `session`. A COMMIT uses the ones that its transaction has written.
    pub(crate) fn used_by(text: &str, session: &LocalSession) -> Self {
        match Verb::of(text) {
            Verb::Commit => Self(session.written_tables().map(str::to_lowercase).collect()),
            _ => Self::named_in(text),
        }
    }
}

impl FromIterator<Self> for Tables {
    fn from_iter<I: IntoIterator<Item = Self>>(sets: I) -> Self {
        Self(sets.into_iter().flat_map(|set| set.0).take(keyfold_log::MAX_LOGS_IN_SET).collect())
    }
}

/// A queue lasts for as long as it has work or a cursor.
#[derive(Default)]
pub(crate) struct SqlQueues(Mutex<HashMap<Tables, WeakWorkers>>);

impl SqlQueues {
    /// As [`Workers::run`], behind only the statements on the same `tables`.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        tables: Tables,
        cost: Cost,
        token: CancelToken,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Running<T> {
        self.of(tables).run(cost, token, work)
    }

    /// The queue of `tables`. A query does much of its work as its result is read, so its cursor belongs there too.
    pub(crate) fn of(&self, tables: Tables) -> Workers {
        let mut all = self.0.lock();
        if all.len() == all.capacity() {
            all.retain(|_, workers| workers.upgrade().is_some());
        }
        let known = all.entry(tables).or_default();
        known.upgrade().unwrap_or_else(|| {
            let workers = Workers::for_sql();
            *known = workers.downgrade();
            workers
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statements_on_the_same_tables_share_a_queue_whatever_their_values() {
        let statements = [
            "SELECT 'from x' FROM (SELECT * FROM public.A) JOIN \"b\" ON true",
            "INSERT INTO b SELECT 7 FROM a",
            "UPDATE a SET n = 1 FROM b",
        ];
        let expected = Tables(["a".into(), "b".into()].into());
        statements.into_iter().for_each(|text| assert_eq!(Tables::named_in(text), expected, "{text}"));
    }
}
