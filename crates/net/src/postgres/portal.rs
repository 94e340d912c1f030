//! Prepared statements, and the portals that bind values to them.

use std::sync::Arc;

use keyfold_postgres::{Columns, Command, ParameterTypes, PgError, PgResult};
use keyfold_runtime::Reservation;
use keyfold_store::sql::{Parameters, Shortcut, split_script};
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use super::result::ResultStream;
use super::wire::Failure;

/// One statement's text, and what it asks for.
pub(super) struct Parsed {
    pub(super) text: String,
    pub(super) command: Command,
    /// What came before it in its message, unless that is long.
    before: Option<String>,
    pub(super) route: Mutex<Route>,
}

/// Whether a statement has a quicker way to its result than a plan.
#[derive(Clone)]
pub(super) enum Route {
    /// Most statements that run once never run again.
    NotRun,
    NotSought,
    Planned,
    Short(Arc<(Shortcut, Kept)>),
}

impl Parsed {
    /// `text` is a part of `message`.
    pub(super) fn new(text: &str, message: &str) -> PgResult<Arc<Self>> {
        /// An error further in gets no position, so that a long script is not copied for each statement.
        const FURTHEST: usize = 4 << 10;
        let start = text.as_ptr().addr().saturating_sub(message.as_ptr().addr());
        let before = message.get(..start).filter(|_| start <= FURTHEST).map(String::from);
        Ok(Arc::new(Self {
            text: text.into(),
            command: Command::parse(text)?,
            before,
            route: Route::NotRun.into(),
        }))
    }

    /// `error`, with its place in the message that brought this, if the store was given just this text.
    pub(super) fn place(&self, error: PgError) -> PgError {
        match (&self.command, &self.before) {
            (Command::Sql(_), Some(before)) => error.placed_in(&self.text, before),
            _ => error,
        }
    }

    /// The only statement of `message`.
    pub(super) fn only(message: &str) -> PgResult<Arc<Self>> {
        let mut statements = split_script(message);
        match (statements.next(), statements.next()) {
            (first, None) => Self::new(first.map_or("", |first| first.text), message),
            _ => Err(PgError::new(
                "42601",
                "a prepared statement is one statement: send several as a simple query",
            )),
        }
    }
}

/// The last short statements that were parsed. Many drivers parse one anew each time, and would never reach its shortcut.
#[derive(Default)]
pub(super) struct Recent(foldhash::HashMap<String, Arc<Parsed>>);

impl Recent {
    const MOST: usize = 16;
    const LONGEST: usize = 512;

    pub(super) fn parse(&mut self, message: String) -> PgResult<Arc<Parsed>> {
        if let Some(known) = self.0.get(&message) {
            return Ok(Arc::clone(known));
        }
        let parsed = Parsed::only(&message)?;
        if message.len() <= Self::LONGEST && message.contains('$') {
            if self.0.len() == Self::MOST {
                self.0.clear();
            }
            self.0.insert(message, Arc::clone(&parsed));
        }
        Ok(parsed)
    }
}

impl Failure {
    pub(super) fn placed_in(self, parsed: &Parsed) -> Self {
        match self {
            Self::Error(error) => parsed.place(error).into(),
            other => other,
        }
    }
}

/// The memory of a statement or a portal, counted in the budget and in its connection's part of that.
pub(super) struct Kept {
    pub(super) _budget: Reservation,
    pub(super) _own: OwnedSemaphorePermit,
    pub(super) _common: Option<OwnedSemaphorePermit>,
}

pub(super) struct Prepared {
    pub(super) parsed: Arc<Parsed>,
    pub(super) types: ParameterTypes,
    /// The columns that its client was last told of, for it or for a portal of it.
    pub(super) told: Option<(Columns, Kept)>,
    /// Whether they were for it, so that all its results must keep to them.
    pub(super) is_described: bool,
    pub(super) _memory: Kept,
}

impl Prepared {
    pub(super) fn columns(&self) -> Option<Columns> {
        self.told.as_ref().map(|(columns, _)| Arc::clone(columns))
    }
}

pub(super) struct Portal {
    /// The name of the statement that it was bound from.
    pub(super) statement: String,
    pub(super) parsed: Arc<Parsed>,
    pub(super) parameters: Parameters,
    /// Of its result.
    pub(super) formats: Vec<i16>,
    /// Those that its client has been told of.
    pub(super) columns: Option<Columns>,
    pub(super) state: PortalState,
    /// That of its session when it was made.
    pub(super) last_savepoint: u64,
    pub(super) _memory: Option<Kept>,
}

pub(super) enum PortalState {
    Bound,
    Open(Box<ResultStream>),
    /// It has run, and gave no rows.
    Done,
}

impl Portal {
    /// One whose result is text.
    pub(super) fn new(parsed: Arc<Parsed>, parameters: Parameters) -> Self {
        Self {
            statement: String::new(),
            parsed,
            parameters,
            formats: Vec::new(),
            columns: None,
            state: PortalState::Bound,
            last_savepoint: 0,
            _memory: None,
        }
    }

    /// Whether it has rows in memory that wait for its client to ask.
    pub(super) fn holds_rows(&self) -> bool {
        matches!(&self.state, PortalState::Open(stream) if stream.holds_rows())
    }
}
