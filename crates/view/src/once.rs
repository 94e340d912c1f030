//! Running a plan once: its source gives one commit, and the rows of that are the result.

use std::any::Any;

use keyfold_formats::{Input, ReadOptions};
use keyfold_message::Message;
use keyfold_runtime::{Budget, Reservation, Share};
use keyfold_table::{Pair, Result, RowSource, Rows, Snapshot};

use crate::batch::WeightedBatch;
use crate::operator::{Arrival, Operator, StepOutcome};
use crate::operators::{BulkAggregate, ScanSource, split_pair};
use crate::printed::PrintedRows;
use crate::query_plan::Plan;
use crate::{Query, lint_query};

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
    let plan = Plan::new(&query.bind(&snapshot.declared())?)?;
    lint_query(snapshot, query)?;
    run(plan, ScanSource::Table(snapshot), snapshot.budget())
}

/// Runs `query` on a CSV or JSON file, within the process's default budget, and parses only the fields that it needs.
///
/// The result is that of importing the file under a unique key and grouping the table.
pub fn group_file(input: Input, options: &ReadOptions, query: &Query) -> Result<Groups> {
    run(Plan::new(query)?, ScanSource::File(input, options), &Budget::default())
}

/// [`group_file`] for a program that wants values rather than JSON. The notes come with them, and a
/// sum that met what is not a number is an error in its cell alone.
pub fn group_file_values(
    input: Input,
    options: &ReadOptions,
    query: &Query,
) -> Result<(keyfold_group::Groups, Vec<Message>)> {
    open(Plan::new(query)?, ScanSource::File(input, options), &Budget::default())?.into_values()
}

fn open(plan: Plan, source: ScanSource<'_>, budget: &Budget) -> Result<Box<BulkAggregate>> {
    let (root, output) = plan.open(source, Some(budget))?;
    let root = (root as Box<dyn Any>).downcast::<BulkAggregate>();
    let mut root = root.expect("a query that is run once ends in a bulk aggregate");
    root.print_as(output);
    Ok(root)
}

/// The first step is taken here, since it reads the source.
fn run(plan: Plan, source: ScanSource<'_>, budget: &Budget) -> Result<Groups> {
    let (root, reservation) = (open(plan, source, budget)?, budget.reservation(Share::Queries));
    let mut rows = ResultRows { root: Ok(Some(root)), page: PrintedRows::default(), next: 0, reservation };
    rows.turn_page()?;
    let notes = rows.root.iter().flatten().next().map_or(Ok(Vec::new()), |root| root.notes())?;
    Ok(Groups { rows: Rows::new(rows), notes })
}

/// Steps the plan as its rows are read.
struct ResultRows {
    /// `None` once it has committed. An error stays, so that a result that was cut short never seems whole.
    root: Result<Option<Box<BulkAggregate>>>,
    page: PrintedRows,
    next: usize,
    /// For the page.
    reservation: Reservation,
}

impl ResultRows {
    /// Returns false at the end.
    fn turn_page(&mut self) -> Result<bool> {
        let Some(root) = self.root.as_mut().map_err(|error| error.clone())? else { return Ok(false) };
        let (page, mut buffer) = (&mut self.page, Vec::new());
        page.clear();
        self.next = 0;
        let mut keep = |batch: &WeightedBatch<'_>| {
            (0..batch.len).for_each(|row| page.push(batch.printed(row, &mut buffer), 1));
            Ok(())
        };
        let progress = root.step(Arrival::Nothing, &mut [&mut keep]);
        if progress.inspect_err(|error| self.root = Err(error.clone()))? == StepOutcome::Commit {
            self.root = Ok(None);
        }
        self.reservation.resize(self.page.heap_bytes());
        Ok(true)
    }
}

impl RowSource for ResultRows {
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
