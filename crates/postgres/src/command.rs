//! What a statement asks for. Most are keyfold's SQL; the others concern only a connection.

use keyfold_rows::sql::Tokens;
use keyfold_store::sql::{Verb, from_main_word};

use crate::copy::Copy;
use crate::error::{PgError, PgResult};
use crate::words::Words;

/// One statement, as far as it is understood before the store sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    /// There is no statement.
    Empty,
    /// The store runs it.
    Sql(SqlKind),
    /// `SUBSCRIBE query`
    Subscribe(String),
    /// `COPY … FROM STDIN` or `TO STDOUT`
    Copy(Copy),
    /// `SAVEPOINT name`
    Savepoint(String),
    /// `RELEASE name`
    Release(String),
    /// `ROLLBACK TO name`
    RollbackTo(String),
    /// `SET [LOCAL] name = value`, or with no value RESET.
    Set {
        /// `all` stands for every setting.
        name: String,
        /// `None` for its default.
        value: Option<String>,
        /// Whether it lasts only until the transaction ends.
        is_local: bool,
    },
    /// `SHOW name`, or `SHOW ALL`
    Show(Option<String>),
    /// `DEALLOCATE name`, or `DEALLOCATE ALL`
    Deallocate(Option<String>),
    /// `UNLISTEN *`, by which pools reset a connection. It never listens, so there is nothing to do.
    Unlisten,
    /// `DISCARD ALL`
    Discard,
    /// `DECLARE name CURSOR FOR query`
    Declare(String, String),
    /// `FETCH count FROM name`, where no count is all.
    Fetch(String, Option<u64>),
    /// `CLOSE name`, or `CLOSE ALL`
    Close(Option<String>),
}

/// What can be told of keyfold's SQL from its words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SqlKind {
    /// What it does.
    pub verb: Verb,
    /// How its completion is announced, before any count of rows.
    pub tag: String,
    /// Whether it has a result, though perhaps with no rows.
    pub gives_rows: bool,
}

impl SqlKind {
    /// That of the statement `text`.
    pub fn of(text: &str) -> Self {
        let (verb, mut words) = (Verb::of(text), Tokens::of(text).map(|(_, token)| token));
        let is_among = |word: &str, list: &[&str]| list.iter().any(|known| known.eq_ignore_ascii_case(word));
        let first = words.next().unwrap_or_default().to_ascii_uppercase();
        let changed = |word: &str| match &*word.to_ascii_uppercase() {
            "INSERT" => Some("INSERT 0".to_owned()),
            word @ ("UPDATE" | "DELETE") => Some(word.to_owned()),
            _ => None,
        };
        let tag = match (verb, &*first) {
            (Verb::Begin, _) => "BEGIN".into(),
            (Verb::Commit, _) => "COMMIT".into(),
            (Verb::Rollback, _) => "ROLLBACK".into(),
            (_, "EXPLAIN" | "SET") => first,
            (Verb::Read, _) => "SELECT".into(),
            (Verb::Write, _) => from_main_word(text).next().and_then(changed).unwrap_or(first),
            (_, "TRUNCATE") => "TRUNCATE TABLE".into(),
            _ => {
                let is_object = |word: &&str| is_among(word, &["table", "index", "materialized", "view"]);
                match words.by_ref().take(3).find(is_object).map(str::to_ascii_uppercase).as_deref() {
                    Some("MATERIALIZED") => format!("{first} MATERIALIZED VIEW"),
                    Some(object) => format!("{first} {object}"),
                    None => first,
                }
            }
        };
        let returns = verb == Verb::Write && words.any(|word| is_among(word, &["returning"]));
        Self { verb, gives_rows: returns || matches!(&*tag, "SELECT" | "EXPLAIN"), tag }
    }

    /// Whether it may change rows.
    pub fn writes_rows(&self) -> bool {
        self.verb == Verb::Write || self.tag == "TRUNCATE TABLE"
    }

    /// The same, or tables or views.
    pub fn may_store(&self) -> bool {
        matches!(self.verb, Verb::Write | Verb::Other)
    }

    /// The tag once it has given or changed so many `rows`.
    pub fn tag_with(&self, rows: u64) -> String {
        match &*self.tag {
            "SELECT" | "INSERT 0" | "UPDATE" | "DELETE" => format!("{} {rows}", self.tag),
            _ => self.tag.clone(),
        }
    }
}

impl Command {
    /// Reads one statement, with no semicolon after it.
    pub fn parse(text: &str) -> PgResult<Self> {
        let mut words = Words::of(text);
        let Some(first) = words.advance() else { return Ok(Self::Empty) };
        let words = &mut words;
        let command = match &*first.to_ascii_lowercase() {
            "subscribe" => return Ok(Self::Subscribe(subscribed(words)?)),
            "copy" => Self::Copy(Copy::parse(words)?),
            "savepoint" => Self::Savepoint(words.name()?),
            "release" => Self::Release(savepoint(words)?),
            "rollback"
                if {
                    _ = words.eat("work") || words.eat("transaction");
                    words.eat("to")
                } =>
            {
                Self::RollbackTo(savepoint(words)?)
            }
            "set" if !words.eat("transaction") => return set(words),
            "reset" => Self::Set { name: setting(words)?, value: None, is_local: false },
            "show" if !words.eat("tables") && !words.eat("views") => {
                Self::Show(Some(setting(words)?).filter(|name| name != "all"))
            }
            "deallocate" => {
                words.eat("prepare");
                Self::Deallocate(name_or_all(words)?)
            }
            "unlisten" => words.expect("*").map(|()| Self::Unlisten)?,
            "discard" => words.expect("all").map(|()| Self::Discard)?,
            "declare" => return declare(words),
            "fetch" => fetch(words)?,
            "close" => Self::Close(name_or_all(words)?),
            _ => return Ok(Self::Sql(SqlKind::of(text))),
        };
        words.finish().map(|()| command)
    }
}

/// The query after SUBSCRIBE. A table or a view stands for all its rows.
fn subscribed(words: &mut Words<'_>) -> PgResult<String> {
    words.eat("to");
    let rest = words.rest();
    words.peek().ok_or_else(|| words.expected("a query"))?;
    let is_name = words.spelled_name().is_ok() && (!words.eat(".") || words.spelled_name().is_ok());
    Ok(if is_name && words.peek().is_none() { format!("SELECT * FROM {rest}") } else { rest.into() })
}

fn savepoint(words: &mut Words<'_>) -> PgResult<String> {
    words.eat("savepoint");
    words.name()
}

fn name_or_all(words: &mut Words<'_>) -> PgResult<Option<String>> {
    if words.eat("all") { Ok(None) } else { words.name().map(Some) }
}

fn setting(words: &mut Words<'_>) -> PgResult<String> {
    let mut name = words.name()?.to_lowercase();
    match &*name {
        "time" if words.eat("zone") => return Ok("timezone".into()),
        "transaction" if words.eat("isolation") && words.eat("level") => {
            return Ok("transaction_isolation".into());
        }
        _ => {}
    }
    while words.eat(".") {
        name = format!("{name}.{}", words.name()?);
    }
    Ok(name)
}

fn set(words: &mut Words<'_>) -> PgResult<Command> {
    let is_local = words.eat("local");
    if words.eat("session") && words.eat("characteristics") {
        words.expect("as").and_then(|()| words.expect("transaction"))?;
        let is_level = words.eat("isolation") && words.eat("level");
        let (name, value) =
            match Vec::from_iter(std::iter::from_fn(|| words.advance())).join(" ").to_lowercase() {
                level if is_level => ("default_transaction_isolation", level),
                mode if mode == "read only" => ("default_transaction_read_only", "on".into()),
                mode if mode == "read write" => ("default_transaction_read_only", "off".into()),
                mode => return Err(PgError::unsupported(format_args!("the transaction mode {mode:?}"))),
            };
        return Ok(Command::Set { name: name.into(), value: Some(value), is_local });
    }
    let name = setting(words)?;
    _ = words.eat("to") || words.eat("=");
    let written = words.rest();
    words.peek().ok_or_else(|| words.expected("a value"))?;
    let value = match words.string() {
        Ok(text) if words.peek().is_none() => Some(text),
        _ => Some(written.to_owned()).filter(|word| !word.eq_ignore_ascii_case("default")),
    };
    Ok(Command::Set { name, value, is_local })
}

fn declare(words: &mut Words<'_>) -> PgResult<Command> {
    let name = words.name()?;
    _ = words.eat("insensitive") || words.eat("asensitive");
    if words.eat("no") {
        words.expect("scroll")?;
    }
    if words.eat("binary") || words.eat("scroll") || (words.expect("cursor").is_ok() && words.eat("with")) {
        return Err(PgError::unsupported("a cursor that is BINARY, SCROLL or WITH HOLD"));
    }
    _ = words.eat("without") && words.eat("hold");
    words.expect("for")?;
    Ok(Command::Declare(name, words.rest().into()))
}

fn fetch(words: &mut Words<'_>) -> PgResult<Command> {
    if ["prior", "first", "last", "absolute", "relative", "backward", "-", "0"]
        .iter()
        .any(|word| words.eat(word))
    {
        return Err(PgError::unsupported("fetching anything but the next rows"));
    }
    _ = words.eat("next") || words.eat("forward");
    let count = match words.peek().and_then(|count| count.parse().ok()) {
        Some(count) => words.advance().and(Some(count)),
        None => (!words.eat("all")).then_some(1),
    };
    _ = words.eat("from") || words.eat("in");
    Ok(Command::Fetch(words.name()?, count))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connections_own_statements_are_told_from_the_stores() {
        use Command::*;
        let set = |name: &str, value: Option<&str>| Set {
            name: name.into(),
            value: value.map(Into::into),
            is_local: false,
        };
        let cases = [
            ("-- ping", Empty),
            ("SUBSCRIBE TO \"a b\"", Subscribe("SELECT * FROM \"a b\"".into())),
            ("subscribe select 1", Subscribe("select 1".into())),
            ("ROLLBACK WORK TO SAVEPOINT \"A\"\"\"", RollbackTo("A\"".into())),
            ("RELEASE A", Release("a".into())),
            ("SET SESSION application_name TO 'it''s'", set("application_name", Some("it's"))),
            ("SET TIME ZONE DEFAULT", set("timezone", None)),
            ("SET DateStyle = ISO, MDY", set("datestyle", Some("ISO, MDY"))),
            ("SHOW TRANSACTION ISOLATION LEVEL", Show(Some("transaction_isolation".into()))),
            ("DEALLOCATE ALL", Deallocate(None)),
            ("DECLARE c NO SCROLL CURSOR FOR SELECT 1", Declare("c".into(), "SELECT 1".into())),
            ("FETCH FORWARD 100 FROM \"C\"", Fetch("C".into(), Some(100))),
            ("FETCH ALL c", Fetch("c".into(), None)),
        ];
        cases.into_iter().for_each(|(text, command)| assert_eq!(Command::parse(text), Ok(command)));
        for text in ["ROLLBACK WORK", "SET TRANSACTION READ ONLY", "SHOW TABLES", "(SELECT 1)"] {
            assert!(matches!(Command::parse(text), Ok(Sql(_))), "{text}");
        }
    }

    #[test]
    fn a_tag_names_the_statement_and_counts_its_rows() {
        let cases = [
            ("with a as (select 1) insert into t select * from a returning id", "INSERT 0 2", true),
            ("UPDATE t SET a = 'returning'", "UPDATE 2", false),
            ("CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT 1", "CREATE MATERIALIZED VIEW", false),
            ("VALUES (1)", "SELECT 2", true),
            ("EXPLAIN DELETE FROM t", "EXPLAIN", true),
            ("end", "COMMIT", false),
        ];
        for (text, tag, gives_rows) in cases {
            let kind = SqlKind::of(text);
            assert_eq!((&*kind.tag_with(2), kind.gives_rows), (tag, gives_rows));
        }
    }
}
