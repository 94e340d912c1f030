//! The values of an expression in a batch of rows.

use std::borrow::Cow;

use keyfold_wire::Value;

use crate::{Column, ColumnBuffer};

/// Which rows are null, if any may be.
type Nulls<'a> = Option<Cow<'a, [bool]>>;

/// A [`Column`] that may own its parts, with two more forms that only expressions need.
///
/// Text stays where it is: [`take`](Self::take) copies spans or codes, and never bytes.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the fields are those of `Column`")]
pub enum Vector<'a> {
    /// The same value in every row.
    Constant(Value<'static>),
    /// A null is false in `truths`.
    Booleans { truths: Cow<'a, [bool]>, nulls: Nulls<'a> },
    /// As [`Column::Numbers`].
    Numbers { mantissas: Cow<'a, [i64]>, scale: u8, nulls: Nulls<'a> },
    /// As [`Column::Texts`].
    Texts { bytes: Cow<'a, [u8]>, spans: Cow<'a, [[u32; 2]]>, nulls: Nulls<'a> },
    /// As [`Column::CodedTexts`].
    CodedTexts { bytes: Cow<'a, [u8]>, spans: Cow<'a, [[u32; 2]]>, codes: Cow<'a, [u16]>, nulls: Nulls<'a> },
    /// As [`Column::Values`].
    Values(Cow<'a, [Value<'static>]>),
}

impl<'a> Vector<'a> {
    /// Whether the value in `row` is null.
    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        match self {
            Self::Constant(value) => value.is_null(),
            Self::Values(values) => values[row].is_null(),
            Self::Booleans { nulls, .. }
            | Self::Numbers { nulls, .. }
            | Self::Texts { nulls, .. }
            | Self::CodedTexts { nulls, .. } => nulls.as_ref().is_some_and(|nulls| nulls[row]),
        }
    }

    /// The value in `row`.
    #[inline]
    pub fn value(&self, row: usize) -> Value<'_> {
        match self {
            Self::Constant(Value::Text(text)) => Value::Text(text.as_ref().into()),
            Self::Constant(value) => value.clone(),
            Self::Booleans { .. } if self.is_null(row) => Value::Null,
            Self::Booleans { truths, .. } => truths[row].into(),
            _ => self.column().value(row),
        }
    }

    /// The same `len` values, in a form that [`column`](Self::column) can lend.
    #[must_use]
    pub fn flatten(self, len: usize) -> Self {
        match &self {
            Self::Constant(_) => Vector::from_iter([self.value(0)]).into_taken(&vec![0; len]),
            Self::Booleans { .. } => Self::Values((0..len).map(|row| self.value(row).into_owned()).collect()),
            _ => self,
        }
    }

    /// Lends its values.
    ///
    /// # Panics
    /// If it is a constant or booleans, which must be [flattened](Self::flatten) first.
    #[inline]
    pub fn column(&self) -> Column<'_> {
        match self {
            Self::Numbers { mantissas, scale, nulls } => {
                Column::Numbers { mantissas, scale: *scale, nulls: nulls.as_deref() }
            }
            Self::Texts { bytes, spans, nulls } => Column::Texts { bytes, spans, nulls: nulls.as_deref() },
            Self::CodedTexts { bytes, spans, codes, nulls } => {
                Column::CodedTexts { bytes, spans, codes, nulls: nulls.as_deref() }
            }
            Self::Values(values) => Column::Values(values),
            Self::Constant(_) | Self::Booleans { .. } => {
                unreachable!("a vector is flattened before it is lent")
            }
        }
    }

    /// The values in `rows`, which may come in any order and may repeat.
    #[must_use]
    pub fn take(&self, rows: &[usize]) -> Vector<'_> {
        match self {
            Self::Constant(_) | Self::Booleans { .. } => self.clone().into_taken(rows),
            _ => self.column().take(rows),
        }
    }

    /// The same, keeping any text that it owns.
    #[must_use]
    pub fn into_taken(self, rows: &[usize]) -> Self {
        fn take<'a, T: Clone>(items: &[T], rows: &[usize]) -> Cow<'a, [T]> {
            rows.iter().map(|&row| items[row].clone()).collect()
        }
        let take_nulls = |nulls: Nulls<'a>| nulls.map(|nulls| take(&nulls, rows));
        match self {
            Self::Constant(_) => self,
            Self::Booleans { truths, nulls } => {
                Self::Booleans { truths: take(&truths, rows), nulls: take_nulls(nulls) }
            }
            Self::Numbers { mantissas, scale, nulls } => {
                Self::Numbers { mantissas: take(&mantissas, rows), scale, nulls: take_nulls(nulls) }
            }
            Self::Texts { bytes, spans, nulls } => {
                Self::Texts { bytes, spans: take(&spans, rows), nulls: take_nulls(nulls) }
            }
            Self::CodedTexts { bytes, spans, codes, nulls } => {
                Self::CodedTexts { bytes, spans, codes: take(&codes, rows), nulls: take_nulls(nulls) }
            }
            Self::Values(values) => Self::Values(take(&values, rows)),
        }
    }
}

impl<'a> Column<'a> {
    /// The values in `rows`, which may come in any order and may repeat.
    pub fn take(self, rows: &[usize]) -> Vector<'a> {
        Vector::from(self).into_taken(rows)
    }
}

impl<'a> From<Column<'a>> for Vector<'a> {
    #[inline]
    fn from(column: Column<'a>) -> Self {
        match column {
            Column::Numbers { mantissas, scale, nulls } => {
                Self::Numbers { mantissas: mantissas.into(), scale, nulls: nulls.map(Into::into) }
            }
            Column::Texts { bytes, spans, nulls } => {
                Self::Texts { bytes: bytes.into(), spans: spans.into(), nulls: nulls.map(Into::into) }
            }
            Column::CodedTexts { bytes, spans, codes, nulls } => Self::CodedTexts {
                bytes: bytes.into(),
                spans: spans.into(),
                codes: codes.into(),
                nulls: nulls.map(Into::into),
            },
            Column::Values(values) => Self::Values(values.into()),
        }
    }
}

/// Gives the narrowest form that holds them, which is never a constant or booleans.
impl<'v> FromIterator<Value<'v>> for Vector<'static> {
    fn from_iter<I: IntoIterator<Item = Value<'v>>>(values: I) -> Self {
        let mut buffer = ColumnBuffer::default();
        values.into_iter().for_each(|value| buffer.push(value));
        buffer.into_vector()
    }
}

impl ColumnBuffer {
    /// Finishes it. Its text must have been copied in.
    pub fn into_vector(mut self) -> Vector<'static> {
        self.finish();
        let nulls = (!self.nulls.is_empty()).then_some(self.nulls.into());
        match self.holding {
            crate::Holding::Nulls | crate::Holding::Numbers => {
                Vector::Numbers { mantissas: self.mantissas.into(), scale: self.scale as u8, nulls }
            }
            crate::Holding::TextInPlace | crate::Holding::CopiedText => {
                Vector::Texts { bytes: self.bytes.into(), spans: self.spans.into(), nulls }
            }
            crate::Holding::Values => Vector::Values(self.values.into()),
        }
    }
}
