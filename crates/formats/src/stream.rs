//! JSON Lines from a pipe, read as they come.

use std::io::{BufRead, ErrorKind};

use super::error::Flaw;
use super::input::{Opened, unwrap_io};
use super::lines::{Decoder, TypeTally, each_line, first_object};
use super::{
    DataFile, EventStream, FieldTypes, FileError, Format, Input, Place, Problem, ReadOptions, Record, Skipped,
};

/// An input that is ready to be read.
pub enum Reader {
    /// It can be checked whole before any of it is used.
    File(Box<DataFile>),
    /// It is JSON Lines on a pipe, which may never end.
    Stream(Box<LineStream>),
    /// It is the events of a watch, in a file or on a pipe.
    Events(Box<EventStream>),
}

impl Reader {
    /// Opens `input`, whose records are keyed by the fields `keys`.
    pub fn open(input: Input, options: &ReadOptions, keys: &[String]) -> Result<Self, FileError> {
        let mut opened = Opened::new(input, options)?;
        if opened.has_events {
            opened.format = Format::Rows;
            return Ok(Self::Events(Box::new(EventStream::new(opened))));
        }
        if !opened.is_pipe || !matches!(opened.format, Format::JsonLines | Format::Rows) {
            return Ok(Self::File(Box::new(DataFile::from_opened(opened, options, keys)?)));
        }
        Ok(Self::Stream(Box::new(LineStream {
            lines: LineReader::new(opened),
            keys: keys.to_vec(),
            options: options.clone(),
            decoder: None,
            tally: TypeTally::default(),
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
    decoder: Option<Decoder>,
    tally: TypeTally,
    skipped: Option<Skipped>,
}

impl LineStream {
    /// Waits for input, and gives `visit` the whole records that have come. Returns false at the end.
    /// The records before a bad one are given before its error.
    pub fn read(&mut self, mut visit: impl FnMut(Record<'_>)) -> Result<bool, FileError> {
        let format = self.format();
        let read = self.lines.read(|lines| {
            let new_decoder = || Decoder::new(format, &self.keys, first_object(lines.text));
            let (mut decoder, mut has_decoded) = (self.decoder.take().unwrap_or_else(new_decoder), false);
            lines.each(|offset, line| {
                match (decoder.decode(line), &mut self.skipped) {
                    (Ok((key, value)), _) => {
                        has_decoded = true;
                        self.tally.add(value);
                        visit(Record { key, value, offset: lines.offset + offset });
                    }
                    (Err(problem), _) if !self.options.skip_bad_rows || !problem.is_of_one_record() => {
                        return Err(Flaw { offset, problem });
                    }
                    (Err(_), Some(skipped)) => skipped.count += 1,
                    (Err(problem), none) => *none = Some(Skipped::new(1, lines.place(offset), &problem)),
                }
                Ok(())
            })?;
            self.decoder = (has_decoded || self.tally.types().next().is_some()).then_some(decoder);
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
        self.tally.types().collect()
    }

    /// The bad records that were left out so far.
    pub fn skipped(&self) -> Option<&Skipped> {
        self.skipped.as_ref()
    }
}

/// Cuts what comes into whole lines.
pub(super) struct LineReader {
    pub(super) opened: Opened,
    /// The start of a line whose end has not come.
    pending: Vec<u8>,
    /// How many lines and bytes came before `pending`.
    lines: u64,
    offset: usize,
}

/// The whole lines of one read.
pub(super) struct Lines<'a> {
    text: &'a [u8],
    /// How many bytes and lines came before them.
    pub(super) offset: usize,
    lines: u64,
    max_len: usize,
}

impl Lines<'_> {
    pub(super) fn each(&self, visit: impl FnMut(usize, &[u8]) -> Result<(), Flaw>) -> Result<(), Flaw> {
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
    pub(super) fn new(opened: Opened) -> Self {
        Self { opened, pending: Vec::new(), lines: 0, offset: 0 }
    }

    /// Waits for input, and gives `take` the lines that it completes. Returns false at the end.
    pub(super) fn read(
        &mut self,
        take: impl FnOnce(&Lines<'_>) -> Result<(), Flaw>,
    ) -> Result<bool, FileError> {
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
        let error = |Flaw { offset, problem }| FileError::new(name, Some(lines.place(offset)), problem);
        take(&lines).map_err(error)?;
        if self.pending.len() - whole > max_len {
            return Err(error(Flaw { offset: whole, problem: Problem::RecordTooLong(max_len) }));
        }
        (self.lines, self.offset) = (lines.lines_before(whole), self.offset + whole);
        self.pending.drain(..whole);
        Ok(len > 0)
    }
}
