//! Gives a filter the meaning that it has on a declared table.

use super::{FieldTest, Filter, FilterError};
use crate::DeclaredFields;
use crate::expr::{Expr, Field, Literal};
use crate::parse::is_date;

impl Filter {
    /// The same filter, with the casts of `declared` on the fields and values of its [comparisons](Self::comparisons).
    /// It fails if such a value is not of its field's type. Any other field has the cast that its name carries.
    pub fn bind(&self, declared: &DeclaredFields) -> Result<Self, FilterError> {
        if !declared.binds_any(self.0.fields.0.names()) {
            return Ok(self.clone());
        }
        for test in self.comparisons().into_iter().filter(|test| !test.value().is_null()) {
            if declared.is_date(test.field())
                && !test.value().as_str().is_some_and(|text| is_date(text.as_bytes()))
            {
                return Err(FilterError::NotADate(test.as_written()));
            }
            if let Some(cast) = declared.cast(test.field()).filter(|cast| cast.apply(test.value()).is_null())
            {
                return Err(FilterError::NotATime { comparison: test.as_written(), kind: cast.type_name() });
            }
        }
        let mut expr = self.written().clone();
        add_casts(&mut expr, declared);
        Ok(Self::new(expr))
    }
}

fn add_casts(expr: &mut Expr, declared: &DeclaredFields) {
    match FieldTest::of(expr).map(|test| declared.cast(test.field())) {
        None => expr.operands_mut().for_each(|operand| add_casts(operand, declared)),
        Some(None) => {}
        Some(Some(cast)) => expr.visit_leaves(&mut |leaf| match leaf {
            Expr::Field(field) => *field = Field::short(cast.of(field.name()), true),
            Expr::Literal(literal) => **literal = Literal::new(cast.apply(&literal.value)),
            _ => {}
        }),
    }
}
