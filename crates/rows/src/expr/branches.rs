//! Puts the values of the branches of a CASE or a COALESCE back in the order of their rows.

use keyfold_scalar::{ColumnBuffer, Vector, rescale};
use keyfold_wire::Value;

use super::texts::Texts;

/// Each branch's rows, and a value for each. No row is in two branches, and one that is in none is null.
#[derive(Default)]
pub(super) struct Branches<'a>(Vec<(Vec<usize>, Vector<'a>)>);

impl<'a> Branches<'a> {
    pub(super) fn add(&mut self, rows: Vec<usize>, values: Vector<'a>) {
        if !rows.is_empty() && !matches!(values, Vector::Constant(Value::Null)) {
            self.0.push((rows, values));
        }
    }

    pub(super) fn merge(mut self, len: usize) -> Vector<'a> {
        match &self.0[..] {
            [] => Vector::Constant(Value::Null),
            [(rows, _)] if rows.len() == len => self.0.swap_remove(0).1,
            _ => (self.numbers(len).or_else(|| self.booleans(len)).or_else(|| self.constants(len)))
                .unwrap_or_else(|| self.any(len)),
        }
    }

    fn nulls(&self, len: usize) -> Option<Vec<bool>> {
        let may_be_null = |values: &Vector<'_>| {
            matches!(values, Vector::Numbers { nulls: Some(_), .. } | Vector::Booleans { nulls: Some(_), .. })
        };
        let covered: usize = self.0.iter().map(|(rows, _)| rows.len()).sum();
        (covered < len || self.0.iter().any(|(_, values)| may_be_null(values))).then(|| {
            let mut nulls = vec![true; len];
            for (rows, values) in &self.0 {
                rows.iter().enumerate().for_each(|(place, &row)| nulls[row] = values.is_null(place));
            }
            nulls
        })
    }

    fn numbers(&self, len: usize) -> Option<Vector<'a>> {
        let scale_of = |values: &Vector<'_>| match values {
            Vector::Numbers { scale, .. } => Some(*scale),
            Vector::Constant(Value::Number(number)) => Some(number.as_scaled()?.1),
            _ => None,
        };
        let scale = self.0.iter().try_fold(0, |most, (_, values)| Some(scale_of(values)?.max(most)))?;
        let mut merged = vec![0; len];
        for (rows, values) in &self.0 {
            let factor = rescale(1, scale_of(values)?.into(), scale.into())?;
            if let Vector::Numbers { mantissas, .. } = values {
                for (&row, mantissa) in rows.iter().zip(mantissas.iter()) {
                    merged[row] = mantissa.checked_mul(factor)?;
                }
            } else {
                let mantissa = values.value(0).as_number()?.as_scaled()?.0.checked_mul(factor)?;
                rows.iter().for_each(|&row| merged[row] = mantissa);
            }
        }
        Some(Vector::Numbers { mantissas: merged.into(), scale, nulls: self.nulls(len).map(Into::into) })
    }

    fn booleans(&self, len: usize) -> Option<Vector<'a>> {
        let mut merged = vec![false; len];
        for (rows, values) in &self.0 {
            match values {
                Vector::Booleans { truths, .. } => {
                    rows.iter().zip(truths.iter()).for_each(|(&row, &truth)| merged[row] = truth);
                }
                Vector::Constant(Value::Bool(truth)) => rows.iter().for_each(|&row| merged[row] = *truth),
                _ => return None,
            }
        }
        Some(Vector::Booleans { truths: merged.into(), nulls: self.nulls(len).map(Into::into) })
    }

    /// Each text is kept once, however many rows have it.
    fn constants(&self, len: usize) -> Option<Vector<'a>> {
        self.0.iter().all(|(_, values)| matches!(values, Vector::Constant(_))).then(|| {
            let mut choices = vec![self.0.len(); len];
            for (branch, (rows, _)) in self.0.iter().enumerate() {
                rows.iter().for_each(|&row| choices[row] = branch);
            }
            let null = choices.contains(&self.0.len()).then_some(Value::Null);
            Vector::from_iter(self.0.iter().map(|(_, values)| values.value(0)).chain(null))
                .into_taken(&choices)
        })
    }

    fn any(&self, len: usize) -> Vector<'a> {
        let mut origins = vec![None; len];
        for (branch, (rows, _)) in self.0.iter().enumerate() {
            rows.iter().enumerate().for_each(|(place, &row)| origins[row] = Some((branch, place)));
        }
        let texts = Vec::from_iter(self.0.iter().map(|(_, values)| Texts::of(values)));
        let mut merged = ColumnBuffer::default();
        for origin in origins {
            match origin.filter(|&(branch, place)| !self.0[branch].1.is_null(place)) {
                None => merged.push_null(),
                Some((branch, place)) => match texts[branch] {
                    Some(texts) => merged.push_text(texts.get(place).as_bytes()),
                    None => merged.push(self.0[branch].1.value(place)),
                },
            }
        }
        merged.into_vector()
    }
}
