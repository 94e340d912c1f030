//! Columns of a batch of rows.

use std::ops::Range;

use keyfold_wire::{Number, Value};

use crate::Datum;
use crate::cpu::prefetch_all;

/// The most keys that are looked up at once. What so many rows touch, and the next batch, fit the nearest cache.
pub(crate) const BATCH_ROWS: usize = 128;

/// One field of many rows, borrowed from the caller.
#[derive(Clone, Copy, Debug)]
pub struct Column<'a> {
    pub(crate) data: Data<'a>,
    pub(crate) nulls: Option<&'a [bool]>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Data<'a> {
    Decimals { units: &'a [i64], scale: u8 },
    Floats(&'a [f64]),
    Booleans(&'a [bool]),
    Texts { bytes: &'a [u8], spans: &'a [[u32; 2]] },
    CodedTexts { bytes: &'a [u8], spans: &'a [[u32; 2]], codes: &'a [u16] },
    Values(&'a [Value<'a>]),
}

impl<'a> Column<'a> {
    /// Integers.
    pub fn integers(integers: &'a [i64]) -> Self {
        Self::decimals(integers, 0)
    }

    /// Decimals, each of them `units / 10^scale`.
    pub fn decimals(units: &'a [i64], scale: u8) -> Self {
        Self { data: Data::Decimals { units, scale }, nulls: None }
    }

    /// Binary floats.
    pub fn floats(floats: &'a [f64]) -> Self {
        Self { data: Data::Floats(floats), nulls: None }
    }

    /// Booleans.
    pub fn booleans(booleans: &'a [bool]) -> Self {
        Self { data: Data::Booleans(booleans), nulls: None }
    }

    /// Texts, each of them a start and an end in `bytes`, where it must be UTF-8.
    ///
    /// # Panics
    /// When the column is grouped, if a span reaches outside `bytes`.
    pub fn texts(bytes: &'a [u8], spans: &'a [[u32; 2]]) -> Self {
        Self { data: Data::Texts { bytes, spans }, nulls: None }
    }

    /// Texts by dictionary: each of `codes` is a place in `spans`. As a key, each text is looked up only once.
    ///
    /// # Panics
    /// When the column is grouped, if a code or a span is out of range.
    pub fn coded_texts(bytes: &'a [u8], spans: &'a [[u32; 2]], codes: &'a [u16]) -> Self {
        Self { data: Data::CodedTexts { bytes, spans, codes }, nulls: None }
    }

    /// Values of any types. This is the slowest kind of column.
    pub fn values(values: &'a [Value<'a>]) -> Self {
        Self { data: Data::Values(values), nulls: None }
    }

    /// Makes null each row whose flag is set, whatever the column holds there.
    #[must_use]
    pub fn with_nulls(self, nulls: impl Into<Option<&'a [bool]>>) -> Self {
        Self { nulls: nulls.into(), ..self }
    }

    pub(crate) fn has_len(&self, rows: usize) -> bool {
        let len = match self.data {
            Data::Decimals { units, .. } => units.len(),
            Data::Floats(floats) => floats.len(),
            Data::Booleans(booleans) => booleans.len(),
            Data::Texts { spans, .. } => spans.len(),
            Data::CodedTexts { codes, .. } => codes.len(),
            Data::Values(values) => values.len(),
        };
        len == rows && self.nulls.is_none_or(|nulls| nulls.len() == rows)
    }

    #[inline]
    pub(crate) fn slice(&self, rows: Range<usize>) -> Self {
        let nulls = self.nulls.map(|nulls| &nulls[rows.clone()]);
        let data = match self.data {
            Data::Decimals { units, scale } => Data::Decimals { units: &units[rows], scale },
            Data::Floats(floats) => Data::Floats(&floats[rows]),
            Data::Booleans(booleans) => Data::Booleans(&booleans[rows]),
            Data::Texts { bytes, spans } => Data::Texts { bytes, spans: &spans[rows] },
            Data::CodedTexts { bytes, spans, codes } => {
                Data::CodedTexts { bytes, spans, codes: &codes[rows] }
            }
            Data::Values(values) => Data::Values(&values[rows]),
        };
        Self { data, nulls }
    }

    /// Starts loading the column.
    #[inline]
    pub(crate) fn prefetch(&self) {
        match self.data {
            Data::Decimals { units, .. } => prefetch_all(units),
            Data::Floats(floats) => prefetch_all(floats),
            Data::Texts { spans, .. } => prefetch_all(spans),
            Data::Booleans(_) | Data::CodedTexts { .. } | Data::Values(_) => {}
        }
    }

    #[inline]
    pub(crate) fn is_null(&self, row: usize) -> bool {
        self.nulls.is_some_and(|nulls| nulls[row])
            || matches!(self.data, Data::Values(values) if values[row].is_null())
    }

    #[inline]
    pub(crate) fn datum(&self, row: usize) -> Datum<'a> {
        Datum::Value(match self.data {
            _ if self.is_null(row) => Value::Null,
            Data::Decimals { units, scale } => Number::from_scaled(units[row].into(), scale.into()).into(),
            Data::Floats(floats) => return Datum::Float(floats[row]),
            Data::Booleans(booleans) => booleans[row].into(),
            Data::Texts { bytes, spans } => text_value(span_of(bytes, spans[row])),
            Data::CodedTexts { bytes, spans, codes } => {
                text_value(span_of(bytes, spans[usize::from(codes[row])]))
            }
            Data::Values(values) => match &values[row] {
                Value::Text(text) => Value::Text(text.as_ref().into()),
                value => value.clone(),
            },
        })
    }
}

#[inline(always)]
pub(crate) fn span_of(bytes: &[u8], [start, end]: [u32; 2]) -> &[u8] {
    &bytes[start as usize..end as usize]
}

#[inline]
pub(crate) fn text_value(text: &[u8]) -> Value<'_> {
    Value::Text(str::from_utf8(text).map_or_else(|_| String::from_utf8_lossy(text), Into::into))
}
