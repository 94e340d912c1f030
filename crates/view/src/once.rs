//! Running a [`Query`] once: its source gives one commit, and the rows of that are the result.

use std::any::Any;

use keyfold_formats::{Input, ReadOptions};
use keyfold_message::Message;
use keyfold_runtime::{Budget, Reservation, Share};
use keyfold_table::{Error, Pair, Result, RowSource, Rows, Snapshot};

use crate::execution::Execution;
use crate::open::open;
use crate::operators::{BulkAggregate, FinishedGroups, Grouped, SortKeys, split_pair};
use crate::printed::PrintedRows;
use crate::{Plan, Query, Source, lint_query};

/// The result of a query.
#[derive(Debug)]
pub struct Groups {
    /// One for each group. The key is the JSON array of the group's values, and the value a JSON
    /// object of every column. If a sum met what is not a number, an error follows the last row.
    pub rows: Rows,
    /// What the user should be told, such as a field that no row has.
    pub notes: Vec<Message>,
}

/// Runs `query` on `snapshot`, within its [budget](Snapshot::budget). It uses every core unless another query is doing so.
pub fn group(snapshot: &Snapshot, query: &Query) -> Result<Groups> {
    let plan =
        query.bind_to(snapshot)?.plan(Source::table("", Some(snapshot.clone()), Default::default()))?;
    lint_query(snapshot, query)?;
    run(plan, query, snapshot.budget())
}

/// Runs `query` on a CSV or JSON file, within the process's default budget, and parses only the fields that it needs.
///
/// The result is that of importing the file under a unique key and grouping the table.
pub fn group_file(input: Input, options: &ReadOptions, query: &Query) -> Result<Groups> {
    run(file_plan(input, options, query)?, query, &Budget::default())
}

/// [`group_file`] for a program that wants values rather than JSON. The notes come with them, and a
/// sum that met what is not a number is an error in its cell alone.
pub fn group_file_values(
    input: Input,
    options: &ReadOptions,
    query: &Query,
) -> Result<(keyfold_group::Groups, Vec<Message>)> {
    let Grouped { groups, notes, .. } = gather(file_plan(input, options, query)?, query, &Budget::default())?;
    Ok((groups, notes))
}

fn file_plan(input: Input, options: &ReadOptions, query: &Query) -> Result<Plan> {
    query.check()?;
    let wanted = Vec::from_iter(query.fields().map(String::from));
    let checked = query.checked_fields().map(String::from).collect();
    let (source, filter) = Source::checked_file(input, options, &wanted, checked, &query.filter)?;
    Query { filter, ..query.clone() }.plan(source)
}

/// The aggregate is left to order its own groups. It can drop those beyond the limit as it goes, and it knows where a
/// cell that is an error belongs.
fn gather(mut plan: Plan, query: &Query, budget: &Budget) -> Result<Grouped> {
    let keys = SortKeys::of(&plan).expect("a query orders its groups");
    let aggregate: Box<dyn Any> = open(plan.inputs.remove(0), &Execution::new(budget))?;
    let mut aggregate = aggregate.downcast::<BulkAggregate>().expect("a table or a file only adds rows");
    aggregate.arrange((!query.unordered).then_some(keys.terms), query.limit);
    aggregate.into_groups(&query.input_names(), query.memory)
}

fn run(plan: Plan, query: &Query, budget: &Budget) -> Result<Groups> {
    let Grouped { groups, notes, complaint, cores, _permit } = gather(plan, query, budget)?;
    let groups = Ok(Some(FinishedGroups::new(groups, query.output(), budget, cores.as_ref())?));
    let (page, reservation) = (PrintedRows::default(), budget.reservation(Share::Queries));
    let mut rows = GroupRows { groups, complaint, page, next: 0, reservation };
    drop(cores);
    rows.turn_page()?;
    Ok(Groups { rows: Rows::new(rows), notes })
}

struct GroupRows {
    /// `None` at the end. An error stays, so that a result that was cut short never seems whole.
    groups: Result<Option<FinishedGroups>>,
    /// The error that follows the last row.
    complaint: Option<Error>,
    page: PrintedRows,
    next: usize,
    /// For the page.
    reservation: Reservation,
}

impl GroupRows {
    /// Returns false at the end.
    fn turn_page(&mut self) -> Result<bool> {
        let Some(groups) = self.groups.as_mut().map_err(|error| error.clone())? else { return Ok(false) };
        let page = groups.next_batch().inspect_err(|error| self.groups = Err(error.clone()))?;
        if page.is_none() {
            self.groups = self.complaint.take().map_or(Ok(None), Err);
        }
        (self.page, self.next) = (page.unwrap_or_default(), 0);
        self.reservation.resize(self.page.heap_bytes());
        Ok(true)
    }
}

impl RowSource for GroupRows {
    fn next_row(&mut self) -> Result<Option<Pair<'_>>> {
        while self.next == self.page.len() {
            if !self.turn_page()? {
                return Ok(None);
            }
        }
        self.next += 1;
        split_pair(self.page.row(self.next - 1)).map(Some)
    }
}
