//! Finds the delimiter and the header from a file's first lines.

use std::cmp::Reverse;
use std::collections::HashMap;

use keyfold_message::{Setting, message};
use keyfold_wire::Number;

use super::cell::Cell;
use super::split::CsvLayout;
use super::syntax::{Syntax, next_line, trim};
use crate::error::ProblemAt;
use crate::names::find_name;
use crate::quote::quoted;
use crate::record::MAX_VALUE_LEN;
use crate::text::Text;
use crate::{Format, Problem, ReadOptions};

const DELIMITERS: [u8; 4] = *b",;\t|";
const SAMPLE_RECORDS: usize = 64;
const SAMPLE_LEN: usize = 256 << 10;
pub(super) const MAX_COLUMNS: usize = 100_000;

pub(crate) struct CsvHeader {
    pub(crate) layout: CsvLayout,
    pub(crate) names: Vec<String>,
    /// Where the rows start.
    pub(crate) body: usize,
    /// Where the header starts.
    pub(crate) start: usize,
    /// Lines above it were taken for titles.
    pub(crate) has_titles: bool,
    pub(crate) guesses: Vec<String>,
}

/// A record that is not blank.
struct Line<'a> {
    start: usize,
    next: usize,
    cells: Vec<Cell<'a>>,
}

impl Line<'_> {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_blank()).count()
    }

    /// How many cells there are up to the last that is filled.
    fn used(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_blank()).map_or(0, |last| last + 1)
    }

    fn has_number(&self) -> bool {
        self.cells.iter().any(|cell| Number::parse_bytes(trim(cell.inner)).is_some())
    }

    fn names(&self) -> Vec<String> {
        self.cells.iter().map(|cell| String::from_utf8_lossy(trim(&cell.text())).into_owned()).collect()
    }
}

/// The first records, as one syntax reads them.
struct HeaderSample<'a> {
    syntax: Syntax,
    lines: Vec<Line<'a>>,
    /// The first record that could not be read.
    flaw: Option<ProblemAt>,
    /// More text could have given another sample.
    reached_end: bool,
}

impl<'a> HeaderSample<'a> {
    fn new(text: &'a [u8], start: usize, syntax: Syntax) -> Self {
        let (mut at, mut lines, mut flaw) = (start, Vec::new(), None);
        while at < text.len() && lines.len() < SAMPLE_RECORDS && (lines.is_empty() || at - start < SAMPLE_LEN)
        {
            if matches!(text[at], b'\n' | b'\r') {
                at += 1;
                continue;
            }
            let mut cells = Vec::new();
            let record = syntax.record(text, at, |cell| {
                if cells.len() <= MAX_COLUMNS {
                    cells.push(Cell::new(&text[cell], &syntax));
                }
            });
            match record {
                Ok(record) => {
                    let line =
                        Line { start: std::mem::replace(&mut at, record.next), next: record.next, cells };
                    lines.extend((line.used() > 0).then_some(line));
                }
                Err((problem, searched)) => {
                    flaw = Some(ProblemAt { offset: searched.start, problem });
                    at = searched.end;
                    break;
                }
            }
        }
        Self { syntax, lines, flaw, reached_end: at >= text.len() }
    }

    /// How many of the first lines look like titles: they hold far less than the rows below.
    fn titles(&self) -> usize {
        let later = &self.lines[self.lines.len() / 2..];
        let commonness =
            |&width: &usize| (later.iter().filter(|line| line.cells.len() == width).count(), width);
        let width = later.iter().map(|line| line.cells.len()).max_by_key(commonness).unwrap_or(0);
        let used = later.iter().filter(|line| line.cells.len() == width).map(Line::used).max().unwrap_or(0);
        let is_title = |line: &&Line<'_>| {
            line.cells.len() < used || (line.used() == 1 && used > 1) || 2 * line.filled() < used
        };
        let titles = self.lines.iter().take_while(is_title).count();
        match self.lines.get(titles..) {
            Some([header, _, ..])
                if titles > 0 && (!header.has_number() || self.lines[titles - 1].filled() == 1) =>
            {
                titles
            }
            _ => 0,
        }
    }

    /// How well line `header` does as the header. More is better.
    fn merit(&self, header: usize, wanted: &[String]) -> impl Ord + use<> {
        let (line, rows) = self.lines.get(header..).unwrap_or_default().split_first()?;
        let names = line.names();
        let is_named = wanted.iter().any(|name| find_name(&names, name).is_some());
        let fitting = rows
            .iter()
            .filter(|row| row.cells.len() >= line.used() && row.used() <= line.cells.len())
            .count();
        let is_table = line.cells.len() > 1 && 2 * fitting >= rows.len();
        let is_wordy = line.cells.len() > 1 && !line.has_number();
        let fit = (100 * fitting).checked_div(rows.len());
        // A spreadsheet pads a title with empty cells to the width of the table.
        let is_padded_title = 2 * line.filled() < rows.iter().map(Line::filled).max().unwrap_or(0)
            || (line.filled() == 1
                && matches!(rows, [next, third, ..] if !next.has_number() && third.has_number()));
        Some((is_named, is_table, is_wordy, !is_padded_title, Reverse(header), fit, line.filled()))
    }
}

impl CsvHeader {
    /// Reads the header. `wanted` names columns that the caller expects, which settles a close guess.
    pub(crate) fn find(text: &Text, options: &ReadOptions, wanted: &[String]) -> Result<Self, ProblemAt> {
        let (mut window, mut least) = (text.window(), 2 * SAMPLE_LEN);
        while least <= 2 * MAX_VALUE_LEN {
            let (head, is_last) = window.at(0, least)?;
            if let Some(header) = Self::find_in(head, is_last, options, wanted)? {
                return Ok(header);
            }
            least *= 4;
        }
        Err(ProblemAt {
            offset: 0,
            problem: Problem::BadOption("its header and first rows are not in its first 128 MiB".into()),
        })
    }

    /// Looks for the header in the first part of a file. `None` asks for a longer part, and never comes if `is_last`.
    fn find_in(
        text: &[u8],
        is_last: bool,
        options: &ReadOptions,
        wanted: &[String],
    ) -> Result<Option<Self>, ProblemAt> {
        let flaw = |offset, problem| ProblemAt { offset, problem };
        if text[..text.len().min(64)]
            .split(|&byte| byte == b'\n')
            .next()
            .is_some_and(|line| line.contains(&0))
        {
            return Err(flaw(0, Problem::Binary));
        }
        let (declared, mut start) =
            excel_delimiter(text).map_or((None, 0), |byte| (Some(byte), next_line(text, 0)));
        if let Some(line @ 1..) = options.header_line {
            let lines = std::iter::successors(Some(0), |&at| (at < text.len()).then(|| next_line(text, at)));
            start = match lines.skip(line - 1).find(|&at| at < text.len()) {
                Some(start) => start,
                None if !is_last => return Ok(None),
                None => {
                    let problem = Problem::BadOption(message!(
                        "the file ends before the line that ",
                        Setting::HeaderLine,
                        " names"
                    ));
                    return Err(flaw(text.len(), problem));
                }
            };
        }
        let given = options.delimiter.or((options.format == Some(Format::Tsv)).then_some(b'\t')).or(declared);
        if given
            .is_some_and(|byte| !byte.is_ascii() || byte.is_ascii_alphanumeric() || b"\"\r\n".contains(&byte))
        {
            return Err(flaw(
                0,
                Problem::BadOption("the delimiter must be an ASCII sign, and not a quote".into()),
            ));
        }

        let mut samples = Vec::new();
        for delimiter in given.map_or(DELIMITERS.to_vec(), |byte| vec![byte]) {
            let syntax = Syntax { delimiter, newline: b'\n', quotes: !options.no_quotes, padded: false };
            let mut sample = HeaderSample::new(text, start, syntax);
            if let Some(flaw) = sample.flaw.take_if(|flaw| flaw.problem.is_limit()) {
                return Err(flaw);
            }
            if sample.reached_end && !is_last {
                return Ok(None);
            }
            samples.push(sample);
        }
        let candidates = samples.iter().enumerate().flat_map(|(index, sample)| {
            [(index, 0), (index, if options.header_line.is_none() { sample.titles() } else { 0 })]
        });
        let best = candidates.rev().max_by_key(|&(index, titles)| samples[index].merit(titles, wanted));
        let (index, titles) = best.unwrap_or_default();
        let HeaderSample { mut syntax, mut lines, flaw: first_flaw, .. } = samples.swap_remove(index);
        let Some(header) = lines.get(titles) else {
            let layout = CsvLayout { syntax, columns: 1, width: 1 };
            let empty = Self {
                layout,
                names: Vec::new(),
                body: text.len(),
                start: 0,
                has_titles: false,
                guesses: Vec::new(),
            };
            return first_flaw.map_or(Ok(Some(empty)), Err);
        };

        let (start, next) = (header.start, header.next);
        syntax.newline = if text[..next].ends_with(b"\r") { b'\r' } else { b'\n' };
        let is_spaced = |line: &Line<'_>| {
            line.used() > 1
                && line.cells[1..line.used()].iter().all(|cell| !cell.quoted && cell.inner.starts_with(b" "))
        };
        if is_spaced(header) {
            let padded = HeaderSample::new(text, start, Syntax { padded: true, ..syntax });
            if padded.reached_end && !is_last {
                return Ok(None);
            }
            let spaced_cell = |line: &Line<'_>| {
                line.cells
                    .iter()
                    .skip(1)
                    .take(1)
                    .all(|cell| cell.inner.first().is_none_or(|&byte| byte == b' '))
            };
            if !padded.lines.is_empty() && lines[titles..].iter().all(spaced_cell) {
                syntax.padded = true;
                lines.splice(titles.., padded.lines);
            }
        }
        let mut header = Self::from_lines(text, syntax, &lines[titles..], options)
            .map_err(|problem| flaw(start, problem))?;
        header.has_titles = titles > 0;
        if syntax.delimiter != b',' && options.delimiter.is_none() && options.format != Some(Format::Tsv) {
            header.guesses.push(format!("delimiter {:?}", char::from(syntax.delimiter)));
        }
        header.guesses.extend(syntax.padded.then(|| "spaces around cells dropped".to_owned()));
        Ok(Some(header))
    }

    fn from_lines(
        text: &[u8],
        syntax: Syntax,
        lines: &[Line<'_>],
        options: &ReadOptions,
    ) -> Result<Self, Problem> {
        let (header, rows) = (&lines[0], &lines[1..]);
        let has_header = options.header_line != Some(0);
        if header.cells.len() > MAX_COLUMNS {
            return Err(Problem::TooManyColumns(MAX_COLUMNS));
        }
        if has_header && str::from_utf8(&text[header.start..header.next]).is_err() {
            return Err(Problem::NotUtf8);
        }
        // A last column with no name and no data is only a trailing delimiter.
        let used = lines.iter().map(Line::used).filter(|&used| used <= header.cells.len()).max().unwrap_or(1);
        let columns = if (used..=header.cells.len()).contains(&options.columns.len()) {
            options.columns.len()
        } else {
            used
        };
        let trailing = rows
            .iter()
            .map(|row| row.cells.len())
            .min()
            .filter(|_| rows.iter().all(|row| row.used() <= columns));
        let width = header.cells.len().max(trailing.unwrap_or(0));

        let mut names = if has_header { header.names() } else { Vec::new() };
        names.resize(columns, String::new());
        match options.columns.len() {
            0 => {}
            given if given == columns => names.clone_from(&options.columns),
            given => return Err(Problem::ColumnCount { given, found: columns }),
        }
        let mut seen = HashMap::new();
        for (index, name) in names.iter_mut().enumerate() {
            if name.is_empty() {
                *name = format!("column{}", index + 1);
            }
            if let Some(first) = seen.insert(&*name, index + 1) {
                return Err(Problem::DuplicateColumn { name: quoted(&*name), first, second: index + 1 });
            }
        }
        let body = if has_header { header.next } else { header.start };
        Ok(Self {
            layout: CsvLayout { syntax, columns, width },
            names,
            body,
            start: header.start,
            has_titles: false,
            guesses: Vec::new(),
        })
    }
}

/// The delimiter that a first line such as `sep=;` gives.
fn excel_delimiter(text: &[u8]) -> Option<u8> {
    let line = text.strip_prefix(b"\"").unwrap_or(text);
    match line.split_at_checked(4)? {
        (word, [delimiter, b'"' | b'\r' | b'\n', ..]) if word.eq_ignore_ascii_case(b"sep=") => {
            Some(*delimiter)
        }
        _ => None,
    }
}
