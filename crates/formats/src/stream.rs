//! Records and events that are read line by line, as they arrive.

use std::fmt;
use std::io::{BufRead, ErrorKind};

use super::error::ProblemAt;
use super::input::{OpenedInput, unwrap_io};
use super::lines::{LineDecoder, SeenTypes, each_line, first_object};
use super::{
    DataFile, FieldTypes, FileError, Format, Input, Place, Problem, ReadOptions, Record, Skipped, WatchEvent,
    events,
};

/// An input that is ready to be read.
#[derive(Debug)]
pub enum InputReader {
    /// It can be checked whole before any of it is used.
    File(Box<DataFile>),
    /// It is JSON Lines on a pipe, which may never end.
    Stream(Box<LineStream>),
    /// It is the events of a watch, in a file or on a pipe.
    Events(Box<EventStream>),
}

impl InputReader {
    /// Opens `input`, whose records are keyed by the fields `keys`.
    pub fn open(input: Input, options: &ReadOptions, keys: &[String]) -> Result<Self, FileError> {
        Self::open_expecting(input, options, keys, keys)
    }

    /// The same. `wanted` names some fields that it should have, as in [`DataFile::open`].
    pub fn open_expecting(
        input: Input,
        options: &ReadOptions,
        keys: &[String],
        wanted: &[String],
    ) -> Result<Self, FileError> {
        let mut opened = OpenedInput::new(input, options)?;
        if opened.has_events {
            opened.format = Format::Rows;
            return Ok(Self::Events(Box::new(EventStream::new(opened))));
        }
        if !opened.is_pipe || !matches!(opened.format, Format::JsonLines | Format::Rows) {
            return Ok(Self::File(Box::new(DataFile::from_opened(opened, options, wanted)?)));
        }
        Ok(Self::Stream(Box::new(LineStream {
            lines: LineReader::new(opened),
            keys: keys.to_vec(),
            options: options.clone(),
            decoder: None,
            seen_types: SeenTypes::default(),
            skipped: None,
        })))
    }
}

/// JSON Lines on a pipe.
pub struct LineStream {
    lines: LineReader,
    keys: Vec<String>,
    options: ReadOptions,
    /// Made from the first object.
    decoder: Option<LineDecoder>,
    seen_types: SeenTypes,
    skipped: Option<Skipped>,
}

impl LineStream {
    /// Waits for input, and gives `visit` the whole records that have come. Returns false at the end.
    /// The records before a bad one are given before its error.
    pub fn read(&mut self, mut visit: impl FnMut(Record<'_>)) -> Result<bool, FileError> {
        let format = self.format();
        let read = self.lines.read(|lines| {
            let new_decoder = || LineDecoder::new(format, &self.keys, first_object(lines.text));
            let (mut decoder, mut has_decoded) = (self.decoder.take().unwrap_or_else(new_decoder), false);
            lines.each(|offset, line| {
                match (decoder.decode(line), &mut self.skipped) {
                    (Ok((key, value)), _) => {
                        has_decoded = true;
                        self.seen_types.add(value);
                        visit(Record { key, value, offset: lines.offset + offset });
                    }
                    (Err(problem), _) if !self.options.skip_bad_rows || !problem.is_of_one_record() => {
                        return Err(ProblemAt { offset, problem });
                    }
                    (Err(_), Some(skipped)) => skipped.count += 1,
                    (Err(problem), none) => *none = Some(Skipped::new(1, lines.place(offset), &problem)),
                }
                Ok(())
            })?;
            self.decoder = (has_decoded || self.seen_types.types().next().is_some()).then_some(decoder);
            Ok(())
        });
        read.map_err(FileError::among_records)
    }

    /// Waits for the end instead, so that it can be checked whole. Call this before any [`read`](Self::read).
    pub fn into_file(self) -> Result<DataFile, FileError> {
        DataFile::from_opened(self.lines.opened, &self.options, &self.keys)
    }

    /// What its records are.
    pub fn format(&self) -> Format {
        self.lines.opened.format
    }

    /// The types of the fields so far.
    pub fn field_types(&self) -> FieldTypes {
        self.seen_types.types().collect()
    }

    /// The bad records that were left out so far.
    pub fn skipped(&self) -> Option<&Skipped> {
        self.skipped.as_ref()
    }
}

impl fmt::Debug for LineStream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("LineStream").field("name", &self.lines.opened.name).finish_non_exhaustive()
    }
}

/// The events of a table's watch or of a live group, as JSON Lines. A group's key is its JSON array.
pub struct EventStream(LineReader);

impl EventStream {
    fn new(opened: OpenedInput) -> Self {
        Self(LineReader::new(opened))
    }

    /// The name that messages call it by.
    pub fn name(&self) -> &str {
        &self.0.opened.name
    }

    /// Waits for input, and gives `visit` the offset and event of each whole line that has come. Returns false
    /// at the end. No bad line is skipped, since a copy that misses one event stays wrong.
    pub fn read(&mut self, mut visit: impl FnMut(usize, WatchEvent<'_>)) -> Result<bool, FileError> {
        self.0.read(|lines| {
            lines.each(|offset, line| {
                events::decode(line, |event| visit(lines.offset + offset, event))
                    .map_err(|problem| ProblemAt { offset, problem })
            })
        })
    }
}

impl fmt::Debug for EventStream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("EventStream").field("name", &self.name()).finish_non_exhaustive()
    }
}

/// Cuts what comes into whole lines.
struct LineReader {
    opened: OpenedInput,
    /// The start of a line whose end has not come.
    pending: Vec<u8>,
    /// How many lines and bytes came before `pending`.
    lines: u64,
    offset: usize,
}

/// The whole lines of one read.
struct Lines<'a> {
    text: &'a [u8],
    /// How many bytes and lines came before them.
    offset: usize,
    lines: u64,
    max_len: usize,
}

impl Lines<'_> {
    fn each(&self, visit: impl FnMut(usize, &[u8]) -> Result<(), ProblemAt>) -> Result<(), ProblemAt> {
        each_line(self.text, 0..self.text.len(), self.max_len, visit).map(drop)
    }

    fn lines_before(&self, offset: usize) -> u64 {
        self.lines + memchr::memchr_iter(b'\n', &self.text[..offset]).count() as u64
    }

    fn place(&self, offset: usize) -> Place {
        Place::Line(self.lines_before(offset) + 1)
    }
}

impl LineReader {
    fn new(opened: OpenedInput) -> Self {
        Self { opened, pending: Vec::new(), lines: 0, offset: 0 }
    }

    /// Waits for input, and gives `take` the lines that it completes. Returns false at the end.
    fn read(&mut self, take: impl FnOnce(&Lines<'_>) -> Result<(), ProblemAt>) -> Result<bool, FileError> {
        let (name, max_len) = (&self.opened.name, self.opened.max_record_len());
        let next_line = Some(Place::Line(self.lines + 1));
        let bytes = match self.opened.reader.fill_buf() {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(true),
            other => other.map_err(|error| FileError::new(name, next_line, unwrap_io(error.into())))?,
        };
        let (before, len) = (self.pending.len(), bytes.len());
        let whole = if len == 0 {
            before
        } else {
            memchr::memrchr2(b'\n', b'\r', bytes).map_or(0, |end| before + end + 1)
        };
        self.pending.extend_from_slice(bytes);
        self.opened.reader.consume(len);
        self.opened.check_unchanged()?;

        let lines = Lines { text: &self.pending[..whole], offset: self.offset, lines: self.lines, max_len };
        let error = |ProblemAt { offset, problem }| FileError::new(name, Some(lines.place(offset)), problem);
        take(&lines).map_err(error)?;
        if self.pending.len() - whole > max_len {
            return Err(error(ProblemAt { offset: whole, problem: Problem::RecordTooLong(max_len) }));
        }
        (self.lines, self.offset) = (lines.lines_before(whole), self.offset + whole);
        self.pending.drain(..whole);
        Ok(len > 0)
    }
}
