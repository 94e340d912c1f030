//! Expressions as people read them, in a plan.

use std::fmt;

use keyfold_scalar::{Function, Vector};
use keyfold_wire::Value;

use super::Expr;
use super::leaf::{Pattern, Shape};

impl Expr {
    /// Prints it with each [`Expr::Column`] under its name in `columns`. One that has none prints as `#0`.
    pub fn display_with<'a>(&'a self, columns: &'a [String]) -> impl fmt::Display + 'a {
        Shown { expr: self, columns, is_operand: false }
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.display_with(&[]).fmt(f)
    }
}

#[derive(Clone, Copy)]
struct Shown<'a> {
    expr: &'a Expr,
    columns: &'a [String],
    /// It needs brackets if it has an operator of its own.
    is_operand: bool,
}

impl fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operand = |expr| Self { expr, is_operand: true, ..*self };
        let alone = |expr| Self { expr, is_operand: false, ..*self };
        match self.expr {
            Expr::Key => f.write_str("_key"),
            Expr::Value => f.write_str("_value"),
            Expr::Field(field) => f.write_str(field.name()),
            Expr::Column(place) => match self.columns.get(*place) {
                Some(name) => f.write_str(name),
                None => write!(f, "#{place}"),
            },
            Expr::Literal(literal) if literal.value.as_number().is_some() => f.write_str(&literal.spelling),
            Expr::Literal(literal) => Constant(&literal.value).fmt(f),
            Expr::And(operands) if operands.is_empty() => f.write_str("true"),
            Expr::Or(operands) if operands.is_empty() => f.write_str("false"),
            Expr::Coalesce(operands) => list(f, "coalesce", operands.iter().map(alone)),
            Expr::Call(function, arguments)
                if function.name().starts_with(char::is_alphabetic) || !matches!(arguments.len(), 1 | 2) =>
            {
                list(f, function.name(), arguments.iter().map(alone))
            }
            Expr::Case(operands) => {
                f.write_str("case")?;
                let (branches, otherwise) = operands.as_chunks();
                for [condition, value] in branches {
                    write!(f, " when {} then {}", alone(condition), alone(value))?;
                }
                otherwise.iter().try_for_each(|value| write!(f, " else {}", alone(value)))?;
                f.write_str(" end")
            }
            _ if self.is_operand => write!(f, "({})", alone(self.expr)),
            Expr::Sql(condition) => f.write_str(&condition.text),
            Expr::Call(function, arguments) => match &arguments[..] {
                [only] => write!(f, "{}{}", function.name(), operand(only)),
                _ => join(f, arguments.iter().map(operand), &format!(" {} ", function.name())),
            },
            Expr::Match(bytes, Pattern(shape, text)) => {
                let verb = match shape {
                    Shape::Whole => "=",
                    Shape::Prefix => "starts with",
                    Shape::Substring(_) => "contains",
                };
                write!(f, "{} {verb} {}", operand(bytes), Constant(&Value::from(&**text)))
            }
            Expr::Compare(left, op, right) => {
                write!(f, "{} {} {}", operand(left), op.symbol(), operand(right))
            }
            Expr::Same(left, right) => write!(f, "{} is not distinct from {}", operand(left), operand(right)),
            Expr::In(subject, set) => {
                write!(f, "{} in ", operand(subject))?;
                list(f, "", set.values().iter().map(Constant))
            }
            Expr::IsNull(subject) => write!(f, "{} is null", operand(subject)),
            Expr::Not(subject) => write!(f, "not {}", operand(subject)),
            Expr::And(operands) => join(f, operands.iter().map(operand), " and "),
            Expr::Or(operands) => join(f, operands.iter().map(operand), " or "),
        }
    }
}

fn list(f: &mut fmt::Formatter<'_>, name: &str, items: impl Iterator<Item: fmt::Display>) -> fmt::Result {
    write!(f, "{name}(")?;
    join(f, items, ", ")?;
    f.write_str(")")
}

fn join(f: &mut fmt::Formatter<'_>, items: impl Iterator<Item: fmt::Display>, between: &str) -> fmt::Result {
    items
        .enumerate()
        .try_for_each(|(place, item)| write!(f, "{}{item}", if place > 0 { between } else { "" }))
}

/// A value as SQL writes it.
struct Constant<'a>(&'a Value<'a>);

impl fmt::Display for Constant<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Value::Text(_) if let Some(text) = interval_text(self.0) => {
                write!(f, "interval {}", Constant(&text))
            }
            Value::Text(text) => write!(f, "'{}'", text.replace('\'', "''")),
            Value::Json(json) => write!(f, "json '{}'", json.replace('\'', "''")),
            other => write!(f, "{other}"),
        }
    }
}

/// The ISO 8601 of `value`, if it is an interval in the form that sorts. A constant does not know its type.
fn interval_text(value: &Value<'_>) -> Option<Value<'static>> {
    let call = |name, value| {
        let result = Function::overloads(name).next()?.call(&[Vector::Constant(value)], 1).ok()?;
        Some(result.value(0).into_owned())
    };
    let text = call("interval_text", value.clone().into_owned())?;
    (call("cast_interval", text.clone())? == *value).then_some(text)
}

#[test]
fn a_filter_prints_as_a_condition() {
    use crate::Filter;
    let either = Filter::all().field("qty < 5").and_then(|few| few.or(Filter::all().field("city = Oslo")?));
    let filter = either.unwrap().prefix("eu/").unwrap();
    assert_eq!(filter.expr().to_string(), "(_key starts with 'eu/') and ((city = 'Oslo') or (qty < 5))");
}

#[test]
fn columns_print_by_name() {
    let listed = Expr::In(Expr::Column(0).into(), ["it's".into(), 1.into()].into_iter().collect());
    let either = Expr::Coalesce(vec![Expr::Column(1), Expr::literal(0)]);
    let case = Expr::Case(vec![listed, either, Expr::Same(Expr::Column(0).into(), Expr::Key.into())]);
    assert_eq!(
        case.display_with(&["a".into()]).to_string(),
        "case when a in (1, 'it''s') then coalesce(#1, 0) else a is not distinct from _key end"
    );
}
