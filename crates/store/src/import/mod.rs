//! Loads a file into a table, through the table's own handle, and so into any kind of store.

mod backlog;
mod declared;
mod distinct;
mod error;
mod events;
mod file;
mod limit;
mod options;
mod pipeline;
mod records;
mod replace;
mod standby;
mod stream;
mod summary;
mod types;

use keyfold_formats::{DataFile, Format, Input, InputReader, listed};
use keyfold_message::{Setting, message};
use keyfold_table::Result;
use keyfold_view::file_error;

pub(crate) use self::declared::RowMaker;
use self::error::invalid;
pub use self::options::ImportOptions;
use self::standby::Standby;
use self::summary::OnProgress;
pub use self::summary::{ImportProgress, ImportStage, ImportSummary, Takeover};
use crate::Table;

impl Table {
    /// Puts each record of a CSV, TSV or JSON file as a JSON object. The last record of a key wins.
    ///
    /// A file is checked whole first, so one that is refused changes nothing. It is then committed in
    /// batches, or in one atomic batch with [`replace`](ImportOptions::replace). JSON Lines on a pipe are
    /// committed as they come. So are the events that a watch prints, with their removes, and each commit whole.
    ///
    /// A table with declared columns gives the types, the defaults and the key, so the options need name none.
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
    /// A file is opened after the wait. A pipe is read during the wait, so that its old records do not overwrite newer
    /// rows. When the member starts to lead:
    ///
    /// - Of JSON Lines, it writes the last record of each key, unless that row was written or deleted after the record
    ///   came. `on_takeover` gets the counts.
    /// - Of events, it writes their net change. It fails if the events have ended and the table was written since.
    /// - Other input is refused if it would undo a write.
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
        return Err(invalid(message!(
            Setting::FormatRows,
            " takes its keys from the file, so leave out ",
            Setting::ImportKey
        )));
    }
    let (again, maker) = (input.try_clone(), RowMaker::of(table, options)?);
    let lacks_key = key.is_empty() && read.format != Some(Format::Rows) && maker.is_none();
    let wanted =
        maker.as_ref().filter(|_| key.is_empty()).map_or_else(|| key.clone(), RowMaker::column_names);
    let mut file = match InputReader::open_expecting(input, read, key, &wanted).map_err(file_error)? {
        InputReader::File(file) => *file,
        InputReader::Stream(lines) if options.replace || options.dry_run || lacks_key => {
            lines.into_file().map_err(file_error)?
        }
        InputReader::Stream(lines) => return stream::import(table, lines, maker, options, progress, standby),
        InputReader::Events(_) if !key.is_empty() => {
            return Err(invalid(message!(
                "these are the events of a watch, which have keys of their own: leave out ",
                Setting::ImportKey,
                " to apply them, or use ",
                Setting::FormatJsonLines,
                " to store the events themselves as rows"
            )));
        }
        InputReader::Events(_) if read.skip_bad_rows => {
            return Err(invalid(message!(
                "a table that misses an event stays wrong, so leave out ",
                Setting::SkipBadRows
            )));
        }
        InputReader::Events(events) => {
            if let Some(file) = again
                && let InputReader::Events(events) = InputReader::open(file, read, key).map_err(file_error)?
            {
                events::check(*events)?;
            }
            return events::import(table, *events, options, progress, standby);
        }
    };
    refuse_mistaken_input(&file, options, lacks_key)?;
    if options.replace && maker.as_ref().is_some_and(RowMaker::generates_keys) {
        return Err(invalid(message!(
            Setting::Replace,
            " matches rows by key, and this table has no primary key: name the key's columns with ",
            Setting::ImportKey
        )));
    }
    match standby {
        Some(standby) => {
            file::import(&standby.wait()?, &mut file, maker, options, progress, Some(standby.since))
        }
        None => file::import(table, &mut file, maker, options, progress, None),
    }
}

/// Refuses a file that has no key, and keyfold's own output where it would be taken for plain records.
fn refuse_mistaken_input(file: &DataFile, options: &ImportOptions, lacks_key: bool) -> Result<()> {
    let names = file.names();
    let is_guessed = options.read.format.is_none();
    let message = if is_guessed && names == ["event", "key", "old", "value", "position"] {
        message!(
            "these are the events of a watch in CSV: watch with ",
            Setting::JsonLinesOutput,
            " to apply them, or use ",
            Setting::FormatCsv,
            " to store the events themselves as rows"
        )
    } else if !lacks_key {
        return Ok(());
    } else if names.is_empty() {
        message!(file.name(), " is empty")
    } else if matches!(&names[..], [first, .., last] if first == "event" && last == "position") {
        message!(
            "if these are the events of a live group, watch with ",
            Setting::JsonLinesOutput,
            " to apply them; or else name the key's columns with ",
            Setting::ImportKey
        )
    } else if file.format() == Format::JsonLines && names == ["key", "value"] {
        message!(
            "use ",
            Setting::FormatRows,
            " if these are rows as scan prints them, or else name the key's columns with ",
            Setting::ImportKey
        )
    } else {
        message!("name the key's columns with ", Setting::ImportKey, "; the columns are ", listed(&names))
    };
    Err(invalid(message))
}
