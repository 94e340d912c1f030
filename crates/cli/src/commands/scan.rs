//! `keyfold scan`

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use keyfold::store::json;
use keyfold::table::{Pair, RowSource};
use keyfold::{Rows, Scan, ScanCursor, Table};

use super::outcome::Outcome;
use crate::absent_fields;
use crate::chosen_fields::{ChosenFields, FieldsArgs};
use crate::context::Context;
use crate::filter::FilterArgs;
use crate::output::{self, Format, Out};

/// Print rows, in key order or by fields
#[derive(clap::Args)]
#[command(after_help = "Examples:
  keyfold scan planes --prefix N14 --limit 5
  keyfold scan planes --where 'dep_delay > 60' --where 'origin = JFK' --count
  keyfold scan planes --where \"origin IN ('JFK', 'LGA')\" --fields carrier,dep_delay
  keyfold scan planes --order-by dep_delay:desc --limit 5
  keyfold scan planes --output csv > planes.csv")]
pub(crate) struct Args {
    /// The table
    table: String,
    /// The lowest key, inclusive
    #[arg(long, value_name = "KEY", allow_negative_numbers = true)]
    from: Option<OsString>,
    /// The highest key, exclusive
    #[arg(long, value_name = "KEY", allow_negative_numbers = true)]
    to: Option<OsString>,
    /// Order by these fields, and then by key
    #[arg(long, value_name = "F,F")]
    order_by: Vec<String>,
    /// Continue after the row of this cursor
    #[arg(long, value_name = "CURSOR")]
    after: Option<ScanCursor>,
    /// Highest first
    #[arg(long)]
    reverse: bool,
    /// At most this many rows
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Print only how many rows there are
    #[arg(long, conflicts_with = "fields")]
    count: bool,
    /// Print JSON lines that give each row's cursor
    #[arg(long, conflicts_with = "count")]
    cursors: bool,
    /// Print how the rows would be read, and through which index
    #[arg(long)]
    explain: bool,
    #[command(flatten)]
    fields: FieldsArgs,
    #[command(flatten)]
    filter: FilterArgs,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Outcome {
        anyhow::ensure!(
            !self.cursors || context.output.is_none_or(|format| format == Format::Jsonl),
            "--cursors prints JSON lines, so leave out --output. In other formats, a note after a full page of \
             --order-by gives the next cursor"
        );
        let [from, to] = [self.from, self.to].map(|key| key.map(OsString::into_encoded_bytes));
        if from.as_ref().zip(to.as_ref()).is_some_and(|(from, to)| from > to) {
            output::note("note: no key is in that range: --from is the lower one, even with --reverse");
        }
        let (filter, reverse, limit) = (self.filter.to_filter()?, self.reverse, self.limit);
        let scan = Scan { filter, from, to, reverse, limit, after: self.after, ..Scan::all() };
        let scan = scan.order_by(&self.order_by.join(","))?;
        let (chosen, table) = (self.fields.parse()?, context.table(&self.table)?);
        chosen.iter().filter(|_| scan.after.is_none()).try_for_each(|chosen| chosen.check(&table))?;
        let note_absent = || {
            let printed = chosen.iter().flat_map(ChosenFields::checked);
            let others = printed.filter(|name| !scan.order_by.iter().any(|ordered| ordered == name));
            absent_fields::note(&table, &scan.filter, scan.order_by.iter().map(String::as_str).chain(others))
        };
        if self.explain {
            output::print_lines(if self.count { table.explain_count(scan) } else { table.explain(scan) }?)?;
        } else if self.count {
            let count = table.count(scan.clone())?;
            note_absent()?;
            output::print_lines([count.to_string()])?;
        } else {
            let rows = table.scan(scan.clone())?;
            note_absent()?;
            if self.cursors {
                print_with_cursors(rows, &scan, chosen.as_ref())
            } else {
                print_page(context, &table, rows, scan, chosen.as_ref())
            }?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn print_with_cursors(mut rows: Rows, scan: &Scan, chosen: Option<&ChosenFields>) -> anyhow::Result<()> {
    let (mut out, mut buffer) = (Out::new(), Vec::new());
    while let Some((key, value)) = rows.next_row()? {
        let shown = chosen.map_or(value, |chosen| chosen.of(value, &mut buffer));
        out.line_with(|line| json::row_at(line, key, shown, &scan.cursor_at(key, value)))?;
    }
    Ok(out.flush()?)
}

/// After a full page of an ordered scan, it says how to ask for the next.
fn print_page(
    context: &Context,
    table: &Table,
    mut rows: Rows,
    scan: Scan,
    chosen: Option<&ChosenFields>,
) -> anyhow::Result<()> {
    let end = Arc::default();
    if let Some(left) = scan.limit.filter(|_| !scan.order_by.is_empty() || scan.after.is_some()) {
        rows = Rows::new(Page { rows, scan, left, end: Arc::clone(&end) });
    }
    output::print_table_rows(context.format(), table, rows, chosen)?;
    end.get().inspect(|cursor| output::note(format_args!("note: for the next page, use --after {cursor}")));
    Ok(())
}

/// Rows that leave the cursor of the last one that their limit allows.
struct Page {
    rows: Rows,
    scan: Scan,
    left: u64,
    end: Arc<OnceLock<ScanCursor>>,
}

impl RowSource for Page {
    fn next_row(&mut self) -> keyfold::Result<Option<Pair<'_>>> {
        Ok(self.rows.next_row()?.inspect(|(key, value)| {
            self.left = self.left.saturating_sub(1);
            if self.left == 0 {
                self.end.get_or_init(|| self.scan.cursor_at(key, value));
            }
        }))
    }
}
