//! A query as a tree of operators. The same tree runs once on a table or a file, or follows a table.
//!
//! ```text
//! Output [city, count]                      ["Oslo"] {"city":"Oslo","count":2} becomes {"city":"Oslo","count":3}
//!   Order by [count desc, city] limit 1     -1 ("Oslo", 2)   +1 ("Oslo", 3)
//!     Aggregate [count] by [city]           -1 ("Lima", 1)   -1 ("Oslo", 2)   +1 ("Oslo", 3)
//!       Scan [city]                         -1 ("Lima")      +1 ("Oslo")
//! ```
//!
//! On the right, from the bottom up, is what each gives when Lima's only row moves to Oslo.

use std::fmt;
use std::sync::Arc;

use keyfold_group::{Aggregator, Sort, SortColumn};
use keyfold_rows::{Cast, Fields};
use keyfold_runtime::Budget;
use keyfold_table::{Error, ErrorKind, Purpose, Result, Snapshot};

use crate::operator::Operator;
use crate::operators::{AggregateNode, OrderNode, OutputNode, ScanNode, ScanSource, SortKeys};
use crate::{Aggregate, OrderBy, Query};

/// The most columns that a result may have, and the most terms in its order.
const MAX_COLUMNS: usize = 1000;

/// A checked query, with its names resolved to the numbers of columns.
#[derive(Debug)]
pub(crate) struct Plan {
    output: OutputNode,
    input: PlanNode,
}

/// An operator and its inputs.
#[derive(Debug)]
enum PlanNode {
    Scan(ScanNode),
    Aggregate(AggregateNode, Box<Self>),
    Order(OrderNode, Box<Self>),
}

impl Plan {
    pub(crate) fn new(query: &Query) -> Result<Self> {
        let (columns, key_columns) = (checked_columns(query)?, query.by.len());
        let fields = Vec::from_iter(query.fields().map(String::from));
        let column_of = |name: &str| fields.iter().take_while(|&field| field != name).count();
        let aggregators = query.aggregates.iter().map(|aggregate| match aggregate {
            Aggregate::Rows => Aggregator::Rows,
            Aggregate::Of(function, field) => Aggregator::Of(*function, column_of(field)),
        });
        let (aggregators, checked) =
            (aggregators.collect(), query.checked_fields().map(String::from).collect());

        let output = OutputNode::new(&columns, key_columns);
        let order = OrderNode {
            keys: sort_keys(query)?,
            inputs: columns,
            is_unordered: query.unordered,
            limit: query.limit,
        };
        let scan = ScanNode { filter: query.filter.clone(), fields: Fields::new(fields.clone()), checked };
        let inputs = fields.iter().map(|field| Cast::split(field).0.into()).collect();
        let aggregate = AggregateNode { inputs, key_columns, aggregators, memory: query.memory };
        let groups = PlanNode::Aggregate(aggregate, Box::new(PlanNode::Scan(scan)));
        Ok(Self { output, input: PlanNode::Order(order, Box::new(groups)) })
    }

    /// Starts the operators on `source`. What they keep counts against `budget`.
    pub(crate) fn open(
        self,
        source: ScanSource<'_>,
        budget: Option<&Budget>,
    ) -> Result<(Box<dyn Operator>, Arc<OutputNode>)> {
        Ok((self.input.open(source, budget)?, Arc::new(self.output)))
    }
}

impl PlanNode {
    fn open(self, source: ScanSource<'_>, budget: Option<&Budget>) -> Result<Box<dyn Operator>> {
        match self {
            Self::Scan(scan) => scan.open(source),
            Self::Aggregate(aggregate, input) => aggregate.open(input.open(source, budget)?, budget),
            Self::Order(order, input) => order.open(input.open(source, budget)?, budget),
        }
    }

    fn write(&self, depth: usize, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (operator, input): (&dyn fmt::Display, _) = match self {
            Self::Scan(scan) => (scan, None),
            Self::Aggregate(aggregate, input) => (aggregate, Some(input)),
            Self::Order(order, input) => (order, Some(input)),
        };
        write!(f, "\n{}{operator}", "  ".repeat(depth))?;
        input.map_or(Ok(()), |input| input.write(depth + 1, f))
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.output.fmt(f)?;
        self.input.write(1, f)
    }
}

impl Query {
    /// Its plan, for people to read: one operator a line, each above its input.
    ///
    /// ```
    /// let query = keyfold_view::Query::new("city", "count,sum:total")?.order_by("count:desc")?.limit(3);
    /// let plan = "\
    /// Output [city, count, sum_total]
    ///   Order by [count desc, city] limit 3
    ///     Aggregate [count, sum(total)] by [city]
    ///       Scan [city, total]";
    /// assert_eq!(query.explain()?, plan);
    /// # Ok::<(), keyfold_table::Error>(())
    /// ```
    pub fn explain(&self) -> Result<String> {
        Plan::new(self).map(|plan| plan.to_string())
    }

    /// The same, and beneath it the index that its scan would read in `snapshot`, if any.
    pub fn explain_on(&self, snapshot: &Snapshot) -> Result<String> {
        let bound = self.bind(&snapshot.declared())?;
        let (mut text, scan) = (bound.explain()?, bound.filter.into());
        let (source, depth) = (snapshot.plan(&scan, Purpose::Fields)?, text.lines().count());
        if source.index().is_some() {
            text.extend(source.to_string().lines().map(|line| format!("\n{}{line}", "  ".repeat(depth))));
        }
        Ok(text)
    }
}

/// The order of the result of `query`.
pub(crate) fn sort_keys(query: &Query) -> Result<SortKeys> {
    let columns = checked_columns(query)?;
    let is_sum =
        |aggregate: &Aggregate| matches!(aggregate, Aggregate::Of(function, _) if function.is_summing());
    Ok(SortKeys {
        terms: query.order_by.iter().map(|term| resolve(term, query, &columns)).collect::<Result<_>>()?,
        key_columns: query.by.len(),
        sums: query.aggregates.iter().map(is_sum).collect(),
    })
}

fn checked_columns(query: &Query) -> Result<Vec<String>> {
    if (query.by.len() + query.aggregates.len()).max(query.order_by.len()) > MAX_COLUMNS {
        return Err(Error::new(ErrorKind::Limit, format!("a query has at most {MAX_COLUMNS} columns")));
    }
    if query.unordered && !query.order_by.is_empty() {
        return Err(Error::invalid("a query cannot be both ordered and unordered"));
    }
    let columns: Vec<String> = query.columns().collect();
    if columns.is_empty() {
        return Err(Error::invalid("a query needs a field to group by or an aggregate, such as count"));
    }
    match columns.iter().enumerate().find(|(index, name)| columns[..*index].contains(name)) {
        Some((_, name)) => Err(Error::invalid(format!("the result would have two columns named {name:?}"))),
        None => Ok(columns),
    }
}

/// Finds the column that `term` names. An aggregate may also be spelled as it was asked for.
fn resolve(term: &OrderBy, query: &Query, columns: &[String]) -> Result<Sort> {
    let spelled =
        || query.aggregates.iter().position(|aggregate| Cast::split(&aggregate.to_string()).0 == term.name);
    let column = match columns.iter().position(|name| *name == term.name) {
        Some(index) if index < query.by.len() => SortColumn::Key(index),
        Some(index) => SortColumn::Cell(index - query.by.len()),
        None => SortColumn::Cell(spelled().ok_or_else(|| {
            let (name, columns) = (&term.name, columns.join(", "));
            Error::invalid(format!("cannot order by {name:?}; the result's columns are {columns}"))
        })?),
    };
    Ok(Sort { column, descending: term.descending })
}
