//! Gives a filter the meaning that it has on a declared table.

use super::{Filter, FilterError};
use crate::DeclaredFields;
use crate::expr::{Expr, Field, Literal};
use crate::parse::is_date;

impl Filter {
    /// The same filter, with the casts of `declared` on its fields and on the values beside them. It fails if such a
    /// value is not of its field's type.
    pub fn bind(&self, declared: &DeclaredFields) -> Result<Self, FilterError> {
        if !declared.binds_any(self.fields()) {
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
        let (mut expr, mut last_cast) = (self.expr().clone(), None);
        // In a filter, each literal comes straight after its field.
        expr.visit_leaves(&mut |leaf| match leaf {
            Expr::Field(field) => {
                last_cast = declared.cast(field.name());
                if let Some(cast) = last_cast {
                    *field = Field::new(cast.of(field.name()), true);
                }
            }
            Expr::Literal(literal) if let Some(cast) = last_cast => {
                **literal = Literal::new(cast.apply(&literal.value));
            }
            _ => {}
        });
        Ok(Self::new(expr))
    }
}
