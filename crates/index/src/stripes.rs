//! Writing entries as several runs of a target size.

use std::io::{self, Write};

use crate::{Cursor, KeyRange, Markers, Result, RunBuilder};

/// One of the runs that [`Stripes`] writes.
#[derive(Debug)]
pub struct Stripe<W> {
    /// The keys to look for in it. The ranges of all the stripes cover every key once.
    pub range: KeyRange,
    /// The writer, which holds the finished run.
    pub out: W,
}

/// An iterator that writes an ascending cursor's entries as consecutive runs.
///
/// ```
/// # use keyfold_index::{Direction, KeyRange, Layers, Map, Markers, Run, Stripes};
/// # let mut map = Map::new();
/// # (0..1000u32).try_for_each(|n| map.put(n.to_be_bytes(), [0; 100]))?;
/// let cursor = Layers::new([map], []).cursor(&KeyRange::all(), Direction::Forward);
/// for stripe in Stripes::new(cursor, Markers::Keep, 16_384, || Ok(Vec::new())) {
///     assert!(Run::from_bytes(stripe?.out)?.size() < 17_000);
/// }
/// # Ok::<(), keyfold_index::Error>(())
/// ```
pub struct Stripes<F> {
    cursor: Cursor,
    markers: Markers,
    target_size: u64,
    create: F,
    progress: Progress,
}

enum Progress {
    Unstarted,
    /// The cursor stands on the first entry of the next stripe.
    Between,
    Finished,
}

impl<W: Write, F: FnMut() -> io::Result<W>> Stripes<F> {
    /// Each run goes to a writer from `create`, and ends with the entry that takes it to about
    /// `target_size` bytes.
    pub fn new(cursor: Cursor, markers: Markers, target_size: u64, create: F) -> Self {
        Self { cursor: cursor.read_once(), markers, target_size, create, progress: Progress::Unstarted }
    }

    fn advance(&mut self) -> Result<bool> {
        while self.cursor.advance()? {
            if self.markers.keeps(self.cursor.value()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn write_stripe(&mut self) -> Result<Option<Stripe<W>>> {
        let start = match std::mem::replace(&mut self.progress, Progress::Finished) {
            Progress::Unstarted if self.advance()? => Vec::new(),
            Progress::Between => self.cursor.key().to_vec(),
            Progress::Unstarted | Progress::Finished => return Ok(None),
        };
        let mut builder = RunBuilder::new((self.create)()?);
        let more = loop {
            builder.push(self.cursor.key(), self.cursor.value())?;
            let more = self.advance()?;
            if !more || builder.size() >= self.target_size {
                break more;
            }
        };
        let out = builder.finish()?;
        if more {
            self.progress = Progress::Between;
        }
        Ok(Some(Stripe { range: KeyRange::new(start, more.then(|| self.cursor.key())), out }))
    }
}

impl<W: Write, F: FnMut() -> io::Result<W>> Iterator for Stripes<F> {
    type Item = Result<Stripe<W>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.write_stripe().transpose()
    }
}
