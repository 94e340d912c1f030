//! The parts of CREATE TABLE and ALTER TABLE: columns, a primary key and settings.

use std::time::Duration;

use keyfold_rows::sql::ast::{
    ColumnDef, ColumnOption, ColumnOptionDef, Expr, Ident, IndexColumn, OrderByExpr, PrimaryKeyConstraint,
    SqlOption, TableConstraint,
};
use keyfold_rows::sql::{Span, place_of};
use keyfold_rows::{Type, Value};
use keyfold_sql::sql_error;
use keyfold_table::Result;

use super::assign::{assign, constant};
use super::literals::in_default;
use super::run::Run;
use super::syntax::{column_name, opening};
use super::target::find_column;
use crate::{Column, ColumnDefault, ColumnType, Schema};

/// A declaration that a statement is making.
#[derive(Default)]
pub(super) struct Declaration {
    pub(super) columns: Vec<Column>,
    key: Vec<Ident>,
}

impl Declaration {
    pub(super) fn of(schema: &Schema) -> Self {
        let key = schema.key().map(|name| Ident::with_quote('"', name)).collect();
        Self { columns: schema.columns().to_vec(), key }
    }

    pub(super) fn is_in_key(&self, place: usize) -> bool {
        self.key.iter().any(|name| name.value.eq_ignore_ascii_case(&self.columns[place].name))
    }

    pub(super) fn add_column(&mut self, run: &Run<'_>, definition: ColumnDef) -> Result<()> {
        let ColumnDef { name, data_type, options } = definition;
        let kind = data_type.to_string().parse().map_err(|error| run.invalid(error, name.span))?;
        let (mut column, mut is_said_nullable) = (Column::new(&name.value, kind), false);
        for ColumnOptionDef { name: constraint, option } in options {
            run.refuse_any(&[(constraint.is_some(), "a name for a constraint")])?;
            match option {
                ColumnOption::Null => is_said_nullable = true,
                ColumnOption::NotNull => column.is_nullable = false,
                ColumnOption::Default(value) => column.default = default(run, &column, &value)?,
                ColumnOption::PrimaryKey(key) => {
                    self.set_key(run, key, Some(&name))?;
                    column.is_nullable = false;
                }
                ColumnOption::ForeignKey(_) => return Err(run.unsupported("REFERENCES", name.span)),
                other => return Err(run.unsupported(opening(&other), name.span)),
            }
        }
        if is_said_nullable && !column.is_nullable {
            return Err(
                run.invalid(format_args!("the column {name} is declared both null and not null"), name.span)
            );
        }
        self.columns.push(column);
        Ok(())
    }

    pub(super) fn add_constraint(&mut self, run: &Run<'_>, constraint: TableConstraint) -> Result<()> {
        let feature = match constraint {
            TableConstraint::PrimaryKey(key) => return self.set_key(run, key, None),
            TableConstraint::Unique(_) => "UNIQUE".into(),
            TableConstraint::ForeignKey(_) => "FOREIGN KEY … REFERENCES".into(),
            TableConstraint::Check(_) => "CHECK".into(),
            other => other.to_string(),
        };
        Err(run.unsupported(feature, Span::empty()))
    }

    /// A name for the key is taken, since it changes nothing: no statement can use one.
    fn set_key(&mut self, run: &Run<'_>, key: PrimaryKeyConstraint, column: Option<&Ident>) -> Result<()> {
        let PrimaryKeyConstraint {
            name: _,
            index_name,
            index_type,
            columns,
            include,
            index_options,
            characteristics,
        } = key;
        run.refuse_some(characteristics)?;
        run.refuse_any(&[
            (!include.is_empty(), "INCLUDE"),
            (
                index_name.is_some() || index_type.is_some() || !index_options.is_empty(),
                "an index option for a primary key",
            ),
        ])?;
        let name = |part: IndexColumn| match part {
            IndexColumn {
                column: OrderByExpr { expr: Expr::Identifier(name), options, with_fill: None },
                operator_class: None,
            } if options.sort.is_none() && options.nulls_first.is_none() => Ok(name),
            _ => Err(run.unsupported(format_args!("{part} in a primary key"), place_of(&part.column.expr))),
        };
        let key = column
            .cloned()
            .map(Ok)
            .into_iter()
            .chain(columns.into_iter().map(name))
            .collect::<Result<Vec<_>>>()?;
        if !self.key.is_empty() {
            return Err(run.invalid(
                "a table has only one primary key",
                key.first().map_or(Span::empty(), |it| it.span),
            ));
        }
        self.key = key;
        Ok(())
    }

    pub(super) fn schema(&self, run: &Run<'_>) -> Result<Schema> {
        let name = |name| Ok(&self.columns[find_column(run, &self.columns, name)?].name);
        Schema::new(self.columns.clone(), self.key.iter().map(name).collect::<Result<Vec<_>>>()?)
    }
}

/// The default that `value` gives `column`: a constant, or the time of each write.
pub(super) fn default(run: &Run<'_>, column: &Column, value: &Expr) -> Result<Option<ColumnDefault>> {
    match &*value.to_string().to_lowercase().replace(['(', ')'], "") {
        "now" | "current_timestamp" | "localtimestamp" => return Ok(Some(ColumnDefault::Now)),
        "current_date" if column.kind == ColumnType::Date => return Ok(Some(ColumnDefault::Now)),
        _ => {}
    }
    let typed = in_default(run.parameters, value, column.kind);
    let (given, mut json) = (evaluate(run, &typed)?, Vec::new());
    if given.0.is_null() {
        return Ok(None);
    }
    assign(given, column, &mut json).map_err(|error| run.invalid(error, place_of(value)))?;
    Ok(Some(ColumnDefault::Json(String::from_utf8_lossy(&json).into())))
}

fn evaluate<'a>(run: &Run<'_>, value: &'a Expr) -> Result<(Value<'a>, Type)> {
    let given = constant(value, run.parameters, None).map_err(|error| sql_error(&error, run.text))?;
    given.ok_or_else(|| run.invalid(format_args!("{value} cannot be computed"), place_of(value)))
}

/// One of a table's settings.
pub(super) enum Setting {
    Ttl(Option<Duration>),
    History(Option<Duration>),
    Partitions(u32),
    Replicas(u32),
}

impl Setting {
    pub(super) fn parse(run: &Run<'_>, option: &SqlOption) -> Result<Self> {
        let SqlOption::KeyValue { key, value } = option else {
            return Err(run.unsupported(option, Span::empty()));
        };
        Self::new(run, &column_name(run, key)?, evaluate(run, value)?.0)
    }

    /// A null takes the setting away.
    pub(super) fn new(run: &Run<'_>, name: &Ident, value: Value<'_>) -> Result<Self> {
        let wrong = |wanted: &str| run.invalid(format_args!("{name} is {wanted}, not {value}"), name.span);
        let duration = || match value.as_str() {
            _ if value.is_null() => Ok(None),
            Some("none") => Ok(None),
            text => (text
                .and_then(|text| humantime::parse_duration(text).ok())
                .filter(|time| time.as_millis() > 0))
            .map(Some)
            .ok_or_else(|| wrong("a time such as '90s', '1h' or '30d'")),
        };
        let count = || {
            let count = value.as_number().and_then(|number| u32::try_from(number.as_i64()?).ok());
            count.filter(|&count| count > 0).ok_or_else(|| wrong("a whole number from 1"))
        };
        match &*name.value.to_lowercase() {
            "ttl" => duration().map(Self::Ttl),
            "keep_history" => duration().map(Self::History),
            "partitions" => count().map(Self::Partitions),
            "replicas" => count().map(Self::Replicas),
            _ => Err(run.invalid(
                format_args!(
                    "a table has no setting {name}: there are ttl, keep_history, partitions and replicas"
                ),
                name.span,
            )),
        }
    }
}
