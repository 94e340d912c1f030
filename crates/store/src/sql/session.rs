//! A run of statements that may share a transaction, and the calls that need none.

use std::any::Any;

use keyfold_formats::ReadOptions;
use keyfold_rows::members;
use keyfold_table::{Error, ErrorKind, Result, Scan, Subscription};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::backend::{QueryProgress, SessionBackend};
use super::local::LocalSession;
use super::result::{QueryRows, ResultHead};
use super::script::split_script;
use super::statement::Parameters;
use super::status::{TransactionStatus, check_closed};
use super::watch::{DescribedWatch, LiveStatement};
use crate::{Request, Store};

/// The fields of an undeclared table are suggested from this many rows.
const ROWS_FOR_NAMES: u64 = 100;

impl Store {
    /// Runs one SQL statement. `params` are the values of `$1`, `$2` and so on: `()`, a tuple, an array or a slice.
    pub fn query(&self, sql: &str, params: impl Serialize) -> Result<QueryRows> {
        check_closed(sql)?;
        self.session().query(sql, params)
    }

    /// The same, with all its rows as [Rust values](QueryRows::typed).
    pub fn query_as<T: DeserializeOwned>(&self, sql: &str, params: impl Serialize) -> Result<Vec<T>> {
        self.query(sql, params)?.typed().collect()
    }

    /// Runs any number of statements in order, up to the first error, and gives how many rows the last one changed.
    /// Each is atomic by itself, unless BEGIN and COMMIT enclose it. If they would leave a transaction open, none is run.
    pub fn execute(&self, sql: &str, params: impl Serialize) -> Result<u64> {
        check_closed(sql)?;
        self.session().execute(sql, params)
    }

    /// The rows of a query in its order, `Ready`, and then one event for each row that a commit changes. A value is a JSON
    /// object, as [`query`](Self::query) gives. A key is a JSON array that no other row of the result has.
    ///
    /// The first rows hold all that was committed before this call. Unless the query is running already, this reads
    /// its tables before it returns.
    ///
    /// ```
    /// use keyfold_table::Event;
    ///
    /// let store = keyfold_store::Store::in_memory();
    /// store.execute("CREATE TABLE stock (sku text PRIMARY KEY, qty integer)", ())?;
    /// let mut low = store.watch("SELECT count(*) FROM stock WHERE qty < $1", (5,))?;
    /// store.execute("INSERT INTO stock VALUES ('figs', 9), ('limes', 0)", ())?;
    /// assert!(matches!(low.nth(2), Some(Ok(Event::Update { value, .. })) if value == r#"{"count":1}"#));
    /// # Ok::<(), keyfold_table::Error>(())
    /// ```
    pub fn watch(&self, sql: &str, params: impl Serialize) -> Result<Subscription> {
        Ok(self.watch_described(sql, params, false)?.events)
    }

    /// The same, with what a program needs to draw the result.
    ///
    /// If it `shows_order`, each value of ORDER BY that is no column follows the columns as a field, from `_order_1` on.
    /// [`WatchHead::sort_key`](super::WatchHead::sort_key) is then exact.
    pub fn watch_described(
        &self,
        sql: &str,
        params: impl Serialize,
        shows_order: bool,
    ) -> Result<DescribedWatch> {
        let statement = LiveStatement { shows_order, ..LiveStatement::new(sql, params)? };
        self.backend().call(Request::WatchSql(statement))?.try_into()
    }

    /// A session, in which a transaction may span calls.
    pub fn session(&self) -> Session {
        let backend = match self.local("") {
            Ok(local) => Some(Box::new(LocalSession::new(local.clone())) as _),
            Err(_) => self.backend().session(),
        };
        Session { store: self.clone(), backend, status: Default::default(), progress: Default::default() }
    }
}

/// A run of SQL statements, in which BEGIN … COMMIT may span calls. Dropping it rolls back.
///
/// ```
/// let store = keyfold_store::Store::in_memory();
/// store.execute("CREATE TABLE seats (id integer PRIMARY KEY)", ())?;
///
/// let mut session = store.session();
/// session.execute("BEGIN; INSERT INTO seats VALUES (1)", ())?;
/// assert_eq!(store.query_as::<u32>("SELECT count(*) FROM seats", ())?, [0]);
/// session.execute("COMMIT", ())?;
/// assert_eq!(store.query_as::<u32>("SELECT count(*) FROM seats", ())?, [1]);
/// # Ok::<(), keyfold_table::Error>(())
/// ```
pub struct Session {
    store: Store,
    /// `None` if the store has no SQL.
    backend: Option<Box<dyn SessionBackend>>,
    status: TransactionStatus,
    progress: QueryProgress,
}

impl Session {
    /// Lets queries read this machine's files, as in `FROM 'sales.csv'`. Through a server they still cannot.
    #[must_use]
    pub fn with_files(mut self, options: ReadOptions) -> Self {
        self.local().into_iter().for_each(|local| local.allow_files(options.clone()));
        self
    }

    /// Has `FROM '-'` fail with `refusal`, for a program that reads standard input itself. Call it after
    /// [`with_files`](Self::with_files).
    #[must_use]
    pub fn refusing_standard_input(mut self, refusal: Error) -> Self {
        if let Some(local) = self.local() {
            local.refuse_standard_input(refusal);
        }
        self
    }

    /// Has DROP TABLE ask `confirm` before it deletes a Kafka topic, which other programs may be using. An error
    /// from that refuses the statement. A server has an option of its own.
    #[must_use]
    pub fn confirming_topic_drops(mut self, confirm: impl Fn(&str) -> Result<()> + Send + 'static) -> Self {
        if let Some(local) = self.local() {
            local.confirm_topic_drops(confirm);
        }
        self
    }

    fn local(&mut self) -> Option<&mut LocalSession> {
        (self.backend.as_deref_mut()? as &mut dyn Any).downcast_mut()
    }

    /// As [`Store::query`].
    pub fn query(&mut self, sql: &str, params: impl Serialize) -> Result<QueryRows> {
        self.run_one(sql, Parameters::new(params))
    }

    /// As [`Store::query_as`].
    pub fn query_as<T: DeserializeOwned>(&mut self, sql: &str, params: impl Serialize) -> Result<Vec<T>> {
        self.query(sql, params)?.typed().collect()
    }

    /// As [`Store::execute`], but it may leave a transaction open.
    pub fn execute(&mut self, sql: &str, params: impl Serialize) -> Result<u64> {
        let parameters = Parameters::new(params);
        split_script(sql).try_fold(0, |_, statement| {
            let changed = self.run_one(statement.text, parameters.clone()).and_then(QueryRows::finish);
            changed.map_err(|error| statement.locate(error))
        })
    }

    fn run_one(&mut self, text: &str, parameters: Result<Parameters>) -> Result<QueryRows> {
        let no_sql = || Error::new(ErrorKind::Unsupported, "this store does not run SQL");
        let backend = self.backend.as_mut().ok_or_else(no_sql)?;
        self.progress.reset();
        let outcome = self.status.start(text, parameters).and_then(|statement| {
            let Some(statement) = statement else { return Ok(QueryRows::of(ResultHead::default())) };
            let outcome = backend.run(statement, &self.progress);
            self.status.finish(outcome.as_ref().map(|rows| &rows.head));
            outcome
        });
        let transaction = self.status.open();
        if transaction.is_none() {
            backend.roll_back();
        }
        let mut rows = outcome?;
        rows.transaction = transaction;
        Ok(rows)
    }

    /// Whether a transaction has begun and not ended. After an error, it takes only ROLLBACK.
    pub fn in_transaction(&self) -> bool {
        self.status.in_transaction()
    }

    /// Tells another thread how far each statement has come.
    pub fn progress(&self) -> QueryProgress {
        self.progress.clone()
    }

    /// The names of the store's tables and views, in order. This is no part of the transaction.
    pub fn table_names(&self) -> Result<Vec<String>> {
        Ok(self.store.query_as::<(String, String)>("SHOW TABLES", ())?.into_iter().map(|row| row.0).collect())
    }

    /// The columns of one of those, for completion. Those of an undeclared table are the fields of its first rows.
    pub fn column_names(&self, name: &str) -> Result<Vec<String>> {
        let table = self.store.table(name)?;
        let mut names: Vec<String> = Vec::new();
        match table.definition().map(|definition| definition.schema) {
            Ok(Some(schema)) => names.extend(schema.columns().iter().map(|column| column.name.clone())),
            Ok(None) => {
                let mut seen = foldhash::HashSet::default();
                for row in table.scan(Scan::all().at_most(ROWS_FOR_NAMES))? {
                    let (_, value) = row?;
                    let fields = members(&value).into_iter().flatten().map(|(field, _)| field.into_owned());
                    names.extend(fields.filter(|field| seen.insert(field.clone())));
                }
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let view = self.store.query(&format!("SELECT * FROM \"{name}\" LIMIT 0"), ())?;
                names.extend(view.columns().iter().map(|column| column.name.clone()));
            }
            Err(error) => return Err(error),
        }
        Ok(names)
    }
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session").field("in_transaction", &self.in_transaction()).finish_non_exhaustive()
    }
}
