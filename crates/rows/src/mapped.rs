//! The effect of one log record on a table's rows.

/// What a record that wraps its row, such as a change event, means.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mapped {
    /// It sets a row.
    Row {
        /// The row's key.
        key: Vec<u8>,
        /// The row's value.
        value: Vec<u8>,
    },
    /// It deletes a row.
    Delete {
        /// The row's key.
        key: Vec<u8>,
    },
    /// It is not about a row.
    Skip,
}
