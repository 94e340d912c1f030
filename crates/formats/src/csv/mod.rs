//! CSV files: their columns' types, and the passes over their rows.

mod cell;
mod export;
mod header;
mod line;
mod number;
mod project;
mod render;
mod split;
mod syntax;
mod typing;
mod vector;
mod words;

use std::convert::Infallible;
use std::ops::Range;

pub use self::export::CsvExport;
use self::header::CsvHeader;
pub use self::line::CsvLine;
pub use self::number::is_missing as is_missing_cell;
use self::number::{Form, Style};
use self::project::NumberReader;
use self::render::Renderer;
use self::split::{BlockSplitter, RowBlock};
use self::typing::{ColumnKind, Convention, Evidence};
use super::batch::{Batch, Projection};
use super::error::{BadRows, ProblemAt};
use super::names::find_name;
use super::quote::{listed, quoted};
use super::source_file::SourceFile;
use super::text::Stop;
use super::{FieldType, FieldTypes, Problem, Record, TextColumn};
use keyfold_rows::Filter;
use keyfold_rows::parse::Holding;

/// How much of a file a type is guessed from.
const SAMPLE_LEN: usize = 64 << 10;

#[derive(Clone, Default)]
struct ColumnType {
    evidence: Evidence,
    kind: Option<ColumnKind>,
    /// `kind` is not a guess.
    settled: bool,
    /// The user made it text.
    forced: bool,
    /// It is declared to hold numbers, so no cell makes it text.
    is_numeric: bool,
}

pub(crate) struct Csv {
    pub(crate) header: CsvHeader,
    types: Vec<ColumnType>,
    convention: Convention,
    /// An earlier pass split the file inside a quoted cell, so from now on one thread reads it.
    single_threaded: bool,
}

impl Csv {
    pub(crate) fn open(source: &SourceFile, wanted: &[String]) -> Result<Self, ProblemAt> {
        let header = CsvHeader::find(&source.text, &source.options, wanted)?;
        let semicolons = header.layout.syntax.delimiter == b';';
        let convention =
            Convention { decimal: source.options.decimal, semicolons, has_decimal_commas: false };
        let types = vec![ColumnType::default(); header.layout.columns];
        let mut csv = Self { header, types, convention, single_threaded: false };
        for column in csv.columns(&source.options.text)? {
            csv.make_text(column);
        }
        Ok(csv)
    }

    pub(crate) fn make_text(&mut self, column: usize) {
        self.types[column] =
            ColumnType { kind: Some(ColumnKind::Text), settled: true, forced: true, ..ColumnType::default() };
    }

    pub(crate) fn make_numeric(&mut self, column: usize) {
        self.types[column] = ColumnType { is_numeric: true, ..ColumnType::default() };
    }

    /// The column of each name. A file with no header has no rows either, so any names will do.
    pub(crate) fn columns(&self, names: &[String]) -> Result<Vec<usize>, ProblemAt> {
        let known = &self.header.names;
        let column = |name: &String| {
            find_name(known, name).or(known.is_empty().then_some(0)).ok_or_else(|| ProblemAt {
                offset: self.header.start,
                problem: Problem::NoSuchColumn { name: quoted(name), known: listed(known) },
            })
        };
        names.iter().map(column).collect()
    }

    /// Gives every block to `visit`, on a thread for each of `states`.
    fn in_blocks<S: Send, E: Send>(
        &self,
        source: &SourceFile,
        states: &mut [S],
        visit: impl Fn(&mut S, &RowBlock<'_>, &mut BadRows) -> Result<(), Stop<E>> + Sync,
    ) -> Result<BadRows, Stop<E>> {
        let layout = self.header.layout;
        let states = states.iter_mut().take(if self.single_threaded { 1 } else { usize::MAX });
        let mut workers: Vec<_> =
            states.map(|state| (state, self.splitter(source, source.options.skip_bad_rows))).collect();
        source.text.in_spans(
            (self.header.body, source.span_len),
            &mut workers,
            |text| layout.likely_record(text),
            |(state, splitter), span| {
                splitter.each_block(span, |block, bad_rows| visit(state, block, bad_rows))
            },
        )?;
        Ok(BadRows::sum(workers.into_iter().map(|(_, splitter)| splitter.into_bad_rows())))
    }

    fn splitter<'a>(&self, source: &'a SourceFile, skip_bad_rows: bool) -> BlockSplitter<'a> {
        BlockSplitter::new(&source.text, self.header.layout, skip_bad_rows, source.cpu)
    }

    /// Reads the whole file to learn the types of `columns`. With `keys`, it checks each row's key and
    /// size too. Returns the count of good rows, and the bad ones.
    fn settle(
        &mut self,
        source: &SourceFile,
        columns: &[usize],
        keys: Option<&[usize]>,
        threads: usize,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<(u64, BadRows), ProblemAt> {
        // Where commas may be decimal marks, one column settles how another is read.
        let is_needed = |&column: &usize| {
            !self.types[column].forced && (self.convention.semicolons || columns.contains(&column))
        };
        let columns: Vec<_> = match keys {
            Some(_) => (0..self.header.names.len()).filter(|&column| !self.types[column].forced).collect(),
            None => (0..self.header.names.len()).filter(is_needed).collect(),
        };
        let checker = keys.map(|keys| self.renderer(source, keys, |_| ColumnKind::Text));
        let (per_thread, bad_rows) = loop {
            let mut per_thread = vec![(0, vec![Evidence::default(); columns.len()]); threads];
            let read = self.in_blocks::<_, Infallible>(
                source,
                &mut per_thread,
                |(rows, evidence), block, bad_rows| {
                    let skipped = checker
                        .as_ref()
                        .map_or(Ok(Vec::new()), |checker| checker.bad_rows(block, source, bad_rows))?;
                    for (evidence, &column) in evidence.iter_mut().zip(&columns) {
                        let is_numeric = self.types[column].is_numeric;
                        evidence.add_column(block, column, &source.options.nulls, &skipped, is_numeric);
                    }
                    *rows += (block.rows - skipped.len()) as u64;
                    progress(block.offset as u64);
                    Ok(())
                },
            );
            match read {
                Ok(bad_rows) => break (per_thread, bad_rows),
                Err(Stop::ProblemAt(flaw)) => return Err(flaw),
                Err(_) => self.single_threaded = true,
            }
        };
        let mut rows = 0;
        for (count, evidence) in per_thread {
            rows += count;
            evidence
                .into_iter()
                .zip(&columns)
                .for_each(|(more, &column)| self.types[column].evidence.merge(more));
        }
        self.convention.has_decimal_commas =
            self.types.iter().any(|column| column.evidence.proves_decimal_commas());
        for column in columns {
            let ColumnType { evidence, kind, settled, is_numeric, .. } = &mut self.types[column];
            *kind = Some(match evidence.kind(&self.header.names[column], self.convention)? {
                ColumnKind::Text if *is_numeric => {
                    ColumnKind::Numeric(evidence.likely_style(self.convention))
                }
                kind => kind,
            });
            *settled = true;
        }
        Ok((rows, bad_rows))
    }

    /// Guesses the types of `columns` from the first rows. Returns whether a scan can check every guess.
    fn guess(&mut self, source: &SourceFile, columns: &[usize]) -> bool {
        let columns: Vec<_> = columns.iter().copied().filter(|&column| !self.types[column].settled).collect();
        let sample =
            self.header.body..source.text.len().min(self.header.body + SAMPLE_LEN.min(source.span_len));
        // A bad row is reported by the scan itself.
        let _ = self.splitter(source, source.options.skip_bad_rows).each_block::<ProblemAt>(
            sample,
            |block, _| {
                for &column in &columns {
                    self.types[column].evidence.add_column(block, column, &source.options.nulls, &[], false);
                }
                Ok(())
            },
        );
        columns.iter().all(|&column| {
            let doubts_points = self.doubts_points(column);
            let ColumnType { evidence, kind, .. } = &mut self.types[column];
            *kind = evidence.kind("", self.convention).ok().filter(|&kind| match kind {
                ColumnKind::Text => evidence.has(Form::Text),
                ColumnKind::Numeric(_) => !(doubts_points && evidence.has(Form::PointOrThousands)),
            });
            kind.is_some()
        })
    }

    /// Whether a point in this column could yet turn out to group thousands.
    fn doubts_points(&self, column: usize) -> bool {
        let ColumnType { evidence, settled, .. } = &self.types[column];
        let Convention { semicolons, decimal, .. } = self.convention;
        semicolons
            && decimal.is_none()
            && !settled
            && !evidence.has(Form::Point)
            && !evidence.has(Form::Comma)
    }

    fn kind(&self, column: usize) -> ColumnKind {
        self.types[column].kind.unwrap_or(ColumnKind::Text)
    }

    fn renderer<'a>(
        &self,
        source: &'a SourceFile,
        keys: &[usize],
        kind: impl Fn(usize) -> ColumnKind,
    ) -> Renderer<'a> {
        Renderer::new(&self.header.names, kind, keys, &source.options.nulls)
    }

    /// Gives `consume` the fields `names`. After a wrong guess, it gets ready for another pass.
    pub(crate) fn scan<W: Send, E: Send>(
        &mut self,
        source: &SourceFile,
        (names, filter): (&[String], &Filter),
        workers: &mut [W],
        consume: impl Fn(&mut W, &Batch<'_>) -> Result<(), E> + Sync,
    ) -> Result<BadRows, Stop<E>> {
        let found: Vec<_> = names.iter().map(|name| find_name(&self.header.names, name)).collect();
        let tests_rows = filter.expr().reads_value();
        let needed: Vec<_> = match tests_rows {
            true => (0..self.header.names.len()).collect(),
            false => found.iter().flatten().copied().collect(),
        };
        let threads = workers.len().max(1);
        if needed.iter().any(|&column| !self.types[column].settled)
            && (tests_rows || !self.guess(source, &needed))
        {
            self.settle(source, &needed, None, threads, &|_| {})?;
        }
        let renderer = self.renderer(source, &[], |column| self.kind(column));
        let nulls = &source.options.nulls[..];
        let mut states: Vec<_> = workers
            .iter_mut()
            .map(|worker| (worker, Projection::new(names, filter), NumberReader::new(nulls, source.cpu)))
            .collect();
        let read = self.in_blocks(source, &mut states, |(worker, projection, numbers), block, _| {
            for (out, &column) in projection.batcher.buffers_mut().iter_mut().zip(&found) {
                match column.map(|column| (column, self.kind(column))) {
                    None => (0..block.rows).for_each(|_| out.push_null()),
                    Some((column, ColumnKind::Text)) => project::texts(block, column, nulls, out),
                    Some((column, ColumnKind::Numeric(style))) => {
                        let fits = numbers.read(block, column, style, out);
                        if !fits
                            || (self.doubts_points(column)
                                && (out.scale > 0 || out.holding == Holding::Values))
                        {
                            return Err(Stop::WrongType);
                        }
                    }
                }
            }
            let render = |row, value: &mut Vec<u8>| renderer.value(block, row, value);
            let place = |row| source.place(block.row_offset(row));
            projection
                .emit(block.text, block.rows, &render, place, |batch| consume(worker, batch))
                .map_err(Stop::Caller)
        });
        match read {
            Err(Stop::WrongCut) => self.single_threaded = true,
            Err(Stop::WrongType) if needed.iter().all(|&column| self.types[column].settled) => {
                return Err(ProblemAt { offset: 0, problem: Problem::Changed }.into());
            }
            Err(Stop::WrongType) => drop(self.settle(source, &needed, None, threads, &|_| {})?),
            _ => {}
        }
        read
    }

    /// Checks every row, and settles every type.
    pub(crate) fn check(
        &mut self,
        source: &SourceFile,
        keys: &[String],
        threads: usize,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<(u64, BadRows), ProblemAt> {
        let keys = self.columns(keys)?;
        self.types.iter_mut().for_each(|column| column.evidence = Evidence::default());
        self.settle(source, &[], Some(&keys), threads, progress)
    }

    /// Gives `visit` each good record in order, after [`check`](Self::check).
    pub(crate) fn each_record<E>(
        &self,
        source: &SourceFile,
        keys: &[String],
        mut visit: impl FnMut(Record<'_>) -> Result<(), E>,
    ) -> Result<(), Stop<E>> {
        let keys = self.columns(keys)?;
        let checker = self.renderer(source, &keys, |_| ColumnKind::Text);
        let renderer = self.renderer(source, &keys, |column| self.kind(column));
        let mut splitter = self.splitter(source, source.options.skip_bad_rows);
        let (mut key, mut value) = (Vec::new(), Vec::new());
        source.text.in_order(self.header.body, source.span_len, |span: Range<usize>| {
            splitter.each_block(span, |block, bad_rows| {
                let skipped = checker.bad_rows(block, source, bad_rows)?;
                (0..block.rows).filter(|row| skipped.binary_search(row).is_err()).try_for_each(|row| {
                    renderer.key(block, row, &mut key);
                    renderer.value(block, row, &mut value);
                    visit(Record { key: &key, value: &value, offset: block.row_offset(row) })
                        .map_err(Stop::Caller)
                })
            })
        })
    }

    /// The type of each column that is not all null.
    pub(crate) fn field_types(&self) -> FieldTypes {
        let field = |(name, column): (&String, &ColumnType)| match column.kind? {
            ColumnKind::Numeric(_) => Some((name.clone(), FieldType::Number)),
            ColumnKind::Text => {
                (column.forced || !column.evidence.is_empty()).then(|| (name.clone(), FieldType::Text))
            }
        };
        self.header.names.iter().zip(&self.types).filter_map(field).collect()
    }

    /// The cell that made `column` text.
    pub(crate) fn why_text(&self, source: &SourceFile, column: usize) -> Option<TextColumn> {
        let ColumnType { evidence, kind, .. } = &self.types[column];
        let cause = evidence.cause_of_text(self.convention).filter(|_| *kind == Some(ColumnKind::Text))?;
        let (name, cell) = (self.header.names[column].clone(), cause.cell.clone());
        let has_decimal_commas = evidence.proves_decimal_commas();
        Some(TextColumn { name, place: source.place(cause.offset), cell, has_decimal_commas })
    }

    /// The columns that have numbers and yet are text.
    pub(crate) fn text_columns(&self, source: &SourceFile) -> Vec<TextColumn> {
        let mixed = (0..self.types.len()).filter(|&column| self.types[column].evidence.has_number());
        mixed.filter_map(|column| self.why_text(source, column)).collect()
    }

    pub(crate) fn guessed_decimal_commas(&self) -> bool {
        self.convention.decimal.is_none()
            && self.types.iter().any(|column| column.kind == Some(ColumnKind::Numeric(Style::Comma)))
    }
}
