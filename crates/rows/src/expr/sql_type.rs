//! The [`SqlType`] of an expression, from those of its operands.

use keyfold_scalar::{SqlType, Type};

use super::Expr;

impl Expr {
    /// The narrowest type that holds all its values, or `None` if it is always null. `type_of` gives that of an operand.
    /// It is not for a column or a field, whose type its caller must know.
    pub fn sql_type<E>(
        &self,
        mut type_of: impl FnMut(&Expr) -> Result<Option<SqlType>, E>,
    ) -> Result<Option<SqlType>, E> {
        use SqlType::*;
        let mut widest = |operands: &mut dyn Iterator<Item = &Expr>| {
            let mut found = None;
            for operand in operands {
                found = found.into_iter().chain(type_of(operand)?).reduce(SqlType::widened);
            }
            Ok(found)
        };
        let (function, operands) = match self {
            Self::Literal(literal) => return Ok(literal.sql_type()),
            Self::Case(operands) => return widest(&mut operands.chunks(2).flat_map(<[Self]>::last)),
            Self::Coalesce(operands) => return widest(&mut operands.iter()),
            Self::Call(function, operands) => (*function, operands),
            _ => return Ok(Some(Boolean)),
        };
        let least = match function.name() {
            "greatest" | "least" => return widest(&mut operands.iter()),
            _ if function.result() != Type::Number => return Ok(Some(function.result().into())),
            "-" if function.parameter(0) == Type::Date => return Ok(Some(Integer)),
            "+" | "-" | "%" | "mod" | "div" | "abs" | "sign" | "as_numeric" => Integer,
            // Arithmetic here never overflows, and a product of two integers often would.
            "*" => BigInt,
            "round" | "trunc" | "ceil" | "ceiling" | "floor" if operands.len() == 1 => Integer,
            "length" | "char_length" | "character_length" | "octet_length" | "strpos" | "ascii"
            | "width_bucket" | "json_array_length" | "jsonb_array_length" => return Ok(Some(Integer)),
            "/" | "sqrt" | "cbrt" | "exp" | "ln" | "log" | "log10" | "sin" | "cos" | "tan" | "asin"
            | "acos" | "atan" | "atan2" | "degrees" | "radians" => return Ok(Some(Double)),
            name => return Ok(Some(SqlType::made_by(name).unwrap_or(Numeric))),
        };
        let found = widest(&mut operands.iter())?;
        Ok(Some(found.filter(|ty| ty.is_number()).map_or(Numeric, |ty| ty.widened(least))))
    }
}
