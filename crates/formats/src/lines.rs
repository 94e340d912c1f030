//! JSON Lines, and the lines that a scan prints.

use std::borrow::Cow;
use std::convert::Infallible;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use keyfold_rows::parse::{Scanner, is_space};
use keyfold_rows::{Fields, Raw, members};
use smallvec::{SmallVec, smallvec};

use super::batch::{Batch, Projection};
use super::error::{BadRows, ProblemAt};
use super::names::{Names, find_name};
use super::quote::{listed, quoted};
use super::record::{MAX_KEY_LEN, MAX_VALUE_LEN};
use super::source_file::SourceFile;
use super::text::{Bookmark, READ_LEN, Stop, Text, Window};
use super::{FieldScan, FieldType, FieldTypes, Format, Problem, Record};
use crate::key;

const BATCH_ROWS: usize = 1024;
const BATCH_LEN: usize = 1 << 20;
/// How many lines are searched for the first object.
const FIRST_LINES: usize = 100;
/// Objects that are used as maps can have any number of names. The types of later ones are not tracked.
const MAX_TRACKED_FIELDS: usize = 1000;

/// Turns lines into keys and values.
#[derive(Clone)]
pub struct LineDecoder {
    keys: Fields,
    is_rows: bool,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl LineDecoder {
    /// `first` is the first line, which shows how the names in `keys` are capitalised.
    pub(crate) fn new(format: Format, keys: &[String], first: &[u8]) -> Self {
        Self::with_names(format, keys, &names_of(first))
    }

    /// One for objects whose fields are `columns`, or else the first of `keys` that neither is one nor reaches into one.
    pub fn for_columns<'a>(keys: &'a [String], columns: &[String]) -> Result<Self, &'a str> {
        let reaches_into =
            |key: &str, column| key.strip_prefix(column).is_some_and(|rest| rest.starts_with('.'));
        let is_known = |key: &str| {
            find_name(columns, key).is_some()
                || columns.iter().any(|column| reaches_into(key, column.as_str()))
        };
        match keys.iter().find(|key| !is_known(key)) {
            Some(unknown) => Err(unknown),
            None => Ok(Self::with_names(Format::JsonLines, keys, columns)),
        }
    }

    fn with_names(format: Format, keys: &[String], known: &[String]) -> Self {
        let keys =
            Fields::new(keys.iter().map(|key| find_name(known, key).map_or(key, |index| &known[index])));
        Self { keys, is_rows: format == Format::Rows, key: Vec::new(), value: Vec::new() }
    }

    /// The key and value of `line`, which has no space at either end.
    pub fn decode<'a>(&'a mut self, line: &'a [u8]) -> Result<(&'a [u8], &'a [u8]), Problem> {
        self.key.clear();
        let value = if self.is_rows { self.decode_scanned(line)? } else { self.decode_object(line)? };
        match value.unwrap_or(&self.value) {
            value if value.len() > MAX_VALUE_LEN => Err(Problem::ValueTooLong(value.len())),
            value => Ok((&self.key, value)),
        }
    }

    /// Sets the key, and either lends the value from `line` or sets it too.
    fn decode_object<'a>(&mut self, line: &'a [u8]) -> Result<Option<&'a [u8]>, Problem> {
        let mut found: SmallVec<[_; 4]> = smallvec![None; self.keys.names().len()];
        if !self.keys.extract_raw(line, &mut found) {
            return Err(why_no_object(line));
        }
        for (index, (name, raw)) in self.keys.names().iter().zip(&found).enumerate() {
            let missing = || Problem::MissingKey { name: quoted(name), known: listed(&names_of(line)) };
            let part = match raw.ok_or_else(missing)? {
                raw if raw.is_null() => Cow::default(),
                raw if matches!(raw.as_bytes(), [b'"' | b'[' | b'{', ..]) => {
                    raw.text_bytes().ok_or_else(|| Problem::NestedKey(quoted(name)))?
                }
                raw => raw.as_bytes().into(),
            };
            key::push_part(&mut self.key, &part, index, found.len());
        }
        key::check_key(&self.key, found.len())?;
        if memchr::memchr3(b' ', b'\t', b'\\', line).is_none() {
            return Ok(Some(line));
        }
        self.value.clear();
        Raw::from_valid(line).write_compact(&mut self.value);
        Ok(None)
    }

    /// The same for a line that a scan printed.
    fn decode_scanned<'a>(&mut self, line: &'a [u8]) -> Result<Option<&'a [u8]>, Problem> {
        let (mut scanner, mut found) = (Scanner::new(line), [None; 5]);
        // The value is one level down.
        scanner.max_depth += 1;
        let scanned = scanner.object(0, |name, raw| {
            let names = [&b"key"[..], b"key_base64", b"value", b"value_base64", b"event"];
            if let Some(index) = names.iter().position(|&known| known == &*name.bytes()) {
                found[index] = Some(raw);
            }
        });
        scanned.and_then(|()| scanner.finish()).map_err(|fault| Problem::in_json(fault, &scanner))?;
        let [key, key_base64, value, value_base64, None] = found else {
            return Err(Problem::EventAmongRows);
        };
        self.key.extend_from_slice(&scanned_bytes(key, key_base64)?);
        if self.key.len() > MAX_KEY_LEN {
            return Err(Problem::KeyTooLong(self.key.len()));
        }
        Ok(match scanned_bytes(value, value_base64)? {
            Cow::Borrowed(value) => Some(value),
            Cow::Owned(value) => {
                self.value = value;
                None
            }
        })
    }
}

/// The bytes that a scan printed, plainly or in base64.
pub(super) fn scanned_bytes<'a>(
    plain: Option<Raw<'a>>,
    base64: Option<Raw<'a>>,
) -> Result<Cow<'a, [u8]>, Problem> {
    match (plain, base64) {
        (Some(raw), None) if raw.as_bytes().starts_with(b"\"") => raw.text_bytes(),
        (Some(raw), None) if !raw.is_null() => Some(raw.as_bytes().into()),
        (None, Some(raw)) => {
            raw.text_bytes().and_then(|text| BASE64_STANDARD.decode(text).ok()).map(Cow::Owned)
        }
        _ => None,
    }
    .ok_or(Problem::NotARow)
}

#[cold]
fn why_no_object(line: &[u8]) -> Problem {
    let mut scanner = Scanner::new(line);
    scanner
        .value(0)
        .and_then(|_| scanner.finish())
        .map_or_else(|fault| Problem::in_json(fault, &scanner), |()| Problem::NotAnObject)
}

pub(crate) fn names_of(row: &[u8]) -> Vec<String> {
    members(row).unwrap_or_default().into_iter().map(|(name, _)| name.into_owned()).collect()
}

/// Gives `visit` the offset and trimmed text of each line that starts in `span` and is not blank. Returns
/// where the last one ends. `text` starts where the span does.
#[inline]
pub(crate) fn each_line<'a, E: From<ProblemAt>>(
    text: &'a [u8],
    span: Range<usize>,
    max_len: usize,
    mut visit: impl FnMut(usize, &'a [u8]) -> Result<(), E>,
) -> Result<usize, E> {
    let mut start = span.start;
    while start < span.end {
        let rest = &text[start - span.start..];
        let window = &rest[..rest.len().min(max_len + 1)];
        let mut line = &window[..memchr::memchr2(b'\n', b'\r', window).unwrap_or(window.len())];
        let next = start + (line.len() + 1).min(rest.len());
        if line.len() > max_len {
            return Err(ProblemAt { offset: start, problem: Problem::RecordTooLong(max_len) }.into());
        }
        while let [first, rest @ ..] = line
            && is_space(*first)
        {
            line = rest;
        }
        while let [rest @ .., last] = line
            && is_space(*last)
        {
            line = rest;
        }
        if !line.is_empty() {
            visit(start, line)?;
        }
        start = next;
    }
    Ok(start)
}

/// [`each_line`] for a span of a file.
#[inline]
fn each_line_of<E: From<ProblemAt>>(
    window: &mut Window<'_>,
    span: Range<usize>,
    max_len: usize,
    mut visit: impl FnMut(usize, &[u8]) -> Result<(), E>,
) -> Result<usize, E> {
    let (mut at, mut least) = (span.start, READ_LEN.min(span.len()));
    while at < span.end {
        let (text, is_last) = window.at(at, least)?;
        let whole = match memchr::memrchr2(b'\n', b'\r', text) {
            _ if is_last => text.len(),
            Some(end) => end + 1,
            None if text.len() > max_len => text.len(),
            None => {
                least = (2 * text.len()).clamp(READ_LEN, max_len + 1);
                continue;
            }
        };
        at = each_line(&text[..whole], at..span.end.min(at + whole), max_len, &mut visit)?;
    }
    Ok(at)
}

/// The first line that is an object, or else nothing.
pub(crate) fn first_object(text: &[u8]) -> &[u8] {
    let lines = text.split(|&byte| byte == b'\n' || byte == b'\r');
    lines.take(FIRST_LINES).find(|line| keyfold_rows::is_object(line)).unwrap_or_default()
}

/// [`first_object`] for a file.
pub(crate) fn read_first_object(text: &Text) -> Result<Vec<u8>, ProblemAt> {
    let (mut window, mut least) = (text.window(), READ_LEN);
    loop {
        let (head, is_last) = window.at(0, least)?;
        let (first, lines) = (first_object(head), memchr::memchr2_iter(b'\n', b'\r', head));
        if !first.is_empty() || is_last || least >= MAX_VALUE_LEN || lines.count() >= FIRST_LINES {
            return Ok(first.to_vec());
        }
        least *= 8;
    }
}

/// Which fields hold numbers and which hold text.
#[derive(Clone, Default)]
pub(crate) struct SeenTypes {
    names: Names,
    seen: Vec<[bool; 2]>,
}

impl SeenTypes {
    pub(crate) fn add(&mut self, row: &[u8]) {
        self.names.each_field(row, MAX_TRACKED_FIELDS, |field, raw| {
            if field == self.seen.len() {
                self.seen.push([false; 2]);
            }
            if let Some(kind) = FieldType::of(raw) {
                self.seen[field][kind as usize] = true;
            }
        });
    }

    pub(crate) fn types(&self) -> impl Iterator<Item = (String, FieldType)> {
        self.names.as_slice().iter().zip(&self.seen).flat_map(|(name, seen)| {
            let kinds = [FieldType::Number, FieldType::Text].into_iter().filter(|&kind| seen[kind as usize]);
            kinds.map(|kind| (String::from_utf8_lossy(name).into_owned(), kind))
        })
    }
}

/// Gives every line to `visit`, on a thread for each of `states`, and calls `rest` after each span.
fn in_lines<S: Send, E: Send>(
    source: &SourceFile,
    bookmark: &mut Bookmark,
    states: &mut [S],
    visit: impl Fn(&mut S, usize, &[u8], &mut BadRows) -> Result<(), Stop<E>> + Sync,
    rest: impl Fn(&mut S, usize) -> Result<(), Stop<E>> + Sync,
) -> Result<BadRows, Stop<E>> {
    let worker = |state| (state, BadRows::new(source.options.skip_bad_rows), source.text.window());
    let mut workers: Vec<_> = states.iter_mut().map(worker).collect();
    source.text.in_spans(
        (0, source.span_len),
        bookmark,
        &mut workers,
        |text| memchr::memchr2(b'\n', b'\r', text).map(|len| len + 1),
        |(state, bad_rows, window), span| {
            let end = each_line_of(window, span, source.max_record_len, |offset, line| {
                visit(state, offset, line, bad_rows)
            })?;
            rest(state, end).map(|()| end)
        },
    )?;
    Ok(BadRows::sum(workers.into_iter().map(|(_, bad_rows, _)| bad_rows)))
}

/// Checks every line. Returns the count of good ones, the bad ones, and the types of the fields.
pub(crate) fn check(
    source: &SourceFile,
    keys: &[String],
    threads: usize,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<(u64, BadRows, FieldTypes), ProblemAt> {
    let decoder = LineDecoder::new(source.format, keys, &source.first_object);
    let mut states = vec![(decoder, 0, SeenTypes::default()); threads];
    let read = in_lines::<_, Infallible>(
        source,
        &mut Bookmark::default(),
        &mut states,
        |(decoder, records, seen_types), offset, line, bad_rows| {
            match decoder.decode(line) {
                Ok((key, value)) => {
                    source.note_row_len(key.len() + value.len());
                    *records += 1;
                    seen_types.add(value);
                }
                Err(problem) => bad_rows.report(offset, problem)?,
            }
            Ok(())
        },
        |_, end| {
            progress(end as u64);
            Ok(())
        },
    );
    let bad_rows = read.map_err(|stop| match stop {
        Stop::ProblemAt(flaw) => flaw,
        _ => ProblemAt { offset: 0, problem: Problem::Changed },
    })?;
    let types = states.iter().flat_map(|(_, _, seen_types)| seen_types.types()).collect();
    Ok((states.iter().map(|(_, records, _)| records).sum(), bad_rows, types))
}

/// Gives `visit` each good record in order.
pub(crate) fn each_record<E>(
    source: &SourceFile,
    keys: &[String],
    mut visit: impl FnMut(Record<'_>) -> Result<(), E>,
) -> Result<(), Stop<E>> {
    let mut decoder = LineDecoder::new(source.format, keys, &source.first_object);
    let mut bad_rows = BadRows::new(source.options.skip_bad_rows);
    let mut window = source.text.window();
    source.text.in_order(0, source.span_len, |span| {
        each_line_of(&mut window, span, source.max_record_len, |offset, line| match decoder.decode(line) {
            Ok((key, value)) => visit(Record { key, value, offset }).map_err(Stop::Caller),
            Err(problem) => Ok(bad_rows.report(offset, problem)?),
        })
    })
}

struct ScanWorker<'a, W> {
    worker: &'a mut W,
    decoder: LineDecoder,
    projection: Projection<'a>,
    /// Where each row of the batch starts.
    offsets: Vec<usize>,
    /// The value of each, if the scan keeps them.
    values: Vec<u8>,
    value_spans: Vec<Range<usize>>,
    has_rows: bool,
}

/// Goes on with `scan`.
pub(crate) fn scan<W: Send, E: Send>(
    source: &SourceFile,
    scan: &mut FieldScan,
    workers: &mut [W],
    consume: impl Fn(&mut W, &Batch<'_>) -> Result<(), E> + Sync,
) -> Result<(), Stop<E>> {
    // A batch keeps neither keys nor whole values, so what reads those is tested as each line is read.
    let ((on_rows, on_fields), names, keeps_values) =
        (scan.filter.split_off_fields(), scan.names.clone(), scan.keeps_values);
    let decodes = source.format == Format::Rows || !on_rows.is_all() || keeps_values;
    let state = |worker| ScanWorker {
        worker,
        decoder: LineDecoder::new(source.format, &[], b""),
        projection: Projection::new(&names, &on_fields),
        offsets: Vec::new(),
        values: Vec::new(),
        value_spans: Vec::new(),
        has_rows: false,
    };
    let mut states: Vec<_> = workers.iter_mut().map(state).collect();
    let emit = |state: &mut ScanWorker<'_, W>| {
        let ScanWorker { worker, projection, offsets, values, value_spans, has_rows, .. } = state;
        let render = |row: usize, out: &mut Vec<u8>| {
            out.extend_from_slice(value_spans.get(row).map_or(&[], |span| &values[span.clone()]));
        };
        let emitted = projection
            .emit(&[], offsets.len(), &render, (source, &|row| offsets[row]), |batch| consume(worker, batch));
        *has_rows |= !offsets.is_empty();
        offsets.clear();
        values.clear();
        value_spans.clear();
        emitted.map_err(Stop::Caller)
    };
    let visit = |state: &mut ScanWorker<'_, W>, offset: usize, line: &[u8], bad_rows: &mut BadRows| {
        let batcher = &mut state.projection.batcher;
        if decodes {
            let row = match state.decoder.decode(line) {
                Ok((key, row)) if on_rows.matches(key, row) => row,
                Ok(_) => return Ok(()),
                Err(problem) => return Ok(bad_rows.report(offset, problem)?),
            };
            batcher.push(row);
            if keeps_values {
                state.value_spans.push(state.values.len()..state.values.len() + row.len());
                state.values.extend_from_slice(row);
            }
        } else if !batcher.push_object(line) {
            return Ok(bad_rows.report(offset, why_no_object(line))?);
        }
        state.offsets.push(offset);
        let is_full = batcher.len() >= BATCH_ROWS || batcher.byte_len() + state.values.len() >= BATCH_LEN;
        if is_full { emit(state) } else { Ok(()) }
    };
    let bad_rows = in_lines(source, &mut scan.bookmark, &mut states, visit, |state, _| emit(state))?;
    scan.add_bad_rows(bad_rows);
    for state in states.iter().filter(|state| state.has_rows) {
        scan.add_seen(|field| state.projection.batcher.seen(field));
    }
    Ok(())
}
