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
use super::text::{Bookmark, Stop};
use super::{FieldScan, FieldType, FieldTypes, Problem, Record, TextColumn};
use keyfold_rows::Cast;
use keyfold_rows::parse::Holding;

/// How much of a file a type is guessed from.
const SAMPLE_LEN: usize = 64 << 10;

#[derive(Clone, Default)]
struct ColumnType {
    evidence: Evidence,
    kind: Option<ColumnKind>,
    /// `kind` is not a guess.
    settled: bool,
    /// `evidence` comes from every row.
    surveyed: bool,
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
    /// How many good rows there are, once a survey on several threads has shown where the file can be split.
    pub(crate) rows: Option<u64>,
}

impl Csv {
    pub(crate) fn open(source: &SourceFile, wanted: &[String]) -> Result<Self, ProblemAt> {
        let header = CsvHeader::find(&source.text, &source.options, wanted)?;
        let semicolons = header.layout.syntax.delimiter == b';';
        let convention =
            Convention { decimal: source.options.decimal, semicolons, has_decimal_commas: false };
        let types = vec![ColumnType::default(); header.layout.columns];
        let mut csv = Self { header, types, convention, single_threaded: false, rows: None };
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
        bookmark: &mut Bookmark,
        states: &mut [S],
        visit: impl Fn(&mut S, &RowBlock<'_>, &mut BadRows) -> Result<(), Stop<E>> + Sync,
    ) -> Result<BadRows, Stop<E>> {
        let layout = self.header.layout;
        let states = states.iter_mut().take(if self.single_threaded { 1 } else { usize::MAX });
        let mut workers: Vec<_> =
            states.map(|state| (state, self.splitter(source, source.options.skip_bad_rows))).collect();
        source.text.in_spans(
            (self.header.body, source.span_len),
            bookmark,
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
        let columns = self.with_related(|column| keys.is_some() || columns.contains(&column));
        let progress = |offset| {
            progress(offset);
            Ok::<_, Infallible>(())
        };
        let counts = self.survey(source, &columns, keys, threads, &progress).map_err(|stop| match stop {
            Stop::ProblemAt(flaw) => flaw,
            _ => ProblemAt { offset: 0, problem: Problem::Changed },
        })?;
        self.decide(&columns).map(|()| counts)
    }

    /// The columns whose cells decide the types of those that are wanted.
    fn with_related(&self, is_wanted: impl Fn(usize) -> bool) -> Vec<usize> {
        // Where commas may be decimal marks, one column settles how another is read.
        let is_needed =
            |&column: &usize| !self.types[column].forced && (self.convention.semicolons || is_wanted(column));
        (0..self.header.names.len()).filter(is_needed).collect()
    }

    /// Makes sure that `scan` will meet no wrong type and no wrong cut. If that takes a pass, which also gathers the
    /// evidence for the columns named `others`, it gives the bad rows.
    pub(crate) fn prepare<E: Send>(
        &mut self,
        source: &SourceFile,
        (scan, others): (&FieldScan, &[String]),
        threads: usize,
        progress: &(dyn Fn(u64) -> Result<(), E> + Sync),
    ) -> Result<Option<BadRows>, Stop<E>> {
        let (wanted, others) = (self.needed_by(scan), self.find(others));
        let (needed, mut bad_rows) = (self.with_related(|column| wanted.contains(&column)), None);
        if self.rows.is_none() || needed.iter().any(|&column| !self.types[column].surveyed) {
            let mut columns =
                self.with_related(|column| wanted.contains(&column) || others.contains(&Some(column)));
            columns.retain(|&column| !self.types[column].surveyed);
            let (rows, bad) = self.survey(source, &columns, None, threads.max(2), progress)?;
            (self.rows, bad_rows) = (Some(rows), Some(bad));
        }
        Ok(self.decide(&needed).map(|()| bad_rows)?)
    }

    /// Reads the whole file for the evidence on `columns`.
    fn survey<E: Send>(
        &mut self,
        source: &SourceFile,
        columns: &[usize],
        keys: Option<&[usize]>,
        threads: usize,
        progress: &(dyn Fn(u64) -> Result<(), E> + Sync),
    ) -> Result<(u64, BadRows), Stop<E>> {
        let checker = keys.map(|keys| self.renderer(source, keys, |_| ColumnKind::Text));
        let (per_thread, bad_rows) = loop {
            let mut per_thread = vec![(0, vec![Evidence::default(); columns.len()]); threads];
            let read = self.in_blocks(
                source,
                &mut Bookmark::default(),
                &mut per_thread,
                |(rows, evidence), block, bad_rows| {
                    let skipped = checker
                        .as_ref()
                        .map_or(Ok(Vec::new()), |checker| checker.bad_rows(block, source, bad_rows))?;
                    for (evidence, &column) in evidence.iter_mut().zip(columns) {
                        let is_numeric = self.types[column].is_numeric;
                        evidence.add_column(block, column, &source.options.nulls, &skipped, is_numeric);
                    }
                    *rows += (block.rows - skipped.len()) as u64;
                    progress(block.offset as u64).map_err(Stop::Caller)
                },
            );
            match read {
                Ok(bad_rows) => break (per_thread, bad_rows),
                Err(Stop::WrongCut) => self.single_threaded = true,
                Err(stop) => return Err(stop),
            }
        };
        let mut rows = 0;
        for (count, evidence) in per_thread {
            rows += count;
            evidence
                .into_iter()
                .zip(columns)
                .for_each(|(more, &column)| self.types[column].evidence.merge(more));
        }
        columns.iter().for_each(|&column| self.types[column].surveyed = true);
        Ok((rows, bad_rows))
    }

    /// Settles the types of `columns`, which have been surveyed.
    fn decide(&mut self, columns: &[usize]) -> Result<(), ProblemAt> {
        self.convention.has_decimal_commas =
            self.types.iter().any(|column| column.evidence.proves_decimal_commas());
        for &column in columns {
            let ColumnType { evidence, kind, settled, is_numeric, .. } = &mut self.types[column];
            *kind = Some(match evidence.kind(&self.header.names[column], self.convention)? {
                ColumnKind::Text if *is_numeric => {
                    ColumnKind::Numeric(evidence.likely_style(self.convention))
                }
                kind => kind,
            });
            *settled = true;
        }
        Ok(())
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

    /// The column of each field, if it has one.
    fn find(&self, fields: &[String]) -> Vec<Option<usize>> {
        fields.iter().map(|name| find_name(&self.header.names, Cast::split(name).0)).collect()
    }

    fn needed_by(&self, scan: &FieldScan) -> Vec<usize> {
        match scan.fields() {
            Some(fields) => self.find(fields).into_iter().flatten().collect(),
            None => (0..self.header.names.len()).collect(),
        }
    }

    /// Does all of `scan` with types that it guesses. After a wrong guess, it gets ready for another pass.
    pub(crate) fn scan_with_guesses<W: Send, E: Send>(
        &mut self,
        source: &SourceFile,
        scan: &mut FieldScan,
        workers: &mut [W],
        consume: impl Fn(&mut W, &Batch<'_>) -> Result<(), E> + Sync,
    ) -> Result<(), Stop<E>> {
        let (needed, threads) = (self.needed_by(scan), workers.len().max(1));
        if needed.iter().any(|&column| !self.types[column].settled)
            && (scan.fields().is_none() || !self.guess(source, &needed))
        {
            self.settle(source, &needed, None, threads, &|_| {})?;
        }
        let read = self.scan(source, scan, workers, consume);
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

    /// Goes on with `scan`, with the types as they stand.
    pub(crate) fn scan<W: Send, E: Send>(
        &self,
        source: &SourceFile,
        scan: &mut FieldScan,
        workers: &mut [W],
        consume: impl Fn(&mut W, &Batch<'_>) -> Result<(), E> + Sync,
    ) -> Result<(), Stop<E>> {
        let FieldScan { names, filter, bookmark, .. } = scan;
        let (found, renderer) = (self.find(names), self.renderer(source, &[], |column| self.kind(column)));
        // A cast is applied later, when the block's text is out of reach.
        let has_casts = names.iter().any(|name| Cast::split(name).1.is_some());
        let nulls = &source.options.nulls[..];
        let mut states: Vec<_> = workers
            .iter_mut()
            .map(|worker| (worker, Projection::new(names, filter), NumberReader::new(nulls, source.cpu)))
            .collect();
        let bad_rows =
            self.in_blocks(source, bookmark, &mut states, |(worker, projection, numbers), block, _| {
                for (out, &column) in projection.batcher.buffers_mut().iter_mut().zip(&found) {
                    match column.map(|column| (column, self.kind(column))) {
                        None => (0..block.rows).for_each(|_| out.push_null()),
                        Some((column, ColumnKind::Text)) => {
                            project::texts(block, column, nulls, has_casts, out)
                        }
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
                projection
                    .emit(block.text, block.rows, &render, (source, &|row| block.row_offset(row)), |batch| {
                        consume(worker, batch)
                    })
                    .map_err(Stop::Caller)
            })?;
        scan.add_bad_rows(bad_rows);
        scan.add_seen(|field| found[field].is_some());
        Ok(())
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
