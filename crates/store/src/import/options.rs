//! What an import is asked to do.

use keyfold_formats::ReadOptions;

/// How to import a file.
#[derive(Clone, Debug, Default)]
pub struct ImportOptions {
    /// The columns that make the key. [`Format::Rows`](keyfold_formats::Format::Rows) has keys of its own, and takes none.
    /// A table with declared columns needs none.
    pub key: Vec<String>,
    /// How to read the file.
    pub read: ReadOptions,
    /// Go ahead even if a field that is numeric in the table is text in the file, or the other way round.
    pub retype: bool,
    /// Make the table equal to the file, by writing only the difference.
    pub replace: bool,
    /// With `replace`, go ahead even if the file is empty or more than half the table would go.
    pub allow_mass_removal: bool,
    /// Check and count, but write nothing.
    pub dry_run: bool,
    /// For a program that exits next: on Kafka, do not read a file's rows back, which doubles the speed.
    /// The table may then lack them until it catches up.
    pub skip_read_back: bool,
}

impl ImportOptions {
    /// The defaults, with the key made of `columns`.
    pub fn keyed_by(columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { key: columns.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}
