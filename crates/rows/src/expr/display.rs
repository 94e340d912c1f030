//! Expressions as people read them, in a plan.

use std::fmt;

use keyfold_wire::Value;

use super::Expr;
use super::leaf::{Pattern, Shape};

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key => f.write_str("_key"),
            Self::Value => f.write_str("_value"),
            Self::Field(field) => f.write_str(field.name()),
            Self::Literal(literal) => f.write_str(&literal.spelling),
            Self::Match(bytes, Pattern(shape, text)) => {
                let verb = match shape {
                    Shape::Whole => "=",
                    Shape::Prefix => "starts with",
                    Shape::Substring(_) => "contains",
                };
                write!(f, "{} {verb} {}", Nested(bytes), Value::from(&**text))
            }
            Self::Compare(left, op, right) => write!(f, "{} {} {}", Nested(left), op.symbol(), Nested(right)),
            Self::IsNull(operand) => write!(f, "{} is null", Nested(operand)),
            Self::Not(operand) => write!(f, "not {}", Nested(operand)),
            Self::And(operands) => join(f, operands, "and", true),
            Self::Or(operands) => join(f, operands, "or", false),
            _ => todo!(),
        }
    }
}

fn join(f: &mut fmt::Formatter<'_>, operands: &[Expr], word: &str, if_empty: bool) -> fmt::Result {
    let Some((first, rest)) = operands.split_first() else { return write!(f, "{if_empty}") };
    write!(f, "{}", Nested(first))?;
    rest.iter().try_for_each(|operand| write!(f, " {word} {}", Nested(operand)))
}

/// An operand, in brackets unless it is a leaf.
struct Nested<'a>(&'a Expr);

impl fmt::Display for Nested<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.operands().next().is_some() { write!(f, "({})", self.0) } else { self.0.fmt(f) }
    }
}

#[test]
fn a_filter_prints_as_a_condition() {
    use crate::Filter;
    let either = Filter::all().field("qty < 5").and_then(|few| few.or(Filter::all().field("city = Oslo")?));
    let filter = either.unwrap().prefix("eu/").unwrap();
    assert_eq!(filter.expr().to_string(), r#"(_key starts with "eu/") and ((city = "Oslo") or (qty < 5))"#);
}
