//! The settings that a message may name.

use std::fmt;

/// A setting that would settle an error, or that caused it. `Display` gives its name in Rust.
///
/// It is exhaustive on purpose: a front end that has no name for a new setting must fail to compile.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "`Display` names the option that each variant stands for")]
pub enum Setting {
    // Reading a file.
    Columns,
    DecimalComma,
    DecimalPoint,
    Encoding,
    FormatCsv,
    FormatJsonLines,
    FormatRows,
    HeaderLine,
    NoQuotes,
    Nulls,
    SkipBadRows,
    /// It holds the name of the column, in quotes.
    Text(String),

    // Importing, replacing and deriving.
    AllowMassRemoval,
    DeriveKey,
    ImportKey,
    Replace,
    Retype,

    // Filtering.
    FieldFilter,
    KeyFilter,
    PrefixFilter,

    // The watch whose events are imported.
    ChangesOnly,
    JsonLinesOutput,
    KeysOnly,
    Resume,

    // Opening a store.
    AllowPartial,
    CaFile,
    Token,

    // Starting a server.
    AllowLocalUsers,
    ReadToken,
    Tls,
    WriteToken,
}

impl fmt::Display for Setting {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Columns => "`ReadOptions::columns`",
            Self::DecimalComma => "`ReadOptions::decimal = Decimal::Comma`",
            Self::DecimalPoint => "`ReadOptions::decimal = Decimal::Point`",
            Self::Encoding => "`ReadOptions::encoding`",
            Self::FormatCsv => "`ReadOptions::format = Format::Csv`",
            Self::FormatJsonLines => "`ReadOptions::format = Format::JsonLines`",
            Self::FormatRows => "`ReadOptions::format = Format::Rows`",
            Self::HeaderLine => "`ReadOptions::header_line`",
            Self::NoQuotes => "`ReadOptions::no_quotes`",
            Self::Nulls => "`ReadOptions::nulls`",
            Self::SkipBadRows => "`ReadOptions::skip_bad_rows`",
            Self::Text(column) => return write!(formatter, "`ReadOptions::text = [{column}]`"),
            Self::AllowMassRemoval => "the option `allow_mass_removal`",
            Self::DeriveKey => "`DeriveOptions::key`",
            Self::ImportKey => "`ImportOptions::key`",
            Self::Replace => "`ImportOptions::replace`",
            Self::Retype => "`ImportOptions::retype`",
            Self::FieldFilter => "`Filter::field`",
            Self::KeyFilter => "`Filter::key`",
            Self::PrefixFilter => "`Filter::prefix`",
            Self::ChangesOnly => "`WatchOptions::changes_only`",
            Self::JsonLinesOutput => "output in JSON Lines",
            Self::KeysOnly => "`WatchOptions::keys_only`",
            Self::Resume => "`WatchOptions::resume`",
            Self::AllowPartial => "`KafkaOptions::allow_partial`",
            Self::CaFile => "`ClientOptions::ca_file`",
            Self::Token => "`ClientOptions::token`",
            Self::AllowLocalUsers => "`ServerOptions::allow_local_users`",
            Self::ReadToken => "`ServerOptions::read_token`",
            Self::Tls => "`ServerOptions::tls`",
            Self::WriteToken => "`ServerOptions::write_token`",
        })
    }
}
