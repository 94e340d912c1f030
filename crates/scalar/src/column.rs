//! The values of one field in a batch of rows.

use keyfold_wire::{Number, Value};

/// Every power of ten that fits in an `i64`.
pub const POWERS_OF_TEN: [i64; 19] = {
    let (mut powers, mut index) = ([1; 19], 1);
    while index < powers.len() {
        powers[index] = powers[index - 1] * 10;
        index += 1;
    }
    powers
};

/// One field of a batch of rows. Its variant and scale may differ from batch to batch.
#[derive(Clone, Copy, Debug)]
pub enum Column<'a> {
    /// Numbers that fit in 64 bits at one scale.
    Numbers {
        /// Each number times `10^scale`, or 0 for null.
        mantissas: &'a [i64],
        /// At most 18.
        scale: u8,
        /// Which rows are null, if any may be.
        nulls: Option<&'a [bool]>,
    },
    /// Text.
    Texts {
        /// Holds the text of every row, and usually goes on for 16 bytes past the last.
        bytes: &'a [u8],
        /// The start and end of each row's UTF-8 in `bytes`; empty for null.
        spans: &'a [[u32; 2]],
        /// Which rows are null, if any may be.
        nulls: Option<&'a [bool]>,
    },
    /// Text that repeats.
    CodedTexts {
        /// As for [`Texts`](Self::Texts).
        bytes: &'a [u8],
        /// The start and end of each distinct text in `bytes`.
        spans: &'a [[u32; 2]],
        /// Each row's place in `spans`; any place for null.
        codes: &'a [u16],
        /// Which rows are null, if any may be.
        nulls: Option<&'a [bool]>,
    },
    /// Anything else: long numbers, booleans, nested JSON, or a mix of types.
    Values(&'a [Value<'static>]),
}

impl<'a> Column<'a> {
    /// Whether the value in `row` is null.
    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        match *self {
            Self::Numbers { nulls, .. } | Self::Texts { nulls, .. } | Self::CodedTexts { nulls, .. } => {
                nulls.is_some_and(|nulls| nulls[row])
            }
            Self::Values(values) => values[row].is_null(),
        }
    }

    /// The value in `row`.
    #[inline]
    pub fn value(&self, row: usize) -> Value<'a> {
        match *self {
            Self::Numbers { nulls: Some(nulls), .. }
            | Self::Texts { nulls: Some(nulls), .. }
            | Self::CodedTexts { nulls: Some(nulls), .. }
                if nulls[row] =>
            {
                Value::Null
            }
            Self::Numbers { mantissas, scale, .. } => {
                Number::from_scaled(mantissas[row].into(), scale.into()).into()
            }
            Self::Texts { bytes, spans, .. } => {
                let text = &bytes[spans[row][0] as usize..spans[row][1] as usize];
                Value::Text(str::from_utf8(text).unwrap_or_default().into())
            }
            Self::CodedTexts { bytes, spans, codes, .. } => {
                Self::Texts { bytes, spans, nulls: None }.value(codes[row].into())
            }
            Self::Values(values) => values[row].clone(),
        }
    }
}

/// The form in which a [`ColumnBuffer`] holds its values.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Holding {
    /// Only nulls so far, which are kept as numbers.
    #[default]
    Nulls,
    /// Mantissas at one scale.
    Numbers,
    /// Spans of the text that the batch was read from.
    TextInPlace,
    /// Spans of `bytes`.
    CopiedText,
    /// Anything else.
    Values,
}

/// Builds a [`Column`], in the narrowest form that holds what it is given.
#[derive(Debug, Default)]
pub struct ColumnBuffer {
    /// Which of its vectors holds the values.
    pub holding: Holding,
    /// Each number times `10^scale`.
    pub mantissas: Vec<i64>,
    /// Kept from batch to batch, so that it seldom changes.
    pub scale: usize,
    /// The start and end of each text.
    pub spans: Vec<[u32; 2]>,
    pub(crate) bytes: Vec<u8>,
    pub(crate) values: Vec<Value<'static>>,
    /// Ends at the last null until the batch is finished.
    pub(crate) nulls: Vec<bool>,
}

impl ColumnBuffer {
    /// Starts the next batch.
    pub fn clear(&mut self) {
        if self.holding == Holding::Values {
            self.scale = 0;
        }
        self.holding = Holding::Nulls;
        self.mantissas.clear();
        self.spans.clear();
        self.bytes.clear();
        self.values.clear();
        self.nulls.clear();
    }

    /// How many values it has.
    #[inline]
    #[expect(clippy::len_without_is_empty, reason = "no caller asks")]
    pub fn len(&self) -> usize {
        match self.holding {
            Holding::Nulls | Holding::Numbers => self.mantissas.len(),
            Holding::TextInPlace | Holding::CopiedText => self.spans.len(),
            Holding::Values => self.values.len(),
        }
    }

    /// Marks `row` as null. Rows must be marked in rising order.
    #[inline]
    pub fn set_null(&mut self, row: usize) {
        self.nulls.resize(row, false);
        self.nulls.push(true);
    }

    /// Adds a null.
    #[inline]
    pub fn push_null(&mut self) {
        self.set_null(self.len());
        match self.holding {
            Holding::Nulls | Holding::Numbers => self.mantissas.push(0),
            Holding::TextInPlace | Holding::CopiedText => self.spans.push([0, 0]),
            Holding::Values => self.values.push(Value::Null),
        }
    }

    /// Adds `mantissa / 10^scale`.
    #[inline]
    pub fn push_scaled(&mut self, mantissa: i64, scale: usize) {
        if self.holding == Holding::Numbers
            && let Some(mantissa) = rescale(mantissa, scale, self.scale)
        {
            return self.mantissas.push(mantissa);
        }
        self.push_at_new_scale(mantissa, scale);
    }

    #[cold]
    fn push_at_new_scale(&mut self, mantissa: i64, scale: usize) {
        let (old, new) = (self.scale, self.scale.max(scale));
        if matches!(self.holding, Holding::Nulls | Holding::Numbers)
            && let Some(mantissa) = rescale(mantissa, scale, new)
            && self.mantissas.iter().all(|&earlier| rescale(earlier, old, new).is_some())
        {
            self.mantissas.iter_mut().for_each(|earlier| *earlier *= POWERS_OF_TEN[new - old]);
            (self.holding, self.scale) = (Holding::Numbers, new);
            return self.mantissas.push(mantissa);
        }
        self.push_other(Number::from_scaled(mantissa.into(), scale as u32).into());
    }

    /// Adds UTF-8.
    #[inline]
    pub fn push_text(&mut self, text: &[u8]) {
        if self.holding == Holding::Nulls {
            self.spans.resize(self.mantissas.len(), [0, 0]);
            self.holding = Holding::CopiedText;
        }
        if self.holding != Holding::CopiedText {
            return self.push_other(Value::Text(String::from_utf8_lossy(text)));
        }
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(text);
        self.spans.push([start, self.bytes.len() as u32]);
    }

    /// Adds any value.
    pub fn push(&mut self, value: Value<'_>) {
        match &value {
            Value::Null => self.push_null(),
            Value::Text(text) => self.push_text(text.as_bytes()),
            Value::Number(number) if let Some((mantissa, scale)) = number.as_scaled() => {
                self.push_scaled(mantissa, scale.into());
            }
            _ => self.push_other(value),
        }
    }

    fn push_other(&mut self, value: Value<'_>) {
        if self.holding != Holding::Values {
            self.finish();
            let earlier = self.column(&[]);
            self.values = (0..self.len()).map(|row| earlier.value(row).into_owned()).collect();
            self.holding = Holding::Values;
        }
        self.values.push(value.into_owned());
    }

    /// Call this after the last row.
    pub fn finish(&mut self) {
        if !self.nulls.is_empty() {
            self.nulls.resize(self.len(), false);
        }
        self.bytes.extend_from_slice(&[0; 16]);
    }

    /// Keeps only `rows`, which rise.
    pub fn keep(&mut self, rows: &[usize]) {
        fn keep<T>(items: &mut Vec<T>, rows: &[usize]) {
            if !items.is_empty() {
                rows.iter().enumerate().for_each(|(to, &from)| items.swap(to, from));
                items.truncate(rows.len());
            }
        }
        keep(&mut self.nulls, rows);
        match self.holding {
            Holding::Nulls | Holding::Numbers => keep(&mut self.mantissas, rows),
            Holding::TextInPlace | Holding::CopiedText => keep(&mut self.spans, rows),
            Holding::Values => keep(&mut self.values, rows),
        }
    }

    /// The column, for a batch that was read from `text`.
    #[inline]
    pub fn column<'a>(&'a self, text: &'a [u8]) -> Column<'a> {
        let nulls = (!self.nulls.is_empty()).then_some(&self.nulls[..]);
        match self.holding {
            Holding::Nulls | Holding::Numbers => {
                Column::Numbers { mantissas: &self.mantissas, scale: self.scale as u8, nulls }
            }
            Holding::TextInPlace => Column::Texts { bytes: text, spans: &self.spans, nulls },
            Holding::CopiedText => Column::Texts { bytes: &self.bytes, spans: &self.spans, nulls },
            Holding::Values => Column::Values(&self.values),
        }
    }
}

/// Raises the scale of `mantissa`. `None` if it overflows, or if `to` is below `from`.
#[inline(always)]
pub fn rescale(mantissa: i64, from: usize, to: usize) -> Option<i64> {
    mantissa.checked_mul(*POWERS_OF_TEN.get(to.wrapping_sub(from))?)
}
