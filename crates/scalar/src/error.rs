//! A row that cannot be evaluated.

/// Why one row of a batch has no value, such as a division by zero.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct RowError {
    /// Its place in the batch.
    pub row: usize,
    /// The cause.
    pub message: String,
}
