//! A plan as text for people to read.
//!
//! ```text
//! Order by [n desc nulls last] limit 3
//!   Aggregate [count] by [city]  (about 40 rows)
//!     Scan sales [city] where total > 100  (about 1200 rows)
//! ```

use std::fmt::Write;

use keyfold_group::Aggregator;
use keyfold_rows::{Cast, Expr};
use keyfold_table::Result;

use crate::stack::with_stack;
use crate::{Join, JoinKind, Node, OrderTerm, Plan, RankFunction, first_rows};

impl Plan {
    /// One operator a line, each above its inputs, with the indexes that scans read.
    pub fn explain(&self) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        self.explain_into(0, &mut lines).map(|()| lines)
    }

    fn explain_into(&self, depth: usize, lines: &mut Vec<String>) -> Result<()> {
        lines.push(self.line(depth)?);
        self.inputs.iter().try_for_each(|input| with_stack(|| input.explain_into(depth + 1, lines)))
    }

    /// Its own operator, at `depth` in the tree.
    pub(crate) fn line(&self, depth: usize) -> Result<String> {
        let mut line = "  ".repeat(depth) + &Cast::spell_out(&self.describe()?);
        if let Some(rows) = self.estimate.map(f64::round) {
            _ = write!(line, "  (about {})", row_count(rows as u64));
        }
        Ok(line)
    }

    fn describe(&self) -> Result<String> {
        let names = Vec::from_iter(self.inputs.iter().flat_map(|input| input.columns.iter().cloned()));
        Ok(match &self.node {
            Node::Scan { source, filter, columns } => {
                let (test, path) = (condition("where", filter.expr(), &[]), source.access_path(filter)?);
                format!("Scan {} {}{test}{path}", source.name(), list(columns))
            }
            Node::Values(rows) => format!("Values {}: {}", list(&self.columns), row_count(rows.len() as u64)),
            Node::Select { condition: test, values } => {
                let values = values.iter().zip(&self.columns).map(|(value, name)| {
                    match value.display_with(&names).to_string() {
                        value if value == *name || name.is_empty() => value,
                        value => format!("{value} as {name}"),
                    }
                });
                format!("Select {}{}", list(values), condition("where", test, &names))
            }
            Node::Join(join) => describe_join(join, &names, self.inputs[0].columns.len()),
            Node::Aggregate { key_columns, aggregators } => {
                describe_aggregate(*key_columns, aggregators, &names)
            }
            Node::Order { terms, offset, limit, .. } => {
                let mut text = if terms.is_empty() {
                    "Order any".into()
                } else {
                    format!("Order by {}", order(terms, &names))
                };
                text.extend(limit.map(|limit| format!(" limit {limit}")));
                text.extend((*offset > 0).then(|| format!(" offset {offset}")));
                text + &first_rows::describe(self)?
            }
            Node::Rank { function, partition, terms, most, .. } => {
                let function = match function {
                    RankFunction::RowNumber => "row_number",
                    RankFunction::Rank => "rank",
                    RankFunction::DenseRank => "dense_rank",
                };
                let partition = list(partition.iter().map(|&column| &names[column]));
                let most = most.map_or(String::new(), |most| format!(" up to {most}"));
                format!("Rank {function} by {} within {partition}{most}", order(terms, &names))
            }
            Node::Union => format!("Union {}", list(&self.columns)),
        })
    }
}

pub(crate) fn describe_aggregate(key_columns: usize, aggregators: &[Aggregator], names: &[String]) -> String {
    let cells = aggregators.iter().map(|aggregator| match aggregator {
        Aggregator::Rows => "count".into(),
        Aggregator::Of(function, column) => format!("{}({})", function.name(), names[*column]),
        Aggregator::Custom(_, column) => format!("percentile({})", names[*column]),
    });
    format!("Aggregate {} by {}", list(cells), list(&names[..key_columns]))
}

fn describe_join(join: &Join, names: &[String], left_width: usize) -> String {
    let kind = match join.kind {
        JoinKind::Inner => "inner",
        JoinKind::Left => "left",
        JoinKind::Full => "full",
        JoinKind::Single => "single",
        JoinKind::Semi => "semi",
        JoinKind::Anti => "anti",
        JoinKind::Mark => "mark",
    };
    let keys = list(join.keys.iter().map(|key| {
        let test = if key.nulls_match { "is not distinct from" } else { "=" };
        format!("{} {test} {}", names[key.left], names[left_width + key.right])
    }));
    let held = if join.holds_left { "left" } else { "right" };
    format!("Join {kind} on {keys}{}, holding the {held}", condition("and", &join.residual, names))
}

pub(crate) fn condition(word: &str, test: &Expr, names: &[String]) -> String {
    if test.conjuncts().is_empty() { String::new() } else { format!(" {word} {}", test.display_with(names)) }
}

/// As in SQL, nulls are the highest values unless it says otherwise.
fn order(terms: &[OrderTerm], names: &[String]) -> String {
    list(terms.iter().map(|term| {
        let direction = match (term.descending, term.nulls_first) {
            (false, false) => "",
            (false, true) => " nulls first",
            (true, true) => " desc",
            (true, false) => " desc nulls last",
        };
        format!("{}{direction}", names[term.column])
    }))
}

pub(crate) fn list(items: impl IntoIterator<Item: ToString>) -> String {
    format!("[{}]", Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", "))
}

pub(crate) fn row_count(rows: u64) -> String {
    format!("{rows} row{}", if rows == 1 { "" } else { "s" })
}
