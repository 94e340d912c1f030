//! Puts the libraries' errors and notes in the command line's terms.

use std::error::Error;

use keyfold::{Message, Setting};

/// `message`, with a flag for each setting that it names.
pub(crate) fn spell(message: &Message) -> String {
    message.spelled(flag)
}

/// `error` and its causes on one line, with a flag for each setting that they name.
pub(crate) fn spell_error(error: &anyhow::Error) -> String {
    let spell_cause = |cause: &(dyn Error + 'static)| match cause.downcast_ref::<keyfold::Error>() {
        Some(cause) => spell(cause.message()),
        None => cause.to_string(),
    };
    error.chain().map(spell_cause).collect::<Vec<_>>().join(": ")
}

fn flag(setting: &Setting) -> String {
    let flag = match setting {
        Setting::Columns => "--columns",
        Setting::DecimalComma => "--decimal comma",
        Setting::DecimalPoint => "--decimal point",
        Setting::Encoding => "--encoding",
        Setting::FormatCsv => "--format csv",
        Setting::FormatJsonLines => "--format jsonl",
        Setting::FormatRows => "--format rows",
        Setting::HeaderLine => "--header-line",
        Setting::NoQuotes => "--no-quotes",
        Setting::Nulls => "--null",
        Setting::SkipBadRows => "--skip-bad-rows",
        Setting::Text(column) => return format!("--text {column}"),
        Setting::AllowMassRemoval => "--yes",
        Setting::DeriveKey | Setting::ImportKey => "--key",
        Setting::Replace => "--replace",
        Setting::Retype => "--retype",
        Setting::FieldFilter => "--where",
        Setting::KeyFilter => "--key",
        Setting::PrefixFilter => "--prefix",
        Setting::ChangesOnly => "--changes-only",
        Setting::JsonLinesOutput => "--output jsonl",
        Setting::KeysOnly => "--keys-only",
        Setting::Resume => "--resume",
        Setting::AllowPartial => "--allow-partial",
        Setting::CaFile => "--ca-file",
        Setting::Token => "--token-file FILE or KEYFOLD_TOKEN",
        Setting::AllowLocalUsers => "--allow-local-users",
        Setting::ReadToken => "--read-token-file FILE, or KEYFOLD_READ_TOKEN",
        Setting::Tls => "--tls-cert FILE and --tls-key FILE",
        Setting::WriteToken => "--write-token-file FILE, or KEYFOLD_WRITE_TOKEN",
    };
    flag.to_owned()
}
