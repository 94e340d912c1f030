//! One client's messages, in order: simple queries, and the steps of extended ones.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use keyfold_postgres::{ParameterTypes, PgError};
use keyfold_store::sql::split_script;
use pgwire::messages::PgWireFrontendMessage as Frontend;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, CloseComplete, Execute, Parse, ParseComplete, TARGET_TYPE_BYTE_PORTAL,
    TARGET_TYPE_BYTE_STATEMENT,
};
use pgwire::messages::response::{EmptyQueryResponse, ReadyForQuery, TransactionStatus};

use super::execute::{Describe, Request};
use super::messages;
use super::portal::{Parsed, Portal, PortalState, Prepared};
use super::result::Columns;
use super::session::Status;
use super::state::Connection;
use super::wire::{Failure, Outcome, stopping};

impl Connection {
    pub(super) async fn serve(&mut self) -> Outcome<Infallible> {
        self.ready().await?;
        // After an error, the messages of an extended query are passed over up to its Sync.
        let mut is_skipping = false;
        loop {
            let message = self.wire.receive().await?;
            let is_simple = matches!(message, Ok(Frontend::Query(_)) | Err((b'Q', _)));
            let is_sync = matches!(message, Ok(Frontend::Sync(_)));
            let served = match message {
                Ok(Frontend::Terminate(_)) => return Err(Failure::Closed),
                Ok(Frontend::Sync(_)) => self.commit_implicit().await,
                _ if is_skipping => continue,
                // The rest of a COPY that has failed.
                Ok(Frontend::CopyData(_) | Frontend::CopyDone(_) | Frontend::CopyFail(_))
                | Err((b'd', _)) => continue,
                Ok(message) => self.serve_one(message).await,
                Err((_, refusal)) => Err(refusal.into()),
            };
            match served {
                Err(Failure::Error(error)) => {
                    self.wire.put(messages::error("ERROR", &error))?;
                    self.session.fail();
                    is_skipping = true;
                }
                other => other?,
            }
            if is_simple || is_sync {
                is_skipping = false;
                self.ready().await?;
            }
            self.wire.flush_if_full().await?;
            // A client that always has another message waiting must not keep a worker from the others.
            tokio::task::coop::consume_budget().await;
        }
    }

    async fn ready(&mut self) -> Outcome<()> {
        let status = match self.session.status {
            Status::Idle | Status::Implicit => {
                self.end_transaction();
                TransactionStatus::Idle
            }
            Status::Open => TransactionStatus::Transaction,
            Status::Failed => TransactionStatus::Error,
        };
        self.wire.shrink();
        self.wire.put(ReadyForQuery::new(status))?;
        self.wire.flush().await?;
        if *self.session.server.stopping.borrow() { Err(stopping()) } else { Ok(()) }
    }

    async fn serve_one(&mut self, message: Frontend) -> Outcome<()> {
        match message {
            Frontend::Query(query) => self.simple_query(&query.query).await,
            Frontend::Parse(parse) => self.parse(parse),
            Frontend::Bind(bind) => self.bind(bind).await,
            Frontend::Describe(describe) if describe.target_type == TARGET_TYPE_BYTE_STATEMENT => {
                self.describe_statement(&describe.name.unwrap_or_default()).await
            }
            Frontend::Describe(describe) if describe.target_type == TARGET_TYPE_BYTE_PORTAL => {
                // Most clients execute it next. The types can then come from the run, which saves planning it twice.
                if matches!(self.wire.peek().await?, Some(Frontend::Execute(next)) if next.name == describe.name)
                    && let Ok(Frontend::Execute(execute)) = self.wire.receive().await?
                {
                    return self.execute_portal(execute, Describe::Always).await;
                }
                self.describe_portal(&describe.name.unwrap_or_default()).await
            }
            Frontend::Execute(execute) => self.execute_portal(execute, Describe::Never).await,
            Frontend::Close(close) => {
                match (close.target_type, &close.name.unwrap_or_default()) {
                    (TARGET_TYPE_BYTE_STATEMENT, name) => drop(self.statements.remove(name)),
                    (_, name) => drop(self.portals.remove(name)),
                }
                self.wire.put(CloseComplete::new())
            }
            Frontend::Flush(_) => self.wire.flush().await,
            _ => Err(Failure::Fatal(PgError::protocol("a message of this type cannot come here"))),
        }
    }

    async fn simple_query(&mut self, script: &str) -> Outcome<()> {
        self.statements.remove("");
        self.portals.remove("");
        self.cancel.requests.mark_unchanged();
        let mut statements = split_script(script).peekable();
        if statements.peek().is_none() {
            return self.wire.put(EmptyQueryResponse::new());
        }
        while let Some(statement) = statements.next() {
            let mut portal =
                Portal::new(Parsed::new(statement.text, script)?, ParameterTypes::default().nulls());
            let request =
                Request { describe: Describe::Rows, most_rows: None, is_last: statements.peek().is_none() };
            self.run_portal(&mut portal, request).await?;
            self.wire.flush_if_full().await?;
            tokio::task::coop::consume_budget().await;
        }
        self.commit_implicit().await
    }

    fn parse(&mut self, Parse { name, query, type_oids, .. }: Parse) -> Outcome<()> {
        let name = name.unwrap_or_default();
        if name.is_empty() {
            self.statements.remove("");
        } else if self.statements.contains_key(&name) {
            return Err(PgError::new(
                "42P05",
                format_args!("there is a prepared statement {name:?} already"),
            )
            .into());
        }
        let (parsed, types) = (Parsed::only(&query)?, ParameterTypes::new(&query, type_oids)?);
        let memory = self.room_to_keep(name.len() + 2 * query.len() + 8 * types.oids().len())?;
        self.statements.insert(name, Prepared { parsed, types, columns: None, _memory: vec![memory] });
        self.wire.put(ParseComplete::new())
    }

    fn statement(&mut self, name: &str) -> Outcome<&mut Prepared> {
        let missing =
            || PgError::new("26000", format_args!("there is no prepared statement {name:?}")).into();
        self.statements.get_mut(name).ok_or_else(missing)
    }

    async fn bind(&mut self, bind: Bind) -> Outcome<()> {
        let (name, statement) =
            (bind.portal_name.unwrap_or_default(), bind.statement_name.unwrap_or_default());
        if self.statement(&statement)?.types.need_settling(&bind.parameter_format_codes) {
            self.settle(&statement).await?;
        }
        let Prepared { parsed, types, columns, .. } = self.statement(&statement)?;
        let parameters = types.bind(&bind.parameter_format_codes, &bind.parameters)?;
        let (columns, formats) = (columns.clone(), bind.result_column_format_codes);
        let portal = Portal { columns, formats, ..Portal::new(Arc::clone(parsed), parameters) };
        self.keep_portal(name, portal)?;
        self.wire.put(BindComplete::new())
    }

    /// Gives the parameters of the statement `name` their types, and finds those of its result.
    async fn settle(&mut self, name: &str) -> Outcome<Option<Columns>> {
        let Prepared { parsed, types, .. } = self.statement(name)?;
        let (parsed, nulls) = (Arc::clone(parsed), types.nulls());
        let (parameters, columns) = self.describe(&parsed, nulls).await?;
        self.statement(name)?.types.settle(&parameters);
        Ok(columns)
    }

    async fn describe_statement(&mut self, name: &str) -> Outcome<()> {
        let found = self.settle(name).await?;
        let memory =
            self.room_to_keep(found.iter().flat_map(|it| &**it).map(|(name, _)| 64 + name.len()).sum())?;
        let statement = self.statement(name)?;
        // A client may go on using what it was told before.
        if statement.columns.is_none() {
            statement.columns = found;
            statement._memory.push(memory);
        }
        let (oids, columns) = (statement.types.oids().to_vec(), statement.columns.clone());
        self.wire.put(ParameterDescription::new(oids))?;
        self.put_description(columns, &[])
    }

    async fn describe_portal(&mut self, name: &str) -> Outcome<()> {
        let portal = self.portal(name)?;
        if let PortalState::Open(stream) = &portal.state {
            portal.columns = Some(stream.columns.clone());
        }
        if portal.columns.is_none() {
            let (parsed, parameters) = (Arc::clone(&portal.parsed), portal.parameters.clone());
            self.portal(name)?.columns = self.describe(&parsed, parameters).await?.1;
        }
        let Portal { columns, formats, .. } = self.portal(name)?;
        let (columns, formats) = (columns.clone(), formats.clone());
        self.put_description(columns, &formats)
    }

    fn put_description(&mut self, columns: Option<Columns>, formats: &[i16]) -> Outcome<()> {
        match columns {
            Some(columns) => self.wire.put(messages::row_description(&columns, formats)),
            None => self.wire.put(NoData::new()),
        }
    }

    async fn execute_portal(&mut self, execute: Execute, describe: Describe) -> Outcome<()> {
        self.cancel.requests.mark_unchanged();
        let is_last = matches!(self.wire.peek().await?, Some(Frontend::Sync(_)));
        let (name, most_rows) = (execute.name.unwrap_or_default(), u64::try_from(execute.max_rows).ok());
        let mut portal = self.take_portal(&name)?;
        self.run_portal(
            &mut portal,
            Request { describe, most_rows: most_rows.filter(|&most| most > 0), is_last },
        )
        .await?;
        self.portals.insert(name, portal);
        Ok(())
    }

    async fn run_portal(&mut self, portal: &mut Portal, request: Request) -> Outcome<()> {
        self.session.server.requests.fetch_add(1, Relaxed);
        self.start_clock();
        self.execute(portal, request).await.map_err(|failure| failure.placed_in(&portal.parsed))
    }
}
