//! A file's text, read a part at a time by several threads at once.
//!
//! It is copied and not mapped, since whoever cut a mapped file short would kill this process.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::{Instant, SystemTime};
use std::{io, thread};

use super::Problem;
use super::error::ProblemAt;

/// How much is read at a time, by default. It is small enough to stay in the CPU's cache.
pub(crate) const READ_LEN: usize = 128 << 10;
/// The start of a span's first record is looked for in this many bytes, and only then in the whole span.
const CUT_LEN: usize = 16 << 10;

/// A regular file, with its size and modification time when it was opened.
pub(crate) struct StableFile {
    file: File,
    stamp: (u64, SystemTime),
}

impl StableFile {
    pub(crate) fn new(file: File) -> io::Result<Self> {
        Ok(Self { stamp: stamp(&file)?, file })
    }

    /// Fails if the file has been written since. Call it after reading, and before using what was read.
    pub(crate) fn check(&self) -> Result<(), Problem> {
        if stamp(&self.file)? == self.stamp { Ok(()) } else { Err(Problem::Changed) }
    }
}

fn stamp(file: &File) -> io::Result<(u64, SystemTime)> {
    let metadata = file.metadata()?;
    Ok((metadata.len(), metadata.modified()?))
}

pub(crate) struct Text {
    file: StableFile,
    /// The length of the byte-order mark, which offsets do not count.
    start: usize,
    /// The line at each multiple of [`READ_LEN`], as far as lines have been counted.
    lines: Mutex<Vec<u64>>,
}

/// How far a pass has come, and when it is to stop for now.
#[derive(Debug, Default)]
pub(crate) struct Bookmark {
    /// Bytes. They end at a record if there is one worker, and otherwise at a span.
    done: usize,
    pub(crate) share_done: f64,
    pub(crate) deadline: Option<Instant>,
}

impl Bookmark {
    fn is_due(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    fn move_to(&mut self, done: usize, of: usize) {
        (self.done, self.share_done) = (done, if done >= of { 1.0 } else { done as f64 / of as f64 });
    }
}

/// One reader's copy of a part of the text.
pub(crate) struct Window<'a> {
    text: &'a Text,
    /// The part of the text that `buffer` starts with.
    held: Range<usize>,
    buffer: Vec<u8>,
}

impl Window<'_> {
    /// The text from `offset` on: `least` bytes or more, unless it ends first. Also whether that is all of it.
    pub(crate) fn at(&mut self, offset: usize, least: usize) -> Result<(&[u8], bool), ProblemAt> {
        let end = (offset + least).min(self.text.len());
        if offset < self.held.start || end > self.held.end {
            self.held = 0..0;
            if self.buffer.len() < end - offset {
                self.buffer.resize(end - offset, 0);
            }
            self.text
                .read(offset, &mut self.buffer[..end - offset])
                .map_err(|problem| ProblemAt { offset, problem })?;
            self.held = offset..end;
        }
        Ok((&self.buffer[offset - self.held.start..self.held.len()], self.held.end == self.text.len()))
    }
}

/// Why a pass over the text ended early.
pub(crate) enum Stop<E> {
    ProblemAt(ProblemAt),
    /// A column is not of the type that its first rows suggested.
    WrongType,
    /// A span began inside a quoted cell.
    WrongCut,
    Caller(E),
}

impl<E> From<ProblemAt> for Stop<E> {
    fn from(flaw: ProblemAt) -> Self {
        Self::ProblemAt(flaw)
    }
}

impl Text {
    /// The text of `file` from the offset `start`.
    pub(crate) fn new(file: StableFile, start: usize) -> Self {
        Self { file, start, lines: vec![1].into() }
    }

    pub(crate) fn len(&self) -> usize {
        (self.file.stamp.0 as usize).saturating_sub(self.start)
    }

    pub(crate) fn window(&self) -> Window<'_> {
        Window { text: self, held: 0..0, buffer: Vec::new() }
    }

    fn read(&self, offset: usize, buffer: &mut [u8]) -> Result<(), Problem> {
        let read = self.file.file.read_exact_at(buffer, (self.start + offset) as u64);
        self.file.check()?;
        Ok(read?)
    }

    /// The number of the line that holds `offset`, or of the last line before it that can be read.
    pub(crate) fn line(&self, offset: usize) -> u64 {
        self.lines(&[offset]).map_or_else(|(line, _)| line, |lines| lines[0])
    }

    /// The line of each of `offsets`, which rise. An error comes with the last line that could be read.
    pub(crate) fn lines(&self, offsets: &[usize]) -> Result<Vec<u64>, (u64, ProblemAt)> {
        let (Some(first), Some(last)) = (offsets.first(), offsets.last()) else { return Ok(Vec::new()) };
        let (mut window, mut known) =
            (self.window(), self.lines.lock().unwrap_or_else(PoisonError::into_inner));
        while known.len() <= first / READ_LEN {
            let line = known[known.len() - 1];
            let (text, _) =
                window.at((known.len() - 1) * READ_LEN, READ_LEN + 1).map_err(|flaw| (line, flaw))?;
            known.push(line + count_line_ends(text, 0..READ_LEN));
        }
        let (start, mut line, mut at) = (first / READ_LEN * READ_LEN, known[first / READ_LEN], 0);
        drop(known);
        let (text, _) = window.at(start, last + 1 - start).map_err(|flaw| (line, flaw))?;
        let line_of = |offset: &usize| {
            line += count_line_ends(text, std::mem::replace(&mut at, offset - start)..offset - start);
            line
        };
        Ok(offsets.iter().map(line_of).collect())
    }

    /// Reads from `start` to the end, in spans of about `span_len` bytes, on one thread a worker.
    ///
    /// `cut` finds what seems to be the start of a record in some text. `read` reads the records that start
    /// in a span, and returns where the last one ends; that proves or disproves the next cut. A wrong cut can
    /// cause false errors only after it, so the error that comes first in the text is returned. One worker needs no cuts.
    ///
    /// It goes on from `bookmark`, and starts no further span past its deadline.
    pub(crate) fn in_spans<W: Send, E: Send>(
        &self,
        (start, span_len): (usize, usize),
        bookmark: &mut Bookmark,
        workers: &mut [W],
        cut: impl Fn(&[u8]) -> Option<usize> + Sync,
        read: impl Fn(&mut W, Range<usize>) -> Result<usize, Stop<E>> + Sync,
    ) -> Result<(), Stop<E>> {
        let spans = (self.len() - start).div_ceil(span_len);
        let (first, others) = match workers {
            [] => return Ok(()),
            [first, others @ ..] if !others.is_empty() && spans > 1 => (first, others),
            [only, ..] => loop {
                let from = start + bookmark.done;
                let end = if from < self.len() {
                    read(only, from..(from + span_len).min(self.len()))?
                } else {
                    from
                };
                bookmark.move_to(end - start, self.len() - start);
                if end >= self.len() || bookmark.is_due() {
                    return Ok(());
                }
            },
        };
        let edge = |span: usize| (start + span * span_len).min(self.len());
        let cut = |span: usize| -> Result<_, ProblemAt> {
            if span == 0 {
                return Ok(Some(start));
            }
            let (from, whole, mut window) = (edge(span), edge(span + 1) - edge(span), self.window());
            for len in [CUT_LEN.min(whole), whole] {
                if let Some(found) = cut(&window.at(from, len)?.0[..len]) {
                    return Ok(Some(from + found));
                }
            }
            Ok(None)
        };
        let read_span = |worker: &mut W, span: usize| {
            let Some(from) = cut(span)? else { return Ok(()) };
            let to = (span + 1..spans).find_map(|later| cut(later).transpose()).unwrap_or(Ok(self.len()))?;
            if read(worker, from..to)? == to { Ok(()) } else { Err(Stop::WrongCut) }
        };
        let (next, last) = (AtomicUsize::new(bookmark.done.div_ceil(span_len)), AtomicUsize::new(spans));
        let work = |worker: &mut W| loop {
            let span = next.fetch_add(1, Relaxed);
            if span >= last.load(Relaxed) {
                return None;
            }
            if let Err(stop) = read_span(worker, span) {
                last.fetch_min(span, Relaxed);
                return Some((span, stop));
            } else if bookmark.is_due() {
                return None;
            }
        };
        let stops: Vec<_> = thread::scope(|scope| {
            let threads: Vec<_> =
                others.iter_mut().take(spans - 1).map(|other| scope.spawn(|| work(other))).collect();
            let own = work(first);
            let join = |thread: thread::ScopedJoinHandle<'_, _>| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            threads.into_iter().map(join).chain([own]).flatten().collect()
        });
        bookmark.move_to(edge(next.into_inner().min(spans)) - start, self.len() - start);
        stops.into_iter().min_by_key(|(span, _)| *span).map_or(Ok(()), |(_, stop)| Err(stop))
    }

    /// Reads from `start` to the end on this thread, with `read` as in [`in_spans`](Self::in_spans).
    pub(crate) fn in_order<E>(
        &self,
        mut start: usize,
        span_len: usize,
        mut read: impl FnMut(Range<usize>) -> Result<usize, E>,
    ) -> Result<(), E> {
        while start < self.len() {
            start = read(start..(start + span_len).min(self.len()))?;
        }
        Ok(())
    }
}

/// How many lines end in a `part` of `text`. A carriage return ends one unless a line feed follows.
fn count_line_ends(text: &[u8], part: Range<usize>) -> u64 {
    let within = &text[part.clone()];
    let lone_returns =
        memchr::memchr_iter(b'\r', within).filter(|at| text.get(part.start + at + 1) != Some(&b'\n'));
    (memchr::memchr_iter(b'\n', within).count() + lone_returns.count()) as u64
}
