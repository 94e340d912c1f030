//! The arguments of a function in a batch of rows, and the loops that batch kernels share.

use std::borrow::Cow;

use keyfold_wire::Value;

use crate::{Type, Vector};

/// The arguments of a strict function in `len` rows. A method gives `None` if an argument has another form.
#[derive(Clone, Copy)]
pub(crate) struct Batch<'b, 'a> {
    pub(crate) arguments: &'b [Vector<'a>],
    pub(crate) len: usize,
    /// The type that the overload gives.
    pub(crate) result: Type,
}

impl<'b, 'a> Batch<'b, 'a> {
    pub(crate) fn constant(self, index: usize) -> Option<&'b Value<'static>> {
        if let Vector::Constant(value) = self.arguments.get(index)? { Some(value) } else { None }
    }

    pub(crate) fn constant_text(self, index: usize) -> Option<&'b str> {
        self.constant(index)?.as_str()
    }

    pub(crate) fn constant_integer(self, index: usize) -> Option<i64> {
        self.constant(index)?.as_number()?.as_i64()
    }

    /// The rows in which any argument is null.
    fn nulls(self) -> Option<Cow<'a, [bool]>> {
        let mut all = self.arguments.iter().filter_map(nulls_of);
        let first = all.next()?.clone();
        Some(all.fold(first, |any, more| any.iter().zip(more.iter()).map(|(a, b)| a | b).collect()))
    }

    /// Blanks those of `results` that are null, and says which they are.
    fn blank<T: Copy + Default>(self, results: &mut [T]) -> Option<Cow<'a, [bool]>> {
        let nulls = self.nulls()?;
        for (result, &is_null) in results.iter_mut().zip(nulls.iter()) {
            *result = if is_null { T::default() } else { *result };
        }
        Some(nulls)
    }

    /// The result, from mantissas that may be anything where an argument is null.
    pub(crate) fn numbers(self, mut mantissas: Vec<i64>, scale: u8) -> Vector<'a> {
        let nulls = self.blank(&mut mantissas);
        Vector::Numbers { mantissas: mantissas.into(), scale, nulls }
    }

    /// What `map` makes of each text at `index` and its span. It may give `None` only for a null.
    #[inline]
    fn map_spans<T: Default>(
        self,
        index: usize,
        mut map: impl FnMut(&[u8], u32) -> Option<T>,
    ) -> Option<Vec<T>> {
        let (bytes, spans, nulls) = match &self.arguments[index] {
            Vector::Texts { bytes, spans, nulls } => (bytes, Cow::Borrowed(&spans[..self.len]), nulls),
            Vector::CodedTexts { bytes, spans, codes, nulls } => {
                let span = |&code: &u16| spans.get(usize::from(code)).copied().unwrap_or_default();
                (bytes, codes[..self.len].iter().map(span).collect(), nulls)
            }
            _ => return None,
        };
        let (bytes, mut is_whole) = (&bytes[..], true);
        let map_row = |(row, &[start, end]): (usize, &[u32; 2])| {
            map(&bytes[start as usize..end as usize], start).unwrap_or_else(|| {
                is_whole &= nulls.as_ref().is_some_and(|nulls| nulls[row]);
                T::default()
            })
        };
        let results = spans.iter().enumerate().map(map_row).collect();
        is_whole.then_some(results)
    }

    /// The argument at `index` as it is, if it is text and `test` holds for all of it.
    #[inline]
    pub(crate) fn keep_texts(self, index: usize, test: impl Fn(&[u8]) -> bool) -> Option<Vector<'a>> {
        self.map_spans(index, |text, _| test(text).then_some(()))?;
        Some(self.arguments[index].clone())
    }

    #[inline]
    pub(crate) fn test_texts(self, index: usize, mut test: impl FnMut(&[u8]) -> bool) -> Option<Vector<'a>> {
        let mut truths = self.map_spans(index, |text, _| Some(test(text)))?;
        let nulls = self.blank(&mut truths);
        Some(Vector::Booleans { truths: truths.into(), nulls })
    }

    #[inline]
    pub(crate) fn measure_texts(
        self,
        index: usize,
        measure: impl Fn(&[u8]) -> Option<i64>,
    ) -> Option<Vector<'a>> {
        Some(self.numbers(self.map_spans(index, |text, _| measure(text))?, 0))
    }

    /// A part of each text, which stays where it is.
    #[inline]
    pub(crate) fn slice_texts(self, index: usize, part: impl Fn(&[u8]) -> [usize; 2]) -> Option<Vector<'a>> {
        let mut spans = self.map_spans(index, |text, start| Some(part(text).map(|at| start + at as u32)))?;
        let (Vector::Texts { bytes, .. } | Vector::CodedTexts { bytes, .. }) = &self.arguments[index] else {
            return None;
        };
        let nulls = self.blank(&mut spans);
        Some(Vector::Texts { bytes: bytes.clone(), spans: spans.into(), nulls })
    }

    /// What `write` appends for each text.
    #[inline]
    pub(crate) fn rewrite_texts(
        self,
        index: usize,
        write: impl Fn(&[u8], &mut Vec<u8>) -> Option<()>,
    ) -> Option<Vector<'a>> {
        let mut bytes = Vec::with_capacity(self.len * 16);
        let mut spans = self.map_spans(index, |text, _| {
            let start = bytes.len();
            (start + text.len() <= MAX_BATCH_BYTES).then(|| write(text, &mut bytes))??;
            Some([start as u32, bytes.len() as u32])
        })?;
        bytes.extend_from_slice(&[0; 16]);
        let nulls = self.blank(&mut spans);
        Some(Vector::Texts { bytes: bytes.into(), spans: spans.into(), nulls })
    }
}

/// The most text that one function may make for one batch.
pub const MAX_BATCH_BYTES: usize = 512 << 20;

/// Which rows are null, in a form that marks them apart from its values.
fn nulls_of<'b, 'a>(vector: &'b Vector<'a>) -> Option<&'b Cow<'a, [bool]>> {
    match vector {
        Vector::Booleans { nulls, .. }
        | Vector::Numbers { nulls, .. }
        | Vector::Texts { nulls, .. }
        | Vector::CodedTexts { nulls, .. } => nulls.as_ref(),
        Vector::Constant(_) | Vector::Values(_) => None,
    }
}
