//! What a derivation is asked to do.

/// How to keep a table equal to a query.
#[derive(Clone, Debug, Default)]
pub struct DeriveOptions {
    /// The query's columns that make the key, as in an import. A table with a primary key needs none.
    pub key: Vec<String>,
    /// Go ahead even if the first result would remove more than half the table, or drop a field that its rows have.
    pub allow_mass_removal: bool,
}

impl DeriveOptions {
    /// The defaults, with the key made of `columns`.
    pub fn keyed_by(columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { key: columns.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}
