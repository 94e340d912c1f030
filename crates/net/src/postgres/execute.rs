//! Runs a portal's statement, and sends its result.

use std::sync::Arc;

use bytes::Bytes;
use keyfold_postgres::{
    Command, Copy, CopyFormat, CopyOptions, EventEncoder, Framing, PgError, RowEncoder, SqlKind, is_binary,
};
use keyfold_store::sql::{LiveStatement, Parameters, QueryProgress, SessionBackend, Verb};
use pgwire::messages::copy::{CopyData, CopyDone, CopyOutResponse};
use pgwire::messages::data::NoData;
use pgwire::messages::extendedquery::PortalSuspended;
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse};

use super::live_rows::LiveRows;
use super::messages;
use super::portal::{Parsed, Portal, PortalState};
use super::query::{self, Shape};
use super::result::{ResultStream, Source};
use super::session::Status;
use super::state::Connection;
use super::wire::{Outcome, stopping};

/// BEGIN is run without a thread unless it is longer than this, and so is no plain one.
const LONGEST_BEGIN: usize = 256;

/// When a result is to be described before its rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Describe {
    Never,
    /// If it has any columns.
    Rows,
    Always,
}

#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) describe: Describe,
    pub(super) most_rows: Option<u64>,
    /// Whether no other statement comes before the client is answered. A write then needs no transaction around it.
    pub(super) is_last: bool,
}

/// What a statement has given.
enum Reply {
    Tag(String),
    Rows(ResultStream),
}

impl Connection {
    pub(super) async fn execute(&mut self, portal: &mut Portal, request: Request) -> Outcome<()> {
        let parsed = Arc::clone(&portal.parsed);
        self.check_status(&parsed.command)?;
        let gives_rows = match &parsed.command {
            Command::Sql(kind) => kind.gives_rows,
            other => matches!(other, Command::Subscribe(_) | Command::Show(_) | Command::Fetch(..)),
        };
        if !gives_rows && request.describe == Describe::Always {
            self.wire.put(NoData::new())?;
        }
        match (&portal.state, &parsed.command) {
            (_, Command::Empty) => return self.wire.put(EmptyQueryResponse::new()),
            (_, Command::Fetch(name, count)) => {
                return self.fetch(name, *count, &portal.formats, request).await;
            }
            (PortalState::Done, _) => return Err(PgError::new("55000", "the portal has run already").into()),
            (PortalState::Open(_), _) => {}
            (PortalState::Bound, _) => {
                portal.state = PortalState::Done;
                match self.start(portal, request.is_last).await? {
                    Reply::Tag(tag) => return self.complete(tag, request).await,
                    Reply::Rows(stream) => portal.state = PortalState::Open(stream.into()),
                }
            }
        }
        let PortalState::Open(stream) = &mut portal.state else { return Ok(()) };
        if request.describe != Describe::Never {
            self.wire.put(messages::row_description(&stream.columns, &portal.formats))?;
        }
        let rows = self.deliver(stream, request.most_rows).await?;
        let tag = match &parsed.command {
            _ if !stream.has_ended() => return self.wire.put(PortalSuspended::new()),
            Command::Sql(kind) => kind.tag_with(stream.changed.unwrap_or(rows)),
            _ => "SHOW".into(),
        };
        self.complete(tag, request).await
    }

    /// A commit that fails must not follow the news that the last statement has succeeded.
    async fn complete(&mut self, tag: String, request: Request) -> Outcome<()> {
        if request.is_last {
            self.commit_implicit().await?;
        }
        self.wire.put(CommandComplete::new(tag))
    }

    async fn start(&mut self, portal: &mut Portal, is_last: bool) -> Outcome<Reply> {
        let parsed = Arc::clone(&portal.parsed);
        let (Parsed { text, command, .. }, parameters) =
            (&*parsed, |portal: &Portal| portal.parameters.clone());
        let shape = |portal: &Portal| Shape {
            columns: portal.columns.clone(),
            formats: portal.formats.clone(),
            framing: Framing::DataRow,
        };
        let tag = match command {
            Command::Sql(kind) if matches!(kind.verb, Verb::Begin | Verb::Commit | Verb::Rollback) => {
                self.control(kind.verb, text).await?
            }
            Command::Sql(kind) => {
                self.check_read_only(kind)?;
                if kind.writes_rows() && !is_last {
                    self.begin_implicit()?;
                }
                let stream = match self.take_shortcut(portal).await? {
                    Some(stream) => stream,
                    None => self.query(text, parameters(portal), shape(portal)).await?,
                };
                let tag = || Reply::Tag(kind.tag_with(stream.changed.unwrap_or(0)));
                return Ok(if kind.gives_rows { Reply::Rows(stream) } else { tag() });
            }
            Command::Subscribe(query) => {
                return self.subscribe(query, parameters(portal), shape(portal)).await.map(Reply::Rows);
            }
            Command::Show(name) => return self.show(name.as_deref(), shape(portal)).map(Reply::Rows),
            Command::Copy(Copy::In { table, columns, options }) => {
                return Ok(Reply::Tag(format!("COPY {}", self.copy_in(table, columns, options).await?)));
            }
            Command::Copy(Copy::Out { query, options }) => {
                return Ok(Reply::Tag(format!(
                    "COPY {}",
                    self.copy_out(query, parameters(portal), options).await?
                )));
            }
            Command::Savepoint(_) | Command::Release(_) | Command::RollbackTo(_) | Command::Declare(..)
                if matches!(self.session.status, Status::Idle | Status::Implicit) =>
            {
                return Err(PgError::new(
                    "25P01",
                    "savepoints and cursors need a transaction: send BEGIN first",
                )
                .into());
            }
            Command::Savepoint(name) => {
                self.session.last_savepoint = self.session.with(|local| local.savepoint(name))?;
                "SAVEPOINT"
            }
            Command::Release(name) => self.session.with(|local| local.release(name)).map(|()| "RELEASE")?,
            Command::RollbackTo(name) => {
                let number = self.session.with(|local| local.roll_back_to(name))?;
                // A later cursor may hold rows that are now undone.
                self.portals.retain(|_, portal| portal.last_savepoint < number);
                self.session.status = Status::Open;
                "ROLLBACK"
            }
            Command::Set { name, value, is_local } => {
                self.session.change_settings().set(name, value.as_deref(), *is_local).map(|()| "SET")?
            }
            Command::Deallocate(Some(name)) => {
                self.statement(name)?;
                self.statements.remove(name);
                "DEALLOCATE"
            }
            Command::Deallocate(None) => {
                self.statements.retain(|name, _| name.is_empty());
                "DEALLOCATE ALL"
            }
            Command::Unlisten => "UNLISTEN",
            Command::Discard => {
                self.statements.retain(|name, _| name.is_empty());
                self.portals.clear();
                self.session.change_settings().set("all", None, false).map(|()| "DISCARD ALL")?
            }
            Command::Declare(name, query) => {
                let mut cursor = Portal::new(Parsed::only(query)?, parameters(portal));
                let shape = Shape { columns: None, formats: Vec::new(), framing: Framing::DataRow };
                cursor.state =
                    PortalState::Open(self.open(&cursor.parsed, parameters(portal), shape).await?.into());
                self.keep_portal(name.clone(), cursor).map(|()| "DECLARE CURSOR")?
            }
            Command::Close(Some(name)) => self.take_portal(name).map(|_| "CLOSE CURSOR")?,
            Command::Close(None) => {
                self.portals.clear();
                "CLOSE CURSOR ALL"
            }
            Command::Empty | Command::Fetch(..) => "",
        };
        Ok(Reply::Tag(tag.into()))
    }

    /// Runs BEGIN, COMMIT or ROLLBACK, and gives its tag.
    async fn control(&mut self, verb: Verb, text: &str) -> Outcome<&'static str> {
        match (verb, self.session.status) {
            (Verb::Begin, _) if text.len() > LONGEST_BEGIN => {
                return Err(PgError::unsupported("this form of BEGIN").into());
            }
            (Verb::Begin, status) => {
                let begin = self.statement_of(text, Parameters::new(())?);
                let begun = self.session.with(|local| local.run(begin, &QueryProgress::default()))?;
                self.session.status = Status::Open;
                self.put_notes(if status == Status::Implicit { &[] } else { begun.notes() })?;
                return Ok("BEGIN");
            }
            (_, Status::Idle) => self.wire.put(messages::warning("there is no transaction in progress"))?,
            (Verb::Commit, Status::Open | Status::Implicit) => self.commit().await?,
            _ => {
                self.end_transaction(false);
                return Ok("ROLLBACK");
            }
        }
        Ok(if verb == Verb::Commit { "COMMIT" } else { "ROLLBACK" })
    }

    fn put_notes(&mut self, notes: &[String]) -> Outcome<()> {
        let is_wanted =
            |_: &_| !matches!(self.session.settings.get("client_min_messages"), Some("warning" | "error"));
        notes.iter().filter(is_wanted).try_for_each(|note| self.wire.put(messages::notice(note)))
    }

    async fn query(&mut self, text: &str, parameters: Parameters, shape: Shape) -> Outcome<ResultStream> {
        let (statement, settings) = (self.statement_of(text, parameters), Arc::clone(&self.session.settings));
        let running = self.work(statement, move |server, local, statement| {
            let run = |local: &mut _, statement| query::run(server, local, statement, shape);
            query::through_catalog((server, &settings), local, (statement, true), run)
        });
        let (stream, notes) = running.await?;
        self.put_notes(&notes).map(|()| stream)
    }

    async fn subscribe(
        &mut self,
        query: &str,
        parameters: Parameters,
        shape: Shape,
    ) -> Outcome<ResultStream> {
        let (server, statement) =
            (Arc::clone(&self.session.server), LiveStatement::with(query, parameters.clone()));
        // It never ends, so what was sent with it would never be committed.
        self.commit_implicit().await?;
        let permit = server.admit_stream(statement.written_len())?;
        let watch = self.unless_given_up(server.watch_sql(statement)).await??;
        let columns = match shape.columns {
            Some(columns) => columns,
            None => self.describe_subscription(query, parameters).await?.columns.into(),
        };
        let encoder = EventEncoder::new(&columns, &watch.head.columns, &shape.formats, shape.framing)?;
        Ok(ResultStream::new(
            columns,
            Bytes::new(),
            Source::Live(LiveRows::new(&server, watch, encoder, permit).into()),
        ))
    }

    /// Starts the query or the subscription of a cursor or a COPY.
    async fn open(&mut self, parsed: &Parsed, parameters: Parameters, shape: Shape) -> Outcome<ResultStream> {
        match &parsed.command {
            Command::Subscribe(query) => self.subscribe(query, parameters, shape).await,
            Command::Sql(SqlKind { verb: Verb::Read, gives_rows: true, .. }) => {
                self.query(&parsed.text, parameters, shape).await
            }
            _ => {
                Err(PgError::unsupported("a cursor or a COPY of anything but a query or a SUBSCRIBE").into())
            }
        }
    }

    fn show(&mut self, name: Option<&str>, shape: Shape) -> Outcome<ResultStream> {
        let (columns, settings, mut messages) =
            (self.columns_of_show(name)?, &self.session.settings, Vec::new());
        let encoder = RowEncoder::new(columns.clone(), &shape.formats, shape.framing)?;
        match name {
            Some(name) => encoder.put_texts(&mut messages, &[settings.show(name)?.1])?,
            None => settings
                .iter()
                .try_for_each(|(name, value)| encoder.put_texts(&mut messages, &[name, value]))?,
        }
        Ok(ResultStream::new(columns, messages.into(), Source::Ended))
    }

    async fn fetch(
        &mut self,
        name: &str,
        count: Option<u64>,
        formats: &[i16],
        request: Request,
    ) -> Outcome<()> {
        let mut cursor = self.take_portal(name)?;
        let PortalState::Open(stream) = &mut cursor.state else {
            return Err(PgError::unsupported("FETCH from a portal that has not been executed").into());
        };
        if (0..stream.columns.len())
            .any(|place| is_binary(formats, place) != is_binary(&cursor.formats, place))
        {
            return Err(PgError::unsupported("fetching a cursor's rows in binary").into());
        } else if request.describe != Describe::Never {
            self.wire.put(messages::row_description(&stream.columns, formats))?;
        }
        let rows = self.deliver(stream, count).await?;
        self.portals.insert(name.into(), cursor);
        self.wire.put(CommandComplete::new(format!("FETCH {rows}")))
    }

    async fn copy_out(&mut self, query: &str, parameters: Parameters, options: &CopyOptions) -> Outcome<u64> {
        let shape = Shape { columns: None, formats: Vec::new(), framing: Framing::Copy(options.clone()) };
        let mut stream = self.open(&*Parsed::only(query)?, parameters, shape).await?;
        let (format, width) = (options.format == CopyFormat::Binary, stream.columns.len());
        self.wire.put(CopyOutResponse::new(format.into(), width as i16, vec![format.into(); width]))?;
        let put = |connection: &mut Self, data: Vec<u8>| match data.is_empty() {
            true => Ok(()),
            false => connection.wire.put(CopyData::new(data.into())),
        };
        let (opening, mut rows) = (options.opening(stream.columns.iter().map(|(name, _)| &**name)), 0);
        // Clients look for the signature of binary data in the same message as the first row.
        let mut closing = options.closing().to_vec();
        if format {
            let first = self.first_copied(&mut stream).await?;
            rows += u64::from(first.is_some());
            put(self, [opening, first.unwrap_or_else(|| std::mem::take(&mut closing))].concat())?;
        } else {
            put(self, opening)?;
        }
        rows += self.deliver(&mut stream, None).await?;
        put(self, closing)?;
        self.wire.put(CopyDone::new()).map(|()| rows)
    }

    /// The data of the first row of a COPY, if it has one.
    async fn first_copied(&mut self, stream: &mut ResultStream) -> Outcome<Option<Vec<u8>>> {
        while !stream.has_ended() {
            match stream.take_message() {
                Some(message) if message[0] == b'd' => return Ok(Some(message[5..].into())),
                Some(warning) => self.wire.put_bytes(&warning).await?,
                None => self.unless_given_up(stream.refill()).await??,
            }
        }
        Ok(None)
    }

    /// Sends rows up to the end, or the `most` that were asked for, and says how many. A subscription that is read so
    /// gives those that it has, since its client may not look at any until all have come.
    async fn deliver(&mut self, stream: &mut ResultStream, most: Option<u64>) -> Outcome<u64> {
        let (server, mut sent) = (Arc::clone(&self.session.server), 0);
        loop {
            let (messages, rows) = stream.take(most.unwrap_or(u64::MAX) - sent);
            sent += rows;
            let is_live = stream.is_live();
            let is_done =
                stream.has_ended() || most.is_some_and(|most| sent == most || (is_live && sent > 0));
            let sending = async {
                self.wire.put_bytes(&messages).await?;
                if is_live && !is_done { self.wire.flush().await } else { Ok(()) }
            };
            tokio::select! {
                biased;
                outcome = sending => outcome?,
                () = stream.keep_alive() => {}
            }
            drop(messages);
            if is_done {
                return Ok(sent);
            }
            if stream.changed.is_some() && !self.session.in_transaction() {
                // The write has been stored, so it is too late to cancel.
                stream.refill().await?;
                continue;
            }
            tokio::select! {
                biased;
                () = server.stopped(), if is_live => return Err(stopping()),
                refilled = self.unless_given_up(stream.refill()) => refilled??,
            }
            self.session.idle.touch();
        }
    }
}
