//! `keyfold group`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use bytesize::ByteSize;
use keyfold::formats::Input;
use keyfold::{Query, view};

use super::outcome::Outcome;
use crate::absent_fields;
use crate::context::Context;
use crate::filter::FilterArgs;
use crate::flags;
use crate::live_screen;
use crate::output::{self, EventShape, Format, RowShape};
use crate::read::{ReadArgs, check_local};

/// Count, sum and compare the rows of a table or a file by group, once or live
#[derive(clap::Args)]
#[command(after_help = "Results are named count, sum_F and so on. Nulls are skipped, and sums are exact.

Examples:
  keyfold group planes --by carrier --agg count,avg:dep_delay --watch
  keyfold group --file flights.csv --by origin,dest --order-by count:desc --limit 5
  keyfold group orders --agg sum:price,distinct:customer --where 'state = open'")]
pub(crate) struct Args {
    /// The table
    #[arg(required_unless_present = "file", conflicts_with_all = ["file", "ReadArgs"])]
    table: Option<String>,
    /// Group this file instead, read as import reads it; - is standard input
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// The fields whose values make a group; with none, all rows are one group
    #[arg(long, value_name = "F,F")]
    by: Vec<String>,
    #[arg(long, value_name = "A,A", default_value = "count")]
    #[arg(help = format!("What to compute: {}", view::Aggregate::forms().join(", ")))]
    agg: Vec<String>,
    /// Order by these columns of the result, and then by the group's values
    #[arg(long, value_name = "NAME[:desc],…")]
    order_by: Vec<String>,
    /// Any order will do, which is quicker
    #[arg(long, conflicts_with = "order_by")]
    unordered: bool,
    /// Only the first N groups
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Spill to temporary files beyond this much memory [default: 1GiB]
    #[arg(long, value_name = "SIZE")]
    memory: Option<ByteSize>,
    /// Print the groups, `ready`, and then every change to them
    #[arg(long, conflicts_with_all = ["file", "memory"])]
    watch: bool,
    /// Print how the table would be read, and through which index
    #[arg(long, conflicts_with_all = ["file", "watch"])]
    explain: bool,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    read: ReadArgs,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Outcome {
        let query = Query {
            filter: self.filter.to_filter()?,
            unordered: self.unordered,
            limit: self.limit,
            memory: self.memory.map(|size| size.as_u64()),
            ..Query::new(&self.by.join(","), &self.agg.join(","))?.order_by(&self.order_by.join(","))?
        };
        let groups = if let Some(path) = self.file {
            anyhow::ensure!(context.envelope.is_none(), "--envelope reads a table's records, not a file");
            check_local(&path)?;
            view::group_file(Input::path(path), &self.read.into_options(), &query)?
        } else {
            let name = self.table.unwrap_or_default();
            let is_table = |names: Vec<String>| names.contains(&name);
            let store = context.store()?;
            if Path::new(&name).is_file() && !store.table_names().is_ok_and(is_table) {
                anyhow::bail!("{name:?} is a file, not a table: put --file before it");
            }
            let table = store.table(&name)?;
            if self.watch {
                return watch(context.format(), &table, &query);
            } else if self.explain {
                output::print_lines(table.explain_group(&query)?)?;
                return Ok(ExitCode::SUCCESS);
            }
            let groups = table.group(&query)?;
            absent_fields::note(&table, &query.filter, [])?;
            groups
        };
        groups.notes.iter().for_each(|note| output::note(format_args!("note: {}", flags::spell(note))));
        output::print_rows(context.format(), RowShape::Objects, groups.rows)?;
        Ok(ExitCode::SUCCESS)
    }
}

fn watch(format: Format, table: &keyfold::Table, query: &Query) -> Outcome {
    let groups = table.watch_groups(query)?;
    absent_fields::note(table, &query.filter, query.fields())?;
    let (tables, columns) = (std::slice::from_ref(table), Vec::from_iter(query.columns()));
    if format == Format::Table && live_screen::is_possible() {
        let order = view::RowOrder::new(query)?;
        live_screen::run(tables, &columns, "group", move |row| order.sort_key(row), groups)?;
    } else {
        output::print_events(format, tables, EventShape::Result(&columns), groups)?;
    }
    Ok(ExitCode::SUCCESS)
}
