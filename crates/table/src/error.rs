//! The one error of tables and of all that is built on them.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use keyfold_log::AppendError;
use keyfold_message::Message;
use keyfold_runtime::{Interrupted, OverBudget};

/// The result of an operation on a table.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong: a kind for programs and a message for people. It is the same through a server.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: Arc<Message>,
}

/// The kinds of [`Error`]. Their numbers are part of the network protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u8)]
pub enum ErrorKind {
    /// There is no such table.
    NotFound = 1,
    /// The table exists already.
    AlreadyExists = 2,
    /// The table was dropped while in use.
    Dropped = 3,
    /// A write's condition did not hold, and nothing was written.
    ConditionFailed = 4,
    /// The writer's role has passed to another leader, and nothing was written.
    Fenced = 5,
    /// A write may or may not have been stored.
    UnknownOutcome = 6,
    /// The request or its input is wrong.
    Invalid = 7,
    /// The request is past a limit.
    Limit = 8,
    /// This kind of store cannot do that.
    Unsupported = 9,
    /// The caller may not do that.
    Denied = 10,
    /// The store cannot be reached for now.
    Unavailable = 11,
    /// The time allowed ran out.
    TimedOut = 12,
    /// A subscriber fell behind again and again.
    TooSlow = 13,
    /// Stored data is damaged.
    Damaged = 14,
    /// The operating system refused, or keyfold itself failed.
    Io = 15,
    /// The caller cancelled it.
    Cancelled = 16,
}

impl ErrorKind {
    /// The kind whose number is `code`.
    pub fn from_code(code: u8) -> Option<Self> {
        use ErrorKind::*;
        [
            NotFound,
            AlreadyExists,
            Dropped,
            ConditionFailed,
            Fenced,
            UnknownOutcome,
            Invalid,
            Limit,
            Unsupported,
            Denied,
            Unavailable,
            TimedOut,
            TooSlow,
            Damaged,
            Io,
            Cancelled,
        ]
        .into_iter()
        .find(|&kind| kind as u8 == code)
    }
}

impl Error {
    /// An error whose message says what happened and what to do.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self::with_message(kind, message.to_string())
    }

    /// The same for a message that may name settings, of which [`new`](Self::new) would keep only the text.
    pub fn with_message(kind: ErrorKind, message: impl Into<Message>) -> Self {
        Self { kind, message: Arc::new(message.into()) }
    }

    /// The same error, with `more` at the end of its message.
    #[must_use]
    pub fn followed_by(mut self, more: impl Into<Message>) -> Self {
        Arc::make_mut(&mut self.message).push(more);
        self
    }

    /// Its text, and the settings that it names. What a server has sent is text alone.
    pub fn message(&self) -> &Message {
        &self.message
    }

    /// An error of kind [`ErrorKind::Invalid`].
    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// The error for a table that was in use, and has been dropped.
    pub fn dropped(table: &str) -> Self {
        keyfold_log::Error::Dropped { name: table.into() }.into()
    }

    /// Its kind.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// True if the caller gave up, which says nothing about the table or its log.
    pub fn is_interruption(&self) -> bool {
        matches!(self.kind, ErrorKind::Cancelled | ErrorKind::TimedOut)
    }
}

/// Runs `work`, and turns a panic into an error, so that whoever waits for `who` can be told.
pub fn catch_panic<T>(who: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(Error::new(ErrorKind::Io, format!("{who} panicked: {}", cause.unwrap_or("no reason was given"))))
    })
}

impl From<keyfold_log::Error> for Error {
    fn from(error: keyfold_log::Error) -> Self {
        use keyfold_log::Error as Log;
        let kind = match error {
            Log::Interrupted(cause) => return cause.into(),
            Log::NeedsSetting(message) => return Self::with_message(ErrorKind::Invalid, message),
            Log::NotFound { .. } => ErrorKind::NotFound,
            Log::AlreadyExists { .. } => ErrorKind::AlreadyExists,
            Log::Dropped { .. } => ErrorKind::Dropped,
            Log::Fenced { .. } => ErrorKind::Fenced,
            Log::TooLarge { .. } => ErrorKind::Limit,
            Log::Unsupported(_) | Log::NeedsFence => ErrorKind::Unsupported,
            Log::Denied(_) => ErrorKind::Denied,
            Log::UnknownOutcome(_) => ErrorKind::UnknownOutcome,
            Log::Unavailable(_) => ErrorKind::Unavailable,
            Log::Damaged { .. } => ErrorKind::Damaged,
            Log::Io { .. } => ErrorKind::Io,
            _ => ErrorKind::Invalid,
        };
        Self::new(kind, error)
    }
}

impl From<AppendError> for Error {
    fn from(error: AppendError) -> Self {
        match error {
            AppendError::Refused(cause) => cause.into(),
            AppendError::Unknown(_) => Self::new(ErrorKind::UnknownOutcome, error),
        }
    }
}

impl From<Interrupted> for Error {
    fn from(error: Interrupted) -> Self {
        let is_cancelled = matches!(error, Interrupted::Cancelled(_));
        Self::new(if is_cancelled { ErrorKind::Cancelled } else { ErrorKind::TimedOut }, error)
    }
}

impl From<OverBudget> for Error {
    fn from(error: OverBudget) -> Self {
        Self::new(ErrorKind::Limit, error)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, error)
    }
}

impl From<keyfold_wire::DecodeError> for Error {
    fn from(error: keyfold_wire::DecodeError) -> Self {
        Self::invalid(error)
    }
}

impl From<keyfold_rows::FilterError> for Error {
    fn from(error: keyfold_rows::FilterError) -> Self {
        use keyfold_rows::sql::SqlErrorKind;
        let kind = match error {
            keyfold_rows::FilterError::Sql { kind: SqlErrorKind::Unsupported, .. } => ErrorKind::Unsupported,
            keyfold_rows::FilterError::Sql { kind: SqlErrorKind::Limit, .. } => ErrorKind::Limit,
            _ => ErrorKind::Invalid,
        };
        Self::new(kind, error.to_string())
    }
}

impl From<Box<keyfold_rows::FilterError>> for Error {
    #[cold]
    fn from(error: Box<keyfold_rows::FilterError>) -> Self {
        (*error).into()
    }
}

impl From<keyfold_index::Error> for Error {
    fn from(error: keyfold_index::Error) -> Self {
        let kind = match error {
            keyfold_index::Error::Damaged { .. } => ErrorKind::Damaged,
            keyfold_index::Error::TooLong { .. } => ErrorKind::Limit,
            keyfold_index::Error::Open { .. } | keyfold_index::Error::Write(_) => ErrorKind::Io,
            _ => ErrorKind::Invalid,
        };
        Self::new(kind, error)
    }
}
