//! SQL through a server, for async code and for a blocking [`Session`](keyfold_store::Session).

use bytes::Bytes;
use keyfold_store::sql::{
    AbortHandle, LiveStatement, Parameters, ResultHead, SessionBackend, TransactionStatus, check_closed,
    decode_row,
};
use keyfold_store::{QueryProgress, ResultColumn, split_script};
use keyfold_table::{Result, Subscription};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Client;
use super::sender::{Sender, watch};
use super::stream::RemoteRows;

impl Client {
    /// Runs one SQL statement in the server, as [`Store::query`](keyfold_store::Store::query) does.
    pub async fn query(&self, sql: &str, params: impl Serialize) -> Result<RemoteQueryRows> {
        check_closed(sql)?;
        self.session().query(sql, params).await
    }

    /// The same, with all its rows as Rust values.
    pub async fn query_as<T: DeserializeOwned>(&self, sql: &str, params: impl Serialize) -> Result<Vec<T>> {
        self.query(sql, params).await?.collect().await
    }

    /// Runs any number of statements, as [`Store::execute`](keyfold_store::Store::execute) does.
    pub async fn execute(&self, sql: &str, params: impl Serialize) -> Result<u64> {
        check_closed(sql)?;
        self.session().execute(sql, params).await
    }

    /// Watches a query, as [`Store::watch`](keyfold_store::Store::watch) does. A new connection starts with a `Reset`.
    pub async fn watch(&self, sql: &str, params: impl Serialize) -> Result<Subscription> {
        Ok(watch(&self.0, LiveStatement::new(sql, params)?).await?.events)
    }

    /// A session, in which a transaction may span calls. A client may have many at once.
    pub fn session(&self) -> RemoteSession {
        RemoteSession {
            sender: Sender::new(&self.0),
            status: Default::default(),
            progress: Default::default(),
        }
    }
}

/// A [`Session`](keyfold_store::Session) for async code. Dropping one of its futures cancels the statement, and
/// aborts the transaction.
pub struct RemoteSession {
    sender: Sender,
    status: TransactionStatus,
    progress: QueryProgress,
}

impl RemoteSession {
    /// As [`Client::query`].
    pub async fn query(&mut self, sql: &str, params: impl Serialize) -> Result<RemoteQueryRows> {
        self.run_one(sql, Parameters::new(params)).await
    }

    /// As [`Client::query_as`].
    pub async fn query_as<T: DeserializeOwned>(
        &mut self,
        sql: &str,
        params: impl Serialize,
    ) -> Result<Vec<T>> {
        self.query(sql, params).await?.collect().await
    }

    /// As [`Client::execute`], but it may leave a transaction open.
    pub async fn execute(&mut self, sql: &str, params: impl Serialize) -> Result<u64> {
        let (parameters, mut changed) = (Parameters::new(params), 0);
        for statement in split_script(sql) {
            let finished = async {
                let mut rows = self.run_one(statement.text, parameters.clone()).await?;
                while !rows.head.is_done() && rows.next().await?.is_some() {}
                Ok(rows.changed().unwrap_or(0))
            };
            changed = finished.await.map_err(|error| statement.locate(error))?;
        }
        Ok(changed)
    }

    async fn run_one(&mut self, text: &str, parameters: Result<Parameters>) -> Result<RemoteQueryRows> {
        self.progress.reset();
        let outcome = match self.status.start(text, parameters) {
            Ok(Some(statement)) => {
                let outcome = self.sender.send(statement, &self.progress).await;
                self.status.finish(outcome.as_ref().map(|(head, _)| head));
                outcome.map(|(head, rows)| (head, Some(rows)))
            }
            unsent => unsent.map(|_| Default::default()),
        };
        let transaction = self.status.open();
        if transaction.is_none() {
            self.sender.roll_back();
        }
        outcome.map(|(head, rows)| RemoteQueryRows { head, rows, transaction })
    }

    /// Whether a transaction has begun and not ended. After an error, it takes only ROLLBACK.
    pub fn in_transaction(&self) -> bool {
        self.status.in_transaction()
    }

    /// Tells another task how far each statement has come.
    pub fn progress(&self) -> QueryProgress {
        self.progress.clone()
    }
}

impl std::fmt::Debug for RemoteSession {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RemoteSession")
            .field("in_transaction", &self.in_transaction())
            .finish_non_exhaustive()
    }
}

/// [`QueryRows`](keyfold_store::QueryRows) for async code. The rows are fetched as they are read, and dropping it stops the query.
#[derive(Debug)]
pub struct RemoteQueryRows {
    head: ResultHead,
    /// `None` if the statement needed no request.
    rows: Option<RemoteRows>,
    transaction: Option<AbortHandle>,
}

impl RemoteQueryRows {
    /// See [`QueryRows::columns`](keyfold_store::QueryRows::columns).
    pub fn columns(&self) -> &[ResultColumn] {
        &self.head.columns
    }

    /// See [`QueryRows::changed`](keyfold_store::QueryRows::changed).
    pub fn changed(&self) -> Option<u64> {
        self.head.changed
    }

    /// See [`QueryRows::notes`](keyfold_store::QueryRows::notes).
    pub fn notes(&self) -> &[String] {
        &self.head.notes
    }

    /// The next row, as a JSON object. It shares memory with its neighbours, so copy one that is kept for long.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        let Some(rows) = &mut self.rows else { return Ok(None) };
        let row =
            rows.next().await.inspect_err(|error| self.transaction.iter().for_each(|it| it.abort(error)));
        Ok(row?.map(|(_, value)| value))
    }

    /// The next row as a Rust value, as [`QueryRows::typed`](keyfold_store::QueryRows::typed) reads it.
    pub async fn next_as<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        self.next().await?.map(|row| decode_row(&row)).transpose()
    }

    async fn collect<T: DeserializeOwned>(mut self) -> Result<Vec<T>> {
        let mut all = Vec::new();
        while let Some(row) = self.next_as().await? {
            all.push(row);
        }
        Ok(all)
    }
}
