//! What the rows of a table tell about the names in a SQL condition.

use std::collections::BTreeSet;

use keyfold_scalar::Kinds;

use super::{Filter, FilterError};
use crate::expr::Expr;
use crate::sql::DateSample;
use crate::{Value, field, members};

/// Objects that are used as maps can have any number of names. An error looks for the nearest among so many.
const MOST_NAMES: usize = 2000;

/// The rows that a filter's SQL is [bound](Filter::bind_sql) against.
pub trait KnownRows {
    /// Why they cannot be read.
    type Error: From<FilterError>;

    /// Shows `see` the value of each row that matches `filter`, until it returns false. The filter holds no SQL.
    fn show(&self, filter: &Filter, see: &mut dyn FnMut(&[u8]) -> bool) -> Result<(), Self::Error>;

    /// Is called before the values of the field `name` are judged. A file settles that column's type.
    fn prepare(&self, _name: &str) -> Result<(), Self::Error> {
        Ok(())
    }

    /// How the field `name` writes dates, judged by a few rows.
    fn dates(&self, name: &str) -> Result<DateSample, Self::Error> {
        const VALUES: usize = 64;
        let mut sample = DateSample::default();
        let mut take = sample.taking(VALUES);
        self.show(&Filter::all(), &mut move |row| take(&field(row, name)))?;
        Ok(sample)
    }

    /// The field that a [`Comparison`](super::Comparison) of `name` reads.
    fn spelling<'a>(&'a self, name: &'a str) -> &'a str {
        name
    }
}

/// A table that has none.
pub(super) struct NoRows;

impl KnownRows for NoRows {
    type Error = FilterError;

    fn show(&self, _: &Filter, _: &mut dyn FnMut(&[u8]) -> bool) -> Result<(), FilterError> {
        Ok(())
    }
}

/// Whether a row matches `condition`.
pub(super) fn any<R: KnownRows>(rows: &R, condition: Expr) -> Result<bool, R::Error> {
    let mut is_found = false;
    rows.show(&Filter::new(condition), &mut |_| {
        is_found = true;
        false
    })?;
    Ok(is_found)
}

/// Whether the field `name` is other than null in some row. The first row usually tells.
pub(super) fn has_value<R: KnownRows>(rows: &R, name: &str) -> Result<bool, R::Error> {
    let mut is_in_first = false;
    rows.show(&Filter::all(), &mut |row| {
        is_in_first = !field(row, name).is_null();
        false
    })?;
    Ok(is_in_first || any(rows, Expr::IsNull(Expr::field(name).into()).negated())?)
}

/// The kinds of value that the field `name` has. They are all of them, unless one is `wanted`.
pub(super) fn kinds<R: KnownRows>(rows: &R, name: &str, wanted: Kinds) -> Result<Kinds, R::Error> {
    let mut kinds = Kinds::NONE;
    rows.show(&Filter::all(), &mut |row| {
        kinds = kinds | Kinds::of(&field(row, name));
        !kinds.intersects(wanted)
    })?;
    Ok(kinds)
}

/// The first names that rows have, or their objects in the field `parent`, and also any later one that `is_wanted`.
pub(super) fn names<R: KnownRows>(
    rows: &R,
    parent: Option<&str>,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<Vec<String>, R::Error> {
    let mut names = BTreeSet::new();
    rows.show(&Filter::all(), &mut |row| {
        let inner = parent.map(|parent| field(row, parent));
        let object = match &inner {
            None => row,
            Some(Value::Json(text)) => text.as_bytes(),
            Some(_) => return true,
        };
        for (name, _) in members(object).unwrap_or_default() {
            if !names.contains(&*name) && (names.len() < MOST_NAMES || is_wanted(&name)) {
                names.insert(name.into_owned());
            }
        }
        names.len() < 2 * MOST_NAMES
    })?;
    Ok(names.into_iter().collect())
}
