//! A [`Query`] as a [`Plan`]. The same tree runs once on a table or a file, or follows a table.
//!
//! ```text
//! Output [city, count]                      ["Oslo"] {"city":"Oslo","count":2} becomes {"city":"Oslo","count":3}
//!   Order by [count desc, city] limit 1     -1 ("Oslo", 2)   +1 ("Oslo", 3)
//!     Aggregate [count] by [city]           -1 ("Lima", 1)   -1 ("Oslo", 2)   +1 ("Oslo", 3)
//!       Scan [city]                         -1 ("Lima")      +1 ("Oslo")
//! ```
//!
//! On the right, from the bottom up, is what each gives when Lima's only row moves to Oslo.

use keyfold_group::Aggregator;
use keyfold_rows::Cast;
use keyfold_table::{Error, ErrorKind, Purpose, Result, Snapshot};

use crate::explain::{condition, describe_aggregate, list};
use crate::operators::OutputNode;
use crate::{Aggregate, Node, OrderBy, OrderTerm, Plan, Query, ScanColumn, Source};

/// The most columns that a result may have, and the most terms in its order.
const MAX_COLUMNS: usize = 1000;

impl Query {
    /// An order over an aggregate over a scan of `source`.
    pub(crate) fn plan(&self, source: Source) -> Result<Plan> {
        let (columns, key_columns) = (checked_columns(self)?, self.by.len());
        let terms = self.order_terms(&columns)?;
        let scanned = self.fields().map(|field| ScanColumn::Field(field.into())).collect();
        let scan = Node::Scan { source, filter: self.filter.clone(), columns: scanned };
        let aggregate = Node::Aggregate { key_columns, aggregators: self.aggregators() };
        let order = Node::Order { terms, offset: 0, limit: self.limit, width: columns.len() };
        let plan =
            |node, inputs, columns| Plan { node, inputs, columns, estimate: None, origins: Vec::new() };
        let groups = plan(aggregate, vec![plan(scan, Vec::new(), self.input_names())], columns.clone());
        Ok(plan(order, vec![groups], columns))
    }

    /// Refuses it if it could have no plan.
    pub(crate) fn check(&self) -> Result<()> {
        self.order_terms(&checked_columns(self)?).map(drop)
    }

    /// How its rows are printed.
    pub(crate) fn output(&self) -> OutputNode {
        OutputNode::new(&Vec::from_iter(self.columns()), self.by.len())
    }

    /// The names of the columns of its scan.
    pub(crate) fn input_names(&self) -> Vec<String> {
        self.fields().map(|field| Cast::split(field).0.into()).collect()
    }

    fn aggregators(&self) -> Vec<Aggregator> {
        let fields = Vec::from_iter(self.fields());
        let aggregators = self.aggregates.iter().map(|aggregate| match aggregate {
            Aggregate::Rows => Aggregator::Rows,
            Aggregate::Of(function, name) => {
                Aggregator::Of(*function, fields.iter().take_while(|&field| field != name).count())
            }
        });
        aggregators.collect()
    }

    /// Null is the lowest value, and ties go by the key.
    fn order_terms(&self, columns: &[String]) -> Result<Vec<OrderTerm>> {
        let asked = self.order_by.iter().map(|term| Ok((resolve(term, self, columns)?, term.descending)));
        let terms = asked.chain((0..self.by.len()).map(|column| Ok((column, false))));
        let term = |(column, descending)| OrderTerm { column, descending, nulls_first: !descending };
        terms.map(|found| found.map(term)).collect()
    }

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
        let columns = checked_columns(self)?;
        let terms = self
            .order_terms(&columns)?
            .into_iter()
            .map(|term| format!("{}{}", columns[term.column], if term.descending { " desc" } else { "" }));
        let order = match self.limit {
            None if self.unordered => "any".into(),
            None => format!("by {}", list(terms)),
            Some(limit) => format!("by {} limit {limit}", list(terms)),
        };
        let aggregate = describe_aggregate(self.by.len(), &self.aggregators(), &self.input_names());
        let scan = list(self.fields()) + &condition("where", self.filter.expr(), &[]);
        Ok(format!("{}\n  Order {order}\n    {aggregate}\n      Scan {scan}", self.output()))
    }

    /// The same, and beneath it the index that its scan would read in `snapshot`, if any.
    pub fn explain_on(&self, snapshot: &Snapshot) -> Result<String> {
        let bound = self.bind_to(snapshot)?;
        let (mut text, scan) = (bound.explain()?, bound.filter.into());
        let (source, depth) = (snapshot.plan(&scan, Purpose::Fields)?, text.lines().count());
        if source.index().is_some() {
            text.extend(source.to_string().lines().map(|line| format!("\n{}{line}", "  ".repeat(depth))));
        }
        Ok(text)
    }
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
fn resolve(term: &OrderBy, query: &Query, columns: &[String]) -> Result<usize> {
    let spelled =
        || query.aggregates.iter().position(|aggregate| Cast::split(&aggregate.to_string()).0 == term.name);
    let named = columns.iter().position(|name| *name == term.name);
    named.or_else(|| Some(query.by.len() + spelled()?)).ok_or_else(|| {
        let (name, columns) = (&term.name, columns.join(", "));
        Error::invalid(format!("cannot order by {name:?}; the result's columns are {columns}"))
    })
}
