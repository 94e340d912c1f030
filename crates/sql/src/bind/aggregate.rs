//! Aggregate functions.
//!
//! Most are formulas over counts, sums, minima and maxima. Those are exact, so `stddev_samp` rounds only at its end,
//! and is as quick, and as easy to retract, as a sum.

use keyfold_group::Function;
use keyfold_rows::sql::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};
use keyfold_rows::sql::{self, Span, Typed};
use keyfold_rows::{Expr, Op, Type, Value};

use super::binder::Binder;
use super::frame::Clause;
use super::order::sort_key;
use crate::algebra::Call;
use crate::algebra::exprs::{columns_of, compare, is_null, only_if};
use crate::failure::{Outcome, invalid, refuse, unsupported};
use crate::limits;

/// Each aggregate, and how many arguments it takes.
const AGGREGATES: [(&str, usize); 19] = [
    ("avg", 1),
    ("bool_and", 1),
    ("bool_or", 1),
    ("corr", 2),
    ("count", 1),
    ("covar_pop", 2),
    ("covar_samp", 2),
    ("every", 1),
    ("max", 1),
    ("median", 1),
    ("min", 1),
    ("percentile_cont", 1),
    ("stddev", 1),
    ("stddev_pop", 1),
    ("stddev_samp", 1),
    ("sum", 1),
    ("var_pop", 1),
    ("var_samp", 1),
    ("variance", 1),
];
const UNSUPPORTED: [&str; 8] = [
    "any_value",
    "array_agg",
    "json_agg",
    "json_object_agg",
    "jsonb_agg",
    "mode",
    "percentile_disc",
    "string_agg",
];

pub(super) fn is_aggregate(name: &str) -> bool {
    AGGREGATES.iter().any(|(known, _)| *known == name)
}

/// A call of an aggregate or a window function, without the forms that keyfold lacks.
pub(super) struct Written<'a> {
    pub(super) name: String,
    pub(super) at: Span,
    /// `None` for `*`.
    pub(super) arguments: Vec<Option<&'a ast::Expr>>,
    pub(super) is_distinct: bool,
}

impl<'a> Written<'a> {
    pub(super) fn new(call: &'a ast::Function) -> Outcome<Self> {
        let (name, at) = sql::function_name(call)?;
        let FunctionArguments::List(ast::FunctionArgumentList { duplicate_treatment, args, clauses }) =
            &call.args
        else {
            return invalid(format!("{name} needs its arguments in brackets"), at);
        };
        let features = [
            (call.parameters != FunctionArguments::None, "a second list of arguments"),
            (call.null_treatment.is_some(), "IGNORE NULLS or RESPECT NULLS"),
            (!clauses.is_empty(), "a clause among a function's arguments"),
        ];
        refuse(&features, at)?;
        let arguments = args.iter().map(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Ok(Some(value)),
            FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => Ok(None),
            _ => unsupported(format_args!("the argument {argument}"), at),
        });
        let is_distinct = *duplicate_treatment == Some(ast::DuplicateTreatment::Distinct);
        Ok(Self { arguments: arguments.collect::<Outcome<_>>()?, name, at, is_distinct })
    }
}

impl Binder<'_> {
    /// Binds `call` if it is an aggregate.
    pub(super) fn aggregate(&mut self, call: &ast::Function) -> Outcome<Option<Typed>> {
        let (name, at) = sql::function_name(call)?;
        refuse(&[(UNSUPPORTED.contains(&&*name), &format!("the aggregate {name}"))], at)?;
        if matches!(&*name, "row_number" | "rank" | "dense_rank") {
            return invalid(format!("{name} needs OVER, as in {name}() OVER (ORDER BY …)"), at);
        }
        let Some(&(_, arity)) = AGGREGATES.iter().find(|(known, _)| *known == name) else { return Ok(None) };
        let (written, clause) = (Written::new(call)?, self.frame().clause);
        if !clause.takes_aggregates {
            let advice = if clause.name == "WHERE" { ": use HAVING" } else { "" };
            return invalid(format!("{} cannot have an aggregate{advice}", clause.name), at);
        }
        let has_star = written.arguments.contains(&None) && (name != "count" || written.is_distinct);
        if written.arguments.len() != arity || has_star {
            return invalid(format!("{name} takes {}", ["one value", "two values"][arity - 1]), at);
        }
        refuse(
            &[(
                written.is_distinct && (arity > 1 || name == "percentile_cont"),
                &format!("DISTINCT in {name}"),
            )],
            at,
        )?;
        let (mut nodes, mut fraction) = (Vec::from_iter(written.arguments.iter().flatten().copied()), None);
        match (&*name, &call.within_group[..]) {
            ("percentile_cont", [term]) => {
                fraction = Some((
                    std::mem::replace(&mut nodes[0], &term.expr),
                    sort_key(term, Expr::TRUE)?.descending,
                ));
            }
            ("percentile_cont", _) => {
                return invalid("percentile_cont needs WITHIN GROUP (ORDER BY one value)", at);
            }
            (_, []) => {}
            _ => return invalid(format!("{name} takes no WITHIN GROUP"), at),
        }
        let fraction =
            fraction.map(|(node, is_descending)| self.fraction(node, is_descending)).transpose()?;
        let arguments = self
            .in_clause(Clause::of_rows("an aggregate"), |binder| binder.arguments(&written, &nodes, call))?;
        limits::AGGREGATES.check(self.frame().aggregates.len() + 1, at)?;
        Formula { binder: self, at }.of(&name, arguments, fraction).map(Some)
    }

    /// Each argument, made null in the rows that the aggregate passes over. `count(*)` has none, unless it has a filter.
    fn arguments(
        &mut self,
        written: &Written<'_>,
        nodes: &[&ast::Expr],
        call: &ast::Function,
    ) -> Outcome<Vec<Typed>> {
        let mut arguments = nodes.iter().map(|node| self.bind_own(node)).collect::<Outcome<Vec<_>>>()?;
        let filter = call.filter.as_ref().map(|filter| sql::condition(self, filter)).transpose()?;
        let reads = columns_of(arguments.iter().map(|argument| &argument.expr).chain(&filter));
        if !reads.is_empty() && reads.iter().all(|&id| self.is_outer(id, self.unit.frames.len() - 1)) {
            return unsupported("an aggregate of only an outer query's columns", written.at);
        }
        for argument in &mut arguments {
            let ty = match (&*written.name, argument.ty) {
                ("min" | "max" | "count", Type::Unknown) => Type::Text,
                ("min" | "max" | "count", _) | ("sum" | "avg", Type::Interval) => continue,
                ("bool_and" | "bool_or" | "every", _) => Type::Boolean,
                _ => Type::Number,
            };
            *argument = Typed { expr: sql::coerce(argument.clone(), ty, written.at)?, ty };
        }
        if let Some(filter) = filter {
            arguments.resize(arguments.len().max(1), number(Expr::literal(1)));
            arguments
                .iter_mut()
                .for_each(|argument| argument.expr = only_if(filter.clone(), argument.expr.clone()));
        }
        if written.is_distinct && !matches!(&*written.name, "min" | "max" | "bool_and" | "bool_or" | "every")
        {
            let Typed { expr, ty } = arguments.remove(0);
            let known =
                self.frame().distinct_arguments.iter().find(|(_, known)| *known == expr).map(|&(id, _)| id);
            let once = known.unwrap_or_else(|| {
                let once = self.columns.add(format!("distinct {}", self.columns.spell(&expr)), ty);
                self.frame().distinct_arguments.push((once, expr));
                once
            });
            limits::WINDOWS.check(self.frame().distinct_arguments.len(), written.at)?;
            arguments.push(self.columns.typed(once));
        }
        Ok(arguments)
    }

    fn fraction(&mut self, node: &ast::Expr, is_descending: bool) -> Outcome<Value<'static>> {
        let at = sql::place_of(node);
        let mut fraction = sql::coerce(sql::bind(self, node)?, Type::Number, at)?;
        if is_descending {
            fraction = sql::call("-", vec![number(Expr::literal(1)), number(fraction)], at)?.expr;
        }
        match fraction.as_literal().filter(|&value| (Value::from(0)..=Value::from(1)).contains(value)) {
            Some(fraction) => Ok(fraction.clone()),
            None => invalid("percentile_cont takes a constant from 0 to 1", at),
        }
    }

    /// The column of the current SELECT's aggregate that computes `call`.
    fn aggregate_column(&mut self, call: Call<Expr>, ty: Type) -> Typed {
        let known = self.frame().aggregates.iter().find(|(_, known)| *known == call).map(|&(id, _)| id);
        let id = known.unwrap_or_else(|| {
            let name = match &call {
                Call::Rows => "count(*)".into(),
                Call::Of(function, value) => format!("{}({})", function.name(), self.columns.spell(value)),
                Call::Percentile(fraction, value) => {
                    format!("percentile({fraction}, {})", self.columns.spell(value))
                }
            };
            let id = self.columns.add(name, ty);
            // Only min and max have no type, and they give one of their values.
            self.note_origins(id, call.argument());
            self.frame().aggregates.push((id, call));
            id
        });
        Typed { expr: Expr::Column(id), ty }
    }
}

fn number(expr: Expr) -> Typed {
    Typed { expr, ty: Type::Number }
}

struct Formula<'b, 'a> {
    binder: &'b mut Binder<'a>,
    at: Span,
}

impl Formula<'_, '_> {
    fn of(&mut self, name: &str, arguments: Vec<Typed>, fraction: Option<Value<'static>>) -> Outcome<Typed> {
        let mut arguments = arguments.into_iter();
        let Some(Typed { expr: x, ty }) = arguments.next() else {
            return Ok(self.binder.aggregate_column(Call::Rows, Type::Number));
        };
        let summing = if name == "sum" { Function::Sum } else { Function::Avg };
        let value = match name {
            "min" | "bool_and" | "every" => {
                return Ok(self.binder.aggregate_column(Call::Of(Function::Min, x), ty));
            }
            "max" | "bool_or" => return Ok(self.binder.aggregate_column(Call::Of(Function::Max, x), ty)),
            "count" => self.column(Function::Count, &x),
            "sum" | "avg" if ty == Type::Interval => {
                let parts = sql::interval_parts(x).map(|part| self.column(summing, &part));
                return Ok(Typed { expr: sql::interval_of(parts), ty });
            }
            "sum" | "avg" => self.column(summing, &x),
            "median" | "percentile_cont" => {
                let half = keyfold_rows::Number::from_scaled(5, 1);
                let fraction = fraction.as_ref().and_then(Value::as_number).cloned().unwrap_or(half);
                return Ok(self.binder.aggregate_column(Call::Percentile(fraction, x), Type::Number));
            }
            "var_pop" | "var_samp" | "variance" => self.covariance(&x, &x, name == "var_pop")?,
            "stddev_pop" | "stddev_samp" | "stddev" => {
                let variance = self.covariance(&x, &x, name == "stddev_pop")?;
                self.call("sqrt", [variance])?
            }
            _ => {
                let y = arguments.next().map_or_else(|| x.clone(), |second| second.expr);
                // Only a row that has both counts.
                let [x, y] = [(&x, &y), (&y, &x)]
                    .map(|(own, other)| only_if(is_null(other.clone()).negated(), own.clone()));
                if name == "corr" {
                    self.correlation(&x, &y)?
                } else {
                    self.covariance(&x, &y, name == "covar_pop")?
                }
            }
        };
        Ok(number(value))
    }

    fn column(&mut self, function: Function, value: &Expr) -> Expr {
        self.binder.aggregate_column(Call::Of(function, value.clone()), Type::Number).expr
    }

    fn call<const N: usize>(&self, name: &str, arguments: [Expr; N]) -> Outcome<Expr> {
        Ok(sql::call(name, arguments.map(number).into(), self.at)?.expr)
    }

    /// Null if the divisor is not above zero.
    fn ratio(&self, dividend: Expr, divisor: Expr) -> Outcome<Expr> {
        self.call("/", [dividend, only_if(compare(divisor.clone(), Op::Gt, Expr::literal(0)), divisor)])
    }

    /// `n·Σxy − Σx·Σy`, where `x` and `y` are null in the same rows as `counted`.
    fn co_moment(&mut self, counted: &Expr, x: &Expr, y: &Expr) -> Outcome<Expr> {
        let (count, product) =
            (self.column(Function::Count, counted), self.call("*", [x.clone(), y.clone()])?);
        let [x, y, product] = [x, y, &product].map(|value| self.column(Function::Sum, value));
        self.call("-", [self.call("*", [count, product])?, self.call("*", [x, y])?])
    }

    fn covariance(&mut self, x: &Expr, y: &Expr, is_population: bool) -> Outcome<Expr> {
        let (moment, count) = (self.co_moment(x, x, y)?, self.column(Function::Count, x));
        let freedom = self.call("-", [count.clone(), Expr::literal(i64::from(!is_population))])?;
        self.ratio(moment, self.call("*", [count, freedom])?)
    }

    /// The root is taken last, so that rounding never carries the result past 1.
    fn correlation(&mut self, x: &Expr, y: &Expr) -> Outcome<Expr> {
        let (xy, xx, yy) = (self.co_moment(x, x, y)?, self.co_moment(x, x, x)?, self.co_moment(x, y, y)?);
        let squared = self.ratio(self.call("*", [xy.clone(), xy.clone()])?, self.call("*", [xx, yy])?)?;
        self.call("*", [self.call("sign", [xy])?, self.call("sqrt", [squared])?])
    }
}
