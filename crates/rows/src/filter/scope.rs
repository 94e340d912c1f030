//! What the names in a filter's SQL stand for: the columns of one table.

use std::collections::HashMap;
use std::time::SystemTime;

use keyfold_scalar::{Kinds, Type};

use super::known_rows::{self, KnownRows};
use crate::DeclaredFields;
use crate::expr::{Expr, SqlCondition};
use crate::sql::ast::{self, Ident};
use crate::sql::{self, NestedFields, Scope, Span, SqlError, Typed, is_named};

/// A parameter is copied for each of its uses, and all those copies may have so many bytes.
const MAX_PARAMETER_BYTES: usize = 16 << 20;

/// Why a condition was not bound.
pub(super) enum Refusal<E> {
    Sql(SqlError),
    Rows(E),
}

impl<E> From<SqlError> for Refusal<E> {
    fn from(error: SqlError) -> Self {
        Self::Sql(error)
    }
}

type Outcome<T, R> = Result<T, Refusal<<R as KnownRows>::Error>>;

pub(super) struct TableScope<'a, R> {
    condition: &'a SqlCondition,
    declared: &'a DeclaredFields,
    rows: &'a R,
    now: Option<SystemTime>,
    /// What has been learnt from the rows, which may take a pass over them.
    spellings: HashMap<(String, bool), String>,
    kinds: HashMap<(String, Kinds), Kinds>,
    plain_dates: HashMap<String, bool>,
    parameter_bytes: usize,
    /// Whether a column has been named, so that an error may be due to its type.
    pub(super) has_columns: bool,
}

impl<'a, R: KnownRows> TableScope<'a, R> {
    pub(super) fn new(
        condition: &'a SqlCondition,
        declared: &'a DeclaredFields,
        rows: &'a R,
        now: Option<SystemTime>,
    ) -> Self {
        let (spellings, kinds, plain_dates, parameter_bytes, has_columns) = Default::default();
        Self { condition, declared, rows, now, spellings, kinds, plain_dates, parameter_bytes, has_columns }
    }

    pub(super) fn bind(&mut self) -> Outcome<Expr, R> {
        let condition = self.condition;
        sql::parse_expr(&condition.text, |node| sql::condition(self, &node))?
    }

    /// The column that `name` stands for, as the table spells it.
    fn spelling(&mut self, name: &Ident) -> Outcome<String, R> {
        let written = (name.value.clone(), name.quote_style.is_some());
        if let Some(known) = self.spellings.get(&written) {
            return Ok(known.clone());
        }
        let names = self.candidates(name).map_err(Refusal::Rows)?;
        let message = match sql::best_matches(name, names.iter().map(|name| (name.as_str(), ())))[..] {
            [(only, ())] => return Ok(self.spellings.entry(written).or_insert(only.into()).clone()),
            [(first, ()), (second, ()), ..] => {
                format!("the column {:?} is ambiguous: it could be {first} or {second}", name.value)
            }
            [] => format!("there is no column {:?}{}", name.value, self.advice(name, &names)),
        };
        Err(SqlError::invalid(message, name.span).into())
    }

    /// Some columns, among which are those that `name` may stand for. A table with no rows has every column.
    fn candidates(&self, name: &Ident) -> Result<Vec<String>, R::Error> {
        if !self.declared.names().is_empty() {
            Ok(self.declared.names().into())
        } else if known_rows::has_value(self.rows, &name.value)? || !known_rows::any(self.rows, Expr::TRUE)? {
            Ok(vec![name.value.clone()])
        } else {
            known_rows::names(self.rows, None, |candidate| is_named(name, candidate))
        }
    }

    fn advice(&self, name: &Ident, names: &[String]) -> String {
        match sql::column_advice(name, names) {
            nearest if !nearest.is_empty() => nearest,
            _ if name.quote_style.is_some() || !self.declared.names().is_empty() => {
                ". Text goes in single quotes".into()
            }
            _ => format!(
                ". Text goes in single quotes. To ask for a field that no row has, write _value->'{}'",
                name.value
            ),
        }
    }

    /// What `path` reaches inside the field `parent`, as a field of its own, which an index can serve.
    fn nested(&mut self, parent: &str, path: &[Ident]) -> Outcome<String, R> {
        Ok(format!("{parent}.{}", sql::spelled_members(parent, path, self)?.join(".")))
    }
}

impl<R: KnownRows> NestedFields for TableScope<'_, R> {
    type Error = Refusal<R::Error>;

    fn has_value(&mut self, field: &str) -> Outcome<bool, R> {
        known_rows::has_value(self.rows, field).map_err(Refusal::Rows)
    }

    fn member_names(&mut self, field: &str, wanted: &Ident) -> Outcome<Vec<String>, R> {
        known_rows::names(self.rows, Some(field), |name| is_named(wanted, name)).map_err(Refusal::Rows)
    }
}

impl<R: KnownRows> Scope for TableScope<'_, R> {
    type Error = Refusal<R::Error>;

    fn intercept(&mut self, node: &ast::Expr) -> Outcome<Option<Typed>, R> {
        let refusal = match node {
            _ if self.parameter_bytes > MAX_PARAMETER_BYTES => SqlError::limit(
                "the uses of a filter's parameters are past the limit of 16 MiB",
                Span::empty(),
            ),
            ast::Expr::Subquery(_)
            | ast::Expr::In { target: ast::InTarget::Subquery(_), .. }
            | ast::Expr::Exists { .. } => {
                SqlError::unsupported("a subquery in a filter", sql::place_of(node))
            }
            _ => return Ok(None),
        };
        Err(refusal.into())
    }

    fn column(&mut self, path: &[Ident]) -> Outcome<(Typed, usize), R> {
        let (name, inner) = (&path[0], &path[1..]);
        if is_named(name, "_key") {
            return Ok((Typed { expr: Expr::Key, ty: Type::Text }, 1));
        } else if is_named(name, "_value") {
            return Ok((Typed { expr: Expr::Value, ty: Type::Json }, 1));
        } else if is_named(name, "_version") || is_named(name, "_timestamp") {
            return Err(SqlError::unsupported(format_args!("{} in a filter", name.value), name.span).into());
        }
        self.has_columns = true;
        let column = self.spelling(name)?;
        self.rows.prepare(&column).map_err(Refusal::Rows)?;
        let ty = self.declared.type_of(&column);
        let has_dots = column.contains('.') || inner.iter().any(|part| part.value.contains('.'));
        if inner.is_empty() || has_dots || !matches!(ty, Type::Any | Type::Json) {
            return Ok((Typed { expr: Expr::field(self.declared.bind(&column)), ty }, 1));
        }
        Ok((Typed { expr: Expr::field(self.nested(&column, inner)?), ty: Type::Any }, path.len()))
    }

    fn parameter(&mut self, number: usize) -> Option<Typed> {
        let value = self.condition.parameters.get(number.checked_sub(1)?)?;
        self.parameter_bytes += value.to_string().len();
        Some(Typed::constant(value.clone()))
    }

    fn now(&mut self, at: Span) -> Outcome<Expr, R> {
        let now = self.now.ok_or_else(|| SqlError::unsupported("now() in a subscription", at))?;
        Ok(sql::instant(now, at)?)
    }

    fn kinds(&mut self, column: &Expr, wanted: Kinds) -> Outcome<Option<Kinds>, R> {
        let Expr::Field(field) = column else { return Ok(None) };
        let question = (field.name().to_owned(), wanted);
        let kinds = match self.kinds.get(&question) {
            Some(&known) => known,
            None => known_rows::kinds(self.rows, field.name(), wanted).map_err(Refusal::Rows)?,
        };
        self.kinds.insert(question, kinds);
        Ok(Some(kinds).filter(|&kinds| kinds != Kinds::NONE))
    }

    fn has_plain_dates(&mut self, column: &Expr) -> Outcome<bool, R> {
        // With no `now` it is a subscription, which must also suit the rows that are yet to come.
        let (Expr::Field(field), Some(_)) = (column, self.now) else { return Ok(false) };
        if let Some(&known) = self.plain_dates.get(field.name()) {
            return Ok(known);
        }
        let is_plain = self.rows.dates(field.name()).map_err(Refusal::Rows)?.has_plain_dates();
        self.plain_dates.insert(field.name().into(), is_plain);
        Ok(is_plain)
    }
}
