//! The statements of a `POST /sql`, which run as one transaction.

use std::time::{Duration, Instant};

use bytes::Bytes;
use keyfold_rows::sql::Tokens;
use keyfold_runtime::check_cancelled;
use keyfold_store::sql::{LocalSession, Parameters, QueryProgress, SessionBackend, Statement};
use keyfold_store::{QueryRows, ScriptStatement, split_script};
use keyfold_table::{Error, ErrorKind, Result};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::failure::{Failure, Progress};
use super::transcript::Transcript;
use crate::server::state::ServerState;

const MOST_STATEMENTS: usize = 10_000;
/// A transaction that loses a conflict runs again, until this long after it first began.
const LONGEST_CONTEST: Duration = Duration::from_secs(10);

/// Statements that share their parameters.
pub(super) struct Source {
    pub(super) sql: String,
    parameters: Parameters,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"an object such as {"sql":"SELECT $1","params":[1]}"#)]
struct Member<'a> {
    sql: String,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

impl Source {
    /// Those of a request's `body`. No SQL starts as JSON does. Bare SQL has the parameters of the URL.
    pub(super) fn parse(body: Vec<u8>, in_url: &[Box<RawValue>]) -> Result<Vec<Self>> {
        let text = String::from_utf8(body).map_err(|_| Error::invalid("the body is not UTF-8"))?;
        let text = text.trim_start_matches('\u{feff}');
        let malformed = |cause| Error::invalid(format!("the body is not the JSON of statements: {cause}"));
        let members: Vec<Member> = match text.trim_start().as_bytes().first() {
            Some(b'{') => vec![serde_json::from_str(text).map_err(malformed)?],
            Some(b'[') => {
                check_count(serde_json::from_str::<Vec<IgnoredAny>>(text).map_err(malformed)?.len())?;
                serde_json::from_str(text).map_err(malformed)?
            }
            _ => return Ok(vec![Self { sql: text.into(), parameters: Parameters::new(in_url)? }]),
        };
        if !in_url.is_empty() {
            return Err(Error::invalid("a JSON body has its parameters in \"params\", and none in the URL"));
        }
        let source = |Member { sql, params }| match params {
            Some(params) if !params.get().starts_with('[') => Err(Error::invalid("\"params\" is an array")),
            _ => Ok(Self { sql, parameters: Parameters::new(params)? }),
        };
        members.into_iter().map(source).collect()
    }
}

fn check_count(statements: usize) -> Result<()> {
    match statements {
        0 => Err(Error::invalid("there is no statement to run")),
        1..=MOST_STATEMENTS => Ok(()),
        _ => Err(Error::invalid(format!("a request may have {MOST_STATEMENTS} statements"))),
    }
}

fn starts_with_any(statement: &str, words: &[&str]) -> bool {
    let first = Tokens::of(statement).map(|(_, token)| token).find(|token| *token != ";");
    first.is_some_and(|first| words.iter().any(|word| word.eq_ignore_ascii_case(first)))
}

/// Refuses BEGIN, COMMIT and their kin.
pub(super) fn refuse_control(statement: &str) -> Result<()> {
    if starts_with_any(statement, &["begin", "start", "commit", "end", "rollback", "abort"]) {
        return Err(Error::invalid(
            "a request is one transaction already: leave out BEGIN, COMMIT and ROLLBACK",
        ));
    }
    Ok(())
}

pub(super) struct Script<'a> {
    server: &'a ServerState,
    session: LocalSession,
    statements: Vec<(ScriptStatement<'a>, &'a Parameters)>,
    progress: Progress,
}

impl<'a> Script<'a> {
    /// Runs the statements of `sources`, and gives the reply. It blocks.
    pub(super) fn run(
        server: &'a ServerState,
        session: LocalSession,
        sources: &'a [Source],
    ) -> Result<Bytes, Failure> {
        let split =
            |source: &'a Source| split_script(&source.sql).map(|statement| (statement, &source.parameters));
        let statements = Vec::from_iter(sources.iter().flat_map(split).take(MOST_STATEMENTS + 1));
        let mut script = Self { server, session, statements, progress: Progress::default() };
        script.run_all().map_err(|error| Failure::from(error).after(script.progress))
    }

    fn run_all(&mut self) -> Result<Bytes> {
        check_count(self.statements.len())?;
        for (index, (statement, _)) in self.statements.iter().enumerate() {
            refuse_control(statement.text).inspect_err(|_| self.progress.statement = Some(index))?;
        }
        if self.statements.len() == 1 {
            return self.run_alone();
        }
        let start = Instant::now();
        loop {
            match self.run_together() {
                Err(error)
                    if error.kind() == ErrorKind::ConditionFailed
                        && self.progress.applied.is_empty()
                        && start.elapsed() < LONGEST_CONTEST => {}
                outcome => return outcome,
            }
        }
    }

    /// One statement is atomic by itself, and so needs no role on Kafka unless it does elsewhere.
    fn run_alone(&mut self) -> Result<Bytes> {
        let (mut transcript, result) = (Transcript::new(self.server.budget()), self.run_statement(0, false)?);
        let is_stored = result.changed().is_some();
        match transcript.add(result) {
            Err(error) if is_stored => transcript.explain_missing_rows(&error),
            added => added?,
        }
        Ok(transcript.committed())
    }

    /// Every result is read before the commit, so that an error in any of them rolls back.
    fn run_together(&mut self) -> Result<Bytes> {
        let (mut transcript, none) = (Transcript::new(self.server.budget()), Parameters::new(())?);
        self.execute("BEGIN", &none, false)?;
        for index in 0..self.statements.len() {
            let result = self.run_statement(index, true)?;
            if starts_with_any(self.statements[index].0.text, &["create", "alter", "drop"]) {
                self.progress.applied.push(index);
            }
            transcript.add(result)?;
        }
        self.progress.statement = None;
        self.execute("COMMIT", &none, true)?;
        Ok(transcript.committed())
    }

    fn run_statement(&mut self, index: usize, in_transaction: bool) -> Result<QueryRows> {
        let (statement, parameters) = self.statements[index];
        self.progress.statement = Some(index);
        self.execute(statement.text, parameters, in_transaction).map_err(|error| statement.locate(error))
    }

    fn execute(&mut self, text: &str, parameters: &Parameters, in_transaction: bool) -> Result<QueryRows> {
        check_cancelled()?;
        let statement = Statement { in_transaction, text: text.into(), parameters: parameters.clone() };
        let _parsing = self.server.room_to_parse(statement.parsed_len())?;
        self.session.run(statement, &QueryProgress::default())
    }
}
