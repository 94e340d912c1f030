//! Converts between types, chooses overloads, and computes constants.

use std::convert::Infallible;
use std::time::{SystemTime, UNIX_EPOCH};

use keyfold_scalar::{Function, SqlType, Type};
use keyfold_wire::{Number, Value};
use sqlparser::tokenizer::Span;

use super::error::{SqlError, brief, nearest};
use super::scope::Typed;
use crate::Expr;

/// What the binder provides itself, and so is not in the table of functions.
const OTHER_FUNCTIONS: &str = "avg bool_and bool_or coalesce corr count covar_pop covar_samp date dense_rank every max \
    median min now nullif percentile_cont rank row_number stddev stddev_pop stddev_samp sum var_pop var_samp variance";

/// Replaces a node whose operands are all constants by its value, unless that fails.
pub(super) fn folded(node: Expr) -> Expr {
    /// A short call can make long text, of which a statement must not hold many.
    const MAX_GROWTH: usize = 1024;
    let Some(given) =
        node.operands().map(|operand| operand.as_literal().map(text_len)).sum::<Option<usize>>()
    else {
        return node;
    };
    if let Expr::Call(function, arguments) = &node
        && matches!(function.name(), "repeat" | "lpad" | "rpad")
        && let Some(Value::Number(count)) = arguments[1].as_literal()
        && count.to_f64() > MAX_GROWTH as f64
    {
        return node;
    }
    match node.compute(&[], 1).map(|vector| vector.value(0).into_owned()) {
        Ok(value) if text_len(&value) <= given + MAX_GROWTH => in_place_of(&node, value),
        _ => node,
    }
}

/// A constant that keeps the type of `node`, since other parameters would give that another `value`.
fn in_place_of(node: &Expr, value: Value<'static>) -> Expr {
    let Ok(ty) = node.sql_type::<Infallible>(|operand| operand.sql_type(|_| Ok(None)));
    let ty = ty.into_iter().chain(SqlType::of(&value)).max().filter(|ty| ty.is_number());
    let mut constant = Expr::literal(value);
    if let Expr::Literal(literal) = &mut constant {
        literal.cast_to.0 = ty;
    }
    constant
}

pub(crate) fn text_len(value: &Value<'_>) -> usize {
    if let Value::Text(text) | Value::Json(text) = value { text.len() } else { 0 }
}

/// The only overload of a function that serves some syntax.
pub(super) fn internal(name: &str) -> Function {
    Function::overloads(name).next().expect("the binder names only functions that exist")
}

/// Applies conversions in turn. A constant that does not convert is a mistake in the statement.
pub(super) fn converted(
    value: Expr,
    steps: impl IntoIterator<Item = Function>,
    at: Span,
) -> Result<Expr, SqlError> {
    steps.into_iter().try_fold(value, |value, step| {
        let is_constant = value.as_literal().is_some();
        let call = Expr::Call(step, vec![value]);
        if !is_constant {
            return Ok(call);
        }
        let result = call.compute(&[], 1).map_err(|error| SqlError::invalid(error, at))?;
        Ok(Expr::literal(result.value(0).into_owned()))
    })
}

/// Converts `value` as an argument of the type `to` is converted. A row whose value is of another kind fails.
pub fn coerce(value: Typed, to: Type, at: Span) -> Result<Expr, SqlError> {
    let value = if value.ty == to || to.is_dynamic() { value } else { value.quoted() };
    let mismatch = || SqlError::invalid(format!("expected {to}, found {}", value.ty), at);
    let step = Function::coercion(value.ty, to).ok_or_else(mismatch)?;
    converted(value.expr, step, at)
}

/// Calls the function or operator `name`, such as `sqrt` or `*`.
pub fn call(name: &str, mut arguments: Vec<Typed>, at: Span) -> Result<Typed, SqlError> {
    let name = &*name.to_ascii_lowercase();
    if Function::overloads(name).all(Function::is_internal) {
        return Err(no_such_function(name, at));
    }
    let types = Vec::from_iter(arguments.iter().map(|argument| argument.ty));
    if matches!(name, "||" | "concat" | "concat_ws") || Function::resolve(name, &types).is_none() {
        arguments = arguments.into_iter().map(Typed::quoted).collect();
    }
    let has = |types: &[Type]| arguments.iter().any(|argument| types.contains(&argument.ty));
    // `||` takes any value beside text, except that beside JSON a literal is JSON.
    let joins_text = has(&[Type::Text]) || has(&[Type::Unknown, Type::Any]) && !has(&[Type::Json]);
    match name {
        "||" if !joins_text && has(&[Type::Json]) => return Err(SqlError::unsupported("|| on JSON", at)),
        "||" if !joins_text => {}
        "||" | "concat" | "concat_ws" => {
            let as_text = |argument: Typed| {
                let step = Function::cast(argument.ty, Type::Text).flatten();
                Ok(Typed { expr: converted(argument.expr, step, at)?, ty: Type::Text })
            };
            arguments = arguments.into_iter().map(as_text).collect::<Result<_, _>>()?;
        }
        _ => {}
    }
    apply(resolve(name, &arguments, at)?, arguments, at)
}

/// Whether `name` is that of a function, an aggregate or a window function.
pub(super) fn is_function(name: &str) -> bool {
    function_names().any(|known| known == name)
}

fn function_names() -> impl Iterator<Item = &'static str> {
    let names = Function::all().filter(|function| !function.is_internal()).map(Function::name);
    names.chain(OTHER_FUNCTIONS.split(' '))
}

pub(super) fn no_such_function(name: &str, at: Span) -> SqlError {
    if is_function(name) {
        return SqlError::invalid(format!("{name} needs a query's rows, and cannot be used here"), at);
    }
    let offer =
        nearest(name, function_names()).map_or(String::new(), |other| format!("; did you mean {other}?"));
    SqlError::invalid(format!("there is no function {}{offer}", brief(name)), at)
}

pub(super) fn resolve(name: &str, arguments: &[Typed], at: Span) -> Result<Function, SqlError> {
    let types = Vec::from_iter(arguments.iter().map(|argument| argument.ty));
    Function::resolve(name, &types).ok_or_else(|| {
        let message = match types[..] {
            [left, right] if !name.starts_with(char::is_alphabetic) => {
                format!("there is no operator {left} {name} {right}")
            }
            [only] if !name.starts_with(char::is_alphabetic) => format!("there is no operator {name} {only}"),
            _ => {
                let given = brief(Vec::from_iter(types.iter().map(Type::to_string)).join(", "));
                let known = Vec::from_iter(Function::overloads(name).map(Function::id)).join(" or ");
                format!("there is no function {name}({given}); there is {}", known.replace(',', ", "))
            }
        };
        SqlError::invalid(message, at)
    })
}

/// Calls one overload, with its arguments converted.
pub(super) fn apply(function: Function, arguments: Vec<Typed>, at: Span) -> Result<Typed, SqlError> {
    let convert = |(index, argument)| {
        let expr = coerce(argument, function.parameter(index), at)?;
        match expr.as_literal().and_then(|value| function.mistake_in(index, value)) {
            Some(mistake) => Err(SqlError::invalid(mistake, at)),
            None => Ok(expr),
        }
    };
    let exprs = arguments.into_iter().enumerate().map(convert).collect::<Result<_, _>>()?;
    Ok(Typed { expr: folded(Expr::Call(function, exprs)), ty: function.result() })
}

/// `value` as a result shows it. Unknown becomes text, and an interval is spelled in ISO 8601.
pub fn presented(value: Typed) -> Typed {
    match value.ty {
        Type::Unknown => Typed { ty: Type::Text, ..value },
        Type::Interval => {
            Typed { expr: folded(Expr::Call(internal("interval_text"), vec![value.expr])), ..value }
        }
        _ => value,
    }
}

/// `time` to the microsecond, as a [`Type::TimestampTz`].
pub fn instant(time: SystemTime, at: Span) -> Result<Expr, SqlError> {
    let micros = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
    Ok(call("to_timestamp", vec![Typed::constant(Number::from_scaled(micros as i128, 6))], at)?.expr)
}

/// `now()` in a live query, which cannot be evaluated until that has put an [`instant`] in its place.
pub fn live_now() -> Expr {
    Expr::Call(internal("live_now"), Vec::new())
}

/// The months, days and seconds of an interval, as numbers.
pub fn interval_parts(interval: Expr) -> [Expr; 3] {
    let part = |name| folded(Expr::Call(internal(name), vec![interval.clone()]));
    ["interval_months", "interval_days", "interval_seconds"].map(part)
}

/// The interval of so many months, days and seconds.
pub fn interval_of(parts: [Expr; 3]) -> Expr {
    folded(Expr::Call(internal("interval_of"), parts.into()))
}

pub(super) fn not(condition: Expr) -> Expr {
    match condition {
        Expr::Not(opposite) => *opposite,
        _ => folded(Expr::Not(condition.into())),
    }
}
