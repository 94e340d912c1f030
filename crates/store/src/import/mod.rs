//! Loads a file into a table, through the table's own handle, and so into any kind of store.

mod backlog;
mod distinct;
mod events;
mod limit;
mod replace;
mod standby;
mod stream;
mod summary;
mod types;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use keyfold_formats::{DataFile, FileError, Format, Input, Problem, ReadOptions, Reader};
use keyfold_log::Batch;
use keyfold_table::{Error, ErrorKind, Result};

use self::distinct::DistinctKeys;
use self::standby::Standby;
pub use self::summary::{ImportProgress, ImportStage, ImportSummary, Takeover};
use self::types::TableTypes;
use crate::Table;

/// The size of one commit: large enough to hide a sync, and small enough for a subscriber's queue.
const BATCH_BYTES: usize = 2 << 20;

/// The same where a batch is not atomic, so subscribers get it in parts. Each ends with a wait for the brokers.
const STREAMED_BATCH_BYTES: usize = 32 << 20;

type OnProgress<'a> = &'a (dyn Fn(ImportProgress) + Sync);

/// How to import a file.
#[derive(Clone, Debug, Default)]
pub struct ImportOptions {
    /// The columns that make the key. [`Format::Rows`] has keys of its own, and takes none.
    pub key: Vec<String>,
    /// How to read the file.
    pub read: ReadOptions,
    /// Go ahead even if a field that is numeric in the table is text in the file, or the other way round.
    pub retype: bool,
    /// Make the table equal to the file, by writing only the difference.
    pub replace: bool,
    /// With `replace`, go ahead even if the file is empty or more than half the table would go.
    pub allow_mass_removal: bool,
    /// Check and count, but write nothing.
    pub dry_run: bool,
    /// For a program that exits next: on Kafka, do not read a file's rows back, which doubles the speed.
    /// The table may then lack them until it catches up.
    pub skip_read_back: bool,
}

impl ImportOptions {
    /// The defaults, with the key made of `columns`.
    pub fn keyed_by(columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { key: columns.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

impl Table {
    /// Puts each record of a CSV, TSV or JSON file as a JSON object. The last record of a key wins.
    ///
    /// A file is checked whole first, so one that is refused changes nothing. It is then committed in
    /// batches, or in one atomic batch with [`replace`](ImportOptions::replace). JSON Lines on a pipe are
    /// committed as they come. So are the events that a watch prints, with their removes, and each commit whole.
    ///
    /// ```
    /// use keyfold_formats::Input;
    /// use keyfold_store::{ImportOptions, Store};
    ///
    /// let stock = Store::in_memory().table("stock")?;
    /// let csv = Input::reader("stock.csv", "sku,qty\nA1,5\n".as_bytes());
    /// stock.import(csv, &ImportOptions::keyed_by(["sku"]))?;
    /// assert_eq!(stock.get("A1")?.unwrap(), r#"{"sku":"A1","qty":5}"#);
    /// # Ok::<(), keyfold_table::Error>(())
    /// ```
    pub fn import(&self, input: impl Into<Input>, options: &ImportOptions) -> Result<ImportSummary> {
        self.import_with_progress(input, options, |_| {})
    }

    /// Like [`import`](Self::import), and calls `progress` now and then, from any of its threads.
    pub fn import_with_progress(
        &self,
        input: impl Into<Input>,
        options: &ImportOptions,
        progress: impl Fn(ImportProgress) + Sync,
    ) -> Result<ImportSummary> {
        import(self, input.into(), options, &progress, None)
    }

    /// Like [`import_with_progress`](Self::import_with_progress), for a member that has to wait for its role.
    /// `lead` waits, on a thread of its own, and gives this table as the leader writes it.
    ///
    /// A file is opened after the wait. A pipe is read meanwhile, so that what it held does not take rows back in
    /// time. Of JSON Lines, the last record of each key is then written unless the row was written or deleted since, and
    /// `on_takeover` is told. Of events, the net change is, unless the stream ended and the table moved on. Other input is refused if it would undo a write.
    pub fn import_as_standby(
        &self,
        input: impl Into<Input>,
        options: &ImportOptions,
        progress: impl Fn(ImportProgress) + Sync,
        lead: impl FnOnce() -> Result<Table> + Send + 'static,
        on_takeover: impl Fn(Takeover),
    ) -> Result<ImportSummary> {
        let input = input.into();
        match input.try_clone() {
            Some(file) => import(&lead()?, file, options, &progress, None),
            None => import(self, input, options, &progress, Some(Standby::start(lead, &on_takeover)?)),
        }
    }
}

fn import(
    table: &Table,
    input: Input,
    options: &ImportOptions,
    progress: OnProgress<'_>,
    standby: Option<Standby<'_>>,
) -> Result<ImportSummary> {
    let ImportOptions { key, read, .. } = options;
    if read.format == Some(Format::Rows) && !key.is_empty() {
        return Err(Error::invalid("--format rows takes its keys from the file, so leave out --key"));
    }
    let again = input.try_clone();
    let mut file = match Reader::open(input, read, key).map_err(refusal)? {
        Reader::File(file) => *file,
        Reader::Stream(lines) if options.replace || options.dry_run || lacks_key(options) => {
            lines.into_file().map_err(refusal)?
        }
        Reader::Stream(lines) => return stream::import(table, lines, options, progress, standby),
        Reader::Events(_) if !key.is_empty() => {
            return Err(Error::invalid(
                "these are the events of a watch, which have keys of their own: leave out --key to apply them, or \
                 pass --format jsonl to store the events themselves as rows",
            ));
        }
        Reader::Events(_) if read.skip_bad_rows => {
            return Err(Error::invalid(
                "a table that misses an event stays wrong, so leave out --skip-bad-rows",
            ));
        }
        Reader::Events(events) => {
            if let Some(file) = again
                && let Reader::Events(events) = Reader::open(file, read, key).map_err(refusal)?
            {
                events::check(*events)?;
            }
            return events::import(table, *events, options, progress, standby);
        }
    };
    refuse_mistaken_input(&file, options)?;
    match standby {
        Some(standby) => import_file(&standby.wait()?, &mut file, options, progress, Some(standby.since)),
        None => import_file(table, &mut file, options, progress, None),
    }
}

fn lacks_key(options: &ImportOptions) -> bool {
    options.key.is_empty() && options.read.format != Some(Format::Rows)
}

/// Refuses a file that has no key, and keyfold's own output where it would be taken for plain records.
fn refuse_mistaken_input(file: &DataFile, options: &ImportOptions) -> Result<()> {
    let names = file.names();
    let is_guessed = options.read.format.is_none();
    let message = if is_guessed && names == ["event", "key", "old", "value", "position"] {
        "these are the events of a watch in CSV: watch with --output jsonl to apply them, or pass --format csv to \
         store the events themselves as rows"
            .to_owned()
    } else if !lacks_key(options) {
        return Ok(());
    } else if names.is_empty() {
        format!("{} is empty", file.name())
    } else if matches!(&names[..], [first, .., last] if first == "event" && last == "position") {
        "if these are the events of a live group, watch with --output jsonl to apply them; or else name the key's \
         columns with --key"
            .to_owned()
    } else if file.format() == Format::JsonLines && names == ["key", "value"] {
        "pass --format rows if these are rows as scan prints them, or else name the key's columns with --key"
            .to_owned()
    } else {
        format!("name the key's columns with --key; the columns are {}", keyfold_formats::listed(&names))
    };
    Err(Error::invalid(message))
}

/// `waited_since` is given if the file came on a pipe while another member led.
fn import_file(
    table: &Table,
    file: &mut DataFile,
    options: &ImportOptions,
    progress: OnProgress<'_>,
    waited_since: Option<i64>,
) -> Result<ImportSummary> {
    let mut types = TableTypes::sample(table)?;
    file.spell_like(types.names());
    let total = Some(file.size());
    let report = |stage, done| progress(ImportProgress { stage, done, total });
    let checked = file.check(&options.key, &|done| report(ImportStage::Checking, done)).map_err(|error| {
        // A replacement removes the row of a record that it skips, so that is nothing to suggest.
        refusal(FileError { is_skippable: error.is_skippable && !options.replace, ..error })
    })?;
    waited_since.map_or(Ok(()), |since| standby::refuse_stale(table, file, options, since))?;
    if !options.retype && file.format() != Format::Rows {
        types.refuse_changes(&checked.types, Some(file))?;
    }
    let mut summary = ImportSummary {
        records: checked.records,
        guesses: file.guesses(),
        text_columns: file.text_columns(),
        skipped: file.skipped().cloned(),
        ..ImportSummary::default()
    };
    if options.replace {
        summary.difference = Some(replace::import(table, file, &checked, options, &report)?);
    } else {
        limit::check(table, file, &checked, options)?;
        summary.repeated_keys = put_all(table, file, options, &report)?;
    }
    Ok(summary)
}

/// Writes the records while another thread parses the next ones. Returns how many repeated a key.
fn put_all(
    table: &Table,
    file: &DataFile,
    options: &ImportOptions,
    report: &(dyn Fn(ImportStage, u64) + Sync),
) -> Result<u64> {
    let (sender, batches) = crossbeam_channel::bounded(2);
    // Written batches come back, since fresh memory costs a fault for each page.
    let (recycler, spares) = crossbeam_channel::unbounded();
    let batch_bytes = &AtomicUsize::new(BATCH_BYTES);
    let parse = move || -> Result<u64, Failure> {
        let (mut keys, mut batch) = (DistinctKeys::new(), Batch::new());
        let send =
            |batch, offset| sender.send((batch, offset)).map_err(|_| Error::invalid("the import was ended"));
        file.each_record(&options.key, |record| {
            if batch.as_bytes().len() >= batch_bytes.load(Ordering::Relaxed) {
                let spare = spares.try_recv().unwrap_or_default();
                send(std::mem::replace(&mut batch, spare), record.offset as u64)?;
            }
            batch.put(record.key, record.value);
            Ok::<_, Failure>(keys.add(record.key)?)
        })?;
        send(batch, file.size())?;
        Ok(keys.repeats()?)
    };
    thread::scope(|scope| {
        let parser = scope.spawn(parse);
        let mut committed = 0;
        let written = batches.into_iter().try_for_each(|(mut batch, offset)| {
            if !options.dry_run {
                match options.skip_read_back.then(|| table.live()) {
                    Some(Ok(live)) if !live.abilities().atomic_batches => {
                        batch_bytes.store(STREAMED_BATCH_BYTES, Ordering::Relaxed);
                        live.write_unread(&batch)?
                    }
                    // The table is a directory's or a server's, or does not exist yet.
                    _ => table.write(&batch)?,
                };
                committed += batch.len() as u64;
            }
            report(ImportStage::Writing, offset);
            batch.clear();
            let _ = recycler.send(batch);
            Ok(())
        });
        let parsed = parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        written.and(parsed.map_err(|Failure(error)| error)).map_err(|error| with_committed(error, committed))
    })
}

fn join<T>(reader: thread::JoinHandle<T>) -> T {
    reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Says how far an import got.
fn with_committed(error: Error, records: u64) -> Error {
    match records {
        0 if error.kind() == ErrorKind::UnknownOutcome => error,
        0 => Error::new(error.kind(), format!("{error}. No record was committed")),
        1 => Error::new(error.kind(), format!("{error}. 1 record was committed before that")),
        _ => Error::new(error.kind(), format!("{error}. {records} records were committed before that")),
    }
}

fn refusal(error: FileError) -> Error {
    let kind = match &*error.problem {
        Problem::Io(_) => ErrorKind::Io,
        problem if problem.is_limit() => ErrorKind::Limit,
        _ => ErrorKind::Invalid,
    };
    Error::new(kind, error)
}

/// An [`Error`] that a file's reader can make too.
struct Failure(Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<FileError> for Failure {
    fn from(error: FileError) -> Self {
        Self(refusal(error))
    }
}
