//! The errors of an import.

use keyfold_formats::FileError;
use keyfold_message::Message;
use keyfold_table::{Error, ErrorKind};
use keyfold_view::file_error;

pub(super) fn invalid(message: Message) -> Error {
    Error::with_message(ErrorKind::Invalid, message)
}

/// Adds to `error` how many records were committed before it.
pub(super) fn with_committed(error: Error, records: u64) -> Error {
    match records {
        0 if error.kind() == ErrorKind::UnknownOutcome => error,
        0 => error.followed_by(". No record was committed"),
        1 => error.followed_by(". 1 record was committed before that"),
        _ => error.followed_by(format!(". {records} records were committed before that")),
    }
}

/// The error of a pass over a file, which comes from the file's reader or from the table.
pub(super) struct ImportError(pub(super) Error);

impl From<Error> for ImportError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<FileError> for ImportError {
    fn from(error: FileError) -> Self {
        Self(file_error(error))
    }
}
