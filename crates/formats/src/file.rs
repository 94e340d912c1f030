//! A whole file of records, which can be read many times.

use std::fmt;
use std::num::NonZero;
use std::sync::atomic::AtomicUsize;
use std::thread;

use keyfold_message::{Message, Setting, message};
use keyfold_rows::parse::Cpu;
use keyfold_rows::{Cast, FieldNotes, Filter, FilterError, Lints};

use super::csv::Csv;
use super::error::{BadRows, ProblemAt};
use super::input::OpenedInput;
use super::names::find_name;
use super::quote::quoted;
use super::source_file::SourceFile;
use super::text::{READ_LEN, Stop};
use super::{
    Batch, FieldScan, FieldTypes, FileError, Format, Input, Pass, Place, Problem, ReadOptions, Record,
    Skipped, TextColumn, lines,
};

/// What [`DataFile::check`] found.
#[derive(Clone, Debug)]
pub struct Checked {
    /// How many good records there are.
    pub records: u64,
    /// The types of their fields.
    pub types: FieldTypes,
    /// No key and value together have more bytes than this, though for CSV the longest may have far fewer.
    pub row_len_bound: usize,
}

/// A file of records in any [`Format`].
///
/// A plain file is read in place, and a pass fails with [`Problem::Changed`] once it has been written to.
/// Anything else is first copied to an unnamed temporary file.
pub struct DataFile {
    pub(crate) source: SourceFile,
    /// `None` for JSON.
    csv: Option<Csv>,
    guesses: Vec<String>,
    skipped: Option<Skipped>,
    /// Notes on the fields that a scan did not find.
    absent: Vec<String>,
}

impl DataFile {
    /// Opens `input` and finds its format. `wanted` names some fields that it should have, which settles
    /// a close guess at a CSV file's delimiter or header.
    pub fn open(input: Input, options: &ReadOptions, wanted: &[String]) -> Result<Self, FileError> {
        Self::from_opened(OpenedInput::new(input, options)?, options, wanted)
    }

    pub(crate) fn from_opened(
        mut opened: OpenedInput,
        options: &ReadOptions,
        wanted: &[String],
    ) -> Result<Self, FileError> {
        let (text, max_record_len) = (opened.text()?, opened.max_record_len());
        let OpenedInput { name, format, mut guesses, .. } = opened;
        let span_len = (text.len() / 32).clamp(256 << 10, 8 << 20);
        let mut source = SourceFile {
            name,
            text,
            format,
            first_object: Vec::new(),
            options: options.clone(),
            max_record_len,
            span_len,
            cpu: Cpu::best(),
            row_len_bound: AtomicUsize::new(0),
        };
        let csv = matches!(format, Format::Csv | Format::Tsv).then(|| Csv::open(&source, wanted));
        let csv = csv.transpose().map_err(|flaw| source.error(flaw))?;
        if let Some(Csv { header, .. }) = &csv {
            guesses.extend_from_slice(&header.guesses);
            guesses.extend(header.has_titles.then(|| format!("header on {}", source.place(header.start))));
        } else {
            source.first_object =
                lines::read_first_object(&source.text).map_err(|flaw| source.error(flaw))?;
        }
        Ok(Self { source, csv, guesses, skipped: None, absent: Vec::new() })
    }

    /// The name that messages call it by.
    pub fn name(&self) -> &str {
        &self.source.name
    }

    /// What it holds.
    pub fn format(&self) -> Format {
        self.source.format
    }

    /// How many bytes of text it has, once unpacked and decoded.
    pub fn size(&self) -> u64 {
        self.source.text.len() as u64
    }

    /// Where the record at `offset` is. This counts lines, so keep it for messages.
    pub fn place(&self, offset: usize) -> Place {
        self.source.place(offset.min(self.source.text.len()))
    }

    /// The names of a CSV file's columns, or of the first record's fields.
    pub fn names(&self) -> Vec<String> {
        if let Some(csv) = &self.csv {
            return csv.header.names.clone();
        }
        let first = &self.source.first_object;
        lines::LineDecoder::new(self.format(), &[], first)
            .decode(first)
            .map_or(Vec::new(), |(_, row)| lines::names_of(row))
    }

    /// The CSV column that `name` stands for, in any letter case, or else `name`.
    pub fn spelling<'a>(&'a self, name: &'a str) -> &'a str {
        let columns = self.csv.as_ref().map_or(&[][..], |csv| &csv.header.names);
        find_name(columns, name).map_or(name, |column| &columns[column])
    }

    /// Respells the CSV columns that differ from one of `names` only in letter case.
    pub fn spell_like(&mut self, names: &[String]) {
        let Some(csv) = &mut self.csv else { return };
        for name in names {
            if let Some(column) = find_name(&csv.header.names, name)
                && !names.contains(&csv.header.names[column])
            {
                let own = std::mem::replace(&mut csv.header.names[column], name.clone());
                self.guesses.push(format!("column {} is {}", quoted(own), quoted(name)));
            }
        }
    }

    /// Reads the CSV column `name`, if there is one, as text whatever it looks like.
    pub fn read_as_text(&mut self, name: &str) {
        if let Some(csv) = &mut self.csv
            && let Some(column) = csv.header.names.iter().position(|own| own == name)
        {
            csv.make_text(column);
        }
    }

    /// Does what [`ReadOptions::text`] does for one column, and so fails if a CSV file lacks it.
    pub fn require_text(&mut self, name: &str) -> Result<(), FileError> {
        let Some(csv) = &mut self.csv else { return Ok(()) };
        let columns = csv.columns(&[name.into()]).map_err(|flaw| self.source.error(flaw))?;
        columns.into_iter().for_each(|column| csv.make_text(column));
        Ok(())
    }

    /// Reads the CSV column `name`, if there is one, as numbers, which may then have a `+` or leading zeros. After a
    /// [`check`](Self::check), a record has text there only if its own cell is no number.
    pub fn read_as_numbers(&mut self, name: &str) {
        if let Some(csv) = &mut self.csv
            && let Some(column) = csv.header.names.iter().position(|own| own == name)
        {
            csv.make_numeric(column);
        }
    }

    /// Reads the whole file on every core, and fails at its first bad record. `keys` names the fields of
    /// the key. `progress` hears of offsets that have been reached, in no strict order.
    pub fn check(&mut self, keys: &[String], progress: &(dyn Fn(u64) + Sync)) -> Result<Checked, FileError> {
        let threads = cores();
        let checked = match &mut self.csv {
            Some(csv) => csv
                .check(&self.source, keys, threads, progress)
                .map(|(rows, bad)| (rows, bad, csv.field_types())),
            None => lines::check(&self.source, keys, threads, progress),
        };
        let (records, bad_rows, types) = checked.map_err(|flaw| self.source.error(flaw).among_records())?;
        self.set_skipped(bad_rows);
        Ok(Checked { records, types, row_len_bound: *self.source.row_len_bound.get_mut() })
    }

    /// Gives `visit` each good record in order. Call [`check`](Self::check) first, which settles the types.
    pub fn each_record<E: From<FileError>>(
        &self,
        keys: &[String],
        visit: impl FnMut(Record<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let read = match &self.csv {
            Some(csv) => csv.each_record(&self.source, keys, visit),
            None => lines::each_record(&self.source, keys, visit),
        };
        read.err().and_then(|stop| self.source.failure(stop)).map_or(Ok(()), Err)
    }

    /// Gives `consume` the `fields` of the rows that pass `filter`, in batches and in no order, on one
    /// thread for each of `workers`. Only the columns that are needed are parsed.
    ///
    /// The values are those that an import would store. Since a CSV column's type depends on all its cells,
    /// the types are guessed from the first rows, and a wrong guess ends the scan with [`Pass::Again`].
    /// That happens at most twice.
    pub fn scan<W: Send, E: From<FileError> + Send>(
        &mut self,
        fields: &[impl AsRef<str>],
        filter: &Filter,
        workers: &mut [W],
        consume: impl Fn(&mut W, &Batch<'_>) -> Result<(), E> + Sync,
    ) -> Result<Pass, E> {
        if self.format() != Format::Rows && filter.expr().reads_key() {
            let problem = Problem::BadOption(message!(
                "its rows have no keys; use ",
                Setting::FieldFilter,
                " instead of ",
                Setting::KeyFilter,
                " or ",
                Setting::PrefixFilter
            ));
            return Err(self.source.error(ProblemAt { offset: 0, problem }).into());
        }
        let mut scan = FieldScan::new(fields, filter);
        let read = match &mut self.csv {
            Some(csv) => csv.scan_with_guesses(&self.source, &mut scan, workers, consume),
            None => lines::scan(&self.source, &mut scan, workers, consume),
        };
        match read {
            Ok(()) => {
                self.finish_scan(&mut scan);
                Ok(Pass::Done)
            }
            Err(stop) => self.source.failure(stop).map_or(Ok(Pass::Again), Err),
        }
    }

    /// Settles the types that `scan` needs, so that it never has to start again. For CSV that takes a pass on every
    /// core, unless an earlier one served, and that pass also serves later scans of the fields `others`. It ends early
    /// if `check` fails.
    pub fn settle<E: From<FileError> + Send>(
        &mut self,
        scan: &FieldScan,
        others: &[String],
        check: &(dyn Fn() -> Result<(), E> + Sync),
    ) -> Result<(), E> {
        let Some(csv) = &mut self.csv else { return Ok(()) };
        let bad_rows = csv.prepare(&self.source, (scan, others), cores(), &|_| check());
        if let Some(bad_rows) = bad_rows.map_err(|stop| self.settled_failure(stop))? {
            self.set_skipped(bad_rows);
        }
        Ok(())
    }

    /// Goes on with a [settled](Self::settle) `scan` as [`scan`](Self::scan) would, until its deadline or its end. Each
    /// step needs the same number of `workers`.
    pub fn scan_step<W: Send, E: From<FileError> + Send>(
        &self,
        scan: &mut FieldScan,
        workers: &mut [W],
        consume: impl Fn(&mut W, &Batch<'_>) -> Result<(), E> + Sync,
    ) -> Result<(), E> {
        let read = match &self.csv {
            Some(csv) => csv.scan(&self.source, scan, workers, consume),
            None => lines::scan(&self.source, scan, workers, consume),
        };
        read.map_err(|stop| self.settled_failure(stop))
    }

    /// Once types and cuts are settled, only a change to the file can make them wrong.
    fn settled_failure<E: From<FileError>>(&self, stop: Stop<E>) -> E {
        let changed = || self.source.error(ProblemAt { offset: 0, problem: Problem::Changed }).into();
        self.source.failure(stop).unwrap_or_else(changed)
    }

    /// Keeps for the [notes](Self::notes) the bad records that `scan` has met so far, unless a pass has met more.
    pub fn note_skipped(&mut self, scan: &FieldScan) {
        let BadRows { count, first: Some(first), .. } = &scan.bad_rows else { return };
        match &mut self.skipped {
            Some(skipped) => skipped.count = skipped.count.max(*count),
            None => self.skipped = Some(Skipped::new(*count, self.place(first.offset), &first.problem)),
        }
    }

    /// Keeps the [notes](Self::notes) of a `scan` that is done.
    fn finish_scan(&mut self, scan: &mut FieldScan) {
        self.set_skipped(std::mem::take(&mut scan.bad_rows));
        let absent = scan.names.iter().zip(&scan.seen).filter(|(_, is_seen)| !**is_seen);
        let note = |name: &String| FieldNotes::absent("no row", Cast::split(name).0, &self.names());
        self.absent = absent.map(|(name, _)| note(name)).collect();
    }

    /// Whether it is CSV or TSV, whose records all have the fields that [`names`](Self::names) gives.
    pub fn is_csv(&self) -> bool {
        self.csv.is_some()
    }

    /// How many threads a scan can keep busy.
    pub fn most_threads(&self) -> usize {
        self.source.text.len().div_ceil(self.source.span_len).max(1)
    }

    /// About how many records it has, to judge by its first lines.
    pub fn estimated_records(&self) -> u64 {
        let len = self.source.text.len();
        let guess =
            || (self.source.text.line(len.min(READ_LEN)) - 1) * len as u64 / len.clamp(1, READ_LEN) as u64;
        self.csv.as_ref().and_then(|csv| csv.rows).unwrap_or_else(guess)
    }

    /// Refuses a `filter` or `fields` that the rows show to be a [mistake](Lints), or that name a column that a
    /// CSV file lacks. Call [`scan`](Self::scan) first, which settles the types.
    pub fn lint(&self, fields: &[String], filter: &Filter) -> Result<(), FileError> {
        let refusal = |mistake| FileError::new(self.name(), None, Problem::Query(mistake));
        let mut lints = Lints::new(filter, fields.iter().map(String::as_str))
            .map_err(|mistake| refusal(mistake.to_string().into()))?;
        lints.respell(|name| self.spelling(name));
        let mut seen = 0;
        // `None` ends the reading early.
        let read = self.each_record(&[], |record| {
            lints.see(record.value);
            seen += 1;
            if seen == Lints::SAMPLE_ROWS {
                lints.end_sample();
            }
            if lints.wants_rows() { Ok(()) } else { Err(None) }
        });
        read.err().flatten().map_or(Ok(()), Err)?;
        lints.finish().map_err(|mistake| refusal(self.explain(&mistake, filter)))?;
        let Some(csv) = &self.csv else { return Ok(()) };
        let checked = filter.comparisons().into_iter().filter(|test| !test.has_unchecked_field());
        let names: Vec<_> = checked.map(|test| test.field().to_owned()).chain(fields.to_vec()).collect();
        csv.columns(&names).map(drop).map_err(|flaw| self.source.error(flaw))
    }

    /// The message for `mistake`. If it compares a number with a column that one cell made text, it names that cell.
    fn explain(&self, mistake: &FilterError, filter: &Filter) -> Message {
        if let FilterError::Doubtful { comparison, literal, .. } = mistake
            && let Some(test) = filter.comparisons().into_iter().find(|test| test.as_written() == *comparison)
            && test.value().as_number().is_some()
            && let Some(why) = self.why_text(test.field())
            && self.text_columns().iter().any(|mixed| mixed.message() == why)
        {
            return message!(
                "cannot filter by `{comparison}`: ",
                why,
                "; mend that, or name such cells with ",
                Setting::Nulls,
                ". Only if that is no mistake, skip this check with `{literal}`"
            );
        }
        mistake.to_string().into()
    }

    fn set_skipped(&mut self, bad_rows: BadRows) {
        self.skipped = bad_rows
            .first
            .map(|first| Skipped::new(bad_rows.count, self.place(first.offset), &first.problem));
    }

    /// One line on what was guessed, unless the file is as plain as can be.
    pub fn guesses(&self) -> Option<String> {
        let commas = self.csv.as_ref().is_some_and(Csv::guessed_decimal_commas).then_some("decimal commas");
        let guesses: Vec<_> = self.guesses.iter().map(String::as_str).chain(commas).collect();
        (!guesses.is_empty()).then(|| format!("guessed: {}", guesses.join(", ")))
    }

    /// The columns that were read and that hold numbers, yet are text.
    pub fn text_columns(&self) -> Vec<TextColumn> {
        self.csv.as_ref().map_or(Vec::new(), |csv| csv.text_columns(&self.source))
    }

    /// Why `field` is text, if it is a CSV column that was read.
    pub fn why_text(&self, field: &str) -> Option<Message> {
        let csv = self.csv.as_ref()?;
        csv.why_text(&self.source, find_name(&csv.header.names, field)?).map(|column| column.message())
    }

    /// The bad records that the last pass left out.
    pub fn skipped(&self) -> Option<&Skipped> {
        self.skipped.as_ref()
    }

    /// All that a user should hear about the last pass, a line each.
    pub fn notes(&self) -> Vec<Message> {
        let text_columns = self.text_columns().into_iter().map(|column| column.message());
        let skipped = self.skipped.iter().map(Skipped::message);
        self.guesses()
            .into_iter()
            .map(Message::from)
            .chain(text_columns)
            .chain(skipped)
            .chain(self.absent.iter().cloned().map(Message::from))
            .collect()
    }
}

impl fmt::Debug for DataFile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("DataFile")
            .field("name", &self.name())
            .field("format", &self.format())
            .finish_non_exhaustive()
    }
}

fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}
