//! A record of a file, and its limits.

/// The limits of a table's rows, which this crate must meet without knowing of tables.
pub(crate) const MAX_KEY_LEN: usize = 65_535;
pub(crate) const MAX_VALUE_LEN: usize = 64 << 20;

/// One record of a file, as a row.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// Its key.
    pub key: &'a [u8],
    /// Its value: a JSON object, unless the format is [`Format::Rows`](crate::Format::Rows).
    pub value: &'a [u8],
    /// Where it starts in the text, for [`DataFile::place`](crate::DataFile::place) and for showing progress.
    pub offset: usize,
}
