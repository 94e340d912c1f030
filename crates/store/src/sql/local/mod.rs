//! Runs statements on a store whose log is open in this process.
//!
//! A statement is parsed, surveyed for the names that it uses, and given those tables at one state. A query then goes
//! to the planner. A write is one or more queries, whose rows become a commit on condition that no row which it
//! changes has changed since.

mod alter;
mod assign;
mod changes;
mod columns;
mod define;
mod files;
mod insert;
mod lineage;
mod literals;
mod live;
mod materialized;
mod names;
mod pinned;
mod relations;
mod run;
mod savepoints;
mod shortcut;
mod show;
mod survey;
mod syntax;
mod target;
mod transaction;
mod typing;
mod update;
mod views;
mod write;

use std::time::{Duration, Instant};

use keyfold_formats::ReadOptions;
use keyfold_rows::sql::ast::{self, TransactionAccessMode, TransactionIsolationLevel, TransactionMode};
use keyfold_rows::sql::{Span, parse};
use keyfold_sql::sql_error;
use keyfold_table::{Error, ErrorKind, Result, Snapshot};

use self::define::ConfirmDrop;
use self::files::OpenFiles;
pub(crate) use self::live::watch;
pub(crate) use self::materialized::start_view;
use self::relations::Relations;
pub use self::run::CopiedRows;
use self::run::{Run, noted, plan_lines};
pub use self::shortcut::{Inserted, KeyLookup, Missed, RowInsert, Shortcut};
use self::survey::Survey;
use self::transaction::Transaction;
pub use self::typing::{CheckReturned, Description};
use self::typing::{Occasion, Typing};
use self::write::{Purpose, Write};
use super::backend::{QueryProgress, SessionBackend};
use super::result::QueryRows;
use super::statement::{Parameters, Statement};
use crate::LocalStore;

/// The statements of one session on a [`LocalStore`], for code that carries them to it, as a server does.
pub struct LocalSession {
    store: LocalStore,
    files: Option<OpenFiles>,
    /// What a statement fails with unless it only reads.
    write_refusal: Option<Error>,
    confirm_drop: Box<ConfirmDrop>,
    transaction: Option<Transaction>,
    infers_types: bool,
}

impl LocalSession {
    /// One that may write, and may not read files.
    pub fn new(store: LocalStore) -> Self {
        Self {
            store,
            files: None,
            write_refusal: None,
            confirm_drop: Box::new(|_| Ok(())),
            transaction: None,
            infers_types: false,
        }
    }

    pub(super) fn allow_files(&mut self, options: ReadOptions) {
        self.files = Some(OpenFiles::new(options));
    }

    pub(super) fn refuse_standard_input(&mut self, refusal: Error) {
        if let Some(files) = &mut self.files {
            files.refuse_standard_input(refusal);
        }
    }

    /// Makes every statement fail with `refusal` unless it only reads.
    pub fn refuse_writes(&mut self, refusal: Error) {
        self.write_refusal = Some(refusal);
    }

    /// See [`Session::confirming_topic_drops`](super::Session::confirming_topic_drops).
    pub fn confirm_topic_drops(&mut self, confirm: impl Fn(&str) -> Result<()> + Send + 'static) {
        self.confirm_drop = Box::new(confirm);
    }

    /// Has each result come with [narrow types](super::ResultHead::typed_columns).
    pub fn infer_types(&mut self) {
        self.infers_types = true;
    }

    /// Runs `statement`, and infers its types. If it is a write, nothing is written unless its rows pass the `check`.
    pub fn run_checked(&mut self, statement: &Statement, check: CheckReturned) -> Result<QueryRows> {
        let typing = Typing { check_returned: Some(check), ..Typing::new(Occasion::Running) };
        self.execute(statement, &QueryProgress::default(), Some(&typing), None)
    }

    /// Refuses the statement `text` if it cannot be parsed.
    pub fn check_syntax(text: &str) -> Result<()> {
        parse(text, drop).map_err(|error| sql_error(&error, text))
    }

    /// The types of `statement`, which is planned and not run. Its parameters may be nulls.
    pub fn describe(&mut self, statement: &Statement) -> Result<Description> {
        self.describe_for(Occasion::Describing, statement)
    }

    /// The same for a query that is to be watched. Its types also hold the rows that may yet come.
    pub fn describe_live(&mut self, statement: &Statement) -> Result<Description> {
        self.describe_for(Occasion::DescribingLive, statement)
    }

    fn describe_for(&mut self, occasion: Occasion, statement: &Statement) -> Result<Description> {
        let typing = Typing::new(occasion);
        let rows = self.execute(statement, &QueryProgress::default(), Some(&typing), None)?;
        Ok(Description { parameters: typing.parameters.into_inner(), columns: rows.head.typed_columns() })
    }

    /// A quicker way for this session to run `statement` with other parameters, if there is one.
    pub fn shortcut(&self, statement: &Statement) -> Option<Shortcut> {
        let (typing, progress) = (Typing::new(Occasion::Running), QueryProgress::default());
        let parameters = statement.parameters.values().ok()?;
        let run =
            Run { typing: Some(&typing), ..Run::new(&self.store, &statement.text, &parameters, &progress) };
        let plan = |[only]: [_; 1]| Shortcut::plan(&run, only, self.write_refusal.is_none()).ok()?;
        parse(run.text, |parsed| plan(parsed.try_into().ok()?)).ok()?
    }

    /// The row that the query of `lookup` would have given if it had begun at `asked`, as a JSON object whose fields have
    /// no names. It never blocks.
    pub fn look_up(
        &self,
        lookup: &KeyLookup,
        parameters: &Parameters,
        asked: Instant,
    ) -> Result<Option<Vec<u8>>, Missed> {
        lookup.run(parameters, self.transaction.as_ref(), asked)
    }

    /// Makes the rows of `insert`, and adds them to its transaction if it has one. It never blocks.
    pub fn insert(&mut self, insert: &RowInsert, parameters: &Parameters) -> Result<Inserted, Missed> {
        insert.run(&self.store, parameters, self.transaction.as_mut())
    }

    /// Runs `statement`, an INSERT, with `rows` in place of its own. Gives how many it wrote.
    pub fn insert_copied(&mut self, statement: &Statement, rows: CopiedRows<'_>) -> Result<u64> {
        self.execute(statement, &QueryProgress::default(), None, Some(rows))?.finish()
    }

    /// Marks the writes of its transaction so far. While it has such a mark, only a conflict ends the transaction. After any
    /// other error, the caller must [roll back to one](Self::roll_back_to) or altogether. Gives the mark's number, which rises.
    pub fn savepoint(&mut self, name: &str) -> Result<u64> {
        self.transaction.as_mut().ok_or_else(ended)?.savepoints.add(name)
    }

    /// Ends the savepoint `name`, and keeps what has been written since.
    pub fn release(&mut self, name: &str) -> Result<()> {
        self.transaction.as_mut().ok_or_else(ended)?.savepoints.release(name)
    }

    /// Forgets what has been written since the savepoint `name`, which stays. Gives its number.
    pub fn roll_back_to(&mut self, name: &str) -> Result<u64> {
        self.transaction.as_mut().ok_or_else(ended)?.roll_back_to(name)
    }

    /// Whether its transaction can outlast an error.
    pub fn has_savepoints(&self) -> bool {
        self.transaction.as_ref().is_some_and(|transaction| !transaction.savepoints.is_empty())
    }

    /// How long ago its transaction began, if it has one.
    pub fn transaction_age(&self) -> Option<Duration> {
        self.transaction.as_ref().map(|transaction| transaction.began.elapsed().unwrap_or_default())
    }

    /// The snapshots that its transaction keeps.
    pub fn snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        self.transaction.iter().flat_map(Transaction::snapshots)
    }

    /// The tables that its transaction has written.
    pub fn written_tables(&self) -> impl Iterator<Item = &str> {
        self.transaction.iter().flat_map(Transaction::written_tables)
    }

    /// The bytes of the budget that its transaction's writes take.
    pub fn pending_bytes(&self) -> usize {
        self.transaction.as_ref().map_or(0, Transaction::pending_bytes)
    }

    fn execute(
        &mut self,
        statement: &Statement,
        progress: &QueryProgress,
        typing: Option<&Typing>,
        copied: Option<CopiedRows<'_>>,
    ) -> Result<QueryRows> {
        let mut transaction = self.transaction.take().filter(|_| statement.in_transaction);
        if statement.in_transaction && transaction.is_none() {
            return Err(ended());
        }
        let outcome = statement.parameters.values().and_then(|parameters| {
            let mut run = Run::new(&self.store, &statement.text, &parameters, progress);
            (run.files, run.typing, run.copied) = (self.files.as_ref(), typing, copied);
            run.now = transaction.as_ref().map_or(run.now, |transaction| transaction.began);
            let outcome = parse(run.text, |mut parsed| match (parsed.pop(), parsed.is_empty()) {
                (Some(only), true) => self.dispatch(&run, only, &mut transaction),
                (None, _) => Err(Error::invalid("there is no statement to run")),
                _ => Err(Error::invalid(
                    "a query is one statement: run several with execute, or one at a time",
                )),
            });
            outcome.map_err(|error| sql_error(&error, &statement.text))?
        });
        let files = self.files.as_mut().map(OpenFiles::end_statement).unwrap_or_default();
        self.transaction = transaction.filter(|transaction| match &outcome {
            Ok(_) => true,
            Err(error) => !transaction.savepoints.is_empty() && error.kind() != ErrorKind::ConditionFailed,
        });
        let mut rows = outcome?;
        rows.files = files;
        rows.head.in_transaction = self.transaction.is_some();
        rows.head.has_stale_types = typing.is_some_and(|typing| typing.is_stale.get());
        Ok(rows)
    }

    fn dispatch(
        &self,
        run: &Run<'_>,
        statement: ast::Statement,
        transaction: &mut Option<Transaction>,
    ) -> Result<QueryRows> {
        let (purpose, statement) = write::without_explain(run, statement)?;
        let survey = Survey::of(&statement);
        if !survey.only_reads && purpose != Purpose::Explain {
            self.write_refusal.clone().map_or(Ok(()), Err)?;
            if transaction.as_ref().is_some_and(|transaction| transaction.is_read_only) {
                return Err(Error::invalid("the transaction is READ ONLY"));
            }
        }
        run.refuse_any(&[(survey.has_nested_write, "INSERT, UPDATE or DELETE inside WITH or a subquery")])?;
        match statement {
            ast::Statement::Query(query) if survey.only_reads => {
                let mut relations = Relations::load(run, &survey.names, transaction.as_mut())?;
                let (planned, notes) = (relations.plan(&query)?, relations.notes());
                drop(relations);
                match purpose {
                    Purpose::Run => {
                        let mut rows = run.result(planned)?;
                        rows.head.notes = notes;
                        Ok(rows)
                    }
                    _ if run.describing().is_some() => Ok(plan_lines(Vec::new())),
                    Purpose::Explain => Ok(plan_lines(planned.explain()?)),
                    Purpose::Analyze => {
                        Ok(plan_lines(planned.analyze(self.store.budget(), run.new_progress())?))
                    }
                }
            }
            ast::Statement::Query(_)
            | ast::Statement::Insert(_)
            | ast::Statement::Update(_)
            | ast::Statement::Delete(_) => {
                Write::parse(run, statement)?.run(run, survey.names, purpose, transaction.as_mut())
            }
            _ if purpose != Purpose::Run => {
                Err(run
                    .unsupported(format_args!("EXPLAIN of {}", syntax::opening(&statement)), Span::empty()))
            }
            ast::Statement::ShowTables { .. }
            | ast::Statement::ShowViews { .. }
            | ast::Statement::ExplainTable { .. } => show::run(run, statement, transaction.as_mut()),
            _ if run.describing().is_some() => Ok(noted(Vec::new())),
            ast::Statement::Truncate(truncate) => write::truncate(run, truncate, transaction.as_mut()),
            ast::Statement::StartTransaction { .. }
            | ast::Statement::Set(ast::Set::SetTransaction { .. })
            | ast::Statement::Commit { .. }
            | ast::Statement::Rollback { .. } => control(run, statement, transaction),
            _ => {
                let mut notes = match statement {
                    ast::Statement::CreateTable(create) => {
                        define::create_table(run, create, transaction.as_mut())
                    }
                    ast::Statement::CreateIndex(create) => define::create_index(run, create),
                    ast::Statement::CreateView(create) => {
                        views::create(run, create, &survey.names, transaction.as_mut())
                    }
                    ast::Statement::AlterTable(change) => alter::run(run, change, transaction.as_mut()),
                    ast::Statement::Drop { .. } => {
                        define::drop(run, statement, &self.confirm_drop, transaction.as_mut())
                    }
                    _ => Err(run.unsupported(syntax::opening(&statement), Span::empty())),
                }?;
                if transaction.as_mut().is_some_and(|it| !std::mem::replace(&mut it.has_defined, true)) {
                    notes.push(
                        "CREATE, ALTER and DROP take effect at once, and ROLLBACK does not undo them".into(),
                    );
                }
                Ok(noted(notes))
            }
        }
    }
}

/// Runs BEGIN, SET TRANSACTION, COMMIT or ROLLBACK.
fn control(
    run: &Run<'_>,
    statement: ast::Statement,
    transaction: &mut Option<Transaction>,
) -> Result<QueryRows> {
    let mut note = transaction.is_none().then_some("there is no transaction in progress");
    let modes = match statement {
        ast::Statement::StartTransaction {
            modes,
            begin: _,
            transaction: _,
            modifier,
            statements,
            exception,
            has_end_keyword,
        } => {
            let is_block = !statements.is_empty() || exception.is_some() || has_end_keyword;
            run.refuse_any(&[(is_block, "BEGIN … END")])?;
            run.refuse_some(modifier)?;
            note = transaction.is_some().then_some("there is a transaction in progress already");
            if transaction.is_none() {
                *transaction = Some(Transaction::begin(run));
            }
            modes
        }
        ast::Statement::Set(ast::Set::SetTransaction { modes, snapshot, session }) => {
            run.refuse_any(&[
                (snapshot.is_some(), "SET TRANSACTION SNAPSHOT"),
                (session, "SET SESSION CHARACTERISTICS"),
            ])?;
            modes
        }
        ast::Statement::Commit { chain, end: _, modifier } => {
            run.refuse_any(&[(chain, "AND CHAIN")])?;
            run.refuse_some(modifier)?;
            transaction.take().map_or(Ok(()), |transaction| transaction.commit(run))?;
            Vec::new()
        }
        ast::Statement::Rollback { chain, savepoint } => {
            run.refuse_any(&[(chain, "AND CHAIN"), (savepoint.is_some(), "ROLLBACK TO SAVEPOINT")])?;
            *transaction = None;
            Vec::new()
        }
        _ => return Err(run.unsupported(syntax::opening(&statement), Span::empty())),
    };
    for mode in modes {
        use TransactionIsolationLevel::{RepeatableRead, Snapshot};
        match mode {
            TransactionMode::IsolationLevel(RepeatableRead | Snapshot) => {}
            TransactionMode::IsolationLevel(_) => {
                let refusal = run.unsupported(mode, Span::empty());
                return Err(refusal.followed_by(": every transaction is REPEATABLE READ"));
            }
            TransactionMode::AccessMode(access) => {
                let is_read_only = access == TransactionAccessMode::ReadOnly;
                transaction.iter_mut().for_each(|transaction| transaction.is_read_only = is_read_only);
            }
        }
    }
    Ok(noted(note.into_iter().map(String::from).collect()))
}

fn ended() -> Error {
    let message =
        "the transaction has ended with nothing written, as it does when its connection breaks: start again";
    Error::new(ErrorKind::ConditionFailed, message)
}

impl SessionBackend for LocalSession {
    fn run(&mut self, statement: Statement, progress: &QueryProgress) -> Result<QueryRows> {
        let typing = self.infers_types.then(|| Typing::new(Occasion::Running));
        self.execute(&statement, progress, typing.as_ref(), None)
    }

    fn roll_back(&mut self) {
        self.transaction = None;
    }
}

impl std::fmt::Debug for LocalSession {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LocalSession")
            .field("in_transaction", &self.transaction.is_some())
            .finish_non_exhaustive()
    }
}
