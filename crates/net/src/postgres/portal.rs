//! Prepared statements, and the portals that bind values to them.

use std::sync::Arc;

use keyfold_postgres::{Command, ParameterTypes, PgError, PgResult};
use keyfold_runtime::Reservation;
use keyfold_store::sql::{Parameters, split_script};
use tokio::sync::OwnedSemaphorePermit;

use super::result::{Columns, ResultStream};
use super::wire::Failure;

/// One statement's text, and what it asks for.
pub(super) struct Parsed {
    pub(super) text: String,
    pub(super) command: Command,
    /// What came before it in its message, unless that is long.
    before: Option<String>,
}

impl Parsed {
    /// `text` is a part of `message`.
    pub(super) fn new(text: &str, message: &str) -> PgResult<Arc<Self>> {
        /// An error further in gets no position, so that a long script is not copied for each statement.
        const FURTHEST: usize = 4 << 10;
        let start = text.as_ptr().addr().saturating_sub(message.as_ptr().addr());
        let before = message.get(..start).filter(|_| start <= FURTHEST).map(String::from);
        Ok(Arc::new(Self { text: text.into(), command: Command::parse(text)?, before }))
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

impl Failure {
    /// The same, with an error's place in the message that brought `parsed`, if the store was given just that text.
    pub(super) fn placed_in(self, parsed: &Parsed) -> Self {
        match (self, &parsed.command, &parsed.before) {
            (Self::Error(error), Command::Sql(_), Some(before)) => {
                error.placed_in(&parsed.text, before).into()
            }
            (other, ..) => other,
        }
    }
}

/// The memory of a statement or a portal, counted in the budget and in its connection's part of that.
pub(super) struct Kept {
    pub(super) _budget: Reservation,
    pub(super) _own: OwnedSemaphorePermit,
}

pub(super) struct Prepared {
    pub(super) parsed: Arc<Parsed>,
    pub(super) types: ParameterTypes,
    /// Those that its client has been told of, which its results keep to.
    pub(super) columns: Option<Columns>,
    pub(super) _memory: Vec<Kept>,
}

pub(super) struct Portal {
    pub(super) parsed: Arc<Parsed>,
    pub(super) parameters: Parameters,
    /// Of its result.
    pub(super) formats: Vec<i16>,
    /// Those that its client has been told of.
    pub(super) columns: Option<Columns>,
    pub(super) state: PortalState,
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
            parsed,
            parameters,
            formats: Vec::new(),
            columns: None,
            state: PortalState::Bound,
            _memory: None,
        }
    }
}
