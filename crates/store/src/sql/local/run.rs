//! What one statement runs with, its errors, and the results that need no plan.

use std::borrow::Cow;
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use keyfold_rows::sql::ast::Visit;
use keyfold_rows::sql::{Span, SqlError, Typed};
use keyfold_rows::{SqlType, Type, Value};
use keyfold_sql::{Planned, check_per_row, sql_error};
use keyfold_table::{Error, Result, Rows};
use keyfold_view::Progress;
use keyfold_wire::write_json_string;

use super::files::OpenFiles;
use super::typing::{Occasion, Typing};
use crate::LocalStore;
use crate::sql::backend::QueryProgress;
use crate::sql::result::{QueryRows, ResultColumn, ResultHead};

#[derive(Clone, Copy)]
pub(super) struct Run<'a> {
    pub(super) store: &'a LocalStore,
    pub(super) text: &'a str,
    pub(super) parameters: &'a [Typed],
    /// The value of `now()`, which is when the transaction began.
    pub(super) now: SystemTime,
    /// When the statement began.
    pub(super) asked: Instant,
    pub(super) files: Option<&'a OpenFiles>,
    pub(super) progress: &'a QueryProgress,
    /// Set if the caller wants types.
    pub(super) typing: Option<&'a Typing>,
    /// The rows of an INSERT that come apart from its text.
    pub(super) copied: Option<CopiedRows<'a>>,
}

/// Rows of text, as COPY brings them.
#[derive(Clone, Copy, Debug)]
pub struct CopiedRows<'a> {
    /// For each column, how its text is read if it is an undeclared field.
    pub types: &'a [SqlType],
    /// One row after another. `None` is null.
    pub cells: &'a [Option<Cow<'a, str>>],
    /// The place of each row in all the data, for errors.
    pub numbers: &'a [u64],
}

/// The time in whole milliseconds, so that `now()` equals what a column's `DEFAULT now()` gives.
fn present() -> SystemTime {
    let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    SystemTime::UNIX_EPOCH + Duration::from_millis(since.as_millis() as u64)
}

impl<'a> Run<'a> {
    /// One that begins now, outside a transaction, and reads no files.
    pub(super) fn new(
        store: &'a LocalStore,
        text: &'a str,
        parameters: &'a [Typed],
        progress: &'a QueryProgress,
    ) -> Self {
        let (now, asked) = (present(), Instant::now());
        Self { store, text, parameters, now, asked, files: None, progress, typing: None, copied: None }
    }

    pub(super) fn invalid(&self, message: impl Display, at: Span) -> Error {
        sql_error(&SqlError::invalid(message, at), self.text)
    }

    pub(super) fn unsupported(&self, feature: impl Display, at: Span) -> Error {
        sql_error(&SqlError::unsupported(feature, at), self.text)
    }

    /// Refuses the first of `features` that the statement has.
    pub(super) fn refuse_any(&self, features: &[(bool, &str)]) -> Result<()> {
        self.refuse_some(features.iter().find(|(is_used, _)| *is_used).map(|(_, name)| name))
    }

    pub(super) fn refuse_some(&self, feature: Option<impl Display>) -> Result<()> {
        feature.map_or(Ok(()), |feature| Err(self.unsupported(feature, Span::empty())))
    }

    /// See [`check_per_row`].
    pub(super) fn check_per_row(&self, node: &impl Visit, clause: &str) -> Result<()> {
        check_per_row(node, clause).map_err(|error| sql_error(&error, self.text))
    }

    /// The progress of a plan, which the session reports from now on.
    pub(super) fn new_progress(&self) -> Arc<Progress> {
        let progress = Arc::<Progress>::default();
        let gauge = Arc::clone(&progress);
        self.progress.follow(move || gauge.rows());
        progress
    }

    /// What it learns of types, if it is only being described. Its queries then give no rows, and it writes none.
    pub(super) fn describing(&self) -> Option<&Typing> {
        self.typing.filter(|typing| typing.occasion != Occasion::Running)
    }

    /// Starts to run `planned`.
    pub(super) fn result(&self, planned: Planned) -> Result<QueryRows> {
        let columns =
            planned.columns.iter().map(|(name, ty)| ResultColumn { name: name.clone(), ty: *ty }).collect();
        let types = self.typing.map_or_else(Vec::new, |typing| typing.columns(&planned));
        let head = ResultHead { columns, types, ..ResultHead::default() };
        Ok(match self.describing() {
            Some(_) => QueryRows::of(head),
            None => QueryRows::new(head, planned.run(self.store.budget(), self.new_progress())?),
        })
    }
}

/// The result of a statement that gives no rows.
pub(super) fn noted(notes: Vec<String>) -> QueryRows {
    QueryRows::of(ResultHead { notes, ..ResultHead::default() })
}

/// A result whose rows are at hand.
pub(super) fn listing<const N: usize>(
    columns: [(&str, Type); N],
    rows: impl IntoIterator<Item = [Value<'static>; N]>,
) -> QueryRows {
    let object = |cells: [Value<'_>; N]| {
        let mut row = Vec::new();
        for ((name, _), cell) in columns.iter().zip(cells) {
            row.push(if row.is_empty() { b'{' } else { b',' });
            write_json_string(&mut row, name.as_bytes());
            row.push(b':');
            cell.write_json(&mut row);
        }
        row.push(b'}');
        ("", row)
    };
    let rows = Rows::from_pairs(Vec::from_iter(rows.into_iter().map(object)));
    let columns = columns.map(|(name, ty)| ResultColumn { name: name.into(), ty }).into();
    QueryRows::new(ResultHead { columns, ..ResultHead::default() }, rows)
}

/// The result of EXPLAIN.
pub(super) fn plan_lines(lines: Vec<String>) -> QueryRows {
    listing([("plan", Type::Text)], lines.into_iter().map(|line| [line.into()]))
}
