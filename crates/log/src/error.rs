//! What can go wrong with a log.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

/// The result of a log operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a log operation failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message says what its fields are")]
pub enum Error {
    #[error("there is no table {name:?}")]
    NotFound { name: String },
    #[error("the table {name:?} exists already")]
    AlreadyExists { name: String },
    #[error("the table {name:?} was dropped")]
    Dropped { name: String },
    #[error("this process no longer leads the role {role:?}, so its write was refused")]
    Fenced { role: String },
    #[error("on Kafka, a conditional write needs a fenced writer: write as the leader of a role")]
    NeedsFence,
    #[error("{what} is {len} bytes long, and the limit is {limit}")]
    TooLarge { what: &'static str, len: usize, limit: usize },
    /// A name, setting or store that cannot be used as it is.
    #[error("{0}")]
    Invalid(String),
    /// A store that can be used only with the setting that the message names.
    #[error("{0}")]
    NeedsSetting(keyfold_message::Message),
    /// Something that this kind of store cannot do.
    #[error("{0}")]
    Unsupported(String),
    /// The store does not let this user do that.
    #[error("{0}")]
    Denied(String),
    /// A log may have been created or removed, though the call failed.
    #[error("{0}")]
    UnknownOutcome(String),
    /// The store cannot be reached for now.
    #[error("{0}")]
    Unavailable(String),
    /// The caller's [`CancelToken`](keyfold_runtime::CancelToken) ended the call. The log is as usable as before.
    #[error(transparent)]
    Interrupted(#[from] keyfold_runtime::Interrupted),
    #[error("{} is damaged at offset {offset}: {cause}", file.display())]
    Damaged { file: PathBuf, offset: u64, cause: String },
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: Arc<io::Error> },
}

impl Error {
    /// An I/O error, with the path that it concerns.
    pub fn io(path: impl Into<PathBuf>, cause: io::Error) -> Self {
        Self::Io { path: path.into(), cause: Arc::new(cause) }
    }

    /// Whether this is an I/O error of that kind.
    pub fn is_io(&self, kind: io::ErrorKind) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == kind)
    }
}

/// An append that is not known to be committed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum AppendError {
    /// Nothing was written.
    #[error(transparent)]
    Refused(#[from] Error),
    /// The batch may be there or not; a reader that catches up can tell.
    #[error("the write may or may not have been stored: {}", cause_of_doubt(.0))]
    Unknown(Error),
}

/// The usual message for a lost role says that the write was refused.
fn cause_of_doubt(error: &Error) -> String {
    match error {
        Error::Fenced { role } => format!("this process lost the role {role:?} while it was writing"),
        other => other.to_string(),
    }
}
