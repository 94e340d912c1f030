//! `keyfold import`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use keyfold::store::{ImportProgress, ImportStage, Takeover};
use keyfold::{ImportOptions, ImportSummary};

use super::outcome::Outcome;
use crate::context::Context;
use crate::read::{ReadArgs, check_local};
use crate::role::{RoleArgs, WriteTurn};
use crate::{flags, output, progress};

/// Load a CSV, TSV or JSON file into a table
#[derive(clap::Args)]
#[command(after_help = "Examples:
  keyfold import planes flights.csv --key tailnum
  keyfold import flights flights.csv.gz --key time_hour,carrier,flight --null NA
  keyfold import catalogue tonight.csv --key sku --replace --dry-run
  tail -f devices.jsonl | keyfold import devices - --key id
  keyfold scan planes | keyfold import copy - --format rows
  keyfold group planes --by carrier --watch | keyfold import carriers - --replace

A file is checked whole first, so one that is refused changes nothing. JSON Lines on standard input are
committed as they come, and so are the events of a watch. The last record of a key wins.")]
pub(crate) struct Args {
    /// The table, which is created if need be
    table: String,
    /// CSV, TSV, JSON Lines or a JSON array, plain or .gz; - is standard input
    file: PathBuf,
    /// The columns that make the key. A table with declared columns needs none
    #[arg(long, value_name = "COL[,COL]", value_delimiter = ',')]
    key: Vec<String>,
    /// Make the table equal to the file, by writing only the difference
    #[arg(long)]
    replace: bool,
    /// Check and report, but write nothing
    #[arg(long)]
    dry_run: bool,
    /// Let --replace take an empty file, or remove more than half the table
    #[arg(long, short)]
    yes: bool,
    /// Allow a field to change between numbers and text
    #[arg(long)]
    retype: bool,
    #[command(flatten)]
    role: RoleArgs,
    #[command(flatten)]
    read: ReadArgs,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Outcome {
        let Self { table, file, key, replace, dry_run, yes, retype, role, read } = self;
        check_local(&file)?;
        let is_swapped = Path::new(&table).is_file() && !file.exists() && file != Path::new("-");
        anyhow::ensure!(
            !is_swapped,
            "there is no file {file:?}; the table's name comes first, and then the file"
        );
        let options = ImportOptions {
            key,
            read: read.into_options(),
            retype,
            replace,
            allow_mass_removal: yes,
            dry_run,
            skip_read_back: true,
        };
        let store = context.store()?;
        let summary = role.run_in_turn(&store, |turn| {
            let bar = progress::spinner("reading".into());
            let progress = |progress| show(&bar, progress);
            Ok(match turn {
                WriteTurn::Now(store) => {
                    store.table(&table)?.import_with_progress(&file, &options, progress)?
                }
                WriteTurn::Later(wait) => {
                    let name = table.clone();
                    let lead = move || wait.until_leading()?.table(&name);
                    let note = |takeover| bar.suspend(|| note_takeover(takeover));
                    store.table(&table)?.import_as_standby(&file, &options, progress, lead, note)?
                }
            })
        })?;
        let ImportSummary { guesses, text_columns, skipped, .. } = &summary;
        guesses.iter().for_each(output::note);
        for column in text_columns {
            output::note(format_args!("note: {}", flags::spell(&column.message())));
        }
        skipped.iter().for_each(|skipped| output::note(flags::spell(&skipped.message())));
        output::note(describe(&table, &summary, dry_run));
        Ok(ExitCode::SUCCESS)
    }
}

fn note_takeover(Takeover { records, kept, overtaken }: Takeover) {
    if records > kept {
        let (rest, [records, kept, overtaken]) =
            (HumanCount(records - kept - overtaken), [records, kept, overtaken].map(HumanCount));
        output::note(format_args!(
            "note: records that came while waiting for the role: {records}; to be written: {kept}; in the table \
             already, or replaced by a later record: {rest}; passed over because their row has been written since: \
             {overtaken}"
        ));
    }
}

fn show(bar: &ProgressBar, ImportProgress { stage, done, total }: ImportProgress) {
    let doing = match stage {
        ImportStage::Checking => "checking",
        ImportStage::Sorting => "sorting",
        ImportStage::Comparing => "comparing",
        ImportStage::Writing => "writing",
    };
    if bar.message() != doing {
        let template = match total {
            Some(_) if stage != ImportStage::Comparing => "{msg:9} {wide_bar} {bytes}/{total_bytes} {eta:>4}",
            Some(_) => "{spinner} {msg} {elapsed}",
            None => "{spinner} {msg} {bytes}",
        };
        bar.reset();
        bar.set_style(ProgressStyle::with_template(template).expect("the templates are valid"));
        bar.set_length(total.unwrap_or(u64::MAX));
        bar.set_message(doing);
    }
    bar.set_position(done.max(bar.position()));
}

fn describe(table: &str, summary: &ImportSummary, dry_run: bool) -> String {
    let ending = if dry_run { " (a dry run: nothing was written)" } else { "" };
    if let Some(difference) = summary.difference {
        return format!("{table}: {}{ending}", output::difference(difference));
    }
    let counted =
        |count: u64, noun| format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" });
    if let Some(removals) = summary.removals {
        let verb = if dry_run { "would apply" } else { "applied" };
        let (writes, removals) = (counted(summary.records - removals, "write"), counted(removals, "removal"));
        return format!("{table}: {verb} {writes} and {removals}{ending}");
    }
    let (records, rows) =
        (counted(summary.records, "record"), counted(summary.records - summary.repeated_keys, "row"));
    let verb = if dry_run { "would import" } else { "imported" };
    match summary.repeated_keys {
        0 => format!("{table}: {verb} {rows}{ending}"),
        repeats => format!(
            "{table}: {verb} {rows} from {records}; {} replaced an earlier one with the same key{ending}",
            HumanCount(repeats)
        ),
    }
}
