//! A stream of rows, wherever they come from.

use std::task::Poll;

use bytes::Bytes;

use crate::{Error, Result};

/// A key and its value, lent until the next row is asked for.
pub type Pair<'a> = (&'a [u8], &'a [u8]);

/// Something that lends rows one at a time.
pub trait RowSource: Send {
    /// The next row, or `None` at the end.
    fn next_row(&mut self) -> Result<Option<Pair<'_>>>;

    /// The same for a caller that must not block for long. It may be pending after passing over many keys that
    /// gave no row, and can then be called again at once.
    fn next_row_or_pause(&mut self) -> Result<Poll<Option<Pair<'_>>>> {
        self.next_row().map(Poll::Ready)
    }
}

/// The rows of a scan or a query. [`next_row`](Self::next_row) lends each; as an iterator it copies them.
pub struct Rows {
    source: Box<dyn RowSource>,
    failed: bool,
}

impl Rows {
    /// The rows of `source`.
    pub fn new(source: impl RowSource + 'static) -> Self {
        Self { source: Box::new(source), failed: false }
    }

    /// Rows that give `error` and nothing else.
    pub(crate) fn failing(error: Error) -> Self {
        Self::new(Failure(error))
    }

    /// Rows that are in memory already.
    pub fn from_pairs<K, V>(pairs: impl IntoIterator<Item = (K, V), IntoIter: Send + 'static>) -> Self
    where
        K: AsRef<[u8]> + Send + 'static,
        V: AsRef<[u8]> + Send + 'static,
    {
        Self::new(Pairs { rest: pairs.into_iter(), current: None })
    }

    /// The next row, with no allocation.
    #[inline]
    pub fn next_row(&mut self) -> Result<Option<Pair<'_>>> {
        self.source.next_row()
    }

    /// See [`RowSource::next_row_or_pause`].
    #[inline]
    pub fn next_row_or_pause(&mut self) -> Result<Poll<Option<Pair<'_>>>> {
        self.source.next_row_or_pause()
    }
}

impl Iterator for Rows {
    type Item = Result<(Bytes, Bytes)>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.failed {
            return None;
        }
        let copy = |(key, value): Pair<'_>| (Bytes::copy_from_slice(key), Bytes::copy_from_slice(value));
        let next = self.next_row().map(|row| row.map(copy));
        self.failed = next.is_err();
        next.transpose()
    }
}

impl std::fmt::Debug for Rows {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Rows").finish_non_exhaustive()
    }
}

impl RowSource for Rows {
    fn next_row(&mut self) -> Result<Option<Pair<'_>>> {
        self.source.next_row()
    }

    fn next_row_or_pause(&mut self) -> Result<Poll<Option<Pair<'_>>>> {
        self.source.next_row_or_pause()
    }
}

impl RowSource for keyfold_index::Cursor {
    fn next_row(&mut self) -> Result<Option<Pair<'_>>> {
        Ok(Self::next_row(self)?)
    }
}

struct Failure(Error);

impl RowSource for Failure {
    fn next_row(&mut self) -> Result<Option<Pair<'_>>> {
        Err(self.0.clone())
    }
}

struct Pairs<I: Iterator> {
    rest: I,
    current: Option<I::Item>,
}

impl<I, K, V> RowSource for Pairs<I>
where
    I: Iterator<Item = (K, V)> + Send,
    K: AsRef<[u8]> + Send + 'static,
    V: AsRef<[u8]> + Send + 'static,
{
    fn next_row(&mut self) -> Result<Option<Pair<'_>>> {
        self.current = self.rest.next();
        Ok(self.current.as_ref().map(|(key, value)| (key.as_ref(), value.as_ref())))
    }
}
