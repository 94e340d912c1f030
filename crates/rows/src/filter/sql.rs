//! Filters that are written in SQL.
//!
//! What such a condition means depends on its table, so a filter keeps the text until a request binds it.

use std::time::SystemTime;

use keyfold_wire::{Operand, Value};

use super::known_rows::{KnownRows, NoRows};
use super::normal::normalized;
use super::scope::{Refusal, TableScope};
use super::{Filter, FilterError, codec, date_guard, either};
use crate::expr::{Expr, Note, SqlCondition};
use crate::sql::{self, Span, SqlError, SqlErrorKind};
use crate::{Comparison, DeclaredFields};

impl Filter {
    /// The rows for which a SQL condition is true. It may be any that a WHERE takes, but for a subquery.
    ///
    /// Its names and types are checked by each request that it is given to, against that table. Until then,
    /// [`matches`](Self::matches) takes names as they are written and columns as undeclared.
    ///
    /// ```
    /// let filter = keyfold_rows::Filter::sql("city IN ('Oslo', 'Rome') OR qty * price > 100")?;
    /// assert!(filter.matches(b"1", br#"{"city":"Bern","qty":3,"price":40}"#));
    /// # Ok::<(), keyfold_rows::FilterError>(())
    /// ```
    pub fn sql(condition: &str) -> Result<Self, FilterError> {
        Self::sql_with(condition, &[])
    }

    /// The same, with the values of `$1`, `$2` and so on. Use it for whatever comes from outside the program.
    ///
    /// ```
    /// let filter = keyfold_rows::Filter::sql_with("name = $1 AND qty > $2", &["O'Hara".into(), 5.into()])?;
    /// assert!(filter.matches(b"1", br#"{"name":"O'Hara","qty":9}"#));
    /// # Ok::<(), keyfold_rows::FilterError>(())
    /// ```
    pub fn sql_with(condition: &str, parameters: &[Value<'_>]) -> Result<Self, FilterError> {
        let (condition, undeclared) = (unbound(condition, parameters)?, DeclaredFields::default());
        let mut scope = TableScope::new(&condition, &undeclared, &NoRows, Some(SystemTime::now()));
        // Once a column is named, its declared type may make right what seems wrong.
        if let Err(Refusal::Sql(error)) = scope.bind()
            && (!scope.has_columns || error.kind() != SqlErrorKind::Invalid)
        {
            return Err(FilterError::sql(&error, &condition.text));
        }
        codec::within_limits(Expr::Sql(condition.into())).map(Self::new)
    }

    /// Also demands `condition`, read as a [`Comparison`] if it is one that the table does not show to
    /// be a mistake, and otherwise as [SQL](Self::sql). Never format text from outside the program into it.
    pub fn condition(self, condition: &str) -> Result<Self, FilterError> {
        let other = match condition.parse::<Comparison>() {
            Ok(short) if either::may_be_sql(&short) && sql::parse_expr(condition, drop).is_ok() => {
                Self::new(Expr::Sql(SqlCondition { may_be_short: true, ..unbound(condition, &[])? }.into()))
            }
            Ok(short) => short.into(),
            Err(mistake @ (FilterError::Syntax(_) | FilterError::Doubtful { .. })) => {
                sql::parse_expr(condition, drop).map_err(|error| FilterError::Neither {
                    short: mistake.into(),
                    sql: error.pointing_into(condition),
                })?;
                Self::sql(condition)?
            }
            Err(error) => return Err(error),
        };
        Ok(self.and(other))
    }

    /// The same filter, with its SQL bound to a table that has the `declared` fields and these `rows`. `now` is the
    /// value of `now()`, which is refused if there is none.
    pub fn bind_sql<R: KnownRows>(
        &self,
        declared: &DeclaredFields,
        rows: &R,
        now: Option<SystemTime>,
    ) -> Result<Self, R::Error> {
        if !self.has_sql() {
            return Ok(self.clone());
        }
        let (mut expr, mut outcome) = (self.written().clone(), Ok(()));
        expr.visit_leaves(&mut |leaf| {
            if let (Expr::Sql(condition), Ok(())) = (&*leaf, &outcome) {
                outcome = bind(condition, declared, rows, now).map(|bound| *leaf = bound);
            }
        });
        outcome.map(|()| Self::new(normalized(expr)))
    }

    /// What it means on a table that declares nothing and has no rows, unless it means nothing there.
    #[cold]
    pub(super) fn bind_provisionally(&self) -> Option<Self> {
        self.bind_sql(&DeclaredFields::default(), &NoRows, Some(SystemTime::now())).ok()
    }
}

fn unbound(text: &str, parameters: &[Value<'_>]) -> Result<SqlCondition, FilterError> {
    if text.len() > Operand::MAX_LEN {
        return Err(FilterError::TooLong(text.len()));
    }
    let parameters = parameters.iter().cloned().map(Value::into_owned).collect();
    Ok(SqlCondition { text: text.into(), parameters, may_be_short: false, is_unchecked: Note(false) })
}

fn bind<R: KnownRows>(
    condition: &SqlCondition,
    declared: &DeclaredFields,
    rows: &R,
    now: Option<SystemTime>,
) -> Result<Expr, R::Error> {
    let as_sql = || TableScope::new(condition, declared, rows, now).bind();
    let short = condition.may_be_short.then(|| condition.text.parse::<Comparison>().ok()).flatten();
    let bound = match &short {
        Some(short) => either::choose(condition, short, declared, rows, as_sql)?,
        None => match as_sql() {
            Ok(expr) => Ok(expr),
            Err(Refusal::Sql(error)) => Err(FilterError::sql(&error, &condition.text)),
            Err(Refusal::Rows(error)) => return Err(error),
        },
    };
    if let Ok(expr) = &bound
        && declared.names().is_empty()
        && !condition.is_unchecked.0
        && let Some(why) = date_guard::refusal(expr, rows)?
    {
        return Err(FilterError::sql(&SqlError::invalid(why, Span::empty()), &condition.text).into());
    }
    let whatever_the_rows = || match short.filter(|short| !either::looks_like_sql(short)) {
        Some(short) => Some(Filter::from(short.unchecked()).bind(declared).ok()?.written().clone()),
        None => TableScope::new(condition, declared, &NoRows, now).bind().ok(),
    };
    Ok(bound.or_else(|mistake| condition.is_unchecked.0.then(whatever_the_rows).flatten().ok_or(mistake))?)
}
