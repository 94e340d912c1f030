//! The types of a statement's parameters and result, before it runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use keyfold_postgres::{Columns, Command, EventEncoder, PgError, SqlType};
use keyfold_store::sql::{Description, LocalSession, ParameterType, Parameters, Statement, Verb};

use super::portal::{Parsed, PortalState};
use super::query::through_catalog;
use super::session::Status;
use super::state::Connection;
use super::wire::Outcome;

impl Connection {
    /// It has no columns if it gives no rows.
    pub(super) async fn describe(
        &mut self,
        parsed: &Arc<Parsed>,
        parameters: Parameters,
    ) -> Outcome<(BTreeMap<usize, ParameterType>, Option<Columns>)> {
        self.check_status(&parsed.command)?;
        self.start_afresh();
        let (found, gives_rows) = match &parsed.command {
            Command::Sql(kind) if matches!(kind.verb, Verb::Read | Verb::Write) => {
                let found = self.describe_sql(&parsed.text, parameters).await;
                (found.map_err(|failure| failure.placed_in(parsed))?, kind.gives_rows)
            }
            Command::Subscribe(query) => (self.describe_subscription(query, parameters).await?, true),
            Command::Show(name) => {
                return Ok((BTreeMap::new(), Some(self.columns_of_show(name.as_deref())?)));
            }
            Command::Fetch(name, _) if let PortalState::Open(stream) = &self.portal(name)?.state => {
                return Ok((BTreeMap::new(), Some(stream.columns.clone())));
            }
            _ => Default::default(),
        };
        Ok((found.parameters, gives_rows.then(|| found.columns.into())))
    }

    pub(super) async fn describe_sql(&mut self, text: &str, parameters: Parameters) -> Outcome<Description> {
        let (statement, settings) = (self.statement_of(text, parameters), Arc::clone(&self.session.settings));
        self.work(statement, move |server, local, statement| {
            through_catalog((server, &settings), local, (statement, false), |local, it| {
                Ok(local.describe(&it)?)
            })
        })
        .await
    }

    /// A subscription is no part of the transaction around it.
    pub(super) async fn describe_subscription(
        &mut self,
        query: &str,
        parameters: Parameters,
    ) -> Outcome<Description> {
        let statement = Statement { in_transaction: false, text: query.into(), parameters };
        self.work(statement, |server, _, statement| {
            let _parsing = server.room_to_parse(statement.parsed_len())?;
            let mut found = LocalSession::new(server.store.clone()).describe_live(&statement)?;
            found.columns = EventEncoder::columns_for(&found.columns);
            Ok(found)
        })
        .await
    }

    pub(super) fn columns_of_show(&self, name: Option<&str>) -> Outcome<Columns> {
        let names = match name {
            Some(name) => vec![self.session.settings.show(name)?.0],
            None => vec!["name", "setting"],
        };
        Ok(names.into_iter().map(|name| (name.into(), SqlType::Text)).collect())
    }

    /// Refuses all but the way out of a transaction that has failed.
    pub(super) fn check_status(&self, command: &Command) -> Outcome<()> {
        match command {
            _ if self.session.status != Status::Failed => Ok(()),
            Command::Empty | Command::RollbackTo(_) => Ok(()),
            Command::Sql(kind) if matches!(kind.verb, Verb::Commit | Verb::Rollback) => Ok(()),
            _ => Err(PgError::new(
                "25P02",
                "the transaction is aborted, since a statement of it failed: send ROLLBACK",
            )
            .into()),
        }
    }
}
