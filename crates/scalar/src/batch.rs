//! The arguments of a function in a batch of rows, and the loops that batch kernels share.

use std::borrow::Cow;

use keyfold_wire::Value;

use crate::{Type, Vector};

/// The start and end of each row's text.
type Spans<'b> = Cow<'b, [[u32; 2]]>;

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
    pub(crate) fn nulls(self) -> Option<Cow<'a, [bool]>> {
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

    /// The bytes of the argument at `index` and each row's span there, if it is text.
    #[inline]
    fn texts(self, index: usize) -> Option<(&'b [u8], Spans<'b>)> {
        Some(match &self.arguments[index] {
            Vector::Texts { bytes, spans, .. } => (bytes, Cow::Borrowed(&spans[..self.len])),
            Vector::CodedTexts { bytes, spans, codes, .. } => {
                let span = |&code: &u16| spans.get(usize::from(code)).copied().unwrap_or_default();
                (bytes, codes[..self.len].iter().map(span).collect())
            }
            Vector::Constant(Value::Text(text)) => {
                (text.as_bytes(), vec![[0, text.len() as u32]; self.len].into())
            }
            _ => return None,
        })
    }

    /// What `map` makes of the texts of both arguments in each row. It may give `None` only for a null.
    #[inline]
    pub(crate) fn zip_texts<T: Default>(
        self,
        mut map: impl FnMut(&[u8], &[u8]) -> Option<T>,
    ) -> Option<Vec<T>> {
        let (left, right, nulls) = (self.texts(0)?, self.texts(1)?, self.nulls());
        let mut results = Vec::with_capacity(self.len);
        for (row, (first, second)) in left.1.iter().zip(right.1.iter()).enumerate() {
            let result = map(
                &left.0[first[0] as usize..first[1] as usize],
                &right.0[second[0] as usize..second[1] as usize],
            );
            results.push(result.or_else(|| nulls.as_ref()?[row].then(T::default))?);
        }
        Some(results)
    }

    /// The result, from `spans` of `bytes` that may be anything where an argument is null.
    pub(crate) fn spanned(self, mut bytes: Vec<u8>, mut spans: Vec<[u32; 2]>) -> Vector<'a> {
        bytes.extend_from_slice(&[0; 16]);
        let nulls = self.blank(&mut spans);
        Vector::Texts { bytes: bytes.into(), spans: spans.into(), nulls }
    }

    /// What `map` makes of each text at `index` and its span. It may give `None` only for a null.
    #[inline]
    fn map_spans<T: Default>(
        self,
        index: usize,
        mut map: impl FnMut(&[u8], u32) -> Option<T>,
    ) -> Option<Vec<T>> {
        let ((bytes, spans), nulls, mut is_whole) =
            (self.texts(index)?, nulls_of(&self.arguments[index]), true);
        let map_row = |(row, &[start, end]): (usize, &[u32; 2])| {
            map(&bytes[start as usize..end as usize], start).unwrap_or_else(|| {
                is_whole &= nulls.is_some_and(|nulls| nulls[row]);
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
        let spans = self.map_spans(index, |text, _| {
            let start = bytes.len();
            (start + text.len() <= MAX_BATCH_BYTES).then(|| write(text, &mut bytes))??;
            Some([start as u32, bytes.len() as u32])
        })?;
        Some(self.spanned(bytes, spans))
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
