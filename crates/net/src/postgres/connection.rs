//! One client's messages, in order: simple queries, and the steps of extended ones.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use keyfold_postgres::{Columns, Command, ParameterTypes, PgError};
use keyfold_store::sql::{LocalSession, Statement, Verb, split_script};
use pgwire::messages::PgWireFrontendMessage as Frontend;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, CloseComplete, Execute, Parse, ParseComplete, TARGET_TYPE_BYTE_PORTAL,
    TARGET_TYPE_BYTE_STATEMENT,
};
use pgwire::messages::response::{EmptyQueryResponse, ReadyForQuery, TransactionStatus};
use pgwire::messages::startup::ParameterStatus;

use super::execute::{Describe, Request};
use super::messages;
use super::portal::{Kept, Parsed, Portal, PortalState, Prepared};
use super::session::Status;
use super::state::Connection;
use super::wire::{Failure, Outcome, stopping};

impl Connection {
    pub(super) async fn serve(&mut self) -> Outcome<Infallible> {
        self.ready().await?;
        // After an error, the messages of an extended query are passed over up to its Sync.
        let mut is_skipping = false;
        loop {
            self.wire.holds_rows = self.portals.values().any(Portal::holds_rows);
            let message = self.wire.receive().await?;
            let is_simple = matches!(message, Ok(Frontend::Query(_)) | Err((b'Q', _)));
            let is_sync = matches!(message, Ok(Frontend::Sync(_)));
            let served = match message {
                Ok(Frontend::Terminate(_)) => return Err(Failure::Closed),
                Ok(Frontend::Sync(_)) => {
                    self.start_afresh();
                    self.commit_implicit().await
                }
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
                self.end_transaction(true);
                TransactionStatus::Idle
            }
            Status::Open => TransactionStatus::Transaction,
            Status::Failed => TransactionStatus::Error,
        };
        if !Arc::ptr_eq(&self.reported, &self.session.settings) {
            let before = std::mem::replace(&mut self.reported, Arc::clone(&self.session.settings));
            for ((name, value), _) in
                self.reported.reported().zip(before.reported()).filter(|(new, old)| new != old)
            {
                self.wire.put(ParameterStatus::new(name.into(), value.into()))?;
            }
        }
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
        self.start_afresh();
        let mut statements = split_script(script).peekable();
        if statements.peek().is_none() {
            return self.wire.put(EmptyQueryResponse::new());
        }
        let mut is_checked = false;
        while let Some(statement) = statements.next() {
            let mut portal =
                Portal::new(Parsed::new(statement.text, script)?, ParameterTypes::default().nulls());
            // A DROP cannot be rolled back, so a mistake further on must be found first.
            let is_lasting = matches!(&portal.parsed.command, Command::Sql(kind) if kind.verb == Verb::Other);
            if is_lasting && statements.peek().is_some() && !std::mem::replace(&mut is_checked, true) {
                self.check_syntax(script).await?;
            }
            let request =
                Request { describe: Describe::Rows, most_rows: None, is_last: statements.peek().is_none() };
            self.run_portal(&mut portal, request).await?;
            self.wire.flush_if_full().await?;
            tokio::task::coop::consume_budget().await;
        }
        self.commit_implicit().await
    }

    async fn check_syntax(&mut self, script: &str) -> Outcome<()> {
        let script = self.statement_of(script, ParameterTypes::default().nulls());
        self.work(script, |server, _, Statement { text: script, parameters, .. }| {
            split_script(&script).try_for_each(|statement| {
                let parsed = Parsed::new(statement.text, &script)?;
                let Command::Sql(_) = parsed.command else { return Ok(()) };
                let (text, parameters) = (parsed.text.clone(), parameters.clone());
                let _parsing = server
                    .room_to_parse(Statement { in_transaction: false, text, parameters }.parsed_len())?;
                LocalSession::check_syntax(&parsed.text).map_err(|error| parsed.place(error.into()))
            })
        })
        .await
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
        let types = ParameterTypes::new(&query, type_oids)?;
        let memory = self.room_to_keep(name.len() + 2 * query.len() + 8 * types.oids().len())?;
        let parsed = self.recent.parse(query)?;
        self.statements
            .insert(name, Prepared { parsed, types, told: None, is_described: false, _memory: memory });
        self.wire.put(ParseComplete::new())
    }

    pub(super) fn statement(&mut self, name: &str) -> Outcome<&mut Prepared> {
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
        let prepared = self.statement(&statement)?;
        let parameters = prepared.types.bind(&bind.parameter_format_codes, &bind.parameters)?;
        let (columns, formats) =
            (prepared.columns().filter(|_| prepared.is_described), bind.result_column_format_codes);
        let portal =
            Portal { statement, columns, formats, ..Portal::new(Arc::clone(&prepared.parsed), parameters) };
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
        let open = self.statement(name)?.types.nulls();
        let mut found = self.settle(name).await?;
        let Prepared { parsed, types, .. } = self.statement(name)?;
        if found.is_some() && types.nulls() != open {
            // The result's types may depend on those that the parameters have just been given.
            let (parsed, nulls) = (Arc::clone(parsed), types.nulls());
            found = self.describe(&parsed, nulls).await?.1;
        }
        // A client may go on using what it was told before.
        if let (Some(columns), false) = (found, self.statement(name)?.is_described) {
            let told = Some((Arc::clone(&columns), self.room_for_columns(&columns)?));
            let statement = self.statement(name)?;
            (statement.told, statement.is_described) = (told, true);
        }
        let statement = self.statement(name)?;
        let (oids, columns) =
            (statement.types.oids().to_vec(), statement.columns().filter(|_| statement.is_described));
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
        let portal = self.take_portal(name)?;
        let (columns, formats) = (portal.columns.clone(), portal.formats.clone());
        columns.iter().for_each(|columns| self.remember(&portal, columns));
        self.portals.insert(name.into(), portal);
        self.put_description(columns, &formats)
    }

    fn put_description(&mut self, columns: Option<Columns>, formats: &[i16]) -> Outcome<()> {
        match columns {
            Some(columns) => self.wire.put(messages::row_description(&columns, formats)),
            None => self.wire.put(NoData::new()),
        }
    }

    async fn execute_portal(&mut self, execute: Execute, describe: Describe) -> Outcome<()> {
        self.start_afresh();
        let is_last = matches!(self.wire.peek().await?, Some(Frontend::Sync(_)));
        let (name, most_rows) = (execute.name.unwrap_or_default(), u64::try_from(execute.max_rows).ok());
        let mut portal = self.take_portal(&name)?;
        if describe == Describe::Never && portal.columns.is_none() {
            portal.columns = self.origin_of(&portal).and_then(|statement| statement.columns());
        }
        self.run_portal(
            &mut portal,
            Request { describe, most_rows: most_rows.filter(|&most| most > 0), is_last },
        )
        .await?;
        if let (Describe::Always, PortalState::Open(stream)) = (describe, &portal.state) {
            self.remember(&portal, &stream.columns);
        }
        self.portals.insert(name, portal);
        Ok(())
    }

    /// JDBC has only a statement's first portal described, and reads all its later results by the answer.
    fn remember(&mut self, portal: &Portal, columns: &Columns) {
        let is_news = |statement: &mut Prepared| {
            !statement.is_described && statement.columns().as_ref() != Some(columns)
        };
        if self.origin_of(portal).is_some_and(is_news) {
            match (self.room_for_columns(columns), self.origin_of(portal)) {
                (Ok(memory), Some(statement)) => statement.told = Some((Arc::clone(columns), memory)),
                // Its client must prepare it again.
                _ => drop(self.statements.remove(&portal.statement)),
            }
        }
    }

    fn room_for_columns(&self, columns: &Columns) -> Outcome<Kept> {
        self.room_to_keep(columns.iter().map(|(name, _)| 64 + name.len()).sum())
    }

    /// The statement that `portal` was bound from, unless that has been closed.
    fn origin_of(&mut self, portal: &Portal) -> Option<&mut Prepared> {
        self.statements
            .get_mut(&portal.statement)
            .filter(|statement| Arc::ptr_eq(&statement.parsed, &portal.parsed))
    }

    async fn run_portal(&mut self, portal: &mut Portal, request: Request) -> Outcome<()> {
        self.session.server.requests.fetch_add(1, Relaxed);
        self.start_clock();
        self.execute(portal, request).await.map_err(|failure| failure.placed_in(&portal.parsed))
    }
}
