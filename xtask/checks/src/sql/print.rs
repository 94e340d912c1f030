//! Writes queries and tables as SQL.

use super::ast::{Aggregate, AggregateFunction, Body, Expr, From, Join, JoinKind, Query, RankFunction};
use super::ast::{Select, SortKey, Source};
use super::database::Table;
use super::functions::{Argument, Function};
use super::value::{Type, Value};

/// Whose SQL to write. PostgreSQL's differs only so as to mean what keyfold's does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// keyfold's.
    Keyfold,
    /// PostgreSQL's.
    Postgres,
}

pub(super) fn list<T>(items: impl IntoIterator<Item = T>, show: impl FnMut(T) -> String) -> String {
    Vec::from_iter(items.into_iter().map(show)).join(", ")
}

/// `text` between `before` and `after`, or nothing if it is empty.
fn clause(before: &str, text: String, after: &str) -> String {
    if text.is_empty() { text } else { format!("{before}{text}{after}") }
}

impl Dialect {
    /// The text of `query`.
    pub fn query(self, query: &Query) -> String {
        let with = list(&query.with, |named| {
            format!("{}{} AS ({})", named.name, column_list(&named.query), self.query(&named.query))
        });
        let body = match &query.body {
            Body::Select(select) => self.select(select, &query.types),
            Body::Values(rows) => format!("VALUES {}", list(rows, |row| format!("({})", self.exprs(row)))),
            Body::SetOperation { operator, all, sides } => {
                let [left, right] = sides.each_ref().map(|side| match side.body {
                    Body::Select(_) if side.with.is_empty() && side.order.is_empty() => self.query(side),
                    _ => format!("({})", self.query(side)),
                });
                format!(
                    "{left} {}{} {right}",
                    format!("{operator:?}").to_uppercase(),
                    if *all { " ALL" } else { "" }
                )
            }
        };
        [
            clause("WITH ", with, " "),
            body,
            clause(" ORDER BY ", self.order(&query.order), ""),
            clause(" LIMIT ", list(query.limit, |count| count.to_string()), ""),
            clause(" OFFSET ", list(query.offset, |count| count.to_string()), ""),
        ]
        .concat()
    }

    fn select(self, select: &Select, types: &[Type]) -> String {
        let items = select.items.iter().zip(Type::column_names(types));
        let items = list(items, |(item, name)| format!("{} AS {name}", self.expr(item)));
        [
            if select.distinct { "SELECT DISTINCT " } else { "SELECT " }.into(),
            if select.is_star { "*".into() } else { items },
            clause(" FROM ", self.from(&select.from), ""),
            clause(" WHERE ", self.exprs(&select.filter), ""),
            clause(" GROUP BY ", self.exprs(select.group_by.iter().flatten()), ""),
            clause(" HAVING ", self.exprs(&select.having), ""),
        ]
        .concat()
    }

    fn from(self, from: &From) -> String {
        match from {
            From::Source { id, source: Source::Table(name), .. } => format!("{name} x{id}"),
            From::Source { id, source: Source::Named(named), .. } => format!("{} AS x{id}", named.name),
            From::Source { id, source: Source::Subquery(query), .. } => {
                format!("({}) AS x{id}{}", self.query(query), column_list(query))
            }
            From::Join(join) => self.join(join),
        }
    }

    fn join(self, join: &Join) -> String {
        let (left, mut right) = (self.from(&join.left), self.from(&join.right));
        if join.kind == JoinKind::Comma {
            return format!("{left}, {right}");
        }
        if matches!(join.right, From::Join(_)) {
            right = format!("({right})");
        }
        let condition = if !join.using.is_empty() {
            format!(" USING ({})", join.using.join(", "))
        } else if self == Self::Postgres && join.kind == JoinKind::Full {
            // It has full joins only on an equality, so it is given one that always holds.
            let [left, right] = [&join.left, &join.right].map(first_column);
            format!(" ON num_nulls({left}) * 0 = num_nulls({right}) * 0 AND {}", self.exprs(&join.on))
        } else {
            clause(" ON ", self.exprs(&join.on), "")
        };
        format!("{left} {} JOIN {right}{condition}", format!("{:?}", join.kind).to_uppercase())
    }

    fn order(self, keys: &[SortKey]) -> String {
        list(keys, |key| {
            let nulls =
                key.nulls_first.map_or("", |first| if first { " NULLS FIRST" } else { " NULLS LAST" });
            format!("{}{}{nulls}", self.expr(&key.expr), if key.descending { " DESC" } else { "" })
        })
    }

    fn exprs<'a>(self, exprs: impl IntoIterator<Item = &'a Expr>) -> String {
        list(exprs, |expr| self.expr(expr))
    }

    fn expr(self, expr: &Expr) -> String {
        match expr {
            Expr::Column { source, name, .. } => format!("x{source}.{name}"),
            Expr::Merged { name, .. } | Expr::Output { name: Some(name), .. } => name.clone(),
            Expr::Output { index, name: None } => (index + 1).to_string(),
            Expr::Literal(value, kind) => self.literal(value, *kind),
            Expr::Untyped(value, kind) => untyped(value, *kind),
            Expr::Word(word) => (*word).into(),
            Expr::Call { function, of, arguments } => self.call(function, *of, arguments),
            Expr::Scalar(query) => format!("({})", self.query(query)),
            Expr::Exists(query) => format!("(EXISTS ({}))", self.query(query)),
            Expr::In { needle, query, negated } => {
                format!(
                    "({} {}IN ({}))",
                    self.expr(needle),
                    if *negated { "NOT " } else { "" },
                    self.query(query)
                )
            }
            Expr::Aggregate(aggregate) => self.aggregate(aggregate),
            Expr::Rank { function, partition, order } => {
                let name = match function {
                    RankFunction::Rank => "rank",
                    RankFunction::DenseRank => "dense_rank",
                    RankFunction::RowNumber => "row_number",
                };
                let partition = clause("PARTITION BY ", self.exprs(partition), " ");
                format!("{name}() OVER ({partition}{})", clause("ORDER BY ", self.order(order), ""))
            }
        }
    }

    fn literal(self, value: &Value, kind: Type) -> String {
        let text = untyped(value, kind);
        match (value, kind) {
            (Value::Null, _) | (_, Type::Json) => format!("CAST({text} AS {})", self.type_name(kind)),
            (Value::Time(_), _) => format!("{} {text}", self.type_name(kind)),
            _ => text,
        }
    }

    fn call(self, function: &Function, of: Type, arguments: &[Expr]) -> String {
        let argument = |index: usize| {
            let text = self.expr(&arguments[index]);
            // PostgreSQL has several types of number, which overflow and round in their own ways.
            match (self, function.arguments[index], of) {
                (Self::Keyfold, ..) => text,
                (_, Argument::Small, _) => format!("({text})::int"),
                (_, Argument::Of(Type::Integer | Type::Numeric), _)
                | (_, Argument::Same | Argument::Beside, Type::Integer | Type::Numeric) => {
                    format!("({text})::numeric")
                }
                _ => text,
            }
        };
        let mut pieces = if self == Self::Postgres { function.postgres } else { function.text }.split('$');
        let mut text = String::from(pieces.next().unwrap());
        for piece in pieces {
            text += &match piece[..1].parse() {
                Ok(index) => argument(index) + &piece[1..],
                Err(_) => format!("${piece}"),
            };
        }
        text
    }

    fn aggregate(self, aggregate: &Aggregate) -> String {
        use AggregateFunction::*;
        let distinct = if aggregate.distinct { "DISTINCT " } else { "" };
        let filter = clause(" FILTER (WHERE ", self.exprs(&aggregate.filter), ")");
        let arguments = self.exprs(&aggregate.arguments);
        let percentile =
            |at: f64| format!("percentile_cont({at}) WITHIN GROUP (ORDER BY ({arguments}) + 0){filter}");
        let name = match (aggregate.function, self) {
            (Count, _) if arguments.is_empty() => return format!("count(*){filter}"),
            (Avg, Self::Postgres) => {
                return format!("pg_temp.shortest(avg({distinct}round(({arguments})::numeric, 80)){filter})");
            }
            (Median, Self::Postgres) => return percentile(0.5),
            (Percentile(at), _) => return percentile(at),
            (Spread { is_sample, is_root }, _) => {
                format!(
                    "{}_{}",
                    if is_root { "stddev" } else { "var" },
                    if is_sample { "samp" } else { "pop" }
                )
            }
            (BoolAnd, _) => "bool_and".into(),
            (BoolOr, _) => "bool_or".into(),
            (function, _) => format!("{function:?}").to_lowercase(),
        };
        format!("{name}({distinct}{arguments}){filter}")
    }

    fn type_name(self, kind: Type) -> &'static str {
        match (kind, self) {
            (Type::Integer, Self::Keyfold) => "bigint",
            (Type::Integer | Type::Numeric | Type::Float, _) => "numeric",
            (Type::Text, _) => "text",
            (Type::Boolean, _) => "boolean",
            (Type::Date, _) => "date",
            (Type::Timestamp, _) => "timestamp",
            (Type::TimestampTz, _) => "timestamptz",
            (Type::Json, Self::Keyfold) => "json",
            (Type::Json, Self::Postgres) => "jsonb",
        }
    }

    /// The statement that declares `table`. PostgreSQL is not told of the key, so that it cannot build on it.
    pub fn create_table(self, table: &Table) -> String {
        let columns = list(&table.columns, |(name, kind)| format!("{name} {}", self.type_name(*kind)));
        let key = table.key.iter().filter(|_| self == Self::Keyfold);
        let key = clause(", PRIMARY KEY (", list(key, |&column| table.columns[column].0.clone()), ")");
        format!("CREATE TABLE {} ({columns}{key})", table.name)
    }
}

pub(super) fn untyped(value: &Value, kind: Type) -> String {
    match value {
        Value::Text(_) | Value::Time(_) => format!("'{}'", value.spelled(kind).replace('\'', "''")),
        _ => value.to_string(),
    }
}

/// The names of a subquery's columns in brackets, unless its own SELECT gives them.
fn column_list(query: &Query) -> String {
    match &query.body {
        Body::Select(select) if !select.is_star => String::new(),
        _ => format!(" ({})", Type::column_names(&query.types).join(", ")),
    }
}

fn first_column(from: &From) -> String {
    match from {
        From::Source { id, first_column, .. } => format!("x{id}.{first_column}"),
        From::Join(join) => first_column(&join.left),
    }
}
